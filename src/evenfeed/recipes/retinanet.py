"""Images with a class and box target for every anchor (Lin et al., "Focal Loss", 2017)."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.core.stopwatch import Stopwatch
from evenfeed.data.sample import Sample
from evenfeed.recipes import groundtruths, model_garden
from evenfeed.recipes.base import Buffers, Fields, Written
from evenfeed.recipes.canvas import CanvasRecipe
from evenfeed.targets.anchors import AnchorGrid, Anchors, anchor_grid
from evenfeed.targets.encoding import write_dense_targets
from evenfeed.targets.matching import match_anchors
from evenfeed.transforms.boxes import place_boxes
from evenfeed.transforms.geometry import Pair, Placement


@dataclass(frozen=True)
class RetinaNet(CanvasRecipe):
    """Resized images and dense anchor targets. Boxes are (y0, x0, y1, x1).

    Every mode gives `image`, `image_info`, `source_id`, `flipped` and `anchor_boxes`. "train" adds
    `cls_targets` (the class; -1 for background, -2 for ignored), `box_targets` and
    `num_positives`. "eval" adds those and `groundtruths`.

    Args:
        size: The output's side, or its (height, width). Images keep their aspect ratio, and are
            padded with zeros to a multiple of the coarsest stride.
        mode: "train", "eval" or "predict". Only "train" augments.
        anchors: The anchors' levels and shapes.
        augment: The augmentation, or None for none.
        thresholds: The IoU below which an anchor is background, and from which it is positive.
        class_ids: "dense" writes 0..C-1, "from_one" 1..C, and "source" the file's ids.
        max_instances: The length of `groundtruths`; by default the dataset's largest count.
            Anchors are always labelled with every object.
        skip_crowds: Never match a crowd box, and ignore the background anchors that lie at least
            half inside one. If False, crowds are ordinary objects.
        dtype: "float32", "bfloat16" or "float16", normalised by ImageNet's mean and deviation;
            or "uint8", not normalised.
        channels_first: Give images as [3, height, width]. Targets keep their layout.
        flat: Give per-anchor outputs as [anchors] and [anchors, 4], instead of dicts from level
            to [rows, columns, anchors per cell] and [rows, columns, 4 x anchors per cell].
        compat: Reproduce the Model Garden's clipping, contested anchors and handling of crowds.
    """

    _: KW_ONLY
    anchors: Anchors = field(default_factory=Anchors)
    thresholds: tuple[float, float] = (0.5, 0.5)
    flat: bool = False
    compat: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.instance("anchors", self.anchors, Anchors, "an ef.Anchors(...)")
        meaning = "(background below, positive from)"
        given = checks.pair("thresholds", self.thresholds, meaning)
        low, high = (checks.number("thresholds", value, 0, 1) for value in given)
        if low > high or np.float32(high) == 0:
            raise ArgumentError(
                f"thresholds must be {meaning}, the second above 0 and not below the first, "
                f"got {self.thresholds}."
            )
        checks.settle(
            self,
            thresholds=(low, high),
            flat=checks.flag("flat", self.flat),
            compat=checks.flag("compat", self.compat),
        )
        anchor_grid(self.anchors, self._output)  # refuses a grid that is too large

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
        shared = model_garden.shared_arguments(parser_arguments)
        return cls(thresholds=(unmatched_threshold, match_threshold), **shared)

    @property
    def _grid(self) -> AnchorGrid:
        return anchor_grid(self.anchors, self._output)

    @property
    def _canvas(self) -> Pair:
        return self._grid.canvas

    def _padded_objects(self, is_crowd: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.full(len(is_crowd), self.mode == "eval")

    def _object_fields(self) -> Fields:
        return groundtruths.OBJECT_FIELDS if self.mode == "eval" else {}

    def _fields(self) -> Fields:
        fields, anchors = super()._fields(), len(self._grid.boxes)
        if self.mode != "predict":
            fields["cls_targets"] = ((anchors,), np.int32)
            fields["box_targets"] = ((anchors, 4), np.float32)
            fields["num_positives"] = ((), np.float32)
        return fields | groundtruths.ITEM_FIELDS if self.mode == "eval" else fields

    def _write(
        self, buffers: Buffers, row: int, sample: Sample, key: int, watch: Stopwatch
    ) -> Written:
        placement = self._write_image(buffers, row, sample, key, watch)
        if self.mode == "predict":
            return Written(sample.labels[:0])
        labels = self._write_targets(buffers, row, sample, placement)
        overflow = 0
        if self.mode == "eval":
            class_of_label = self._bound.class_of_label
            overflow = groundtruths.write(buffers, row, sample, placement.original, class_of_label)
        watch.lap("targets")
        return Written(labels, overflow)

    def _write_targets(
        self, buffers: Buffers, row: int, sample: Sample, placement: Placement
    ) -> NDArray[np.int64]:
        skips_crowds = self.skip_crowds and (self.mode == "train" or not self.compat)
        skipped = sample.is_crowd if skips_crowds else None
        boxes, rows, crowds = place_boxes(sample.boxes, skipped, placement, compat=self.compat)
        crowds = crowds[:0] if self.compat else crowds
        labels, grid = sample.labels[rows], self._grid
        matches = match_anchors(grid, boxes, crowds, self.thresholds, compat=self.compat)
        buffers["num_positives"][row] = write_dense_targets(
            buffers["cls_targets"],
            buffers["box_targets"],
            row,
            grid,
            matches,
            boxes,
            self._bound.class_of_label[labels],
            flat=self.flat,
        )
        return labels

    def _present(self, buffers: Buffers) -> dict[str, Any]:
        batch: dict[str, Any] = dict(buffers)
        if self.mode != "predict" and not self.flat:
            for name in ("cls_targets", "box_targets"):
                batch[name] = self._grid.by_level(buffers[name], len(buffers[name]))
        if self.mode == "eval":
            groundtruths.nest(batch)
        return batch

    def _shared(self) -> dict[str, Any]:
        boxes = self._grid.boxes.copy()
        return {"anchor_boxes": boxes if self.flat else self._grid.by_level(boxes)}
