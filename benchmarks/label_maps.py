"""Label maps: the speed of `Segmentation` and of counting pixels, and the memory of large crops."""

import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from unittest import mock

from PIL import Image

import evenfeed as ef
from benchmarks import fresh
from benchmarks.feeds.segmenters import VOID, read_pairs
from benchmarks.results import Ratio, divide, print_table
from benchmarks.runner import Runner
from benchmarks.throughput import start, take_turns

PEERS = {"segmentation_v2": 7, "segmentation_albumentations": 1}
LARGE, CROPS, COPIES = 4000, 8, 8
# A decoded photo has 3 bytes a pixel, and its map 1 as a file's values and 2 as classes.
LARGE_MB = 6 * LARGE**2 / 1e6

CROPPING = """
import evenfeed as ef
data = ef.load_dataset({folder!r}, void=11)
loader = ef.Loader(data, ef.recipes.Segmentation(512), {crops}, workers={workers}, cache=None)
"""


def segmentation(camvid, cores, rounds):
    with ExitStack() as stack:
        runners = start(stack, ("ours_with_ops", *PEERS), "segmentation", camvid, cores)
        runners["floor"] = stack.enter_context(
            closing(Runner("segmenters", "segmentation", camvid, cores))
        )
        rates = take_turns("Segmentation", runners, rounds)
    return [
        Ratio(f"Segmentation / {name}", divide(rates["ours_with_ops"], rates[name]), at_least=least)
        for name, least in (PEERS | {"floor": 0.5}).items()
    ]


def write_copies(root, pairs):
    for name, paths in zip(("images", "masks"), zip(*pairs, strict=True), strict=True):
        (root / name).mkdir(parents=True)
        for n, path in enumerate(paths):
            shutil.copyfile(path, root / name / f"{n:05}{path.suffix}")
    return root


def pixel_counts(camvid, cores, rounds):
    """All of `load_dataset` is timed, with its search and its check of each photo's size."""

    def seconds(work):
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    def decode():
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(lambda path: Image.open(path).load(), maps))

    def count():
        ef.Labels(ef.load_dataset(root, void=VOID))

    times = []
    with tempfile.TemporaryDirectory() as folder:
        root = write_copies(Path(folder, "data"), read_pairs(camvid) * COPIES)
        maps = sorted((root / "masks").iterdir())
        for number in range(rounds + 1):
            with mock.patch.dict(os.environ, EVENFEED_CACHE=f"{folder}/cache{number}"):
                times.append([*map(seconds, (decode, count, count))])
    decoding, first, again = zip(*times[1:], strict=True)
    row = [f"{1e3 * median(each):.0f}" for each in (decoding, first, again)]
    print_table(f"Counting {len(maps):,} maps, ms", ("decoding alone", "first", "again"), [row])
    return [
        Ratio("Counting pixels / decoding the maps", divide(decoding, first), at_least=0.8),
        Ratio("Its time from the cache / the first time", divide(again, first), at_most=0.05),
    ]


def large_crops(camvid, cores, rounds):
    """The process's peak, over that of the same batches from CamVid's own small images."""
    peaks, (photo, label_map) = [], read_pairs(camvid)[0]
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "large.jpg"), Path(folder, "large.png")
        Image.open(photo).resize((LARGE, LARGE)).save(large[0])
        Image.open(label_map).resize((LARGE, LARGE), Image.Resampling.NEAREST).save(large[1])
        for name, pair in ("small", (photo, label_map)), ("large", large):
            root = write_copies(Path(folder, name), [pair] * 2 * CROPS)
            setup = CROPPING.format(folder=str(root), crops=CROPS, workers=cores)
            runs = [fresh.measure("for _ in loader.steps(6): pass", setup) for _ in range(2)]
            peaks.append(runs[1][1])
    print_table("Eight crops, peak MB", ("small", "large"), [[f"{peak:.0f}" for peak in peaks]])
    held = (peaks[1] - peaks[0]) / LARGE_MB
    return [Ratio("Large images held / threads", [held / cores], at_most=1.5)]
