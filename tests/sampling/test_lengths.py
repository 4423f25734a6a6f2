"""Batches by length, and shares by total length."""

import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed.core.kernels import raised_compile_threshold
from tests.builders import by_sizes, refused_as_argument

LABELS = by_sizes([30, 9, 3])
LENGTHS = np.random.default_rng(0).uniform(1, 9, len(LABELS)).round(2) + LABELS
STRATEGY = ef.Balanced(LABELS, lengths=LENGTHS)
NAMED = ef.Labels({"x": ["a", "b"], "y": ["c", "d"]})


def make(strategy=STRATEGY, lengths=LENGTHS, budget=25, **options):
    return ef.LengthSampler(strategy, lengths, budget, **options)


def on_ranks(count, **options):
    return [make(rank=rank, world_size=count, **options) for rank in range(count)]


def in_turn(samplers):
    return [batch for batches in zip(*samplers, strict=True) for batch in batches]


def cycled(batches, start, count):
    return [batches[number % len(batches)] for number in range(start, start + count)]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 0.1, 0.3, 1, 2.5, 7]) | st.floats(0, 7), min_size=1, max_size=40),
    st.floats(7, 60),
    st.sampled_from([1, 50, 5000]),
    st.integers(0, 2**40),
)
def test_an_epoch_is_the_plan_in_batches_within_the_budget(lengths, budget, size, epoch):
    strategy = ef.Weighted(np.arange(1, len(lengths) + 1) ** 3, epoch_size=size)
    sampler = make(strategy, lengths, budget, seed=4)
    sampler.set_epoch(epoch)
    count, batches = len(sampler), list(sampler)
    assert (len(batches), sampler.epoch) == (count, epoch + 1)
    assert sorted(itertools.chain(*batches)) == sorted(strategy.plan(1, seed=4, epoch=epoch))
    assert all(len(batch) * max(lengths[item] for item in batch) <= budget for batch in batches)


@pytest.mark.kernel
def test_compiled_and_plain_loops_give_the_same_batches():
    lengths = np.random.default_rng(1).gamma(3, 2, 20_000)
    compiled = list(make(ef.Shuffle(lengths), lengths, 100))
    with raised_compile_threshold(10):
        assert list(make(ef.Shuffle(lengths), lengths, 100)) == compiled


def test_real_speech_pads_little_repeats_little_and_stays_mixed(shared):
    folder = shared / "speech/nchlt_zulu/train"
    labels = ef.load_labels(folder / "utt2spk")
    seconds, speakers = ef.load_lengths(folder / "utt2dur", labels.keys), labels.counts.indices
    sampler = make(ef.Balanced(labels, lengths=seconds), seconds, 200)
    batches, rows = list(sampler), len(labels)
    speech = sum(seconds[batch].sum() for batch in batches)
    assert speech > 0.97 * sum(len(batch) * seconds[batch].max() for batch in batches)
    assert speech > 0.9 * 200 * len(batches)
    assert sum(len(set(batch)) for batch in batches) > 0.99 * rows
    assert sum(len(set(speakers[batch])) for batch in batches) > 0.7 * rows
    longest = [seconds[batch].max() for batch in batches]
    assert abs(np.corrcoef(longest[1:], longest[:-1])[0, 1]) < 0.15
    again = {*map(frozenset, batches)} & {*map(frozenset, sampler)}
    assert sum(map(len, again)) < 0.001 * rows


def test_the_copies_of_a_rare_item_are_kept_apart():
    labels = by_sizes([1900, 100])
    lengths = np.random.default_rng(2).uniform(1, 9, len(labels))
    batches = list(make(ef.Balanced(labels, strength=0.5), lengths, 100))
    assert sum(len(batch) - len(set(batch)) for batch in batches) < 0.01 * len(labels)


@pytest.mark.parametrize("count", [2, 5, 40])
def test_ranks_take_the_same_batches_in_turn_and_fill_the_last_round(count):
    alone, ranks = make(), on_ranks(count)
    for _ in range(3):
        whole = list(alone)
        (steps,) = set(map(len, ranks))
        assert steps == -(-len(whole) // count)
        assert in_turn(ranks) == cycled(whole, 0, steps * count)


@pytest.mark.parametrize("steps", [2, 30])
def test_steps_cuts_or_fills_every_epoch(steps):
    alone, ranks = make(), on_ranks(2, steps=steps)
    for _ in range(3):
        assert len(ranks[0]) == steps
        assert in_turn(ranks) == cycled(list(alone), 0, 2 * steps)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 2), (2, 2), (4, 1)])
def test_a_state_loads_on_any_number_of_ranks_and_loses_no_batch(before, after):
    alone, saving = make(), on_ranks(before)[-1]
    epochs = [list(alone) for _ in range(4)]
    for epoch in 0, 1:
        for rounds, _ in enumerate(saving, 1):
            state = json.loads(json.dumps(saving.state_dict()))
            done = rounds * before
            start = (epoch, done) if done < len(epochs[epoch]) else (epoch + 1, 0)
            assert (state["epoch"], state["step"]) == start
            resumed = on_ranks(after)
            for sampler in resumed:
                sampler.load_state_dict(state)
                sampler.set_epoch(sampler.epoch)
                assert sampler.state_dict() == state
            for number, first in start, (start[0] + 1, 0):
                count = -(-(len(epochs[number]) - first) // after) * after
                assert in_turn(resumed) == cycled(epochs[number], first, count)
            resumed[0].set_epoch(0)
            assert next(iter(resumed[0])) == epochs[0][0]


def test_another_budget_goes_on_from_the_same_fraction_if_asked():
    saving, whole = make(), list(make(budget=12))
    count = len(saving)
    list(itertools.islice(saving, 5))
    resumed = make(budget=12)
    with refused_as_argument("budget is 25.0 in the state and 12.0 here.*rescale=True"):
        resumed.load_state_dict(saving.state_dict())
    resumed.load_state_dict(saving.state_dict(), rescale=True)
    assert list(resumed) == whole[5 * len(whole) // count :]


def test_fixed_steps_keep_the_fraction_too_on_fewer_ranks_with_a_larger_budget():
    saving, whole = make(budget=12, rank=0, world_size=4, steps=7), list(make(budget=24))
    list(itertools.islice(saving, 3))
    resumed = on_ranks(2, budget=24, steps=7)
    for sampler in resumed:
        sampler.load_state_dict(saving.state_dict(), rescale=True)
    done = 3 * 4 * len(whole) // len(make(budget=12))
    assert in_turn(resumed) == cycled(whole, done, 2 * (7 - done // 2))


@pytest.mark.parametrize("rescale", [False, True])
def test_a_state_of_another_stream_is_refused(rescale):
    by_count = ef.BatchSampler(STRATEGY, 4)
    for loading, saving, message in [
        (make(lengths=LENGTHS / 2), make(), "lengths is '.+' in the state and '.+' here"),
        (make(ef.Balanced(LABELS)), make(), "strategy is .*lengths=.* in the state"),
        (make(), by_count, "budget is None in the state"),
        (by_count, make(), "global_batch_size is None in the state"),
    ]:
        with refused_as_argument(message):
            loading.load_state_dict(saving.state_dict(), rescale=rescale)


def test_a_copy_goes_on_alone():
    sampler = make()
    list(sampler)
    assert list(pickle.loads(pickle.dumps(sampler))) == list(sampler)
    assert "a budget of 25" in repr(sampler)


def test_keys_may_be_numpys_numbers():
    strategy = ef.Weighted([1, 1], keys=list(np.array([7, 9])))
    assert json.dumps(list(make(strategy, {9: 2, 7: 1}, 4, keys=True))) == "[[7, 9]]"


def test_keys_stand_in_for_indices():
    lengths = {"d": 5, "c": 1, "b": 5, "a": 1}
    for strategy in ef.Shuffle(NAMED), ef.Weighted([1] * 4, keys=NAMED.keys):
        batches = make(strategy, lengths, 10, keys=True)
        assert sorted(map(sorted, batches)) == [["a", "c"], ["b", "d"]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.3, 0.3, 0.3, 0.1]),
        ({"strength": 0}, [0.4, 0.1, 0.4, 0.1]),
        ({"strength": 0.5}, [0.36, 0.18, 0.36, 0.1]),
        ({"shares": {"b": 0.55}}, [0.2, 0.55, 0.2, 0.05]),
        ({"shares": {"a": 1, "b": 2, "c": 1, None: 4}}, [0.125, 0.25, 0.125, 0.5]),
    ],
)
def test_shares_are_of_the_total_length(options, expected):
    labels, lengths = [*"aabbbbbc", None, None], np.array([15, 25, 1, 1, 2, 3, 3, 40, 4, 6])
    plan = ef.Balanced(labels, lengths=lengths, epoch_size=10_000, **options).plan(1)
    totals = np.bincount(np.repeat(range(4), [2, 5, 1, 2])[plan], lengths[plan])
    assert totals / totals.sum() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([1, None, 2, None], "for 2 of 4 items. The first is 'b', whose length is missing"),
        ({"a": 1, "b": 1, "d": 1}, "for 1 of 4 items. The first is 'c'"),
        (np.ma.array([1, 2, 3, 4], mask=[0, 0, 0, 1]), "The first is 'd'"),
        ([1, 2, -3, np.inf], "for 2 of 4 items. The first is 'c', whose length is -3"),
        ([np.nan, 1, 1, 1], "The first is 'a', whose length is missing or NaN"),
        ([1, 2], "2 entries for 4 items, so 'c' has none"),
        ([1] * 5, "5 entries for 4 items"),
        ("utt2dur", "use ef.load_lengths"),
        ([[1, 2], [3, 4]], "1-D array"),
        ([[1], [3, 4]], "1-D array"),
    ],
)
def test_bad_lengths_are_named(lengths, message):
    with refused_as_argument(message):
        make(ef.Shuffle(NAMED), lengths)
    with refused_as_argument(message):
        ef.Balanced(NAMED, lengths=lengths)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda: make(ef.Shuffle(NAMED), [1, 30, 2, 40]),
            "2 of 4 items are longer than budget=25. The first is 'b', with 30.*at least 40",
        ),
        (lambda: make(ef.Shuffle(2), [1, 30]), "The first is item 1"),
        (lambda: make(budget=0), "budget must be above 0"),
        (lambda: make(steps=0), "steps must be at least 1"),
        (lambda: make(ef.Shuffle(0), []), "no items to batch"),
        (lambda: make(ef.Capped(LABELS)), "Capped arranges whole batches"),
        (lambda: make(ef.Balanced(LABELS, per_class=2)), "without per_class"),
        (lambda: make(LABELS), "strategy must be a strategy"),
        (lambda: make(keys=True), "have no keys"),
        (lambda: ef.Balanced(NAMED, lengths=[1, 1, 0, 0]), "all 0 in the class 'y'"),
        (lambda: ef.Weighted([1, 2], keys=["a"]), "1 names for 2 weights"),
        (lambda: ef.Weighted([1, 2], keys=["a", "a"]), "'a' 2 times"),
        (lambda: ef.Weighted([1, 2], keys="ab"), "keys must be a list"),
        (lambda: ef.Weighted([1, 2], keys=["a", None]), "it holds None"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with refused_as_argument(message):
        mistake()
