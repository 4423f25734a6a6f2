"""Grouping thumbnails that show the same picture, however it is mirrored or turned by quarters.

1. Each thumbnail gets hashes that no mirror or turn changes, and that alike pictures mostly share.
2. Sorting by each hash brings alike pictures together, so only neighbours are compared.
3. Their pixels decide, in each of the eight orientations.
4. The closest pairs are joined first, and no group grows wider than a limit.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct

from evenfeed.core import keys
from evenfeed.images.thumbnails import SIDE

Thumbnails = NDArray[np.uint8]
Items = NDArray[np.int64]

_HASHES = 12
_NEIGHBOURS = 4
_FREQUENCIES = 8
# The share of bits in which two hashes may differ: one hash alone, and all of them together.
_LOOSELY_ALIKE, _ALIKE = 0.25, 0.17
_CHUNK = 2**12

# These are grey levels. A picture's contrast is the standard deviation of its thumbnail.
_BLANK_CONTRAST = 3
_NOISE = 1.5
_LARGEST_LOCAL_CHANGE = 24
# Copies of photos differ by about 0.02 of their contrast, and different photos by 0.5 or more.
_SHARE_OF_CONTRAST, _LARGEST_SHARE = 0.08, 0.3
_GROUP_RADIUS = 1.5
"""How far a member may be from the middle of its group, where 1 is the limit for a pair."""

_FEATURES = _FREQUENCIES**2 - 1
_PLANES = keys.normal(0, _FEATURES * 64 * _HASHES).astype(np.float32).reshape(_FEATURES, -1)
_CELLS = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
_ORIENTATIONS = np.array([np.rot90(c, n).ravel() for c in (_CELLS, _CELLS.T) for n in range(4)])


def group_similar(thumbnails: Thumbnails) -> Items:
    """For uint8 [n, SIDE, SIDE], the number of one member of each one's group. Blanks stay alone.

    It takes n log n time. A pair that is barely alike may be missed.
    """
    flat = thumbnails.reshape(len(thumbnails), SIDE * SIDE)
    contrast = np.empty(len(flat), np.float32)
    hashes = np.empty((len(flat), _HASHES), np.uint64)
    for rows in _chunks(len(flat)):
        contrast[rows] = flat[rows].std(axis=1, dtype=np.float32)
        hashes[rows] = _hashes(thumbnails[rows])
    first, second = _candidates(hashes, np.flatnonzero(contrast >= _BLANK_CONTRAST))
    distances = np.empty(len(first), np.float32)
    for rows in _chunks(len(first)):
        distances[rows] = _distances(flat, contrast, first[rows], second[rows])
    order = np.argsort(distances, kind="stable")[: np.count_nonzero(distances <= 1)]
    return _join(flat, contrast, first[order], second[order])


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


def _hashes(thumbnails: Thumbnails) -> NDArray[np.uint64]:
    """[n, _HASHES]. Each bit is the side of a fixed random plane on which the features lie.

    A mirror changes only the signs of a cosine transform, and a quarter turn also swaps its axes.
    So the features are the sums and differences of the magnitudes that would swap.
    """
    basis = dct(np.eye(SIDE, dtype=np.float32), axis=0, norm="ortho")[:_FREQUENCIES]
    steps = np.arange(_FREQUENCIES, dtype=np.float32)
    # Photos are weaker at higher frequencies, and the weights make up for that.
    strengths = np.abs(basis @ thumbnails @ basis.T) * np.hypot(steps[:, None], steps) ** 1.5
    rows, columns = np.triu_indices(_FREQUENCIES, 1)
    above, below = strengths[:, rows, columns], strengths[:, columns, rows]
    parts = above + below, np.abs(above - below), strengths.diagonal(0, 1, 2)[:, 1:]
    features = np.hstack([part - part.mean(axis=1, keepdims=True) for part in parts])
    return np.packbits(features @ _PLANES > 0, axis=1).view(">u8").astype(np.uint64)


def _candidates(hashes: NDArray[np.uint64], items: Items) -> tuple[Items, Items]:
    """The pairs of `items` that are neighbours by some hash and alike by all, each pair once."""
    codes = []
    for column in hashes.T:
        order = items[np.argsort(column[items], kind="stable")]
        ranked = column[order]
        for gap in range(1, _NEIGHBOURS + 1):
            changes = np.bitwise_count(ranked[:-gap] ^ ranked[gap:])
            near = np.flatnonzero(changes <= 64 * _LOOSELY_ALIKE)
            first, second = np.sort([order[near], order[near + gap]], axis=0)
            changes = np.bitwise_count(hashes[first] ^ hashes[second]).sum(axis=1)
            codes.append((first * len(hashes) + second)[changes <= 64 * _HASHES * _ALIKE])
    return np.divmod(np.unique(np.concatenate(codes)), max(len(hashes), 1))


def _distances(
    flat: Thumbnails, contrasts: NDArray[Any], first: Items, second: Items
) -> NDArray[np.float32]:
    """Of each pair in its best orientation, scaled so that copies are within 1."""
    own = flat[first].astype(np.float32)
    others = flat[second][:, _ORIENTATIONS]
    best = np.einsum("np,nop->no", own, others).argmax(axis=1)
    changes = np.abs(own - others[np.arange(len(own)), best])
    contrast = np.minimum(contrasts[first], contrasts[second])
    allowed = np.minimum(_NOISE + _SHARE_OF_CONTRAST * contrast, _LARGEST_SHARE * contrast)
    overall = np.sqrt(np.square(changes).mean(axis=1)) / allowed
    # One scene with another object in it changes little overall, and much in one place.
    return np.maximum(overall, changes.max(axis=1) / _LARGEST_LOCAL_CHANGE)


def _join(flat: Thumbnails, contrast: NDArray[Any], first: Items, second: Items) -> Items:
    """Join the pairs in their order, unless a group would get too wide, as in a slow drift."""
    middle = np.arange(len(flat))
    degrees = np.bincount(np.append(first, second), minlength=len(flat))
    is_alone = (degrees[first] == 1) & (degrees[second] == 1)
    middle[second[is_alone]] = first[is_alone]

    members: dict[int, list[int]] = {}
    radius: dict[int, float] = {}
    refused: set[tuple[int, int]] = set()
    for pair in zip(first[~is_alone].data, second[~is_alone].data, strict=True):
        kept, other = sorted(map(middle.item, pair), key=lambda n: (-len(members.get(n, [n])), n))
        if kept == other or (kept, other) in refused:
            continue
        between = _distances(flat, contrast, np.array([kept]), np.array([other])).item()
        if (reach := between + radius.get(other, 0)) > _GROUP_RADIUS:
            refused.add((kept, other))
            continue
        moved = members.pop(other, [other])
        middle[moved] = kept
        members.setdefault(kept, [kept]).extend(moved)
        radius[kept] = max(radius.get(kept, 0), reach)
    return middle
