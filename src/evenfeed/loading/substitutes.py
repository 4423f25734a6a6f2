"""The items that stand in for one that cannot be read."""

from collections.abc import Iterator

import numpy as np

from evenfeed.core import keys
from evenfeed.labels.labels import Labels, count_table_of


class Substitutes:
    """Offers the items of the failed one's rarest class first, so that the balance holds."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self.failure_limit = max(10, len(labels) // 20)

    def for_item(self, item: int, item_key: int) -> Iterator[int]:
        """Every other item once, in an order that depends on the key alone."""
        labels, key = self._labels, keys.derive(item_key, keys.Purpose.SUBSTITUTE)
        table = count_table_of(labels)
        classes = table.labels_of(item)
        same_class = np.array([item])
        if len(classes):
            same_class = table.items_with(classes[labels.item_counts[classes].argmin()])
        shuffled = same_class[keys.permutation(key, len(same_class))]
        yield from map(int, shuffled[shuffled != item])
        shuffled = keys.permutation(keys.derive(key, 1), len(labels))
        yield from map(int, shuffled[~np.isin(shuffled, same_class)])
