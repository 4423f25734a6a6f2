import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import assert_fair, assert_floor_or_ceil, refused_as_argument, seeds

weights = st.floats(0, 10) | st.sampled_from([0, 1e-300, 1e308, 1 / 3])


@given(st.lists(weights, min_size=1, max_size=30).filter(any), st.integers(1, 200), seeds)
def test_an_item_occurs_floor_or_ceil_of_its_expected_count(weights, length, seed):
    plan = ef.Weighted(weights, epoch_size=length).plan(4, seed=seed, epoch=10**9)
    relative = np.array(weights) / max(weights)
    assert len(plan) == length
    counts = np.bincount(plan, minlength=len(weights))
    assert_floor_or_ceil(counts, relative / relative.sum() * length)
    assert not counts[relative == 0].any()


def test_every_place_holds_each_item_by_its_weight():
    weights = np.array([0.1, 1.9, 0.5, 2.5, 0.25, 0.75])
    plans = np.array([ef.Weighted(weights).plan(2, epoch=epoch) for epoch in range(3000)])
    for place in plans.T:
        assert_fair(np.bincount(place), weights / 6)


def test_every_pair_is_drawn_together_equally_often():
    strategy = ef.Weighted([1] * 6, epoch_size=2)
    pairs = Counter(tuple(strategy.plan(2, seed=seed)) for seed in range(3000))
    assert_fair(list(pairs.values()), np.full(30, 1 / 30))


def test_the_weights_are_copied_and_their_scale_is_no_matter():
    weights = np.array([1.0, 2.0, 5.0])
    strategy, plan = ef.Weighted(weights), ef.Weighted(weights * 4).plan(1)
    assert weights.tolist() == [1, 2, 5]
    weights[:] = 0
    assert strategy.plan(1).tolist() == plan.tolist()


def test_twenty_million_weights_reach_the_last_item():
    weights = np.ones(20_000_000, np.float32)
    weights[-1] = 2_000_000
    plan = ef.Weighted(weights, epoch_size=1100).plan(1)
    assert (plan == len(weights) - 1).sum() in (100, 101)
    assert_fair(np.bincount(plan[plan < len(weights) - 1] // 2_000_000))


def test_a_weight_per_class_is_refused_with_both_lengths(small):
    strategy = ef.Weighted(ef.Labels(small).class_weights())
    with refused_as_argument("made for 4 items, but the dataset has 21.*not for each class"):
        ef.Loader(small, ef.recipes.Detection(16), 2, strategy=strategy)
    with refused_as_argument("made for 4 items, but labels has 21"):
        ef.forecast(strategy, small)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2, -3], r"weights\[1\] is -2"),
        ([1, 1, math.nan], r"weights\[2\] is nan"),
        ([math.inf], r"weights\[0\] is inf"),
        ([1, None], r"weights\[1\] must be a number, got None"),
        ([10**400, 1], r"weights\[0\] must be a finite"),
        (["1"], r"weights\[0\] must be a number"),
        ([0, 0], "all zero"),
        ([], "a number for each item"),
        ({"a": 1}, "a number for each item"),
        ([[1], [1, 2]], "a number for each item"),
        (np.ones((3, 2)), r"of shape \[3, 2\]"),
    ],
)
def test_bad_weights_are_refused_with_the_first_bad_value(weights, message):
    with refused_as_argument(message):
        ef.Weighted(weights)


@pytest.mark.framework
def test_a_series_is_matched_to_the_keys_by_its_index():
    pandas = pytest.importorskip("pandas")
    strategy = ef.Weighted(pandas.Series({"b": 3, "a": 1}), keys=["a", "b"], epoch_size=4)
    sampler = ef.BatchSampler(strategy, 4)
    assert np.bincount(*sampler).tolist() == [1, 3]
    sampler.set_weights(pandas.Series({"b": 1, "a": 3}))
    assert np.bincount(*sampler).tolist() == [3, 1]
    with pytest.raises(ValueError, match="weights has 'b' twice"):
        sampler.set_weights(pandas.Series([1, 2], ["b", "b"]))
    with pytest.raises(ValueError, match=r"weights\[0\] is nan"):
        sampler.set_weights(pandas.Series({"b": 1, "c": 3}))


def test_masked_weights_are_refused():
    weights = np.ma.masked_greater([1.0, 900.0, 2.0], 100)
    with refused_as_argument("some are masked"):
        ef.Weighted(weights)
    assert np.bincount(ef.Weighted(weights.filled(0)).plan(1)).tolist() == [1, 0, 2]
