"""LabelMe folders."""

import pickle

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import load_with_problems, noise
from tests.exports import write
from tests.imports import as_base64, labelme_file, shape

TRIANGLE = [[30, 10], [50, 10], [50, 30]]


def folder(root, *shapes, **more):
    return write(root, {"a.json": labelme_file(*shapes, **more), "a.jpg": None})


def test_each_shape_with_an_area_is_an_object(tmp_path):
    painted = np.eye(3, dtype=np.uint8)
    shapes = (
        shape(points=[[14, 6], [4, 18]]),
        shape("polygon", TRIANGLE),
        shape("circle", [[20, 20], [26, 28]]),
        shape("mask", [[5.7, 30], [7, 32]], mask=as_base64(painted)),
    )
    sample = ef.load_dataset(folder(tmp_path, *shapes))[0]
    expected = [[4, 6, 14, 18], [30, 10, 50, 30], [10, 10, 30, 30], [5, 30, 8, 33]]
    assert sample.boxes.tolist() == expected
    assert sample.has_mask.tolist() == [False, True, True, True]
    assert sample.masks[2].sum() == pytest.approx(np.pi * 100, rel=0.02)
    assert np.argwhere(sample.masks[3]).tolist() == [[30, 5], [31, 6], [32, 7]]


def test_shapes_of_one_label_and_group_are_one_object(tmp_path):
    square, dot = [[0, 0], [4, 0], [4, 4], [0, 4]], as_base64(np.ones((2, 2), np.uint8))
    shapes = (
        shape("polygon", square, group_id=1),
        shape("polygon", TRIANGLE, "dog", group_id=1),
        shape("polygon", np.add(square, 10).tolist(), group_id=1),
        shape("polygon", square, group_id=2),
        shape("mask", [[59, -1], [60, 0]], mask=dot, group_id=2),
    )
    sample = ef.load_dataset(folder(tmp_path, *shapes))[0]
    assert sample.boxes.tolist() == [[0, 0, 14, 14], [30, 10, 50, 30], [0, 0, 60, 4]]
    assert sample.masks.sum(axis=(1, 2))[::2].tolist() == [32, 17]


def square(low, high, label="cat"):
    return shape("polygon", [[low, low], [high, low], [high, high], [low, high]], label)


@pytest.mark.parametrize("kind", ["polygon", "rectangle", "mask"])
def test_the_background_cuts_a_hole_in_the_shapes_before_it(tmp_path, kind):
    pixels = as_base64(np.ones((10, 10), np.uint8))
    hole = shape(kind, [[10, 10], [20, 20]], "_background_", mask=pixels)
    hole = square(10, 20, "_background_") if kind == "polygon" else hole
    shapes = square(0, 30), square(15, 20), square(32, 36), hole, square(12, 16, "dog")
    data = load_with_problems(folder(tmp_path, *shapes), ["empty_box"])
    ring = np.zeros((40, 60), np.uint8)
    ring[:30, :30], ring[10:20, 10:20] = 1, 0
    assert data.classes == ("cat", "dog")
    assert np.array_equal(data[0].masks[0], ring)
    assert data[0].masks[1:].sum(axis=(1, 2)).tolist() == [16, 16]


def test_a_hole_at_the_edge_shrinks_the_box_and_is_no_class_of_another_split(tmp_path):
    hole = shape(points=[[20, 0], [40, 40]], label="_background_")
    folder(tmp_path / "val", square(0, 30))
    root = folder(tmp_path / "train", square(0, 30), hole).parent
    assert ef.load_dataset(root, split="train")[0].boxes.tolist() == [[0, 0, 20, 30]]
    assert ef.load_dataset(root, split="val").classes == ("cat",)


def test_what_is_left_out_is_reported(tmp_path):
    shapes = shape(), shape("point", [[1, 1]]), shape("polygon")
    write(folder(tmp_path, *shapes, flags={"night": True}), {"b.jpg": None, "notes.json": "[]"})
    kinds = ["unread_shape", "invalid_box", "unread_field", "other_file"]
    data = load_with_problems(tmp_path, [*kinds, "missing_annotations"])
    assert (len(data), len(data.objects), data.classes) == (1, 1, ("cat",))


def test_flags_alone_are_the_classes_of_whole_images(tmp_path):
    data = load_with_problems(
        folder(tmp_path, flags={"day": False, "night": True}), ["image_labels"]
    )
    assert (data.classes, data.objects.boxes.tolist()) == (("night",), [[0, 0, 60, 40]])


def test_the_embedded_image_stands_in_for_a_missing_file(tmp_path):
    inside = labelme_file(shape(), image="C:\\photos\\b.png", imageData=as_base64(noise(40, 60, 1)))
    data = ef.load_dataset(write(folder(tmp_path, shape()), {"b.json": inside}))
    assert list(data.paths) == [f"{tmp_path}/a.jpg", None]
    assert np.array_equal(pickle.loads(pickle.dumps(data))[1].image, noise(40, 60, 1))


def test_a_renamed_pair_wins_over_a_stale_image_path(tmp_path):
    files = {"a.json": labelme_file(image="b.jpg"), "b.json": labelme_file(shape(), image="c.jpg")}
    data = ef.load_dataset(write(tmp_path, files | {"a.png": None, "b.jpg": None}))
    assert list(data.paths) == [f"{tmp_path}/a.png", f"{tmp_path}/b.jpg"]


def test_an_image_path_may_lead_to_another_folder_of_the_dataset(tmp_path):
    files = {"json/a.json": labelme_file(shape(), image="..\\raw\\a.jpg"), "raw/a.jpg": None}
    assert list(ef.load_dataset(write(tmp_path, files)).paths) == [f"{tmp_path}/raw/a.jpg"]


def test_all_splits_have_the_same_classes(tmp_path):
    folder(tmp_path / "train", shape(label="ant"))
    data = ef.load_dataset(folder(tmp_path / "val", shape()).parent, split="val")
    assert (data.classes, data.objects.labels.tolist()) == (("ant", "cat"), [1])


def test_real_folders(shared):
    lego = ef.load_dataset(shared / "boxes/labelme_lego")
    assert [sample.masks.any(axis=(1, 2)).tolist() for sample in lego] == [[True]] * 5
    drawn = load_with_problems(shared / "boxes/labelme_primitives", ["unread_shape"] * 3)
    assert (drawn.classes, len(drawn.objects)) == (("circle", "octagon", "polygon", "rectangle"), 5)


def test_a_stale_path_to_another_files_image_is_not_followed_in_silence(tmp_path):
    own = noise(40, 60, seed=5)
    files = {name: labelme_file(shape()) for name in ("a.json", "c.json")}
    files |= {"b.json": labelme_file(shape(), imageData=as_base64(own)), "a.jpg": None}
    data = load_with_problems(write(tmp_path, files), ["duplicate_id"])
    assert np.array_equal(data[1].image, own)
    assert data.problems[0].file.endswith("c.json")


def test_flags_stay_with_their_images_beside_an_ignored_region(tmp_path):
    second = labelme_file(shape(label="__ignore__"), image="b.jpg", flags={"cat": True})
    write(folder(tmp_path, flags={"dog": True}), {"b.json": second, "b.jpg": None})
    first, other = load_with_problems(tmp_path, ["image_labels"])
    assert (first.labels.tolist(), first.is_crowd.tolist()) == ([1], [False])
    assert other.labels[~other.is_crowd].tolist() == [0]
