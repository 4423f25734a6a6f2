"""Dense anchor targets, and coarse and fine masks in jittered boxes (Kuo et al., 2019)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.recipes import model_garden
from evenfeed.recipes.anchored import AnchoredRecipe
from evenfeed.recipes.base import Buffers, Fields, Written
from evenfeed.recipes.canvas import MAX_CROP_SIZE, Layout, patches_of
from evenfeed.targets.subsampling import jitter_boxes, sample_objects, scale_boxes
from evenfeed.transforms.masks import crop_into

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
        side = checks.integer("mask_crop_size", self.mask_crop_size, 1, MAX_CROP_SIZE)
        checks.set_frozen_fields(
            self,
            use_category=checks.flag("use_category", self.use_category),
            outer_box_scale=checks.number("outer_box_scale", self.outer_box_scale, 1, 100),
            box_jitter_scale=checks.number("box_jitter_scale", self.box_jitter_scale, 0, 1),
            num_sampled_masks=checks.integer("num_sampled_masks", self.num_sampled_masks, 1, 2**12),
            mask_crop_size=side,
            upsample_factor=checks.integer(
                "upsample_factor", self.upsample_factor, 0, MAX_CROP_SIZE // side
            ),
            mask_train_class=checks.choice("mask_train_class", self.mask_train_class, _SPLITS),
        )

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
            **model_garden.shared_arguments(parser_arguments),
        )

    @property
    def _uses_masks(self) -> bool:
        return self.mode == "train"

    def _mask_fields(self) -> Fields:
        slots, coarse = self.num_sampled_masks, self.mask_crop_size
        fine = coarse * max(self.upsample_factor, 1)
        return {
            "mask_boxes": ((slots, 4), np.float32),
            "mask_outer_boxes": ((slots, 4), np.float32),
            "mask_classes": ((slots,), np.int64 if self.use_category else np.float32),
            "mask_targets": ((slots, coarse, coarse), np.float32),
            "fine_mask_targets": ((slots, fine, fine), np.float32),
            "mask_is_valid": ((slots,), np.int32),
        }

    def _target_fields(self) -> Fields:
        return self._dense_fields() | (self._mask_fields() if self._uses_masks else {})

    def _write_targets(self, buffers: Buffers, row: int, layout: Layout, key: int) -> Written:
        classes = layout.classes if self.use_category else np.ones_like(layout.classes)
        self._write_dense(buffers, row, layout, classes)
        if self._uses_masks:
            slots = {name: buffers[name][row] for name in self._mask_fields()}
            self._write_slots(slots, layout, classes, key)
        return Written(layout.labels)

    def _write_slots(
        self, slots: dict[str, NDArray[Any]], layout: Layout, classes: NDArray[np.int64], key: int
    ) -> None:
        if not len(classes):
            for values in slots.values():
                values[:] = 0
            return
        sample, placement = layout.sample, layout.placement
        limit = placement.box_limit(compat=self.compat)
        objects_key = keys.derive(key, keys.Purpose.OBJECTS)
        jitter_key = keys.derive(key, keys.Purpose.JITTER)
        drawn = sample_objects(len(classes), self.num_sampled_masks, objects_key)
        boxes = jitter_boxes(layout.boxes[drawn], self.box_jitter_scale, limit, jitter_key)
        outer = scale_boxes(boxes, self.outer_box_scale, limit)
        slots["mask_boxes"][:], slots["mask_outer_boxes"][:] = boxes, outer
        slots["mask_classes"][:] = classes[drawn]

        for some, patches in patches_of(sample, layout.rows[drawn]):
            slots["mask_is_valid"][some] = [patch is not None for patch in patches]
            for crops in slots["mask_targets"][some], slots["fine_mask_targets"][some]:
                crop_into(crops, patches, outer[some], placement, compat=self.compat, binary=True)
        if split := _SPLITS[self.mask_train_class]:
            source_ids = sample._contents.class_ids[layout.labels[drawn]].tolist()
            slots["mask_is_valid"] &= [source_id in split for source_id in source_ids]
