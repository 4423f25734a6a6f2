"""Albumentations' transforms move every label, and are the same on any workers and ranks."""

import os
import pickle
import sys

import numpy as np
import pytest

import evenfeed as ef
from evenfeed import ops
from evenfeed.recipes import Classification, Detection, Segmentation
from tests.annotations.painted import faces, regions
from tests.annotations.test_keypoints import assert_on_their_dots
from tests.annotations.test_label_maps import assert_on_their_regions
from tests.builders import assert_fair, noise, refused_as_argument, shapes_dataset
from tests.ops.test_mixing import rows
from tests.ops.test_partners import epoch_rows

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
pytestmark = pytest.mark.framework
A = pytest.importorskip("albumentations")

SHAPES = shapes_dataset(8)
FILTERS = [
    A.Blur(),
    A.CLAHE(),
    A.GaussNoise(),
    A.ISONoise(),
    A.OneOf([A.MotionBlur(), A.ImageCompression()]),
    A.ColorJitter(),
]
MOVES = {
    "flip": [A.HorizontalFlip(), A.D4()],
    "crop": [A.RandomCrop(44, 44), A.PadIfNeeded(70, 90)],
    "affine": [A.Affine((0.8, 1.2), 0.1, rotate=(-40, 40), p=1)],
    "nested": [A.OneOf([A.Perspective(), A.Transpose()], p=1), A.Resize(100, 110)],
}


def each_row(data, recipe, count=24):
    batch = rows(data, recipe, count)
    return [{name: value[n] for name, value in batch.items()} for n in range(count)]


def test_rows_are_the_same_on_any_workers_and_ranks():
    steps = A.Compose([*FILTERS, A.ElasticTransform(20), A.CoarseDropout(), A.RandomGamma()])
    recipe = Detection(48, True, augment=[ops.Albumentations(steps), ops.Mosaic(0.5)])
    data = ef.concat([SHAPES] * 3)
    expected = epoch_rows(data, recipe, 4, workers=0)
    assert len({row["image"][""] for row in expected}) > 20
    copy = pickle.loads(pickle.dumps(recipe))
    assert epoch_rows(data, copy, 4, ranks=2, workers=3) == expected


def test_filters_keep_their_chances_and_leave_the_labels_in_the_plan():
    data = ef.Dataset.from_arrays([np.full((8, 8, 3), (200, 0, 0), np.uint8)], labels=[0])
    op = ops.Albumentations(A.Compose([A.ToGray(p=0.5), A.InvertImg(p=0.25)], p=0.8), p=0.5)
    blues = rows(data, Detection(8, augment=[op], dtype="uint8"), 1500)["image"][:, 0, 0, 2]
    assert_fair(np.unique(blues, return_counts=True)[1], np.array([0.75, 0.15, 0.05, 0.05]))
    plain, filtered = (
        ef.forecast(ef.Balanced(SHAPES), SHAPES, recipe=ef.recipes.Yolo(32, augment=each))
        for each in (ops.yolo(), [*ops.yolo(), ops.Albumentations(FILTERS)])
    )
    assert np.array_equal(plain.share, filtered.share)


@pytest.mark.parametrize("name", MOVES)
def test_every_kind_of_label_follows_the_pixels(name):
    options = {"augment": [ops.Albumentations(MOVES[name])], "dtype": "uint8"}
    for row in each_row(regions(), Segmentation(96, **options)):
        assert assert_on_their_regions(row) > 0.5
    posed = each_row(faces(), Detection(128, keypoints=True, **options), 120)
    assert sum(map(assert_on_their_dots, posed)) > 0
    boxed = each_row(shapes_dataset(8, with_masks=False), Detection(96, **options))
    for row in [*boxed, *each_row(SHAPES, Detection(96, True, **options))]:
        count, is_bright = row["num_boxes"], row["image"] > 235
        covered = np.zeros_like(is_bright)
        for n, (y0, x0, y1, x1) in enumerate(np.rint(row["boxes"][:count]).astype(int)):
            own = row["masks"][n, y0:y1, x0:x1] > 0 if "masks" in row else True
            covered[y0:y1, x0:x1, row["classes"][n]] |= own
        assert (is_bright & ~covered).sum() <= 0.02 * is_bright.sum() + 2
        assert "masks" not in row or (covered & (row["image"] < 20)).sum() <= 0.02 * covered.sum()


@pytest.mark.parametrize("side", [70, 12])
def test_a_distortion_does_not_hide_a_mirror(side):
    steps = [A.HorizontalFlip(), A.RandomCrop(side, side), A.ElasticTransform(p=1)]
    recipe = Detection(side, keypoints=True, augment=[ops.Albumentations(steps)], dtype="uint8")
    checked = sum(map(assert_on_their_dots, each_row(faces(), recipe, 200)))
    assert checked > 150 if side == 70 else checked == 0


def test_a_transform_that_looks_at_the_map_sees_its_classes():
    classes = np.zeros((200, 300), np.uint8)
    classes[5:9, 280:290] = 1
    data = ef.Dataset.from_arrays([noise(200, 300)], label_maps=[classes])
    recipe = Segmentation(40, augment=[ops.Albumentations([A.CropNonEmptyMaskIfExists(40, 40)])])
    assert (rows(data, recipe, 9)["label_map"] == 1).any(axis=(1, 2)).all()


def test_a_crop_keeps_an_images_class():
    data = ef.Dataset.from_arrays([noise(60, 60)] * 2, labels=[0, 1])
    batch = rows(data, Classification(16, augment=[ops.Albumentations(MOVES["crop"])]), 8)
    assert np.array_equal(batch["label"], batch["index"])


class Roll(A.DualTransform):
    def apply(self, image, **params):
        return np.roll(image, 9, axis=1)


def test_a_label_that_cannot_be_moved_is_refused_at_binding():
    augment = [ops.Albumentations([Roll(p=1)])]
    with refused_as_argument("Roll cannot move boxes"):
        Detection(augment=augment).bind(SHAPES)
    for row in each_row(regions(), Segmentation(96, augment=augment, dtype="uint8"), 4):
        assert_on_their_regions(row)
    mirrored = [ops.Albumentations([A.Rotate(border_mode=4)])]
    with refused_as_argument("border_mode=4 cannot move keypoints"):
        Detection(augment=mirrored, keypoints=True).bind(faces())
    with pytest.raises(ef.EvenfeedError, match="flip_order"):
        Detection(augment=[ops.Albumentations(MOVES["flip"])], keypoints=True).bind(faces(1, None))


def test_mistakes_name_their_remedy(monkeypatch):
    for make in ops.Apply, lambda steps: Detection(augment=steps), lambda s: Detection(augment=[s]):
        with refused_as_argument(r"ef.ops.Albumentations\(transforms\)"):
            make(A.Compose(FILTERS))
    with refused_as_argument("Leave Normalize out"):
        ops.Albumentations([A.Normalize()])
    monkeypatch.setitem(sys.modules, "albumentations", None)
    with pytest.raises(ImportError, match="pip install albumentations"):
        ops.Albumentations([])


@pytest.mark.parametrize(("visible", "kept"), [(0.2, [0, 1]), (0.5, [0]), (1, [0])])
def test_drop_judges_what_a_transform_has_cut(visible, kept):
    boxes = [[[4, 4, 20, 20], [28, 4, 44, 20]]]
    data = ef.Dataset.from_arrays([noise(64, 64)], labels=[[0, 1]], boxes=boxes)
    augment = [ops.Albumentations([A.Crop(0, 0, 32, 32)]), ops.Drop(visible)]
    row = Detection(32, augment=augment)(data[0])
    assert row["classes"][: row["num_boxes"]].tolist() == kept


def test_padding_is_void_in_an_image_without_objects():
    masks = [np.ones((1, 16, 16)), np.zeros((0, 16, 16))]
    images = [np.full((16, 16, 3), 255, np.uint8)] * 2
    data = ef.Dataset.from_arrays(images, labels=[[0], []], masks=masks)
    for augment in (
        [ops.Albumentations([A.PadIfNeeded(32, 32)])],
        [ops.Crop(), ops.Albumentations([A.HorizontalFlip(p=1)])],
        [ops.Albumentations([A.CropNonEmptyMaskIfExists(8, 8)])],
    ):
        row = Segmentation(32, augment=augment, dtype="uint8")(data[1])
        assert np.array_equal(row["label_map"], np.where(row["image"][..., 0] > 127, 1, 255))


def test_a_classifier_keeps_all_of_a_crop_that_has_its_size():
    data = ef.Dataset.from_arrays([image := noise(60, 60)], labels=[0])
    recipe = Classification(32, augment=[ops.Albumentations([A.Crop(5, 9, 37, 41)])], dtype="uint8")
    assert np.array_equal(recipe(data[0])["image"], image[9:41, 5:37])


def test_a_resized_image_without_objects_leaves_the_keypoints_of_a_mosaic_usable():
    data = ef.Dataset.from_arrays(
        [noise(16, 16)] * 2,
        labels=[[0], []],
        boxes=[[[2, 2, 14, 14]], []],
        keypoints=[[[[8, 8, 2]]], np.zeros((0, 1, 3))],
    )
    resize, keep = (ops.Albumentations([each]) for each in (A.Resize(32, 32), A.NoOp(p=1)))
    one, other = (
        rows(data, Detection(32, keypoints=True, augment=[resize, ops.Mosaic(), *more]), 8)
        for more in ([], [keep])
    )
    assert one["keypoints"].any()
    assert other["keypoints"] == pytest.approx(one["keypoints"], abs=1e-3)


def test_boxes_that_a_function_has_moved_are_not_fitted_to_their_old_masks():
    def mirror(sample, rng):
        boxes = sample.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [sample.image.shape[1], 0] * 2
        return sample.replace(image=sample.image[:, ::-1], boxes=boxes)

    one, other = (
        Detection(64, augment=[ops.Apply(mirror), *more])(SHAPES[0])["boxes"]
        for more in ([], [ops.Albumentations([A.NoOp(p=1)])])
    )
    assert other == pytest.approx(one, abs=1e-3)


@pytest.mark.parametrize(
    ("transform", "box"),
    [
        (A.HorizontalFlip(p=1), [24, 10, 54, 60]),
        (A.Transpose(p=1), [10, 10, 60, 40]),
        (A.Resize(32, 32), [10, 10, 40, 60]),
        (A.Crop(0, 0, 32, 32), [40, 40, 60, 64]),
    ],
)
def test_only_an_object_that_is_cut_loses_its_annotated_box(transform, box):
    masks = np.zeros((1, 64, 64), bool)
    masks[0, 20:50, 20:30] = True
    fields = {"labels": [[0]], "boxes": [[[10, 10, 40, 60]]], "masks": [masks]}
    data = ef.Dataset.from_arrays([np.zeros((64, 64, 3), np.uint8)], **fields)
    recipe = Detection(64, augment=[ops.Albumentations([transform])], box_format="xyxy")
    assert recipe(data[0])["boxes"][0] == pytest.approx(box, abs=1e-3)
