"""`compare`: whether arms of several runs differ by more than chance.

Two sources of noise are added. That of the seeds is the spread of each arm's runs. That of the
validation set is a jackknife: all runs are scored again without each fold of the items in turn. A
bootstrap would understate it for the classes with few objects, which matter most here.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.special import stdtrit

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, printable
from evenfeed.display import markup, wording
from evenfeed.display.drawing import data_url, scatter_chart
from evenfeed.evaluation.scoring.scorer import Scorer
from evenfeed.evaluation.scoring.scores import Scores, decimal, mean_of, protocol_notes
from evenfeed.evaluation.scoring.tallies import FOLDS

_FALSE_ALARMS = 0.08
"""The chance, for equal arms, that any verdict of a comparison is "better" or "worse"."""


class Row(NamedTuple):
    """An arm's runs on all classes or on a third, and how they differ from those of the first arm.

    Attributes:
        margin: The largest difference that chance explains.
        verdict: "better", "worse" or "within noise"; "needs seeds" where only the noise of seeds
            could explain it, and an arm has one run. It is empty for the first arm.
    """

    mean: float
    low: float
    high: float
    difference: float = math.nan
    margin: float = math.nan
    verdict: str = ""


def compare(
    arms: Mapping[str, Iterable[Any]],
    data: Any,
    *,
    train: Any = None,
    kind: str | None = None,
    max_detections: int | None = None,
) -> "Comparison":
    """Score several runs of each arm, and say which differences from the first arm are real.

    If the arms differ only by chance, at most one comparison in ten calls any difference real.

    Args:
        arms: For each name, a list with the results of each seed, as `evaluate` takes them.
        data, train, kind, max_detections: As for `evaluate`.

    Example:
        >>> y = [0] * 200 + [1] * 40
        >>> runs = [[0] * (240 - found) + [1] * found for found in (9, 11, 10, 35, 37, 36)]
        >>> comparison = ef.compare({"shuffled": runs[:3], "balanced": runs[3:]}, y)
        >>> row = comparison.rows["balanced"]["all"]
        >>> round(row.difference, 3), row.verdict
        (0.325, 'better')
    """
    return Comparison(arms, Scorer(data, train, kind, max_detections))


class Comparison:
    """It prints as a table.

    Attributes:
        metric, classes: As in `Scores`.
        runs: For each arm, the `Scores` of its runs.
        rows: For each arm, a `Row` for "all", and with `train` for "rare", "middle" and "common".
            Two classes have no middle.
        class_gains: For each arm but the first, float64 [classes]: its mean less the first's.
    """

    def __init__(self, arms: Mapping[str, Iterable[Any]], scorer: Scorer) -> None:
        if len(checks.instance("arms", arms, Mapping, "a dict from a name to its runs")) < 2:
            raise ArgumentError("A comparison needs two arms or more. Give the baseline first.")
        self.runs: dict[str, list[Scores]] = {arm: [] for arm in arms}
        figures: dict[str, list[Any]] = {arm: [] for arm in arms}
        for arm, runs in arms.items():
            name = f"arms[{arm!r}]"
            for n, results in enumerate(checks.sequence(name, runs, "a list of runs")):
                tally = scorer.tally(results, f"{name}[{n}]")
                self.runs[arm].append(run := Scores(tally, scorer.task.support))
                replicas = [tally.without(fold)[run.metric] for fold in range(FOLDS)]
                figures[arm].append([run.class_scores, *replicas])
            if not self.runs[arm]:
                raise ArgumentError(f"{name} has no runs. Give the results of each seed.")
        self.metric, self.classes, self._support = run.metric, run.classes, scorer.task.support
        mean_run = {arm: np.mean(figures[arm], axis=0)[0] for arm in arms}
        (first, *others), members = arms, self._support.members()
        chance = min(_FALSE_ALARMS / len(others) / len(members), 0.05)
        self.class_gains = {arm: mean_run[arm] - mean_run[first] for arm in others}
        self.rows: dict[str, dict[str, Row]] = {arm: {} for arm in arms}
        for group, labels in members.items():
            means = {}
            for arm in arms:
                means[arm] = np.apply_along_axis(mean_of, -1, np.take(figures[arm], labels, -1))
                own = means[arm][:, 0]
                spread = float(own.mean()), float(own.min()), float(own.max())
                test = _test(means[first], means[arm], chance)
                self.rows[arm][group] = Row(*spread) if arm == first else Row(*spread, *test)

    def picture(self) -> Image.Image:
        """Each class's gain over the first arm, against its count in `train` or else in `data`."""
        support, first = self._support, next(iter(self.runs))
        counts, counted = support.objects, f"{support.unit}s in the validation data"
        if support.train_objects is not None:
            counts, counted = support.train_objects, "count in the training data"
        titles = f"Each class's gain in {self.metric} over {first}", counted
        return scatter_chart(counts, self.class_gains, self.classes, *titles)

    def __repr__(self) -> str:
        cells, notes = table_of(self)
        return "\n".join([wording.table(cells), *notes])

    def _repr_html_(self) -> str:
        (headings, *rows), notes = table_of(self)
        table = markup.html_table(headings, rows) + markup.html_paragraphs(*notes)
        return f'{table}<img src="{data_url(self.picture(), 95)}"/>'


def table_of(comparison: Comparison) -> tuple[list[list[str]], list[str]]:
    """The cells, with the headings first, and the sentences below them."""
    cells = [["arm", "classes", "runs", comparison.metric, "range", "difference", "noise", ""]]
    runs = comparison.runs
    for group in comparison._support.members():
        for arm, rows in comparison.rows.items():
            mean, low, high, difference, margin, verdict = rows[group]
            spread = [str(len(runs[arm])), decimal(mean), f"{decimal(low)} to {decimal(high)}"]
            test = [decimal(difference, "+"), decimal(margin), verdict] if verdict else [""] * 3
            cells.append([printable(arm), group, *spread, *test])
    notes = ["The noise is the largest difference that the seeds and the choice of items explain."]
    if single := [arm for arm in runs if len(runs[arm]) == 1]:
        notes.append(f"One run shows no noise of seeds. Add seeds to {wording.some(single, 5)}.")
    return cells, [*notes, *protocol_notes([run for own in runs.values() for run in own])]


def _test(first: NDArray[Any], own: NDArray[Any], chance: float) -> tuple[float, float, str]:
    """Welch's t-test of two arms. A run is a row: its score, and then that without each fold."""
    changes = own[:, 1:].mean(axis=0) - first[:, 1:].mean(axis=0)
    first, own = first[:, 0], own[:, 0]
    parts = [
        (each.var(ddof=1) / len(each), len(each) - 1) for each in (first, own) if len(each) > 1
    ]
    variances, degrees = np.transpose([*parts, (changes.var() * (FOLDS - 1), FOLDS - 1)])
    difference, margin = float(own.mean() - first.mean()), 0.0
    if total := variances.sum():
        freedom = 1 / ((variances / total) ** 2 / degrees).sum()
        margin = float(stdtrit(freedom, 1 - chance / 2) * math.sqrt(total))
    if not abs(difference) > margin + 1e-12:  # NaN means that one item holds all of these classes.
        return difference, margin, "within noise"
    verdict = "better" if difference > 0 else "worse"
    return difference, margin, verdict if len(parts) == 2 else "needs seeds"
