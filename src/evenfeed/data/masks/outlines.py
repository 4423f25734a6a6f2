"""A mask as one polygon, for formats that hold nothing else."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.shapes import Polygons, Shape, cut_polygon, draw, draw_all
from evenfeed.images.decoding import Size

Ring = NDArray[np.float64]
"""[points, 2] of (x, y) in pixels."""


def rings_of(shape: Shape, size: Size, name: str) -> list[Ring]:
    """The outline of each part of a mask and of each hole. No two cross."""
    if isinstance(shape, Polygons) and not _parts_overlap(shape, size, name):
        return shape.rings()
    patch = draw(shape, size, name)
    return trace(patch) if patch.pixels.size else []


def _parts_overlap(shape: Polygons, size: Size, name: str) -> bool:
    """Within one polygon, what two parts share would be a hole."""
    if len(shape.ends) <= 2:
        return False
    shapes = [shape, *(Polygons.of([part]) for part in shape.parts())]
    drawn = draw_all(shapes, size, [name] * len(shapes))
    union, *parts = (np.count_nonzero(patch.pixels) for patch in drawn)
    return bool(sum(parts) > union)


def trace(patch: Patch) -> list[Ring]:
    """The corners of the borders between the pixels, so that drawing them gives the same mask.

    Along each line of the grid, the first corner is joined to the second, the third to the fourth,
    and so on. A point where two pixels touch only diagonally is two corners. A hole runs
    the other way round, so that it is one under either rule of filling.
    """
    padded = np.pad(patch.pixels != 0, 1)
    a, b, c, d = padded[:-1, :-1], padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]
    counts = (a ^ b ^ c ^ d).view(np.uint8) + 2 * ((a == d) & (b == c) & (a != b)).view(np.uint8)
    ys, xs = (axis.repeat(counts[counts > 0]) for axis in counts.nonzero())
    by_column = np.lexsort((ys, xs))
    above_or_below = np.empty_like(by_column)
    above_or_below[by_column] = by_column.reshape(-1, 2)[:, ::-1].ravel()

    corners = np.stack([xs + patch.left, ys + patch.top], axis=1)
    following = above_or_below.tolist()
    rings, is_done = [], [False] * (len(xs) // 2)
    for edge in range(len(is_done)):
        ring, corner = list[int](), 2 * edge
        while not is_done[corner // 2]:
            is_done[corner // 2] = True
            ring += corner, corner ^ 1
            corner = following[corner ^ 1]
        if ring:
            # A ring starts with its topmost edge, below which lies a part or a hole.
            is_hole = not d[ys[ring[0]], xs[ring[0]]]
            rings.append(corners[ring[::-1] if is_hole else ring].astype(np.float64))
    return rings


def within_image(rings: list[Ring], size: Size) -> list[Ring]:
    """What is left of them inside the image. A ring without any extent there is left out."""
    cut = (cut_polygon(ring, size, 0) for ring in rings)
    return [ring for ring in cut if len(ring) >= 3 and (ring.min(axis=0) < ring.max(axis=0)).all()]


def joined(rings: list[Ring]) -> Ring:
    """One polygon, in which a line of no width leads from the largest ring to each other and back.

    Each line starts at the nearest corner, so that it is short.
    """
    if len(rings) == 1:
        return rings[0]
    from scipy.spatial import KDTree

    main, *others = sorted(rings, key=lambda ring: -np.ptp(ring, axis=0).prod())
    tree, detours = KDTree(main), []
    for ring in others:
        distances, nearest = map(np.asarray, tree.query(ring))
        start = int(distances.argmin())
        detours.append((int(nearest[start]), np.concatenate([ring[start:], ring[: start + 1]])))
    pieces, done = list[Ring](), 0
    for corner, detour in sorted(detours, key=lambda each: each[0]):
        pieces += main[done : corner + 1], detour
        done = corner
    return np.concatenate([*pieces, main[done:]])
