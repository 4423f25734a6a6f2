"""What a fixed sample of a dataset's images says of its bands. Every process finds the same."""

import numpy as np

from evenfeed.core.errors import DataError
from evenfeed.images.bands import Conversion, is_measured, sample_of
from evenfeed.images.stored import Stored, judge, scattered
from evenfeed.images.stores import ImageChain, ImageSelection, ImageStore


def fit_range(images: ImageStore, origin: str) -> None:
    """Set value_range="auto", which all the splits of one call share."""
    for conversion in {rule.conversion for rule in images.rules()}:
        if conversion and conversion.is_auto:
            samples = judge(images, lambda image: sample_of(image.values()[0]), is_strict=True)
            conversion.fit(samples, origin)


def band_statistics(images: ImageStore) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each band's mean and standard deviation in the decoded pixels, where they have data.

    A constant band has the deviation 1, so that it can be divided by.
    """

    def moments(image: Stored) -> np.ndarray:
        values = sample_of(image.values()[0])
        pixels = (image.rule.conversion or Conversion()).scaled(values, image.name)
        levels, has_data = pixels[0].astype(np.float64), is_measured(values)[0]
        counts = has_data.sum(axis=0)
        means = levels.sum(axis=0, where=has_data) / counts.clip(min=1)
        return np.stack([counts, means, ((levels - means) ** 2).sum(axis=0, where=has_data)])

    images.pixel_format()  # It refuses parts whose bands differ.
    # An image that must be decoded whole stands for all its tiles at once.
    wholes = dict.fromkeys(images.whole(item)[:2] for item in scattered(len(images)))
    sample = ImageChain([ImageSelection(store, np.array([item])) for store, item in wholes])
    # If no image can be read, the second attempt raises the reason.
    if not (found := judge(sample, moments) or judge(sample, moments, is_strict=True)):
        raise DataError("mean='auto' and std='auto' need images, and the dataset has none.")
    counts, means, squares = np.stack(found, axis=1)
    total = counts.sum(axis=0).clip(min=1)
    mean = (counts * means).sum(axis=0) / total
    std = np.sqrt((squares + counts * (means - mean) ** 2).sum(axis=0) / total)
    return _rounded(mean), _rounded(np.where(std > 1e-12 * abs(mean), std, 1))


def _rounded(numbers: np.ndarray) -> tuple[float, ...]:
    """Six digits can be copied from a printout, and hide how a machine orders its sums."""
    return tuple(float(f"{number:.6g}") for number in numbers)
