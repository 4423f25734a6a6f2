"""Loading at scale: millions of boxes and of rows, and a shuffled epoch from Parquet.

EVENFEED_BENCH_ROWS sets the number of boxes and of rows, which is 10 million by default.
Open Images' table has a fifth as many, and JSON lines a tenth.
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
import pandas, pyarrow.compute, pyarrow.csv
from evenfeed import load_dataset

def megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024 / 1e6

before, started = megabytes("VmRSS"), time.perf_counter()
data = load_dataset({path!r})
seconds, peak = time.perf_counter() - started, megabytes("VmHWM") - before
assert len(data.objects) == {count}

# The allocator keeps some of what was freed, which would flatter the ratio.
import ctypes, gc
gc.collect()
ctypes.CDLL(None).malloc_trim(0)
pyarrow.default_memory_pool().release_unused()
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


def write_open_images(path, count):
    """With the 21 columns of its training table, and its eight boxes to an image."""
    rng = np.random.default_rng(0)
    clicks = ",".join(f"XClick{n}{axis}" for axis in "XY" for n in range(1, 5))
    flags = "IsOccluded,IsTruncated,IsGroupOf,IsDepiction,IsInside"
    bodies = [
        f"xclick,/m/{rng.integers(600):05},1,{x:.6f},{x + w:.6f},{y:.6f},{y + h:.6f},0,1,0,0,0,"
        + ",".join(f"{each:.6f}" for each in rest)
        for x, y, w, h, *rest in rng.uniform(0.01, 0.5, (PIECE, 12)).tolist()
    ]
    with path.open("w") as file:
        file.write(f"ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,{flags},{clicks}\n")
        file.writelines(f"a{n // 8:015x},{bodies[n % PIECE]}\n" for n in range(count))


def box_table_memory(coco, cores, rounds):
    count = row_count() // 5
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train-annotations-bbox.csv")
        write_open_images(path, count)
        file = path.stat().st_size / 1e6
        seconds, peak, stays = fresh.run(LOADING.format(path=str(path), count=count))
    row = f"{file:.0f}", f"{seconds:.1f}", f"{peak:.0f}", f"{stays:.0f}"
    title = f"Loading {count:,} rows of Open Images"
    print_table(title, ("file MB", "seconds", "peak MB", "stays MB"), [row])
    return [Ratio("Open Images: peak / what stays", [peak / stays], at_most=3)]


def json_lines(coco, cores, rounds):
    count, rng = row_count() // 10, np.random.default_rng(0)
    words = [f"word{n}" for n in range(1000)]
    texts = [" ".join(rng.choice(words, rng.integers(3, 30))) for _ in range(1000)]
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "train.jsonl"))
        labels = enumerate((rng.zipf(1.3, count) % 100).tolist())
        lines = (f'{{"text": "{texts[n % 1000]} {n}", "label": "topic {c}"}}\n' for n, c in labels)
        Path(path).write_text("".join(lines))
        programs = [
            (f"assert len(load_labels({path!r})) == {count}", OURS),
            (f"read_json({path!r}, lines=True)", "from pandas import read_json"),
        ]
        ours, theirs = fresh.interleave(programs, min(rounds, 3))
    rows = [
        (name, f"{median(seconds):.2f}", f"{median(peak):.0f}")
        for name, (seconds, peak) in (("load_labels", ours), ("pandas.read_json", theirs))
    ]
    print_table(f"Reading {count:,} JSON lines", ("", "seconds", "peak MB"), rows)
    return [Ratio("load_labels time / pandas.read_json", divide(ours[0], theirs[0]), at_most=1)]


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
