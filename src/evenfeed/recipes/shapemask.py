"""Dense anchor targets, and coarse and fine masks in jittered boxes (Kuo et al., 2019)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from evenfeed.core import checks
from evenfeed.data.dataset import Dataset
from evenfeed.model_garden.arguments import shared_arguments
from evenfeed.recipes.anchored import AnchoredRecipe, Parts
from evenfeed.recipes.arguments import MAX_CROP_SIZE
from evenfeed.targets.anchor_targets import DenseTargets
from evenfeed.targets.base import Target
from evenfeed.targets.ground_truth import GroundTruth
from evenfeed.targets.sampled_masks import SampledMasks

_COCO_IDS = frozenset(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_VOC_IDS = frozenset({*range(1, 8), 9, *range(16, 22), 44, 62, 63, 64, 67, 72})
_SPLITS = {"all": None, "voc": _VOC_IDS, "nonvoc": _COCO_IDS - _VOC_IDS}


@dataclass(frozen=True)
class ShapeMask(AnchoredRecipe):
    """All that `RetinaNet` gives, and in "train" the masks of a few objects drawn at random.

    Each of `num_sampled_masks` slots has `mask_boxes`, `mask_outer_boxes`, `mask_classes`,
    `mask_targets` and `fine_mask_targets` (0 and 1, on a grid over the outer box) and
    `mask_is_valid`. Without objects they are all zeros. The arguments that are not listed here are
    as for `RetinaNet`.

    Args:
        use_category: If False, every object has the class 1, except in `groundtruths`.
        outer_box_scale: How much larger than its box a mask's outer box is.
        box_jitter_scale: The deviation of the noise on a box's centre and log size.
        num_sampled_masks: The slots. An image with fewer objects repeats them evenly.
        mask_crop_size: The side of `mask_targets`.
        upsample_factor: How many times finer `fine_mask_targets` is.
        mask_train_class: "all", "voc" or "nonvoc": the COCO classes, by the file's ids, whose masks
            are valid. An object without a mask never is.

    Example:
        >>> recipe = ef.recipes.ShapeMask(128, flat=True)
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["cls_targets"].shape, batch["mask_targets"].shape
        ((4, 3069), (4, 8, 32, 32))
    """

    _: KW_ONLY
    use_category: bool = True
    outer_box_scale: float = 1.0
    box_jitter_scale: float = 0.025
    num_sampled_masks: int = 8
    mask_crop_size: int = 32
    upsample_factor: int = 4
    mask_train_class: str = "all"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("mask_train_class", self.mask_train_class, _SPLITS)
        limit = MAX_CROP_SIZE // self.mask_crop_size
        factor = checks.integer("upsample_factor", self.upsample_factor, 0, limit)
        checks.set_frozen_fields(self, upsample_factor=factor)

    @classmethod
    def from_model_garden(
        cls,
        *,
        match_threshold: float = 0.5,
        unmatched_threshold: float = 0.5,
        use_category: bool = True,
        outer_box_scale: float = 1.0,
        box_jitter_scale: float = 0.025,
        num_sampled_masks: int = 8,
        mask_crop_size: int = 32,
        upsample_factor: int = 4,
        mask_train_class: str = "all",
        mask_min_level: int = 3,
        mask_max_level: int = 5,
        **parser_arguments: Any,
    ) -> Self:
        """The recipe that gives the results of the Model Garden's legacy ShapeMask parser.

        It takes that parser's argument names and defaults, and sets `compat` and source class ids.
        As there, `mask_min_level` and `mask_max_level` do nothing.
        """
        return cls(
            thresholds=(unmatched_threshold, match_threshold),
            use_category=use_category,
            outer_box_scale=outer_box_scale,
            box_jitter_scale=box_jitter_scale,
            num_sampled_masks=num_sampled_masks,
            mask_crop_size=mask_crop_size,
            upsample_factor=upsample_factor,
            mask_train_class=mask_train_class,
            **shared_arguments(parser_arguments),
        )

    def _targets(self, dataset: Dataset, parts: Parts) -> list[Target]:
        rule, classes, slots, crop = parts
        dense = DenseTargets(rule, classes if self.use_category else np.ones_like(classes))
        if self.mode != "train":
            return [dense, GroundTruth(slots, classes)] if self.mode == "eval" else []
        split, coarse = _SPLITS[self.mask_train_class], self.mask_crop_size
        is_trained = [not split or each in split for each in dataset.class_ids.tolist()]
        sampled = SampledMasks(
            slots=self.num_sampled_masks,
            sides=(coarse, coarse * max(self.upsample_factor, 1)),
            jitter=self.box_jitter_scale,
            outer_scale=self.outer_box_scale,
            class_of_label=classes if self.use_category else np.ones(len(classes), np.float32),
            is_trained=np.array(is_trained, bool),
            crop=crop,
        )
        return [dense, sampled]
