"""The item-by-class count table that strategies read."""

import hashlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset, check_dataset
from evenfeed.data.objects import read_only
from evenfeed.data.packed import offsets_from

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Labels:
    """How many objects of each class each item has. Crowds do not count, and no image is read.

    Args:
        x: A Dataset, or Labels.
        ignore: The name of a class whose objects do not count.

    Attributes:
        classes: The class names, used or not.
        item_counts: int64 [classes], the items that have the class.
        instance_counts: int64 [classes], its objects.
    """

    def __init__(self, x: "Dataset | Labels", ignore: str | None = None) -> None:
        if isinstance(x, Labels):
            items = np.repeat(x._entry_items(), x._entry_counts)
            labels = np.repeat(x._entry_labels, x._entry_counts)
        else:
            table = check_dataset("labels", x)._contents.objects
            items, labels = table.items()[~table.is_crowd], table.labels[~table.is_crowd]
        self.classes: tuple[str, ...] = x.classes
        if ignore is not None:
            if not isinstance(ignore, str) or ignore not in self.classes:
                raise ArgumentError(
                    f"ignore must be one of the classes {checks.show(self.classes)}, "
                    f"got {checks.show(ignore)}."
                )
            counted = np.array([name != ignore for name in self.classes])[labels]
            items, labels = items[counted], labels[counted]

        # The table is kept as bare CSR arrays, so that strategies need not import SciPy.
        width = max(len(self.classes), 1)
        cells, counts = np.unique(items * width + labels, return_counts=True)
        self._offsets = read_only(offsets_from(np.bincount(cells // width, minlength=len(x))))
        self._entry_labels: NDArray[np.int64] = read_only(cells % width)
        self._entry_counts: NDArray[np.int64] = read_only(counts)
        self.item_counts = read_only(np.bincount(self._entry_labels, minlength=len(self.classes)))
        self.instance_counts = read_only(np.bincount(labels, minlength=len(self.classes)))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __repr__(self) -> str:
        used = np.count_nonzero(self.item_counts)
        return f"<Labels: {len(self):,} items, {used:,} of {len(self.classes):,} classes used>"

    @cached_property
    def counts(self) -> "csr_array[Any, Any]":
        """SciPy CSR [items, classes]: the objects of each class in each item."""
        from scipy.sparse import csr_array

        arrays = (self._entry_counts, self._entry_labels, self._offsets)
        return csr_array(arrays, shape=(len(self), len(self.classes)), copy=True)

    @cached_property
    def _fingerprint(self) -> str:
        digest = hashlib.sha256()
        for column in (self._offsets, self._entry_labels, self._entry_counts):
            digest.update(column.astype("<i8", copy=False).tobytes())
        return digest.hexdigest()[:16]

    def _entry_items(self) -> NDArray[np.int64]:
        """The item of each nonzero cell."""
        return np.repeat(np.arange(len(self)), np.diff(self._offsets))

    def _classes_of(self, item: int) -> NDArray[np.int64]:
        return self._entry_labels[self._offsets[item] : self._offsets[item + 1]]

    def _items_with(self, label: int) -> NDArray[np.int64]:
        cells = np.flatnonzero(self._entry_labels == label)
        return np.searchsorted(self._offsets, cells, side="right") - 1
