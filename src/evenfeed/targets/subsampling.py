"""The random choices among anchors and objects that two-stage models train on."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.targets.matching import BACKGROUND

Indices = NDArray[np.int64]
Corner = tuple[float, float]


def sample_anchors(
    matches: NDArray[np.int32], total: int, positive_share: float, key: int
) -> tuple[Indices, Indices]:
    """Up to that share of `total` positive anchors, and background for the rest, each uniformly."""
    positives = np.flatnonzero(matches >= 0)
    quota = int(float32(positive_share) * float32(total))
    if len(positives) > quota:
        positives = positives[keys.permutation(keys.derive(key, 0), len(positives))[:quota]]
    wanted = total - len(positives)

    # Nearly all anchors are background, so a few blind draws usually find enough of them.
    draws = keys.random_bits(keys.derive(key, 1), min(2 * wanted, len(matches)))
    tried = (draws % np.uint64(len(matches))).astype(np.int64)
    tried = tried[matches[tried] == BACKGROUND]
    found = tried[np.sort(np.unique(tried, return_index=True)[1])]
    if len(found) < wanted:
        found = np.flatnonzero(matches == BACKGROUND)
        found = found[keys.permutation(keys.derive(key, 2), len(found))]
    return positives, found[:wanted]


def sample_objects(count: int, slots: int, key: int) -> Indices:
    """An object for each slot: distinct if there are enough, else all of them, evenly repeated."""
    return keys.permutation(key, max(count, slots))[:slots] % count


def jitter_boxes(
    boxes: NDArray[float32], deviation: float, limit: Corner, key: int
) -> NDArray[float32]:
    """Shift the centres by normal draws times the size, and scale the sizes by exp of others."""
    noise = (keys.normal(key, boxes.size).reshape(2, -1, 2) * deviation).astype(float32)
    sizes = boxes[:, 2:] - boxes[:, :2]
    growth = np.exp(noise[1].astype(np.float64)).astype(float32)
    return _boxes_at(_centres(boxes) + noise[0] * sizes, sizes * growth, limit)


def scale_boxes(boxes: NDArray[float32], factor: float, limit: Corner) -> NDArray[float32]:
    return _boxes_at(_centres(boxes), (boxes[:, 2:] - boxes[:, :2]) * float32(factor), limit)


def _centres(boxes: NDArray[float32]) -> NDArray[float32]:
    return (boxes[:, :2] + boxes[:, 2:]) / float32(2)


def _boxes_at(
    centres: NDArray[float32], sizes: NDArray[float32], limit: Corner
) -> NDArray[float32]:
    halves = sizes / float32(2)
    corners = np.concatenate([centres - halves, centres + halves], axis=1)
    return np.minimum(np.maximum(corners, 0), np.array(limit * 2, float32))
