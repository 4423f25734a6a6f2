"""Names and layouts in which one split, or one dataset, could be taken for another."""

import json

import pytest

import evenfeed as ef
from tests.builders import load_with_problems
from tests.exports import write
from tests.imports import KITTI_ROW

ROW = "0 0.5 0.5 0.2 0.2"


def coco(*classes, image="a.jpg"):
    """One image, whose object is of the first class."""
    images = [{"id": 1, "file_name": image, "height": 40, "width": 60}]
    fields = {"bbox": [1, 2, 8, 9], "area": 72, "iscrowd": 0}
    objects = [{"id": 1, "image_id": 1, "category_id": 1, **fields}]
    categories = [{"id": n, "name": name} for n, name in enumerate(classes, 1)]
    return json.dumps({"images": images, "annotations": objects, "categories": categories})


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_file_of_two_splits_is_neither(tmp_path, split):
    write(tmp_path, {"train_val.json": coco("cat"), "test.json": coco("cat", image="b.jpg")})
    with pytest.raises(ef.DataError, match=f"no split '{split}', only 'test', 'train_val'"):
        ef.load_dataset(tmp_path, split=split)
    assert ef.load_dataset(tmp_path, split="train_val").paths[0].endswith("a.jpg")


def test_a_table_that_is_named_for_two_splits_is_divided_by_its_column(tmp_path):
    table = "file,label,split\na.jpg,cat,train\nb.jpg,cat,train\nc.jpg,dog,test"
    file = write(tmp_path, {"train_test.csv": table}) / "train_test.csv"
    assert [len(ef.load_dataset(file, split=split)) for split in ("train", "test")] == [2, 1]
    with pytest.raises(ef.DataError, match="several splits"):
        ef.load_dataset(file)


def test_all_is_not_the_split_that_has_that_word(tmp_path):
    write(tmp_path, {"train_all.json": coco("cat"), "val.json": coco("cat", image="b.jpg")})
    assert [path[-5:] for path in ef.load_dataset(tmp_path, split="all").paths] == [
        "a.jpg",
        "b.jpg",
    ]


def test_all_on_a_yaml_without_names_is_explained(tmp_path):
    with pytest.raises(ef.DataError, match="is not a YOLO data.yaml"):
        ef.load_dataset(write(tmp_path, {"a.yaml": "train: images"}) / "a.yaml", split="all")


@pytest.mark.parametrize("folder", ["{}_data", "fish_{}"])
@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_classes_follow_train_where_only_a_longer_folder_name_has_the_split(tmp_path, folder, form):
    for split, names in ("train", ["cat", "dog"]), ("val", ["dog", "cat"]):
        yolo = {"labels/a.txt": ROW, "labels/classes.txt": "\n".join(names)}
        files = yolo if form == "yolo" else {"result.json": coco(*names)}
        write(tmp_path / folder.format(split), files | {"images/a.jpg": None})
    for split, label in ("train", 0), ("val", 1):
        alone = ef.load_dataset(tmp_path / folder.format(split))
        for data in alone, ef.load_dataset(tmp_path, split=split):
            assert (data.classes, data[0].labels.tolist()) == (("cat", "dog"), [label])


@pytest.mark.parametrize(("labels", "is_given"), [("{}_labels", False), ("labels/{}", True)])
def test_one_folder_of_images_is_divided_by_the_label_files(tmp_path, labels, is_given):
    write(tmp_path, dict.fromkeys(f"images/{name}.jpg" for name in "abcd") | {"classes.txt": "cat"})
    write(tmp_path / labels.format("train"), {"a.txt": ROW, "b.txt": ""})
    write(tmp_path / labels.format("val"), {"c.txt": ROW})
    images = tmp_path / "images" if is_given else None
    for split, ids in ("train", ["a", "b"]), ("val", ["c"]):
        data = load_with_problems(tmp_path, ["missing_annotations"], split=split, images=images)
        assert (data.ids.tolist(), data.problems[0].where) == (ids, "d.jpg")


def test_a_background_image_may_have_the_name_of_another_splits_image(tmp_path):
    for split, labelled in ("train", "a"), ("val", "b"):
        files = {"images/a.jpg": None, "images/b.jpg": None, f"labels/{labelled}.txt": ROW}
        write(tmp_path / f"fish_{split}", files | {"classes.txt": "cat"})
    assert ef.load_dataset(tmp_path, split="train").ids.tolist() == ["a", "b"]


def test_a_label_folder_gets_the_names_of_its_own_yaml(tmp_path):
    for name in "cat", "dog", "eel":
        write(tmp_path, {f"images/{name}/a.jpg": None, f"labels/{name}/a.txt": ROW})
    for name in "cat", "dog":
        write(tmp_path, {f"{name}.yaml": f"train: images/{name}\nnames: [{name}]"})
    assert ef.load_dataset(tmp_path / "labels/dog").classes == ("dog",)
    assert load_with_problems(tmp_path / "labels/eel", ["missing_categories"]).classes == ("0",)


@pytest.mark.parametrize("row", [KITTI_ROW.format("car", "1 2 8 9"), "1 2 8 2 8 9 1 9 car 0"])
def test_a_split_of_mostly_empty_files_is_not_lost(tmp_path, row):
    write(tmp_path, {f"val/{n:02}.txt": row * (n == 1) for n in range(40)} | {"train/a.txt": row})
    data = ef.load_dataset(tmp_path, split="all")
    assert (len(data), len(data.objects.labels)) == (41, 2)


@pytest.mark.parametrize(
    ("train", "val", "classes"),
    [
        ("train_aug.json", "val.json", ("cat", "dog")),
        ("train.json", "val_clean.json", ("cat", "dog")),
        ("instances_train_sub.json", "instances_val.json", ("cat", "dog")),
        ("train/batch_a.json", "val/export.json", ("cat", "dog")),
        ("instances_train.json", "lvis_val.json", ("dog", "cat")),
    ],
)
def test_coco_follows_a_training_file_of_a_longer_or_shorter_name(tmp_path, train, val, classes):
    write(tmp_path, {train: coco("cat", "dog"), val: coco("dog", "cat")})
    for data in ef.load_dataset(tmp_path / val), ef.load_dataset(tmp_path, split="val"):
        assert (data.classes, data[0].labels.tolist()) == (classes, [classes.index("dog")])


def test_saving_into_a_yolo_set_without_splits_would_add_to_it(tmp_path):
    config = "train: images\nval: images\nnames: [cat]"
    write(tmp_path, {"data.yaml": config, "images/a.jpg": None, "labels/a.txt": ROW})
    with pytest.raises(ValueError, match="Save into another folder"):
        ef.load_dataset(tmp_path, split="train").save(tmp_path / "mine.yaml")
    assert len(ef.load_dataset(tmp_path, split="train")) == 1


def test_a_splits_word_in_every_name_is_the_projects(tmp_path):
    write(
        tmp_path, {f"rapid_test_{n}.json": coco("cat", image=f"{n}.jpg") for n in ("train", "val")}
    )
    for split in "train", "val":
        assert ef.load_dataset(tmp_path, split=split).paths[0].endswith(f"{split}.jpg")


def test_a_coco_file_is_called_by_a_folder_such_as_train_aug(tmp_path):
    write(tmp_path, {"train_aug/x.json": coco("cat", "dog"), "val/x.json": coco("dog", "cat")})
    for split, label in ("train", 0), ("val", 1):
        data = ef.load_dataset(tmp_path, split=split)
        assert (data.classes, data[0].labels.tolist()) == (("cat", "dog"), [label])


def test_missing_images_of_one_name_are_repeats_only_with_the_same_objects(tmp_path):
    write(tmp_path, {"train.json": coco("cat", "dog"), "val.json": coco("dog", "cat")})
    write(tmp_path, {"trainval.json": coco("dog", "cat")})
    assert ef.load_dataset(tmp_path, split="all").objects.labels.tolist() == [0, 1]
    write(tmp_path, {"a.jpg": None})
    assert len(load_with_problems(tmp_path, ["shared_images"], split="all")) == 1


@pytest.mark.parametrize("format", [None, "kitti"])
@pytest.mark.parametrize("top", ["training", "object/training"])
def test_kittis_lists_divide_its_training_folder(tmp_path, top, format):
    for frame, name in ("000", "Van"), ("001", "Car"):
        row = KITTI_ROW.format(name, "1 2 8 9")
        write(tmp_path / top, {f"label_2/{frame}.txt": row, f"image_2/{frame}.png": None})
    lists = {"train": "000", "val": "001", "trainval": "000\n001", "test": "000"}
    write(tmp_path / "ImageSets", {f"{split}.txt": text for split, text in lists.items()})
    for split, ids in ("train", [0]), ("val", [1]), ("trainval", [0, 1]), ("all", [0, 1]):
        data = ef.load_dataset(tmp_path, split=split, format=format, strict=True)
        assert (data.ids.tolist(), data.classes) == (ids, ("Car", "Van"))
    with pytest.raises(ef.DataError, match="no split 'test'"):
        ef.load_dataset(tmp_path, split="test", format=format)
    write(tmp_path, {"ImageSets/val.txt": "001\n002"})
    assert len(load_with_problems(tmp_path, ["missing_annotations"], split="val")) == 1
    write(tmp_path, {"ImageSets/val.txt": "002"})
    with pytest.raises(ef.DataError, match="val.txt names no file in"):
        ef.load_dataset(tmp_path, split="val")


def test_a_folder_that_is_not_labelled_yet_is_not_background(tmp_path):
    write(tmp_path, {"classes.txt": "cat", "monday/a.txt": ROW, "tuesday/a.txt": ROW})
    kept = ["monday/a", "monday/b", "negatives/a", "tuesday/a"]
    write(tmp_path, dict.fromkeys(f"{name}.jpg" for name in (*kept, "todo/a")))
    data = load_with_problems(tmp_path, ["missing_annotations"])
    assert (data.ids.tolist(), data.problems[0].where) == (kept, "todo/a.jpg")
