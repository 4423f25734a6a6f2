"""What follows from a dataset's bands and depth: a recipe's image format, and its colour ops."""

from typing import Any

import numpy as np

from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.images.decoding import Size
from evenfeed.images.statistics import band_statistics
from evenfeed.plan.op import Op, needs_rgb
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
    (bands, dtype), is_scaled = contents.images.pixel_format(), _is_scaled(contents)
    if given.get("dtype") == "uint8" and not is_scaled:
        raise ArgumentError(
            f"{type(recipe).__name__} gives bytes here, and the pixels of {contents.origin} do not "
            'run from 0 to 1. Load them with a value_range, such as "auto".'
        )
    is_fine = dtype != np.uint8 and given.get("dtype") == "float32"
    min_std = _MIN_STD if is_scaled and not is_fine else 0
    if "auto" in (given["mean"], given["std"]):
        measured = np.divide(band_statistics(contents.images), 255 if dtype == np.uint8 else 1)
        measured[1] = np.maximum(measured[1], min_std)
    for n, name in enumerate(("mean", "std")):
        if (value := given[name]) == "auto":
            value = tuple(measured[n].tolist())
        elif isinstance(value, Default) and not (bands == 3 and is_scaled):
            value = n
        given[name] = values = _for_each_band(name, value, bands, contents)
        if is_scaled and not n * min_std <= min(values) <= max(values) <= 1:
            scaled = tuple(round(each / 255, 4) for each in values)
            remedy = f" For pixels up to 255, write {name}={scaled}." if max(values) > 1 else ""
            raise ArgumentError(f"{name} must be from {n * min_std:g} to 1, got {values}.{remedy}")
    if given["fill"] is not None:
        given["fill"] = _for_each_band("fill", given["fill"], bands, contents)
    return ImageFormat(size, channels=bands, source_dtype=dtype.name, **given)


def usable_ops(recipe: ImageRecipe, ops: list[Op], contents: Contents) -> list[Op]:
    """Where the images have no colours, a default list loses its colour ops. Another is refused."""
    bands = contents.images.pixel_format().bands
    name = next((type(op).__name__ for op in ops if needs_rgb(op)), None)
    if not name or (bands == 3 and _is_scaled(contents)):
        return ops
    if isinstance(recipe.augment, Default):
        return [op for op in ops if not needs_rgb(op)]
    how = ", as ef.ops.yolo(hsv_h=0, hsv_s=0, hsv_v=0) does" if name == "HSV" else ""
    raise ArgumentError(
        f"{name} changes colours, which needs three bands from 0 to 1, and {contents.origin} has "
        f"{bands if bands != 3 else 'other values'}. Leave it out{how}, or load the images with "
        'bands=[red, green, blue] and a value_range, such as "auto".'
    )


def _is_scaled(contents: Contents) -> bool:
    """Whether the pixels are bytes or run from 0 to 1. Floats without a range are looked at."""
    images = contents.images
    if images.pixel_format().dtype == np.uint8:
        return True
    if all(rule.conversion and rule.conversion.value_range for rule in images.rules()):
        return True
    # Values from 0 to 1 cannot spread further than this. A constant band has the deviation 1.
    bands = zip(*band_statistics(images), strict=True)
    return all((0 if std == 1 else std**2) <= mean * (1 - mean) + 1e-5 for mean, std in bands)


def _for_each_band(name: str, value: float | Color, bands: int, contents: Contents) -> Color:
    if isinstance(value, tuple) and len(value) != bands:
        raise ArgumentError(
            f"{name} has {len(value)} values, and the images of {contents.origin} have {bands} "
            "band(s). Give one for each band, or one number for all."
        )
    return value if isinstance(value, tuple) else (float(value),) * bands
