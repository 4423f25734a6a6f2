"""A recipe's `augment`: its check, and the ops that it stands for, in the order that they run."""

from collections.abc import Sequence

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.ops.aim import Aim
from evenfeed.ops.augment import Augment
from evenfeed.ops.color import Photometric
from evenfeed.ops.copy_paste import CopyPaste
from evenfeed.ops.crops import MIN_AREA, ResizedCrop
from evenfeed.ops.drop import Drop
from evenfeed.ops.functions import Apply, Pixels, as_apply
from evenfeed.ops.iou_crop import IoUCrop
from evenfeed.ops.mixing import MixUp, Mosaic
from evenfeed.ops.scale_jitter import ScaleJitter, fit_for
from evenfeed.ops.turns import Flip
from evenfeed.plan.frame import Frame
from evenfeed.plan.op import Op

OpList = tuple[Op | Augment, ...]
Augments = Augment | Sequence[Op | Augment] | None
"""What a recipe takes as `augment`."""


def check_ops(name: str, value: object) -> OpList:
    if isinstance(value, Op):
        raise ArgumentTypeError(f"{name} must be a list. Write {name}=[ef.ops.{value!r}].")
    listed = checks.sequence(name, value, "a list from ef.ops, such as [ef.ops.Flip()]")
    for n, op in enumerate(listed):
        if not isinstance(op, Op | Augment):
            raise ArgumentTypeError(
                f"{name}[{n}] must be an op of ef.ops, got {checks.show(op)}. {_remedy(op)}"
            )
    ops = _expanded(listed)
    for kind in Mosaic, MixUp, CopyPaste, Aim:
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
    last_move = max((n for n, op in enumerate(ops) if op._motion()), default=-1)
    ordered, has_moved = [*drops, *head, *pastes], False
    for n, op in enumerate(ops):
        # An image can slide only until it is rendered. So what is rendered before the last move
        # must become an image with labels of its own, which can slide again.
        if aims and n < last_move and isinstance(op, Apply | Pixels):
            ordered += aims if has_moved else []
            ordered.append(as_apply(op) if isinstance(op, Pixels) else op)
            has_moved = False
        else:
            ordered += [op, *aims] if n == last_move else [op]
            has_moved |= bool(op._motion())
    return ordered


def with_fit(ops: list[Op], frame: Frame) -> list[Op]:
    """The ops, and then the fit into the output, unless they are sure to end in one."""
    last = next((op for op in ops[::-1] if op._motion() or isinstance(op, Apply)), None)
    is_fitted = isinstance(last, ScaleJitter) and not last.since and last.until is None
    return ops if is_fitted else [*ops, fit_for(frame)]


def _expanded(listed: Sequence[Op | Augment], crops: bool = False) -> list[Op]:
    parts = (_ops_of(each, crops) if isinstance(each, Augment) else [each] for each in listed)
    return [op for part in parts for op in part]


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


def _remedy(value: object) -> str:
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
