"""`Yolo` and `RTDetr`: their speed beside their peers, their memory, and resuming."""

import shutil
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import yaml
from PIL import Image

from benchmarks import fresh, work
from benchmarks.feeds.ours_with_ops import make_loader
from benchmarks.formats import yolo_text
from benchmarks.results import Ratio, divide, print_table
from benchmarks.runner import Runner
from benchmarks.throughput import duel, take_turns

# Neither side's window of decoded images can then hold them all.
COPIES = 6
# Ten batches of 24-megapixel photos, which the decoder reduces to a quarter of their sides.
WINDOW_MB = 10 * work.BATCH * 1500 * 1000 * 3 / 1e6
YOLO_TARGETS = {"yolo": 3, "yolo_segment": 4, "yolo_rotated": 2}

MEMORY = """
from pathlib import Path
import psutil
from benchmarks.feeds.ours_with_ops import make_loader

loader, resident = make_loader("yolo", Path({folder!r}), {copies}), []
for batch in loader.steps({steps}):
    resident.append(psutil.Process().memory_info().rss / 1e6)
print(resident)
"""


def polygon_text(item):
    """YOLO's files hold one polygon for each object, so this keeps its longest."""
    longest = [np.reshape(max(parts, key=len), (-1, 2)) for parts in item.polygons]
    shares = [(polygon / (item.width, item.height)).clip(0, 1).ravel() for polygon in longest]
    rows = zip(item.classes, shares, strict=True)
    return "".join(f"{c} {' '.join(f'{v:.6f}' for v in polygon)}\n" for c, polygon in rows)


def obb_text(item):
    import cv2

    outlines = (np.concatenate(parts, dtype=np.float32).reshape(-1, 2) for parts in item.polygons)
    corners = [[cv2.boxPoints(cv2.minAreaRect(each)).ravel()] for each in outlines]
    return polygon_text(replace(item, polygons=corners))


def pose_text(item):
    shares = (item.keypoints / (item.width, item.height, 1)).reshape(-1, 51)
    rows = zip(yolo_text(item).splitlines(), shares, strict=True)
    return "".join(f"{box} {' '.join(f'{v:.6f}' for v in points)}\n" for box, points in rows)


TEXT_OF = {"detect": yolo_text, "segment": polygon_text, "pose": pose_text, "obb": obb_text}


@contextmanager
def write_yolo(coco, copies=COPIES, tasks=("detect", "segment")):
    """A folder with the COCO images as a YOLO dataset for each task. Pose has those with people."""
    with tempfile.TemporaryDirectory() as name:
        for task in tasks:
            images, labels = Path(name, task, "images"), Path(name, task, "labels")
            images.mkdir(parents=True)
            labels.mkdir()
            config = {"train": "images", "names": [f"class {n}" for n in range(91)]}
            items = work.read_items(coco) * copies
            if task == "pose":
                people = [i for i in work.read_items(coco, "person_keypoints") if len(i.classes)]
                items, config = [*islice(cycle(people), len(items))], config | work.SKELETON
            Path(name, task, "data.yaml").write_text(yaml.safe_dump(config))
            for n, item in enumerate(items):
                shutil.copyfile(item.path, images / f"{n:05}.jpg")
                (labels / f"{n:05}.txt").write_text(TEXT_OF[task](item))
        yield Path(name)


def yolo_pose_and_obb(coco, cores, rounds):
    with write_yolo(coco, tasks=("pose", "obb")) as folder:
        return [
            duel(job, "ultralytics_loader", 2.5, folder, cores, rounds, ours="ours_with_ops")
            for job in ("yolo_pose", "yolo_obb")
        ]


def yolo(coco, cores, rounds):
    with write_yolo(coco) as folder:
        return [
            duel(job, "ultralytics_loader", target, folder, cores, rounds, ours="ours_with_ops")
            for job, target in YOLO_TARGETS.items()
        ]


def yolo_recipes(coco, cores, rounds):
    """With every setting in later epochs, and with Albumentations' filters in the first."""
    with write_yolo(coco) as folder:
        return [
            duel(job, "ultralytics_loader", target, folder, cores, rounds, ours="ours_with_ops")
            for job, target in {"yolo_mixed" + work.CACHED: 6, "yolo_filtered": 3}.items()
        ]


def rtdetr(coco, cores, rounds):
    return [duel("rtdetr", "rtdetr_v2", 6, coco, cores, rounds, ours="ours_with_ops")]


def yolo_ranks(coco, cores, rounds):
    """Each has an epoch of the same number of steps."""
    with write_yolo(coco) as folder, ExitStack() as stack:
        runners = {}
        for ranks in 1, 8:
            options = {"rank": 0, "world_size": ranks, "workers": cores, "copies": ranks}
            runner = Runner("ours_with_ops", "yolo", folder, cores, options)
            runners[ranks] = stack.enter_context(closing(runner))
        rates = take_turns("Ranks", runners, 2 * rounds)
    return [Ratio("Yolo, rank 0 of 8 / one rank", divide(rates[8], rates[1]), at_least=0.95)]


def yolo_memory(coco, cores, rounds):
    with write_yolo(coco) as folder:
        make_loader("yolo", folder).batch(0, 0)  # No compiler's memory is then counted.
        usual = fresh.run(MEMORY.format(folder=str(folder), copies=1, steps=20_000 // work.BATCH))
    with write_yolo(coco, 1) as folder:
        paths = sorted(folder.glob("detect/images/*.jpg"))
        with Image.open(paths[0]) as photo:
            photo.resize((6000, 4000)).save(paths[0])
        for path in paths[1:]:
            shutil.copyfile(paths[0], path)
        large = fresh.run(MEMORY.format(folder=str(folder), copies=COPIES, steps=30))
    tenth = len(usual) // 10
    early, late = max(usual[tenth : 2 * tenth]), max(usual[-tenth:])
    row = [f"{value:.0f}" for value in (early, late, max(large))]
    print_table("Yolo's memory, MB", ("second tenth", "last tenth", "24 megapixels"), [row])
    return [
        Ratio("Yolo's memory, last tenth / second tenth", [late / early], at_most=1.02),
        Ratio(
            "Its growth for large photos / the window", [(max(large) - late) / WINDOW_MB], at_most=1
        ),
    ]


def yolo_resuming(coco, cores, rounds):
    """The first batch has no window yet, and so decodes its partners too."""
    first, later = [], []
    with write_yolo(coco) as folder:
        for step in range(4 * rounds + 1):
            loader = make_loader("yolo", folder)
            state = loader.state_dict() | {"epoch": 10**6, "step": 10 + step % 20}
            times = [time.perf_counter()]
            loader.load_state_dict(state)
            times += [time.perf_counter() for _ in loader.steps(20)]
            first.append(times[1] - times[0])
            later.append((times[20] - times[10]) / 10)
    row = [f"{1e3 * median(each[1:]):.0f}" for each in (first, later)]
    print_table("Resuming Yolo, ms", ("first batch", "a later batch"), [row])
    return [Ratio("Yolo's first batch after a resume / a later one", divide(first, later)[1:])]
