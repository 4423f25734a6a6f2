"""Pixels, boxes and masks under random lists of ops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import binary_dilation, binary_erosion

import evenfeed as ef
from evenfeed import ops
from evenfeed.images.stores import Stored
from evenfeed.recipes.base import pipeline_of
from tests.builders import encoded, noise, shapes_dataset
from tests.ops.lists import (
    COLORS,
    EXTREME_SCALES,
    FITS,
    IDLE,
    Planned,
    geometry,
    op_lists,
    unchanged,
)
from tests.reference import layers as twin

pytestmark = pytest.mark.kernel

SEEDS = st.integers(0, 2**32)
SHAPES = shapes_dataset(7)
FILL = (10, 70, 40)
SQUARE = np.ones((3, 3), bool)


def noisy(*sizes):
    masks = [noise(*size, seed=n)[None, ..., 0] > 100 for n, size in enumerate(sizes)]
    images = [noise(*size, seed=n) for n, size in enumerate(sizes)]
    boxes = [[[0, 0, width, height]] for height, width in sizes]
    return ef.Dataset.from_arrays(images, labels=range(len(sizes)), boxes=boxes, masks=masks)


NOISY = noisy((30, 41), (55, 20), (1, 7), (9, 1), (1, 1), (2, 2), (24, 35))


def floats(data, bands):
    """The same images with so many bands of float32 from 0 to 1."""
    images = [each.image[..., np.arange(bands) % 3] / np.float32(255) for each in data]
    settings = {"bands": "all", "dtype": "float32", "value_range": (0, 1)}
    return ef.Dataset.from_arrays(images, labels=range(len(data)), **settings)


MIXES = ops.Mosaic, ops.MixUp, ops.CutMix
FORMS = [{}, {"dtype": "uint8", "channels_first": True}, {"mean": 0.5, "std": 0.25}]


def assert_equals_twin(data, augment, seed, fit, limit, **form):
    """`limit` is in grey levels, before the output is rounded."""
    size, images = (24, 35), [each.image for each in data]
    fill = tuple(np.resize(FILL, images[0].shape[2]).tolist())
    recipe = Planned(size, augment=augment, filters=False, fit=fit, fill=fill, **form).bind(data)
    row, form = recipe(data[seed % len(data)], seed), pipeline_of(recipe).image
    levels = 1 if images[0].dtype == np.uint8 else 255.0
    shown = [images[layer["item"]] * levels for layer in row["layers"]]
    expected, is_unsure = twin.rendered(shown, row["layers"], size, fill)
    image = row["image"].transpose(1, 2, 0) if recipe.channels_first else row["image"]
    if recipe.dtype != "uint8":
        image = 255 * (image * form.std + form.mean)
    errors = np.abs(image - expected)[~is_unsure]
    assert errors.max(initial=0) <= limit + 0.5 * (recipe.dtype == "uint8")


@settings(max_examples=100)
@given(op_lists(*geometry(), *COLORS, once=MIXES), SEEDS, FITS, st.sampled_from(FORMS))
def test_floats_equal_the_twin(augment, seed, fit, form):
    assert_equals_twin(floats(NOISY, 3), augment, seed, fit, 0.02, **form)


@settings(max_examples=120)
@given(op_lists(*geometry(), *COLORS, once=MIXES), SEEDS, FITS, st.sampled_from(FORMS))
def test_bytes_equal_the_twin_but_for_fixed_point(augment, seed, fit, form):
    """Each change of colour rounds to a 32nd of a level, and can multiply earlier errors."""
    is_recolored = any(op._needs_rgb for op in augment)
    assert_equals_twin(NOISY, augment, seed, fit, 1 if is_recolored else 0.06, **form)


@settings(max_examples=80)
@given(
    op_lists(*geometry(), once=MIXES),
    SEEDS,
    st.sampled_from([1, 2, 4, 5, 13]),
    st.booleans(),
    st.sampled_from(FORMS),
)
def test_any_bands_equal_the_twin(augment, seed, bands, is_float, form):
    images = [noise(*each.image.shape[:2], seed=n) for n, each in enumerate(NOISY)]
    images = [np.dstack([np.roll(each, n) for n in range(5)])[..., :bands] for each in images]
    data = ef.Dataset.from_arrays(images, labels=range(len(images)), bands="all")
    if is_float:
        data = floats(NOISY, bands)
    assert_equals_twin(data, augment, seed, "center", 0.02 if is_float else 0.06, **form)


@pytest.mark.parametrize("then", [[], [ops.Affine((0.7, 0.7), 30)]])
def test_colour_after_a_function_leaves_the_padding(then):
    before = [ops.Mosaic(), ops.Affine((0.4, 0.5), 20)]
    after = [*then, ops.HSV(0.3), ops.SwapChannels(1)]
    recipe = Planned(64, augment=[*before, ops.Pixels(unchanged), *after], dtype="uint8", fill=FILL)
    data = ef.Dataset.from_arrays(
        [np.full((20, 30, 3), (200, 30, 30), np.uint8)] * 4, labels=[0] * 4
    )
    for seed in range(5):
        row = recipe.bind(data)(data[0], seed)
        shown = np.any([twin.depth(layer, (64, 64)) > 0 for layer in row["layers"][:4]], axis=0)
        padding, inner = ~binary_dilation(shown, SQUARE, 2), binary_erosion(shown, SQUARE, 2)
        assert padding.any()
        assert (row["image"][padding] == FILL).all()
        assert len(np.unique(row["image"][inner], axis=0)) == 1
        assert tuple(row["image"][inner][0]) != (200, 30, 30)


@settings(max_examples=120)
@given(op_lists(*geometry(EXTREME_SCALES), once=MIXES), SEEDS, FITS)
def test_no_scale_angle_or_size_reads_outside_a_source(augment, seed, fit):
    """The kernel tests run again with bounds checks. Other memory would also show as a colour."""
    sizes = (1, 1), (1, 9), (9, 1), (2, 2), (70, 300)
    images, masks = (
        [np.full((*s, 3), FILL, np.uint8) for s in sizes],
        [np.ones((1, *s)) for s in sizes],
    )
    data = ef.Dataset.from_arrays(images, labels=[0] * 5, masks=masks)
    recipe = ef.recipes.Detection(
        (17, 33), True, augment=augment, dtype="uint8", fill=FILL, fit=fit
    )
    row = recipe.bind(data)(data[seed % 5], seed)
    assert (row["image"] == FILL).all()
    boxes = row["boxes"][: row["num_boxes"]]
    assert (boxes[:, :2] >= 0).all()
    assert ((boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= (17, 33))).all()


def colored(image):
    """[classes, height, width]: where each class's colour clearly is, and where it may be."""
    planes = np.moveaxis(image, 2, 0)
    return planes > 200, planes > 20


def inside(box, size):
    y, x = np.indices(size) + 0.5
    return (box[0] <= y) & (y <= box[2]) & (box[1] <= x) & (x <= box[3])


@settings(max_examples=150)
@given(op_lists(*geometry(), IDLE, once=(ops.Mosaic, ops.CutMix)), SEEDS, FITS, st.booleans())
def test_each_box_and_mask_covers_its_own_pixels(augment, seed, fit, with_masks):
    recipe = ef.recipes.Detection((96, 80), with_masks, augment=augment, dtype="uint8", fit=fit)
    row = recipe.bind(SHAPES)(SHAPES[seed % len(SHAPES)], seed)
    (surely, maybe), count = colored(row["image"]), row["num_boxes"]
    boxed, masked = np.zeros_like(surely), np.zeros_like(surely)
    for n, (label, box) in enumerate(zip(row["classes"][:count], row["boxes"], strict=False)):
        boxed[label] |= inside(box, (96, 80))
        if with_masks:
            mask = row["masks"][n] > 0
            masked[label] |= mask
            assert maybe[label][binary_erosion(mask, SQUARE)].all()
    for label in range(3):
        assert binary_dilation(boxed[label], SQUARE)[surely[label]].all()
        assert not with_masks or binary_dilation(masked[label], SQUARE)[surely[label]].all()


@settings(max_examples=60)
@given(SEEDS, st.sampled_from([0, 180]), st.booleans())
def test_a_box_is_tight_around_its_visible_mask(seed, degrees, with_masks):
    augment = [ops.Mosaic(), ops.Affine((0.8, 1.2), degrees, 0.2), ops.Drop(0.05, 6)]
    data = shapes_dataset(5, scale=2)
    masked = ef.recipes.Detection(160, True, augment=augment).bind(data)(data[0], seed)
    for mask, box in zip(masked["masks"], masked["boxes"][: masked["num_boxes"]], strict=False):
        rows, columns = mask.nonzero()
        drawn = rows.min(), columns.min(), rows.max() + 1, columns.max() + 1
        # Where an ellipse leaves the view at a shallow angle, its last sliver covers no centre.
        assert box == pytest.approx(drawn, abs=6)
        assert np.sort(np.abs(box - drawn))[1] <= 1
    if degrees and not with_masks:
        plain = ef.recipes.Detection(160, augment=augment).bind(data)(data[0], seed)
        assert np.array_equal(plain["boxes"], masked["boxes"])


@settings(max_examples=80)
@given(op_lists(*geometry(), IDLE), SEEDS, FITS)
def test_the_matrix_takes_the_rows_own_image_to_where_it_shows(augment, seed, fit):
    """The own image's red and green are its x and y. Its partners and the padding have no blue."""
    y, x = np.indices((100, 120)) + 0.5
    ramp = np.stack([2 * x, 2 * y, np.full_like(x, 255)], axis=2).astype(np.uint8)
    data = ef.Dataset.from_arrays([ramp, *[ramp * 0] * 4], labels=[0] * 5)
    recipe = ef.recipes.Detection((64, 72), augment=augment, dtype="uint8", fit=fit)
    row = recipe.bind(data)(data[0], seed)
    is_own = binary_erosion(row["image"][..., 2] == 255, SQUARE, iterations=2)
    centres = np.argwhere(is_own)[:, ::-1] + 0.5
    inverse = np.linalg.inv(np.vstack([row["matrix"], [0, 0, 1]])[:3])
    points = centres @ inverse[:, :2].T + inverse[:, 2]
    points = points[:, :2] / points[:, 2:]
    assert np.abs(points - row["image"][is_own][:, :2] / 2).max(initial=0) <= 1.5


@settings(max_examples=40)
@given(SEEDS)
def test_without_a_mask_a_box_is_around_its_corners(seed):
    data = ef.Dataset.from_arrays([noise(60, 80)], labels=[[0]], boxes=[[[20, 10, 70, 40]]])
    row = ef.recipes.Detection(64, augment=[ops.Affine((1, 1.5), 180, 0.2, 20)])(data[0], seed)
    corners = row["matrix"] @ [[20, 70, 20, 70], [10, 10, 40, 40], [1, 1, 1, 1]]
    expected = np.concatenate([corners.min(axis=1)[::-1], corners.max(axis=1)[::-1]]).clip(0, 64)
    assert row["boxes"][0] == pytest.approx(expected, abs=1e-3)


@settings(max_examples=60)
@given(op_lists(*geometry(), *COLORS, once=(ops.Mosaic, ops.MixUp)), SEEDS, st.booleans())
def test_padding_has_exactly_the_fill(augment, seed, has_fill):
    form = {"dtype": "uint8", "fill": FILL} if has_fill else {}
    row = Planned((40, 48), augment=augment, fit="center", **form).bind(NOISY)(NOISY[0], seed)
    is_padding = np.all([twin.depth(layer, (40, 48)) < -1e-4 for layer in row["layers"]], axis=0)
    assert (row["image"][is_padding] == (FILL if has_fill else 0)).all()


@pytest.mark.parametrize("then", [[], [ops.Flip(1, 1)], [ops.Affine((1, 1), 45)]])
def test_a_mosaic_has_no_seam(then):
    """Halving the canvas puts pixel centres exactly on its seams. Each must get just one image."""
    data = ef.Dataset.from_arrays([np.full((32, 32, 3), 200, np.uint8)] * 4, labels=[0] * 4)
    recipe = ef.recipes.Detection(32, augment=[ops.Mosaic(), ops.MixUp(1), *then], dtype="uint8")
    for seed in range(30):
        assert (recipe.bind(data)(data[0], seed)["image"][14:18, 14:18] == 200).all()


def test_flips_turns_and_crops_blur_no_pixel():
    sample, seen = noisy((48, 48))[0], set()
    forms = [np.rot90(image, n) for image in (sample.image, sample.image[::-1]) for n in range(4)]
    turns = ef.recipes.Detection(48, augment=[ops.Rotate90(), ops.Flip(0, 0.5)], dtype="uint8")
    crop = ef.recipes.Detection((20, 30), True, augment=[ops.Crop()], dtype="uint8")
    for seed in range(40):
        image = turns(sample, seed)["image"]
        seen |= {[np.array_equal(image, form) for form in forms].index(True)}
        row = crop(sample, seed)
        left, top = (-row["matrix"][:, 2]).astype(int)
        window = np.s_[top : top + 20, left : left + 30]
        assert np.array_equal(row["image"], sample.image[window])
        assert np.array_equal(row["masks"][0], sample.masks[0][window])
    assert len(seen) == 8


@pytest.mark.parametrize("period", [2, 3])
@pytest.mark.parametrize("op", [ops.Affine((0.15, 0.3)), ops.Affine((0.15, 0.3), 90)])
def test_a_shrunk_source_does_not_alias(period, op):
    """The zoom that comes first keeps the decoder from doing the work."""
    stripes = np.broadcast_to(
        (np.arange(240) % period == 0)[:, None] * np.uint8(240), (240, 240, 3)
    )
    data = ef.Dataset.from_arrays([stripes], labels=[0])
    recipe = ef.recipes.Detection(240, augment=[ops.Affine((1, 4), until=0), op], dtype="uint8")
    for seed in range(8):
        centre = recipe(data[0], seed)["image"][110:130, 110:130].astype(float)
        assert np.abs(centre - 240 / period).max() < 12


def test_a_stretch_is_filtered_as_pillow_does():
    image = noise(50, 300)
    row = ef.recipes.RTDetr(64, mode="eval")(ef.Dataset.from_arrays([image], labels=[0])[0])
    expected = np.asarray(Image.fromarray(image).resize((64, 64), Image.Resampling.BILINEAR))
    assert np.abs(255 * row["pixel_values"].transpose(1, 2, 0) - expected).max() <= 1.01


@settings(max_examples=25)
@given(op_lists(*geometry()[:-1], st.builds(ops.IoUCrop), once=(ops.Mosaic, ops.MixUp)), FITS)
def test_the_decoders_reduction_depends_on_no_draw_and_never_blurs(augment, fit):
    data = ef.Dataset.from_arrays([encoded(np.zeros((400, 640, 3), np.uint8))] * 4, labels=[0] * 4)
    decode, factors = Stored.decode, set()

    def noting(stored, annotated, factor=1, depth=None):
        factors.add(factor)
        return decode(stored, annotated, factor, depth)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stored, "decode", noting)
        recipe = Planned((24, 32), augment=augment, fit=fit).bind(data)
        layers = [layer for seed in range(12) for layer in recipe(data[0], seed)["layers"]]
    most = max(np.linalg.norm(layer["matrix"][:2, :2], axis=0).max() for layer in layers)
    assert len(factors) <= 1
    assert all(factor == 1 or factor * most < 1.25 for factor in factors)
