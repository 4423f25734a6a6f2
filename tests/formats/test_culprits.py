"""A problem knows its image, its class and its box, so that the report can show them."""

import pickle
from pathlib import Path

import pytest

import evenfeed as ef
from evenfeed.data.problems import culprit_of
from tests import exports
from tests.builders import annotation, coco_file, write_coco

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
    assert not any(culprit_of(problem).in_pixels for problem in data.problems)


def test_an_object_that_was_dropped_while_reading_keeps_its_class(tmp_path):
    text = exports.voc_file(exports.voc_object(), exports.voc_object("dog", ("x", 1, 2, 3)))
    exports.write(tmp_path, {"Annotations/a.xml": text, "JPEGImages/a.jpg": None})
    assert culprits(ef.load_dataset(tmp_path)) == {"missing_box": ("a.jpg", "dog", None)}
