"""Random tables mean the same in every container, and CSV cells are those of Python's parser."""

import csv
import io
import pickle
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed.labels.files import csv_files, paths
from tests.builders import contents
from tests.containers import FILE_KINDS, OTHER_CONTAINERS, held_in
from tests.exports import write

IMAGES = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"])
NAMES = st.sampled_from(["cat", "sea bass", " dog", "猫", 'a "b"', "cat|dog", None])
NUMBERS, FLAGS = st.sampled_from([0, 1, 2, 10, None]), st.sampled_from([0, 1])
LOW, HIGH = st.sampled_from([2.0, 3.5, 9.0]), st.integers(20, 38)
COLUMNS = {
    "file_name": st.sampled_from([*IMAGES, "./a.jpg"]),
    "id": st.integers(0, 99),
    "label": NAMES,
    "Category": NUMBERS,
    "class_id": NUMBERS,
    "kind": NAMES,
    "text": st.sampled_from(["yes, no", "two\nlines", "plain"]),
    "fold": FLAGS,
    "cat": FLAGS,
    "dog": FLAGS,
    "confidence": FLAGS,
    "iscrowd": FLAGS,
}
BOXES = [
    dict(zip(names.split(), (LOW, LOW, HIGH, HIGH), strict=True))
    for names in ("xmin ymin xmax ymax", "left top right bottom", "x1 y1 x2 y2")
]


@st.composite
def tables(draw, needed=(), boxes=({}, *BOXES)):
    """No column is empty in the first row, since a file without any labels is refused."""
    names = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=2, max_size=4, unique=True))
    cells = {name: COLUMNS[name] for name in (*needed, *names)} | draw(st.sampled_from(boxes))
    count = draw(st.integers(1, 6))
    return {
        name: [draw(cell.filter(lambda value: value is not None))]
        + [draw(cell) for _ in range(count)]
        for name, cell in cells.items()
    }


def outcome(read):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ef.EvenfeedWarning)
        try:
            return read()
        except ef.EvenfeedError:
            return None


def labels_in(container, columns, folder):
    held = held_in(container, columns, folder)
    labels = ef.load_labels(held) if container in FILE_KINDS else ef.Labels(held)
    labels = pickle.loads(pickle.dumps(labels))
    return labels.classes, contents(labels), None if labels.keys is None else labels.keys.tolist()


@settings(max_examples=60, deadline=None)
@given(
    columns=tables().filter(
        lambda t: all(any(c is not None for c in r) for r in zip(*t.values(), strict=True))
    )
)
@pytest.mark.parametrize("container", OTHER_CONTAINERS)
def test_a_table_has_the_same_labels_in_every_container(tmp_path_factory, container, columns):
    if container in ("pandas", "polars"):
        # A DataFrame of numbers alone may hold counts.
        columns = columns | {"sentence": ["a"] * len(next(iter(columns.values())))}
    folder = tmp_path_factory.mktemp("table")
    expected = outcome(lambda: labels_in("csv", columns, folder))
    assert outcome(lambda: labels_in(container, columns, folder)) == expected


@settings(max_examples=30, deadline=None)
@given(columns=tables(("file_name", "label"), BOXES))
@pytest.mark.parametrize(
    "container", ["jsonl", "parquet", pytest.param("datasets", marks=pytest.mark.framework)]
)
def test_a_table_of_boxes_is_the_same_dataset_in_every_container(
    tmp_path_factory, container, columns
):
    folder = write(tmp_path_factory.mktemp("table"), IMAGES)

    def load(container):
        data = ef.load_dataset(held_in(container, columns, folder), images=folder)
        objects = data.objects
        fields = objects.offsets, objects.labels, objects.boxes, objects.is_crowd
        return contents(ef.Labels(data)), list(data.paths), [field.tolist() for field in fields]

    expected = outcome(lambda: load("csv"))
    assert outcome(lambda: load(container)) == expected
    labels = outcome(lambda: labels_in("csv", columns, folder))
    if expected and labels:
        named = [{str(name): count for name, count in item.items()} for item in labels[1]]
        assert named == expected[0]


@settings(max_examples=150, deadline=None)
@given(
    rows=st.lists(st.lists(st.text('ab é,;"\n', max_size=4), min_size=1, max_size=4), min_size=1),
    separator=st.sampled_from(",;|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_uneven_rows_keep_their_cells_and_their_lines(rows, separator, quoting):
    stream, lines = io.StringIO(), []
    writer = csv.writer(stream, delimiter=separator, quoting=quoting, lineterminator="\n")
    for row in rows:
        lines.append(stream.getvalue().count("\n") + 1)
        writer.writerow(row)
    text = csv_files.with_plain_quotes("a.csv", stream.getvalue(), separator)
    sheet = csv_files.read_sheet(text, separator, 4)
    cells = [[cell.strip() for cell in row] for row in rows]
    assert [row for _, row in csv_files.rows_in(text, separator)] == cells
    assert [(sheet.row(n) + [""] * 3)[:4] for n in range(len(rows))] == [
        (row + [""] * 3)[:4] for row in cells
    ]
    assert sheet.lines.tolist() == lines


@pytest.mark.parametrize("note", ['"a\nb",{}\n', "a,{}\n\n", "a,{},\nfile,note,label\n"])
def test_a_table_of_many_pieces_keeps_its_rows_and_their_lines(tmp_path, monkeypatch, note):
    monkeypatch.setattr(paths, "_PIECE_CHARACTERS", 64)
    text = "file,note,label\n" + "".join(f"{n}.jpg,{note.format(n % 3)}" for n in range(300))
    file = write(tmp_path, {"a.csv": text}) / "a.csv"
    assert contents(ef.load_labels(file)) == [{n % 3: 1} for n in range(300)]
    file.write_text(text + "z.jpg,,-1\n")
    with pytest.raises(ef.DataError, match="line 602: '-1'"):
        ef.load_labels(file)
