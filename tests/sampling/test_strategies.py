import math
import os
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed.sampling.rounding import round_to_total
from tests.builders import labelled, refused_as_argument, run_python

# Of 10 items, 7 have "a", 3 have "b", 1 has "c", and 1 has nothing. "d" is declared and unused.
TAIL = labelled([["a"]] * 5 + [["a", "a", "b"], ["a", "c"], ["b"], ["b"], []], classes=list("abcd"))
label_lists = st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=40)
seeds = st.integers(0, 2**64 - 1)


@given(st.integers(0, 300), seeds, st.integers(0, 10**12))
def test_every_item_once(count, seed, epoch):
    assert ef.Sequential(count).plan(4, seed=seed, epoch=epoch).tolist() == list(range(count))
    plan = ef.Shuffle(range(count)).plan(4, seed=seed, epoch=epoch)
    assert plan.dtype == np.int64
    assert sorted(plan) == list(range(count))


def test_factors_follow_the_formula():
    a, b, c = 0.7, 0.3, 0.1
    mean = (a + b + c) / 3
    rare, middling = math.sqrt(mean / c), math.sqrt(mean / b)
    assert ef.RepeatFactor(TAIL).factors == pytest.approx(
        [1] * 5 + [middling, rare, middling, middling, 1]
    )
    assert ef.RepeatFactor(TAIL, threshold=0.9, power=1).factors == pytest.approx(
        [0.9 / a] * 5 + [3, 9, 3, 3, 1]
    )
    aware = ef.RepeatFactor(TAIL, threshold=0.5, power=1, instance_aware=True)
    assert aware.factors[6:8] == pytest.approx([0.5 / (c / 12) ** 0.5, 0.5 / (b * 3 / 12) ** 0.5])


@given(label_lists, st.floats(0, 2), st.booleans(), st.booleans(), seeds)
def test_items_occur_floor_or_ceil_of_their_factor(labels, power, aware, round_up, seed):
    strategy = ef.RepeatFactor(
        labelled(labels), power=power, instance_aware=aware, round_up=round_up
    )
    factors = strategy.factors
    for epoch in (0, 10**9):
        counts = np.bincount(strategy.plan(3, seed=seed, epoch=epoch), minlength=len(labels))
        if round_up:
            assert counts.tolist() == np.ceil(factors).tolist()
        else:
            assert ((counts == np.floor(factors)) | (counts == np.ceil(factors))).all()
            assert counts.sum() == round(math.fsum(factors))


@given(st.lists(st.floats(0, 3) | st.sampled_from([1e-12, 0.5, 1 - 1e-12]), max_size=30), seeds)
def test_rounding_keeps_the_total_at_the_extremes(expected, key):
    counts = round_to_total(np.array(expected), round(math.fsum(expected)), key)
    assert counts.sum() == round(math.fsum(expected))
    assert (np.abs(counts - expected) <= 1).all()
    assert ((counts == np.floor(expected)) | (counts == np.ceil(expected))).all()


def test_rounding_is_fair_to_items_and_ties_no_pair():
    expected = np.array([0.1, 1.9, 0.5, 2.5, 0.25, 0.75, 3.0])
    draws = np.array([round_to_total(expected, 9, key) for key in range(6000)])
    assert draws.mean(axis=0) == pytest.approx(expected, abs=0.02)
    extra = (draws > expected)[:, :6].astype(int)
    assert (extra.T @ extra > 0).all()


def test_the_one_rounding_is_spread():
    draws = np.array([round_to_total(np.array([0.9, 0.4, 0.4]), 2, key) for key in range(6000)])
    assert draws.mean(axis=0) == pytest.approx([0.923, 0.538, 0.538], abs=0.02)


def test_even_data_is_not_repeated_by_rounding_noise():
    for classes in range(1, 40):
        data = labelled(list(range(classes)) * 3)
        assert len(ef.RepeatFactor(data, round_up=True).plan(1)) == len(data)


def test_a_threshold_that_repeats_nothing_suggests_one_that_does():
    with pytest.warns(ef.EvenfeedWarning, match="repeats nothing with threshold=0.001") as caught:
        ef.RepeatFactor(TAIL, threshold=0.001)
    suggested = float(re.search(r"Try threshold=([\d.]+)", str(caught[0].message))[1])
    assert len(ef.RepeatFactor(TAIL, threshold=suggested).plan(1)) > len(TAIL)


def test_plans_differ_by_seed_and_epoch_and_survive_pickling():
    strategy = ef.RepeatFactor(TAIL)
    plans = {tuple(strategy.plan(2, seed=s, epoch=e)) for s in range(4) for e in range(4)}
    assert len(plans) == 16
    assert tuple(pickle.loads(pickle.dumps(strategy)).plan(2)) == tuple(strategy.plan(2))


def test_a_seeds_plan_never_changes():
    assert ef.Shuffle(10).plan(2, seed=1, epoch=2).tolist() == [6, 8, 4, 1, 5, 2, 9, 3, 0, 7]
    assert ef.RepeatFactor(TAIL).plan(2, seed=1, epoch=2).tolist() == [
        9,
        6,
        7,
        4,
        1,
        5,
        2,
        8,
        3,
        0,
        6,
    ]


def test_plans_are_the_same_in_every_process():
    program = """
        import evenfeed as ef
        from tests.builders import labelled
        print(ef.RepeatFactor(labelled(list("aaaaaaabbbcdefg"))).plan(2).tolist())
    """
    outputs = {run_python(program, env=os.environ | {"PYTHONHASHSEED": n}).stdout for n in "12"}
    assert outputs == {f"{ef.RepeatFactor(labelled(list('aaaaaaabbbcdefg'))).plan(2).tolist()}\n"}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ef.Shuffle(-1), "must be at least 0, got -1"),
        (lambda: ef.Shuffle("data"), "must be an integer, got 'data'"),
        (lambda: ef.Shuffle(2**31 + 1), r"over the limit of 2\^31"),
        (lambda: ef.Shuffle(5).plan(0), "batch_size must be at least 1"),
        (lambda: ef.Shuffle(5).plan(1, seed=1.5), "seed must be an integer"),
        (lambda: ef.Shuffle(5).plan(1, epoch=-1), "epoch must be at least 0"),
        (lambda: ef.RepeatFactor("path"), "labels must be a Dataset"),
        (lambda: ef.RepeatFactor(TAIL, threshold=0), "threshold must be above 0"),
        (lambda: ef.RepeatFactor(TAIL, power=math.nan), "power must be a finite number"),
        (lambda: ef.RepeatFactor(TAIL, power=1000), r"over the limit of 2\^31"),
    ],
)
def test_a_bad_argument_is_named(mistake, message):
    with refused_as_argument(message):
        mistake()
