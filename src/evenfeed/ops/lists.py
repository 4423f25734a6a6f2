"""A recipe's `augment`: its check, and the ops that it stands for, in the order that they run."""

import itertools
import zlib
from collections.abc import Iterator, Sequence

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.ops.aim import Aim
from evenfeed.ops.arguments import foreign_remedy
from evenfeed.ops.augment import Augment
from evenfeed.ops.color import Photometric
from evenfeed.ops.copy_paste import CopyPaste
from evenfeed.ops.crops import MIN_AREA, Crop, Drop, ResizedCrop, ScaleJitter, fit_for
from evenfeed.ops.functions import Apply
from evenfeed.ops.iou_crop import IoUCrop
from evenfeed.ops.mixing import CutMix, MirrorPaste, MixUp, Mosaic
from evenfeed.ops.moves import Affine, Flip
from evenfeed.plan.frame import Frame
from evenfeed.plan.op import Branch, Needs, Op, changed, in_branch, is_optional

OpList = tuple[Op | Augment, ...]
Augments = Augment | Sequence[Op | Augment] | None
"""What a recipe takes as `augment`."""


class OneOf(Op):
    """Runs one of these ops on each row, with equal chances. That op's own `p` still applies.

    Example:
        >>> mix = ef.ops.OneOf(ef.ops.MixUp(1, 0.8), ef.ops.CutMix(1))
    """

    ops: tuple[Op, ...] = ()

    def __init__(self, *ops: Op, since: int = 0, until: int | None = None) -> None:
        checks.set_frozen_fields(self, ops=ops, since=since, until=until)
        self.__post_init__()

    def __repr__(self) -> str:
        rest = super().__repr__().removeprefix(f"OneOf(ops={self.ops!r}")
        return f"OneOf({', '.join(map(repr, self.ops))}{rest}"

    def _checked(self) -> dict[str, object]:
        if not self.ops:
            raise ArgumentError("OneOf needs ops: ef.ops.OneOf(ef.ops.HSV(), ef.ops.Gray(1)).")
        for op in self.ops:
            if not isinstance(op, Op):
                is_list = isinstance(op, list | tuple)
                remedy = "Unpack the list: ef.ops.OneOf(*ops)." if is_list else _remedy_for(op)
                raise ArgumentTypeError(f"OneOf takes ops, got {checks.show(op)}. {remedy}")
            if isinstance(op, Aim | CopyPaste | Drop):
                raise ArgumentError(
                    f"{type(op).__name__} has no place in the order of the ops, and so cannot be "
                    "in a OneOf. Put it in the list itself."
                )
        return {}


def check_ops(name: str, value: object) -> OpList:
    if isinstance(value, Op):
        raise ArgumentTypeError(f"{name} must be a list. Write {name}=[ef.ops.{value!r}].")
    listed = checks.sequence(name, value, "a list from ef.ops, such as [ef.ops.Flip()]")
    for n, op in enumerate(listed):
        if not isinstance(op, Op | Augment):
            raise ArgumentTypeError(
                f"{name}[{n}] must be an op of ef.ops, got {checks.show(op)}. {_remedy_for(op)}"
            )
    ops = _expanded(listed)
    for kind in Mosaic, MixUp, CutMix, MirrorPaste, CopyPaste, Aim:
        if len(same := [op for op in ops if isinstance(op, kind)]) > 1:
            raise ArgumentError(
                f"{name} has {len(same)} of {kind.__name__}, and may have one. Keep only "
                f"ef.ops.{same[0]!r}."
            )
    if {Aim, IoUCrop} <= set(map(type, ops)):
        raise ArgumentError(
            f"{name} has Aim and IoUCrop, which each choose what stays in view. Leave one out. Aim "
            "works with Crop, ResizedCrop, Affine and Mosaic."
        )
    return tuple(listed)


def ordered_ops(augment: Augments, *, crops: bool = False) -> list[Op]:
    """`Drop` only sets a rule, so it comes first. `CopyPaste` is next, and `Aim` follows geometry.

    `crops` is as for `_ops_of`.
    """
    listed = [augment] if isinstance(augment, Augment) else [*(augment or ())]
    ops = _expanded(listed, crops)
    # An Augment's transform comes before its pastes, and so may supply their masks.
    head = [ops.pop(0)] if listed and isinstance(listed[0], Augment) and listed[0].transform else []
    drops, pastes, aims = (
        [op for op in ops if type(op) is each] for each in (Drop, CopyPaste, Aim)
    )
    ops = [op for op in ops if type(op) not in (Drop, CopyPaste, Aim)]
    # Objects are pasted from images, so a picture that is painted before that must become one.
    for n in range(next((n for n, op in enumerate(ops) if type(op) is MirrorPaste), 0)):
        if ops[n]._needs == Needs.PIXELS:
            ops[n] = changed(ops[n], _needs=Needs.SAMPLE)
    last_move = max((n for n, op in enumerate(ops) if op._motion), default=-1)
    ordered, has_moved = [*drops, *head, *pastes], False
    for n, op in enumerate(ops):
        # An image can slide only until it is rendered. What is made of it then slides again.
        if n < last_move and op._needs > Needs.PLAN:
            ordered += [*aims, op] if has_moved else [op]
            has_moved = False
        else:
            ordered += [op, *aims] if n == last_move else [op]
            has_moved |= bool(op._motion)
    return ordered if last_move >= 0 else [*ordered, *aims]


def with_fit(ops: list[Op], frame: Frame) -> list[Op]:
    """The ops, and then the fit into the output, unless they are sure to end in one."""
    others = [op for op in ops if not op._keeps_canvas]
    last = next((op for op in others[::-1] if op._motion or op._needs == Needs.SAMPLE), None)
    fits = ScaleJitter, Affine, Crop, ResizedCrop
    if isinstance(last, fits) and not is_optional(last):
        return ops
    # A fit that covers the output cuts out a window, and so is aimed too. No other needs it.
    aims = [op for op in ops if isinstance(op, Aim)][:1]
    earlier = ops if any(op._motion for op in ops) else [op for op in ops if op not in aims]
    return [*earlier, fit_for(frame), *(aims if frame.fit == "cover" else ())]


def _remedy_for(value: object) -> str:
    """What to write in place of something that is not an op."""
    if remedy := foreign_remedy(value):
        return remedy
    if isinstance(value, type) and issubclass(value, Op):
        return f"Call it: ef.ops.{value.__name__}(...)."
    if isinstance(value, list | tuple):
        return "Unpack a list into the other: [*ef.ops.yolo(), ef.ops.Rotate90()]."
    if getattr(value, "__module__", "") == "evenfeed.ops.presets":
        return f"Call it, for the whole list: ef.ops.{getattr(value, '__name__', '')}()."
    if callable(value):
        return (
            "Wrap a function of your own: ef.ops.Pixels(function) for (image, rng) -> image, or "
            "ef.ops.Apply(function) for (sample, rng) -> sample."
        )
    return "For example, write [ef.ops.Flip(), ef.ops.HSV()]."


def _expanded(listed: Sequence[Op | Augment], crops: bool = False) -> list[Op]:
    parts = (_ops_of(each, crops) if isinstance(each, Augment) else [each] for each in listed)
    numbers = itertools.count()
    return [each for part in parts for op in part for each in _flattened(op, numbers)]


def _flattened(op: Op, numbers: Iterator[int]) -> list[Op]:
    """The parts of an op, or those of each op in a `OneOf`. `numbers` counts the latter."""
    if not isinstance(op, OneOf):
        return op._parts()
    purpose, parts = zlib.crc32(f"OneOf {next(numbers)}".encode()), []
    for number, option in enumerate(op.ops):
        for part in _flattened(option, numbers):
            ends = [each.until for each in (op, part) if each.until is not None]
            branch = Branch(purpose, number, len(op.ops))
            since, until = max(op.since, part.since), min(ends, default=None)
            parts.append(changed(in_branch(part, branch), since=since, until=until))
    return parts


def _ops_of(augment: Augment, crops: bool) -> list[Op]:
    """With `crops`, `scale` is a classifier's: a range of areas, if it ends at 1 or below."""
    color, (low, high) = augment.color, augment.scale
    zoom: Op = ScaleJitter(augment.scale)
    if crops:
        zoom = ResizedCrop((max(low, MIN_AREA), high)) if high <= 1 else ResizedCrop()
    ops = [
        Apply(augment.transform) if augment.transform is not None else None,
        CopyPaste(augment.copy_paste) if augment.copy_paste else None,
        Photometric(color, color, color, hue=0, p=1) if color else None,
        Flip(augment.flip) if augment.flip else None,
        zoom if augment.scale != (1, 1) else None,
    ]
    return [op for op in ops if op]
