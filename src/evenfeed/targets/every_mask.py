"""Refusing objects without a mask, for models whose loss would take an empty one for the truth."""

from dataclasses import dataclass

from evenfeed.core.errors import ArgumentError
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan
from evenfeed.targets.base import Buffers, Fields, Target


@dataclass(frozen=True)
class SomeMasks(Target):
    """For a dataset without masks, in which a user's function must supply them."""

    asked: str
    """What asks for masks."""

    def fields(self, canvas: Size | None) -> Fields:
        return {}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        for source in sources.of(plan.layers.image):
            source.require_masks(self.asked)


@dataclass(frozen=True)
class EveryMask(Target):
    """It checks each row, because a user's function may supply masks, or add objects without."""

    boxes_only: str
    """The argument with which the recipe gives no masks."""

    def fields(self, canvas: Size | None) -> Fields:
        return {}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        objects = plan.placed.objects
        for image in plan.owners(objects[~plan.objects.masks[objects].is_present])[1][:1]:
            raise ArgumentError(self.refusal(f"An object of {sources[image].name} has"))

    def refusal(self, subject: str) -> str:
        return (
            f"{subject} no mask, and the loss would teach an empty one. Train on the boxes, with "
            f"{self.boxes_only}, or on the images that have all their masks: data.subset([i for i, "
            "s in enumerate(data) if (s.has_mask | s.is_crowd).all()]). A function of your own can "
            "give an object its mask with sample.replace(masks=...)."
        )
