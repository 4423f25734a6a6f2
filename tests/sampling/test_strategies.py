import math
import os
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import every_strategy, labelled, refused_as_argument, run_python, seeds

# Of 10 items, 7 have "a", 3 have "b", 1 has "c", and 1 has nothing. "d" is declared and unused.
TAIL = labelled([["a"]] * 5 + [["a", "a", "b"], ["a", "c"], ["b"], ["b"], []], classes=list("abcd"))
label_lists = st.lists(st.lists(st.sampled_from("abcdef"), max_size=4), min_size=1, max_size=40)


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


def test_even_data_is_not_repeated_by_rounding_noise():
    for classes in range(1, 40):
        data = labelled(list(range(classes)) * 3)
        assert len(ef.RepeatFactor(data, round_up=True).plan(1)) == len(data)


def test_a_threshold_that_repeats_nothing_suggests_one_that_does():
    with pytest.warns(ef.EvenfeedWarning, match="repeats nothing with threshold=0.001") as caught:
        ef.RepeatFactor(TAIL, threshold=0.001)
    suggested = float(re.search(r"Try threshold=([\d.]+)", str(caught[0].message))[1])
    assert len(ef.RepeatFactor(TAIL, threshold=suggested).plan(1)) > len(TAIL)


@pytest.mark.parametrize("name", every_strategy())
def test_plans_differ_by_seed_and_epoch_and_survive_pickling(name):
    strategy = every_strategy()[name]
    plans = {tuple(strategy.plan(8, seed=s, epoch=e)) for s in range(4) for e in range(4)}
    assert len(plans) == 16
    assert tuple(pickle.loads(pickle.dumps(strategy)).plan(8)) == tuple(strategy.plan(8))


def test_plans_are_the_same_in_every_process():
    program = """
        import numpy as np
        import evenfeed as ef
        from tests.builders import every_strategy
        named = ef.Labels({name: {f"{name}{n}" for n in range(9)} for name in set("abcd")})
        solved = ef.solve_weights(np.random.default_rng(0).poisson(np.arange(30) / 40, (12000, 30)))
        for strategy in [*every_strategy().values(), ef.Balanced(named), ef.Weighted(solved)]:
            sampler = ef.BatchSampler(strategy, 8)
            print(list(sampler), sampler.state_dict())
    """
    runs = [
        run_python(program, env=os.environ | {"PYTHONHASHSEED": n, "OPENBLAS_NUM_THREADS": n})
        for n in "12"
    ]
    assert len(runs[0].stdout.splitlines()) == 9, runs[0].stderr
    assert runs[0].stdout == runs[1].stdout


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ef.Shuffle(-1), "must be at least 0, got -1"),
        (lambda: ef.Shuffle("data"), "must be an integer, got 'data'"),
        (lambda: ef.Shuffle(ef.Labels([0, 1]).counts), "anything with a length.* got <Compressed"),
        (lambda: ef.Shuffle(2**31 + 1), r"over the limit of 2\^31"),
        (lambda: ef.Shuffle(5).plan(0), "batch_size must be at least 1"),
        (lambda: ef.Shuffle(5).plan(1, seed=1.5), "seed must be an integer"),
        (lambda: ef.Shuffle(5).plan(1, epoch=-1), "epoch must be at least 0"),
        (lambda: ef.RepeatFactor(TAIL, threshold=0), "threshold must be above 0"),
        (lambda: ef.RepeatFactor(TAIL, power=math.nan), "power must be a finite number"),
        (lambda: ef.RepeatFactor(TAIL, power=1000), r"over the limit of 2\^31"),
    ],
)
def test_a_bad_argument_is_named(mistake, message):
    with refused_as_argument(message):
        mistake()
