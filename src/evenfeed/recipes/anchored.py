"""The recipes with anchors. This is the one place where `compat` is read.

They follow "Focal Loss" (Lin et al., 2017), "Mask R-CNN" (He et al., 2017) and "ShapeMask" (Kuo et
al., 2019).
"""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import warn
from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Size
from evenfeed.model_garden import masks as garden_masks
from evenfeed.model_garden.arguments import shared_arguments
from evenfeed.model_garden.geometry import GardenBoxes, GardenFrame
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import MAX_CROP_SIZE, as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import PaddedRecipe
from evenfeed.recipes.binding import bind_classes, bind_padding, make_pipeline
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.masks import Cropper, crop_into
from evenfeed.targets.anchor_targets import AnchorBoxes, DenseTargets, ProposalTargets
from evenfeed.targets.anchors import Anchors, anchor_grid
from evenfeed.targets.base import Target
from evenfeed.targets.ground_truth import GroundTruth
from evenfeed.targets.matching import AnchorRule
from evenfeed.targets.objects import MaskCrops, PaddedObjects
from evenfeed.targets.sampled_masks import SampledMasks

_COCO_IDS = frozenset(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_VOC_IDS = frozenset({*range(1, 8), 9, *range(16, 22), 44, 62, 63, 64, 67, 72})
_SPLITS = {"all": None, "voc": _VOC_IDS, "nonvoc": _COCO_IDS - _VOC_IDS}


class _Parts(NamedTuple):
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
    def _targets(self, dataset: Dataset, parts: _Parts) -> list[Target]:
        """Those of train or eval mode."""

    def _build(self, dataset: Dataset) -> Pipeline:
        size, is_training = as_pair(self.size), self.mode == "train"
        rule = AnchorRule(anchor_grid(self.anchors, size), self.thresholds, self.compat, self.flat)
        is_kept = ~(dataset.objects.is_crowd & self.skip_crowds)
        is_padded = is_kept if is_training and self._pads_in_training else self.mode == "eval"
        padding = bind_padding(self, dataset, is_padded)
        # The parsers skip crowds only in training.
        sets_aside = self.skip_crowds and (is_training or not self.compat)
        frame, boxes, crop = Frame(size[::-1], self.fit), BoxRule(sets_aside), crop_into
        image = image_format(self, dataset, rule.grid.canvas)
        # The parsers have no other geometry than an Augment's, into the corner.
        has_ops = is_training and isinstance(self.augment, tuple)
        if self.compat and self.fit == "corner" and not has_ops:
            frame, boxes = GardenFrame(size[::-1]), GardenBoxes(sets_aside)
            crop, image = garden_masks.crop_into, replace(image, filters_below=0.0)
        parts = _Parts(rule, bind_classes(dataset, self.class_ids), padding.slots, crop)
        return make_pipeline(
            self,
            dataset,
            [frame],
            image,
            [AnchorBoxes(rule)] if self.mode == "predict" else self._targets(dataset, parts),
            # Predict mode uses no boxes, so they need not fit the image.
            boxes=None if self.mode == "predict" else boxes,
            class_of_label=parts.classes,
            padding=padding,
            box_format="yxyx",
        )


@dataclass(frozen=True)
class RetinaNet(AnchoredRecipe):
    """Resized images and dense anchor targets. Boxes are (y0, x0, y1, x1).

    Every mode gives `image`, `image_info`, `source_id`, `flipped` and `anchor_boxes`. "train" adds
    `cls_targets` (the class; -1 for background, -2 for ignored), `box_targets` and
    `num_positives`. "eval" adds those and `groundtruths`.

    The arguments that are not listed here are as for `Detection`.

    Args:
        size: The output's side, or its (height, width). Images are padded further, to a multiple of
            the coarsest stride.
        anchors: The anchors' levels and shapes.
        thresholds: The IoU below which an anchor is background, and from which it is positive.
        max_instances: The length of `groundtruths`; by default the dataset's largest count.
            Anchors are always labelled with every object.
        skip_crowds: Never match a crowd box, and ignore the background anchors that lie at least
            half inside one. If False, crowds are ordinary objects.
        flat: Give per-anchor outputs as [anchors] and [anchors, 4], instead of dicts from level
            to [rows, columns, anchors per cell] and [rows, columns, 4 x anchors per cell].
        compat: Reproduce the Model Garden's clipping, contested anchors, handling of crowds
            and mask coordinates, and never filter a large photo before resizing it.

    Example:
        >>> recipe = ef.recipes.RetinaNet(128, flat=True)
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["cls_targets"].shape, batch["box_targets"].shape
        ((4, 3069), (4, 3069, 4))
    """

    @classmethod
    def from_model_garden(
        cls,
        *,
        match_threshold: float = 0.5,
        unmatched_threshold: float = 0.5,
        use_autoaugment: bool = False,
        autoaugment_policy_name: str = "v0",
        **parser_arguments: Any,
    ) -> Self:
        """The recipe that gives the results of the Model Garden's legacy RetinaNet parser.

        It takes that parser's argument names and defaults, and sets `compat` and source class ids.
        """
        if use_autoaugment:
            warn(
                f"use_autoaugment ({autoaugment_policy_name!r}) does nothing, as in the reference."
            )
        shared = shared_arguments(parser_arguments)
        return cls(thresholds=(unmatched_threshold, match_threshold), **shared)

    def _targets(self, dataset: Dataset, parts: _Parts) -> list[Target]:
        dense = DenseTargets(parts.rule, parts.classes)
        truth = GroundTruth(parts.slots, parts.classes, has_sizes=False)
        return [dense, truth] if self.mode == "eval" else [dense]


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

    def _targets(self, dataset: Dataset, parts: _Parts) -> list[Target]:
        rule, classes, slots, crop = parts
        if self.mode == "eval":
            return [AnchorBoxes(rule), GroundTruth(slots, classes, is_counted=True)]
        return [
            PaddedObjects(slots, classes, prefix="gt_"),
            *([MaskCrops(slots, self.mask_crop_size, crop)] if self.masks else []),
            ProposalTargets(rule, self.rpn_batch_size_per_im, self.rpn_fg_fraction),
        ]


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

    def _targets(self, dataset: Dataset, parts: _Parts) -> list[Target]:
        rule, classes, slots, crop = parts
        dense = DenseTargets(rule, classes if self.use_category else np.ones_like(classes))
        if self.mode == "eval":
            return [dense, GroundTruth(slots, classes)]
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
