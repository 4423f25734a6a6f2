"""One image and its objects, as the pipeline reads them. `Sample` is the user's view of it."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.shapes import Polygons, Shape, draw, draw_all, draw_fractions
from evenfeed.data.masks.store import Masks
from evenfeed.data.objects import ObjectTable
from evenfeed.images.decoding import Picture, Size, cut, refuse_oversize, shrink
from evenfeed.images.stored import DecodeRule, Stored
from evenfeed.images.stores import ImageList, ImageWindows

T = TypeVar("T")

_MAX_CACHED_MASK_PIXELS = 2**25
_NO_FILE = ImageList([b""], DecodeRule())
"""To the cache it stands for an array, whose pixels it never keeps, unlike its masks."""


class Source:
    """An item of a dataset, or what an edit has made of it. Nothing is read before it is needed.

    Attributes:
        table: Holds its objects, as the group number `group`. It is the dataset's until an edit.
        pixels: The whole image, once it has been asked for. A user may have written to it.
        planes: The masks as [n, height, width], on the same terms.
        fetched: The image's file, once it has been read.
        stamp: The file's stamp from before that, if it was read ahead for the cache.
        is_borrowed: Whether it is a partner, whose use does not renew it in the cache's window.
        known_size: Its (height, width), once that is known by other means than the annotations.
        outdated: For each field that an edit has left behind, why it no longer fits the image.
            That matters only if the field is used. "outlines" stands for masks that are usable,
            but no longer lie where their boxes do.
        given: The fields that `Sample.replace` has been given, since a function got its copy.
        own_map: The label map, once a user has asked for it or an edit has made it.
        is_void: bool [height, width], where a rendered canvas has padding or a crowd. A map takes
            none of that for background.
    """

    # These are not cached properties, whose lock on Python 3.11 would decode one image at a time.
    pixels: NDArray[Any] | None = None
    planes: NDArray[np.uint8] | None = None
    fetched: Stored | None = None
    stamp: str | None = None
    own_map: NDArray[np.int16] | None = None
    is_void: NDArray[np.bool_] | None = None
    known_size: Size | None = None
    outdated: Mapping[str, str] = MappingProxyType({})
    given: frozenset[str] = frozenset()

    def __init__(self, contents: Contents, item: int, *, is_borrowed: bool = False) -> None:
        self.contents, self.item, self.is_borrowed = contents, item, is_borrowed
        self.table, self.group = contents.objects, item

    def edited(self, pixels: NDArray[Any] | None, objects: ObjectTable) -> "Source":
        """The same item with these objects, which are one group and in pixels."""
        edited = Source(self.contents, self.item)
        edited.pixels, edited.fetched, edited.stamp = pixels, self.fetched, self.stamp
        edited.known_size = None if pixels is None else (pixels.shape[0], pixels.shape[1])
        edited.table, edited.group = objects, 0
        edited.outdated, edited.is_void = dict(self.outdated), self.is_void
        if self.own_map is not None:
            edited.own_map = self.own_map.copy()
        return edited

    def own_copy(self) -> "Source":
        """With arrays that may be changed, and an image that is still decoded only if read."""
        pixels = None if self.pixels is None else self.pixels.copy()
        return self.edited(pixels, self.objects())

    def reduced(self, factor: int) -> "Source":
        """With each pixel standing for `factor` x `factor`, and without its masks or label map."""
        self.require("boxes")
        pixels, objects = self.picture(factor)[0], self.objects()
        scaled = replace(
            objects,
            boxes=objects.boxes / factor,
            area=objects.area / factor**2,
            keypoints=objects.keypoints / (factor, factor, 1),
            masks=Masks.drawn([None] * len(objects.labels)),
        )
        return self.edited(pixels, scaled)

    @property
    def name(self) -> str:
        return self.contents.name(self.item)

    @property
    def rows(self) -> slice:
        """Where its objects are in `table`."""
        return slice(*self.table.offsets[self.group : self.group + 2].tolist())

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.table.labels[self.rows]

    @property
    def has_mask(self) -> NDArray[np.bool_]:
        return self.table.masks[self.rows].is_present

    def boxes(self) -> NDArray[np.float64]:
        """[n, 4] of (x0, y0, x1, y1) in pixels."""
        self.require("boxes")
        return self.table.in_pixels(self.rows, self.size)[0]

    def keypoints(self) -> NDArray[np.float64] | None:
        """[n, K, 3] of (x, y, visibility) in pixels, or None if the dataset has none."""
        if not self.table.keypoints.shape[1]:
            return None
        self.require("keypoints")
        return self.table.keypoints_in_pixels(self.rows, self.size)

    def label_map(self, background: int | None = None) -> NDArray[np.int16]:
        """[height, width] of dense classes, and -1 for void. It is made anew unless it is its own.

        Instance masks are painted from the largest to the smallest, and the rest is void. With a
        `background`, the rest is that, and crowds and the boxes of unmasked objects are void.
        """
        classes = self.shared_map(background)
        return classes.copy() if self.contents.cache and self.own_map is None else classes

    def shared_map(self, background: int | None = None) -> NDArray[np.int16]:
        """`label_map`, perhaps from the cache. Never write to it."""
        self.require("label_map")
        maps, cache, item = self.contents.label_maps, self.contents.cache, self.item
        if (own := self.own_map) is not None:
            if background is None or not self.contents.objects.masks.has_any:
                return own
            # A function's map has -1 for void and background alike. Masks that still fit the image
            # tell them apart.
            is_background = own < 0
            if not self.outdated.keys() & {"boxes", "masks"}:
                is_background &= self._painted(background) == background
            return np.where(is_background, np.int16(background), own)
        if not maps:
            held = self._cached(("map", background), lambda: self._painted(background))
            return self._painted(background) if held is None else held
        files, number, region = maps.files.whole(item)
        size = region.whole if region else self.contents.annotated_size(item)
        read = partial(maps.read_whole, item, size)
        if region:
            coding = maps.codings[maps.parts[item]].labels.tobytes()
            return cut(self.contents.wholes.whole(files, number, read, coding), region)
        renews = not self.is_borrowed
        held = cache.get(("map", item), files, number, read, renews) if cache else None
        return read() if held is None else held

    def _painted(self, background: int | None) -> NDArray[np.int16]:
        self.require_masks(f"The label maps of {self.contents.origin}")
        refuse_oversize(self.size(), self.name)
        patches, labels = self.patches(range(len(self.labels))), self.labels
        classes = np.full(self.size(), -1 if background is None else background, np.int16)
        if background is not None:
            labels = np.where(self.has_mask & ~self.table.is_crowd[self.rows], labels, -1)
            patches = [patch or self.footprint(n, None) for n, patch in enumerate(patches)]
            if self.is_void is not None:
                classes[self.is_void] = -1
        drawn = [(p, label) for p, label in zip(patches, labels.tolist(), strict=True) if p]
        for patch, label in sorted(drawn, key=lambda each: -np.count_nonzero(each[0].pixels)):
            classes[patch.window][patch.pixels != 0] = label
        return classes

    def footprint(self, number: int, patch: Patch | None) -> Patch:
        """What an object covers: its `patch`, or its whole box if it has no mask."""
        if patch is not None and patch.pixels.size:
            return patch
        (height, width), (x0, y0, x1, y1) = self.size(), self.boxes()[number].tolist()
        top, left = max(math.floor(y0), 0), max(math.floor(x0), 0)
        sides = max(min(math.ceil(y1), height) - top, 0), max(min(math.ceil(x1), width) - left, 0)
        return Patch(np.broadcast_to(np.uint8(patch is None), sides), top, left)

    def objects(self) -> ObjectTable:
        """A copy of its objects in pixels, with whatever a user has written to `planes`."""
        objects = self.table.take_groups(np.array([self.group])).with_sizes(self.size)
        if self.planes is None:
            return objects
        return replace(objects, masks=Masks.drawn(self.patches(range(len(objects.labels)))))

    def stored(self) -> Stored:
        # Several rows share a partner's source, and any of them may let its file go meanwhile.
        self.fetched = fetched = self.fetched or self.contents.images.fetch(self.item)
        return fetched

    def fetch(self) -> None:
        """Read its file now, unless the cache has the image, or shares it among tiles."""
        images, cache = self.contents.images, self.contents.cache
        if cache and self.fetched is None:
            if cache.find_picture(self.item) or images.whole(self.item)[2]:
                return
            if cache.wants(images, self.item):
                self.stamp = images.stamp(self.item)
        self.stored()

    def pngs(self) -> Sequence[bytes]:
        """The masks that are stored with the image."""
        return self.stored().masks

    def size(self) -> Size:
        """The annotated size, or else the one in the image's header."""
        if not (size := self.known_size or self.recall_size()):
            fetched, images = self.fetched, self.contents.images
            self.known_size = size = fetched.measure() if fetched else images.measure(self.item)
        return size

    def recall_size(self) -> Size | None:
        """Its size, if the cache or the annotations have it."""
        cache, size = self.contents.cache, self.contents.annotated_size(self.item)
        if not size and cache and (picture := cache.find_picture(self.item)):
            size = picture[1]
        if size:
            self.known_size = size
        return size

    def picture(self, factor: int = 1, depth: int | None = None) -> Picture:
        """The image reduced by `factor`. The rows below `depth` may be missing.

        Never write to it, since it may belong to a cache.
        """
        if self.pixels is not None:
            return shrink(self.pixels, factor), self.size()
        pixels, self.known_size = self.held(factor) or self._read(factor, depth)
        return np.ascontiguousarray(pixels), self.known_size

    def held(self, factor: int) -> Picture | None:
        """`picture`, if the cache or the user's own array has it. A tile is a view of its whole."""
        if self.pixels is not None:
            return None
        cache, key = self.contents.cache, (self.item, factor)
        picture: Picture | None = cache.find(key, not self.is_borrowed) if cache else None
        if picture or factor > 1:
            return picture
        pixels = self.contents.images.ready(self.item)
        if cache and self.contents.tiling:
            files, number, region = self.contents.images.whole(self.item)
            if region and (whole := cache.find((files, number, b""), True)) is not None:
                pixels = region.of(whole)
        return None if pixels is None else (pixels, pixels.shape[:2])

    def _read(self, factor: int, depth: int | None) -> Picture:
        item, contents, cache = self.item, self.contents, self.contents.cache
        files, number, region = contents.images.whole(item)
        decode = cache.disk.decode if cache and cache.disk else Stored.decode

        def read(depth: int | None = None) -> Picture:
            if not region:
                return decode(self.stored(), contents.annotated_size(item), factor, depth)
            whole = contents.wholes.whole(
                files, number, lambda: decode(files.fetch(number), region.whole, 1, None)[0]
            )
            return cut(whole, region, factor), region.size

        if contents.tiling and factor == 1 and cache and cache.mode:
            pixels = files.joined(number, cache.get) if isinstance(files, ImageWindows) else None
            if pixels is not None:
                return pixels, self.size()
        if cache and cache.wants(files, number) and not (region and factor == 1):
            return cache.hold((item, factor), files, number, read, self.stamp, picture_of=item)
        return read(depth)

    def _cached(self, name: Hashable, make: Callable[[], T]) -> T | None:
        """What `make` derives from the item, if the cache has it or wants it. Never write to it."""
        contents, item = self.contents, self.item
        is_edited = self.pixels is not None or self.planes is not None
        if not contents.cache or is_edited or self.table is not contents.objects:
            return None
        files = (_NO_FILE, 0) if contents.images.is_in_memory(item) else (contents.images, item)
        return contents.cache.get((name, item), *files, make, not self.is_borrowed)

    def image(self) -> NDArray[Any]:
        """The whole image, which belongs to this source."""
        if self.pixels is None:
            pixels, contents = self.picture()[0], self.contents
            is_shared = contents.cache or contents.images.is_in_memory(self.item)
            self.pixels = pixels.copy() if is_shared else pixels
        return self.pixels

    def patches(self, numbers: Sequence[int], factor: int = 1) -> list[Patch | None]:
        """The masks of these objects, with None for one that has none. No other is drawn.

        With a `factor`, they are for the image that is reduced by so much.
        """
        if not numbers:
            return []
        self.require("masks")
        every = self._cached(("masks", factor), lambda: self._all_patches(factor))
        return [*map(every.__getitem__, numbers)] if every else self._patches(numbers, factor)

    def _all_patches(self, factor: int) -> list[Patch | None]:
        """None of them if they would take too much room, or if one of them is broken."""
        areas = np.diff(self.boxes().reshape(-1, 2, 2), axis=1).prod(axis=2)
        with suppress(DataError):
            if areas.sum() <= _MAX_CACHED_MASK_PIXELS * factor**2:
                return self._patches(range(len(areas)), factor)
        return []

    def _patches(self, numbers: Sequence[int], factor: int) -> list[Patch | None]:
        if factor > 1:
            return [self._reduced_patch(number, factor) for number in numbers]
        if self.planes is not None:
            has_mask, planes = self.has_mask, self.planes
            return [
                Patch.around((planes[n] != 0).view(np.uint8)) if has_mask[n] else None
                for n in numbers
            ]
        distinct = [*dict.fromkeys(numbers)]
        return [*map(dict(self._draw(distinct)).get, numbers)]

    def _reduced_patch(self, number: int, factor: int) -> Patch | None:
        """Polygons are drawn small, since drawing costs as much as the area."""
        if self.planes is None and isinstance(shape := self.shape(number), Polygons):
            (height, width), (coordinates, ends, lowest, highest) = self.size(), shape
            small = Polygons(coordinates / factor, ends, lowest / factor, highest / factor)
            size = -(-height // factor), -(-width // factor)
            return draw(small, size, self.object_name(number))
        if (patch := self._patches([number], 1)[0]) is None:
            return None
        down, across = ((factor // 2 - corner) % factor for corner in (patch.top, patch.left))
        pixels = patch.pixels[down::factor, across::factor]
        return Patch.around(pixels, (patch.top + down) // factor, (patch.left + across) // factor)

    def _draw(self, numbers: list[int]) -> Iterable[tuple[int, Patch]]:
        masks, first, own_name = self.table.masks, self.rows.start, self.name
        if payloads := masks.fractions([first + number for number in numbers]):
            refuse_oversize(size := self.size(), f"Object {numbers[0]} of {own_name}")
            if patches := draw_fractions(payloads, size):
                return zip(numbers, patches, strict=True)
        shapes, names = {}, []
        for number in numbers:
            name = f"Object {number} of {own_name}"
            if (shape := masks.shape(first + number, name, self.size, self.pngs)) is not None:
                shapes[number] = shape
                names.append(name)
        drawn = draw_all([*shapes.values()], self.size(), names) if shapes else []
        return zip(shapes, drawn, strict=True)

    def object_name(self, number: int) -> str:
        return f"Object {number} of {self.name}"

    def shape(self, number: int) -> Shape | None:
        """An object's mask as the table has it, not yet drawn."""
        row, name = self.rows.start + number, self.object_name(number)
        return self.table.masks.shape(row, name, self.size, self.pngs)

    def whole_masks(self) -> NDArray[np.uint8]:
        """[n, height, width], which belongs to this source."""
        if self.planes is None:
            self.require_masks(f"The masks of {self.name}")
            refuse_oversize(size := self.size(), self.name)
            planes = np.zeros((len(self.labels), *size), np.uint8)
            for number, plane in enumerate(planes):
                if patch := self.patches([number])[0]:
                    plane[patch.window] = patch.pixels
            self.planes = planes
        return self.planes

    def require_masks(self, asked: str) -> None:
        """Objects without masks are an error if the whole dataset has none."""
        if len(self.labels) and not self.has_mask.any():
            require_masks(self.contents, asked)

    def has_any(self, field: str) -> bool:
        """Whether it matters if the field is `outdated`. Without objects, only a label map does."""
        return len(self.labels) > 0 or field == "label_map"

    def require(self, field: str) -> None:
        """Refuse a field that is `outdated`."""
        if (cause := self.outdated.get(field)) and self.has_any(field):
            field = "masks" if field == "outlines" else field
            is_one = field == "label_map"
            fits = "fits" if is_one else "fit"
            stays = "it stays as it is" if is_one else "they stay where they are"
            raise ArgumentError(
                f"The {field} of {self.name} no longer {fits} it, because {cause}. Pass {field}= "
                f"to the same call of replace, even if {stays}."
            )


def source_ids(sources: Sequence[Source]) -> list[int]:
    """Their items' ids as int64, with -1 for text that is no whole number."""
    ids = [source.contents.ids.item(source.item) for source in sources]
    if set(map(type, ids)) == {int}:
        return ids
    return [-1 if number is None else number for number in map(as_int64, ids)]


def require_objects(contents: Contents, user: str) -> None:
    if contents.label_maps:
        raise ArgumentError(
            f"{user} needs objects, and {contents.origin} has label maps. Use "
            "ef.recipes.Segmentation, or each sample's label_map."
        )


def require_masks(contents: Contents, asked: str) -> None:
    if len(contents.objects.labels) and not contents.objects.masks.has_any:
        raise DataError(
            f"{asked} were asked for, but no object in {contents.origin} has a mask. Use the "
            "boxes, or export the annotations with their segmentations."
        )
