"""COCO files that would load with another meaning are read rightly, or refused with a remedy."""

import json

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import annotation, coco_file, load_with_problems, write_coco
from tests.evaluation.detections import assert_equals_pycocotools, evaluate, scenes

FORMS = {
    "xyxy": lambda x, y, w, h: [x, y, x + w, y + h],
    "yxyx": lambda x, y, w, h: [y, x, y + h, x + w],
    "cxcywh": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
}


def rewritten(change, count=30, polygons=False, **fields):
    file = scenes({"a": count})
    for record in file["annotations"]:
        x, y, w, h = record["bbox"]
        record |= {"bbox": change(x, y, w, h), **fields}
        if polygons:
            record["segmentation"] = [[x, y, x + w, y, x, y + h]]
    return file


def assert_has_the_boxes(data, count=30):
    expected = [FORMS["xyxy"](*each["bbox"]) for each in scenes({"a": count})["annotations"]]
    np.testing.assert_allclose(data.objects.boxes, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("form", "count", "options"),
    [
        ("xyxy", 30, {"area": 1}),
        ("xyxy", 2, {}),
        *((form, 2, {"polygons": True, "area": 1}) for form in FORMS),
    ],
)
def test_another_form_of_box_is_refused_with_the_argument_that_reads_it(load, form, count, options):
    file = rewritten(FORMS[form], count, **options)
    with pytest.raises(ef.DataError, match=f"annotations.json.*box_format='{form}'"):
        load(file)
    assert_has_the_boxes(load(file, box_format=form, strict=True), count)
    assert load(file, box_format="xywh").objects.boxes[0, 0] == file["annotations"][0]["bbox"][0]


def test_large_boxes_that_would_also_do_as_corners_are_read_as_written(load):
    data = load(rewritten(lambda x, y, w, h: [x / 20, y / 20, 200 + w, 100 + h], area=9))
    assert (data.objects.boxes[:, 2] > 220).all()


@pytest.mark.parametrize(
    ("mode", "change"),
    [
        (0, FORMS["xyxy"]),
        ("BoxMode.XYXY_ABS", FORMS["xyxy"]),
        (1, lambda *box: list(box)),
        (2, lambda x, y, w, h: [x / 300, y / 200, (x + w) / 300, (y + h) / 200]),
        (3, lambda x, y, w, h: [x / 300, y / 200, w / 300, h / 200]),
        (4, lambda *box: [*FORMS["cxcywh"](*box), 0]),
    ],
)
def test_bbox_mode_is_obeyed_and_is_true_of_the_saved_file(load, tmp_path, mode, change):
    data = load(rewritten(change, bbox_mode=mode), strict=True)
    assert_has_the_boxes(data)
    data.save(tmp_path / "out/a.json")
    assert_has_the_boxes(ef.load_dataset(tmp_path / "out/a.json", strict=True))


def test_detectron_turns_a_box_anticlockwise(load):
    record = annotation(1, 30, 3, [30, 20, 30, 4, 45], bbox_mode=4)
    mask = load(coco_file() | {"annotations": [record]})[0].masks[0]
    assert (mask[12, 37], mask[27, 37]) == (1, 0)


@pytest.mark.parametrize(
    "fields", [{"bbox_mode": 9}, {"bbox_mode": 0}, {"angle": 30}, {"rbox": [1, 2, 3, 4, 5]}]
)
def test_a_field_that_leaves_the_box_unclear_is_refused(load, fields):
    file = rewritten(lambda *box: list(box), **fields)
    with pytest.raises(ef.DataError, match=r"annotations\[0\].*box_format="):
        load(file)
    assert_has_the_boxes(load(file, box_format="xywh", strict=True))


def test_an_angle_beside_a_polygon_changes_nothing(load):
    assert_has_the_boxes(load(rewritten(lambda *box: list(box), polygons=True, angle=30)))


@pytest.mark.parametrize("key", ["ignore", "isgroup"])
@pytest.mark.parametrize(
    ("no", "yes"), [(0, 1), (False, True), ("0", "1"), (None, 1.0), ("no", "yes"), (-1, 1)]
)
def test_ignored_objects_and_groups_are_crowds(load, key, no, yes):
    file = coco_file()
    for record, flag in zip(file["annotations"], (no, yes, no), strict=True):
        record[key] = flag
    assert load(file).objects.is_crowd.tolist() == [True, True, False]
    plain = load(file, ignore_as_crowd=False)
    assert plain.objects.is_crowd.tolist() == [key == "isgroup", True, False]


def test_a_score_is_a_notice(tmp_path):
    file = coco_file()
    file["annotations"][1]["score"] = 0.4
    assert len(load_with_problems(write_coco(tmp_path, file), ["unread_field"]).objects) == 3


@pytest.mark.parametrize(
    ("table", "record"),
    [("images", {"id": 30, "file_name": "other.jpg"}), ("categories", {"id": "7", "name": "lion"})],
)
def test_two_things_with_one_id_are_refused(load, table, record):
    file = coco_file()
    file[table].append(record)
    with pytest.raises(ef.DataError, match=rf"{table}\[0\].*{table}\[3\].*both have the id"):
        load(file)


@pytest.mark.parametrize(("step", "remedy"), [(1, "Add 1"), (-1, "Subtract 1")])
def test_objects_that_count_their_classes_otherwise_are_refused(load, step, remedy):
    file = scenes({"a": 2, "b": 2, "c": 2})
    for record in file["annotations"]:
        record["category_id"] += step
    with pytest.raises(ef.DataError, match=remedy):
        load(file)
    for record in file["categories"]:
        record["id"] += step
    assert load(file).objects.labels.tolist() == [0, 0, 1, 1, 2, 2]


def with_classes(names):
    file = coco_file()
    file["categories"] = [{"id": n, "name": name} for n, name in enumerate(names, 1)]
    file["annotations"] = [
        annotation(n, 30, n, [10 * n, 5, 8, 20]) for n in range(1, len(names) + 1)
    ]
    return file


LAYOUTS = [("annotations/instances_{}2017.json", "{}2017"), ("{}/_annotations.coco.json", "{}")]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("class_ids", ["dense", "source"])
@pytest.mark.parametrize("own", ["cab", "bc", "bxa", "ab"])
def test_a_perfect_model_scores_one_whatever_ids_val_has(tmp_path, layout, class_ids, own):
    for split, names in ("train", "abc"), ("val", own):
        path = write_coco(tmp_path, with_classes(names), *(each.format(split) for each in layout))
    train, val = ef.load_dataset(tmp_path, split="train"), ef.load_dataset(tmp_path, split="val")
    assert ef.load_dataset(path).fingerprint == val.fingerprint
    recipe = ef.recipes.Detection(64, mode="eval", class_ids=class_ids)
    taught = ef.Loader(train, recipe, 3).batch(0, 0)["classes"][0]
    learned = dict(zip("abc", taught.tolist(), strict=False))
    loader = ef.Loader(val, recipe, 3)
    batch = loader.batch(0, 0)
    classes = np.full(batch["classes"].shape, -1)
    classes[0, : len(own)] = [learned.get(name, -1) for name in own]
    results = loader.to_coco(batch, batch["boxes"], np.ones(classes.shape), classes)
    scores = evaluate(results, val)
    found = {name: ap for name, ap in zip(val.classes, scores.class_ap, strict=True) if name in own}
    assert found == pytest.approx({name: float(name != "x") for name in own})
    if "x" in own:
        assert_equals_pycocotools(scores, json.loads(path.read_text()), results)


def test_only_the_training_file_of_the_same_kind_numbers_the_classes(tmp_path):
    files = {"other_train": "cba", "val": "ab", "pets_val": "ab", "pets_train": "ba"}
    for stem, names in files.items():
        file = with_classes(names)
        if stem == "pets_train":  # Its categories lie far from both ends.
            file = {"info": "x" * 2**21} | file | {"notes": "x" * 2**21}
        write_coco(tmp_path, file, f"instances_{stem}.json")
    assert ef.load_dataset(tmp_path / "instances_val.json").classes == ("a", "b")
    assert ef.load_dataset(tmp_path / "instances_pets_val.json").classes == ("b", "a")


def test_a_class_that_val_lacks_keeps_its_id(tmp_path):
    file = with_classes("abc")
    write_coco(tmp_path, file, "train.json")
    write_coco(tmp_path, {key: each[key != "images" :] for key, each in file.items()}, "val.json")
    val = ef.load_dataset(tmp_path, split="val")
    assert (val.classes, val.class_ids.tolist()) == (("a", "b", "c"), [1, 2, 3])
    assert val.objects.labels.tolist() == [1, 2]


def test_centres_that_leave_their_images_as_cocos_form_are_refused(load):
    file = scenes({"a": 30})
    size = file["images"][0]["width"], file["images"][0]["height"]
    for n, record in enumerate(file["annotations"]):
        record["bbox"] = [size[0] - 20 - n, size[1] / 2, 40, 20]
    with pytest.raises(ef.DataError, match="box_format='cxcywh'"):
        load(file)
    assert load(file, box_format="cxcywh").objects.boxes[:, 2].max() == size[0]


TRIANGLE = [1, 1, 9, 1, 1, 9]


@pytest.mark.parametrize(
    "broken",
    [
        [[1, 1, 9, 9]],
        [1, 1, 9, 9],
        [[1.123456789] * 41],
        [[1, 1, 9, 9]] * 40,
        [[1] * 7, [1] * 9],
        [[1, 1, 9, 1, None, 9]],
    ],
)
def test_an_object_without_a_sound_polygon_keeps_its_box_and_has_no_mask(tmp_path, broken):
    file = scenes({"a": 600})
    for record in file["annotations"]:
        record["segmentation"] = [TRIANGLE]
    file["annotations"][3]["segmentation"] = [[1, 1], TRIANGLE]
    file["annotations"][550]["segmentation"] = broken
    (tmp_path / "a.json").write_text(json.dumps(file))
    with pytest.warns(ef.EvenfeedWarning, match=r"annotations\[550\]: no polygon part"):
        data = ef.load_dataset(tmp_path / "a.json")
    assert [problem.kind for problem in data.problems] == ["invalid_mask"]
    assert_has_the_boxes(data, 600)
    assert np.flatnonzero(~np.concatenate([each.has_mask for each in data])).tolist() == [550]
