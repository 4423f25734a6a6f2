"""Batching speech by length: padding, repeats and planning time, beside Lhotse's sampler."""

import statistics
import warnings
from functools import partial

import numpy as np

import evenfeed as ef
from benchmarks.results import Ratio, divide, print_table
from benchmarks.samplers import drain, long_tail, race

BUDGET_SECONDS, BUCKETS = 200, 30
ITEMS, MANY_ITEMS = 500_000, 10_000_000


def quality(batches, seconds):
    """In percent: the padding, the part of the budget that is speech, and the repeated rows."""
    speech = sum(seconds[batch].sum() for batch in batches)
    padded = sum(len(batch) * seconds[batch].max() for batch in batches)
    repeats = sum(len(batch) - len(set(batch)) for batch in batches)
    used = speech / (BUDGET_SECONDS * len(batches))
    return 100 * (1 - speech / padded), 100 * used, 100 * repeats / sum(map(len, batches))


def lhotse_epochs(seconds):
    """A function that gives the next epoch's batches. The cuts are in memory, with no audio."""
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    cuts = CutSet([MonoCut(str(item), 0, each, 0) for item, each in enumerate(seconds.tolist())])
    with warnings.catch_warnings(action="ignore"):  # It advises lazy cuts, which are slower.
        sampler = DynamicBucketingSampler(
            cuts, max_duration=BUDGET_SECONDS, num_buckets=BUCKETS, shuffle=True
        )

    def next_epoch():
        sampler.set_epoch(sampler.epoch + 1)
        return list(sampler)

    return next_epoch


def speech_lengths(speech):
    folder = speech / "nchlt_zulu/train"
    labels = ef.load_labels(folder / "utt2spk")
    return labels, ef.load_lengths(folder / "utt2dur", labels.keys)


def lengths(speech, cores, rounds):
    labels, seconds = speech_lengths(speech)
    strategies = {
        "Shuffle": ef.Shuffle(labels),
        "Balanced": ef.Balanced(labels),
        "Balanced, lengths": ef.Balanced(labels, lengths=seconds),
    }
    lhotse = lhotse_epochs(seconds)
    jobs = {"Lhotse": lhotse}
    for name, strategy in strategies.items():
        jobs[name] = partial(list, ef.LengthSampler(strategy, seconds, BUDGET_SECONDS))
    took = race(f"An epoch of {len(labels):,} utterances", jobs, rounds)

    jobs["Lhotse"] = lambda: [[int(cut.id) for cut in batch] for batch in lhotse()]
    figures = {
        name: np.transpose([quality(job(), seconds) for _ in range(rounds)]).tolist()
        for name, job in jobs.items()
    }
    print_table(
        f"Batches of {BUDGET_SECONDS} s",
        ("sampler", "padding %", "budget used %", "repeats %"),
        [(name, *(f"{statistics.median(x):.3f}" for x in each)) for name, each in figures.items()],
    )
    ratios = []
    for name in strategies:
        padding, used, repeats = figures[name]
        ratios += [
            Ratio(f"Lhotse / {name}", divide(took["Lhotse"], took[name]), at_least=30),
            Ratio(f"{name}: padding, %", padding, at_most=3),
            Ratio(f"{name}: budget used, %", used, at_least=90),
            Ratio(f"{name}: repeats in a batch, %", repeats, at_most=1),
        ]
    return ratios


def length_scale(speech, cores, rounds):
    _, real = speech_lengths(speech)
    jobs = {}
    for items in ITEMS, MANY_ITEMS:
        seconds = np.random.default_rng(0).choice(real, items)
        strategy = ef.Balanced(long_tail(items), lengths=seconds)
        jobs[f"{items:,}"] = drain(ef.LengthSampler(strategy, seconds, BUDGET_SECONDS))
    few, many = race("An epoch by length, in 1,000 classes", jobs, rounds).values()
    per_item = divide(many, [seconds * MANY_ITEMS / ITEMS for seconds in few])
    return [Ratio("LengthSampler: time per item, 10M / 0.5M", per_item, at_most=2)]
