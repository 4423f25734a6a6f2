"""Splits and folders that the usual names do not cover."""

import pytest

import evenfeed as ef
from tests.builders import load_with_problems
from tests.exports import write
from tests.imports import KITTI_ROW, json_lines, labelme_file, shape

ANNOTATIONS = {
    "table": ("{0}.csv", lambda at, name: f"{at}/a.jpg,1,2,8,9,{name}"),
    "metadata": (
        "{0}/metadata.jsonl",
        lambda at, name: json_lines({"file_name": "a.jpg", "label": name}),
    ),
    "labelme": ("{0}/a.json", lambda at, name: labelme_file(shape(label=name))),
    "kitti": ("{0}/a.txt", lambda at, name: KITTI_ROW.format(name, "1 2 8 9")),
    "dota": ("{0}/a.txt", lambda at, name: f"1 2 8 2 8 9 1 9 {name} 0"),
}


def annotate(root, form, classes):
    """`classes` has the class of the one image in each folder."""
    file, text = ANNOTATIONS[form]
    for at, name in classes.items():
        write(root, {file.format(at): text(at, name), f"{at}/a.jpg": None})


@pytest.mark.parametrize("form", ANNOTATIONS)
def test_dev_is_a_split_with_the_others_classes_and_is_not_all(tmp_path, form):
    annotate(tmp_path, form, {"train": "cat", "dev": "dog"})
    dev, whole = (ef.load_dataset(tmp_path, split=name) for name in ("dev", "all"))
    assert (dev.classes, dev.objects.labels.tolist()) == (("cat", "dog"), [1])
    assert [path.split("/")[-2] for path in whole.paths] == ["train", "dev"]


def test_a_yolo_folder_that_passes_for_all_says_what_it_leaves_out(tmp_path):
    for at in "train", "dev":
        write(tmp_path, {f"labels/{at}/a.txt": "0 0.5 0.5 0.2 0.2", f"images/{at}/a.jpg": None})
    with pytest.warns(ef.EvenfeedWarning, match=r"only .*labels/dev, and not \['train'\]"):
        data = ef.load_dataset(tmp_path, split="all", classes=["cat"])
    assert [path.split("/")[-2] for path in data.paths] == ["dev"]


@pytest.mark.parametrize("form", ["labelme", "kitti", "dota"])
def test_a_deeper_folder_that_is_passed_over_is_reported(tmp_path, form):
    annotate(tmp_path, form, {"north": "cat", "south/monday": "dog"})
    data = load_with_problems(tmp_path, ["other_folder"])
    assert (len(data), data.problems[0].file) == (1, (tmp_path / "south/monday").as_posix())


@pytest.mark.parametrize("form", ["kitti", "dota"])
def test_a_list_of_classes_is_no_item(tmp_path, form):
    annotate(tmp_path, form, {"all": "cat"})
    assert len(ef.load_dataset(write(tmp_path, {"all/classes.txt": "cat"}), strict=True)) == 1
