"""The warp's fast case, and the Model Garden's arithmetic, against slow twins."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import evenfeed as ef
from evenfeed.model_garden.geometry import GardenFrame
from evenfeed.render.pixels import DTYPES, MEAN, STD, pixel_format
from evenfeed.render.resize import resize_into, scaling_of
from tests.builders import noise, run_python
from tests.reference import pixels as reference
from tests.render.placing import Draw, Placement, drawn_row

pytestmark = pytest.mark.kernel

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))
shares = st.floats(0, 1, exclude_max=True, width=32)
draws = st.builds(Draw, st.booleans(), st.just(1.0) | st.floats(0.01, 4), st.tuples(shares, shares))


@st.composite
def placements(draw):
    original, canvas, resized = draw(sizes), draw(sizes), draw(sizes)
    offset = tuple(
        draw(st.integers(0, max(a - b, 0))) for a, b in zip(resized, canvas, strict=True)
    )
    return Placement(original, canvas, resized, offset, draw(st.booleans()))


def resized(image, placement, size, dtype, channels_first=False):
    pixels = pixel_format(dtype, "uint8", MEAN, STD, None)
    canvas = np.full((3, *size) if channels_first else (*size, 3), 77, pixels.dtype)
    planes = canvas.reshape(3 if channels_first else 1, size[0], -1)
    resize_into(planes, image, placement.resize(), scaling_of(MEAN, STD), pixels)
    return canvas.transpose(1, 2, 0) if channels_first else canvas


@pytest.mark.parametrize("dtype", sorted({*DTYPES} - {"uint8"}))
@settings(max_examples=150)
@given(placements(), st.integers(0, 5), st.booleans())
def test_pixels_equal_the_twin_bit_for_bit(dtype, placement, padding, channels_first):
    image = noise(*placement.original)
    size = placement.canvas[0] + padding, placement.canvas[1] + padding
    found = resized(image, placement, size, dtype, channels_first)
    expected = reference.placed_image(image, placement, size).astype(found.dtype)
    assert found.tobytes() == expected.tobytes()


def test_every_level_is_normalised_as_by_division():
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)
    placement = Placement((1, 256), (1, 256), (1, 256), (0, 0))
    expected = reference.placed_image(levels, placement, (1, 256), normalise=True)
    assert resized(levels, placement, (1, 256), "float32").tobytes() == expected.tobytes()


def test_a_processor_without_wide_or_fused_instructions_gives_the_same_pixels(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    program = """
        from tests.render import test_resize
        test_resize.test_every_level_is_normalised_as_by_division()
    """
    done = run_python(program, env=os.environ | plain)
    assert done.returncode == 0, done.stderr


def test_float16_rounds_its_smallest_values_like_numpy():
    ramp = np.array([[[123, 116, 103], [124, 117, 104]]], np.uint8)  # each crosses its mean
    placement = Placement((1, 2), (2, 8000), (2, 8000), (0, 0))
    exact = resized(ramp, placement, (2, 8000), "float32")
    assert np.count_nonzero(np.abs(exact) < 2**-14) > 50
    assert resized(ramp, placement, (2, 8000), "float16").tobytes() == exact.astype("f2").tobytes()


def test_the_kernel_is_never_given_arrays_that_do_not_fit():
    placement = Placement((8, 8), (16, 16), (16, 16), (0, 0))
    for image, size in [(noise(8, 8)[..., :2], (16, 16)), (noise(8, 8), (15, 16))]:
        with pytest.raises(ValueError, match="does not lead from"):
            resized(image, placement, size, "float32")


@given(sizes, sizes, draws, st.booleans(), st.integers(0, 1000))
def test_boxes_equal_the_twin(original, output, draw, compat, seed):
    """With `compat`, bit for bit."""
    corners = np.sort(np.random.default_rng(seed).uniform(0, 1, (20, 2, 2)), 1) * original[::-1]
    corners = (corners + [[0], [1.5]]).reshape(-1, 4)  # noqa: RUF005
    data = ef.Dataset.from_arrays([noise(*original)], labels=[[*range(20)]], boxes=[corners])
    options = {"anchors": ef.Anchors(2, 2), "masks": False, "compat": compat}
    row, placement = drawn_row(ef.recipes.MaskRCNN, data, output, draw, **options)
    expected, kept = reference.placed_boxes(corners, placement, compat), row["gt_classes"] >= 0
    sides, labels = (expected[:, 2:] - expected[:, :2]).min(axis=1), set(row["gt_classes"][kept])
    assert set(np.flatnonzero(sides > (0 if compat else 1e-3))) <= labels
    assert not compat or labels == set(np.flatnonzero(sides > 0))
    boxes = expected[row["gt_classes"][kept]]
    assert row["gt_boxes"][kept] == pytest.approx(boxes, abs=0 if compat else 1e-3, rel=0)


@settings(max_examples=1000)
@given(*[st.tuples(st.integers(1, 5000), st.integers(1, 5000))] * 2, draws)
def test_the_parsers_sizes_equal_the_float32_twin(original, output, draw):
    frame = GardenFrame(output)
    size = frame.fitted(np.array([original]), np.array([[draw.scale]]))
    offset = frame.corners(size - np.array(output), np.array([draw.offset]))
    expected = reference.image_info(original, output, draw)[2:]
    assert np.array_equal(np.float32([size[0] / np.array(original), offset[0]]), expected)


@given(st.integers(0, 10**6))
def test_boxes_stay_on_their_pixels_and_map_back(seed):
    image = np.zeros((60, 90, 3), np.uint8)
    image[20:40, 30:55] = 255
    data = ef.Dataset.from_arrays([image], labels=[0], boxes=[[30, 20, 55, 40]])
    recipe = ef.recipes.Detection(128, dtype="uint8", augment=ef.Augment(scale=(0.6, 1.4)))
    row = recipe(data[0], seed=seed)
    rows, columns = np.nonzero(row["image"][..., 0] > 127)
    drawn = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
    assert row["boxes"][0] == pytest.approx(drawn, abs=0.6)
    back = ef.to_original(row["boxes"], row["image_info"], row["flipped"], box_format="yxyx")
    assert back[0] == pytest.approx([20, 30, 40, 55], abs=1e-4)


def test_to_original_takes_a_batch(small):
    recipe = ef.recipes.Detection(64, augment=ef.Augment(scale=(0.5, 1)))
    batch = ef.Loader(small, recipe, 21).batch(0, 0)
    assert 0 < batch["flipped"].sum() < 21
    back = ef.to_original(batch["boxes"], batch["image_info"], batch["flipped"], box_format="yxyx")
    for boxes, count, item in zip(back, batch["num_boxes"], batch["index"], strict=True):
        assert boxes[:count, [1, 0, 3, 2]] == pytest.approx(small[item].boxes, abs=1e-4)
    with pytest.raises(ValueError, match=r"got the shapes \[3, 4\], \[21, 4, 2\] and \[\]"):
        ef.to_original(batch["boxes"][0], batch["image_info"], box_format="yxyx")


def test_draws_have_their_distributions():
    data = ef.Dataset.from_arrays([noise(1, 1)], labels=[0]).subset([0] * 2000)
    recipe = ef.recipes.Detection((1, 600), augment=ef.Augment(0.25, (1.5, 3)), fit="stretch")
    batch = ef.Loader(data, recipe, 2000, workers=0).batch(0, 0)
    widths, offsets = batch["image_info"][:, 2:, 1].T
    assert stats.binomtest(int(batch["flipped"].sum()), 2000, 0.25).pvalue > 0.001
    assert stats.kstest(widths / 900 - 1, "uniform").pvalue > 0.001
    assert stats.kstest(offsets / (widths - 600), "uniform").pvalue > 0.001
