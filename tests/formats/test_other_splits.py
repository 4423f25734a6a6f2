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
VOC_FILE = (
    "<annotation><filename>a.jpg</filename><object><name>{}</name><bndbox><xmin>1</xmin>"
    "<ymin>2</ymin><xmax>8</xmax><ymax>9</ymax></bndbox></object></annotation>"
)
PER_IMAGE = {
    "voc": ("{0}/a.xml", lambda at, name: VOC_FILE.format(name)),
    "yolo": ("{0}/a.txt", lambda at, name: "0 0.5 0.5 0.2 0.2"),
}


def annotate(root, form, classes):
    """`classes` has the class of the one image in each folder."""
    file, text = (ANNOTATIONS | PER_IMAGE)[form]
    for at, name in classes.items():
        write(root, {file.format(at): text(at, name), f"{at}/a.jpg": None})


@pytest.mark.parametrize("form", ANNOTATIONS)
def test_dev_is_a_split_with_the_others_classes_and_is_not_all(tmp_path, form):
    annotate(tmp_path, form, {"train": "cat", "dev": "dog"})
    dev, whole = (ef.load_dataset(tmp_path, split=name) for name in ("dev", "all"))
    assert (dev.classes, dev.objects.labels.tolist()) == (("cat", "dog"), [1])
    assert [path.split("/")[-2] for path in whole.paths] == ["train", "dev"]


@pytest.mark.parametrize("odd", [["dev"], ["night"], ["dev", "eval"]])
@pytest.mark.parametrize("config", [{}, {"data.yaml": "train: images/train\nnames: [cat]"}])
def test_all_joins_yolo_folders_of_any_name(tmp_path, odd, config):
    for at in "train", *odd:
        write(tmp_path, {f"labels/{at}/a.txt": "0 0.5 0.5 0.2 0.2", f"images/{at}/a.jpg": None})
    write(tmp_path, config)
    data = ef.load_dataset(tmp_path, split="all", classes=["cat"])
    # A YAML says which folders belong to the dataset.
    assert [path.split("/")[-2] for path in data.paths] == ["train", *odd * (not config)]
    assert len(ef.load_dataset(tmp_path, split=odd[0], classes=["cat"])) == 1


@pytest.mark.parametrize("form", ANNOTATIONS)
@pytest.mark.parametrize("odd", ["dev", "night"])
def test_train_numbers_its_classes_as_a_split_of_any_name_does(tmp_path, form, odd):
    annotate(tmp_path / "pets", form, {"train": "cat", odd: "ant"})
    train, other = (ef.load_dataset(tmp_path / "pets", split=name) for name in ("train", odd))
    assert train.classes == other.classes == ("ant", "cat")


@pytest.mark.parametrize(
    "names", [("train", "dev"), ("Train_data", "Validation"), ("train_images", "val/val")]
)
def test_class_folders_have_one_numbering_by_any_path(tmp_path, names):
    train, other = names
    write(tmp_path, dict.fromkeys([f"{train}/bee/a.jpg", f"{train}/cat/a.jpg"]))
    write(tmp_path, dict.fromkeys([f"{other}/ant/a.jpg", f"{other}/cat/b.jpg"]))
    for name in names:
        assert ef.load_dataset(tmp_path / name).classes == ("ant", "bee", "cat")
    assert len(ef.load_dataset(tmp_path, split="all")) == 4


@pytest.mark.filterwarnings("ignore:.*missing_(size|categories)")
@pytest.mark.parametrize("split", [None, "all"])
@pytest.mark.parametrize("form", ["labelme", "kitti", "dota", *PER_IMAGE])
def test_a_deeper_folder_is_not_passed_over(tmp_path, form, split):
    annotate(tmp_path, form, {"north": "cat", "south/monday": "dog"})
    with pytest.raises(ef.DataError, match=r"annotations in .*north, and more in .*south/monday"):
        ef.load_dataset(tmp_path, split=split)
    assert len(ef.concat([ef.load_dataset(tmp_path / at) for at in ("north", "south/monday")])) == 2


def test_saved_predictions_are_no_part_of_a_yolo_set(tmp_path):
    annotate(tmp_path, "yolo", {"north": "cat", "runs/detect/predict": "dog"})
    data = load_with_problems(tmp_path, ["missing_categories"])
    assert list(data.paths) == [f"{tmp_path}/north/a.jpg"]


@pytest.mark.parametrize("form", ["kitti", "dota"])
def test_a_list_of_classes_is_no_item(tmp_path, form):
    annotate(tmp_path, form, {"all": "cat"})
    assert len(ef.load_dataset(write(tmp_path, {"all/classes.txt": "cat"}), strict=True)) == 1


ODD_NAMES = [("train_aug", "val"), ("train", "val", "test", "test_hard"), ("Training_set", "valid")]


@pytest.mark.filterwarnings("ignore:.*missing_size")
@pytest.mark.parametrize("names", ODD_NAMES)
@pytest.mark.parametrize("form", ["folder", "voc", "labelme", "kitti", "metadata"])
def test_a_split_with_a_longer_name_shares_the_numbering(tmp_path, form, names):
    if form == "folder":
        write(
            tmp_path, dict.fromkeys([f"{names[0]}/ant/a.jpg", *(f"{n}/dog/a.jpg" for n in names)])
        )
    else:
        annotate(tmp_path, form, dict.fromkeys(names, "dog") | {names[0]: "ant"})
    train, last = (ef.load_dataset(tmp_path, split=name) for name in ("train", names[-1]))
    assert train.classes == last.classes == ("ant", "dog")
    assert last.objects.labels.tolist() == [1]


def test_neighbours_that_are_no_splits_add_no_classes(tmp_path):
    write(tmp_path / "a", dict.fromkeys(["train/cat/a.jpg", "test_plots/curves/a.png"]))
    assert ef.load_dataset(tmp_path / "a/train").classes == ("cat",)
    names = {f"{name}s_{split}": name for name in ("car", "cat") for split in ("train", "val")}
    annotate(tmp_path / "b", "dota", names)
    assert ef.load_dataset(tmp_path / "b", split="cats_val").classes == ("cat",)


@pytest.mark.parametrize("held_out", [["val"], ["val", "test"]])
def test_a_split_among_the_class_folders_is_not_the_whole_dataset(tmp_path, held_out):
    folders = [f"{at}/{name}" for at in (".", *held_out) for name in ("cat", "dog")]
    write(tmp_path, dict.fromkeys(f"{folder}/a.jpg" for folder in folders))
    assert len(ef.load_dataset(tmp_path, split="val")) == 2
    for split, message in (None, "several splits"), ("all", "called train"), ("train", "called"):
        with pytest.raises(ef.DataError, match=message):
            ef.load_dataset(tmp_path, split=split)
    (tmp_path / "train").mkdir()
    for name in "cat", "dog":
        (tmp_path / name).rename(tmp_path / "train" / name)
    assert len(ef.load_dataset(tmp_path, split="all")) == len(folders)


@pytest.mark.parametrize("rest", ["extra", "default", ""])
def test_a_field_that_holds_few_items_out_marks_splits(tmp_path, rest):
    table = f"file,label,split\na.jpg,cat,{rest}\nb.jpg,cat,{rest}\nc.jpg,dog,val"
    file = write(tmp_path, {"pets.csv": table}) / "pets.csv"
    with pytest.raises(ef.DataError, match="several splits"):
        ef.load_dataset(file)
    assert [len(ef.load_dataset(file, split=split)) for split in ("val", rest or "other")] == [1, 2]


def test_all_leaves_out_a_test_set_without_labels_and_no_other(tmp_path):
    config = "train: images/train\nval: images/val\ntest: images/test\nnames: [cat]"
    write(tmp_path, {f"images/{at}/a.jpg": None for at in ("train", "val", "test")})
    write(tmp_path, {"data.yaml": config, "labels/train/a.txt": "0 0.5 0.5 0.2 0.2"})
    with pytest.raises(ef.DataError, match="Found no label file .*images/val"):
        ef.load_dataset(tmp_path, split="all")
    write(tmp_path, {"labels/val/a.txt": ""})
    data = load_with_problems(tmp_path, ["missing_split"], split="all")
    assert [path.split("/")[-2] for path in data.paths] == ["train", "val"]


@pytest.mark.filterwarnings("ignore:.*missing_(size|categories)")
@pytest.mark.parametrize("form", ["voc", "yolo", "kitti"])
def test_files_beside_a_folder_val_are_the_training_split(tmp_path, form):
    annotate(root := tmp_path / "pets", form, {".": "cat", "val": "ant"})
    assert len(ef.load_dataset(root, split="all")) == 1  # Equal names are copies.
    for file in list((root / "val").iterdir()):
        file.rename(file.with_stem("b"))
    train, val, whole = (ef.load_dataset(root, split=n) for n in ("train", "val", "all"))
    assert [data.ids.tolist() for data in (train, val, whole)] == [["a"], ["b"], ["a", "b"]]
    assert train.classes == val.classes == whole.classes
    with pytest.raises(ef.DataError, match="several splits"):
        ef.load_dataset(root)
