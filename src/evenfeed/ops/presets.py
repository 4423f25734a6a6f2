"""The augmentation that today's models are trained with, as plain lists."""

import numbers
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.ops.arguments import MIN_SCALE
from evenfeed.ops.color import HSV, Photometric, SwapChannels
from evenfeed.ops.crops import Drop, ResizedCrop, ZoomOut
from evenfeed.ops.erase import Erase
from evenfeed.ops.iou_crop import IoUCrop
from evenfeed.ops.lists import OneOf
from evenfeed.ops.mixing import CutMix, MirrorPaste, MixUp, Mosaic
from evenfeed.ops.moves import Affine, Flip
from evenfeed.ops.policies import RandAugment
from evenfeed.plan.op import Op

YOLO_DEFAULTS: dict[str, Any] = {
    "mosaic": 1.0,
    "mixup": 0.0,
    "cutmix": 0.0,
    "copy_paste": 0.0,
    "copy_paste_mode": "flip",
    "degrees": 0.0,
    "translate": 0.1,
    "scale": 0.5,
    "shear": 0.0,
    "perspective": 0.0,
    "flipud": 0.0,
    "fliplr": 0.5,
    "hsv_h": 0.015,
    "hsv_s": 0.7,
    "hsv_v": 0.4,
    "bgr": 0.0,
}
MIN_VISIBLE = {"detect": 0.1, "segment": 0.01, "pose": 0.1, "obb": 0.01}


def yolo(*, task: str = "detect", until: int | None = None, **settings: Any) -> list[Op]:
    """Ultralytics' default augmentation: `Mosaic`, `Affine`, `MixUp`, `HSV`, `Flip` and `Drop`.

    Args:
        task: `Drop` keeps objects down to 0.1 of their area, and those with a mask down to 0.01.
            For "segment" and "obb" the latter holds for all, and for "pose" the former.
        until: The epoch from which no images are mixed and no objects pasted: the number of epochs,
            less Ultralytics' `close_mosaic`.
        **settings: Under Ultralytics' names, and with its defaults: `mosaic=1`, `mixup=0`,
            `cutmix=0`, `copy_paste=0`, `copy_paste_mode="flip"`, `degrees=0`, `translate=0.1`,
            `scale=0.5`, `shear=0`, `perspective=0`, `flipud=0`, `fliplr=0.5`, `hsv_h=0.015`,
            `hsv_s=0.7`, `hsv_v=0.4` and `bgr=0`.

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
        if name == "augmentations":
            raise ArgumentError(
                "Add them to the list: [*ef.ops.yolo(), ef.ops.Albumentations(...)]."
            )
        if name not in YOLO_DEFAULTS:
            names = ", ".join(YOLO_DEFAULTS)
            raise ArgumentTypeError(f"ef.ops.yolo has no setting {name!r}. It takes {names}.")
    given = YOLO_DEFAULTS | settings
    if until is not None:
        checks.integer("until", until)
    for name in sorted(YOLO_DEFAULTS.keys() - {"scale", "degrees", "shear", "copy_paste_mode"}):
        checks.number(name, given[name], 0, 1)
    scale = given["scale"]
    if isinstance(scale, numbers.Number):
        scale = max(1 - checks.number("scale", scale, 0, 1), MIN_SCALE), 1 + given["scale"]
    gains = given["hsv_h"], given["hsv_s"], given["hsv_v"]
    mode = checks.choice("copy_paste_mode", given["copy_paste_mode"], ("flip", "mixup"))
    paste = MirrorPaste(given["copy_paste"], partner=mode == "mixup", until=until)
    slant = given["degrees"], given["translate"], given["shear"]
    ops = [
        Mosaic(given["mosaic"], until=until) if given["mosaic"] else None,
        paste if paste.share and not paste.partner else None,
        Affine(scale, *slant, perspective=given["perspective"]),
        paste if paste.share and paste.partner else None,
        MixUp(given["mixup"], until=until) if given["mixup"] else None,
        CutMix(given["cutmix"], covers=False, until=until) if given["cutmix"] else None,
        HSV(*gains) if any(gains) else None,
        Flip(given["fliplr"], given["flipud"]) if given["fliplr"] or given["flipud"] else None,
        SwapChannels(given["bgr"]) if given["bgr"] else None,
        Drop(visible, masked=MIN_VISIBLE["segment"] if task == "detect" else None),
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


def imagenet(mixup: float = 0.8, cutmix: float = 1.0, erase: float = 0.25) -> list[Op]:
    """timm's usual list: `ResizedCrop`, `Flip`, `RandAugment`, `MixUp` or `CutMix`, and `Erase`.

    Args:
        mixup: The `alpha` of `MixUp`. Every row gets that or `CutMix`. 0 turns either off.
        cutmix: That of `CutMix`.
        erase: The chance of `Erase`.

    Example:
        >>> recipe = ef.recipes.Classification(224, augment=ef.ops.imagenet(), smoothing=0.1)
    """
    alphas = {MixUp: checks.number("mixup", mixup), CutMix: checks.number("cutmix", cutmix)}
    mixes: list[Op] = [kind(1.0, alpha) for kind, alpha in alphas.items() if alpha]
    ops = [ResizedCrop(), Flip(), RandAugment(), *([OneOf(*mixes)] if mixes[1:] else mixes)]
    return [*ops, Erase(erase)] if checks.number("erase", erase, 0, 1) else ops
