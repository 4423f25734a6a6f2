"""What a COCO file holds beside the fields that are used survives saving, and stays true."""

import json
import pickle
import warnings

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.data.dataset import contents_of
from evenfeed.formats.coco import parsing
from tests.builders import annotation, coco_file, shapes_dataset, write_coco


@pytest.fixture
def saved(tmp_path):
    def run(data):
        data.save(tmp_path / "out/saved.json")
        return json.loads((tmp_path / "out/saved.json").read_text("utf-8"))

    return run


def by(key, records):
    return {record[key]: record for record in records}


def rich_file():
    file = coco_file() | {"info": {"year": 2020}, "licenses": [{"id": 1, "name": "CC BY"}]}
    file["scenes"] = [{"image_id": 30, "place": "beach"}, {"image_id": 10, "category_id": 7}]
    for image, absent, partial in zip(file["images"], ([0], [3], []), ([7], [], []), strict=True):
        image |= {"license": 1, "camera": {"iso": image["id"]}, "pos_category_ids": [3, 7]}
        image |= {"neg_category_ids": absent, "not_exhaustive_category_ids": partial}
    for record in file["annotations"]:
        record |= {"id": 11 * record["id"], "attributes": {"цвет": record["id"]}, "difficult": 0}
    file["annotations"][0] |= {"ignore": 1, "score": 1, 'a "key"': 2**70}
    for category, frequency in zip(file["categories"], "crf", strict=True):
        category |= {"frequency": frequency, "synset": category["name"], "supercategory": "pet"}
        category |= {"image_count": 99, "instance_count": 99}
    return file


def assert_keeps(file, again):
    for table in "images", "annotations", "categories":
        ours = by("id", again[table])
        for record in file[table]:
            own = dict(ours[record["id"]])
            for key, value in record.items():
                if key == "bbox":
                    assert own[key] == pytest.approx(value)
                elif key.endswith("category_ids"):
                    assert sorted(own[key]) == sorted(value)
                elif key != "file_name":
                    assert own[key] == value
    rest = file.keys() - {"images", "annotations", "categories"}
    assert {key: again[key] for key in rest} == {key: file[key] for key in rest}


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize("keys", [0, 50])
def test_every_field_comes_back_after_the_source_is_gone(
    tmp_path, monkeypatch, saved, in_pieces, keys
):
    monkeypatch.setattr(parsing, "_has_many_small_records", lambda _: in_pieces)
    monkeypatch.setattr(parsing, "_PIECE_RECORDS", 1)
    file = rich_file()
    file["annotations"].reverse()
    for table in "images", "annotations":
        file[table][1] |= {f"key {n}": n for n in range(keys)}
    path = write_coco(tmp_path, file)
    path.write_text(json.dumps(file, indent=1))
    data = pickle.loads(pickle.dumps(ef.load_dataset(path)))
    path.write_text("{}")
    assert_keeps(file, saved(data))
    assert ef.load_dataset(tmp_path / "out").fingerprint == data.fingerprint


@pytest.mark.parametrize(
    "path",
    [
        "longtail/lvis/lvis_val_100.json",
        "coco/annotations/instances_val2017.json",
        "coco/annotations/person_keypoints_val2017.json",
    ],
)
def test_real_files_lose_nothing(shared, saved, path):
    assert_keeps(json.loads((shared / path).read_text()), saved(ef.load_dataset(shared / path)))


def test_fields_follow_a_subset_and_counts_are_its_own(load, saved):
    with pytest.warns(ef.EvenfeedWarning, match="share an id"):
        file = saved(load(rich_file()).subset([1, 2, 1]))
    assert [each["camera"]["iso"] for each in file["images"]] == [10, 20, 10]
    ids = [each["id"] for each in file["images"]]
    assert (ids[1], len(set(ids)), 10 in ids) == (20, 3, False)
    assert [(each["id"], each["ignore"]) for each in file["annotations"]] == [(11, 1), (34, 1)]
    assert file["scenes"] == [{"image_id": id, "category_id": 7} for id in ids[::2]]
    counts = {c["name"]: (c["image_count"], c["instance_count"]) for c in file["categories"]}
    assert counts == {"animal": (0, 0), "cat": (0, 0), "dog": (2, 2)}


def test_fields_follow_merged_and_dropped_classes(load, saved):
    data = load(rich_file())
    file = saved(data.remap({"cat": "pet", "dog": "pet", "animal": None}))
    expected = {"id": 3, "name": "pet", "supercategory": "pet", "frequency": "c"}
    assert file["categories"] == [expected | {"image_count": 2, "instance_count": 3}]
    lists = "neg_category_ids", "not_exhaustive_category_ids", "pos_category_ids"
    assert [[each[key] for key in lists] for each in file["images"][:2]] == [
        [[], [3], [3]],
        [[], [], [3]],
    ]
    assert file["scenes"][1]["category_id"] == 3
    file = saved(data.remap({"cat": None}).remap({"dog": "hound"}))
    assert [each["attributes"]["цвет"] for each in file["annotations"]] == [3, 1]
    assert by("name", file["categories"])["hound"]["synset"] == "dog"


def test_merged_files_keep_their_licences_and_their_info(load, saved):
    first, second = rich_file(), rich_file()
    second |= {"info": {"year": 1999}, "licenses": [{"id": 1, "name": "MIT"}]}
    second["categories"][0]["name"] = "wolf"
    second["images"][2]["license"] = 2
    parts = [load(first), shapes_dataset().subset([0]), load(second)]
    with pytest.warns(ef.EvenfeedWarning, match="share an id"):
        file = saved(ef.concat(parts))
    names = {each["id"]: each["name"] for each in file["licenses"]}
    terms = [names.get(each.get("license")) for each in file["images"]]
    assert terms == [*["CC BY"] * 3, None, "MIT", "MIT", None]
    assert [each["info"]["year"] for each in file["info"]["sources"]] == [2020, 1999]
    wolf = by("name", file["categories"])["wolf"]["id"]
    assert [file["images"][n]["not_exhaustive_category_ids"] for n in (0, 4)] == [[7], [wolf]]
    ids = [each["id"] for each in file["annotations"]]
    assert (ids[:3], len(set(ids))) == ([22, 33, 11], len(ids))
    assert [each["attributes"]["цвет"] for each in file["annotations"][-3:]] == [2, 3, 1]


def test_annotation_ids_that_pycocotools_would_misread_are_replaced(load, saved):
    ids = [0, 5, 5, "x", 2]
    file = coco_file() | {"annotations": [annotation(id, 30, 3, [1, 2, 3, 4]) for id in ids]}
    with warnings.catch_warnings(action="ignore"):
        assert [each["id"] for each in saved(load(file))["annotations"]] == [6, 5, 7, 8, 2]


def test_a_turned_box_is_not_turned_twice(load, saved):
    record = annotation(1, 30, 3, [12, 19, 40, 10], attributes={"rotation": 90, "occluded": True})
    (again,) = saved(load(coco_file() | {"annotations": [record]}))["annotations"]
    assert again["bbox"] == [27, 4, 10, 40]
    assert again["attributes"] == {"rotation": 0, "occluded": True}


def test_classes_keep_their_own_keypoints(load, saved):
    file = coco_file()
    file["categories"][0] |= {"keypoints": ["nose", "tail"], "skeleton": [[1, 2]]}
    file["categories"][1] |= {"keypoints": ["ear"], "skeleton": []}
    for record, points in zip(file["annotations"], (2, 1, 2), strict=True):
        record["keypoints"] = [5, 6, 2] * points
    assert_keeps(file, saved(load(file)))


def test_no_signed_query_is_written(tmp_path, saved):
    file = coco_file() | {"info": {"url": "https://me:SECRET@127.0.0.1/set?X-Amz-Signature=SECRET"}}
    file["images"][0]["coco_url"] = "https://127.0.0.1/a.jpg?sv=1&sig=SECRET"
    file["images"][1]["page"] = "https://127.0.0.1/photo?id=7"
    file["annotations"][0]["crops"] = [{"url": "http://127.0.0.1/b?t=SECRET0123456789abc"}]
    path = write_coco(tmp_path, file)
    path.write_text(path.read_text().replace("/", r"\/").replace("&", r"\u0026"))
    again = saved(ef.load_dataset(path))
    assert "SECRET" not in json.dumps(again)
    assert again["images"][0]["coco_url"] == "https://127.0.0.1/a.jpg"
    assert again["images"][1]["page"] == file["images"][1]["page"]


def test_unused_text_that_is_not_unicode_stops_nothing(tmp_path, saved):
    file = coco_file() | {"info": {"by": "X"}}
    file["images"][0]["by"] = "X"
    path = write_coco(tmp_path, file)
    path.write_bytes(path.read_bytes().replace(b"X", b"Jos\xe9"))
    assert saved(ef.load_dataset(path))["info"]["by"].startswith("Jos")


def test_saved_label_maps_stay_marked(tmp_path):
    maps = [np.uint8([[0, 1], [255, 1]])] * 2
    images = [np.zeros((2, 2, 3), np.uint8)] * 2
    ef.Dataset.from_arrays(images, label_maps=maps, classes=["a", "b"]).save(tmp_path / "a.json")
    data = ef.load_dataset(tmp_path / "a.json")
    ef.concat([data.subset([1]), data.subset([0])]).remap({"a": "c"}).save(tmp_path / "b.json")
    assert contents_of(ef.load_dataset(tmp_path / "b.json")).masks_are_label_maps
    with pytest.raises(ValueError, match="saved from label maps"):
        ef.concat([data, shapes_dataset()])


@pytest.mark.parametrize("spell", [float, str])
def test_lists_of_classes_however_their_ids_are_written(load, saved, spell):
    file = rich_file()
    for image in file["images"]:
        image |= {k: list(map(spell, ids)) for k, ids in image.items() if k.endswith("_ids")}
    assert_keeps(rich_file(), saved(load(file)))
