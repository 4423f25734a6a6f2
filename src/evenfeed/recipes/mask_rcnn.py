"""Region proposal targets, padded objects and mask crops (He et al., "Mask R-CNN", 2017)."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.recipes import model_garden
from evenfeed.recipes.anchored import AnchoredRecipe
from evenfeed.recipes.base import Buffers, Fields, Written
from evenfeed.recipes.canvas import MAX_CROP_SIZE, Layout, patches_of, write_padded
from evenfeed.targets.anchors import Anchors
from evenfeed.targets.encoding import write_dense_targets
from evenfeed.targets.subsampling import sample_anchors
from evenfeed.transforms.geometry import Pair
from evenfeed.transforms.masks import crop_into

_NOT_DRAWN = -1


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
    """

    size: int | Pair = 1024
    _: KW_ONLY
    anchors: Anchors = field(default=Anchors(2, 6, 1, size=8.0))
    thresholds: tuple[float, float] = (0.3, 0.7)
    masks: bool = True
    mask_crop_size: int = 112
    rpn_batch_size_per_im: int = 256
    rpn_fg_fraction: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_frozen_fields(
            self,
            masks=checks.flag("masks", self.masks),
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

    @property
    def _uses_masks(self) -> bool:
        return self.masks and self.mode == "train"

    def _padded_objects(self, is_crowd: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if self.mode == "train":
            return ~(is_crowd & self.skip_crowds)
        return super()._padded_objects(is_crowd)

    def _object_fields(self) -> Fields:
        if self.mode != "train":
            return super()._object_fields()
        fields: Fields = {"gt_boxes": ((4,), np.float32), "gt_classes": ((), np.int64)}
        if self.masks:
            fields["gt_masks"] = ((self.mask_crop_size,) * 2, np.float32)
        return fields

    def _target_fields(self) -> Fields:
        if self.mode != "train":
            return {}
        anchors = len(self._grid.boxes)
        return {
            "rpn_score_targets": ((anchors,), np.int32),
            "rpn_box_targets": ((anchors, 4), np.float32),
        }

    def _write_targets(self, buffers: Buffers, row: int, layout: Layout, key: int) -> Written:
        if self.mode != "train":
            return Written(layout.sample.labels[~layout.sample.is_crowd])
        self._write_proposals(buffers, row, layout, key)
        write_padded(buffers["gt_boxes"][row], layout.boxes)
        count = write_padded(buffers["gt_classes"][row], layout.classes)
        if self.masks:
            self._write_crops(buffers["gt_masks"][row], layout)
        return Written(layout.labels[:count], overflow=len(layout.labels) - count)

    def _write_proposals(self, buffers: Buffers, row: int, layout: Layout, key: int) -> None:
        scores, deltas, grid = buffers["rpn_score_targets"], buffers["rpn_box_targets"], self._grid
        matches, undrawn = self._match(grid, layout), np.full(len(layout.boxes), _NOT_DRAWN)
        write_dense_targets(
            scores,
            deltas,
            row,
            grid,
            matches,
            layout.boxes,
            undrawn,
            flat=self.flat,
            lowest=_NOT_DRAWN,
        )
        key = keys.derive(key, keys.Purpose.ANCHORS)
        drawn = sample_anchors(matches, self.rpn_batch_size_per_im, self.rpn_fg_fraction, key)
        for anchors, score in zip(drawn, (1, 0), strict=True):
            if self.flat:
                scores[row, anchors] = score
            else:
                scores.reshape(-1)[grid.places(anchors, row, len(scores))] = score

    def _write_crops(self, crops: NDArray[np.float32], layout: Layout) -> None:
        crops[len(layout.rows) :] = -1
        for slots, patches in patches_of(layout.sample, layout.rows[: len(crops)]):
            boxes, placement = layout.boxes[slots], layout.placement
            crop_into(crops[slots], patches, boxes, placement, compat=self.compat)
            crops[slots][[patch is None for patch in patches]] = -1
