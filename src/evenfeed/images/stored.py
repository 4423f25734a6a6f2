"""One image as it is kept, and the rule of its dataset by which it becomes pixels."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys, storage
from evenfeed.core.errors import DataError, warn
from evenfeed.core.spacing import evenly_spaced
from evenfeed.images import bands, jpeg
from evenfeed.images.bands import FLAT, FULL_RANGE, RGB, Conversion, Loss, PixelFormat
from evenfeed.images.decoding import (
    NPY_START,
    TIFF_STARTS,
    TURNS,
    UPRIGHT,
    Picture,
    Size,
    Values,
    cut,
    depends_on_exif,
    measure_image,
    orientation_of,
    refuse_other_size,
    refuse_oversize,
    shrink,
    size_decides,
    take_bands,
    turned,
    turned_size,
)
from evenfeed.images.tiff import measure_tiff
from evenfeed.images.values import Content, Window, measure_npy, read_values

T = TypeVar("T")

_DECODED_SAMPLES, _HEADER_SAMPLES = 64, 512
_LARGEST_JPEG_REDUCTION = 8
_AS_RGB = Conversion()


class Images(Protocol):
    """What judging a dataset asks of its `ImageStore`."""

    def __len__(self) -> int: ...

    @property
    def is_remote(self) -> bool: ...

    def peek(self, item: int, look: Callable[["Stored"], T]) -> T: ...

    def parts(self, item: int, count: int | None = None) -> Iterable["Stored"]: ...


@dataclass(eq=False)
class DecodeRule:
    """How a dataset's files become pixels.

    What one image cannot settle is judged from a fixed sample of them all. That happens when it is
    first needed, so loading opens no image, and every process and subset comes to the same result.

    Attributes:
        applies_exif: What is done with an orientation that the annotations do not settle.
        is_default: The user has not chosen `applies_exif`, so the dataset's quarter turns win.
        dataset: The images and their annotated sizes. The first `Contents` to have them sets it.
        lossy: The names of the images that `refuse_usual` has let pass.
        key: Tells this load of the dataset from others.
    """

    applies_exif: bool = False
    conversion: Conversion | None = None
    is_default: bool = False
    dataset: tuple[Images, NDArray[np.int64]] | None = None
    lossy: set[str] = field(default_factory=set)
    key: bytes = field(default_factory=lambda: os.urandom(8))
    _told: set[str] = field(default_factory=set)

    def applies_to(self, encoded: bytes, name: str, annotated: Size | None) -> bool:
        """Whether an orientation is applied that the annotated size does not settle."""
        if not (self.is_default and depends_on_exif(encoded, name, annotated)):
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
        items = [n for shape in shapes for n in evenly_spaced(shape.tolist(), _HEADER_SAMPLES)]
        found = storage.readable(was_applied, items, is_remote=images.is_remote)
        return {each for each in found if each is not None}

    @property
    def pixel_format(self) -> PixelFormat:
        if not (conversion := self.conversion):
            return RGB
        return PixelFormat(conversion.band_count or self._first_bands[0], conversion.dtype)

    @cached_property
    def _first_bands(self) -> tuple[int, str]:
        """The band count of the first image that can be read, and its name."""
        assert self.dataset
        images = self.dataset[0]

        def bands_of(item: int) -> tuple[int, str]:
            image = next(iter(images.parts(item, 1)))
            return image.all_values().array.shape[2], image.name

        if not len(images):
            raise DataError("bands='all' needs an image to count them in.")
        found = storage.readable(bands_of, [0, *scattered(len(images))])
        return next(found, None) or bands_of(0)

    def refuse_other_bands(self, count: int, name: str) -> None:
        first, first_name = self._first_bands
        if count != first:
            raise DataError(
                f"{name} has {count} band(s), but {first_name} has {first}. Choose those that all "
                f"images have, as in bands={[*range(min(count, first))]}, or leave it out."
            )

    def tell_of_exif(self, encoded: bytes, name: str, annotated: Size | None) -> None:
        is_open = self.is_default and depends_on_exif(encoded, name, annotated)
        if is_open and not self.quarter_turns:
            done, other = ("apply", "ignore") if self.applies_exif else ("ignore", "apply")
            self._tell_once(
                "exif",
                f"{name} has an EXIF orientation, and its annotations do not say which way up it "
                f"was labelled. This format's default is to {done} it, here and in other images. "
                f"If the boxes are misplaced, pass exif={other!r}; if not, exif={done!r}.",
            )

    def refuse_usual(self, loss: Loss | None, name: str) -> None:
        """Refuses pixels that lack most of what their file shows, unless it is an exception."""
        if loss and loss.fault and self.dataset:
            if bands.is_usual(loss, self._losses):
                raise DataError(f"{name} {loss.fault}. {loss.remedy}")
            self.lossy.add(name)
            if not (loss == FLAT and FULL_RANGE in self._losses):
                self._tell_once(loss.kind, f"{name} {loss.fault}. Few others are like it.")

    @cached_property
    def _losses(self) -> list[Loss | None]:
        assert self.dataset
        return judge(self.dataset[0], lambda image: image.scaled()[1])

    def _tell_once(self, kind: str, message: str) -> None:
        if kind not in self._told:
            self._told.add(kind)
            warn(message)


class Stored(NamedTuple):
    """The bytes of a file, an array, or a region of a file."""

    content: Content
    name: str
    rule: DecodeRule
    masks: Sequence[bytes] = ()
    """PNGs that are kept with the image."""

    def decode(self, annotated: Size | None, factor: int = 1, depth: int | None = None) -> Picture:
        """New pixels in the rule's format, with the `annotated` size if there is one.

        Each stands for `factor` x `factor` from the top left, which is a power of two. The rows
        below `depth` may be left out. It raises `DataError` for a file that cannot give them.
        """
        content, name, rule, _ = self
        if isinstance(content, Window):
            whole, _ = self._replace(content=content.encoded).decode(content.region.whole)
            return cut(whole, content.region, factor), content.region.size
        header = jpeg.read_header(content)
        orientation = UPRIGHT if header.is_upright else self.orientation(annotated)
        if isinstance(content, bytes) and not rule.conversion and (own := jpeg.plain_size(content)):
            refuse_oversize(own, name)
            refuse_other_size(size := turned_size(own, orientation), annotated, name)
            if orientation == UPRIGHT and factor <= _LARGEST_JPEG_REDUCTION:
                quick = jpeg.decode_reduced(content, own, factor, header, depth)
            else:
                # The decoder's grid starts at the stored top left. Along a side that the turn
                # reverses, it must also end with the image, or pixels would miss their annotations.
                sides = zip(size, TURNS[orientation][1:], strict=True)
                ends = (side for side, step in sides if step < 0)
                first = math.gcd(factor, _LARGEST_JPEG_REDUCTION, *ends)
                if (quick := jpeg.decode_reduced(content, own, first, header)) is not None:
                    quick = shrink(turned(quick, orientation), factor // first)
            if quick is not None:
                return quick, size
        pixels, loss = self.scaled()
        rule.refuse_usual(loss, name)
        pixels = turned(pixels, orientation)
        refuse_other_size(size := (len(pixels), pixels.shape[1]), annotated, name)
        is_borrowed = isinstance(content, np.ndarray) and np.may_share_memory(pixels, content)
        return shrink(pixels.copy() if is_borrowed else pixels, factor), size

    def orientation(self, annotated: Size | None) -> int:
        """The EXIF orientation that decoding applies."""
        content, name, rule, _ = self
        if not isinstance(content, bytes) or (tagged := orientation_of(content, name)) == UPRIGHT:
            return UPRIGHT
        if (is_applied := self.annotated_as_turned(annotated)) is None:
            is_applied = rule.applies_to(content, name, annotated)
            rule.tell_of_exif(content, name, annotated)
        return tagged if is_applied else UPRIGHT

    def all_values(self) -> Values:
        """With colours in place of a palette's indices."""
        conversion = self.rule.conversion or _AS_RGB
        values = read_values(self.content, self.name, is_exact=conversion.is_exact)
        if values.palette is None:
            return values
        colours = values.palette.take(values.array, axis=0).reshape(*values.array.shape[:2], -1)
        return values._replace(array=colours, no_data=math.nan, palette=None)

    def values(self) -> tuple[Values, Loss | None]:
        """The bands in use, unturned and unscaled, and what is left out unasked."""
        values, conversion, loss = self.all_values(), self.rule.conversion, None
        count, no_data = values.array.shape[2], values.no_data
        if conversion:
            chosen = conversion.chosen(values, self.name)
            if conversion.bands == "all":
                self.rule.refuse_other_bands(count, self.name)
        else:  # A plain picture is shown as it is.
            chosen, loss = bands.shown_bands(values, is_whole=isinstance(self.content, bytes))
            no_data = math.nan
        is_every = [*chosen] == [*range(count)]
        return Values(values.array if is_every else take_bands(values.array, chosen), no_data), loss

    def scaled(self) -> tuple[NDArray[Any], Loss | None]:
        """Its unturned pixels, which must not be changed, and what they lack of what it shows."""
        conversion, (values, loss) = self.rule.conversion or _AS_RGB, self.values()
        pixels = conversion.scaled(values, self.name)
        if not loss and conversion.dtype == RGB.dtype and not conversion.value_range:
            loss = bands.loss_of_depth(pixels, values.array)
        return pixels, loss

    def annotated_as_turned(self, annotated: Size | None) -> bool | None:
        """Whether a quarter turn was applied for annotating. None unless the size shows that."""
        content, name, *_ = self
        if isinstance(content, bytes) and size_decides(orientation_of(content, name), annotated):
            stored = measure_image(content, name, apply_exif=False)
            return False if annotated == stored else True if annotated == stored[::-1] else None
        return None

    def measure(self) -> Size:
        content, name, rule, _ = self
        if isinstance(content, np.ndarray):
            return content.shape[0], content.shape[1]
        if not isinstance(content, bytes):
            return content.region.size
        if content.startswith(TIFF_STARTS):
            return measure_tiff(content, name)
        if content.startswith(NPY_START):
            return measure_npy(content, name)
        return measure_image(content, name, apply_exif=rule.applies_to(content, name, None))


def scattered(total: int, count: int = _DECODED_SAMPLES) -> list[int]:
    """Up to `count` numbers below `total`, one from each equal part, and the same in every process.

    Equal steps could meet the same tile of every image, or the same few columns of one.
    """
    bounds = np.unique(np.arange(count + 1) * total // count)
    steps = np.diff(bounds) * keys.fractions(0, len(bounds) - 1)
    return [*map(int, bounds[:-1] + steps)]


def judge(images: Images, look: Callable[[Stored], T], *, is_strict: bool = False) -> list[T]:
    """What `look` finds in a fixed sample of the images. Unless `is_strict`, some may be broken."""
    items = scattered(len(images))

    def look_at(item: int) -> list[T]:
        return [*map(look, images.parts(item, _DECODED_SAMPLES // len(items)))]

    each = storage.each if is_strict else storage.readable
    return [*chain(*each(look_at, items, is_remote=images.is_remote))]
