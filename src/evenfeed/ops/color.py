"""Random brightness, contrast and saturation."""

from dataclasses import dataclass

from evenfeed.core.keys import Purpose
from evenfeed.pipeline.draft import Draft, Op


@dataclass(frozen=True)
class ColorJitter(Op):
    """Each gets a factor from 1 - strength to 1 + strength."""

    strength: float

    def edit(self, draft: Draft) -> None:
        draft.color = 1 + self.strength * (2 * draft.draws(Purpose.COLOR, 3) - 1)
