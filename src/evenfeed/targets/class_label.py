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
    """`label`: an int64 dense class or -1, or else float32 multi-hot. Crowds do not count."""

    classes: int
    is_multi_hot: bool

    def fields(self, canvas: Size | None) -> Fields:
        multi_hot = Field((self.classes,), np.float32)
        return {"label": multi_hot if self.is_multi_hot else Field((), np.int64)}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        target = buffers["label"][plan.rows]
        target.fill(0)
        for row, labels in enumerate(_classes_by_image(plan.own_objects())):
            if self.is_multi_hot:
                target[row, labels] = 1
            elif len(labels) > 1:
                name = sources[plan.own_images()[row]].name
                raise ArgumentError(
                    f"{name} now has the classes {labels}, but the dataset has one per item. "
                    "Bind the recipe to a multi-label dataset, or have the transform keep one."
                )
            else:
                target[row] = labels[0] if labels else -1

    def counted(self, plan: Plan) -> list[NDArray[np.int64]]:
        return [np.array(each, np.int64) for each in _classes_by_image(plan.own_objects())]


@dataclass(frozen=True)
class MixedLabel(Target):
    """`label` as float32 [classes]: the summed weights of the row's images that have each class."""

    classes: int

    def fields(self, canvas: Size | None) -> Fields:
        return {"label": Field((self.classes,), np.float32)}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        labels, weights = _classes_by_image(plan.objects), plan.layers.weight.tolist()
        for at, layers in enumerate(plan.layers_of, plan.rows.start):
            buffers["label"][at] = 0
            for layer in layers:
                buffers["label"][at, labels[layer]] += weights[layer]

    def counted(self, plan: Plan) -> list[NDArray[np.int64]]:
        labels = _classes_by_image(plan.objects)
        return [np.array([n for at in own for n in labels[at]], np.int64) for own in plan.layers_of]


def _classes_by_image(objects: ObjectTable) -> list[list[int]]:
    """Each image's distinct labels, in order. Crowds do not count."""
    counted = np.where(objects.is_crowd, -1, objects.labels).tolist()
    return [sorted({*counted[a:b]} - {-1}) for a, b in pairwise(objects.offsets.tolist())]
