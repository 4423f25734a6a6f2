"""Limits, and a seeded fuzzer. EVENFEED_FUZZ sets the rounds for each file, for a longer run."""

import gzip
import json
import os
import random
import struct
import time
import tracemalloc
import warnings
from contextlib import suppress

import pytest

import evenfeed as ef
from tests.builders import coco_file, encoded, noise
from tests.exports import checked, example, shard, voc_file, voc_object, write

LAUGHS = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)
CONFIG = "train: images\nnc: 1\n"


def header(length):
    return checked(struct.pack("<Q", length))


def nested_json(levels):
    return json.dumps(coco_file())[:-1] + f', "info": {"[" * (levels - 1)}{"]" * (levels - 1)}}}'


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.tfrecord", lambda: header(2**30 + 1), "record 0 .* over the limit of 1 GiB"),
        ("a.tfrecord", lambda: header(2**30), "record 0 runs past the end"),
        ("a.tfrecord", lambda: gzip.compress(header(2**31) + bytes(2**24)), "limit of 1 GiB"),
        ("a.tfrecord", lambda: gzip.compress(header(2**30) + bytes(2**20)), "past the end"),
        ("a.tfrecord", lambda: gzip.compress(bytes(2**20)) * 9999, "record 0 is corrupt"),
        ("data.yaml", lambda: CONFIG + LAUGHS, "expands past a million nodes"),
        ("data.yaml", lambda: CONFIG + "a: " + "[" * 200 + "]" * 200, "over 200 levels"),
        ("data.yaml", lambda: CONFIG + "a: " + "[" * 10**6, "nest"),
        ("a.xml", lambda: "<annotation>" + "<a>" * 10**6, "over 200 levels"),
        ("a.xml", lambda: f'<!DOCTYPE a [<!ENTITY b "c">]>{voc_file("&b;")}', "XML entities"),
        ("a.json", lambda: nested_json(201), "over 200 levels"),
        ("a.json", lambda: nested_json(10**7), "over 200 levels"),
    ],
)
def test_a_limit_is_refused_by_name_before_it_costs(tmp_path, name, make, message):
    write(tmp_path, {name: make()})
    started = time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(ef.DataError, match=f"{name}.*{message}"):
            ef.load_dataset(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 500e6
    finally:
        tracemalloc.stop()
    assert time.process_time() - started < 1


def test_brackets_up_to_the_limit_or_in_text_are_allowed(tmp_path):
    text = nested_json(200).replace("dog", '\\"' + "[" * 999 + "\\\\")
    assert len(ef.load_dataset(write(tmp_path, {"a.json": text}))) == 3


def test_a_huge_mask_is_refused_from_its_header(tmp_path):
    mask = encoded(noise(8, 8)).replace(
        struct.pack(">HH", 8, 8), struct.pack(">HH", 60000, 60000), 1
    )
    data = ef.load_dataset(write(tmp_path, {"a.record": shard(example(object__mask=[mask]))}))
    with pytest.raises(ef.DataError, match="mask of Object 0 of .*record 0.*limit"):
        _ = data[0].masks


RECORD = example(
    encoded=[encoded(noise(2, 3), "PNG")],
    height=[2],
    width=[3],
    source_id=["7"],
    object__class__text=["cat"],
    object__area=[2.0],
    object__is_crowd=[0],
    object__mask=[encoded(noise(2, 3)[..., 0], "PNG")],
)
YOLO = {
    "data.yaml": "path: .\ntrain: [images, train.txt]\nnc: 2\nnames:\n  0: cat\n  1: &a dog\n",
    "train.txt": "./images/a.jpg\n",
    "labels/a.txt": "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.9 0.1 0.5 0.9\n",
    "images/a.jpg": None,
}
VOC = {
    "Annotations/a.xml": voc_file(voc_object(more="<difficult>1</difficult>")),
    "ImageSets/Main/val.txt": "a\n",
    "labelmap.txt": "cat:0,0,0::\n",
    "JPEGImages/a.jpg": None,
}
TFRECORD = {"a.record": shard(RECORD), "m.pbtxt": "item { id: 1 name: 'c\\141t' }"}
COCO = {"a.json": json.dumps(coco_file()), "a.jpg": None}
DARKNET = {"a.txt": "0 .5 .5 1 1", "obj.names": "0 cat\n1 dog\n", "a.jpg": None}
INSERTS = [
    *b"-1 0 1e999 1e308 -1e308 nan inf 99999999999999999999 null".split(),
    *b"~ *a .. / \\ { } [ ] < > ' \" & # , :".split(),
    *(b"\0", b"\n", b" ", b"\xff", "²猫".encode(), b"\\ud800"),
]


def mutated(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(content) + 1)
        piece = rng.choice([b"", rng.choice(INSERTS), rng.randbytes(1), content[at // 2 : at]])
        content = content[:at] + piece + content[at + rng.choice([0, 1, len(piece), 7]) :]
    return content


@pytest.mark.parametrize(
    ("files", "name", "pack"),
    [
        *(
            (files, name, None)
            for files in (YOLO, VOC, TFRECORD, COCO, DARKNET)
            for name in files
            if files[name]
        ),
        (TFRECORD | {"a.record": RECORD}, "a.record", shard),
        ({"a.record": gzip.compress(shard(RECORD), mtime=0)}, "a.record", None),
        (
            DARKNET | {"a.jpg": encoded(noise(9, 9), exif=b"Exif\0\0II*\0\x08\0\0\0\0\0")},
            "a.jpg",
            None,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mutated_file_gives_a_result_or_a_data_error(tmp_path, files, name, pack):
    rng, clean = random.Random(name), (write(tmp_path / "in", files) / name).read_bytes()
    loaded = 0
    for number in range(int(os.getenv("EVENFEED_FUZZ", "150"))):
        content = mutated(clean, rng) if number else clean
        write(tmp_path / "in", {name: pack(content) if pack else content})
        with suppress(ef.DataError), warnings.catch_warnings(action="ignore", category=UserWarning):
            warnings.simplefilter("ignore", ef.EvenfeedWarning)
            data = ef.load_dataset(tmp_path / "in")
            loaded += bool(data.fingerprint)
            for sample in data:
                ef.recipes.Detection(16, masks=bool(sample.has_mask.any()))(sample)
            data.save(tmp_path / "out.json")
    assert loaded
