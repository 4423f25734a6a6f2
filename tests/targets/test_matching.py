import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed.targets.anchors import anchor_grid
from evenfeed.targets.matching import AnchorRule, label_anchors
from tests.reference import anchors as reference

pytestmark = pytest.mark.kernel

NONE = np.zeros((0, 4), np.float32)
grids = st.builds(
    anchor_grid,
    st.builds(
        ef.Anchors,
        st.integers(2, 4),
        st.integers(4, 5),
        st.integers(1, 3),
        st.sampled_from([(1.0,), (0.5, 1.0, 2.0), (1.0, 2.0, 0.5), (1.0, 1.0), (0.1, 7.0)]),
        st.sampled_from([0.3, 1.0, 3.0, 4.0, 8.0]),
    ),
    st.tuples(st.integers(1, 96), st.integers(1, 96)),
)
thresholds = st.sampled_from([(0.5, 0.5), (0.4, 0.5), (0.3, 0.7), (0, 0.25), (0.01, 0.01), (1, 1)])
# Multiples of 4 line up with anchors, so they tie with each other and land on the thresholds.
coordinates = st.integers(0, 24).map(lambda n: 4.0 * n) | st.floats(0, 96, width=32)
lengths = st.sampled_from([1e-4, 1, 4, 8, 16, 32, 64]) | st.floats(0.25, 96, width=32)
box = st.builds(lambda y, x, h, w: [y, x, y + h, x + w], coordinates, coordinates, lengths, lengths)


def match_anchors(grid, boxes, crowds, thresholds, *, compat):
    count, classes = len(grid.boxes), np.arange(len(boxes))
    targets = np.empty((1, count), np.int32), np.empty((1, count, 4), np.float32)
    rule = AnchorRule(grid, thresholds, compat, flat=True)
    return label_anchors(targets, 0, rule, boxes, classes, crowds)[0]


@st.composite
def box_lists(draw, most):
    boxes = draw(st.lists(box, max_size=most))
    twins = draw(st.lists(st.sampled_from(boxes), max_size=most)) if boxes else []
    return np.array(draw(st.permutations(boxes + twins)), np.float32).reshape(-1, 4)


@settings(max_examples=600)
@given(grids, box_lists(8), box_lists(1), thresholds, st.booleans())
def test_matches_equal_the_dense_twin(grid, boxes, crowds, thresholds, compat):
    expected = reference.match(grid.boxes, boxes, NONE if compat else crowds, thresholds, compat)
    assert np.array_equal(match_anchors(grid, boxes, crowds, thresholds, compat=compat), expected)


@pytest.mark.parametrize("compat", [False, True])
@pytest.mark.parametrize("size", [(256, 256), (32, 2**15)])
def test_a_crowded_image_equals_the_dense_twin(size, compat):
    rng, grid = np.random.default_rng(0), anchor_grid(ef.Anchors(4, 5), size)
    corners = np.array(size) - rng.uniform(4, 32, (60, 2))
    boxes = np.hstack([corners, corners + np.exp(rng.uniform(-2, 5, (60, 2)))]).astype(np.float32)
    matches = match_anchors(grid, boxes, NONE, (0.4, 0.5), compat=compat)
    assert np.array_equal(matches, reference.match(grid.boxes, boxes, NONE, (0.4, 0.5), compat))
    assert (len(set(matches[matches >= 0])) == 60) != compat


def test_more_boxes_than_anchors():
    grid = anchor_grid(ef.Anchors(3, 3, 1, (1.0,)), (16, 16))
    boxes = np.tile(np.float32([2, 2, 9, 9]), (800, 1))
    assert sorted(match_anchors(grid, boxes, NONE, (0.5, 0.5), compat=False)) == [0, 1, 2, 3]


@given(st.lists(st.tuples(*[st.floats(width=32)] * 4), max_size=4), st.booleans())
def test_no_value_takes_the_kernel_out_of_bounds(values, compat):
    boxes, grid = (
        np.array(values, np.float32).reshape(-1, 4),
        anchor_grid(ef.Anchors(3, 4), (32, 32)),
    )
    matches = match_anchors(grid, boxes, boxes, (0.4, 0.5), compat=compat)
    assert ((matches >= -2) & (matches < len(boxes))).all()


@given(grids, box_lists(5), st.booleans())
def test_targets_equal_the_twin_and_decode_to_their_boxes(grid, boxes, flat):
    classes, count = np.arange(len(boxes)) * 3, len(grid.boxes)
    rule = AnchorRule(grid, (0.3, 0.5), compat=False, flat=flat)
    buffers = np.full((3, count), 99, np.int32), np.full((3, count, 4), 99, np.float32)
    matches, positives = label_anchors(buffers, 1, rule, boxes, classes, NONE)

    if not flat:
        levels = [grid.by_level(buffer, 3).values() for buffer in buffers]
        buffers = [np.hstack([level.reshape(3, -1) for level in each]) for each in levels]
    class_targets, box_targets = buffers[0], buffers[1].reshape(3, count, 4)
    expected = reference.targets(grid.boxes, matches, boxes, classes)
    assert (class_targets[::2] == 99).all()
    assert (box_targets[::2] == 99).all()
    assert positives == np.count_nonzero(matches >= 0)
    assert np.array_equal(class_targets[1], expected[0])
    np.testing.assert_allclose(box_targets[1], expected[1], rtol=0, atol=2e-6)
    decoded = ef.decode_boxes(box_targets[1], grid.boxes)[matches >= 0]
    np.testing.assert_allclose(decoded, boxes[matches[matches >= 0]], atol=1e-3)
