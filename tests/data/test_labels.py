import pickle
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import evenfeed as ef
from evenfeed.labels.labels import images_of
from tests.builders import coco_file, contents, labelled, refused_as_argument
from tests.exports import write

NAN = float("nan")


@given(st.lists(st.lists(st.sampled_from([2, 3, 7, 2**70]), max_size=4), max_size=20))
def test_lists_of_classes_are_counted(rows):
    labels, objects = ef.Labels(rows), Counter(value for row in rows for value in row)
    assert contents(labels) == [Counter(row) for row in rows]
    assert labels.classes == tuple(sorted(objects))
    assert labels.instance_counts.tolist() == [objects[name] for name in labels.classes]
    assert labels.item_counts.tolist() == [sum(n in row for row in rows) for n in labels.classes]


@pytest.mark.parametrize(
    ("x", "ignore"),
    [
        ([7, None, 2, 7], None),
        ((7.0, NAN, 2, np.int8(7)), None),
        (iter([[7], [], 2, {7}]), None),
        (np.array([7, NAN, 2, 7], np.float32), None),
        (np.array([7, -1, 2, 7]), -1),
        (np.array([[7], [255], [2], [7]], np.uint8), 255),
        (np.array([7, None, 2, 7], object), -100),
        (np.ma.masked_equal([7, 5, 2, 7], 5), None),
        ([np.array([7, -1]), np.array([-1, -1]), np.array([2, -1]), np.array([-1, 7])], -1),
        ({7: ["d", "a"], 2: np.array(["c"]), None: ["b"]}, None),
        (SimpleNamespace(targets=[7, -1, 2, 7]), -1),
    ],
)
def test_every_spelling_of_a_class_per_item(x, ignore):
    labels = ef.Labels(x, ignore)
    assert contents(labels) == [{7: 1}, {}, {2: 1}, {7: 1}]
    assert repr(labels.classes) == "(2, 7)"


@pytest.mark.parametrize("convert", [list, np.array])
@pytest.mark.parametrize("values", [[True, False], ["b", "a"], [2**62 + 1, 2**62], [5, 0]])
def test_classes_keep_their_kind(values, convert):
    assert repr(ef.Labels(convert(values)).classes) == repr(tuple(sorted(values)))


@pytest.mark.parametrize(
    "convert", [np.array, np.float32, sparse.csr_array, sparse.coo_matrix, sparse.dok_array]
)
def test_a_table_holds_counts(convert):
    labels = ef.Labels(convert(np.array([[2, 0, 0], [0, 0, 0], [1, 0, 3]])))
    assert (labels.classes, contents(labels)) == ((0, 1, 2), [{0: 2}, {}, {0: 1, 2: 3}])
    assert (labels.counts.format, labels.keys) == ("csr", None)


def test_stored_zeros_and_split_cells_of_a_sparse_table():
    table = sparse.csr_array(([0, 1, 2], [0, 1, 1], [0, 1, 3]), shape=(2, 2))
    assert ef.Labels(table).item_counts.tolist() == [0, 1]
    assert (contents(ef.Labels(table)), table.nnz) == ([{}, {1: 3}], 3)


def test_lists_of_0_and_1_are_ambiguous_and_both_spellings_work():
    rows = [[0, 1, 1], [1, 0, 0]]
    with refused_as_argument(r"np.array\(labels\).*\[set\(row\) for row in labels\]"):
        ef.Labels(rows)
    assert contents(ef.Labels(np.array(rows))) == [{1: 1, 2: 1}, {0: 1}]
    assert contents(ef.Labels([set(row) for row in rows])) == [{0: 1, 1: 1}] * 2
    assert contents(ef.Labels([[0], [1]])) == [{0: 1}, {1: 1}]


def test_a_mapping_sorts_its_items_by_key_and_keys_stay_text():
    labels = ef.Labels({"x": ["9", "010"], "y": [10, "9"], "empty": []})
    assert labels.keys.tolist() == ["010", "10", "9"]
    assert contents(labels) == [{"x": 1}, {"y": 1}, {"x": 1, "y": 1}]
    assert ef.Labels(labels, ignore="x").keys.tolist() == ["010", "10", "9"]


def test_a_mapping_to_indices_keeps_them():
    labels = ef.Labels({"a": np.arange(11), "b": [11], "c": np.array(12)})
    assert contents(labels) == [{"a": 1}] * 11 + [{"b": 1}, {"c": 1}]


def test_bytes_are_text_and_a_table_may_mark_unknown_cells():
    assert ef.Labels(np.array([b"b", b"a"])).classes == ("a", "b")
    assert contents(ef.Labels(np.array([[1, -1], [0, 1]]), ignore=-1)) == [{0: 1}, {1: 1}]
    assert contents(ef.Labels(np.ma.masked_equal([[1, 9], [0, 1]], 9))) == [{0: 1}, {1: 1}]


def test_a_datasets_crowds_do_not_count(load):
    data = load(coco_file())
    assert (
        ef.Labels(data).instance_counts.sum()
        == (~data.objects.is_crowd).sum()
        < len(data.objects.labels)
    )


def test_an_ignored_class_of_a_dataset_stays_declared():
    labels = ef.Labels(labelled([["a", "a", "b"], [], ["a"]]), ignore="b")
    assert labels.counts.toarray().tolist() == [[2, 0], [0, 0], [1, 0]]
    with refused_as_argument("ignore must be one of"):
        ef.Labels(labels, ignore="z")


def test_class_weights():
    labels = ef.Labels(np.array([[4, 0, 1], [12, 0, 0]]))
    assert labels.class_weights() == pytest.approx([2 / 17, 0, 32 / 17])
    assert labels.class_weights(power=0.5) == pytest.approx([0.4, 0, 1.6])
    assert labels.class_weights(0).tolist() == [1, 0, 1]
    assert labels.class_weights(5000).tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([3, -1], r"labels\[1\] is -1.*ignore=-1"),
        (np.array([3, 3, -100]), r"labels\[2\] is -100"),
        ([[1], [2, 0.5]], r"labels\[1\] is 0.5.*whole number"),
        (np.array([1, np.inf]), r"labels\[1\] is inf"),
        ([1, "a"], r"labels\[1\] is 'a'.*either strings or numbers"),
        ([{"a": 1}], r"labels\[0\] holds \{'a': 1\}"),
        ([[[1]]], r"labels\[0\] holds \[1\]"),
        (np.array([[1, 0.5]]), "row 0, column 1 holds 0.5"),
        (np.array([[1, 1], [-1, NAN]]), "row 1, column 0 holds -1"),
        (np.array([["a", "b"]]), "column 0 holds 'a'"),
        (np.zeros((2, 2, 2)), r"shape \[2, 2, 2\]"),
        ({"u1": "speaker"}, "list of that category's item keys"),
        ({"1.jpg": ["cat"], "2.jpg": ["dog"]}, "has file names"),
        ([("1.jpg", "cat"), ("2.jpg", "cat")], "has file names"),
        ("labels.csv", "ef.load_labels"),
        ({1, 2}, "labels must be"),
        (5, "labels must be"),
    ],
)
def test_a_bad_label_is_named(x, message):
    with refused_as_argument(message):
        ef.Labels(x)


def test_counts_stay_read_only_in_a_pickled_copy():
    labels = pickle.loads(pickle.dumps(ef.Labels([[0, 0], [2]])))
    assert (labels.item_counts.tolist(), labels.instance_counts.tolist()) == ([1, 1], [2, 1])
    assert not labels.item_counts.flags.writeable
    assert not labels.instance_counts.flags.writeable


@given(
    st.lists(st.lists(st.sampled_from("abc"), max_size=4), max_size=12), st.permutations("abcde")
)
def test_classes_fix_the_order_and_keep_the_unused(rows, classes):
    by_name = ef.Labels(rows, classes=classes)
    by_place = ef.Labels(
        [[classes.index(n) for n in row] + [-1] for row in rows], -1, classes=classes
    )
    for labels in (by_name, by_place):
        assert labels.classes == tuple(classes)
        assert contents(labels) == [Counter(row) for row in rows]
        assert labels.counts.has_sorted_indices


def test_class_weights_fit_the_model_with_classes():
    labels = ef.Labels(np.array([3, 0, 0, 0, 255]), 255, classes=range(5))
    assert labels.class_weights().tolist() == pytest.approx([0.5, 0, 0, 1.5, 0])
    again = ef.Labels(ef.Labels({"x": ["b"], "y": ["a"]}), classes=np.array(["y", "x"]))
    assert (again.keys.tolist(), contents(again)) == (["a", "b"], [{"y": 1}, {"x": 1}])
    assert ef.Labels(labelled(["a"], classes=["z", "a"]), classes=["a"]).classes == ("a",)
    assert contents(ef.Labels([0, 1], "void", classes=["void", "a"])) == [{}, {"a": 1}]


@pytest.mark.parametrize(
    ("x", "classes", "message"),
    [
        (["a", "c", "d"], ["a", "b"], r"labels\[1\] is 'c'.*2 missing"),
        ([0, 2], ["a", "b"], r"labels\[1\] is 2, and classes allows only 0 to 1"),
        (["a"], range(2), r"labels\[0\] is 'a'"),
        (["a"], ["a", "a"], "lists 'a' twice"),
        ([0], [0, 0], "lists a number twice"),
        *(([0], bad, "classes must be a list") for bad in (3, "ab", {0, 1}, [], [0, "a"], [0.5])),
    ],
)
def test_classes_that_do_not_fit_are_refused(x, classes, message):
    with refused_as_argument(message):
        ef.Labels(x, classes=classes)


def test_numbers_that_could_be_places_or_names_are_settled_or_refused():
    names = ["0", "1", "10", "2"]
    assert contents(ef.Labels([1], classes=["0", "1"])) == [{"1": 1}]
    assert contents(ef.Labels([2, 10], classes=names)) == [{"2": 1}, {"10": 1}]
    assert contents(ef.Labels([2, 3], classes=names)) == [{"10": 1}, {"2": 1}]
    assert contents(ef.Labels(SimpleNamespace(targets=[2]), classes=names)) == [{"10": 1}]
    with refused_as_argument(r"classes as numbers.*classes=range\(4\)"):
        ef.Labels([2], classes=names)
    assert ef.Labels([2], classes=[0, 1, 10, 2]).item_counts.tolist() == [0, 0, 0, 1]
    assert ef.Labels([2], classes=range(4)).item_counts.tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda y: min(y, 1), [0, 1, 1]),
        (lambda y: np.array(2 - y), [2, 1, 0]),
        (lambda y: np.eye(2)[int(y < 2)] * 0.9 + 0.05, [1, 1, 0]),
        (lambda y: [float(y > 1)], [0, 0, 1]),
        (lambda y: 0.9 if y else 0.1, [0, 1, 1]),
        ({0: "pet", 1: "pet", 2: "wild"}.get, ["pet", "pet", "wild"]),
    ],
)
@pytest.mark.parametrize("convert", [list, np.array])
def test_labels_are_what_a_target_transform_makes_them(transform, expected, convert):
    dataset = SimpleNamespace(targets=convert([0, 1, 2]), target_transform=transform)
    assert contents(ef.Labels(dataset)) == [{name: 1} for name in expected]


def test_a_target_transform_gets_the_rows_of_a_column_of_targets():
    targets = np.array([[0], [1], [2], [3]])
    dataset = SimpleNamespace(targets=targets, target_transform=lambda row: row[:1] // 2)
    assert ef.Labels(dataset).class_indices.tolist() == [0, 0, 1, 1]


def test_a_target_transform_that_is_random_or_fails_is_refused():
    rng = np.random.default_rng(0)
    for transform, message in [(lambda _: rng.integers(9), "each time"), (len, "failed")]:
        with refused_as_argument(f"target_transform.*{message}.*labels themselves"):
            ef.Labels(SimpleNamespace(targets=[0, 1] * 9, target_transform=transform))


def test_labels_know_their_images_but_do_not_pickle_them(tmp_path):
    data, file = labelled(["a", "b"]), tmp_path / "a.png"
    assert len(images_of(ef.Labels(ef.Labels(data)))[0]) == 2
    assert images_of(pickle.loads(pickle.dumps(ef.Labels(data)))) is None
    folder = SimpleNamespace(targets=[0, 1], samples=[("b.png", 0), (file, 1)])
    images, is_by_class = images_of(ef.Labels(SimpleNamespace(dataset=folder, indices=[1])))
    assert (len(images), images.path(0), is_by_class) == (1, file.as_posix(), True)
    (tmp_path / "list.txt").write_text("a.png 3\n")
    assert images_of(ef.load_labels(tmp_path / "list.txt")) is None
    file.touch()
    assert images_of(ef.load_labels(tmp_path / "list.txt"))[0].path(0) == file.as_posix()


def test_the_images_of_lists_in_several_folders_are_not_sought_in_the_first(tmp_path):
    files = {f"{part}/{name}": "1.png 3" for part in "ab" for name in ("list.txt", "1.png")}
    assert images_of(ef.load_labels(write(tmp_path, files) / "*/list.txt")) is None
