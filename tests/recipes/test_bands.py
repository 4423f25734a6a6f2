"""Recipes on images that are not RGB bytes."""

from dataclasses import replace

import numpy as np
import pytest

import evenfeed as ef
from evenfeed import ops
from evenfeed.recipes import Classification, Detection, RTDetr, Segmentation, Yolo
from tests.builders import refused_as_argument


def deep(bands, dtype="float32", seed=0, **options):
    """Band b lies around 1000 (b + 1), or for bytes around 30 (b + 1)."""
    rng, step = np.random.default_rng(seed), 1000 if dtype == "float32" else 30
    images = rng.normal(step * np.arange(1, bands + 1), step / 10, (6, 32, 32, bands)).astype(dtype)
    fields = {
        "labels": [[0]] * 6,
        "masks": [np.pad(np.ones((1, 8, 8)), [(0, 0), *[(2, 22)] * 2])] * 6,
    }
    return ef.Dataset.from_arrays([*images], bands="all", dtype=dtype, **fields, **options)


def images_of(data, recipe):
    return ef.Loader(data, recipe, len(data), strategy=ef.Sequential(data)).batch(0, 0)["image"]


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_floats_without_a_range_stay_as_they_are(bands):
    data = deep(bands)
    assert np.array_equal(images_of(data, Detection(32, mode="eval")), [s.image for s in data])


@pytest.mark.parametrize(("bands", "dtype"), [(5, "float32"), (3, "uint8"), (4, "uint8")])
def test_auto_normalises_each_band_and_passes_to_another_split(bands, dtype):
    train, val = deep(bands, dtype), deep(bands, dtype, seed=1)
    bound = Detection(32, mean="auto", std="auto", augment=None).bind(train)
    images = images_of(train, bound)
    assert images.mean(axis=(0, 1, 2)) == pytest.approx([0] * bands, abs=0.01)
    assert images.std(axis=(0, 1, 2)) == pytest.approx([1] * bands, abs=0.01)
    for other in bound, replace(bound, mode="eval"):
        assert (other.bind(val).mean, other.bind(val).std) == (bound.mean, bound.std)


def test_each_band_has_its_own_mean_and_std():
    data, mean, std = deep(4), (1000, 0, -5, 4000), (100, 1, 2, 50)
    expected = (np.array([sample.image for sample in data]) - mean) / std
    recipe = Detection(32, mode="eval", mean=mean, std=std)
    assert images_of(data, recipe) == pytest.approx(expected, abs=1e-3)
    with refused_as_argument("mean has 3 values, .* have 4 band"):
        Detection(mean=(0.5, 0.5, 0.5)).bind(data)


@pytest.mark.parametrize("recipe", [Yolo(32), RTDetr(32), Segmentation(32), Classification(32)])
def test_a_default_list_leaves_out_its_colour_ops(recipe):
    batch = ef.Loader(deep(5, value_range=(0, 6000)), recipe, 2).batch(0, 0)
    assert sorted(next(iter(batch.values())).shape) == [2, 5, 32, 32]


@pytest.mark.parametrize("op", [ops.HSV(), ops.Gray(1), ops.OneOf(ops.RandAugment())])
def test_a_listed_colour_op_is_refused(op):
    with refused_as_argument("needs three bands .* has 4"):
        Detection(augment=[op]).bind(deep(4, "uint8"))
    with refused_as_argument("value_range"):
        Detection(augment=[op]).bind(deep(3))


def test_the_other_ops_keep_each_band_apart():
    augment = [ops.CopyPaste(2), ops.Mosaic(), ops.MirrorPaste(1), ops.Affine((3, 4), 20)]
    augment += [ops.MixUp(1), ops.CutMix(1), ops.Apply(lambda sample, _: sample), ops.Erase(1)]
    images = images_of(deep(5), Detection(32, augment=augment, mean="auto", std="auto"))
    assert images.shape == (6, 32, 32, 5)
    assert 0.3 < images.std() < np.abs(images).max() < 6


def test_nan_never_reaches_a_batch():
    image = np.ones((16, 16, 2), np.float32)
    image[4:8], image[10, 10] = np.nan, np.inf
    data = ef.Dataset.from_arrays([image] * 2, labels=[0] * 2, bands="all", dtype="float32")
    assert np.isfinite(images_of(data, Classification(8, mean="auto", std="auto"))).all()
    with refused_as_argument("NaN"):
        images_of(data, Classification(8, augment=[ops.Pixels(lambda image, _: image * np.nan)]))


def test_auto_normalises_floats_that_hardly_vary():
    image = np.random.default_rng(0).normal(1e-4, 2e-5, (64, 64, 2))
    data = ef.Dataset.from_arrays([image], labels=[0], bands="all", dtype="float32")
    recipe = ef.recipes.Classification(64, mode="eval", crop=1, mean="auto", std="auto")
    (batch,) = ef.Loader(data, recipe, 1)
    expected = (image - image.mean(axis=(0, 1))) / image.std(axis=(0, 1))
    assert np.allclose(batch["image"].reshape(image.shape), expected, atol=1e-3)
