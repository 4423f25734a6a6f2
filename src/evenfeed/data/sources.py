"""The images of a batch by number, so that a plan can name them without holding them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.store import Masks
from evenfeed.data.objects import ObjectTable
from evenfeed.data.source import Source
from evenfeed.images.decoding import Size

_MASK_PIXELS_AT_ONCE = 2**25


class Sources(list[Source]):
    """The rows' own images, then their partners, then any that ops have made.

    Args:
        own: The rows' own images.
        contents: The dataset that partners come from.
        substitutes: The item that stands in for each unreadable one.

    Attributes:
        has_edits: Whether any of them may differ from its item.
    """

    def __init__(
        self,
        own: Sequence[Source],
        contents: Contents,
        substitutes: Mapping[int, int] = MappingProxyType({}),
    ) -> None:
        super().__init__(own)
        self.contents, self.substitutes = contents, substitutes
        self.has_edits = {source.table for source in own} != {contents.objects}
        self._borrowed: dict[int, int] = {}

    def borrow(self, items: list[int]) -> NDArray[np.int64]:
        """The numbers of these items, which are added unless they are there."""
        items = [*map(self.substitutes.get, items, items)]
        for item in items:
            if item not in self._borrowed:
                self._borrowed[item] = len(self)
                self.append(Source(self.contents, item, is_borrowed=True))
        return np.array([*map(self._borrowed.get, items)])

    def add(self, source: Source) -> int:
        """The number of an image that an op has made."""
        self.has_edits = True
        self.append(source)
        return len(self) - 1

    def of(self, images: NDArray[np.int64]) -> list[Source]:
        return [*map(self.__getitem__, images.tolist())]

    def sizes(self, images: NDArray[np.int64]) -> NDArray[np.int64]:
        """[n, 2] of (width, height). An image whose size is not annotated is measured."""
        sources = self.of(images)
        sizes = known_sizes(sources)
        if unknown := (sizes[:, 0] < 0).nonzero()[0].tolist():
            chosen, is_remote = [sources[n] for n in unknown], self.contents.images.is_remote
            sizes[unknown] = [*storage.each(_measure, chosen, is_remote=is_remote)]
        return sizes[:, ::-1].copy()

    def objects(self, images: NDArray[np.int64], sizes: NDArray[np.int64]) -> ObjectTable:
        """A group of objects in pixels for each image, given their (width, height) `sizes`."""
        sources = self.of(images)
        groups = np.array([source.group for source in sources])
        if not self.has_edits or len({source.table for source in sources}) == 1:
            objects = sources[0].table.take_groups(groups)
        else:
            places: dict[ObjectTable, list[int]] = {}
            for place, source in enumerate(sources):
                places.setdefault(source.table, []).append(place)
            parts = [table.take_groups(groups[own]) for table, own in places.items()]
            objects = ObjectTable.concat(parts).take_groups(np.argsort([*chain(*places.values())]))
        return objects.with_sizes(lambda: sizes[objects.groups(), ::-1])

    def require(self, field: str, images: NDArray[np.int64]) -> None:
        """Refuse the images whose `field` an edit has left behind."""
        for source in self.of(images) if self.has_edits else ():
            source.require(field)

    def have_outlines(self, images: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each image's masks still lie where its boxes do."""
        is_left = [source.outdated.keys() & {"masks", "outlines"} for source in self.of(images)]
        return np.array([not each for each in is_left], bool)

    def polygons(
        self,
        masks: Masks,
        images: NDArray[np.int64],
        numbers: NDArray[np.int64],
        sizes: NDArray[np.int64],
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """`Masks.polygons`, for the masks of the objects with these numbers in these images."""
        try:
            return masks.polygons(sizes, lambda row: self[images[row]].object_name(numbers[row]))
        except DataError:
            for source, number in zip(self.of(images), numbers.tolist(), strict=True):
                with Blame(source):
                    source.shape(number)
            raise

    def masks(
        self, images: NDArray[np.int64], numbers: NDArray[np.int64]
    ) -> Iterator[tuple[slice, list[Patch | None]]]:
        """The masks of the objects with these numbers in these images, as parts of that list.

        Large ones are drawn a few at a time, so that hundreds of them take no room.
        """
        pairs = [*zip(images.tolist(), numbers.tolist(), strict=True)]
        areas = [math.prod(self[image].size()) for image in dict(pairs)]
        count = max(_MASK_PIXELS_AT_ONCE // max(areas, default=1), 1)
        for start in range(0, len(pairs), count):
            patches = []
            for image, own in groupby(pairs[start : start + count], itemgetter(0)):
                with Blame(source := self[image]):
                    patches += source.patches([*map(itemgetter(1), own)])
            yield slice(start, start + len(patches)), patches


class Blame:
    """A block in which a `DataError` is about this source."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, DataError):
            blame(error, self._source)


def blame(error: DataError, source: Source) -> None:
    """Mark the error as this source's, unless one that it borrowed from is already blamed."""
    vars(error).setdefault("_item", source.item)


def blamed_item(error: DataError, default: int) -> int:
    return int(vars(error).get("_item", default))


def known_sizes(sources: Sequence[Source]) -> NDArray[np.int64]:
    """[sources, 2] of the (height, width) that take no reading, and -1 for the others."""
    if len({s.known_size or s.contents for s in sources}) == 1 and not sources[0].known_size:
        sizes = sources[0].contents.sizes[[source.item for source in sources]]
        if sizes.min() > 0:
            return sizes
    return np.array([s.known_size or s.recall_size() or (-1, -1) for s in sources], np.int64)


def _measure(source: Source) -> Size:
    with suppress(DataError):
        return source.size()
    with Blame(source):  # The decoder says better than the header what is wrong.
        return source.picture()[1]
