"""The limits and the fuzzer of `test_hostile_files.py`, for the formats of other tools."""

import json
import os
import random
import warnings
from contextlib import suppress

import numpy as np
import pytest

import evenfeed as ef
from tests import imports
from tests.builders import noise
from tests.exports import write
from tests.formats.test_hostile_files import mutated
from tests.imports import as_base64, cvat_file, json_lines, labelme_file, shape

DEEP = "[" * 201 + "]" * 201
DOT = as_base64(np.ones((2, 2), np.uint8))
CVAT_BOX = '<box label="cat" xtl="4" ytl="6" xbr="14" ybr="18" rotation="10"/>'
STUDIO_BOX = imports.studio_result(
    "rectanglelabels", x=1, y=2, width=30, height=40, rotation=5, rectanglelabels=["cat"]
)
OBJECTS = {"bbox": [[1, 2, 20, 30], [40, 20, 10, 5]], "category": [1, 0], "area": [4, 5]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", f'{{"shapes": [], "x": {DEEP}}}', "over 200 levels"),
        ("a.json", f'[{{"from_name": {DEEP}}}]', "over 200 levels"),
        ("metadata.jsonl", f'{{"file_name": {DEEP}}}', "over 200 levels"),
        ("a.xml", cvat_file("<a>" * 201), "over 200 levels"),
        ("a.xml", f'<!DOCTYPE a [<!ENTITY b "c">]>{cvat_file("&b;")}', "XML entities"),
        (
            "a.json",
            labelme_file(shape("mask", mask=DOT), imageHeight=10**6, imageWidth=10**6),
            r"limit of 2\^28",
        ),
        (
            "a.xml",
            cvat_file('<mask label="cat" rle="0, 4e8" left="0" top="0" width="2e4" height="2e4"/>'),
            r"limit of 2\^28",
        ),
    ],
    ids=range(7),
)
def test_a_limit_is_refused_by_name(tmp_path, name, text, message):
    with pytest.raises(ef.DataError, match=f"{name}.*{message}"):
        ef.load_dataset(write(tmp_path, {name: text}))


NAMING = {
    "own.json": lambda image: labelme_file(shape(), image=image),
    "own.csv": lambda image: f"{image},4,6,14,18,cat\n",
    "own.xml": lambda image: cvat_file(CVAT_BOX, image),
    "tasks.json": lambda image: json.dumps([imports.studio_task(STUDIO_BOX, image=image)]),
    "metadata.jsonl": lambda image: json_lines({"file_name": image, "label": "cat"}),
}


@pytest.mark.parametrize("name", NAMING)
@pytest.mark.parametrize(
    "image",
    ["../out/a.jpg", "x/../../out/a.jpg", "..\\out\\a.jpg", "{}/out/a.jpg", "file://{}/out/a.jpg"],
)
def test_no_name_leads_out_of_the_dataset(tmp_path, name, image):
    write(tmp_path, {f"set/{name}": NAMING[name](image.format(tmp_path)), "out/a.jpg": None})
    data = ef.load_dataset(tmp_path / "set")
    assert data.paths[0].startswith(f"{tmp_path}/set/")
    with pytest.raises(ef.DataError, match="No such file.*images="):
        _ = data[0].image
    assert ef.load_dataset(tmp_path / "set", images=tmp_path / "out")[0].image.shape == (40, 60, 3)


@pytest.mark.parametrize("name", NAMING)
def test_a_remote_dataset_is_read(tmp_path, name):
    import fsspec

    root = f"memory://{tmp_path.name}"
    for file in write(tmp_path, {name: NAMING[name]("a.jpg"), "a.jpg": None}).iterdir():
        fsspec.filesystem("memory").pipe(f"{root}/{file.name}", file.read_bytes())
    remote, local = ef.load_dataset(root), ef.load_dataset(tmp_path)
    assert remote.fingerprint == local.fingerprint
    assert np.array_equal(remote[0].image, local[0].image)


SHAPES = (
    shape(),
    shape("circle"),
    shape("mask", mask=DOT, group_id=1),
    shape("polygon", [[1, 1], [9, 1], [5, 9]], group_id=1),
)
CVAT_SHAPES = (
    f'{CVAT_BOX}<mask label="dog" rle="1, 3" left="7" top="3" width="2" height="2"/>'
    '<polygon label="dog" points="3,1;5,1;5,3"/><ellipse label="dog" cx="9" cy="9" rx="8" ry="4"/>'
)
STUDIO_POLYGON = imports.studio_result(
    "polygonlabels", points=[[0, 0], [9, 0], [9, 9]], polygonlabels=["a"]
)
FUZZED = {
    "a.json": lambda: labelme_file(*SHAPES),
    "b.json": lambda: labelme_file(
        shape(), image="c.png", imageData=as_base64(noise(2, 3)), imageHeight=2, imageWidth=3
    ),
    "table.csv": lambda: imports.TABLE,
    "retinanet.csv": lambda: "a.jpg,4,6,14,18,cat\na.jpg,,,,,\n",
    "listed.csv": lambda: 'image_id,label,bbox,score\na,1,"[1, 2, 20, 30]",1\na,0,40 20 10 5,1\n',
    "train.csv": lambda: "id,label,split\na.jpg,cat,x\na.jpg,\"['cat', 'dog']\",x\n",
    "_classes.csv": lambda: "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 1, 1\n",
    "a.xml": lambda: cvat_file(CVAT_SHAPES),
    "tasks.json": lambda: json.dumps([imports.studio_task(STUDIO_BOX, STUDIO_POLYGON)]),
    "a.txt": lambda: imports.KITTI_ROW.format("Car", "4 6 14 18") * 2,
    "metadata.jsonl": lambda: json_lines(
        *[{"file_name": "a.jpg", "id": 1, "objects": OBJECTS}] * 2
    ),
    "metadata.csv": lambda: "file_name,label\na.jpg,cat\na.jpg,7\n",
    "a.parquet": lambda: imports.table_bytes(tiny_rows()),
    "a.arrow": lambda: imports.table_bytes(tiny_rows(), ".arrow"),
}


def tiny_rows():
    return [
        row | {"image": {"bytes": b"P4 60 40 " + bytes(320), "path": "a"}}
        for row in imports.image_rows(2)
    ]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.framework] * name.endswith(("parquet", "arrow")))
        for name in FUZZED
    ],
)
def test_a_mutated_file_gives_a_result_or_a_data_error(tmp_path, name):
    root = write(tmp_path / "in", {name: FUZZED[name](), "a.jpg": None})
    rng, clean, loaded = random.Random(name), (root / name).read_bytes(), 0
    for number in range(int(os.getenv("EVENFEED_FUZZ", "150"))):
        (root / name).unlink()  # An Arrow file is mapped, and must not be overwritten in place.
        write(root, {name: mutated(clean, rng) if number else clean})
        with suppress(ef.DataError), warnings.catch_warnings(action="ignore", category=UserWarning):
            warnings.simplefilter("ignore", ef.EvenfeedWarning)
            data = ef.load_dataset(root)
            loaded += bool(data.fingerprint)
            for sample in data:
                ef.recipes.Detection(16, masks=bool(sample.has_mask.any()))(sample)
            data.save(tmp_path / "out.json")
    assert loaded


LABEL_FILES = {
    "a.jsonl": json_lines(*({"text": "a", "label": n, "duration": 1.5} for n in (0, [1, 2], None))),
    "b.jsonl": json_lines(*[{"id": "u", "duration": 2, "supervisions": [{"speaker": "s"}]}] * 2),
    "a.csv": 'id,label,duration\na.wav,cat,1.5\nb.wav,"a, b",2\n',
    "a.parquet": None,
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_a_mutated_table_gives_labels_and_lengths_or_a_data_error(tmp_path, name):
    content = LABEL_FILES[name] or imports.table_bytes([{"label": [0.0, 1.0], "duration": 1}] * 2)
    rng, clean = random.Random(name), (write(tmp_path, {name: content}) / name).read_bytes()
    loaded = set()
    for number in range(int(os.getenv("EVENFEED_FUZZ", "150"))):
        write(tmp_path, {name: mutated(clean, rng) if number else clean})
        for load in ef.load_labels, ef.load_lengths:
            with suppress(ef.DataError), warnings.catch_warnings():
                warnings.simplefilter("ignore", ef.EvenfeedWarning)
                loaded.add((load, len(load(tmp_path / name)) > 0))
    assert loaded >= {(ef.load_labels, True), (ef.load_lengths, True)}
