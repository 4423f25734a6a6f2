"""TFRecord files, read without TensorFlow.

A record is its length (8 bytes), the length's checksum (4), the data, and the data's checksum (4).
"""

import hashlib
import os
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.files import cache_folder, is_file_name, staged
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_of, split_words
from evenfeed.formats.discovery.sniffing import peek
from evenfeed.formats.tfrecord.example import Example
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import DecodeRule, ImageStore, Stored

_SNIFFED_BYTES = 2**12
_HEADER_BYTES = 12
_FOOTER_BYTES = 4
_MAX_RECORD_BYTES = 2**30
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_REMEDY = "Copy or export the shard again."
_USUAL_NAME = re.compile(r"\.(tf)?rec(ord)?s?\b", re.IGNORECASE)
_NUMBERING = re.compile(r"[-_.]?(\d+)-of-(\d+)")
_ENDING = re.compile(r"(\.(tf)?rec(ord)?s?|\.gz|\.zlib|\.bin|\.\d+)+$", re.IGNORECASE)
# A year, as in train2017, is part of the split's name and not a counter.
_COUNTER = re.compile(r"(?:[-_.]?(?<!\d)(?!20\d\d(?!\d))\d+)+$")


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _is_header(header: bytes) -> bool:
    return _checksum(header[:8]) == header[8:_HEADER_BYTES]


def _is_shard(start: bytes) -> bool:
    """Judges by the first `_SNIFFED_BYTES` of a file, which may be compressed."""
    try:
        inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        return _is_header(start) or _is_header(inflater.decompress(start, _HEADER_BYTES))
    except zlib.error:
        return False


@dataclass(frozen=True)
class Shard:
    """A compressed shard cannot be read by offset, so it has a plain `copy` in the cache folder."""

    path: str
    copy: str | None = None

    def name(self, number: int) -> str:
        return f"{self.path}: record {number}"

    def read(self, number: int, offset: int, length: int) -> bytes:
        file = self.path if self.copy is None else cache_folder() / self.copy
        if isinstance(file, Path) and not file.exists():  # It was deleted, or made elsewhere.
            scan(self.path, lambda *_: None)
        framed = storage.read(str(file), offset, length + _FOOTER_BYTES)
        return _verified(framed[:length], framed[length:], self.name(number))


def scan(path: str, take: Callable[[int, int, bytes], None]) -> Shard:
    """Give each record's number, offset and data to `take`, once its checksums have passed."""
    with storage.opened(path) as file, ExitStack() as stack:
        size: int | None = file.seek(0, os.SEEK_END)
        file.seek(0)
        start = file.read(_SNIFFED_BYTES)
        file.seek(0)
        shard, plain = Shard(path), None
        if start and not _is_header(start):
            if not _is_shard(start) and not start.startswith(b"\x1f\x8b"):
                raise DataError(
                    f"{shard.name(0)} has no valid header, so this is a damaged TFRecord file or "
                    f"another kind of file. {_REMEDY}"
                )
            # The copy is named by its content, so a shard that changes never meets an old one.
            digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
            file.seek(0)
            shard, size = Shard(path, copy := f"tfrecords/{digest.hexdigest()[:32]}"), None
            if not (target := cache_folder() / copy).exists():
                try:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    plain = stack.enter_context(stack.enter_context(staged(target)).open("wb"))
                except OSError as error:
                    raise DataError(
                        f"Cannot unpack {path} into {target.parent}: {error.strerror}. "
                        "Set EVENFEED_CACHE to a writable folder, or decompress the shard."
                    ) from error
        read = _inflating(file) if shard.copy else file.read
        for number, (offset, header, data, footer) in enumerate(_records(read, size, shard)):
            take(number, offset, data)
            if plain:
                plain.writelines([header, data, footer])
    return shard


def _records(
    read: Callable[[int], bytes], size: int | None, shard: Shard
) -> Iterator[tuple[int, bytes, bytes, bytes]]:
    """Yields for each record the data's offset, the header, the data and the footer."""
    offset = number = 0
    try:
        while header := read(_HEADER_BYTES):
            name, length = shard.name(number), int.from_bytes(header[:8], "little")
            offset += _HEADER_BYTES
            if len(header) == _HEADER_BYTES and not _is_header(header):
                raise DataError(f"{name} is corrupt: its length fails its checksum. {_REMEDY}")
            if length > _MAX_RECORD_BYTES:
                raise DataError(f"{name} has {length:,} bytes, over the limit of 1 GiB. {_REMEDY}")
            if size is not None and offset + length + _FOOTER_BYTES > size:
                raise EOFError
            data, footer = read(length), read(_FOOTER_BYTES)
            if len(footer) < _FOOTER_BYTES:
                raise EOFError
            yield offset, header, _verified(data, footer, name), footer
            offset, number = offset + length + _FOOTER_BYTES, number + 1
    except EOFError:
        raise DataError(f"{shard.name(number)} runs past the end of its file. {_REMEDY}") from None
    except zlib.error as error:
        raise DataError(f"{shard.name(number)} is corrupt: {error}. {_REMEDY}") from error


def _verified(data: bytes, footer: bytes, name: str) -> bytes:
    if _checksum(data) != footer:
        raise DataError(f"{name} is corrupt: its data fails its checksum. {_REMEDY}")
    return data


def _inflating(file: BinaryIO) -> Callable[[int], bytes]:
    """The `read` of gzip or zlib streams that follow one another. Python's own reads only gzip."""
    import pyarrow as pa

    stream = pa.CompressedInputStream(file, "gzip")

    def read(count: int) -> bytes:
        try:
            return stream.read_buffer(count).to_pybytes()
        except OSError as error:
            if str(error).startswith("zlib"):
                raise zlib.error(str(error).strip()) from error
            raise (EOFError() if str(error).startswith("Truncated") else error) from None

    return read


def _shard_series(folder: Folder, listing: Listing) -> Iterator[Source]:
    """Files whose names differ only by a number are the shards of one split."""
    groups = defaultdict(list)
    for suffix, names in folder.by_suffix.items():
        is_known = suffix in IMAGE_SUFFIXES or is_file_name(suffix)
        for name in () if is_known and suffix not in (".gz", ".bin") else names:
            base = _COUNTER.sub("", _ENDING.sub("", _NUMBERING.sub("", name)))
            total = _NUMBERING.search(name)
            groups[base, total and total[2], suffix in (".gz", ".zlib")].append(name)
    for (base, *_), names in groups.items():
        shards = tuple(sorted(folder / name for name in names))
        is_named = _USUAL_NAME.search(names[0])
        # Only the first shard is opened, so that a damaged later one gets the reader's error.
        if is_named or ("tfevents" not in base and _is_shard(peek(shards[0], 0, _SNIFFED_BYTES))):
            split = base if split_words(base) or split_of(folder.path) == "all" else None
            yield Source(shards[0], split or split_of(folder.path), shards=shards, is_series=True)


TFRECORD = Evidence("tfrecord", (_shard_series,), is_sharded=True)


@dataclass(frozen=True, eq=False)
class RecordImages(ImageStore):
    shards: tuple[Shard, ...]
    places: NDArray[np.int64]
    """[items, 4] of (shard, number in it, offset, length)."""
    ids: NDArray[Any]
    """Where a record has no source_id, as in Roboflow's, its id is its file's name."""
    rule: DecodeRule

    def __len__(self) -> int:
        return len(self.places)

    @property
    def is_remote(self) -> bool:
        return any(storage.is_url(shard.path) and not shard.copy for shard in self.shards)

    def name(self, item: int) -> str:
        shard, number, _, _ = self.places[item].tolist()
        return self.shards[shard].name(number)

    def holder(self, item: int) -> str:
        return self.shards[self.places.item(item, 0)].path

    def original_name(self, item: int) -> str:
        return str(self.ids.item(item))

    def fetch(self, item: int) -> Stored:
        shard, *place = self.places[item].tolist()
        example = Example(self.shards[shard].read(*place), self.name(item))
        if not example.image:
            raise DataError(
                f"{example.name} has no image/encoded. Records that only name their image are not "
                "supported: export them with the images inside."
            )
        return Stored(example.image, example.name, self.rule, example.strings("object/mask"))
