"""CutMix, MirrorPaste and OneOf, with every kind of label."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import evenfeed as ef
from evenfeed import ops
from evenfeed.recipes import Classification, Detection, Segmentation
from tests.annotations.painted import COLOURS, faces, regions
from tests.annotations.test_label_maps import assert_on_their_regions
from tests.builders import assert_fair, noise, shapes_dataset
from tests.ops.lists import FITS, IDLE, Planned, geometry, op_lists, unchanged

pytestmark = pytest.mark.kernel

SEEDS = st.integers(0, 2**32)
SHAPES, REGIONS = shapes_dataset(7), regions()
# The image of class c is bright only in channel c.
PLAIN = ef.Dataset.from_arrays(
    [np.full((40 + 9 * n, 50, 3), COLOURS[n]) for n in range(3)], labels=range(3)
)


def rows(data, recipe, count=300):
    strategy = ef.Weighted(np.ones(len(data)), epoch_size=count)
    return ef.Loader(data, recipe, count, strategy=strategy, workers=0).batch(0, 0)


@pytest.mark.parametrize(
    "augment",
    [
        [ops.CutMix(1)],
        [ops.CutMix(0.5, 0.03)],
        [ops.CutMix(1, covers=False)],
        [ops.ResizedCrop(), ops.MixUp(0.5, 1), ops.CutMix(1), ops.Flip()],
        [ops.CutMix(1), ops.MixUp(0.5, 1), ops.Crop((2, 2))],
        [ops.Pixels(unchanged, 0.5), ops.CutMix(1), ops.Pixels(unchanged, 0.5)],
    ],
)
def test_each_classes_share_is_its_visible_area(augment):
    batch = rows(PLAIN, Classification((24, 32), augment=augment, mean=0, std=1), 100)
    assert batch["label"].sum(axis=1) == pytest.approx(1)
    # A MixUp's own weights stay as drawn, whatever is cropped later.
    assert batch["label"] == pytest.approx(batch["image"].mean(axis=(1, 2)), abs=0.003)


def test_the_rectangle_is_drawn_as_in_the_paper():
    batch = rows(PLAIN, Classification(64, augment=[ops.CutMix(1)]), 900)
    shares = 1 - batch["label"][np.arange(900), batch["index"]]
    rng = np.random.default_rng(0)
    half, centres = np.sqrt(rng.random((9000, 1))) / 2, rng.random((9000, 2))
    areas = ((centres + half).clip(max=1) - (centres - half).clip(min=0)).prod(axis=1)
    assert stats.ks_2samp(shares[shares > 0], areas).pvalue > 0.001


@settings(max_examples=40)
@given(op_lists(*geometry(), IDLE, once=(ops.Mosaic,)), st.integers(0, 4), SEEDS, FITS)
def test_masks_and_maps_follow_the_pixels(augment, place, seed, fit):
    def with_(*more):
        return {"augment": [*augment[:place], *more, *augment[place:]], "fit": fit}

    recipe = Segmentation(72, dtype="uint8", **with_(ops.CutMix(1)))
    assert_on_their_regions(recipe.bind(REGIONS)(REGIONS[seed % 7], seed))
    for more in [ops.CutMix(1)], [ops.MirrorPaste(1)], [ops.MirrorPaste(1, partner=True)]:
        recipe = Detection(72, True, dtype="uint8", **with_(*more))
        row = recipe.bind(SHAPES)(SHAPES[seed % 7], seed)
        covered = np.stack([row["masks"][row["classes"] == n].any(axis=0) for n in range(3)], 2)
        is_bright = row["image"] > 235
        assert (covered & (row["image"] < 20)).sum() <= 0.02 * covered.sum() + 2
        assert (is_bright & ~covered).sum() <= 0.02 * is_bright.sum() + 2


@pytest.mark.parametrize("with_masks", [False, True])
def test_a_covered_box_is_cut_to_what_shows_or_dropped(with_masks):
    """Each image has a square of its own colour."""
    inside = np.pad(np.ones((20, 20), bool), 14)
    images = [inside[..., None] * colour for colour in COLOURS[:2]]
    fields = {"masks": [inside[None]] * 2} if with_masks else {"boxes": [[[14, 14, 34, 34]]] * 2}
    data = ef.Dataset.from_arrays(images, labels=[[0], [1]], **fields)
    recipe = Detection(48, augment=[ops.CutMix(1)], dtype="uint8")
    batch, counts = rows(data, recipe), set()
    for image, boxes, classes in zip(batch["image"], batch["boxes"], batch["classes"], strict=True):
        for label in range(2):
            own, shown = boxes[classes == label], np.argwhere(image[..., label])
            assert bool(len(own)) == bool(len(shown))
            if len(own):
                around = [*own[:, :2].min(axis=0), *own[:, 2:].max(axis=0)]
                assert around == pytest.approx([*shown.min(axis=0), *shown.max(axis=0) + 1])
            counts.add(len(own))
    assert counts >= {0, 1}


def test_without_covers_no_object_of_the_row_is_touched():
    plain, mixed = (
        rows(SHAPES, Detection(64, True, augment=augment, fit="stretch"))
        for augment in ([], [ops.CutMix(1, covers=False)])
    )
    for n, count in enumerate(plain["num_boxes"]):
        assert np.array_equal(mixed["masks"][n, :count], plain["masks"][n, :count])
    assert 0.05 < np.mean(mixed["num_boxes"] > plain["num_boxes"]) < 0.9


def test_a_covered_point_is_no_longer_labelled():
    data = faces()
    batch = rows(data, Detection(128, augment=[ops.CutMix(1)], keypoints=True, dtype="uint8"), 100)
    plain = rows(data, Detection(128, augment=[], keypoints=True), 100)
    row, number, point = batch["keypoints"][..., 2].nonzero()
    x, y = batch["keypoints"][row, number, point, :2].astype(int).clip(0, 127).T
    assert (batch["image"][row, y, x, point] > 200).all()
    assert not np.array_equal(batch["keypoints"][:, 0], plain["keypoints"][:, 0])


def squares(*boxes, **fields):
    masks = np.zeros((len(boxes), 60, 100), bool)
    for mask, (x0, y0, x1, y1) in zip(masks, boxes, strict=True):
        mask[y0:y1, x0:x1] = True
    labels = [[*range(len(boxes))]]
    return ef.Dataset.from_arrays([noise(60, 100)], labels=labels, masks=[masks], **fields)


def test_the_objects_that_cover_the_least_are_pasted_as_a_mirror_shows_them():
    """The mirror images of 0 and 1 cover a fifth of each other, and 2 covers itself."""
    data = squares([10, 0, 20, 10], [88, 0, 98, 10], [42, 20, 60, 30], [5, 40, 25, 55])
    sample = data[0]
    for share, pasted in (0, []), (0.3, [3]), (1, [0, 1, 3]):
        recipe = Detection((60, 100), True, augment=[ops.MirrorPaste(share)], dtype="uint8")
        row = recipe(sample)
        assert row["classes"][: row["num_boxes"]].tolist() == [0, 1, 2, 3, *pasted]
        new = sample.masks[pasted, :, ::-1]
        cover = new.any(axis=0)
        image = np.where(cover[..., None], sample.image[:, ::-1], sample.image)
        assert np.array_equal(row["image"], image)
        assert np.array_equal(row["masks"][: row["num_boxes"]], [*sample.masks * ~cover, *new])
        assert np.array_equal(row["boxes"][:4], sample.boxes[:, [1, 0, 3, 2]])


def test_a_pasted_objects_points_change_sides():
    points = [[[[8, 45, 2], [20, 50, 2]]]]
    data = squares([5, 40, 25, 55], keypoints=points, flip_order=[1, 0])
    row = Detection((60, 100), augment=[ops.MirrorPaste(1)], keypoints=True)(data[0])
    assert row["keypoints"].tolist() == [*points[0], [[80, 50, 2], [92, 45, 2]]]


def test_without_masks_nothing_is_pasted():
    data = shapes_dataset(7, with_masks=False)
    plain, pasted = (rows(data, Detection(32, augment=a), 7) for a in ([], [ops.MirrorPaste(1)]))
    assert all(np.array_equal(plain[name], pasted[name]) for name in plain)


def test_one_of_runs_one_op_with_equal_chances():
    inner = ops.OneOf(ops.Flip(0, 1), ops.Flip(1, 1))
    augment = [ops.OneOf(ops.Flip(1), ops.Flip(0), inner)]
    is_mirrored = rows(PLAIN, Detection(4, augment=augment), 1200)["matrix"][:, [0, 1], [0, 1]] < 0
    assert_fair(np.bincount(is_mirrored @ [1, 2]), np.array([2, 2, 1, 1]) / 6)


def test_a_partner_skips_the_other_ops_of_its_one_of():
    batch = rows(PLAIN, Planned(8, augment=[ops.OneOf(ops.MixUp(1), ops.CutMix(1))]), 40)
    assert {*map(len, batch["layers"])} == {2}


def test_smoothing_is_for_training_only():
    for mode, expected in ("train", [0.8, 0.1, 0.1]), ("eval", [1, 0, 0]):
        label = Classification(8, mode=mode, smoothing=0.3).bind(PLAIN)(PLAIN[0])["label"]
        assert label == pytest.approx(expected)


@pytest.mark.parametrize("crop", [0.5, 0.875, 1])
def test_crop_is_the_share_of_the_shorter_side(crop):
    data = ef.Dataset.from_arrays([noise(112, 168)], labels=[0])
    matrix = Classification(56, mode="eval", crop=crop)(data[0])["matrix"]
    assert matrix[:, :2] == pytest.approx(np.eye(2) / 2 / crop)
    assert matrix @ [84, 56, 1] == pytest.approx([28, 28])


def test_the_side_before_the_crop_is_rounded_down_as_in_timm():
    data = ef.Dataset.from_arrays([noise(100, 100)], labels=[0])
    matrix = Classification(224, mode="eval", crop=0.95)(data[0])["matrix"]
    assert matrix[0, 0] == pytest.approx(2.35)


def small_objects(count):
    """Image n has one object of class n."""
    mask = np.zeros((1, 64, 64), bool)
    mask[0, 4:8, 4:8] = True
    labels = [[n] for n in range(count)]
    return ef.Dataset.from_arrays([noise(64, 64)] * count, labels=labels, masks=[mask] * count)


def test_there_is_room_for_the_mirrors_of_pasted_objects():
    recipe = Detection(64, augment=[ops.CopyPaste(2), ops.MirrorPaste(1)])
    assert rows(small_objects(4), recipe, 8)["num_boxes"].max() == 6


def test_a_bound_recipe_pastes_from_its_own_dataset():
    data = small_objects(4)
    recipe, first = Detection(64, augment=[ops.CopyPaste(1)]).bind(data), data.subset([0])[0]
    for seed in range(4):
        assert np.array_equal(recipe(first, seed)["classes"], recipe(data[0], seed)["classes"])
