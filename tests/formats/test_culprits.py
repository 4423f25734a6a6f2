"""A problem knows its image, its class and its box, so that the report can show them."""

import json
import pickle
from pathlib import Path

import pytest

import evenfeed as ef
from evenfeed.data.problems import culprit_of
from tests import exports
from tests.builders import annotation, coco_file, encoded, noise, write_coco

pytestmark = pytest.mark.filterwarnings("ignore:.*problems. lists them")


def culprits(data):
    found = ((problem.kind, culprit_of(problem)) for problem in data.problems)
    return {kind: (Path(each.image).name, each.class_name, each.box) for kind, each in found}


def test_coco(tmp_path):
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 40, "width": 60} for n in (7, 3)]
    images.append({"id": 5, "file_name": "5.jpg"})
    records = [
        annotation(1, 3, 2, [5, 6, 0, 4]),
        annotation(2, 99, 1, [5, 6, 3, 4]),
        annotation(3, 7, 9, [5, 6, 3, 4]),
        annotation(4, 7, 2, []),
        annotation(4, 3, 1, [5, 6, 3, 4]),
    ]
    categories = [{"id": n, "name": name} for n, name in {2: "dog", 1: "cat", 9: "eel"}.items()]
    file = coco_file() | {"images": images, "annotations": records, "categories": categories}
    data = ef.load_dataset(write_coco(tmp_path, file), classes=["dog", "cat"])
    expected = {
        "missing_size": ("5.jpg", "", None),
        "unknown_image": ("", "cat", None),
        "unknown_class": ("7.jpg", "eel", None),
        "missing_box": ("7.jpg", "dog", None),
        "empty_box": ("3.jpg", "dog", [5, 6, 5, 10]),
        "duplicate_id": ("3.jpg", "cat", None),
    }
    assert culprits(data) == culprits(pickle.loads(pickle.dumps(data.subset([2])))) == expected
    assert "culprit" not in repr(data.problems)


def test_yolo(tmp_path):
    rows = {"a": "0 .5 .5 .5 .5", "b": "1 .5 .5 0 .5", "c": "1 1 .5 .5 .5", "d": "oops"}
    files = {f"labels/{name}.txt": row for name, row in rows.items()}
    files |= {f"images/{name}.jpg": None for name in rows}
    data = ef.load_dataset(exports.write(tmp_path, files | {"classes.txt": "cat\ndog"}))
    assert culprits(data) == {
        "empty_box": ("b.jpg", "dog", [0.5, 0.25, 0.5, 0.75]),
        "clipped_box": ("c.jpg", "dog", [0.75, 0.25, 1.25, 0.75]),
        "invalid_row": ("d.jpg", "", None),
    }
    assert not any(each.box and each.in_pixels for each in map(culprit_of, data.problems))


def test_an_object_that_was_dropped_while_reading_keeps_its_class(tmp_path):
    text = exports.voc_file(exports.voc_object(), exports.voc_object("dog", ("x", 1, 2, 3)))
    exports.write(tmp_path, {"Annotations/a.xml": text, "JPEGImages/a.jpg": None})
    assert culprits(ef.load_dataset(tmp_path)) == {"missing_box": ("a.jpg", "dog", None)}


def test_every_faulty_record_has_its_own_problem(tmp_path, result):
    files = {"data.yaml": "train: images\nnames: [cat, dog]"}
    for n in range(12):
        files[f"images/p{n:02}.png"] = encoded(noise(8, 8), "PNG")
        files[f"labels/p{n:02}.txt"] = f"0 .5 .5 .2 .2\n0 .5 .5 .2 .2\n{n % 2} .9 .5 .4 .2"
    exports.write(tmp_path, files)
    expected = {("duplicate_row", f"p{n:02}.png", "cat", "line 2") for n in range(12)}
    expected |= {
        ("clipped_box", f"p{n:02}.png", ["cat", "dog"][n % 2], "line 3") for n in range(12)
    }
    listed = result("inspect", tmp_path)["problems"]
    assert {(p["kind"], Path(p["image"]).name, p["class"], p["where"]) for p in listed} == expected
    assert len(listed) == len(ef.load_dataset(tmp_path).problems) == 24


def test_a_habit_of_every_record_takes_few_bytes_and_survives_joining(tmp_path):
    document = coco_file()
    document["annotations"] = [
        annotation(n + 1, 10 + n % 2 * 10, 7, [1, 1, 5, 5]) for n in range(5000)
    ]
    for record in document["annotations"]:
        del record["iscrowd"]
    (tmp_path / "a.json").write_text(json.dumps(document))
    data = ef.load_dataset(tmp_path / "a.json", images=tmp_path)
    assert len(pickle.dumps(data.problems)) < 34 * 5000
    twice = ef.concat([data, data]).problems
    assert twice[:5000] == twice[5000:] == tuple(data.problems)
    assert [each.where for each in twice[-2:]] == ["annotations[4998]", "annotations[4999]"]
    assert [culprit_of(each).image for each in twice[-2:]] == [
        str(tmp_path / f"{n}.jpg") for n in "bc"
    ]
