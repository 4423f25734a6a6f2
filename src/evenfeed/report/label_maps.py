"""What the report looks for inside label maps."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.checks import MAX_PIXELS
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Culprit, Problem
from evenfeed.images.maps import solid_pixels

_RARE = 0.005
_SOLID = 3


def stray_classes(contents: Contents) -> list[Problem]:
    """Classes that nowhere make a region, as when a map was resized with smoothing.

    Each rare class is judged in the map that has the most of it.
    """
    maps, problems = contents.label_maps, []
    if maps is None:
        return []
    offsets, labels, pixels = maps.counts.merged()
    if len(np.unique(labels)) <= 2:  # Smoothing lies between two classes. A thin second is a crack.
        return []
    order = np.lexsort((-pixels, labels))
    for row in order[np.unique(labels[order], return_index=True)[1]].tolist():
        item, label = int(offsets.searchsorted(row, "right")) - 1, labels[row]
        area = contents.sizes[item].prod()
        is_rare = area <= MAX_PIXELS and pixels[row] < max(_RARE * area, _SOLID**2)
        if is_rare and not solid_pixels(mask := maps.read(item) == label).any():
            message = (
                f"occurs only as stray pixels, {pixels[labels == label].sum():,} in all, which "
                "strategies would take for a rare class. Drop the class, or make the maps again "
                "without smoothing."
            )
            where = f"class {contents.classes[label]!r}"
            box = region_box(mask, _SOLID**2)
            culprit = Culprit(contents.name(item), contents.classes[label], box)
            problems.append(Problem("stray_pixels", maps.name(item), where, message, culprit))
    return problems


def region_box(mask: NDArray[np.bool_], side: int) -> list[float]:
    """(x0, y0, x1, y1) around the mask's pixels near the cell of `side` that has the most."""
    ys, xs = mask.nonzero()
    cells = ys // side * (mask.shape[1] // side + 1) + xs // side
    first = (cells == np.bincount(cells).argmax()).argmax()
    near = (abs(ys // side - ys[first] // side) <= 1) & (abs(xs // side - xs[first] // side) <= 1)
    return [xs[near].min(), ys[near].min(), xs[near].max() + 1, ys[near].max() + 1]
