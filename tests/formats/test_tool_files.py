"""CVAT's XML, Label Studio's JSON and KITTI's labels."""

import json

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import load_with_problems
from tests.exports import write
from tests.imports import KITTI_ROW, cvat_file, studio_result, studio_task


def test_cvats_shapes(tmp_path):
    shapes = (
        '<box label="cat" xtl="4" ytl="6" xbr="14.5" ybr="18"/>'
        '<box label="cat" xtl="10" ytl="15" xbr="30" ybr="25" rotation="90"/>'
        '<polygon label="dog" points="30,10;50,10;50,30"/>'
        '<ellipse label="dog" cx="20" cy="20" rx="8" ry="4" rotation="90"/>'
        '<mask label="dog" rle="1, 2, 2, 1" left="7" top="3" width="3" height="2"/>'
        '<polyline label="dog" points="0,0;5,5"/>'
    )
    write(tmp_path, {"annotations.xml": cvat_file(shapes), "images/a.jpg": None})
    data = load_with_problems(tmp_path, ["unread_shape"])
    assert data.classes == ("dog", "cat")
    expected = [
        [4, 6, 14.5, 18],
        [15, 10, 25, 30],
        [30, 10, 50, 30],
        [16, 12, 24, 28],
        [8, 3, 10, 5],
    ]
    assert sorted(data[0].boxes.tolist()) == sorted(expected)
    assert np.argwhere(data[0].masks[4]).tolist() == [[3, 8], [3, 9], [4, 9]]


def test_label_studios_results(tmp_path):
    box = {"x": 50, "y": 25, "width": 20, "height": 10}
    task = studio_task(
        studio_result("rectanglelabels", **box, rectanglelabels=["cat"]),
        studio_result("rectanglelabels", **box, rotation=90, rectanglelabels=["cat"]),
        studio_result("polygon", "p", points=[[0, 0], [50, 0], [50, 50]]),
        studio_result("labels", "p", labels=["dog"]),
        studio_result("keypointlabels", x=1, y=1),
        image="/data/local-files/?d=photos/my%20cat.jpg",
    )
    tasks = json.dumps([task, {"data": {"image": "b.jpg"}, "annotations": []}])
    write(tmp_path, {"project-1.json": tasks, "images/my cat.jpg": None})
    data = load_with_problems(tmp_path, ["unread_shape", "missing_annotations"])
    assert (data.ids.tolist(), data[0].image.shape) == (["my cat"], (40, 60, 3))
    assert data[0].boxes.tolist() == [[30, 10, 42, 14], [26, 10, 30, 22], [0, 0, 30, 20]]
    assert [data.classes[label] for label in data[0].labels] == ["cat", "cat", "dog"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.xml", cvat_file('<tag label="cat"/>')),
        ("a.json", json.dumps([studio_task(studio_result("choices", choices=["cat"]))])),
    ],
)
def test_tags_alone_are_the_classes_of_whole_images(tmp_path, name, text):
    data = load_with_problems(write(tmp_path, {name: text, "a.jpg": None}) / name, ["image_labels"])
    assert (data.classes[data[0].labels[0]], data[0].boxes.tolist()) == ("cat", [[0, 0, 60, 40]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", "<annotations><track/></annotations>", "CVAT's .* 'CVAT for images 1.1'"),
        ("a.json", '[{"image": "a.jpg", "lead_time": 2}]', "Label Studio's JSON-MIN.* as JSON"),
    ],
)
def test_an_export_that_is_not_read_names_the_one_to_choose(tmp_path, name, text, message):
    with pytest.raises(ef.DataError, match=message):
        ef.load_dataset(write(tmp_path, {name: text}))


def test_kitti(tmp_path):
    rows = KITTI_ROW.format("Car", "4.5 6 14 18") + KITTI_ROW.format("DontCare", "1 1 5 5")
    files = {
        "training/label_2/000007.txt": rows,
        "training/calib/000007.txt": f"P0:{' 7.2e+02' * 12}\nR0_rect:{' 1.0' * 9}\n",
        **{
            f"{n}/000007.png": None
            for n in ("training/image_2", "training/image_3", "testing/image_2")
        },
    }
    data = ef.load_dataset(write(tmp_path, files), split="train")
    assert (data.ids.tolist(), data.classes) == ([7], ("Car",))
    assert data[0].boxes.tolist() == [[4.5, 6, 14, 18], [1, 1, 5, 5]]
    assert data.paths[0].endswith("training/image_2/000007.png")


def test_cvats_grouped_boxes_stay_apart_and_grouped_polygons_are_one_object(tmp_path):
    shapes = "".join(
        f'<box label="cat" xtl="{x}" ytl="1" xbr="{x + 5}" ybr="5" group_id="1"/>'
        f'<polygon label="dog" points="{x},10;{x + 5},10;{x},20" group_id="2"/>'
        for x in (0, 40)
    )
    data = ef.load_dataset(write(tmp_path, {"a.xml": cvat_file(shapes), "a.jpg": None}))
    assert data[0].boxes.tolist() == [[0, 1, 5, 5], [0, 10, 45, 20], [40, 1, 45, 5]]


def test_cvats_tasks_number_their_classes_as_the_training_split_does(tmp_path):
    box = '<box label="{}" xtl="4" ytl="6" xbr="14" ybr="18"/>'
    swapped = cvat_file(box.format("cat")).replace("<name>dog", "<name>ant")
    write(tmp_path, {"train.xml": cvat_file(box.format("cat")), "test.xml": swapped, "a.jpg": None})
    for split in "train", "test":
        data = ef.load_dataset(tmp_path, split=split)
        assert (data.classes, data.objects.labels.tolist()) == (("dog", "cat", "ant"), [1])


def test_the_subsets_of_a_cvat_project_are_splits(tmp_path):
    images = "".join(
        f'<image name="a.jpg" subset="{subset}" width="60" height="40">'
        f'<box label="{label}" xtl="4" ytl="6" xbr="14" ybr="18"/></image>'
        for subset, label in (("Train", "dog"), ("Validation", "cat"))
    )
    files = dict.fromkeys(["images/Train/a.jpg", "images/Validation/a.jpg"])
    write(tmp_path, files | {"annotations.xml": f"<annotations>{images}</annotations>"})
    data = ef.load_dataset(tmp_path, split="val")
    assert (data.classes, data.objects.labels.tolist()) == (("cat", "dog"), [0])
    assert data.paths == (f"{tmp_path}/images/Validation/a.jpg",)
