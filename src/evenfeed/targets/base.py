"""What a batch holds: declared fields, their buffers, and the targets that fill them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan

Allocator = Callable[[str, tuple[int, ...], DTypeLike], NDArray[Any]]
"""Gives uninitialised memory, given a name, a shape and a dtype."""

_NO_LABELS = np.zeros(0, np.int64)
_OTHER_AXIS_FIRST = np.array([1, 0, 3, 2])


class Field(NamedTuple):
    """The shape and dtype that one row has in a buffer."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    is_padded: bool = False
    """Its first axis has a slot for each object, up to `max_instances`."""


RAGGED = Field((), object)
"""A value of any kind for each row. The user gets a list."""

Fields = dict[str, Field]


class Buffers(dict[str, NDArray[Any]]):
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
            is_ragged = dtype is object
            self[name] = np.empty(rows, object) if is_ragged else empty(name, (rows, *shape), dtype)
        self.empty, self.canvas = empty, canvas
        self.extras: dict[Any, NDArray[Any]] = {}
        self.labels, self.overflow = [_NO_LABELS] * rows, [0] * rows


class Target(ABC):
    """Declares some of a batch's fields, and writes them from the plan. Immutable and picklable.

    What is cheap for all rows at once goes in `write_batch`. What takes long goes in `write_row`,
    which should spend its time in kernels. A target draws only from the plan's keys, and writes
    only its own fields.
    """

    uses_masks = False
    """Whether it draws masks, whose kernels are then loaded before any thread starts."""
    joined: tuple[str, ...] = ()
    """Its outputs that have the objects of all rows, and no batch axis."""

    @abstractmethod
    def fields(self, canvas: Size | None) -> Fields:
        """`canvas` is the size of the batch's images, or None if each has its own."""

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:  # noqa: B027
        """Overwrite `plan.rows` of some fields. It runs once, before any image is read."""

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:  # noqa: B027
        """Overwrite row `plan.rows.start + row` of some fields. It runs on any thread."""

    def counted(self, plan: Plan) -> list[NDArray[np.int64]] | None:
        """By row, the labels that statistics and forecasts count, if not the placed objects'."""
        return None

    def present(self, batch: dict[str, Any]) -> None:  # noqa: B027
        """Rearrange the finished fields, in place, as the user gets them."""

    def shared(self) -> dict[str, Any]:
        """New copies of the outputs that are the same for every item."""
        return {}


def yxyx(boxes: NDArray[Any]) -> NDArray[Any]:
    """A plan's boxes [n, 4] in the order that anchors have, or back again."""
    return boxes.take(_OTHER_AXIS_FIRST, axis=1)
