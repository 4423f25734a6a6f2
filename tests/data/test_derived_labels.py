"""Subsets, crossings and bins of labels, and the inputs that need one of them."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import evenfeed as ef
from evenfeed.labels.labels import images_of
from tests.builders import coco_file, contents, refused_as_argument
from tests.containers import FILE_KINDS, OTHER_CONTAINERS, held_in

ROW = st.lists(st.sampled_from("abc"), max_size=3)
RNG = np.random.default_rng(0)
PRICES = RNG.integers(50_000, 900_000, 200)
SEX, SICK = RNG.integers(0, 2, (2, 40))
CONTAINERS = ["csv", *OTHER_CONTAINERS]


def read(container, columns, folder):
    held = held_in(container, columns, folder)
    return ef.load_labels(held) if container in FILE_KINDS else ef.Labels(held)


@given(st.lists(ROW, min_size=1, max_size=9), st.lists(st.integers(-9, 8), max_size=9))
def test_a_subset_has_those_items_and_all_classes(rows, indices):
    indices, whole = [n % len(rows) for n in indices], ef.Labels(rows)
    part = whole.subset(indices)
    assert (part.classes, contents(part)) == (whole.classes, [Counter(rows[n]) for n in indices])


def test_a_subset_keeps_its_keys_and_its_images(load):
    labels = ef.Labels({"x": ["a", "c"], "y": ["b"]})
    assert labels.subset([2, 1]).keys.tolist() == ["c", "b"]
    assert labels.subset(labels.class_indices == 0).subset(slice(1)).keys.tolist() == ["a"]
    data = load(coco_file())
    images, _ = images_of(ef.Labels(ef.Labels(data).subset([1, 0]).subset([0])))
    assert (len(images), images.path(0)) == (1, data.paths[1])
    with refused_as_argument("indices holds 3"):
        labels.subset([3])


def test_each_items_class():
    assert ef.Labels([["b", "b"], [], ["a"]]).class_indices.tolist() == [1, -1, 0]
    with refused_as_argument(r"Item 1 has several classes, \['a', 'b'\]"):
        _ = ef.Labels([["a"], ["a", "b"]]).class_indices


@given(st.lists(st.tuples(ROW, ROW, ROW), max_size=8))
def test_a_crossing_has_each_combination_that_occurs(items):
    labels = ef.Labels.cross(*([item[n] for item in items] for n in range(3)))
    expected = [Counter(map(" & ".join, itertools.product(*item))) for item in items]
    assert contents(labels) == expected
    assert labels.classes == tuple(sorted(set().union(*expected)))
    assert labels.counts.has_sorted_indices


def test_crossed_labels_must_be_of_the_same_items():
    keyed = ef.Labels({"x": ["a"], "y": ["b"]})
    assert ef.Labels.cross([0, 1], keyed).keys.tolist() == ["a", "b"]
    with refused_as_argument("'a' and 'b' at 0"):
        ef.Labels.cross(keyed, keyed.subset([1, 0]))
    with refused_as_argument(r"\[2, 3\] items"):
        ef.Labels.cross(keyed, [0, 1, 1])
    with refused_as_argument("one name"):
        ef.Labels.cross(["a & b", "a"], ["c", "b & c"])


@pytest.mark.parametrize("bins", [1, 7, [0, 1e5, 3e5, 9e5]])
def test_bins_are_those_of_a_histogram(bins):
    labels = ef.Labels.bins(PRICES, bins)
    assert labels.item_counts.tolist() == np.histogram(PRICES, bins)[0].tolist()


def test_bins_are_named_by_their_edges_and_may_be_empty():
    labels = ef.Labels.bins([0, None, 10, 2, np.nan, -5], [-np.inf, 0, 2, 2.5, 5, 10])
    assert labels.classes == ("[-inf, 0)", "[0, 2)", "[2, 2.5)", "[2.5, 5)", "[5, 10]")
    assert labels.class_indices.tolist() == [1, -1, 4, 2, -1, 0]
    assert ef.Labels.bins(np.array([[3], [3]]), 4).classes == ("[3, 3]",)
    assert len(set(ef.Labels.bins([1e9, 1e9 + 1], 4).classes)) == 4


@pytest.mark.parametrize(
    ("values", "bins", "message"),
    [
        ([1, 20], [0, 10], r"values\[1\] is 20.*np.inf"),
        ([1, 2, np.inf], 2, r"values\[2\] is inf"),
        ([1], [2, 1], "rising edges"),
        ([1], 0, "at least 1"),
        ([1], 2.5, "integer"),
        (["a"], 2, "a number for each item"),
        (np.ones((3, 2)), 2, "a number for each item"),
    ],
)
def test_bad_bins_are_refused(values, bins, message):
    with refused_as_argument(message):
        ef.Labels.bins(values, bins)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("values", [PRICES, PRICES + 0.5], ids=["whole", "fractions"])
def test_measurements_are_refused_with_bins_as_the_remedy(tmp_path, container, values):
    with pytest.raises(ef.EvenfeedError, match=r"ef\.Labels\.bins"):
        read(container, {"id": list(range(200)), "target": values.tolist()}, tmp_path)


def test_identities_and_groups_are_no_measurements():
    assert len(ef.Labels(np.repeat(PRICES, 2)).classes) == len(set(PRICES))
    assert len(ef.Labels(np.arange(200)).classes) == 200
    assert len(ef.Labels(PRICES, classes=np.unique(PRICES))) == 200
    assert len(ef.split(np.arange(200) % 2, {"a": 0.5, "b": 0.5}, groups=PRICES)["a"]) == 100


@pytest.mark.parametrize("container", CONTAINERS)
def test_rows_of_floats_are_multi_hot(tmp_path, container):
    rows = [[0.0, 1.0, 1.0, 0.0], [0.0] * 4, None, [1.0, 0.0, 0.0, 0.0]]
    for labels in ef.Labels(rows), read(container, {"id": [*"abcd"], "labels": rows}, tmp_path):
        assert (labels.classes, contents(labels)) == ((0, 1, 2, 3), [{1: 1, 2: 1}, {}, {}, {0: 1}])
    assert contents(ef.Labels([[1.0, -100.0]], -100, classes=["a", "b"])) == [{"a": 1}]


def test_two_attributes_are_not_taken_for_classes():
    table = np.column_stack([SEX, SICK])
    for x in table, table * [1, 3], list(zip(SEX, SICK + 2, strict=True)):
        with refused_as_argument(r"Labels\.cross.*classes=\[0, 1"):
            ef.Labels(x)
    for labels in ef.Labels(table, classes=[0, 1]), ef.Labels(sparse.csr_array(table)):
        assert labels.item_counts.tolist() == [SEX.sum(), SICK.sum()]
    assert ef.Labels(np.eye(2)[SEX]).class_indices.tolist() == SEX.tolist()


@pytest.mark.parametrize("container", CONTAINERS)
def test_two_columns_of_a_table_are_classes_beside_files_or_by_name(tmp_path, container):
    columns = {"sex": SEX.tolist(), "sick": SICK.tolist()}
    with pytest.raises(ef.EvenfeedError, match=r"Labels\.cross.*=\['sex', 'sick'\]"):
        read(container, columns, tmp_path)
    held, names = held_in(container, columns, tmp_path), list(columns)
    named = (
        ef.load_labels(held, names) if container in FILE_KINDS else ef.Labels(held, classes=names)
    )
    beside = read(container, {"file": [f"{n}.jpg" for n in range(40)]} | columns, tmp_path)
    assert named.item_counts.tolist() == beside.item_counts.tolist() == [SEX.sum(), SICK.sum()]


@pytest.mark.framework
def test_pandas_intervals_are_classes_in_their_order():
    import pandas as pd

    cut = pd.cut(pd.Series([15, 3, None, 150, 3]), [2, 10, 100, 1000])
    frame = pd.DataFrame({"text": [*"abcde"], "label": cut})
    for x in cut, cut.array, frame, frame[["label"]], cut.astype(object), list(cut):
        labels = ef.Labels(x)
        assert labels.class_indices.tolist() == [1, 0, -1, 2, 0]
        assert [name[:3] for name in labels.classes] == ["(2,", "(10", "(10"]
    for x in pd.Series([1, None, 9], dtype="Int64"), pd.DataFrame({"price": [1, None, 9]}):
        assert ef.Labels.bins(x, 2).class_indices.tolist() == [0, -1, 1]


@pytest.mark.framework
def test_class_weights_go_into_a_torch_loss():
    import torch

    labels = ef.Labels([0, 0, 0, 1])
    loss = torch.nn.CrossEntropyLoss(torch.from_numpy(labels.class_weights()), reduction="none")
    losses = loss(torch.zeros(4, 2), torch.tensor(labels.class_indices))
    assert (losses / np.log(2)).tolist() == pytest.approx([0.5, 0.5, 0.5, 1.5])


def test_labels_are_groups():
    speakers, classes = np.arange(40) // 4, SEX.tolist()
    parts = ef.split(classes, {"a": 0.5, "b": 0.5}, groups=ef.Labels(speakers))
    assert (
        parts["a"].tolist()
        == ef.split(classes, {"a": 0.5, "b": 0.5}, groups=speakers)["a"].tolist()
    )
    for train, held in ef.KFold(2).split(None, np.column_stack([SEX, SICK]), ef.Labels(speakers)):
        assert set(speakers[train]).isdisjoint(speakers[held])
    with refused_as_argument(r"groups\[0\] is None"):
        ef.split(classes, {"a": 0.5, "b": 0.5}, groups=ef.Labels([None, *speakers[1:]]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("edges_dtype", [None, np.float32, np.float64])
def test_a_decimal_on_an_edge_is_in_the_bin_that_it_begins(dtype, edges_dtype):
    tenths = np.arange(1, 12) / 10
    bins = 10 if edges_dtype is None else tenths.astype(edges_dtype)
    labels = ef.Labels.bins(tenths.astype(dtype), bins)
    assert labels.class_indices.tolist() == [*range(10), 9]
    assert labels.classes[6] == "[0.7, 0.8)"
