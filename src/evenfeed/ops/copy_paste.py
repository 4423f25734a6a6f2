"""Pasting rare objects into other images (after Ghiasi et al., "Simple Copy-Paste", 2021)."""

import math
from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evenfeed.core import keys
from evenfeed.core.packed import offsets_from
from evenfeed.data.contents import Contents
from evenfeed.data.keypoints import clear_hidden, no_keypoints
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.shapes import Polygons
from evenfeed.data.masks.store import Masks
from evenfeed.data.objects import ObjectTable
from evenfeed.data.source import Source
from evenfeed.data.sources import Blame
from evenfeed.images.bands import RGB
from evenfeed.images.decoding import Size
from evenfeed.ops.arguments import MAX_PASTES
from evenfeed.plan.draft import Draft
from evenfeed.plan.op import Needs, Op, Remaking, changed

MIN_VISIBLE = 0.1
_TRIES = 4
# A reduced donor may be enlarged by this much, so that rounding does not cost a larger decode.
_MAX_ENLARGEMENT = 1.1


class CopyPaste(Op):
    """Pastes objects from other images into the row's own, rare classes first.

    It runs first, wherever it stands, and is `Augment`'s `copy_paste`.

    Args:
        count: The mean number of objects that it pastes.
    """

    count: float
    _limits: ClassVar = {"count": (0, MAX_PASTES)}
    _needs = Needs.REDUCED_SAMPLE
    _donors: ClassVar["Donors"]

    def _bind(self, contents: Contents) -> Self:
        return changed(self, _donors=Donors(contents, self.count))

    def _rehearsals(self) -> list[Op]:
        return [CopyPaste(1)]

    def _chosen(self, draft: Draft) -> NDArray[np.bool_]:
        return self.count + draft.draws(1)[:, 0] >= 1

    def _remake(self, job: Remaking) -> Source:
        """What the pasted objects cover is taken out of the others, and hidden ones are dropped."""
        scene = _Scene(job.source, job.reduction)
        for item, number, key in self._donors.pastes(job.source.item, job.key, job.unreadable):
            with Blame(donor := Source(job.contents, item)):
                scene.paste(donor, number, key)
        return scene.as_source()


class Donors:
    """Chooses the objects of a dataset that are pasted into an image, `mean` of them on average.

    The pastes of an epoch lift the rarest classes to one common count, as high as they reach.
    """

    def __init__(self, contents: Contents, mean: float) -> None:
        table = contents.objects
        self._offsets, self._mean = table.offsets, mean
        rows = np.flatnonzero(~table.is_crowd)
        self._rows = rows[np.argsort(table.labels[rows], kind="stable")]
        counts = np.bincount(table.labels[rows])
        counts = counts[counts > 0]
        self._starts = offsets_from(counts)
        ascending = np.sort(counts)
        levels = (ascending.cumsum() + mean * len(contents.ids)) / np.arange(1, len(counts) + 1)
        self._wants = np.maximum(levels.min(initial=np.inf) - counts, 0).cumsum()

    def pastes(
        self, receiver: int, key: int, unreadable: Container[int] = ()
    ) -> Iterator[tuple[int, int, int]]:
        """For each of a row's pastes, the item, its object's number, and the key of its place."""
        count = math.floor(self._mean + keys.uniform(key, 0)) if len(self._rows) else 0
        for number in range(count):
            paste_key = keys.derive(key, number)
            if donor := self._choose(receiver, paste_key, unreadable):
                yield *donor, paste_key

    def _choose(
        self, receiver: int, key: int, unreadable: Container[int]
    ) -> tuple[int, int] | None:
        """An object of another item, and its number there."""
        for attempt in range(_TRIES):
            need = keys.uniform(key, 2 + attempt) * self._wants[-1]
            group = min(int(self._wants.searchsorted(need, "right")), len(self._wants) - 1)
            start, end = self._starts[group : group + 2].tolist()
            row = int(self._rows[start + keys.derive(key, attempt) % (end - start)])
            item = int(self._offsets.searchsorted(row, "right")) - 1
            if item != receiver and item not in unreadable:
                return item, row - int(self._offsets[item])
        return None


class _Scene:
    """An image and its objects' shapes. The shape of an object without a mask is its box."""

    def __init__(self, whole: Source, factor: int) -> None:
        self._source = source = whole.reduced(factor)
        self._image, self._size = source.image().copy(), source.size()
        self._boxes, self._labels = source.boxes().tolist(), source.labels.tolist()
        self._is_crowd, self._has_mask = source.table.is_crowd.tolist(), whole.has_mask.tolist()
        self._keypoints = source.table.keypoints
        # Masks that a transform has left behind stay an error, but only for recipes that use them.
        numbers = range(len(self._labels))
        is_outdated = "masks" in whole.outdated
        patches = [None] * len(numbers) if is_outdated else whole.patches(numbers, factor)
        # Masks whose boxes a transform has moved are still given out, but decide no box.
        self._strays: dict[int, Patch] = {}
        if "outlines" in whole.outdated:
            self._strays = {n: patch for n, patch in enumerate(patches) if patch}
            patches, is_outdated = [None] * len(numbers), True
        self._shapes = [*map(source.footprint, numbers, patches)]
        # An oriented box that no paste touches keeps its corners, which its pixels would blur.
        has_corners = whole.table.masks[whole.rows].four_cornered() & (whole.planes is None)
        self._corners = {
            n: shape.coordinates.reshape(-1, 2) / factor
            for n in ([] if is_outdated else np.flatnonzero(has_corners).tolist())
            if isinstance(shape := whole.shape(n), Polygons)
        }
        self._whole_areas = [np.count_nonzero(shape.pixels) for shape in self._shapes]

    def paste(self, whole: Source, number: int, key: int) -> None:
        """The object keeps its size relative to the image, and lies wholly inside it."""
        larger = _MAX_ENLARGEMENT * math.sqrt(math.prod(whole.size()) / math.prod(self._size))
        factor = 2 ** max(math.floor(math.log2(larger)), 0)
        donor, patch = whole.reduced(factor), whole.patches([number], factor)[0]
        image, shape = donor.image(), donor.footprint(number, patch)
        if not shape.pixels.size:
            return
        (height, width), (rows, columns) = self._size, shape.pixels.shape
        relative = math.sqrt(height * width / (image.shape[0] * image.shape[1]))
        scale = min(relative, height / rows, width / columns)
        rows, columns = max(round(rows * scale), 1), max(round(columns * scale), 1)
        pixels = _resized(image[shape.window], (rows, columns))
        inside = _resized(shape.pixels * np.uint8(255), (rows, columns)) >= 128
        top = int(keys.uniform(key, 0) * (height - rows + 1))
        left = int(keys.uniform(key, 1) * (width - columns + 1))
        if not inside.any():
            return
        placed = Patch(inside.view(np.uint8), top, left)
        np.copyto(self._image[placed.window], pixels, where=inside[..., None])

        pasted = Patch.around(*placed)
        for other, covered in enumerate(self._shapes):
            if (rest := _without(covered, pasted)) is not covered:
                self._boxes[other] = _shrunk(self._boxes[other], covered, rest)
                self._shapes[other] = rest
                self._corners.pop(other, None)
        self._strays = {n: _without(mask, pasted) for n, mask in self._strays.items()}
        self._paste_keypoints(donor, number, shape, placed)
        self._shapes.append(pasted)
        self._boxes.append(list(pasted.box))
        self._labels.append(int(donor.labels[number]))
        self._is_crowd.append(False)
        self._has_mask.append(patch is not None)
        self._whole_areas.append(np.count_nonzero(inside))

    def _paste_keypoints(self, donor: Source, number: int, shape: Patch, pasted: Patch) -> None:
        """Points that the object covers stay labelled, with COCO's visibility for hidden ones."""
        points = self._keypoints
        if not points.shape[1]:
            self._keypoints = no_keypoints(len(points) + 1)
            return
        sides, corner = np.array(pasted.pixels.shape[::-1]), np.array([pasted.left, pasted.top])
        places = np.floor(np.nan_to_num(points[..., :2], nan=-1)).astype(np.int64) - corner
        is_near = ((places >= 0) & (places < sides)).all(axis=2) & (points[..., 2] > 1)
        is_hidden = pasted.pixels[places[is_near][:, 1], places[is_near][:, 0]] > 0
        points[..., 2][is_near] = np.where(is_hidden, 1, points[..., 2][is_near])
        own = np.array(donor.table.keypoints_in_pixels(donor.rows, donor.size)[number])
        own[:, :2] = (own[:, :2] - shape.box[:2]) * (sides / shape.pixels.shape[::-1]) + corner
        # A point well outside the object's shape has been left behind.
        own[(np.abs(own[:, :2] - corner - sides / 2) > sides / 2 + 1).any(axis=1)] = 0
        self._keypoints = np.concatenate([points, clear_hidden(own)[None]])

    def as_source(self) -> Source:
        areas = np.array([np.count_nonzero(shape.pixels) for shape in self._shapes], np.float64)
        shapes = enumerate(zip(self._shapes, self._has_mask, strict=True))
        masks = [
            self._strays.get(n, shape) if has_mask else None for n, (shape, has_mask) in shapes
        ]
        objects = replace(
            ObjectTable.blank(len(areas), 0),
            labels=np.array(self._labels, np.int64),
            boxes=np.array(self._boxes, np.float64).reshape(-1, 4),
            area=areas,
            is_crowd=np.array(self._is_crowd, bool),
            keypoints=self._keypoints,
            masks=Masks.drawn(masks, self._corners),
        )
        is_kept = areas >= MIN_VISIBLE * np.array(self._whole_areas)
        rows = np.flatnonzero(is_kept)
        visible = objects.take(rows, np.array([0, len(rows)], np.int64))
        pasted = self._source.edited(self._image, visible)
        if not is_kept.all():  # What still shows of a dropped object is not background.
            pasted.is_void = np.zeros(self._size, bool)
            for rest in compress(self._shapes, ~is_kept):
                pasted.is_void[rest.window] |= rest.pixels != 0
        if pasted.own_map is not None:
            pasted.outdated = {**pasted.outdated, "label_map": "objects have been pasted over it"}
        return pasted


def _resized(pixels: NDArray[Any], size: Size) -> NDArray[Any]:
    if pixels.ndim == 3 and (pixels.shape[2], pixels.dtype) != RGB:  # Pillow has no such mode.
        return np.dstack([_resized(band, size) for band in pixels.transpose(2, 0, 1)])
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR))


def _without(shape: Patch, cover: Patch) -> Patch:
    """What is left of `shape`; the same object if `cover` does not touch it."""
    x0, y0 = np.maximum(shape.box, cover.box)[:2].tolist()
    x1, y1 = np.minimum(shape.box, cover.box)[2:].tolist()
    if x0 >= x1 or y0 >= y1:
        return shape
    here, there = (
        np.s_[y0 - p.top : y1 - p.top, x0 - p.left : x1 - p.left] for p in (shape, cover)
    )
    hidden = shape.pixels[here] & cover.pixels[there]
    if not hidden.any():
        return shape
    pixels = shape.pixels.copy()
    pixels[here] -= hidden
    return Patch.around(pixels, shape.top, shape.left)


def _shrunk(box: list[float], before: Patch, after: Patch) -> list[float]:
    """Only the sides on which the shape has drawn back move. The others stay as annotated."""
    sides = zip(box, before.box, after.box, strict=True)
    return [side if old == new else new for side, old, new in sides]
