"""The same columns mean the same in every container, and a table that is unclear is refused."""

import json
import re
from decimal import Decimal

import pytest

import evenfeed as ef
from tests.builders import contents
from tests.containers import FILE_KINDS, OTHER_CONTAINERS, held_in
from tests.exports import write

FILES = ["b.jpg", "a.jpg", "b.jpg"]
KINDS = ["x", "y", "x"]
BOX = {"left": [1, 2, 3], "top": [1, 2, 3], "right": [7, 8, 9], "bottom": [7, 8, 9]}
BY_ROW, BY_IMAGE = [{"x": 1}, {"y": 1}, {"x": 1}], [{"x": 2}, {"y": 1}]
HOT = [{"left": 1}, {"top": 1, "right": 1}, {}]


def read_in(container, columns, folder):
    held = held_in(container, columns, folder)
    return ef.load_labels(held) if container in FILE_KINDS else ef.Labels(held)


in_every_container = pytest.mark.parametrize("container", ["csv", *OTHER_CONTAINERS])


@in_every_container
@pytest.mark.parametrize(
    ("columns", "expected", "keys"),
    [
        ({"id": [7, 8, 9], "label": [1, 0, None]}, [{1: 1}, {0: 1}, {}], ["7", "8", "9"]),
        ({"label": KINDS, "speaker_id": [1, 2, 3]}, BY_ROW, None),
        ({"name": [1, 0], "duration": [0, 1]}, [{"name": 1}, {"duration": 1}], None),
        ({"file": FILES[:1], "duration": [1.0], "label": ["yes"]}, [{"yes": 1}], FILES[:1]),
        ({"id": [2**60 + 1, 2**60], "label": KINDS[:2]}, BY_ROW[:2], [f"{2**60 + 1}", f"{2**60}"]),
        ({"text": ["a b", "c", "d"], "label": [" x", "y", "x "]}, BY_ROW, None),
        ({"n": [4, 5], "labels": ["['x', 'y']", ""]}, [{"x": 1, "y": 1}, {}], None),
        ({"photo": FILES, "kind": KINDS}, BY_ROW, FILES),
        ({"file": FILES, "kind": KINDS} | BOX, BY_IMAGE, FILES[:2]),
        ({"file": FILES, "class_id": [5, 6, 5], "class_name": KINDS} | BOX, BY_IMAGE, FILES[:2]),
        (
            {"file": FILES, "label": ["x", "y", "x y"]} | BOX,
            [{"x": 1, "x y": 1}, {"y": 1}],
            FILES[:2],
        ),
        ({"image_id": [9, 4, 9], "label": KINDS} | BOX, BY_IMAGE, ["9", "4"]),
        ({"id": [7, 8, 9], "label": KINDS, "box": [4, 4, 5]}, BY_ROW, ["7", "8", "9"]),
        (
            {"ImageID": ["p", "p", "q"], "LabelName": KINDS, "Confidence": [1, 0, 0]},
            [{"x": 1}, {}],
            ["p", "q"],
        ),
        (
            {"file": FILES, "left": [1, 0, 0], "top": [0, 1, 0], "right": [0, 1, 0]}
            | {"bottom": [0, 0, 0], "confidence": [0, 0, 0], "speaker": [0, 0, 0]},
            HOT,
            FILES,
        ),
    ],
)
def test_the_same_columns_give_the_same_labels(tmp_path, container, columns, expected, keys):
    labels = read_in(container, columns, tmp_path)
    assert contents(labels) == expected
    assert (None if labels.keys is None else labels.keys.tolist()) == keys


@in_every_container
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": KINDS, "category": KINDS}, "Which column"),
        ({"id": [7, 8, 9], "text": KINDS}, "Which column"),
        ({"file": FILES, "fold": [0, 1, 2]}, "Which column"),
        ({"age": [30, 40, 50], "sick": [0, 1, 0]}, "Which column"),
        ({"file": FILES, "cat": [0, 1, 0], "is_val": [0, 0, 1]}, "Which column"),
        ({"id": [7, 8, 9], "label": ["x|y", "x", "y"]}, "may be several classes"),
        ({"frame": [1, 2, 1], "label": KINDS} | BOX, "boxes, but no column of files"),
    ],
)
def test_the_same_columns_are_refused(tmp_path, container, columns, message):
    with pytest.raises(ef.EvenfeedError, match=message):
        read_in(container, columns, tmp_path)


@pytest.mark.framework
def test_the_items_of_a_hugging_face_dataset_stay_its_rows():
    dataset = pytest.importorskip("datasets").Dataset.from_dict
    assert contents(ef.Labels(dataset({"file": FILES, "label": KINDS} | BOX))) == BY_ROW


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.csv", **options):
        (tmp_path / name).write_text(text)
        return ef.load_labels(tmp_path / name, **options)

    return read


def as_table(cells):
    return "id,label\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells))


def as_manifest(cells):
    return "".join(json.dumps({"id": n, "label": cell}) + "\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(("name", "written"), [("a.csv", as_table), ("a.jsonl", as_manifest)])
@pytest.mark.parametrize(
    "cells",
    [
        ["mould", "blight", "mould blight", "leaf spot"],
        ["rust|mould", "blight"],
        ["rust; mould", "blight"],
        ["rust,mould", "mould,blight", "blight,rust"],
        ["a b", "a c", "b c", "b d", "a b c", "a b c d"],
    ],
)
def test_cells_that_may_list_classes_are_refused_and_both_remedies_work(read, name, written, cells):
    with pytest.raises(ef.DataError, match="may be several classes") as refusal:
        read(written(cells), name)
    dividing, keeping = re.findall("separator='(.)'", str(refusal.value))
    divided = read(written(cells), name, separator=dividing)
    assert contents(divided) == [dict.fromkeys(re.findall(r"\w+", cell), 1) for cell in cells]
    assert contents(read(written(cells), name, separator=keeping)) == [{c: 1} for c in cells]


def test_names_of_several_words_stay_whole(read):
    cells = ["hot", "dog", "hot dog", "sea bass", "tench, Tinca tinca", "red car", "red bus", "|"]
    assert contents(read(as_table(cells))) == [{cell: 1} for cell in cells]


def test_divided_cells_are_numbers_if_all_are(read):
    labels = read(as_table(["10,2", "-1", "2,-1"]), separator=",", ignore=-1)
    assert (labels.classes, contents(labels)) == ((2, 10), [{2: 1, 10: 1}, {}, {2: 1}])


def test_lists_as_pandas_writes_them(read):
    labels = read(as_table(["['sea bass', 'cod']", "[]", "['cod' 'eel']"]))
    assert contents(labels) == [{"sea bass": 1, "cod": 1}, {}, {"cod": 1, "eel": 1}]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file    label  fold\na.jpg       3     0\nb.jpg      12     1\n", [3, 12]),
        ("file label fold\na.jpg 3 0\nb.jpg 12 1\n", [3, 12]),
        ("label  age\n3      30\n12     41\n", [3, 12]),
        ("file   class name\na.jpg  sea bass\n\nb.jpg  cod\n", ["sea bass", "cod"]),
        ("a.jpg    cod\nbb.jpg   eel\n", ["cod", "eel"]),
    ],
)
def test_columns_that_are_aligned_by_spaces(read, name, text, expected):
    assert contents(read(text, name)) == [{each: 1} for each in expected]


@pytest.mark.parametrize("text", ["a.jpg  3   0\nb.jpg  3   2\n", "a.jpg 3 0\nb.jpg 3 2\n" * 10])
def test_numbers_that_may_be_columns_are_refused_and_both_remedies_work(read, text):
    with pytest.raises(ef.DataError, match="every line has 2 numbers.*separator=' '.*add a line"):
        read(text, "a.txt")
    assert read(text, "a.txt", separator=" ").classes == (0, 2, 3)
    assert read(f"file label fold\n{text}", "a.txt").classes == (3,)


@pytest.mark.parametrize("cells", [["bird", "cat", "cat"], ["0", "3", "0"]])
def test_a_header_is_never_guessed(read, cells):
    text = "\n".join(cells)
    with pytest.raises(ef.DataError, match=f"may be the header.*column='{cells[0]}'.*`label`"):
        read(text)
    assert len(read(text, column=cells[0])) == 2
    assert len(read(f"label\n{text}")) == 3


def test_a_column_that_windows_has_double_spaced(read):
    assert contents(read("label\r\r\nx\r\r\ny\r\r\nx\r\r\n")) == BY_ROW


def test_keras_retinanets_table_has_an_item_for_each_image(read):
    assert contents(read("b.jpg,1,1,5,5,x\na.jpg,1,1,5,5,y\n./b.jpg,2,2,6,6,x\n")) == BY_IMAGE


def test_keras_retinanets_table_may_begin_with_a_background_image(read):
    assert contents(read("c.jpg,,,,,\nb.jpg,1,1,5,5,x\n")) == [{}, {"x": 1}]


def test_multi_hot_rows_in_json_lines_are_not_read_as_the_classes_0_and_1(read):
    with pytest.raises(ef.DataError, match="multi-hot"):
        read(as_manifest([[0, 1, 0], [1, 1, 0]]), "a.jsonl")


def test_a_field_of_the_row_wins_over_one_inside_an_object(read):
    row = {"text": "a", "label": "x", "source": {"label": "web"}}
    assert read(json.dumps(row), "a.jsonl").classes == ("x",)


@pytest.mark.framework
def test_both_remedies_for_a_frames_cells_that_list_classes_work():
    frame = pytest.importorskip("pandas").DataFrame({"id": [7, 8], "label": ["x|y", "x"]})
    with pytest.raises(ValueError, match="that column alone") as refusal:
        ef.Labels(frame)
    divided = eval(re.search(r"\[cell.*\]", str(refusal.value))[0], {"column": frame["label"]})
    assert contents(ef.Labels(divided)) == [{"x": 1, "y": 1}, {"x": 1}]
    assert ef.Labels(frame["label"]).classes == ("x", "x|y")


@pytest.mark.framework
def test_a_frame_may_have_columns_of_any_objects():
    columns = {"image": [object()] * 3, "pixels": [[1], 2, "a"], "label": KINDS}
    assert contents(ef.Labels(pytest.importorskip("pandas").DataFrame(columns))) == BY_ROW


def test_a_confidence_may_be_a_databases_decimal(tmp_path):
    columns = {"label": KINDS, "confidence": list(map(Decimal, ["0.5", "0", "1"]))}
    assert contents(read_in("parquet", columns, tmp_path)) == [{"x": 1}, {}, {"x": 1}]


@pytest.mark.parametrize(("name", "written"), [("a.csv", as_table), ("a.jsonl", as_manifest)])
def test_a_word_among_numbers_makes_them_text_with_a_warning(read, name, written):
    with pytest.warns(ef.EvenfeedWarning, match="'other' is not a number"):
        assert read(written([10, 2, "other"]), name).classes == ("10", "2", "other")


@in_every_container
def test_a_table_of_one_column_is_read_as_any_other(tmp_path, container):
    labels = read_in(container, {"label": ["x", " y", "", "x ", "y"]}, tmp_path)
    assert (labels.classes, labels.class_indices.tolist()) == (("x", "y"), [0, 1, -1, 0, 1])


def as_dataset(container, columns, folder, **options):
    """From a table that Hugging Face's reader takes."""
    files = [f"{n}.jpg" for n in range(len(next(iter(columns.values()))))]
    held = held_in(container, {"file_name": files} | columns, write(folder, dict.fromkeys(files)))
    return ef.load_dataset(folder if container == "csv" else held, **options)


@pytest.mark.parametrize("container", FILE_KINDS)
@pytest.mark.parametrize(
    "columns",
    [
        {"cat": [1, 0, 1], "dog": [0, 1, 1]},
        {"labels": [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]},
        {"labels": ["['cat']", "['dog']", "['cat', 'dog']"]},
    ],
)
def test_a_dataset_has_the_classes_that_load_labels_reads(tmp_path, container, columns):
    data = as_dataset(container, columns, tmp_path, classes=["cat", "dog"])
    assert contents(ef.Labels(data)) == [{"cat": 1}, {"dog": 1}, {"cat": 1, "dog": 1}]


@pytest.mark.parametrize("container", FILE_KINDS)
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[0, 1], [1, 1]], "multi-hot"),
        ([[0, 1, 0], None, [1, 0, 1]], "multi-hot"),
        (["x|y", "x"], "may be several classes"),
    ],
)
def test_a_dataset_refuses_the_cells_that_load_labels_refuses(tmp_path, container, cells, message):
    with pytest.raises(ef.DataError, match=message):
        as_dataset(container, {"labels": cells}, tmp_path)


@pytest.mark.parametrize("container", ["jsonl", "parquet", "pyarrow"])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {"label": [["x", "y"], [], ["z"]], "confidence": [1, 0, 1]},
            [{"x": 1, "y": 1}, {}, {"z": 1}],
        ),
        ({"label": [[1.0, 0.0], [1.0, 1.0]], "confidence": [1, 0]}, [{0: 1}, {}]),
        ({"label": [[0, 1], [1, 0]], "bbox": [[[1, 1, 5, 5]] * 2] * 2}, [{0: 1, 1: 1}] * 2),
        (
            {"label": [["x"], ["x", "y"]], "iscrowd": [None, [1, 0]]}
            | {"bbox": [[[1, 1, 5, 5]], [[1, 1, 5, 5]] * 2]},
            [{"x": 1}, {"y": 1}],
        ),
    ],
)
def test_the_columns_beside_lists_of_classes_go_by_row(tmp_path, container, columns, expected):
    assert contents(read_in(container, columns, tmp_path)) == expected


def test_a_line_without_values_does_not_hide_that_a_list_may_be_multi_hot(read):
    with pytest.raises(ef.DataError, match="class numbers or multi-hot"):
        read("a.jpg 0 0 1\nb.jpg\nc.jpg 1 0 0\n", "a.txt")
