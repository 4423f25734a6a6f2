import json
from pathlib import Path

import pytest

import evenfeed as ef
from tests.builders import coco_file, refused_as_argument, write_coco
from tests.exports import write


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}2017.json", "images/{}2017"),
        ("annotations/{}.json", "{}/images"),
        ("annotations/{}/instances.json", "images/{}"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/result.json", "{}/images"),
        ("{}/annotations/instances_default.json", "{}/images/default"),
        ("export/lvis_v1_{}.json", "export/{}2017"),
        ("{}.json", "images"),
        ("{}.json", "JPEGImages"),
    ],
)
def test_each_split_finds_its_own_images(tmp_path, annotations, images):
    for split in ("train", "valid"):
        write_coco(tmp_path, coco_file(), annotations.format(split), images.format(split))
    for asked, split in (("train", "train"), ("Validation", "valid")):
        data = ef.load_dataset(tmp_path, split=asked)
        assert Path(data.paths[0]) == tmp_path / images.format(split) / "a.jpg"
        assert ef.load_dataset(tmp_path / annotations.format(split)).paths == data.paths
    with pytest.raises(ef.DataError, match="several splits: '.*train.*', '.*valid.*'. Choose one"):
        ef.load_dataset(tmp_path)
    with pytest.raises(ef.DataError, match="no split 'test', only '.*train"):
        ef.load_dataset(tmp_path, split="test")


def test_another_splits_images_are_never_borrowed(tmp_path):
    path = write_coco(tmp_path, coco_file(), "annotations/instances_val.json", "train")
    with pytest.raises(ef.DataError, match="Cannot read .*a.jpg.*images="):
        _ = ef.load_dataset(path)[0].image
    assert ef.load_dataset(path, images=tmp_path / "train")[0].image.shape == (40, 60, 3)


@pytest.mark.parametrize(
    ("annotations", "own", "decoy"),
    [
        ("pets/train.json", "pets/images", "cars_train"),
        ("pets/train.json", "pets/images", "train"),
        ("pets/labels.json", "pets/data", "images"),
        ("annotations/train.json", "train_images", "train_depth"),
        ("annotations/train.json", "images", "train_vis"),
        ("annotations/night.json", "night_images", "day_images"),
        ("annotations/instances_val2017.json", "val2017", "val2014"),
    ],
)
def test_a_folder_with_the_same_file_names_does_not_win(tmp_path, annotations, own, decoy):
    for folder in (own, decoy):
        path = write_coco(tmp_path, coco_file(), annotations, folder)
    assert Path(ef.load_dataset(path).paths[0]).parent == tmp_path / own


@pytest.mark.parametrize(
    ("annotations", "folders"),
    [("annotations.json", ["depth", "rgb"]), ("annotations/minival.json", ["train", "val"])],
)
def test_equally_likely_folders_are_an_error(tmp_path, annotations, folders):
    for folder in folders:
        write_coco(tmp_path, coco_file(), annotations, folder)
    with pytest.raises(ef.DataError, match=f"several folders: .*{folders[0]}, .*images="):
        ef.load_dataset(tmp_path)
    data = ef.load_dataset(tmp_path, images=tmp_path / folders[1])
    assert Path(data.paths[0]).parent.name == folders[1]


def test_the_images_argument_wins_over_absolute_names(tmp_path):
    file = coco_file()
    for record in file["images"]:
        record["file_name"] = str(tmp_path / "old" / "batch" / record["file_name"])
    for folder in ("old/batch", "new/batch"):
        path = write_coco(tmp_path, file, images=folder)
    for images, found in ((None, "old"), (tmp_path / "old", "old"), (tmp_path / "new", "new")):
        assert Path(ef.load_dataset(path, images=images).paths[0]).parent.parent.name == found


def test_stray_files_do_not_hide_the_annotations(tmp_path):
    write_coco(tmp_path, coco_file(), "annotations/instances_train.json", "train")
    write_coco(tmp_path, coco_file(), "annotations/labels_val.json", "val")
    (tmp_path / "instances_results.json").write_text('[{"image_id": 1, "score": 0.5}]')
    (tmp_path / "annotation_config.json").write_text("{}")
    assert Path(ef.load_dataset(tmp_path).paths[0]).parent.name == "train"
    write_coco(tmp_path, coco_file(), "test.json", "test")
    for split in ("train", "val", "test"):
        assert Path(ef.load_dataset(tmp_path, split=split).paths[0]).parent.name == split


def test_the_shallowest_instances_file_wins(tmp_path):
    write_coco(tmp_path, coco_file(), "annotations/instances_val.json", "val")
    other = coco_file() | {"images": coco_file()["images"][:2]}
    for name in (
        "annotations/person_keypoints_val.json",
        "annotations/._instances_train.json",
        "tiny/annotations/instances_val.json",
        ".ipynb_checkpoints/instances_val.json",
        "__MACOSX/instances_val.json",
    ):
        write_coco(tmp_path, other, name, "val")
    (tmp_path / "config.json").write_text('{"images": "val", "lr": 0.1}')
    assert len(ef.load_dataset(tmp_path)) == 3


@pytest.mark.parametrize(
    "naming",
    [
        lambda name: {"file_name": f"..\\..\\upload\\3\\{name}"},
        lambda name: {"file_name": f"/home/someone/{name}"},
        lambda name: {"file_name": None, "coco_url": f"http://127.0.0.1/val2017/{name}"},
        lambda name: {"file_name": f"COCO_{name}", "coco_url": f"http://127.0.0.1/val2017/{name}"},
    ],
)
def test_images_are_found_under_other_spellings(tmp_path, naming):
    file = coco_file()
    for record in file["images"]:
        record.update(naming(record["file_name"]))
    write_coco(tmp_path, file, "lvis_val.json", "val2017")
    assert ef.load_dataset(tmp_path).paths[1] == str(tmp_path / "val2017" / "b.jpg")


def test_images_in_different_folders_are_not_merged_by_name(load):
    file = coco_file()
    for number, record in enumerate(file["images"]):
        record["file_name"] = f"batch_{number}/a.jpg"
    assert len(set(load(file).paths)) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": 3}, "path must be a path, got 3"),
        ({"split": 2017}, "split must be a name"),
        ({"format": "excel"}, "format must be one of 'coco', .*, got 'excel'"),
        ({"exif": True}, "exif must be one of 'apply', 'ignore'"),
        ({"images": "no-such-folder"}, "images must be an existing folder, got .*no-such-folder"),
        ({"classes": "cat"}, "classes must be a list"),
        ({"strict": "yes"}, "strict must be True or False"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, arguments, message):
    with refused_as_argument(message):
        ef.load_dataset(**{"path": tmp_path} | arguments)


@pytest.mark.parametrize("pattern", ["*.json", "*.jpg"])
def test_a_glob_is_only_for_shards(tmp_path, pattern):
    write_coco(tmp_path, coco_file())
    with pytest.raises(ef.DataError, match="may only choose TFRecord, Parquet or tar shards"):
        ef.load_dataset(tmp_path / pattern)


def test_nothing_to_load(tmp_path):
    with pytest.raises(ef.DataError, match="nowhere does not exist"):
        ef.load_dataset(tmp_path / "nowhere")
    with pytest.raises(ef.DataError, match="Found no annotations in"):
        ef.load_dataset(tmp_path)
    (tmp_path / "data.yaml").write_text("names: [cat]")
    with pytest.raises(ef.DataError, match="data.yaml is not a YOLO data.yaml with a split"):
        ef.load_dataset(tmp_path / "data.yaml")


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("{}.JPG", "{}.jpg"),
        ("{}", "{}.jpg"),
        ("{}.jpg", "batch 1/{}.jpg"),
        ("C:\\Scans\\Batch\\{}.png", "batch/{}.jpg"),
        ("é{}.jpg", "e\u0301{}.jpg"),
    ],
)
@pytest.mark.parametrize("odd", ["abc", "b"])
def test_an_image_is_found_by_its_name_under_the_folder(tmp_path, written, stored, odd):
    file = coco_file()
    for record, name in zip(file["images"], "abc", strict=True):
        record["file_name"] = (written if name in odd else "{}.jpg").format(name)
        write(tmp_path / "images", {(stored if name in odd else "{}.jpg").format(name): None})
    data = ef.load_dataset(write(tmp_path, {"annotations.json": json.dumps(file)}))
    assert Path(data.paths[1]) == tmp_path / "images" / stored.format("b")


def test_two_candidates_are_an_error_and_another_batch_is_none(tmp_path):
    file = coco_file()
    file["images"][0]["file_name"] = "two/d.jpg"
    write_coco(tmp_path, file, images="images")
    write(tmp_path / "images", {"one/d.jpg": None})
    assert ef.load_dataset(tmp_path).paths[0].endswith("two/d.jpg")
    write(tmp_path / "images", {"D.jpg": None, "d.JPG": None})
    with pytest.raises(ef.DataError, match="'two/d.jpg', which could be D.jpg or d.JPG"):
        ef.load_dataset(tmp_path)
