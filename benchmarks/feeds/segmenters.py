"""What the pipelines for CamVid's label maps share, and the floor: decode both files, and fill."""

import io
import itertools

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks import work
from benchmarks.feeds.threads import fill_ahead

SIDE, SCALE, VOID, IGNORE = work.SIDES["segmentation"], (0.5, 2), 11, 255


def read_pairs(camvid):
    """Each training photo's path, with its map's."""
    photos = sorted((camvid / "train").glob("*.jpg"))
    return [(photo, camvid / "trainannot" / f"{photo.stem}.png") for photo in photos]


def labelled(maps):
    """For the runner's check, a thin sample of the pixels, negative where they are ignored."""
    some = np.asarray(maps[:, ::64, ::64])
    return [np.where(some == IGNORE, -1, some)]


def settings(cores):
    return [{}]


def batches(job, camvid, cores):
    files = [[path.read_bytes() for path in pair] for pair in read_pairs(camvid)]
    shapes = [((SIDE, SIDE, 3), "f4"), ((SIDE, SIDE), "i8")]
    ring = [[np.empty((work.BATCH, *shape), dtype) for shape, dtype in shapes] for _ in range(3)]

    def fill_row(arrays, row, pair):
        simplejpeg.decode_jpeg(pair[0])
        Image.open(io.BytesIO(pair[1])).load()
        for array in arrays:
            array[row].fill(-1)

    for images, _ in fill_ahead(files, itertools.cycle(ring).__next__, fill_row, cores):
        yield images, []
