"""Splits with their own lists of classes, and folders that hold more than one dataset."""

import json

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import coco_file, encoded, load_with_problems, write_coco
from tests.exports import example, shard, voc_file, voc_object, write
from tests.imports import labelme_file, shape, studio_result, studio_task

ROW = "0 0.5 0.5 0.2 0.2"


def stripes(*values):
    return encoded(np.uint8(values).repeat(2400 // len(values)).reshape(40, 60), "PNG")


@pytest.mark.parametrize("other", ["val", "dev", "night"])
@pytest.mark.parametrize("layout", ["{role}/{split}", "{split}/{role}"])
def test_unnamed_values_have_one_label_in_every_split(tmp_path, layout, other):
    for split, values in ("train", (0, 1, 2, 3)), (other, (0, 3)):
        images, masks = (layout.format(role=role, split=split) for role in ("images", "masks"))
        write(tmp_path, {f"{images}/a.jpg": None, f"{masks}/a.png": stripes(*values)})
    data = ef.load_dataset(tmp_path, split=other)
    assert data.classes == ("0", "1", "2", "3")
    assert np.unique(data[0].label_map).tolist() == [0, 3]


@pytest.mark.parametrize("layout", ["{role}/{split}", "{split}/{role}"])
def test_yolo_splits_with_their_own_class_lists_follow_train(tmp_path, layout):
    for split, names in ("train", "cat\ndog"), ("val", "dog\neel\ncat"):
        images, labels = (layout.format(role=role, split=split) for role in ("images", "labels"))
        files = {f"{images}/a.jpg": None, f"{labels}/a.txt": ROW, f"{labels}/classes.txt": names}
        write(tmp_path, files)
    assert ef.load_dataset(tmp_path, split="train").classes == ("cat", "dog")
    for data in ef.load_dataset(tmp_path, split="val"), ef.load_dataset(tmp_path / labels):
        assert (data.classes, data[0].labels.tolist()) == (("cat", "dog", "eel"), [1])


def test_maps_with_their_own_legends_follow_train(tmp_path):
    for split, rows in ("train", "0,soil\n1,crop\n2,weed"), ("valid", "0,soil\n1,weed"):
        legend = {"_classes.csv": f"Pixel Value,Class\n{rows}"}
        write(tmp_path / split, {"a.jpg": None, "a_mask.png": stripes(0, 1), **legend})
    data = ef.load_dataset(tmp_path, split="val")
    assert data.classes == ("soil", "crop", "weed")
    assert np.unique(data[0].label_map).tolist() == [0, 2]


def studio_file(*boxes):
    results = [
        studio_result("rectanglelabels", x=1, y=2, width=width, height=9, rectanglelabels=[name])
        for name, width in boxes
    ]
    return json.dumps([studio_task(*results)])


@pytest.mark.parametrize(
    ("name", "train", "val", "kind"),
    [
        (
            "a.xml",
            voc_file(voc_object("ant", ["?"] * 4), voc_object("cat")),
            voc_file(voc_object("cat")),
            "missing_box",
        ),
        (
            "a.json",
            labelme_file(shape(points=[], label="ant"), shape()),
            labelme_file(shape()),
            "invalid_box",
        ),
        ("a.json", studio_file(("ant", None), ("cat", 9)), studio_file(("cat", 9)), "invalid_box"),
    ],
    ids=["voc", "labelme", "labelstudio"],
)
def test_a_class_with_only_faulty_objects_shifts_no_splits_labels(tmp_path, name, train, val, kind):
    for split, text in ("train", train), ("val", val):
        write(tmp_path / split, {name: text, "a.jpg": None})
    first = load_with_problems(tmp_path, [kind], split="train")
    for data in first, ef.load_dataset(tmp_path, split="val"):
        assert (data.classes, data.objects.labels.tolist()) == (("ant", "cat"), [1])


def sites(root, **folders):
    for site, splits in folders.items():
        for split in splits:
            write(root / site / split, {"a.jpg": None, "a.xml": voc_file(voc_object(site))})
    return root


def test_datasets_side_by_side_are_not_joined(tmp_path):
    sites(tmp_path, cats=["train", "val"], cars=["test"])
    with pytest.raises(ef.DataError, match="several datasets, such as cats and cars.*ef.concat"):
        ef.load_dataset(tmp_path, split="all")
    parts = [ef.load_dataset(tmp_path / name, split="all") for name in ("cats", "cars")]
    assert len(ef.concat(parts)) == 3


def test_folders_that_are_split_alike_are_one_dataset(tmp_path):
    sites(tmp_path, cats=["train", "val"], dogs=["train", "val"])
    assert len(ef.load_dataset(tmp_path, split="all")) == 4


def test_a_folder_of_real_datasets_is_neither_joined_nor_taken_for_one(shared):
    for split, message in ("all", "several datasets"), ("val", "several splits that fit"):
        with pytest.raises(ef.DataError, match=message):
            ef.load_dataset(shared / "semantic", split=split)


def test_a_datasets_own_images_win_over_its_neighbours(tmp_path):
    own = tmp_path / "my_annotations"
    file = write_coco(own, coco_file(), images="images")
    names = [image["file_name"] for image in json.loads(file.read_text())["images"]]
    write(tmp_path, {f"{top}/{name}": None for top in ("other", "images") for name in names})
    assert ef.load_dataset(file).paths == tuple(f"{own}/images/{name}" for name in names)


def test_a_legends_pixel_value_wins_over_its_row_numbers(tmp_path):
    legend = "id,label,name,pixel value\n1,a,soil,0\n2,b,crop,2\n3,c,weed,1"
    write(tmp_path, {"images/a.jpg": None, "masks/a.png": stripes(2), "class_dict.csv": legend})
    data = ef.load_dataset(tmp_path)
    assert [data.classes[label] for label in np.unique(data[0].label_map)] == ["crop"]


def test_a_yolo_split_without_a_class_list_has_that_of_train(tmp_path):
    for split in "train", "valid":
        write(tmp_path / split, {"images/a.jpg": None, "labels/a.txt": ROW})
    write(tmp_path, {"train/labels/classes.txt": "cat\ndog"})
    for split in "val", "all":
        assert ef.load_dataset(tmp_path, split=split, strict=True).classes == ("cat", "dog")


def test_signs_in_a_list_of_characters_keep_their_numbers(tmp_path):
    signs = tuple("#',;\"0a")
    write(tmp_path, {"classes.txt": "\n".join(signs), "a.txt": ROW, "a.jpg": None})
    assert ef.load_dataset(tmp_path).classes == signs


def test_records_for_eval_number_their_classes_as_train_does(tmp_path):
    train, other = shard(example(labels=[1]), example(labels=[2])), shard(example(labels=[2]))
    write(tmp_path, {"pets_train.record": train, "pets_eval.record": other})
    data = ef.load_dataset(tmp_path, split="eval")
    assert (data.classes, data.objects.labels.tolist()) == (("1", "2"), [1])
