"""Photos with label maps, as the tools write them."""

import os

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from evenfeed.data.label_maps import scan
from tests import exports
from tests.builders import encoded, load_with_problems

CLASSES = np.zeros((40, 60), np.uint8)
CLASSES[10:30, 5:25], CLASSES[:8, 30:] = 1, 2
COLOURS = np.array([(0, 0, 0), (250, 50, 83), (20, 90, 200)], np.uint8)
NAMES = ("background", "road", "sky")


def png(pixels=CLASSES):
    return encoded(pixels, "PNG")


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return png(image)


def folder(root, mask=None, **files):
    """Keys are spelled with __ for a dot."""
    usual = {"images/a.jpg": None, "masks/a.png": png() if mask is None else mask}
    exports.write(root, usual | {name.replace("__", "."): text for name, text in files.items()})
    return root


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("images/a.jpg", "masks/a.png"),
        ("img_dir/train/a.jpg", "ann_dir/train/a.png"),
        ("train/images/a.jpg", "train/labels/a.png"),
        ("train/a.jpg", "trainannot/a.png"),
        ("train_image/a.jpg", "train_label/a_L.png"),
        ("JPEGImages/a.jpg", "SegmentationClass/a.png"),
        ("train/a.jpg", "train/a_mask.png"),
        ("a.jpg", "a.png"),
        ("PNGImages/Ped1.png", "PedMasks/Ped1_mask.png"),
        ("CameraRGB/a.png", "CameraSeg/a.png"),
        ("CXR_png/a.png", "ManualMask/a.png"),
        ("a_sat.jpg", "a_mask.png"),
        ("Images/My%20A.JPG", "Ground Truth/my a.PNG"),
        ("leftImg8bit/val/ulm/u_1_leftImg8bit.png", "gtFine/val/ulm/u_1_gtFine_labelIds.png"),
    ],
)
def test_layouts(tmp_path, photo, mask):
    exports.write(tmp_path, {photo: None, mask: png()})
    data = ef.load_dataset(tmp_path)
    assert (data.classes, len(data)) == (("0", "1", "2"), 1)
    assert data.paths[0].endswith(photo)
    assert np.array_equal(data[0].label_map, CLASSES)


def test_folders_of_any_name_can_be_given(tmp_path):
    exports.write(tmp_path, {"x/a.jpg": None, "y/a.png": png()})
    data = ef.load_dataset(tmp_path / "x", masks=tmp_path / "y")
    assert np.array_equal(data[0].label_map, CLASSES)


LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nroad:250,50,83::\nsky:20,90,200::"
TABLE = "name,r,g,b\nbackground,0,0,0\nroad,250,50,83\nsky,20,90,200\n"
VALUES = "Pixel Value, Class\n0, background\n1, road\n2, sky\n"


@pytest.mark.parametrize(
    ("mask", "files"),
    [
        (png(COLOURS[CLASSES]), {"labelmap__txt": LABELMAP}),
        (png(), {"labelmap__txt": LABELMAP.replace("\n", "\r\n")}),
        (with_palette(2 - CLASSES, COLOURS[::-1]), {"labelmap__txt": LABELMAP}),
        (png(COLOURS[CLASSES]), {"class_dict__csv": TABLE}),
        (png(np.dstack([COLOURS[CLASSES], CLASSES * 0 + 255])), {"class_dict__csv": TABLE}),
        (png(COLOURS[CLASSES]), {"Class_Dict__CSV": f"Legend\n\n{TABLE}\n\n".replace(",", ";")}),
        (png(COLOURS[CLASSES]), {"class_dict__csv": TABLE.replace(",", "\t").encode("utf-16")}),
        (png(), {"_classes__csv": VALUES}),
        (
            png(np.dstack([CLASSES] * 3)),
            {"_classes__csv": "\ufeff" + VALUES.replace("Pixel", "PIXEL")},
        ),
        (png(CLASSES.astype(np.uint16)), {"class_names__txt": "\n".join(NAMES)}),
        (with_palette(CLASSES, COLOURS), {"class_names__txt": "__ignore__\n" + "\n".join(NAMES)}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_every_kind_of_map_and_legend_gives_the_same(tmp_path, mask, files):
    data = ef.load_dataset(folder(tmp_path, mask, **files))
    assert data.classes == NAMES
    assert np.array_equal(data[0].label_map, CLASSES)
    assert ef.Labels(data).instance_counts.tolist() == [1760, 400, 240]


@pytest.mark.parametrize(
    ("mask", "options", "classes", "labels"),
    [
        (png(CLASSES == 1), {}, ("0", "255"), [0, 1, 0]),
        (png(CLASSES == 1), {"classes": ["a", "b"]}, ("a", "b"), [0, 1, 0]),
        (png(np.dstack([0 * CLASSES] * 3 + [255 * (CLASSES & 1)])), {}, ("0", "255"), [0, 1, 0]),
        (png(np.uint8([0, 1, 255])[CLASSES]), {}, ("0", "1"), [0, 1, -1]),
        (png(), {"void": 0, "classes": ["a", "b"]}, ("a", "b"), [-1, 0, 1]),
        (png(), {"void": 1, "classes": {"b": 2, "a": 0}}, ("b", "a"), [1, -1, 0]),
        (png(COLOURS[CLASSES]), {"void": (0, 0, 0)}, ("#145ac8", "#fa3253"), [-1, 1, 0]),
    ],
    ids=range(7),
)
def test_void_and_classes(tmp_path, mask, options, classes, labels):
    data = ef.load_dataset(folder(tmp_path, mask), **options)
    assert data.classes == classes
    assert np.array_equal(data[0].label_map, np.array(labels)[CLASSES])


def test_255_means_the_same_in_every_split(tmp_path):
    for split, values in ("train", (0, 1, 255)), ("val", (0, 0, 255)):
        files = {f"{split}/masks/a.png": png(np.uint8(values)[CLASSES])}
        exports.write(tmp_path, files | {f"{split}/images/a.jpg": None})
    data = ef.load_dataset(tmp_path, split="val", classes=["a", "b"])
    assert np.array_equal(data[0].label_map, np.array([0, 0, -1])[CLASSES])


def test_palettes_of_their_own_are_read_by_colour(tmp_path):
    root = folder(tmp_path, with_palette(CLASSES & 1, [(0, 0, 0), (255, 255, 255)]))
    white = with_palette(0 * CLASSES, [(255, 255, 255)])
    exports.write(root, {"images/b.jpg": None, "masks/b.png": white})
    assert ef.Labels(ef.load_dataset(root)).instance_counts.tolist() == [2000, 2800]


def test_a_legends_own_numbers_hold_and_a_bad_line_is_named(tmp_path):
    data = ef.load_dataset(folder(tmp_path, class_names__txt="1 cat\n2: dog\n3,cow"), void=0)
    assert (data.classes, data[0].label_map[20, 10]) == (("cat", "dog", "cow"), 0)
    with pytest.raises(ef.DataError, match=r"labelmap\.txt has the line 'road:250,50,83'"):
        ef.load_dataset(folder(tmp_path, labelmap__txt=LABELMAP.replace("83::", "83")))


def test_two_folders_that_may_hold_the_maps_need_a_choice(tmp_path):
    exports.write(folder(tmp_path), {"1st_manual/a.png": png()})
    with pytest.raises(ef.DataError, match="1st_manual.*masks"):
        ef.load_dataset(tmp_path)


def test_a_list_reorders_the_classes_that_a_file_names(tmp_path):
    root = folder(tmp_path, _classes__csv=VALUES)
    data = load_with_problems(root, ["unknown_class"], classes=["sky", "road"])
    assert np.array_equal(data[0].label_map, np.array([-1, 1, 0])[CLASSES])


def test_a_split_that_lacks_a_class_numbers_the_others_alike(tmp_path):
    files = {"masks/train/a.png": png(), "masks/val/b.png": png(CLASSES & 2)}
    exports.write(tmp_path, files | {"images/train/a.jpg": None, "images/val/b.jpg": None})
    assert ef.load_dataset(tmp_path, split="val").classes == ("0", "1", "2")


def test_voc_gives_its_boxes_unless_masks_are_asked_for(tmp_path):
    files = {"Annotations/a.xml": exports.voc_file(exports.voc_object()), "JPEGImages/a.jpg": None}
    exports.write(tmp_path, files | {"SegmentationClass/a.png": png()})
    assert ef.load_dataset(tmp_path).classes == ("cat",)
    assert np.array_equal(ef.load_dataset(tmp_path, format="masks")[0].label_map, CLASSES)


@pytest.mark.parametrize(
    ("mask", "options", "message"),
    [
        (png(CLASSES[:20]), {}, r"a\.png is 60 x 20 .*a\.jpg is 60 x 40.*nearest neighbour"),
        (png(), {"classes": ["a", "b"]}, r"a\.png has 240 pixel\(s\) of the value 2.*void=2"),
        (
            png(COLOURS[CLASSES]),
            {"classes": {"a": (0, 0, 0), "b": (250, 50, 83)}},
            r"a\.png has 240 .*colour \(20, 90, 200\)",
        ),
        (encoded(CLASSES), {}, r"a\.png is a mask saved as JPEG.*PNG"),
        (
            png(np.kron(np.arange(150).reshape(10, 15) % 75, np.ones((4, 4))).astype(np.uint8)),
            {},
            r"a\.png .*ids of instances.*classes=",
        ),
        (png()[:60], {}, r"a\.png"),
    ],
    ids=range(6),
)
def test_a_bad_map_is_named_with_its_remedy(tmp_path, mask, options, message):
    with pytest.raises(ef.DataError, match=message):
        ef.load_dataset(folder(tmp_path, mask), **options)


def test_a_photo_or_a_map_without_the_other_is_named(tmp_path):
    exports.write(folder(tmp_path), {"images/b.jpg": None, "masks/c.png": png()})
    data = load_with_problems(tmp_path, ["missing_annotations", "unknown_image"])
    assert [problem.where for problem in data.problems] == ["b.jpg", "c.png"]
    with pytest.raises(ef.DataError, match=r"b\.jpg.*Put a map"):
        ef.load_dataset(tmp_path, strict=True)


def test_pixels_are_counted_once_and_again_after_a_change(tmp_path, monkeypatch):
    exports.write(folder(tmp_path), {"images/b.jpg": None, "masks/b.png": png()})
    before, counted, tally = ef.load_dataset(tmp_path), [], scan.tally
    monkeypatch.setattr(scan, "tally", lambda *given: counted.append(given[1]) or tally(*given))
    assert ef.load_dataset(tmp_path).fingerprint == before.fingerprint
    assert counted == []
    (tmp_path / "masks/b.png").write_bytes(png(CLASSES + 1))
    with pytest.raises(ef.DataError, match=r"b\.png has changed"):
        _ = before[1].label_map
    assert ef.Labels(ef.load_dataset(tmp_path)).instance_counts.tolist() == [1760, 2160, 640, 240]
    assert [*map(os.path.basename, counted)] == ["b.png"]


def test_inspect_reports_a_class_of_stray_pixels(tmp_path, result):
    classes = CLASSES.copy()
    classes[35, 40] = classes[20, 50] = 3
    found = result("inspect", folder(tmp_path / "set", png(classes)), "--html", "report.html")
    assert [(each["kind"], "'3'" in each["where"]) for each in found["problems"]] == [
        ("stray_pixels", True)
    ]
    assert result("preview", "set", "-o", "a.png", "--size", 64)["recipe"] == "Segmentation(64)"


CAMVID = [10682767, 14750079, 623349, 20076880, 2845085, 6166762, 743859, 714595, 3719877, 405385]
CORRIDOR = [58949, 28975, 18841, 64099, 375203, 8219, 110041, 1308899, 32662, 27367, 424345]


@pytest.mark.parametrize(
    ("name", "options", "items", "pixels"),
    [
        ("camvid", {"split": "train", "void": 11}, 367, [*CAMVID, 184967]),
        ("voc_labelme/instance_segmentation", {}, 1, [62013, 118231, 7256]),
        ("voc_labelme/video_annotation", {}, 5, [2470048, 44710, 300242]),
        ("cvat_mask_surgery", {}, 6, [12275377, 166223]),
        ("class_dict_board", {}, 5, [919110, 1015850]),
        ("roboflow_corridor", {"split": "train"}, 6, CORRIDOR),
        ("binary_lanes", {}, 8, [3008827, 65093]),
    ],
)
def test_real_sets(shared, name, options, items, pixels):
    data = ef.load_dataset(shared / "semantic" / name, **options)
    counts = ef.Labels(data).instance_counts
    assert (len(data), counts[counts > 0].tolist()) == (items, pixels)


def test_real_ade20k(shared):
    data = ef.load_dataset(shared / "semantic/ade20k", void=0)
    counts = ef.Labels(data).instance_counts
    assert (len(counts), counts.max(), counts.min()) == (15, 248238, 153)
    assert sum((sample.label_map < 0).sum() for sample in data) == 22924


VIDEOS = ("bear", "boat", "train")


@pytest.mark.parametrize(
    ("photos", "masks"), [("frames/480p", "truth/480p"), ("frames", "truth"), ("", "truth/480p")]
)
def test_mirrored_trees_are_paired_and_a_video_of_a_train_is_no_split(tmp_path, photos, masks):
    for video in VIDEOS:
        files = {f"frames/480p/{video}/0.jpg": None, f"truth/480p/{video}/0.png": png()}
        exports.write(tmp_path, files)
    data = ef.load_dataset(tmp_path / photos, masks=tmp_path / masks)
    assert data.ids.tolist() == [f"{'480p/' * (masks == 'truth')}{video}/0" for video in VIDEOS]


@pytest.mark.parametrize("photos", ["test", ""])
def test_a_tree_with_maps_for_only_some_of_its_folders(tmp_path, photos):
    files = dict.fromkeys(f"{name}/0.jpg" for name in ("train/good", "test/good", "test/crack"))
    exports.write(tmp_path, files | {"ground_truth/crack/0_mask.png": png()})
    masks = tmp_path / "ground_truth"
    data = load_with_problems(tmp_path / photos, ["missing_annotations"], masks=masks)
    assert data.paths == ((tmp_path / "test/crack/0.jpg").as_posix(),)


def test_a_split_of_an_unusual_name_is_not_passed_over(tmp_path):
    for split in "train", "val", "extra":
        exports.write(tmp_path, {f"images/{split}/a.jpg": None, f"masks/{split}/a.png": png()})
    assert len(ef.load_dataset(tmp_path, split="all")) == 3
    assert ef.load_dataset(tmp_path, split="extra").paths[0].endswith("images/extra/a.jpg")


def test_a_list_never_takes_another_folders_photo_of_the_same_name(tmp_path):
    for city in "north", "south":
        files = {f"JPEGImages/{city}/1.jpg": None, f"SegmentationClass/{city}/1.png": png()}
        exports.write(tmp_path, files)
    lists = {"train.txt": "/JPEGImages/north/1.jpg /SegmentationClass/north/1.png", "val.txt": "1"}
    exports.write(tmp_path / "ImageSets/Segmentation", lists)
    train = ef.load_dataset(tmp_path, split="train", classes=NAMES)
    assert train.paths == (f"{tmp_path}/JPEGImages/north/1.jpg",)
    with pytest.raises(ef.DataError, match="val.txt: line 1: '1' could be north/1.jpg or south"):
        ef.load_dataset(tmp_path, split="val", classes=NAMES)


@pytest.mark.parametrize("classes", [None, NAMES])
def test_a_list_of_photos_without_maps_gives_no_items(tmp_path, classes):
    files = {"JPEGImages/1.jpg": None, "SegmentationClass/1.png": png(), "JPEGImages/2.jpg": None}
    exports.write(tmp_path, files)
    exports.write(tmp_path / "ImageSets/Segmentation", {"train.txt": "1", "test.txt": "2"})
    for split, count in ("test", 0), ("all", 1):
        data = load_with_problems(tmp_path, ["missing_annotations"], split=split, classes=classes)
        assert (len(data), len(data.classes)) == (count, 3)
