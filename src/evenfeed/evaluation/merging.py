"""Which detections on the tiles of one image are the same object.

Two tiles' detections are compared only within the pixels that both tiles have. There the pieces of
one object are alike, however little of it either shows, and its neighbours are not. Suppression by
the IoU of whole boxes would keep the pieces, or else lose the neighbours.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.pieces import Floats, union

Ints = NDArray[np.int64]

MARGIN = 1
"""A detection that ends within so many pixels of a tile's side may go on beyond it."""
_SAME, _ALIKE = 0.95, 0.5


@dataclass
class Detections:
    """Those of one image, in its pixels.

    Attributes:
        windows: [n, 4], the tile of each.
        extents: [n, 4], the box around what each covers of its tile.
        patches: Their masks or drawn oriented boxes. It is empty if they have neither.
        has_outlines: False for mere keypoints, which do not show where an object is cut.
    """

    tiles: Ints
    classes: Ints
    scores: Floats
    windows: Ints
    extents: Floats
    patches: list[Patch]
    has_outlines: bool


def objects_among(found: Detections) -> Ints:
    """For each detection, the number of one that stands for its object.

    An object has at most one detection in a tile, so neighbours that a tile told apart stay apart.
    """
    owners, tiles = np.arange(len(found.tiles)), found.tiles.tolist()
    groups: dict[int, dict[int, int]] = {}
    for a, b in _matches(found).tolist():
        smaller, larger = sorted((groups.get(n) or {tiles[n]: n} for n in (a, b)), key=len)
        if larger.keys().isdisjoint(smaller):
            larger |= smaller
            groups.update(dict.fromkeys([a, b, *smaller.values()], larger))
    owners[[*groups]] = [next(iter(group.values())) for group in groups.values()]
    return owners


def within(boxes: Floats, windows: NDArray[Any]) -> Floats:
    """Boxes [..., 4], each cut to its window."""
    return np.minimum(np.maximum(boxes, windows[..., [0, 1, 0, 1]]), windows[..., [2, 3, 2, 3]])


def _matches(found: Detections) -> Ints:
    """[n, 2], the pairs that may be one object, with the surest first."""
    pairs = _near_pairs(found)
    areas = _shared_areas(found, pairs)
    meeting = np.flatnonzero(areas[2])
    pairs, (*own, common) = pairs[:, meeting], areas[:, meeting]

    # The box around a piece of a slanted object is taller than its part of the shared pixels. So
    # less is asked for each of the two that runs out of its tile, and on into the other.
    windows = found.windows[pairs]
    reaches_side = abs(found.extents[pairs] - windows) <= MARGIN
    goes_on = (windows[::-1] - windows) * (-1, -1, 1, 1) > 0
    is_cut = (reaches_side & goes_on).any(axis=2) | (not found.has_outlines)
    ious = common / (own[0] + own[1] - common)
    is_piece = is_cut.all(axis=0) | (is_cut.any(axis=0) & (common >= _ALIKE * np.minimum(*own)))
    # Among fair matches the best scores pair off, or else each would take a duplicate of the other.
    tiers = (ious >= _ALIKE).astype(int) + (ious >= _SAME)
    order = np.lexsort((-ious, -found.scores[pairs].min(axis=0) * (tiers == 1), -tiers))
    return pairs[:, order[((tiers > 0) | is_piece)[order]]].T


def _near_pairs(found: Detections) -> Ints:
    """[2, n], with all pairs of a class, from two tiles, whose extents meet."""
    from scipy.spatial import KDTree

    low, high = np.hsplit(found.extents, 2)
    reach = (high - low).max(axis=1) + 2 * MARGIN
    places = np.column_stack([(low + high) / 2, found.classes * 2 * reach.max()])
    near = KDTree(places).query_ball_point(places, reach, p=np.inf, return_sorted=False)
    a, b = np.arange(len(near)).repeat([*map(len, near)]), np.fromiter(chain(*near), np.int64)
    # Only the larger of the two is sure to find the other.
    ranks = reach.argsort(kind="stable").argsort()
    return np.stack([a, b])[:, (ranks[a] > ranks[b]) & (found.tiles[a] != found.tiles[b])]


def _shared_areas(found: Detections, pairs: Ints) -> Floats:
    """[3, n]: what the first, the second and both cover of the pixels that their tiles share.

    Tiles that only meet share none, and so lengths along their seam take the place of areas.
    """
    windows = found.windows[pairs]
    low, high = windows[..., :2].max(axis=0), windows[..., 2:].min(axis=0)
    is_seam = high - low < MARGIN
    parts = within(
        found.extents[pairs], np.hstack([low - MARGIN * is_seam, high + MARGIN * is_seam])
    )
    parts = np.concatenate([parts, [within(parts[0], parts[1])]])
    sides = parts[..., 2:] - parts[..., :2]
    sides[2] = np.where(is_seam, sides[:2].min(axis=0), sides[2])
    areas = np.where(is_seam, sides > 0, sides).prod(axis=2) * ~is_seam.all(axis=1)
    for n in np.flatnonzero(areas[2]).tolist() if found.patches else ():
        window = [*parts[:2, n, :2].min(axis=0), *parts[:2, n, 2:].max(axis=0)]
        axes = tuple(np.flatnonzero(is_seam[n, ::-1]))
        a, b = (union([found.patches[k]], window).pixels.any(axis=axes) for k in pairs[:, n])
        if a.any() or b.any():
            areas[:, n] = [*map(np.count_nonzero, (a, b, a & b))]
    return np.asarray(areas, np.float64)
