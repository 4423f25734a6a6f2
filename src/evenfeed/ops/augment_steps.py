"""An `Augment`'s flip and colour. They draw and round otherwise than the ops of a list."""

from dataclasses import dataclass

from evenfeed.core.keys import Purpose
from evenfeed.pipeline.draft import Draft, Op, scaling


@dataclass(frozen=True)
class Mirror(Op):
    chance: float

    def edit(self, draft: Draft) -> None:
        is_flipped = draft.draws(Purpose.GEOMETRY, 1)[:, 0] < self.chance
        mirrors = scaling(len(is_flipped))
        mirrors[is_flipped, 1, 1] = -1
        mirrors[:, 1, 2] = draft.canvas[:, 1] * is_flipped
        draft.move(mirrors)


@dataclass(frozen=True)
class ColorJitter(Op):
    """Brightness, contrast and saturation each get a factor from 1 - strength to 1 + strength."""

    strength: float

    def edit(self, draft: Draft) -> None:
        draft.color = 1 + self.strength * (2 * draft.draws(Purpose.COLOR, 3) - 1)
