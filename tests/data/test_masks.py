import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as codec
from pycocotools.coco import COCO

import evenfeed as ef
from evenfeed.data.masks import shapes, store
from evenfeed.data.masks.coco import encode_mask, parse_segmentation
from evenfeed.data.masks.patches import Patch
from tests.builders import coco_file, noise

pytestmark = pytest.mark.kernel

SQUARE = [2, 2, 6, 2, 6, 6, 2, 6]


def draw(segmentation, size=(8, 10)):
    text = segmentation if isinstance(segmentation, bytes) else json.dumps(segmentation).encode()
    shape, _ = parse_segmentation(text, "Object 0 of a.jpg")
    patch, mask = shapes.draw(shape, size, "Object 0 of a.jpg"), np.zeros(size, np.uint8)
    mask[patch.window] = patch.pixels
    assert patch.box == Patch.around(mask).box
    return mask


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "name",
    [
        "coco/annotations/instances_train2017.json",
        "instances/panopticapi/panoptic_coco_detection_format.json",
    ],
)
def test_real_masks_equal_pycocotools(shared, name):
    theirs = COCO(shared / name)
    for sample in ef.load_dataset(shared / name):
        expected = [theirs.annToMask(record) for record in theirs.imgToAnns[sample.id]]
        assert np.array_equal(sample.masks, expected)


@given(arrays(bool, st.tuples(st.integers(1, 60), st.integers(1, 60))))
def test_compressed_runs_round_trip(mask):
    assert np.array_equal(draw(encode_mask(mask), mask.shape), mask)


# Tenths and halves lie on the ties of COCO's rounding.
coordinates = st.floats(-64, 65) | st.integers(-50, 450).map(lambda n: n / 10)
polygons = st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@settings(max_examples=1000)
@given(
    st.lists(polygons, min_size=1, max_size=3), st.tuples(st.integers(1, 40), st.integers(1, 40))
)
def test_any_polygons_equal_pycocotools(corners, size):
    parts = [np.ravel(part).tolist() for part in corners]
    expected = codec.decode(codec.merge(codec.frPyObjects(parts, *size)))
    assert np.array_equal(draw(parts, size), expected)


def test_listed_runs_go_down_the_columns():
    assert draw({"size": [2, 3], "counts": [1, 2, 3]}, (2, 3)).tolist() == [[0, 1, 0], [1, 0, 0]]


def test_a_polygon_without_its_outer_list():
    assert draw(SQUARE).sum() == draw([SQUARE]).sum() == 16


@pytest.mark.parametrize("part", [[1, 1, 3, 3], [1, 1, 3, 3, 5, 1, 2], []])
def test_an_unsound_part_is_left_out_with_a_warning(part):
    with pytest.warns(ef.EvenfeedWarning, match="Object 0 of a.jpg: left out 1 of 2"):
        assert np.array_equal(draw([part, SQUARE]), draw([SQUARE]))


def test_a_polygon_far_outside_is_cut_not_bent():
    wedge = draw([[0, 0, 1e12, 1e12, 0, 1e12]])
    assert np.array_equal(wedge, draw([[0, 0, 20, 20, 0, 20]]))
    assert not draw([[1e9, 1e9, 2e9, 1e9, 2e9, 2e9]]).any()


@pytest.mark.parametrize(
    ("segmentation", "fault"),
    [
        ({"size": [8, 10], "counts": [5, 500]}, "must sum to 80, not 505"),
        ({"size": [8, 10], "counts": [90, -10]}, "must not be negative"),
        ({"size": [8, 10], "counts": "ooooooooooooooooooooooo"}, "must sum to 80"),
        ({"size": [10, 8], "counts": [80]}, r"\(10, 8\) on an image of \(8, 10\)"),
        ("mask.png", "neither polygons nor RLE"),
    ],
)
def test_a_bad_segmentation_is_named(segmentation, fault):
    with pytest.raises(ef.DataError, match=f"Object 0 of a.jpg.*{fault}"):
        draw(segmentation)


@pytest.mark.parametrize("blank", [[], [[]], None, {}])
def test_an_object_without_a_mask_keeps_its_box(load, blank):
    file = coco_file()
    file["annotations"][2]["segmentation"] = blank
    sample = load(file)[0]
    assert sample.has_mask.tolist() == [True, False]
    assert sample.masks.sum(axis=(1, 2)).tolist() == [120, 0]


def test_no_masks_at_all_names_the_file(load):
    file = coco_file()
    del file["annotations"][1]["segmentation"]
    with pytest.raises(ef.DataError, match="no object in .*annotations.json has a mask"):
        _ = load(file)[0].masks


def test_a_mask_is_parsed_once_within_a_limit_and_a_repaired_one_warns_each_time(monkeypatch):
    parsed, texts = [], [json.dumps(each).encode() for each in ([SQUARE], [SQUARE, [1, 2]])]
    monkeypatch.setattr(store, "_MAX_PARSED_BYTES", 1)
    monkeypatch.setattr(
        store, "parse_segmentation", lambda *a: parsed.append(a[1]) or parse_segmentation(*a)
    )
    masks = store.Masks.of([texts[1], texts[0], texts[0], b""])
    size = len(pickle.dumps(masks))
    for column in masks, masks[np.arange(4)]:
        with pytest.warns(ef.EvenfeedWarning, match="left out 1 of 2"):
            found = [column.shape(row, str(row), None, None) for row in range(4)]
        assert [shape and shape.parts() for shape in found] == [[SQUARE]] * 3 + [None]
    assert parsed == ["0", "1", "2", "0", "2"]
    assert len(pickle.dumps(masks)) == size


def test_a_subset_holds_only_its_own_masks():
    masks = [noise(64, 64, seed)[None, ..., 0] > 127 for seed in range(20)]
    data = ef.Dataset.from_arrays([b""] * 20, labels=[0] * 20, masks=masks)
    part = data.subset([7])
    assert np.array_equal(part[0].masks, masks[7])
    assert len(pickle.dumps(part)) < len(pickle.dumps(data)) / 5
