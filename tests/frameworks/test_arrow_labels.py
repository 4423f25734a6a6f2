import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import contents, refused_as_argument

pytestmark = pytest.mark.framework

NAMES = ["zebra", "unused", "ant"]
CODES = [2, 0, -1, 0, 2, 0]


@pytest.fixture(scope="module")
def pa():
    return pytest.importorskip("pyarrow")


@pytest.fixture(scope="module")
def hf():
    return pytest.importorskip("datasets")


@pytest.fixture
def photos(hf):
    """None of its images can be decoded."""
    columns = {"image": [{"bytes": b"?", "path": None}] * 6, "kind": CODES, "n": list(range(6))}
    features = {"image": hf.Image(), "kind": hf.ClassLabel(names=NAMES), "n": hf.Value("int64")}
    return hf.Dataset.from_dict(columns, hf.Features(features))


@pytest.fixture
def parquet(pa, tmp_path):
    def read(columns, *arguments, **options):
        import pyarrow.parquet as pq

        pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
        return ef.load_labels(tmp_path / "a.parquet", *arguments, **options)

    return read


def same(first, second):
    return repr(first.classes) == repr(second.classes) and contents(first) == contents(second)


@settings(max_examples=40)
@given(data=st.data())
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("int8", [0, 5, 7]),
        ("uint64", [2**63 + 1, 2**63, 7]),
        ("float", [3.0, 7.0, float("nan")]),
        ("bool", [True, False]),
        ("large_string", ["b", "", "é"]),
        ("string_view", ["b", "a"]),
    ],
)
def test_a_column_reads_as_its_list_does(pa, kind, values, data):
    value, kind = st.sampled_from([*values, None]), pa.type_for_alias(kind)
    flat = data.draw(st.lists(value, max_size=8))
    # A list of one value shows that the rows are not multi-hot.
    nested = [[None], *data.draw(st.lists(st.none() | st.lists(value, max_size=3), max_size=8))]
    cut, ignore = data.draw(st.integers(0, 8)), data.draw(st.sampled_from([None, values[0]]))
    for rows, its_kind in [(flat, kind), (nested, pa.list_(kind)), (nested, pa.large_list(kind))]:
        # A slice keeps the buffers of the whole, and each chunk has a dictionary of its own.
        chunks = [pa.array(rows, its_kind)[:cut], pa.array(rows, its_kind)[cut:]]
        forms = [pa.array(rows, its_kind), pa.chunked_array(chunks)]
        if rows is flat and kind != pa.string_view():
            forms.append(pa.chunked_array([chunk.dictionary_encode() for chunk in chunks]))
        assert all(same(ef.Labels(form, ignore), ef.Labels(rows, ignore)) for form in forms)
        # In a table, as in a file, an empty cell is no class.
        cells = [
            [n for n in r if n != ""] if type(r) is list else None if r == "" else r for r in rows
        ]
        assert same(ef.Labels(pa.table({"y": forms[1]}), ignore), ef.Labels(cells, ignore))


def test_only_an_ordered_dictionary_gives_the_classes(pa):
    for ordered, classes in [(True, ("low", "mid", "high")), (False, ("high", "low"))]:
        column = pa.DictionaryArray.from_arrays(
            [2, 0, None], ["low", "mid", "high"], ordered=ordered
        )
        labels = ef.Labels(column)
        assert (labels.classes, contents(labels)) == (classes, [{"high": 1}, {"low": 1}, {}])


def test_arrow_that_holds_no_classes_is_refused(pa):
    for x, message in [
        (pa.array([None, 0, -1]), r"labels\[2\] is -1.*ignore=-1"),
        (pa.array([[1], [2, 0.5]]), r"labels\[1\] is 0.5"),
        (pa.array([[0, 1], [1, 1]]), "multi-hot"),
        (pa.array([{"a": "b"}]), "values of the type"),
        (pa.table({"age": [30], "site": [2]}), r"Which column.*table\['site'\]"),
        (pa.table({"class": [3], "speaker": [2]}), "Which column.*'class', 'speaker'"),
    ]:
        with refused_as_argument(message):
            ef.Labels(x)


def test_a_table_gives_its_label_column_or_its_multi_hot_ones(pa):
    assert contents(ef.Labels(pa.table({"site": [0, 1], "label": [1, 0]}))) == [{1: 1}, {0: 1}]
    batch = pa.record_batch({"id": [0, 1], "dog": [1.0, None], "key": [True, True]})
    assert contents(ef.Labels(batch)) == [{"dog": 1, "key": 1}, {"key": 1}]


def test_a_column_that_is_only_left_over_is_not_taken_in_silence(pa, hf, parquet):
    files, words = [f"{n}.wav" for n in range(30)], [f"word {n}" for n in range(30)]
    for make in pa.table, hf.Dataset.from_dict:
        with refused_as_argument("Which column"):
            ef.Labels(make({"audio": files, "sentence": ["yes", "no"] * 15}))
        with refused_as_argument("its own class.*'prompt'"):
            ef.Labels(make({"audio": files, "prompt": words}))
        with pytest.warns(ef.EvenfeedWarning, match="nearly every item"):
            ef.Labels(make({"text": words}))
        assert ef.Labels(make({"audio": files, "mood": ["up", "low"] * 15})).classes == (
            "low",
            "up",
        )
    with pytest.raises(ef.DataError, match="Which column"):
        parquet({"audio": files, "sentence": ["yes", "no"] * 15})


def test_speakers_are_not_taken_for_languages_in_silence(pa, hf, parquet):
    columns = {"speaker_id": [1, 2], "language": ["zu", "ta"]}
    for read, how in [
        (lambda table: ef.Labels(pa.table(table)), r"table\['language'\]"),
        (lambda table: ef.Labels(hf.Dataset.from_dict(table)), r"select_columns\('language'\)"),
        (parquet, "column='language'"),
    ]:
        with pytest.warns(ef.EvenfeedWarning, match=f"taken from 'speaker_id'.*{how}"):
            assert read(columns).classes == (1, 2)
        assert read(columns | {"language": ["zu", "zu"]}).classes == (1, 2)


@pytest.mark.parametrize("gap", [None, []])
def test_multi_hot_rows_with_gaps_are_refused(pa, gap):
    rows = [[0, 1, 0], gap, [1, 1, 0]] * 10
    for x in rows, pa.array(rows), pa.chunked_array([rows]):
        with refused_as_argument("lists of 3 values.*multi-hot"):
            ef.Labels(x)
    assert ef.Labels([set(row or ()) for row in rows]).classes == (0, 1)


def test_runs_are_read_as_their_values(pa):
    runs = pa.RunEndEncodedArray.from_arrays([2, 3], ["b", "a"])
    for x in runs, pa.table({"label": runs, "site": [1, 2, 3]}):
        assert contents(ef.Labels(x)) == [{"b": 1}, {"b": 1}, {"a": 1}]


def test_a_hugging_face_dataset_after_any_selection(hf, photos):
    odd = photos.filter(lambda n: n % 2, input_columns="n")
    joined = hf.concatenate_datasets([odd, photos.select([4, 2])])
    for data in (photos, photos.select([5, 0, 0]), odd.shuffle(seed=1), joined, photos.select([])):
        codes = [CODES[n] for n in data["n"]]
        for form in (data, data.with_format("torch"), data.with_transform(pytest.fail)):
            assert same(ef.Labels(form), ef.Labels(codes, -1, classes=NAMES))
        assert same(ef.Labels(data["kind"], -1), ef.Labels(codes, -1))
    for ignore in ("ant", 2):
        assert ef.Labels(photos, ignore).item_counts.tolist() == [3, 0, 0]
    assert len(ef.Balanced(photos.select([0, 1, 3, 5])).plan(1)) == 4


def test_a_hugging_face_dataset_inside_torchs_wrappers(photos):
    data = pytest.importorskip("torch.utils.data")
    labels = ef.Labels(data.Subset(data.ConcatDataset([photos, photos]), [7, 0]))
    assert (list(labels.classes), contents(labels)) == (NAMES, [{"zebra": 1}, {"ant": 1}])


def test_a_column_is_what_its_transform_makes_it(photos):
    data = photos.select_columns("n").with_transform(lambda rows: {"n": np.array(rows["n"]) % 2})
    assert ef.Labels(data["n"]).classes == (0, 1)


def test_class_labels_in_lists_and_structs(hf, tmp_path):
    kinds, rows = hf.ClassLabel(names=NAMES), [[0, 0], [0, -1]]
    for feature, column in [
        (hf.List(kinds), rows),
        (hf.List({"kind": kinds}), [[{"kind": each} for each in row] for row in rows]),
        ({"category": hf.List(kinds)}, [{"category": row} for row in rows]),
    ]:
        data = hf.Dataset.from_dict({"objects": column}, hf.Features(objects=feature))
        data.to_parquet(tmp_path / "a.parquet")
        for labels in (ef.Labels(data), ef.load_labels(tmp_path / "a.parquet")):
            assert (list(labels.classes), contents(labels)) == (NAMES, [{"zebra": 2}, {"zebra": 1}])
    assert contents(ef.Labels(data.select([1])["objects"]["category"], -1)) == [{0: 1}]


def test_hugging_face_input_that_gives_no_labels_says_what_to_pass(hf, photos):
    two = photos.cast_column("n", hf.ClassLabel(num_classes=6))
    for x, message in [
        (hf.DatasetDict(train=photos), r"has the splits \['train'\]"),
        (photos.to_iterable_dataset(), "streaming"),
        (photos.select([4, 0]).data, "does not follow select"),
        (photos["image"], "values of the type"),
        (photos["kind"], "ignore=-1"),
        (two, r"select_columns\('kind'\), or another of 'kind', 'n'"),
        (photos.rename_column("n", "label"), "Which column"),
    ]:
        with refused_as_argument(message):
            ef.Labels(x)
    assert list(ef.Labels(two.select_columns("kind")).classes) == NAMES


def test_parquet_reads_as_csv_does(parquet):
    files = {"File Name": ["b.jpg", "a.jpg", "b.jpg"]}
    labels = parquet(files | {"label": ["x", None, "y"], "site": [1, 2, 3]})
    assert (labels.keys.tolist(), contents(labels)) == (*files.values(), [{"x": 1}, {}, {"y": 1}])
    assert parquet({"Cell Type": [4, -1], "age": [5, 6]}, "cell_type", ignore=-1).classes == (4,)
    hot = {"a": [1, 0, 0], "b": [True, True, False]}
    for labels in (parquet(files | hot), parquet(hot | {"age": [7, 8, 9]}, ["a", "b"])):
        assert contents(labels) == [{"a": 1, "b": 1}, {"b": 1}, {}]
    labels = parquet(files | {"xmin": [1, 2, 3], "kind": ["x", "y", "x"]})
    assert (labels.keys.tolist(), contents(labels)) == (["b.jpg", "a.jpg"], [{"x": 2}, {"y": 1}])


def test_a_parquet_file_that_cannot_be_read_is_named_with_the_cause(parquet, tmp_path):
    for columns, column, message in [
        ({"a": [1], "b": [2]}, None, "Which column.*column='b'"),
        ({"a": [1], "b": [2]}, "c", "no column 'c'.*'a', 'b'"),
        ({"a": [1], "b": [2]}, ["a", "b"], "row 0 has '2' under 'b'"),
        ({"label": [1, -1]}, None, r"row 1 is -1.*load_labels\(path, ignore=-1"),
        ({"id": range(30), "price": range(30)}, None, "its own class.*'price'"),
    ]:
        with pytest.raises(ef.DataError, match=f"a.parquet.*{message}"):
            parquet(columns, column)
    file = tmp_path / "a.parquet"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ef.DataError, match="a.parquet is damaged"):
        ef.load_labels(file)


def test_a_selection_of_over_two_gigabytes_of_text_gives_its_labels(pa, hf):
    part = pa.table({"text": ["x" * 2**20] * 8, "label": range(8)})
    dataset = hf.Dataset(pa.concat_tables([part] * 260), fingerprint="large")
    assert contents(ef.Labels(dataset.select([2077, 3]))) == [{5: 1}, {3: 1}]
