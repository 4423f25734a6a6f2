"""Where a dataset's images are kept. Nothing is read until an image or its size is asked for."""

import bisect
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


class Stored(NamedTuple):
    """One image as it is kept: the bytes of a file, or RGB pixels."""

    content: bytes | NDArray[np.uint8]
    name: str
    apply_exif: bool = False

    def decode(self, annotated: Size | None, reduction: Reduction | None) -> Picture:
        """New, contiguous RGB pixels [height, width, 3], or a `DataError`."""
        if isinstance(self.content, np.ndarray):
            return reduce_pixels(self.content.copy(), reduction)
        return decode_picture(
            self.content, self.name, reduction, annotated=annotated, apply_exif=self.apply_exif
        )

    def measure(self) -> Size:
        if isinstance(self.content, np.ndarray):
            return self.content.shape[0], self.content.shape[1]
        return measure_image(self.content, self.name, apply_exif=self.apply_exif)


class ImageStore(ABC):
    """Images by item number. Picklable, and safe to read from several threads."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def path(self, item: int) -> str | None:
        """The image's file, if it is one."""

    @abstractmethod
    def fetch(self, item: int) -> Stored: ...


@dataclass(frozen=True, eq=False)
class ImageFiles(ImageStore):
    """Image files. `names` are relative to `folder`, or absolute."""

    folder: str
    names: Packed
    apply_exif: bool

    def __len__(self) -> int:
        return len(self.names)

    def path(self, item: int) -> str:
        return os.path.join(self.folder, os.fsdecode(self.names[item]))

    def fetch(self, item: int) -> Stored:
        path = self.path(item)
        return Stored(_read_file(path), path, self.apply_exif)


@dataclass(frozen=True, eq=False)
class ImageList(ImageStore):
    """The caller's own images: each a path, the bytes of a file, or RGB pixels."""

    images: Sequence[str | bytes | NDArray[np.uint8]]

    def __len__(self) -> int:
        return len(self.images)

    def path(self, item: int) -> str | None:
        image = self.images[item]
        return image if isinstance(image, str) else None

    def fetch(self, item: int) -> Stored:
        image = self.images[item]
        if isinstance(image, str):
            return Stored(_read_file(image), image)
        return Stored(image, f"images[{item}]")


class _View(ImageStore):
    """The images of other stores, numbered anew."""

    @abstractmethod
    def _locate(self, item: int) -> tuple[ImageStore, int]: ...

    def path(self, item: int) -> str | None:
        store, there = self._locate(item)
        return store.path(there)

    def fetch(self, item: int) -> Stored:
        store, there = self._locate(item)
        return store.fetch(there)


class ImageChain(_View):
    """Several stores, one after another."""

    def __init__(self, parts: Sequence[ImageStore]) -> None:
        self._parts = tuple(parts)
        self._starts = list(itertools.accumulate(map(len, parts), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def _locate(self, item: int) -> tuple[ImageStore, int]:
        number = bisect.bisect_right(self._starts, item) - 1
        return self._parts[number], item - self._starts[number]


class ImageSelection(_View):
    """Some of a store's images, in any order."""

    def __init__(self, whole: ImageStore, items: NDArray[np.int64]) -> None:
        self._whole: ImageStore = whole
        self._items: NDArray[np.int64] = items
        if isinstance(whole, ImageSelection):
            self._whole, self._items = whole._whole, whole._items[items]

    def __len__(self) -> int:
        return len(self._items)

    def _locate(self, item: int) -> tuple[ImageStore, int]:
        return self._whole, self._items.item(item)


def _read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (OSError, ValueError) as error:  # ValueError: a NUL in the name
        raise DataError(
            f"Cannot read the image {path}: {getattr(error, 'strerror', error)}. Put the file "
            "there or, if the images are in another folder, pass it to load_dataset as images=."
        ) from error
