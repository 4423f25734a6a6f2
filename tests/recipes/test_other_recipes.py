"""Torchvision, Detr, Classification and plain functions, without their frameworks."""

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.data.sample import source_of
from evenfeed.recipes import Classification, Detr, Torchvision
from tests.builders import coco_file, encoded, leaves, noise, random_dataset, refused_as_argument


def test_torchvisions_targets(load):
    loader = ef.Loader(load(coco_file()), Torchvision(80, 125, masks=True, mode="eval"), 3)
    batch = loader.batch(0, 0)
    assert [image.shape for image in batch["images"]] == [(3, 80, 120), (3, 125, 75), (3, 80, 80)]
    assert all(0 <= image.min() < 0.2 < 0.8 < image.max() <= 1 for image in batch["images"])
    first, _, empty = batch["targets"]
    assert first["boxes"] == pytest.approx(np.array([[8, 12, 28, 36]]))
    assert (first["labels"].tolist(), first["masks"].sum()) == ([2], 480)
    assert [empty[name].shape for name in ("boxes", "labels", "masks")] == [
        (0, 4),
        (0,),
        (0, 80, 80),
    ]

    boxes = [target["boxes"] for target in batch["targets"]]
    labels = [target["labels"] for target in batch["targets"]]
    result = loader.to_coco(batch, boxes, labels, labels, box_format="xyxy")[0]
    assert (result["category_id"], result["bbox"]) == (3, pytest.approx([4, 6, 10, 12]))


def test_detrs_boxes_are_fractions_of_each_images_own_size(load):
    batch = ef.Loader(load(coco_file()), Detr(60, 200, mode="eval"), 2).batch(0, 0)
    assert batch["pixel_values"].shape == (2, 3, 100, 90)
    assert batch["pixel_mask"].sum(axis=(1, 2)).tolist() == [60 * 90, 100 * 60]
    assert not (batch["pixel_values"] * (1 - batch["pixel_mask"][:, None])).any()
    first = batch["labels"][0]
    assert first["boxes"] == pytest.approx(np.array([[9 / 60, 12 / 40, 10 / 60, 12 / 40]]))
    assert first["class_labels"].tolist() == [1]


def test_detr_replaces_an_image_whose_size_cannot_be_read():
    data = random_dataset(12, broken=[0])
    with pytest.warns(ef.EvenfeedWarning, match="another item"):
        batches = list(ef.Loader(data, Detr(30, 60), 1, on_error="replace"))
    assert all(batch["pixel_mask"].any() and batch["index"][0] for batch in batches)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([1, None, [2, 2]], [1, -1, 2]), ([1, None, [0, 2, 2]], [[0, 1, 0], [0, 0, 0], [1, 0, 1]])],
)
def test_a_label_is_multi_hot_only_if_an_item_has_several_classes(labels, expected):
    data = ef.Dataset.from_arrays([noise(9, 20)] * 3, labels=labels)
    recipe = Classification((6, 8), mode="eval", channels_first=True, dtype="float16")
    batch = ef.Loader(data, recipe, 3).batch(0, 0)
    assert batch.keys() == {"image", "label", "index", "valid", "matrix", "image_info", "flipped"}
    assert (batch["label"].tolist(), batch["image"].shape) == (expected, (3, 3, 6, 8))
    assert batch["label"].dtype == (np.int64 if batch["label"].ndim == 1 else np.float32)


@pytest.mark.parametrize(
    ("scale", "least", "most"), [((0.8, 1.2), 0.08, 1), ((0.3, 0.5), 0.3, 0.5)]
)
def test_random_crops_cover_their_range_of_areas_and_ratios(scale, least, most):
    ramps = np.dstack([*np.indices((250, 250)), np.zeros((250, 250))]).astype(np.uint8)
    sample = ef.Dataset.from_arrays([ramps], labels=[0])[0]
    recipe = Classification(100, augment=ef.Augment(scale=scale), dtype="uint8")
    rows = [recipe(sample, seed) for seed in range(400)]
    height, width = np.array([np.ptp(row["image"], axis=(0, 1))[:2] for row in rows]).T / 0.99 / 250
    assert ((height * width).min(), (height * width).max()) == pytest.approx(
        (least, most), abs=0.04
    )
    assert ((width / height).min(), (width / height).max()) == pytest.approx(
        (3 / 4, 4 / 3), abs=0.03
    )
    assert all(row["flipped"] == (row["image"][0, 0, 1] > row["image"][0, -1, 1]) for row in rows)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subsampling": 0},
        {"subsampling": 1},
        {"progressive": True},
        {"restart_marker_blocks": 3},
    ],
)
def test_rows_below_a_crop_are_not_decoded_and_change_nothing(options):
    file = encoded(noise(203, 131), **options)
    lazy = ef.Dataset.from_arrays([file], labels=[0])
    whole = ef.Dataset.from_arrays([lazy[0].image], labels=[0])
    for size in 24, 64, 300:
        recipe = Classification(size, dtype="uint8")
        for seed in range(40):
            assert np.array_equal(recipe(lazy[0], seed)["image"], recipe(whole[0], seed)["image"])
    rows = len(source_of(lazy[0]).picture(depth=50)[0])
    assert rows == 203 if "progressive" in options else 50 <= rows < 60
    for seed in range(10):
        with pytest.raises(ef.DataError, match="cannot be decoded"):
            recipe(ef.Dataset.from_arrays([file[:-99]], labels=[0])[0], seed)


def test_a_function_is_a_recipe(small):
    scratch = np.zeros(2)

    def describe(sample, rng):
        scratch[:] = sample.id, rng.random()
        return {"values": scratch, "nested": {"count": len(sample.labels)}, "name": f"n{sample.id}"}

    loader = ef.Loader(small, describe, 7, workers=0)
    batches = list(loader)
    assert leaves(batches[0]).keys() == {
        "/values",
        "/nested/count",
        "/name",
        "/flipped",
        "/index",
        "/valid",
    }
    values = np.concatenate([batch["values"] for batch in batches])
    assert values[:, 0].tolist() == ef.Shuffle(small).plan(7).tolist()
    assert len(set(values[:, 1])) == 21
    assert sum(loader.stats.classes.values()) == len(small.objects)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (
            lambda s, _: {"image": s.image},
            r"\['image'\] has uint8 \[.*\] for item .* resize or pad",
        ),
        (lambda s, _: {str(s.id): 1}, "has the keys"),
        (lambda s, _: s.image, "must be a dict of arrays"),
        (lambda s, _: {"index": 1}, "returns 'index'"),
        (ef.recipes.RetinaNet, r"such as ef.recipes.RetinaNet\(640\)"),
    ],
)
def test_a_functions_mistake_is_named(small, recipe, message):
    with refused_as_argument(message):
        list(ef.Loader(small, recipe, 4))
