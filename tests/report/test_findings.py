import base64
import csv
import gzip
import io

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from evenfeed.data.problems import Culprit
from evenfeed.report.anchor_fit import THRESHOLD, best_ious, fit_anchors
from evenfeed.report.crops import example_crops
from evenfeed.report.findings import culprit_pictures
from evenfeed.report.spreadsheet import packed_csv
from evenfeed.targets.anchors import anchor_grid
from tests import exports
from tests.builders import encoded, random_dataset


def pixels_of(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def dense_best(boxes, anchors):
    low = np.maximum(boxes[:, None, :2], anchors[:, :2])
    common = (np.minimum(boxes[:, None, 2:], anchors[:, 2:]) - low).clip(min=0).prod(axis=2)
    own, other = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes, anchors))
    return (common / (own[:, None] + other - common)).max(axis=1)


def test_the_best_iou_is_that_of_the_whole_table():
    rng, grid = np.random.default_rng(0), anchor_grid(ef.Anchors(), (256, 256))
    corners = rng.uniform(0, 250, (300, 2))
    boxes = np.hstack([corners, (corners + 2 ** rng.uniform(0, 8, (300, 2))).clip(max=256)])
    assert best_ious(grid, boxes) == pytest.approx(dense_best(boxes, grid.boxes), abs=1e-5)


def test_objects_are_placed_as_the_recipe_places_them():
    data, grid = random_dataset(30), anchor_grid(ef.Anchors(), (192, 192))
    rows = [ef.recipes.Detection(192, mode="eval")(sample) for sample in data]
    boxes = np.concatenate([row["boxes"][: row["num_boxes"]] for row in rows])
    fit = fit_anchors(data, 192)
    assert fit.sides**2 == pytest.approx((boxes[:, 2:] - boxes[:, :2]).prod(axis=1), rel=1e-4)
    assert np.array_equal(fit.is_unmatched, dense_best(boxes, grid.boxes) < THRESHOLD)
    assert 0.1 < fit.is_unmatched.mean() < 0.9


def test_objects_of_unknown_size_are_counted_apart(tmp_path):
    data = ef.load_dataset(exports.yolo_project(tmp_path), split="val")
    (tmp_path / "valid/images/0.jpg").unlink()
    fit = fit_anchors(data, 640)
    assert (len(fit.labels), fit.unmeasured) == (3, 1)
    assert len(example_crops(data, has_boxes=True).faults) == 1


@pytest.mark.parametrize("side", [30, 400])
def test_each_crop_frames_an_object_of_its_class(side):
    """Squares of class c are bright in channel c. Large ones are decoded at a smaller size."""
    pixels = np.zeros((3 * side, 6 * side, 3), np.uint8)
    boxes = side * np.array([[0, 0, 1, 1], [2, 1, 3, 2], [4, 1, 5, 2]])
    for label, (x0, y0, x1, y1) in enumerate(boxes):
        pixels[y0:y1, x0:x1, label] = 255
    data = ef.Dataset.from_arrays([encoded(pixels)] * 8, labels=[[0, 1, 2]] * 8, boxes=[boxes] * 8)
    crops = example_crops(data, has_boxes=True)
    assert sorted(crops.by_label) == [0, 1, 2]
    for label, examples in crops.by_label.items():
        assert len({name for _, name in examples}) == len(examples) == 6
        is_object = ((pixels_of(examples[0][0]) > 128) == (np.arange(3) == label)).all(axis=2)
        assert is_object.mean() == pytest.approx(1 / 1.25**2, abs=0.05)


def test_the_report_for_1203_classes_is_under_10_mb_with_a_crop_of_each(result, tmp_path):
    result("inspect", exports.many_classes(tmp_path), "--html", "report.html")
    page = (tmp_path / "report.html").read_bytes()
    assert len(page) < 10_000_000
    assert page.count(b'"crops":') == 1203


def test_a_label_maps_example_marks_its_class():
    classes = np.zeros((200, 300), np.uint8)
    classes[100:120, 200:220] = 1
    data = ef.Dataset.from_arrays([np.zeros((200, 300, 3), np.uint8)], label_maps=[classes])
    crop = pixels_of(example_crops(data, has_boxes=True).by_label[1][0][0])
    red = crop[len(crop) // 2, :, 0]
    assert red[0] < 10 < 40 < red[len(red) // 2] < 60 < 200 < red.max()


def test_a_problems_picture_is_a_crop_if_its_box_touches_the_image(tmp_path):
    pixels = np.zeros((400, 800, 3), np.uint8)
    pixels[:, 600:, 0] = 255
    name = (exports.write(tmp_path, {"a.png": encoded(pixels, "PNG")}) / "a.png").as_posix()
    data = ef.Dataset.from_arrays([name], labels=["a"])
    touching = [(750, 200, 750, 200), (790, 9, 720, 90), (760, -50, 1e30, 10)]
    others = [None, (900, 0, 950, 10), (np.nan, 0, 1, 1)]
    culprits = [Culprit(name, "a", box) for box in (*touching, *others)]
    culprits += [Culprit(name, "a", (0.9, 0.5, 0.9, 0.6), in_pixels=False), Culprit("gone.png")]
    *urls, missing = culprit_pictures(data, culprits)
    is_red = [bool((pixels_of(url)[..., 0] > 128).mean() > 0.8) for url in urls[:2] + urls[3:]]
    assert is_red == [True, True, False, False, False, True]
    assert urls[2] is not None
    assert missing is None


def test_the_csv_holds_no_formula():
    risky = ["=1+1", "+a", "-a", "@SUM(A1)", " =1", "\uff1d1"]
    names = [*risky, "a;=1", "\t=1", 'a,"b"', "Поднос", "a-b", None]
    columns = "kind", "image", "class", "file", "where", "message"
    packed = packed_csv(dict.fromkeys(columns, name) for name in names)
    text = gzip.decompress(base64.b64decode(packed)).decode("utf-8-sig")
    expected = [*(f"'{name}" for name in risky), "a;'=1", "\\t=1", 'a,"b"', "Поднос", "a-b", ""]
    assert list(csv.reader(io.StringIO(text))) == [[*columns], *([name] * 6 for name in expected)]
