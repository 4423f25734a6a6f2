"""Where a dataset's images are kept. Nothing is read until an image or its size is asked for."""

import bisect
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError, UnavailableError, warn
from evenfeed.core.packed import Packed
from evenfeed.images import jpeg
from evenfeed.images.bands import Conversion, measure_tiff, read_values
from evenfeed.images.decoding import (
    TIFF_STARTS,
    Picture,
    Size,
    annotated_as_turned,
    decode_image,
    decode_picture,
    depends_on_exif,
    measure_image,
    refuse_other_size,
    shrink,
)
from evenfeed.images.losses import ALPHA, FLAT, FULL_RANGE, Loss, is_usual, loss_in

T = TypeVar("T")

_HEADER_BYTES = 2**16
_JPEG_START = 0xFF
_DECODED_SAMPLES, _HEADER_SAMPLES = 64, 512
_PLAIN_NAME = re.compile(r"\w[\w .-]*(?:/\w[\w .-]*)*")
_MISSING_IMAGE = (
    "Put the image there or, if the images are in another folder, pass it to load_dataset as "
    "images=."
)


@dataclass(eq=False)
class DecodeRule:
    """How a dataset's files become 8-bit RGB.

    What one image cannot settle is judged from a fixed sample of them all. That happens when it is
    first needed, so loading opens no image, and every process and subset comes to the same result.

    Attributes:
        applies_exif: What is done with an orientation that the annotations do not settle.
        is_default: The user has not chosen `applies_exif`, so the dataset's quarter turns win.
        dataset: The images and their annotated sizes. The first `Contents` to have them sets it.
    """

    applies_exif: bool = False
    conversion: Conversion | None = None
    is_default: bool = False
    dataset: tuple["ImageStore", NDArray[np.int64]] | None = None
    _told: set[str] = field(default_factory=set)

    def applies_to(self, encoded: bytes, name: str, annotated: Size | None) -> bool:
        """The `apply_exif` of the decoders."""
        is_settled = not self.is_default or jpeg.is_upright(encoded)
        if is_settled or not depends_on_exif(encoded, name, annotated):
            return self.applies_exif
        if len(self.quarter_turns) > 1:
            raise DataError(
                f"{name} has an EXIF orientation. Some images of its dataset were annotated with "
                "theirs applied and others without, so pass exif='apply' or exif='ignore'."
            )
        return next(iter(self.quarter_turns), self.applies_exif)

    @property
    def quarter_turns(self) -> set[bool]:
        """Whether they were applied for annotating, in the images whose size shows it."""
        return self._quarter_turns if self.is_default and self.dataset else set()

    @cached_property
    def _quarter_turns(self) -> set[bool]:
        assert self.dataset
        images, sizes = self.dataset

        def was_applied(item: int) -> bool | None:
            size = tuple(sizes[item].tolist())
            return images.peek(item, lambda image: image.annotated_as_turned(size))

        # Portrait images may be few, and are the likeliest to have been turned.
        heights, widths = sizes.T
        shapes = np.flatnonzero(heights > widths), np.flatnonzero(heights < widths)
        items = [item for shape in shapes for item in _spaced(shape.tolist(), _HEADER_SAMPLES)]
        return {each for each in _of_readable(was_applied, images, items) if each is not None}

    def check(
        self, encoded: bytes, name: str, annotated: Size | None, pixels: NDArray[np.uint8]
    ) -> Loss | None:
        """Refuses pixels that lack most of what their file shows, unless it is an exception."""
        is_open = self.is_default and depends_on_exif(encoded, name, annotated)
        if is_open and not self.quarter_turns:
            done, other = ("apply", "ignore") if self.applies_exif else ("ignore", "apply")
            self._tell_once(
                "exif",
                f"{name} has an EXIF orientation, and its annotations do not say which way up it "
                f"was labelled. This format's default is to {done} it, here and in other images. "
                f"If the boxes are misplaced, pass exif={other!r}; if not, exif={done!r}.",
            )
        loss = self._loss_in(encoded, name, pixels)
        if loss and loss.fault and self.dataset:
            if is_usual(loss, self._losses):
                raise DataError(f"{name} {loss.fault}. {loss.remedy}")
            if not (loss == FLAT and FULL_RANGE in self._losses):
                self._tell_once(loss.kind, f"{name} {loss.fault}. Few others are like it.")
        return loss

    def _loss_in(self, encoded: bytes, name: str, pixels: NDArray[np.uint8]) -> Loss | None:
        if encoded[0] == _JPEG_START or (self.conversion and self.conversion.value_range):
            return None
        return loss_in(encoded, name, pixels, self.conversion is not None)

    @cached_property
    def _losses(self) -> list[Loss | None]:
        assert self.dataset
        images = self.dataset[0]

        def loss(item: int) -> Loss | None:
            content, name, *_ = stored = images.fetch(item)
            if isinstance(content, np.ndarray):
                return None
            return self._loss_in(content, name, stored.as_stored())

        return _of_readable(loss, images, judged_items(images))

    def _tell_once(self, kind: str, message: str) -> None:
        if kind not in self._told:
            self._told.add(kind)
            warn(message)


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
            refuse_other_size(self.measure(), annotated, name)
            return shrink(content.copy(), factor), self.measure()
        is_plain = content[:1] == b"\xff" and (not rule.is_default or jpeg.is_upright(content))
        applies = rule.applies_exif if is_plain else rule.applies_to(content, name, annotated)
        if rule.conversion:
            picture = self._converted(content, rule.conversion, annotated, applies, factor)
        else:
            picture = decode_picture(
                content, name, factor, depth, annotated=annotated, apply_exif=applies
            )
        if not is_plain and rule.check(content, name, annotated, picture[0]) == ALPHA:
            return self._converted(content, Conversion((3, 3, 3), None), annotated, applies, factor)
        return picture

    def as_stored(self) -> NDArray[np.uint8]:
        """All its pixels, unturned and unchecked. They must not be changed."""
        if isinstance(self.content, np.ndarray):
            return self.content
        decode = self.rule.conversion.decode if self.rule.conversion else None
        return decode_image(
            self.content, self.name, annotated=None, apply_exif=False, decode=decode
        )

    def _converted(
        self, encoded: bytes, how: Conversion, annotated: Size | None, applies: bool, factor: int
    ) -> Picture:
        whole = decode_image(
            encoded, self.name, annotated=annotated, apply_exif=applies, decode=how.decode
        )
        return shrink(whole, factor), (whole.shape[0], whole.shape[1])

    def annotated_as_turned(self, annotated: Size) -> bool | None:
        content, name, *_ = self
        return annotated_as_turned(content, name, annotated) if isinstance(content, bytes) else None

    def measure(self) -> Size:
        if isinstance(self.content, np.ndarray):
            return self.content.shape[0], self.content.shape[1]
        if self.rule.conversion and self.content.startswith(TIFF_STARTS):
            return measure_tiff(self.content, self.name)
        applies = self.rule.applies_to(self.content, self.name, None)
        return measure_image(self.content, self.name, apply_exif=applies)


class ImageStore(ABC):
    """Images by item number. Picklable, and safe to read from several threads."""

    is_cached = False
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
        return self.peek(item, Stored.measure)

    def peek(self, item: int, look: Callable[[Stored], T]) -> T:
        """What `look` finds in the image's header."""
        return look(self.fetch(item))

    def rule_of(self, item: int) -> DecodeRule:
        return self.rule

    def rules(self) -> set[DecodeRule]:
        return {self.rule}

    def is_in_memory(self, item: int) -> bool:
        """Whether it is kept as pixels, so that a cache would only copy them."""
        return False

    def picture(
        self, item: int, stored: Callable[[], Stored], annotated: Size | None, factor: int
    ) -> Picture:
        """The decoded image. `stored` fetches it once, which a cache may have no need to."""
        return stored().decode(annotated, factor)

    def holds(self, item: int) -> bool:
        """Whether a cache has the image, so that fetching it ahead would be wasted."""
        return False


def judged_items(images: ImageStore) -> Sequence[int]:
    """The items that are decoded to judge all of them."""
    return _spaced(range(len(images)), _DECODED_SAMPLES)


def _spaced(items: Sequence[int], max_count: int) -> Sequence[int]:
    return items[:: max(-(-len(items) // max_count), 1)]


def _of_readable(look: Callable[[int], T], images: ImageStore, items: Sequence[int]) -> list[T]:
    """A broken image matters only when it is used, but a result must not depend on the network."""

    def attempt(item: int) -> list[T]:
        try:
            return [look(item)]
        except UnavailableError:
            raise
        except DataError:
            return []

    return [*itertools.chain(*storage.each(attempt, items, is_remote=images.is_remote))]


def fit_range(conversion: Conversion, images: ImageStore, origin: str) -> None:
    """Set value_range="auto" from evenly spaced images, so that every process finds the same."""

    def sample(item: int) -> NDArray[np.float64]:
        content, name, *_ = images.fetch(item)
        if isinstance(content, np.ndarray):
            return conversion.sample(np.atleast_3d(content), np.nan, name)
        return conversion.sample(*read_values(content, name), name)

    items = judged_items(images)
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
        path = self.path(item)
        return Stored(storage.read(path, remedy=_MISSING_IMAGE), path, self.rule)

    def peek(self, item: int, look: Callable[[Stored], T]) -> T:
        path = self.path(item)
        head = storage.read(path, 0, _HEADER_BYTES, remedy=_MISSING_IMAGE)
        # Formats other than JPEG and PNG may keep their tags at the end.
        if head.startswith((b"\xff\xd8", b"\x89PNG")):
            with suppress(DataError):  # The header may be longer than what was read.
                return look(Stored(head, path, self.rule))
        return super().peek(item, look)


@dataclass(frozen=True, eq=False)
class ImageList(ImageStore):
    """The caller's own images: each a location, the bytes of a file, or RGB pixels."""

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

    def fetch(self, item: int) -> Stored:
        image = self.images[item]
        if isinstance(image, str):
            return Stored(storage.read(image), image, self.rule)
        return Stored(image, f"images[{item}]", self.rule)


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

    def peek(self, item: int, look: Callable[[Stored], T]) -> T:
        store, there = self._locate(item)
        return store.peek(there, look)

    def rule_of(self, item: int) -> DecodeRule:
        store, there = self._locate(item)
        return store.rule_of(there)

    def rules(self) -> set[DecodeRule]:
        return {rule for store in self._stores for rule in store.rules()}

    def is_in_memory(self, item: int) -> bool:
        store, there = self._locate(item)
        return store.is_in_memory(there)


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
