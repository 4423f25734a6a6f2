"""TIFF files: their header, all their values, or only the blocks that a region needs."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.images.decoding import TIFF_STARTS, Region, Size, decoding, refuse_oversize, turned

_ORIENTATION_TAG, _NO_DATA_TAG = 274, 42113
_JPEG = 7
_MAX_VALUES = 2**31
_HEADER_BYTES = 2**16
_KEPT_HEADERS = 1024


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the blocks of a TIFF lie. A block is a tile or a strip, of one or several bands."""

    path: str
    size: Size
    block: Size
    starts: NDArray[np.int64]
    """[planes, rows, columns] of offsets in the file. A plane is a page, or a separate band."""
    lengths: NDArray[np.int64]
    samples: int
    """The bands in each plane."""
    dtype: np.dtype[Any]
    no_data: float
    palette: NDArray[np.uint8] | None
    is_inverted: bool
    decode: Callable[[bytes, int], Any] | None
    """None for uncompressed strips, of which any part can be read."""

    def fetch(self, region: Region) -> "Blocks":
        """Reads what the region needs, and decodes nothing."""
        x0, y0, x1, y1, _ = region
        _refuse_large(region.size, len(self.starts) * self.samples, self.path)
        height, width = self.block
        if self.decode is None:
            pixel, rows = self.samples * self.dtype.itemsize, np.arange(y0, y1)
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

    def values(self, name: str) -> NDArray[Any]:
        """[height, width, bands]. With a palette, they are its indices."""
        layout, size = self.layout, self.region.size
        shape = len(layout.starts), *size, layout.samples
        with decoding(name):
            if layout.decode:
                planes = self._decoded(layout.decode, shape)
            else:
                planes = np.frombuffer(bytearray().join(self.encoded), layout.dtype).reshape(shape)
        values = np.moveaxis(planes, 0, 2).reshape(*size, -1)
        values = values * np.uint8(255) if values.dtype == bool else values
        return ~values if layout.is_inverted else values

    def _decoded(self, decode: Callable[[bytes, int], Any], shape: tuple[int, ...]) -> NDArray[Any]:
        layout, (x0, y0, x1, y1, _) = self.layout, self.region
        (height, width), planes = layout.block, np.empty(shape, layout.dtype.newbyteorder("="))
        rows, columns = range(y0 // height, -(-y1 // height)), range(x0 // width, -(-x1 // width))
        places = ((plane, row, column) for plane in planes for row in rows for column in columns)
        for (plane, row, column), encoded in zip(places, self.encoded, strict=True):
            top, left = row * height - y0, column * width - x0
            part = plane[max(top, 0) : top + height, max(left, 0) : left + width]
            if encoded:
                block = decode(encoded, row * layout.starts.shape[2] + column)[0][0]
                part[:] = block[max(-top, 0) :, max(-left, 0) :][: len(part), : part.shape[1]]
            else:  # A sparse file leaves out the blocks that have no data.
                part[:] = 0 if math.isnan(layout.no_data) else layout.no_data
        return planes


class Header(NamedTuple):
    size: Size
    layout: Layout | None
    """None if the file can only be decoded whole."""


def is_tiff(path: str) -> bool:
    return storage.suffix_of(path) in (".tif", ".tiff")


@lru_cache(_KEPT_HEADERS)
def read_header(path: str, stamp: str, remedy: str) -> Header | None:
    """None if the file is no TIFF. `stamp` makes a file that has changed be read again."""
    file = io.BufferedReader(storage.RangeReader(path, remedy), _HEADER_BYTES)
    if not file.peek().startswith(TIFF_STARTS):
        return None
    with _main_series(file, path) as series:
        return Header(_upright_size(series.keyframe), _layout(series, path))


def measure_tiff(encoded: bytes, name: str) -> Size:
    with _main_series(io.BytesIO(encoded), name) as series:
        return _upright_size(series.keyframe)


def read_tiff(encoded: bytes, name: str) -> tuple[NDArray[Any], float] | None:
    """[height, width, bands] with pages as bands, and the value for no data or NaN.

    It is None for a palette or a colour space, whose values are no measurements.
    """
    with _main_series(io.BytesIO(encoded), name) as series:
        page, every = series.keyframe, _with_like_series(series)
        if page.colormap is not None or page.photometric.name not in ("MINISBLACK", "RGB"):
            return None
        size = page.imagelength, page.imagewidth
        _refuse_large(size, len(every) * series.size // math.prod(size), name)
        axes = series.axes.index("Y"), series.axes.index("X")
        parts = [np.moveaxis(each.asarray(maxworkers=1), axes, (0, 1)) for each in every]
        values = (np.stack(parts, axis=2) if len(parts) > 1 else parts[0]).reshape(*size, -1)
        return turned(values, page.tags.valueof(_ORIENTATION_TAG, 1)), _no_data(page)


def _layout(series: Any, path: str) -> Layout | None:
    page, every = series.keyframe, _with_like_series(series)
    pages, size = [p for each in every for p in each.pages], (page.imagelength, page.imagewidth)
    block = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, size[1])
    planes, depth, _, _, samples = page.shaped
    grid = len(pages) * planes, -(-size[0] // block[0]), -(-size[1] // block[1])
    kind, bits = page.photometric.name, page.bitspersample
    is_readable = (
        kind in ("MINISBLACK", "RGB")
        or (kind == "YCBCR" and page.compression == _JPEG and planes == 1)
        or (kind in ("PALETTE", "MINISWHITE") and bits in (1, 8) and grid[0] == samples == 1)
    )
    # Volumes, and files whose pages differ or are left out of the directory, have no simple grid.
    is_regular = depth == 1 and len(pages) * page.size == len(every) * series.size
    is_regular = is_regular and all(
        each.keyframe.hash == page.hash and len(each.dataoffsets) * len(pages) == math.prod(grid)
        for each in pages
    )
    is_upright = page.tags.valueof(_ORIENTATION_TAG, 1) == 1
    if not (is_readable and is_regular and is_upright and (bits == 1 or bits >= 8)):
        return None
    starts = np.array([each.dataoffsets for each in pages], np.int64).reshape(grid)
    lengths = np.array([each.databytecounts for each in pages], np.int64).reshape(grid)
    dtype = page.dtype.newbyteorder(series.parent.byteorder)
    is_raw = page.compression == page.predictor == page.fillorder == 1 and not page.is_tiled
    is_raw &= bits == 8 * dtype.itemsize and lengths.sum() >= len(pages) * page.nbytes
    if not is_raw:
        _refuse_large(block, samples, f"One {'tile' if page.is_tiled else 'strip'} of {path}")
        if grid[1:] == (1, 1):
            return None
    decode = None if is_raw else partial(page.decode, jpegtables=page.jpegtables)
    palette = (page.colormap.T >> 8).astype(np.uint8) if kind == "PALETTE" else None
    if palette is not None and bits == 1:
        return None
    colours = _no_data(page), palette, kind == "MINISWHITE"
    return Layout(path, size, block, starts, lengths, samples, dtype, *colours, decode)


def _with_like_series(series: Any) -> list[Any]:
    """Some writers make a series of each page."""
    others = series.parent.series[1:] if len(series.pages) == 1 else []
    return [series, *(o for o in others if o.shape == series.shape and o.axes in ("YX", "YXS"))]


def _upright_size(page: Any) -> Size:
    is_swapped = page.tags.valueof(_ORIENTATION_TAG, 1) in (5, 6, 7, 8)
    size = page.imagelength, page.imagewidth
    return size[::-1] if is_swapped else size


def _no_data(page: Any) -> float:
    return float(page.tags.valueof(_NO_DATA_TAG, "nan").replace(",", "."))


def _refuse_large(size: Size, bands: int, name: str) -> None:
    refuse_oversize(size, name)
    if math.prod(size) * bands > _MAX_VALUES:
        raise DataError(f"{name} has over 2^31 values. Read it in parts, as by data.tiles(512).")


@contextmanager
def _main_series(file: Any, name: str) -> Iterator[Any]:
    import tifffile

    with decoding(name), file, tifffile.TiffFile(file) as tiff:
        yield tiff.series[0]
