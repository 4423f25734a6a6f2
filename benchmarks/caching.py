"""Later epochs with the default settings, what the cache costs a first epoch, and tiny images."""

import io
import time
from functools import partial
from statistics import median
from unittest import mock

import numpy as np
from PIL import Image

import evenfeed as ef
from benchmarks import work
from benchmarks.detectors import TEXT_OF, write_yolo
from benchmarks.feeds.ours import read
from benchmarks.results import Ratio, divide, print_table
from benchmarks.throughput import duel
from benchmarks.training import in_turns
from evenfeed.images.stored import Stored

YOLO_JOBS = ("yolo", "yolo_segment", "yolo_pose", "yolo_obb")


def later_yolo(coco, cores, rounds):
    """The peer has `cache="ram"`."""
    with write_yolo(coco, tasks=TEXT_OF) as folder:
        return [later(job, "ultralytics_loader", 7, folder, cores, rounds) for job in YOLO_JOBS]


def later_rtdetr(coco, cores, rounds):
    return [later("rtdetr", "rtdetr_v2", 10, coco, cores, rounds)]


def later_segmentation(camvid, cores, rounds):
    return [later("segmentation", "segmentation_v2", 10, camvid, cores, rounds)]


def later(job, peer, target, folder, cores, rounds):
    return duel(job + work.CACHED, peer, target, folder, cores, rounds, ours="ours_with_ops")


def rate_of_epoch(loader):
    started = time.perf_counter()
    images = sum(len(batch["index"]) for batch in loader)
    return images / (time.perf_counter() - started)


def automatic_cache(coco, cores, rounds):
    """The huge dataset is far larger than memory, so only its first batches are timed."""
    data, recipe = ef.concat([read(coco)] * 6), ef.recipes.Yolo(work.SIZE)
    huge = data.subset(np.arange(10**6) % len(data))

    def first_epoch(cache):
        return rate_of_epoch(ef.Loader(data, recipe, work.BATCH, cache=cache))

    def start_of_huge(cache):
        return rate_of_epoch(ef.Loader(huge, recipe, work.BATCH, cache=cache).steps(60))

    ratios = []
    for name, run, least in (
        ("First epoch", first_epoch, 0.9),
        ("Huge dataset", start_of_huge, 0.97),
    ):
        rates = in_turns({cache: partial(run, cache) for cache in ("auto", None)}, rounds)
        print_table(name, ("cache", "images/s"), [(c, f"{median(rates[c]):.0f}") for c in rates])
        rounds_of = divide(rates["auto"], rates[None])
        ratios.append(Ratio(f"{name}, automatic cache / none", rounds_of, at_least=least))
    return ratios


def mosaic_decodes(coco, cores, rounds):
    """A count, which needs neither rounds nor an idle machine."""
    photos = read(coco)
    Image.fromarray(photos[0].image).resize((1920, 1080)).save(file := io.BytesIO(), "JPEG")
    frames = ef.Dataset.from_arrays([file.getvalue()], labels=[[0]], boxes=[[[0, 0, 900, 900]]])
    ratios = []
    for name, data, size in ("COCO", photos, 64), ("COCO", photos, 128), ("1080p", frames, 16):
        data = data.subset(np.arange(20 * size) % len(data))
        loader, calls = ef.Loader(data, ef.recipes.Yolo(work.SIZE), size, cache=None), []
        loader.batch(0, 0)

        def decode(*given, calls=calls, real=Stored.decode):
            calls.append(None)
            return real(*given)

        with mock.patch.object(Stored, "decode", decode):
            rate_of_epoch(loader)
        name = f"Decodes a row of a mosaic, {name} at batch {size}"
        ratios.append(Ratio(name, [len(calls) / len(data)], at_most=1.1))
    return ratios


def tiny_images(coco, cores, rounds):
    """Arrays of CIFAR's shape, with `Classification`'s own crop and flip."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (25_600, 32, 32, 3), np.uint8)
    data = ef.Dataset.from_arrays(images, labels=rng.integers(0, 10, len(images)))
    loaders = {
        n: ef.Loader(data, ef.recipes.Classification(32), 512, workers=n) for n in (0, cores)
    }
    rates = in_turns({n: partial(rate_of_epoch, loaders[n]) for n in loaders}, rounds)
    rows = [(n, f"{1e6 / median(rates[n]):.1f}") for n in rates]
    print_table("32 x 32 images at batch 512", ("workers", "microseconds a row"), rows)
    return [
        Ratio("Microseconds for a tiny row", [1e6 / rate for rate in rates[0]], at_most=8),
        Ratio("Tiny rows, with workers / without", divide(rates[cores], rates[0]), at_least=1),
    ]
