"""TIFF files: their header, all their values, or only the blocks that a region needs."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.images.decoding import (
    TIFF_STARTS,
    TURNS,
    UPRIGHT,
    Region,
    Size,
    Values,
    decoding,
    refuse_oversize,
    turned,
    turned_size,
)

_ORIENTATION_TAG, _NO_DATA_TAG = 274, 42113
_JPEG = 7
_REDUCED_OR_MASK = 0b101
_MAX_VALUES = 2**31
_HEADER_BYTES = 2**16
_KEPT_HEADERS = 1024


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the blocks of a TIFF lie. A block is a tile or a strip, of one or several bands.

    Attributes:
        page: tifffile's first page, which says how all are coded.
        starts: [planes, rows, columns] of offsets in the file. A plane is a page, or a band that
            is stored apart.
        raw: The file's dtype, if it has uncompressed strips, of which any part can be read.
    """

    path: str
    page: Any
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    raw: np.dtype[Any] | None

    @property
    def size(self) -> Size:
        return self.page.imagelength, self.page.imagewidth

    def grid(self, pixels: int, within: Region | None = None) -> list[Region]:
        """Regions of whole blocks, with about so many pixels each, that cover the image once.

        Only those are listed that reach into `within`.
        """
        (height, width), (rows, columns) = self.size, (1, 1) if self.raw else _block(self.page)
        columns = min(columns * max(pixels // (rows * columns), 1), width)
        rows *= max(pixels // (rows * columns), 1)
        x0, y0, x1, y1, _ = within or Region(0, 0, width, height, self.size)
        return [
            Region(x, y, min(x + columns, width), min(y + rows, height), (height, width))
            for y in range(y0 - y0 % rows, y1, rows)
            for x in range(x0 - x0 % columns, x1, columns)
        ]

    def fetch(self, region: Region) -> "Blocks":
        """Reads what the region needs, and decodes nothing."""
        (x0, y0, x1, y1, _), (height, width) = region, _block(self.page)
        samples = self.page.shaped[-1]
        _refuse_large(region.size, len(self.starts) * samples, self.path)
        if self.raw:
            pixel, rows = samples * self.raw.itemsize, np.arange(y0, y1)
            starts = self.starts[:, rows // height, 0] + (rows % height * width + x0) * pixel
            lengths = np.full_like(starts, (x1 - x0) * pixel)
        else:
            touched = np.s_[:, y0 // height : -(-y1 // height), x0 // width : -(-x1 // width)]
            starts, lengths = self.starts[touched], self.lengths[touched]
        encoded = storage.read_ranges(self.path, starts.ravel().tolist(), lengths.ravel().tolist())
        return Blocks(self, region, encoded)


class Blocks(NamedTuple):
    """A region of a TIFF, as the file has it."""

    layout: Layout
    region: Region
    encoded: list[bytes]

    def values(self) -> Values:
        layout, page, size = self.layout, self.layout.page, self.region.size
        shape = len(layout.starts), *size, page.shaped[-1]
        if layout.raw:
            planes = np.frombuffer(bytearray().join(self.encoded), layout.raw).reshape(shape)
        else:
            self._decode_into(planes := np.empty(shape, page.dtype))
        return _values(np.moveaxis(planes, 0, 2).reshape(*size, -1), page)

    def _decode_into(self, planes: NDArray[Any]) -> None:
        page, (x0, y0, x1, y1, _) = self.layout.page, self.region
        (height, width), across = _block(page), self.layout.starts.shape[2]
        rows, columns = range(y0 // height, -(-y1 // height)), range(x0 // width, -(-x1 // width))
        places = product(planes, rows, columns)
        for (plane, row, column), encoded in zip(places, self.encoded, strict=True):
            top, left = row * height - y0, column * width - x0
            part = plane[max(top, 0) : top + height, max(left, 0) : left + width]
            if encoded:
                number = row * across + column
                block = page.decode(encoded, number, jpegtables=page.jpegtables)[0][0]
                part[:] = block[max(-top, 0) :, max(-left, 0) :][: len(part), : part.shape[1]]
            else:  # A sparse file leaves out the blocks that have no data.
                part[:] = page.nodata


class Header(NamedTuple):
    size: Size
    layout: Layout | None
    """None if the file can only be decoded whole."""


@lru_cache(_KEPT_HEADERS)
def read_header(path: str, stamp: str | bytes, remedy: str) -> Header | None:
    """None if the file is no TIFF. It is read again for another `stamp`."""
    file = io.BufferedReader(storage.RangeReader(path, remedy), _HEADER_BYTES)
    if not file.peek().startswith(TIFF_STARTS):
        return None
    with _main_series(file, path) as (page, series):
        return Header(_upright_size(series[0]), _layout(page, series, path))


def measure_tiff(encoded: bytes, name: str) -> Size:
    with _main_series(io.BytesIO(encoded), name) as (_, series):
        return _upright_size(series[0])


def read_tiff(encoded: bytes, name: str) -> Values | None:
    """All its values, upright. It is None for a colour space or coding that is left to Pillow."""
    with _main_series(io.BytesIO(encoded), name) as (page, series):
        if not _is_readable(page):
            return None
        size, axes = _plane(series[0])
        _refuse_large(size, len(series) * series[0].size // math.prod(size), name)
        _refuse_large_blocks(page, name)
        parts = [np.moveaxis(each.asarray(maxworkers=1), axes, (0, 1)) for each in series]
        array = (np.stack(parts, axis=2) if len(parts) > 1 else parts[0]).reshape(*size, -1)
        return _values(turned(array, _orientation(page)), page)


def _values(array: NDArray[Any], page: Any) -> Values:
    kind, palette, no_data = page.photometric.name, None, math.nan
    if array.dtype.kind == "c":
        raise ValueError("it has complex values, so save their amplitudes")
    array = array * np.uint8(255) if array.dtype == bool else array
    if kind == "PALETTE":  # Some writers do not stretch its bytes to 16 bits.
        palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
    with suppress(ValueError):  # Some writers say "None".
        no_data = float(page.tags.valueof(_NO_DATA_TAG, "").replace(",", "."))
    has_alpha = any(page.extrasamples[-1:])
    pages, rest = divmod(array.shape[2], page.samplesperpixel)
    if rest or not pages:
        raise ValueError("its header and its description disagree")
    if kind != "MINISWHITE":
        return Values(array, no_data, palette, has_alpha, pages)
    # These two store a mask's own values under that tag. Other writers invert them first.
    is_inverted = bool(page.software == "tifffile.py" or page.is_imagej)
    return Values(~array, no_data, pages=pages, is_inverted=is_inverted)


def _is_readable(page: Any) -> bool:
    import tifffile

    kind, bits = page.photometric.name, page.bitspersample
    return page.compression in tifffile.TIFF.DECOMPRESSORS and (
        (kind in ("MINISBLACK", "RGB") and (bits == 1 or bits >= 8))
        or (kind == "YCBCR" and page.compression == _JPEG and page.shaped[0] == 1)
        or (kind == "MINISWHITE" and bits in (1, 8) and page.samplesperpixel == 1)
        or (kind == "PALETTE" and bits == 8 and page.samplesperpixel == 1)
    )


def _layout(page: Any, series: list[Any], path: str) -> Layout | None:
    pages, (rows, columns) = [p for each in series for p in each.pages], _block(page)
    planes, depth, height, width, _ = page.shaped
    grid = len(pages) * planes, -(-height // rows), -(-width // columns)
    # Volumes, and files whose pages differ or are left out of the directory, have no simple grid.
    is_regular = depth == 1 and len(pages) * page.size == len(series) * series[0].size
    is_regular = is_regular and _plane(series[0])[0] == (height, width)
    is_regular = is_regular and all(
        each.keyframe.hash == page.hash and len(each.dataoffsets) * len(pages) == math.prod(grid)
        for each in pages
    )
    if not (is_regular and _is_readable(page) and _orientation(page) == UPRIGHT):
        return None
    # tifffile reads these at their first use, which must be while the file is open.
    _ = page.decode, page.colormap, page.tags.valueof(_NO_DATA_TAG)
    starts = np.array([each.dataoffsets for each in pages], np.int64).reshape(grid)
    lengths = np.array([each.databytecounts for each in pages], np.int64).reshape(grid)
    is_raw = page.compression == page.predictor == page.fillorder == 1 and not page.is_tiled
    is_raw &= page.bitspersample == 8 * page.dtype.itemsize
    if is_raw and lengths.sum() >= len(pages) * page.nbytes:
        return Layout(path, page, starts, lengths, page.dtype.newbyteorder(page.parent.byteorder))
    _refuse_large_blocks(page, path)
    return None if grid[1:] == (1, 1) else Layout(path, page, starts, lengths, None)


def _block(page: Any) -> Size:
    return (
        (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    )


def _orientation(page: Any) -> int:
    return int(tag) if (tag := page.tags.valueof(_ORIENTATION_TAG)) in TURNS else UPRIGHT


def _plane(series: Any) -> tuple[Size, tuple[int, int]]:
    """Its (height, width), and their axes.

    By default tifffile writes each row of a [height, width, bands] as a page, and notes the shape.
    It shows by a last axis that is much the shortest, or by being square without that axis.
    """
    shape, axes = series.shape, series.axes
    if axes == "QYX" and (2 * shape[2] < min(shape[:2]) or shape[0] == shape[1] != shape[2]):
        axes = "YXS"
    y, x = map(axes.index, "YX")
    return (shape[y], shape[x]), (y, x)


def _upright_size(series: Any) -> Size:
    return turned_size(_plane(series)[0], _orientation(series.keyframe))


def _refuse_large_blocks(page: Any, name: str) -> None:
    kind = "tile" if page.is_tiled else "strip"
    _refuse_large(_block(page), page.shaped[-1], f"One {kind} of {name}")


def _refuse_large(size: Size, bands: int, name: str) -> None:
    refuse_oversize(size, name)
    if math.prod(size) * bands > _MAX_VALUES:
        raise DataError(f"{name} has over 2^31 values. Read it in parts, as by data.tiles(512).")


@contextmanager
def _main_series(file: Any, name: str) -> Iterator[tuple[Any, list[Any]]]:
    """The first page, and the series that make up the image. Some writers make one of each page."""
    import tifffile

    # OME's description may name other files, which tifffile would open.
    with decoding(name), file, tifffile.TiffFile(file, is_ome=False) as tiff:
        full = [each for each in tiff.series if not each.keyframe.subfiletype & _REDUCED_OR_MASK]
        first, *others = full or tiff.series
        is_page = len(first.pages) == 1 and first.axes in ("YX", "YXS")
        if not first.size:
            raise ValueError("it has no pixels")
        yield first.keyframe, [first, *(o for o in others if is_page and o.shape == first.shape)]
