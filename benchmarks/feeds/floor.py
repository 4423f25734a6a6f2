"""The least that any pipeline does: decode JPEGs from memory, and fill arrays that it reuses."""

import itertools
from pathlib import Path

import numpy as np
import simplejpeg

from benchmarks import work
from benchmarks.feeds.threads import fill_ahead


def settings(cores):
    return [{}]


def batches(job, coco, cores):
    files = [Path(item.path).read_bytes() for item in work.read_items(coco)]
    count = work.TARGETS_PER_IMAGE[job]
    shapes = [((work.SIZE, work.SIZE, 3), "f4"), ((count,), "i4"), ((count, 4), "f4")]
    ring = [[np.empty((work.BATCH, *shape), dtype) for shape, dtype in shapes] for _ in range(3)]

    def fill_row(arrays, row, file):
        simplejpeg.decode_jpeg(file)
        for array in arrays:
            array[row].fill(-1)

    return fill_ahead(files, itertools.cycle(ring).__next__, fill_row, cores)
