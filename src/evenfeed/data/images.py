"""Where a dataset's images are kept. Nothing is read until an image or its size is asked for."""

import bisect
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.data.decoding import (
    Picture,
    Reduction,
    Size,
    decode_picture,
    measure_image,
    reduce_pixels,
)
from evenfeed.data.packed import Packed


class ImageStore(Protocol):
    """Images by item number. Picklable, and safe to read from several threads."""

    def __len__(self) -> int: ...

    def path(self, item: int) -> str | None:
        """The image's file, if it is one."""

    def read(self, item: int, annotated: Size | None, reduction: Reduction | None) -> Picture:
        """New, contiguous RGB pixels [height, width, 3], or a `DataError`."""

    def measure(self, item: int) -> Size: ...


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Image files. `names` are relative to `folder`, or absolute."""

    folder: str
    names: Packed
    apply_exif: bool

    def __len__(self) -> int:
        return len(self.names)

    def path(self, item: int) -> str:
        return os.path.join(self.folder, os.fsdecode(self.names[item]))

    def read(self, item: int, annotated: Size | None, reduction: Reduction | None) -> Picture:
        path = self.path(item)
        return decode_picture(
            _read_file(path), path, reduction, annotated=annotated, apply_exif=self.apply_exif
        )

    def measure(self, item: int) -> Size:
        path = self.path(item)
        return measure_image(_read_file(path), path, apply_exif=self.apply_exif)


@dataclass(frozen=True, eq=False)
class ImageList:
    """The caller's own images: each a path, the bytes of a file, or RGB pixels."""

    images: Sequence[str | bytes | NDArray[np.uint8]]

    def __len__(self) -> int:
        return len(self.images)

    def path(self, item: int) -> str | None:
        image = self.images[item]
        return image if isinstance(image, str) else None

    def read(self, item: int, annotated: Size | None, reduction: Reduction | None) -> Picture:
        image = self.images[item]
        if isinstance(image, np.ndarray):
            return reduce_pixels(image.copy(), reduction)
        return decode_picture(
            *_bytes_and_name(image, item), reduction, annotated=annotated, apply_exif=False
        )

    def measure(self, item: int) -> Size:
        image = self.images[item]
        if isinstance(image, np.ndarray):
            return image.shape[0], image.shape[1]
        return measure_image(*_bytes_and_name(image, item), apply_exif=False)


class ImageChain:
    """Several stores, one after another."""

    def __init__(self, parts: Sequence[ImageStore]) -> None:
        self._parts = tuple(parts)
        self._starts = list(itertools.accumulate(map(len, parts), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def path(self, item: int) -> str | None:
        part, local = self._locate(item)
        return part.path(local)

    def read(self, item: int, annotated: Size | None, reduction: Reduction | None) -> Picture:
        part, local = self._locate(item)
        return part.read(local, annotated, reduction)

    def measure(self, item: int) -> Size:
        part, local = self._locate(item)
        return part.measure(local)

    def _locate(self, item: int) -> tuple[ImageStore, int]:
        number = bisect.bisect_right(self._starts, item) - 1
        return self._parts[number], item - self._starts[number]


def _bytes_and_name(image: str | bytes, item: int) -> tuple[bytes, str]:
    return (_read_file(image), image) if isinstance(image, str) else (image, f"images[{item}]")


def _read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (OSError, ValueError) as error:  # ValueError: a NUL in the name
        raise DataError(
            f"Cannot read the image {path}: {getattr(error, 'strerror', error)}. Put the file "
            "there or, if the images are in another folder, pass it to load_dataset as images=."
        ) from error
