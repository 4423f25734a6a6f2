"""With compat=True, results equal those of the Model Garden's parser on 208 real images."""

import hashlib
import io
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from evenfeed.plan.draft import Draft
from tests.builders import leaves
from tests.render.placing import fixed_draws

PARSER = {
    "output_size": [640, 640], "min_level": 3, "max_level": 7, "num_scales": 3,
    "aspect_ratios": [0.5, 1, 2], "anchor_size": 4.0, "mode": "train",
}  # fmt: skip


@pytest.fixture
def fixed_augment(monkeypatch):
    """The draws with which the expected results were made."""
    monkeypatch.setattr(Draft, "draws", staticmethod(fixed_draws((0.37, 0.81))))
    return ef.Augment(flip=1, scale=(1.17, 1.17))


def group(file, name, key, image):
    splits = file[f"{name}_splits"]
    return file[key][splits[image] : splits[image + 1]]


def flatten(levels, *shape):
    return np.concatenate([level.reshape(-1, *shape) for level in levels.values()])


@pytest.fixture(scope="module")
def coco(shared):
    """The dataset, the expected inputs, and the dataset's item for each of those."""
    parts = [("coco", "train2017"), ("coco", "val2017"), ("coco/tiny50", None)]
    data = ef.concat([ef.load_dataset(shared / path, split=split) for path, split in parts])
    inputs = dict(np.load(shared / "expected/inputs.npz"))
    return data, inputs, [data.ids.tolist().index(value) for value in inputs["source_id"]]


def test_inputs(coco):
    data, inputs, items = coco
    recipe = ef.recipes.RetinaNet.from_model_garden(**PARSER | {"mode": "predict_with_gt"}).bind(
        data
    )
    assert len(items) == 208
    for image, item in enumerate(items):
        sample, sides = data[item], np.tile(inputs["size"][image], 2).astype(np.float32)
        assert zlib.crc32(sample.image.tobytes()) == inputs["crc32"][image, 2]
        truth = recipe(sample)["groundtruths"]
        count = truth["num_detections"]
        assert np.array_equal(truth["boxes"][:count], group(inputs, "box", "boxes", image) * sides)
        for ours, theirs in (("classes", "classes"), ("is_crowds", "is_crowd"), ("areas", "area")):
            assert np.array_equal(truth[ours][:count], group(inputs, "box", theirs, image))


@pytest.mark.parametrize("name", ["retinanet", "retinanet_aug"])
def test_outputs(shared, coco, fixed_augment, name):
    data, _, items = coco
    expected = dict(np.load(shared / f"expected/{name}.npz"))
    recipe = ef.recipes.RetinaNet.from_model_garden(**PARSER, use_bfloat16=False)
    if name == "retinanet_aug":
        recipe = replace(recipe, augment=fixed_augment)
        items = [items[image] for image in expected["image_index"]]
    recipe, lenient = (
        recipe.bind(data),
        replace(recipe, thresholds=(0.4, 0.5), flat=True).bind(data),
    )

    anchors = recipe(data[0])["anchor_boxes"]
    assert [list(level.shape) for level in anchors.values()] == expected[
        "anchor_level_shapes"
    ].tolist()
    assert hashlib.sha256(flatten(anchors, 4).tobytes()).hexdigest() == expected["anchor_sha256"]
    for image, item in enumerate(items):
        sample = data[item]
        row = recipe(sample)
        positive = group(expected, "pos", "pos_index", image)
        classes, deltas = np.full(76_725, -1), np.zeros((76_725, 4), np.float32)
        classes[positive] = group(expected, "pos", "pos_class", image)
        deltas[positive] = group(expected, "pos", "pos_target", image)
        assert np.array_equal(flatten(row["cls_targets"]), classes)
        assert np.abs(flatten(row["box_targets"], 4) - deltas).max() <= 1e-5
        assert row["num_positives"] == expected["num_positives"][image]
        assert np.array_equal(row["image_info"], expected["image_info"][image])
        pixels = row["image"][tuple(expected["pixel_yx"].T)]
        assert np.array_equal(pixels, expected["pixels_accurate"][image])
        classes[group(expected, "ignored04", "ignored04_index", image)] = -2
        assert np.array_equal(lenient(sample)["cls_targets"], classes)


RPN_PARSER = PARSER | {
    "output_size": [1024, 1024], "min_level": 2, "max_level": 6, "num_scales": 1,
    "anchor_size": 8.0,
}  # fmt: skip


@pytest.mark.parametrize("name", ["rpn", "rpn_aug"])
def test_region_proposal_targets(shared, coco, fixed_augment, name):
    data, _, items = coco
    expected = dict(np.load(shared / f"expected/{name}.npz"))
    # A batch of all the anchors draws each one that is not ignored.
    everything = {"rpn_batch_size_per_im": 261_888, "use_bfloat16": False}
    recipe = ef.recipes.MaskRCNN.from_model_garden(**RPN_PARSER | everything)
    if name == "rpn_aug":
        recipe = replace(recipe, augment=fixed_augment)
        items = [items[image] for image in expected["image_index"]]
    recipe = recipe.bind(data)
    anchors = flatten(recipe(data[0])["anchor_boxes"], 4)
    assert hashlib.sha256(anchors.tobytes()).hexdigest() == expected["anchor_sha256"]
    for image, item in enumerate(items):
        row, positive = recipe(data[item]), group(expected, "pos", "pos_index", image)
        scores, deltas = np.zeros(len(anchors)), np.zeros_like(anchors)
        scores[positive], scores[group(expected, "ignored", "ignored_index", image)] = 1, -1
        deltas[positive] = group(expected, "pos", "pos_target", image)
        assert np.array_equal(flatten(row["rpn_score_targets"]), scores)
        assert np.abs(flatten(row["rpn_box_targets"], 4) - deltas).max() <= 1e-5
        is_object = row["gt_classes"] >= 0
        for ours, theirs in (("gt_boxes", "boxes"), ("gt_classes", "classes")):
            assert np.array_equal(row[ours][is_object], group(expected, "box", theirs, image))
        assert np.array_equal(row["image_info"], expected["image_info"][image])
        pixels = row["image"][tuple(expected["pixel_yx"].T)]
        assert np.array_equal(pixels, expected["pixels_accurate"][image])


@pytest.mark.parametrize(("rows", "prefix"), [("object", "rcnn"), ("aug", "aug")])
def test_mask_crops(shared, coco, fixed_augment, rows, prefix):
    data, _, items = coco
    expected = dict(np.load(shared / "expected/masks.npz"))
    recipe = ef.recipes.MaskRCNN.from_model_garden(**RPN_PARSER, include_mask=True)
    recipe = (replace(recipe, augment=fixed_augment) if prefix == "aug" else recipe).bind(data)
    for image, index in enumerate(expected["image_index"]):
        row, crops = recipe(data[items[index]]), group(expected, rows, f"{prefix}_crops", image)
        assert np.array_equal(
            row["gt_boxes"][: len(crops)], group(expected, rows, f"{prefix}_boxes", image)
        )
        assert np.abs(row["gt_masks"][: len(crops)] - crops).max(initial=0) <= 1e-4
        assert (row["gt_masks"][len(crops) :] == -1).all()


def test_shapemask_targets(shared, coco):
    data, _, items = coco
    expected = dict(np.load(shared / "expected/masks.npz"))
    options = {"box_jitter_scale": 0, "outer_box_scale": 1.25, "num_sampled_masks": 40}
    recipe = ef.recipes.ShapeMask.from_model_garden(**PARSER | options).bind(data)
    dense = ef.recipes.RetinaNet.from_model_garden(**PARSER).bind(data)
    names = {"mask_outer_boxes": "outer_boxes", "mask_classes": "classes"}
    names |= {"mask_targets": "coarse", "fine_mask_targets": "fine"}
    for image, index in enumerate(expected["image_index"]):
        sample, boxes = data[items[index]], group(expected, "object", "shape_boxes", image)
        row = recipe(sample)
        for name, value in leaves(dense(sample)).items():
            assert np.array_equal(leaves(row)[name], value)
        if len(boxes):
            slots, objects = np.nonzero((row["mask_boxes"][:, None] == boxes).all(axis=2))
            assert (len(slots), len(set(objects))) == (40, len(boxes))
            for ours, theirs in names.items():
                values = group(expected, "object", f"shape_{theirs}", image)
                assert np.array_equal(row[ours], values[objects]), ours


def test_the_ground_truth_reader(shared, coco):
    data, inputs, items = coco
    truths, expected = list(ef.ground_truth(data)), np.load(shared / "expected/masks.npz")
    for image, item in enumerate(items):
        truth, size = truths[item], inputs["size"][image]
        assert [truth[key] for key in ("source_id", "height", "width")] == [
            inputs["source_id"][image],
            *size,
        ]
        boxes = group(inputs, "box", "boxes", image) * np.tile(size, 2).astype(np.float32)
        assert (truth["boxes"].tolist(), truth["num_detections"]) == (boxes.tolist(), len(boxes))
        for ours, theirs in (("classes", "classes"), ("is_crowds", "is_crowd"), ("areas", "area")):
            assert np.array_equal(truth[ours], group(inputs, "box", theirs, image))
    pngs = [truth["masks"] for truth in ef.ground_truth(data, masks=True)]
    for image, index in enumerate(expected["image_index"]):
        masks = np.array([Image.open(io.BytesIO(png)) for png in pngs[items[index]]], np.uint8)
        assert np.array_equal(
            np.packbits(masks), group(expected, "source_mask", "source_mask_bits", image)
        )


def test_the_mask_parsers_names_and_defaults():
    shared = {"augment": ef.Augment(0, (1, 1)), "class_ids": "source", "max_instances": 100}
    shared |= {"dtype": "bfloat16", "compat": True}
    assert ef.recipes.MaskRCNN.from_model_garden(**RPN_PARSER) == ef.recipes.MaskRCNN(
        masks=False, **shared
    )
    assert ef.recipes.ShapeMask.from_model_garden(
        **PARSER, mask_min_level=2
    ) == ef.recipes.ShapeMask(**shared)


def test_by_default_every_real_box_gets_an_anchor(coco):
    data, _, items = coco
    for compat, orphans in ((True, 10), (False, 0)):
        recipe = ef.recipes.RetinaNet(augment=None, flat=True, compat=compat).bind(data)
        for item in items:
            row = recipe(data[item])
            positive = row["cls_targets"] >= 0
            boxes = ef.decode_boxes(row["box_targets"][positive], row["anchor_boxes"][positive])
            repeats = np.tril(np.abs(boxes[:, None] - boxes).max(axis=2, initial=0) < 0.005, -1)
            orphans -= (~data[item].is_crowd).sum() - (~repeats.any(axis=1)).sum()
        assert orphans == 0


def test_the_references_names_and_defaults():
    assert ef.recipes.RetinaNet.from_model_garden(**PARSER) == ef.recipes.RetinaNet(
        640,
        augment=ef.Augment(flip=0, scale=(1, 1)),
        class_ids="source",
        max_instances=100,
        dtype="bfloat16",
        compat=True,
    )
    recipe = ef.recipes.RetinaNet.from_model_garden(
        **PARSER,
        aug_rand_hflip=True,
        aug_scale_min=0.5,
        aug_scale_max=2.0,
        match_threshold=0.6,
        unmatched_threshold=0.4,
        skip_crowd_during_training=False,
    )
    assert recipe.augment == ef.Augment(0.5, (0.5, 2))
    assert (recipe.thresholds, recipe.skip_crowds) == ((0.4, 0.6), False)
    with pytest.warns(ef.EvenfeedWarning, match="use_autoaugment"):
        ef.recipes.RetinaNet.from_model_garden(**PARSER, use_autoaugment=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"mode": None}, "mode must be one of"), ({"size": 3}, "unexpected keyword argument 'size'")],
)
def test_a_bad_parser_argument_is_named(arguments, message):
    with pytest.raises(ef.EvenfeedError, match=message):
        ef.recipes.RetinaNet.from_model_garden(**PARSER | arguments)
