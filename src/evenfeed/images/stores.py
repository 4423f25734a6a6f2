"""Where a dataset's images are kept. Nothing is read until an image or its size is asked for."""

import bisect
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError, warn
from evenfeed.core.packed import Packed
from evenfeed.images import jpeg
from evenfeed.images.bands import Conversion, loss_in, measure_tiff, read_values
from evenfeed.images.decoding import (
    TIFF_STARTS,
    Picture,
    Size,
    decode_image,
    decode_picture,
    depends_on_exif,
    measure_image,
    shrink,
)

_HEADER_BYTES = 2**16
_JPEG_START = 0xFF
_RANGE_SAMPLES = 64
_PLAIN_NAME = re.compile(r"\w[\w .-]*(?:/\w[\w .-]*)*")
_MISSING_IMAGE = (
    "Put the image there or, if the images are in another folder, pass it to load_dataset as "
    "images=."
)


@dataclass(eq=False)
class DecodeRule:
    """How a dataset's files become 8-bit RGB, and what the user has yet to be told about that.

    Attributes:
        applies_exif: What is done with an orientation that the annotated size does not settle.
        announces_exif: The user has not chosen, and is told so at the first image where it matters.
        announces_loss: The same for an image that loses most of what its file shows.
    """

    applies_exif: bool = False
    conversion: Conversion | None = None
    announces_exif: bool = False
    announces_loss: bool = True

    def announce(self, encoded: bytes, name: str, annotated: Size | None, picture: Picture) -> None:
        if self.announces_exif and depends_on_exif(encoded, name, annotated):
            self.announces_exif = False
            done, other = ("apply", "ignore") if self.applies_exif else ("ignore", "apply")
            warn(
                f"{name} has an EXIF orientation, and its annotations do not say which way up it "
                f"was labelled. This format's default is to {done} it, here and in other images. "
                f"If the boxes are misplaced, pass exif={other!r}; if not, exif={done!r}."
            )
        conversion = self.conversion
        is_settled = encoded[0] == _JPEG_START or (conversion and conversion.value_range)
        if self.announces_loss and not is_settled:
            loss = loss_in(encoded, name, picture[0], conversion is not None)
            if loss and self.announces_loss:
                self.announces_loss = False
                warn(f"{name} {loss} Other images of the dataset may be like it.")


class Stored(NamedTuple):
    """One image as it is kept: the bytes of a file, or RGB pixels."""

    content: bytes | NDArray[np.uint8]
    name: str
    rule: DecodeRule
    masks: Sequence[bytes] = ()
    """PNGs that are kept with the image."""

    def decode(self, annotated: Size | None, factor: int = 1, depth: int | None = None) -> Picture:
        """New, contiguous pixels as `decode_picture` describes them, or a `DataError`."""
        content, name, rule, _ = self
        if isinstance(content, np.ndarray):
            return shrink(content.copy(), factor), self.measure()
        applies = rule.applies_exif
        if rule.conversion:
            decode = rule.conversion.decode
            whole = decode_image(
                content, name, annotated=annotated, apply_exif=applies, decode=decode
            )
            picture = shrink(whole, factor), (whole.shape[0], whole.shape[1])
        else:
            picture = decode_picture(
                content, name, factor, depth, annotated=annotated, apply_exif=applies
            )
        if content[0] != _JPEG_START or (rule.announces_exif and not jpeg.is_upright(content)):
            rule.announce(content, name, annotated, picture)
        return picture

    def measure(self) -> Size:
        if isinstance(self.content, np.ndarray):
            return self.content.shape[0], self.content.shape[1]
        if self.rule.conversion and self.content.startswith(TIFF_STARTS):
            return measure_tiff(self.content, self.name)
        return measure_image(self.content, self.name, apply_exif=self.rule.applies_exif)


class ImageStore(ABC):
    """Images by item number. Picklable, and safe to read from several threads."""

    is_cached = False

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
        return self.fetch(item).measure()

    @abstractmethod
    def rule_of(self, item: int) -> DecodeRule: ...

    def picture(
        self, item: int, stored: Callable[[], Stored], annotated: Size | None, factor: int
    ) -> Picture:
        """The decoded image. `stored` fetches it once, which a cache may have no need to."""
        return stored().decode(annotated, factor)

    def holds(self, item: int) -> bool:
        """Whether a cache has the image, so that fetching it ahead would be wasted."""
        return False


def fit_range(conversion: Conversion, images: ImageStore, origin: str) -> None:
    """Set value_range="auto" from evenly spaced images, so that every process finds the same."""

    def sample(item: int) -> NDArray[np.float64]:
        content, name, *_ = images.fetch(item)
        if isinstance(content, np.ndarray):
            return conversion.sample(np.atleast_3d(content), np.nan, name)
        return conversion.sample(*read_values(content, name), name)

    items = range(0, len(images), max(-(-len(images) // _RANGE_SAMPLES), 1))
    conversion.fit([*storage.each(sample, items, is_remote=images.is_remote)], origin)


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
        start, end = self.names.offsets[item : item + 2].tolist()
        name = self.names.buffer[start:end].decode(errors="surrogatepass")
        # Joining properly takes ten times as long, and for a plain name gives the same.
        is_plain = _PLAIN_NAME.fullmatch(name)
        return name.join(self._around) if is_plain else storage.join(self.folder, name)

    @cached_property
    def _around(self) -> tuple[str, str]:
        """What stands before a name in its path, and what stands after it."""
        path, query = storage.split_query(storage.join(self.folder, "x"))
        return path.removesuffix("x"), query

    def fetch(self, item: int) -> Stored:
        path = self.path(item)
        # Stored's own constructor is written in Python, and would take three times as long.
        return tuple.__new__(
            Stored, (storage.read(path, remedy=_MISSING_IMAGE), path, self.rule, ())
        )

    def measure(self, item: int) -> Size:
        path = self.path(item)
        head = storage.read(path, 0, _HEADER_BYTES, remedy=_MISSING_IMAGE)
        # Formats other than JPEG and PNG may keep their tags at the end.
        if head.startswith((b"\xff\xd8", b"\x89PNG")):
            with suppress(DataError):  # The header may be longer than what was read.
                return Stored(head, path, self.rule).measure()
        return super().measure(item)

    def rule_of(self, item: int) -> DecodeRule:
        return self.rule


@dataclass(frozen=True, eq=False)
class ImageList(ImageStore):
    """The caller's own images: each a location, the bytes of a file, or RGB pixels."""

    images: Sequence[str | bytes | NDArray[np.uint8]]
    rule: DecodeRule

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def is_remote(self) -> bool:
        return any(isinstance(image, str) and storage.is_url(image) for image in self.images)

    def path(self, item: int) -> str | None:
        image = self.images[item]
        return image if isinstance(image, str) else None

    def fetch(self, item: int) -> Stored:
        image = self.images[item]
        if isinstance(image, str):
            return Stored(storage.read(image), image, self.rule)
        return Stored(image, f"images[{item}]", self.rule)

    def rule_of(self, item: int) -> DecodeRule:
        return self.rule


class _View(ImageStore):
    """The images of other stores, numbered anew."""

    _stores: tuple[ImageStore, ...]

    @abstractmethod
    def _locate(self, item: int) -> tuple[ImageStore, int]: ...

    @property
    def is_remote(self) -> bool:
        return any(store.is_remote for store in self._stores)

    def fetch(self, item: int) -> Stored:
        store, there = self._locate(item)
        return store.fetch(there)

    def path(self, item: int) -> str | None:
        store, there = self._locate(item)
        return store.path(there)

    def name(self, item: int) -> str | None:
        store, there = self._locate(item)
        return store.name(there)

    def original_name(self, item: int) -> str | None:
        store, there = self._locate(item)
        return store.original_name(there)

    def measure(self, item: int) -> Size:
        store, there = self._locate(item)
        return store.measure(there)

    def rule_of(self, item: int) -> DecodeRule:
        store, there = self._locate(item)
        return store.rule_of(there)


class ImageChain(_View):
    """Several stores, one after another."""

    def __init__(self, parts: Sequence[ImageStore]) -> None:
        self._stores = tuple(parts)
        self._starts = list(itertools.accumulate(map(len, parts), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def _locate(self, item: int) -> tuple[ImageStore, int]:
        number = bisect.bisect_right(self._starts, item) - 1
        return self._stores[number], item - self._starts[number]

    def fetch(self, item: int) -> Stored:
        """It runs for every image, and so does without the call of `_locate`."""
        number = bisect.bisect_right(self._starts, item) - 1
        return self._stores[number].fetch(item - self._starts[number])


class ImageSelection(_View):
    """Some of a store's images, in any order."""

    def __init__(self, whole: ImageStore, items: NDArray[np.int64]) -> None:
        self._stores = (whole,)
        self._items: NDArray[np.int64] = items
        if isinstance(whole, ImageSelection):
            self._stores, self._items = whole._stores, whole._items[items]

    def __len__(self) -> int:
        return len(self._items)

    def _locate(self, item: int) -> tuple[ImageStore, int]:
        return self._stores[0], self._items.item(item)
