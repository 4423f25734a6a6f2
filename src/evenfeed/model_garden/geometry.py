"""The parsers' sizes and boxes, for rows of one image that is only flipped, resized and cropped."""

from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.data.objects import ObjectTable
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.draft import Draft
from evenfeed.plan.frame import Frame
from evenfeed.plan.geometry import Floats
from evenfeed.plan.layers import Layers, Views
from evenfeed.targets.image_info import scales_and_offsets


class GardenFrame(Frame):
    """It fits an image into the corner."""

    def fitted(self, sizes: NDArray[Any], multiples: Any = 1.0) -> NDArray[Any]:
        room = np.rint(np.asarray(multiples, float32) * np.array(self.size, float32))
        scale = np.minimum(*(room / sizes).T)[:, None].astype(float32)
        return np.maximum(np.rint((sizes * scale).astype(float32)), 1)

    def corners(self, spare: NDArray[Any], shares: NDArray[np.float64]) -> NDArray[Any]:
        return np.floor(np.maximum(spare, 0).astype(float32) * shares.astype(float32))


class GardenBoxes(BoxRule):
    """Boxes go through fractions of the image, and are clipped to a pixel short of the canvas."""

    def cut(self, draft: Draft, objects: ObjectTable, views: Views) -> tuple[Floats, Floats]:
        rows = objects.groups()
        size, scale, offset, is_flipped = (each[rows] for each in placement(draft.layers))
        corners = (objects.boxes.reshape(-1, 2, 2) / size[:, None]).astype(float32)
        corners[is_flipped, :, 0] = float32(1) - corners[is_flipped, ::-1, 0]
        corners = corners * size[:, None] * scale[:, None] - offset[:, None]
        boxes = corners.clip(0, self.limits(draft, views)[rows, None]).reshape(-1, 4)
        return boxes, np.ones(len(boxes))

    def limits(self, draft: Draft, views: Views) -> Floats:
        return draft.canvas.astype(np.float64) - 1


def placement(layers: Layers) -> tuple[NDArray[Any], ...]:
    """By layer: its size, scale and offset as float32 [n, 2], and whether it is flipped."""
    scale, offset, is_flipped = scales_and_offsets(layers.matrix, layers.size)
    return layers.size.astype(float32), scale.astype(float32), offset.astype(float32), is_flipped
