"""A finished plan: all that is known of some rows before any pixel is read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.plan.boxes import BoxRule, PlacedBoxes
from evenfeed.plan.draft import Draft, Stage
from evenfeed.plan.layers import views_of


class Plan:
    """Plain arrays about some adjacent rows of a batch, which are numbered from 0 here.

    Attributes:
        rows: Where they are in the batch's buffers.
        keys: As in `Draft`, like `canvas`, `original` and `layers`.
        matrices: [rows, 3, 3], from each row's own item to its canvas.
        layers_of: By row, the numbers of its layers.
        stages: Those that the layers refer to.
        views: What each layer shows.
        objects: All objects of each layer, in the pixels of that layer's image.
        placed: Those that are left on the canvas, by row, with their boxes there.
        labels: The dense labels of `placed`.
        crowds: The crowds that the recipe's `BoxRule` has set aside.
        box_limits: [rows, 2], the far corner to which boxes are clipped.
    """

    def __init__(
        self, draft: Draft, stages: Sequence[Stage], rule: BoxRule | None, first_row: int = 0
    ) -> None:
        """Finish a draft. Without a rule, no object is placed."""
        layers, count, bounds = draft.layers, len(draft.keys), draft.layers.offsets.tolist()
        self.rows, self.keys = slice(first_row, first_row + count), draft.keys
        self.canvas, self.original, self.matrices = draft.canvas, draft.original, draft.matrices()
        self.layers, self.layers_of = layers, [*map(range, bounds, bounds[1:])]
        self.stages, self.has_stencils = stages, bool(np.count_nonzero(layers.hides))
        self.views, self.objects = views_of(layers, draft.canvas), draft.objects()
        if rule is None:
            none = np.zeros(0, bool), np.zeros((0, 4), np.float32)
            self.placed = self.crowds = PlacedBoxes(*none, np.zeros(count + 1, np.int64))
            self.box_limits = draft.canvas.astype(np.float64)
        else:
            draft.sources.require("boxes", layers.image)
            self.placed, self.crowds = rule.place(draft, self.objects, self.views)
            self.box_limits = rule.limits(draft, self.views)
        self.labels = self.objects.labels[self.placed.objects]

    def own_images(self) -> NDArray[np.int64]:
        """The number of each row's own image among the sources."""
        return self.layers.image[self.layers.offsets[:-1]]

    def owners(
        self, objects: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """For these rows of `objects`: each one's layer, its image, and its number in that."""
        layers = self.objects.offsets.searchsorted(objects, "right") - 1
        return layers, self.layers.image[layers], objects - self.objects.offsets[layers]
