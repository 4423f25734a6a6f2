"""Where the classes lie in each map: a few pixels of each, which stand for all of them.

With these, a plan can aim at a class and count its pixels without decoding a map.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel
from evenfeed.core.packed import offsets_from
from evenfeed.core.table import Table
from evenfeed.data.label_maps.store import LabelMaps

SAMPLES = 64
_FOLDER = "label-map-samples-1"
_ROW = np.dtype((np.dtype("<u4"), 2 + SAMPLES))
_GOLDEN_RATIO = 0.6180339887498949


@dataclass(eq=False)
class PixelSamples(Table):
    """Each map is a group, with a row for each of its classes.

    Attributes:
        pixels: How many the class has in the map.
        places: [rows, SAMPLES] of y * width + x. The class's pixels, in reading order, are cut
            into equal parts, and each part gives one.
    """

    labels: NDArray[np.int64]
    pixels: NDArray[np.int64]
    places: NDArray[np.uint32]

    @classmethod
    def of_files(cls, maps: LabelMaps) -> Self:
        """Each map is decoded once. The results are kept in the cache folder."""
        return cls._decoded(maps.summaries(_FOLDER, _encoded))

    @classmethod
    def of_map(cls, classes: NDArray[np.int16]) -> Self:
        return cls._decoded([_encoded(classes)])

    @classmethod
    def _decoded(cls, maps: Sequence[bytes]) -> Self:
        rows = np.frombuffer(b"".join(maps), _ROW)
        labels, pixels = rows[:, 0].astype(np.int64), rows[:, 1].astype(np.int64)
        offsets = offsets_from([len(each) // _ROW.itemsize for each in maps])
        return cls(offsets, labels, pixels, rows[:, 2:].astype(np.uint32))


def _encoded(classes: NDArray[np.int16]) -> bytes:
    flat = np.require(classes, np.int16, ["C", "W"]).reshape(-1)
    rows = np.zeros((int(flat.max()) + 1, 2 + SAMPLES), np.uint32)
    _sample(rows, flat)
    return rows[rows[:, 1] > 0].astype("<u4").tobytes()


@kernel
def _sample(rows: NDArray[np.uint32], classes: NDArray[np.int16]) -> None:
    """Write each class's label, its count and its places. It goes by runs of equal pixels."""
    counts, taken = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    for is_counted in (False, True):
        counts[:], start = 0, 0
        while start < len(classes):
            label, end = classes[start], start + 1
            while end < len(classes) and classes[end] == label:
                end += 1
            while is_counted and label >= 0 and taken[label] < SAMPLES:
                # Equal steps would fall into the same few columns of a rectangle.
                part = taken[label] + (taken[label] + 1) * _GOLDEN_RATIO % 1
                place = start + int(part * rows[label, 1] / SAMPLES) - counts[label]
                if place >= end:
                    break
                rows[label, 2 + taken[label]] = place
                taken[label] += 1
            if label >= 0:
                counts[label] += end - start
            start = end
        for label in range(len(rows)):
            rows[label, 0], rows[label, 1] = label, counts[label]
