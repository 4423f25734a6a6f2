"""A dataset's label maps: where each is kept, and how many pixels it has of each class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.table import Table
from evenfeed.data.label_maps.coding import VOID, Coding
from evenfeed.data.label_maps.scan import Scan
from evenfeed.images.stores import ImageChain, ImageSelection, ImageStore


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
        pixels = np.zeros(len(cells), np.int64)
        np.add.at(pixels, places, self.pixels)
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
        firsts = np.cumsum([0, *(len(part.codings) for part in parts)])
        return cls(
            ImageChain([part.files for part in parts]),
            tuple(coding for part in parts for coding in part.codings),
            np.concatenate(
                [part.parts + first for part, first in zip(parts, firsts, strict=False)]
            ),
            PixelCounts.concat([part.counts for part in parts]),
        )

    def take(self, items: NDArray[np.int64]) -> Self:
        files, counts = ImageSelection(self.files, items), self.counts.take_groups(items)
        return replace(self, files=files, parts=self.parts[items], counts=counts)

    def relabelled(self, label_of: NDArray[np.int64]) -> Self:
        """`label_of` has each class's new label, or -1 to make it void."""
        with_void = np.append(label_of, VOID).astype(np.int16)
        codings = tuple(each._replace(labels=with_void[each.labels]) for each in self.codings)
        return replace(self, codings=codings, counts=self.counts.relabelled(label_of))

    def name(self, item: int) -> str:
        return map_name(self.files, item)

    def read(self, item: int) -> NDArray[np.int16]:
        """A new [height, width] of dense classes, and -1 for void."""
        # It is imported late, because it loads Numba.
        from evenfeed.data.label_maps.decoding import decode_map

        content = self.files.fetch(item).content
        return decode_map(content, self.name(item), self.codings[self.parts[item]])


def map_name(files: ImageStore, item: int) -> str:
    return files.name(item) or f"label_maps[{item}]"
