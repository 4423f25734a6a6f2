"""Where a dataset's images are kept. Nothing is read until an image or its size is asked for."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.packed import Packed
from evenfeed.images.bands import RGB, PixelFormat
from evenfeed.images.decoding import (
    NPY_START,
    TIFF_STARTS,
    Region,
    Size,
    Values,
    refuse_other_size,
    refuse_oversize,
)
from evenfeed.images.stored import DecodeRule as DecodeRule
from evenfeed.images.stored import Stored as Stored
from evenfeed.images.stored import scattered
from evenfeed.images.tiff import Header, Layout, read_header
from evenfeed.images.values import Window

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

_HEADER_BYTES = 2**16
_SMALL_TIFF_BYTES = 2**24
_LARGE_PIXELS = 2**22
"""An image with more is judged and counted in parts, if it can be read so."""
_SMALL_PIXELS, _MIN_SAMPLES = 2**16, 4
_TIFF_SUFFIXES = (".tif", ".tiff")
_PLAIN_NAME = re.compile(r"\w[\w .-]*(?:/\w[\w .-]*)*")
_MISSING_IMAGE = (
    "Put the image there or, if the images are in another folder, pass it to load_dataset as "
    "images=."
)


class ImageStore(ABC):
    """Images by item number. Picklable, and safe to read from several threads."""

    rule: DecodeRule
    """That of all its images. A view of other stores has none."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def is_remote(self) -> bool: ...

    @abstractmethod
    def fetch(self, item: int) -> Stored: ...

    def path(self, item: int) -> str | None:
        """The image's file, if it is one."""
        return None

    def name(self, item: int) -> str | None:
        """Where messages say that the image is."""
        return self.path(item)

    def original_name(self, item: int) -> str | None:
        """The path of its file, or what a table or record says that its file was called."""
        return self.path(item)

    def measure(self, item: int) -> Size:
        header = self._header(self.path(item))
        return header.size if header else self.peek(item, Stored.measure)

    def holder(self, item: int) -> str | None:
        """The file that holds the image, alone or with others."""
        return self.path(item)

    def stamp(self, item: int) -> str:
        """Text that changes when its `holder` does. It is empty unless that is a local file."""
        return storage.local_stamp(path) if (path := self.holder(item)) else ""

    def pixel_format(self) -> PixelFormat:
        """That of every decoded image."""
        formats = {rule.pixel_format for rule in self.rules()} or {RGB}
        if len(formats) > 1:
            listed = " and ".join(sorted(f"{count} band(s) of {kind}" for count, kind in formats))
            raise DataError(
                f"The images of this dataset have {listed}. Load all its parts with the same "
                "bands= and dtype=."
            )
        return formats.pop()

    def whole(self, item: int) -> tuple["ImageStore", int, Region | None]:
        """The store and item that must be decoded to get this one, and what to cut from that."""
        return self, item, None

    def parts(self, item: int, count: int | None = None) -> Iterator[Stored]:
        """All of the image: at once, or for a large TIFF a few blocks at a time.

        With a `count`, about so many small parts from all over a large TIFF stand for it.
        """
        layout = self._layout(item)
        if not layout or math.prod(layout.size) <= _LARGE_PIXELS:
            return iter([self.fetch(item)])
        regions = layout.grid(_SMALL_PIXELS if count else _LARGE_PIXELS)
        if count:
            regions = [regions[n] for n in scattered(len(regions), max(count, _MIN_SAMPLES))]
        return (self.fetch_region(item, region) for region in regions)

    def fetch_region(self, item: int, region: Region) -> Stored:
        """It reads only that, where the image allows."""
        if layout := self._layout(item):
            refuse_other_size(layout.size, region.whole, layout.path)
            return Stored(layout.fetch(region), layout.path, self.rule)
        content, name, *_ = stored = self.fetch(item)
        if isinstance(content, bytes):
            return stored._replace(content=Window(content, region))
        assert isinstance(content, np.ndarray)
        refuse_other_size(stored.measure(), region.whole, name)
        return stored._replace(content=region.of(content))

    def _header(self, path: str | None) -> Header | None:
        """That of a TIFF. A remote one is read once for each load of its dataset."""
        if path and storage.suffix_of(path) in _TIFF_SUFFIXES:
            return read_header(path, storage.local_stamp(path) or self.rule.key, _MISSING_IMAGE)
        return None

    def _fetch_file(self, path: str) -> Stored:
        """A TIFF may be far too large to decode whole, which is better found before reading it."""
        limit = _SMALL_TIFF_BYTES if storage.suffix_of(path) in _TIFF_SUFFIXES else None
        if len(encoded := storage.read(path, 0, limit, remedy=_MISSING_IMAGE)) == limit:
            if header := self._header(path):
                refuse_oversize(header.size, path)
            encoded = storage.read(path)
        return Stored(encoded, path, self.rule)

    def _layout(self, item: int) -> Layout | None:
        header = self._header(self.path(item))
        return header.layout if header else None

    def peek(self, item: int, look: Callable[[Stored], T]) -> T:
        """What `look` finds in the image's header."""
        return look(self.fetch(item))

    def rule_of(self, item: int) -> DecodeRule:
        return self.rule

    def rules(self) -> set[DecodeRule]:
        return {self.rule}

    def is_in_memory(self, item: int) -> bool:
        """Whether it is kept as pixels."""
        return False

    def ready(self, item: int) -> NDArray[Any] | None:
        """The caller's own array, if decoding would only copy it. It must not be changed."""
        return None

    def may_keep(self, item: int, mode: str | None) -> bool:
        """Whether a cache of this mode may keep it from one epoch to the next."""
        return True


@dataclass(frozen=True, eq=False)
class ImageFiles(ImageStore):
    """Image files. `names` are relative to `folder`, or absolute."""

    folder: str
    names: Packed
    rule: DecodeRule

    @classmethod
    def of(cls, folder: str, names: Sequence[str], rule: DecodeRule) -> "ImageFiles":
        return cls(folder, Packed.of([name.encode(errors="surrogatepass") for name in names]), rule)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_remote(self) -> bool:
        return storage.is_url(self.folder)

    def path(self, item: int) -> str:
        name = self.names[item].decode(errors="surrogatepass")
        # Joining takes a quarter of a split's time, and for a plain name gives the same as this.
        is_plain = _PLAIN_NAME.fullmatch(name)
        return name.join(self._around) if is_plain else storage.join(self.folder, name)

    @cached_property
    def _around(self) -> tuple[str, str]:
        """What stands before a name in its path, and what stands after it."""
        path, query = storage.split_query(storage.join(self.folder, "x"))
        return path.removesuffix("x"), query

    def fetch(self, item: int) -> Stored:
        return self._fetch_file(self.path(item))

    def peek(self, item: int, look: Callable[[Stored], T]) -> T:
        path = self.path(item)
        head = storage.read(path, 0, _HEADER_BYTES, remedy=_MISSING_IMAGE)
        # Other formats may keep their tags at the end. A TIFF is turned whatever a rule says.
        if head.startswith((b"\xff\xd8", b"\x89PNG", NPY_START, *TIFF_STARTS)):
            with suppress(DataError):  # The header may be longer than what was read.
                return look(Stored(head, path, self.rule))
        return super().peek(item, look)


@dataclass(frozen=True, eq=False)
class ImageList(ImageStore):
    """The caller's own images: each a location, the bytes of a file, or an array."""

    images: Any
    rule: DecodeRule

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def is_remote(self) -> bool:
        return any(isinstance(image, str) and storage.is_url(image) for image in self.images)

    def path(self, item: int) -> str | None:
        image = self.images[item]
        return image if isinstance(image, str) else None

    def is_in_memory(self, item: int) -> bool:
        return isinstance(self.images[item], np.ndarray)

    def may_keep(self, item: int, mode: str | None) -> bool:
        return not self.is_in_memory(item)

    def ready(self, item: int) -> NDArray[Any] | None:
        image, conversion = self.images[item], self.rule.conversion
        if not (isinstance(image, np.ndarray) and image.flags.carray):
            return None
        if conversion is None:
            return image if image.shape[2] == RGB.bands else None
        is_same = conversion.bands in ("all", None) and conversion.leaves(Values(image))
        return image if is_same and image.shape[2] == self.rule.pixel_format.bands else None

    def fetch(self, item: int) -> Stored:
        image = self.images[item]
        if isinstance(image, str):
            return self._fetch_file(image)
        return Stored(image, f"images[{item}]", self.rule)


def _forwarded(method: Method) -> Method:
    """A view's method that asks the store which has the item."""
    name = method.__name__

    def forward(view: "ImageSelection", item: int, *arguments: Any) -> Any:
        store = view._stores[view._parts.item(item)]
        return getattr(store, name)(view._items.item(item), *arguments)

    return cast(Method, forward)


class ImageSelection(ImageStore):
    """Some of a store's images, in any order. Item i is `_items[i]` of `_stores[_parts[i]]`.

    A view of views takes over their stores, so that joining in a loop builds no deep nest.
    """

    def __init__(self, whole: ImageStore, items: NDArray[np.int64]) -> None:
        self._stores: tuple[ImageStore, ...] = (whole,)
        self._parts, self._items, self._rules = np.zeros(len(items), np.int32), items, whole.rules()
        if isinstance(whole, ImageSelection) and not isinstance(whole, ImageWindows):
            self._stores = whole._stores
            self._parts, self._items = whole._parts[items], whole._items[items]
            if len(self._stores) > len(items):
                used, parts = np.unique(self._parts, return_inverse=True)
                self._stores = tuple(map(self._stores.__getitem__, used.tolist()))
                self._parts = parts.astype(np.int32)

    def __len__(self) -> int:
        return len(self._items)

    @property
    def is_remote(self) -> bool:
        return any(store.is_remote for store in self._stores)

    def rules(self) -> set[DecodeRule]:
        return self._rules

    fetch = _forwarded(ImageStore.fetch)
    path = _forwarded(ImageStore.path)
    name = _forwarded(ImageStore.name)
    original_name = _forwarded(ImageStore.original_name)
    measure = _forwarded(ImageStore.measure)
    holder = _forwarded(ImageStore.holder)
    whole = _forwarded(ImageStore.whole)
    parts = _forwarded(ImageStore.parts)
    peek = _forwarded(ImageStore.peek)
    rule_of = _forwarded(ImageStore.rule_of)
    is_in_memory = _forwarded(ImageStore.is_in_memory)
    may_keep = _forwarded(ImageStore.may_keep)
    ready = _forwarded(ImageStore.ready)


class ImageChain(ImageSelection):
    """Several stores, one after another."""

    def __init__(self, parts: Sequence[ImageStore]) -> None:
        # No Python runs for each store of a part, so that joining in a loop stays quick.
        views = [ImageSelection(part, np.arange(len(part))) for part in parts]
        self._stores = tuple(chain.from_iterable(view._stores for view in views))
        self._rules = set().union(*(view._rules for view in views))
        firsts = accumulate((len(view._stores) for view in views), initial=0)
        numbers = (view._parts + first for view, first in zip(views, firsts, strict=False))
        self._parts = np.concatenate([np.zeros(0, np.int32), *numbers])
        self._items = np.concatenate([np.zeros(0, np.int64), *(view._items for view in views)])


class ImageWindows(ImageSelection):
    """Regions of a store's images. None is a file, but each has its whole's `original_name`.

    `windows` is [n, 5] of (item, x0, y0, x1, y1), and `sizes` has each item's (height, width).
    """

    path, ready = ImageStore.path, ImageStore.ready
    peek, parts = ImageStore.peek, ImageStore.parts

    def __init__(
        self, whole: ImageStore, windows: NDArray[np.int64], sizes: NDArray[np.int64]
    ) -> None:
        super().__init__(whole, windows[:, 0])
        self._windows, self._sizes = windows, sizes
        self._by_region: dict[tuple[ImageStore, int], bool] = {}

    def _source(self, item: int) -> tuple[ImageStore, int, Region]:
        """The image that is no window itself, and the region of it."""
        store, there = self._stores[self._parts.item(item)], self._items.item(item)
        whole, x0, y0, x1, y1 = self._windows[item].tolist()
        if not isinstance(store, ImageWindows):
            height, width = self._sizes[whole].tolist()
            return store, there, Region(x0, y0, x1, y1, (height, width))
        store, there, (left, top, _, _, size) = store._source(there)
        return store, there, Region(left + x0, top + y0, left + x1, top + y1, size)

    def fetch(self, item: int) -> Stored:
        store, there, region = self._source(item)
        return store.fetch_region(there, region)

    def whole(self, item: int) -> tuple[ImageStore, int, Region | None]:
        store, there, region = self._source(item)
        if (store, there) not in self._by_region:
            self._by_region[store, there] = store.is_in_memory(there) or bool(store._layout(there))
        return (self, item, None) if self._by_region[store, there] else (store, there, region)

    def joined(self, item: int, held: Callable[..., NDArray[Any] | None]) -> NDArray[Any] | None:
        """Its pixels from the blocks of a compressed local TIFF, or None if it is not of one.

        Neighbouring tiles share blocks, so these are what a cache should keep. `held` is its `get`.
        """
        store, there, region = self._source(item)
        if store.is_remote or not (layout := store._layout(there)) or layout.raw:
            return None
        refuse_other_size(layout.size, region.whole, layout.path)
        bands, dtype = store.rule.pixel_format
        pixels = np.empty((*region.size, bands), dtype)

        def decode(part: Region) -> Any:
            return store.fetch_region(there, part).decode(None)[0]

        for cell in layout.grid(_SMALL_PIXELS, region):
            block = held((store, there, cell), store, there, partial(decode, cell))
            shared = cell.shared_with(region)
            shared.of(pixels, region)[:] = (
                decode(shared) if block is None else shared.of(block, cell)
            )
        return pixels

    def name(self, item: int) -> str:
        store, there, region = self._source(item)
        return f"{store.name(there) or f'item {there}'} {[*region[:4]]}"

    def measure(self, item: int) -> Size:
        return self._source(item)[2].size
