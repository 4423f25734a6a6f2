"""A finished plan: all that is known of some rows before any pixel is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.objects import ObjectTable
from evenfeed.plan.boxes import BoxRule, PlacedBoxes
from evenfeed.plan.draft import Draft, Stage
from evenfeed.plan.geometry import Floats
from evenfeed.plan.layers import Layers
from evenfeed.plan.views import Views, views_of


@dataclass(frozen=True, eq=False)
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

    rows: slice
    keys: NDArray[np.uint64]
    canvas: NDArray[np.int64]
    original: NDArray[np.int64]
    matrices: Floats
    layers: Layers
    layers_of: list[range]
    stages: Sequence[Stage]
    views: Views
    objects: ObjectTable
    placed: PlacedBoxes
    labels: NDArray[np.int64]
    crowds: PlacedBoxes
    box_limits: Floats

    @cached_property
    def has_stencils(self) -> bool:
        return bool(self.layers.hides.any())

    def own_images(self) -> NDArray[np.int64]:
        """The number of each row's own image among the sources."""
        return self.layers.image[self.layers.offsets[:-1]]

    def owners(
        self, objects: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """For these rows of `objects`: each one's layer, its image, and its number in that."""
        layers = self.objects.offsets.searchsorted(objects, "right") - 1
        return layers, self.layers.image[layers], objects - self.objects.offsets[layers]


def make_plan(
    draft: Draft, stages: Sequence[Stage], rule: BoxRule | None, first_row: int = 0
) -> Plan:
    """Finish a draft. Without a rule, no object is placed."""
    layers, rows, bounds = draft.layers, len(draft.keys), draft.layers.offsets.tolist()
    views, objects = views_of(layers, draft.canvas), draft.objects()
    if rule is None:
        none = np.zeros(0, np.int64), np.zeros((0, 4), np.float32)
        placed = crowds = PlacedBoxes(np.zeros(rows + 1, np.int64), *none)
    else:
        draft.sources.require("boxes", layers.image)
        placed, crowds = rule.place(draft, objects, views)
    return Plan(
        rows=slice(first_row, first_row + rows),
        keys=draft.keys,
        canvas=draft.canvas,
        original=draft.original,
        matrices=draft.matrices(),
        layers=layers,
        layers_of=[*map(range, bounds, bounds[1:])],
        stages=stages,
        views=views,
        objects=objects,
        placed=placed,
        labels=objects.labels[placed.objects],
        crowds=crowds,
        box_limits=rule.limits(draft, views) if rule else draft.canvas.astype(np.float64),
    )
