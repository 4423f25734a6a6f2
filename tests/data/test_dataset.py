import pickle

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import coco_file, encoded, labelled, noise, refused_as_argument

PIXELS = noise(20, 30)


def test_images_may_be_paths_bytes_or_arrays(tmp_path):
    png = encoded(PIXELS, "PNG")
    (tmp_path / "a.png").write_bytes(png)
    rgba = np.dstack([PIXELS, PIXELS[..., 0]])
    data = ef.Dataset.from_arrays([tmp_path / "a.png", png, PIXELS, rgba], labels=list("babb"))
    assert all(np.array_equal(sample.image, PIXELS) for sample in data)
    assert data.paths == (str(tmp_path / "a.png"), None, None, None)
    assert (data.classes, data.objects.labels.tolist()) == (("a", "b"), [1, 0, 1, 1])
    assert data.ids.tolist() == [0, 1, 2, 3]
    assert data.sizes.tolist() == [[20, 30]] * 4
    assert data.objects.boxes.tolist() == [[0, 0, 30, 20]] * 4
    assert data.objects.area.tolist() == [600] * 4
    assert data[1].boxes.tolist() == [[0, 0, 30, 20]]


def test_labels_strategies_and_fingerprint_read_no_image():
    data = ef.Dataset.from_arrays(["missing-1.jpg", "missing-2.jpg"], labels=[0, 2])
    assert data.classes == ("0", "1", "2")
    assert data.objects.labels.tolist() == [0, 2]
    assert len(ef.RepeatFactor(data).plan(1)) == 2
    assert len(data.fingerprint) == 32
    with pytest.raises(ef.DataError, match="missing-1.jpg"):
        _ = data.sizes


def test_masks_give_boxes_and_areas():
    masks = np.zeros((2, 20, 30), np.uint8)
    masks[0, 2:5, 10:20], masks[1, 0, 0] = 255, 1
    data = ef.Dataset.from_arrays([PIXELS] * 2, labels=[[0, 1], [0]], masks=[masks, None])
    assert data[0].boxes.tolist() == [[10, 2, 20, 5], [0, 0, 1, 1]]
    assert data[0].area.tolist() == [30, 1]
    assert np.array_equal(data[0].masks, masks > 0)
    assert data[1].has_mask.tolist() == [False]
    assert not data[1].masks.any()


def test_bad_boxes_are_mended_or_dropped_with_their_labels():
    boxes = [[1, 1, 1, 5], [9, 8, 3, 2], [np.nan, 0, 1, 1], [40, 0, 50, 5], [25, 0, 35, 5]]
    with pytest.warns(ef.EvenfeedWarning, match="1 swapped_corners"):
        data = ef.Dataset.from_arrays([PIXELS], labels=[[0, 1, 2, 3, 4]], boxes=[boxes])
    assert data[0].boxes.tolist() == [[3, 2, 9, 8], [25, 0, 35, 5]]
    assert data[0].labels.tolist() == [1, 4]
    assert {problem.where: problem.kind for problem in data.problems} == {
        "object 0 of item 0": "empty_box",
        "object 1 of item 0": "swapped_corners",
        "object 2 of item 0": "invalid_box",
        "object 3 of item 0": "box_outside_image",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": "a.jpg"}, "images must be a list"),
        ({"images": [3]}, r"images\[0\] must be a path"),
        ({"images": [PIXELS / 255]}, r"images\[0\] must be uint8 .* got float64"),
        ({"images": [PIXELS.transpose(2, 0, 1)]}, r"got uint8 \[3, 20, 30\]"),
        ({"labels": [0, 1]}, "labels has 2 entries, but there are 1 images"),
        ({"labels": [-1]}, r"labels\[0\] holds -1"),
        ({"labels": np.array([[False, True, False]])}, "look multi-hot"),
        ({"labels": [0.5]}, r"labels\[0\] holds 0.5"),
        ({"labels": [10**9]}, "from 0 to 1048575"),
        ({"labels": ["c"], "classes": ["a", "b"]}, r"holds 'c'.*\('a', 'b'\)"),
        ({"labels": [2], "classes": ["a", "b"]}, "from 0 to 1"),
        ({"classes": ["a", "a"]}, "classes lists 'a' twice"),
        ({"boxes": [[[1, 2, 3]]]}, r"boxes\[0\] must have the shape \[1, 4\]"),
        ({"boxes": [[]]}, r"boxes\[0\] must have the shape \[1, 4\]"),
        ({"boxes": [[[1, 2, 3, 4], [1]]]}, r"boxes\[0\] must be an array"),
        ({"masks": [np.ones((1, 5, 5))]}, r"masks\[0\] must have the shape \[1, 20, 30\]"),
        ({"labels": [[]], "masks": [np.ones((1, 20, 30))]}, r"masks\[0\] must have the shape \[0,"),
    ],
)
def test_from_arrays_names_a_bad_argument(arguments, message):
    with refused_as_argument(message):
        ef.Dataset.from_arrays(**{"images": [PIXELS], "labels": [0]} | arguments)


def test_indexing(small):
    assert small[-1].id == small[np.int32(20)].id == 20
    with pytest.raises(IndexError, match="Item 21 is outside a dataset of 21"):
        small[21]
    with pytest.raises(TypeError, match="one item number"):
        small[1:3]


@pytest.mark.parametrize("copied", [False, True])
def test_a_dataset_cannot_be_changed(copied):
    data = ef.Dataset.from_arrays([PIXELS], labels=[0], boxes=[[[1, 2, 3, 4]]])
    if copied:
        data = pickle.loads(pickle.dumps(data))
    for array in (data.ids, data.sizes, data.class_ids, data.objects.boxes, data[0].labels):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 5
    data[0].image[:] = 0
    assert np.array_equal(data[0].image, noise(20, 30))


def test_concat_merges_classes_by_name(load):
    first = load(coco_file())
    second = ef.Dataset.from_arrays([PIXELS, PIXELS], labels=["dog", "bird"])
    both = ef.concat([first, second])
    assert both.classes == ("animal", "cat", "dog", "bird")
    assert both.class_ids.tolist() == [0, 3, 7, 8]
    assert both.sources.tolist() == [0, 0, 0, 1, 1]
    assert both.ids.tolist() == [30, 10, 20, 0, 1]
    for joined, (part, item) in zip(
        both, [(first, n) for n in range(3)] + [(second, n) for n in range(2)], strict=True
    ):
        alone = part[item]
        assert [both.classes[n] for n in joined.labels] == [part.classes[n] for n in alone.labels]
        assert np.array_equal(joined.image, alone.image)
        assert np.array_equal(joined.boxes, alone.boxes)
        assert np.array_equal(joined.is_crowd, alone.is_crowd)
    assert np.array_equal(both[0].masks, first[0].masks)
    assert ef.concat([first]).fingerprint == first.fingerprint
    assert len(ef.concat([labelled([]), first, labelled([])])[2].image) == 32


@pytest.mark.parametrize("datasets", [[], ["path"], None])
def test_concat_names_a_bad_argument(datasets):
    with pytest.raises(ef.EvenfeedError, match="datasets"):
        ef.concat(datasets)


def test_labels_count_objects_but_not_crowds(load):
    labels = ef.Labels(load(coco_file()))
    assert labels.classes == ("animal", "cat", "dog")
    assert labels.counts.toarray().tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    labels = ef.Labels(labelled([["a", "a", "b"], [], ["a"]]))
    assert (labels.item_counts.tolist(), labels.instance_counts.tolist()) == ([2, 1], [3, 1])
    assert ef.Labels(labels, ignore="b").counts.toarray().tolist() == [[2, 0], [0, 0], [1, 0]]
    with pytest.raises(ValueError, match="ignore must be one of"):
        ef.Labels(labels, ignore="z")
