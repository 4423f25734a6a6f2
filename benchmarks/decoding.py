"""Decoding: other photos than plain JPEGs against OpenCV, and tiles of a TIFF against rasterio."""

import importlib
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import tifffile
from PIL import Image

import evenfeed as ef
from benchmarks import fresh
from benchmarks.results import Ratio, divide, print_table

SIZE, TILE, BATCH = 640, 512, 16
SCENE, BLOCK = 20_000, 256
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

TILING = """
import evenfeed as ef
from benchmarks.decoding import tile_loader
tiles = ef.Dataset.from_arrays([{path!r}], labels=[0]).tiles(512)
loader = tile_loader(tiles, {cores}, cache=None)
"""


def photos_of(coco, count):
    return [Image.open(path).convert("RGB") for path in sorted(coco.glob("*2017/*.jpg"))[:count]]


def seconds(work, clock=time.perf_counter):
    started = clock()
    work()
    return clock() - started


def save_portrait(photo, path):
    """As a phone saves 12 megapixels: on their side, with EXIF 6, and with a sensor's noise."""
    pixels = np.asarray(photo.resize((4000, 3000)), np.int16)
    pixels = pixels + np.random.default_rng(0).integers(-4, 5, (3000, 4000, 1), np.int16)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90, exif=exif)


def save_warning(photo, path):
    """Its data ends early, which libjpeg-turbo warns about, as with frames cut from a video."""
    photo.resize((1280, 720)).save(path, quality=90)
    path.write_bytes(path.read_bytes()[:-40] + b"\xff\xd9")


# The number of files, their suffix, how one is saved, OpenCV's flag, and the target.
KINDS = {
    "Portrait photos": (4, ".jpg", save_portrait, "IMREAD_REDUCED_COLOR_4", 1.15),
    "PNG": (16, ".png", lambda photo, path: photo.resize((960, 720)).save(path), "IMREAD_COLOR", 1),
    "WebP": (
        16,
        ".webp",
        lambda photo, path: photo.resize((960, 720)).save(path),
        "IMREAD_COLOR",
        1,
    ),
    "JPEGs with warnings": (16, ".jpg", save_warning, "IMREAD_COLOR", 1),
}


def other_photos(coco, cores, rounds):
    """CPU time of one thread, from the files to a batch of RGB bytes that fit into 640 x 640."""
    cv2 = importlib.import_module("cv2")
    cv2.setNumThreads(1)
    rows, ratios = [], []
    for name, (count, suffix, save, flag, target) in KINDS.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{n}{suffix}") for n in range(count)]
            for photo, path in zip(photos_of(coco, count), paths, strict=True):
                save(photo, path)
            data = ef.Dataset.from_arrays(paths, labels=[0] * count)
            recipe = ef.recipes.Detection(SIZE, mode="eval", dtype="uint8")
            loader = ef.Loader(data, recipe, count, workers=0, cache=None)

            def ours(loader=loader):
                for _ in loader:
                    pass

            def peer(paths=paths, flag=flag):
                batch = np.zeros((len(paths), SIZE, SIZE, 3), np.uint8)
                for row, path in zip(batch, paths, strict=True):
                    image = cv2.imread(str(path), getattr(cv2, flag))
                    scale = SIZE / max(image.shape)
                    image = cv2.resize(image, None, fx=scale, fy=scale)
                    row[: len(image), : image.shape[1]] = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)

            times = [
                [seconds(f, time.process_time) for f in (ours, peer)] for _ in range(rounds + 1)
            ]
        mine, theirs = zip(*times[1:], strict=True)
        rows.append([name, *(f"{1e3 * median(each) / count:.1f}" for each in (mine, theirs))])
        ratios.append(Ratio(f"{name}: time / OpenCV's", divide(mine, theirs), at_most=target))
    print_table("Reading and resizing, ms an image", ("", "evenfeed", "OpenCV"), rows)
    return ratios


def write_scene(path, coco, side):
    """Its blocks are cut from photos, and compressed by Deflate with a predictor, as in a COG."""
    imagecodecs = importlib.import_module("imagecodecs")
    crops = [
        np.asarray(photo.resize((BLOCK, BLOCK), box=(0, 0, 200, 200)))
        for photo in photos_of(coco, 32)
    ]
    blocks = [imagecodecs.zlib_encode(imagecodecs.delta_encode(crop, axis=1)) for crop in crops]
    chosen = np.random.default_rng(0).integers(len(blocks), size=(-(-side // BLOCK)) ** 2)
    coding = {"tile": (BLOCK, BLOCK), "compression": "zlib", "predictor": True}
    tifffile.imwrite(path, (blocks[n] for n in chosen), shape=(side, side, 3), dtype="u1", **coding)
    return str(path)


def tile_loader(tiles, cores, **options):
    recipe = ef.recipes.Classification(
        TILE, augment=[ef.ops.Flip()], fit="corner", mean=MEAN, std=STD
    )
    return ef.Loader(tiles, recipe, BATCH, workers=cores, **options)


def rasterio_epoch(path, windows, cores):
    """Windowed reads, with a handle for each thread. GDAL keeps its cache of blocks."""
    rasterio, own = importlib.import_module("rasterio"), threading.local()
    gain, offset = ((1 / 255 / STD)[:, None, None], (MEAN / STD)[:, None, None])
    pool, rng = ThreadPoolExecutor(cores), np.random.default_rng(0)

    def make(windows, flips):
        own.file = getattr(own, "file", None) or rasterio.open(path)
        batch = np.empty((len(windows), 3, TILE, TILE), np.float32)
        for row, (_, x0, y0, x1, y1), step in zip(batch, windows, flips, strict=True):
            np.multiply(own.file.read(window=((y0, y1), (x0, x1)))[..., ::step], gain, out=row)
            row -= offset
        return len(batch)

    def epoch():
        order = rng.permutation(windows)[len(windows) % BATCH :].reshape(-1, BATCH, 5)
        sum(pool.map(make, order.tolist(), rng.choice([1, -1], order.shape[:2]).tolist()))

    return epoch


def tiff_tiles(coco, cores, rounds):
    """Each round has two whole epochs, and starts with empty caches. It takes at most three."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        path = write_scene(Path(folder, "scene.tif"), coco, SCENE)
        tiles = ef.Dataset.from_arrays([path], labels=[0]).tiles(TILE)
        tile_loader(tiles, cores).batch(0, 0)
        for _ in range(min(rounds, 3)):
            loader, peer = tile_loader(tiles, cores), rasterio_epoch(path, tiles.windows, cores)

            def ours(loader=loader):
                for _ in loader:
                    pass

            times.append([*map(seconds, (ours, ours, peer, peer))])
        small = write_scene(Path(folder, "small.tif"), coco, SCENE // 5)
        setups = [TILING.format(path=each, cores=cores) for each in (small, path)]
        peaks = [fresh.measure("for _ in loader.steps(24): pass", each)[1] for each in setups]
    first, later, peer_first, peer_later = columns = [*zip(*times, strict=True)]
    names = "first epoch", "later", "rasterio's first", "rasterio's later", "peak MB"
    row = [*(f"{len(tiles) / median(each):.0f}" for each in columns), f"{peaks[1]:.0f}"]
    print_table("Tiles of a TIFF a second", names, [row])
    return [
        Ratio("TIFF tiles, first epoch / rasterio", divide(peer_first, first), at_least=1.5),
        Ratio("TIFF tiles, later epochs / rasterio", divide(peer_later, later), at_least=4),
        Ratio("Memory for a TIFF 25 times as large", [peaks[1] / peaks[0]], at_most=1.1),
    ]
