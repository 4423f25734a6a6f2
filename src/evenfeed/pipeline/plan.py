"""A finished plan: all that is known of some rows before any pixel is read."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.data.masks.patches import Patch
from evenfeed.data.objects import ObjectTable
from evenfeed.data.source import Source, objects_of
from evenfeed.pipeline.blame import blame
from evenfeed.pipeline.boxes import BoxRule, place_boxes, select_boxes
from evenfeed.pipeline.cut_boxes import CutBoxes
from evenfeed.pipeline.draft import Cuts, Draft
from evenfeed.pipeline.placement import Placements

_MASKS_AT_ONCE = 16
_MOST_KEPT_MASK_BYTES = 2**24
_WHOLE = 1 - 1e-9


class OtherSizeError(Exception):
    """An image's header gave another size than the decoder, whose word its source now takes."""


class Plan:
    """Its rows are numbered from 0. They are a whole batch, or one row that is planned alone.

    Attributes:
        rows: Where its rows are in the batch's buffers.
        is_of_list: Whether a list of ops made it, and not an `Augment`.
        layers_of: By row, the numbers of its layers.
        sources: By layer.
        sizes: By layer, the (height, width) that its image was planned for.
        objects: All objects of each layer, in the pixels of that layer's image.
        placed: Those that are left on the canvas, by row, with their boxes there.
        labels: The dense labels of `placed`.
        crowds: The crowds that the recipe's `BoxRule` has set aside.
        box_limits: int64 [rows, 2], the bottom right corner to which boxes are clipped.
    """

    def __init__(
        self, draft: Draft, placements: Placements, rule: BoxRule | None, first_row: int = 0
    ) -> None:
        self.keys, self.color, self.layers = draft.keys, draft.color, draft.layers
        self.earlier, self.is_of_list = draft.earlier, draft.cuts is not None
        self.placements, self.rows = placements, slice(first_row, first_row + len(draft.keys))
        bounds = self.layers.offsets.tolist()
        self.layers_of = [*map(range, bounds, bounds[1:])]
        self.sources: list[Source] = self.layers.source.tolist()
        self.sizes = [*map(tuple, self.layers.size.tolist())]
        for source in self.sources if rule else ():
            if source.stale_boxes:
                source.refuse_stale_boxes()
        self.objects = objects_of(self.sources, self.layers.size)
        self._patches: dict[int, Patch | None] = {}
        if rule and draft.cuts:
            cut = self._cut_boxes(draft.cuts, rule)
            placed = select_boxes(cut, self.objects, self.layers, placements, rule, draft.cuts)
        else:
            placed = place_boxes(self.objects, placements, rule)
        self.placed, self.crowds, self.box_limits = placed
        self.labels = self.objects.labels[self.placed.objects]

    def own_objects(self) -> ObjectTable:
        """All objects of each row's own image."""
        if len(self.sources) == len(self.keys):
            return self.objects
        return self.objects.take_groups(self.layers.offsets[:-1])

    def own_sources(self) -> list[Source]:
        return [self.sources[layers[0]] for layers in self.layers_of]

    def layer_of(self, objects: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.objects.offsets.searchsorted(objects, "right") - 1

    def matrices(self) -> NDArray[np.float64]:
        """[rows, 3, 3], from (y, x, 1) in each row's own item to its canvas."""
        matrices = self.layers.matrix[self.layers.offsets[:-1]]
        return matrices if self.earlier is None else matrices @ self.earlier

    def pictures(self, row: int) -> list[NDArray[np.uint8] | None]:
        """Read and decode each layer of the row that is in view."""
        placements, pictures = self.placements, []
        is_shown = None if placements.each[row] else placements.warps().is_shown
        for layer in self.layers_of[row]:
            source, pixels = self.sources[layer], None
            if is_shown is None or is_shown[layer]:
                try:
                    pixels, size = source.picture(*placements.reads[layer])
                except DataError as error:
                    blame(error, source)
                    raise
                if size != self.sizes[layer]:
                    raise OtherSizeError
            pictures.append(pixels)
        return pictures

    def masks(
        self, objects: NDArray[np.int64]
    ) -> Iterator[tuple[slice, NDArray[np.int64], list[Patch | None]]]:
        """The masks of these rows of `objects`: a part of the list, its layers, and its patches.

        They are drawn a few at a time, so that hundreds of large ones take no room.
        """
        owners = self.layer_of(objects)
        numbers, drawn = (objects - self.objects.offsets[owners]).tolist(), self._patches
        rows, layers = objects.tolist(), owners.tolist()
        for start in range(0, len(rows), _MASKS_AT_ONCE):
            part = slice(start, min(start + _MASKS_AT_ONCE, len(rows)))
            patches = [drawn.get(row) for row in rows[part]]
            missing: dict[int, list[int]] = {}
            for n in range(part.start, part.stop):
                if rows[n] not in drawn:
                    missing.setdefault(layers[n], []).append(n)
            for layer, places in missing.items():
                try:
                    new = self.sources[layer].patches([numbers[n] for n in places])
                except DataError as error:
                    blame(error, self.sources[layer])
                    raise
                for n, patch in zip(places, new, strict=True):
                    patches[n - start] = patch
            yield part, owners[part], patches

    def _cut_boxes(self, cuts: Cuts, rule: BoxRule) -> CutBoxes:
        """The masks that decide a box are kept for the targets, as far as they are small."""
        objects, room = self.objects, _MOST_KEPT_MASK_BYTES
        cut = CutBoxes(objects, self.layers, self.placements.warps().borders)
        if not objects.masks.has_any:
            return cut
        is_decided = objects.masks.is_present & (cut.visible > 0)
        is_decided &= ~(objects.is_crowd & rule.sets_crowds_aside)
        is_decided &= np.array([source.masks_fit_boxes for source in self.sources])[cut.layer]
        if not (cuts.masks_decide or cuts.outlines_decide):
            # An object that stays whole and upright keeps its annotated box, and is not drawn.
            is_decided &= cut.is_rotated[cut.layer] | (cut.visible < _WHOLE)
        if cuts.outlines_decide and not cuts.masks_decide:
            rows, corners = objects.masks.quadrilaterals(self.layers.size[cut.layer])
            cut.fit_to_corners(rows[is_decided[rows]], corners[is_decided[rows]])
            is_decided[rows] = False
        rows = is_decided.nonzero()[0]
        for part, _, patches in self.masks(rows):
            cut.fit_to_masks(rows[part], patches)
            room -= sum(patch.pixels.size for patch in patches if patch)
            if room > 0 and cuts.masks_decide:
                self._patches.update(zip(rows[part].tolist(), patches, strict=True))
        return cut
