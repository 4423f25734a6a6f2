"""Counting the codes in each map, in parallel and once: the counts are kept in the cache folder."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, repeat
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

_FOLDER = "label-maps-2"
_CELL_BYTES = 24
_MAX_THREADS = 16
_MANY = 5000


class Scan(NamedTuple):
    """Map i has the rows offsets[i]:offsets[i + 1] of `cells`, which `tally` describes."""

    sizes: NDArray[np.int64]
    offsets: NDArray[np.int64]
    cells: NDArray[np.int64]

    @property
    def items(self) -> NDArray[np.int64]:
        """The map of each cell."""
        return np.repeat(np.arange(len(self.sizes)), np.diff(self.offsets))

    @classmethod
    def concat(cls, parts: Sequence["Scan"]) -> "Scan":
        sizes, offsets, cells = zip(*parts, strict=True)
        counts = np.concatenate([np.diff(each) for each in offsets])
        return cls(np.concatenate(sizes), offsets_from(counts), np.concatenate(cells))


_Entry = tuple[str, int, int, bytes]
"""A file's stamp, its height and width, and its summary."""
_DECODER = msgspec.msgpack.Decoder(dict[bytes, _Entry])


def scan(maps: ImageStore, check: Callable[[int, Size], None] = lambda *_: None) -> Scan:
    """A map is decoded, and `check` gets its size, only if its file is new or has changed."""

    def count(item: int) -> tuple[Size, bytes]:
        (size, cells), *others = (tally(part.content, part.name) for part in maps.parts(item))
        if others:
            size, cells = maps.measure(item), np.vstack([cells, *(each for _, each in others)])
            codes, places = np.unique(cells[:, :2], axis=0, return_inverse=True)
            cells = np.column_stack([codes, np.bincount(places, cells[:, 2]).astype(np.int64)])
        check(item, size)
        return size, cells.astype("<i8").tobytes()

    found = summaries(maps, _FOLDER, lambda items: [*map(count, items)])
    return Scan(
        np.array([size for size, _ in found], np.int64).reshape(-1, 2),
        offsets_from([len(cells) // _CELL_BYTES for _, cells in found]),
        np.frombuffer(b"".join([cells for _, cells in found]), "<i8").reshape(-1, 3),
    )


def summaries(
    maps: ImageStore,
    folder: str,
    summarise: Callable[[list[int]], list[tuple[Size, bytes]]],
    variants: Sequence[str] | None = None,
) -> list[tuple[Size, bytes]]:
    """What `summarise` gives for each map, from this `folder` of the cache if it is there.

    `summarise` is given at once all the items that are cut from one decoded file.
    `variants` has, for each map, a name for all else that its summary depends on.
    """
    holders = [*map(maps.holder, range(len(maps)))]
    endings = repeat("") if variants is None else (f"\0{variant}" for variant in variants)
    names = [
        os.fsencode(f"{maps.path(item) or maps.name(item)}{end}") if holder else b""
        for item, (holder, end) in enumerate(zip(holders, endings, strict=False))
    ]
    # Splits whose maps share a folder share a file.
    shared = next(filter(None, names), b"").rpartition(b"/")[0]
    file = cache_folder() / folder / hashlib.sha256(shared).hexdigest()[:32]
    files = [*filter(None, dict.fromkeys(holders))]
    found = storage.each(storage.stamp, files, is_remote=maps.is_remote)
    stamp_of = dict(zip([None, *files], ["", *found], strict=True))
    known, stamps = _read(file), [stamp_of[holder] for holder in holders]
    entries = [known.get(name, ("", 0, 0, b"")) for name in names]
    stale = [n for n, stamp in enumerate(stamps) if not stamp or entries[n][0] != stamp]
    if stale:
        if len(stale) > _MANY:
            message = (
                "evenfeed is reading %d label maps, and keeps what it finds for the next time."
            )
            logging.getLogger("evenfeed").warning(message, len(stale))
        threads = min(own_cores(), cpu_quota() or _MAX_THREADS, _MAX_THREADS)
        groups: dict[tuple[ImageStore, int], list[int]] = {}
        for item in stale:
            groups.setdefault(maps.whole(item)[:2], []).append(item)
        made = storage.each(
            summarise, groups.values(), is_remote=maps.is_remote, local_threads=threads
        )
        shown = progress.track(chain.from_iterable(made), len(stale), "Reading the label maps")
        for item, (size, summary) in zip(chain(*groups.values()), shown, strict=True):
            entries[item] = stamps[item], *size, summary
        if new := {name: entries[n] for n in stale if (name := names[n])}:
            _write(file, known | new)
    return [((height, width), summary) for _, height, width, summary in entries]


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
