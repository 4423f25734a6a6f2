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
from evenfeed.data.masks.pieces import Floats, Rings, union

Ints = NDArray[np.int64]

MARGIN = 1
"""A detection that ends within so many pixels of a tile's side may go on beyond it."""
_SAME, _ALIKE, _LINED_UP = 0.95, 0.5, 0.1
_ROUNDING = 1e-7
_QUERIES_AT_ONCE = 2048


@dataclass
class Detections:
    """Those of one image, in its pixels.

    Attributes:
        windows: [n, 4], the tile of each.
        extents: [n, 4], the box around what each covers of its tile.
        patches: Their masks, if they have them.
        corners: [n, 4, 2], their oriented boxes, if they have those and no masks.
        has_outlines: False for mere keypoints, which do not show where an object is cut.
    """

    tiles: Ints
    classes: Ints
    scores: Floats
    windows: Ints
    extents: Floats
    patches: list[Patch]
    corners: Floats | None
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

    windows, extents, ious = (
        found.windows[pairs],
        found.extents[pairs],
        common / (sum(own) - common),
    )
    goes_on = (windows[::-1] - windows) * (-1, -1, 1, 1) > 0
    is_cut = ((abs(extents - windows) <= MARGIN) & goes_on).any(axis=2) | (not found.has_outlines)
    is_shifted = windows[0, :, :2] != windows[1, :, :2]

    # The box around a piece of a slanted object is wider than its part of the shared pixels. So a
    # cut one only has to lie mostly within the other. Two cut ones only have to reach equally far
    # in the direction in which their tiles are shifted.
    parts = within(extents, within(windows[0], windows[1]))
    gaps = (abs(parts[0] - parts[1]).reshape(-1, 2, 2).sum(axis=1) - MARGIN) * is_shifted
    misfits = (gaps.clip(0) / (parts[..., 2:] - parts[..., :2]).max(axis=0).clip(1)).max(axis=1)
    is_inner = is_cut.any(axis=0) & (common >= _ALIKE * np.minimum(*own))
    are_pieces, is_same = is_cut.all(axis=0), ious >= _SAME
    is_match = (ious >= _ALIKE) | is_inner | (are_pieces & (misfits <= _ALIKE))
    has_shapes = bool(found.patches) or found.corners is not None
    is_fair = is_same | ((ious >= _ALIKE) & (has_shapes | ~are_pieces))

    ious, scores = ious.round(6), found.scores[pairs].min(axis=0)
    ranks = (
        ~is_same,
        # Tiles that share only a corner have little to compare.
        ~is_same & is_shifted.all(axis=1),
        ~is_same & (misfits > _LINED_UP),
        ~is_fair,
        # The best scores pair off, or else each would take a duplicate of the other.
        -np.where(is_fair, scores, scores.round(1)) * ~is_same,
        -ious * is_fair,
        # One that has no other choice goes first.
        _choices(pairs, found.tiles, np.where(is_same, ious, is_match / 2)),
        -ious,
        -common,
    )
    order = np.lexsort(ranks[::-1])
    return pairs[:, order[is_match[order]]].T


def _choices(pairs: Ints, tiles: Ints, grades: Floats) -> Ints:
    """How many matches of its grade, from 0 to 1, either side of a pair has in the other's tile."""
    keys = pairs + 1j * (tiles[pairs[::-1]] + grades / 2)
    _, places, counts = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    return np.asarray(counts[places].reshape(2, -1).min(axis=0))


def _near_pairs(found: Detections) -> Ints:
    """[2, n], with all pairs of a class, from two tiles, whose extents meet."""
    from scipy.spatial import KDTree

    low, high = np.hsplit(found.extents, 2)
    reach = (high - low).max(axis=1) + 2 * MARGIN
    places = np.column_stack([(low + high) / 2, found.classes * 2 * reach.max()])
    tree, ranks, pairs = KDTree(places), reach.argsort(kind="stable").argsort(), []
    for rows in np.array_split(np.arange(len(places)), len(places) // _QUERIES_AT_ONCE + 1):
        near = tree.query_ball_point(places[rows], reach[rows], p=np.inf, return_sorted=False)
        a, b = rows.repeat([*map(len, near)]), np.fromiter(chain(*near), np.int64)
        # Only the larger of the two is sure to find the other.
        a, b = np.stack([a, b])[:, (ranks[a] > ranks[b]) & (found.tiles[a] != found.tiles[b])]
        gaps = np.maximum(low[a] - high[b], low[b] - high[a])
        pairs.append(np.stack([a, b])[:, (gaps <= 2 * MARGIN).all(axis=1)])
    return np.hstack(pairs)


def _shared_areas(found: Detections, pairs: Ints) -> Floats:
    """[3, n]: what the first, the second and both cover of the pixels that their tiles share.

    Tiles that only meet share none, and so lengths along their seam take the place of areas.
    """
    windows = found.windows[pairs]
    low, high = windows[..., :2].max(axis=0), windows[..., 2:].min(axis=0)
    is_seam = high - low < MARGIN
    shared = np.hstack([low - MARGIN * is_seam, high + MARGIN * is_seam])
    parts = within(found.extents[pairs], shared)
    if found.corners is not None:
        rings = [*map(Rings.within, map(Rings.of, found.corners[pairs]), parts)]
        parts = within(np.stack([*map(Rings.bounds, rings, parts)]), parts)
    parts = np.concatenate([parts, [within(parts[0], parts[1])]])
    sides = (parts[..., 2:] - parts[..., :2]).clip(0)
    sides[2] = np.where(is_seam, sides[:2].min(axis=0), sides[2])
    areas = np.where(is_seam, sides > 0, sides).prod(axis=2) * ~is_seam.all(axis=1)
    if found.corners is not None:
        rings.append(rings[0].within_convex(found.corners[pairs[1]]))
        exact = np.array([each.areas() for each in rings])
        exact[2] = exact.min(axis=0) * (exact[2] > _ROUNDING)
        return np.where(is_seam.any(axis=1), areas, exact)
    for n in np.flatnonzero(areas[2]).tolist() if found.patches else ():
        window = [*parts[:2, n, :2].min(axis=0), *parts[:2, n, 2:].max(axis=0)]
        axes = tuple(np.flatnonzero(is_seam[n, ::-1]).tolist())
        a, b = (union([found.patches[k]], window).pixels.any(axis=axes) for k in pairs[:, n])
        if a.any() or b.any():
            areas[:, n] = [*map(np.count_nonzero, (a, b, a & b))]
    return np.asarray(areas, np.float64)
