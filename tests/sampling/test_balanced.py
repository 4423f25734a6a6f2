import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import (
    assert_fair,
    assert_floor_or_ceil,
    by_sizes,
    labelled,
    refused_as_argument,
    seeds,
)

sizes = st.lists(st.integers(1, 25), min_size=1, max_size=9)
# Five epochs from each lie within one era of 2^31, at whose end the queues start again.
epochs = st.sampled_from([0, 1, 7, 10**9, 2**31 - 3, 2**40 + 7])


def class_counts(labels, plan, batch_size):
    """[batches, classes]"""
    return (labels[plan].reshape(-1, batch_size, 1) == np.arange(labels.max() + 1)).sum(axis=1)


@given(sizes, st.floats(0, 1), st.integers(1, 12), st.integers(1, 3), st.integers(1, 300), seeds)
def test_each_class_has_floor_or_ceil_of_its_share(sizes, strength, picks, run, length, seed):
    labels = by_sizes(sizes)
    strategy = ef.Balanced(labels, strength=strength, per_class=run, epoch_size=length)
    shares = np.array(sizes) ** (1 - strength) / (np.array(sizes) ** (1 - strength)).sum()
    for epoch in (0, 10**9):
        plan = strategy.plan(picks * run, seed=seed, epoch=epoch)
        assert plan.dtype == np.int64
        assert len(plan) == math.ceil(length / (picks * run)) * picks * run
        counts = class_counts(labels, plan, picks * run) / run
        assert_floor_or_ceil(counts, shares * picks)
        assert_floor_or_ceil(counts.sum(axis=0), shares * len(plan) / run)


@given(sizes, st.integers(1, 6), st.integers(1, 5), st.integers(1, 60), epochs, seeds)
def test_a_class_goes_through_its_items_across_epochs(sizes, picks, run, length, first, seed):
    labels = by_sizes(sizes)
    strategy = ef.Balanced(labels, strength=[0, 0.3, 0.8], per_class=run, epoch_size=length)
    plans = [strategy.plan(picks * run, seed=seed, epoch=first + later) for later in range(5)]
    stream = np.concatenate(plans)
    for label, size in enumerate(sizes):
        queue = stream[labels[stream] == label].tolist()

        def is_in_rounds(start, size=size, queue=queue):
            cuts = [0, *range(start, len(queue), size), len(queue)]
            return all(len(set(queue[a:b])) == b - a for a, b in itertools.pairwise(cuts))

        assert any(map(is_in_rounds, range(size) if first else [0]))
    for items in stream.reshape(-1, run):
        assert len(set(labels[items])) == 1
        assert len(set(items)) == run or sizes[labels[items[0]]] < run


def test_a_large_class_is_not_left_half_unseen():
    strategy = ef.Balanced(by_sizes([900, 100]))
    assert len(set(np.concatenate([strategy.plan(10, epoch=e) for e in range(2)]))) == 1000


def test_counts_are_right_on_average_at_every_place():
    labels, shares = by_sizes([1, 4, 9, 16, 25]), np.arange(1, 6) / 15
    strategy = ef.Balanced(labels, strength=0.5, epoch_size=14)
    drawn = np.array([labels[strategy.plan(2, seed=seed, epoch=3)] for seed in range(1500)])
    for place in drawn.T:
        assert_fair(np.bincount(place), shares)


def test_a_class_too_rare_for_one_epoch_gets_its_turn():
    strategy = ef.Balanced(["a", "b"], shares={"a": 127, "b": 1}, epoch_size=4)
    assert sum(strategy.plan(4, epoch=epoch).sum() for epoch in range(256)) == 8


@pytest.mark.parametrize(("classes", "picks"), [(4, 2), (10, 8), (20, 4), (7, 10)])
def test_every_pair_of_classes_meets_equally_often_in_one_epoch(classes, picks):
    labels = by_sizes([3] * classes)
    plan = ef.Balanced(labels, epoch_size=picks * 4000).plan(picks)
    has_extra = class_counts(labels, plan, picks) - picks // classes
    assert_fair((has_extra.T @ has_extra)[np.triu_indices(classes, 1)])


def test_batches_do_not_repeat_their_classes():
    labels = by_sizes([2] * 200)
    batches = labels[ef.Balanced(labels, epoch_size=16_000).plan(16)].reshape(-1, 16)
    overlaps = [len(set(a) & set(b)) for a, b in itertools.pairwise(batches)]
    assert np.mean(overlaps) < 16 * 16 / 200 * 1.1
    assert len({frozenset(batch) for batch in batches}) == len(batches)


def test_every_pair_of_items_shares_a_run_equally_often():
    runs = ef.Balanced([0] * 5, per_class=3, epoch_size=18_000).plan(3).reshape(-1, 3)
    assert_fair(list(Counter(tuple(sorted(run)) for run in runs).values()), np.full(10, 0.1))


def test_progressive_strength_follows_the_epochs_and_keeps_the_last():
    labels = by_sizes([81, 9])
    strategy = ef.Balanced(labels, strength=np.array([0, 0.5, 1]), epoch_size=40)
    assert [labels[strategy.plan(20, epoch=e)].sum() for e in (0, 1, 2, 3, 99)] == [
        4,
        10,
        20,
        20,
        20,
    ]


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        (None, {"a": 16, "b": 16, "new": 16, None: 12}),
        ({"new": 0.5}, {"a": 12, "b": 10, "new": 30, None: 8}),
        ({"new": 0.5, None: 0.5}, {"new": 30, None: 30}),
        ({"a": 0, "b": 0.5, "new": 0.5}, {"b": 24, "new": 24, None: 12}),
        ({"a": 1, "b": 2, "new": 3, "unused": 4}, {"a": 8, "b": 16, "new": 24, None: 12}),
        ({"a": 1, "b": 2, "new": 3, None: 0}, {"a": 10, "b": 20, "new": 30}),
    ],
)
def test_shares_are_exact_in_every_batch(shares, expected):
    names = ["a"] * 6 + ["b"] * 5 + ["new"] * 5 + [None] * 4
    data = labelled(names, classes=["a", "unused", "b", "new"])
    for batch in ef.Balanced(data, shares=shares, epoch_size=300).plan(60).reshape(-1, 60):
        assert Counter(names[item] for item in batch) == expected


@pytest.mark.parametrize("shares", [{"spam": 0.5}, {"spam": 0.3, "scam": 0.2}])
def test_the_items_without_a_class_fill_what_the_shares_leave(shares):
    labels = [*shares] * 5 + [None] * 90
    for batch in ef.Balanced(labels, shares=shares).plan(10).reshape(-1, 10):
        found = Counter(labels[item] for item in batch)
        assert found == {None: 5} | {name: 10 * share for name, share in shares.items()}


def test_the_scale_of_losses_does_not_change_the_share_of_the_items_without_a_class():
    def epoch(labels, shares):
        sampler = ef.BatchSampler(ef.Balanced(labels), 10)
        sampler.set_shares(shares)
        return Counter(labels[item] for batch in sampler for item in batch)

    for losses in {"a": 0.2, "b": 0.1}, {"a": 2, "b": 1}:
        assert epoch(["a", "b"] * 45 + [None] * 10, losses) == {"a": 60, "b": 30, None: 10}
    assert epoch(["a"] * 5 + [None] * 95, {"a": 0.5}) == {"a": 50, None: 50}


def test_on_multi_label_data_a_fraction_is_exact_and_the_other_items_are_equally_likely():
    labels = [["new", "a"], ["new"], ["a"], ["a", "b"], ["a", "b", "c"], []]
    plan = ef.Balanced(labels, shares={"new": 0.5}, epoch_size=80).plan(8)
    assert np.bincount(plan).tolist() == [20, 20, 10, 10, 10, 10]


def test_class_aware_sampling_picks_an_item_for_each_of_its_classes():
    plan = ef.Balanced([["a", "b", "b"], ["a"], ["c"]], epoch_size=60).plan(3)
    assert np.bincount(plan).tolist() == [30, 10, 20]


def test_a_class_without_items_is_left_out_and_listed():
    strategy = ef.Balanced(labelled(["a", "b"], classes=["a", "ghost", "b"]))
    assert sorted(strategy.plan(2)) == [0, 1]
    assert "left out for having no items: ['ghost']" in repr(strategy)
    assert sorted(ef.Balanced([None] * 3).plan(3)) == [0, 1, 2]


def test_effective_number_shares():
    labels, beta = labelled(["a"] * 50 + ["b"] * 2, classes=["a", "b", "c"]), Fraction(9, 10)
    a, b = (size / ((1 - beta**size) / (1 - beta)) for size in (50, 2))
    shares = ef.effective_number_shares(labels, beta=0.9)
    assert shares == pytest.approx({"a": float(a / (a + b)), "b": float(b / (a + b))})
    assert ef.effective_number_shares(labels, 0) == pytest.approx({"a": 50 / 52, "b": 2 / 52})
    plan = ef.Balanced(labels, shares=shares, epoch_size=1000).plan(1000)
    assert_floor_or_ceil((plan >= 50).sum(), 1000 * shares["b"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": []}, "labels is empty"),
        ({"strength": -0.1}, "strength must be a finite number from 0 to 1, got -0.1"),
        ({"strength": [0, math.nan]}, "from 0 to 1, got nan"),
        ({"strength": []}, "one per epoch"),
        ({"strength": "1"}, "one per epoch"),
        ({"strength": 0.5, "shares": {"a": 0.5}}, "only one of them"),
        ({"shares": [0.5, 0.5]}, "must be a dict"),
        ({"shares": {"z": 0.5}}, "names 'z', which is not one of the classes"),
        ({"shares": {"a": -1}}, r"shares\['a'\] must be"),
        ({"shares": {"a": 0.6, "b": 0.6}}, "sum to 1.2"),
        ({"shares": dict.fromkeys("abc", 0)}, "all 0"),
        ({"shares": {None: 0.1}}, "asks for None, which has no items"),
        ({"labels": [["a"], ["a", "b"]], "shares": {"a": 0.5}}, "every item is in a class"),
        ({"per_class": 0}, "per_class must be at least 1"),
        ({"epoch_size": 0}, "epoch_size must be at least 1"),
        ({"epoch_size": 2**31 + 1}, r"limit of 2\^31"),
    ],
)
def test_a_bad_argument_is_refused_by_the_constructor(options, message):
    with refused_as_argument(message):
        ef.Balanced(**{"labels": list("aabc")} | options)


def test_per_class_must_divide_the_batch_of_each_rank():
    strategy = ef.Balanced(list("aabc"), per_class=4)
    with refused_as_argument("per_class=4 must divide the batch size per rank, which is 6"):
        strategy.plan(6)
    with refused_as_argument("which is 6"):
        ef.BatchSampler(strategy, 6, rank=0, world_size=2)
