"""Label Studio's uploads, tasks with several images or annotations, and brush masks."""

import json
from itertools import groupby

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import load_with_problems
from tests.exports import write
from tests.imports import studio_result, studio_task


def box(label, **fields):
    value = {"x": 50, "y": 25, "width": 20, "height": 10, "rectanglelabels": [label]}
    return studio_result("rectanglelabels", **value) | fields


def export(root, tasks, *images):
    return write(root, {"project.json": json.dumps(tasks)} | dict.fromkeys(images))


def contents(data):
    names = [path.rpartition("/")[2] for path in data.paths]
    return {n: [data.classes[c] for c in s.labels] for n, s in zip(names, data, strict=True)}


UPLOADS = ["0a1b2c3d-cat.jpg", "99ffeedd-my_dog_1.jpg"]


@pytest.mark.parametrize("names", [UPLOADS, ["cat.jpg", "my dog (1).jpg"]])
def test_uploads_are_found_under_either_name(tmp_path, names):
    tasks = [studio_task(box("pet"), image=f"/data/upload/3/{name}") for name in UPLOADS]
    export(tmp_path, tasks, *(f"images/{name}" for name in names))
    for data in ef.load_dataset(tmp_path), ef.load_dataset(tmp_path, images=tmp_path / "images"):
        assert list(data.paths) == [f"{tmp_path}/images/{name}" for name in names]
        assert data.ids.tolist() == [name[:-4] for name in UPLOADS]


def test_two_uploads_of_one_name_do_not_become_one_image(tmp_path):
    tasks = [studio_task(box("pet"), image=f"/data/upload/3/{c * 8}-cat.jpg") for c in "ab"]
    data = ef.load_dataset(export(tmp_path, tasks, "images/cat.jpg"))
    with pytest.raises(ef.DataError, match=r"aaaaaaaa-cat\.jpg"):
        _ = data[0].image


@pytest.mark.parametrize(
    ("data", "first", "second"),
    [
        ({"x": "a.jpg", "y": "b.jpg"}, {"to_name": "x"}, {"to_name": "y"}),
        ({"image2": "b.jpg", "image1": "a.jpg"}, {"to_name": "img-1"}, {"to_name": "img-2"}),
        ({"left": "a.jpg", "right": "b.jpg"}, {"to_name": "imgLeft"}, {"to_name": "img_right"}),
        ({"pages": ["a.jpg", "b.jpg"]}, {"item_index": 0}, {"item_index": 1}),
    ],
)
def test_each_image_of_a_task_gets_its_own_boxes(tmp_path, data, first, second):
    task = studio_task(box("dog", **second), box("cat", **first), box("cow", **second))
    found = ef.load_dataset(export(tmp_path, [task | {"data": data}], "a.jpg", "b.jpg"))
    assert contents(found) == {"a.jpg": ["cat"], "b.jpg": ["dog", "cow"]}


def test_an_image_that_is_only_shown_is_no_background(tmp_path):
    task = studio_task(box("cat", to_name="img")) | {"data": {"hint": "b.jpg", "image": "a.jpg"}}
    assert contents(ef.load_dataset(export(tmp_path, [task], "a.jpg", "b.jpg"))) == {
        "a.jpg": ["cat"]
    }


def test_images_that_cannot_be_told_apart_are_refused_until_renamed(tmp_path):
    task = studio_task(box("cat", to_name="view")) | {"data": {"rgb": "a.jpg", "ir": "b.jpg"}}
    with pytest.raises(ef.DataError, match=r"task 1 .*Rename that key .* to 'view'"):
        ef.load_dataset(export(tmp_path, [task], "a.jpg", "b.jpg"))
    task["data"] = {"rgb": "a.jpg", "view": "b.jpg"}
    assert contents(ef.load_dataset(export(tmp_path, [task]))) == {"b.jpg": ["cat"]}


def test_the_ground_truth_wins_over_a_later_annotation(tmp_path):
    annotations = [{"result": [box(name)], "ground_truth": False} for name in ("cat", "dog")]
    task = studio_task() | {"annotations": annotations}
    last = load_with_problems(export(tmp_path, [task], "a.jpg"), ["several_annotations"])
    assert last.classes == ("dog",)
    annotations[0]["ground_truth"] = True
    assert ef.load_dataset(export(tmp_path, [task])).classes == ("cat",)


def packed(alpha):
    """Long runs repeat one value, and short ones list theirs."""
    values = np.repeat(alpha.ravel(), 4).tolist()
    bits = f"{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for value, run in groupby(values):
        count, byte = len([*run]), f"{value:08b}"
        bits += f"111{count - 1:016b}{byte}" if count > 8 else f"000{count - 1:03b}{byte * count}"
    bits += "0" * (-len(bits) % 8)
    return [int(bits[at : at + 8], 2) for at in range(0, len(bits), 8)]


def test_a_brush_mask_is_an_object(tmp_path):
    alpha = np.zeros((40, 60), np.uint8)
    alpha[5:20, 10:30], alpha[30, 40], alpha[31, 40] = 255, 200, 30
    results = [
        studio_result("brushlabels", format="rle", rle=rle, brushlabels=["cat"])
        for rle in (packed(alpha), packed(alpha)[:-9], packed(alpha[1:]), [300])
    ]
    root = export(tmp_path, [studio_task(*results)], "a.jpg")
    sample = load_with_problems(root, ["invalid_box"] * 3)[0]
    assert np.array_equal(sample.masks, [alpha > 127])
    assert sample.boxes.tolist() == [[10, 5, 41, 31]]


def test_a_project_of_only_points_is_refused(tmp_path):
    task = studio_task(studio_result("keypointlabels", x=1, y=1))
    with pytest.raises(ef.DataError, match="only shapes that are not read.*keypointlabels"):
        ef.load_dataset(export(tmp_path, [task], "a.jpg"))


def test_saving_turned_and_upright_boxes_as_yolo_names_the_task(tmp_path):
    box = {"x": 30, "y": 30, "width": 20, "height": 20, "rectanglelabels": ["cat"]}
    task = studio_task(*(studio_result("rectanglelabels", **box, rotation=r) for r in (0, 30)))
    data = ef.load_dataset(write(tmp_path / "a", {"a.json": json.dumps([task]), "a.jpg": None}))
    with pytest.raises(ValueError, match="task='obb'"):
        data.save(tmp_path / "b/data.yaml")
    data.save(tmp_path / "b/data.yaml", task="obb")
    saved = ef.load_dataset(tmp_path / "b")[0].boxes
    assert saved == pytest.approx(data[0].boxes, abs=1e-4)
