"""Hugging Face's metadata files, Parquet and Arrow files, and datasets in memory."""

import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

import evenfeed as ef
from tests.builders import encoded, load_with_problems, noise, run_python
from tests.exports import write
from tests.imports import IMAGES, image_rows, json_lines, table_bytes

CORNERS = [[0, 2, 20, 30], [40, 20, 58, 25], [10, 10, 30, 38]]


def metadata(root, *objects):
    rows = [
        {"file_name": name, "objects": each} for name, each in zip(IMAGES, objects, strict=False)
    ]
    return write(root, {"metadata.jsonl": json_lines(*rows), **IMAGES})


def written_as(box_format):
    low, high = np.hsplit(np.array(CORNERS), 2)
    halves = {
        "xyxy": (low, high),
        "xywh": (low, high - low),
        "cxcywh": ((low + high) / 2, high - low),
    }
    return np.hstack(halves[box_format])


@pytest.mark.parametrize(
    ("box_format", "scale"), [("xyxy", 1), ("xywh", 1), ("cxcywh", 1), ("cxcywh", (60, 40) * 2)]
)
def test_the_numbers_settle_the_box_format(tmp_path, box_format, scale):
    objects = {"bbox": (written_as(box_format) / scale).tolist(), "category": ["cat"] * 3}
    assert np.allclose(ef.load_dataset(metadata(tmp_path, objects)).objects.boxes, CORNERS)


def test_a_box_format_that_they_do_not_settle_is_asked_for(tmp_path):
    metadata(tmp_path, [{"bbox": [2, 3, 12, 14], "label": "cat"}], [])
    with pytest.raises(
        ef.DataError, match="several ways. Pass box_format= with 'xywh'.* or 'xyxy'"
    ):
        ef.load_dataset(tmp_path)
    data = ef.load_dataset(tmp_path, box_format="xywh")
    assert (data.objects.boxes.tolist(), len(data)) == ([[2, 3, 14, 17]], 2)


def test_cocos_other_fields_are_used_or_reported(tmp_path):
    objects = {"bbox": [[0, 0, 4, 4]], "category": [2], "area": [8], "iscrowd": [1], "score": [5]}
    metadata(tmp_path, objects | {"segmentation": [[[0, 0, 4, 0, 4, 4, 0, 4]]]})
    data = load_with_problems(tmp_path, ["missing_categories", "unread_field"], box_format="xywh")
    assert (data.classes, data.objects.labels.tolist()) == (("0", "1", "2"), [2])
    assert (data.objects.area[0], data.objects.is_crowd[0], data[0].masks.sum()) == (8, True, 16)


def test_boxes_and_classes_must_pair_up(tmp_path):
    metadata(tmp_path, {}, {"bbox": CORNERS, "category": ["cat"]})
    with pytest.raises(ef.DataError, match=r"jsonl: line 2 has 3 box\(es\) and 1 class"):
        ef.load_dataset(tmp_path)


def test_class_labels_are_shared_by_the_splits(tmp_path):
    rows = (
        {"file_name": "x/a.jpg", "label": ["dog", "cat"]},
        {"file_name": "x/b.jpg", "label": None},
    )
    files = {
        "train/metadata.jsonl": json_lines(*rows),
        "val/metadata.csv": "file_name,label\na.jpg,ant",
    }
    write(tmp_path, files | {"train/x/a.jpg": None, "train/x/b.jpg": None, "val/a.jpg": None})
    train = load_with_problems(tmp_path, ["missing_class"], split="train")
    assert train.classes == ef.load_dataset(tmp_path, split="val").classes == ("ant", "cat", "dog")
    assert (train[0].labels.tolist(), train[0].boxes[0].tolist()) == ([2, 1], [0, 0, 60, 40])


def test_a_column_of_another_name_is_asked_for(tmp_path):
    write(
        tmp_path,
        {"metadata.jsonl": json_lines({"file_name": "x/a.jpg", "breed": "pug"}), "x/a.jpg": None},
    )
    with pytest.raises(ef.DataError, match="Pass column='breed'"):
        ef.load_dataset(tmp_path)
    assert ef.load_dataset(tmp_path, column="breed").classes == ("pug",)


def test_a_cell_beyond_the_header_is_not_lost(tmp_path):
    write(tmp_path, {"metadata.csv": "File Name,Label\na.jpg,cat\nb.jpg,cat,dog\nc.jpg,cat\n"})
    with pytest.raises(ef.DataError, match="line 3: .* has over 2 cell"):
        ef.load_dataset(tmp_path)


def test_numbers_in_quotes_are_numbers(tmp_path):
    row = {"file_name": "a.jpg", "id": "7", "objects": {"bbox": [list("1235")], "category": ["1"]}}
    write(tmp_path, {"metadata.jsonl": json_lines(row)})
    data = ef.load_dataset(tmp_path, classes=["cat", "dog"], box_format="xyxy")
    assert (data.ids[0], data.objects.labels[0], data.objects.boxes[0].tolist()) == (
        7,
        1,
        [1, 2, 3, 5],
    )


def test_the_commands_take_class_labels_for_classification(tmp_path, command):
    rows = [{"file_name": name, "label": "cat"} for name in IMAGES]
    write(tmp_path, {"metadata.jsonl": json_lines(*rows), **IMAGES})
    assert "Classification" in command("preview", ".", "-o", "a.png", "--size", 32)[1]


def test_the_real_metadata_file(shared):
    data = ef.load_dataset(shared / "hf/objects_organoids", classes=["organoid"])
    assert (len(data), len(data.objects), data.ids[0]) == (1642, 13004, 63)
    assert data.objects.boxes[0].tolist() == [108, 214, 196, 300]


def assert_rows(data, numbers):
    assert (data.classes, data.ids.tolist()) == (("cat", "dog"), [100 + n for n in numbers])
    for item in np.random.default_rng(0).permutation(len(numbers)).tolist():
        assert np.array_equal(data[item].image, noise(40, 60, seed=numbers[item]))
        assert data[item].boxes.tolist() == [[1, 2, 21, 32], [40, 20, 50, 25 + numbers[item] % 9]]


@pytest.fixture
def shards(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENFEED_CACHE", str(tmp_path / "cache"))

    def make(suffix=".parquet", rows=None):
        rows = rows or image_rows(12)
        parts = {f"data/train-0000{n}-of-00002{suffix}": rows[7 * n :][:7] for n in range(2)}
        files = {name: table_bytes(own, suffix, row_group_size=3) for name, own in parts.items()}
        return write(tmp_path / "set", files)

    return make


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_shards_are_read_in_any_order(shards, suffix):
    root = shards(suffix)
    data = ef.load_dataset(root, split="train")
    assert_rows(data, range(12))
    assert_rows(pickle.loads(pickle.dumps(data)), range(12))
    assert len(pickle.dumps(data)) < 2 * len(image_rows(1)[0]["image"]["bytes"])
    assert_rows(ef.load_dataset(root / f"data/*1-of-00002{suffix}"), range(7, 12))
    (root / f"data/train-00001-of-00002{suffix}").unlink()
    assert_rows(load_with_problems(root, ["missing_shard"]), range(7))


def test_remote_parquet_is_read(shards, tmp_path):
    import fsspec

    fsspec.filesystem("memory").put(str(shards()), f"/{tmp_path.name}", recursive=True)
    assert_rows(ef.load_dataset(f"memory://{tmp_path.name}"), range(12))


def test_threads_give_the_batches_that_files_give(shards, tmp_path):
    data = ef.load_dataset(shards())
    data.save(tmp_path / "files/a.json")
    loaders = (
        ef.Loader(each, ef.recipes.Detection(32), 4, seed=1)
        for each in (ef.load_dataset(shards()), ef.load_dataset(tmp_path / "files/a.json"))
    )
    same = [np.array_equal(a["image"], b["image"]) for a, b in zip(*loaders, strict=True)]
    assert same == [True] * 3


def test_the_unpacked_copies_may_be_deleted_or_cut_short(shards, tmp_path):
    root = shards()
    data = ef.load_dataset(root, box_format="xywh")
    assert not (tmp_path / "cache").exists()
    assert_rows(data, range(12))
    shutil.rmtree(tmp_path / "cache")
    assert_rows(data, range(12))
    for copy in (tmp_path / "cache/parquet").iterdir():
        copy.write_bytes(copy.read_bytes()[:-100])
    assert_rows(ef.load_dataset(root), range(12))


def test_a_shard_that_changed_since_loading_is_an_error(shards):
    data = ef.load_dataset(shards(), box_format="xywh")
    shards(rows=image_rows(12)[::-1])
    with pytest.raises(ef.DataError, match="00002.parquet has changed since it was loaded"):
        _ = data[0].image


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_a_row_without_bytes_names_a_file_of_the_dataset(shards, tmp_path, suffix):
    rows = image_rows(12)
    write(tmp_path, {"set/data/4.png": rows[4]["image"]["bytes"], "5.png": None})
    rows[4]["image"]["bytes"] = None
    rows[5]["image"] = {"bytes": None, "path": str(tmp_path / "5.png")}
    data = ef.load_dataset(shards(suffix, rows), format="huggingface")
    assert np.array_equal(data[4].image, noise(40, 60, seed=4))
    with pytest.raises(ef.DataError, match="Cannot read .*set/.*5.png"):
        _ = data[5].image


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_the_images_bytes_are_never_all_in_memory(tmp_path, suffix):
    rng, image = np.random.default_rng(0), encoded(noise(8, 8))
    rows = [{"image": image + rng.bytes(2**18), "label": "cat"} for _ in range(256)]
    options = {"write_batch_size": 4, "use_dictionary": False}
    write(tmp_path, {f"a{suffix}": table_bytes(rows, suffix, **options)})
    done = run_python(
        "import evenfeed as ef, pyarrow as pa, tracemalloc\n"
        f"ef.load_dataset({str(tmp_path)!r})\n"
        "tracemalloc.start()\n"
        f"shapes = [sample.image.shape for sample in ef.load_dataset({str(tmp_path)!r})]\n"
        "peak = pa.default_memory_pool().max_memory() + tracemalloc.get_traced_memory()[1]\n"
        "print(len(shapes), peak)"
    )
    count, peak = map(int, done.stdout.split())
    assert (count, peak < 2**25) == (256, True), done.stderr


@pytest.mark.framework
class TestInMemory:
    @pytest.fixture
    def dataset(self):
        import datasets

        objects = {
            "bbox": datasets.List(datasets.List(datasets.Value("float32"))),
            "category": datasets.List(datasets.ClassLabel(names=["cat", "dog"])),
        }
        features = {"image_id": datasets.Value("int64"), "image": datasets.Image()}
        features = datasets.Features(features | {"objects": objects})
        return datasets.Dataset.from_list(image_rows(12), features)

    def test_a_selection_keeps_its_order_whatever_its_format(self, dataset):
        assert_rows(ef.load_dataset(dataset.select([9, 2, 5]).with_format("numpy")), [9, 2, 5])

    def test_what_datasets_saves_opens_the_same(self, dataset, tmp_path):
        import datasets

        both = datasets.DatasetDict(train=dataset, validation=dataset.select([3, 1]))
        both.save_to_disk(tmp_path / "disk")
        both["validation"].to_parquet(tmp_path / "hub/validation/0000.parquet")
        mapped = datasets.load_from_disk(tmp_path / "disk")
        for source in both, mapped, tmp_path / "disk", tmp_path / "hub":
            assert_rows(ef.load_dataset(source, split="val"), [3, 1])
        copied = pickle.dumps(ef.load_dataset(mapped["train"]))
        assert len(copied) < dataset.data.nbytes / 4
        assert_rows(pickle.loads(copied), range(12))

    def test_images_by_path_and_withheld_labels(self, tmp_path):
        import datasets

        paths = [str(write(tmp_path, IMAGES) / name) for name in IMAGES]
        features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["b", "a"])}

        def made_of(images):
            columns = {"image": images, "label": [1, -1]}
            return datasets.Dataset.from_dict(columns, datasets.Features(features))

        data = load_with_problems(made_of(paths), ["missing_class"])
        assert (list(data.paths), data.classes, data.objects.labels.tolist()) == (
            paths,
            ("b", "a"),
            [1],
        )
        far = made_of(["memory://far/a.jpg", "memory://far/b.jpg"])
        with pytest.raises(ef.DataError, match="URLs in a dataset are not followed"):
            ef.load_dataset(far)
        assert list(load_with_problems(far, ["missing_class"], images=tmp_path).paths) == paths

    def test_what_cannot_be_indexed_or_has_several_splits_is_refused(self, dataset):
        import datasets

        with pytest.raises(TypeError, match="without streaming=True"):
            ef.load_dataset(dataset.to_iterable_dataset())
        with pytest.raises(ef.DataError, match="several splits: 'train', 'test'"):
            ef.load_dataset(datasets.DatasetDict(train=dataset, test=dataset))


def test_a_box_format_that_fits_only_images_of_any_size_is_not_assumed(tmp_path):
    centres = [[5, 20, 16, 10], [50, 30, 18, 18], [45, 10, 28, 10]]
    metadata(tmp_path, {"bbox": centres, "category": ["cat"] * 3})
    with pytest.raises(ef.DataError, match="no usual way. Pass box_format="):
        ef.load_dataset(tmp_path)


def test_boxes_may_be_four_lists(tmp_path):
    objects = {"xmin": [1], "ymin": [2], "xmax": [5], "ymax": [6], "label": ["cat"]}
    assert ef.load_dataset(metadata(tmp_path, objects)).objects.boxes.tolist() == [[1, 2, 5, 6]]


def test_boxes_in_another_form_are_reported(tmp_path):
    objects = {"bbox_xyxy": [[1, 1, 5, 5]], "label": ["cat"]}
    data = load_with_problems(metadata(tmp_path, objects), ["unread_field"])
    assert "seems to hold boxes" in data.problems[0].message


def test_multi_hot_rows_are_refused(tmp_path):
    metadata(tmp_path, {"labels": [0, 1, 0]}, {"labels": [1, 1, 0]})
    with pytest.raises(ef.DataError, match="multi-hot"):
        ef.load_dataset(tmp_path)


def test_the_rows_of_one_image_are_one_item(tmp_path):
    names, labels = ["b.jpg", "a.jpg", "b.jpg"], ["dog", "cat", "cat"]
    rows = [
        {"file_name": name, "bbox": box, "label": label}
        for name, box, label in zip(names, CORNERS, labels, strict=True)
    ]
    write(tmp_path, {"metadata.jsonl": json_lines(*rows), "a.jpg": None, "b.jpg": None})
    data = ef.load_dataset(tmp_path, box_format="xyxy")
    assert (data.ids.tolist(), [each.labels.tolist() for each in data]) == (
        ["b", "a"],
        [[1, 0], [0]],
    )
    assert np.allclose(data.objects.boxes, np.array(CORNERS)[[0, 2, 1]])
    write(tmp_path, {"metadata.jsonl": json_lines(*[{"file_name": "a.jpg", "label": "cat"}] * 2)})
    assert ef.load_dataset(tmp_path).objects.offsets.tolist() == [0, 1]


def test_ignored_objects_are_crowds_and_angles_are_refused(tmp_path):
    objects = {"bbox": [[0, 0, 4, 4]] * 2, "category": ["cat"] * 2}
    metadata(tmp_path, objects | {"ignore": [1, 0], "angle": [0, 0]})
    assert ef.load_dataset(tmp_path, box_format="xywh").objects.is_crowd.tolist() == [True, False]
    with pytest.raises(ef.DataError, match="line 1, object 2: the box has an angle"):
        ef.load_dataset(metadata(tmp_path, objects | {"angle": [0, 30]}), box_format="xywh")


@pytest.mark.framework
@pytest.mark.parametrize("is_declared", [False, True])
def test_splits_number_their_classes_alike(tmp_path, is_declared):
    import datasets

    def part(*names):
        images = [row["image"] for row in image_rows(len(names))]
        made = datasets.Dataset.from_dict({"image": images, "label": list(names)})
        made = made.cast_column("image", datasets.Image())
        return made.class_encode_column("label") if is_declared else made

    both = datasets.DatasetDict(test=part("ant", "dog"), train=part("cat", "dog"))
    both.save_to_disk(tmp_path)
    for whole in both, tmp_path:
        train, test = (ef.load_dataset(whole, split=split) for split in ("train", "test"))
        classes = ("cat", "dog", "ant") if is_declared else ("ant", "cat", "dog")
        assert train.classes == test.classes == classes
        assert [classes[label] for label in test.objects.labels] == ["ant", "dog"]


@pytest.mark.parametrize(
    ("stale", "message"), [("00001", "several splits"), ("00002-0123abcd", "but 3 are there")]
)
def test_the_shards_of_an_earlier_version_are_not_read_as_more_rows(tmp_path, stale, message):
    names = ("train-00000-of-00002", "train-00001-of-00002", f"train-00000-of-{stale}")
    write(tmp_path, {f"{name}.parquet": table_bytes(image_rows(1)) for name in names})
    with pytest.raises(ef.DataError, match=message):
        ef.load_dataset(tmp_path, box_format="xywh")


@pytest.mark.framework
def test_rows_of_one_number_in_two_datasets_are_no_duplicates():
    import datasets

    rows = image_rows(4)
    rows[3]["image"] = rows[0]["image"]
    halves = (datasets.Dataset.from_list(half) for half in (rows[:2], rows[2:]))
    with pytest.warns(ef.EvenfeedWarning, match="no names"):
        data = ef.concat([ef.load_dataset(half, box_format="xywh") for half in halves])
    assert ef.find_duplicates(data).tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_embedded_images_are_known_as_roboflows_copies_even_after_an_export(tmp_path, suffix):
    rows = image_rows(3)
    for row, name in zip(rows, ["a_jpg.rf.1f", "b_jpg.rf.2e", "a_jpg.rf.3d"], strict=True):
        row["image"]["path"] = f"{name}.png"
    data = ef.load_dataset(write(tmp_path / "in", {f"a{suffix}": table_bytes(rows, suffix)}))
    assert ef.find_duplicates(data).tolist() == [0, 1, 0]
    data.save(tmp_path / "out/data.yaml")
    assert ef.find_duplicates(ef.load_dataset(tmp_path / "out")).tolist() == [0, 0, 1]


def test_embedded_images_with_a_row_for_each_box_are_joined(tmp_path):
    rows = [
        {"image_id": row["image_id"], "image": row["image"], "label": "cat"}
        | {"xmin": n, "ymin": 1, "xmax": 20, "ymax": 30}
        for n in range(2)
        for row in image_rows(2)
    ]
    file = write(tmp_path, {"a.parquet": table_bytes(rows)}) / "a.parquet"
    data = ef.load_dataset(file)
    assert (data.objects.offsets.tolist(), len(ef.load_labels(file))) == ([0, 2, 4], 2)
    assert np.array_equal(data[1].image, noise(40, 60, seed=1))


def test_minus_one_is_no_class_in_a_csv_file_either(tmp_path):
    write(tmp_path, {"metadata.csv": "file_name,label\na.jpg,cat\nb.jpg,-1\n", **IMAGES})
    assert load_with_problems(tmp_path, ["missing_class"]).classes == ("cat",)


def test_a_class_called_box_makes_no_table_of_boxes(tmp_path):
    write(tmp_path, {"metadata.csv": "file_name,label\na.jpg,box\nb.jpg,can\n", **IMAGES})
    assert ef.load_dataset(tmp_path).classes == ("box", "can")


def test_cocos_annotations_may_be_the_rows(tmp_path):
    left, right = [0, 0, 4, 0, 4, 4, 0, 4], [6, 0, 8, 0, 8, 4, 6, 4]
    outlines = [("a.jpg", [left, right]), ("a.jpg", [right]), ("b.jpg", left)]
    rows = [
        {"id": n, "file_name": name, "bbox": [0, 0, 8, 4], "label": "cat", "segmentation": outline}
        for n, (name, outline) in enumerate(outlines)
    ]
    write(tmp_path, {"metadata.jsonl": json_lines(*rows), **IMAGES})
    data = ef.load_dataset(tmp_path, box_format="xywh")
    assert data.ids.tolist() == ["a", "b"]
    assert [each.masks.sum(axis=(1, 2)).tolist() for each in data] == [[24, 8], [16]]


@pytest.mark.parametrize(("kind", "counts"), [("jsonl", "042"), ("parquet", b"042")])
def test_masks_may_be_runs(tmp_path, kind, counts):
    runs = {"size": [2, 3], "counts": counts}
    row = {"file_name": "a.png", "bbox": [0, 0, 2, 2], "label": "cat", "segmentation": runs}
    content = json_lines(row) if kind == "jsonl" else table_bytes([row])
    write(tmp_path, {f"rows.{kind}": content, "a.png": encoded(noise(2, 3), "PNG")})
    data = ef.load_dataset(tmp_path / f"rows.{kind}", box_format="xywh")
    assert data[0].masks.tolist() == [[[1, 1, 0], [1, 1, 0]]]


def test_a_field_that_only_later_objects_have_is_read(tmp_path):
    plain = {"bbox": [0, 0, 4, 4], "label": "cat"}
    data = ef.load_dataset(metadata(tmp_path, [plain, plain | {"iscrowd": 1}]), box_format="xywh")
    assert data.objects.is_crowd.tolist() == [False, True]


@pytest.mark.parametrize(("photos", "objects"), [((0, 1), [1, 1]), ((0, 0), [2])])
def test_rows_of_one_name_are_joined_only_if_they_embed_one_photo(tmp_path, photos, objects):
    images = [row["image"] for row in image_rows(2)]
    rows = [
        {"image": images[photo], "source": "clip.mp4", "label": "cat", "bbox": [n, 0, 4, 4]}
        for n, photo in enumerate(photos)
    ]
    write(tmp_path, {"rows.parquet": table_bytes(rows)})
    data = ef.load_dataset(tmp_path / "rows.parquet", box_format="xywh")
    assert np.diff(data.objects.offsets).tolist() == objects


def test_an_arrow_table_keeps_the_names_of_its_class_label():
    table = pa.ipc.open_stream(table_bytes(image_rows(2), ".arrow", ("dog", "cat", "ant")))
    table = table.read_all()
    labels = ef.Labels(table)
    assert (labels.classes, labels.item_counts.tolist()) == (("dog", "cat", "ant"), [2, 2, 0])
    named = pa.table({"objects": [{"category": ["bee"]}]}, metadata=table.schema.metadata)
    assert ef.Labels(named).classes == ("bee",)


def test_the_commands_take_a_column_for_a_folder_of_splits(tmp_path, result):
    rows = [{"image": row["image"], "fine": "cat", "coarse": "pet"} for row in image_rows(2)]
    write(
        tmp_path, {f"hub/{split}-0-of-1.parquet": table_bytes(rows) for split in ("train", "val")}
    )
    found = result("inspect", "hub", "--split", "train", "--column", "fine")
    assert (found["format"], found["classes"][0]["name"], found["items"]) == (
        "huggingface",
        "cat",
        2,
    )
