"""Which of a file's bands become pixels, how their values are scaled, and what that loses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.images.decoding import Values, take_bands

Range = tuple[float, float]
ValueRange = Range | tuple[Range, ...]

# Tools mark no data with a float's extremes, and write those into the tag with few digits or not.
_HUGE = 1e30
# Scaling by this range and rounding leaves the high byte, as the usual decoders do.
_HIGH_BYTE = 127.5, 127.5 + 255 * 256
_QUANTILES = 0.001, 0.999
_SHOWN_PERCENTILES = 2, 98
_SAMPLED_VALUES = 3 * 2**16
_FEW_LEVELS = 32
"""An image that is left with fewer of the 256 levels has lost most of what its file shows."""
_SEVERAL = 3


class PixelFormat(NamedTuple):
    bands: int
    dtype: np.dtype[Any]


RGB = PixelFormat(3, np.dtype(np.uint8))


@dataclass(eq=False)
class Conversion:
    """The user's `bands`, `value_range` and `dtype`. Without `bands`, the pixels are RGB.

    With "auto", `fit` sets the range before any use. `is_clean` says that the images are arrays
    which are known to have data everywhere.
    """

    bands: tuple[int, ...] | Literal["all"] | None = None
    value_range: ValueRange | None = None
    dtype: np.dtype[Any] = RGB.dtype
    is_auto: bool = False
    is_clean: bool = False

    @classmethod
    def checked(cls, bands: object, value_range: object, dtype: object = "uint8") -> Self | None:
        """None if the arguments ask for nothing but plain 8-bit RGB."""
        named = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
        depth = np.dtype(checks.choice("dtype", named, ("uint8", "float32")))
        if bands is None and value_range is None and depth == RGB.dtype:
            return None
        if isinstance(value_range, str):
            checks.choice("value_range", value_range, ("auto",))
            return cls(_checked_bands(bands), None, depth, is_auto=True)
        conversion = cls(_checked_bands(bands), _checked_range(value_range), depth)
        if count := conversion.band_count:
            conversion._refuse_other_count(count, "the images would have", ArgumentError)
        return conversion

    @property
    def band_count(self) -> int | None:
        """None where the images must say."""
        return None if self.bands == "all" else len(self.bands) if self.bands else RGB.bands

    @property
    def is_exact(self) -> bool:
        """Whether the values count as numbers, and not as shares of their type's range."""
        return bool(self.is_auto or self.value_range or self.dtype != RGB.dtype)

    def leaves(self, values: Values) -> bool:
        """Whether scaling would change none of the values."""
        dtype = values.array.dtype
        is_clean = self.is_clean or (dtype == RGB.dtype and math.isnan(values.no_data))
        return is_clean and dtype == self.dtype and not self.value_range

    def chosen(self, values: Values, name: str) -> Sequence[int]:
        """The bands in use."""
        count = values.array.shape[2]
        if self.bands == "all":
            return range(count)
        bands = self.bands or (0, 1, 2)
        if len(bands) == RGB.bands and count == 2 and values.has_alpha and max(bands) < 4:
            return [band // 3 for band in bands]  # Grey with alpha stands for RGBA.
        if self.bands is None and count == 1:
            return 0, 0, 0
        if self.bands is None and count not in (3, 4):
            raise DataError(
                f"{name} has {count} bands. Keep them with bands='all', or choose some, counted "
                f"from 0: bands={(0, 1, min(2, count - 1))}."
            )
        if max(bands) >= count:
            raise DataError(
                f"{name} has {count} band(s), so it lacks band {max(bands)}. Choose bands= "
                f"from 0 to {count - 1}."
            )
        return bands

    def scaled(self, chosen: Values, name: str) -> NDArray[Any]:
        """Contiguous pixels, with 0 for no data. They are `chosen` itself if nothing changes."""
        array = chosen.array
        height, width, count = array.shape
        if self.leaves(chosen):
            return np.ascontiguousarray(array)
        from evenfeed.images.levels import scale_rows  # It loads Numba.

        self._refuse_other_count(count, f"{name} has", DataError)
        limits, pair = (0.0, 1.0, 0.0), self.value_range
        if self.dtype == RGB.dtype:
            limits, pair = (0.0, 255.0, 0.5), pair or _range_of(array.dtype, name)
        lows, highs = np.broadcast_to(np.array(pair or (0, 1), np.float64), (count, 2)).T
        # Numba reads neither half floats nor a foreign byte order.
        is_half = array.dtype.kind == "f" and array.itemsize == 2
        readable = np.float32 if is_half else array.dtype.newbyteorder("=")
        rows = np.ascontiguousarray(array, readable).reshape(height, -1)
        rows.flags.writeable = False  # The kernel then compiles once for each dtype.
        pixels = np.empty(array.shape, self.dtype)
        scale_rows(
            pixels.reshape(height, -1),
            rows,
            np.tile(lows, width),
            np.tile(limits[1] / (highs - lows), width),
            limits if pair else (-_HUGE, _HUGE, 0.0),
            (_as_stored(chosen), _HUGE),
        )
        return pixels

    def fit(self, samples: Sequence[Values], origin: str) -> None:
        """The range holds all but a thousandth at each end, so that hot pixels do not set it.

        Three bands share one range, which keeps their colours. Others each have their own.
        """
        count = samples[0].array.shape[2] if samples else 1
        groups = [slice(None)] if count == RGB.bands else [slice(n, n + 1) for n in range(count)]
        measured = [(each.array, is_measured(each)) for each in samples]
        found = [
            _range_in(np.concatenate([[], *(a[..., group][m[..., group]] for a, m in measured)]))
            for group in groups
        ]
        if not any(low < high for low, high in found):
            raise DataError(
                f"value_range='auto' found no two different values in the images of {origin}. "
                "Check the images, or give the range: value_range=(0, 4095)."
            )
        ranges = tuple((low, high if low < high else low + 1 + abs(low)) for low, high in found)
        self.value_range = ranges if len(ranges) > 1 else ranges[0]

    def _refuse_other_count(self, count: int, subject: str, error: type[Exception]) -> None:
        if self.value_range and np.shape(self.value_range) not in ((2,), (count, 2)):
            raise error(
                f"value_range has {len(self.value_range)} pairs, but {subject} {count} band(s). "
                "Give one pair for all bands, or a pair for each of bands=."
            )


class Loss(NamedTuple):
    """How 8-bit RGB lacks most of what a file shows."""

    kind: str
    fault: str = ""
    remedy: str = ""


FLAT = Loss(
    "flat",
    "has 16 bits but uses little of their range, so it comes out almost flat",
    "Give value_range=(low, high) or value_range='auto', or keep the values with dtype='float32'.",
)
ALPHA = Loss("alpha", "is drawn only in its alpha channel", "Show that with bands=(3, 3, 3).")
FULL_RANGE = Loss("none")
"""A 16-bit image that loses nothing. It shows that a flat one beside it is merely dark."""


def shown_bands(values: Values, *, is_whole: bool) -> tuple[tuple[int, ...], Loss | None]:
    """The bands that become RGB if the user has chosen none, and what that leaves out.

    Only a whole image can show that it is drawn in alpha.
    """
    count = values.array.shape[2] // values.pages
    first = (0, 1, 2) if count > 2 else (0, 0, 0)
    bands = count if count > 4 or (count == 2 and not values.has_alpha) else 1
    for kind, number in ("bands", bands), ("pages", values.pages), ("frames", values.frames):
        if number > 1:
            fault = f"has {number} {kind}, of which RGB keeps only the first"
            choice = "Save each as a file" if kind == "frames" else "Keep them with bands='all'"
            return first, Loss(kind, fault, f"{choice}, or keep the first with bands={first}.")
    if is_whole and is_blank_but_alpha(values) and np.ptp(values.array[..., -1]):
        return (count - 1,) * 3, ALPHA
    return first, None


def is_blank_but_alpha(values: Values) -> bool:
    """Whether it has alpha, and all its pixels have one colour. Most images fail in one row."""
    colours = values.array[..., :-1]
    return values.has_alpha and all((rows == colours[0, 0]).all() for rows in (colours[0], colours))


def loss_of_depth(pixels: NDArray[np.uint8], values: NDArray[Any]) -> Loss | None:
    """What became of `values`, which were scaled by the whole range of their type."""
    if values.itemsize != 2:
        return None
    return FULL_RANGE if np.ptp(pixels) >= _FEW_LEVELS else FLAT if np.ptp(values) else None


def is_usual(loss: Loss, sample: Sequence[Loss | None]) -> bool:
    """Whether the loss runs through the dataset that `sample` stands for."""
    count = sum(each is not None and each.kind == loss.kind for each in sample)
    if loss == FLAT and count <= sample.count(FULL_RANGE):
        return False
    # Photos from the web have some animations and icons among them, and no `bands` suit them all.
    return 2 * count >= len(sample) or (count >= _SEVERAL and loss.kind not in ("frames", "alpha"))


def sample_of(values: Values) -> Values:
    """Evenly spaced pixels, as an image of one row."""
    height, width, count = values.array.shape
    places = np.arange(0, height * width, -(-values.array.size // max(_SAMPLED_VALUES, count)))
    return values._replace(array=values.array[places // width, places % width][None])


def is_measured(values: Values) -> NDArray[np.bool_]:
    """False for NaN and for no data."""
    array = values.array.astype(np.float64)
    return (abs(array) < _HUGE) & (array != _as_stored(values))


def has_only_data(array: NDArray[Any]) -> bool:
    return bool(float(array.min()) > -_HUGE and float(array.max()) < _HUGE)


def displayable(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """uint8 RGB of any [height, width, bands]: the first three bands, or else the first as grey.

    Floats are stretched to show their contrast, since they may have any range.
    """
    if pixels.shape[2] != RGB.bands:
        pixels = take_bands(pixels, (0, 1, 2) if pixels.shape[2] > RGB.bands else (0, 0, 0))
    if pixels.dtype == RGB.dtype:
        return pixels
    low, high = np.percentile(sample_of(Values(pixels)).array, _SHOWN_PERCENTILES)
    if low == high:
        low, high = pixels.min(), pixels.max()
    return np.rint((pixels.clip(low, high) - low) / (high - low or 1) * 255).astype(np.uint8)


def _as_stored(values: Values) -> float:
    """The tag for no data is decimal text, which a float32 only comes near."""
    is_rounded = values.array.dtype.type == np.float32 and abs(values.no_data) < _HUGE
    return float(np.float32(values.no_data) if is_rounded else values.no_data)


def _range_in(values: NDArray[Any]) -> Range:
    low = high = 0.0
    for quantiles in (_QUANTILES, (0, 1)) if len(values) else ():
        low, high = np.quantile(values, quantiles, method="nearest").tolist()
        if low < high:
            break
    return low, high


def _range_of(dtype: np.dtype[Any], name: str) -> Range:
    if known := {"bool": (0, 1), "uint8": (0, 255), "uint16": _HIGH_BYTE}.get(dtype.name):
        return known
    raise DataError(
        f"{name} has {dtype.name} pixels, whose range is unknown. Give value_range=(low, high) or "
        "value_range='auto', or keep the values with dtype='float32'."
    )


def _checked_bands(bands: object) -> tuple[int, ...] | Literal["all"] | None:
    if bands is None:
        return None
    if isinstance(bands, str):
        checks.choice("bands", bands, ("all",))
        return "all"
    numbers = checks.sequence("bands", bands, "'all' or band numbers, such as (3, 2, 1)")
    if not numbers:
        raise ArgumentError("bands is empty. Give 'all' or band numbers, such as (3, 2, 1).")
    return tuple(checks.integer("each of bands", number) for number in numbers)


def _checked_range(value: object) -> ValueRange | None:
    if value is None:
        return None
    listed = checks.sequence("value_range", value, "(low, high), a pair for each band, or 'auto'")
    is_nested = bool(listed) and all(isinstance(each, list | tuple | np.ndarray) for each in listed)
    return tuple(map(_checked_pair, listed)) if is_nested else _checked_pair(listed)


def _checked_pair(value: object) -> Range:
    limits = checks.pair("value_range", value, "(low, high), a pair for each band, or 'auto'")
    low, high = (checks.number("value_range", limit, -_HUGE, _HUGE) for limit in limits)
    if not high - low > 1 / _HUGE:
        raise ArgumentError(f"value_range must be (low, high) with low < high, got {value}.")
    return low, high
