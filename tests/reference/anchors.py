"""Matching and box coding on the full boxes-by-anchors table."""

import numpy as np
from numpy import float32


def area(boxes):
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersections(boxes, anchors):
    low = np.maximum(boxes[:, None, :2], anchors[:, :2])
    high = np.minimum(boxes[:, None, 2:], anchors[:, 2:])
    return np.maximum(high - low, 0).prod(axis=2)


def iou_table(boxes, anchors):
    common = intersections(boxes, anchors)
    union = (area(boxes)[:, None] + area(anchors)) - common
    return np.divide(common, union, out=np.zeros_like(common), where=common > 0)


def match(anchors, boxes, crowds, thresholds, compat):
    matches = np.full(len(anchors), -1, np.int32)
    if len(boxes):
        iou = iou_table(boxes, anchors)
        best = iou.max(axis=0)
        matches[best >= float32(thresholds[0])] = -2
        matches = np.where(best >= float32(thresholds[1]), iou.argmax(axis=0), matches)
        if compat:
            for row in reversed(np.flatnonzero(iou.max(axis=1) > 0)):
                matches[iou[row].argmax()] = row
        while not compat and iou.max() > 0:
            row, anchor = np.unravel_index(iou.argmax(), iou.shape)
            matches[anchor] = row
            iou[row] = iou[:, anchor] = 0
    in_crowd = (intersections(crowds, anchors) >= float32(0.5) * area(anchors)).any(axis=0)
    matches[in_crowd & (matches == -1)] = -2
    return matches


def targets(anchors, matches, boxes, classes):
    positive = matches >= 0
    boxes, anchors = boxes[matches[positive]], anchors[positive]
    size, anchor_size = boxes[:, 2:] - boxes[:, :2], anchors[:, 2:] - anchors[:, :2]
    shift = (boxes[:, :2] + size / 2) - (anchors[:, :2] + anchor_size / 2)
    unit = anchor_size + float32(1e-8)
    class_targets, box_targets = matches.copy(), np.zeros((len(matches), 4), float32)
    class_targets[positive] = classes[matches[positive]]
    box_targets[positive] = np.hstack([shift / unit, np.log((size + float32(1e-8)) / unit)])
    return class_targets, box_targets
