import itertools

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.targets.anchors import anchor_grid


def test_anchors_in_order_on_a_padded_canvas():
    grid = anchor_grid(ef.Anchors(3, 4, 2, (2.0, 0.5), 3.0), (20, 40))
    expected = []
    for stride in (8, 16):
        cells = itertools.product(range(32 // stride), range(48 // stride), range(2), (2.0, 0.5))
        for row, column, k, ratio in cells:
            side = 3.0 * stride * 2 ** (k / 2)
            half = np.float32([side * ratio**-0.5 / 2, side * ratio**0.5 / 2])
            centre = np.float32([row + 0.5, column + 0.5]) * stride
            expected.append([*(centre - half), *(centre + half)])
    assert grid.canvas == (32, 48)
    assert np.array_equal(grid.boxes, expected)


def test_decode_boxes_keeps_the_layout(small):
    by_level, flat = (
        ef.Loader(small, ef.recipes.RetinaNet(128, flat=flat), 2).batch(0, 0)
        for flat in (False, True)
    )
    levels = ef.decode_boxes(by_level["box_targets"], by_level["anchor_boxes"])
    assert levels[3].shape == (2, 16, 16, 36)
    joined = np.hstack([boxes.reshape(2, -1, 4) for boxes in levels.values()])
    assert np.array_equal(joined, ef.decode_boxes(flat["box_targets"], flat["anchor_boxes"]))
    back = flat["image_info"], flat["flipped"]
    originals = [
        boxes.reshape(2, -1, 4)
        for boxes in ef.to_original(levels, *back, box_format="yxyx").values()
    ]
    assert np.array_equal(np.hstack(originals), ef.to_original(joined, *back, box_format="yxyx"))
    with pytest.raises(ValueError, match="Pad a list of arrays"):
        ef.to_original([joined[0], joined[1, :5]], *back, box_format="yxyx")
    assert ef.decode_boxes([0.5, 0, 0, np.log(2)], [0, 0, 10, 20]) == pytest.approx(
        [5, -10, 15, 30]
    )
    with pytest.raises(ValueError, match="both be arrays, or both be dicts"):
        ef.decode_boxes(flat["box_targets"], by_level["anchor_boxes"])
    with pytest.raises(ValueError, match=r"deltas \[2, 5, 4\] do not fit anchors \[3069, 4\]"):
        ef.decode_boxes(flat["box_targets"][:, :5], flat["anchor_boxes"])
