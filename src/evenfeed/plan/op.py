"""The one class of which every op is made."""

import copy
import itertools
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.data.contents import Contents
from evenfeed.data.edits import replaced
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
        contents: The dataset that it borrows from, with the Loader's cache.
        min_visible: The share that `Drop` wants left of an object that the op cuts.
    """

    source: Source
    key: int
    reduction: int
    unreadable: Container[int]
    contents: Contents
    min_visible: float


class Branch(NamedTuple):
    """The rows that draw `number` for this `purpose`, out of so many `options`."""

    purpose: int
    number: int
    options: int


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True, repr=False)
class Op:
    """A step of augmentation. It is immutable, and runs in the epochs from `since` up to `until`.

    A subclass becomes a dataclass of its arguments. Hooks are private, since users bring functions.
    """

    since: int = field(default=0, kw_only=True)
    until: int | None = field(default=None, kw_only=True)

    _limits: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """Those of its numbers and ranges that do not run from 0 to 1."""
    _motion: ClassVar[Motion] = Motion.NONE
    _needs: ClassVar[Needs] = Needs.PLAN
    _shares_draws: ClassVar[bool] = False
    """Whether the next op of its kind draws alike, since both stand for one op of the user's."""
    _branches: ClassVar[tuple[Branch, ...]] = ()
    """It runs only on the rows that take all of these. Each comes from a `OneOf` around it."""
    _keeps_canvas: ClassVar[bool] = False
    """Whether a canvas of the output's size still has that size after it has moved the image."""
    _needs_rgb: ClassVar[bool] = False
    _partner_bits: ClassVar[tuple[int, ...]] = ()
    """The numbers of the partners that it mixes into a row. A partner of a partner is numbered by
    adding the two, so the numbers of two ops must have no bit in common."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, repr=False)(cls)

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
        """Its own arguments as plain values, and any attributes that follow from them."""
        return {each.name: self._plain(each.name, each.type) for each in fields(self)[2:]}

    def _plain(self, argument: str, kind: object) -> object:
        """An argument, checked by its annotation. A message ends in a call that would do."""
        name, value = f"{type(self).__name__}'s {argument}", getattr(self, argument)
        low, high = self._limits.get(argument, (0, 1))
        try:
            if kind is bool:
                return checks.flag(name, value)
            if kind is int:
                return checks.integer(name, value, int(low), int(high))
            if kind is float or (kind == float | None and value is not None):
                return checks.number(name, value, low, high)
            if kind == tuple[float, float]:
                first, last = checks.pair(name, value, "(low, high)")
                first = checks.number(name, first, low, high)
                return first, checks.number(name, last, first, high)
        except (ArgumentError, ArgumentTypeError) as error:
            needed = "".join(f"{n}, " for n in ("function", "transforms") if hasattr(self, n))
            usual: Any = kind is bool or getattr(type(self), argument, None) or min(high / 4, 10)
            example = (0.5, 1.5) if usual == (1, 1) else usual
            line = f"ef.ops.{type(self).__name__}({needed}{argument}={example})"
            raise type(error)(f"{error} For example, write {line}.") from None
        return value

    def _bind(self, contents: Contents) -> Self:
        """A copy with whatever it must know of the dataset."""
        return self

    def _parts(self) -> "list[Op]":
        """The ops that run in its place. Each has one kind of need, so a row pays for no other."""
        return [self]

    def _rehearsals(self) -> "list[Op]":
        """Ops that need the same kernels, always run, and call no function of the user's."""
        sure: dict[str, Any] = {"p": 1.0} if hasattr(self, "p") else {}
        return [replace(self, since=0, until=None, **sure)]

    def _mirrors(self, contents: Contents) -> bool:
        """Whether it can be seen to mirror objects, whose keypoints must then change places."""
        return False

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

    def _paint(self, image: NDArray[Any], key: int, source: Source) -> NDArray[Any]:
        """A picture of the same shape. It runs on the row's thread, and may change `image`.

        `source` is the row's own, for messages.
        """
        raise NotImplementedError

    def _remake(self, job: Remaking) -> Source:
        """A new image with its objects. It runs on the row's thread."""
        source = job.source
        return replaced(source, self._paint(source.image().copy(), job.key, source), None, None)


Remake = Callable[[Remaking], Source]
_Op = TypeVar("_Op", bound=Op)


def changed(op: _Op, **attributes: object) -> _Op:
    """A copy with these attributes, which may be private."""
    checks.set_frozen_fields(result := copy.copy(op), **attributes)
    return result


def in_branch(op: Op, branch: Branch) -> Op:
    return changed(op, _branches=(*op._branches, branch))


def needs_sample(op: Op) -> bool:
    return op._needs == Needs.SAMPLE


def needs_rgb(op: Op) -> bool:
    return op._needs_rgb


def has_partners(op: Op) -> bool:
    return bool(op._partner_bits)


def mirrors(op: Op, contents: Contents) -> bool:
    return op._mirrors(contents)


def may_resample(op: Op) -> bool:
    """Whether it can do more to the image than mirror it from left to right."""
    return op._motion > Motion.UPRIGHT if op._keeps_canvas else bool(op._motion)


def is_optional(op: Op) -> bool:
    """Whether some epochs or rows go without it, whatever its own chance."""
    return bool(op.since or op.until is not None or op._branches)


def are_rivals(one: Op, other: Op) -> bool:
    """Whether they are different options of one `OneOf`."""
    pairs = itertools.product(one._branches, other._branches)
    return any(a.purpose == b.purpose and a.number != b.number for a, b in pairs)


def runs_in(op: Op, epoch: int) -> bool:
    return op.since <= epoch and (op.until is None or epoch < op.until)
