"""BalancedStream, on plain iterables."""

import copy
import itertools
import pickle
import weakref
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import refused_as_argument


def drawn(chances, count, seed=0):
    return np.random.default_rng(seed).choice(len(chances), count, p=chances)


def indices(labels, **options):
    return ef.BalancedStream(range(len(labels)), labels.__getitem__, **options)


@pytest.mark.parametrize("buffer", [400, 10_000])
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 1, 1]),
        ({"strength": 0.5}, np.sqrt([95, 4, 1])),
        ({"shares": {0: 2, 1: 1, 2: 1}}, [2, 1, 1]),
        ({"shares": {2: 0.25}}, [0.75 * 95, 0.75 * 4, 0.25 * 99]),
    ],
)
def test_shares_are_right_and_rare_items_repeat_evenly(options, weights, buffer):
    labels = drawn([0.95, 0.04, 0.01], 60_000)
    stream = indices(labels.tolist(), buffer=buffer, **options)
    out = np.array(list(stream))
    assert len(out) == len(labels)
    late = labels[out[len(out) // 20 :]]
    assert np.bincount(late) / len(late) == pytest.approx(weights / np.sum(weights), abs=0.01)
    uses = np.bincount(out, minlength=len(labels))
    assert uses[labels == 0].max() == 1
    assert uses[labels == 2].min() >= 1
    low, high = np.percentile(uses[labels == 2], [10, 90])
    assert high <= 1.5 * low
    assert stream.delivered == Counter(labels[out].tolist())
    assert stream.seen == Counter(labels.tolist())


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 0, 0, 0, 1, 1, 2, None]), max_size=120),
    st.integers(4, 600),
    st.sampled_from([0, 0.5, 1]),
)
def test_one_item_goes_out_for_each_that_comes_in(labels, buffer, strength):
    out = list(indices(labels, buffer=buffer, strength=strength))
    assert len(out) == len(labels)
    if strength == 0:
        assert sorted(out) == list(range(len(labels)))
    if 4 * len(labels) <= buffer:
        for name in set(labels):
            uses = [out.count(item) for item, label in enumerate(labels) if label == name]
            assert max(uses) - min(uses) <= 1


def test_more_classes_than_the_buffer_holds_are_balanced():
    chances = 1 / np.arange(1, 501)
    labels = drawn(chances / chances.sum(), 100_000)
    counts = np.bincount(labels[list(indices(labels.tolist(), buffer=400))])
    assert counts[:50].sum() < 1.6 * counts[-50:].sum()


def test_it_holds_at_most_its_buffer_and_reads_as_it_yields():
    class Item:
        def __init__(self, label):
            self.label = label

    alive, read = weakref.WeakSet(), itertools.count(1)

    def endless():
        for label in itertools.cycle(drawn([0.9, 0.09, 0.01], 1000).tolist()):
            alive.add(item := Item(label))
            item.number = next(read)
            yield item

    stream = ef.BalancedStream(endless(), lambda item: item.label, buffer=200)
    for count, item in enumerate(itertools.islice(stream, 5000), 1):
        assert len(alive) <= 200
        assert item.number <= count + 50
    assert sum(stream.delivered.values()) == 5000


def test_each_epoch_skips_other_items():
    labels = drawn([0.9, 0.1], 4000).tolist()
    stream = indices(labels, buffer=400)
    next(iter(stream))
    first, second = list(stream), list(stream)
    assert first == list(indices(labels, buffer=400)) != list(indices(labels, buffer=400, seed=1))
    assert len({*first, *second}) > 1.3 * len(set(first))
    for twin in copy.deepcopy(stream), pickle.loads(pickle.dumps(stream)):
        assert twin.epoch == 2
    stream.set_epoch(1)
    assert list(stream) == second


def test_a_change_to_an_item_does_not_reach_its_repeats():
    rows = [{"label": int(n % 10 == 0), "x": 1} for n in range(200)]
    assert {row.pop("x") for row in ef.BalancedStream(rows, "label")} == {1}


@pytest.mark.parametrize(
    "written",
    [list, set, np.array, lambda row: [float(n in row) for n in range(4)]],
    ids=["list", "set", "array", "multi-hot"],
)
def test_an_item_counts_for_its_rarest_class(written):
    rows = [[[0], [0, 3], [0, 2], []][n] for n in drawn([0.7, 0.02, 0.08, 0.2], 5000)]
    stream = indices([written(row) for row in rows], buffer=1000)
    counts = Counter(tuple(rows[item]) for item in stream)
    assert counts[()] == rows.count([])
    for row in (0,), (0, 3), (0, 2):
        assert counts[row] == pytest.approx((5000 - counts[()]) / 3, abs=10)
    assert stream.delivered[0] == 5000 - counts[()]


def test_labels_mean_the_same_in_any_spelling():
    stream = indices([1, 1.0, np.int64(1), np.array(1), None, float("nan"), "a", b"a\n"])
    list(stream)
    assert stream.seen == {1: 4, None: 2, "a": 2}


def test_a_sorted_stream_is_refused_and_a_very_rare_class_is_not():
    with pytest.raises(ef.DataError, match="sorted by class.*'cat'.*'lynx'.*Shuffle the shards"):
        list(indices(["cat"] * 9500 + ["lynx"] * 400))
    assert len(list(indices(["cat"] * 900 + ["lynx"] * 400))) == 1300
    assert 20_000 in set(indices([0] * 20_000 + [1] + [0] * 9000))


@pytest.mark.parametrize("sizes", [[2850, 150], [9000, 30], range(150, 0, -1)])
def test_sorted_classes_that_are_too_small_for_long_runs_are_refused(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    with pytest.raises(ef.DataError, match="sorted by class.*one run.*Shuffle the shards"):
        list(indices(labels.tolist()))
    assert len(list(indices(np.random.default_rng(0).permutation(labels).tolist()))) == len(labels)


@pytest.mark.parametrize("shares", [{None: 0}, {0: 0}, {None: 0.1, 1: 0.5}, {0: 1, 1: 1}])
def test_shares_mean_what_they_do_for_balanced(shares):
    labels = [(0, 1, None)[n] for n in drawn([0.7, 0.1, 0.2], 6000)]
    plan = ef.Balanced(labels, shares=shares).plan(1)
    counts = Counter(labels[item] for item in indices(labels, shares=shares))
    assert counts == pytest.approx(Counter(labels[item] for item in plan), abs=60)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0.5], {}, "label is 0.5.*bin"),
        ([-1], {}, "label is -1.*None if it has none"),
        ([{"a": 1}], {}, "must be a string"),
        ([[0, 1, 1], [1, 0, 0]], {}, "multi-hot"),
        ([0, 1], {"shares": {"0": 0.5}}, "asks for '0'.*classes are .0, 1."),
        ([0, 1], {"shares": {"0": 0.5, "1": 0.5}}, "asks for '0'"),
        ([0, 1], {"shares": {0: 0, 1: 0}}, "all 0"),
        ([0, 1, 2], {"shares": {0: 1, 1: 1}}, "leaves out 2"),
        ([0], {"shares": {0: 1}, "strength": 0}, "only one"),
        ([0], {"buffer": 3}, "at least 4"),
    ],
)
def test_bad_labels_and_settings_are_refused(labels, options, message):
    with refused_as_argument(message):
        list(indices(labels, **options))


def test_a_missing_key_and_a_used_iterator_are_refused():
    with pytest.raises(ef.DataError, match="no 'label'. One has .'text', 'cls'."):
        list(ef.BalancedStream([{"text": "", "cls": 0}], "label"))
    stream = ef.BalancedStream(iter([(0, "a")]), 1)
    assert list(stream) == [(0, "a")]
    with refused_as_argument("used up"):
        list(stream)


@pytest.mark.parametrize("bare", [None, [], float("nan")])
@pytest.mark.parametrize("bare_items", [1, 100])
def test_items_without_a_row_leave_the_others_multi_hot(bare, bare_items):
    labels = [bare] * bare_items + ([[1.0, 0.0, 0.0]] * 9 + [[0.0, 0.0, 1.0]]) * 10
    list(stream := indices(labels, buffer=200))
    assert stream.seen == {None: bare_items, 0: 90, 2: 10}


@pytest.mark.parametrize(("value", "place"), [(np.nan, 0), (np.nan, 90), (-1.0, 90), (0.5, 90)])
def test_a_multi_hot_row_has_only_0_and_1(value, place):
    labels = [[1.0, 0.0], [0.0, 1.0]] * 50
    labels[place] = [1.0, value]
    with refused_as_argument(f"multi-hot row has {value}"):
        list(indices(labels, buffer=40))


@pytest.mark.parametrize("later", [[1], [0, 1, 1]])
def test_multi_hot_rows_are_equally_long(later):
    """The first item's objects have the classes 0 and 1, which look like flags."""
    rows = [[0, 1], later, later]
    with refused_as_argument(rf"multi-hot rows of 2.*has {len(later)} values.*set\(row.tolist"):
        list(indices([np.array(row) for row in rows], buffer=4))
    list(stream := indices([set(row) for row in rows], buffer=4))
    assert stream.seen == Counter(name for row in rows for name in set(row))


def test_a_set_of_names_gives_the_same_stream_in_every_process():
    """Python orders a set of strings by hashes that differ between processes."""
    rows = [[*"abcdefgh"] if n % 7 == 0 else ["b"] if n % 3 else [*"cij"] for n in range(200)]
    assert list(indices([*map(set, rows)], buffer=40)) == list(indices(rows, buffer=40))


@pytest.mark.parametrize("restarts_at_iter", [True, False])
def test_an_iterator_that_begins_again_is_read_once_a_pass(restarts_at_iter):
    class Rows:
        count = 0

        def __iter__(self):
            self.count = 0 if restarts_at_iter else self.count
            return self

        def __next__(self):
            self.count = (self.count + 1) % 101
            if not self.count:
                raise StopIteration
            return self.count

    stream = ef.BalancedStream(Rows(), lambda n: n % 2, buffer=40)
    for _ in range(2):
        assert sorted(itertools.islice(stream, 200)) == list(range(1, 101))
