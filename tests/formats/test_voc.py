from pathlib import Path

import pytest

import evenfeed as ef
from tests.builders import load_with_problems
from tests.exports import voc_file, voc_object, write

CAT = voc_file(voc_object())


def devkit(root, **lists):
    for name, label in ("a", "dog"), ("b c", "cat"), ("d", "bird"):
        xml = voc_file(voc_object(label), name="stale.jpg")
        write(root, {f"Annotations/{name}.xml": xml, f"JPEGImages/{name}.jpg": None})
        write(root, {f"SegmentationClass/{name}.png": None})
    return write(root, {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})


def test_image_sets_choose_the_items_and_classes_span_all_splits(tmp_path):
    root = devkit(tmp_path / "VOCdevkit" / "VOC2007", train="b c\na\n", val="d", cat_val="d -1")
    train, val = (ef.load_dataset(tmp_path, split=split) for split in ("train", "val"))
    assert (train.ids.tolist(), val.ids.tolist()) == (["b c", "a"], ["d"])
    assert train.classes == val.classes == ("bird", "cat", "dog")
    assert val.paths == (str(root / "JPEGImages" / "d.jpg"),)
    assert ef.load_dataset(root / "ImageSets/Main/val.txt").paths == val.paths
    assert ef.load_dataset(root / "Annotations/d.xml").paths == val.paths
    assert (
        len(ef.load_dataset(root, split="all")) == len(ef.load_dataset(root / "Annotations")) == 3
    )
    with pytest.raises(ef.DataError, match="several splits: 'train', 'val'. Choose"):
        ef.load_dataset(root)


def test_a_list_as_people_save_it(tmp_path):
    devkit(tmp_path, val="\ufeff# a note\r\n\r\nB C.JPG \r\nJPEGImages\\a.jpg\r\n")
    assert ef.load_dataset(tmp_path).ids.tolist() == ["b c", "a"]
    devkit(tmp_path, val="My list\na\na\n")
    assert len(load_with_problems(tmp_path, ["missing_annotations", "duplicate_id"])) == 1
    with pytest.raises(ef.DataError, match="No line of .*val.txt names an XML file"):
        ef.load_dataset(devkit(tmp_path, val="e"))


@pytest.mark.parametrize(
    ("xml", "images"),
    [
        ("{}", "{}"),
        ("{}_annotations", "{}_images"),
        ("{0}_zip/{0}", "{0}_zip/{0}"),
        ("{}/xml", "{}/images"),
        ("annotations/{}", "images/{}"),
    ],
)
def test_a_folder_for_each_split(tmp_path, xml, images):
    for split, label in ("train", "dog"), ("valid", "cat"):
        text = voc_file(voc_object(label))
        write(tmp_path, {f"{xml.format(split)}/a.xml": text, f"{images.format(split)}/a.jpg": None})
    data = ef.load_dataset(tmp_path, split="train")
    assert (data.classes, data.objects.labels.tolist()) == (("cat", "dog"), [1])
    assert Path(data.paths[0]) == tmp_path / images.format("train") / "a.jpg"


@pytest.mark.parametrize(
    "text",
    [
        CAT.upper().replace("CAT", "cat"),
        f'\r\n<?xml version="1.0"?>\r\n{CAT}',
        f"\ufeff{CAT}".encode(),
        CAT.encode("utf-16"),
        voc_file(f"<objects>{voc_object()}</objects>"),
        CAT.replace("<annotation>", '<annotation xmlns="urn:voc" verified="yes">'),
        CAT.replace("<xmin>4</xmin>", "").replace("</bndbox>", "<xmin>\n 4,0 </xmin></bndbox>"),
        CAT.replace("a.jpg", "C:\\scans\\b"),
        CAT.replace("<name>", voc_object("paw", (1, 1, 2, 2)).replace("object", "part") + "<name>"),
    ],
)
def test_a_file_as_tools_write_it(tmp_path, text):
    data = ef.load_dataset(write(tmp_path, {"a.xml": text, "A.JPEG": None}))
    assert (data.classes, data[0].boxes.tolist()) == (("cat",), [[4, 6, 14, 18]])
    assert data[0].image.shape == (40, 60, 3)


def test_fractions_flags_and_polygons_are_kept(tmp_path):
    corners = "<x1>4</x1><y1>6</y1><x2>14</x2><y2>6</y2><x3>14</x3><y3>18</y3><x4>4</x4><y4>18</y4>"
    hard = voc_object("кот", (4.25, 6, 14, 18.5), "<difficult>1</difficult>")
    text = voc_file(hard, voc_object(more=f"<polygon>{corners}</polygon>"))
    data = ef.load_dataset(write(tmp_path, {"a.xml": text, "a.jpg": None}))
    assert data.objects.boxes[0].tolist() == [4.25, 6, 14, 18.5]
    assert data.objects.difficult.tolist() == [True, False]
    assert data[0].masks.sum(axis=(1, 2)).tolist() == [0, 120]


@pytest.mark.parametrize(
    ("files", "kind", "place"),
    [
        ({"a.xml": voc_file(voc_object(), size=(0, 0))}, "missing_size", "a.xml: <size>"),
        ({"a.xml": voc_file(voc_object(), voc_object(""))}, "unknown_class", "a.xml: object 2"),
        ({"a.xml": voc_file(voc_object(), voc_object(box="123x"))}, "missing_box", "object 2"),
        ({"a.xml": voc_file(voc_object(), voc_object(box="1213"))}, "empty_box", "object 2"),
        ({"a.xml": voc_file(voc_object(box=(14, 6, 4, 18)))}, "swapped_corners", "object 1"),
        ({"a.xml": CAT, "b.jpg": None}, "missing_annotations", "b.jpg"),
    ],
)
def test_a_repair_is_reported(tmp_path, files, kind, place):
    data = load_with_problems(write(tmp_path, files | {"a.jpg": None}), [kind])
    assert (data.objects.boxes.tolist(), data.sizes.tolist()) == ([[4, 6, 14, 18]], [[40, 60]])
    assert place in str(data.problems[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CAT[:-9], "b.xml is not valid XML"),
        ("", "b.xml is not valid XML"),
        (CAT.replace("cat", "café").encode("cp1252"), "b.xml is not valid XML.*UTF-8"),
        ("<annotations><image/></annotations>", "b.xml is not Pascal VOC: it has <annotations>"),
    ],
)
def test_a_bad_file_is_named_and_never_skipped(tmp_path, text, message):
    with pytest.raises(ef.DataError, match=message):
        ef.load_dataset(write(tmp_path, {"a.xml": CAT, "b.xml": text}))


def test_a_line_never_takes_another_folders_item(tmp_path):
    files = {f"Annotations/{name}.xml": CAT for name in ("v1/a", "v2/b", "train/c")}
    lists = {"val": "v2/a\nv2/b", "train_val": "v1/a"}
    write(tmp_path, files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    assert load_with_problems(tmp_path, ["missing_annotations"], split="val").ids.tolist() == [
        "v2/b"
    ]
    assert ef.load_dataset(tmp_path, split="train_val").ids.tolist() == ["v1/a"]
    assert len(ef.load_dataset(tmp_path, split="all")) == 3
