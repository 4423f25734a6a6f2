"""The augmentation that today's detectors are trained with, as plain lists."""

import numbers
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.ops.affine import Affine
from evenfeed.ops.arguments import MIN_SCALE
from evenfeed.ops.color import HSV, Photometric
from evenfeed.ops.crops import ZoomOut
from evenfeed.ops.drop import Drop
from evenfeed.ops.iou_crop import IoUCrop
from evenfeed.ops.mixing import MixUp, Mosaic
from evenfeed.ops.turns import Flip
from evenfeed.plan.op import Op

YOLO_DEFAULTS: dict[str, Any] = {
    "mosaic": 1.0,
    "mixup": 0.0,
    "degrees": 0.0,
    "translate": 0.1,
    "scale": 0.5,
    "shear": 0.0,
    "flipud": 0.0,
    "fliplr": 0.5,
    "hsv_h": 0.015,
    "hsv_s": 0.7,
    "hsv_v": 0.4,
}
YOLO_REMEDIES = {
    "perspective": "Set it to 0, and add an ef.ops.Warp with a matrix of your own.",
    "bgr": "Set it to 0: no op permutes the channels.",
    "cutmix": "Set it to 0, and use mosaic or mixup.",
    "copy_paste": "Set it to 0. Another method, which pastes rare objects from other images, is "
    "ef.ops.CopyPaste(2).",
}
"""Ultralytics' settings that no op stands for."""
MIN_VISIBLE = {"detect": 0.1, "segment": 0.01, "pose": 0.1, "obb": 0.01}


def yolo(*, task: str = "detect", until: int | None = None, **settings: Any) -> list[Op]:
    """Ultralytics' default augmentation: `Mosaic`, `Affine`, `MixUp`, `HSV`, `Flip` and `Drop`.

    Args:
        task: For "segment" and "obb", `Drop` keeps objects down to 0.01 of their area, and not 0.1.
        until: The epoch from which there is no mosaic and no MixUp: the number of epochs, less
            Ultralytics' `close_mosaic`.
        **settings: Under Ultralytics' names, and with its defaults: `mosaic=1`, `mixup=0`,
            `degrees=0`, `translate=0.1`, `scale=0.5`, `shear=0`, `flipud=0`, `fliplr=0.5`,
            `hsv_h=0.015`, `hsv_s=0.7` and `hsv_v=0.4`.

    Example:
        >>> ops = ef.ops.yolo(mixup=0.1, degrees=10)
        >>> [type(op).__name__ for op in ops]
        ['Mosaic', 'Affine', 'MixUp', 'HSV', 'Flip', 'Drop']
        >>> recipe = ef.recipes.Yolo(640, augment=[*ops, ef.ops.Aim()])
    """
    visible = MIN_VISIBLE[checks.choice("task", task, MIN_VISIBLE)]
    for name, value in settings.items():
        if name == "close_mosaic":
            raise ArgumentError(
                "close_mosaic counts back from the last epoch, which a list does not know. Write "
                f"ef.ops.yolo(until=epochs - {checks.show(value)})."
            )
        if name in YOLO_REMEDIES and value:
            raise ArgumentError(f"{name}={checks.show(value)} has no op. {YOLO_REMEDIES[name]}")
        if name not in YOLO_DEFAULTS | YOLO_REMEDIES:
            names = ", ".join(YOLO_DEFAULTS)
            raise ArgumentTypeError(f"ef.ops.yolo has no setting {name!r}. It takes {names}.")
    given = YOLO_DEFAULTS | settings
    if until is not None:
        checks.integer("until", until)
    for name in sorted(YOLO_DEFAULTS.keys() - {"scale", "degrees", "shear"}):
        checks.number(name, given[name], 0, 1)
    scale = given["scale"]
    if isinstance(scale, numbers.Number):
        scale = max(1 - checks.number("scale", scale, 0, 1), MIN_SCALE), 1 + given["scale"]
    gains = given["hsv_h"], given["hsv_s"], given["hsv_v"]
    ops = [
        Mosaic(given["mosaic"], until=until) if given["mosaic"] else None,
        Affine(scale, given["degrees"], given["translate"], given["shear"]),
        MixUp(given["mixup"], until=until) if given["mixup"] else None,
        HSV(*gains) if any(gains) else None,
        Flip(given["fliplr"], given["flipud"]) if given["fliplr"] or given["flipud"] else None,
        Drop(visible),
    ]
    return [op for op in ops if op]


def rtdetr(until: int | None = None) -> list[Op]:
    """The augmentation of RT-DETR and D-FINE. From the epoch `until`, only its flip is left."""
    return [
        Photometric(until=until),
        ZoomOut(until=until),
        IoUCrop(until=until),
        Flip(),
        Drop(visible=0, side=1, until=until),
    ]
