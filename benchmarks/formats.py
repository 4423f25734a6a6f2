"""Loading YOLO labels, feeding from TFRecords and from S3, and how loading grows with the data."""

import os
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import fresh, work
from benchmarks.results import Ratio, divide, print_table
from benchmarks.runner import Runner
from benchmarks.throughput import take_turns
from tests import exports
from tests.builders import encoded, noise
from tests.s3_server import S3Server

LATENCY_SECONDS = 0.02
LINKS_PER_FILE = 10_000
OURS = "from evenfeed import load_dataset"
ULTRALYTICS = """
import os
os.environ.update(YOLO_OFFLINE="true", YOLO_VERBOSE="false", YOLO_CONFIG_DIR={0!r})
from pathlib import Path
from ultralytics.data.dataset import YOLODataset
Path({0!r}, "labels.cache").unlink(missing_ok=True)
"""
FIRST_SCAN = (
    "YOLODataset({!r}, data=dict(names=dict.fromkeys(range(91), ''), channels=3), augment=False)"
)


def fractions(item):
    return item.boxes.astype(float) / ((item.width, item.height) * 2)


def yolo_text(item):
    low, high = np.hsplit(fractions(item), 2)
    rows = zip(item.classes, np.hstack([(low + high) / 2, high - low]), strict=True)
    return "".join(f"{c} {' '.join(f'{v:.6f}' for v in box)}\n" for c, box in rows)


def record_of(item, image):
    return exports.example(fractions(item), item.classes.tolist(), encoded=[image])


def write_copies(kind, items, count, root):
    """The real annotations, repeated, on one tiny image, which spares Ultralytics work."""
    image = encoded(noise(16, 16))
    if kind == "tfrecord":
        framed = [exports.shard(record_of(item, image)) for item in items]
        exports.write(root, {"a.tfrecord": b"".join(framed[n % len(items)] for n in range(count))})
        return
    texts = [
        yolo_text(item)
        if kind == "yolo"
        else exports.voc_file(
            *map(exports.voc_object, item.classes, item.boxes.tolist()), size=(640, 640)
        )
        for item in items
    ]
    for n in range(count):
        name = f"images/{n}.jpg" if kind != "folder" else f"{n % 100}/{n}.jpg"
        if n % LINKS_PER_FILE == 0:
            original = exports.write(root, {name: image}) / name
        else:
            (root / name).parent.mkdir(exist_ok=True)
            os.link(original, root / name)
        if kind != "folder":
            label = f"labels/{n}.txt" if kind == "yolo" else f"Annotations/{n}.xml"
            exports.write(root, {label: texts[n % len(items)]})
    if kind == "yolo":
        exports.write(root, {"data.yaml": "train: images\nnc: 91"})


def yolo_labels(coco, cores, rounds):
    with tempfile.TemporaryDirectory() as folder:
        write_copies("yolo", work.read_items(coco), 100_000, Path(folder))
        programs = [
            (f"assert len(load_dataset({folder!r})) == 100_000", OURS),
            (
                f"assert len({FIRST_SCAN.format(folder + '/images')}) == 100_000",
                ULTRALYTICS.format(folder),
            ),
        ]
        (ours, _), (theirs, _) = fresh.interleave(programs, min(rounds, 3))
    rows = [("ours", f"{median(ours):.1f}"), ("Ultralytics", f"{median(theirs):.1f}")]
    print_table("Loading 100,000 YOLO label files", ("", "seconds"), rows)
    return [Ratio("YOLO loading speed / Ultralytics", divide(theirs, ours), at_least=3)]


def growth(coco, cores, rounds):
    """Memory is the peak over that of loading ten items."""
    items, ratios, rows = work.read_items(coco), [], []
    for kind, count in {"yolo": 5000, "voc": 2000, "tfrecord": 3000, "folder": 10_000}.items():
        with tempfile.TemporaryDirectory() as folder:
            roots = {size: Path(folder, str(size)) for size in (10, count, 10 * count)}
            for size, root in roots.items():
                write_copies(kind, items, size, root)
            programs = [(f"load_dataset({str(root)!r})", OURS) for root in roots.values()]
            least, small, large = np.array(fresh.interleave(programs, min(rounds, 5)))
        seconds, memory = large[0] / small[0], (large[1] - least[1]) / (small[1] - least[1])
        ratios.append(Ratio(f"{kind}: time for 10 times the data", list(seconds), at_most=12))
        ratios.append(Ratio(f"{kind}: memory for 10 times the data", list(memory), at_most=12))
        rows.append(
            (kind, 10 * count, f"{median(large[0]):.2f}", f"{median(large[1] - least[1]):.0f}")
        )
    print_table("Loading", ("", "items", "seconds", "MB"), rows)
    return ratios


def tfrecords(coco, cores, rounds):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        records = [record_of(item, Path(item.path).read_bytes()) for item in work.read_items(coco)]
        exports.write(Path(folder), {"all.tfrecord": exports.shard(*records)})
        runners = {
            name: stack.enter_context(closing(Runner("ours", "retinanet", coco, cores, options)))
            for name, options in (("files", {}), ("TFRecord", {"source": folder}))
        }
        rates = take_turns("RetinaNet from a TFRecord", runners, rounds)
    return [Ratio("TFRecord / files", divide(rates["TFRecord"], rates["files"]), at_least=0.9)]


def s3(coco, cores, rounds):
    rates = {0: [], LATENCY_SECONDS: []}
    with S3Server(os.environ.__setitem__) as server:
        for name in ("annotations", *work.SPLITS):
            server.upload(coco / name)
        with closing(Runner("ours", "retinanet", "s3://data", cores)) as runner:
            for _ in range(rounds):
                for latency, found in rates.items():
                    server.before = lambda seconds=latency: time.sleep(seconds)
                    found.append(runner.images_per_second(1.5))
    rows = [
        (f"{1000 * latency:.0f} ms", f"{median(found):.0f}") for latency, found in rates.items()
    ]
    print_table("RetinaNet from S3", ("added latency", "images/s"), rows)
    return [
        Ratio("S3 with 20 ms / without", divide(rates[LATENCY_SECONDS], rates[0]), at_least=0.7)
    ]
