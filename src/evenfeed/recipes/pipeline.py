"""What a recipe becomes once it is bound to a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.images.decoding import Size
from evenfeed.plan.augmentation import Augmentation
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.plan import Plan
from evenfeed.render.image_format import ImageFormat
from evenfeed.targets.base import RAGGED, Field, Fields, Target
from evenfeed.targets.padding import Padding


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
    box_format: str = "yxyx"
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

    def padding_warning(self, batch_size: int) -> str | None:
        if self.padding is None:
            return None
        return self.padding.warning(self.fields(self.image.size), batch_size)
