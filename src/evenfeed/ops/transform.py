"""The user's own step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.data.edits import replaced
from evenfeed.data.sample import Sample, source_of
from evenfeed.data.source import Source
from evenfeed.pipeline.draft import SourceOp


@dataclass(frozen=True)
class Transform(SourceOp):
    """Runs `function` on copies that it may change.

    Attributes:
        masks_for: What asks for masks, if anything does. The dataset need not have any, as long
            as the function supplies them.
    """

    function: Callable[[Sample, np.random.Generator], Sample]
    masks_for: str | None = None

    def apply(self, source: Source, key: int) -> Source:
        try:
            sample = self.function(Sample(source.own_copy()), keys.generator(key))
            wanted = "a Sample: return sample.replace(image=..., boxes=...)"
            result = source_of(checks.instance("What transform returns", sample, Sample, wanted))
            # Boxes and labels are checked again, since they may have been changed in place.
            boxes = None if result.stale_boxes else result.boxes()
            result = replaced(result, result.image(), boxes, result.labels)
        except Exception as error:
            error.add_note(f"In Augment's transform, on {source.name}.")
            raise
        if self.masks_for:
            result.require_masks(self.masks_for)
        return result
