"""Annotations and detections in one form, ready to be compared."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import warn
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.masks.shapes import Polygons
from evenfeed.data.source import Source, require_masks
from evenfeed.display.wording import counted
from evenfeed.evaluation.scoring import masks
from evenfeed.evaluation.scoring.records import Records

_DECIMALS = 4


@dataclass(frozen=True, eq=False)
class Regions:
    """A row for each object or detection."""

    items: NDArray[np.int64]
    boxes: NDArray[np.float64]
    """[n, 4] of (x, y, width, height) in pixels."""
    area: NDArray[np.float64]
    is_crowd: NDArray[np.bool_]
    masks: list[Any] | None
    """Compressed runs, if masks are scored."""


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
    items, boxes = contents.objects.groups(), np.hstack([starts, sides])
    if kind == "boxes":
        return Regions(items, boxes, objects.area, objects.is_crowd, None)
    require_masks(contents, "The scores of masks")
    lacks_mask = ~contents.objects.masks.is_present
    if lacking := int(np.count_nonzero(lacks_mask & ~objects.is_crowd)):
        warn(
            f"{contents.origin} has {counted(lacking, 'object')} without a mask. The box of each "
            "is scored as a crowd, which is neither found nor missed."
        )
    return Regions(items, boxes, objects.area, objects.is_crowd | lacks_mask, _masks_of(data))


def detected_regions(
    records: Records, items: NDArray[np.int64], data: Dataset, kind: str
) -> Regions:
    no_crowds = np.zeros(len(items), bool)
    if kind == "boxes":
        boxes = np.array(records.shapes, np.float64).reshape(-1, 4)
        with np.errstate(over="ignore"):
            return Regions(items, boxes, boxes[:, 2] * boxes[:, 3], no_crowds, None)
    sizes = [(height, width) for height, width in data.sizes.tolist()]
    encoded = [
        masks.encode_result(segmentation, sizes[item], records.place(row))
        for row, (segmentation, item) in enumerate(zip(records.shapes, items.tolist(), strict=True))
    ]
    boxes = np.array([masks.codec.toBbox(each) for each in encoded], np.float64).reshape(-1, 4)
    area = np.array([masks.codec.area(each) for each in encoded], np.float64)
    return Regions(items, boxes, area, no_crowds, encoded)


def rows_by_key(keys: NDArray[np.int64]) -> dict[int, NDArray[np.int64]]:
    """The rows that have each key, in their own order."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts)[1:], strict=True))


def _masks_of(data: Dataset) -> list[Any]:
    contents, encoded = contents_of(data), []
    for item in range(len(data)):
        source = Source(contents, item)
        for number, row in enumerate(range(source.rows.start, source.rows.stop)):
            if (shape := source.shape(number)) is None:
                x0, y0, x1, y1 = data.objects.boxes[row].tolist()
                shape = Polygons.of([[x0, y0, x1, y0, x1, y1, x0, y1]])
            encoded.append(masks.encode(shape, source.size(), source.object_name(number)))
    return encoded
