import json
import re
import warnings

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from tests import exports
from tests.builders import coco_file, encoded, noise, shapes_dataset, write_coco
from tests.exports import example, shard, voc_file, voc_object, write

SHAPES = shapes_dataset()
WRITERS = {"yolo": exports.as_yolo, "voc": exports.as_voc, "tfrecord": exports.as_tfrecord}


def assert_same(found, expected, tolerance=1e-9):
    for ours, theirs in zip(found.select(expected.ids), expected, strict=True):
        assert [found.classes[n] for n in ours.labels] == [
            expected.classes[n] for n in theirs.labels
        ]
        np.testing.assert_allclose(ours.boxes, theirs.boxes, rtol=0, atol=tolerance)
        assert np.array_equal(ours.image, theirs.image)


@pytest.mark.parametrize(("format", "tolerance"), [("yolo", 1e-4), ("voc", 0), ("tfrecord", 1e-5)])
def test_the_same_annotations_give_the_same_boxes_and_survive_saving(tmp_path, format, tolerance):
    WRITERS[format](SHAPES, tmp_path / "in")
    data = ef.load_dataset(tmp_path / "in")
    assert_same(data, SHAPES, tolerance)
    data.save(tmp_path / "out" / "all.json")
    again = ef.load_dataset(tmp_path / "out", strict=True)
    assert_same(again, data)
    assert (again.classes, again.class_ids.tolist()) == (data.classes, data.class_ids.tolist())
    assert (tmp_path / "out" / "all_images").exists() == (format == "tfrecord")
    before = data.fingerprint
    assert ef.load_dataset((tmp_path / "in").rename(tmp_path / "moved")).fingerprint == before


def test_saving_keeps_masks_flags_and_images_in_memory(tmp_path):
    exports.as_tfrecord(SHAPES.subset([1, 2]), tmp_path / "records")
    write(tmp_path / "yolo", {"a.txt": "0 .1 .1 .9 .2 .5 .8", "a.jpg": None, "classes.txt": "r"})
    hard = voc_file(voc_object(more="<difficult>1</difficult>"))
    write(tmp_path / "voc", {"b.xml": hard, "b.jpg": None})
    write_coco(tmp_path / "coco", coco_file())
    parts = [ef.load_dataset(tmp_path / name) for name in ("records", "yolo", "voc", "coco")]
    data = ef.concat([SHAPES.subset([0, 3]), *parts])
    with pytest.warns(ef.EvenfeedWarning, match="text as ids"):
        data.save(tmp_path / "all.json")
    again = ef.load_dataset(tmp_path / "all.json", classes=data.classes, strict=True)
    assert_same(again, data)
    for field in "is_crowd", "difficult", "area":
        assert np.array_equal(getattr(again.objects, field), getattr(data.objects, field))
    assert all(np.array_equal(a.masks, b.masks) for a, b in zip(again, data, strict=True))


def test_saving_renumbers_repeats_and_leaves_no_half_file(tmp_path):
    with pytest.warns(ef.EvenfeedWarning, match="share an id"):
        SHAPES.subset([5, 5]).save(tmp_path / "a.json")
    assert len(ef.load_dataset(tmp_path / "a.json", strict=True).objects) == 2 * len(
        SHAPES[5].labels
    )
    before = (tmp_path / "a.json").read_bytes()
    with pytest.raises(ef.DataError, match="nowhere.jpg"):
        ef.Dataset.from_arrays([tmp_path / "nowhere.jpg"], labels=[0]).save(tmp_path / "a.json")
    assert (tmp_path / "a.json").read_bytes() == before
    with pytest.raises(ef.EvenfeedError, match="Cannot write .*a.json/b.json"):
        SHAPES.save(tmp_path / "a.json" / "b.json")


def test_several_formats_side_by_side_need_a_choice(tmp_path):
    for format in "yolo", "voc":
        WRITERS[format](SHAPES, tmp_path)
    with pytest.raises(ef.DataError, match="in the formats 'voc', 'yolo'. Choose one with format="):
        ef.load_dataset(tmp_path)
    assert_same(ef.load_dataset(tmp_path, format="voc"), SHAPES)


ONE_IMAGE = {"images": coco_file()["images"][:1], "annotations": []}


def upside_down():
    exif = Image.Exif()
    exif[0x0112] = 3
    return encoded(noise(40, 60), "PNG", exif=exif)


@pytest.mark.parametrize(
    ("files", "default"),
    [
        ({"a.txt": "0 .5 .5 .5 .5", "classes.txt": "cat"}, "apply"),
        ({"a.xml": voc_file(voc_object())}, "ignore"),
        ({"a.record": shard(example(encoded=[upside_down()]))}, "ignore"),
        (
            {"a.json": json.dumps(ONE_IMAGE)},
            "ignore",
        ),
    ],
)
def test_a_turn_that_sizes_cannot_settle_has_a_default_an_option_and_a_warning(
    tmp_path, files, default
):
    write(tmp_path / "in", files | {"a.jpg": upside_down()})
    images = {"ignore": noise(40, 60), "apply": noise(40, 60)[::-1, ::-1]}
    data = ef.load_dataset(tmp_path / "in")
    with pytest.warns(ef.EvenfeedWarning, match=f"EXIF.* default is to {default} it"):
        assert np.array_equal(data[0].image, images[default])
    assert np.array_equal(data[0].image, images[default])
    for exif, image in images.items():
        ef.load_dataset(tmp_path / "in", exif=exif).save(tmp_path / "out.json")
        assert np.array_equal(ef.load_dataset(tmp_path / "out.json", exif="ignore")[0].image, image)


def test_real_turned_photos_are_upright_in_class_folders(shared):
    data = ef.load_dataset(shared / "oddities")
    photos = data.select([f"exif/Landscape_{n}.jpg" for n in range(1, 9)])
    assert photos.sizes.tolist() == [photos.sizes[0].tolist()] * 8
    for sample in photos:  # each shows its own number in the middle
        assert np.median(np.abs(sample.image.astype(int) - photos[0].image)) <= 3


# From the data's own notes: items, and objects before any is dropped.
REAL = {
    "aquarium": (575, 4233),
    "bccd": (364, 4888),
    "coco/tiny50": (50, 382),
    "tfrecord/raccoon": (40, 44),
    "tfrecord/bccd": (64, 936),
    "tfrecord/roboflow_box": (100, 100),
    "tfrecord/datumaro": (3, 4),
    "yolo/coco_det": (48, 320),
    "yolo/coco_seg": (48, 321),
    "exports/roboflow/sharks-tiny-yolov9": (10, 60),
    "exports/roboflow/sharks-tiny-coco": (10, 60),
    "exports/roboflow/voc_chess": (11, 180),
    "exports/roboflow/imagefolder_corrosion": (10, 10),
    "exports/cvat_voc": (18, 72),
    "exports/labelstudio_coco": (25, 26),
    "exports/labelstudio_yolo/data": (10, 31),
    "exports/labelimg_voc_raccoon": (20, 21),
}


def every_split(path):
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
        try:
            return [ef.load_dataset(path)]
        except ef.DataError as error:
            if "several splits" not in str(error):
                raise
            splits = set(re.findall(r"'([^']+)'", str(error))) - {"trainval"}
        return [ef.load_dataset(path, split=split) for split in splits]


@pytest.mark.parametrize("name", REAL)
def test_a_real_export_loads_whole_and_feeds_an_epoch(shared, name):
    data = ef.concat(every_split(shared / name))
    dropped = sum("dropped the object" in problem.message for problem in data.problems)
    assert (len(data), len(data.objects) + dropped) == REAL[name]
    loader = ef.Loader(data, ef.recipes.Detection(64, mode="eval", skip_crowds=False), 32)
    assert sum(batch["num_boxes"].sum() for batch in loader) == len(data.objects)


def test_datumaros_layouts_load_or_name_what_is_not_supported(shared):
    outcomes = []
    for path in [*shared.glob("exports/datumaro/*/*/"), *shared.glob("instances/*")]:
        try:
            outcomes.append(all(map(len, every_split(path))))
        except ef.DataError as error:
            outcomes.append("not supported" in str(error))
    assert len(outcomes) > 20
    assert all(outcomes)


def test_yolos_copy_of_coco_has_cocos_class_names_and_masks_in_their_boxes(shared):
    data = ef.load_dataset(shared / "yolo/coco_seg", split="val")
    coco = ef.load_dataset(shared / "coco", split="val")
    assert (data.classes, data.class_ids.tolist()) == (coco.classes, coco.class_ids.tolist())
    for sample in data:
        for mask, (x0, y0, x1, y1) in zip(
            sample.masks, sample.boxes.round().astype(int), strict=True
        ):
            assert mask.sum() == mask[y0:y1, x0:x1].sum()
