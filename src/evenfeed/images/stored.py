"""One image as it is kept, and the rule of its dataset by which it becomes pixels."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError, UnavailableError, warn
from evenfeed.core.spacing import evenly_spaced
from evenfeed.images import jpeg
from evenfeed.images.bands import RGB, Conversion, PixelFormat
from evenfeed.images.decoding import (
    NPY_START,
    TIFF_STARTS,
    Picture,
    Size,
    annotated_as_turned,
    cut,
    decode_picture,
    depends_on_exif,
    measure_image,
    orient,
    refuse_other_size,
    shrink,
)
from evenfeed.images.losses import (
    ALPHA,
    FLAT,
    FULL_RANGE,
    Loss,
    is_flat,
    is_usual,
    loss_in,
    loss_of_depth,
)
from evenfeed.images.tiff import measure_tiff
from evenfeed.images.values import Content, Values, Window, measure_npy, read_values

T = TypeVar("T")

_DECODED_SAMPLES, _HEADER_SAMPLES = 64, 512
_JPEG_START = b"\xff"
_AS_RGB, _ALPHA_AS_GREY = Conversion(), Conversion((3, 3, 3))


class Images(Protocol):
    """What judging a dataset asks of its `ImageStore`."""

    def __len__(self) -> int: ...

    @property
    def is_remote(self) -> bool: ...

    def peek(self, item: int, look: Callable[["Stored"], T]) -> T: ...

    def samples(self, item: int, count: int) -> Iterable["Stored"]: ...


@dataclass(eq=False)
class DecodeRule:
    """How a dataset's files become pixels.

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
    dataset: tuple[Images, NDArray[np.int64]] | None = None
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
        items = [
            item for shape in shapes for item in evenly_spaced(shape.tolist(), _HEADER_SAMPLES)
        ]
        return {each for each in _of_readable(was_applied, images, items) if each is not None}

    @property
    def pixel_format(self) -> PixelFormat:
        if not (conversion := self.conversion):
            return RGB
        return PixelFormat(conversion.band_count or self._first_bands[0], conversion.dtype)

    @cached_property
    def _first_bands(self) -> tuple[int, str]:
        """The band count of the first image that can be read, and its name."""
        assert self.dataset
        images, faults = self.dataset[0], []
        for item in range(min(len(images), _DECODED_SAMPLES)):
            try:
                content, name, *_ = next(iter(images.samples(item, 1)))
                return read_values(content, name, as_rgb=False).array.shape[2], name
            except UnavailableError:
                raise
            except DataError as error:
                faults.append(error)
        raise faults[0] if faults else DataError("bands='all' needs an image to count them in.")

    def refuse_other_bands(self, count: int, name: str) -> None:
        first, first_name = self._first_bands
        if count != first:
            raise DataError(
                f"{name} has {count} band(s), but {first_name} has {first}. Choose those that all "
                f"images have, as in bands={[*range(min(count, first))]}, or leave it out."
            )

    def check(
        self, encoded: bytes, name: str, annotated: Size | None, pixels: NDArray[Any]
    ) -> Loss | None:
        """Refuses pixels that lack most of what their file shows, unless it is an exception."""
        self.tell_of_exif(encoded, name, annotated)
        loss = None
        if self.conversion or encoded.startswith(NPY_START):
            if (self.conversion or _AS_RGB).may_flatten and is_flat(pixels):
                loss = Stored(encoded, name, self).loss()
        elif encoded[:1] != _JPEG_START:
            loss = loss_in(encoded, name, pixels)
        self.refuse_usual(loss, name)
        return loss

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
        if loss and loss.fault and self.dataset:
            if is_usual(loss, self._losses):
                raise DataError(f"{name} {loss.fault}. {loss.remedy}")
            if not (loss == FLAT and FULL_RANGE in self._losses):
                self._tell_once(loss.kind, f"{name} {loss.fault}. Few others are like it.")

    @cached_property
    def _losses(self) -> list[Loss | None]:
        assert self.dataset
        return judge(self.dataset[0], Stored.loss)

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
        """New pixels as `decode_picture` describes them, in the rule's format, or a `DataError`."""
        content, name, rule, _ = self
        if isinstance(content, Window):
            whole, _ = self._replace(content=content.encoded).decode(content.region.whole)
            return cut(whole, content.region, factor), content.region.size
        if not isinstance(content, bytes) or rule.conversion or content.startswith(NPY_START):
            return self._converted(annotated, factor)
        is_plain = content[:1] == _JPEG_START and (not rule.is_default or jpeg.is_upright(content))
        applies = rule.applies_exif if is_plain else rule.applies_to(content, name, annotated)
        picture = decode_picture(
            content, name, factor, depth, annotated=annotated, apply_exif=applies
        )
        if not is_plain and rule.check(content, name, annotated, picture[0]) == ALPHA:
            alpha = _ALPHA_AS_GREY.chosen(read_values(content, name), name).array
            pixels = orient(np.ascontiguousarray(alpha), content, name, annotated, applies)
            return shrink(pixels, factor), picture[1]
        return picture

    def _converted(self, annotated: Size | None, factor: int) -> Picture:
        content, name, rule, _ = self
        pixels, loss = self._scaled()
        rule.refuse_usual(loss, name)
        if isinstance(content, bytes):
            applies = rule.applies_to(content, name, annotated)
            pixels = orient(pixels, content, name, annotated, applies)
            rule.tell_of_exif(content, name, annotated)
        elif isinstance(content, np.ndarray) and np.may_share_memory(pixels, content):
            pixels = pixels.copy()
        size = pixels.shape[0], pixels.shape[1]
        refuse_other_size(size, annotated, name)
        return shrink(np.require(pixels, requirements="W"), factor), size

    def values(self) -> Values:
        """The bands in use, unturned and unscaled."""
        content, name, rule, _ = self
        conversion = rule.conversion or _AS_RGB
        values = read_values(content, name, conversion.band_count == RGB.bands)
        chosen = conversion.chosen(values, name)
        if conversion.bands == "all":
            rule.refuse_other_bands(chosen.array.shape[2], name)
        # The usual decoders know no value for no data, and a region must equal their whole.
        return chosen if rule.conversion else Values(chosen.array)

    def _scaled(self) -> tuple[NDArray[Any], Loss | None]:
        conversion, values = self.rule.conversion or _AS_RGB, self.values()
        pixels = conversion.scaled(values, self.name)
        return pixels, loss_of_depth(pixels, values.array) if conversion.may_flatten else None

    def as_stored(self) -> NDArray[Any]:
        """All its pixels, unchecked, and unturned if it is whole. They must not be changed."""
        if isinstance(self.content, Window):
            return self.decode(None)[0]
        if (encoded := self._plain_file()) is None:
            return self._scaled()[0]
        return decode_picture(encoded, self.name, annotated=None, apply_exif=False)[0]

    def loss(self) -> Loss | None:
        """What its pixels lack of what it shows."""
        if (encoded := self._plain_file()) is None:
            return self._scaled()[1]
        return None if encoded[:1] == _JPEG_START else loss_in(encoded, self.name, self.as_stored())

    def _plain_file(self) -> bytes | None:
        """Its bytes, if the usual decoders make RGB of them."""
        content, _, rule, _ = self
        if isinstance(content, bytes) and not (rule.conversion or content.startswith(NPY_START)):
            return content
        return None

    def annotated_as_turned(self, annotated: Size) -> bool | None:
        content, name, *_ = self
        return annotated_as_turned(content, name, annotated) if isinstance(content, bytes) else None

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


def judged_items(images: Images) -> Sequence[int]:
    """The items that are decoded to judge all of them."""
    return evenly_spaced(range(len(images)), _DECODED_SAMPLES)


def judge(images: Images, look: Callable[[Stored], T], *, is_strict: bool = False) -> list[T]:
    """What `look` finds in a fixed sample of the images. Unless `is_strict`, some may be broken."""
    items = judged_items(images)

    def look_at(item: int) -> list[T]:
        return [*map(look, images.samples(item, _DECODED_SAMPLES // len(items)))]

    if is_strict:
        return [*itertools.chain(*storage.each(look_at, items, is_remote=images.is_remote))]
    return [*itertools.chain(*_of_readable(look_at, images, items))]


def _of_readable(look: Callable[[int], T], images: Images, items: Sequence[int]) -> list[T]:
    """A broken image matters only when it is used, but a result must not depend on the network."""

    def attempt(item: int) -> list[T]:
        try:
            return [look(item)]
        except UnavailableError:
            raise
        except DataError:
            return []

    return [*itertools.chain(*storage.each(attempt, items, is_remote=images.is_remote))]
