"""Equally many items of each class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError
from evenfeed.labels.labels import Labels, count_table_of


def balanced_indices(labels: Any, seed: int = 0) -> NDArray[np.int64]:
    """int64 item indices, in random order, with every class cut at random to the smallest's size.

    `labels` is anything that `Labels` takes, with at most one class per item. Items without a
    class, and classes without items, are left out. Equal seeds give equal indices.
    """
    labels, key = Labels(labels), keys.derive(checks.seed(seed), keys.Purpose.UNDERSAMPLING)
    table = count_table_of(labels)
    for item in np.flatnonzero(table.classes_per_item() > 1)[:1]:
        classes = [table.classes[label] for label in table.labels_of(item)]
        raise ArgumentError(
            f"labels must have one class per item, but item {item} has {checks.show(classes)}. "
            "For one class against the rest, use ef.Pool."
        )
    sizes = labels.item_counts[labels.item_counts > 0]
    cells = draw_evenly(table.labels, int(sizes.min(initial=len(labels))), key)
    chosen = table.cell_items()[cells].astype(np.int64)
    return chosen[keys.permutation(keys.derive(key, 1), len(chosen))]


def draw_evenly(labels: NDArray[Any], each: int, key: int) -> NDArray[np.int64]:
    """Draw `each` random positions of every label that occurs. None may have fewer than that."""
    order = keys.permutation(key, len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    sizes = np.bincount(labels)
    starts = (np.cumsum(sizes) - sizes)[sizes > 0]
    return order[(starts[:, None] + np.arange(each)).ravel()]
