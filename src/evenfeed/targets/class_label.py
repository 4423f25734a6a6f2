"""An image's class, or its several classes."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.data.objects import ObjectTable
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan
from evenfeed.targets.base import Buffers, Field, Fields, Target


@dataclass(frozen=True)
class ClassLabel(Target):
    """`label`: an int64 dense class or -1. Crowds do not count.

    With `has_shares` it is float32 [classes]: the summed shares of the row's images that have each
    class. For a row of one image, that is multi-hot. `smoothing` is the share that then goes to
    `prior`, which is each class's value when nothing is known.
    """

    classes: int
    has_shares: bool
    smoothing: float = 0.0
    prior: float = 0.0

    def fields(self, canvas: Size | None) -> Fields:
        shares = Field((self.classes,), np.float32)
        return {"label": shares if self.has_shares else Field((), np.int64)}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        target, labels = buffers["label"][plan.rows], _classes_by_image(plan.objects)
        if self.has_shares:
            target.fill(0)
            rows = plan.layers.groups().tolist()
            for row, own, weight in zip(rows, labels, _shares(plan).tolist(), strict=True):
                for label in own:
                    target[row, label] += weight
            if self.smoothing:
                target += self.smoothing * (self.prior - target)
            return
        for row, layers in enumerate(plan.layers_of):
            if len(own := labels[layers.start]) > 1:
                raise ArgumentError(
                    f"{sources[plan.own_images()[row]].name} now has the classes {own}, but the "
                    "dataset has one per item. Bind the recipe to a multi-label dataset, or have "
                    "the transform keep one."
                )
            target[row] = own[0] if own else -1

    def counted(self, plan: Plan) -> list[NDArray[np.int64]]:
        labels, shares = _classes_by_image(plan.objects), _shares(plan).tolist()
        shown = ([n for at in own if shares[at] for n in labels[at]] for own in plan.layers_of)
        return [np.array(each, np.int64) for each in shown]


def _shares(plan: Plan) -> NDArray[np.float64]:
    """By layer, its weight. In a row that `CutMix` has cut, what shows of it counts too."""
    layers, starts = plan.layers, plan.layers.offsets[:-1]
    if not layers.hole.size:
        return layers.weight
    rows, amounts = layers.groups(), layers.weight * plan.views.areas * (layers.stage < 0)
    totals = np.add.reduceat(amounts, starts)[rows]
    is_cut = np.logical_or.reduceat(layers.hole.any(axis=(1, 2)), starts)[rows]
    is_first = np.arange(len(rows)) == starts[rows]  # It stands for a row that shows only padding.
    shares = np.divide(amounts, totals, out=is_first.astype(float), where=totals > 0)
    return np.where(is_cut, shares, layers.weight)


def _classes_by_image(objects: ObjectTable) -> list[list[int]]:
    """Each image's distinct labels, in order. Crowds do not count."""
    counted = np.where(objects.is_crowd, -1, objects.labels).tolist()
    return [sorted({*counted[a:b]} - {-1}) for a, b in pairwise(objects.offsets.tolist())]
