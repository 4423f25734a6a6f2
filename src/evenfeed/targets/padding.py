"""Outputs with a fixed number of slots for each row's objects."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, warn
from evenfeed.core.packed import offsets_from, rows_of_runs
from evenfeed.targets.base import Fields

_COSTLY_BYTES, _HUGE_BYTES = 2**23, 2**30


@dataclass(frozen=True)
class Padding:
    slots: int
    is_asked: bool
    """Whether the user chose that number, with `max_instances`."""
    usual: int
    """The object count that 99% of the items stay within."""
    is_watched: bool = False
    """Whether a batch warns of its overflow, since the dataset alone gave no warning."""
    is_mixed: bool = False
    """Whether the ops put several images into a row."""

    def report_overflow(self, name: str, overflow: int) -> None:
        """Objects are left out only at a limit that the user has set. `name` is the row's item."""
        if not self.is_asked:
            raise ArgumentError(
                f"The row of {name} has {self.slots + overflow:,} objects, and the recipe pads to "
                f"{self.slots:,}, which is all that the dataset's own objects need. Give it "
                "max_instances=, with the most that your function can put into a row."
            )
        if self.is_watched:
            warn(
                f"Augmentation has given a row more than max_instances={self.slots} objects. "
                "Padded outputs keep the first ones, and loader.stats.overflow counts the rest. "
                "Raise max_instances to keep them all."
            )

    def warning(self, fields: Fields, batch_size: int) -> str | None:
        """A message, if a few unusual items, or the ops, make every batch much larger."""
        cost = batch_size * sum(
            math.prod(shape) * np.dtype(dtype).itemsize
            for shape, dtype, is_padded in fields.values()
            if is_padded
        )
        is_skewed = self.slots > 10 * self.usual and cost >= _COSTLY_BYTES
        if self.is_mixed and not self.is_asked and (is_skewed or cost >= _HUGE_BYTES):
            return (
                f"The ops could give a row {self.slots:,} objects, and padding to that takes "
                f"{cost:,} bytes per batch. Set max_instances to pad less: a row that has more is "
                "then warned of."
            )
        if self.is_asked or not is_skewed:
            return None
        return (
            f"One item has {self.slots:,} objects while 99% have at most {self.usual:,}, and "
            f"padding to it takes {cost:,} bytes per batch. Set max_instances to pad less."
        )


class Slots:
    """Puts the first objects of each row, which `offsets` bounds, into that row's `slots`.

    Attributes:
        counts: By row, the objects that fit.
        overflow: By row, those that do not.
    """

    def __init__(self, offsets: NDArray[np.int64], slots: int) -> None:
        totals = offsets[1:] - offsets[:-1]
        self.counts = np.minimum(totals, slots)
        self.overflow: list[int] = (totals - self.counts).tolist()
        fitting = offsets_from(self.counts)
        self._objects = rows_of_runs(offsets[:-1], fitting)
        self._places = rows_of_runs(np.arange(len(totals)) * slots, fitting)

    def write(self, target: NDArray[Any], values: NDArray[Any], padding: int = -1) -> None:
        """Overwrite the contiguous `target` [rows, slots, ...], given a value for each object."""
        target.fill(padding)
        target.reshape(-1, *target.shape[2:])[self._places] = values[self._objects]
