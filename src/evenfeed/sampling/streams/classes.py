"""The classes of a stream, which are numbered as they first come."""

import itertools
from collections.abc import Set
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.ids import native
from evenfeed.labels.counts import ClassName
from evenfeed.labels.encoding import is_missing
from evenfeed.sampling.strategies.loops import Int64

_COLLECTIONS = (list, tuple, Set)


class StreamClasses:
    """Turns labels into class numbers. Number 0 stands for no class.

    Attributes:
        names: By number.
    """

    def __init__(self) -> None:
        self.names: list[ClassName | None] = [None]
        self._numbers: dict[Any, int] = {None: 0}
        self._is_multi_hot: bool | None = None

    def number_of(self, name: object) -> int | None:
        return self._numbers.get(name)

    def read(self, labels: list[Any]) -> Int64:
        """[items, most classes of an item], padded with -1. Column 0 has no padding."""
        kinds = set(map(type, labels))
        if are_arrays := any(hasattr(kind, "tolist") for kind in kinds):
            labels = list(map(native, labels))
            kinds = set(map(type, labels))
        if not any(issubclass(kind, _COLLECTIONS) for kind in kinds):
            return self._numbered(labels)[:, None]
        rows = [n if isinstance(n, _COLLECTIONS) else [] if is_missing(n) else [n] for n in labels]
        if self._is_multi_hot is None and any(rows):
            self._is_multi_hot = _are_multi_hot(list(filter(None, rows)), are_arrays)
        if self._is_multi_hot:
            for value in {*itertools.chain.from_iterable(rows)} - {0, 1}:
                raise ArgumentError(
                    f"A multi-hot row has {checks.show(value)}. Pass as label a function that "
                    "gives only 0 and 1, as np.array(row) == 1 does."
                )
            rows = [list(itertools.compress(itertools.count(), row)) for row in rows]
        rows = [[*dict.fromkeys(map(native, row))] or [None] for row in rows]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        table = np.full((len(rows), lengths.max()), -1)
        flat = self._numbered(list(itertools.chain.from_iterable(rows)))
        table[np.arange(table.shape[1]) < lengths[:, None]] = flat
        return table

    def _numbered(self, values: list[Any]) -> Int64:
        numbers = np.full(len(values), -1)
        with suppress(TypeError):  # `_number` refuses a value that has no hash.
            numbers = np.fromiter(map(self._numbers.get, values, itertools.repeat(-1)), np.int64)
        for at in np.flatnonzero(numbers < 0).tolist():
            numbers[at] = self._number(values[at])
        return numbers

    def _number(self, value: Any) -> int:
        if is_missing(value):
            return 0
        name = _class_name(value)
        if (number := self._numbers.setdefault(name, len(self.names))) == len(self.names):
            self.names.append(name)
        self._numbers[value] = number
        return number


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


def _are_multi_hot(rows: list[Any], are_arrays: bool) -> bool:
    values, widths = list(itertools.chain.from_iterable(rows)), set(map(len, rows))
    if len(widths) > 1 or max(widths) < 2 or not all(n in (0, 1) or n != n for n in values):
        return False
    if are_arrays or isinstance(values[0], bool | float):
        return True
    if any(isinstance(row, Set) for row in rows):
        return False
    raise ArgumentError(
        f"The labels are lists of {max(widths)} values that are all 0 or 1. Pass as label a "
        "function that gives np.array(row) if they are multi-hot rows, or set(row) if each lists "
        "its item's classes."
    )
