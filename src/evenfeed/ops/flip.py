"""Mirroring left to right."""

from dataclasses import dataclass

from evenfeed.core.keys import Purpose
from evenfeed.pipeline.draft import Draft, Op, scaling


@dataclass(frozen=True)
class Flip(Op):
    chance: float

    def edit(self, draft: Draft) -> None:
        is_flipped = draft.draws(Purpose.GEOMETRY, 1)[:, 0] < self.chance
        mirrors = scaling(len(is_flipped))
        mirrors[is_flipped, 1, 1] = -1
        mirrors[:, 1, 2] = draft.canvas[:, 1] * is_flipped
        draft.move(mirrors)
