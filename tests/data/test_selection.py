import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import coco_file, labelled, refused_as_argument, shapes_dataset, write_coco

SHAPES = shapes_dataset(6)


def assert_same_item(found, expected):
    assert found.id == expected.id
    for field in ("image", "boxes", "labels", "area", "is_crowd", "masks"):
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))


@pytest.fixture
def data(tmp_path):
    return ef.load_dataset(write_coco(tmp_path, coco_file()))


@given(st.lists(st.integers(-6, 5), max_size=9))
def test_a_subset_holds_the_items_asked_for(indices):
    part = pickle.loads(pickle.dumps(SHAPES.subset(indices)))
    assert part.classes == SHAPES.classes
    for sample, index in zip(part, indices, strict=True):
        assert_same_item(sample, SHAPES[index])
    for sample, index in zip(part.subset(slice(None, None, -1)), indices[::-1], strict=True):
        assert_same_item(sample, SHAPES[index])


def test_a_subset_takes_flags_ranges_and_arrays(data):
    for indices in ([True, False, True], range(0, 3, 2), np.array([0, 2], np.uint8), iter([0, 2])):
        assert data.subset(indices).ids.tolist() == [30, 20]
    assert data.subset([2, 0]).paths == (data.paths[2], data.paths[0])
    assert data.subset(range(3)).fingerprint == data.fingerprint != data.subset([0]).fingerprint
    assert ef.concat([data, data]).subset([4, 0]).sources.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([3], "holds 3, outside a dataset of 3"),
        ([-4], "holds -4"),
        ([True], "1 flags, but there are 3"),
        ([0.5], "must be item numbers"),
        (["a"], "use select"),
        ([[0], [1, 2]], "must be item numbers"),
        (2, "must be item numbers"),
        (slice(0.8 * 3), "indices is slice.* must be integers"),
    ],
)
def test_bad_indices_are_refused(data, indices, message):
    with refused_as_argument(message):
        data.subset(indices)


def test_select_follows_another_datasets_order(data):
    other = data.subset([2, 0, 1])
    assert data.select(other.ids).fingerprint == other.fingerprint
    assert data.select(["010", 30.0, np.int64(20)]).ids.tolist() == [10, 30, 20]
    with refused_as_argument(r"No item of .*annotations.json has the id 11"):
        data.select([10, 11])
    with refused_as_argument("Several items .* have the id 10"):
        ef.concat([data, data]).select([10])
    with refused_as_argument("has the id True.* use subset"):
        SHAPES.select(SHAPES.ids < 3)


def test_remap_renames_merges_and_drops():
    data = labelled([["bus", "kite", "car"], ["kite"], ["dog", "car"]])
    new = data.remap({"car": "vehicle", "bus": "vehicle", "kite": None})
    assert new.classes == ("vehicle", "dog")
    assert new.class_ids.tolist() == [0, 2]
    assert [sample.labels.tolist() for sample in new] == [[0, 0], [], [1, 0]]
    assert data.remap({"bus": "dog"}).classes == ("car", "dog", "kite")
    assert data.remap({"bus": "dog"}).class_ids.tolist() == [1, 2, 3]
    assert data.remap({"bus": "car", "car": "bus"}).classes == ("car", "bus", "dog", "kite")
    assert data.remap({}).fingerprint == data.fingerprint
    assert data.remap(dict.fromkeys(data.classes)).classes == ()


def test_remap_keeps_each_objects_fields_together():
    for sample, whole in zip(SHAPES.remap({"r": None}), SHAPES, strict=True):
        kept = whole.labels != 0
        np.testing.assert_array_equal(sample.labels, whole.labels[kept] - 1)
        np.testing.assert_array_equal(sample.boxes, whole.boxes[kept])
        np.testing.assert_array_equal(sample.masks, whole.masks[kept])


def test_a_bad_mapping_is_refused(data):
    with refused_as_argument("'Cat', which is not one of the classes"):
        data.remap({"Cat": "pet"})
    with refused_as_argument(r"mapping\['cat'\] must be a class name"):
        data.remap({"cat": 1})
    with refused_as_argument("must be a dict"):
        data.remap(["cat"])


def test_joining_in_a_loop_builds_no_nest():
    parts = [
        ef.Dataset.from_arrays(
            [np.full((2, 2, 3), n % 256, np.uint8)], label_maps=[np.eye(2, dtype=int)]
        )
        for n in range(400)
    ]
    whole = parts[0]
    for part in parts[1:]:
        whole = ef.concat([whole.subset(slice(None)), part])
    whole = pickle.loads(pickle.dumps(whole))
    assert [sample.image[0, 0, 0] for sample in whole] == [n % 256 for n in range(400)]
    assert whole[0].label_map.tolist() == whole[-1].label_map.tolist() == [[1, 0], [0, 1]]
