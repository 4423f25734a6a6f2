"""Maps whose values are not simply classes: soft edges, instances, or a 255 that is no void."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.data.label_maps.coding import VOC_VOID, VOID, WHITE, Classes
from evenfeed.data.label_maps.scan import Scan
from evenfeed.data.label_maps.store import map_name
from evenfeed.display import wording
from evenfeed.images.maps import NO_CODE, solid_colours, values_of
from evenfeed.images.stores import ImageStore

_MAX_CLASSES_IN_A_MAP = 64
_WIDE_STEP = 8
_REGION_SHARE = 0.05
_NAME_BOTH = "name both values of binary maps, as in classes={'background': 0, 'object': 255}"


def are_black_and_white(found: Scan, files: ImageStore) -> bool:
    """Whether the maps have only 0 and 255, apart from soft edges and stray values.

    A grey is more than that if it covers a good part of a map's foreground, in a solid region.
    """
    greys, pixels = values_of(found.cells[:, 1]), found.cells[:, 2]
    if NO_CODE in greys or not len(greys):
        return False
    foreground = np.add.reduceat(pixels * (greys > 0), found.offsets[:-1])[found.items]
    is_large = (greys > 0) & (greys < WHITE - _WIDE_STEP) & (pixels > _REGION_SHARE * foreground)
    row = (pixels * is_large).argmax()
    if not is_large[row]:
        return True
    return found.cells[row, 1] not in solid_colours(files, int(found.items[row]))


def are_smoothed(found: Scan, files: ImageStore) -> bool:
    """Whether the map with the most values has many, of which most make no region."""
    counts = np.diff(found.offsets)
    item, count = int(counts.argmax()), int(counts.max())
    return count > 2 * _WIDE_STEP and 4 * len(solid_colours(files, item)) < count


def look_like_ids(found: Scan, values: NDArray[np.int64]) -> bool:
    """Objects may be many, and are numbered from 1 in each map. Classes are neither."""
    starts, is_counted = found.offsets[:-1], (values > 0) & (values != WHITE)
    numbers = np.add.reduceat(is_counted, starts)
    largest = np.maximum.reduceat(values * is_counted, starts)
    are_numbered = (numbers == largest).all() and len(np.unique(largest)) > 3 and largest.max() > 7
    return bool(are_numbered or np.diff(found.offsets).max() > _MAX_CLASSES_IN_A_MAP)


def refuse_other_numbers(found: Scan, classes: Classes, files: ImageStore) -> None:
    """For unnamed classes."""
    counts = np.diff(found.offsets)
    name, count = map_name(files, int(counts.argmax())), counts.max()
    if are_smoothed(found, files):
        raise DataError(
            f"{name} has {count:,} different values, of which most make no region, as at "
            f"smoothed edges. Resize the maps by nearest neighbour, or {_NAME_BOTH}. If it is a "
            "photo in a folder of its class, pass format='folder'."
        )
    # An optimiser numbers each file's palette from 0, so there only the colours mean anything.
    values = values_of(found.cells[:, 1]) if classes.coding.is_by_colour else found.cells[:, 0]
    if look_like_ids(found, values):
        raise DataError(
            f"{name} has {count:,} different values, which may be the ids of instances or "
            "classes. If they are classes, name them all with classes=. If they are objects of one "
            "class, in grey or palette files, name that, as in classes=['cell']."
        )


def refuse_doubtful_void(
    found: Scan, classes: Classes, files: ImageStore, remedy: str, *, is_soft: bool, is_named: bool
) -> None:
    """For maps where nothing says that 255 is void. `remedy` tells how to say so.

    It is more likely a class where the maps are otherwise black, or where other maps spell it as 1.
    Among unnamed values, so it is where it outweighs all but the background, or where they were
    spread out to be seen.
    """
    values, colours, pixels = found.cells.T
    greys = np.where(classes.coding.is_by_colour, values_of(colours), values)
    is_white = (greys == WHITE) & (classes.coding.labels_of(values, colours) == VOID)
    if not is_white.any() or VOC_VOID in colours:
        return
    listed, white = np.unique(greys).tolist(), pixels[is_white].sum()
    is_spread = len(listed) > 2 and np.diff(listed).min() > _WIDE_STEP and listed[-2] > WHITE / 8
    is_mixed = listed == [0, 1, WHITE] and np.bincount(found.items, greys > 0).max() == 1
    is_heavy = white > pixels[(greys > 0) & ~is_white].sum()
    if is_soft or is_mixed or (not is_named and (is_spread or is_heavy)):
        raise DataError(
            f"{map_name(files, int(found.items[is_white.argmax()]))}: the maps have the values "
            f"{wording.some(listed, 8)}, so their {white:,} pixels of 255 may be a class or void. "
            f"For soft edges or stray values, {_NAME_BOTH}. {remedy}"
        )
