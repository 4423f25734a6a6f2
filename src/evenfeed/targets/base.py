"""What a batch holds: declared fields, their buffers, and the targets that fill them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evenfeed.core.packed import offsets_from, rows_of_runs
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan

Allocator = Callable[[str, tuple[int, ...], DTypeLike], NDArray[Any]]
"""Gives uninitialised memory, given a name, a shape and a dtype."""

_NO_LABELS = np.zeros(0, np.int64)


class Field(NamedTuple):
    """The shape and dtype that one row has in a buffer."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    padding: int | None = None
    """What unused slots hold, if its first axis has one for each object up to `max_instances`."""


RAGGED = Field((), object)
"""A value of any kind for each row. The user gets a list."""

Fields = dict[str, Field]


class Buffers(dict[str, Any]):
    """A batch's arrays by name. They hold an earlier batch, so each row must be overwritten whole.

    Attributes:
        empty: Allocates memory for the arrays inside ragged fields.
        extras: The arrays that a target takes only once a row has shown their shape.
        canvas: The size of the batch's images, or None if each has its own.
        labels: By row, the dense labels of the objects that the model gets, for the statistics.
        overflow: By row, the objects that did not fit in padded fields.
    """

    def __init__(
        self, fields: Fields, rows: int, empty: Allocator, canvas: Size | None = None
    ) -> None:
        for name, (shape, dtype, _) in fields.items():
            self[name] = [None] * rows if dtype is object else empty(name, (rows, *shape), dtype)
        self._fields, self.empty, self.canvas = fields, empty, canvas
        self.extras: dict[Any, NDArray[Any]] = {}
        self.labels, self.overflow = [_NO_LABELS] * rows, [0] * rows

    def write_padded(
        self, rows: slice, offsets: NDArray[np.int64], columns: dict[str, NDArray[Any]]
    ) -> NDArray[np.int64]:
        """Overwrite these rows of some padded fields, and return how many objects fit in each.

        A column has a value for each object, and `offsets` bounds the objects of each row.
        """
        slots, totals = self[next(iter(columns))].shape[1], offsets[1:] - offsets[:-1]
        counts = np.minimum(totals, slots)
        fitting, self.overflow[rows] = offsets_from(counts), (totals - counts).tolist()
        objects = rows_of_runs(offsets[:-1], fitting)
        places = rows_of_runs(np.arange(len(totals)) * slots, fitting)
        for name, values in columns.items():
            target = self[name][rows]
            target.fill(self._fields[name].padding)
            target.reshape(-1, *target.shape[2:])[places] = values[objects]
        return counts


class Target:
    """Declares some of a batch's fields, and writes them from the plan. Immutable and picklable.

    What is cheap for all rows at once goes in `write_batch`. What takes long goes in `write_row`,
    which should spend its time in kernels. A target draws only from the plan's keys, and writes
    only its own fields.
    """

    uses_masks = False
    """Whether it outputs masks, or a map that may be made of them."""

    @property
    def joined(self) -> tuple[str, ...]:
        """Its outputs that have the objects of all rows, and no batch axis."""
        return ()

    def fields(self, canvas: Size | None) -> Fields:
        """`canvas` is the size of the batch's images, or None if each has its own."""
        return {}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        """Overwrite `plan.rows` of some fields. It runs once, before any image is read."""

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        """Overwrite row `plan.rows.start + row` of some fields. It runs on any thread."""

    def counted(self, plan: Plan) -> list[NDArray[np.int64]] | None:
        """By row, the labels that statistics and forecasts count, if not the placed objects'."""
        return None

    def present(self, batch: dict[str, Any]) -> None:
        """Rearrange the finished fields, in place, as the user gets them."""

    def shared(self) -> dict[str, Any]:
        """New copies of the outputs that are the same for every item."""
        return {}
