import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import assert_fair, by_sizes, refused_as_argument, seeds


def most_batches(sizes, batch_size, cap):
    """Slow and obvious: take from the fullest classes, as evenly as the cap allows."""
    left, batches = list(sizes), 0
    while True:
        taken = [0] * len(left)
        for _ in range(batch_size):
            allowed = [c for c in range(len(left)) if left[c] and taken[c] < cap]
            if not allowed:
                return batches
            fullest = max(allowed, key=left.__getitem__)
            left[fullest], taken[fullest] = left[fullest] - 1, taken[fullest] + 1
        batches += 1


@pytest.mark.filterwarnings("ignore:Capped uses")
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=10),
    st.integers(1, 10),
    st.none() | st.integers(1, 4),
    seeds,
    st.sampled_from([0, 5, 10**9, 2**40]),
)
def test_the_most_batches_without_repeats_or_a_class_over_the_cap(sizes, size, cap, seed, epoch):
    labels = by_sizes(sizes)
    strategy = ef.Capped(labels, cap=cap)
    cap = cap or (1 if len(sizes) >= size else size // len(sizes) + 1)
    if not (batches := most_batches(sizes, size, cap)):
        with refused_as_argument("cannot fill one batch.*Balanced"):
            strategy.plan(size)
        return
    plan = strategy.plan(size, seed=seed, epoch=epoch)
    assert len(set(plan)) == len(plan) == batches * size
    assert max(np.bincount(batch).max() for batch in labels[plan].reshape(-1, size)) <= cap


def test_even_classes_are_used_in_full():
    assert sorted(ef.Capped(by_sizes([100] * 10)).plan(10)) == list(range(1000))


def test_990_and_10_at_batch_32_is_explained():
    with refused_as_argument("at most 17 from each of 2 classes, only 27 items fit.*ef.Balanced"):
        len(ef.BatchSampler(ef.Capped(by_sizes([990, 10])), 32))


def test_items_that_do_not_fit_take_turns():
    labels = by_sizes([100, 10, 10])
    with pytest.warns(ef.EvenfeedWarning, match=r"uses 40 of 120 items .*33%.*ef.Balanced"):
        plans = [ef.Capped(labels).plan(2, epoch=epoch) for epoch in range(10)]
    assert np.bincount(np.concatenate(plans)).tolist() == np.where(labels, 10, 2).tolist()


def test_the_items_left_by_the_last_batch_take_turns_too():
    strategy = ef.Capped(np.arange(32))
    plans = [strategy.plan(10, epoch=epoch) for epoch in range(16)]
    assert set(np.bincount(np.concatenate(plans))) == {15}


def test_every_pair_of_items_of_two_classes_meets_equally_often():
    labels, met = by_sizes([3] * 4), np.zeros((12, 12), int)
    for epoch in range(1000):
        for a, b in ef.Capped(labels).plan(2, epoch=epoch).reshape(-1, 2):
            met[a, b] += 1
    assert_fair(met[labels[:, None] != labels])


@pytest.mark.filterwarnings("ignore:Capped uses")
@pytest.mark.parametrize("size", [13, 20, 25, 40])
def test_any_two_items_of_a_capped_class_can_meet(size):
    labels, met = np.repeat(np.arange(7), [size] + [5] * 6), np.eye(size + 30, dtype=int)
    strategy = ef.Capped(labels, cap=2)
    for epoch in range(1200):
        for batch in strategy.plan(8, epoch=epoch).reshape(-1, 8):
            met[np.ix_(batch, batch)] += 1
    assert met[:size].all()
    assert np.ptp(met.diagonal()[:size]) <= 1


@pytest.mark.parametrize(
    ("labels", "cap", "message"),
    [
        ([["a"], ["a", "b"]], None, "one class per item, but item 1 has 2.*Balanced"),
        (["a", None], None, "item 1 has 0"),
        ({"a": ["u1", "u2"], "b": ["u2"]}, None, "item 'u2' has 2"),
        (["a"], 0, "cap must be at least 1"),
    ],
)
def test_a_bad_argument_is_named(labels, cap, message):
    with refused_as_argument(message):
        ef.Capped(labels, cap=cap)
