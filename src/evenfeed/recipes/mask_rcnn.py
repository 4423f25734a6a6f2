"""Region proposal targets, padded objects and mask crops (He et al., "Mask R-CNN", 2017)."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from evenfeed.core import checks
from evenfeed.data.dataset import Dataset
from evenfeed.pipeline.frame import Frame
from evenfeed.pipeline.outputs import Target
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.render.pixels import MEAN, STD, Color
from evenfeed.recipes import model_garden
from evenfeed.recipes.arguments import MAX_CROP_SIZE, as_pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import (
    bind_classes,
    bind_ops,
    bind_padding,
    geometry_target,
    image_format,
)
from evenfeed.targets.anchor_targets import AnchorBoxes, ProposalTargets
from evenfeed.targets.anchors import Anchors, anchor_grid
from evenfeed.targets.encoding import AnchorRule
from evenfeed.targets.ground_truth import GroundTruth
from evenfeed.targets.padded_objects import MaskCrops, PaddedBoxes


@dataclass(frozen=True)
class MaskRCNN(ImageRecipe):
    """Resized images with targets for a two-stage detector. Boxes are (y0, x0, y1, x1).

    Every mode gives `image`, `image_info`, `source_id`, `flipped` and `anchor_boxes`. "train" adds
    `rpn_score_targets` (1 and 0 for the anchors drawn, else -1), `rpn_box_targets` (for every
    positive), and `gt_boxes`, `gt_classes` and `gt_masks`, padded with -1. "eval" adds
    `groundtruths`. The arguments that are not listed here are as for `RetinaNet`.

    Args:
        masks: Give `gt_masks`: each object's mask on a grid over its box, from 0 to 1. It is all -1
            for an object without a mask.
        mask_crop_size: The side of that grid.
        rpn_batch_size_per_im: The anchors drawn from each image.
        rpn_fg_fraction: The greatest share of them that is positive.

    Example:
        >>> recipe = ef.recipes.MaskRCNN(128, max_instances=20)
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["gt_boxes"].shape, batch["gt_masks"].shape
        ((4, 20, 4), (4, 20, 112, 112))
    """

    size: int | Pair = 1024
    _: KW_ONLY
    class_ids: str = "dense"
    max_instances: int | None = None
    skip_crowds: bool = True
    dtype: str = "float32"
    channels_first: bool = False
    anchors: Anchors = field(default=Anchors(2, 6, 1, size=8.0))
    thresholds: tuple[float, float] = (0.3, 0.7)
    flat: bool = False
    compat: bool = False
    masks: bool = True
    mask_crop_size: int = 112
    rpn_batch_size_per_im: int = 256
    rpn_fg_fraction: float = 0.5
    mean: float | Color = MEAN
    std: float | Color = STD
    fill: float | Color | None = None
    fit: str = "corner"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_frozen_fields(
            self,
            mask_crop_size=checks.integer("mask_crop_size", self.mask_crop_size, 1, MAX_CROP_SIZE),
            rpn_batch_size_per_im=checks.integer(
                "rpn_batch_size_per_im", self.rpn_batch_size_per_im, 1, 2**24
            ),
            rpn_fg_fraction=checks.number("rpn_fg_fraction", self.rpn_fg_fraction, 0, 1),
        )

    @classmethod
    def from_model_garden(
        cls,
        *,
        rpn_match_threshold: float = 0.7,
        rpn_unmatched_threshold: float = 0.3,
        rpn_batch_size_per_im: int = 256,
        rpn_fg_fraction: float = 0.5,
        include_mask: bool = False,
        mask_crop_size: int = 112,
        **parser_arguments: Any,
    ) -> Self:
        """The recipe that gives the results of the Model Garden's legacy Mask R-CNN parser.

        It takes that parser's argument names and defaults, and sets `compat` and source class ids.
        """
        return cls(
            thresholds=(rpn_unmatched_threshold, rpn_match_threshold),
            masks=include_mask,
            mask_crop_size=mask_crop_size,
            rpn_batch_size_per_im=rpn_batch_size_per_im,
            rpn_fg_fraction=rpn_fg_fraction,
            **model_garden.shared_arguments(parser_arguments),
        )

    def _build(self, dataset: Dataset) -> Pipeline:
        size = as_pair(self.size)
        is_training = self.mode == "train"
        ops = bind_ops(
            self, dataset, [Frame(size, self.fit)], uses_masks=self.masks and is_training
        )
        is_kept = ~(dataset.objects.is_crowd & self.skip_crowds)
        is_padded = is_kept if is_training else self.mode == "eval"
        padding = bind_padding(self, dataset, self.max_instances, is_padded)
        classes = bind_classes(dataset, self.class_ids)
        rule = AnchorRule(anchor_grid(self.anchors, size), self.thresholds, self.compat, self.flat)
        targets: list[Target] = [geometry_target(self), AnchorBoxes(rule)]
        if is_training:
            targets.append(PaddedBoxes(padding.slots, classes, prefix="gt_"))
            if self.masks:
                targets.append(MaskCrops(padding.slots, self.mask_crop_size, self.compat))
            targets.append(ProposalTargets(rule, self.rpn_batch_size_per_im, self.rpn_fg_fraction))
        elif self.mode == "eval":
            targets.append(GroundTruth(padding.slots, classes, is_counted=True))
        return Pipeline(
            ops,
            image_format(self, rule.grid.canvas, may_reduce=not self.compat),
            targets,
            boxes=model_garden.box_rule(self.mode, self.skip_crowds, self.compat),
            class_of_label=classes,
            padding=padding,
        )
