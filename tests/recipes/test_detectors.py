"""`Yolo` and `RTDetr`, other models' preprocessing, and targets of the user's own."""

import pickle
import threading
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import evenfeed as ef
from evenfeed import ops, recipes
from evenfeed.recipes import Detection, RTDetr, Yolo
from tests.builders import noise, one_image, refused_as_argument, shapes_dataset

DATA = shapes_dataset(8)
FORMATS = {
    "yxyx": [4, 10, 16, 30],
    "xyxy": [10, 4, 30, 16],
    "xywh": [10, 4, 20, 12],
    "cxcywh": [20, 10, 20, 12],
}


def batch_of(recipe, data=DATA):
    return ef.Loader(data, recipe, len(data)).batch(0, 0)


def test_yolo_letterboxes_and_joins_the_objects():
    data = ef.concat(
        [one_image(21, 40, [[10, 3, 30, 15]]), one_image(40, 40, np.zeros((0, 4)))] * 2
    )
    batch = batch_of(Yolo(64, mode="eval"), data)
    assert (batch["img"].shape, batch["img"].dtype) == ((4, 3, 64, 64), np.uint8)
    assert (batch["img"][0, :, :15] == 114).all()
    assert (batch["img"][0, :, 49:] == 114).all()
    assert (batch["batch_idx"].tolist(), batch["cls"].tolist()) == ([0, 2], [[0], [0]])
    expected = np.array([32, 15 + 9 * 34 / 21, 32, 12 * 34 / 21]) / 64
    assert batch["bboxes"] == pytest.approx(np.array([expected] * 2))
    assert {batch[name].dtype for name in ("batch_idx", "cls", "bboxes")} == {np.dtype("float32")}


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_yolo_on_one_sample_and_without_objects(task):
    recipe = Yolo(32, task=task, overlap_mask=False, augment=None).bind(DATA)
    assert recipe(DATA[0])["bboxes"].shape == (len(DATA[0].labels), 4)
    row = recipe(DATA[3])
    assert [row[name].shape for name in ("batch_idx", "cls", "bboxes")] == [(0,), (0, 1), (0, 4)]
    assert task == "detect" or row["masks"].shape == (0, 8, 8)


def test_yolos_default_ops_follow_its_task():
    assert Yolo().augment == tuple(ops.yolo())
    assert Yolo(task="segment").augment[-1] == ops.Drop(0.01)
    for recipe in Yolo(), pickle.loads(pickle.dumps(Yolo())):
        assert replace(recipe, task="segment") == Yolo(task="segment")
    assert Yolo(task="segment", augment=ops.yolo()).augment == Yolo().augment


@pytest.mark.kernel
@pytest.mark.parametrize("ratio", [1, 3, 4])
def test_overlapping_masks_are_the_separate_ones_from_the_largest_down(ratio):
    augment = [ops.Mosaic(), ops.MixUp(1), ops.Affine((0.7, 1.3), 30)]
    options = {"task": "segment", "mask_ratio": ratio, "augment": augment}
    apart, joined = (batch_of(Yolo(128, overlap_mask=each, **options)) for each in (False, True))
    assert joined["masks"].shape == joined["sem_masks"].shape == (8, 128 // ratio, 128 // ratio)
    for row in range(8):
        own = np.flatnonzero(apart["batch_idx"] == row)
        order = own[np.argsort(-apart["masks"][own].sum(axis=(1, 2), dtype=int), kind="stable")]
        numbers = (apart["masks"][order] * np.arange(1, len(own) + 1)[:, None, None]).max(
            0, initial=0
        )
        assert np.array_equal(joined["masks"][row], numbers)
        assert np.array_equal(joined["bboxes"][own], apart["bboxes"][order])
        for batch in apart, joined:
            assert np.array_equal(
                batch["sem_masks"][row], np.append(0, joined["cls"][own])[numbers]
            )


def test_yolos_masks_lie_on_their_pixels():
    batch = batch_of(Yolo(256, task="segment", augment=ops.yolo(hsv_h=0, hsv_s=0, hsv_v=0)))
    cells = batch["img"].reshape(8, 3, 64, 4, 64, 4)[:, :, :, 1:3, :, 1:3].mean(axis=(3, 5))
    brightness = np.take_along_axis(cells, batch["sem_masks"][:, None].astype(int), 1)[:, 0]
    assert brightness[batch["masks"] > 0].min() > 100
    assert np.mean(cells.max(axis=1)[batch["masks"] == 0] > 160) < 0.001


def test_more_than_255_masks_keep_their_numbers():
    masks = np.eye(300, dtype=bool).reshape(300, 15, 20)
    data = ef.Dataset.from_arrays([noise(15, 20)], labels=[[0] * 300], masks=[masks])
    row = Yolo((15, 20), task="segment", mask_ratio=1, mode="eval")(data[0])
    assert row["masks"].ravel().tolist() == [*range(1, 301)]


def test_segmenting_objects_without_masks_is_not_silent():
    with pytest.raises(ef.DataError, match="Yolo's masks"):
        Yolo(task="segment").bind(shapes_dataset(with_masks=False))
    mixed = ef.concat([DATA, shapes_dataset(1, with_masks=False)])
    with pytest.raises(ef.DataError, match="the first in item 8, have no mask"):
        Yolo(32, task="segment", mode="eval").bind(mixed)


def test_rtdetr_stretches_and_does_not_normalise():
    data = ef.Dataset.from_arrays(
        [np.full((20, 40, 3), (255, 51, 0), np.uint8)], labels=[[0]], boxes=[[[10, 4, 30, 16]]]
    )
    batch = batch_of(RTDetr(32, mode="eval", sizes=[64]), data)
    assert batch["pixel_values"].shape == (1, 3, 32, 32)
    assert pytest.approx(np.broadcast_to([1, 0.2, 0], (32, 32, 3))) == batch["pixel_values"][0].T
    assert batch["labels"][0]["boxes"] == pytest.approx(np.array([[0.5, 0.5, 0.5, 0.6]]))


def test_rtdetr_draws_a_size_for_each_batch():
    loader = ef.Loader(DATA, RTDetr(sizes=[32, (32, 64), 96]), 2)
    batches = list(loader.steps(40))
    assert {batch["pixel_values"].shape[2:] for batch in batches} == {(32, 32), (32, 64), (96, 96)}
    pixels = np.concatenate([batch["pixel_values"].ravel() for batch in batches])
    assert 0 <= pixels.min() < pixels.max() <= 1


@pytest.mark.parametrize("name", sorted(recipes.__all__))
def test_every_recipe_takes_a_list(name):
    kind = getattr(recipes, name)
    size = {"min_size": 64, "max_size": 96} if hasattr(kind, "min_size") else {"size": 128}
    mix = ops.Mosaic() if name == "Segmentation" else ops.MixUp(1)
    augment = [mix, ops.Affine(degrees=30), ops.HSV()]
    train, other = (batch_of(kind(**size, augment=augment, mode=m)) for m in ("train", "predict"))
    assert (train["matrix"].shape, train["matrix"].dtype) == ((8, 2, 3), np.float32)
    assert not train.keys() & {"image_info", "flipped"}
    assert other.keys() >= {"matrix", "image_info", "flipped"}


@pytest.mark.kernel
def test_mask_crops_follow_a_rotated_mosaic():
    augment = [ops.Mosaic(), ops.Affine((1, 1.5), 180), ops.Drop(0.2, 12)]
    crops = batch_of(recipes.MaskRCNN(128, augment=augment, mask_crop_size=16))
    whole = batch_of(Detection(128, True, augment=augment))
    assert np.array_equal(crops["gt_boxes"], whole["boxes"])
    agreement = []
    for at in zip(*np.nonzero(whole["classes"] >= 0), strict=True):
        y0, x0, y1, x1 = whole["boxes"][at]
        rows, columns = (
            np.linspace(a, b, 16).astype(int).clip(0, 127) for a, b in ((y0, y1), (x0, x1))
        )
        agreement.append(
            np.mean(whole["masks"][at][rows][:, columns] == (crops["gt_masks"][at] >= 0.5))
        )
    assert len(agreement) > 10
    assert np.mean(agreement) > 0.93


@pytest.mark.parametrize(
    "options", [{"mode": "eval"}, {"augment": [ops.Flip(0, 1)]}, {"augment": ef.Augment(0, (1, 1))}]
)
@pytest.mark.parametrize("channels_first", [False, True])
def test_mean_std_fill_and_fit_are_alike_in_every_mode(options, channels_first):
    data = ef.Dataset.from_arrays(
        [np.full((10, 20, 3), 204, np.uint8)], labels=[0], masks=[np.ones((1, 10, 20))]
    )
    form = {
        "mean": (0.2, 0.4, 0.6),
        "std": 0.5,
        "fill": (0, 102, 255),
        "channels_first": channels_first,
    }
    for fit, (top, bottom) in {"corner": (0, 8), "center": (4, 12), "stretch": (0, 16)}.items():
        row = Detection(16, True, fit=fit, **form, **options)(data[0])
        image = row["image"].transpose(1, 2, 0) if channels_first else row["image"]
        expected = np.full((16, 16, 3), (-0.4, 0, 0.8))
        expected[top:bottom] = 1.2, 0.8, 0.4
        assert image == pytest.approx(expected, abs=1e-6)
        assert row["boxes"][0].tolist() == [top, 0, bottom, 16]
        assert np.array_equal(row["masks"][0], expected[..., 0] > 0)


def test_a_classifier_can_see_its_whole_image():
    data = ef.Dataset.from_arrays([np.full((10, 20, 3), 200, np.uint8)], labels=[0])
    row = recipes.Classification(8, mode="eval", fit="center", fill=9, dtype="uint8")(data[0])
    assert row["image"][:, 0, 0].tolist() == [9, 9, 200, 200, 200, 200, 9, 9]
    row = recipes.Classification(40, fit="center", fill=9, dtype="uint8")(data[0])
    assert row["image"][[0, 20, 39], 20, 0].tolist() == [9, 200, 9]


def test_detr_pads_to_a_multiple():
    plain, padded = (
        batch_of(recipes.Detr(50, 70, mode="eval", multiple_of=n, fill=255, mean=0, std=1))
        for n in (1, 32)
    )
    height, width = plain["pixel_mask"].shape[1:]
    assert padded["pixel_mask"].shape[1:] == (-(-height // 32) * 32, -(-width // 32) * 32)
    assert np.array_equal(padded["pixel_values"][..., :height, :width], plain["pixel_values"])
    assert (padded["pixel_values"][:, 0][padded["pixel_mask"] == 0] == 1).all()


@pytest.mark.parametrize(
    ("box_format", "fit"), [*product(FORMATS, ["corner", "center", "stretch"])]
)
def test_boxes_come_back_in_every_format_and_fit(box_format, fit):
    data = one_image(20, 40, [FORMATS["xyxy"]])
    recipe = Detection(64, augment=ef.Augment(1, (0.7, 0.9)), fit=fit, box_format=box_format)
    batch = (loader := ef.Loader(data, recipe, 1)).batch(0, 0)
    back = ef.to_original(
        batch["boxes"], batch["image_info"], batch["flipped"], box_format=box_format
    )
    assert back[0, 0] == pytest.approx(FORMATS[box_format], abs=1e-4)
    (result,) = loader.to_coco(batch, batch["boxes"], [[1]], batch["classes"])
    assert result["bbox"] == pytest.approx(FORMATS["xywh"], abs=1e-4)


def test_to_coco_reads_the_new_recipes_boxes_as_xyxy():
    data = one_image(20, 40, [FORMATS["xyxy"]])
    for recipe, box in (
        (Yolo(80, mode="eval"), [20, 28, 60, 52]),
        (RTDetr(80, mode="eval"), [20, 16, 60, 64]),
    ):
        loader = ef.Loader(data, recipe, 1)
        (result,) = loader.to_coco(loader.batch(0, 0), [[box]], [[1]], [[0]])
        assert result["bbox"] == pytest.approx(FORMATS["xywh"])


@pytest.mark.parametrize(("kind", "label"), [(recipes.Torchvision, 1), (recipes.Detr, 0)])
def test_to_coco_reads_the_corners_that_the_model_gives(kind, label):
    loader = ef.Loader(one_image(20, 40, [FORMATS["xyxy"]]), kind(20, 40, mode="eval"), 1)
    (result,) = loader.to_coco(loader.batch(0, 0), [[FORMATS["xyxy"]]], [[1]], [[label]])
    assert result["bbox"] == pytest.approx(FORMATS["xywh"])


@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
@pytest.mark.parametrize(("dtype", "high"), [(np.float16, 2000), (np.uint8, 256)])
def test_to_original_does_not_round_to_a_narrow_dtype(box_format, dtype, high):
    boxes = np.random.default_rng(0).integers(0, high, (100, 4))
    info = np.float32([[4000, 4000], [2000, 2000], [0.5, 0.5], [0, 0]])
    back = ef.to_original(boxes.astype(dtype), info, box_format=box_format)
    assert np.array_equal(back, 2 * boxes)


def test_to_original_does_not_guess_the_format():
    row = Yolo(32, mode="eval")(DATA[0])
    with pytest.raises(TypeError, match="box_format"):
        ef.to_original([[1, 2, 3, 4]], row["image_info"])


def test_to_coco_refuses_a_mosaic():
    loader = ef.Loader(DATA, Yolo(32), 1)
    with refused_as_argument("mode='eval'"):
        loader.to_coco(loader.batch(0, 0), [[]], [[]], [[]])


def test_a_users_targets_join_the_batch():
    threads = set()

    def targets(row):
        threads.add(threading.current_thread().name)
        assert not row["image"].flags.writeable
        return {"twice": 2 * row["image"], "count": int(row["num_boxes"])}

    recipe = Detection(128, augment=ops.yolo(), targets=targets)
    first, second = ef.Loader(DATA, recipe, 4, workers=2)
    for batch in first, second:
        assert np.array_equal(batch["twice"], 2 * batch["image"])
        assert np.array_equal(batch["count"], batch["num_boxes"])
    assert all(name.startswith("evenfeed") for name in threads)
    assert recipe(DATA[0])["twice"].shape == (128, 128, 3)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (lambda row: {"a": row["boxes"][: row["num_boxes"]]}, r"for item 0, but .* for item \d"),
        (lambda row: {f"a{row['source_id']}": 0}, r"'a0'.* for item 0, but .*'a1'.* for item 1"),
        (lambda row: {"boxes": 0}, "(?s)'boxes', which the batch has already.*on item 0"),
        (lambda row: {"a": "text"}, "(?s)must return numbers.*on item 0"),
        (lambda row: None, "(?s)a dict of arrays.*on item 0"),
    ],
)
def test_wrong_targets_name_the_image(targets, message):
    with refused_as_argument(message):
        batch_of(Detection(16, mode="eval", targets=targets))


def test_targets_may_not_change_between_batches_either():
    recipe = Detection(16, mode="eval", targets=lambda row: {f"a{row['source_id']}": 0})
    with refused_as_argument("for item 0, but .* for item 1"):
        list(ef.Loader(DATA, recipe, 1))
