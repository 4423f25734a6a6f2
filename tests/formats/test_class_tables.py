"""Tables of file names and classes, several files as one table, and lengths in a table."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import evenfeed as ef
from tests.builders import contents
from tests.containers import FILE_KINDS, held_in
from tests.exports import write
from tests.imports import json_lines

IMAGES = dict.fromkeys(["train_images/a.jpg", "train_images/b.png", "test_images/c.jpg"])


@pytest.mark.parametrize(
    "table",
    [
        "image_id,label\na.jpg,cat\nb.png,dog\n",
        "id,breed\na,cat\nb,dog\n",
        "id_code,diagnosis\na,cat\nb,dog\n",
        "diagnosis,id_code\ncat,a\ndog,b\n",
        "image_id,cat,dog\na,1,0\nb,0,1\n",
        "label,fold,path\ncat,0,train_images/a.jpg\ndog,1,train_images/b.png\n",
    ],
)
def test_kaggles_table_is_a_dataset(tmp_path, table):
    others = {"sample_submission.csv": table, "test.csv": table.split(",")[0] + "\nc\n"}
    write(tmp_path, IMAGES | others | {"train.csv": table})
    file, images = tmp_path / "train.csv", tmp_path / "train_images"
    for data in (
        ef.load_dataset(file, images=images),
        ef.load_dataset(file),
        ef.load_dataset(tmp_path),
    ):
        assert list(data.paths) == [f"{images}/a.jpg", f"{images}/b.png"]
        assert contents(ef.Labels(data)) == [{"cat": 1}, {"dog": 1}]
    (batch,) = ef.Loader(data, ef.recipes.Classification(8, mode="eval"), 2)
    assert batch["label"].tolist() == [0, 1]


def test_numbers_keep_their_places_and_may_be_named(tmp_path):
    file = write(tmp_path, IMAGES | {"train.csv": "id,label\na,3\nb,-1\n"}) / "train.csv"
    with pytest.warns(ef.EvenfeedWarning, match="missing_class"):
        data = ef.load_dataset(file, classes=[*"wxyz"])
    assert (data.objects.labels.tolist(), contents(ef.Labels(data))) == ([3], [{"z": 1}, {}])


def test_an_image_may_have_several_rows_or_several_names_in_a_cell(tmp_path):
    tables = {"rows.csv": "a.jpg,x\nb.png,y\na.jpg,y\na.jpg,y", "cells.csv": "a.jpg,x|y\nb.png,y"}
    write(tmp_path, IMAGES | {name: f"file,label\n{rows}" for name, rows in tables.items()})
    with pytest.raises(ef.DataError, match=r"separator='\|'"):
        ef.load_dataset(tmp_path / "cells.csv")
    for name in tables:
        data = ef.load_dataset(tmp_path / name, separator="|")
        assert contents(ef.Labels(data)) == [{"x": 1, "y": 1}, {"y": 1}]
    with pytest.warns(ef.EvenfeedWarning, match="unknown_class"):
        data = ef.load_dataset(tmp_path / "rows.csv", classes=["z", "x"])
    assert data.objects.labels.tolist() == [1]


@pytest.mark.parametrize(("header", "classes"), [("y, x, z", "yxz"), ("z, x, w", "yxzw")])
def test_roboflows_splits_have_the_same_classes(tmp_path, header, classes):
    files = {"train/_classes.csv": "filename, y, x, z\na.jpg, 1, 1, 0\n", "train/a.jpg": None}
    files |= {"valid/_classes.csv": f"filename, {header}\nb.jpg, 0, 1, 0\n", "valid/b.jpg": None}
    train, val = (ef.load_dataset(write(tmp_path, files), split=each) for each in ("train", "val"))
    assert train.classes == val.classes == tuple(classes)
    assert contents(ef.Labels(train)) + contents(ef.Labels(val)) == [{"x": 1, "y": 1}, {"x": 1}]


def test_roboflows_real_table(shared):
    root = shared / "exports/roboflow/multilabel_csv"
    data, labels = ef.load_dataset(root, split="train"), ef.load_labels(root / "train/_classes.csv")
    assert (len(data), data.classes) == (3378, labels.classes)
    assert ef.Labels(data).item_counts.tolist() == labels.item_counts.tolist()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,text,label\n1,good,1\n2,bad,0\n", "no image called '1'.*images=.*load_labels"),
        ("label\ncat\ndog\n", "Name that of the images.*load_labels"),
        ("image_id\na\nb\n", "lists only images"),
        ("ImageId,ClassId,EncodedPixels\na.jpg,1,3 4 9 2\n", "Masks in a table"),
        ("file,label,xmin,ymin,xmax\na.jpg,1,3,4,9\n", "no columns for boxes"),
        ("id,sex,site\na,f,arm\nb,m,leg\n", "Which column"),
    ],
)
def test_a_table_that_is_no_dataset_is_refused(tmp_path, table, message):
    with pytest.raises(ef.DataError, match=message):
        ef.load_dataset(write(tmp_path, IMAGES | {"train.csv": table}) / "train.csv")


def test_a_class_that_was_verified_to_be_absent_is_none(tmp_path):
    rows = "ImageID,LabelName,Confidence\na,/m/1,1\nb,/m/1,0\nb,/m/2,1\na,/m/2,1\n"
    write(tmp_path, IMAGES | {"train.csv": rows, "class-descriptions.csv": "/m/1,Ant\n/m/2,Bee"})
    data = ef.load_dataset(tmp_path / "train.csv")
    assert contents(ef.Labels(data)) == [{"Ant": 1, "Bee": 1}, {"Bee": 1}]


def test_class_folders_win_over_a_table_beside_them(tmp_path):
    files = {"cat/a.jpg": None, "dog/b.jpg": None, "labels.csv": "file,label\ncat/a.jpg,cat\n"}
    assert len(ef.load_dataset(write(tmp_path, files))) == 2


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_several_files_are_one_table(tmp_path, suffix):
    files = [tmp_path / f"part-{n}.{suffix}" for n in (9, 10)]
    for file, rows in zip(files, (["b", "c"], ["a"]), strict=True):
        rows = [{"id": f"k{name}", "label": name, "duration": ord(name)} for name in rows]
        file.write_text(json_lines(*rows))
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), file)
    for path in files, tmp_path / f"part-{{9..10}}.{suffix}":
        labels = ef.load_labels(path)
        assert labels.keys.tolist() == ["kb", "kc", "ka"]
        assert labels.class_indices.tolist() == [1, 2, 0]
        assert ef.load_lengths(path, labels.keys).tolist() == [98, 99, 97]
    assert len(ef.load_labels(tmp_path / f"*.{suffix}")) == 3


@pytest.mark.parametrize("container", FILE_KINDS)
def test_a_duration_column_gives_lengths(tmp_path, container):
    columns = {"wav": ["b.wav", "a.wav", "b.wav"], "label": [0, 1, 1], "Duration": [2.5, 1.0, 4.0]}
    file = held_in(container, columns, tmp_path)
    assert ef.load_lengths(file).tolist() == [2.5, 1, 4]
    assert ef.load_lengths(file, ef.load_labels(file).keys).tolist() == [2.5, 1, 4]
    with pytest.raises(ef.DataError, match="'b.wav' is also on"):
        ef.load_lengths(file, ["b.wav"])
    file = held_in(container, {"label": [0, 1], "duration": [2.5, None]}, tmp_path)
    with pytest.raises(ef.DataError, match="1 of 2 lengths are missing"):
        ef.load_lengths(file)
    with pytest.raises(ef.DataError, match="does not name its items"):
        ef.load_lengths(file, ["a"])


@pytest.mark.parametrize("name", ["", "utt2spk", "rows.jsonl"])
def test_inspect_balances_the_lengths_beside_the_labels(tmp_path, result, name):
    rows = [{"id": f"u{n:03}", "label": "ab"[n % 2], "duration": 1 + n % 2 * 4} for n in range(200)]
    files = {"rows.jsonl": json_lines(*rows)}
    for file, field in ("utt2spk", "label"), ("utt2dur", "duration"):
        files[file] = "".join(f"{row['id']} {row[field]}\n" for row in rows)
    found = result("inspect", write(tmp_path, files) / name)
    assert (found["shares_of"], found["ratio"]) == ("lengths", pytest.approx(5))
    exec(found["recommendation"]["code"], names := {})
    drawn = [rows[item] for batch in names["sampler"] for item in batch]
    seconds = [sum(row["duration"] for row in drawn if row["label"] == each) for each in "ab"]
    assert seconds[0] == pytest.approx(seconds[1], rel=0.05)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "label\n2\nn/a\n10"), ("a.json", '[{"label": 2}, {"label": "n/a"}, {"label": 10}]')],
)
def test_a_mark_among_numbers_is_no_class(tmp_path, name, text):
    labels = ef.load_labels(write(tmp_path, {name: text}) / name)
    assert (labels.classes, labels.class_indices.tolist()) == ((2, 10), [0, -1, 1])


def test_json_lines_of_any_name_are_a_dataset(tmp_path):
    rows = '{"file": "a.jpg", "label": "cat"}\n{"file": "b.png", "label": "dog"}\n'
    write(tmp_path, IMAGES | {"pets.jsonl": rows})
    data = ef.load_dataset(tmp_path / "pets.jsonl", images=tmp_path / "train_images")
    assert [data.classes[each.labels[0]] for each in data] == ["cat", "dog"]


def test_a_first_line_that_names_an_image_is_no_header(tmp_path):
    write(tmp_path, IMAGES | {"train.csv": "a,cat\nb,dog\n"})
    with pytest.raises(ef.DataError, match="names the image 'a', so it is not a header"):
        ef.load_dataset(tmp_path / "train.csv", images=tmp_path / "train_images")


@pytest.mark.parametrize("cells", ['"[1, 0, 0]" / "[0, 1, 1]"', "[1 0 0] / [0 1 1]", "1 0 / 0 1"])
def test_cells_of_whole_flags_are_not_taken_for_the_classes_0_and_1(tmp_path, cells):
    write(tmp_path, IMAGES | {"train.csv": "id,labels\na,{}\nb,{}\n".format(*cells.split(" / "))})
    for load in ef.load_labels, ef.load_dataset:
        with pytest.raises(ef.DataError, match=r"line 2: .* may be a multi-hot row"):
            load(tmp_path / "train.csv")


@pytest.mark.parametrize("kind", [float, bool])
def test_cells_of_floats_or_bools_are_multi_hot(tmp_path, kind):
    first, second = ([*map(kind, row)] for row in ([1, 0, 0], [0, 1, 1]))
    write(tmp_path, {"train.csv": f'id,labels\na,"{first}"\nb,"{second}"\n'})
    counts = ef.load_labels(tmp_path / "train.csv").counts
    assert counts.toarray().tolist() == [[1, 0, 0], [0, 1, 1]]


def test_a_folder_of_parquet_has_the_order_that_other_readers_give_it(tmp_path):
    for name in "part-2", "part-10", "z":
        pq.write_table(pa.table({"label": [name]}), tmp_path / f"{name}.parquet")
    write(tmp_path, {"_SUCCESS": ""})
    labels = ef.load_labels(tmp_path)
    read = [labels.classes[at] for at in labels.class_indices]
    assert read == pq.read_table(tmp_path)["label"].to_pylist() == ["part-10", "part-2", "z"]


def test_classes_choose_the_multi_hot_columns_among_others(tmp_path):
    write(tmp_path, IMAGES | {"train.csv": "id,rust,scab,patient\na,1,1,x\nb,0,1,y\n"})
    with pytest.raises(ef.DataError, match="classes= names multi-hot ones"):
        ef.load_dataset(tmp_path / "train.csv")
    data = ef.load_dataset(tmp_path / "train.csv", classes=["scab", "rust"])
    assert data.classes == ("scab", "rust")
    assert ef.Labels(data).counts.toarray().tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("rows", "expected"), [('a b ""', [0, 1, -1]), ('"" 3 "" 5', [-1, 0, -1, 1])]
)
def test_a_quoted_empty_cell_of_a_lone_column_is_an_item(tmp_path, rows, expected):
    write(tmp_path, {"y.csv": "\r\n".join(["label", *rows.split(), ""])})
    assert ef.load_labels(tmp_path / "y.csv").class_indices.tolist() == expected


def test_an_arrow_file_is_refused_with_the_way_to_its_labels(tmp_path):
    table, file = pa.table({"label": ["b", "a"]}), tmp_path / "y.arrow"
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(ef.DataError, match=r"pass the table to ef\.Labels"):
        ef.load_labels(file)
    assert ef.Labels(pa.ipc.open_file(file).read_all()).class_indices.tolist() == [1, 0]


@pytest.mark.parametrize("detail", ["site", "category_id"])
def test_a_test_split_without_labels_adds_no_classes(tmp_path, detail):
    train = f"image,{detail},label\na.jpg,7,cat\nb.png,8,dog\n"
    write(tmp_path, IMAGES | {"train.csv": train, "test.csv": f"image,{detail}\nc.jpg,7\n"})
    data = ef.load_dataset(tmp_path, split="train")
    assert (data.classes, data.objects.labels.tolist()) == (("cat", "dog"), [0, 1])
    for split in "test", "all":
        with pytest.raises(ef.DataError, match="test.csv: It lacks 'label'.*column="):
            ef.load_dataset(tmp_path, split=split)
    assert contents(ef.Labels(ef.load_dataset(tmp_path, split="test", column=detail))) == [{"7": 1}]


def test_a_column_named_for_the_images_wins_over_other_files(tmp_path):
    text = "thumbnail,file,label\nc.jpg,a.jpg,cat\nc.jpg,b.png,dog\n"
    file = write(tmp_path, IMAGES | {"train.csv": text}) / "train.csv"
    assert ef.load_dataset(file).ids.tolist() == ["a", "b"]
    assert ef.load_labels(file).keys.tolist() == ["a.jpg", "b.png"]


def test_row_numbers_name_the_images_only_if_no_other_column_could(tmp_path):
    file = write(tmp_path, dict.fromkeys(["0.jpg", "1.jpg", "2.jpg"])) / "train.csv"
    file.write_text(",name,label\n0,2,cat\n1,0,dog\n")
    with pytest.raises(ef.DataError, match="Name that of the images `file_name`"):
        ef.load_dataset(file)
    for text in ",file_name,label\n0,2,cat\n1,0,dog\n", ",label\n2,cat\n0,dog\n":
        file.write_text(text)
        assert ef.load_dataset(file).ids.tolist() == [2, 0]


def test_names_for_numbers_from_one_are_not_shifted(tmp_path):
    file = write(tmp_path, IMAGES | {"train.csv": "id,label\na,1\nb,2\n"}) / "train.csv"
    with pytest.raises(ef.DataError, match="count from 1.*Put a name for 0 first"):
        ef.load_dataset(file, classes=["cat", "dog"])
    data = ef.load_dataset(file, classes=["none", "cat", "dog"])
    assert contents(ef.Labels(data)) == [{"cat": 1}, {"dog": 1}]


def test_a_dict_of_columns_is_no_mapping_of_classes():
    with pytest.raises(ValueError, match=r"dict of columns. Pass labels\['label'\]"):
        ef.Labels({"text": [*"abc"], "label": [0, 1, 0]})
    assert ef.Labels({"target": [0, 2], "other": [1]}).class_indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("{}.csv", "filepaths,labels\n", "{}.jpg,{}\n"),
        ("{}.csv", "name,breed\n", "{},{}\n"),
        ("{}.csv", "", "{}.jpg,{}\n"),
        ("{}/annotations.csv", "file,label\n", "{}.jpg,{}\n"),
        ("{}.jsonl", "", '{{"file": "{}.jpg", "label": "{}"}}\n'),
    ],
)
def test_tables_that_are_named_alike_number_their_classes_alike(tmp_path, name, header, row):
    train, val = name.format("train"), name.format("val")
    files = {train: header + row.format("a", "ant"), val: header + row.format("b", "bee")}
    write(tmp_path, IMAGES | files)
    for file, label in (train, 0), (val, 1):
        data = ef.load_dataset(tmp_path / file, images=tmp_path / "train_images")
        assert (data.classes, data.objects.labels.tolist()) == (("ant", "bee"), [label])


@pytest.mark.parametrize(
    "other",
    [{"val_predictions.csv": "id,pred\nb,1\n"}, {"class_counts.csv": "class,count\nant,9\nbee,3"}],
)
def test_predictions_and_counts_do_not_renumber_the_classes(tmp_path, other):
    write(tmp_path, IMAGES | {"train.csv": "id,label\na,ant\nb,bee\n"} | other)
    assert ef.load_dataset(tmp_path / "train.csv").classes == ("ant", "bee")


def test_the_names_for_numbers_may_begin_with_the_digits(tmp_path):
    file = write(tmp_path, IMAGES | {"train.csv": "id,label\na,1\nb,10\n"}) / "train.csv"
    data = ef.load_dataset(file, classes=[*"0123456789AB"])
    assert contents(ef.Labels(data)) == [{"1": 1}, {"A": 1}]
    assert ef.load_dataset(file, classes=["10", "1"]).objects.labels.tolist() == [1, 0]


@pytest.mark.parametrize("name", ["rows.json", "rows.jsonl", "rows.csv"])
def test_the_commands_read_a_table_of_sounds_as_labels(tmp_path, result, name):
    cells = [(f"{n}.wav", "ab"[n % 2], 1 + n % 2 * 4) for n in range(6)]
    text = json_lines(*({"audio_filepath": a, "label": b, "duration": c} for a, b, c in cells))
    if name == "rows.csv":
        text = "path,label,duration\n" + "".join(f"{a},{b},{c}\n" for a, b, c in cells)
    write(tmp_path, {name: text} | {file: "RIFF" for file, *_ in cells})
    found = result("inspect", name)
    assert (found["format"], found["shares_of"]) == ("labels", "lengths")
    assert found["ratio"] == pytest.approx(5)


@pytest.mark.parametrize("options", [(), ("--ignore", "x")])
def test_the_splits_of_labels_alone_are_joined_only_on_request(tmp_path, command, result, options):
    write(tmp_path, {"rows.csv": "id,label,split\nu,a,train\nv,b,train\nw,a,val\n"})
    line = "resample", "rows.csv", "-o", "out", *options
    assert "has the splits train, val" in command(*line)[2]
    result(*line, "--split", "all")
    assert set((tmp_path / "out/train.txt").read_text().split()) == {*"uvw"}


def test_train_is_not_refused_for_a_column_that_another_table_adds(tmp_path):
    train, other = "image,breed\na.jpg,ant\nb.png,bee\n", "image,breed,target\nc.jpg,bee,1\n"
    write(tmp_path, IMAGES | {"train.csv": train, "val_predictions.csv": other})
    assert ef.load_dataset(tmp_path / "train.csv").classes == ("ant", "bee")
