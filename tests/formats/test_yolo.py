import numpy as np
import pytest

import evenfeed as ef
from tests.builders import load_with_problems
from tests.exports import write

ROW = "1 0.5 0.5 0.5 0.25"
BOX = [15, 15, 45, 25]
YAML = "train: images\nnames: [cat, dog]\n"


def with_labels(root, text, yaml=YAML):
    return write(root, {"data.yaml": yaml, "images/a.jpg": None, "labels/a.txt": text})


@pytest.mark.parametrize(
    ("images", "labels", "entry"),
    [
        ("images/{}", "labels/{}", "images/{}"),
        ("{}/images", "{}/labels", "../{}/images"),
        ("{}/images", "{}/labels", "/home/someone/set/{}/images"),
        ("{}/Images", "{}/Labels", r"C:\data\{}\images"),
        ("{}", "{}", "{}"),
        ("{}/images", "{}/labels", "{}"),
        ("images/set/images/{}", "images/set/labels/{}", "images/set/images/{}"),
        ("images/{}/images", "labels/{}/images", "images/{}/images"),
        ("{}_images", "{}_labels", "{}_images"),
        ("картинки/{}", "картинки/{}/labels", "картинки/{}"),
    ],
)
def test_each_split_finds_its_images_and_labels(tmp_path, images, labels, entry):
    yaml = f"train: {entry.format('train')}\nval: {entry.format('val')}\ntest:\nnames: [cat, dog]"
    write(tmp_path, {"data.yaml": yaml})
    for label, split in enumerate(("train", "valid")):
        row = f"{label} 0.5 0.5 0.5 0.25"
        write(
            tmp_path, {f"{images.format(split)}/a.jpg": None, f"{labels.format(split)}/a.txt": row}
        )
    for label, split in enumerate(("train", "validation")):
        for path in tmp_path, tmp_path / "data.yaml":
            (sample,) = ef.load_dataset(path, split=split)
            assert (sample.labels.tolist(), sample.boxes.tolist()) == ([label], [BOX])
    with pytest.raises(ef.DataError, match="several splits: 'train', 'val'. Choose"):
        ef.load_dataset(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"images/val/a.jpg": None, "labels/val/a.txt": ROW},
        {"val/images/a.jpg": None, "val/labels/a.txt": ROW},
        {"a.jpg": None, "a.txt": ROW},
        {"images/a.jpg.jpg": None, "labels/a.txt": ROW},
        {"images/a.jpg": None, "labels/a.jpg.txt": ROW},
        {"images/A.JPG": None, "labels/a.TXT": ROW},
        {
            "obj_train_data/a.jpg": None,
            "obj_train_data/a.txt": ROW,
            "train.txt": "data/obj_train_data/a.jpg",
        },
        {"images/a.jpg": None, "labels/a.txt": ROW, "val.txt": "D:\\old\\images\\A.jpg\r\n\r\n"},
        {"images/a.jpg": None, "labels/a.txt": ROW, "images/._a.jpg": "", "images/Thumbs.db": ""},
    ],
)
def test_without_a_yaml(tmp_path, files):
    data = ef.load_dataset(write(tmp_path, files | {"classes.txt": "cat\r\n\r\ndog\r\n"}))
    assert data.classes == ("cat", "dog")
    assert [sample.boxes.tolist() for sample in data] == [[BOX]]


@pytest.mark.parametrize("layout", ["train/{}", "{}/train"])
@pytest.mark.parametrize("names", [["a", "b"], ["day/a", "night/b"]])
def test_the_folder_of_images_leads_to_its_labels(tmp_path, layout, names):
    images, labels = (tmp_path / layout.format(word) for word in ("images", "labels"))
    write(tmp_path, {"classes.txt": "cat\ndog"})
    write(images, {f"{name}.jpg": None for name in names})
    write(labels, {f"{name}.txt": ROW for name in names})
    data = ef.load_dataset(images)
    assert (data.ids.tolist(), data.classes) == (names, ("cat", "dog"))
    assert data.objects.boxes.tolist() == [BOX, BOX]


def test_a_folder_per_class_is_one_split(tmp_path):
    files = {f"train/{c}/a.{x}": ROW if x == "txt" else None for c in "bc" for x in ("txt", "jpg")}
    data = load_with_problems(write(tmp_path, files), ["missing_categories"])
    assert (data.ids.tolist(), data.classes) == (["b/a", "c/a"], ("0", "1"))
    assert ef.load_dataset(tmp_path, classes=["x", "y"]).classes == ("x", "y")


def test_a_list_keeps_its_order_and_repeats(tmp_path):
    lines = "./images/2.jpg\n./images/1.jpg\n./images/2.jpg\n"
    files = {"images/1.jpg": None, "images/2.jpg": None, "images/3.jpg": None, "labels/2.txt": ROW}
    write(tmp_path, files | {"a.txt": lines, "data.yaml": "train: [a.txt]\nnc: 2"})
    data = ef.load_dataset(tmp_path)
    assert (data.ids.tolist(), np.diff(data.objects.offsets).tolist()) == ([2, 1, 2], [1, 0, 1])


def test_an_empty_or_missing_label_file_is_background_and_an_orphan_is_reported(tmp_path):
    with_labels(tmp_path, ROW)
    write(tmp_path, {"images/b.jpg": None, "labels/b.txt": "\n", "images/c.png": None})
    assert [sample.boxes.shape for sample in ef.load_dataset(tmp_path)] == [(1, 4), (0, 4), (0, 4)]
    data = load_with_problems(write(tmp_path, {"labels/d.txt": ROW}), ["unknown_image"])
    assert data.problems[0].file.endswith("labels/d.txt")


def test_a_folder_of_empty_label_files_is_background(tmp_path):
    files = {"images/day/a.jpg": None, "labels/day/a.txt": ROW, "classes.txt": "cat\ndog"}
    write(tmp_path, files | {"images/sky/b.jpg": None, "labels/sky/b.txt": "", "notes.txt": ""})
    data = ef.load_dataset(tmp_path)
    assert (data.ids.tolist(), data.objects.offsets.tolist()) == (["day/a", "sky/b"], [0, 1, 1])


def test_one_label_file_is_no_dataset(tmp_path):
    with pytest.raises(ef.DataError, match="a.txt leads to no image. Give the folder"):
        ef.load_dataset(with_labels(tmp_path, ROW) / "labels/a.txt")


def test_no_label_file_at_all_is_an_error(tmp_path):
    write(tmp_path, {"data.yaml": YAML, "images/a.jpg": None, "labelz/a.txt": ROW})
    with pytest.raises(ef.DataError, match="no label file for any of the 1 images.*a.jpg"):
        ef.load_dataset(tmp_path)


@pytest.mark.parametrize("yaml", [{"data.yaml": YAML}, {"classes.txt": "0: cat\n1: dog"}])
def test_labels_load_without_their_images(tmp_path, yaml):
    data = ef.load_dataset(write(tmp_path, yaml | {"labels/a.txt": ROW}))
    assert ef.Labels(data).instance_counts.tolist() == [0, 1]
    assert (data.classes, len(data.fingerprint)) == (("cat", "dog"), 32)
    with pytest.raises(ef.DataError, match="images/a.jpg: No such file.*images="):
        _ = data.sizes
    write(tmp_path, {"elsewhere/a.png": None})
    assert ef.load_dataset(tmp_path, images=tmp_path / "elsewhere")[0].boxes.tolist() == [BOX]


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{ROW}\r\n".encode(),
        f"{ROW}\r\n".encode("utf-16"),
        f"\r\r# a note\r{ROW}\r",
        " 1.0\t5e-1\t.5\t0.50\t0.25 \n,,,,\n",
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    assert ef.load_dataset(with_labels(tmp_path, text))[0].boxes.tolist() == [BOX]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("1,0.5,0.5,0.5,0.25", "row_spelling"),
        ("1, 0.5, 0.5, 0.5, 0.25", "row_spelling"),
        ("1 0,5 0,5 0,5 0,25", "row_spelling"),
        ("1;0,5;0,5;0,5;0,25;", "row_spelling"),
        (f"{ROW} 0.93", "extra_columns"),
        (f"{ROW}\n1 0.50 0.5 0.5 0.25", "duplicate_row"),
        (f"class x y w h\n{ROW}", "invalid_row"),
        (f"{ROW}\n1 0.5 0.5 0.5", "invalid_row"),
        (f"{ROW}\n1 nan 0.5 0.5 0.5", "invalid_row"),
        (f"{ROW}\n0.5 0.5 0.5 0.5 1", "invalid_row"),
        (f"{ROW}\n7 0.5 0.5 0.5 0.5", "unknown_class"),
        (f"{ROW}\n0 0.5 0.5 0 0.5", "empty_box"),
        (f"{ROW}\n0 1.5 0.5 0.2 0.5", "box_outside_image"),
        ("1 0.5 0.5 -0.5 0.25", "swapped_corners"),
    ],
)
def test_a_repair_is_reported_by_file_and_line(tmp_path, text, kind):
    data = load_with_problems(with_labels(tmp_path, text), [kind])
    assert (data[0].boxes.tolist(), data[0].has_mask.tolist()) == ([BOX], [False])
    assert str(data.problems[0]).startswith(f"{tmp_path}/labels/a.txt: line ")


def test_keypoints_are_never_a_polygon(tmp_path):
    text = f"{ROW} 0.4 0.5 2 0.6 0.5 1"
    guessed = load_with_problems(with_labels(tmp_path, text), ["missing_kpt_shape"])
    for data in guessed, ef.load_dataset(with_labels(tmp_path, text, f"{YAML}kpt_shape: [2, 3]")):
        assert (data[0].boxes.tolist(), data[0].has_mask.tolist()) == ([BOX], [False])
        assert data[0].keypoints.tolist() == [[[24, 20, 2], [36, 20, 1]]]


def test_boxes_and_polygons_in_one_file(tmp_path):
    (sample,) = ef.load_dataset(
        with_labels(tmp_path, f"{ROW}\n0 0.1 0.25 0.5 0.25 0.5 0.5 0.1 0.5")
    )
    assert sample.boxes.tolist() == [BOX, [6, 10, 30, 20]]
    assert sample.has_mask.tolist() == [False, True]
    assert sample.masks[1].sum() == sample.masks[1, 10:20, 6:30].sum() == 240


def test_rounding_is_clipped_silently_and_overhang_is_counted(tmp_path):
    assert ef.load_dataset(with_labels(tmp_path, "0 0.25 0.5 0.500001 1"))[0].boxes[0, 0] == 0
    with_labels(tmp_path, "0 0.9 0.5 0.274 1\n1 0.9 0.5 0.3 1")
    data = load_with_problems(tmp_path, ["clipped_box"] * 2)
    assert data[0].boxes[:, 2].tolist() == [60, 60]
    assert [each.where for each in data.problems] == ["line 1", "line 2"]


@pytest.mark.parametrize(
    ("text", "yaml", "message"),
    [
        ("0 30 20 10 10", YAML, "a.txt: line 1 has the value 30.*pixel units"),
        ("Car 0.00 0 -1.58 587.01", YAML, "No label file .* has a YOLO row.*a.txt: line 1"),
        (ROW, "train: nowhere/train\nnc: 2", "'nowhere/train' for train, which is neither"),
        (ROW, "train: images\nnames: cat dog", "has names: 'cat dog'. Write a list"),
        (ROW, f"{YAML}nc: 3", "nc: 3, but 2 names"),
        (ROW, "train: images\nnames: [cat", "data.yaml is not valid YAML.*line 2"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, yaml, message):
    with pytest.raises(ef.DataError, match=message):
        ef.load_dataset(with_labels(tmp_path, text, yaml))


def test_names_stay_text_and_keep_their_ids(tmp_path):
    data = ef.load_dataset(
        with_labels(tmp_path, ROW, "\ufeffTrain: images\r\nNames: [no, yes, 007, 猫]")
    )
    assert data.classes == ("no", "yes", "007", "猫")
    data = ef.load_dataset(with_labels(tmp_path, ROW, "train: images\nnames: {5: dog, 1: cat}"))
    assert (data.classes, data.class_ids.tolist()) == (("cat", "dog"), [1, 5])
    assert ef.load_dataset(tmp_path, classes=["dog", "cat"]).objects.labels.tolist() == [1]


def test_a_split_with_anothers_images_is_reported(tmp_path):
    load_with_problems(
        with_labels(tmp_path, ROW, f"{YAML}val: images"), ["shared_images"], split="val"
    )


def named(data):
    return [[data.classes[label] for label in sample.labels] for sample in data]


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": YAML, "images/license_1.jpg": None, "labels/license_1.txt": ROW},
        {"data.yaml": YAML, "images/labels.jpg": None, "labels/labels.txt": ROW},
        {
            "data.yaml": YAML.replace("train", "Validation"),
            "images/a.jpg": None,
            "labels/a.txt": ROW,
        },
        {
            "data.yaml": "train: images\nnc: 2",
            "classes.txt": "cat\ndog",
            "images/a.jpg": None,
            "labels/a.txt": ROW,
        },
        {
            "../data.yaml": "train: x\nnames: [a, b]",
            "classes.txt": "cat\ndog",
            "a.jpg": None,
            "a.txt": ROW,
        },
        {"coco.names": "a\nb", "obj.names": "cat\ndog", "obj/a.jpg": None, "obj/a.txt": ROW},
        {
            "classes.txt": '# note\nClasses:\n"cat",\n"dog",',
            "images/a.jpg": None,
            "label/a.txt": ROW,
        },
        {
            "train.txt": "images/a.jpg",
            "labels/classes.txt": "cat\ndog",
            "images/a.jpg": None,
            "labels/a.txt": ROW,
        },
        {"train.txt": "/content/set/a.jpg", "obj.names": "cat\ndog", "a.jpg": None, "a.txt": ROW},
        {"classes.txt": "cat\ndog", "JPEGImages/a.png": None, "yolo/a.txt": ROW},
    ],
)
def test_the_right_names_and_files_are_paired(tmp_path, files):
    (tmp_path / "set").mkdir()
    data = ef.load_dataset(write(tmp_path / "set", files))
    assert (named(data), data[0].boxes.tolist()) == ([["dog"]], [BOX])


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": YAML, "labels/a.txt": ROW},
        {
            "data.yaml": YAML.replace("images", "t.txt"),
            "t.txt": "data/images/x/a.png",
            "labels/x/a.txt": ROW,
        },
        {"obj.names": "cat\ndog", "train.txt": "data/obj/a.png", "obj/a.txt": ROW},
        {"obj.names": "cat\ndog", "train.txt": "/old/a.jpg", "../pictures/a.txt": ROW},
    ],
)
def test_the_images_argument_moves_the_images_and_not_the_labels(tmp_path, files):
    write(tmp_path, {"pictures/a.jpg": None, "set/README": ""})
    data = ef.load_dataset(write(tmp_path / "set", files), images=tmp_path / "pictures")
    assert (named(data), data.paths) == ([["dog"]], (str(tmp_path / "pictures/a.jpg"),))


def test_rare_labels_are_found_among_empty_files(tmp_path):
    files = {f"frames/{n:03}.{x}": "" for n in range(200) for x in ("jpg", "txt")}
    write(tmp_path, files | {"frames/101.txt": ROW, "classes.txt": "cat\ndog"})
    assert ef.Labels(ef.load_dataset(tmp_path)).instance_counts.tolist() == [0, 1]


def test_no_label_file_is_lost(tmp_path):
    with_labels(tmp_path, ROW, "train: [images, more]\nnames: [cat, dog]")
    write(
        tmp_path,
        {"images/b.jpg": None, "images/b.txt": ROW, "labels/x/c.txt": ROW, "more/d.jpg": None},
    )
    data = load_with_problems(tmp_path, ["unknown_image", "missing_annotations"])
    assert named(data) == [["dog"], ["dog"], []]


def test_a_missing_entry_and_clashing_names_are_errors(tmp_path):
    with_labels(tmp_path / "a", ROW, "train: [../one/images, ../two/images]\nnc: 2")
    with pytest.raises(ef.DataError, match="gives '../one/images' for train"):
        ef.load_dataset(tmp_path / "a")
    for name in "cat", "dog":
        write(tmp_path / "b" / name, {"a.jpg": None, "a.txt": ROW, "classes.txt": name})
    with pytest.raises(ef.DataError, match="name the classes differently"):
        ef.load_dataset(tmp_path / "b")


def test_rows_that_count_their_classes_from_1_are_refused(tmp_path):
    rows = f"{ROW}\n2 0.2 0.2 0.1 0.1"
    with pytest.raises(ef.DataError, match="class ids 1 to 2, but its classes have 0 to 1. Add 1"):
        ef.load_dataset(with_labels(tmp_path, rows))
    data = ef.load_dataset(with_labels(tmp_path, rows, "train: images\nnames: {1: cat, 2: dog}"))
    assert (data.classes, data[0].labels.tolist()) == (("cat", "dog"), [0, 1])
