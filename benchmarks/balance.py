"""How even each way of sampling makes real long-tailed data, and at what cost."""

import itertools
import warnings
from typing import NamedTuple

import numpy as np

import evenfeed as ef
from benchmarks.results import Ratio, print_table

SETS = {
    "TACO": "taco/annotations.json",
    "TACO, unofficial": "taco/annotations_unofficial.json",
    "COCO-LT": "coco_voc_lt/coco/coco_lt_train.txt",
    "VOC-LT": "coco_voc_lt/voc/voc_lt_train.txt",
    "LVIS sample": "lvis/lvis_val_100.json",
}
LEAST_ESS = 0.7
THRESHOLDS = np.geomspace(0.001, 1, 61)
POWERS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0)


class Outcome(NamedTuple):
    """Of the expected draws. `rare` is the gain in objects of the rarest third of classes."""

    imbalance: float
    ess: float
    objects_per_item: float
    rare: float


def outcome(labels, weights):
    weights = weights / weights.mean()
    used = labels.item_counts > 0
    natural, objects = labels.instance_counts[used], (labels.counts.T @ weights)[used]
    rarest = np.argsort(natural, kind="stable")[: len(natural) // 3]
    return Outcome(
        imbalance=-np.log(objects / objects.mean()).mean(),
        ess=1 / (weights**2).mean(),
        objects_per_item=objects.sum() / len(labels),
        rare=objects[rarest].sum() / natural[rarest].sum(),
    )


def tuned(labels, instance_aware):
    """The most even repeat factors that keep LEAST_ESS, and their settings."""
    trials = []
    for threshold, power in itertools.product(THRESHOLDS, POWERS):
        options = {"threshold": threshold, "power": power, "instance_aware": instance_aware}
        trial = outcome(labels, ef.RepeatFactor(labels, **options).factors)
        if trial.ess >= LEAST_ESS:
            trials.append((trial, options))
    return min(trials, key=lambda each: each[0])


def described(options):
    return f"t={options['threshold']:.3f}, power={options['power']}"


def compare(name, labels):
    (plain, plain_settings), (aware, aware_settings) = tuned(labels, False), tuned(labels, True)
    best = min(plain, aware)
    solved = outcome(labels, ef.solve_weights(labels, ess=best.ess))
    class_aware = ef.Balanced(labels, epoch_size=1000 * len(labels)).plan(64)
    rows = {
        "natural": outcome(labels, np.ones(len(labels))),
        "repeat factors, default": outcome(labels, ef.RepeatFactor(labels).factors),
        f"repeat factors, {described(plain_settings)}": plain,
        f"instance-aware, {described(aware_settings)}": aware,
        "class-aware": outcome(labels, np.bincount(class_aware, minlength=len(labels))),
        "solved": solved,
    }
    print_table(
        f"{name}: {len(labels):,} items, {np.count_nonzero(labels.item_counts)} classes",
        ("sampling", "imbalance", "ess", "objects/item", "rare third"),
        [
            (way, f"{i:.3f}", f"{e:.2f}", f"{o:.2f}", f"{r:.2f}x")
            for way, (i, e, o, r) in rows.items()
        ],
    )
    return Ratio(
        f"{name}: imbalance, solved / tuned",
        [solved.imbalance / best.imbalance],
        at_most=0.8 if name.startswith("TACO") else 1,
    )


def read_labels(file):
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):  # of repairs
        return ef.Labels((ef.load_dataset if file.suffix == ".json" else ef.load_labels)(file))


def balance(longtail, cores, rounds):
    ratios = []
    for name, path in SETS.items():
        with warnings.catch_warnings():  # of thresholds that repeat nothing
            warnings.simplefilter("ignore", ef.EvenfeedWarning)
            ratios.append(compare(name, read_labels(longtail / path)))
    return ratios
