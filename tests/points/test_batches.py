"""`sample_batch` and `balanced_batch` on NumPy arrays. The frameworks must draw the same."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import evenfeed as ef
from evenfeed.frameworks.backend import Backend
from evenfeed.points.fixed_draws import Draws
from tests.builders import assert_fair, refused_as_argument
from tests.reference import points as reference

SHAPES = st.tuples(st.integers(0, 3), st.integers(0, 24))
IDS = st.one_of(
    arrays(dtype, SHAPES, elements=st.sampled_from(values), fill=st.nothing())
    for dtype, values in [
        (np.int64, [-(2**63), -1, 0, 3, 2**32, 2**63 - 1]),
        (np.uint64, [0, 7, 2**63, 2**64 - 1]),
        (np.int8, [-2, -1, 5]),
        (np.int16, range(20)),
        (np.bool_, [False, True]),
    ]
)
SEEDS = st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=2).map(tuple)


def places(ids):
    return np.broadcast_to(np.arange(ids.shape[1]), ids.shape)


def assert_all_before_any_repeat(drawn, members):
    assert set(drawn) <= set(members)
    for start in range(0, len(drawn), len(members)):
        one_round = drawn[start : start + len(members)]
        assert len(set(one_round)) == len(one_round)


@given(IDS, st.integers(1, 12), st.integers(1, 5), SEEDS)
def test_instances_are_drawn_as_promised_and_as_the_twin_draws_them(ids, n, most, seed):
    points, valid = ef.points.sample_batch(ids, places(ids), n, max_instances=most, seed=seed)
    assert (points.shape, valid.shape, valid.dtype) == ((len(ids), most, n), (len(ids), most), bool)
    assert not points[~valid].any()
    for row, own in enumerate(ids.tolist()):
        drawn = points[row][valid[row]].tolist()
        assert drawn == reference.sample_row(own, n, most, seed, row)
        kept, present = [own[each[0]] for each in drawn], {each for each in own if each >= 0}
        assert kept == sorted(present.intersection(kept))
        assert valid[row].tolist() == [slot < len(present) for slot in range(most)]
        for instance, its_points in zip(kept, drawn, strict=True):
            assert_all_before_any_repeat(its_points, np.flatnonzero(ids[row] == instance))


@given(IDS, st.integers(1, 40), SEEDS, st.data())
def test_classes_are_drawn_as_promised_and_as_the_twin_draws_them(labels, n, seed, data):
    flags = data.draw(st.none() | arrays(bool, labels.shape, fill=st.nothing()))
    points, valid = ef.points.balanced_batch(labels, n, seed=seed, valid=flags)
    assert (points.shape, valid.shape) == ((len(labels), n), (len(labels),))
    for row, drawn in enumerate(points.tolist()):
        own = np.where(True if flags is None else flags[row], labels[row].astype(object), -1)
        present = {each for each in own if each >= 0}
        assert valid[row] == bool(present)
        assert drawn == (reference.balanced_row(own.tolist(), n, seed, row) or [0] * n)
        for name in present:
            its_points = [point for point in drawn if own[point] == name]
            assert abs(len(its_points) - n / len(present)) < 1
            assert_all_before_any_repeat(its_points, np.flatnonzero(own == name))


def assert_equally_often(outcomes, possible):
    counts = Counter(map(tuple, outcomes.tolist()))
    assert len(counts) == possible
    assert_fair(np.array(list(counts.values())))


def test_every_choice_and_order_is_equally_likely():
    def sampled(row, n, most):
        ids = np.tile(row, (5000, 1))
        points, _ = ef.points.sample_batch(ids, places(ids), n, max_instances=most, seed=1)
        return points.reshape(len(ids), -1)

    def balanced(row, n):
        return ef.points.balanced_batch(np.tile(row, (5000, 1)), n, seed=1)[0]

    assert_equally_often(sampled([4] * 6, 3, 1), 6 * 5 * 4)
    assert_equally_often(sampled([4] * 4, 6, 1), 4 * 3 * 2)
    assert_equally_often(sampled(range(7), 1, 3), 35)
    assert_equally_often(sampled([0, 1, 0, 1, 0, 1], 2, 2), 6 * 6)
    assert_equally_often(balanced(range(5), 3), 5 * 4 * 3)
    # Which class comes twice, the order of the classes, and each class's points.
    assert_equally_often(balanced([0, 0, 0, 1, 1, 1], 3), 2 * 3 * 6 * 3)


def test_steps_are_independent():
    ids = np.zeros((1, 3), int)
    drawn = [ef.points.balanced_batch(ids, 1, seed=(0, step))[0][0] for step in range(400)]
    assert_equally_often(np.reshape(drawn, (-1, 2)), 9)


def test_a_large_bound_favours_the_small_numbers_only_slightly():
    bound = 2**31 * 2 // 5
    drawn = Draws(Backend(), np.array([1]), 1).below(np.full((1, 100_000), bound))
    # A plain remainder would put 60% in the lower half.
    assert np.mean(drawn < bound // 2) == pytest.approx(0.52, abs=0.005)


def test_a_seeds_points_never_change():
    ids = np.array([[3, 3, 3, 3, -1, 8, 8, 0, 0, 0]] * 2)
    points, _ = ef.points.sample_batch(ids, places(ids), 3, max_instances=2, seed=(7, 1))
    assert points.tolist() == [[[8, 9, 7], [5, 6, 5]], [[7, 9, 8], [0, 1, 3]]]
    points, _ = ef.points.balanced_batch(ids, 5, seed=7)
    assert points.tolist() == [[0, 6, 8, 7, 1], [9, 8, 0, 5, 6]]


def test_a_seed_counts_by_its_numbers():
    def drawn(seed):
        return tuple(ef.points.balanced_batch(np.arange(50)[None], 9, seed=seed)[0][0])

    alike = [(1, 2), [np.uint8(1), np.array(2)], np.array([1, 2], np.int32)]
    assert len(set(map(drawn, alike))) == 1
    assert len(set(map(drawn, [(1, 2), (2, 1), 1, (1, 0), 1 + 2**32, 2**33 + 1]))) == 6


def test_fields_may_be_nested_flat_or_text():
    ids = np.array([[[1, 1, 2], [2, 2, -1]], [[1, 1, 1], [1, 1, 1]]])
    colour = np.arange(36.0).reshape(2, 2, 3, 3)
    fields = {"ids": ids.astype(str), "more": [colour, colour.reshape(2, 6, 3), None]}
    taken, valid = ef.points.sample_batch(ids, fields, 4, max_instances=2, seed=0)
    assert taken["ids"].tolist() == [[["1"] * 4, ["2"] * 4], [["1"] * 4, [""] * 4]]
    shaped, flat, unset = taken["more"]
    assert (shaped.shape, shaped.tolist(), unset) == ((2, 2, 4, 3), flat.tolist(), None)
    assert (ids.ravel()[shaped[valid][..., 0].astype(int) // 3] == [[1], [2], [1]]).all()


def test_memory_does_not_grow_with_instances_times_points():
    ids = np.arange(50_000)[None] % 1000
    tracemalloc.start()
    ef.points.sample_batch(ids, ids, 2, max_instances=1000, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * ids.nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": np.zeros(4, int)}, r"For one cloud, pass ids\[None\]"),
        ({"ids": np.zeros((2, 4))}, "must hold integers"),
        ({"ids": [[0]]}, "ids must be a NumPy"),
        ({"fields": {"x": np.zeros((2, 3, 4))}}, r"fields\['x'\] has the shape \[2, 3, 4\]"),
        ({"n": 0}, "n must be at least 1"),
        ({"max_instances": np.array(2)}, "max_instances decides the result's shape"),
        ({"n": 2**15, "max_instances": 2**15}, "must be below 2"),
        *(({"seed": bad}, "seed must be") for bad in (None, -1, 0.5, (), np.zeros(2), 2**64)),
    ],
)
def test_bad_arguments_are_named(change, message):
    ids = np.zeros((2, 4), int)
    with refused_as_argument(message):
        ef.points.sample_batch(
            **{"ids": ids, "fields": ids, "n": 1, "max_instances": 1, "seed": 0} | change
        )


@pytest.mark.parametrize(
    "valid", [np.ones((2, 4)), np.ones((2, 3), bool), np.ones((2, 4, 1), bool)]
)
def test_valid_has_a_flag_per_point(valid):
    with refused_as_argument("valid (has the shape|must have one)"):
        ef.points.balanced_batch(np.zeros((2, 4), int), 1, seed=0, valid=valid)
