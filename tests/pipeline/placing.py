"""Runs the released ops on one row, with draws that a test chooses."""

from typing import NamedTuple

import numpy as np

from evenfeed.ops.augment_steps import Mirror
from evenfeed.ops.scale_jitter import FitToSize
from evenfeed.plan.draft import Draft
from evenfeed.plan.frame import Frame
from evenfeed.pipeline.placement import Placements


class Draw(NamedTuple):
    flip: bool = False
    scale: float | None = None
    offset: tuple[float, float] = (0.0, 0.0)


def fixed_draws(offset):
    """Stands in for `Draft.draws`: the lowest flip and scale draws, and then this offset."""
    return lambda _purpose, count: np.array([[0.0, 0.0, *offset]])[:, :count]


def drafted(original, output, draw):
    draft = Draft([None], np.array([original]), np.zeros(1, np.uint64), Frame(output))
    draft.draws = fixed_draws(draw.offset)
    for op in Mirror(float(draw.flip)), FitToSize((draw.scale or 1.0,) * 2):
        op.edit(draft)
    return draft, Placements(draft, may_reduce=False, antialias=False)


def place(original, output, draw):
    return drafted(original, output, draw)[1].each[0]
