"""Groups and unlabelled regions are crowds, however a format marks them."""

import json

import numpy as np
import pytest

import evenfeed as ef
from tests.exports import example, shard, voc_file, voc_object, write
from tests.imports import KITTI_ROW, cvat_file, labelme_file, shape


def voc(*fields):
    return {"a.xml": voc_file(*(voc_object(more=field) for field in fields)), "a.jpg": None}


def cvat_voc(name, value):
    attribute = f"<attribute><name>{name}</name><value>{value}</value></attribute>"
    return f"<attributes>{attribute}</attributes>"


def cvat(name):
    box = '<box label="cat" xtl="4" ytl="6" xbr="14" ybr="18">'
    box += '<attribute name="{}">{}</attribute></box>'
    return {"a.xml": cvat_file(box.format(name, "true") + box.format(name, "false")), "a.jpg": None}


def labelme(*shapes):
    return {"a.json": labelme_file(*shapes), "a.jpg": None}


def records(**fields):
    return {"a.tfrecord": shard(example([[0, 0, 1, 1]] * 2, [1, 1], **fields))}


@pytest.mark.parametrize(
    ("files", "is_a_group"),
    [
        (voc("<iscrowd>1</iscrowd>", "<iscrowd>0</iscrowd>"), True),
        (voc("<group_of>True</group_of>", "<group_of/>"), True),
        (voc(cvat_voc("is_crowd", "True"), cvat_voc("is_crowd", "False")), True),
        (voc("<ignore>1</ignore>", ""), False),
        (records(object__group_of=[1, 0]), True),
        (records(object__group_of=[1, -1]), True),
        (records(object__weight=[0.0, 1.0]), False),
        (cvat("is_crowd"), True),
        (cvat("ignore"), False),
        (labelme(shape(flags={"iscrowd": True}), shape(flags={"iscrowd": False})), True),
    ],
    ids=range(10),
)
def test_a_flag_makes_a_crowd(tmp_path, files, is_a_group):
    data = ef.load_dataset(write(tmp_path, files))
    assert data.objects.is_crowd.tolist() == [True, False]
    plain = ef.load_dataset(tmp_path, ignore_as_crowd=False)
    assert plain.objects.is_crowd.tolist() == [is_a_group, False]


ROWS = [("ant", [1, 2, 9, 9]), ("DontCare", [20, 10, 40, 30]), ("bee", [45, 5, 55, 15])]
KITTI = {
    "label_2/0.txt": "".join(KITTI_ROW.format(n, " ".join(map(str, box))) for n, box in ROWS),
    "image_2/0.png": None,
}
LABELME = labelme(
    *(
        shape(points=[box[:2], box[2:]], label=n.replace("DontCare", "__ignore__"))
        for n, box in ROWS
    )
)


@pytest.mark.parametrize("files", [KITTI, LABELME], ids=["kitti", "labelme"])
def test_an_unlabelled_region_is_a_crowd_of_every_class(tmp_path, files):
    data = ef.load_dataset(write(tmp_path, files))
    sample = data[0]
    assert (data.classes, sample.labels.tolist()) == (("ant", "bee"), [0, 0, 1, 1])
    assert sample.is_crowd.tolist() == [False, True, True, False]
    assert np.array_equal(sample.boxes[1:3], [ROWS[1][1]] * 2)
    assert ef.Labels(data).instance_counts.tolist() == [1, 1]
    more = ef.load_dataset(tmp_path, classes=["bee", "cow", "ant"])[0]
    assert more.labels[more.is_crowd].tolist() == [0, 1, 2]
    assert ef.load_dataset(tmp_path, ignore_as_crowd=False)[0].labels.tolist() == [0, 1]


def test_an_angle_of_unknown_meaning_is_refused(tmp_path):
    with pytest.raises(ef.DataError, match=r"a\.xml: object 2 has <angle>.*robndbox"):
        ef.load_dataset(write(tmp_path, voc("<angle>0</angle>", "<angle>0.6</angle>")))


@pytest.mark.parametrize("key", ["isgroup", "is_crowd", "group_of", "IsGroupOf"])
def test_a_group_in_coco_is_a_crowd_under_any_of_its_names(tmp_path, key):
    fields = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 8, 9], "area": 72, "iscrowd": 0}
    file = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 40, "width": 60}],
        "annotations": [{"id": n, **fields, key: flag} for n, flag in enumerate([True, 0, -1], 1)],
        "categories": [{"id": 1, "name": "cat"}],
    }
    data = ef.load_dataset(write(tmp_path, {"a.json": json.dumps(file)}), ignore_as_crowd=False)
    assert data.objects.is_crowd.tolist() == [True, False, False]
