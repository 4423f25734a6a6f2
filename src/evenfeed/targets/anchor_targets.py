"""A class and a box target for each anchor, for one-stage detectors and for region proposals."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan
from evenfeed.targets.base import Buffers, Field, Fields, Target
from evenfeed.targets.matching import BACKGROUND, AnchorRule, label_anchors

_NOT_DRAWN = -1


@dataclass(frozen=True, eq=False)
class AnchorBoxes(Target):
    """`anchor_boxes`, which all batches share. A subclass `names` a class and a box for each."""

    rule: AnchorRule
    names: ClassVar[tuple[str, ...]] = ()

    def fields(self, canvas: Size | None) -> Fields:
        count = len(self.rule.grid.boxes)
        per_anchor = Field((count,), np.int32), Field((count, 4), np.float32)
        return dict(zip(self.names, per_anchor, strict=False))

    def present(self, batch: dict[str, Any]) -> None:
        for name in () if self.rule.flat else self.names:
            batch[name] = self.rule.grid.by_level(batch[name], len(batch[name]))

    def shared(self) -> dict[str, Any]:
        boxes = self.rule.grid.boxes.copy()
        return {"anchor_boxes": boxes if self.rule.flat else self.rule.grid.by_level(boxes)}


@dataclass(frozen=True, eq=False)
class DenseTargets(AnchorBoxes):
    """`cls_targets`, `box_targets` and `num_positives`."""

    class_of_label: NDArray[np.int64]
    names = "cls_targets", "box_targets"

    def fields(self, canvas: Size | None) -> Fields:
        return super().fields(canvas) | {"num_positives": Field((), np.float32)}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at, span = plan.rows.start + row, plan.placed.spans[row]
        targets = buffers["cls_targets"], buffers["box_targets"]
        boxes, crowds = plan.placed.yxyx[span], plan.crowds.yxyx[plan.crowds.spans[row]]
        classes = self.class_of_label[plan.labels[span]]
        _, positives = label_anchors(targets, at, self.rule, boxes, classes, crowds)
        buffers["num_positives"][at] = positives


@dataclass(frozen=True, eq=False)
class ProposalTargets(AnchorBoxes):
    """`rpn_score_targets` for a random `count` of the anchors, and `rpn_box_targets`."""

    count: int
    positive_share: float
    names = "rpn_score_targets", "rpn_box_targets"

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at, span, rule = plan.rows.start + row, plan.placed.spans[row], self.rule
        scores, _ = targets = buffers["rpn_score_targets"], buffers["rpn_box_targets"]
        boxes, crowds = plan.placed.yxyx[span], plan.crowds.yxyx[plan.crowds.spans[row]]
        classes = np.full(len(boxes), _NOT_DRAWN)
        matches, _ = label_anchors(targets, at, rule, boxes, classes, crowds, lowest=_NOT_DRAWN)
        key = keys.derive(plan.keys.item(row), keys.Purpose.ANCHORS)
        drawn = sample_anchors(matches, self.count, self.positive_share, key)
        for anchors, score in zip(drawn, (1, 0), strict=True):
            if rule.flat:
                scores[at, anchors] = score
            else:
                scores.reshape(-1)[rule.grid.places(anchors, at, len(scores))] = score


def sample_anchors(
    matches: NDArray[np.int32], total: int, positive_share: float, key: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Up to that share of `total` positive anchors, and background for the rest, each uniformly."""
    positives = np.flatnonzero(matches >= 0)
    quota = int(np.float32(positive_share) * np.float32(total))
    if len(positives) > quota:
        positives = positives[keys.permutation(keys.derive(key, 0), len(positives))[:quota]]
    wanted = total - len(positives)

    # Nearly all anchors are background, so a few blind draws usually find enough of them.
    draws = keys.random_bits(keys.derive(key, 1), min(2 * wanted, len(matches)))
    tried = (draws % np.uint64(len(matches))).astype(np.int64)
    tried = tried[matches[tried] == BACKGROUND]
    found = tried[np.sort(np.unique(tried, return_index=True)[1])]
    if len(found) < wanted:
        found = np.flatnonzero(matches == BACKGROUND)
        found = found[keys.permutation(keys.derive(key, 2), len(found))]
    return positives, found[:wanted]
