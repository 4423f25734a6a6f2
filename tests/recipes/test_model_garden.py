"""With compat=True, results equal those of the Model Garden's parser on 208 real images."""

import hashlib
import zlib
from dataclasses import replace

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.transforms.augment import Draw

PARSER = {
    "output_size": [640, 640], "min_level": 3, "max_level": 7, "num_scales": 3,
    "aspect_ratios": [0.5, 1, 2], "anchor_size": 4.0, "mode": "train",
}  # fmt: skip


class FixedDraws(ef.Augment):
    def _draw(self, item_key):
        return Draw(flip=True, scale=1.17, offset=(0.37, 0.81))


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
def test_outputs(shared, coco, name):
    data, _, items = coco
    expected = dict(np.load(shared / f"expected/{name}.npz"))
    recipe = ef.recipes.RetinaNet.from_model_garden(**PARSER, use_bfloat16=False)
    if name == "retinanet_aug":
        recipe = replace(recipe, augment=FixedDraws())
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
