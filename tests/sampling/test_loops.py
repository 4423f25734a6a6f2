"""The compiled loops against the same code as plain Python, and the rounding that feeds them."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed.core import kernels
from evenfeed.sampling.strategies import loops
from evenfeed.sampling.strategies.rounding import Repeats, quotas
from tests.builders import assert_fair, assert_floor_or_ceil, by_sizes, seeds

expected_counts = st.lists(st.floats(0, 3) | st.sampled_from([1e-12, 0.5, 1 - 1e-12]), max_size=30)


@pytest.mark.kernel
@pytest.mark.filterwarnings("ignore:Capped uses")
@given(st.lists(st.integers(1, 300), min_size=3, max_size=12), st.integers(1, 5), seeds)
def test_compiled_plans_equal_interpreted_ones(sizes, run, seed):
    labels = by_sizes(sizes)
    strategies = [
        ef.Balanced(labels, strength=[0.2, 0.7], per_class=run),
        ef.Weighted(labels % 3),
        ef.RepeatFactor(labels),
        ef.Capped(np.tile(labels, run), cap=run),
    ]

    def plans(compiled_from):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kernels, "_COMPILED_FROM", compiled_from)
            patch.setattr(loops, "_VALUES_PER_BUCKET", 500)
            return [each.plan(3 * run, seed=seed, epoch=10**9).tolist() for each in strategies]

    assert plans(0) == plans(math.inf)


@pytest.mark.parametrize("bucket", [2, 100])
def test_every_order_is_equally_likely(monkeypatch, bucket):
    monkeypatch.setattr(loops, "_VALUES_PER_BUCKET", bucket)
    orders = Counter(tuple(loops.shuffled(np.arange(4), key)) for key in range(6000))
    assert_fair(list(orders.values()), np.full(24, 1 / 24))


@given(expected_counts, seeds)
def test_rounding_keeps_the_total_at_the_extremes(expected, key):
    expected, total = np.array(expected), round(math.fsum(expected))
    for counts in Repeats(expected, total).counts(key), quotas(expected, total, key, 12345)[0]:
        assert counts.sum() == total
        assert_floor_or_ceil(counts, expected, noise=0)


@given(expected_counts, seeds, st.integers(0, 2**31 - 2))
def test_the_picks_before_an_epoch_are_those_of_the_earlier_ones(expected, key, epoch):
    expected, total = np.array(expected), round(math.fsum(expected))
    counts, before = quotas(expected, total, key, epoch)
    assert (before + counts).tolist() == quotas(expected, total, key, epoch + 1)[1].tolist()
    assert not quotas(expected, total, key, 0)[1].any()


def test_rounding_is_fair_to_items_and_ties_no_pair():
    expected = np.array([0.1, 1.9, 0.5, 2.5, 0.25, 0.75, 3.0])
    draws = np.array([Repeats(expected, 9).counts(key) for key in range(6000)])
    assert draws.mean(axis=0) == pytest.approx(expected, abs=0.02)
    extra = (draws > expected)[:, :6].astype(int)
    assert (extra.T @ extra > 0).all()


def test_the_one_rounding_is_spread():
    draws = np.array([Repeats(np.array([0.9, 0.4, 0.4]), 2).counts(key) for key in range(6000)])
    assert draws.mean(axis=0) == pytest.approx([0.923, 0.538, 0.538], abs=0.02)
