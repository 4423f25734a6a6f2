"""What follows from a dataset's bands and depth: a recipe's image format, and its colour ops."""

from typing import Any

import numpy as np

from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.images.decoding import Size
from evenfeed.images.statistics import band_statistics
from evenfeed.plan.op import Op
from evenfeed.recipes.arguments import Default
from evenfeed.recipes.base import ImageRecipe
from evenfeed.render.image_format import ImageFormat
from evenfeed.render.pixels import Color

_FORMAT_ARGUMENTS = ("dtype", "channels_first", "mean", "std", "fill")
# A smaller deviation could take a pixel beyond float16's range.
_MIN_STD = 0.001


def image_format(
    recipe: ImageRecipe, dataset: Dataset, size: Size | None, **fixed: Any
) -> ImageFormat:
    """From those of `dtype`, `channels_first`, `mean`, `std` and `fill` that the recipe has.

    A default `mean` and `std` are for photos. Other images are by default not normalised.
    """
    given = {name: getattr(recipe, name) for name in _FORMAT_ARGUMENTS if hasattr(recipe, name)}
    given, contents = given | fixed, contents_of(dataset)
    (bands, dtype), is_scaled = contents.images.pixel_format(), _is_scaled(dataset)
    if given.get("dtype") == "uint8" and not is_scaled:
        raise ArgumentError(
            f"{type(recipe).__name__} gives bytes here, and the pixels of {contents.origin} do not "
            'run from 0 to 1. Load them with a value_range, such as "auto".'
        )
    if "auto" in (given.get("mean"), given.get("std")):
        measured = np.divide(band_statistics(contents.images), 255 if dtype == np.uint8 else 1)
        measured[1] = np.maximum(measured[1], _MIN_STD if is_scaled else 0)
    for n, name in enumerate(("mean", "std")):
        value = given.get(name, Default(getattr(ImageFormat, name)))
        if value == "auto":
            value = tuple(measured[n].tolist())
        elif isinstance(value, Default) and not (bands == 3 and is_scaled):
            value = float(n)
        given[name] = _for_each_band(name, value, dataset)
        if is_scaled:
            _check_scale(name, given[name], _MIN_STD if n else 0)
    if given.get("fill") is not None:
        given["fill"] = _for_each_band("fill", given["fill"], dataset)
    if (bands, dtype) != (3, np.uint8):
        given |= {"channels": bands, "source_dtype": dtype.name}
    return ImageFormat(size, **given)


def usable_ops(recipe: ImageRecipe, ops: list[Op], dataset: Dataset) -> list[Op]:
    """Where the images have no colours, a default list loses its colour ops. Another is refused."""
    contents, colored = contents_of(dataset), [op for op in ops if op._needs_rgb]
    bands = contents.images.pixel_format().bands
    if not colored or (bands == 3 and _is_scaled(dataset)):
        return ops
    if isinstance(recipe.augment, Default):
        return [op for op in ops if not op._needs_rgb]
    name = type(colored[0]).__name__
    leave = "Leave it out"
    if name == "HSV":
        leave += ", as ef.ops.yolo(hsv_h=0, hsv_s=0, hsv_v=0) does"
    if bands == 3:
        raise ArgumentError(
            f"{name} changes colours from 0 to 1, and the pixels of {contents.origin} do not lie "
            f'there. {leave}, or load them with a value_range, such as "auto".'
        )
    raise ArgumentError(
        f"{name} changes colours, which needs three bands, and {contents.origin} has {bands}. "
        f"{leave}, or load three with bands=[red, green, blue]."
    )


def _is_scaled(dataset: Dataset) -> bool:
    """Whether the pixels are bytes or run from 0 to 1. Floats without a range are looked at."""
    images = contents_of(dataset).images
    if images.pixel_format().dtype == np.uint8:
        return True
    if all(rule.conversion and rule.conversion.value_range for rule in images.rules()):
        return True
    # Values from 0 to 1 cannot spread further than this. A constant band has the deviation 1.
    bands = zip(*band_statistics(images), strict=True)
    return all((0 if std == 1 else std**2) <= mean * (1 - mean) + 1e-5 for mean, std in bands)


def _for_each_band(name: str, value: float | Color, dataset: Dataset) -> Color:
    contents = contents_of(dataset)
    bands = contents.images.pixel_format().bands
    if not isinstance(value, tuple):
        return (float(value),) * bands
    if len(value) != bands:
        other = "" if name == "fill" else ', or "auto"'
        raise ArgumentError(
            f"{name} has {len(value)} values, and the images of {contents.origin} have {bands} "
            f"band(s). Give one for each band, or one number for all{other}."
        )
    return value


def _check_scale(name: str, values: Color, low: float) -> None:
    if max(values) > 1:
        raise ArgumentError(
            f"{name} is for pixels from 0 to 1, got {values}. If that is for pixels up to 255, "
            f"write {name}={tuple(round(each / 255, 4) for each in values)}."
        )
    if min(values) < low:
        raise ArgumentError(f"{name} must be from {low} to 1, got {values}.")
