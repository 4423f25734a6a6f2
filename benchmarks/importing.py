"""Loading at scale: millions of COCO boxes and of CSV rows, and a shuffled epoch from Parquet.

EVENFEED_BENCH_ROWS sets the number of boxes and of rows, which is 10 million by default.
"""

import os
import shutil
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import fresh, work
from benchmarks.results import Ratio, divide, print_table

# pandas and pyarrow import each other, and neither side's time includes that.
OURS = "from evenfeed import load_labels; import pandas, pyarrow.csv"
BOXES_PER_IMAGE = 10
PIECE = 100_000
EPOCH_IMAGES = 2000
ROW_GROUP = 100
"""What Hugging Face writes for a table of images."""

LOADING = """
import json, time
from evenfeed import load_dataset

def megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024 / 1e6

before, started = megabytes("VmRSS"), time.perf_counter()
data = load_dataset({path!r})
seconds, peak = time.perf_counter() - started, megabytes("VmHWM") - before
assert len(data.objects) == {count}

# The allocator keeps some of what was freed, which would flatter the ratio.
import ctypes
ctypes.CDLL(None).malloc_trim(0)
print(json.dumps([seconds, peak, megabytes("VmRSS") - before]))
"""

EPOCH = """
import json, time
import evenfeed as ef

recipe = ef.recipes.RetinaNet(640)
for batch in ef.Loader(ef.load_dataset({warm!r}, split="train"), recipe, 16):
    pass
{load}
loader, rates = ef.Loader(data, recipe, 16, strategy=ef.Shuffle(len(data)), cache=None), []
for epoch in range(2):
    started = time.perf_counter()
    images = sum(len(batch["index"]) for batch in loader)
    rates.append(images / (time.perf_counter() - started))
print(json.dumps(rates))
"""


def row_count():
    return int(os.getenv("EVENFEED_BENCH_ROWS", 10_000_000))


def write_boxes(path, count):
    rng, images = np.random.default_rng(0), -(-count // BOXES_PER_IMAGE)
    with path.open("w") as file:
        file.write('{"images": [')
        file.write(
            ", ".join(
                f'{{"id": {n}, "file_name": "{n:012}.jpg", "height": 480, "width": 640}}'
                for n in range(images)
            )
        )
        categories = ", ".join(f'{{"id": {n}, "name": "class {n}"}}' for n in range(80))
        file.write(f'], "categories": [{categories}], "annotations": [')
        bodies = [
            f'"category_id": {rng.integers(80)}, "bbox": {box}, "area": {box[2] * box[3]:.1f}'
            for box in rng.uniform(1, 200, (PIECE, 4)).round(2).tolist()
        ]
        for start in range(0, count, PIECE):
            records = (
                f'{{"id": {n}, "image_id": {n // BOXES_PER_IMAGE}, {body}, "iscrowd": 0}}'
                for n, body in zip(range(start, count), bodies, strict=False)
            )
            file.write(", " * bool(start) + ", ".join(records))
        file.write("]}")


def many_boxes(coco, cores, rounds):
    """Memory does not vary from run to run, so there is one."""
    count = row_count()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "instances_train.json")
        write_boxes(path, count)
        file = path.stat().st_size / 1e6
        seconds, peak, stays = fresh.run(LOADING.format(path=str(path), count=count))
    row = f"{file:.0f}", f"{seconds:.1f}", f"{peak:.0f}", f"{stays:.0f}"
    print_table(
        f"Loading {count:,} COCO boxes", ("file MB", "seconds", "peak MB", "stays MB"), [row]
    )
    return [Ratio("COCO: peak beside the file / what stays", [(peak - file) / stays], at_most=3)]


def write_labels(path, count):
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("filename,label\n")
        for start in range(0, count, PIECE):
            labels = zip(range(start, count), (rng.zipf(1.3, PIECE) % 1000).tolist(), strict=False)
            file.write("".join(f"images/{n:09}.jpg,species {label}\n" for n, label in labels))


def many_labels(coco, cores, rounds):
    """Labels makes its array of the items' names on first use, so that is timed too."""
    count = row_count()
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "labels.csv"))
        write_labels(Path(path), count)
        programs = [
            (f"assert len(load_labels({path!r})) == {count}", OURS),
            (f"assert len(load_labels({path!r}).keys)", OURS),
            (f"assert len(read_csv({path!r})) == {count}", "from pandas import read_csv"),
        ]
        ours, keyed, theirs = fresh.interleave(programs, min(rounds, 3))
    rows = [
        (name, f"{median(seconds):.2f}", f"{median(peak):.0f}")
        for name, (seconds, peak) in (
            ("load_labels", ours),
            ("and .keys", keyed),
            ("pandas.read_csv", theirs),
        )
    ]
    print_table(f"Reading {count:,} CSV rows", ("", "seconds", "peak MB"), rows)
    return [
        Ratio("load_labels time / pandas.read_csv", divide(ours[0], theirs[0]), at_most=3),
        Ratio("The same with its keys", divide(keyed[0], theirs[0])),
    ]


def write_tables(coco, folder):
    """The same rows as files with a metadata.jsonl, as Parquet and as Arrow.

    Each image gets bytes of its own at the end, since Parquet would store equal ones only once.
    """
    import datasets

    datasets.disable_progress_bars()
    items, rows = work.read_items(coco), []
    (folder / "files").mkdir()
    for n in range(EPOCH_IMAGES):
        item = items[n % len(items)]
        content = Path(item.path).read_bytes() + n.to_bytes(4)
        (folder / f"files/{n}.jpg").write_bytes(content)
        objects = {"bbox": item.boxes.tolist(), "category": [f"c{c}" for c in item.classes]}
        sides = {"height": item.height, "width": item.width}
        rows.append({"image": {"bytes": content, "path": None}, "objects": objects, **sides})
    table = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    table.to_parquet(folder / "parquet/train.parquet", batch_size=ROW_GROUP)
    table.save_to_disk(folder / "arrow")
    named = table.remove_columns("image").add_column(
        "file_name", [f"{n}.jpg" for n in range(len(rows))]
    )
    named.to_json(folder / "files/metadata.jsonl")


def table_epochs(coco, cores, rounds):
    """Parquet's first epoch starts from an empty cache, and so includes unpacking."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tables(coco, folder)
        environment = os.environ | {"EVENFEED_CACHE": str(folder / "cache")}
        rates = {"files": [], "parquet": [], "arrow": []}
        for _ in range(min(rounds, 3)):
            shutil.rmtree(folder / "cache/parquet", ignore_errors=True)
            for kind, found in rates.items():
                load = f"data = ef.load_dataset({str(folder / kind)!r}, box_format='xyxy')"
                found.append(fresh.run(EPOCH.format(warm=str(coco), load=load), environment))
    by_epoch = {kind: list(zip(*found, strict=True)) for kind, found in rates.items()}
    rows = [(kind, *(f"{median(each):.0f}" for each in both)) for kind, both in by_epoch.items()]
    print_table("RetinaNet, shuffled, in images/s", ("", "first epoch", "second epoch"), rows)
    return [
        Ratio(f"{kind} / files, epoch {n + 1}", divide(found, by_epoch["files"][n]), at_least=0.7)
        for kind in ("parquet", "arrow")
        for n, found in enumerate(by_epoch[kind])
    ]
