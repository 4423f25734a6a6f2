"""The crop of SSD (Liu et al., 2016), which keeps some object in view."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.core.keys import Purpose
from evenfeed.data.source import objects_of
from evenfeed.ops.base import PlanOp
from evenfeed.pipeline.cut_boxes import CutBoxes
from evenfeed.pipeline.draft import Draft, scaling
from evenfeed.pipeline.draws import uniform
from evenfeed.pipeline.frame import Frame, Zoom
from evenfeed.pipeline.geometry import Floats, borders_of

_LEAST_SIDE = 0.3
_WIDEST_RATIO = 2.0
_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
_TRIES = 40
# Each round ends the search with a chance of at least a seventh, so this many are never used up.
_ROUNDS = 200


@dataclass(frozen=True, repr=False)
class IoUCrop(PlanOp):
    """With the chance `p`, crops the canvas as torchvision's `RandomIoUCrop` does.

    It draws a least IoU from 0 to 0.9, or no crop at all, and looks for a window with 30% to 100%
    of each side that some object overlaps by so much. It drops those whose centre it cuts away.
    """

    p: float = 0.8
    _purpose = Purpose.IOU_CROP

    def _checked(self) -> dict[str, object]:
        return {"p": self._number("p")}

    def _edit(self, draft: Draft, purpose: int) -> None:
        layers = draft.layers
        objects = objects_of(layers.source.tolist(), layers.size)
        cut = CutBoxes(objects, layers, borders_of(layers, draft.canvas)[0])
        windows, is_dropped = np.zeros((len(draft.keys), 4), np.int64), cut.visible == 0
        is_counted = ~(is_dropped | objects.is_crowd)
        boxes = objects.offsets[layers.offsets], cut.boxes, is_counted
        _crop(windows, is_dropped, draft.canvas, boxes, draft.keys, int(purpose), self.p)
        for layer in {*cut.layer[is_dropped].tolist()}:
            start, end = objects.offsets[layer : layer + 2]
            layers.dropped[layer] = is_dropped[start:end].nonzero()[0]
        draft.move(scaling(len(windows), 1, -windows[:, :2]), windows[:, 2:] - windows[:, :2])
        draft.cut()

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        height, width = _LEAST_SIDE * zoom.height, _LEAST_SIDE * zoom.width
        return [zoom, zoom._replace(height=height, width=width)]


@brief_kernel
def _crop(
    windows: NDArray[np.int64],
    is_dropped: NDArray[np.bool_],
    canvas: NDArray[np.int64],
    objects: tuple[NDArray[np.int64], Floats, NDArray[np.bool_]],
    keys: NDArray[np.uint64],
    purpose: int,
    chance: float,
) -> None:
    offsets, boxes, is_counted = objects
    for row in range(len(keys)):
        start, end, window = offsets[row], offsets[row + 1], windows[row]
        own = boxes[start:end], is_counted[start:end]
        if uniform(keys[row], purpose, np.int64(0)) < chance and _search(
            window, canvas[row], own, keys[row], purpose
        ):
            for at in range(start, end):
                is_dropped[at] |= is_counted[at] and not _holds_centre(window, boxes[at])
        else:
            window[0], window[1], window[2], window[3] = 0, 0, canvas[row, 0], canvas[row, 1]


@subkernel
def _search(
    window: NDArray[np.int64],
    size: NDArray[np.int64],
    objects: tuple[Floats, NDArray[np.bool_]],
    key: np.uint64,
    purpose: int,
) -> bool:
    """Whether it has found a window, which it then leaves in `window`."""
    boxes, is_counted = objects
    for search in range(_ROUNDS):
        first = 1 + search * (1 + 4 * _TRIES)
        choice = int(uniform(key, purpose, first) * (len(_OVERLAPS) + 1))
        if choice == len(_OVERLAPS):
            break
        for draw in range(first + 1, first + 1 + 4 * _TRIES, 4):
            for axis in range(2):
                share = _LEAST_SIDE + (1 - _LEAST_SIDE) * uniform(key, purpose, draw + axis)
                side = int(size[axis] * share)
                window[axis] = int((size[axis] - side) * uniform(key, purpose, draw + 2 + axis))
                window[2 + axis] = window[axis] + side
            height, width = window[2] - window[0], window[3] - window[1]
            if 0 < max(height, width) <= _WIDEST_RATIO * min(height, width):
                for at in range(len(boxes)):
                    is_held = is_counted[at] and _holds_centre(window, boxes[at])
                    if is_held and _iou(window, boxes[at]) >= _OVERLAPS[choice]:
                        return True
    return False


@subkernel
def _holds_centre(window: NDArray[np.int64], box: Floats) -> bool:
    y, x = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return bool(window[0] < y < window[2] and window[1] < x < window[3])


@subkernel
def _iou(window: NDArray[np.int64], box: Floats) -> float:
    """For a box that overlaps the window."""
    height = min(box[2], window[2]) - max(box[0], window[0])
    common = height * (min(box[3], window[3]) - max(box[1], window[1]))
    own = (window[2] - window[0]) * (window[3] - window[1])
    return float(common / (own + (box[2] - box[0]) * (box[3] - box[1]) - common))
