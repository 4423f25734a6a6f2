"""Region proposal targets, padded objects and mask crops (He et al., "Mask R-CNN", 2017)."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Size
from evenfeed.model_garden.arguments import shared_arguments
from evenfeed.recipes.anchored import AnchoredRecipe, Parts
from evenfeed.targets.anchor_targets import ProposalTargets
from evenfeed.targets.anchors import Anchors
from evenfeed.targets.base import Target
from evenfeed.targets.ground_truth import GroundTruth
from evenfeed.targets.padded_objects import MaskCrops, PaddedBoxes


@dataclass(frozen=True)
class MaskRCNN(AnchoredRecipe):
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

    size: int | Size = 1024
    _: KW_ONLY
    anchors: Anchors = field(default=Anchors(2, 6, 1, size=8.0))
    thresholds: tuple[float, float] = (0.3, 0.7)
    masks: bool = True
    mask_crop_size: int = 112
    rpn_batch_size_per_im: int = 256
    rpn_fg_fraction: float = 0.5
    _pads_in_training = True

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
            **shared_arguments(parser_arguments),
        )

    def _targets(self, dataset: Dataset, parts: Parts) -> list[Target]:
        rule, classes, slots, crop = parts
        if self.mode != "train":
            return [GroundTruth(slots, classes, is_counted=True)] if self.mode == "eval" else []
        return [
            PaddedBoxes(slots, classes, prefix="gt_"),
            *([MaskCrops(slots, self.mask_crop_size, crop)] if self.masks else []),
            ProposalTargets(rule, self.rpn_batch_size_per_im, self.rpn_fg_fraction),
        ]
