"""MaskRCNN and ShapeMask: their outputs, their draws, and where they correct the reference."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed.recipes import Detection, Detr, MaskRCNN, ShapeMask, Torchvision
from evenfeed.targets.anchor_targets import sample_anchors
from evenfeed.targets.sampled_masks import sample_objects
from tests.builders import (
    assert_fair,
    coco_file,
    leaves,
    noise,
    refused_as_argument,
    seeds,
    shapes_dataset,
)

DATA = shapes_dataset()
ANCHORS = {"anchors": ef.Anchors(3, 5, 1), "flat": True}
RCNN, SHAPE = MaskRCNN(64, **ANCHORS, mask_crop_size=6), ShapeMask(64, **ANCHORS)
COMMON = {"image", "matrix", "image_info", "source_id", "index", "valid", "flipped", "anchor_boxes"}
DENSE = {
    "/cls_targets": ("int32", 252),
    "/box_targets": ("float32", 252, 4),
    "/num_positives": ("float32",),
}
PROPOSALS = {
    "/rpn_score_targets": ("int32", 252),
    "/rpn_box_targets": ("float32", 252, 4),
    "/gt_boxes": ("float32", 4, 4),
    "/gt_classes": ("int64", 4),
}
SLOTS = {
    "/mask_boxes": ("float32", 8, 4),
    "/mask_outer_boxes": ("float32", 8, 4),
    "/mask_classes": ("int64", 8),
    "/mask_targets": ("float32", 8, 32, 32),
    "/fine_mask_targets": ("float32", 8, 128, 128),
    "/mask_is_valid": ("int32", 8),
}
TRUTH = {
    "/groundtruths/boxes": ("float32", 4, 4),
    "/groundtruths/classes": ("int64", 4),
    "/groundtruths/areas": ("float32", 4),
    "/groundtruths/is_crowds": ("int32", 4),
    "/groundtruths/num_detections": ("int32",),
    **{f"/groundtruths/{name}": ("int64",) for name in ("source_id", "height", "width")},
}


def with_masks(*masks, labels=None):
    labels = list(range(len(masks))) if labels is None else labels
    return ef.Dataset.from_arrays([noise(*masks[0].shape)], labels=[labels], masks=[masks])


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (RCNN, PROPOSALS | {"/gt_masks": ("float32", 4, 6, 6)}),
        (replace(RCNN, masks=False), PROPOSALS),
        (replace(RCNN, mode="eval"), TRUTH),
        (replace(RCNN, mode="predict"), {}),
        (SHAPE, DENSE | SLOTS),
        (replace(SHAPE, mode="eval"), DENSE | TRUTH),
        (replace(SHAPE, mode="predict"), {}),
    ],
)
def test_keys_shapes_and_dtypes_in_every_mode(recipe, expected):
    batch = leaves(ef.Loader(DATA, recipe, 2).batch(0, 0))
    found = {
        name: (x.dtype.name, *x.shape[1:]) for name, x in batch.items() if name[1:] not in COMMON
    }
    assert (found, len(batch)) == (expected, len(expected) + len(COMMON))


def test_levels_hold_the_same_draws_as_the_flat_layout():
    flat, levels = (ef.Loader(DATA, replace(RCNN, flat=f), 5).batch(0, 0) for f in (True, False))
    for name, shape in (("rpn_score_targets", (5, -1)), ("rpn_box_targets", (5, -1, 4))):
        joined = np.concatenate([level.reshape(shape) for level in levels[name].values()], axis=1)
        assert np.array_equal(joined, flat[name])


@given(st.tuples(*[st.integers(0, 60)] * 3).filter(any), st.integers(1, 80), st.floats(0, 1), seeds)
def test_anchor_sampling_keeps_its_quotas(counts, total, share, key):
    matches = np.repeat(np.int32([0, -1, -2]), counts)
    positives, background = sample_anchors(matches, total, share, key)
    assert (
        len(set(positives))
        == len(positives)
        == min(counts[0], int(np.float32(share) * np.float32(total)))
    )
    assert len(set(background)) == len(background) == min(counts[1], total - len(positives))
    assert set(matches[positives]) <= {0}
    assert set(matches[background]) <= {-1}


@pytest.mark.parametrize("ignored", [0, 30, 600])
def test_anchor_sampling_is_uniform(ignored):
    matches = np.repeat(np.int32([0, -1, -2]), [12, 40, ignored])
    drawn = [sample_anchors(matches, 10, 0.4, key) for key in range(2000)]
    counts = np.bincount(np.concatenate([np.concatenate(each) for each in drawn]))
    assert_fair(counts[:12]), assert_fair(counts[12:])
    pairs = Counter(pair for each, _ in drawn for pair in itertools.combinations(sorted(each), 2))
    assert_fair(list(pairs.values()), np.full(66, 1 / 66))


def test_box_targets_cover_the_positives_that_are_not_drawn():
    few, every = (
        replace(RCNN, rpn_batch_size_per_im=n, thresholds=(0.1, 0.2))(DATA[0]) for n in (4, 999)
    )
    assert Counter(few["rpn_score_targets"].tolist()) == {1: 2, 0: 2, -1: 248}
    assert np.array_equal(few["rpn_box_targets"].any(axis=1), every["rpn_score_targets"] == 1)


@pytest.mark.parametrize("compat", [False, True])
def test_the_rpns_thresholds_are_honoured(compat):
    strict, lenient = (
        replace(RCNN, thresholds=limits, compat=compat, rpn_fg_fraction=1)(DATA[0])[
            "rpn_score_targets"
        ]
        for limits in ((0.3, 0.7), (0.05, 0.2))
    )
    assert (lenient == 1).sum() > (strict == 1).sum()
    assert (lenient == 0).sum() < (strict == 0).sum()


@pytest.mark.parametrize("size", [(200, 200), (90, 300)])
def test_crops_do_not_depend_on_the_output_size_or_a_masks_place(size):
    top, bottom = np.zeros((2, 100, 100), np.uint8)
    top[4:12, 4:12] = bottom[88:96, 88:96] = 255
    recipe = replace(RCNN, size=size, augment=None, mask_crop_size=9)
    edge = np.array([0.5] + [1] * 7 + [0.5])
    crops = recipe(with_masks(top, bottom)[0])["gt_masks"]
    assert crops == pytest.approx(np.array([np.outer(edge, edge)] * 2), abs=1e-4)
    shifted = replace(recipe, compat=True)(with_masks(top, bottom)[0])["gt_masks"]
    assert np.abs(shifted[0] - shifted[1]).max() > 0.8


def test_crops_follow_a_window_of_an_enlarged_image():
    recipe = replace(RCNN, size=(50, 70), augment=ef.Augment(scale=(2, 2)), mask_crop_size=16)
    for seed in range(10):
        row = replace(recipe, dtype="uint8")(DATA[0], seed)
        for (y0, x0, y1, x1), crop, label in zip(
            row["gt_boxes"], row["gt_masks"], row["gt_classes"], strict=True
        ):
            if label >= 0:
                ys, xs = (np.linspace(a, b - 0.01, 16).astype(int) for a, b in ((y0, y1), (x0, x1)))
                assert np.abs(row["image"][np.ix_(ys, xs)][..., label] / 255 - crop).mean() < 0.12


def test_objects_beyond_max_instances_still_label_anchors():
    with pytest.warns(ef.EvenfeedWarning, match="more than max_instances=1"):
        loader = ef.Loader(DATA, replace(RCNN, max_instances=1, augment=None), 12)
    short, whole = next(iter(loader)), ef.Loader(DATA, replace(RCNN, augment=None), 12).batch(0, 0)
    assert np.array_equal(short["rpn_box_targets"], whole["rpn_box_targets"])
    assert np.array_equal(short["gt_masks"], whole["gt_masks"][:, :1])
    assert loader.stats.overflow == len(DATA.objects) - 11


@given(st.integers(1, 20), st.integers(1, 20), seeds)
def test_slots_hold_distinct_objects_or_all_of_them_evenly(count, slots, key):
    counts = np.bincount(sample_objects(count, slots, key), minlength=count)
    assert counts.sum() == slots
    assert (
        counts.max() == 1
        if count >= slots
        else counts.tolist() == np.bincount(np.arange(slots) % count).tolist()
    )


def test_slots_are_uniform_and_jitter_is_normal():
    assert_fair(np.bincount(np.concatenate([sample_objects(9, 2, key) for key in range(2000)])))
    mask = np.pad(np.ones((16, 32)), [(24, 24), (16, 16)])
    recipe = replace(
        SHAPE, augment=None, num_sampled_masks=4000, mask_crop_size=1, box_jitter_scale=0.05
    )
    boxes = recipe(with_masks(mask)[0])["mask_boxes"]
    shifts = ((boxes[:, :2] + boxes[:, 2:]) / 2 - 32) / (16, 32)
    noises = np.hstack([shifts, np.log((boxes[:, 2:] - boxes[:, :2]) / (16, 32))]) / 0.05
    assert noises.mean(axis=0) == pytest.approx(np.zeros(4), abs=0.06)
    assert np.cov(noises.T) == pytest.approx(np.eye(4), abs=0.08)
    assert (np.abs(noises) > 2).mean() == pytest.approx(0.0455, abs=0.007)


def test_outer_boxes_stay_in_output_pixels():
    mask = np.pad(np.ones((4, 8)), [(6, 22), (10, 14)])
    recipe = replace(
        SHAPE, augment=None, box_jitter_scale=0, outer_box_scale=1.5, upsample_factor=1
    )
    row = recipe(with_masks(mask)[0])
    assert row["mask_boxes"].tolist() == [[12, 20, 20, 36]] * 8
    assert row["mask_outer_boxes"].tolist() == [[10, 16, 22, 40]] * 8
    assert row["mask_targets"].mean() == pytest.approx(1 / 1.5**2, abs=0.06)
    assert np.array_equal(row["mask_targets"], row["fine_mask_targets"])


@pytest.mark.parametrize("use_category", [True, False])
@pytest.mark.parametrize(("split", "valid"), [("all", {3, 8, 12}), ("voc", {3}), ("nonvoc", {8})])
def test_splits_test_the_files_own_class_ids(load, split, valid, use_category):
    for class_id in (3, 8, 12):
        file = coco_file()
        file["categories"][1]["id"] = file["annotations"][1]["category_id"] = class_id
        recipe = replace(
            SHAPE, mask_train_class=split, use_category=use_category, class_ids="source"
        )
        row = recipe(load(file)[0])
        assert row["mask_is_valid"].tolist() == [class_id in valid] * 8
        assert {*row["mask_classes"], row["cls_targets"].max()} == {class_id if use_category else 1}
    truth = replace(recipe, mode="eval")(load(file)[0])["groundtruths"]
    assert truth["classes"].tolist() == [12, 7]


def test_a_size_between_strides_is_padded_with_its_anchors():
    row = ShapeMask(600, compat=True)(DATA[0])
    assert (row["image"].shape, row["cls_targets"][7].shape) == ((640, 640, 3), (5, 5, 9))


def test_an_object_without_a_mask_keeps_its_box_and_is_marked(load):
    file = coco_file()
    file["annotations"][2] |= {"iscrowd": 0, "segmentation": []}
    sample = load(file)[0]
    row = replace(RCNN, augment=None)(sample)
    assert (row["gt_classes"].tolist(), row["gt_masks"].max(axis=(1, 2)).tolist()) == (
        [1, 2],
        [1, -1],
    )
    row = replace(SHAPE, augment=None)(sample)
    assert row["mask_is_valid"].tolist() == (row["mask_classes"] == 1).tolist()
    for row in (
        Detection(64, masks=True, augment=None)(sample),
        Torchvision(40, 60, True, mode="eval")(sample)["targets"],
        Detr(40, 60, True, mode="eval")(sample)["labels"],
    ):
        assert row["has_mask"].tolist() == row["masks"].any(axis=(1, 2)).tolist() == [True, False]


def test_only_the_masks_that_are_used_are_read(load):
    file = coco_file()
    file["annotations"][2]["segmentation"] = {"size": [40, 60], "counts": [5]}
    data = load(file)
    assert RCNN(data[0])["gt_masks"].max() == 1
    assert replace(SHAPE, mode="eval", skip_crowds=False)(data[0])["num_positives"] > 0
    with pytest.raises(ef.DataError, match="Object 1 of .*a.jpg has RLE runs"):
        replace(RCNN, skip_crowds=False)(data[0])


@pytest.mark.parametrize("recipe", [RCNN, SHAPE, Detection(masks=True), Torchvision(masks=True)])
def test_no_masks_at_all_names_the_file(load, recipe):
    file = coco_file()
    del file["annotations"][1]["segmentation"]
    with pytest.raises(ef.DataError, match="no object in .*annotations.json has a mask"):
        ef.Loader(load(file), recipe, 2)
    with pytest.raises(ef.DataError, match="annotations.json has a mask"):
        ef.ground_truth(load(file), masks=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: MaskRCNN(mask_crop_size=0), "mask_crop_size must be at least 1"),
        (lambda: MaskRCNN(rpn_fg_fraction=50), "rpn_fg_fraction must be a finite number from 0 to"),
        (lambda: MaskRCNN(masks="yes"), "masks must be True or False"),
        (lambda: ShapeMask(outer_box_scale=0.9), "outer_box_scale must be a finite number from 1"),
        (lambda: ShapeMask(mask_train_class="coco"), "must be one of 'all', 'voc', 'nonvoc'"),
        (lambda: ShapeMask(upsample_factor=10**6), "upsample_factor must be at most 128"),
        (lambda: Detr(800, 600), "max_size must be at least min_size"),
        (lambda: Torchvision(10**5, 10**5), "over the limits"),
    ],
)
def test_a_bad_argument_is_named(mistake, message):
    with refused_as_argument(message):
        mistake()
