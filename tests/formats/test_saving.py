"""`Dataset.save`, as YOLO and with copied images."""

import json
import os
import shutil
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import evenfeed as ef
from evenfeed.data.masks.outlines import joined, trace
from evenfeed.data.masks.patches import Patch
from tests import exports
from tests.builders import (
    annotation,
    coco_file,
    encoded,
    load_with_problems,
    noise,
    refused_as_argument,
    shapes_dataset,
    write_coco,
)
from tests.exports import voc_file, voc_object, write

SHAPES = shapes_dataset()
BOXES = shapes_dataset(with_masks=False)


def state(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def rows(folder, stem):
    lines = (folder / f"labels/train/{stem}.txt").read_text().splitlines()
    return [[float(value) for value in line.split()] for line in lines]


def config(path):
    return yaml.safe_load(path.read_text("utf-8"))


def on_files(folder, names, **options):
    write(folder, {name: encoded(noise(40, 60, n)) for n, name in enumerate(names)})
    labels = options.pop("labels", ["a"] * len(names))
    return ef.Dataset.from_arrays([folder / name for name in names], labels=labels, **options)


def coco_with(folder, *records, **category):
    """The annotations are all on a.jpg, which is 60 x 40."""
    file = coco_file() | {"categories": [{"id": 1, "name": "cat", **category}]}
    file["annotations"] = [annotation(n, 30, 1, **each) for n, each in enumerate(records)]
    return ef.load_dataset(write_coco(folder / "in", file))


@pytest.mark.parametrize("name", ["data.yaml", "my set.YML", "a.json"])
@pytest.mark.parametrize("writer", [exports.as_yolo, exports.as_voc, exports.as_tfrecord])
def test_any_format_comes_back_with_every_box_after_its_source_is_gone(tmp_path, writer, name):
    writer(SHAPES, tmp_path / "in")
    ef.load_dataset(tmp_path / "in").save(tmp_path / "out" / name, copy_images=True)
    shutil.rmtree(tmp_path / "in")
    again = ef.load_dataset((tmp_path / "out").rename(tmp_path / "moved") / name, strict=True)
    assert len(again) == len(SHAPES)
    for ours, theirs in zip(again.select(SHAPES.ids), SHAPES, strict=True):
        assert [again.classes[n] for n in ours.labels] == ["rgb"[n] for n in theirs.labels]
        np.testing.assert_allclose(ours.boxes, theirs.boxes, rtol=0, atol=1e-4)
        assert np.array_equal(ours.image, theirs.image)


def test_rows_are_centres_and_sizes_under_dense_labels(tmp_path):
    data = ef.load_dataset(write_coco(tmp_path / "in", coco_file()))
    with pytest.warns(ef.EvenfeedWarning, match="data.yaml: 1 crowd left out\\."):
        data.save(tmp_path / "data.yaml", task="detect")
    assert config(tmp_path / "data.yaml") == {
        "train": "images/train",
        "task": "detect",
        "names": {0: "animal", 1: "cat", 2: "dog"},
    }
    assert rows(tmp_path, "a") == [[1, 0.15, 0.3, 0.1666667, 0.3]]
    assert rows(tmp_path, "c") == []
    assert (tmp_path / "images/train/a.jpg").readlink() == tmp_path / "in/a.jpg"


def test_masks_become_polygons_that_draw_the_same_pixels(tmp_path):
    SHAPES.save(tmp_path / "data.yaml")
    again = ef.load_dataset(tmp_path)
    assert again.ids.tolist() == SHAPES.ids.tolist()
    assert all(np.array_equal(a.masks, b.masks) for a, b in zip(again, SHAPES, strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_the_outline_of_any_mask_encloses_just_its_pixels(seed):
    mask = noise(9, 11, seed)[..., 0] < 60 + 8 * seed
    start = joined(trace(Patch(mask.view(np.uint8), 2, 3))) - (3, 2)
    end = np.roll(start, -1, axis=0)
    y, x = (axis[..., None] + 0.5 for axis in np.indices(mask.shape))
    slope = (end[:, 0] - start[:, 0]) / np.where(end[:, 1] == start[:, 1], 1, (end - start)[:, 1])
    # A ray from a point that is a little off the pixel's centre meets no line end on.
    y, x = y + 0.0137, x + 0.0071
    crosses = ((start[:, 1] > y) != (end[:, 1] > y)) & (x < start[:, 0] + (y - start[:, 1]) * slope)
    assert np.array_equal(crosses.sum(axis=2) % 2 == 1, mask)


def test_parts_are_joined_and_holes_and_their_islands_are_kept(tmp_path):
    mask = np.zeros((40, 60), bool)
    mask[5:25, 5:25] = mask[5:15, 40:50] = mask[30:38, 5:12] = True
    mask[8:22, 8:22] = mask[8:11, 43:47] = False
    mask[12:15, 12:16] = True
    data = ef.Dataset.from_arrays([noise(40, 60)], labels=[["a"]], masks=[[mask]])
    data.save(tmp_path / "data.yaml")
    assert np.array_equal(ef.load_dataset(tmp_path)[0].masks, [mask])
    # The signed area is the mask's, so filling by the nonzero rule keeps the holes too.
    x, y = (np.reshape(rows(tmp_path, "0")[0][1:], (-1, 2)) * (60, 40)).T
    assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(mask.sum(), abs=0.01)


def test_what_two_parts_of_a_polygon_share_is_no_hole(tmp_path):
    parts = [[0, 0, 30, 0, 30, 20, 0, 20], [10, 10, 50, 10, 50, 30, 10, 30]]
    data = coco_with(tmp_path, {"bbox": [0, 0, 50, 30], "segmentation": parts})
    data.save(tmp_path / "data.yaml")
    again = ef.load_dataset(tmp_path / "data.yaml")
    assert np.array_equal(again.select(["a"])[0].masks, data.select([30])[0].masks)


def test_a_polygon_is_cut_at_the_edge_and_a_box_that_it_changes_is_counted(tmp_path):
    data = coco_with(
        tmp_path,
        {"bbox": [-30, 0, 60, 40], "segmentation": [[-30, 0, 30, 0, 30, 40]]},
        {"bbox": [0, 0, 60, 40], "segmentation": [[30, 20, 60, 20, 60, 40]]},
    )
    with pytest.warns(ef.EvenfeedWarning, match="1 object clipped to the image; 1 box replaced"):
        data.save(tmp_path / "data.yaml")
    assert rows(tmp_path, "a")[0] == [0, 0, 0, 0.5, 0, 0.5, 1, 0, 0.5]


@pytest.mark.parametrize(
    ("mask", "fault"),
    [([[90, 0, 99, 0, 99, 20]], "a mask that covers nothing"), ([], "masks for only 1 of 2")],
)
def test_masks_for_only_some_objects_are_refused_unless_the_task_is_named(tmp_path, mask, fault):
    data = coco_with(
        tmp_path,
        {"bbox": [0, 0, 30, 20], "segmentation": [[0, 0, 30, 0, 30, 20]]},
        {"bbox": [30, 20, 30, 20], "segmentation": mask},
    )
    with refused_as_argument(f"{fault}.*task='detect'.*task='segment'"):
        data.save(tmp_path / "data.yaml")
    data.save(tmp_path / "data.yaml", task="detect")
    assert rows(tmp_path, "a") == [[0, 0.25, 0.25, 0.5, 0.5], [0, 0.75, 0.75, 0.5, 0.5]]
    with pytest.warns(ef.EvenfeedWarning, match="1 object outlined by the box"):
        data.save(tmp_path / "data.yaml", task="segment")
    triangle, box = [0, 0, 0, 0.5, 0, 0.5, 0.5], [0, 0.5, 0.5, 1, 0.5, 1, 1, 0.5, 1]
    assert rows(tmp_path, "a") == [triangle, box]


def test_a_task_that_the_annotations_cannot_give_is_refused(tmp_path):
    for data, task in (BOXES, "segment"), (BOXES, "pose"), (SHAPES, "obb"), (BOXES, "boxes"):
        with refused_as_argument("task"):
            data.save(tmp_path / "data.yaml", task=task)


def test_one_split_has_no_val_and_parts_share_one_yaml(tmp_path):
    BOXES.save(tmp_path / "data.yaml")
    assert "val" not in config(tmp_path / "data.yaml")
    assert "evenfeed split" in (tmp_path / "data.yaml").read_text()
    parts = {"train": [0, 1, 2], "valid": [3, 4], "test": [5]}
    for name in "data.yaml", "other.yaml":
        BOXES.save(tmp_path / name, parts=parts)
        for split, items in parts.items():
            assert ef.load_dataset(tmp_path / name, split=split, strict=True).ids.tolist() == items
    BOXES.save(tmp_path / "val.yaml")
    assert [config(tmp_path / "val.yaml")[key] for key in ("train", "val")] == [
        None,
        "images/val-2",
    ]
    for name, parts, message in (
        ("a.yaml", {"train": [0, 1], "val": [1]}, "item 1 in both train and val"),
        ("a.yaml", {"fit": [0]}, "parts has 'fit'"),
        ("a.yaml", {"val": [0], "valid": [1]}, "one each"),
        ("a.yaml", {"train": []}, "no items"),
        ("a.json", {"train": [0]}, "parts and task are for YOLO"),
    ):
        with refused_as_argument(message):
            BOXES.save(tmp_path / name, parts=parts)


def test_overhang_twins_and_flags_are_counted(tmp_path):
    twin = {"bbox": [30, 20, 60, 20]}
    data = coco_with(tmp_path, twin, twin, {"bbox": [0, 0, 6, 4], "difficult": 1})
    lost = "1 object left out, for repeating .*; 2 objects clipped .*; 1 'difficult' flag left out"
    with pytest.warns(ef.EvenfeedWarning, match=lost):
        data.save(tmp_path / "data.yaml")
    assert rows(tmp_path, "a") == [[0, 0.75, 0.75, 0.5, 0.5], [0, 0.05, 0.05, 0.1, 0.1]]


def test_keypoints_keep_their_names_and_mirror_order(tmp_path):
    record = {"bbox": [0, 0, 30, 20], "keypoints": [6, 4, 2, 12, 8, 1, 70, 8, 2]}
    data = coco_with(tmp_path, record, keypoints=["no", "left_eye", "right_eye"])
    with pytest.warns(ef.EvenfeedWarning, match="1 keypoint marked as unlabelled"):
        data.save(tmp_path / "data.yaml")
    again = ef.load_dataset(tmp_path / "data.yaml", strict=True)
    assert (again.keypoint_names, again.flip_order) == (data.keypoint_names, (0, 2, 1))
    np.testing.assert_allclose(again.objects.keypoints, [[[6, 4, 2], [12, 8, 1], [0, 0, 0]]])


def test_turned_boxes_keep_their_corners_and_plain_ones_join_them(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    objects = voc_object(box=(15, 0, 45, 12), more=turn), voc_object(box=(0, 0, 30, 20))
    write(tmp_path / "in", {"a.xml": voc_file(*objects), "a.jpg": None})
    ef.load_dataset(tmp_path / "in").save(tmp_path / "data.yaml")
    assert config(tmp_path / "data.yaml")["task"] == "obb"
    assert rows(tmp_path, "a") == [
        [0, 0.6, -0.225, 0.6, 0.525, 0.4, 0.525, 0.4, -0.225],
        [0, 0, 0, 0.5, 0, 0.5, 0.5, 0, 0.5],
    ]
    load_with_problems(tmp_path / "data.yaml", ["clipped_box"]).save(tmp_path / "coco/a.json")
    ef.load_dataset(tmp_path / "coco").save(tmp_path / "again/data.yaml")
    assert config(tmp_path / "again/data.yaml")["task"] == "obb"
    assert rows(tmp_path / "again", "a") == rows(tmp_path, "a")


def test_names_stay_text(tmp_path):
    names = ("no", "007", "1e3", "null", "a: b # c", "two\nlines", "🙂", *exports.ODD_NAMES)
    ef.Dataset.from_arrays([noise(16, 16)], labels=[0], classes=names).save(tmp_path / "a.yaml")
    assert tuple(config(tmp_path / "a.yaml")["names"].values()) == names
    assert ef.load_dataset(tmp_path / "a.yaml").classes == names


@pytest.mark.parametrize("name", ["data.yaml", "a.json"])
def test_colliding_names_are_kept_apart(tmp_path, name):
    files = ["x/a.jpg", "y/a.jpg", "y/A.jpeg", "a-2.jpg", ".b.jpg", "classes.jpg", "c.jfif"]
    data = on_files(tmp_path / "in", files, labels=list("abcdefg")).subset([*range(7), 0])
    with warnings.catch_warnings(action="ignore"):  # COCO numbers the repeated item anew.
        data.save(tmp_path / "out" / name, copy_images=True)
    again = ef.load_dataset(tmp_path / "out", strict=True)
    stems = {Path(path).stem for path in again.paths}
    assert len(stems) == 8
    assert stems > {"a", "a-2", "a-3", "A-4", "a-5", "_b", "c"}
    for sample in again:
        assert np.array_equal(sample.image, data[sample.labels[0]].image)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("exif", ["apply", "ignore"])
@pytest.mark.parametrize(("orientation", "size"), [(3, (40, 60)), (6, (40, 60)), (6, (60, 40))])
def test_a_reader_that_applies_exif_sees_the_annotated_pixels(
    tmp_path, format, exif, orientation, size
):
    tags = Image.Exif()
    tags[0x0112] = orientation
    image = encoded(noise(40, 60), format, exif=tags)
    write(tmp_path / "in", {"a.xml": voc_file(voc_object(), size=size), "a.jpg": image})
    data = ef.load_dataset(tmp_path / "in", exif=exif)
    data.save(tmp_path / "data.yaml")
    again = ef.load_dataset(tmp_path / "data.yaml", exif="apply")
    assert np.array_equal(again[0].image, data[0].image)
    np.testing.assert_allclose(again[0].boxes, data[0].boxes, atol=1e-4)
    assert again.paths[0].endswith(".jpg" if format == "JPEG" else ".png")


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("exif", [None, "apply", "ignore"])
@pytest.mark.parametrize(("orientation", "size"), [(3, (40, 60)), (6, (40, 60)), (6, (60, 40))])
def test_a_reader_that_ignores_exif_sees_the_annotated_pixels_in_coco(
    tmp_path, copies, exif, orientation, size
):
    tags = Image.Exif()
    tags[0x0112] = orientation
    image = encoded(noise(40, 60), exif=tags)
    write(tmp_path / "in", {"a.xml": voc_file(voc_object(), size=size), "a.jpg": image})
    with warnings.catch_warnings(action="ignore"):  # Nothing says which way up a half turn is.
        data = ef.load_dataset(tmp_path / "in", exif=exif)
        data.save(tmp_path / "a.json", copy_images=copies)
        expected = data[0].image
    (record,) = json.loads((tmp_path / "a.json").read_text())["images"]
    assert np.array_equal(Image.open(tmp_path / record["file_name"]), expected)


def test_files_that_ultralytics_would_refuse_or_rewrite_are_mended(tmp_path):
    files = {"a.gif": encoded(noise(40, 60), "GIF"), "b.jpg": encoded(noise(40, 60)) + b"more"}
    before = state(write(tmp_path / "in", files))
    data = ef.Dataset.from_arrays([tmp_path / "in" / name for name in files], labels=[0, 0])
    data.save(tmp_path / "data.yaml")
    again = ef.load_dataset(tmp_path / "data.yaml")
    assert [Path(path).name for path in again.paths] == ["a.png", "b.jpg"]
    assert Path(again.paths[1]).read_bytes().endswith(b"\xff\xd9")
    assert all(np.array_equal(a.image, b.image) for a, b in zip(again, data, strict=True))
    assert state(tmp_path / "in") == before


def test_without_links_the_images_are_copied(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "symlink", refuse), monkeypatch.setattr(os, "link", refuse)
    on_files(tmp_path, ["a.jpg"]).save(tmp_path / "data.yaml")
    assert (tmp_path / "images/train/a.jpg").read_bytes() == (tmp_path / "a.jpg").read_bytes()


def test_saving_again_leaves_nothing_stale_and_other_yamls_whole(tmp_path):
    BOXES.save(tmp_path / "data.yaml"), BOXES.subset([5]).save(tmp_path / "val.yaml")
    write(tmp_path, {"labels/train.cache": "old"})
    BOXES.subset([1, 2]).save(tmp_path / "data.yaml")
    assert ef.load_dataset(tmp_path / "data.yaml", strict=True).ids.tolist() == [1, 2]
    assert ef.load_dataset(tmp_path / "val.yaml").ids.tolist() == [5]
    assert sorted(os.listdir(tmp_path / "labels")) == ["train", "val"]


def test_copying_again_never_changes_an_image_that_an_earlier_file_names(tmp_path):
    for seed in 0, 1:
        write(tmp_path, {"a.jpg": encoded(noise(40, 60, seed))})
        data = ef.Dataset.from_arrays([tmp_path / "a.jpg"], labels=[0])
        data.save(tmp_path / "out/a.json", copy_images=True)
        shutil.copy(tmp_path / "out/a.json", tmp_path / f"out/{seed}.json")
    for seed in 0, 1:
        (path,) = ef.load_dataset(tmp_path / f"out/{seed}.json").paths
        assert Path(path).read_bytes() == encoded(noise(40, 60, seed))


@pytest.mark.parametrize("name", ["out/data.yaml", "out/a.json", "new/deep/a.yml", "new/a.json"])
def test_a_failed_save_changes_nothing(tmp_path, name):
    data = on_files(tmp_path / "in", ["a.jpg", "b.jpg", "c.jpg"])
    data.subset([0]).save(tmp_path / "out" / Path(name).name, copy_images=True)
    (tmp_path / "in/c.jpg").unlink()
    before = state(tmp_path)
    with pytest.raises(ef.DataError, match="c.jpg: No such file"):
        data.save(tmp_path / name, copy_images=True)
    assert state(tmp_path) == before


@pytest.mark.parametrize("failing", range(6))
def test_an_interruption_among_the_last_moves_is_undone(tmp_path, monkeypatch, failing):
    BOXES.subset([0]).save(tmp_path / "data.yaml")
    before, calls, replace = state(tmp_path), iter(range(99)), os.replace

    def move(source, target):
        if next(calls) == failing:
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", move)
    with pytest.raises(KeyboardInterrupt):
        BOXES.subset([1]).save(tmp_path / "data.yaml")
    assert state(tmp_path) == before


def test_what_cannot_be_written_is_refused_with_a_remedy(tmp_path):
    maps = ef.Dataset.from_arrays([noise(16, 16)], label_maps=[np.zeros((16, 16), int)])
    write(tmp_path, {"taken.yaml/mine.txt": "", "taken.json/mine.txt": ""})
    before = state(tmp_path)
    for data, name, message in (
        (maps, "a.yaml", "has label maps.* Write it as COCO"),
        (BOXES.subset([]), "a.yaml", "has no items"),
        (BOXES, "boxes.csv", "cannot write a .csv file"),
        (BOXES, "boxes.parquet", "cannot write a .parquet file"),
        (BOXES, "taken.yaml", "taken.yaml is a folder"),
        (BOXES, "taken.json", "taken.json is a folder"),
    ):
        with refused_as_argument(message):
            data.save(tmp_path / name)
    with refused_as_argument("copy_images must be True or False"):
        BOXES.save(tmp_path / "a.json", copy_images="yes")
    assert state(tmp_path) == before


def test_json_that_was_saved_under_a_yaml_name_still_opens(tmp_path):
    SHAPES.save(tmp_path / "data.json")
    expected = ef.load_dataset(tmp_path / "data.json").fingerprint
    old = (tmp_path / "data.json").rename(tmp_path / "data.yaml")
    assert ef.load_dataset(old).fingerprint == expected
    assert ef.load_dataset(old, format="coco").fingerprint == expected


@pytest.mark.parametrize(("items", "each"), [(1, 30_000), (1500, 20)])
def test_saving_holds_few_records_at_a_time(tmp_path, items, each):
    boxes = [np.tile([1.0, 2, 30, 40], (each, 1))] * items
    data = on_files(tmp_path, ["a.jpg"]).paths * items
    data = ef.Dataset.from_arrays(data, labels=[np.zeros(each, int)] * items, boxes=boxes)
    data.subset([]).save(tmp_path / "imports.json")
    tracemalloc.start()
    try:
        data.save(tmp_path / "a.json")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(json.loads((tmp_path / "a.json").read_text())["annotations"]) == 30_000
    assert peak < (tmp_path / "a.json").stat().st_size / 3


@pytest.mark.parametrize("writer", [exports.as_yolo, exports.as_voc, exports.as_tfrecord, None])
def test_the_split_all_joins_the_splits_of_any_format(tmp_path, writer):
    for name, items in {"test": [9, 10, 11], "train": range(6), "valid": [6, 7, 8]}.items():
        part = SHAPES.subset(items)
        writer(part, tmp_path / name) if writer else part.save(tmp_path / f"{name}.json")
    data = ef.load_dataset(tmp_path, split="all", strict=True)
    assert np.bincount(data.sources).tolist() == [6, 3, 3]
    assert sorted(data.ids[:6].tolist()) == list(range(6))
    np.testing.assert_allclose(
        data.select(range(12)).objects.boxes, SHAPES.objects.boxes, atol=1e-3
    )


def test_the_split_all_tells_of_shared_images_and_of_a_split_that_is_not_there(tmp_path):
    lists = {"train.txt": "images/a.jpg\nimages/b.jpg", "val.txt": "images/b.jpg\nimages/c.jpg"}
    text = "train: train.txt\nval: val.txt\ntest: ../test/images\nnames: [a]"
    write(tmp_path, lists | {"data.yaml": text} | {f"images/{n}.jpg": None for n in "abc"})
    write(tmp_path, {f"labels/{n}.txt": "0 .5 .5 .2 .2" for n in "abc"})
    kinds = ["missing_split", "shared_images"]
    data = load_with_problems(tmp_path / "data.yaml", kinds, split="all")
    assert data.ids.tolist() == ["a", "b", "c"]


def test_the_split_all_never_passes_over_a_damaged_split(tmp_path):
    SHAPES.save(tmp_path / "train.json")
    write(tmp_path, {"val.json": '{"images": [{'})
    with pytest.raises(ef.DataError, match="val.json"):
        ef.load_dataset(tmp_path, split="all")
