"""What users' own functions and pastes cost. It counts CPU time, so it needs no idle machine."""

import io
import time
from functools import partial
from statistics import median

import numpy as np
from PIL import Image

import evenfeed as ef
from benchmarks import work
from benchmarks.feeds.ours import read
from benchmarks.results import Ratio, divide, print_table
from benchmarks.training import images_per_second, in_turns

PHOTO_SIZE, PHOTOS = (4000, 3000), 16


def unchanged(value, rng):
    return value


def tilt(size, rng):
    return [[1, 0, 0], [0, 1, 0], [0, rng.uniform(0, 0.1) / size[0], 1]]


# What is added to the default list, and the most time that it may take.
ADDITIONS = {
    "Pixels, p=0.01": (ef.ops.Pixels(unchanged, 0.01), 1.05),
    "Pixels, p=1": (ef.ops.Pixels(unchanged), 1.5),
    "Apply, p=0.01": (ef.ops.Apply(unchanged, 0.01), 1.1),
    "Apply, p=1": (ef.ops.Apply(unchanged), None),
    "Warp, p=1": (ef.ops.Warp(tilt), None),
}


def own_pieces(coco, cores, rounds):
    title = "Yolo(640) from the memory cache"
    return compare(title, read(coco), ADDITIONS, rounds, work.BATCH, cache="memory")


def large_pastes(coco, cores, rounds):
    data = ef.load_dataset(coco, split=work.SPLITS[0]).subset(range(PHOTOS))
    photos, masks = [], []
    for sample in data:
        Image.fromarray(sample.image).resize(PHOTO_SIZE).save(file := io.BytesIO(), "JPEG")
        photos.append(file.getvalue())
        boxes = sample.boxes * np.tile(np.divide(PHOTO_SIZE, sample.image.shape[1::-1]), 2)
        masks.append([[ellipse(box)] for box in boxes])
    large = ef.Dataset.from_arrays(photos, labels=[each.labels for each in data], masks=masks)
    # There are far more items than the mosaic's window holds, so each row decodes one.
    large = ef.concat([large] * 50)
    pastes = {"CopyPaste(2)": (ef.ops.CopyPaste(2), 3.5)}
    return compare("Yolo(640) on 12-megapixel photos", large, pastes, min(rounds, 3), 2, cache=None)


def ellipse(box):
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)[:, None]
    circle = np.hstack([np.cos(angles), np.sin(angles)])
    return (box[:2] + (box[2:] - box[:2]) * (1 + circle) / 2).ravel().tolist()


def compare(title, data, additions, rounds, batch_size, **options):
    """With one worker, which is the caller, a turn's CPU time is all that its batches take."""
    lists = {"plain": [], **{name: [op] for name, (op, _) in additions.items()}}
    jobs = {}
    for name, more in lists.items():
        recipe = ef.recipes.Yolo(work.SIZE, augment=[*ef.ops.yolo(), *more])
        loader = ef.Loader(data, recipe, batch_size, workers=0, **options)
        jobs[name] = partial(images_per_second, loader, time.process_time)
    rates = in_turns(jobs, rounds)
    print_table(title, ("", "ms a row"), [(n, f"{1000 / median(rates[n]):.2f}") for n in rates])
    return [
        Ratio(f"{name} / plain, in time", divide(rates["plain"], rates[name]), at_most=limit)
        for name, (_, limit) in additions.items()
    ]
