"""The user's own step."""

from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentTypeError, add_note
from evenfeed.data.edits import replaced
from evenfeed.data.sample import Sample, source_of
from evenfeed.data.source import Source
from evenfeed.ops.base import ListOp, Setting
from evenfeed.pipeline.draft import SourceOp, Step

_IN_AUGMENT = "Augment's transform"
SampleFunction = Callable[[Sample, np.random.Generator], Sample]


@dataclass(frozen=True, repr=False)
class Apply(ListOp):
    """Runs your own `function(sample, rng) -> sample.replace(...)` on the row so far.

    It gets copies that it may change, and a keyed `numpy.random.Generator`. It runs on several
    threads. The ops before it are rendered for it, which costs a pass over the pixels, and their
    padding is from then on a part of the image.
    """

    function: SampleFunction

    def _checked(self) -> dict[str, object]:
        if not callable(self.function):
            raise ArgumentTypeError(
                f"Apply takes a function (sample, rng) -> sample, got {checks.show(self.function)}."
            )
        return {}

    def _step(self, setting: Setting) -> Step:
        return Transform(self.function, setting.masks_for, repr(self), setting.repeat, self.until)


@dataclass(frozen=True)
class Transform(SourceOp):
    """Runs `function` on copies that it may change.

    Attributes:
        masks_for: What asks for masks, if anything does. The dataset need not have any, as long
            as the function supplies them.
        name: What messages call it, if it is an op of a list.
        repeat: How many of them come before it. Each gets another generator.
    """

    function: SampleFunction
    masks_for: str | None = None
    name: str | None = None
    repeat: int = 0
    until: int | None = None

    def apply(self, source: Source, key: int, unreadable: Container[int]) -> Source:
        rng = keys.generator(keys.derive(key, self.repeat) if self.repeat else key)
        try:
            sample = self.function(Sample(source.own_copy()), rng)
            what = f"What {self.name or 'transform'} returns"
            wanted = "a Sample: return sample.replace(image=..., boxes=...)"
            result = source_of(checks.instance(what, sample, Sample, wanted))
            # Boxes and labels are checked again, since they may have been changed in place.
            boxes = None if result.stale_boxes else result.boxes()
            classes = None if result.stale_map else result.own_map
            result = replaced(result, result.image(), boxes, result.labels, label_map=classes)
        except Exception as error:
            add_note(error, f"In {self.name or _IN_AUGMENT}, on {source.name}.")
            raise
        if self.masks_for:
            result.require_masks(self.masks_for)
        if self.name and not result.are_masks_given:
            result.are_boxes_moved = source.are_boxes_moved or not _boxes(result) <= _boxes(source)
        has_own_points = result.are_keypoints_given or result.stale_keypoints
        if result.table.keypoints.size and not has_own_points:
            # Points that were changed in place count as given.
            is_left = not _boxes(result) <= _boxes(source) and _points(result) <= _points(source)
            result.stale_keypoints = "its boxes have moved" if is_left else ""
        return result


def _points(source: Source) -> set[bytes]:
    return {row.tobytes() for row in source.table.keypoints_in_pixels(source.rows, source.size)}


def _boxes(source: Source) -> set[tuple[float, ...]]:
    return set() if source.stale_boxes else {*map(tuple, source.boxes().tolist())}
