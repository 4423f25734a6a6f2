import pickle

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.recipes import Detection, RetinaNet
from tests.builders import coco_file, leaves, noise, one_image, refused_as_argument

COMMON = {
    "/image": ("float32", 2, 64, 128, 3),
    "/image_info": ("float32", 2, 4, 2),
    "/matrix": ("float32", 2, 2, 3),
    "/source_id": ("int64", 2),
    "/index": ("int64", 2),
    "/valid": ("bool", 2),
    "/flipped": ("bool", 2),
}
ANCHORS = {"/anchor_boxes/5": ("float32", 2, 4, 36), "/anchor_boxes/6": ("float32", 1, 2, 36)}
DENSE = {
    "/cls_targets/5": ("int32", 2, 2, 4, 9),
    "/cls_targets/6": ("int32", 2, 1, 2, 9),
    "/box_targets/5": ("float32", 2, 2, 4, 36),
    "/box_targets/6": ("float32", 2, 1, 2, 36),
    "/num_positives": ("float32", 2),
}
TRUTH = {
    "/groundtruths/boxes": ("float32", 2, 3, 4),
    "/groundtruths/classes": ("int64", 2, 3),
    "/groundtruths/areas": ("float32", 2, 3),
    "/groundtruths/is_crowds": ("int32", 2, 3),
    "/groundtruths/num_detections": ("int32", 2),
    "/groundtruths/source_id": ("int64", 2),
}
BOXES = {"/boxes": ("float32", 2, 3, 4), "/classes": ("int64", 2, 3), "/num_boxes": ("int32", 2)}


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (RetinaNet((64, 100), anchors=ef.Anchors(5, 6)), ANCHORS | DENSE),
        (RetinaNet((64, 100), anchors=ef.Anchors(5, 6), mode="eval"), ANCHORS | DENSE | TRUTH),
        (RetinaNet((64, 100), anchors=ef.Anchors(5, 6), mode="predict"), ANCHORS),
        (Detection((64, 128)), BOXES),
        (
            Detection((64, 128), mode="predict", dtype=np.uint8, channels_first=True),
            BOXES | {"/image": ("uint8", 2, 3, 64, 128)},
        ),
    ],
)
def test_keys_shapes_and_dtypes(small, recipe, expected):
    batch = leaves(ef.Loader(small, recipe, 2).batch(0, 0))
    assert {name: (x.dtype.name, *x.shape) for name, x in batch.items()} == COMMON | expected
    assert all(array.flags.c_contiguous and array.flags.writeable for array in batch.values())


@pytest.mark.parametrize("recipe", [RetinaNet(64, mode="eval"), Detection(64, mode="eval")])
def test_a_single_call_equals_a_batchs_row(small, recipe):
    batch = leaves(ef.Loader(small, recipe, 5).batch(0, 0))
    assert not batch["/flipped"].any()
    bound = pickle.loads(pickle.dumps(recipe.bind(small)))
    for name, value in leaves(bound(small[4], seed=9)).items():
        assert np.array_equal(value, batch[name] if "anchor" in name else batch[name][4]), name


def test_padding(load):
    data = load(coco_file())
    batch = ef.Loader(data, Detection(120, mode="eval"), 3).batch(0, 0)
    assert batch["classes"].tolist() == [[1, -1], [2, -1], [-1, -1]]
    assert batch["num_boxes"].tolist() == [1, 1, 0]
    assert batch["boxes"][0] == pytest.approx(np.array([[12, 8, 36, 28], [-1] * 4]))
    assert Detection(120, mode="eval", skip_crowds=False)(data[0])["classes"].tolist() == [1, 2]

    batch = ef.Loader(data, RetinaNet(120, mode="eval", flat=True), 3).batch(0, 0)
    truth = batch["groundtruths"]
    assert truth["classes"].tolist() == [[1, 2], [2, -1], [-1, -1]]
    assert truth["is_crowds"].tolist() == [[0, 1], [0, 0], [0, 0]]
    assert truth["areas"].tolist() == [[50, 50], [50, -1], [-1, -1]]
    assert truth["boxes"][1] == pytest.approx(np.array([[2, 1.5, 22, 11.5], [-1] * 4]))
    assert (batch["cls_targets"][2] == -1).all()
    assert (batch["num_positives"][2], batch["box_targets"][2].any()) == (0, False)


@pytest.mark.parametrize(("class_ids", "written"), [("dense", 2), ("from_one", 3), ("source", 7)])
def test_class_ids(load, class_ids, written):
    sample = load(coco_file())[1]
    assert Detection(64, class_ids=class_ids)(sample)["classes"][0] == written
    assert RetinaNet(64, class_ids=class_ids, flat=True)(sample)["cls_targets"].max() == written


def test_source_ids_must_not_look_like_background(load):
    file = coco_file()
    file["categories"][2]["id"] = -1
    with pytest.raises(ValueError, match="'animal' has the id -1"):
        RetinaNet(64, class_ids="source").bind(load(file))


def test_padding_is_sized_from_each_dataset(small):
    crowded = one_image(40, 40, [[1, 1, 9, 9]] * 150)
    bound = Detection(32, augment=None).bind(small)
    assert (bound.max_instances, bound.bind(crowded).max_instances) == (3, 150)
    assert bound.bind(crowded)(crowded[0])["num_boxes"] == 150
    assert Detection(32, max_instances=7).bind(small).bind(small).max_instances == 7


def test_a_costly_outlier_is_reported():
    data = ef.Dataset.from_arrays([noise(4, 4)] * 200, labels=[[0] * 6000] + [[0]] * 199)
    with pytest.warns(ef.EvenfeedWarning, match="6,000 objects .* 9,216,000 bytes per batch"):
        ef.Loader(data, Detection(32), 64)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: RetinaNet(0), "size must be at least 1, got 0"),
        (lambda: RetinaNet(640.5), "size must be an integer, got 640.5"),
        (lambda: RetinaNet((1, 2, 3)), r"size must be a pair \(height, width\)"),
        (lambda: Detection(20_000), r"size=20000 is over the limits of 2\^28"),
        (lambda: RetinaNet(16_000, anchors=ef.Anchors(0, 3)), r"2\^27 anchors"),
        (
            lambda: RetinaNet(mode="val"),
            "mode must be one of 'train', 'eval', 'predict', got 'val'",
        ),
        (lambda: RetinaNet(dtype="float64"), "dtype must be one of"),
        (lambda: RetinaNet(class_ids=1), "class_ids must be one of"),
        (lambda: RetinaNet(thresholds=(0.6, 0.4)), r"thresholds must be .* got \(0.6, 0.4\)"),
        (lambda: RetinaNet(thresholds=(0, 0)), "the second above 0"),
        (lambda: RetinaNet(thresholds=0.5), "thresholds must be a pair"),
        (lambda: RetinaNet(augment=True), "augment must be an ef.Augment"),
        (lambda: RetinaNet(anchors=9), "anchors must be an ef.Anchors"),
        (lambda: RetinaNet(flat="yes"), "flat must be True or False"),
        (lambda: Detection(max_instances=0), "max_instances must be at least 1"),
        (lambda: Detection()("a.jpg"), "sample must be a Sample"),
        (lambda: ef.Anchors(5, 3), "max_level must be at least 5, got 3"),
        (lambda: ef.Anchors(aspect_ratios=[]), "aspect_ratios is empty"),
        (lambda: ef.Anchors(aspect_ratios=[-1]), "aspect_ratios must be a finite number"),
        (lambda: ef.Augment(flip=1.5), "flip must be a finite number from 0 to 1, got 1.5"),
        (lambda: ef.Augment(flip=True), "flip is a chance"),
        (lambda: ef.Augment(scale=(2, 1)), "low <= high"),
        (lambda: ef.Augment(scale=(0, 1)), "scale must be above 0"),
    ],
)
def test_a_bad_argument_is_named(mistake, message):
    with refused_as_argument(message):
        mistake()
