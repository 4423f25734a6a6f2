"""`forecast(recipe=)` counts what a Loader delivers."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed import ops, recipes
from evenfeed.images.stores import Stored
from tests import exports
from tests.annotations.painted import regions
from tests.builders import refused_as_argument, shapes_dataset
from tests.ops.lists import geometry, op_lists, unchanged

DATA = shapes_dataset(14)
STRATEGY = ef.Balanced(DATA, epoch_size=23)


def delivered(data, recipe, strategy, batch_size, seed=0, epoch=0):
    loader, pixels = ef.Loader(data, recipe, batch_size, strategy=strategy, seed=seed), 0
    loader.set_epoch(epoch)
    for batch in loader:
        if "label_map" in batch:
            pixels += np.bincount(batch["label_map"].ravel(), minlength=256)[: len(data.classes)]
    return np.array([*loader.stats.classes.values()]) if np.isscalar(pixels) else pixels


def assert_exact(recipe, seed=0, epoch=0, data=DATA):
    found = ef.forecast(STRATEGY, data, batch_size=2, seed=seed, epoch=epoch, recipe=recipe)
    assert found.counts.tolist() == delivered(data, recipe, STRATEGY, 2, seed, epoch).tolist()
    assert not found.is_estimate


@settings(max_examples=40)
@given(
    op_lists(
        *geometry(),
        st.builds(ops.Drop, st.just(0.5), st.just(6)),
        st.builds(ops.RandAugment),
        st.builds(ops.OneOf, st.builds(ops.TrivialAugment), st.builds(ops.Erase)),
        once=(ops.Mosaic, ops.MixUp, ops.CutMix, ops.MirrorPaste, ops.Aim),
    ),
    st.integers(0, 2**32),
    st.booleans(),
)
def test_it_is_exact_for_any_list(augment, seed, masks):
    before_paste = itertools.takewhile(lambda op: type(op) is not ops.MirrorPaste, augment)
    if any(type(op) is ops.MirrorPaste for op in augment):
        painters = [op for op in before_paste if type(op) in (ops.RandAugment, ops.OneOf)]
        augment = [*(op for op in augment if op not in painters), *painters]
    assert_exact(recipes.Detection(40, masks, augment=augment), seed, seed % 3)


def test_a_paste_from_a_painted_image_is_an_estimate():
    recipe = recipes.Detection(40, augment=[ops.RandAugment(), ops.MirrorPaste(0.5)])
    found = ef.forecast(STRATEGY, DATA, batch_size=2, recipe=recipe)
    assert found.is_estimate
    assert found.counts == pytest.approx(delivered(DATA, recipe, STRATEGY, 2, 0, 0), rel=0.05)


ZOOM = ef.Augment(scale=(1, 4))


@pytest.mark.parametrize(
    "recipe",
    [
        recipes.Yolo(32, augment=ops.yolo(until=1)),
        recipes.Yolo(32, task="segment"),
        recipes.Yolo(32, task="obb"),
        recipes.RTDetr(32, sizes=[32, 96], augment=[*ops.rtdetr(), ops.Drop(side=8)]),
        recipes.RetinaNet(128, augment=ZOOM),
        recipes.MaskRCNN(64, augment=ZOOM),
        recipes.MaskRCNN(64, mode="eval"),
        recipes.ShapeMask(128, augment=ZOOM),
        recipes.Torchvision(32, 48, augment=ZOOM),
        recipes.Detr(32, 48, augment=ZOOM),
        recipes.Classification(16),
        recipes.Classification(16, augment=[ops.MixUp()]),
        recipes.Classification(16, augment=ops.imagenet()),
        recipes.Detection(32, augment=[ops.Mosaic()], max_instances=4),
    ],
    ids=lambda recipe: type(recipe).__name__,
)
@pytest.mark.filterwarnings("ignore:.*max_instances")
def test_it_is_exact_for_every_recipe(recipe):
    assert_exact(recipe, epoch=0)
    assert_exact(recipe, epoch=1)


def test_it_decodes_no_photo_although_the_format_has_no_sizes(tmp_path, monkeypatch):
    exports.as_yolo(DATA, tmp_path)
    recipe = recipes.Yolo(32, augment=[*ops.yolo(), ops.Aim()])
    assert_exact(recipe, data=ef.load_dataset(tmp_path))
    monkeypatch.setattr(Stored, "decode", lambda *_: pytest.fail("decoded"))
    pasting = recipes.Yolo(32, augment=[ops.CopyPaste(2)])
    for each in recipe, pasting:
        assert ef.forecast(STRATEGY, ef.load_dataset(tmp_path), recipe=each).counts.all()


@pytest.mark.parametrize(
    ("data", "recipe"),
    [
        (DATA, recipes.Detection(48, augment=ef.Augment(scale=(1, 2), copy_paste=2))),
        (
            shapes_dataset(14, with_masks=False),
            recipes.Yolo(48, augment=[*ops.yolo(), ops.CopyPaste(2)]),
        ),
        (DATA, recipes.Segmentation(48)),
        (regions(14), recipes.Segmentation(48, augment=[ops.Crop((0.5, 2)), ops.Aim()])),
        (regions(14), recipes.Segmentation(48, augment=[ops.Mosaic(), ops.Affine(degrees=90)])),
    ],
)
def test_an_estimate_is_within_five_percent_and_says_so(data, recipe):
    strategy = ef.Weighted(np.ones(14), epoch_size=200)
    found = ef.forecast(strategy, data, batch_size=8, recipe=recipe)
    assert found.counts == pytest.approx(delivered(data, recipe, strategy, 8), rel=0.05)
    assert found.is_estimate
    assert "estimate" in repr(found)


def test_without_a_recipe_it_counts_whole_items():
    counts = ef.Labels(DATA).counts.toarray()[STRATEGY.plan(64)].sum(axis=0)
    assert ef.forecast(STRATEGY, DATA).counts.tolist() == counts.tolist()


@pytest.mark.parametrize(
    ("labels", "recipe", "message"),
    [
        (DATA, recipes.Yolo(augment=[ops.Apply(unchanged)]), "Apply"),
        (DATA, recipes.RetinaNet(augment=ef.Augment(transform=unchanged)), "transform"),
        (DATA, unchanged, "function of your own"),
        (DATA, recipes.Segmentation(augment=[ops.CopyPaste(1)]), "Copy-paste"),
        (ef.Labels(DATA), recipes.Yolo(), "Dataset"),
    ],
)
def test_what_needs_pixels_is_refused(labels, recipe, message):
    with refused_as_argument(message):
        ef.forecast(STRATEGY, labels, recipe=recipe)
