"""The tables of a study, from the runs that have ended."""

import json
import warnings

import numpy as np

import evenfeed as ef
from benchmarks.evidence.studies import SEEDS, STUDIES, TENTHS
from benchmarks.results import print_table
from evenfeed.evaluation.scoring.comparison import Comparison
from evenfeed.evaluation.scoring.scorer import Scorer
from evenfeed.evaluation.scoring.tallies import NO_FOLD, Tally

GAIN, LOSS, FLAT = 0.08, 0.02, 0.05


class KeptScorer(Scorer):
    """Gives `compare` the scores that a run kept in place of its predictions."""

    def tally(self, results, name):
        figures = {name: np.array(own, float) for name, own in results["figures"].items()}
        return Tally(lambda fold: {name: own[fold - NO_FOLD] for name, own in figures.items()})


def file_of(results, study, arm, seed):
    return results / study / f"{arm}-{seed}.json"


def print_study(name, results, folders):
    study, runs = STUDIES[name], {}
    for arm in study.arms:
        files = [file_of(results, name, arm, seed) for seed in SEEDS]
        if kept := [json.loads(file.read_text()) for file in files if file.exists()]:
            runs[arm] = kept
    print(f"\n== {name}: {sum(map(len, runs.values()))} of {len(study.arms) * len(SEEDS)} runs\n")
    if len(runs) < 2 or next(iter(study.arms)) not in runs:
        return
    if len({run["steps"] for own in runs.values() for run in own}) > 1:
        raise SystemExit(
            f"The runs in {results / name} differ in their steps. Delete the old ones."
        )
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
        train, val = study.data(folders)
    scorer, at = KeptScorer(val, train, study.kind, None), {}
    for tenth in TENTHS:
        arms = {arm: [run["scores"][str(tenth)] for run in own] for arm, own in runs.items()}
        for arm in runs if tenth == TENTHS[-1] else ():
            if study.arms[arm].is_corrected:
                arms[f"{arm}, corrected"] = [run["scores"]["corrected"] for run in runs[arm]]
        at[tenth] = Comparison(arms, scorer)
    print(f"At a tenth of the run\n{at[TENTHS[0]]}\n\nAt its end\n{at[TENTHS[-1]]}\n")
    if study.kind == "boxes":
        ends = {arm: [_by_ap50(run["scores"]["10"]) for run in own] for arm, own in runs.items()}
        print(f"At its end, by AP50\n{Comparison(ends, scorer)}\n")
    rows = [
        (
            arm,
            *(f"{100 * at[tenth].rows[arm]['rare'].mean:.1f}" for tenth in TENTHS),
            "yes" if _is_flat(np.mean([run["losses"] for run in own], axis=0)) else "NO",
        )
        for arm, own in runs.items()
    ]
    print_table("The rarest third, in %", ("", *(f"at {n}/10" for n in TENTHS), "flat loss"), rows)
    _print_aim(study, at[TENTHS[-1]].rows)


def _by_ap50(scores):
    """`compare` goes by a run's first figure."""
    return {"figures": {"AP50": scores["figures"]["AP50"]}}


def _is_flat(losses):
    return abs(losses[-2] - losses[-1]) <= FLAT * (losses[0] - losses[-1])


def _print_aim(study, rows):
    thirds = "rare", "middle", "common"
    means = {arm: np.array([own[third].mean for third in thirds]) for arm, own in rows.items()}
    baselines = [arm for arm, own in study.arms.items() if own.is_baseline and arm in rows]
    if not baselines:
        return
    best, table = np.max([means[arm] for arm in baselines], axis=0), []
    for arm, gains in ((arm, own - best) for arm, own in means.items() if arm not in baselines):
        is_met = gains.min() >= -LOSS and (gains[0] >= GAIN or not study.has_tail)
        table.append(
            (arm, *(f"{100 * gain:+.1f}" for gain in gains), "met" if is_met else "MISSED")
        )
    print_table("Points over the best arm that needs no evenfeed", ("", *thirds, "aim"), table)
