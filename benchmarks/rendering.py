"""The warp on deep images, and the rows that once took many times as long as their neighbours."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import evenfeed as ef
from benchmarks.feeds.segmenters import VOID, read_pairs
from benchmarks.results import Ratio, divide, print_table

BATCH, STEPS = 16, 6
BANDS, SIDE, DEGREES = 13, 256, 30
OBJECTS = 1000


def milliseconds(work, steps=STEPS):
    """For each row, of a function that makes so many batches."""
    started = time.perf_counter()
    work(steps)
    return 1e3 * (time.perf_counter() - started) / (steps * BATCH)


def loading(data, recipe, cores, **options):
    loader = ef.Loader(data, recipe, BATCH, workers=cores, **options)
    return lambda steps: sum(1 for _ in loader.steps(steps))


def take_turns(title, works, rounds, steps=STEPS):
    """The first round, which loads kernels and fills caches, does not count."""
    times = [[milliseconds(work, steps) for work in works.values()] for _ in range(rounds + 1)][1:]
    print_table(f"{title}, ms a row", works, [[f"{each:.2f}" for each in np.median(times, axis=0)]])
    return dict(zip(works, zip(*times, strict=True), strict=True))


def deep_warp(coco, cores, rounds):
    """Both turn each image about its centre, normalise each band, and give [bands, side, side]."""
    import cv2

    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    images = rng.random((4 * BATCH, SIDE, SIDE, BANDS), np.float32)
    mean, std = np.linspace(0.3, 0.6, BANDS, dtype=np.float32), np.full(BANDS, 0.2, np.float32)
    data = ef.Dataset.from_arrays(images, labels=[0] * len(images), bands="all", dtype="float32")
    settings = {"mean": tuple(mean.tolist()), "std": tuple(std.tolist()), "channels_first": True}
    recipe = ef.recipes.Detection(SIDE, augment=[ef.ops.Affine((1, 1), DEGREES, 0)], **settings)
    batch = np.empty((BATCH, BANDS, SIDE, SIDE), np.float32)

    def turn(row, image, angle):
        matrix = cv2.getRotationMatrix2D((SIDE / 2 - 0.5, SIDE / 2 - 0.5), angle, 1)
        turned = cv2.warpAffine(image, matrix, (SIDE, SIDE), flags=cv2.INTER_LINEAR)
        np.subtract(turned.transpose(2, 0, 1), mean[:, None, None], out=row)
        row /= std[:, None, None]

    def opencv(steps):
        with ThreadPoolExecutor(cores) as pool:
            for _ in range(steps):
                chosen = (images[n] for n in rng.permutation(len(images)))
                list(pool.map(turn, batch, chosen, rng.uniform(-DEGREES, DEGREES, BATCH)))

    works = {"ours": loading(data, recipe, cores), "OpenCV": opencv}
    times = take_turns(f"{BANDS} bands of float32, turned", works, rounds)
    return [Ratio(f"{BANDS} bands / OpenCV", divide(times["OpenCV"], times["ours"]), at_least=2)]


def crowded_images(coco, cores, rounds):
    """Each image has 1,000 small turned boxes. Release 0.2.0 took 3.8 and 6.5 times as long."""
    rng = np.random.default_rng(0)
    diamond = np.array([[0, -12], [6, 0], [0, 12], [-6, 0]])
    corners = rng.uniform(15, 625, (BATCH, OBJECTS, 1, 2)) + diamond
    data = ef.Dataset.from_arrays(
        rng.integers(0, 256, (BATCH, 640, 640, 3), np.uint8),
        labels=[[0] * OBJECTS] * BATCH,
        masks=[[[each.ravel().tolist()] for each in own] for own in corners],
    )
    tasks = "detect", "obb", "segment"
    works = {task: loading(data, ef.recipes.Yolo(640, task=task), cores) for task in tasks}
    times = take_turns(f"{OBJECTS:,} objects an image", works, rounds, 2)
    return [
        Ratio(f"Crowded {task} / detect, time", divide(times[task], times["detect"]), at_most=most)
        for task, most in (("obb", 1.9), ("segment", 3.25))
    ]


def large_mosaics(camvid, cores, rounds):
    """1080p photos with colour maps, without a cache."""
    palette = np.random.default_rng(0).permutation(256 * 3).reshape(256, 3).astype(np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        images, masks = Path(folder, "images"), Path(folder, "masks")
        images.mkdir(), masks.mkdir()
        for n, (photo, label_map) in enumerate((read_pairs(camvid) * 2)[: 2 * BATCH]):
            Image.open(photo).resize((1920, 1080)).save(images / f"{n}.jpg")
            classes = Image.open(label_map).resize((1920, 1080), Image.Resampling.NEAREST)
            Image.fromarray(palette[np.asarray(classes)]).save(masks / f"{n}.png", compress_level=1)
        legend = (f"{r} {g} {b} class{n}\n" for n, (r, g, b) in enumerate(palette[: VOID + 1]))
        Path(folder, "label_colors.txt").write_text("".join(legend))
        data, plain = ef.load_dataset(folder), [ef.ops.Affine(), ef.ops.Flip()]
        works = {
            name: loading(data, ef.recipes.Segmentation(512, augment=ops), cores, cache=None)
            for name, ops in (("plain", plain), ("Mosaic", [ef.ops.Mosaic(), *plain]))
        }
        times = take_turns("Segmentation on 1080p", works, rounds, 2)
    ratios = divide(times["Mosaic"], times["plain"])
    return [Ratio("1080p with Mosaic / without, time", ratios, at_most=1.5)]
