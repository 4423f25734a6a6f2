"""From COCO's run lengths, which go down the columns and begin with zeros, to pixels."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.core.kernels import brief_kernel, kernel, subkernel
from evenfeed.data.masks.patches import Patch
from evenfeed.images.decoding import Size


def run_lengths(counts: list[int] | str) -> NDArray[np.float64]:
    """From a list, or from COCO's compressed text."""
    if isinstance(counts, str):
        return _unpack(np.frombuffer(counts.encode(), np.uint8)).copy()
    return np.array(counts, np.float64)


def paint_runs(lengths: NDArray[np.float64], size: Size, name: str) -> Patch:
    """`size` is within the pixel limit."""
    height, width = size
    pixels, top, left = _paint(lengths, height, width) if min(size) > 0 else (None, -1, -1)
    if pixels is None or top < 0:
        raise DataError(
            f"{name} has RLE runs that do not fill {height} x {width} pixels: they must not be "
            f"negative and must sum to {height * width}, not {lengths.sum():.0f}. "
            "Export the mask again."
        )
    return Patch(pixels, top, left)


@brief_kernel
def _unpack(text: NDArray[np.uint8]) -> NDArray[np.float64]:
    """pycocotools' own decoder reads past the end of a damaged string.

    A number is five bits per character, low bits first; bit 5 says that more follow and the last
    bit 4 is the sign. From the fourth run on, it is the difference from the run two before.
    """
    lengths, count, number, place = np.empty(len(text)), 0, 0.0, 1.0
    for character in text:
        digit = np.int64(character) - 48
        number, place = number + (digit & 31) * place, place * 32
        if not digit & 32:
            number -= place if digit & 16 else 0
            lengths[count] = number + (lengths[count - 2] if count > 2 else 0)
            count, number, place = count + 1, 0.0, 1.0
    return lengths[:count]


@kernel
def _paint(
    lengths: NDArray[np.float64], height: int, width: int
) -> tuple[NDArray[np.uint8], int, int]:
    """The pixels of the rectangle that the runs touch, and its top and left; -1 for bad runs."""
    ends, total, most = np.empty(len(lengths), np.int64), 0, height * width
    for run in range(len(lengths)):
        if not 0 <= lengths[run] <= most:
            total = -1
            break
        ends[run] = total = total + int(lengths[run])
    if total != most:
        return np.zeros((0, 0), np.uint8), -1, -1
    top, bottom, left, right = height, 0, 0, 0
    for run in range(1, len(ends), 2):
        if ends[run] > ends[run - 1]:
            first_column, first_row = divmod(ends[run - 1], height)
            last_column, last_row = divmod(ends[run] - 1, height)
            if first_column != last_column:
                first_row, last_row = 0, height - 1
            left, right = left if right else first_column, last_column + 1
            top, bottom = min(top, first_row), max(bottom, last_row + 1)
    top = min(top, bottom)
    pixels = np.zeros((bottom - top, right - left), np.uint8)
    _fill(pixels, ends, height, top, left)
    return pixels, top, left


@subkernel
def _fill(
    pixels: NDArray[np.uint8], ends: NDArray[np.int64], height: int, top: int, left: int
) -> None:
    """Mark where each column changes, and carry the marks down row by row, which vectorises."""
    for run in range(1, len(ends), 2):
        at = ends[run - 1]
        while at < ends[run]:
            column, row = divmod(at, height)
            length = min(ends[run] - at, height - row)
            pixels[row - top, column - left] ^= 1
            if row + length - top < len(pixels):
                pixels[row + length - top, column - left] ^= 1
            at += length
    for y in range(1, len(pixels)):
        above, here = pixels[y - 1], pixels[y]
        for x in range(len(here)):
            here[x] ^= above[x]
