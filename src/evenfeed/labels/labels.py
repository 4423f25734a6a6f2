"""The item-by-class count table that strategies read."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.hashing import digest
from evenfeed.data.objects import ReadOnlyColumns, read_only
from evenfeed.display import markup
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.inputs import read_cells
from evenfeed.labels.torch_datasets import is_torch_dataset, read_torch_dataset

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Labels(ReadOnlyColumns):
    """How many objects of each class each item has. No item is loaded to find out.

    Args:
        x: One of these.
            A Dataset: its objects, without crowds.
            A sequence, array, tensor, Series or single column: a class per item.
            A list of lists: each item's classes.
            A 2-D array, tensor, DataFrame or sparse array: counts, a column per class.
            A mapping from category to item keys: the items, sorted by key.
            A torch dataset, inside any Subset or ConcatDataset: its `targets` or `labels`.
        ignore: A label that means no class, as None and NaN do.

    Attributes:
        classes: The distinct labels, sorted; or a Dataset's classes, or a table's columns.
        item_counts: int64 [classes], the items that have the class.
        instance_counts: int64 [classes], its objects.
        keys: [items], the items' names, or None if they have none.
    """

    def __init__(self, x: Any, ignore: ClassName | None = None) -> None:
        self._cells = cells = _cells_of(x, ignore)
        self.classes: tuple[ClassName, ...] = cells.classes
        self.keys: NDArray[Any] | None = None if cells.keys is None else read_only(cells.keys)
        self.item_counts = read_only(np.bincount(cells.labels, minlength=len(cells.classes)))
        self.instance_counts = self.item_counts
        if cells.counts.max(initial=1) > 1:
            totals = np.bincount(cells.labels, cells.counts, len(cells.classes))
            self.instance_counts = read_only(totals.astype(np.int64))

    def __len__(self) -> int:
        return self._cells.length

    def __repr__(self) -> str:
        used = np.count_nonzero(self.item_counts)
        return f"<Labels: {len(self):,} items, {used:,} of {len(self.classes):,} classes used>"

    def _repr_html_(self) -> str:
        counts = self.instance_counts, self.item_counts
        return markup.html_heading(self) + markup.html_classes(self.classes, *counts)

    @cached_property
    def counts(self) -> "csr_array[Any, Any]":
        """SciPy CSR [items, classes]: the objects of each class in each item."""
        from scipy.sparse import csr_array

        arrays = (self._cells.counts, self._cells.labels, self._cells.offsets)
        return csr_array(arrays, shape=(len(self), len(self.classes)), copy=True)

    def class_weights(self, power: float = 1.0) -> NDArray[np.float64]:
        """float64 [classes]: loss weights, in proportion to instance_counts ** -power.

        Their mean over the classes in use is 1. An unused class has 0.
        """
        power = checks.number("power", power)
        weights, used = np.zeros(len(self.classes)), self.instance_counts > 0
        if used.any():
            counts = self.instance_counts[used]
            relative = (counts.min() / counts) ** power
            weights[used] = relative / relative.mean()
        return weights

    @cached_property
    def _fingerprint(self) -> str:
        return digest(self._cells.offsets, self._cells.labels, self._cells.counts)

    @property
    def _classes_per_item(self) -> NDArray[np.int64]:
        return np.diff(self._cells.offsets)

    def _cell_items(self) -> NDArray[np.int32]:
        """The item of each nonzero cell."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self._classes_per_item)

    def _classes_of(self, item: int) -> NDArray[np.int32]:
        return self._cells.labels[self._cells.offsets[item] : self._cells.offsets[item + 1]]

    def _items_with(self, label: int) -> NDArray[np.int64]:
        cells = np.flatnonzero(self._cells.labels == label)
        return np.searchsorted(self._cells.offsets, cells, side="right") - 1


def _cells_of(x: Any, ignore: ClassName | None) -> CountTable:
    if isinstance(x, Labels | CountTable):
        return (x._cells if isinstance(x, Labels) else x).without(ignore)
    return read_torch_dataset(x, ignore) if is_torch_dataset(x) else read_cells(x, ignore)
