"""A sparse item-by-class table of counts, kept as plain CSR arrays so that it needs no SciPy."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.hashing import digest
from evenfeed.core.packed import offsets_from, rows_of_runs

ClassName = str | int
Keys = NDArray[Any] | Callable[[], NDArray[Any]]
"""The items' names, or a function for them: millions take longer to convert than to parse."""


class CountTable(NamedTuple):
    """How many objects of each class each item has. Only the nonzero cells are stored.

    Item i has the cells offsets[i]:offsets[i + 1], sorted by label. A label is an index into
    `classes`. `labels` and `counts` have an entry per cell, and `keys` has one per item.
    `splits` has the different cells of a file's column of splits.
    """

    classes: tuple[ClassName, ...]
    offsets: NDArray[np.int64]
    labels: NDArray[np.int32]
    counts: NDArray[np.int64]
    keys: Keys | None = None
    splits: tuple[str, ...] = ()

    @property
    def length(self) -> int:
        return len(self.offsets) - 1

    def classes_per_item(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def cell_items(self) -> NDArray[np.int32]:
        """The item of each nonzero cell."""
        return np.repeat(np.arange(self.length, dtype=np.int32), self.classes_per_item())

    def labels_of(self, item: int) -> NDArray[np.int32]:
        return self.labels[self.offsets[item] : self.offsets[item + 1]]

    def items_with(self, label: int) -> NDArray[np.int64]:
        cells = np.flatnonzero(self.labels == label)
        return np.searchsorted(self.offsets, cells, side="right") - 1

    def fingerprint(self) -> str:
        """A hash of the counts, but not of any names. Saved states hold it, so it never changes."""
        return digest(self.offsets, self.labels, self.counts)

    def with_keys(self, keys: Sequence[str]) -> "CountTable":
        return self._replace(keys=np.array(keys, np.dtypes.StringDType()))

    def take(self, items: NDArray[np.int64]) -> "CountTable":
        starts = self.offsets[items]
        offsets = offsets_from(self.offsets[items + 1] - starts)
        cells = rows_of_runs(starts, offsets)
        return CountTable(self.classes, offsets, self.labels[cells], self.counts[cells])

    def renumbered(self, classes: tuple[ClassName, ...], places: Sequence[int]) -> "CountTable":
        """With other classes. `places` has the new label for each old one that is in use."""
        labels = np.array(places, np.int32)[self.labels]
        if self.classes_per_item().max(initial=0) <= 1:
            return self._replace(classes=classes, labels=labels)
        order = np.lexsort((labels, self.cell_items()))
        return self._replace(classes=classes, labels=labels[order], counts=self.counts[order])

    def without(self, name: object) -> "CountTable":
        """Drop the cells of a class. It stays in `classes`, so that no other label changes."""
        if name is None:
            return self
        kept = self.labels != _ignored_label(self.classes, name)
        offsets = offsets_from(kept)[self.offsets]
        return self._replace(offsets=offsets, labels=self.labels[kept], counts=self.counts[kept])


class Occurrences(NamedTuple):
    """The classes that items name, in the order in which they are written, not yet counted.

    A label is an index into `classes`, or -1 for no class. `items` has the item of each, out of
    `length`. If it is None, each label is an item of its own.
    """

    classes: tuple[ClassName, ...]
    labels: NDArray[Any]
    items: NDArray[Any] | None = None
    length: int = 0

    def grouped(self, owners: NDArray[Any], length: int) -> "Occurrences":
        """With other items. `owners` has the new item of each old one."""
        items = owners if self.items is None else owners[self.items]
        return self._replace(items=items, length=length)

    def per_item(self) -> NDArray[Any]:
        """How many labels each item has, with those of no class."""
        if self.items is None:
            return np.broadcast_to(np.int32(1), len(self.labels))
        return np.bincount(self.items, minlength=self.length)

    def dropped(self, is_dropped: NDArray[np.bool_]) -> "Occurrences":
        return self._replace(labels=np.where(is_dropped, -1, self.labels))

    def without(self, name: object) -> "Occurrences":
        """As `CountTable.without`. A negative number marks unknown cells, and is no class."""
        if name is None or (isinstance(name, numbers.Real) and name < 0):
            return self
        return self.dropped(self.labels == _ignored_label(self.classes, name))

    def counted(self) -> CountTable:
        if self.items is not None:
            return count_objects(self.classes, self.length, self.items, self.labels)
        labels, offsets = self.labels.astype(np.int32, copy=False), np.arange(len(self.labels) + 1)
        if labels.min(initial=0) < 0:
            labels, offsets = labels[labels >= 0], offsets_from(labels >= 0)
        return CountTable(self.classes, offsets, labels, np.broadcast_to(1, len(labels)))


def _ignored_label(classes: tuple[ClassName, ...], name: object) -> int:
    if not isinstance(name, str | numbers.Real) or name not in classes:
        raise ArgumentError(
            f"ignore must be one of the classes {checks.show(classes)}, got {checks.show(name)}."
        )
    return classes.index(name)


def count_objects(
    classes: tuple[ClassName, ...], length: int, items: NDArray[Any], labels: NDArray[Any]
) -> CountTable:
    """Build a table from each object's item and label. Objects with the label -1 are skipped."""
    if labels.min(initial=0) < 0:
        items, labels = items[labels >= 0], labels[labels >= 0]
    bits = len(classes).bit_length()
    cells, counts = items.astype(np.int64, copy=False) << bits, np.broadcast_to(1, len(items))
    cells |= labels
    if (cells[1:] <= cells[:-1]).any():  # Rows of flags, and most cells of text, are in order.
        cells, counts = np.unique(cells, return_counts=True)
        items, labels = cells >> bits, cells & (1 << bits) - 1
    offsets = offsets_from(np.bincount(items, minlength=length))
    return CountTable(classes, offsets, labels.astype(np.int32, copy=False), counts)


def join(parts: Sequence[CountTable]) -> CountTable:
    """Concatenate the tables' items. If their classes differ, merge them by name and sort them."""
    classes = parts[0].classes
    if any(part.classes != classes for part in parts):
        names = {name for part in parts for name in part.classes}
        if len({isinstance(name, str) for name in names}) > 1:
            raise ArgumentError(
                "Some of the joined datasets name their classes, and others number them. "
                "Pass the labels themselves, in one of these ways."
            )
        classes = tuple(sorted(names))
    label_of = {name: label for label, name in enumerate(classes)}
    parts = [part.renumbered(classes, [label_of[name] for name in part.classes]) for part in parts]
    offsets = offsets_from(np.concat([part.classes_per_item() for part in parts]))
    labels, counts = np.concat([p.labels for p in parts]), np.concat([p.counts for p in parts])
    splits = tuple(split for part in parts for split in part.splits)
    return CountTable(classes, offsets, labels, counts, splits=splits)


def crossed(first: CountTable, second: CountTable) -> CountTable:
    """Each class of an item in `first` is paired with each in `second`, and counts multiply."""
    items, width = first.cell_items(), len(second.classes)
    partners = second.classes_per_item()[items]
    left = np.repeat(np.arange(len(items)), partners)
    right = rows_of_runs(second.offsets[items], offsets_from(partners))
    pairs = first.labels[left].astype(np.int64) * width + second.labels[right]
    used, labels = np.unique(pairs, return_inverse=True)
    names = [f"{first.classes[n // width]} & {second.classes[n % width]}" for n in used.tolist()]
    if len(set(names)) < len(names):
        raise ArgumentError("Two combinations get one name. Remove ' & ' from the classes' names.")
    offsets = offsets_from(first.classes_per_item() * second.classes_per_item())
    counts = first.counts[left] * second.counts[right]
    return CountTable(tuple(names), offsets, labels.astype(np.int32), counts)
