"""A careful do-it-yourself pipeline: OpenCV, and dense matching in NumPy, on threads."""

import itertools

import cv2
import numpy as np

from benchmarks import work
from benchmarks.feeds.threads import fill_ahead

ANCHORS = work.anchors_xyxy()
X0, Y0, X1, Y1 = np.ascontiguousarray(ANCHORS.T)
AREA = (X1 - X0) * (Y1 - Y0)
NORMALISED = ((np.arange(256, dtype=np.float32)[:, None] / 255 - work.MEAN) / work.STD)[None]
GAIN = np.tile(1 / (255 * work.STD), work.SIZE)
BIAS = np.tile(work.MEAN / work.STD, work.SIZE)


def settings(cores):
    return [{"threads": n, "table": table} for n in (cores, cores + 1) for table in (True, False)]


def batches(job, coco, cores, threads, table, reuse=False):
    """With `reuse`, a ring of buffers is overwritten whether or not the caller still holds them."""
    cv2.setNumThreads(0)
    count = work.TARGETS_PER_IMAGE[job]

    def allocate():
        return (
            np.zeros((work.BATCH, work.SIZE, work.SIZE, 3), np.float32),
            np.empty((work.BATCH, count), np.int32),
            np.zeros((work.BATCH, count, 4), np.float32),
        )

    def fill_row(arrays, row, item):
        image, class_targets, box_targets = (array[row] for array in arrays)
        boxes, classes, (height, width) = place(item, image, table)
        if reuse:
            image[height:] = image[:height, width:] = box_targets[:] = 0
        class_targets.fill(-1)
        if job == "detection":
            class_targets[: len(boxes)], box_targets[: len(boxes)] = classes, boxes
        elif len(boxes):
            label_anchors(boxes, classes, class_targets, box_targets)

    supply = itertools.cycle([allocate() for _ in range(4)]).__next__ if reuse else allocate
    return fill_ahead(work.read_items(coco), supply, fill_row, threads)


def place(item, canvas, table):
    flip, (height, width), (top, left) = work.draw_geometry(item)
    image = cv2.imread(item.path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    boxes = item.boxes * np.float32([width / item.width, height / item.height] * 2)
    if flip:
        image = cv2.flip(image, 1)
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    image = image[top : top + work.SIZE, left : left + work.SIZE]
    height, width = image.shape[:2]
    if table:
        cv2.LUT(image, NORMALISED, dst=canvas[:height, :width])
    else:
        window = canvas.reshape(work.SIZE, -1)[:height, : 3 * width]
        np.multiply(image.reshape(height, -1), GAIN[: 3 * width], out=window)
        window -= BIAS[: 3 * width]
    boxes = (boxes - np.float32([left, top] * 2)).clip(0, np.float32([width, height] * 2))
    keep = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return boxes[keep], item.classes[keep], (height, width)


def label_anchors(boxes, classes, class_targets, box_targets):
    """One box at a time and in place, which keeps the arrays in the cache."""
    best_iou, best_box = np.zeros(len(AREA), np.float32), np.zeros(len(AREA), np.int32)
    iou, height, scratch = np.empty((3, len(AREA)), np.float32)
    claims = []
    for row, (x0, y0, x1, y1) in enumerate(boxes):
        np.subtract(X1.clip(x0, x1, out=iou), X0.clip(x0, x1, out=scratch), out=iou)
        np.subtract(Y1.clip(y0, y1, out=height), Y0.clip(y0, y1, out=scratch), out=height)
        iou *= height
        np.add(AREA, (x1 - x0) * (y1 - y0), out=scratch)
        scratch -= iou
        iou /= scratch
        np.copyto(best_box, row, where=iou > best_iou)
        np.maximum(best_iou, iou, out=best_iou)
        claims.append(iou.argmax())
    best_box[claims], best_iou[claims] = np.arange(len(boxes)), 1
    positive = np.flatnonzero(best_iou >= 0.5)
    matched, anchors = boxes[best_box[positive]], ANCHORS[positive]
    size, anchor_size = matched[:, 2:] - matched[:, :2], anchors[:, 2:] - anchors[:, :2]
    shift = matched[:, :2] + size / 2 - anchors[:, :2] - anchor_size / 2
    class_targets[positive] = classes[best_box[positive]]
    box_targets[positive] = np.hstack([shift / anchor_size, np.log(size / anchor_size)])
