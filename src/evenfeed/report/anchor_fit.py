"""How large objects are in a model's input, and whether any anchor matches them."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.report.survey import read_each
from evenfeed.targets.anchors import AnchorGrid, Anchors, anchor_grid

THRESHOLD = 0.5
"""RetinaNet's, like the anchors."""


class Fit(NamedTuple):
    """One entry for each object that is not a crowd and whose image has a known size."""

    labels: NDArray[np.int64]
    sides: NDArray[np.float64]
    """The square root of the box's area, in the input's pixels."""
    is_unmatched: NDArray[np.bool_]
    unmeasured: int
    """The objects that are left out, because their images could not be read."""


def fit_anchors(data: Dataset, size: int) -> Fit:
    """Each image is placed as `RetinaNet(size)` places it without augmentation."""
    table = contents_of(data).objects
    sizes = _sizes(data)[table.groups()]
    is_kept = ~table.is_crowd & (sizes[:, 0] > 0)
    boxes = table.in_pixels(slice(None), lambda: sizes)[0][is_kept][:, [1, 0, 3, 2]]
    sizes = sizes[is_kept]
    resized = np.rint(sizes * (size / sizes.max(axis=1, keepdims=True))).clip(min=1)
    boxes = (boxes * np.tile(resized / sizes, 2)).clip(0, np.tile(resized, 2))
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    is_unmatched = best_ious(anchor_grid(Anchors(), (size, size)), boxes) < THRESHOLD
    unmeasured = int(np.count_nonzero(~table.is_crowd & ~is_kept))
    return Fit(table.labels[is_kept], sides, is_unmatched, unmeasured)


def best_ious(grid: AnchorGrid, boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """[n]: the best IoU of each (y0, x0, y1, x1) with any anchor.

    Among anchors of one shape, the one whose centre is nearest to the box's overlaps it most.
    """
    low, high = np.ascontiguousarray(boxes.T).reshape(2, 2, -1)
    areas, best = (high - low).prod(axis=0), np.zeros(len(boxes))
    for (rows, columns, stride), shapes in zip(grid.cells.tolist(), grid.half_sizes, strict=True):
        cells = ((low + high) / 2 // stride).clip(0, [[rows - 1], [columns - 1]])
        centres = (cells + 0.5) * stride
        before, after = centres - low, high - centres
        for half in shapes[:, :, None]:
            common = (np.minimum(before, half) + np.minimum(after, half)).clip(min=0).prod(axis=0)
            np.maximum(best, common / (areas + 4 * half.prod() - common), out=best)
    return best


def _sizes(data: Dataset) -> NDArray[np.int64]:
    """As `Dataset.sizes`, with -1 for an image that cannot be read."""

    def measure(item: int) -> tuple[int, int]:
        with suppress(DataError):
            return contents_of(data).images.measure(item)
        return -1, -1

    sizes = contents_of(data).sizes.copy()
    if unknown := np.flatnonzero(sizes[:, 0] < 0).tolist():
        sizes[unknown] = list(read_each(measure, unknown, data, "Measuring the images"))
    return sizes
