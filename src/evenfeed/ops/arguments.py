"""The limits of the ops' arguments, and what to write in place of another library's transform."""

import sys

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError

MIN_SCALE, MAX_SCALE = 0.001, 64
MAX_PASTES = 100
_NO_PIXEL = 2**-16
"""The share of the largest output's side that one pixel is."""
# Their other transforms have our names, once "Random" or "Wide" is taken away.
_OUR_NAMES = {
    "ColorJitter": "Photometric",
    "Erasing": "Erase",
    "Grayscale": "Gray",
    "HorizontalFlip": "Flip",
    "PhotometricDistort": "Photometric",
    "Rotation": "Affine",
    "VerticalFlip": "Flip",
}


def refuse_no_pixel(scale: tuple[float, float]) -> None:
    if scale[1] < _NO_PIXEL:
        raise ArgumentError(
            f"scale={scale} would shrink every image to less than a pixel. It is a multiple of the "
            "output's size, such as (0.8, 1.2)."
        )


def require_function(value: object, rule: str) -> None:
    """`rule` begins the refusal. Another library's transform is callable, and is refused too."""
    if (remedy := foreign_remedy(value)) or not callable(value):
        raise ArgumentTypeError(f"{rule}, got {checks.show(value)}. {remedy or ''}".rstrip())


def foreign_remedy(value: object) -> str | None:
    """What to write in place of another library's transform, or None if it is not one."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "albumentations" in packages:
        return "Put ef.ops.Albumentations(transforms) in the list. It seeds each row."
    if not packages & {"torchvision", "timm"}:
        return None
    theirs = [type(t).__name__.removeprefix("Random").removesuffix("Wide") for t in _within(value)]
    names = dict.fromkeys(_OUR_NAMES.get(name, name) for name in theirs if name != "Apply")
    ops = [f"ef.ops.{name}" for name in names if name in sys.modules["evenfeed.ops"].__all__]
    return (
        "Such transforms draw from a global generator, so no batch could be made again. Use "
        f"{', '.join(ops) or 'ef.ops.Albumentations'}, or your own ef.ops.Pixels(function) that "
        "draws from the rng it is given."
    )


def _within(transform: object) -> list[object]:
    inner = getattr(transform, "transforms", ())
    return [transform, *(each for part in inner for each in _within(part))]
