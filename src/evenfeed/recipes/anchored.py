"""What the recipes with anchors share. This is the one place where `compat` is read."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.dataset import Dataset
from evenfeed.model_garden import masks as garden_masks
from evenfeed.model_garden.geometry import GardenBoxes, GardenFrame
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import PaddedRecipe
from evenfeed.recipes.binding import bind_classes, bind_padding, make_pipeline
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.masks import Cropper, crop_into
from evenfeed.targets.anchor_targets import AnchorBoxes
from evenfeed.targets.anchors import Anchors, anchor_grid
from evenfeed.targets.base import Target
from evenfeed.targets.encoding import AnchorRule


class Parts(NamedTuple):
    """What a recipe's own targets are made of."""

    rule: AnchorRule
    classes: NDArray[np.int64]
    slots: int
    crop: Cropper


@dataclass(frozen=True)
class AnchoredRecipe(PaddedRecipe):
    """A subclass has `_targets` as its hook."""

    size: int | tuple[int, int] = 640
    anchors: Anchors = field(default_factory=Anchors, kw_only=True)
    thresholds: tuple[float, float] = field(default=(0.5, 0.5), kw_only=True)
    flat: bool = field(default=False, kw_only=True)
    compat: bool = field(default=False, kw_only=True)
    _pads_in_training = False

    @abstractmethod
    def _targets(self, dataset: Dataset, parts: Parts) -> Sequence[Target]:
        """Those of this mode, beside the anchors."""

    def _build(self, dataset: Dataset) -> Pipeline:
        size, is_training = as_pair(self.size), self.mode == "train"
        rule = AnchorRule(anchor_grid(self.anchors, size), self.thresholds, self.compat, self.flat)
        is_kept = ~(dataset.objects.is_crowd & self.skip_crowds)
        is_padded = is_kept if is_training and self._pads_in_training else self.mode == "eval"
        padding = bind_padding(self, dataset, self.max_instances, is_padded)
        # The parsers skip crowds only in training.
        sets_aside = self.skip_crowds and (is_training or not self.compat)
        frame, boxes, crop = Frame(size[::-1], self.fit), BoxRule(sets_aside), crop_into
        image = image_format(self, dataset, rule.grid.canvas)
        # The parsers have no other geometry than an Augment's, into the corner.
        if (
            self.compat
            and self.fit == "corner"
            and not (is_training and isinstance(self.augment, tuple))
        ):
            frame, boxes = GardenFrame(size[::-1]), GardenBoxes(sets_aside)
            crop, image = garden_masks.crop_into, replace(image, filters_below=0.0)
        parts = Parts(rule, bind_classes(dataset, self.class_ids), padding.slots, crop)
        targets = [AnchorBoxes(rule), *self._targets(dataset, parts)]
        return make_pipeline(
            self,
            dataset,
            [frame],
            image,
            targets,
            # Predict mode uses no boxes, so they need not fit the image.
            boxes=None if self.mode == "predict" else boxes,
            class_of_label=parts.classes,
            padding=padding,
            has_masks=any(target.uses_masks for target in targets),
        )
