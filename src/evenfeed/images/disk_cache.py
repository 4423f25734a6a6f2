"""A folder of pixels that any number of processes read and fill at once, without locks.

An entry is raw pixels and their CRC-32C. It appears by a rename, so a kill leaves no half of one,
and the checksum catches what a power cut may leave. Whoever adds an entry also appends a byte per
block to one ledger, whose length tells every process how much the others have added.
"""

import hashlib
import math
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import PIL
import simplejpeg
from numpy.typing import NDArray

import evenfeed
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.core.files import staged
from evenfeed.images.decoding import Picture, Size
from evenfeed.images.stored import Stored

_FOLDER = "evenfeed-images"
_LEDGER = "ledger"
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 4
_DISK_SHARE = 0.5
_ABANDONED_SECONDS = 3600
# Another decoder may round differently.
_DECODERS = evenfeed.__version__, simplejpeg.__version__, PIL.__version__


class _NoRoomError(Exception):
    """Another process took the room while this one was writing."""


class DiskCache:
    """Keeps to a subfolder of its own. `limit` defaults to half of the room that the disk has."""

    def __init__(self, folder: Path, limit: int | None) -> None:
        self._folder, self._limit = folder / _FOLDER, limit
        self._ledger = self._folder / _LEDGER
        self._has_failed = False
        # From the latest count: the ledger's length then, and its length once the cache is full.
        self._counted: tuple[int, int] | None = None
        # One entry of the latest count. If it is gone, the folder was deleted during that count.
        self._known_entry: str | Path | None = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError(
                f"cache={str(folder)!r} cannot be made: {error.strerror}. Name a folder that may "
                "be written to, or use cache='memory'."
            ) from error

    def decode(
        self, image: Stored, annotated: Size | None, factor: int = 1, depth: int | None = None
    ) -> Picture:
        """`image.decode`, through an entry named by a hash of all that the pixels depend on."""
        content, _, rule, _ = image
        if not isinstance(content, bytes):
            return image.decode(annotated, factor)
        size, (bands, dtype) = annotated or image.measure(), rule.pixel_format
        settings = _DECODERS, annotated, image.orientation(annotated), factor, rule.conversion
        digest = hashlib.sha256(repr(settings).encode())
        digest.update(content)
        path = self._folder / digest.hexdigest()[:2] / digest.hexdigest()[:32]
        shape = -(-size[0] // factor), -(-size[1] // factor), bands
        if (pixels := self._read(path, shape, dtype)) is not None:
            return pixels, size
        picture = image.decode(annotated, factor)
        # Another dataset may have to refuse a lossy image.
        if not self._has_failed and image.name not in rule.lossy:
            self._write(path, picture[0])
        return picture

    def _read(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> NDArray[Any] | None:
        """None for an entry that is missing or damaged."""
        entry = np.empty(math.prod(shape) * dtype.itemsize + _CHECKSUM_BYTES, np.uint8)
        try:
            with open(path, "rb", buffering=0) as file:
                count = file.readinto(entry.data)
        except OSError:
            return None
        pixels, checksum = entry[:-_CHECKSUM_BYTES], entry[-_CHECKSUM_BYTES:]
        if count == len(entry) and _checksum(pixels) == checksum.tobytes():
            return pixels.view(dtype).reshape(shape)
        with suppress(OSError):
            path.unlink()
            if counted := self._counted:  # The entry's room is free again.
                self._counted = counted[0], counted[1] + _blocks(count)
        return None

    def _write(self, path: Path, pixels: NDArray[Any]) -> None:
        """Add an entry if there is room. After a failure it warns, and adds no more."""
        try:
            self._add(path, pixels.reshape(-1).view(np.uint8))
        except _NoRoomError:
            pass
        except (FileNotFoundError, FileExistsError):  # A user may delete the folder at any time.
            self._counted = None
        except OSError as error:
            has_warned, self._has_failed = self._has_failed, True
            if not has_warned:
                warn(
                    f"The cache in {self._folder} cannot be written to: {error.strerror}. Images "
                    "that are not in it are decoded each time. Make room, or lower cache_bytes."
                )

    def _add(self, path: Path, pixels: NDArray[np.uint8]) -> None:
        # Read this before the ledger, or another thread's write would look like a deletion.
        counted = self._counted
        blocks, length = _blocks(len(pixels) + _CHECKSUM_BYTES), _size_of(self._ledger)
        is_stale = self._known_entry is not None and not os.path.exists(self._known_entry)
        if counted is None or length < counted[0] or is_stale:
            counted = self._counted = length, length + self._free_blocks()
        if length + blocks > counted[1]:
            return
        self._counted = length, counted[1]  # A ledger that is shorter next time has been deleted.
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged(path) as draft:
            with open(draft, "wb") as file:
                file.write(pixels.data)
                file.write(_checksum(pixels))
            with open(self._ledger, "ab", buffering=0) as ledger:
                ledger.write(bytes(blocks))
                if ledger.tell() > counted[1]:
                    raise _NoRoomError
        self._known_entry = self._known_entry or path

    def _free_blocks(self) -> int:
        """Counts what is there, and deletes old drafts, which killed writers have left."""
        self._folder.mkdir(parents=True, exist_ok=True)
        used, self._known_entry = 0, None
        for folder, _, names in os.walk(self._folder):
            is_draft = os.path.basename(folder).startswith(".")
            with suppress(FileNotFoundError):  # A draft may have been finished meanwhile.
                if is_draft and time.time() - os.stat(folder).st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)
            if names and not is_draft:
                self._known_entry = os.path.join(folder, names[-1])
            used += sum(_blocks(_size_of(os.path.join(folder, name))) for name in names)
        if self._limit is not None:
            return self._limit // _BLOCK_BYTES - used
        room = shutil.disk_usage(self._folder).free // _BLOCK_BYTES + used
        return int(room * _DISK_SHARE) - used


def _size_of(path: str | Path) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0


def _blocks(size: int) -> int:
    """With the ledger's own byte for each."""
    return -(-size // (_BLOCK_BYTES - 1))


def _checksum(pixels: NDArray[np.uint8]) -> bytes:
    return google_crc32c.value(pixels).to_bytes(_CHECKSUM_BYTES)
