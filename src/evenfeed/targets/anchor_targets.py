"""A class and a box target for each anchor, for one-stage detectors and for region proposals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan
from evenfeed.targets.anchors import AnchorGrid
from evenfeed.targets.base import Buffers, Field, Fields, Target, yxyx
from evenfeed.targets.encoding import AnchorRule, label_anchors
from evenfeed.targets.subsampling import sample_anchors

_NOT_DRAWN = -1


@dataclass(frozen=True)
class AnchorBoxes(Target):
    """`anchor_boxes`, which all batches share."""

    rule: AnchorRule

    def fields(self, canvas: Size | None) -> Fields:
        return {}

    def shared(self) -> dict[str, Any]:
        boxes = self.rule.grid.boxes.copy()
        return {"anchor_boxes": boxes if self.rule.flat else self.rule.grid.by_level(boxes)}


@dataclass(frozen=True, eq=False)
class DenseTargets(Target):
    """`cls_targets`, `box_targets` and `num_positives`."""

    rule: AnchorRule
    class_of_label: NDArray[np.int64]

    def fields(self, canvas: Size | None) -> Fields:
        fields = _per_anchor(self.rule.grid, "cls_targets", "box_targets")
        return fields | {"num_positives": Field((), np.float32)}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at, span = plan.rows.start + row, plan.placed.spans[row]
        _, buffers["num_positives"][at] = label_anchors(
            (buffers["cls_targets"], buffers["box_targets"]),
            at,
            self.rule,
            yxyx(plan.placed.boxes[span]),
            self.class_of_label[plan.labels[span]],
            yxyx(plan.crowds.boxes[plan.crowds.spans[row]]),
        )

    def present(self, batch: dict[str, Any]) -> None:
        _divide_into_levels(batch, self.rule, "cls_targets", "box_targets")


@dataclass(frozen=True)
class ProposalTargets(Target):
    """`rpn_score_targets` for a random `count` of the anchors, and `rpn_box_targets`."""

    rule: AnchorRule
    count: int
    positive_share: float

    def fields(self, canvas: Size | None) -> Fields:
        return _per_anchor(self.rule.grid, "rpn_score_targets", "rpn_box_targets")

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at, scores = plan.rows.start + row, buffers["rpn_score_targets"]
        boxes = yxyx(plan.placed.boxes[plan.placed.spans[row]])
        matches, _ = label_anchors(
            (scores, buffers["rpn_box_targets"]),
            at,
            self.rule,
            boxes,
            np.full(len(boxes), _NOT_DRAWN),
            yxyx(plan.crowds.boxes[plan.crowds.spans[row]]),
            lowest=_NOT_DRAWN,
        )
        key = keys.derive(plan.keys.item(row), keys.Purpose.ANCHORS)
        drawn = sample_anchors(matches, self.count, self.positive_share, key)
        for anchors, score in zip(drawn, (1, 0), strict=True):
            if self.rule.flat:
                scores[at, anchors] = score
            else:
                scores.reshape(-1)[self.rule.grid.places(anchors, at, len(scores))] = score

    def present(self, batch: dict[str, Any]) -> None:
        _divide_into_levels(batch, self.rule, "rpn_score_targets", "rpn_box_targets")


def _per_anchor(grid: AnchorGrid, classes: str, boxes: str) -> Fields:
    anchors = len(grid.boxes)
    return {classes: Field((anchors,), np.int32), boxes: Field((anchors, 4), np.float32)}


def _divide_into_levels(batch: dict[str, Any], rule: AnchorRule, *names: str) -> None:
    for name in () if rule.flat else names:
        batch[name] = rule.grid.by_level(batch[name], len(batch[name]))
