"""The mask, colour and antialiasing kernels against slow twins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from evenfeed.data.masks.patches import Patch
from evenfeed.render.antialias import resize_window
from evenfeed.render.color import recolor
from evenfeed.render.mask_sampling import crop_into, resize_masks_into
from tests.builders import noise
from tests.pipeline.placing import Draw, place
from tests.reference import masks as reference
from tests.reference.pixels import placed_image

pytestmark = pytest.mark.kernel

sizes = st.tuples(st.integers(1, 40), st.integers(1, 40))
masks = arrays(np.uint8, sizes, elements=st.integers(0, 1))
shares = st.floats(0, 0.99)
draws = st.builds(Draw, st.booleans(), st.floats(0.3, 2), st.tuples(shares, shares))


@given(masks, sizes, draws, st.integers(0, 2**32), st.integers(1, 19), st.booleans())
def test_crops(mask, output, draw, seed, side, compat):
    placement, planes = place(mask.shape, output, draw), [mask, mask * 0, 1 - mask]
    corners = np.random.default_rng(seed).uniform(-3, 43, (3, 2, 2))
    boxes = np.sort(corners, 1).reshape(3, 4).astype(np.float32)
    crops = np.full((3, side, side), np.nan, np.float32)
    crop_into(
        crops, [Patch.around(mask), None, Patch.around(1 - mask)], boxes, placement, compat=compat
    )
    for crop, plane, box in zip(crops, planes, boxes, strict=True):
        assert crop == pytest.approx(reference.crop(plane, box, placement, side, compat), abs=1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(masks, arrays(np.float32, 4), st.booleans())
def test_any_box_is_safe(mask, box, compat):
    crop = np.full((5, 5), np.nan, np.float32)
    crop_into(
        crop[None],
        [Patch.around(mask)],
        box[None],
        place(mask.shape, (9, 9), Draw(True)),
        compat=compat,
    )
    assert ((crop >= 0) & (crop <= 1)).all()


@given(masks, sizes, draws)
def test_a_whole_mask_moves_as_its_pixels_do(mask, output, draw):
    placement, resized = place(mask.shape, output, draw), np.full(output, 7, np.uint8)
    resize_masks_into(resized[None], [Patch.around(mask)], placement)
    blended = placed_image(mask[..., None], placement, output, normalise=False)[..., 0]
    is_clear = np.abs(blended - 0.5) > 1e-3
    assert resized.max() <= 1
    assert np.array_equal(resized[is_clear], blended[is_clear] > 0.5)


@given(sizes, st.tuples(*[st.floats(0, 2)] * 3))
def test_colour(size, factors):
    image, luma = noise(*size), np.array([0.299, 0.587, 0.114])
    values = image * factors[0]
    mean = (values[::4, ::4] @ luma).mean()
    values = mean + (values - mean) * factors[1]
    grey = (values @ luma)[..., None]
    expected = (grey + (values - grey) * factors[2]).clip(0, 255)
    assert np.abs(recolor(image, factors) - expected).max() <= 0.501
    assert np.array_equal(recolor(image, (1, 1, 1)), image)


@given(
    st.tuples(st.integers(1, 200), st.integers(1, 200)), sizes, st.tuples(*[st.floats(0, 0.4)] * 4)
)
def test_antialiasing_equals_pillows(size, output, margins):
    image, (height, width) = noise(*size), size
    y0, x0, y1, x1 = np.abs(np.array([0, 0, 1, 1]) - margins) * (height, width, height, width)
    expected = Image.fromarray(image).resize(output[::-1], Image.BILINEAR, (x0, y0, x1, y1))
    assert np.abs(resize_window(image, (y0, x0, y1, x1), output) - np.int16(expected)).max() <= 1
