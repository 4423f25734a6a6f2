"""The one class of which every op is made."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.data.source import Source
from evenfeed.plan.draft import Draft
from evenfeed.plan.frame import Frame, Zoom


class Motion(IntEnum):
    """How freely an op moves the image. Each kind includes those before it."""

    NONE = 0
    UPRIGHT = 1
    """It mirrors left to right, scales and shifts one image, as `image_info` can describe."""
    AFFINE = 2
    PROJECTIVE = 3


class Needs(IntEnum):
    """What an op needs of a row."""

    PLAN = 0
    """Only its numbers. The op has `_edit`."""
    PIXELS = 1
    """Its picture, while the labels stay in the plan. The op has `_paint`."""
    REDUCED_SAMPLE = 2
    """Its picture and objects, at any size that the output allows. The op has `_remake`."""
    SAMPLE = 3
    """The same, at the canvas's own size."""


class Remaking(NamedTuple):
    """What `Op._remake` is given.

    Attributes:
        source: The row so far.
        key: The op's own, for this row.
        reduction: The result may be this many times smaller than the source.
        unreadable: The items that it must not borrow from.
    """

    source: Source
    key: int
    reduction: int
    unreadable: Container[int]


@dataclass(frozen=True, repr=False)
class Op:
    """A step of augmentation. It is immutable, and runs in the epochs from `since` up to `until`.

    A subclass is a dataclass of arguments. Its hooks are private, since users bring functions.
    """

    since: int = field(default=0, kw_only=True)
    until: int | None = field(default=None, kw_only=True)

    _needs: ClassVar[Needs] = Needs.PLAN
    _shares_draws: ClassVar[bool] = False
    """Whether its copies in a list draw alike, since they stand for one op of the user's."""
    _partner_bits: ClassVar[tuple[int, ...]] = ()
    """The numbers of the partners that it mixes into a row. A partner of a partner is numbered by
    adding the two, so the numbers of two ops must have no bit in common."""

    def __post_init__(self) -> None:
        name = type(self).__name__
        since = checks.integer(f"{name}'s since", self.since)
        until = None if self.until is None else checks.integer(f"{name}'s until", self.until)
        if since and until is not None and until <= since:
            raise ArgumentError(
                f"{name} would never run, with since={since} and until={until}. since is its first "
                "epoch, and until the first without it."
            )
        checks.set_frozen_fields(self, since=since, until=until, **self._checked())

    def __repr__(self) -> str:
        since, until, *own = fields(self)
        epochs = [each for each in (since, until) if getattr(self, each.name) != each.default]
        values = {each.name: getattr(self, each.name) for each in own + epochs}
        shown = (f"{name}={getattr(v, '__name__', None) or repr(v)}" for name, v in values.items())
        return f"{type(self).__name__}({', '.join(shown)})"

    def _checked(self) -> dict[str, object]:
        """Its own arguments, as plain values."""
        return {}

    def _bind(self, contents: Contents) -> Self:
        """A copy with whatever it must know of the dataset."""
        return self

    def _rehearsal(self) -> "Op":
        """An op that needs the same kernels, always runs, and calls no function of the user's."""
        sure: dict[str, Any] = {"p": 1.0} if hasattr(self, "p") else {}
        return replace(self, since=0, until=None, **sure)

    def _motion(self) -> Motion:
        return Motion.NONE

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        """What the draws that enlarge most can make of `zoom`. They bound the decoder's reduction,
        which is therefore the same at each use of an item, and can be cached."""
        return [zoom]

    def _edit(self, draft: Draft) -> None:
        """Change all rows at once. A row's result must not depend on which others are there.

        An op with partners gets the rows that it chose, and then as many for each partner. It
        brings them all onto canvases of one size.
        """

    def _chosen(self, draft: Draft) -> NDArray[np.bool_]:
        """The rows that it acts on, if it has partners or needs more than the plan."""
        return draft.draws(1)[:, 0] < getattr(self, "p", 1.0)

    def _paint(self, image: NDArray[np.uint8], key: int, source: Source) -> NDArray[np.uint8]:
        """A picture of the same shape. It runs on the row's thread, and may change `image`.

        `source` is the row's own, for messages.
        """
        raise NotImplementedError

    def _remake(self, job: Remaking) -> Source:
        """A new image with its objects. It runs on the row's thread."""
        raise NotImplementedError


Remake = Callable[[Remaking], Source]


def runs_in(op: Op, epoch: int) -> bool:
    return op.since <= epoch and (op.until is None or epoch < op.until)
