"""Windows of the canvas, the fit that ends every list of ops, and which cut objects are dropped."""

import math
from dataclasses import field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.ops.arguments import MAX_SCALE, MIN_SCALE, refuse_no_pixel
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.geometry import Floats
from evenfeed.plan.op import Motion, Op

MIN_AREA = 1e-6
TRIES = 10


class ScaleJitter(Op):
    """Resizes the canvas to fit the output times a uniform draw from `scale`.

    Of a larger result it keeps a random window. A smaller one lies as the recipe's `fit` says.
    """

    scale: tuple[float, float] = (0.8, 1.2)
    _limits: ClassVar = {"scale": (0, MAX_SCALE)}
    _motion = Motion.UPRIGHT

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_no_pixel(self.scale)

    def _rehearsals(self) -> list[Op]:
        return [ScaleJitter((self.scale[1], self.scale[1]))]

    def _edit(self, draft: Draft) -> None:
        draws, (low, high), frame = draft.draws(3), self.scale, draft.frame
        multiples = low + draws[:, :1] * (high - low)
        if frame.sides_for is None:
            resized, output = frame.fitted(draft.canvas, multiples), np.array(frame.size)
        else:
            output = np.array([frame.shaped_like(*size) for size in draft.canvas.tolist()])
            resized = np.maximum(np.rint(output * multiples), 1)
            output = np.minimum(output, resized)
        corners = frame.corners(resized - output, draws[:, 1:])
        draft.view(scaling(len(draws), resized / draft.canvas, -corners), output)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        if frame.sides_for is None:
            return [frame.zoom(zoom, self.scale[1])]
        width, height = frame.shaped_like(math.ceil(zoom.width), math.ceil(zoom.height))
        scale = zoom.scale * max(width / zoom.width, height / zoom.height)
        # A smaller result is a smaller canvas, which a later fit enlarges to the same scale.
        return [Zoom(width, height, scale * max(self.scale[1], 1), True)]


class Crop(Op):
    """Cuts a window of the output's size anywhere, for aerial images and slides.

    Along an axis where the canvas is shorter than the output, it lies as the recipe's `fit` says.

    Args:
        scale: The range of a uniform zoom. At 1 a pixel stays a pixel.
    """

    scale: tuple[float, float] = (1.0, 1.0)
    _limits: ClassVar = {"scale": (MIN_SCALE, MAX_SCALE)}
    _motion = Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        draws, (low, high), frame = draft.draws(3), self.scale, draft.frame
        resized = np.maximum(np.rint(draft.canvas * (low + draws[:, :1] * (high - low))), 1)
        corners = frame.corners(resized - frame.size, draws[:, 1:])
        draft.view(scaling(len(draws), resized / draft.canvas, -corners), frame.size)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return [Zoom(*frame.size, zoom.scale * self.scale[1], True)]


class ResizedCrop(Op):
    """Stretches a part of the canvas to the output, as torchvision's `RandomResizedCrop` does.

    Args:
        area: The range of the part's share of the canvas.
        ratio: The range of its width over its height.
    """

    area: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    _limits: ClassVar = {"area": (MIN_AREA, 1), "ratio": (0.01, 100)}
    _motion = Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        canvas, draws = draft.canvas, draft.draws(2 + 2 * TRIES)
        windows, is_found = random_windows(canvas, self.area, self.ratio, draws)
        if not is_found.all():  # These get the largest central window with an allowed ratio.
            sides = np.minimum(canvas, canvas[:, ::-1] * (self.ratio[1], 1 / self.ratio[0]))
            windows[~is_found] = np.hstack([canvas - sides, canvas + sides])[~is_found] / 2
        scale = draft.frame.size / (windows[:, 2:] - windows[:, :2])
        draft.view(scaling(len(scale), scale, -windows[:, :2] * scale), draft.frame.size)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        area, (narrow, wide) = self.area[0] * zoom.height * zoom.width, self.ratio
        width = min(math.sqrt(area * narrow), zoom.width, zoom.height * wide)
        height = min(math.sqrt(area / wide), zoom.height, zoom.width / narrow)
        scale = max(frame.size[0] / width, frame.size[1] / height)
        return [Zoom(*frame.size, zoom.scale * scale, True)]


class CenterCrop(Op):
    """Takes the central share that the frame's `crop` says, with timm's rounding.

    It leaves alone a canvas that earlier ops have cut out at the output's size.
    """

    _motion = Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        size, canvas = np.array(draft.frame.size), draft.canvas
        if (is_done := draft.is_fitted & (canvas == size).all(axis=1)).all():
            return
        cover = (size / draft.frame.crop).astype(np.int64)
        resized = np.maximum(cover, cover[::-1] * canvas // canvas[:, ::-1])
        corners = np.rint((resized - size) / 2)
        resized[is_done], corners[is_done] = size, 0
        draft.view(scaling(len(canvas), resized / canvas, -corners), size)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        if zoom.is_fitted and (zoom.width, zoom.height) == frame.size:
            return [zoom]
        cover = max(frame.size[0] / zoom.width, frame.size[1] / zoom.height) / frame.crop
        return [Zoom(*frame.size, zoom.scale * cover, True)]


class ZoomOut(Op):
    """Puts the canvas anywhere on a larger one, as torchvision's `RandomZoomOut` does.

    Args:
        factor: The new sides are from 1 to this many times as long.
        p: The chance that it does so.
    """

    factor: float = 4.0
    p: float = 0.5
    _limits: ClassVar = {"factor": (1, MAX_SCALE)}
    _motion = Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        draws = draft.draws(4)
        growth = draws[:, 1:2] * (self.factor - 1) * (draws[:, :1] < self.p)
        canvas = np.floor(draft.canvas * (1 + growth))
        draft.move(scaling(len(draws), 1, np.floor((canvas - draft.canvas) * draws[:, 2:])), canvas)


class Drop(Op):
    """Drops the objects of which too little shows in the output, wherever it stands in the list.

    Without it, only objects that are wholly gone are dropped.

    Args:
        visible: The share of an object's area that must be left: of its mask's, if that decides its
            box, and else of its box's.
        side: The least that its box's shorter side may be, in output pixels.
        masked: If given, it stands for `visible` where an object has a mask.
    """

    visible: float = 0.1
    side: float = 2.0
    masked: float | None = field(default=None, kw_only=True)
    _limits: ClassVar = {"side": (0, math.inf)}

    def _edit(self, draft: Draft) -> None:
        draft.min_visible = max(draft.min_visible, self.visible)
        masked = self.visible if self.masked is None else self.masked
        draft.min_masked = max(draft.min_masked, masked)
        draft.min_side = max(draft.min_side, self.side)


def random_windows(
    sizes: NDArray[np.int64], area: tuple[float, float], ratio: tuple[float, float], draws: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """For each (width, height), the first window [rows, 4] that fits into it, and whether any did.

    A row has two draws for the place and two for each try. The window's share of the area is
    uniform, and so is the logarithm of its width over its height.
    """
    (smallest, largest), (narrow, wide), rows = area, ratio, np.arange(len(sizes))
    pixels = sizes[:, :1] * sizes[:, 1:] * (smallest + draws[:, 2::2] * (largest - smallest))
    shapes = narrow * (wide / narrow) ** draws[:, 3::2]
    tries = np.rint(np.sqrt([pixels * shapes, pixels / shapes]))
    fits = np.logical_and(*(tries > 0) & (tries <= sizes.T[..., None]))
    first = fits.argmax(axis=1)
    sides = tries[:, rows, first].T
    corners = np.floor(draws[:, :2] * (sizes - sides + 1))
    return np.concatenate([corners, corners + sides], axis=1), fits[rows, first]


def fit_for(frame: Frame) -> Op:
    """The op that brings any canvas to the output."""
    return _CENTER_CROP if frame.fit == "crop" else _FIT


_FIT, _CENTER_CROP = ScaleJitter((1, 1)), CenterCrop()
