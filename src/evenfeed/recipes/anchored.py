"""The steps shared by the Model Garden's families, which match boxes to a grid of anchors."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.sample import Sample
from evenfeed.recipes import groundtruths
from evenfeed.recipes.base import Buffers, Fields, Written
from evenfeed.recipes.canvas import CanvasRecipe, Layout
from evenfeed.targets.anchors import AnchorGrid, Anchors, anchor_grid
from evenfeed.targets.encoding import write_dense_targets
from evenfeed.targets.matching import match_anchors
from evenfeed.transforms.boxes import PlacedBoxes, place_boxes
from evenfeed.transforms.geometry import Pair, Placement

_PER_ANCHOR = ("cls_targets", "box_targets", "rpn_score_targets", "rpn_box_targets")


@dataclass(frozen=True)
class AnchoredRecipe(CanvasRecipe):
    """The arguments here are documented on the public recipes."""

    _: KW_ONLY
    anchors: Anchors = field(default_factory=Anchors)
    thresholds: tuple[float, float] = (0.5, 0.5)
    flat: bool = False
    compat: bool = False

    _TRUTH_FIELDS: ClassVar[Fields] = groundtruths.ITEM_FIELDS | groundtruths.SIZE_FIELDS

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
        checks.set_frozen_fields(
            self,
            thresholds=(low, high),
            flat=checks.flag("flat", self.flat),
            compat=checks.flag("compat", self.compat),
        )
        anchor_grid(self.anchors, self._output)  # refuses a grid that is too large

    @abstractmethod
    def _target_fields(self) -> Fields:
        """What `_write_targets` writes in train or eval mode, besides `_object_fields`."""

    @abstractmethod
    def _write_targets(self, buffers: Buffers, row: int, layout: Layout, key: int) -> Written: ...

    @property
    def _grid(self) -> AnchorGrid:
        return anchor_grid(self.anchors, self._output)

    @property
    def _canvas(self) -> Pair:
        return self._grid.canvas

    @property
    def _may_reduce(self) -> bool:
        return not self.compat

    def _padded_objects(self, is_crowd: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.full(len(is_crowd), self.mode == "eval")

    def _object_fields(self) -> Fields:
        return groundtruths.OBJECT_FIELDS if self.mode == "eval" else {}

    def _fields(self) -> Fields:
        fields = super()._fields() | ({} if self.mode == "predict" else self._target_fields())
        return fields | self._TRUTH_FIELDS if self.mode == "eval" else fields

    def _place_boxes(self, sample: Sample, placement: Placement) -> PlacedBoxes:
        if self.mode == "predict":  # which uses no boxes, so they need not fit the image
            return place_boxes(np.empty((0, 4)), None, placement, compat=self.compat)
        skips_crowds = self.skip_crowds and (self.mode == "train" or not self.compat)
        skipped = sample.is_crowd if skips_crowds else None
        return place_boxes(sample.boxes, skipped, placement, compat=self.compat)

    def _write_objects(self, buffers: Buffers, row: int, layout: Layout, key: int) -> Written:
        if self.mode == "predict":
            return Written(layout.labels)
        written = self._write_targets(buffers, row, layout, key)
        if self.mode == "eval":
            size, class_of_label = layout.placement.original, self._bound.class_of_label
            overflow = groundtruths.write(buffers, row, layout.sample, size, class_of_label)
            written = written._replace(overflow=overflow)
        return written

    def _match(self, grid: AnchorGrid, layout: Layout) -> NDArray[np.int32]:
        crowds = layout.crowds[:0] if self.compat else layout.crowds
        return match_anchors(grid, layout.boxes, crowds, self.thresholds, compat=self.compat)

    def _dense_fields(self) -> Fields:
        anchors = len(self._grid.boxes)
        return {
            "cls_targets": ((anchors,), np.int32),
            "box_targets": ((anchors, 4), np.float32),
            "num_positives": ((), np.float32),
        }

    def _write_dense(
        self, buffers: Buffers, row: int, layout: Layout, classes: NDArray[np.int64]
    ) -> None:
        targets, grid = (buffers["cls_targets"], buffers["box_targets"]), self._grid
        buffers["num_positives"][row] = write_dense_targets(
            *targets, row, grid, self._match(grid, layout), layout.boxes, classes, flat=self.flat
        )

    def _present(self, buffers: Buffers) -> dict[str, Any]:
        batch: dict[str, Any] = dict(buffers)
        for name in () if self.flat else batch.keys() & _PER_ANCHOR:
            batch[name] = self._grid.by_level(buffers[name], len(buffers[name]))
        if self.mode == "eval":
            groundtruths.nest(batch, self._TRUTH_FIELDS)
        return batch

    def _shared(self) -> dict[str, Any]:
        boxes = self._grid.boxes.copy()
        return {"anchor_boxes": boxes if self.flat else self._grid.by_level(boxes)}
