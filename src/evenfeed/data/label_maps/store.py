"""A dataset's label maps: where each is kept, and how many pixels it has of each class."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.core.packed import offsets_from
from evenfeed.core.table import Table
from evenfeed.data.label_maps.coding import VOID, Coding
from evenfeed.data.label_maps.scan import Scan, summaries
from evenfeed.images.decoding import Size
from evenfeed.images.stored import Stored
from evenfeed.images.stores import ImageChain, ImageSelection, ImageStore, ImageWindows

_TILES_FOLDER = "label-map-tiles-1"


@dataclass(eq=False)
class PixelCounts(Table):
    """Each item is a group. A class may have several rows in one, and void has none."""

    labels: NDArray[np.int64]
    pixels: NDArray[np.int64]

    def relabelled(self, label_of: NDArray[np.int64]) -> Self:
        return replace(self, labels=label_of[self.labels]).without_void()

    def merged(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """Offsets, labels and pixels, with one row for each class of an item, sorted by label."""
        width = int(self.labels.max(initial=0)) + 1
        cells, places = np.unique(self.groups() * width + self.labels, return_inverse=True)
        pixels = np.bincount(places, self.pixels).astype(np.int64)
        return cells.searchsorted(np.arange(len(self.offsets)) * width), cells % width, pixels

    def without_void(self) -> Self:
        rows = np.flatnonzero(self.labels >= 0)
        return self.take(rows, np.searchsorted(rows, self.offsets))


@dataclass(frozen=True, eq=False)
class LabelMaps:
    """Item i is read by `codings[parts[i]]`, since joined datasets may code a class differently."""

    files: ImageStore
    codings: tuple[Coding, ...]
    parts: NDArray[np.int64]
    counts: PixelCounts

    @classmethod
    def of(cls, files: ImageStore, found: Scan, coding: Coding) -> Self:
        values, colours, pixels = found.cells.T
        labels = coding.labels_of(values, colours).astype(np.int64)
        counts = PixelCounts(found.offsets, labels, pixels).without_void()
        return cls(files, (coding,), np.zeros(len(files), np.int64), counts)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        # Equal codings are kept once, so that joining in a loop does not gather one for each round.
        codings = {_key(coding): coding for part in parts for coding in part.codings}
        number_of = {key: number for number, key in enumerate(codings)}
        numbers = (np.array([number_of[_key(c)] for c in p.codings])[p.parts] for p in parts)
        return cls(
            ImageChain([part.files for part in parts]),
            tuple(codings.values()),
            np.concatenate([*numbers]),
            PixelCounts.concat([part.counts for part in parts]),
        )

    def take(self, items: NDArray[np.int64]) -> Self:
        files, counts = ImageSelection(self.files, items), self.counts.take_groups(items)
        return replace(self, files=files, parts=self.parts[items], counts=counts)

    def tiled(self, windows: NDArray[np.int64], sizes: NDArray[np.int64]) -> Self:
        """The maps of these `ImageWindows`, with the pixels of each counted."""
        files = ImageWindows(self.files, windows, sizes)
        maps = replace(self, files=files, parts=self.parts[windows[:, 0]])
        found = maps.summaries(_TILES_FOLDER, _counted)
        pairs = np.frombuffer(b"".join(found), "<i8").reshape(-1, 2)
        offsets = offsets_from([len(each) // 16 for each in found])
        return replace(maps, counts=PixelCounts(offsets, *pairs.T.astype(np.int64, "C")))

    def summaries(
        self, folder: str, summarise: Callable[[NDArray[np.int16]], bytes]
    ) -> list[bytes]:
        """What `summarise` makes of each map. A file is decoded once for all its tiles, and the
        results are kept in this `folder` of the cache."""

        def of_one_file(items: list[int]) -> list[tuple[Size, bytes]]:
            decoded, found = {}, []
            for item in items:
                region = self.files.whole(item)[2]
                if (part := self.parts[item]) not in decoded:
                    decoded[part] = self.read_whole(item, region.whole if region else None)
                classes = region.of(decoded[part]) if region else decoded[part]
                found.append(((classes.shape[0], classes.shape[1]), summarise(classes)))
            return found

        hashes = [hashlib.sha256(_key(coding)).hexdigest()[:16] for coding in self.codings]
        variants = [hashes[part] for part in self.parts.tolist()]
        return [summary for _, summary in summaries(self.files, folder, of_one_file, variants)]

    def relabelled(self, label_of: NDArray[np.int64]) -> Self:
        """`label_of` has each class's new label, or -1 to make it void."""
        codings = tuple(each.relabelled(label_of) for each in self.codings)
        return replace(self, codings=codings, counts=self.counts.relabelled(label_of))

    def name(self, item: int) -> str:
        return map_name(self.files, item)

    def read(self, item: int) -> NDArray[np.int16]:
        """A new [height, width] of dense classes, and -1 for void."""
        return self.decode(item, self.files.fetch(item))

    def read_whole(self, item: int, size: Size | None) -> NDArray[np.int16]:
        """That of the file which must be decoded for this item. Any other `size` is refused."""
        files, number, _ = self.files.whole(item)
        classes = self.decode(item, files.fetch(number))
        if size and classes.shape != size:
            raise DataError(f"{map_name(files, number)} has changed its size. Load it again.")
        return classes

    def decode(self, item: int, stored: Stored) -> NDArray[np.int16]:
        # It is imported late, because it loads Numba.
        from evenfeed.data.label_maps.decoding import decode_map

        return decode_map(stored.content, self.name(item), self.codings[self.parts[item]])


def _key(coding: Coding) -> bytes:
    return coding.codes.tobytes() + coding.labels.tobytes() + bytes([coding.is_by_colour])


def _counted(classes: NDArray[np.int16]) -> bytes:
    """Pairs of a label and its pixels. Counting runs is quicker than counting pixels."""
    flat = classes.reshape(-1)
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    pixels = np.bincount(flat[starts] - VOID, np.diff(starts, append=len(flat)))[1:]
    return np.column_stack([np.flatnonzero(pixels), pixels[pixels > 0]]).astype("<i8").tobytes()


def map_name(files: ImageStore, item: int) -> str:
    return files.name(item) or f"label_maps[{item}]"
