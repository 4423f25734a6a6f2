"""Annotations and detections in one form, and how well each detection fits each object."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask

from evenfeed.core.checks import MAX_PIXELS
from evenfeed.core.errors import DataError, warn
from evenfeed.core.grouping import Rows, rows_by_key
from evenfeed.core.kernels import kernel
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.pieces import encode_patch
from evenfeed.data.masks.shapes import Polygons, Runs, Shape, draw
from evenfeed.data.source import Source, require_masks
from evenfeed.display.wording import counted
from evenfeed.evaluation.scoring.records import Records, parse_mask
from evenfeed.images.decoding import Size, refuse_oversize
from evenfeed.plan.geometry import Floats, area, cut_by_all

codec: Any = mask

COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1e3
_PAIRS_AT_ONCE = 2**20
_DECIMALS = 4
_MAX_AREA = 1e10


@dataclass(frozen=True, eq=False)
class Regions:
    """A row for each object or detection."""

    items: Rows
    boxes: Floats
    """[n, 4] of (x, y, width, height) in pixels."""
    shapes: Any
    """An array of what is compared: the boxes, compressed runs, corners or keypoints."""
    area: Floats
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
        shapes = np.array([_encode(own, of.size(), name) for own, of, name in _shapes(data)])
    elif kind == "oriented":
        shapes = np.array([_corners(own, name) for own, _, name in _shapes(data)])
    elif kind == "keypoints":
        shapes, fault = objects.keypoints, contents.skeleton and contents.skeleton.fault
        if fault or shapes is None:
            raise DataError(fault or f"{contents.origin} has no keypoints. Use kind='boxes'.")
        is_ignored |= ~(shapes[..., 2] > 0).any(axis=1)
    items = contents.objects.groups()
    return Regions(items, boxes, shapes, objects.area, is_crowd, is_ignored | is_crowd)


def detected_regions(records: Records, data: Dataset, kind: str) -> Regions:
    items = records.items(contents_of(data))
    if kind == "boxes":
        boxes = shapes = records.numbers(kind, [4], "[x, y, width, height]")
    elif kind == "masks":
        sizes, shapes = data.sizes[items].tolist(), np.empty(len(items), object)
        for row, given in enumerate(records.shapes(kind)):
            place = tuple(sizes[row]), records.place(row)
            shapes[row] = _encode(parse_mask(given, *place), *place)
        boxes = np.array([codec.toBbox(each) for each in shapes], np.float64).reshape(-1, 4)
    else:
        count = 4 if kind == "oriented" else len(data.keypoint_names or ())
        widths = [8] if kind == "oriented" else [3 * count, 2 * count]
        values = records.numbers(kind, widths, f"x and y for each of {count} points in turn")
        shapes = values.reshape(-1, count, values.shape[1] // count)[..., :2].clip(-1e15, 1e15)
        boxes = np.hstack([shapes.min(axis=1), np.ptp(shapes, axis=1)])
    with np.errstate(over="ignore"):
        areas = boxes[:, 2] * boxes[:, 3]
    return Regions(items, boxes, shapes, areas, np.zeros(len(items), bool), _is_unreal(areas))


def by_image(items: Rows, truth: Regions) -> Iterator[tuple[Rows, slice]]:
    """The rows of `items` for each image that has objects, in order, with its rows of `truth`.

    A crowded image comes in several parts, which bounds the memory of its overlaps.
    """
    for item, rows in rows_by_key(items).items():
        first, last = truth.items.searchsorted([item, item + 1]).tolist()
        if first < last:
            step = max(_PAIRS_AT_ONCE // (last - first), 1)
            for start in range(0, len(rows), step):
                yield rows[start : start + step], slice(first, last)


def overlaps(kind: str, found: Regions, rows: Rows, truth: Regions, objects: slice) -> Floats:
    """[rows, objects] in C order. A crowd's intersection is divided by the detection's area."""
    shapes, true_shapes = found.shapes[rows], truth.shapes[objects]
    if kind == "keypoints":
        fits = _similarities(shapes, true_shapes, truth.boxes[objects], truth.area[objects])
    elif kind == "oriented":
        fits = polygon_ious(shapes, true_shapes, truth.is_crowd[objects])
    elif kind == "masks":
        fits = codec.iou(list(shapes), list(true_shapes), truth.is_crowd[objects])
    else:
        fits = codec.iou(shapes, true_shapes, truth.is_crowd[objects])
    return np.ascontiguousarray(fits)


def polygon_ious(a: Floats, b: Floats, is_crowd: NDArray[np.bool_] | None = None) -> Floats:
    """[n, m] for quadrilaterals [n, 4, 2] and [m, 4, 2], which go round either way."""
    a, b = (np.array(each, np.float64, order="C").reshape(-1, 4, 2) for each in (a, b))
    boxes = [np.hstack([each.min(axis=1), np.ptp(each, axis=1)]) for each in (a, b)]
    ious = np.reshape(codec.iou(*boxes, [0] * len(b)), (len(a), len(b))).copy(order="C")
    _refine(ious, a, b, np.zeros(len(b), bool) if is_crowd is None else is_crowd.copy())
    return ious


@kernel
def _refine(ious: Floats, a: Floats, b: Floats, is_crowd: NDArray[np.bool_]) -> None:
    """Replace the IoUs of the upright boxes that meet by those of their quadrilaterals.

    Each of `a` is the signed sum of two triangles, so that it need not be convex.
    """
    part, spare, borders = np.empty((16, 2)), np.empty((16, 2)), np.empty((3, 3))
    for n, m in np.argwhere(ious > 0):
        shared = 0.0
        for last in 2, 3:
            p, q, r = a[n, 0], a[n, last - 1], a[n, last]
            sign = np.sign((q[0] - p[0]) * (r[1] - p[1]) - (q[1] - p[1]) * (r[0] - p[0]))
            for k, (start, end) in enumerate(((p, q), (q, r), (r, p))):
                x, y = sign * (start[1] - end[1]), sign * (end[0] - start[0])
                borders[k, 0], borders[k, 1], borders[k, 2] = x, y, -x * start[0] - y * start[1]
            for k in range(4):
                part[k, 0], part[k, 1] = b[m, k, 0], b[m, k, 1]
            shared += sign * area(part, cut_by_all(part, np.int64(4), borders, spare))
        union = area(a[n], np.int64(4))
        if not is_crowd[m]:
            union += area(b[m], np.int64(4)) - abs(shared)
        ious[n, m] = abs(shared) / union if union > 0 else 0.0


def _similarities(points: Floats, true_points: Floats, boxes: Floats, areas: Floats) -> Floats:
    """COCO's object keypoint similarity, between [n, K, 2] and [m, K, 3].

    For an object without labelled points, distances are to a box of three times its size.
    """
    count, is_labelled = points.shape[1], true_points[..., 2] > 0
    has_none = np.sum(is_labelled, axis=1, keepdims=True) == 0
    starts, sides = boxes[:, None, :2], boxes[:, None, 2:]
    low = np.where(has_none[..., None], starts - sides, true_points[..., :2])
    high = np.where(has_none[..., None], starts + 2 * sides, true_points[..., :2])
    gaps = points[:, None] - points[:, None].clip(low, high)
    sigmas = COCO_SIGMAS if count == len(COCO_SIGMAS) else 1 / count
    errors = (gaps**2).sum(axis=3) / (2 * sigmas) ** 2 / (areas[:, None] + np.spacing(1)) / 2
    return np.exp(-errors).mean(axis=2, where=is_labelled | has_none)


def _is_unreal(areas: Floats) -> NDArray[np.bool_]:
    """pycocotools ignores what is outside its range of areas."""
    return (areas < 0) | (areas > _MAX_AREA)


def _shapes(data: Dataset) -> Iterator[tuple[Shape, Source, str]]:
    """Each object's mask, or else its box, with its image and its name."""
    for item in range(len(data)):
        source = Source(contents_of(data), item)
        for number, (x0, y0, x1, y1) in enumerate(data.objects.boxes[source.rows].tolist()):
            if (shape := source.shape(number)) is None:
                shape = Polygons.of([[x0, y0, x1, y0, x1, y1, x0, y1]])
            yield shape, source, source.object_name(number)


def _corners(shape: Shape, name: str) -> Floats:
    if not isinstance(shape, Polygons) or len(shape.coordinates) != 8:
        raise DataError(
            f"{name} has a mask that is no oriented box. Save the data as YOLO with task='obb', "
            "and score against that."
        )
    return shape.coordinates.reshape(4, 2)


def _encode(shape: Shape, size: Size, name: str) -> Any:
    """The mask as the compressed runs that pycocotools compares, without checking them."""
    height, width = size
    if height * width > MAX_PIXELS:
        patch = _draw_on_large_image(shape, size, name)
        # pycocotools counts pixels in 32 bits, and misreads the long gaps of a very wide mask.
        if height * width >= 2**32 or height * patch.pixels.shape[1] > MAX_PIXELS:
            refuse_oversize(size, name)
        return encode_patch(patch, size)
    if isinstance(shape, Runs) and shape.size == size:
        counts = shape.lengths.astype(np.int64)
        if (counts >= 0).all() and shape.lengths.sum() == height * width:
            return codec.frPyObjects({"size": list(size), "counts": counts.tolist()}, *size)
    # pycocotools takes memory for a polygon's whole outline, wherever that goes.
    if isinstance(shape, Polygons) and 0 < abs(shape.coordinates).max(initial=0) <= 2 * max(size):
        return codec.merge(codec.frPyObjects(shape.parts(), *size))
    # Drawing is slower, but it takes any shape, and explains what is wrong with a faulty one.
    patch, plane = draw(shape, size, name), np.zeros(size, np.uint8, order="F")
    plane[patch.window] = patch.pixels
    return codec.encode(plane)


def _draw_on_large_image(shape: Shape, size: Size, name: str) -> Patch:
    """Polygons are drawn in the rectangle around them, since the image is too large to draw on."""
    if not isinstance(shape, Polygons):
        return draw(shape, size, name)
    points, last = shape.coordinates.reshape(-1, 2), np.array(size[::-1]) - 1
    ends = points.min(axis=0, initial=np.inf), points.max(axis=0, initial=0)
    low, high = np.clip(ends, 0, last).astype(np.int64)
    moved = Polygons.of(
        [(np.reshape(part, (-1, 2)) - low).ravel().tolist() for part in shape.parts()]
    )
    pixels, top, left = draw(moved, tuple((high + 1 - low).clip(1)[::-1].tolist()), name)
    return Patch(pixels, top + low.item(1), left + low.item(0))
