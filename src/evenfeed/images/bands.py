"""Making 8-bit RGB of images that have other bands or more bits."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError, MissingPackageError
from evenfeed.images.decoding import TIFF_STARTS, Size, opened, refuse_oversize, turned

Range = tuple[float, float]

_PNG_START, _PNG_DEPTH, _PNG_IS_COLOUR = b"\x89PNG", 24, 25
_ORIENTATION_TAG, _NO_DATA_TAG = 274, 42113
_MAX_VALUES = 2**31
_PLAIN_MODES = ("L", "RGB", "RGBA", "I", "F")
_QUANTILES = 0.001, 0.999
_SAMPLED_PIXELS = 2**16


@dataclass(eq=False)
class Conversion:
    """The user's `bands` and `value_range`. With "auto", `fit` sets the range before any use."""

    bands: tuple[int, int, int] | None
    value_range: Range | None
    is_auto: bool = False

    @classmethod
    def checked(cls, bands: object, value_range: object) -> Self | None:
        """None if neither argument is given."""
        if bands is None and value_range is None:
            return None
        if isinstance(value_range, str):
            checks.choice("value_range", value_range, ("auto",))
            return cls(_checked_bands(bands), None, is_auto=True)
        return cls(_checked_bands(bands), _checked_range(value_range))

    def decode(self, encoded: bytes, name: str) -> NDArray[np.uint8]:
        return self.to_rgb(*read_values(encoded, name), name)

    def to_rgb(self, values: NDArray[Any], no_data: float, name: str) -> NDArray[np.uint8]:
        """From [height, width, bands]. NaN and `no_data` become 0."""
        bands, (low, high) = self._bands_of(values, name), self._range_of(values, name)
        pixels = np.empty((*values.shape[:2], 3), np.uint8)
        for channel, band in enumerate(bands):
            levels = values[..., band].astype(np.result_type(values.dtype, np.float32))
            levels[np.isnan(levels) | _is_no_data(levels, no_data)] = low
            with np.errstate(over="ignore"):
                pixels[..., channel] = np.rint(
                    (levels.clip(low, high) - low) * (255 / (high - low))
                )
        return pixels

    def sample(self, values: NDArray[Any], no_data: float, name: str) -> NDArray[np.float64]:
        """Evenly spaced values of the bands in use, without those that are no measurement."""
        rows = values.reshape(-1, values.shape[2])
        some = rows[:: -(-len(rows) // _SAMPLED_PIXELS), self._bands_of(values, name)]
        return some[np.isfinite(some) & ~_is_no_data(some, no_data)].astype(np.float64)

    def fit(self, samples: Sequence[NDArray[np.float64]], origin: str) -> None:
        """The range holds all but a thousandth at each end, so that hot pixels do not set it."""
        values = np.concatenate([np.zeros(0), *samples])
        for quantiles in (_QUANTILES, (0, 1)) if len(values) else ():
            low, high = np.quantile(values, quantiles, method="nearest").tolist()
            if low < high:
                self.value_range = low, high
                return
        raise DataError(
            f"value_range='auto' found no two different values in the images of {origin}. Check "
            "the images, or give the range: value_range=(0, 4095)."
        )

    def _bands_of(self, values: NDArray[Any], name: str) -> tuple[int, int, int]:
        count = values.shape[2]
        if self.bands is None and count not in (1, 3, 4):
            raise DataError(
                f"{name} has {count} bands. Choose three for red, green and blue, counted from 0: "
                f"bands={(0, 1, min(2, count - 1))}."
            )
        if self.bands and max(self.bands) >= count:
            raise DataError(
                f"{name} has {count} band(s), so it lacks band {max(self.bands)}. Choose bands= "
                f"from 0 to {count - 1}."
            )
        return self.bands or ((0, 0, 0) if count == 1 else (0, 1, 2))

    def _range_of(self, values: NDArray[Any], name: str) -> Range:
        if self.value_range:
            return self.value_range
        if values.dtype not in (np.uint8, np.uint16):
            raise DataError(
                f"{name} has {values.dtype} pixels, whose range is unknown. Give "
                "value_range=(low, high), or value_range='auto'."
            )
        return 0, np.iinfo(values.dtype).max


def _is_no_data(values: NDArray[Any], no_data: float) -> NDArray[np.bool_]:
    """Tools write a float's extremes with few digits."""
    if abs(no_data) > 1e30:
        return np.copysign(1, no_data) * values >= 0.9999 * abs(no_data)
    return values == no_data


def read_values(encoded: bytes, name: str) -> tuple[NDArray[Any], float]:
    """[height, width, bands] as the file has them, and its value for no data, or NaN.

    A TIFF's pages count as bands.
    """
    if encoded.startswith(TIFF_STARTS):
        with _tiff_series(encoded, name) as series:
            page = series.keyframe
            if page.colormap is None and page.photometric.name in ("MINISBLACK", "RGB"):
                axes = series.axes.index("Y"), series.axes.index("X")
                values = np.moveaxis(series.asarray(maxworkers=1), axes, (0, 1))
                values = values.reshape(*values.shape[:2], -1)
                if len(series.pages) == 1 < len(series.parent.series):
                    values = np.dstack([values, *_other_pages(series)])
                no_data = float(page.tags.valueof(_NO_DATA_TAG, "nan").replace(",", "."))
                return turned(values, page.tags.valueof(_ORIENTATION_TAG, 1)), no_data
    with opened(encoded, name) as image:
        if is_deep_colour_png(encoded):  # Pillow keeps only the high bytes of these.
            return _package("imagecodecs", name).png_decode(encoded), np.nan
        if not (image.mode in _PLAIN_MODES or image.mode.startswith("I;")):
            return np.asarray(
                image.convert("RGBA" if image.has_transparency_data else "RGB")
            ), np.nan
        values = np.atleast_3d(np.asarray(image))
        return values.astype(values.dtype.newbyteorder("=")), np.nan


def measure_tiff(encoded: bytes, name: str) -> Size:
    with _tiff_series(encoded, name) as series:
        page = series.keyframe
        shape = np.broadcast_to(0, (page.imagelength, page.imagewidth))
        height, width = turned(shape, page.tags.valueof(_ORIENTATION_TAG, 1)).shape
        return height, width


def is_deep_colour_png(encoded: bytes) -> bool:
    return (
        encoded.startswith(_PNG_START) and encoded[_PNG_DEPTH] == 16 and encoded[_PNG_IS_COLOUR] > 0
    )


def _other_pages(series: Any) -> Iterator[NDArray[Any]]:
    """Some writers make a series of each page."""
    for other in series.parent.series[1:]:
        if other.shape == series.shape and other.axes in ("YX", "YXS"):
            yield other.asarray(maxworkers=1)


@contextmanager
def _tiff_series(encoded: bytes, name: str) -> Iterator[Any]:
    tifffile = _package("tifffile", name)
    try:
        with tifffile.TiffFile(io.BytesIO(encoded)) as file:
            series = file.series[0]
            refuse_oversize((series.keyframe.imagelength, series.keyframe.imagewidth), name)
            if sum(each.size for each in file.series) > _MAX_VALUES:
                raise DataError(f"{name} has over 2^31 values. Cut it into tiles.")
            yield series
    except (DataError, MemoryError):
        raise
    except Exception as error:  # The decoders raise many types for a damaged file.
        raise DataError(f"{name} cannot be decoded: {error}. Replace the file.") from error


def _package(package: str, name: str) -> Any:
    try:
        return __import__(package)
    except ImportError as error:
        raise MissingPackageError(
            f'The bands of {name} need {package}. Run pip install "evenfeed[tiff]".'
        ) from error


def _checked_bands(bands: object) -> tuple[int, int, int] | None:
    if bands is None:
        return None
    numbers = checks.sequence("bands", bands, "three band numbers, such as (3, 2, 1)")
    if len(numbers) != 3:
        raise ArgumentError(
            f"bands must be (red, green, blue), got {checks.show(bands)}. A band may repeat, as in "
            "(0, 0, 0)."
        )
    red, green, blue = (checks.integer("each of bands", number) for number in numbers)
    return red, green, blue


def _checked_range(value: object) -> Range | None:
    if value is None:
        return None
    limits = checks.pair("value_range", value, "(low, high), or 'auto'")
    low, high = (checks.number("value_range", limit, -1e30, 1e30) for limit in limits)
    if not high - low > 1e-30:
        raise ArgumentError(f"value_range must be (low, high) with low < high, got {value}.")
    return low, high
