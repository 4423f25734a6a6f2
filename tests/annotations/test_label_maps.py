"""Label maps in the dataset, through the ops, and in the batch."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import maximum_filter, minimum_filter

import evenfeed as ef
from evenfeed import ops
from evenfeed.data.dataset import contents_of
from evenfeed.recipes import Segmentation
from tests.annotations.painted import COLOURS, faces, region_maps, regions
from tests.builders import refused_as_argument, shapes_dataset, valid_rows
from tests.ops.lists import EXTREME_SCALES, FITS, IDLE, geometry, op_lists

MAPS, REGIONS = region_maps(), regions()
SEEDS = st.integers(0, 2**32)


def assert_on_their_regions(row):
    """A pixel's class is that of its colour, wherever that is not blended with another."""
    image, classes = row["image"], row["label_map"]
    is_plain = (maximum_filter(image, (3, 3, 1)) == minimum_filter(image, (3, 3, 1))).all(axis=2)
    for label, colour in (*enumerate(COLOURS), (255, (0, 0, 0))):
        assert (classes[is_plain & (image == colour).all(axis=2)] == label).all()
    assert np.isin(classes, [0, 1, 2, 3, 255]).all()
    return is_plain.mean()


@pytest.mark.kernel
@settings(max_examples=120)
@given(op_lists(*geometry(), IDLE), SEEDS, FITS)
def test_maps_stay_on_their_regions_through_any_list(augment, seed, fit):
    recipe = Segmentation((72, 96), augment=augment, fit=fit, dtype="uint8").bind(REGIONS)
    assert_on_their_regions(recipe(REGIONS[seed % 7], seed))


@pytest.mark.parametrize("options", [{"augment": ef.Augment(scale=(0.5, 2))}, {"mode": "eval"}])
def test_maps_stay_on_their_regions_without_a_list(options):
    recipe = Segmentation(96, dtype="uint8", **options).bind(REGIONS)
    assert all(assert_on_their_regions(recipe(REGIONS[n % 7], n)) > 0.5 for n in range(20))


@pytest.mark.kernel
@settings(max_examples=120)
@given(op_lists(*geometry()[:2], geometry(EXTREME_SCALES)[2], once=()), SEEDS, FITS)
def test_each_pixel_takes_the_class_under_its_centre(augment, seed, fit):
    classes = np.random.default_rng(seed).integers(-1, 200, (31, 44))
    images, names = [np.zeros((31, 44, 3), np.uint8)], [*map(str, range(200))]
    data = ef.Dataset.from_arrays(images, label_maps=[classes], classes=names)
    row = Segmentation((24, 35), augment=[ops.Flip(), *augment], fit=fit, ignore=-1).bind(data)(
        data[0], seed
    )
    ys, xs = np.indices((24, 35)) + 0.5
    matrix = np.vstack([row["matrix"].astype(float), [0, 0, 1]])
    x, y, _ = np.tensordot(np.linalg.inv(matrix), [xs, ys, np.ones_like(xs)], 1)
    slack = 1e-4 * np.abs(np.linalg.inv(matrix)).max()
    is_sure = (abs(x - np.rint(x)) > slack) & (abs(y - np.rint(y)) > slack)
    under = np.pad(classes, 1, constant_values=-1)[
        np.floor(y).clip(-1, 31).astype(int) + 1, np.floor(x).clip(-1, 44).astype(int) + 1
    ]
    may_be_cut = any(isinstance(op, ops.Affine) for op in augment) & (row["label_map"] == -1)
    is_one_view = sum(isinstance(op, ops.Affine) for op in augment) < 2 and not any(
        isinstance(op, ops.Rotate90) for op in augment
    )
    assert ((row["label_map"] == under) | (may_be_cut & (not is_one_view)))[is_sure].all()


def test_labels_count_pixels():
    expected = [np.bincount(each[each >= 0], minlength=4) for each in MAPS]
    assert np.array_equal(ef.Labels(REGIONS).counts.toarray(), expected)
    assert np.array_equal(REGIONS[2].label_map, MAPS[2])


@pytest.mark.parametrize(
    "make",
    [
        ef.Balanced,
        lambda data: ef.RepeatFactor(data, instance_aware=True, threshold=0.3),
        lambda data: ef.Weighted(ef.solve_weights(data)),
    ],
)
def test_a_million_million_pixels_do_not_overflow(make):
    """Counts that are all a billion times as large balance as well."""
    contents = contents_of(regions(40))
    maps = contents.label_maps
    counts = replace(maps.counts, pixels=maps.counts.pixels * 10**9)
    huge = ef.Dataset(replace(contents, label_maps=replace(maps, counts=counts)))
    small = ef.Labels(regions(40)).instance_counts
    assert ef.Labels(huge).instance_counts.tolist() == [n * 10**9 for n in small.tolist()]
    natural, usual, ours = (
        ef.forecast(strategy, data).share
        for strategy, data in (
            (ef.Shuffle(huge), huge),
            (make(regions(40)), regions(40)),
            (make(huge), huge),
        )
    )
    assert ours == pytest.approx(usual, abs=0.01)
    assert ours[3] > natural[3]
    assert sorted(np.concatenate([*ef.split(huge, {"a": 0.5, "b": 0.5}).values()])) == [*range(40)]


def test_maps_follow_subset_remap_concat_and_pickling():
    merged = REGIONS.remap({"g": "r", "b": None})
    assert np.array_equal(merged[1].label_map, np.array([0, 0, -1, 1, -1])[MAPS[1]])
    both = pickle.loads(pickle.dumps(ef.concat([merged, REGIONS.subset([4, 1])])))
    assert both.classes == ("r", "y", "g", "b")
    assert np.array_equal(both[8].label_map, np.array([0, 2, 3, 1, -1])[MAPS[1]])
    counted = [np.bincount(s.label_map[s.label_map >= 0], minlength=4) for s in both]
    assert np.array_equal(ef.Labels(both).counts.toarray(), counted)
    assert len({each.fingerprint for each in (REGIONS, merged, REGIONS.remap({"b": None}))}) == 3


def test_a_saved_map_comes_back_from_its_masks(tmp_path):
    REGIONS.save(tmp_path / "maps.json")
    again = ef.load_dataset(tmp_path / "maps.json")
    assert all(np.array_equal(s.label_map, m) for s, m in zip(again, MAPS, strict=True))


def test_instance_masks_give_a_map():
    data = shapes_dataset(3)
    for sample in data:
        expected = np.where(sample.image.any(axis=2), sample.image.argmax(axis=2), 3)
        recipe = Segmentation(expected.shape, ignore=3, mode="eval").bind(data)
        assert np.array_equal(recipe(sample)["label_map"], expected)


def test_a_function_that_reshapes_the_image_must_give_the_map():
    def cut(sample, rng):
        return sample.replace(image=sample.image[10:])

    def cut_both(sample, rng):
        return sample.replace(image=sample.image[10:], label_map=sample.label_map[10:])

    for make in (lambda f: ef.Augment(transform=f)), (lambda f: [ops.Mosaic(), ops.Apply(f)]):
        recipe = Segmentation(96, augment=make(cut_both), dtype="uint8").bind(REGIONS)
        assert assert_on_their_regions(recipe(REGIONS[0])) > 0.5
        with pytest.raises(ef.EvenfeedError, match="label_map="):
            Segmentation(96, augment=make(cut)).bind(REGIONS)(REGIONS[0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Segmentation(augment=[ops.MixUp()]), "two classes"),
        (lambda: Segmentation(augment=[ops.Drop()]), "Drop"),
        (lambda: Segmentation(augment=[ops.CopyPaste(1)]).bind(REGIONS), "no objects"),
        (lambda: Segmentation(ignore=2).bind(REGIONS), "label of 'b'"),
        (lambda: ef.recipes.Yolo().bind(REGIONS), "Segmentation"),
        (lambda: ef.recipes.RetinaNet().bind(REGIONS), "Segmentation"),
        (lambda: ef.concat([REGIONS, shapes_dataset(2)]), "cannot be joined"),
        (lambda: REGIONS[0].replace(label_map=MAPS[0] + 9), "label_map holds"),
        (lambda: REGIONS[0].replace(label_map=MAPS[0] / 2), "whole numbers"),
    ],
)
def test_what_has_no_meaning_is_refused(make, message):
    with refused_as_argument(message):
        make()


@pytest.mark.parametrize(
    ("data", "recipe"),
    [
        (REGIONS, Segmentation(48, augment=[ops.Mosaic(0.5), *Segmentation().augment])),
        (faces(7), ef.recipes.Detection(48, keypoints=True, oriented=True, augment=ops.yolo())),
    ],
)
def test_the_stream_is_the_same_on_any_ranks_workers_and_cache(data, recipe, tmp_path):
    def stream(world_size=1, **options):
        options |= {"strategy": ef.Balanced(data, epoch_size=24), "world_size": world_size}
        ranks = [
            ef.Loader(data, recipe, 6 // world_size, rank=n, **options) for n in range(world_size)
        ]
        return valid_rows(*(batch for step in zip(*ranks, strict=True) for batch in step))

    expected = stream(workers=0)
    assert stream(3, workers=2) == expected
    assert stream(2, cache="memory") == expected
    assert stream(cache=tmp_path) == stream(cache=tmp_path) == expected


@pytest.mark.parametrize("data", [REGIONS, faces(2)])
def test_notebooks_show_them(data):
    assert "<img" in data._repr_html_()
    assert "<img" in data[0]._repr_html_()


@pytest.mark.parametrize(
    ("dtype", "void", "wrapping"),
    [(np.uint32, 2**32 - 1, 2**31), (np.int64, -(2**63), 2**32 + 1), (np.uint64, 2**64 - 1, 2**32)],
)
def test_a_value_beyond_32_bits_is_void_or_refused_and_never_wraps(dtype, void, wrapping):
    def label_map(value):
        maps, images = [np.array([[0, 1, value]], dtype)], [np.zeros((1, 3, 3), np.uint8)]
        return ef.Dataset.from_arrays(images, label_maps=maps, classes=["a", "b"])[0].label_map

    assert label_map(void).tolist() == [[0, 1, -1]]
    with pytest.raises(ef.DataError, match=f"has the value {wrapping:,}"):
        label_map(wrapping)


def test_the_masked_pixels_of_a_map_are_void():
    maps, images = [np.ma.masked_equal([[0, 1, 1]], 0)], [np.zeros((1, 3, 3), np.uint8)]
    data = ef.Dataset.from_arrays(images, label_maps=maps, classes=["a", "b"])
    assert data[0].label_map.tolist() == [[-1, 1, 1]]
