"""A finished plan: all that is known of some rows before any pixel is read."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.masks.patches import Patch
from evenfeed.data.objects import ObjectTable
from evenfeed.data.source import objects_of
from evenfeed.pipeline.boxes import BoxRule, place_boxes
from evenfeed.pipeline.draft import Draft
from evenfeed.pipeline.placement import Placements

_MASKS_AT_ONCE = 16


class Plan:
    """Its rows are numbered from 0. They are a whole batch, or one row that is planned alone.

    Attributes:
        rows: Where its rows are in the batch's buffers.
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
        self.placements, self.rows = placements, slice(first_row, first_row + len(draft.keys))
        bounds = self.layers.offsets.tolist()
        self.layers_of = [*map(range, bounds, bounds[1:])]
        self.sources = [*map(draft.sources.__getitem__, self.layers.source.tolist())]
        self.sizes = [*map(tuple, self.layers.size.tolist())]
        for source in self.sources if rule else ():
            if source.stale_boxes:
                source.refuse_stale_boxes()
        self.objects = objects_of(self.sources, self.layers.size)
        self.placed, self.crowds, self.box_limits = place_boxes(
            self.objects, self.layers, placements, rule
        )
        self.labels = self.objects.labels[self.placed.objects]

    def own_objects(self) -> ObjectTable:
        """All objects of each row's own image."""
        if len(self.sources) == len(self.keys):
            return self.objects
        return self.objects.take_groups(self.layers.offsets[:-1])

    def masks(self, objects: NDArray[np.int64]) -> Iterator[tuple[slice, int, list[Patch | None]]]:
        """The masks of these rows of `objects`: a part of the list, its layer, and its patches.

        They are drawn a few at a time, so that hundreds of large ones take no room.
        """
        owners = self.objects.offsets.searchsorted(objects, "right") - 1
        layers, numbers = owners.tolist(), (objects - self.objects.offsets[owners]).tolist()
        start = 0
        for end in range(1, len(layers) + 1):
            if end in (len(layers), start + _MASKS_AT_ONCE) or layers[end] != layers[start]:
                patches = self.sources[layers[start]].patches(numbers[start:end])
                yield slice(start, end), layers[start], patches
                start = end
