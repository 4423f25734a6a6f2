"""`evaluate` refuses mistaken results with the remedy, and scores poor ones."""

import json

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.data.dataset import contents_of
from tests import exports
from tests.builders import labelled, noise, refused_as_argument, shapes_dataset
from tests.evaluation.detections import detections, evaluate, perfect, scenes

FILE = scenes({"a": 30, "b": 20, "c": 10})
GOOD = perfect(FILE)[0]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = exports.write(tmp_path_factory.mktemp("scenes"), {"a.json": json.dumps(FILE)})
    return ef.load_dataset(folder / "a.json")


def rewritten(results, change):
    return [each | {"bbox": list(change(*each["bbox"]))} for each in results]


def random_boxes(seed, count=200):
    """Those of a model that has learnt nothing, clipped to the image."""
    rng = np.random.default_rng(seed)
    low, high = np.sort(rng.uniform(0, (300, 200), (2, count, 2)), axis=0)
    boxes = np.hstack([low, high - low]).tolist()
    return [GOOD | {"image_id": n % 60, "bbox": box} for n, box in enumerate(boxes)]


CONVENTIONS = {
    "fractions": lambda x, y, w, h: (x / 300, y / 200, w / 300, h / 200),
    r"corners, \(x0": lambda x, y, w, h: (x, y, x + w, y + h),
    r"corners, \(y0": lambda x, y, w, h: (y, x, y + h, x + w),
}


@pytest.mark.parametrize("message", CONVENTIONS)
@pytest.mark.parametrize("results", [detections(FILE), perfect(FILE)[:4], random_boxes(0)])
def test_fractions_and_corners_are_refused(data, results, message):
    with pytest.raises(ef.DataError, match=f"look like {message}"):
        evaluate(rewritten(results, CONVENTIONS[message]), data)


@pytest.mark.parametrize("count", [4, 60])
def test_centres_are_refused(data, count):
    results = rewritten(perfect(FILE)[:count], lambda x, y, w, h: (x + w / 2, y + h / 2, w, h))
    with pytest.raises(ef.DataError, match="look like centres"):
        evaluate(results, data)


@pytest.mark.parametrize(
    "change",
    [
        lambda x, y, w, h: (x, y, w, h),
        lambda x, y, w, h: (x - w, y - h, 3 * w, 3 * h),
        lambda x, y, w, h: (x, y, -w, h),
        lambda x, y, w, h: (x, y, 0.5, 0.5),
        lambda x, y, w, h: (x, y, 1e300, 1e300),
        lambda x, y, w, h: (x, y, 5000, 5000),
        lambda *_: (0, 0, 0, 0),
        lambda *_: (0, 0, 1, 1),
        lambda *_: (0, 0, 300, 200),
        lambda *_: (50, 50, 300, 200),
    ],
)
@pytest.mark.parametrize("count", [1, 200])
def test_poor_results_are_scored(data, change, count):
    assert 0 <= evaluate(rewritten(random_boxes(count, count), change), data).ap < 0.05


def test_large_objects_whose_boxes_would_also_do_as_corners():
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(2, 15, (40, 2)), rng.uniform(70, 95, (40, 2))])
    data = ef.Dataset.from_arrays([noise(100, 100)] * 40, labels=[[0]] * 40, boxes=boxes[:, None])
    sides = np.minimum((boxes[:, 2:] - boxes[:, :2]) * 1.15, 100 - boxes[:, :2])
    results = [
        {"image_id": n, "category_id": 0, "score": 1, "bbox": box}
        for n, box in enumerate(np.hstack([boxes[:, :2], sides]))
    ]
    assert evaluate(results, data).ap50 == pytest.approx(1)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (GOOD | {"image_id": 99}, "names an unknown image, with the image_id 99"),
        (GOOD | {"image_id": None}, r"is not .*null.*\$.image_id"),
        (GOOD | {"category_id": 9}, "has the unknown category_id 9"),
        (GOOD | {"category_id": "a"}, "has the unknown category_id 'a'"),
        (GOOD | {"category_id": 0}, r".*data.class_ids\[label\]"),
        (GOOD | {"category_id": True}, r"is not .*bool.*\$.category_id"),
        (GOOD | {"score": float("nan")}, "has the score nan"),
        (GOOD | {"score": 10**400}, r"is not .*\$.score"),
        (GOOD | {"bbox": [1, 2, 3]}, "has the bbox"),
        (GOOD | {"bbox": [1, 2, 3, float("inf")]}, "has the bbox"),
        (GOOD | {"bbox": "1234"}, r"is not .*str.*\$.bbox"),
        ({"image_id": 0, "category_id": 1, "bbox": [1, 2, 3, 4]}, "is not .*missing .*`score`"),
        ({"image_id": 0, "category_id": 1, "score": 1, "segmentation": []}, ".*kind='masks'"),
        ({"image_id": 0, "category_id": 1, "score": 1, "poly": []}, ".*kind='oriented'"),
        ([GOOD], r".*\+="),
        (None, "is None"),
    ],
)
def test_a_bad_record_is_named(data, record, message):
    with pytest.raises(ef.DataError, match=rf"^results\[1\] {message}"):
        evaluate([GOOD, record], data)


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ({"size": [4, 4], "counts": [16]}, "at the image's size"),
        ({"size": [8, 8], "counts": [70, -6]}, "do not fill"),
        ({"size": [8, 8], "counts": b"\xffzz"}, "do not fill"),
        ({"size": [8, 8]}, "neither polygons nor RLE"),
        (7, "neither polygons nor RLE"),
        (np.ones((8, 8)), "pycocotools.mask.encode"),
        ([[0.1, 0.1, 0.9, 0.1, 0.5, 0.9]], "fractions"),
    ],
)
def test_a_bad_mask_is_named(segmentation, message):
    data = ef.Dataset.from_arrays([noise(8, 8)], labels=[[0]], masks=[np.ones((1, 8, 8))])
    record = {"image_id": 0, "category_id": 0, "score": 1, "segmentation": segmentation}
    with pytest.raises(ef.DataError, match=rf"^results\[0\] .*{message}"):
        evaluate([record], data, kind="masks")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        (json.dumps([GOOD])[:-9], "not valid JSON"),
        (b"\x80\x04\x95", "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        (json.dumps(FILE), "a file of annotations"),
        (json.dumps(GOOD), "not a list"),
        (json.dumps([GOOD, GOOD | {"score": float("nan")}]), "record 1 has the score nan"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_named(data, tmp_path, text, message):
    exports.write(tmp_path, {"r.json": text})
    with pytest.raises(ef.DataError, match=f"r.json.*{message}"):
        evaluate(tmp_path / "r.json", data)


def test_unfit_arguments(data):
    maps = ef.Dataset.from_arrays([noise(4, 4)], label_maps=[np.zeros((4, 4), int)], classes=["a"])
    for message, results, own, options in [
        ("has label maps", [], maps, {"kind": "boxes"}),
        ("has label maps", [], data, {"train": maps}),
        ("data must be a Dataset", [], "val.json", {}),
        ("results must be", GOOD, data, {}),
        ("Call evaluate for each", ["a.json", "b.json"], data, {}),
        ("'boxes', 'masks'", [], data, {"kind": "segm"}),
    ]:
        with refused_as_argument(message):
            evaluate(results, own, **options)


def test_unfit_data(data):
    with pytest.raises(ef.DataError, match="has a mask"):
        evaluate([], data, kind="masks")
    with pytest.raises(ef.DataError, match="no objects to find"):
        evaluate([], labelled([[]], ["a"]))
    with pytest.raises(ef.DataError, match="several images .* share. Save"):
        evaluate([GOOD], ef.concat([data, data]))


@pytest.fixture
def yolo(tmp_path):
    """Its ids are paths, of which Ultralytics writes only the stem."""
    exports.as_yolo(shapes_dataset(), tmp_path / "yolo")
    for folder, suffix in ("images", "png"), ("labels", "txt"):
        (tmp_path / "yolo" / folder / "deep").mkdir()
        file = tmp_path / "yolo" / folder / f"0.{suffix}"
        file.rename(file.parent / "deep" / file.name)
    data = ef.load_dataset(tmp_path / "yolo")
    assert "deep/0" in data.ids
    results = [
        {"image_id": sample.id, "category_id": label, "score": 1, "bbox": [x, y, x1 - x, y1 - y]}
        for sample in data
        for label, (x, y, x1, y1) in zip(sample.labels.tolist(), sample.boxes, strict=True)
    ]
    return data, results


def as_ultralytics(results, first=1):
    stems = [each["image_id"].rpartition("/")[2] for each in results]
    return [
        each
        | {"image_id": int(stem), "file_name": f"{stem}.png"}
        | {"category_id": each["category_id"] + first}
        for each, stem in zip(results, stems, strict=True)
    ]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("found", [[0, 1, 2], [0, 1], [1]])
def test_ultralytics_results_are_read_by_name_and_from_one(yolo, found, first):
    """Without the last class, each of its ids is also that of another class."""
    data, results = yolo
    results = [each for each in results if each["category_id"] in found]
    scores = evaluate(as_ultralytics(results, first), data)
    assert scores.class_ap.tolist() == pytest.approx([int(n in found) for n in range(3)])
    assert ("as Ultralytics counts" in repr(scores)) == bool(first)


def test_ultralytics_results_in_another_order_are_refused(yolo):
    data, results = yolo
    turned = [each | {"category_id": (1, 0, 2)[each["category_id"]]} for each in results]
    with pytest.raises(ef.DataError, match="numbers its classes otherwise"):
        evaluate(as_ultralytics(turned), data)


def test_other_results_that_count_from_one(yolo):
    data, results = yolo
    shifted = [each | {"category_id": each["category_id"] + 1} for each in results]
    with pytest.raises(ef.DataError, match="subtract 1"):
        evaluate(shifted, data)
    with pytest.raises(ef.DataError, match="too high by 1.*Subtract 1"):
        evaluate([each for each in shifted if each["category_id"] < 3], data)
    with pytest.raises(ef.DataError, match="its instances file"):
        evaluate(as_ultralytics(results, first=11), data)


def test_a_model_that_numbers_its_classes_otherwise_is_refused(data):
    trained = ["b", "a", "c"]

    def results_for(own):
        learned = [trained.index(name) for name in data.classes]
        ids = own.class_ids[learned]
        return [each | {"category_id": ids[each["category_id"] - 1]} for each in perfect(FILE)]

    with pytest.raises(ef.DataError, match="'a' is called 'b'.*classes=train.classes"):
        evaluate(results_for(data), data)
    again = ef.load_dataset(contents_of(data).origin, classes=trained)
    assert evaluate(results_for(again), again).ap == pytest.approx(1)
    assert evaluate([each | {"category_id": 1} for each in perfect(FILE)], data).ap < 0.5


def test_centres_are_refused_where_they_land_on_neighbours():
    boxes = [[10 * n, 10 * n, 10 * n + 20, 10 * n + 20] for n in range(30)]
    boxes[20:] = [[x0, 0, x0 + 8, 30] for x0 in range(100, 300, 20)]
    data = ef.Dataset.from_arrays([noise(300, 300)], labels=[["a"] * 30], boxes=[boxes])
    record = {"image_id": data.ids[0], "category_id": data.class_ids[0], "score": 1}
    right = [record | {"bbox": [x0, y0, x1 - x0, y1 - y0]} for x0, y0, x1, y1 in boxes]
    assert evaluate(right, data).ap == pytest.approx(1)
    with pytest.raises(ef.DataError, match="look like centres"):
        evaluate(rewritten(right, lambda x, y, w, h: (x + w / 2, y + h / 2, w, h)), data)
