"""The classes of a stream, and how many items of each a pass has read and delivered."""

import itertools
import operator
from collections.abc import Iterator, Set
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.ids import native
from evenfeed.labels.counts import ClassName
from evenfeed.labels.encoding import is_missing
from evenfeed.sampling.strategies.loops import Int64

_COLLECTIONS = (list, tuple, Set)
_MIN_LONG_RUN = 64
"""In a shuffled stream, one of two classes has such a run with a chance of at most 2^-64."""
_MIN_SORTED = 20
"""So many items, besides the largest class's, do not all follow one of their class by chance."""
_REMEDY = "A buffer cannot balance that. Shuffle the shards, and the items across them."


class Tally:
    """Numbers the classes as they first come, and counts them. Number 0 stands for no class.

    A *table* has a row of class numbers for each item, padded with -1. Column 0 has no padding.
    """

    def __init__(self, buffer: int) -> None:
        self.names: list[ClassName | None] = [None]
        self.numbers: dict[Any, int] = {None: 0}
        self._multi_hot_width: int | None = None
        self.seen = self._earlier = np.zeros(1, np.int64)
        self._going: Iterator[Any] = iter([])
        self._table = np.empty((0, 1), np.int64)
        self._long_run = max(_MIN_LONG_RUN, buffer // 50)
        self._tail = np.empty(0, np.int64)
        self._long_class: int | None = None
        self._runs = 0

    def read(self, labels: list[Any]) -> Int64:
        """The table of these items' labels."""
        kinds = set(map(type, labels))
        if are_arrays := any(hasattr(kind, "tolist") for kind in kinds):
            labels = list(map(native, labels))
            kinds = set(map(type, labels))
        if not any(issubclass(kind, _COLLECTIONS) for kind in kinds):
            return self._numbered(labels)[:, None]
        rows = [n if isinstance(n, _COLLECTIONS) else [] if is_missing(n) else [n] for n in labels]
        if self._multi_hot_width is None and any(rows):
            self._multi_hot_width = _multi_hot_width(list(filter(None, rows)), are_arrays)
        if self._multi_hot_width:
            rows = _set_flags(rows, self._multi_hot_width)
        elif any(issubclass(kind, Set) for kind in kinds) and _has_text(rows):
            # A set of strings has another order in each process.
            rows = [sorted(row, key=str) if isinstance(row, Set) else row for row in rows]
        rows = [[*dict.fromkeys(map(native, row))] or [None] for row in rows]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        table = np.full((len(rows), lengths.max()), -1)
        flat = self._numbered(list(itertools.chain.from_iterable(rows)))
        table[np.arange(table.shape[1]) < lengths[:, None]] = flat
        return table

    def by_name(self, counts: Int64) -> dict[ClassName | None, int]:
        pairs = zip(self.names, counts.tolist(), strict=False)
        return {name: count for name, count in pairs if count}

    def count_arrivals(self, table: Int64, may_go_on: bool) -> Int64:
        """Gives each item's rarest class."""
        is_whole_stream = not may_go_on and not self.seen.any()
        self.seen = self._added(self.seen, table)
        counts = np.where(table < 0, np.inf, self.seen[table])
        rarest = table[np.arange(len(table)), counts.argmin(1)]
        if not is_whole_stream:
            self._refuse_long_runs(rarest)
        return rarest

    def refuse_sorted_pass(self) -> None:
        """Only the end of a pass proves that classes too small for a long run were sorted."""
        sizes = np.sort(self.seen[self.seen > 0])
        if self._runs == len(sizes) and (sizes[:-1] - 1).sum() >= _MIN_SORTED:
            raise DataError(
                f"The stream is sorted by class: each of its {len(sizes):,} classes came in one "
                f"run. {_REMEDY}"
            )

    def begin_round(self, items: list[Any], table: Int64) -> Iterator[Any]:
        self._earlier = self.delivered()
        self._going, self._table = iter(items), table
        return self._going

    def delivered(self) -> Int64:
        gone = len(self._table) - operator.length_hint(self._going)
        return self._added(self._earlier, self._table[:gone])

    def _numbered(self, values: list[Any]) -> Int64:
        numbers = np.full(len(values), -1)
        with suppress(TypeError):  # `_number` refuses a value that has no hash.
            numbers = np.fromiter(map(self.numbers.get, values, itertools.repeat(-1)), np.int64)
        for at in np.flatnonzero(numbers < 0).tolist():
            numbers[at] = self._number(values[at])
        return numbers

    def _number(self, value: Any) -> int:
        if is_missing(value):
            return 0
        name = _class_name(value)
        if (number := self.numbers.setdefault(name, len(self.names))) == len(self.names):
            self.names.append(name)
        self.numbers[value] = number
        return number

    def _added(self, counts: Int64, table: Int64) -> Int64:
        added = np.bincount(table[table >= 0], minlength=len(self.names))
        added[: len(counts)] += counts
        return added

    def _refuse_long_runs(self, classes: Int64) -> None:
        earlier_items, classes = len(self._tail), np.concatenate([self._tail, classes])
        self._tail = classes[-self._long_run :]
        starts = np.flatnonzero(np.diff(classes, prepend=-1))
        self._runs += int(np.count_nonzero(starts >= earlier_items))
        is_long = np.diff(starts, append=len(classes)) >= self._long_run
        for number in classes[starts[is_long]].tolist():
            if self._long_class not in (None, number):
                earlier, later = (self.names[each] for each in (self._long_class, number))
                raise DataError(
                    f"The stream is sorted by class: {self._long_run:,} or more items in a row are "
                    f"{checks.show(earlier)}, and later as many are {checks.show(later)}. {_REMEDY}"
                )
            self._long_class = number


def _class_name(value: Any) -> ClassName:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if isinstance(value, str):
        return value
    if isinstance(value, Real) and not value % 1 and not value < 0:
        return value if isinstance(value, int) else int(float(value))
    raise ArgumentError(
        f"An item's label is {checks.show(value)}, but a class must be a string, a bool or a whole "
        "number from 0. Pass as label a function that gives the item's class: None if it has none, "
        "or its bin for a measurement, as np.digitize does."
    )


def _has_text(rows: list[Any]) -> bool:
    kinds = set(map(type, itertools.chain.from_iterable(rows)))
    return any(issubclass(kind, str | bytes) for kind in kinds)


def _multi_hot_width(rows: list[Any], are_arrays: bool) -> int:
    """The number of flags in each row, or 0 if the rows list their classes."""
    values, (width, *others) = list(itertools.chain.from_iterable(rows)), set(map(len, rows))
    if others or width < 2 or not all(n in (0, 1) or n != n for n in values):
        return 0
    if are_arrays or isinstance(values[0], bool | float):
        return width
    if any(isinstance(row, Set) for row in rows):
        return 0
    raise ArgumentError(
        f"The labels are lists of {width} values that are all 0 or 1. Pass as label a function "
        "that gives np.array(row) if they are multi-hot rows, or set(row) if each lists its "
        "item's classes."
    )


def _set_flags(rows: list[Any], width: int) -> list[Any]:
    """The classes of multi-hot rows. An empty row stands for a missing one."""
    for other in set(map(len, rows)) - {0, width}:
        raise ArgumentError(
            f"The first labels were multi-hot rows of {width}, and a later one has {other} values. "
            "Pass as label a function that gives rows of one length, or set(row.tolist()) if each "
            "lists its item's classes."
        )
    for value in {*itertools.chain.from_iterable(rows)} - {0, 1}:
        raise ArgumentError(
            f"A multi-hot row has {checks.show(value)}. Pass as label a function that gives only "
            "0 and 1, as np.array(row) == 1 does."
        )
    return [list(itertools.compress(itertools.count(), row)) for row in rows]
