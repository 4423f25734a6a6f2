"""A dataset that would lose its objects, or their points, keeps them or is refused."""

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import load_with_problems, noise
from tests.exports import example, shard, write
from tests.imports import KITTI_ROW, labelme_file, shape

NO_BOX = "<object><name>cat</name></object>"


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": f"<annotation>{NO_BOX * 6}</annotation>"},
        {"a.json": labelme_file(*[shape(points=[[70, 50], [90, 80]])] * 19, shape())},
        {"a.record": shard(example([[0.5, 0.5, 0.5, 0.7]] * 12, [1] * 12))},
        {"label_2/a.txt": KITTI_ROW.format("Car", "0 0 0 0") * 12},
        {"classes.txt": "cat", "a.txt": "".join(f"{n} .5 .5 .2 .2\n" for n in range(12))},
    ],
    ids=["voc", "labelme", "tfrecord", "kitti", "yolo"],
)
def test_dropping_nearly_every_object_is_refused(tmp_path, files):
    with pytest.raises(ef.DataError, match=r"only [01] of \d+ objects could be used"):
        ef.load_dataset(write(tmp_path, files | {"a.jpg": None}))


def test_classes_may_choose_a_rare_class_but_must_name_one(tmp_path):
    shapes = *[shape()] * 19, shape(label="dog")
    write(tmp_path, {"a.json": labelme_file(*shapes), "a.jpg": None})
    assert len(load_with_problems(tmp_path, ["unknown_class"] * 19, classes=["dog"]).objects) == 1
    with pytest.raises(ef.DataError, match=r"\['cat', 'dog'\], and classes= has none"):
        ef.load_dataset(tmp_path, classes=["Cat", "Dog"])


def test_boxes_in_memory_that_are_corners_and_sizes_are_refused():
    boxes = np.random.default_rng(0).uniform(0, (50, 30, 10, 10), (1, 20, 4))
    with pytest.raises(ef.DataError, match=r"\(x0, y0, x1, y1\) in pixels"):
        ef.Dataset.from_arrays([noise(40, 60)], labels=[["cat"] * 20], boxes=boxes)


@pytest.mark.parametrize("config", ["kpt_shape: [2, 3]", ""])
def test_a_yolo_point_that_is_not_labelled_may_lie_anywhere(tmp_path, config):
    rows = "".join(f"0 0.5 0.5 0.4 0.{n} 0.5 0.5 1 6.3 -4 0\n" for n in (4, 5, 6))
    files = {"data.yaml": f"train: images\nnames: [a]\n{config}", "labels/a.txt": rows}
    write(tmp_path, files | {"images/a.jpg": None})
    data = (
        ef.load_dataset(tmp_path) if config else load_with_problems(tmp_path, ["missing_kpt_shape"])
    )
    assert data[0].keypoints.tolist() == [[[30, 20, 1], [0, 0, 0]]] * 3


@pytest.mark.parametrize("unused", ["<points label='cat'/>", "<box label='cat'/>"])
def test_a_split_is_not_refused_for_what_the_rest_of_its_file_loses(tmp_path, unused):
    shapes = "<box label='cat' xtl='4' ytl='6' xbr='14' ybr='18'/>" * 20 + unused * 5
    images = "".join(
        f"<image name='a.jpg' subset='{subset}' width='60' height='40'>{own}</image>"
        for subset, own in (("train", shapes), ("test", ""))
    )
    write(tmp_path, {"annotations.xml": f"<annotations>{images}</annotations>"})
    with pytest.warns(ef.EvenfeedWarning):
        data = ef.load_dataset(tmp_path, split="test")
    assert (len(data), len(data.objects.labels)) == (1, 0)
