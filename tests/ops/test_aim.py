"""`Aim` keeps a rare object in view, and changes nothing else."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed import ops
from evenfeed.data.label_maps.samples import SAMPLES, PixelSamples
from tests.annotations.painted import regions
from tests.annotations.test_label_maps import assert_on_their_regions
from tests.builders import assert_fair, noise, refused_as_argument, shapes_dataset
from tests.ops.lists import EXTREME_SCALES, FITS, IDLE, geometry, op_lists, unchanged
from tests.ops.test_rendering import NOISY, assert_equals_twin, floats

pytestmark = pytest.mark.kernel

SEEDS = st.integers(0, 2**32)
SHAPES, REGIONS = shapes_dataset(7), regions()


def white(boxes, labels=None, size=(200, 300)):
    labels = [0] * len(boxes) if labels is None else labels
    return ef.Dataset.from_arrays(
        [np.full((*size, 3), 255, np.uint8)], labels=[labels], boxes=[boxes]
    )


def rows(data, augment, count=200, size=50, **options):
    recipe = ef.recipes.Detection(
        size, augment=augment, box_format="xyxy", dtype="uint8", **options
    )
    strategy = ef.Weighted(np.ones(len(data)), epoch_size=count)
    return ef.Loader(data, recipe, count, strategy=strategy).batch(0, 0)


@settings(max_examples=150)
@given(
    op_lists(*geometry(), *geometry(EXTREME_SCALES)[2:4], once=(ops.Mosaic, ops.MixUp)), SEEDS, FITS
)
def test_the_padding_stays_where_it_was(augment, seed, fit):
    data = white([[3, 2, 20, 30], [250, 170, 300, 200], [100, 90, 290, 110]])
    before, after = (
        ef.recipes.Detection((40, 56), augment=each, fit=fit, dtype="uint8").bind(data)(
            data[0], seed
        )
        for each in (augment, [ops.Aim(), *augment])
    )
    assert np.array_equal(before["image"], after["image"])


@settings(max_examples=60)
@given(op_lists(*geometry(), once=(ops.Mosaic, ops.MixUp)), SEEDS)
def test_pixels_equal_the_twin(augment, seed):
    assert_equals_twin(floats(NOISY, 3), [*augment, ops.Aim()], seed, "corner", 0.05)


@settings(max_examples=60)
@given(op_lists(*geometry(), IDLE), SEEDS)
def test_masks_and_maps_follow_the_pixels(augment, seed):
    augment = [*augment, ops.Aim()]
    recipe = ef.recipes.Segmentation(72, augment=augment, dtype="uint8").bind(REGIONS)
    assert_on_their_regions(recipe(REGIONS[seed % 7], seed))
    recipe = ef.recipes.Detection(72, True, augment=augment, dtype="uint8").bind(SHAPES)
    row = recipe(SHAPES[seed % 7], seed)
    covered = np.stack([row["masks"][row["classes"] == n].any(axis=0) for n in range(3)], axis=2)
    assert not (covered & (row["image"] < 20)).any()
    assert ((row["image"] > 235) & ~covered).sum() <= 0.02 * (row["image"] > 235).sum() + 2


@pytest.mark.parametrize(
    "augment",
    [
        [ops.Crop()],
        [ops.Flip(0.5, 0.5), ops.Crop(), ops.Rotate90()],
        [ops.Affine((6, 6), translate=0.3)],
        [ops.Crop(), ops.Apply(unchanged), ops.Flip()],
        [ops.Pixels(unchanged, 0.5), ops.Crop()],
        [ops.Flip(), ops.Pixels(unchanged), ops.Crop(), ops.Erase(1), ops.Rotate90()],
    ],
)
@pytest.mark.parametrize("box", [[0, 0, 20, 20], [270, 90, 290, 110], [140.3, 179.5, 160.3, 199.5]])
def test_the_object_is_wholly_in_view(augment, box):
    boxes = rows(white([box]), [*augment, ops.Aim()], 50)["boxes"][:, 0]
    assert boxes[:, 2:] - boxes[:, :2] == pytest.approx(np.full((50, 2), 20), abs=1e-3)


def test_pixels_may_stand_anywhere_beside_it():
    for place in range(4):
        augment = [ops.ResizedCrop(), ops.MixUp(1), ops.Flip(), ops.Aim()]
        augment.insert(place, ops.Pixels(unchanged))
        for kind in ef.recipes.Classification, ef.recipes.Detection:
            forecast = ef.forecast(ef.Balanced(SHAPES), SHAPES, recipe=kind(24, augment=augment))
            assert not forecast.is_estimate


def test_it_is_wholly_in_a_turned_view_too():
    augment = [ops.Affine((6, 6), degrees=180, shear=10), ops.Aim(), ops.Drop(visible=0.999)]
    assert rows(white([[60, 50, 80, 70]]), augment)["num_boxes"].all()
    # No turned view reaches the very corner, but each comes near.
    assert rows(white([[0, 0, 40, 40]]), augment[:2])["num_boxes"].all()


def test_an_object_that_does_not_fit_fills_the_view():
    boxes = rows(white([[200, 20, 290, 40]]), [ops.Crop(), ops.Aim()])["boxes"][:, 0]
    assert boxes[:, 2:] - boxes[:, :2] == pytest.approx(np.tile([50, 20], (200, 1)))


def test_each_tile_of_a_mosaic_is_aimed():
    data, augment = white([[140, 90, 146, 96]]), [ops.Mosaic(), ops.Affine()]
    plain, aimed = (rows(data, a)["num_boxes"].mean() for a in (augment, [*augment, ops.Aim()]))
    assert plain < 1.8 < 3 < aimed


def test_objects_land_anywhere_and_no_pixel_is_blurred():
    image = noise(200, 300)
    data = ef.Dataset.from_arrays([image], labels=[[0]], boxes=[[[140, 90, 151, 101]]])
    batch = rows(data, [ops.Crop(), ops.Aim()], 2000)
    corners = batch["boxes"][:, 0, :2].astype(int)
    for axis in range(2):
        assert_fair(np.bincount(corners[:, axis], minlength=40))
    for pixels, (x, y) in zip(batch["image"][:20], (140, 90) - corners, strict=False):
        assert np.array_equal(pixels, image[y : y + 50, x : x + 50])


@pytest.mark.parametrize(("power", "shares"), [(0, [3, 1]), (1, [1, 1]), (0.5, [3**0.5, 1])])
def test_objects_are_drawn_by_their_classes_counts(power, shares):
    data = white([[x, 90, x + 10, 100] for x in (0, 90, 180, 270)], [0, 0, 1, 0])
    classes = rows(data, [ops.Crop(), ops.Aim(power=power)], 3000)["classes"][:, 0]
    assert_fair(np.bincount(classes), np.divide(shares, sum(shares)))


def test_p_is_the_share_of_images_that_are_aimed():
    data = white([[0, 0, 4, 4]])
    assert_fair(
        np.bincount(rows(data, [ops.Crop(), ops.Aim(0.3)], 2000)["num_boxes"]), np.array([0.7, 0.3])
    )
    never, plain = (rows(data, [ops.Crop(), *more])["matrix"] for more in ([ops.Aim(0)], []))
    assert np.array_equal(never, plain)


def test_in_a_label_map_it_finds_the_rare_class():
    classes = np.zeros((200, 300), np.uint8)
    classes[5:9, 280:290] = 1
    data = ef.Dataset.from_arrays([noise(200, 300)], label_maps=[classes])
    recipe = ef.recipes.Segmentation(40, augment=[ops.Crop(), ops.Aim()]).bind(data)
    assert all(recipe(data[0], seed)["label_map"].any() for seed in range(30))
    others = ef.Dataset.from_arrays([noise(200, 300)] * 2, label_maps=[classes[::-1, ::-1]] * 2)
    assert all(recipe(others[seed % 2], seed)["label_map"].any() for seed in range(30))


@given(st.integers(0, 2**32), st.sampled_from([1, 2, 9]))
def test_samples_are_pixels_of_their_class_from_all_over_it(seed, run):
    rng = np.random.default_rng(seed)
    classes = rng.integers(-1, 5, rng.integers(1, 30, 2)).repeat(run, axis=1).astype(np.int16)
    samples = PixelSamples.of_map(classes)
    assert samples.labels.tolist() == sorted(set(classes.flat) - {-1})
    for label, pixels, places in zip(samples.labels, samples.pixels, samples.places, strict=True):
        own = np.flatnonzero(classes == label)
        parts = (np.arange(SAMPLES) + np.arange(1, SAMPLES + 1) * (5**0.5 - 1) / 2 % 1) / SAMPLES
        assert (pixels, places.tolist()) == (len(own), own[(parts * len(own)).astype(int)].tolist())


@pytest.mark.parametrize("other", [ops.IoUCrop(), ops.Aim()])
def test_only_one_op_chooses_what_stays(other):
    with refused_as_argument(type(other).__name__):
        ef.recipes.Yolo(augment=[other, ops.Aim()])


@pytest.mark.parametrize("before", [[], [ops.Flip()]])
def test_the_window_of_a_covering_fit_is_aimed(before):
    image = np.zeros((32, 320, 3), np.uint8)
    data = ef.Dataset.from_arrays([image] * 20, labels=[[0]] * 20, boxes=[[[2, 2, 12, 12]]] * 20)
    recipe = ef.recipes.Detection(32, fit="cover", augment=[*before, ops.Aim()])
    boxes = ef.Loader(data, recipe, 20).batch(0, 0)["boxes"][:, 0]
    assert boxes[:, 2:] - boxes[:, :2] == pytest.approx(10)
