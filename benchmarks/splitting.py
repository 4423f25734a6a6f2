"""Splitting many local images, which looks for copies, beside the latest release."""

import io
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.release import RELEASE, seconds_in_new_processes
from benchmarks.results import Ratio

IMAGES, CLASSES = 100_000, 7

LIBRARY = """
import evenfeed as ef
data, fractions = ef.load_dataset({file!r}), {{"train": 0.8, "val": 0.2}}
ef.split(data.subset(range(70)), fractions)
"""
COMMAND = """
import contextlib, sys, tempfile
from evenfeed.cli.main import main
folder = tempfile.TemporaryDirectory()
sys.argv = ["evenfeed", "split", {file!r}, "-o", folder.name]
"""


def write_images(folder):
    """A JPEG's header and 10 to 40 kB of noise each, so that most sizes occur twice."""
    rng, header = np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (160, 120)).save(header, "JPEG")
    for item, size in enumerate(rng.integers(10_000, 40_000, IMAGES)):
        (folder / f"{item}.jpg").write_bytes(header.getvalue() + rng.bytes(size))
    size, box = {"height": 120, "width": 160}, {"bbox": [1, 2, 30, 40], "area": 1200, "iscrowd": 0}
    file = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} | size for n in range(IMAGES)],
        "annotations": [
            {"id": n + 1, "image_id": n, "category_id": 1 + n % CLASSES} | box
            for n in range(IMAGES)
        ],
        "categories": [{"id": n + 1, "name": f"class {n}"} for n in range(CLASSES)],
    }
    (folder / "annotations.json").write_text(json.dumps(file))
    return str(folder / "annotations.json")


def release_splitting(coco, cores, rounds):
    programs = {
        "ef.split": ("ef.split(data, fractions)", LIBRARY),
        "evenfeed split": ("with contextlib.suppress(SystemExit): main()", COMMAND),
    }
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        file = write_images(Path(folder))
        for name, (timed, setup) in programs.items():
            title, setup = f"{name} on {IMAGES:,} images", setup.format(file=file)
            ours, theirs = seconds_in_new_processes(title, timed, setup, min(rounds, 3))
            more = [a - b for a, b in zip(ours, theirs, strict=True)]
            ratios.append(Ratio(f"{name}, seconds more than {RELEASE}", more, at_most=2))
    return ratios
