"""Small inputs, and comparisons of batches."""

import io
import json
import subprocess
import sys
import textwrap
import threading
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from PIL import Image

import evenfeed as ef

seeds = st.integers(0, 2**64 - 1)


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(pixels, format="JPEG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        file, format, **options
    )
    return file.getvalue()


def random_dataset(count, seed=0, broken=()):
    """Item 3 has no objects. Items in `broken` cannot be decoded."""
    rng = np.random.default_rng(seed)
    images, labels, boxes = [], [], []
    for item in range(count):
        height, width = rng.integers(24, 80, 2)
        images.append(b"no image" if item in broken else encoded(noise(height, width, item)))
        objects = 0 if item == 3 else rng.integers(1, 4)
        corners = rng.uniform(0, 0.5, (objects, 2)) * (width, height)
        boxes.append(np.hstack([corners, corners + rng.uniform(4, 12, (objects, 2))]))
        labels.append(rng.choice(4, objects, p=[0.7, 0.17, 0.08, 0.05]))
    return ef.Dataset.from_arrays(images, labels=labels, boxes=boxes, classes=list("abcd"))


def shapes_dataset(count=12, seed=0, scale=1, with_masks=True):
    """Ellipses on black, apart from one another. One of class c is bright only in channel c."""
    rng, images, labels, masks = np.random.default_rng(seed), [], [], []
    for item in range(count):
        height, width = rng.integers(60, 130, 2) * scale
        y, x = (np.indices((height, width)) + 0.5) / np.array([height, width])[:, None, None]
        cells = rng.permutation(4)[: 0 if item == 3 else rng.integers(1, 5)]
        planes = np.zeros((len(cells), height, width), bool)
        classes, image = (
            rng.choice(3, len(cells), p=[0.7, 0.2, 0.1]),
            np.zeros((height, width, 3), np.uint8),
        )
        for plane, cell, label in zip(planes, cells, classes, strict=True):
            tall, wide = rng.uniform(0.1, 0.21, 2)
            plane[:] = (
                np.hypot((y - cell // 2 / 2 - 0.25) / tall, (x - cell % 2 / 2 - 0.25) / wide) < 1
            )
            image[plane, label] = 255
        images.append(image), labels.append(classes.tolist()), masks.append(planes)
    data = ef.Dataset.from_arrays(images, labels=labels, masks=masks, classes=list("rgb"))
    if with_masks:
        return data
    boxes = [sample.boxes for sample in data]
    return ef.Dataset.from_arrays(images, labels=labels, boxes=boxes, classes=list("rgb"))


def labelled(labels, classes=None):
    """A dataset for strategies, whose images are never read."""
    return ef.Dataset.from_arrays([b""] * len(labels), labels=labels, classes=classes)


def by_sizes(sizes):
    """A class per item, with sizes[c] items of class c, in no order."""
    return np.random.RandomState(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


def every_strategy():
    """Each has 3 or 4 batches of 8 in an epoch."""
    labels = list("abacadaeabacadaeabfgabcdea")
    return {
        "shuffle": ef.Shuffle(labels),
        "repeat_factor": ef.RepeatFactor(labels),
        "balanced": ef.Balanced(labels),
        "progressive": ef.Balanced(labels, strength=[0, 0.5, 0.75], per_class=2),
        "shares": ef.Balanced(labels, shares={"g": 0.3}),
        "weighted": ef.Weighted(range(26)),
        "capped": ef.Capped(labels, cap=3),
    }


def contents(labels):
    """Each item's {class: objects}."""
    rows = labels.counts.toarray().tolist()
    return [{c: n for c, n in zip(labels.classes, row, strict=True) if n} for row in rows]


def assert_floor_or_ceil(counts, expected, noise=1e-9):
    assert (np.floor(expected + noise) <= counts).all()
    assert (counts <= np.ceil(expected - noise)).all()


def assert_fair(counts, shares=None):
    """A chi-square test of counts against shares, which are equal by default."""
    from scipy import stats  # it takes a second, and many child processes import this module

    assert stats.chisquare(counts, None if shares is None else shares * np.sum(counts))[1] > 1e-4


def one_image(height, width, boxes, labels=None):
    labels = list(range(len(boxes))) if labels is None else labels
    return ef.Dataset.from_arrays([noise(height, width)], labels=[labels], boxes=[boxes])


def annotation(id, image_id, category_id, bbox, **fields):
    record = {"id": id, "image_id": image_id, "category_id": category_id, "bbox": bbox}
    return record | {"area": 50.0, "iscrowd": 0} | fields


def coco_file():
    """A clean file: three images, the last one background, and an unused class."""
    square = [[4, 6, 14, 6, 14, 18, 4, 18]]
    return {
        "images": [
            {"id": 30, "file_name": "a.jpg", "height": 40, "width": 60},
            {"id": 10, "file_name": "b.jpg", "height": 50, "width": 30},
            {"id": 20, "file_name": "c.jpg", "height": 32, "width": 32},
        ],
        "annotations": [
            annotation(1, 10, 7, [1.5, 2, 10, 20]),
            annotation(2, 30, 3, [4, 6, 10, 12], segmentation=square),
            annotation(3, 30, 7, [20, 10, 30, 25], iscrowd=1),
        ],
        "categories": [
            {"id": 7, "name": "dog"},
            {"id": 3, "name": "cat"},
            {"id": 0, "name": "animal"},
        ],
    }


def write_coco(folder, file, name="annotations.json", images="."):
    """The images of `coco_file` go into `images`, whatever `file` says of them."""
    (folder / images).mkdir(parents=True, exist_ok=True)
    for record in coco_file()["images"]:
        pixels = noise(record["height"], record["width"])
        (folder / images / record["file_name"]).write_bytes(encoded(pixels))
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps(file))
    return folder / name


def leaves(tree, prefix=""):
    """A nested batch as one flat dict."""
    tree = dict(enumerate(tree)) if isinstance(tree, list) else tree
    if not isinstance(tree, dict):
        return {prefix: tree}
    return {
        name: leaf
        for key, branch in tree.items()
        for name, leaf in leaves(branch, f"{prefix}/{key}").items()
    }


def valid_rows(*batches):
    """The bytes of the valid rows of these batches, joined, by output."""
    flats = [leaves(batch) for batch in batches]
    return {
        name: b"".join(flat[name][flat["/valid"]].tobytes() for flat in flats)
        for name in flats[0]
        if not name.startswith("/anchor_boxes")
    }


@contextmanager
def refused_as_argument(message):
    """A bad argument raises an EvenfeedError that is also a ValueError or TypeError."""
    with pytest.raises(ef.EvenfeedError, match=message) as caught:
        yield
    assert isinstance(caught.value, ValueError | TypeError)


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("evenfeed")]


def run_python(code, **options):
    """Run a program in a new interpreter, in which `tests` can be imported."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    root = Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120, **options)


def load_with_problems(path, kinds, **options):
    """Load a dataset that must have just these kinds of problem, in any order."""
    with pytest.warns(ef.EvenfeedWarning):
        data = ef.load_dataset(path, **options)
    assert sorted(problem.kind for problem in data.problems) == sorted(kinds)
    return data


def feed(reservoir, sizes, labels=None):
    """Add batches of these sizes, whose items are their own numbers in the stream."""
    for size in sizes:
        items = np.arange(reservoir.seen, reservoir.seen + size)
        reservoir.add(items, *([] if labels is None else [labels[items]]))
    return reservoir


def quiet_split(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
        return ef.split(*arguments, **options)
