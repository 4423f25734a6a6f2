"""Every op with every kind of label."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.ndimage import binary_dilation, binary_erosion

import evenfeed as ef
from evenfeed import ops
from evenfeed.recipes import Classification, Detection, Segmentation
from tests.annotations.painted import corners, faces, regions
from tests.annotations.test_label_maps import assert_on_their_regions
from tests.builders import shapes_dataset
from tests.ops.lists import CHANCES, COLORS, FITS, IDLE, geometry, op_lists, speckled, unchanged

SEEDS = st.integers(0, 2**32)
SQUARE = np.ones((3, 3), bool)


class OnlyMoves(ops.RandAugment):
    """It keeps the colours, by which the labels are judged. Sharpening still paints the row."""

    _names = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y", "sharpness")


def ships():
    """A turned rectangle for each class, which is bright only in that channel."""
    outlines = [corners(40 + 5 * n, 40, 50, 24, n + 0.3) for n in range(3)]
    y, x = np.indices((80, 90)) + 0.5
    images = [
        np.uint8(255 * np.eye(3)[n] * is_within((40 + 5 * n, 40, 50, 24, n + 0.3), x, y)[..., None])
        for n in range(3)
    ]
    masks = [[[each.ravel().tolist()]] for each in outlines]
    return ef.Dataset.from_arrays(images, labels=[[0], [1], [2]], masks=masks)


def is_within(box, x, y):
    turned = (x - box[0] + 1j * (y - box[1])) * np.exp(-1j * box[4])
    return (abs(turned.real) <= box[2] / 2) & (abs(turned.imag) <= box[3] / 2)


SHAPES, FACES, REGIONS, SHIPS = shapes_dataset(7), faces(), regions(), ships()


def moves(*once, scales=((1, 1), (0.7, 1.3))):
    single = st.one_of(*geometry(st.sampled_from(scales)), st.builds(OnlyMoves))
    return op_lists(single, st.builds(ops.OneOf, single, single), IDLE, once=once)


def row_of(data, recipe, seed):
    return recipe.bind(data)(data[seed % len(data)], seed)


MIXES = ops.Mosaic, ops.CutMix, ops.Aim
PASTES = ops.MirrorPaste, ops.CopyPaste


@settings(max_examples=60)
@given(moves(*MIXES), SEEDS, FITS)
@example([ops.Affine(shear=30), ops.Pixels(unchanged, 0.5), ops.Mosaic()], 1907135277, "corner")
def test_label_maps(augment, seed, fit):
    assert_on_their_regions(
        row_of(REGIONS, Segmentation(72, augment=augment, fit=fit, dtype="uint8"), seed)
    )


@pytest.mark.parametrize("side", [30.2, 31.0, 31.6])
def test_a_painted_picture_that_moves_on_shares_its_edge_pixels_by_area(side):
    white = ef.Dataset.from_arrays([np.full((32, 32, 3), 255, np.uint8)], labels=[0])
    augment = [ops.Affine((side / 32,) * 2), ops.Pixels(unchanged), ops.Crop()]
    line = Detection(32, augment=augment, dtype="uint8")(white[0])["image"][16, :, 0]
    assert (line[1:-1] == 255).all()
    assert line[[0, -1]] / 255 == pytest.approx((side - 30) / 2, abs=1 / 16)


@settings(max_examples=60)
@given(moves(*MIXES, *PASTES), SEEDS, FITS)
def test_masks_and_the_maps_that_they_give(augment, seed, fit):
    options = {"augment": augment, "fit": fit, "dtype": "uint8"}
    row = row_of(SHAPES, Detection(72, True, **options), seed)
    mapped = row_of(SHAPES, Segmentation(72, **options), seed)
    for label in range(3):
        masked = row["masks"][row["classes"] == label].any(axis=0)
        assert (row["image"][binary_erosion(masked, SQUARE, 2), label] > 20).all()
        inside = binary_erosion(mapped["label_map"] == label, SQUARE, 2)
        assert (mapped["image"][inside, label] > 20).all()
        if not any(isinstance(op, ops.CopyPaste) for op in augment):  # It drops what it hides.
            is_bright = binary_erosion(row["image"][..., label] > 200, SQUARE)
            assert binary_dilation(masked, SQUARE)[is_bright].all()


@settings(max_examples=60)
@given(moves(*MIXES), SEEDS, FITS)
def test_keypoints(augment, seed, fit):
    """Each point lies on a dot. Only the two eyes may change places."""
    recipe = Detection(160, keypoints=True, augment=augment, fit=fit, dtype="uint8")
    row = row_of(FACES, recipe, seed)
    for points in row["keypoints"][: row["num_boxes"]]:
        for number, (x, y, visibility) in enumerate(np.rint(points).astype(int).tolist()):
            near = row["image"][max(y - 2, 0) : y + 2, max(x - 2, 0) : x + 2].max(axis=(0, 1))
            assert not visibility or (near[1:] if number else near[:1]).any()


@settings(max_examples=60)
@given(moves(*MIXES, ops.MirrorPaste), SEEDS, FITS)
def test_oriented_boxes(augment, seed, fit):
    recipe = Detection(72, oriented=True, augment=augment, fit=fit, dtype="uint8")
    row, (y, x) = row_of(SHIPS, recipe, seed), np.indices((72, 72)) + 0.5
    for label in range(3):
        boxed = np.zeros((72, 72), bool)
        for box in row["oriented_boxes"][row["classes"] == label]:
            boxed |= is_within(np.add(box, (0, 0, 2, 2, 0)), x, y)
        assert boxed[binary_erosion(row["image"][..., label] > 200, SQUARE)].all()


PAINTS = st.one_of(
    *COLORS, st.builds(ops.Erase, CHANCES), st.builds(ops.Pixels, st.just(speckled), CHANCES)
)
EVERY_LABEL = [
    (SHAPES, lambda augment: Detection(48, True, augment=augment)),
    (SHIPS, lambda augment: Detection(48, oriented=True, augment=augment)),
    (FACES, lambda augment: Detection(48, keypoints=True, augment=augment)),
    (REGIONS, lambda augment: Segmentation(48, augment=augment)),
    (SHAPES, lambda augment: Classification(48, augment=[*filter(keeps_classes, augment)])),
]


def keeps_classes(op):
    return not isinstance(op, ops.Mosaic | ops.Apply)


@settings(max_examples=60)
@given(moves(*MIXES[:2]), PAINTS, st.integers(0, 6), st.sampled_from(EVERY_LABEL), SEEDS)
def test_an_op_that_only_paints_changes_no_label(augment, paint, place, kind, seed):
    (data, make), painted = kind, [*augment[:place], paint, *augment[place:]]
    augment, painted = (
        [op for op in each if not isinstance(op, ops.Apply | ops.Pixels) or op is paint]
        for each in (augment, painted)
    )
    plain, own = (row_of(data, make(each), seed) for each in (augment, painted))
    assert {name for name in plain if not np.array_equal(plain[name], own[name])} <= {"image"}
