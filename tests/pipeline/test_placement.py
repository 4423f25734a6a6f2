import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import evenfeed as ef
from evenfeed.data.objects import ObjectTable
from evenfeed.ops.augment_steps import Mirror
from evenfeed.ops.scale_jitter import FitToSize
from evenfeed.plan.boxes import BoxRule, place_boxes
from evenfeed.plan.draft import Draft
from evenfeed.plan.frame import Frame
from evenfeed.pipeline.placement import Placement, Placements
from evenfeed.render.pixels import DTYPES, pixel_format
from evenfeed.render.resize import resize_into
from tests.builders import noise, run_python
from tests.pipeline.placing import Draw, drafted, place
from tests.reference import pixels as reference

pytestmark = pytest.mark.kernel

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))
shares = st.floats(0, 1, exclude_max=True, width=32)
draws = st.builds(Draw, st.booleans(), st.none() | st.floats(0.01, 4), st.tuples(shares, shares))
placements = st.builds(place, sizes, sizes, draws)


def resized(image, placement, size, dtype, channels_first=False):
    pixels = pixel_format(dtype, channels_first)
    canvas = np.full((3, *size) if channels_first else (*size, 3), 77, pixels.dtype)
    resize_into(canvas, image, placement, pixels)
    return canvas.transpose(1, 2, 0) if channels_first else canvas


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=150)
@given(placements, st.integers(0, 5), st.booleans())
def test_pixels_equal_the_twin_bit_for_bit(dtype, placement, padding, channels_first):
    image = noise(*placement.original)
    size = placement.canvas[0] + padding, placement.canvas[1] + padding
    expected = reference.placed_image(image, placement, size, normalise=dtype != "uint8")
    expected = np.rint(expected) if dtype == "uint8" else expected
    expected = expected.astype(pixel_format(dtype, channels_first).dtype)
    assert resized(image, placement, size, dtype, channels_first).tobytes() == expected.tobytes()


def test_every_level_is_normalised_as_by_division():
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)
    placement = Placement((1, 256), (1, 256), (1, 256), (0, 0), (1, 256), False)
    expected = reference.placed_image(levels, placement, (1, 256), normalise=True)
    assert resized(levels, placement, (1, 256), "float32").tobytes() == expected.tobytes()


def test_a_processor_without_wide_or_fused_instructions_gives_the_same_pixels(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    program = """
        from tests.pipeline import test_placement
        test_placement.test_every_level_is_normalised_as_by_division()
    """
    done = run_python(program, env=os.environ | plain)
    assert done.returncode == 0, done.stderr


def test_float16_rounds_its_smallest_values_like_numpy():
    ramp = np.array([[[123, 116, 103], [124, 117, 104]]], np.uint8)  # each crosses its mean
    placement = Placement((1, 2), (2, 8000), (2, 8000), (0, 0), (2, 8000), False)
    exact = resized(ramp, placement, (2, 8000), "float32")
    assert np.count_nonzero(np.abs(exact) < 2**-14) > 50
    assert resized(ramp, placement, (2, 8000), "float16").tobytes() == exact.astype("f2").tobytes()


def test_the_kernel_is_never_given_arrays_that_do_not_fit():
    placement = place((8, 8), (16, 16), Draw())
    for image, size in [(noise(8, 9), (16, 16)), (noise(8, 8), (15, 16))]:
        with pytest.raises(ValueError, match="does not lead from"):
            resized(image, placement, size, "float32")


@given(sizes, sizes, draws, st.booleans(), st.integers(0, 1000))
def test_boxes_equal_the_twin_bit_for_bit(original, output, draw, compat, seed):
    corners = np.sort(np.random.default_rng(seed).uniform(-10, 80, (20, 2, 2)), axis=1).reshape(
        -1, 4
    )
    is_crowd = np.arange(20) % 3 == 0
    objects = replace(ObjectTable.blank(20, 0), boxes=corners, is_crowd=is_crowd)
    _, placements = drafted(original, output, draw)
    kept, crowds, _ = place_boxes(objects, placements, BoxRule(clips_short=compat))
    expected = reference.placed_boxes(corners, placements.each[0], compat)
    has_area = (expected[:, 2:] > expected[:, :2]).all(axis=1)
    assert np.array_equal(kept.objects, np.flatnonzero(has_area & ~is_crowd))
    assert np.array_equal(kept.boxes, expected[kept.objects])
    assert np.array_equal(crowds.boxes, expected[has_area & is_crowd])


@settings(max_examples=1000)
@given(*[st.tuples(st.integers(1, 5000), st.integers(1, 5000))] * 2, draws)
def test_placements_equal_the_float32_twin(original, output, draw):
    info = np.float32(place(original, output, draw).image_info())
    assert np.array_equal(info, reference.image_info(original, output, draw))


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


def placed_by_keys(keys, size, *ops):
    draft = Draft(
        [None] * len(keys), np.tile(size, (len(keys), 1)), np.array(keys, np.uint64), Frame(size)
    )
    for op in ops:
        op.edit(draft)
    return Placements(draft, may_reduce=False, antialias=False).each


def test_draws_have_their_distributions():
    size = (10_000, 10_000)
    rows = placed_by_keys(range(4000), size, Mirror(0.25), FitToSize((1.5, 3)))
    assert stats.binomtest(sum(row.flip for row in rows), 4000, 0.25).pvalue > 0.001
    assert stats.kstest([row.resized[0] / 15_000 - 1 for row in rows], "uniform").pvalue > 0.001
    shares = [np.divide(row.offset, np.subtract(row.resized, size)) for row in rows]
    assert stats.kstest(np.ravel(shares), "uniform").pvalue > 0.001
    unchanged = Placement(size, size, size, (0, 0), size, False)
    assert set(placed_by_keys(range(50), size, Mirror(0), FitToSize((1, 1)))) == {unchanged}


def test_a_keys_draw_never_changes():
    draw = Draw(True, 2.8113373517990112, (0.8464590311050415, 0.4334180951118469))
    size, ops = (2**16, 2**16), (Mirror(0.5), FitToSize((2.8, 3.2)))
    assert placed_by_keys([5], size, *ops) == [place(size, size, draw)]
