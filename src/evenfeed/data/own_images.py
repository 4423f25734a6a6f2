"""The images and label maps that are given to `Dataset.from_arrays`."""

import errno
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError, UnavailableError
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.images.bands import has_only_data
from evenfeed.images.decoding import tagged_orientation, turned
from evenfeed.images.stored import DecodeRule
from evenfeed.images.stores import ImageList, ImageStore
from evenfeed.images.values import checked_bands

ORIGIN = "Dataset.from_arrays"

# The process is part of the key, because a fork may copy a lock while a thread holds it.
_LOCKS: dict[tuple[int, int], threading.RLock] = {}

Check = Callable[[NDArray[Any], str], NDArray[Any]]
"""Takes an array and its name for messages, and gives it in the form that a store keeps."""


@dataclass(frozen=True, eq=False)
class _Items:
    """The caller's sequence, whose items are checked as they are read.

    Threads take turns, since a sequence that seeks in one open file would otherwise give them each
    other's images. Arrays on disk, as in HDF5 and zarr, are made for threads and need no turns.
    """

    sequence: Any
    argument: str
    check: Check
    rule: DecodeRule

    def __len__(self) -> int:
        return len(self.sequence)

    def __getitem__(self, item: int) -> Any:
        name, key = f"{self.argument}[{item}]", (os.getpid(), id(self.sequence))
        is_array = hasattr(self.sequence, "shape")
        try:
            with nullcontext() if is_array else _LOCKS.setdefault(key, threading.RLock()):
                image = self.sequence[int(item)]
                # The sequence may use its buffer again for the next item.
                image = bytes(image) if isinstance(image, memoryview) else image
                image = image.copy() if hasattr(image, "copy") else image
            return _content(image, name, self.check, self.rule)
        except (ArgumentError, ArgumentTypeError) as error:
            raise DataError(str(error)) from error
        except MemoryError:
            raise
        except Exception as error:
            may_pass = isinstance(error, ConnectionError | TimeoutError | UnavailableError) or (
                getattr(error, "errno", None) not in (None, errno.ENOENT)
            )
            raise (UnavailableError if may_pass else DataError)(
                f"{name} cannot be read from the {type(self.sequence).__name__}: {error!r}. Repair "
                "the item or the sequence, or leave the item out with subset."
            ) from error


class _Unread(ImageList):
    """Images of which nothing is known until they are read."""

    is_remote = False
    is_in_memory, ready = ImageStore.is_in_memory, ImageStore.ready

    def path(self, item: int) -> str | None:
        return super().path(item) if self._are_files else None

    def name(self, item: int) -> None:
        return None

    def may_keep(self, item: int, mode: str | None) -> bool:
        return mode != "auto"  # The sequence may give another image each time.

    @cached_property
    def _are_files(self) -> bool:
        with suppress(DataError):
            return isinstance(self.images[0], str)
        return False


def read_images(images: Any, rule: DecodeRule) -> ImageList:
    if (conversion := rule.conversion) is None:
        return _store("images", images, _rgb, rule)
    store = _store("images", images, checked_bands, rule)
    if not conversion.value_range and all(map(store.is_in_memory, range(len(store)))):
        # One look now lets every epoch use the arrays as they are.
        conversion.is_clean = all(a.dtype == "float32" and has_only_data(a) for a in store.images)
    return store


def read_maps(label_maps: Any) -> ImageList:
    return _store("label_maps", label_maps, _map, DecodeRule())


def _store(argument: str, images: Any, check: Check, rule: DecodeRule) -> ImageList:
    """What has `tolist`, such as a tensor or a pandas column, is in memory already."""
    is_in_memory = type(images) in (list, tuple) or hasattr(images, "tolist")
    is_sequence = hasattr(images, "__len__") and hasattr(images, "__getitem__")
    is_sequence &= not isinstance(images, str | bytes | Mapping)
    if isinstance(images, np.memmap) or (is_sequence and not is_in_memory):
        return _Unread(_Items(images, argument, check, rule), rule)
    listed = enumerate(checks.sequence(argument, images, "a sequence of paths, bytes or arrays"))
    return ImageList([_content(e, f"{argument}[{n}]", check, rule) for n, e in listed], rule)


def _content(image: Any, name: str, check: Check, rule: DecodeRule) -> str | bytes | NDArray[Any]:
    if isinstance(image, str | os.PathLike):
        return checks.location(name, image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        # A label map's palette gives colours to classes, so there the indices are what counts.
        is_plain = check is _map or image.mode[0] in "IF" or image.mode in ("L", "RGBA")
        pixels = np.asarray(image if is_plain else image.convert("RGB"))
        is_turned = rule.applies_exif and "exif" in image.info
        image = turned(np.atleast_3d(pixels), tagged_orientation(image)) if is_turned else pixels
    if not hasattr(image, "shape"):
        raise ArgumentTypeError(
            f"{name} must be a path, the bytes of an image file, a PIL image or a uint8 array, "
            f"got {checks.show(image)}."
        )
    if check is _map and np.ma.is_masked(image):
        image = np.where(image.mask, np.int8(-1), image.data)
    elif rule.conversion and rule.conversion.is_exact and np.ma.is_masked(image):
        image = np.where(image.mask, np.float32("nan"), image.data)
    values = to_numpy(image)
    # These are the two ways in which HDF5 keeps the bytes of a file.
    is_file = values.dtype.kind == "V" or (values.ndim == 1 and values.dtype == np.uint8)
    return values.tobytes() if is_file else check(values, name)


def _rgb(pixels: NDArray[Any], name: str) -> NDArray[np.uint8]:
    is_picture = pixels.ndim >= 2 and pixels.shape[2:] in ((), (1,), (3,), (4,)) and pixels.size
    if pixels.dtype != np.uint8 or not is_picture:
        raise ArgumentError(
            f"{name} must be uint8 [height, width, 3] or [height, width], with values from 0 to "
            f"255, got {pixels.dtype} {list(pixels.shape)}. For others, give bands='all' "
            "with dtype='float32', or value_range=."
        )
    if pixels.shape[0] * pixels.shape[1] > checks.MAX_PIXELS:
        raise ArgumentError(f"{name} has over 2^28 pixels. Shrink it or cut it into tiles.")
    return np.atleast_3d(pixels)


def _map(classes: NDArray[Any], name: str) -> NDArray[Any]:
    if classes.dtype.kind not in "biu" or classes.ndim != 2 or not classes.size:
        raise ArgumentError(
            f"{name} must be whole numbers of the shape [height, width], got {classes.dtype} "
            f"{list(classes.shape)}."
        )
    return classes
