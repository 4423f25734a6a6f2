"""Annotations and detections in one form, ready to be compared."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError, warn
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.masks.shapes import Polygons, Shape
from evenfeed.data.source import Source, require_masks
from evenfeed.display.wording import counted
from evenfeed.evaluation.scoring import masks
from evenfeed.evaluation.scoring.records import Records

_DECIMALS = 4
_MAX_AREA = 1e10


@dataclass(frozen=True, eq=False)
class Regions:
    """A row for each object or detection."""

    items: NDArray[np.int64]
    boxes: NDArray[np.float64]
    """[n, 4] of (x, y, width, height) in pixels."""
    shapes: Any
    """An array of what is compared: the boxes, compressed runs, corners or keypoints."""
    area: NDArray[np.float64]
    is_crowd: NDArray[np.bool_]
    is_ignored: NDArray[np.bool_]
    """An object that need not be found, or a detection that need not match."""


def annotated_regions(data: Dataset, kind: str) -> Regions:
    contents, objects = contents_of(data), data.objects
    starts, ends = objects.boxes[:, :2], objects.boxes[:, 2:]
    sides = ends - starts
    if contents.format == "coco":
        # The reader added each side to its corner. Taking it off again can change its last bit,
        # which decides an IoU that is exactly at a threshold, so short decimals are restored.
        short = sides.round(_DECIMALS)
        is_short = (starts.round(_DECIMALS) == starts) & (starts + short == ends)
        sides = np.where(is_short, short, sides)
    boxes = np.hstack([starts, sides])
    shapes: Any = boxes
    is_crowd, is_ignored = objects.is_crowd, objects.difficult | _is_unreal(objects.area)
    if kind == "masks":
        require_masks(contents, "The scores of masks")
        is_crowd = is_crowd | ~contents.objects.masks.is_present
        if lacking := int(np.count_nonzero(is_crowd & ~objects.is_crowd)):
            warn(
                f"{contents.origin} has {counted(lacking, 'object')} without a mask. The box of "
                "each is scored as a crowd, which is neither found nor missed."
            )
        shapes = np.array([masks.encode(own, of.size(), name) for own, of, name in _shapes(data)])
    elif kind == "oriented":
        shapes = np.array([_corners(own, name) for own, _, name in _shapes(data)])
    elif kind == "keypoints":
        shapes, fault = objects.keypoints, contents.skeleton and contents.skeleton.fault
        if fault or shapes is None:
            raise DataError(fault or f"{contents.origin} has no keypoints. Use kind='boxes'.")
        is_ignored |= ~(shapes[..., 2] > 0).any(axis=1)
    items = contents.objects.groups()
    return Regions(items, boxes, shapes, objects.area, is_crowd, is_ignored | is_crowd)


def detected_regions(
    records: Records, items: NDArray[np.int64], data: Dataset, kind: str
) -> Regions:
    if kind == "boxes":
        boxes = shapes = records.numbers(kind, [4], "[x, y, width, height]")
    elif kind == "masks":
        sizes, shapes = data.sizes[items].tolist(), np.empty(len(items), object)
        for row, given in enumerate(records.shapes(kind)):
            place = tuple(sizes[row]), records.place(row)
            shapes[row] = masks.encode(masks.parse_result(given, *place), *place)
        boxes = np.array([masks.codec.toBbox(each) for each in shapes], np.float64).reshape(-1, 4)
    else:
        count = 4 if kind == "oriented" else len(data.keypoint_names or ())
        widths = [8] if kind == "oriented" else [3 * count, 2 * count]
        values = records.numbers(kind, widths, f"x and y for each of {count} points in turn")
        shapes = values.reshape(-1, count, values.shape[1] // count)[..., :2].clip(-1e15, 1e15)
        boxes = np.hstack([shapes.min(axis=1), np.ptp(shapes, axis=1)])
    with np.errstate(over="ignore"):
        area = boxes[:, 2] * boxes[:, 3]
    return Regions(items, boxes, shapes, area, np.zeros(len(items), bool), _is_unreal(area))


def rows_by_key(keys: NDArray[np.int64]) -> dict[int, NDArray[np.int64]]:
    """The rows that have each key, in their own order."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return dict(zip(keys[order[starts]].tolist(), np.split(order, starts)[1:], strict=True))


def _is_unreal(area: NDArray[np.float64]) -> NDArray[np.bool_]:
    """pycocotools ignores what is outside its range of areas."""
    return (area < 0) | (area > _MAX_AREA)


def _shapes(data: Dataset) -> Iterator[tuple[Shape, Source, str]]:
    """Each object's mask, or else its box, with its image and its name."""
    for item in range(len(data)):
        source = Source(contents_of(data), item)
        for number, (x0, y0, x1, y1) in enumerate(data.objects.boxes[source.rows].tolist()):
            if (shape := source.shape(number)) is None:
                shape = Polygons.of([[x0, y0, x1, y0, x1, y1, x0, y1]])
            yield shape, source, source.object_name(number)


def _corners(shape: Shape, name: str) -> NDArray[np.float64]:
    if not isinstance(shape, Polygons) or len(shape.coordinates) != 8:
        raise DataError(
            f"{name} has a mask that is no oriented box. Save the data as YOLO with task='obb', "
            "and score against that."
        )
    return shape.coordinates.reshape(4, 2)
