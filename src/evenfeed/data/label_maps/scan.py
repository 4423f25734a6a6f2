"""Counting the codes in each map, in parallel and once: the counts are kept in the cache folder."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.files import cache_folder, staged
from evenfeed.core.limits import cpu_quota, own_cores
from evenfeed.core.packed import offsets_from
from evenfeed.display import progress
from evenfeed.images.decoding import Size
from evenfeed.images.maps import tally
from evenfeed.images.stores import ImageStore

_FOLDER = "label-maps-1"
_CELL_BYTES = 24
_MOST_THREADS = 16
_MANY = 5000


class Scan(NamedTuple):
    """Map i has the rows offsets[i]:offsets[i + 1] of `cells`, which `Tally` describes."""

    sizes: NDArray[np.int64]
    offsets: NDArray[np.int64]
    cells: NDArray[np.int64]


_Entry = tuple[str, int, int, bytes]
"""A file's stamp, its height and width, and its cells."""
_DECODER = msgspec.msgpack.Decoder(dict[bytes, _Entry])


def scan(maps: ImageStore, check: Callable[[int, Size], None] = lambda *_: None) -> Scan:
    """A map is decoded, and `check` gets its size, only if its file is new or has changed."""
    paths = [*map(maps.path, range(len(maps)))]
    names = [None if path is None else os.fsencode(path) for path in paths]
    file = _cache_file(next(filter(None, names), b""))
    known, stamps = _read(file), [*storage.each(_stamp, paths, is_remote=maps.is_remote)]
    entries = [known.get(name or b"", ("", 0, 0, b"")) for name in names]
    stale = [n for n, stamp in enumerate(stamps) if not stamp or entries[n][0] != stamp]

    def count(item: int) -> _Entry:
        stored = maps.fetch(item)
        size, cells = tally(stored.content, stored.name)
        check(item, size)
        return stamps[item], *size, cells.astype("<i8").tobytes()

    if stale:
        if len(stale) > _MANY:
            message = "evenfeed is counting the pixels of %d label maps, and keeps the counts."
            logging.getLogger("evenfeed").warning(message, len(stale))
        threads = min(own_cores(), cpu_quota() or _MOST_THREADS, _MOST_THREADS)
        counted = storage.each(count, stale, is_remote=maps.is_remote, local_threads=threads)
        for item, entry in zip(stale, progress.track(counted, len(stale), "Counting"), strict=True):
            entries[item] = entry
        if new := {name: entries[n] for n in stale if (name := names[n])}:
            _write(file, known | new)
    return Scan(
        np.array([entry[1:3] for entry in entries], np.int64).reshape(-1, 2),
        offsets_from([len(entry[3]) // _CELL_BYTES for entry in entries]),
        np.frombuffer(b"".join([entry[3] for entry in entries]), "<i8").reshape(-1, 3),
    )


def _stamp(path: str | None) -> str:
    return "" if path is None else storage.stamp(path)


def _cache_file(first: bytes) -> Path:
    """Splits whose maps share a folder share a file."""
    return cache_folder() / _FOLDER / hashlib.sha256(first.rpartition(b"/")[0]).hexdigest()[:32]


def _read(file: Path) -> dict[bytes, _Entry]:
    with suppress(OSError, msgspec.DecodeError):
        data = file.read_bytes()
        if hashlib.sha256(data[32:]).digest() == data[:32]:
            return _DECODER.decode(data[32:])
    return {}


def _write(file: Path, entries: dict[bytes, _Entry]) -> None:
    """The counts can always be made again, so a folder that cannot be written is no fault."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with staged(file) as draft:
            data = msgspec.msgpack.encode(entries)
            draft.write_bytes(hashlib.sha256(data).digest() + data)
