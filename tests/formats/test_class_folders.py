import os

import pytest

import evenfeed as ef
from tests.builders import load_with_problems
from tests.exports import write


def images(root, *names):
    return write(root, dict.fromkeys(names))


@pytest.mark.parametrize("wrapper", ["", "archive/pets/"])
def test_classes_span_all_splits(tmp_path, wrapper):
    images(
        tmp_path / wrapper,
        "train/dog/b.jpg",
        "train/dog/a/z.PNG",
        "train/猫/a.jpg",
        "val/ant/a.jpg",
    )
    train, val = (
        ef.load_dataset(tmp_path, split="train"),
        ef.load_dataset(tmp_path / wrapper / "val"),
    )
    assert train.classes == val.classes == ("ant", "dog", "猫")
    assert train.ids.tolist() == ["dog/a/z.PNG", "dog/b.jpg", "猫/a.jpg"]
    batch = ef.Loader(train, ef.recipes.Classification(8, mode="eval"), 3).batch(0, 0)
    assert batch["label"].tolist() == [1, 1, 2]


def test_a_load_lists_each_folder_once_and_the_next_sees_new_files(tmp_path, monkeypatch):
    images(tmp_path, "train/cat/a.jpg", "train/dog/a.jpg", "val/cat/a.jpg")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert len(ef.load_dataset(tmp_path, split="train")) == 2
    assert len(listed) == len(set(listed)) >= 6
    assert len(ef.load_dataset(images(tmp_path, "train/ant/a.jpg"), split="train")) == 3


def test_litter_is_no_class_and_no_image(tmp_path):
    litter = [".ipynb_checkpoints/a.jpg", "cat/._a.jpg", "__MACOSX/cat/a.jpg", "cat/Thumbs.db"]
    images(tmp_path, "cat/a.jpg", "train/a.jpg", *litter)
    (tmp_path / "cat" / "loop").symlink_to(tmp_path)
    data = ef.load_dataset(tmp_path)
    assert (data.classes, data.ids.tolist()) == (("cat", "train"), ["cat/a.jpg", "train/a.jpg"])


def test_a_folder_with_the_same_classes_is_a_split(tmp_path):
    images(tmp_path, "train/cat/a.jpg", "train/dog/a.jpg", "external/dog/b.jpg", "docs/old/a.png")
    assert ef.load_dataset(tmp_path, split="external").objects.labels.tolist() == [1]
    assert len(ef.load_dataset(tmp_path, split="all")) == 3


def test_the_class_of_trains_may_hold_splits(tmp_path):
    images(
        tmp_path, *(f"{n}/{split}/a.jpg" for n in ("bus", "train") for split in ("train", "val"))
    )
    data = ef.load_dataset(tmp_path, split="val")
    assert (data.classes, data.ids.tolist()) == (
        ("bus", "train"),
        ["bus/val/a.jpg", "train/val/a.jpg"],
    )


def test_a_folder_of_other_files_is_no_class(tmp_path):
    write(images(tmp_path, "cat/a.jpg", "dog/a.jpg"), {"backup/run.log": "x", "ant/.gitkeep": ""})
    data = load_with_problems(tmp_path, ["not_a_class"])
    assert (data.classes, data.objects.labels.tolist()) == (("ant", "cat", "dog"), [1, 2])


def test_an_image_outside_the_classes_is_reported(tmp_path):
    data = load_with_problems(
        images(tmp_path, "a.jpg", "cat/a.jpg", "dog/a.jpg"), ["missing_class"]
    )
    assert [sample.labels.tolist() for sample in data] == [[], [0], [1]]


@pytest.mark.parametrize(
    "names",
    [
        ["a.jpg"],
        ["train/a.jpg", "val/a.jpg"],
        ["images/a.jpg", "depth/a.png"],
        ["train/images/a.jpg"],
        ["train_images/a.jpg", "extra/a.jpg"],
    ],
)
def test_other_folders_of_images_are_not_classes(tmp_path, names):
    with pytest.raises(ef.DataError, match="Found no annotations.*a subfolder for each class"):
        ef.load_dataset(images(tmp_path, *names))


def test_annotations_win_unless_the_format_is_given(tmp_path):
    write(
        images(tmp_path, "cat/a.jpg", "dog/a.jpg"),
        {"dog/a.txt": "0 .5 .5 1 1", "dog/classes.txt": "x"},
    )
    assert ef.load_dataset(tmp_path).classes == ("x",)
    assert ef.load_dataset(tmp_path, format="folder").classes == ("cat", "dog")


@pytest.mark.parametrize("split", ["seg_{0}/seg_{0}", "{0}/{0}", "{0}ing_set", "Fruits/{0}"])
def test_splits_as_archives_have_them(tmp_path, split):
    images(tmp_path, f"{split.format('train')}/ant/a.jpg", f"{split.format('train')}/bee/a.jpg")
    images(tmp_path, f"{split.format('test')}/bee/a.jpg", "papers/a.png")
    data = ef.load_dataset(tmp_path, split="test")
    assert (data.classes, data.objects.labels.tolist()) == (("ant", "bee"), [1])


@pytest.mark.parametrize(("name", "kind"), [("day/a.json", "LabelMe"), ("labels.csv", "CSV")])
def test_annotations_of_another_kind_are_not_passed_over(tmp_path, name, kind):
    with pytest.raises(ef.DataError, match=kind):
        ef.load_dataset(write(tmp_path, {"day/a.jpg": None, name: "{}"}))
