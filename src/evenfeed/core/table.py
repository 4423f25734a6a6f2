"""Columns of one length, whose rows are divided among groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.packed import offsets_from, rows_of_runs


@dataclass(eq=False)
class Table:
    """Group g owns the rows offsets[g]:offsets[g + 1]. A subclass's fields are the columns.

    A column is an array, or has `column[rows]` and a class method `concat`. Every operation here
    covers all columns, so a new one cannot be forgotten.
    """

    offsets: NDArray[np.int64]

    def groups(self) -> NDArray[np.int64]:
        """The group of each row."""
        return np.arange(len(self.offsets) - 1).repeat(self.offsets[1:] - self.offsets[:-1])

    def take(self, rows: NDArray[np.int64], offsets: NDArray[np.int64]) -> Self:
        """A copy of these rows, divided among new groups by `offsets`."""
        _, *columns = vars(self).values()
        return type(self)(offsets, *[column[rows] for column in columns])

    def take_groups(self, groups: NDArray[np.int64]) -> Self:
        """A copy of these groups, which may repeat."""
        starts = self.offsets[groups]
        offsets = offsets_from(self.offsets[groups + 1] - starts)
        return self.take(rows_of_runs(starts, offsets), offsets)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """The groups of one part after those of another. There is at least one part."""
        offsets, *columns = zip(*(vars(part).values() for part in parts), strict=True)
        counts = np.concatenate([np.diff(each) for each in offsets])
        return cls(offsets_from(counts), *map(_joined, columns))


def _joined(parts: Sequence[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0].concat(parts)
