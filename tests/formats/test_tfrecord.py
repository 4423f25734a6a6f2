import gzip
import pickle
import shutil
import zlib

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.core.files import cache_folder
from tests.builders import encoded, leaves, load_with_problems, noise
from tests.exports import example, shard, write

MAP = "item { id: 1 name: 'cat' }\nitem { id: 2 name: 'dog' }"
RECORDS = [
    example(source_id=[str(n)], encoded=[encoded(noise(40, 60, n), "PNG")]) for n in range(4)
]
WHOLE = shard(*RECORDS)


def load(root, *records, **options):
    return ef.load_dataset(write(root, {"a.tfrecord": shard(*records), "m.pbtxt": MAP}), **options)


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz", "part"])
@pytest.mark.parametrize(
    "pack",
    [bytes, gzip.compress, zlib.compress, lambda b: gzip.compress(b[:99]) + gzip.compress(b[99:])],
)
def test_records_are_read_at_random_whatever_the_packing(tmp_path, name, pack):
    data = pickle.loads(pickle.dumps(ef.load_dataset(write(tmp_path, {name: pack(WHOLE)}))))
    assert (data.ids.tolist(), data.paths) == ([0, 1, 2, 3], (None,) * 4)
    for item in 3, 0, 2:
        assert np.array_equal(data[item].image, noise(40, 60, item))
        assert data[item].boxes.tolist() == [[15, 10, 30, 30]]
        shutil.rmtree(cache_folder() / "tfrecords", ignore_errors=True)


@pytest.mark.parametrize(
    "name", ["{}.record-0000{}-of-00002", "{}-{}-of-2.tfrecord", "{}/part_{}.tfrec", "coco_{}0{}"]
)
def test_shards_are_grouped_by_split(tmp_path, name):
    splits = {"train": RECORDS[:2], "val": RECORDS[2:]}
    files = {name.format(s, n): shard(splits[s][n]) for s in splits for n in (1, 0)}
    write(tmp_path, files | {"map.pbtxt": MAP, "events.out.tfevents.1.host": shard(b"x")})
    assert ef.load_dataset(tmp_path, split="val").ids.tolist() == [2, 3]
    assert ef.load_dataset(tmp_path / name.format("train", "*")).ids.tolist() == [0, 1]
    assert ef.load_dataset(tmp_path / name.format("train", 1)).ids.tolist() == [1]


def test_a_missing_shard_is_reported(tmp_path):
    write(tmp_path, {"train-00001-of-00003.tfrecord": WHOLE})
    load_with_problems(tmp_path, ["missing_shard"])


def shard_of(*classes):
    """Each class is an id and a text, of which either may be None."""
    return shard(
        *(
            example(labels=[n] if n else [], object__class__text=text and [text])
            for n, text in classes
        )
    )


@pytest.mark.parametrize("name", ["{}.record", "{}/a.record"])
@pytest.mark.parametrize(
    ("classes", "names"),
    [
        ([(1, None), (2, None), (5, None)], ("1", "2", "5")),
        ([(1, "cow"), (2, "ant"), (5, "bee")], ("cow", "ant", "bee")),
        ([(None, "ant"), (None, "bee"), (None, "cow")], ("ant", "bee", "cow")),
    ],
)
def test_splits_without_a_label_map_number_their_classes_alike(tmp_path, name, classes, names):
    parts = {"train": shard_of(*classes[:2]), "val": shard_of(*classes[1:])}
    write(tmp_path, {name.format(split): content for split, content in parts.items()})
    for split, labels in ("train", [0, 1]), ("val", [1, 2]):
        path = tmp_path / name.format(split)
        for data in map(ef.load_dataset, (path, f"{path}*")):
            assert (data.classes, data.objects.labels.tolist()) == (names, labels)


@pytest.mark.parametrize("has_maps", [False, True])
def test_splits_that_give_a_class_other_ids_are_refused_until_classes_are_given(tmp_path, has_maps):
    for split, names in ("train", ["cat", "dog"]), ("val", ["dog", "cat"]):
        write(tmp_path / split, {"a.record": shard_of(*enumerate(names, 1))})
        if has_maps:
            text = "".join(f"item {{ id: {n} name: '{x}' }}" for n, x in enumerate(names, 1))
            write(tmp_path / split, {"m.pbtxt": text})
    with pytest.raises(ef.DataError, match="classes="):
        ef.load_dataset(tmp_path, split="val")
    data = ef.load_dataset(tmp_path, split="val", classes=["cat", "dog"])
    assert data.objects.labels.tolist() == [1, 0]


def test_a_split_without_a_label_map_takes_that_of_another(tmp_path):
    files = {"train/m.pbtxt": MAP, "train/a.record": WHOLE, "val/a.record": shard_of((2, None))}
    data = ef.load_dataset(write(tmp_path, files), split="val")
    assert (data.classes, data.objects.labels.tolist()) == (("cat", "dog"), [1])


def test_a_label_map_that_contradicts_the_records_is_refused_until_it_is_removed(tmp_path):
    write(tmp_path, {"a.record": shard_of((1, "dog"), (2, "cat")), "m.pbtxt": MAP})
    with pytest.raises(ef.DataError, match="record 0 calls the class 1 'dog'.*or remove it"):
        ef.load_dataset(tmp_path)
    (tmp_path / "m.pbtxt").unlink()
    assert ef.load_dataset(tmp_path).classes == ("dog", "cat")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (flipped(WHOLE, len(shard(*RECORDS[:2])) + 50), "record 2 is corrupt: its data"),
        (flipped(WHOLE, len(shard(RECORDS[0])) + 1), "record 1 is corrupt: its length"),
        (flipped(WHOLE, 0), "record 0 has no valid header"),
        (WHOLE[:-1], "record 3 runs past the end"),
        (WHOLE + b"\0", "record 4 runs past the end"),
        (gzip.compress(WHOLE)[:-99], "record 3 runs past the end"),
        (shard(RECORDS[0], b"\xff\xff"), "record 1 is not a tf.Example"),
        (shard(b""), r"record 0 has the keys \[\], which are not supported"),
        (shard(RECORDS[0], example(labels=[])), "record 1 has 0 values for class/label, but 1"),
        (shard(example([[0, 0, 1, 1]] * 2)), "record 0 has 1 values for class/label, but 2"),
        (shard(example(labels=["cat"])), "record 0 has text or bytes in image/object/class/label"),
        (shard(example([[4, 6, 14, 18]])), "record 0 has the box .* pixel units"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_by_shard_and_number(tmp_path, content, message):
    write(tmp_path, {"a-0-of-2.tfrecord": WHOLE, "a-1-of-2.tfrecord": content})
    with pytest.raises(ef.DataError, match=f"a-1-of-2.tfrecord: {message}"):
        ef.load_dataset(tmp_path)


def test_a_record_is_checked_again_when_it_is_read(tmp_path):
    data = load(tmp_path, *RECORDS, example(encoded=None))
    write(tmp_path, {"a.tfrecord": flipped(shard(*RECORDS, example(encoded=None)), 50)})
    with pytest.raises(ef.DataError, match="a.tfrecord: record 0 is corrupt"):
        _ = data[0].image
    with pytest.raises(ef.DataError, match="record 4 has no image/encoded"):
        _ = data[4].image
    loader = ef.Loader(data, ef.recipes.Detection(32), 5, on_error="replace")
    with pytest.warns(ef.EvenfeedWarning, match="a.tfrecord: record [04]"):
        assert set(loader.batch(0, 0)["index"]) <= {1, 2, 3}


def test_a_source_id_may_be_text_empty_or_absent(tmp_path):
    ids = [{"source_id": ["007.jpg"]}, {"source_id": [""], "filename": ["b.jpg"]}, {}]
    data = load(tmp_path, *(example(**fields) for fields in ids))
    assert data.ids.tolist() == ["007.jpg", "b.jpg", "a.tfrecord:2"]
    batch = ef.Loader(data, ef.recipes.Detection(32, mode="eval"), 3).batch(0, 0)
    assert (batch["source_id"].tolist(), batch["index"].tolist()) == ([-1] * 3, [0, 1, 2])


def test_every_field_of_an_object_is_kept(tmp_path):
    mask = np.zeros((40, 60), np.uint8)
    mask[10:30, 15:30] = 255
    record = example(
        [[0, 0, 0, 1], [0.25, 0.25, 0.5, 0.75], [0, 0, 1, 1]],
        [1, 2, 1],
        object__mask=[encoded(mask * 0, "PNG"), encoded(mask, "PNG"), b""],
        object__is_crowd=[0, 0, 1],
        object__difficult=[0, 1, 0],
        object__area=[0.0, 300.0, 7.5],
    )
    with pytest.warns(ef.EvenfeedWarning, match="record 0, object 0: .* has no area"):
        data = load(tmp_path, record, example([], []))
    assert np.array_equal(data[0].masks, [mask // 255, mask * 0])
    assert (data[0].is_crowd.tolist(), data.objects.difficult.tolist()) == ([0, 1], [1, 0])
    assert (data[0].area.tolist(), data[0].has_mask.tolist()) == (pytest.approx([300, 7.5]), [1, 0])
    assert data[1].boxes.shape == (0, 4)


def test_the_images_own_size_wins(tmp_path):
    with pytest.warns(ef.EvenfeedWarning, match="1 wrong_size"):
        data = load(tmp_path, example(height=[60], width=[40]))
    assert (data[0].image.shape, data[0].boxes.tolist()) == ((40, 60, 3), [[15, 10, 30, 30]])


def test_classes_come_from_the_map_the_text_or_the_number(tmp_path):
    named = example(labels=[5], object__class__text=["кот"])
    data = ef.load_dataset(write(tmp_path / "a", {"a.record": shard(named, example())}))
    assert (data.classes, data.class_ids.tolist()) == (("1", "кот"), [1, 5])
    data = load(tmp_path / "b", example(labels=[], object__class__text=["dog"]))
    assert (data.classes, data.objects.labels.tolist()) == (("cat", "dog"), [1])
    assert load(tmp_path / "b", example([], [], class__label=[2]))[0].boxes.tolist() == [
        [0, 0, 60, 40]
    ]
    with pytest.warns(ef.EvenfeedWarning, match="call it 'cow'; kept the label map's 'cat'"):
        load(tmp_path / "b", example(object__class__text=["cow"]))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\ufeffitem\r\n{\r\n\tid:1\r\n\tname : RBC\r\n\r\n}", "RBC"),
        ('# item { id: 2 }\nitem { name: "/m/01", id: 1, display_name: "a {b} #c" }', "a {b} #c"),
        (
            "item { id: 1 name: 'it\\'s \\347\\214\\253' keypoints { id: 0 label: 'nose' } }",
            "it's 猫",
        ),
        ("Item { ID: 1 Name: traffic light }", "traffic light"),
    ],
)
def test_a_label_map_as_people_write_it(tmp_path, text, name):
    assert ef.load_dataset(write(tmp_path, {"a.record": WHOLE, "m.pbtxt": text})).classes == (name,)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.pbtxt": "item { id: 1 }"}, "m.pbtxt: item 1 is .* a name and an id"),
        ({"m.pbtxt": MAP.replace("2", "1")}, "m.pbtxt: item 2 is"),
        ({"m.pbtxt": MAP[:-1]}, "m.pbtxt has unbalanced braces"),
        ({"m.pbtxt": MAP, "n.pbtxt": MAP.replace("cat", "cow")}, "label maps .* differ"),
    ],
)
def test_a_bad_label_map_is_named(tmp_path, files, message):
    with pytest.raises(ef.DataError, match=message):
        ef.load_dataset(write(tmp_path, files | {"a.record": WHOLE}))


def test_tensorflows_own_file_gives_its_coco_originals_batches(shared):
    records = ef.load_dataset(shared / "tfrecord/coco_masks")
    places = ("coco", "train"), ("coco", "val"), ("coco/tiny50", "val")
    coco = ef.concat([ef.load_dataset(shared / name, split=split) for name, split in places])
    for kind in ef.recipes.MaskRCNN, ef.recipes.ShapeMask:
        # A record holds float32 fractions, and only this arithmetic rounds COCO's boxes alike.
        recipe = kind(256, class_ids="source", compat=True)
        ours, theirs = (
            leaves(ef.Loader(data, recipe, 12).batch(0, 0))
            for data in (records, coco.select(records.ids))
        )
        for name in theirs:
            assert np.array_equal(ours[name], theirs[name]), name


@pytest.mark.parametrize("copy", ["a-0-of-1.record.gz", "a-0-of-2.record"])
def test_a_copy_is_not_another_shard(tmp_path, copy):
    with pytest.raises(ef.DataError, match="several splits"):
        ef.load_dataset(write(tmp_path, {"a-0-of-1.record": WHOLE, copy: WHOLE}))


def test_imagenets_boxes_take_their_images_class(tmp_path):
    data = load(tmp_path, example([[0, 0, 1, 1]] * 2, [], class__label=[2]))
    assert data.objects.labels.tolist() == [1, 1]
