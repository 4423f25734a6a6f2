"""What a recipe becomes once it is bound to a dataset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, warn
from evenfeed.images.decoding import Size
from evenfeed.plan.augmentation import Augmentation
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.plan import Plan
from evenfeed.render.image_format import ImageFormat
from evenfeed.targets.base import RAGGED, Field, Fields, Target

_COSTLY_BYTES, _HUGE_BYTES = 2**23, 2**30


@dataclass(frozen=True)
class Padding:
    """The number of slots that padded outputs have for each row's objects."""

    slots: int
    is_asked: bool
    """Whether the user chose that number, with `max_instances`."""
    usual: int
    """The object count that 99% of the items stay within."""
    is_watched: bool = False
    """Whether a batch warns of its overflow, since the dataset alone gave no warning."""
    is_mixed: bool = False
    """Whether the ops put several images into a row."""

    def report_overflow(self, name: str, overflow: int) -> None:
        """Objects are left out only at a limit that the user has set. `name` is the row's item."""
        if not self.is_asked:
            raise ArgumentError(
                f"The row of {name} has {self.slots + overflow:,} objects, and the recipe pads to "
                f"{self.slots:,}, which is all that the dataset's own objects need. Give it "
                "max_instances=, with the most that your function can put into a row."
            )
        if self.is_watched:
            warn(
                f"Augmentation has given a row more than max_instances={self.slots} objects. "
                "Padded outputs keep the first ones, and loader.stats.overflow counts the rest. "
                "Raise max_instances to keep them all."
            )

    def report_cost(self, fields: Fields, batch_size: int) -> None:
        """Warn if a few unusual items, or the ops, make every batch much larger."""
        cost = batch_size * sum(
            math.prod(shape) * np.dtype(dtype).itemsize
            for shape, dtype, padding in fields.values()
            if padding is not None
        )
        is_skewed = self.slots > 10 * self.usual and cost >= _COSTLY_BYTES
        if self.is_mixed and not self.is_asked and (is_skewed or cost >= _HUGE_BYTES):
            warn(
                f"The ops could give a row {self.slots:,} objects, and padding to that takes "
                f"{cost:,} bytes per batch. Set max_instances to pad less: a row that has more is "
                "then warned of."
            )
        elif is_skewed and not self.is_asked:
            warn(
                f"One item has {self.slots:,} objects while 99% have at most {self.usual:,}, and "
                f"padding to it takes {cost:,} bytes per batch. Set max_instances to pad less."
            )


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Ops, an image format and targets. It is picklable.

    Attributes:
        targets: All that a batch holds beside the image, in the order of its keys.
        boxes: Which objects are placed on the canvas; None for a recipe that uses no boxes.
        class_of_label: For a detection recipe, the class id that it writes for each dense label.
        padding: The slots of the fields that are padded to `max_instances`.
        box_format: That of the boxes which its models give.
        has_masks: Whether it gives the objects' masks.
        background: The class that its label maps give to what no mask covers, if there is one.
    """

    augmentation: Augmentation
    image: ImageFormat
    targets: Sequence[Target]
    boxes: BoxRule | None = None
    class_of_label: NDArray[np.int64] | None = None
    padding: Padding | None = None
    box_format: str = "xyxy"
    has_masks: bool = False
    background: int | None = None

    @cached_property
    def row_targets(self) -> list[Target]:
        """Those with work for each row."""
        return [t for t in self.targets if type(t).write_row is not Target.write_row]

    @cached_property
    def joined(self) -> tuple[str, ...]:
        """The outputs that have the objects of all rows, and no batch axis."""
        return tuple(name for target in self.targets for name in target.joined)

    def fields(self, canvas: Size | None) -> Fields:
        image = self.image
        fields = {image.name: Field(image.shape(canvas), image.pixels.dtype) if canvas else RAGGED}
        for target in self.targets:
            fields |= target.fields(canvas)
        return fields

    def shared(self) -> dict[str, Any]:
        """New copies of the outputs that are the same for every item."""
        return {name: value for target in self.targets for name, value in target.shared().items()}

    def counted(self, plan: Plan) -> list[NDArray[np.int64]]:
        """By row, the dense labels of the objects that the model gets."""
        for target in self.targets:
            if (labels := target.counted(plan)) is not None:
                return labels
        return [*map(plan.labels.__getitem__, plan.placed.spans)]
