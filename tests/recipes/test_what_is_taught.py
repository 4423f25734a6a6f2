"""Targets that must not teach what the picture does not show."""

import json

import numpy as np
import pytest

import evenfeed as ef
from evenfeed import ops
from evenfeed.evaluation.counting import Counter
from evenfeed.recipes import Detection, Detr, RTDetr, Segmentation, Torchvision, Yolo
from tests.builders import encoded, refused_as_argument, shapes_dataset
from tests.ops.lists import unchanged

SHAPES = shapes_dataset()


def outline(x0, y0, x1, y1):
    return [[x0, y0, x1, y0, x1, y1, x0, y1]]


def coco(tmp_path, objects, image=None):
    """One image of 64 x 64. Each object is a class, a box (x, y, w, h), a mask and a crowd flag."""
    (tmp_path / "a.png").write_bytes(
        encoded(np.zeros((64, 64, 3), np.uint8) if image is None else image, "PNG")
    )
    names = "category_id", "bbox", "segmentation", "iscrowd"
    file = {
        "images": [{"id": 1, "file_name": "a.png", "height": 64, "width": 64}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"id": n, "image_id": 1, "area": 1, **dict(zip(names, each, strict=True))}
            for n, each in enumerate(objects, 1)
        ],
    }
    (tmp_path / "instances.json").write_text(json.dumps(file))
    return ef.load_dataset(tmp_path / "instances.json")


@pytest.fixture
def letters(tmp_path):
    """A white L on black, whose box is mostly empty."""
    image = np.zeros((64, 64, 3), np.uint8)
    image[8:56, 8:16] = image[48:56, 8:56] = 255
    polygon = [[8, 8, 16, 8, 16, 48, 56, 48, 56, 56, 8, 56]]
    return ef.concat([coco(tmp_path, [(1, [8, 8, 48, 48], polygon, 0)], image)] * 16)


@pytest.fixture
def scene(tmp_path):
    """A cat, a crowd of dogs, and a dog without a mask."""
    objects = [
        (1, [0, 0, 20, 20], outline(0, 0, 20, 20), 0),
        (2, [30, 0, 20, 20], outline(30, 0, 50, 20), 1),
        (2, [0, 40, 10, 10], [], 0),
    ]
    return coco(tmp_path, objects)


def test_a_mosaic_fits_each_box_to_what_is_left_of_its_polygon(letters):
    recipe = Yolo(128, augment=ops.yolo(hsv_h=0, hsv_s=0, hsv_v=0))
    sides = []
    for batch in ef.Loader(letters, recipe, 16).steps(6):
        for row, box in zip(batch["batch_idx"].astype(int), batch["bboxes"] * 128, strict=True):
            x0, y0, x1, y1 = np.rint([*box[:2] - box[2:] / 2, *box[:2] + box[2:] / 2]).astype(int)
            rows, columns = np.nonzero(batch["img"][row, 0, y0:y1, x0:x1] > 127)
            drawn = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            assert drawn == pytest.approx((0, 0, x1 - x0, y1 - y0), abs=3)
            sides.append(box[2:])
    assert np.count_nonzero(np.max(sides, axis=1) > 4 * np.min(sides, axis=1)) > 20


@pytest.mark.parametrize(
    "recipe", [Yolo(64), RTDetr(64), Detection(64, augment=[ops.Crop((2, 3))])]
)
def test_a_forecast_knows_which_polygons_are_cut_away(letters, recipe):
    loader = ef.Loader(letters, recipe, 8, seed=3)
    list(loader)
    found = ef.forecast(ef.Shuffle(letters), letters, batch_size=8, seed=3, recipe=recipe)
    assert found.counts.tolist() == [*loader.stats.classes.values()]


def test_a_count_by_boxes_draws_no_mask(tmp_path):
    data = coco(tmp_path, [(1, [0, 0, 64, 64], {"size": [64, 64], "counts": [5]}, 0)])
    counter = Counter(data, Detection(32, augment=[ops.Crop()]), by_boxes=True)
    assert counter.count(np.zeros(5, np.int64), 5, 0, 0)[0].tolist() == [5, 0]


def test_an_object_that_stays_whole_keeps_its_annotated_box(tmp_path):
    data = coco(tmp_path, [(1, [8, 8, 40, 40], outline(20, 20, 30, 30), 0)])
    row = Detection(64, augment=[ops.Affine()])(data[0])
    assert row["boxes"].tolist() == [[8, 8, 48, 48]]


def test_what_no_mask_covers_is_the_last_class(scene):
    expected = np.full((64, 80), 2)
    expected[:20, :20] = 0
    expected[:20, 30:50] = expected[40:50, :10] = expected[:, 64:] = 255
    recipe = Segmentation((64, 80), mode="eval")
    loader = ef.Loader(scene, recipe, 1)
    assert np.array_equal(next(iter(loader))["label_map"][0], expected)
    assert loader.stats.classes == {"cat": 1, "dog": 0}
    assert ef.forecast(ef.Shuffle(scene), scene, recipe=recipe).counts.tolist() == [400, 0]
    assert recipe.bind(scene).background
    assert np.unique(scene[0].label_map).tolist() == [-1, 0, 1]


def test_an_image_without_objects_is_all_background():
    assert (Segmentation(32, mode="eval", fit="stretch")(SHAPES[3])["label_map"] == 3).all()


def test_without_the_background_the_map_is_the_samples(scene):
    row = Segmentation(64, mode="eval", background=False, ignore=-1)(scene[0])
    assert np.array_equal(row["label_map"], scene[0].label_map)


def test_the_number_after_the_classes_may_stand_for_all_that_is_void(scene):
    row = Segmentation(64, mode="eval", ignore=2)(scene[0])
    assert np.array_equal(row["label_map"], scene[0].label_map % 3)


def test_the_background_may_not_be_the_default_void():
    names, image = [*map(str, range(255))], np.zeros((4, 4, 3), np.uint8)
    data = ef.Dataset.from_arrays([image], labels=[[0]], masks=[np.eye(4)[None]], classes=names)
    with refused_as_argument("ignore=255 is the label of 'background'"):
        Segmentation(4).bind(data)
    assert Segmentation(4, mode="eval", ignore=-100)(data[0])["label_map"].max() == 255


def test_saved_label_maps_get_no_background(tmp_path):
    classes = np.random.default_rng(0).integers(-1, 2, (16, 16))
    image = np.zeros((16, 16, 3), np.uint8)
    data = ef.Dataset.from_arrays([image], label_maps=[classes], classes=["road", "sky"])
    data.save(tmp_path / "saved.json")
    for each in data, ef.load_dataset(tmp_path / "saved.json"):
        recipe = Segmentation(16, mode="eval", ignore=-1).bind(each)
        assert not recipe.background
        assert np.array_equal(recipe(each[0])["label_map"], classes)
        assert recipe.bind(SHAPES).background


@pytest.mark.parametrize("seed", range(3))
def test_a_function_leaves_padding_and_crowds_void(scene, seed):
    views = [ops.ZoomOut(2, p=1), ops.Affine(translate=0.2)]
    plain, applied = (
        Segmentation(64, augment=[*views, *more])(scene[0], seed)["label_map"]
        for more in ([], [ops.Apply(unchanged)])
    )
    assert {0, 2, 255} >= set(np.unique(applied)) >= {2, 255}
    # The box without a mask grows to whole pixels.
    assert np.count_nonzero(plain != applied) < 25


def test_a_map_that_a_function_gives_has_the_background_too(scene):
    def hide_half_the_cat(sample, rng):
        classes = sample.label_map
        classes[:10, :20] = -1
        return sample.replace(label_map=classes)

    classes = Segmentation(64, augment=[ops.Apply(hide_half_the_cat)])(scene[0])["label_map"]
    assert classes[[5, 15, 60], 5].tolist() == [255, 0, 2]


MASK_RECIPES = {
    "task='detect'": lambda **more: Yolo(32, task="segment", **more),
    "masks=False": lambda **more: Torchvision(32, 32, masks=True, **more),
    "with masks=False": lambda **more: Detr(32, 32, masks=True, **more),
}


@pytest.mark.parametrize(("remedy", "recipe"), MASK_RECIPES.items())
def test_a_loss_is_never_given_an_empty_mask(scene, letters, remedy, recipe):
    data = ef.concat([letters, scene])
    with pytest.raises(ef.DataError, match=rf"1 object\(s\), the first in .*a.png.*{remedy}"):
        ef.Loader(data, recipe(), 1)
    whole = data.subset([i for i, s in enumerate(data) if (s.has_mask | s.is_crowd).all()])
    assert len(list(ef.Loader(whole, recipe(), 8))) == 2

    def fill_boxes(sample, rng):
        masks = sample.masks
        for mask, (x0, y0, x1, y1) in zip(masks, sample.boxes.astype(int), strict=True):
            mask[y0:y1, x0:x1] = 1
        return sample.replace(masks=masks)

    assert len(list(ef.Loader(scene, recipe(augment=[ops.Apply(fill_boxes)]), 1))) == 1
    with refused_as_argument("a.png has no mask"):
        list(ef.Loader(scene, recipe(augment=[ops.Apply(unchanged)]), 1, on_error="replace"))


def nine_objects(sample, rng):
    return sample.replace(boxes=[[n, n, 30, 30] for n in range(9)], labels=[0] * 9)


@pytest.mark.parametrize("augment", [[ops.Apply(nine_objects)], ef.Augment(transform=nine_objects)])
def test_objects_are_not_cut_off_at_a_limit_that_nobody_set(augment):
    with refused_as_argument("has 9 objects, and the recipe pads to 4.*max_instances="):
        list(ef.Loader(SHAPES, Detection(64, augment=augment), 4))
    batch = ef.Loader(SHAPES, Detection(64, augment=augment, max_instances=9), 4).batch(0, 0)
    assert batch["num_boxes"].tolist() == [9] * 4


def test_a_partners_broken_polygon_is_named_and_replaced(letters, tmp_path):
    (tmp_path / "bad").mkdir()
    data = ef.concat([letters, coco(tmp_path / "bad", [(1, [0, 0, 64, 64], {"size": 3}, 0)])])
    recipe, plan = Yolo(64, augment=ops.yolo(degrees=30)), ef.Sequential(data)
    with pytest.raises(ef.DataError, match=r"Object 0 of .*bad.*neither polygons nor RLE"):
        list(ef.Loader(data, recipe, 17, strategy=plan))
    loader = ef.Loader(data, recipe, 17, strategy=plan, on_error="replace")
    with pytest.warns(ef.EvenfeedWarning, match="bad"):
        (batch,) = loader
    assert (batch["index"][:16].tolist(), len(loader.stats.errors)) == ([*range(16)], 1)
