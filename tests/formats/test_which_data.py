"""Which annotations a folder stands for, and which of its items a split has."""

import json

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from evenfeed.core.errors import UnavailableError
from evenfeed.formats.registry import READERS
from tests.builders import coco_file, write_coco
from tests.exports import voc_file, voc_object, write
from tests.imports import json_lines, labelme_file, shape

ROW = "0 0.5 0.5 0.2 0.2"
PETS = dict.fromkeys(f"{name}/{n}.jpg" for name in ("cat", "dog") for n in range(5))
TABLE_HEAD = "filename,xmin,ymin,xmax,ymax,class\n"


def tails(data, parts=2):
    return ["/".join(path.split("/")[-parts:]) for path in data.paths]


def photos(root, names):
    """Each photo differs, so that no split takes two for copies."""
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (40, 60, 3), np.uint8)
        Image.fromarray(pixels).save(root / name)
    return root


class TestDepth:
    @pytest.mark.parametrize(
        "table",
        [
            {"metadata.csv": "file_name,label\nmonday/a.jpg,cat\ntuesday/b.jpg,dog"},
            {
                "metadata.jsonl": json_lines(
                    {"file_name": "monday/a.jpg", "label": "cat"},
                    {"file_name": "tuesday/b.jpg", "label": "dog"},
                )
            },
        ],
    )
    def test_metadata_wins_over_the_folders(self, tmp_path, table):
        write(tmp_path, table | {"monday/a.jpg": None, "tuesday/b.jpg": None})
        assert ef.load_dataset(tmp_path).classes == ("cat", "dog")
        assert ef.load_dataset(tmp_path, format="folder").classes == ("monday", "tuesday")

    def test_a_column_chooses_the_table(self, tmp_path):
        table = "file_name,finding\nmonday/a.jpg,ill\ntuesday/b.jpg,well"
        write(tmp_path, {"metadata.csv": table, "monday/a.jpg": None, "tuesday/b.jpg": None})
        assert ef.load_dataset(tmp_path, column="finding").classes == ("ill", "well")

    @pytest.mark.parametrize(
        "stray",
        [
            {"metadata.csv": "file_name,text\ncat/0.jpg,A cat in class"},
            {"vectors.parquet": b"PAR1"},
        ],
    )
    def test_a_table_without_classes_hides_nothing(self, tmp_path, stray):
        assert ef.load_dataset(write(tmp_path / "a", PETS | stray)).classes == ("cat", "dog")
        write_coco(write(tmp_path / "b", stray), coco_file(), "annotations/x.json", "images")
        assert len(ef.load_dataset(tmp_path / "b")) == 3

    def test_a_table_that_contradicts_the_folders_wins_or_is_refused(self, tmp_path):
        write(tmp_path, PETS | {"notes.csv": "image,label\ncat/1.jpg,a\ncat/2.jpg,b\n"})
        with pytest.raises(ef.DataError, match="notes.csv gives the images in .*cat several"):
            ef.load_dataset(tmp_path)
        (tmp_path / "notes.csv").rename(tmp_path / "labels.csv")
        assert ef.load_dataset(tmp_path).classes == ("a", "b")
        write(tmp_path, {"labels.csv": "image,label\ncat/1.jpg,0\ncat/2.jpg,0\ndog/1.jpg,1\n"})
        assert ef.load_dataset(tmp_path).classes == ("cat", "dog")

    def test_labelme_files_win_over_an_old_export(self, tmp_path):
        for n in range(10):
            own = labelme_file(shape(), imagePath=f"{n}.jpg")
            write(tmp_path, {f"{n}.json": own, f"{n}.jpg": None})
        write_coco(tmp_path, coco_file(), "old/export/annotations.json", "old/export")
        assert len(ef.load_dataset(tmp_path, strict=True)) == 10
        assert len(ef.load_dataset(tmp_path, format="coco")) == 3

    def test_label_maps_win_over_an_old_export_and_lose_to_boxes_beside_them(self, tmp_path):
        write(tmp_path, {"images/a.jpg": None, "old/voc/a.xml": voc_file(voc_object("dog"))})
        write_map(tmp_path / "masks/a.png", [0, 1])
        assert ef.load_dataset(tmp_path).classes == ("0", "1")
        write(tmp_path, {"labels/a.txt": ROW, "classes.txt": "cat"})
        assert ef.load_dataset(tmp_path).classes == ("cat",)

    def test_a_split_is_not_taken_from_an_export_in_another_format(self, tmp_path):
        write(tmp_path, {"train.csv": TABLE_HEAD + "a.jpg,1,2,8,9,cat", "a.jpg": None})
        write_coco(tmp_path, coco_file(), "old/val.json", "old")
        with pytest.raises(ef.DataError, match="no split 'val'.*old/val.json, pass format='coco'"):
            ef.load_dataset(tmp_path, split="val")
        assert len(ef.load_dataset(tmp_path, split="val", format="coco")) == 3

    def test_a_tie_between_tools_is_refused(self, tmp_path):
        files = {"a.json": labelme_file(shape()), "boxes.csv": TABLE_HEAD + "a.jpg,1,2,8,9,x"}
        with pytest.raises(ef.DataError, match="formats 'csv', 'labelme'. Choose one with format"):
            ef.load_dataset(write(tmp_path, files | {"a.jpg": None}))


NAMES = ["test/a.jpg", "train/b.jpg", "train/c.jpg"]


def coco_of(names):
    file = coco_file()
    for record, name in zip(file["images"], names, strict=True):
        record["file_name"] = name
    return json.dumps(file)


LISTINGS = {
    "metadata": {"metadata.csv": "file_name,label\n" + "".join(f"{n},{n[-5]}\n" for n in NAMES)},
    "table": {"boxes.csv": TABLE_HEAD + "".join(f"{n},1,2,8,9,{n[-5]}\n" for n in NAMES)},
    "coco": {"annotations.json": coco_of(NAMES)},
}


class TestSplitsWithinASource:
    @pytest.mark.parametrize("form", LISTINGS)
    @pytest.mark.parametrize("folder", ["pets", "my_test_project"])
    def test_listed_folders_are_splits(self, tmp_path, form, folder):
        root = write(tmp_path / folder, LISTINGS[form] | dict.fromkeys(NAMES))
        for path in root, root / next(iter(LISTINGS[form])):
            with pytest.raises(ef.DataError, match="several splits: 'train', 'test'. Choose"):
                ef.load_dataset(path)
            train, test, whole = (ef.load_dataset(path, split=s) for s in ("train", "test", "all"))
            assert (tails(train), tails(test), tails(whole)) == (NAMES[1:], NAMES[:1], NAMES)
            assert train.classes == test.classes == whole.classes
            assert whole.sources.tolist() == [1, 0, 0]
            with pytest.raises(ef.DataError, match="no split 'val', only 'train', 'test'"):
                ef.load_dataset(path, split="val")

    def test_they_win_over_a_deeper_file_of_that_name(self, tmp_path):
        write(tmp_path, LISTINGS["table"] | dict.fromkeys(NAMES))
        write_coco(tmp_path, coco_file(), "old/train.json", "old")
        assert tails(ef.load_dataset(tmp_path, split="train")) == NAMES[1:]

    def test_a_column_marks_them(self, tmp_path):
        table = "file_name,label,split\na.jpg,x,train\nb.jpg,y,validation\nc.jpg,y,train"
        write(tmp_path, {"metadata.csv": table} | dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]))
        assert tails(ef.load_dataset(tmp_path, split="val"), 1) == ["b.jpg"]

    def test_class_folders_hold_them(self, tmp_path):
        names = ["ant/test/a.jpg", "cat/test/b.jpg", "cat/train/c.jpg", "dog/train/d.jpg"]
        write(tmp_path, dict.fromkeys(names))
        train = ef.load_dataset(tmp_path, split="train", strict=True)
        assert (tails(train, 3), train.objects.labels.tolist()) == (names[2:], [1, 2])
        with pytest.raises(ef.DataError, match="several splits"):
            ef.load_dataset(tmp_path)

    def test_export_keeps_them_apart(self, tmp_path, result):
        photos(write(tmp_path / "set", LISTINGS["coco"]), NAMES)
        assert result("export", "set", "-o", "out", "--to", "coco")["parts"] == {
            "train": 2,
            "test": 1,
        }

    def test_a_split_or_a_saved_dataset_may_draw_on_any_folders(self, tmp_path):
        write(tmp_path, {"lvis_val.json": coco_of(NAMES)} | dict.fromkeys(NAMES))
        data = ef.load_dataset(tmp_path)
        data.save(tmp_path / "joined.json")
        assert tails(data) == tails(ef.load_dataset(tmp_path / "joined.json")) == NAMES

    @pytest.mark.parametrize("images", ["{}", "{}/images", "images/{}"])
    @pytest.mark.parametrize("has_yaml", [False, True])
    def test_images_may_name_the_folder_above_the_splits(self, tmp_path, images, has_yaml):
        for split, name in ("train", "a"), ("valid", "b"):
            own = f"{images.format(split)}/{name}"
            write(tmp_path, {f"{own}.jpg": None, f"{own}.txt": ROW})
        config = f"train: {images.format('train')}\nval: {images.format('valid')}\nnames: [cat]"
        write(tmp_path, {"data.yaml": config} if has_yaml else {})
        data = ef.load_dataset(tmp_path, split="val", images=tmp_path, classes=["cat"])
        assert (tails(data, 1), len(data.objects)) == (["b.jpg"], 1)


class TestOwnOutput:
    @pytest.mark.parametrize("out", ["parts", "runs/first"])
    @pytest.mark.parametrize("to", [[], ["--to", "yolo"]])
    @pytest.mark.parametrize("form", ["classes", "table"])
    @pytest.mark.filterwarnings("ignore::evenfeed.EvenfeedWarning")
    def test_parts_change_nothing_above_them(self, tmp_path, command, out, to, form):
        root = photos(tmp_path / "d", [f"train/{name}" for name in PETS])
        if form == "table":
            rows = "".join(f"{name},1,2,8,9,{name[:3]}\n" for name in PETS)
            write(root, {"train/boxes.csv": TABLE_HEAD + rows})
        before = ef.load_dataset(root, split="train").fingerprint
        for place in f"d/{out}", f"d/train/{out}":
            assert command("split", "d", "-o", place, *to)[0] == 0
            assert ef.load_dataset(root, split="train").fingerprint == before
            assert len(ef.load_dataset(tmp_path / place, split="train")) == 8
            with pytest.raises(ef.DataError, match="no split 'val'"):
                ef.load_dataset(root, split="val")

    @pytest.mark.parametrize("stray", ["notes.txt", "results.json", "logs/a.txt"])
    @pytest.mark.parametrize("to", [[], ["--to", "yolo"]])
    @pytest.mark.parametrize(("top", "split"), [("", None), ("train/", "train")])
    def test_a_stray_file_does_not_unhide_them(self, tmp_path, command, stray, to, top, split):
        root = photos(tmp_path / "d", [top + name for name in PETS])
        before = ef.load_dataset(root, split=split).fingerprint
        assert command("split", "d", "-o", "d/a", *to)[0] == 0
        write(root / "a", {stray: "[]"})
        assert ef.load_dataset(root, split=split, strict=True).fingerprint == before

    def test_parts_without_a_record_are_known_by_their_start(self, tmp_path):
        write(tmp_path, PETS | {"parts/train.json": '{"info":{},"images":[],"annotations":[]}'})
        assert ef.load_dataset(tmp_path).classes == ("cat", "dog")

    def test_it_opens_where_there_is_nothing_else(self, tmp_path):
        ef.demo_dataset("val").subset([0, 1]).save(tmp_path / "ann/val.json")
        assert len(ef.load_dataset(tmp_path)) == 2

    def test_one_folder_of_photos_beside_it_is_no_class(self, tmp_path):
        write_coco(tmp_path / "source", coco_file(), "annotations.json", "../work/holiday")
        data = ef.load_dataset(tmp_path / "source", images=tmp_path / "work/holiday")
        data.save(tmp_path / "work/ann/train.json")
        assert ef.load_dataset(tmp_path / "work").classes == data.classes

    def test_a_file_saved_among_the_users_own_hides_none(self, tmp_path):
        write_coco(tmp_path, coco_file(), "annotations/train.json", "site_a")
        write(tmp_path, {"site_b/x.jpg": None})
        ef.load_dataset(tmp_path).subset([0]).save(tmp_path / "annotations/val.json")
        assert [len(ef.load_dataset(tmp_path, split=s)) for s in ("train", "val")] == [3, 1]


def write_map(file, values):
    """It has equally wide stripes."""
    file.parent.mkdir(parents=True, exist_ok=True)
    row = np.repeat(np.array(values, np.uint8), 60 // len(values))
    Image.fromarray(np.tile(row, (40, 1))).save(file)


class TestLabelMaps:
    @pytest.mark.parametrize(("photos", "maps"), [("images/", "masks/"), ("", "")])
    def test_maps_may_share_an_ending_of_several_words(self, tmp_path, photos, maps):
        for n, name in enumerate(["left_1", "left_2", "right"]):
            write(tmp_path, {f"{photos}{name}.jpg": None})
            write_map(tmp_path / f"{maps}{name}_color_mask.png", [n])
        assert [sample.label_map[0, 0] for sample in ef.load_dataset(tmp_path)] == [0, 1, 2]

    @pytest.mark.parametrize(
        ("folder", "lines", "values", "classes", "labels"),
        [
            ("truth", "masks_dir: truth\nnames: [a, b, c]", [0, 2, 255], "abc", [0, 2, -1]),
            ("masks", "names: [a, b]", [1, 0], "ab", [1, 0]),
            ("masks", "masks_dir: masks\nnames: [a]", [0, 1], ["background", "a"], [0, 1]),
            (
                "masks",
                "masks_dir: masks\nnames: [a, b, c]\n"
                "label_mapping: {-1: ignore_label, 0: ignore_label, 1: 0, 2: 255, 7: 2, 8: 0}",
                [0, 1, 2, 7, 8],
                "abc",
                [-1, 0, -1, 2, 0],
            ),
        ],
    )
    def test_ultralytics_yaml(self, tmp_path, folder, lines, values, classes, labels):
        config = f"path: elsewhere\ntrain: images/train\nval: images/val\n{lines}"
        write(tmp_path, {"data.yaml": config, "images/train/a.jpg": None, "images/val/b.jpg": None})
        for name in "train/a", "val/b":
            write_map(tmp_path / f"{folder}/{name}.png", values)
        for path in tmp_path, tmp_path / "data.yaml":
            data = ef.load_dataset(path, split="val", strict=True)
            assert (tails(data), data.classes) == (["val/b.jpg"], tuple(classes))
            assert data[0].label_map[0, :: 60 // len(values)].tolist() == labels
        assert len(ef.load_dataset(tmp_path, split="all")) == 2


def test_a_failure_of_the_network_is_not_taken_for_a_missing_split(tmp_path, monkeypatch):
    rows = "train/a.jpg,1,2,8,9,cat\nval/a.jpg,1,2,8,9,cat\n"
    write(tmp_path, {"boxes.csv": TABLE_HEAD + rows, "train/a.jpg": None, "val/a.jpg": None})
    assert tails(ef.load_dataset(tmp_path, split="val")) == ["val/a.jpg"]

    def fail(request):
        raise UnavailableError("The server timed out.")

    monkeypatch.setitem(READERS, "csv", fail)
    with pytest.raises(ef.DataError, match="timed out"):
        ef.load_dataset(tmp_path, split="val")
