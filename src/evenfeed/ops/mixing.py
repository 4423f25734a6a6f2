"""The ops that show several images in one row."""

import math
from dataclasses import dataclass, replace

import numpy as np

from evenfeed.ops.arguments import number, shares
from evenfeed.ops.scale_jitter import fit_for
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.op import Motion, Op

# Whether each tile ends at the centre along x and y. The row's own image is the top left one.
_ENDS_AT_CENTRE = np.array([[[1, 1]], [[0, 1]], [[1, 0]], [[0, 0]]])


@dataclass(frozen=True, repr=False)
class Mosaic(Op):
    """With the chance `p`, lays four images on a canvas twice as high and wide as the output.

    Each has been through the earlier ops, and is fitted to the output. They meet at a point in the
    canvas's middle half. The three partners come from the epoch's plan, and so follow the strategy.
    """

    p: float = 1.0
    _partner_bits = (1, 2, 3)

    def _checked(self) -> dict[str, object]:
        return shares(self, "p")

    def _motion(self) -> Motion:
        return Motion.AFFINE

    def _edit(self, draft: Draft) -> None:
        size, tiles = np.array(draft.frame.size), draft.frame.fitted(draft.canvas)
        centres = np.floor(size * (0.5 + draft.draws(3)[: len(tiles) // 4, 1:]))
        corners = centres - _ENDS_AT_CENTRE * tiles.reshape(4, -1, 2)
        draft.view(scaling(len(tiles), tiles / draft.canvas, corners.reshape(-1, 2)), 2 * size)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        width, height, scale, _ = frame.zoom(zoom)
        mixed = Zoom(2 * width, 2 * height, scale, True)
        return [mixed, zoom] if self.p < 1 else [mixed]


@dataclass(frozen=True, repr=False)
class MixUp(Op):
    """Blends with a second row that the earlier ops made (Zhang et al., 2018).

    Both are first fitted to the output, and their objects are joined. `Classification`'s `label`
    becomes float32 [classes], with each image's share.

    Args:
        p: The chance that it does so.
        alpha: The row's own share is drawn from Beta(alpha, alpha).
    """

    p: float = 0.5
    alpha: float = 32.0
    _partner_bits = (4,)

    def _checked(self) -> dict[str, object]:
        return {"p": number(self, "p"), "alpha": number(self, "alpha", 0.03, 1e6)}

    def _motion(self) -> Motion:
        return Motion.AFFINE

    def _edit(self, draft: Draft) -> None:
        own = [*map(self._share, *draft.draws(3)[: len(draft.keys) // 2, 1:].T.tolist())]
        layers, frame = draft.layers, draft.frame
        layers.weight = layers.weight * np.append(own, np.subtract(1, own))[layers.groups()]
        draft.frame = _of_one_size(frame)
        fit_for(frame)._edit(draft)
        draft.frame = frame

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        mixed = fit_for(frame)._zooms(zoom, _of_one_size(frame))
        return [*mixed, zoom] if self.p < 1 else mixed

    def _share(self, radius: float, angle: float) -> float:
        """Two uniform draws give Student's t by the polar method, and that a symmetric beta."""
        t = math.sqrt((1 - radius) ** (-1 / self.alpha) - 1) * math.cos(2 * math.pi * angle)
        return (1 + t / math.hypot(1, t)) / 2


def _of_one_size(frame: Frame) -> Frame:
    return replace(frame, sides_for=None) if frame.sides_for else frame
