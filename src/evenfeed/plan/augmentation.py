"""A recipe's ops in the order in which they run, and what follows from the list alone."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.keys import Purpose, derive
from evenfeed.data.contents import Contents
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.op import Motion, Needs, Op, is_optional, runs_in

_MAX_REMEMBERED_SIZES = 2**14
_MAX_REDUCTION = 2**32


class Augmentation:
    """The ops, bound to a dataset. They end by fitting the canvas into the output.

    Args:
        ops: In order.
        contents: The dataset.
        frames: The output. If there are several, each global batch draws one.
        oversampling: The decoder leaves at least this many pixels for each of the output's, along
            each axis. With infinity it reduces no image.

    Attributes:
        purposes: By op, what sets its draws apart. No op of another kind changes it.
        motion: The freest of the ops'.
    """

    def __init__(
        self, ops: Sequence[Op], contents: Contents, frames: Sequence[Frame], oversampling: float
    ) -> None:
        self.ops, self.frames = [op._bind(contents) for op in ops], frames
        self.motion = max((op._motion for op in ops), default=Motion.NONE)
        self.purposes: list[int] = []
        seen: Counter[str] = Counter()
        for op in ops:
            kind = type(op).__name__
            self.purposes.append(zlib.crc32(f"{kind} {seen[kind]}".encode()))
            seen[kind] += not op._shares_draws
        self._oversampling = oversampling
        self._reductions: dict[tuple[int, ...], int] = {}

    def borrows(self, epoch: int | None = None) -> bool:
        """Whether rows need partners in this epoch, or in any."""
        mixing = [op for op in self.ops if op._partner_bits and op.until != 0]
        return any(epoch is None or runs_in(op, epoch) for op in mixing)

    def remakes_images(self) -> bool:
        return any(op._needs >= Needs.REDUCED_SAMPLE for op in self.ops)

    def rehearsals(self) -> list[Op]:
        """Those of each op, without repeats."""
        return [*dict.fromkeys(each for op in self.ops for each in op._rehearsals())]

    def frame_for(self, key: int, step: int) -> Frame:
        """That of one global batch, given its epoch's key."""
        if len(self.frames) == 1:
            return self.frames[0]
        return self.frames[derive(key, Purpose.BATCH, step) % len(self.frames)]

    def reductions(
        self,
        sizes: NDArray[np.int64],
        is_fitted: NDArray[np.bool_],
        start: int = 0,
        end: int | None = None,
    ) -> NDArray[np.int64]:
        """The largest power of two by which ops[start:end] always shrink each image."""
        known, end = self._reductions, len(self.ops) if end is None else end
        if len(known) > _MAX_REMEMBERED_SIZES:
            known.clear()
        keys = [
            (start, end, *row) for row in zip(*sizes.T.tolist(), is_fitted.tolist(), strict=True)
        ]
        return np.array([known.get(k) or known.setdefault(k, self._reduction(*k)) for k in keys])

    def _reduction(self, start: int, end: int, width: int, height: int, is_fitted: int) -> int:
        scale = 0.0
        for frame in self.frames:
            zooms = {Zoom(width, height, 1.0, bool(is_fitted))}
            for op in self.ops[start:end]:
                after = {each for zoom in zooms for each in op._zooms(zoom, frame)}
                zooms = zooms | after if is_optional(op) else after
            scale = max(scale, *(zoom.scale for zoom in zooms))
        factor = 1
        while 2 * factor * scale * self._oversampling <= 1 + 1e-9 and factor < _MAX_REDUCTION:
            factor *= 2
        return factor


def images_per_row(ops: Sequence[Op]) -> int:
    """The most that a row can show."""
    return math.prod(1 + len(op._partner_bits) for op in ops)
