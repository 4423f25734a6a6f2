"""The mask and antialiasing kernels against slow twins."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import evenfeed as ef
from evenfeed.recipes import Detection, MaskRCNN
from evenfeed.render.image_format import ImageFormat
from tests.builders import noise
from tests.reference import masks as reference
from tests.reference.pixels import placed_image
from tests.render.placing import Draw, drawn_row

pytestmark = pytest.mark.kernel

sizes = st.tuples(st.integers(1, 40), st.integers(1, 40))
masks = arrays(np.uint8, sizes, elements=st.integers(0, 1))
shares = st.floats(0, 0.99)
draws = st.builds(Draw, st.booleans(), st.floats(0.3, 2), st.tuples(shares, shares))


def halves(mask, boxes=None):
    """An image whose two objects have the mask and all the rest."""
    height, width = mask.shape
    boxes = [[0, 0, width, height]] * 2 if boxes is None else boxes
    fields = {"labels": [[0, 1]], "boxes": [boxes], "masks": [np.stack([mask, 1 - mask])]}
    return ef.Dataset.from_arrays([noise(height, width)], **fields)


@given(masks, sizes, draws, st.integers(0, 2**32), st.integers(1, 19), st.booleans())
def test_crops(mask, output, draw, seed, side, compat):
    corners = np.sort(np.random.default_rng(seed).uniform(0, 1, (2, 2, 2)), 1) * mask.shape[::-1]
    corners[:, 1] += 1.01
    options = {"anchors": ef.Anchors(2, 2), "mask_crop_size": side, "compat": compat}
    row, placement = drawn_row(
        MaskRCNN, halves(mask, corners.reshape(2, 4)), output, draw, **options
    )
    for crop, label, box in zip(row["gt_masks"], row["gt_classes"], row["gt_boxes"], strict=True):
        if label >= 0 and (mask ^ label).any():
            expected = reference.crop(mask ^ label, box, placement, side, compat)
            assert crop == pytest.approx(expected, abs=1e-3)


@given(masks, sizes, draws)
def test_a_whole_mask_moves_as_its_pixels_do_and_shares_no_seam(mask, output, draw):
    row, placement = drawn_row(Detection, halves(mask), output, draw, masks=True)
    assert row["masks"].sum(axis=0).max() <= 1
    for resized, label in zip(row["masks"][: row["num_boxes"]], row["classes"], strict=False):
        blended = placed_image((mask ^ label)[..., None], placement, output, normalise=False)[
            ..., 0
        ]
        is_clear = np.abs(blended - 0.5) > 1e-3
        assert np.array_equal(resized[is_clear], blended[is_clear] > 0.5)


def test_two_masks_that_touch_divide_their_seam():
    mask = (np.arange(16) < 7).astype(np.uint8) * np.ones((16, 1), np.uint8)
    row = Detection(8, masks=True, mode="eval")(halves(mask)[0])
    assert (row["masks"].sum(axis=0) == 1).all()


@given(
    st.tuples(st.integers(1, 200), st.integers(1, 200)), sizes, st.tuples(*[st.floats(0, 0.4)] * 4)
)
def test_antialiasing_equals_pillows(size, output, margins):
    image, (height, width) = noise(*size), size
    window = tuple(np.abs(np.array([0, 0, 1, 1]) - margins) * (width, height, width, height))
    expected = Image.fromarray(image).resize(output, Image.BILINEAR, window)
    assert np.abs(ImageFormat(None).resized(image, window, output) - np.int16(expected)).max() <= 1


@pytest.mark.parametrize("period", [2, 3])
def test_the_default_resize_does_not_alias(period):
    """The range of scales keeps the decoder from doing the work."""
    stripes = np.broadcast_to(
        (np.arange(240) % period == 0)[:, None] * np.uint8(240), (240, 240, 3)
    )
    data = ef.Dataset.from_arrays([stripes], labels=[0])
    recipe = Detection(100, augment=ef.Augment(scale=(0.2, 1.21)), dtype="uint8")
    for seed in range(20):
        row = recipe(data[0], seed)
        if row["image_info"][2, 0] < 0.3:
            assert np.abs(row["image"][4:15, 4:15] - 240 / period).max() < 12


@pytest.mark.parametrize("kind", ["array", "PNG", "JPEG"])
@pytest.mark.parametrize("side", [700, 1100, 2100])
@pytest.mark.parametrize("augment", [None, [ef.ops.Affine((1, 1), 1e-3, 0)]])
def test_a_large_photo_is_shrunk_about_as_pillow_does(kind, side, augment):
    """Its rings grow finer outwards. Skipping pixels would show them as false ones."""
    y, x = np.indices((side, side)) - side / 2
    rings = (128 + 100 * np.cos((x * x + y * y) * 2 / side)).astype(np.uint8)
    picture, file = Image.fromarray(rings).convert("RGB"), io.BytesIO()
    picture.save(file, kind.replace("array", "BMP"), quality=95, compress_level=0)
    source = np.asarray(picture) if kind == "array" else file.getvalue()
    data = ef.Dataset.from_arrays([source], labels=[0])
    image = Detection(128, augment=augment, dtype="uint8")(data[0])["image"][..., 0]
    expected = np.asarray(picture.resize((128, 128), Image.BILINEAR))[..., 0]
    skipping = np.asarray(picture.resize((128, 128), Image.NEAREST))[..., 0]
    error, worst = (np.std(each - np.float32(expected)) for each in (image, skipping))
    assert error < worst / 6
