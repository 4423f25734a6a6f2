"""The result of `evaluate`, and the table of one or several."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import printable
from evenfeed.data.objects import ReadOnlyColumns
from evenfeed.display import markup, wording
from evenfeed.evaluation.scoring.support import TOO_FEW, Support
from evenfeed.evaluation.scoring.tallies import NO_FOLD, Tally

_MAX_CLASSES = 30


class Scores(ReadOnlyColumns):
    """A model's figures, from 0 to 1. It prints as a table, with what stands behind each figure.

    Attributes:
        metric: "AP", "IoU" or "Recall". A detector's AP is the mean over the IoUs 0.5 to 0.95.
        score: The mean of `class_scores`, without their NaNs.
        classes: The data's classes, used or not.
        class_scores: float64 [classes], with NaN for a class that does not occur.
        groups: The score of the "rare", "middle" and "common" thirds of the classes, with NaN for a
            third that does not occur. It is empty without `train`.
        accuracy: The share of the items or pixels that are right. It is NaN if the metric is AP.
        ap, class_ap: `score` and `class_scores` if the metric is AP, and else NaN.
        ap50, class_ap50: A detector's at an IoU of 0.5, and else NaN.
    """

    def __init__(self, tally: Tally, support: Support) -> None:
        self._figures, self._support, self._notes = tally.without(NO_FOLD), support, tally.notes
        self.metric, self.class_scores = next(iter(self._figures.items()))
        self.classes, self.accuracy = support.classes, float(tally.accuracy)
        self.class_ap, self.class_ap50 = (
            self._figures.get(name, np.full(len(self.classes), np.nan)) for name in ("AP", "AP50")
        )
        self.score = mean_of(self.class_scores)
        self.ap, self.ap50 = mean_of(self.class_ap), mean_of(self.class_ap50)
        self.groups = {
            name: mean_of(self.class_scores[own]) for name, own in support.thirds.items()
        }
        self.__post_init__()

    def __repr__(self) -> str:
        return "\n".join([wording.table(cells_of([self])), *notes_of([self])])

    def _repr_html_(self) -> str:
        headings, *rows = cells_of([self])
        return markup.html_table(headings, rows) + markup.html_paragraphs(*notes_of([self]))


def mean_of(figures: NDArray[np.float64]) -> float:
    """Of those that are not NaN; NaN if there are none."""
    known = figures[~np.isnan(figures)]
    return float(known.mean()) if len(known) else math.nan


def decimal(figure: float, sign: str = "") -> str:
    return "-" if math.isnan(figure) else f"{figure:{sign}.3f}"


def notes_of(runs: Sequence[Scores]) -> Iterator[str]:
    """The sentences below the table."""
    unit = runs[0]._support.unit
    if not math.isnan(runs[0].accuracy):
        yield f"Accuracy: {', '.join(decimal(run.accuracy) for run in runs)}."
    if any(row[-1] == "*" for row in cells_of(runs)):
        yield f"* Too few {unit}s: {TOO_FEW.format(unit)}."
    yield from protocol_notes(runs)


def protocol_notes(runs: Sequence[Scores]) -> Iterator[str]:
    """What was left out, and by what rules the rest was scored."""
    support, classes = runs[0]._support, runs[0].classes
    if names := [classes[label] for label in np.flatnonzero(~_is_scored(runs))]:
        yield f"Left out for having no {support.unit}s: {wording.some(names, 10)}."
    yield from dict.fromkeys(note for run in runs for note in run._notes)


def _is_scored(runs: Sequence[Scores]) -> NDArray[np.bool_]:
    return np.isfinite([run.class_scores for run in runs]).sum(axis=0) > 0


def cells_of(runs: Sequence[Scores]) -> list[list[str]]:
    """Scores on one dataset, side by side: headings, means, and classes from the commonest down."""
    support, classes, is_scored = runs[0]._support, runs[0].classes, _is_scored(runs)
    counts, metrics = {f"{support.unit}s": support.objects}, list(runs[0]._figures)
    if support.train_objects is not None:
        counts = {"train": support.train_objects} | counts

    def row(name: str, third: str, labels: Any) -> list[str]:
        return [
            name,
            *([third] if support.thirds else []),
            *(f"{own[labels].sum():,}" for own in counts.values()),
            *(decimal(mean_of(run._figures[metric][labels])) for metric in metrics for run in runs),
            "*" if support.has_too_few(labels) else "",
        ]

    numbers = [f" #{n + 1}" for n in range(len(runs))] if len(runs) > 1 else [""]
    figures = [f"{figure}{number}" for figure in metrics for number in numbers]
    cells = [["class", *(["third"] if support.thirds else []), *counts, *figures, ""]]
    for name, labels in support.members().items():
        size = wording.counted(int(is_scored[labels].sum()), "class")
        cells.append(
            row(f"(all {size})", "", labels) if name == "all" else row(f"({size})", name, labels)
        )
    third_of = support.third_by_label()
    order = list(third_of)[::-1] or np.argsort(-support.objects, kind="stable").tolist()
    scored = [label for label in order if is_scored[label]]
    for rank in wording.ends(len(scored), _MAX_CLASSES):
        if rank is None:
            cells.append([f"({len(scored) - _MAX_CLASSES:,} more)"] + [""] * (len(cells[0]) - 1))
        else:
            label = scored[rank]
            cells.append(row(printable(classes[label]), third_of.get(label, ""), [label]))
    return cells
