"""Input that would load, and mean something else: it is read rightly, reported or refused."""

import json
import os
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO

import evenfeed as ef
from tests import exports
from tests.builders import coco_file, load_with_problems, write_coco


def tree(root, names):
    exports.write(
        root, {name: "x" if name.endswith((".py", ".md", ".toml")) else None for name in names}
    )
    return root


@pytest.mark.parametrize(
    "names",
    [
        ["Cat/0.jpg", "Dog/0.jpg", "Cat/1.jpg", "Dog/1.jpg"],
        ["bus/a.jpg", "car/b.jpg", "train/c.jpg"],
        ["mask/0.jpg", "no_mask/0.jpg"],
        ["with_mask/0.jpg", "without_mask/0.jpg", "README.md"],
        ["mask/0.png", "normal/0.jpg"],
        ["FaceMask/0.png", "NoFace/0.jpg"],
        ["cat/a.jpg", "cat/a.png", "dog/b.jpg"],
        ["cat/a.jpg", "cat/b.png", "dog/a.png", "dog/b.jpg"],
    ],
)
def test_ordinary_class_folders_load_in_silence(tmp_path, names):
    data = ef.load_dataset(tree(tmp_path, names), strict=True)
    assert data.classes == tuple(sorted({name.split("/")[0] for name in names if "/" in name}))


@pytest.mark.parametrize(
    ("names", "seen"),
    [
        (["train/a.jpg", "test/b.jpg"], "roles or splits"),
        (["trainA/a.jpg", "trainB/b.jpg", "testA/c.jpg"], "roles or splits"),
        (["HR/a.jpg", "LR/a.jpg"], "roles or splits"),
        (["box_train/a.jpg", "box_test/b.jpg", "other/d.jpg"], "roles or splits"),
        (["query/a.jpg", "gallery/b.jpg"], "roles or splits"),
        (["pyproject.toml", "pkg/a.py", "pkg/b.py", "pkg/logo.png", "art/b.png"], "code"),
        (["benign/a.png", "benign/a_mask.png", "bad/b.png", "bad/b_mask.png"], "mask"),
    ],
)
def test_other_trees_are_no_class_folders_unless_the_user_says_so(tmp_path, names, seen):
    with pytest.raises(ef.DataError, match=seen):
        ef.load_dataset(tree(tmp_path, names))
    assert len(ef.load_dataset(tmp_path, format="folder").classes) > 1


def test_class_folders_stay_so_beside_masks_that_the_path_leaves_out(tmp_path):
    names = [f"{top}/train/{name}/a.png" for top in ("images", "masks") for name in ("cat", "dog")]
    assert ef.load_dataset(tree(tmp_path, names) / "images", split="train").classes == (
        "cat",
        "dog",
    )


def test_a_side_table_without_boxes_is_no_objection(tmp_path):
    tables = {"places.json": '{"coordinates": [1, 2]}', "tasks.csv": "name,task\na,segmentation\n"}
    exports.write(tree(tmp_path, ["cat/a.jpg", "dog/b.jpg"]), tables)
    assert ef.load_dataset(tmp_path).classes == ("cat", "dog")


def test_boxes_that_no_reader_understood_are_named(tmp_path):
    shapes = json.dumps({"a.jpg": {"regions": [{"shape_attributes": {"x": 1}}]}})
    exports.write(tree(tmp_path, ["day/a.jpg", "night/b.jpg"]), {"via.json": shapes})
    with pytest.raises(ef.DataError, match=r"via\.json"):
        ef.load_dataset(tmp_path)


@pytest.mark.parametrize("name", ["semantic/voc_labelme", "semantic/camvid"])
def test_real_masks_are_no_class_folders(shared, name):
    with pytest.raises(ef.DataError, match=r"split|instances|several|format="):
        ef.load_dataset(shared / name)


def test_numbered_folders_keep_their_order_and_show_the_remedy(tmp_path):
    data = load_with_problems(
        tree(tmp_path, [f"{n}/a.jpg" for n in range(12)]), ["numbered_classes"]
    )
    assert data.classes[:4] == ("0", "1", "10", "11")
    classes = eval(data.problems[0].message.partition("classes=")[2].rstrip("."))
    assert ef.load_dataset(tmp_path, classes=classes).classes == tuple(map(str, range(12)))


def test_a_folder_for_each_image_is_no_class_unless_it_recurs(tmp_path):
    names = [f"{a}{b}/a.jpg" for a in "pqrst" for b in "uvwxy"]
    with pytest.raises(ef.DataError, match="25 folders hold only 25 images"):
        ef.load_dataset(tree(tmp_path / "cases", names))
    assert len(ef.load_dataset(tmp_path / "cases", format="folder").classes) == 25
    tree(tmp_path / "shots", [f"{split}/{name}" for split in ("train", "val") for name in names])
    assert len(ef.load_dataset(tmp_path / "shots", split="val").classes) == 25


def test_a_turned_box_is_turned_and_hashed_as_written(load):
    file = coco_file()
    file["annotations"][2] |= {"bbox": [12, 19, 40, 10], "iscrowd": 0}
    upright = load(file)
    file["annotations"][2]["attributes"] = {"rotation": 90}
    turned = load(file)
    assert turned[0].boxes[1] == pytest.approx([27, 4, 37, 44])
    assert turned.fingerprint == upright.fingerprint


def test_camera_traps_have_a_label_for_each_image(tmp_path):
    file = coco_file()
    file["annotations"] = [{"id": "x", "image_id": 30, "category_id": 7}]
    with pytest.warns(ef.EvenfeedWarning, match="image_labels"):
        data = ef.load_dataset(write_coco(tmp_path, file))
    assert (data.classes[data[0].labels[0]], data[0].boxes.tolist()) == ("dog", [[0, 0, 60, 40]])


def test_losing_nearly_every_object_is_refused(tmp_path):
    file = coco_file()
    file["annotations"] = [file["annotations"][0] | {"id": n, "image_id": 99} for n in range(12)]
    with pytest.raises(ef.DataError, match="only 0 of 12 objects"):
        ef.load_dataset(write_coco(tmp_path, file))


def yolo(root, rows, config=""):
    text = "\n".join(" ".join(map(str, [0, *row])) for row in np.round(rows, 5).tolist())
    files = {"data.yaml": f"train: images\nnames: [a]\n{config}", "labels/a.txt": text}
    exports.write(root, files | {"images/a.jpg": None})
    return root


RNG = np.random.default_rng(0)
LOW, SIDES = RNG.uniform(0.05, 0.6, (30, 2)), RNG.uniform(0.1, 0.35, (30, 2))
BOXES = np.hstack([LOW + SIDES / 2, SIDES])
POINTS = (LOW[:, None] + SIDES[:, None] * RNG.random((30, 6, 2))).reshape(30, -1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.hstack([LOW, LOW + SIDES]), "x0 y0 x1 y1"),
        (np.hstack([BOXES, RNG.uniform(-1.5, 1.5, (30, 1))]), "angle"),
        (np.hstack([BOXES, POINTS]), r"kpt_shape: \[6, 2\]"),
        (np.hstack([BOXES, POINTS[:, :4]]), r"kpt_shape: \[2, 2\]"),
    ],
    ids=["corners", "angle", "keypoints", "two keypoints"],
)
def test_yolo_columns_that_fit_another_form_are_refused(tmp_path, rows, message):
    with pytest.raises(ef.DataError, match=rf"a\.txt.*{message}"):
        ef.load_dataset(yolo(tmp_path, rows))


@pytest.mark.parametrize(
    "rows",
    [
        np.hstack([BOXES, RNG.random((30, 1))]),
        np.hstack([np.arange(30)[:, None], BOXES]),
        np.hstack([BOXES, RNG.random((30, 1)), np.arange(30)[:, None]]),
        np.hstack([BOXES, np.insert(POINTS.reshape(30, 6, 2), 2, 2, axis=2).reshape(30, -1)]),
    ],
    ids=["confidence", "track first", "confidence and track", "keypoints"],
)
def test_yolo_columns_that_settle_the_box_give_it(tmp_path, rows):
    with pytest.warns(ef.EvenfeedWarning):
        data = ef.load_dataset(yolo(tmp_path, rows))
    assert data[0].boxes / (60, 40, 60, 40) == pytest.approx(
        np.hstack([LOW, LOW + SIDES]), abs=1e-4
    )


def test_the_task_settles_what_the_columns_cannot(tmp_path):
    data = ef.load_dataset(yolo(tmp_path, np.hstack([BOXES, POINTS]), "task: segment"))
    assert data[0].has_mask.all()


def test_real_points_without_their_shape_are_refused(shared, tmp_path):
    labels = next((shared / "pose/tiger").rglob("train/labels"))
    shutil.copytree(labels.parent, tmp_path / "train")
    with pytest.raises(ef.DataError, match=r"kpt_shape: \[12, 2\]"):
        ef.load_dataset(tmp_path / "train/labels")


def test_names_that_nearly_match_are_found(tmp_path):
    file = coco_file()
    file["images"][0]["file_name"] = "my%20car%281%29.jpg"
    path = write_coco(tmp_path / "coco", file)
    os.rename(tmp_path / "coco/a.jpg", tmp_path / "coco/my car(1).jpg")
    assert ef.load_dataset(path)[0].image.shape == (40, 60, 3)
    files = {"obj.names.txt": "cat", "obj/a.txt": "0 0.5 0.5 0.2 0.2", "obj/a.jpg": None}
    exports.write(tmp_path / "yolo", files)
    assert ef.load_dataset(tmp_path / "yolo").classes == ("cat",)


def test_a_concat_of_numbers_and_text_ids_is_saved_for_other_tools(load, tmp_path):
    file = coco_file()
    file["categories"][0]["supercategory"] = "pet"
    coco = load(file)
    exports.write(
        tmp_path / "voc", {"a.xml": exports.voc_file(exports.voc_object()), "a.jpg": None}
    )
    both = ef.concat([coco, ef.load_dataset(tmp_path / "voc")])
    with pytest.warns(ef.EvenfeedWarning, match="text as ids"):
        both.save(tmp_path / "both.json")
    theirs = COCO(tmp_path / "both.json")
    assert [type(each) for each in sorted(theirs.imgs)] == [int] * 4
    assert theirs.cats[7]["supercategory"] == "pet"
    again = ef.load_dataset(tmp_path / "both.json")
    assert again.ids.tolist() == both.ids.tolist()
    loader = ef.Loader(again, ef.recipes.Detection(32, mode="eval"), 4)
    (batch,) = loader
    results = loader.to_coco(
        batch, batch["boxes"], np.ones(batch["classes"].shape), batch["classes"]
    )
    assert len(theirs.loadRes(results).anns) == 3


def test_a_split_that_fails_halfway_replaces_no_part(tmp_path, command, monkeypatch):
    exports.long_tail(tmp_path / "set")
    line = "split", "set", "-o", "parts", "--test", 0.2, "--force"
    assert command(*line)[0] == 0
    before = {path.name: path.read_bytes() for path in (tmp_path / "parts").iterdir()}
    calls, replace = [], os.replace

    def fail_once(source, target):
        calls.append(os.path.basename(target))
        if calls.count("val.json") == 1 and calls[-1] == "val.json":
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_once)
    assert command(*line, "--seed", 1)[0] == 2
    assert {path.name: path.read_bytes() for path in (tmp_path / "parts").iterdir()} == before
