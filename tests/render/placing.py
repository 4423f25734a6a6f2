"""Rows of one image that is only flipped, resized and cropped, with draws that a test chooses."""

from typing import NamedTuple
from unittest import mock

import numpy as np

import evenfeed as ef
from evenfeed.plan.draft import Draft


class Draw(NamedTuple):
    flip: bool = False
    scale: float = 1.0
    offset: tuple[float, float] = (0.0, 0.0)
    """(y, x), as shares of the room."""


class Placement(NamedTuple):
    """As the twins take it. Pairs are (y, x)."""

    original: tuple[int, int]
    canvas: tuple[int, int]
    resized: tuple[int, int]
    offset: tuple[int, int]
    flip: bool = False

    def image_info(self):
        return self.original, self.canvas, np.divide(self.resized, self.original), self.offset

    def resize(self):
        """As `resize_into` takes it."""
        ends = np.minimum(np.subtract(self.resized, self.offset), self.canvas)
        axes = self.original, self.resized, self.offset, ends, (0, self.flip)
        return np.array(axes, float).T[::-1].copy()


def fixed_draws(offset):
    """Stands in for `Draft.draws`: the lowest draws, but for `ScaleJitter`'s offset (y, x)."""
    return lambda count: np.array([[0.0, *offset[::-1]]]) if count == 3 else np.zeros((1, count))


def drawn_row(kind, data, output, draw, **options):
    """The first item's row under this draw, and its placement."""
    augment = ef.Augment(float(draw.flip), (draw.scale,) * 2)
    with mock.patch.object(Draft, "draws", staticmethod(fixed_draws(draw.offset))):
        row = kind(output, augment=augment, **options)(data[0])
    original, canvas, scale, offset = row["image_info"]
    pairs = np.rint([original, canvas, original * scale, offset]).astype(int).tolist()
    return row, Placement(*map(tuple, pairs), bool(row["flipped"]))
