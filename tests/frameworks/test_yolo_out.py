"""Ultralytics' own checker and trainer, on what `save` and `export` write."""

import json
import warnings

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import noise, run_python, shapes_dataset
from tests.exports import write

pytestmark = pytest.mark.framework

# It gets a process of its own, because training changes torch's settings.
TRAINING = """
import json
from ultralytics import YOLO

model, folder = YOLO("yolo11n.yaml"), {folder!r}
brief = dict(epochs=1, imgsz=64, plots=False, amp=False, workers=0)
model.train(data=folder + "/parts/data.yaml", project=folder, device="cpu", **brief)
train, val = model.trainer.train_loader.dataset, model.trainer.test_loader.dataset
objects = sum(len(each["cls"]) for each in train.labels)
print(json.dumps([[*model.names.values()], objects, len(val), model.trainer.loss.item()]))
"""


@pytest.fixture(autouse=True)
def fonts():
    from ultralytics.utils import USER_CONFIG_DIR

    for name in "Arial.ttf", "Arial.Unicode.ttf":  # or it would download them
        (USER_CONFIG_DIR / name).touch()


def assert_ultralytics_agrees(data, folder, task):
    """It finds nothing wrong, and reads the boxes that we read."""
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset, load_dataset_cache_file

    with warnings.catch_warnings(action="ignore"):
        data.save(folder / "val.yaml")
        ours = ef.load_dataset(folder / "val.yaml")
    config = check_det_dataset(str(folder / "val.yaml"), autodownload=False)
    assert (config["task"], tuple(config["names"].values())) == (task, data.classes)
    theirs = YOLODataset(config["val"], data=config, task=task, augment=False).labels
    assert load_dataset_cache_file(folder / "labels/val.cache")["msgs"] == []
    assert len(ours.objects) == np.count_nonzero(~data.objects.is_crowd)
    by_file = {each["im_file"]: each for each in theirs}
    assert len(by_file) == len(data)
    for path, size, sample in zip(ours.paths, ours.sizes, ours, strict=True):
        found = by_file[path]
        centre, half = found["bboxes"][:, :2], found["bboxes"][:, 2:] / 2
        boxes = np.hstack([centre - half, centre + half]).clip(0, 1) * np.tile(size[::-1], 2)
        assert (found["shape"], found["cls"].ravel().tolist()) == (tuple(size), [*sample.labels])
        np.testing.assert_allclose(boxes, sample.boxes, rtol=0, atol=0.01)


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_each_task_passes_its_checker(tmp_path, task):
    data = shapes_dataset(with_masks=task == "segment")
    if task == "pose":
        arrays = {"boxes": [[[-5, 2, 20, 30]]], "keypoints": [[[[4, 5, 2], [-9, 5, 2]]]]}
        data = ef.Dataset.from_arrays([noise(40, 60)], labels=[["no"]], flip_order=[1, 0], **arrays)
    if task == "obb":
        files = {"a.jpg": None, "a.txt": "0 .1 -.1 .3 .1 .1 .3 -.1 .1", "classes.txt": "007"}
        with pytest.warns(ef.EvenfeedWarning, match="clipped_box"):
            data = ef.load_dataset(write(tmp_path / "in", files))
    assert_ultralytics_agrees(data, tmp_path / "out", task)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("coco/tiny50", "segment"),
        ("coco/annotations/person_keypoints_val2017.json", "pose"),
        ("obb/solar", "obb"),
        ("exports/labelstudio_yolo", "detect"),
        ("tfrecord/coco_masks", "segment"),
    ],
)
def test_real_data_passes_its_checker(shared, tmp_path, name, task):
    with warnings.catch_warnings(action="ignore"):
        data = ef.load_dataset(shared / name, split="all")
    assert_ultralytics_agrees(data, tmp_path, task)


def test_it_trains_on_two_tools_exports_merged_and_split(shared, result, tmp_path):
    inputs = shared / "exports/cvat_voc", shared / "boxes/labelme_lego"
    options = "--to", "yolo", "--task", "detect", "--copy"
    assert result("export", *inputs, "-o", "merged", *options)["parts"]["train"] == 23
    parts = result("split", "merged", "--split", "train", "--similar", "-o", "parts")["parts"]
    train, val = (ef.load_dataset("parts", split=name) for name in parts)
    groups = ef.find_duplicates(ef.concat([train, val]), similar=True)
    assert set(groups[: len(train)]).isdisjoint(groups[len(train) :])
    assert len(set(groups)) < 23

    done = run_python(TRAINING.format(folder=str(tmp_path)))
    assert done.returncode == 0, done.stderr
    names, objects, images, loss = json.loads(done.stdout.splitlines()[-1])
    assert (tuple(names), objects, images) == (train.classes, len(train.objects), len(val))
    assert 0 < loss < float("inf")
