"""An image's class, or its several classes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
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
        target, (layers, labels) = buffers["label"][plan.rows], self._classes(plan)
        rows = plan.layers.groups()[layers]
        if self.has_shares:
            target.fill(0)
            np.add.at(target, (rows, labels), _shares(plan)[layers].astype(np.float32))
            if self.smoothing:
                target += self.smoothing * (self.prior - target)
            return
        is_own = layers == plan.layers.offsets[rows]
        rows, labels = rows[is_own], labels[is_own]
        for row in rows[1:][rows[1:] == rows[:-1]]:
            raise ArgumentError(
                f"{sources[plan.own_images()[row]].name} now has the classes "
                f"{labels[rows == row].tolist()}, but the dataset has one per item. Bind the "
                "recipe to a multi-label dataset, or have the transform keep one."
            )
        target.fill(-1)
        target[rows] = labels

    def counted(self, plan: Plan) -> list[NDArray[np.int64]]:
        layers, labels = self._classes(plan)
        is_shown = _shares(plan)[layers] > 0
        ends = layers[is_shown].searchsorted(plan.layers.offsets).tolist()
        return [*map(labels[is_shown].__getitem__, map(slice, ends, ends[1:]))]

    def _classes(self, plan: Plan) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each distinct pair of a layer and a label, in order."""
        objects = plan.objects
        pairs = (objects.groups() * self.classes + objects.labels)[~objects.is_crowd]
        is_ascending = (pairs[1:] > pairs[:-1]).all()  # It usually is, and sorting takes long.
        return np.divmod(pairs if is_ascending else np.unique(pairs), self.classes)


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
