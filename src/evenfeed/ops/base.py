"""What the public ops share. Each is checked arguments, and makes a step of a pipeline."""

import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import ClassVar, NamedTuple

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.keys import Purpose
from evenfeed.data.contents import Contents
from evenfeed.pipeline.draft import Draft, Op, Step
from evenfeed.pipeline.frame import Frame, Zoom

_PURPOSES_PER_REPEAT = 1000


class Setting(NamedTuple):
    """What an op is told when its recipe is bound.

    Attributes:
        fit: Fits a canvas into an image of exactly the output's size.
        repeat: How many ops of the same kind come before it. Each draws differently.
        masks_for: What asks for masks, if the op is the last that can supply them.
    """

    contents: Contents
    fit: Op
    repeat: int = 0
    masks_for: str | None = None

    def purpose(self, first: Purpose) -> int:
        return first + self.repeat * _PURPOSES_PER_REPEAT


@dataclass(frozen=True, repr=False)
class ListOp(ABC):
    """An op of `ef.ops`. It is immutable, and is skipped from the epoch `until` on."""

    until: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        until = None if self.until is None else checks.integer(self._name("until"), self.until)
        checks.set_frozen_fields(self, until=until, **self._checked())

    def __repr__(self) -> str:
        names = [each.name for each in fields(self)][1:] + ["until"] * (self.until is not None)
        values = [getattr(self, name) for name in names]
        shown = [getattr(value, "__name__", None) or repr(value) for value in values]
        return f"{type(self).__name__}({', '.join(map('{}={}'.format, names, shown))})"

    @abstractmethod
    def _checked(self) -> dict[str, object]:
        """Its own arguments, as plain values."""

    @abstractmethod
    def _step(self, setting: Setting) -> Step: ...

    def _name(self, argument: str) -> str:
        return f"{type(self).__name__}'s {argument}"

    def _number(self, argument: str, low: float = 0, high: float = 1) -> float:
        try:
            return checks.number(self._name(argument), getattr(self, argument), low, high)
        except (ArgumentError, ArgumentTypeError) as error:
            example = getattr(type(self), argument, 0) or (0.2 if high == 1 else 10)
            line = f"ef.ops.{type(self).__name__}({argument}={example:g})"
            raise type(error)(f"{error} For example, write {line}.") from None

    def _range(
        self, argument: str, example: tuple[float, float], low: float, high: float = math.inf
    ) -> tuple[float, float]:
        name, value = self._name(argument), getattr(self, argument)
        if not isinstance(value, numbers.Number):
            limits = checks.pair(name, value, "(low, high)")
            first, last = (checks.number(name, limit, low, high) for limit in limits)
            if first <= last:
                return first, last
        raise ArgumentError(
            f"{name} must be (low, high) with low <= high, got {checks.show(value)}. For example, "
            f"write ef.ops.{type(self).__name__}({argument}={example})."
        )


@dataclass(frozen=True, repr=False)
class PlanOp(ListOp):
    """One that only edits the draft."""

    _purpose: ClassVar[Purpose]

    def _step(self, setting: Setting) -> Step:
        return _Edit(self, setting.purpose(self._purpose), self.until)

    @abstractmethod
    def _edit(self, draft: Draft, purpose: int) -> None:
        """As `Op.edit`, with draws under this purpose."""

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        """As `Step.zooms`."""
        return [zoom]


@dataclass(frozen=True)
class _Edit(Op):
    op: PlanOp
    purpose: int
    until: int | None

    def edit(self, draft: Draft) -> None:
        self.op._edit(draft, self.purpose)

    def zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return self.op._zooms(zoom, frame)
