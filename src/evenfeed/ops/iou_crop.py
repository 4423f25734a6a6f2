"""The crop of SSD (Liu et al., 2016), which keeps some object in view."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.plan.cutting import CutObjects
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.draws import uniform
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.geometry import Floats
from evenfeed.plan.layers import views_of
from evenfeed.plan.op import Motion, Op

_MIN_SIDE = 0.3
_WIDEST_RATIO = 2.0
_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
_TRIES = 40
# Each round ends the search with a chance of at least a seventh, so this many are never used up.
_ROUNDS = 200


class IoUCrop(Op):
    """With the chance `p`, crops the canvas as torchvision's `RandomIoUCrop` does.

    It draws a minimum IoU from 0 to 0.9, or no crop at all, and looks for a window with 30% to 100%
    of each side that some object overlaps by so much. It drops those whose centre it cuts away.
    """

    p: float = 0.8
    _motion = Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        layers, objects = draft.layers, draft.objects()
        cut = CutObjects(draft, objects, views_of(layers, draft.canvas))
        is_dropped = cut.visible == 0
        own = objects.offsets[layers.offsets], cut.shown_boxes(), is_dropped
        windows = _crop(draft.canvas, own, draft.keys, draft.purpose, self.p)
        for layer in {*cut.layer[is_dropped].tolist()}:
            start, end = objects.offsets[layer : layer + 2]
            layers.dropped[layer] = is_dropped[start:end].nonzero()[0]
        draft.move(scaling(len(windows), 1, -windows[:, :2]), windows[:, 2:] - windows[:, :2])
        draft.cut()

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        height, width = _MIN_SIDE * zoom.height, _MIN_SIDE * zoom.width
        return [zoom, zoom._replace(height=height, width=width)]


@brief_kernel
def _crop(
    canvas: NDArray[np.int64],
    objects: tuple[NDArray[np.int64], Floats, NDArray[np.bool_]],
    keys: NDArray[np.uint64],
    purpose: int,
    chance: float,
) -> NDArray[np.int64]:
    """Each row's window. It marks the objects that it drops, and passes over a box of zeros."""
    (offsets, boxes, is_dropped), windows = objects, np.empty((len(keys), 4), np.int64)
    for row, key in enumerate(keys):
        start, end, window = offsets[row], offsets[row + 1], windows[row]
        is_drawn = uniform(key, purpose, np.int64(0)) < chance
        if is_drawn and _search(window, canvas[row], boxes[start:end], key, purpose):
            for at in range(start, end):
                is_dropped[at] |= boxes[at, 2] > 0 and not _holds_centre(window, boxes[at])
        else:
            window[0], window[1], window[2], window[3] = 0, 0, canvas[row, 0], canvas[row, 1]
    return windows


@subkernel
def _search(
    window: NDArray[np.int64], size: NDArray[np.int64], boxes: Floats, key: np.uint64, purpose: int
) -> bool:
    """Whether it has found a window, which it then leaves in `window`."""
    for search in range(_ROUNDS):
        first = 1 + search * (1 + 4 * _TRIES)
        choice = int(uniform(key, purpose, first) * (len(_OVERLAPS) + 1))
        if choice == len(_OVERLAPS):
            break
        for draw in range(first + 1, first + 1 + 4 * _TRIES, 4):
            for axis in range(2):
                share = _MIN_SIDE + (1 - _MIN_SIDE) * uniform(key, purpose, draw + axis)
                side = int(size[axis] * share)
                window[axis] = int((size[axis] - side) * uniform(key, purpose, draw + 2 + axis))
                window[2 + axis] = window[axis] + side
            width, height = window[2] - window[0], window[3] - window[1]
            if 0 < max(height, width) <= _WIDEST_RATIO * min(height, width):
                for box in boxes:
                    if _holds_centre(window, box) and _iou(window, box) >= _OVERLAPS[choice]:
                        return True
    return False


@subkernel
def _holds_centre(window: NDArray[np.int64], box: Floats) -> bool:
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return bool(window[0] < x < window[2] and window[1] < y < window[3])


@subkernel
def _iou(window: NDArray[np.int64], box: Floats) -> float:
    """For a box that overlaps the window."""
    width = min(box[2], window[2]) - max(box[0], window[0])
    common = width * (min(box[3], window[3]) - max(box[1], window[1]))
    own = (window[2] - window[0]) * (window[3] - window[1])
    return float(common / (own + (box[2] - box[0]) * (box[3] - box[1]) - common))
