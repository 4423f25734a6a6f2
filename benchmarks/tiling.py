"""Tiles of large JPEGs beside files that were cut beforehand, and how tiles and stitching scale."""

import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

import evenfeed as ef
from benchmarks.caching import rate_of_epoch
from benchmarks.results import Ratio, divide, print_table
from benchmarks.training import in_turns

SIDE, TILE, SCENES = 4000, 512, 4


def boxes_in(side, count, rng):
    low = rng.uniform(0, side - 60, (count, 2))
    return np.hstack([low, low + rng.uniform(10, 60, (count, 2))])


def scenes(paths, side, objects):
    rng, count = np.random.default_rng(0), len(paths)
    boxes = [boxes_in(side, objects, rng) for _ in paths]
    labels = rng.integers(0, 5, (count, objects))
    return ef.Dataset.from_arrays(paths, sizes=[(side, side)] * count, labels=labels, boxes=boxes)


def jpeg_tiles(coco, cores, rounds):
    """Each scene is a patchwork of photos. Both sides have the default settings."""
    photos = iter(sorted((coco / "train2017").glob("*.jpg")) * 10)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{n}.jpg") for n in range(SCENES)]
        for path in paths:
            scene = Image.new("RGB", (SIDE, SIDE))
            for x, y in np.ndindex(8, 8):
                scene.paste(Image.open(next(photos)).resize((500, 500)), (500 * x, 500 * y))
            scene.save(path, quality=90)
        tiles = scenes(paths, SIDE, 500).tiles(TILE)
        files = [Path(folder, f"{id}.jpg") for id in tiles.ids]
        for tile, file in zip(tiles, files, strict=True):
            Image.fromarray(tile.image).save(file, quality=90)
        objects = {key: [getattr(tile, key) for tile in tiles] for key in ("labels", "boxes")}
        cut = ef.Dataset.from_arrays(files, sizes=tiles.sizes, **objects)
        recipe = ef.recipes.Detection(TILE, augment=[ef.ops.Flip()])
        loaders = {"tiles": ef.Loader(tiles, recipe, 16), "files": ef.Loader(cut, recipe, 16)}
        next(iter(ef.Loader(cut, recipe, 16)))  # It loads the kernels.
        first = {name: rate_of_epoch(loader) for name, loader in loaders.items()}
        later = in_turns({n: partial(rate_of_epoch, each) for n, each in loaders.items()}, rounds)
    rows = [(name, f"{first[name]:.0f}", f"{median(later[name]):.0f}") for name in loaders]
    print_table(f"Tiles of {SIDE}-pixel JPEGs a second", ("", "first epoch", "later"), rows)
    ratios = divide(later["tiles"], later["files"])
    return [Ratio("Tiles of JPEGs in later epochs / files cut beforehand", ratios, at_least=0.97)]


def tile_scale(coco, cores, rounds):
    """Ten times the tiles or detections should take about ten times as long, and not a hundred."""

    def cutting(tiles):
        data = scenes([f"{n}.jpg" for n in range(tiles // 100)], SIDE, 100)
        return lambda: ef.Labels(data.tiles(TILE)).item_counts

    def stitching(detections):
        """One image, in which a tile has about 40 objects. Each is seen 1.7 times."""
        tiles = scenes(["a.tif"], round(62 * detections**0.5), round(detections / 1.7)).tiles(TILE)
        low, high = np.hsplit(tiles.objects.boxes, 2)
        ids = tiles.ids.repeat(np.diff(tiles.objects.offsets))
        columns = ids, tiles.objects.labels, np.hstack([low, high - low]), np.ones(len(ids))
        keys = "image_id", "category_id", "bbox", "score"
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return partial(ef.stitch, [dict(zip(keys, row, strict=True)) for row in rows], tiles)

    def seconds(job):
        started = time.process_time()
        job()
        return time.process_time() - started

    rows, ratios = [], []
    for name, make, count in ("tiles", cutting, 10**6), ("detections", stitching, 10**5):
        jobs = {n: partial(seconds, make(n)) for n in (count // 10, count)}
        jobs[count // 10]()
        few, many = in_turns(jobs, min(rounds, 3)).values()
        rows.append((f"{count:,} {name}", f"{median(many):.2f}", f"{median(few):.2f}"))
        ratios.append(Ratio(f"{count:,} {name} / a tenth", divide(many, few), at_most=20))
    print_table("Making and counting tiles, and stitching", ("", "seconds", "a tenth"), rows)
    return ratios
