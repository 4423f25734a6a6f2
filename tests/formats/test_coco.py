import json
import shutil
import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import annotation, coco_file, write_coco


@pytest.fixture
def repaired(load):
    """Load a faulty file, which must give exactly one warning and be refused when strict."""

    def run(file, **options):
        with pytest.warns(ef.EvenfeedWarning) as caught:
            data = load(file, **options)
        assert [warning.filename.endswith("conftest.py") for warning in caught] == [True]
        with pytest.raises(ef.DataError, match="annotations.json"):
            load(file, strict=True, **options)
        return data, [problem.kind for problem in data.problems]

    return run


def test_a_clean_file(load, tmp_path):
    data = load(coco_file(), strict=True)
    assert data.ids.tolist() == [30, 10, 20]
    assert data.paths == tuple(str(tmp_path / name) for name in ("a.jpg", "b.jpg", "c.jpg"))
    assert data.sizes.tolist() == [[40, 60], [50, 30], [32, 32]]
    assert (data.classes, data.class_ids.tolist()) == (("animal", "cat", "dog"), [0, 3, 7])
    assert data.objects.offsets.tolist() == [0, 2, 3, 3]
    assert data.objects.boxes.tolist() == [[4, 6, 14, 18], [20, 10, 50, 35], [1.5, 2, 11.5, 22]]
    assert data.objects.labels.tolist() == [1, 2, 2]
    assert data.objects.is_crowd.tolist() == [False, True, False]
    assert data.objects.area.tolist() == [50] * 3


def test_a_background_image_has_empty_arrays(load):
    sample = load(coco_file())[2]
    assert (sample.boxes.shape, sample.labels.shape) == ((0, 4), (0,))
    assert (sample.masks.shape, sample.has_mask.shape) == ((0, 32, 32), (0,))


def test_the_fingerprint_follows_the_annotations_not_the_folder(load, tmp_path):
    clean = load(coco_file()).fingerprint
    assert (
        clean == "d4727a7ab41a8ff1842b47f5702fc18f"
    )  # saved states hold it, so it must never change
    moved = shutil.copytree(tmp_path, tmp_path / "moved")
    assert ef.load_dataset(moved).fingerprint == clean
    for table, field, value in [
        ("annotations", "bbox", [1.5, 2, 10, 21]),
        ("annotations", "category_id", 3),
        ("annotations", "image_id", 20),
        ("annotations", "iscrowd", 1),
        ("categories", "name", "wolf"),
    ]:
        file = coco_file()
        file[table][0][field] = value
        assert load(file).fingerprint != clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(load, tmp_path, encoding):
    file = coco_file()
    file["categories"][0]["name"] = "собака"
    clean = load(file).fingerprint
    text = json.dumps(file, indent=4, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "annotations.json").unlink()
    (tmp_path / "Export.JSON").write_bytes(f"\r\n{text}\r\n".encode(encoding))
    assert ef.load_dataset(tmp_path).fingerprint == clean


@pytest.mark.parametrize("spell", [str, float])
@pytest.mark.parametrize("tables", [["annotations"], ["images"], ["annotations", "categories"]])
def test_ids_are_matched_however_they_are_written(load, tables, spell):
    clean, file = load(coco_file()).fingerprint, coco_file()
    for record in (record for table in tables for record in file[table]):
        record.update({key: spell(record[key]) for key in record if key.endswith("id")})
    with warnings.catch_warnings(action="ignore"):
        data = load(file)
    assert data.fingerprint == clean
    assert {problem.kind for problem in data.problems} <= {"id_spelling"}
    assert data.problems or spell is float


def test_text_ids_stay_text(load):
    file = coco_file()
    file["images"][1]["id"] = file["annotations"][0]["image_id"] = "frame [b]"
    file["images"][2]["id"] = "007"
    data = load(file)
    assert data.ids.tolist() == ["30", "frame [b]", "007"]
    assert (data[1].id, data[1].labels.tolist()) == ("frame [b]", [2])


@pytest.mark.parametrize(
    ("field", "kind"),
    [("iscrowd", "missing_iscrowd"), ("id", "missing_id"), ("area", "missing_area")],
)
def test_a_missing_field_gets_its_default(repaired, field, kind):
    file = coco_file()
    del file["annotations"][0][field]
    data, kinds = repaired(file)
    assert kinds == [kind]
    assert data.problems[0].where == "annotations[0]"
    assert data[1].is_crowd.tolist() == [False]
    assert data[1].area.tolist() == [200 if field == "area" else 50]


@pytest.mark.parametrize("size", [-1, 0, None])
def test_a_missing_size_comes_from_the_header(repaired, size):
    file = coco_file()
    file["images"][0]["width"] = size
    data, kinds = repaired(file)
    assert kinds == ["missing_size"]
    assert data.sizes[0].tolist() == [40, 60]
    assert data[0].masks.shape == (2, 40, 60)


def test_repeated_ids(repaired):
    file = coco_file()
    file["annotations"][1]["id"] = 1
    file["images"].insert(1, file["images"][0])
    file["categories"].append({"id": 3, "name": "cat"})
    data, kinds = repaired(file)
    assert kinds == ["duplicate_id"] * 3
    assert data.sizes.tolist() == [[40, 60], [50, 30], [32, 32]]
    assert (len(data.objects), data.classes) == (3, ("animal", "cat", "dog"))


@pytest.mark.parametrize(
    ("record", "kind"),
    [
        (annotation(9, 99, 3, [1, 1, 5, 5]), "unknown_image"),
        (annotation(9, None, 3, [1, 1, 5, 5]), "unknown_image"),
        (annotation(9, 10, 99, [1, 1, 5, 5]), "unknown_class"),
        (annotation(9, 10, 3, [1, 1, 0, 5]), "empty_box"),
        (annotation(9, 10, 3, []), "missing_box"),
        (annotation(9, 10, 3, [-np.inf, np.inf, np.nan, 5]), "missing_box"),
        (annotation(9, 10, 3, [1, 1, 5, 5, 45]), "missing_box"),
        (annotation(9, 10, 3, [1, None, 5, 5], segmentation="?"), "missing_box"),
        (annotation(9, 10, 3, [1e308, 1, 1e308, 5]), "invalid_box"),
        (annotation(9, 10, 3, [30, 1, 5, 5]), "box_outside_image"),
    ],
)
def test_an_unusable_annotation_is_dropped_and_named(load, repaired, record, kind):
    file = coco_file()
    clean = load(file).fingerprint
    file["annotations"].insert(1, record)
    data, kinds = repaired(file)
    assert (kinds, data.problems[0].where) == ([kind], "annotations[1] (id 9)")
    assert data.fingerprint == clean
    assert data[0].masks[0].sum() == 120


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"bbox": [14, 18, -10, -12]}, "swapped_corners"),
        ({"bbox": []}, "box_from_mask"),
        (
            {"bbox": None, "segmentation": {"size": [40, 60], "counts": [166, 1, 370, 1, 1862]}},
            "box_from_mask",
        ),
    ],
)
def test_a_box_is_mended(repaired, change, kind):
    file = coco_file()
    file["annotations"][1].update(change)
    data, kinds = repaired(file)
    assert (kinds, data[0].boxes[0].tolist()) == ([kind], [4, 6, 14, 18])


def test_classes_with_one_name_keep_their_own_ids(repaired):
    file = coco_file()
    file["categories"][2]["name"] = "cat"
    data, kinds = repaired(file)
    assert (kinds, data.classes) == (["duplicate_name"], ("cat (id 0)", "cat", "dog"))
    for same in (ef.concat([data, data]), repaired(file, classes=data.classes)[0]):
        assert same.class_ids[same[0].labels].tolist() == [3, 7]


def test_boxes_in_fractions_are_refused(load):
    file = coco_file() | {"annotations": [annotation(1, 10, 3, [0.1, 0.1, 0.5, 0.5])]}
    with pytest.raises(ef.DataError, match="annotations.json all lie in the first pixel"):
        load(file)


@pytest.mark.parametrize(("no", "yes"), [(0.0, 1.0), (False, True), ("0", "1")])
def test_crowd_flags_however_they_are_written(load, no, yes):
    file = coco_file()
    for record in file["annotations"]:
        record["iscrowd"] = yes if record["iscrowd"] else no
    assert load(file).objects.is_crowd.tolist() == [False, True, False]


def test_missing_lists(repaired):
    data, kinds = repaired({key: coco_file()[key] for key in ("images", "annotations")})
    assert (kinds, data.classes) == (["missing_categories"], ("3", "7"))
    data, kinds = repaired({"images": coco_file()["images"]})
    assert (kinds, len(data), len(data.objects)) == (["missing_annotations"], 3, 0)


def test_classes_forces_an_order(load, repaired):
    data = load(coco_file(), classes=["dog", "bird", "cat"])
    assert data.objects.labels.tolist() == [2, 0, 0]
    assert data.class_ids.tolist() == [7, 8, 3]
    data, kinds = repaired(coco_file(), classes=["dog"])
    assert (kinds, len(data.objects)) == (["unknown_class"], 2)
    assert "'cat' is not in classes=" in data.problems[0].message


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (b"", "not valid JSON: it is empty"),
        (json.dumps(coco_file()).encode()[:-30], "not valid JSON: .*truncated"),
        (b'{"images": [\n{"id": 1},\n]}', "not valid JSON: .*line 3, column"),
        (b'{"info": NaN,\n"images": [}', "not valid JSON: .*line 2"),
        (b'{"images": [{"file_name": "caf\xe9"}]}', "[Ss]ave it as UTF-8"),
        (b"[]", "not in COCO format"),
        (b'{"annotations": []}', "not in COCO format: .*`images`"),
        (b'{"images": [], "annotations": [{}, {"bbox": "x"}]}', r"annotations\[1\].bbox"),
        (b'{"images": [], "annotations": [{"caption": "A cat."}]}', "captions"),
        (b'{"info": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_named(tmp_path, text, fault):
    (tmp_path / "broken.json").write_bytes(text)
    with pytest.raises(ef.DataError, match=f"broken.json.*{fault}"):
        ef.load_dataset(tmp_path / "broken.json")


ODD_VALUES = st.sampled_from([
    None, True, -1, 0, 3, 10, 2**63 - 1, 2**63, 1e308, 0.5, np.nan, "", "3", "nan", "inf", "\0",
    [], [[1]], {}, [1, 2, "inf", 4], [1e-300] * 4, [[1e308, -1e308] * 3], [[np.inf] * 6],
    {"size": [-1, 0], "counts": []},
])  # fmt: skip
PLACES = st.sampled_from(
    [(table, row, key) for table, rows in coco_file().items() for row in (0, 1) for key in rows[1]]
)


@settings(max_examples=400)
@given(st.lists(st.tuples(PLACES, ODD_VALUES), min_size=1, max_size=4))
def test_any_value_gives_batches_or_a_data_error(tmp_path_factory, changes):
    file = coco_file()
    for (table, row, key), value in changes:
        file[table][row][key] = value
    path = write_coco(tmp_path_factory.getbasetemp() / "odd", file)
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
        try:
            data = ef.load_dataset(path)
            batch = ef.Loader(data, ef.recipes.RetinaNet(64, mode="eval", flat=True), 3).batch(0, 0)
            assert np.isfinite(batch["box_targets"]).all()
            assert len(data[0].masks) == len(data[0].boxes)
        except ef.DataError:
            pass


@pytest.mark.parametrize(
    ("path", "split", "items", "objects", "problems"),
    [
        ("coco", "train2017", 80, 739, {}),
        ("coco", "valid", 79, 624, {}),
        ("coco/tiny50", None, 50, 382, {}),
        ("instances/panopticapi", None, 2, 50, {}),
        ("exports/labelstudio_coco", None, 25, 26, {}),
        ("exports/roboflow/sharks-tiny-coco", "train", 7, 44, {}),
        ("exports/cvat_coco_potato", None, 50, 1414, {}),
        ("exports/cvat_coco_portfolio", None, 10, 39, {}),
        ("longtail/lvis", None, 100, 977, {}),
        ("longtail/taco", "annotations", 1500, 4784, {"duplicate_id": 2}),
        ("longtail/taco", "unofficial", 3831, 8311, {"missing_box": 15, "box_outside_image": 8}),
    ],
)
def test_real_files(shared, path, split, items, objects, problems):
    with warnings.catch_warnings(action="ignore"):
        data = ef.load_dataset(shared / path, split=split)
    assert (len(data), len(data.objects)) == (items, objects)
    assert Counter(problem.kind for problem in data.problems) == problems
    if not path.startswith(("longtail", "exports/cvat")):  # those come without their images
        assert [list(sample.image.shape[:2]) for sample in data] == data.sizes.tolist()
