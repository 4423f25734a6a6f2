"""The studies, in the order in which they run, and what is kept of one run."""

import importlib
import time
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import msgspec
import numpy as np

import evenfeed as ef
from benchmarks.evidence import arms, datasets
from benchmarks.evidence.arms import DETECTOR, DETECTOR_TRIAL, SOLVED, SOLVED_AND_AIM
from evenfeed.evaluation.scoring.scorer import Scorer
from evenfeed.evaluation.scoring.tallies import FOLDS, NO_FOLD

SEEDS = range(3)
TENTHS = (1, 2, 5, 10)
"""When a run is scored."""


class Study(NamedTuple):
    data: Callable
    arms: dict[str, arms.Arm]
    kind: str
    epochs: int
    has_tail: bool = False


STUDIES = {
    "crops": Study(datasets.crops, arms.CLASSIFIER, "classes", 30, has_tail=True),
    "camvid": Study(datasets.camvid, arms.SEGMENTER, "label_maps", 60),
    "aquarium-tail": Study(datasets.aquarium_tail, DETECTOR | SOLVED_AND_AIM, "boxes", 100, True),
    "aquarium": Study(datasets.aquarium, DETECTOR | SOLVED, "boxes", 100),
    "trial-tail": Study(
        datasets.aquarium_tail_trial, DETECTOR_TRIAL | SOLVED_AND_AIM, "boxes", 100, True
    ),
    "trial": Study(datasets.aquarium_trial, DETECTOR_TRIAL | SOLVED, "boxes", 100),
    "trial-camvid": Study(datasets.camvid_trial, arms.SEGMENTER_TRIAL, "label_maps", 60),
}
_TRAINERS = {
    "classes": ("loops", "classifier"),
    "label_maps": ("loops", "segmenter"),
    "boxes": ("detector", "detector"),
}


class Run:
    """What a training needs, and what it reports.

    A `check` trains for two epochs on 64 items, to show that an arm works and how fast.
    """

    def __init__(self, study, arm, seed, folders, check):
        self.arm, self.seed, self.epochs = study.arms[arm], seed, 2 if check else study.epochs
        self.train, self.val = study.data(folders)
        self._rows = len(self.train) * study.epochs
        if check:
            self.train = self.train.subset(ef.Balanced(self.train).plan(64)[:64])
            self.val = self.val.subset(slice(None, None, 10))
        self._scorer, self._check = Scorer(self.val, self.train, study.kind, None), check
        self._losses, self._times, self._scores = [], [], {}

    def after_step(self, loss):
        self._losses.append(loss)
        self._times.append(time.process_time())

    def after_epoch(self, epoch, predict):
        for tenth in TENTHS[-1:] if self._check else TENTHS:
            if epoch + 1 == self.epochs * tenth // 10:
                self._scores[str(tenth)] = self._figures(predict(False))
        if epoch + 1 == self.epochs and self.arm.is_corrected:
            self._scores["corrected"] = self._figures(predict(True))

    def _figures(self, results):
        """Each class's scores on all items, and then without each fold, as `compare` needs them."""
        tally = self._scorer.tally(results, "results")
        folds = [tally.without(fold) for fold in (NO_FOLD, *range(FOLDS))]
        figures = {name: np.round([own[name] for own in folds], 5).tolist() for name in folds[0]}
        return {"figures": figures, "accuracy": float(tally.accuracy)}

    def record(self):
        tenths = np.array_split(self._losses, min(10, len(self._losses)))
        steps = len(self._losses) * self._rows / (len(self.train) * self.epochs)
        step_seconds = float(np.median(np.diff(self._times)))
        return {
            "versions": {name: version(name) for name in ("evenfeed", "torch", "ultralytics")},
            "epochs": self.epochs,
            "steps": len(self._losses),
            "step_seconds": round(step_seconds, 3),
            "full_minutes": round(steps * step_seconds / 60, 1),
            "losses": [round(float(each.mean()), 5) for each in tenths],
            "scores": self._scores,
        }


def train(file, name, arm, seed, folders, check):
    """Train one run, and write its record to `file`, whole or not at all. Says what it took."""
    import torch

    torch.set_num_threads(1)  # Sums in another order would give other figures.
    torch.manual_seed(seed)
    study = STUDIES[name]
    module, function = _TRAINERS[study.kind]
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
        run = Run(study, arm, seed, folders, check)
        getattr(importlib.import_module(f"{__package__}.{module}"), function)(run)
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".part")
    draft.write_bytes(msgspec.json.encode(record := run.record()) + b"\n")  # NaN becomes null.
    draft.replace(file)
    return (
        f"{name}, {arm}, seed {seed}: {record['steps']:,} steps of {record['step_seconds']} s. "
        f"A whole run trains for {record['full_minutes']} minutes."
    )
