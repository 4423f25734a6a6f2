"""`export`, and what `split` and `inspect` do about duplicates."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

import evenfeed as ef
from tests import exports
from tests.builders import encoded, noise, shapes_dataset
from tests.exports import voc_file, voc_object, write

ROW = "0 0.5 0.5 0.4 0.4"


def photo(seed):
    return Image.fromarray(noise(6, 8, seed)).resize((60, 40), Image.Resampling.BICUBIC)


def yolo(root, images, rows=None):
    """`images` maps names such as train/a to pictures, and `rows` some of them to their labels."""
    splits = dict.fromkeys(name.split("/")[0] for name in images)
    files = {"data.yaml": "".join(f"{s}: images/{s}\n" for s in splits) + "names: [a, b]"}
    for name, image in images.items():
        files[f"images/{name}.jpg"] = encoded(image)
        files[f"labels/{name}.txt"] = (rows or {}).get(name, ROW)
    return write(root, files)


def stems(folder):
    parts = (ef.load_dataset(folder, split=name).paths for name in ("train", "val"))
    return [[Path(path).stem for path in paths] for paths in parts]


def sides(folder):
    """For train and val, the photos that they show, by the names' first two characters."""
    return [{stem[:2] for stem in part} for part in stems(folder)]


@pytest.mark.parametrize("form", ["yolo", "coco"])
def test_export_merges_by_class_name_and_keeps_the_splits(result, tmp_path, form):
    exports.yolo_project(tmp_path / "first")
    objects = voc_object("yes"), voc_object("cat")
    write(tmp_path / "second", {"0.xml": voc_file(*objects, name="0.jpg"), "0.jpg": None})
    done = result("export", "first", "second", "-o", "out", "--to", form, "--copy")
    assert done["parts"] == {"train": 31, "val": 4}
    assert (done["form"], done["classes"]) == (form, ["no", "yes", "cat"])
    assert done["task"] == ("detect" if form == "yolo" else None)
    train, val = (ef.load_dataset("out", split=name, strict=True) for name in ("train", "val"))
    assert ef.Labels(train).instance_counts.tolist() == [27, 4, 1]
    assert (len(train), len(val), val.classes) == (31, 4, train.classes)
    assert all(Path(path).resolve().is_relative_to(tmp_path / "out") for path in train.paths)
    if form == "coco":
        assert len(COCO("out/train.json").imgs) == 31


@pytest.mark.parametrize(("split", "parts"), [("val", {"val": 4}), ("all", {"train": 34})])
def test_export_takes_one_split_or_joins_them(command, result, tmp_path, split, parts):
    exports.yolo_project(tmp_path / "in")
    arguments = "export", "in", "-o", "out", "--to", "yolo", "--force"
    assert result(*arguments)["parts"] == {"train": 30, "val": 4}
    assert result(*arguments, "--split", split)["parts"] == parts
    assert [path.name for path in Path("out/images").iterdir()] == list(parts)
    assert len(ef.load_dataset("out", strict=True)) == sum(parts.values())
    out = command(*arguments, "--split", split, columns=100)[1]
    assert ("evenfeed split out/data.yaml" in " ".join(out.split())) == (split == "all")


def test_export_takes_each_image_of_vocs_overlapping_lists_once(command, tmp_path):
    exports.as_voc(shapes_dataset(4), tmp_path / "in")
    lists = {"train": "0\n1", "val": "2", "trainval": "0\n1\n2", "test": "3"}
    write(tmp_path / "in/ImageSets/Main", {f"{name}.txt": text for name, text in lists.items()})
    assert command("export", "in", "-o", "out", "--to", "yolo")[::2] == (0, "")
    assert stems("out") == [["0", "1"], ["2"]]


MISTAKES = {
    "export yolo -o out": "--to",
    "export yolo -o out --to voc": "not one of yolo, coco",
    "export -o out --to yolo": "Missing argument",
    "export yolo nowhere -o out --to yolo": "nowhere does not exist",
    "export yolo gap -o out --to yolo": "1.jpg: No such file",
    "export yolo gap -o out --to coco --copy": "1.jpg: No such file",
    "export yolo -o taken --to yolo": "--force",
    "export yolo -o yolo --to yolo --force": "is the input",
    "export yolo gap -o out --to yolo --strict": "--strict allows none",
    "export two -o out --to coco": "Choose one with --split, or join them with --split all",
    "export labels.csv -o out --to coco --ignore x": "for labels alone",
    "split parts --split all -o parts --force": "is the input",
    "split yolo --split train -o out --group (": "no regular expression",
    "split yolo --split train -o out --group zebra": "matches no name, such as 0.jpg",
    "split yolo --split train -o out --group jpg": "2 parts need at least as many groups",
    "split labels.csv -o out --group a": "have no names",
    "split labels.csv -o out --similar": "Leave --similar out",
    "split labels.csv -o out --to coco": "Leave --to out",
    "split labels.csv -o out --task detect": "--task is for YOLO",
    "export yolo -o out --to coco --task detect": "--task is for YOLO",
    "export yolo -o out --to yolo --task pose": "such as --task detect",
}


@pytest.mark.parametrize(("line", "advice"), MISTAKES.items())
def test_a_mistake_is_one_line_and_changes_no_file(command, tmp_path, line, advice):
    yolo(
        tmp_path / "yolo", {f"{split}/{n}": photo(n) for split in ("train", "val") for n in (0, 1)}
    )
    (exports.long_tail(tmp_path / "gap", count=8) / "images/1.jpg").unlink()
    write(tmp_path, {"taken/data.yaml": "mine", "labels.csv": "label\na\nb\n"})
    for seed, name in enumerate(["two/a", "two/b", "parts/train", "parts/val"]):
        ef.Dataset.from_arrays([noise(16, 16, seed)], labels=[0]).save(tmp_path / f"{name}.json")

    def state():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = state()
    status, out, error = command(*shlex.split(line))
    assert (status, out, error.count("\n")) == (2, "", 1), error
    assert advice in error
    assert state() == before


def test_split_keeps_identical_files_and_roboflows_copies_together(command, result, tmp_path):
    images = {f"train/a{n}-{copy}": photo(n) for n in range(6) for copy in range(2)}
    images |= {f"train/b{n}_jpg.rf.{c}f": photo(10 * c + n) for n in range(6) for c in (1, 2, 3)}
    yolo(tmp_path / "in", images | {"train/c0": photo(99)})
    done = result("split", "in", "-o", "out", "--val", 0.4)
    assert (done["joined"], done["groups"], done["not_hashed"]) == (30, 12, 0)
    assert set.isdisjoint(*sides("out"))
    assert "Joined 30 images into 12 groups of up to 3" in command("split", "in", "-o", "b")[1]


def test_similar_and_the_split_all_close_a_leak_between_the_old_splits(result, tmp_path):
    images = {f"train/a{n}": photo(n) for n in range(10)}
    images |= {f"val/a{n}-": photo(n).transpose(Image.Transpose.ROTATE_90) for n in range(10)}
    yolo(tmp_path / "in", images)
    arguments = "split", "in", "--split", "all", "--val", 0.5, "-o"
    assert result(*arguments, "plain")["joined"] == 0
    assert result(*arguments, "out", "--similar")["parts"] == {"train": 10, "val": 10}
    assert not set.isdisjoint(*sides("plain"))
    assert set.isdisjoint(*sides("out"))


@pytest.mark.parametrize("pattern", [r"^(p\d)_", r"p\d", r"^site\d", r"^([^/]+)/"])
def test_group_is_tried_on_names_and_then_on_paths(result, tmp_path, pattern):
    names = [f"train/site{n}/p{n}_{frame}" for n in range(8) for frame in range(3)]
    yolo(tmp_path / "in", {name: photo(seed) for seed, name in enumerate(names)})
    assert result("split", "in", "-o", "out", "--group", pattern)["groups"] == 8
    assert set.isdisjoint(*sides("out"))


def test_group_works_on_the_keys_of_labels_and_tells_what_it_misses(command, tmp_path):
    lines = [f"talk{n}-{part} anna" for n in range(5) for part in range(4)]
    write(tmp_path, {"utt2spk": "\n".join([*lines, "other anna"])})
    status, _, error = command("split", "utt2spk", "-o", "out", "--group", r"talk\d")
    assert (status, "does not match 1 name, such as other" in error) == (0, True)
    train, val = (
        {key[:5] for key in Path(f"out/{n}.txt").read_text().split()} for n in ("train", "val")
    )
    assert train.isdisjoint(val)


def test_split_says_that_absent_images_are_not_hashed(command, tmp_path):
    (exports.long_tail(tmp_path / "in") / "images/7.jpg").unlink()
    status, out, error = command("split", "in", "-o", "out", "--json")
    assert (status, json.loads(out)["not_hashed"]) == (0, 1)
    assert "1 absent or unreadable image, such as" in error


def test_fewer_photos_than_parts_are_refused(command, tmp_path):
    yolo(tmp_path / "in", {f"train/{n}": photo(0) for n in range(10)})
    status, _, error = command("split", "in", "-o", "out")
    assert (status, "the 10 items make only 1" in error, Path("out").exists()) == (2, True, False)


@pytest.mark.parametrize("form", ["yolo", "coco"])
def test_export_moves_a_photo_that_two_parts_have_into_the_first(command, result, tmp_path, form):
    yolo(tmp_path / "a", {"train/a0": photo(0), "val/a1": photo(1), "test/c2_jpg.rf.1": photo(2)})
    yolo(tmp_path / "b", {"val/b0": photo(0), "val/c2_jpg.rf.2": photo(3), "test/b4": photo(4)})
    done = result("export", "a", "b", "-o", "out", "--to", form)
    assert (done["moved"], done["parts"]) == (2, {"train": 2, "val": 3, "test": 1})
    assert sides("out") == [{"a0", "b0"}, {"a1", "c2"}]
    assert "Moved 2 images" in command("export", "a", "b", "-o", "again", "--to", form)[1]


@pytest.mark.parametrize(
    ("header", "row", "form"),
    [
        ("filename,xmin,ymin,xmax,ymax,label", "{}.jpg,1,2,30,20,a", "coco"),
        ("filename,label", "{}.jpg,a", "ids"),
    ],
)
def test_the_images_beside_a_table_are_compared(result, tmp_path, header, row, form):
    table = "\n".join([header, *map(row.format, range(20))])
    write(
        tmp_path, {"in/t.csv": table} | {f"in/{n}.jpg": encoded(photo(n % 10)) for n in range(20)}
    )
    done = result("split", "in/t.csv", "-o", "out")
    assert (done["form"], done["joined"], done["not_hashed"]) == (form, 20, 0)


@pytest.mark.parametrize("form", ["yolo", "coco"])
def test_to_writes_the_same_parts_in_another_format(result, tmp_path, form):
    data = shapes_dataset(10)
    exports.as_tfrecord(data, tmp_path / "in")
    result("split", "in", "-o", "ids")
    assert result("split", "in", "-o", "out", "--to", form)["form"] == form
    for name in "train", "val":
        expected = data.select(Path(f"ids/{name}.txt").read_text().split())
        part = ef.load_dataset("out", split=name, strict=True)
        assert part.ids.tolist() == expected.ids.tolist()
        np.testing.assert_allclose(part.objects.boxes, expected.objects.boxes, atol=1e-4)


def test_to_yolo_renumbers_the_classes_that_are_kept(result, tmp_path):
    exports.yolo_project(tmp_path / "in")
    result("split", "in", "--split", "all", "--classes", "yes", "--to", "yolo", "-o", "out")
    assert yaml.safe_load(Path("out/data.yaml").read_text())["names"] == {0: "yes"}
    assert ef.load_dataset("out", split="all", strict=True).objects.labels.tolist() == [0] * 4


def test_inspect_reports_copies_disagreements_and_leaks(command, result, tmp_path):
    seeds = {"a1": 0, "a2": 0, "b1": 1, "b2": 1, "c1": 2, "c2": 2, "<i>": 3, "e_jpg.rf.1": 4}
    images = {f"train/{name}": photo(seed) for name, seed in seeds.items()}
    images |= {"val/d": photo(3), "val/e_jpg.rf.2": photo(5), "val/f": photo(6)}
    other = "1 .2 .2 .1 .1"
    rows = {"train/a1": f"{ROW}\n{other}", "train/a2": f"{other}\n0 .5001 .5 .4 .4"}
    yolo(tmp_path / "in", images, rows | {"train/b2": "1" + ROW[1:], "train/c2": "0 .3 .5 .4 .4"})
    arguments = "inspect", "in", "--split", "train"
    assert result(*arguments)["duplicates"] is None
    found = result(*arguments, "--check-images", "--strict")["duplicates"]
    assert [
        (f["kind"], *(Path(file).stem for file in f["files"]), *f["splits"]) for f in found
    ] == [
        ("shared_by_splits", "<i>", "d", "train", "val"),
        ("shared_by_splits", "e_jpg.rf.1", "e_jpg.rf.2", "train", "val"),
        ("conflicting_labels", "b1", "b2"),
        ("conflicting_labels", "c1", "c2"),
        *(("duplicate", f"{name}1", f"{name}2") for name in "abc"),
    ]
    out = command(*arguments, "--check-images", "--html", "a.html")[1]
    assert "shared_by_splits (2)\n    train/<i>.jpg (train), val/d.jpg (val)" in out
    assert "<p>train/&lt;i&gt;.jpg (train)</p><p>val/d.jpg (val)</p>" in Path("a.html").read_text()


def test_lists_that_overlap_by_definition_are_no_leak(result, tmp_path):
    exports.as_voc(shapes_dataset(3), tmp_path / "in")
    lists = {"train.txt": "0\n1", "val.txt": "2", "trainval.txt": "0\n1\n2"}
    write(tmp_path / "in/ImageSets/Main", lists)
    arguments = "inspect", "in", "--split", "all", "--check-images"
    assert result(*arguments)["duplicates"] == []
    write(tmp_path, {"in/ImageSets/Main/test.txt": "2"})
    assert [f["splits"] for f in result(*arguments)["duplicates"]] == [["val", "test", "trainval"]]


def test_a_yaml_whose_val_is_its_train_is_one_split_that_leaks(result, tmp_path):
    yolo(tmp_path / "in", {f"train/{n}": photo(n) for n in range(3)})
    write(tmp_path, {"in/data.yaml": "train: images/train\nval: images/train\nnames: [a]"})
    assert result("export", "in", "-o", "out", "--to", "coco", "--strict")["parts"] == {"train": 3}
    found = result("inspect", "in", "--check-images")["duplicates"]
    assert [each["splits"] for each in found] == [["train", "val"]] * 3


def test_split_joins_roboflows_copies_in_a_table_and_says_that_it_read_no_image(command, tmp_path):
    rows = [f"p{n}_jpg.rf.{copy}f.jpg,{'ab'[n % 2]}" for n in range(10) for copy in range(3)]
    write(tmp_path, {"labels.csv": "\n".join(["filename,label", *rows])})
    status, out, _ = command("split", "labels.csv", "-o", "out")
    assert (status, "Joined 30 items" in out, "do not lie beside" in out) == (0, True, True)
    train, val = (
        {key[:2] for key in Path(f"out/{n}.txt").read_text().split()} for n in ("train", "val")
    )
    assert train.isdisjoint(val)


def test_export_tells_of_classes_that_were_not_merged_and_of_whole_images(command, tmp_path):
    yolo(tmp_path / "boxes", {"train/x": photo(0)})
    write(tmp_path / "folders", {"A/y.jpg": None, "c/z.jpg": None})
    status, _, error = command("export", "boxes", "folders", "-o", "out", "--to", "yolo")
    assert (status, "'a' and 'A' stay different classes" in error) == (0, True)
    assert "folders has classes of whole images" in error


def test_one_split_of_a_table_whose_images_are_elsewhere_is_resampled_by_id(result, tmp_path):
    rows = [f"{n}.jpg,{'ab'[n < 2]},{'train' if n < 8 else 'val'}" for n in range(10)]
    (tmp_path / "all.csv").write_text("\n".join(["file,label,split", *rows]))
    result("resample", tmp_path / "all.csv", "--split", "train", "-o", tmp_path / "out")
    names = (tmp_path / "out/train.txt").read_text().split()
    assert {"0", "1"} <= set(names) <= set(map(str, range(8)))
