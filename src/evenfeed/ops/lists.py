"""A list of ops: the check of its order, and the steps that it stands for."""

import math
from collections import Counter
from dataclasses import replace

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.ops.affine import Affine
from evenfeed.ops.aim import Aim
from evenfeed.ops.base import ListOp, Setting
from evenfeed.ops.copy_paste import CopyPaste
from evenfeed.ops.drop import Drop
from evenfeed.ops.iou_crop import IoUCrop
from evenfeed.ops.mixing import MixUp, Mosaic
from evenfeed.ops.transform import Apply
from evenfeed.pipeline.draft import Step

OpList = tuple[ListOp, ...]
_IMAGES = {Mosaic: 4, MixUp: 2}


def check_ops(name: str, value: object) -> OpList:
    if isinstance(value, ListOp):
        raise ArgumentTypeError(f"{name} must be a list. Write {name}=[ef.ops.{value!r}].")
    ops = checks.sequence(name, value, "a list from ef.ops, such as [ef.ops.Flip()]")
    for n, op in enumerate(ops):
        if not isinstance(op, ListOp):
            raise ArgumentTypeError(
                f"{name}[{n}] must be an op of ef.ops, got {checks.show(op)}. {_remedy(op)}"
            )
    for kind in Mosaic, MixUp, CopyPaste, Aim:
        same = [op for op in ops if isinstance(op, kind)]
        if len(same) > 1:
            raise ArgumentError(
                f"{name} has {len(same)} of {kind.__name__}, and may have one. Keep only "
                f"ef.ops.{same[0]!r}."
            )
    if {Aim, IoUCrop} <= set(map(type, ops)):
        raise ArgumentError(
            f"{name} has Aim and IoUCrop, which each choose what stays in view. Leave one out. Aim "
            "works with Crop, ResizedCrop, Affine and Mosaic."
        )
    return tuple(ops)


def images_per_row(ops: OpList) -> int:
    """The most that a row can show."""
    return math.prod(_IMAGES.get(type(op), 1) for op in ops)


def can_rotate(ops: OpList) -> bool:
    return any(isinstance(op, Affine) and (op.degrees or op.shear) for op in ops)


def steps_of(ops: OpList, setting: Setting) -> list[Step]:
    """`CopyPaste` comes first, and `Aim` and `Drop` last.

    `setting.masks_for` goes to the last `Apply`.
    """
    pastes, aims, drops = (
        [op for op in ops if isinstance(op, kind)] for kind in (CopyPaste, Aim, Drop)
    )
    ordered: list[ListOp] = [*pastes]
    for op in (op for op in ops if not isinstance(op, CopyPaste | Aim | Drop)):
        # An image can slide only until it is rendered for a function.
        has_geometry = bool(ordered) and not isinstance(ordered[-1], Apply | CopyPaste)
        ordered += [*aims, op] if isinstance(op, Apply) and has_geometry else [op]
    ordered += [*aims, *drops]
    last_apply = max((n for n, op in enumerate(ordered) if isinstance(op, Apply)), default=None)
    steps: list[Step] = []
    seen: Counter[type] = Counter()
    for n, op in enumerate(ordered):
        if isinstance(op, Apply) and any(not isinstance(o, Apply | CopyPaste) for o in ordered[:n]):
            # The function's objects count as whole, so what was cut away must be judged before it.
            steps += [
                replace(each, side=0)._step(setting) for each in ops if isinstance(each, Drop)
            ]
        masks_for = setting.masks_for if n == last_apply else None
        steps.append(op._step(setting._replace(repeat=seen[type(op)], masks_for=masks_for)))
        seen[type(op)] += 1
    return steps


def _remedy(value: object) -> str:
    if isinstance(value, type) and issubclass(value, ListOp):
        return f"Call it: ef.ops.{value.__name__}(...)."
    if isinstance(value, list | tuple):
        return "Unpack a list into the other: [*ef.ops.yolo(), ef.ops.Rotate90()]."
    if getattr(value, "__module__", "") == "evenfeed.ops.presets":
        return f"Call it, for the whole list: ef.ops.{getattr(value, '__name__', '')}()."
    if callable(value):
        return "Wrap a function (sample, rng) -> sample of your own: ef.ops.Apply(function)."
    return "For example, write [ef.ops.Flip(), ef.ops.HSV()]."
