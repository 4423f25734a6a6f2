"""All of `evenfeed inspect` on a 100 MB COCO file, beside pycocotools only loading it."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import fresh
from benchmarks.reading import COCO_SEPARATORS, write_large_file
from benchmarks.results import Ratio, divide, print_table

CLASSES = 1203


def relabel(path):
    """Repeated records have few distinct rows of labels, which would flatter the solver."""
    file, rng = json.loads(path.read_bytes()), np.random.default_rng(0)
    shares = 1 / np.arange(1, CLASSES + 1)
    labels = rng.choice(CLASSES, len(file["annotations"]), p=shares / shares.sum()).tolist()
    for record, label in zip(file["annotations"], labels, strict=True):
        record["category_id"] = label
    file["categories"] = [{"id": n, "name": f"class {n}"} for n in range(CLASSES)]
    path.write_text(json.dumps(file, separators=COCO_SEPARATORS))


def whole_process(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def inspecting(coco, cores, rounds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "instances_large.json")
        write_large_file(coco, path)
        relabel(path)
        title = f"Inspecting {path.stat().st_size / 1e6:.0f} MB of COCO JSON, {CLASSES:,} classes"
        load = f"data = COCO({str(path)!r})", "from pycocotools.coco import COCO"
        times = [
            (whole_process("-m", "evenfeed", "inspect", path), fresh.measure(*load)[0])
            for _ in range(rounds + 1)
        ]
    ours, theirs = zip(*times[1:], strict=True)
    rows = [("evenfeed inspect, start to exit", ours), ("pycocotools, COCO(path) alone", theirs)]
    print_table(title, ("", "seconds"), [(name, f"{median(each):.2f}") for name, each in rows])
    return [Ratio("inspect / loading in pycocotools", divide(ours, theirs), at_most=1)]
