"""Telling results in another convention from those of a poor model, since both score near 0.

A convention is blamed only if the annotations or the images' sizes speak for it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.evaluation.scoring import ids
from evenfeed.evaluation.scoring.masks import codec
from evenfeed.evaluation.scoring.numbering import check_numbering
from evenfeed.evaluation.scoring.overlaps import by_image
from evenfeed.evaluation.scoring.records import Records
from evenfeed.evaluation.scoring.regions import Regions

_NEARLY_ALL = 0.99
_MOSTLY = 0.9
"""A poor model swaps the corners of some boxes."""
_LARGEST_FRACTION = 2
"""An unclipped box may reach past its image."""
_MATCH, _CLOSE_MATCH = 0.5, 0.7
_ENOUGH_MATCHES = 10
_ENOUGH_BOXES = 20
_COCO_BOX = "COCO's bbox is [x, y, width, height] in pixels, from the top left corner"


def check_shapes(
    kind: str, records: Records, found: Regions, truth: Regions, sizes: NDArray[np.int64]
) -> None:
    """Refuse fractions, corners, centres and crossed sides. `sizes` [items, 2] may hold -1."""
    rows = np.flatnonzero(found.boxes[:, 2:].any(axis=1))  # Padding is all zeros in any convention.
    if kind == "masks" or not len(rows):
        return
    items, boxes = found.items[rows], found.boxes[rows].clip(-1e15, 1e15)
    noun, example = "boxes" if kind == "boxes" else "points", found.shapes[rows[0]].tolist()
    subject = f"The {noun} of {records.origin}, such as {checks.show(example)}, look like"
    if _lie_in_first_pixel(boxes) and (boxes % 1).any() and not _lie_in_first_pixel(truth.boxes):
        raise DataError(f"{subject} fractions of the image. Multiply them by its width and height.")
    if kind == "oriented":
        sides = found.shapes[rows] - np.roll(found.shapes[rows], 1, axis=1)
        turns = np.linalg.det(np.stack([sides, np.roll(sides, 1, axis=1)], axis=2))
        if (np.sign(turns).sum(axis=1) == 0)[turns.all(axis=1)].sum() > len(rows) / 2:
            raise DataError(f"{subject} boxes whose sides cross. Write the corners going round.")
    if kind != "boxes":
        return
    as_written, _ = _best_matches(items, boxes, truth)
    limits = np.where(sizes[items] > 0, sizes[items], np.inf)[:, ::-1]
    if order := _corner_order(items, boxes, limits, as_written, truth):
        raise DataError(
            f"{subject} corners, {order}. {_COCO_BOX}: write [x0, y0, x1 - x0, y1 - y0], as "
            "to_coco does."
        )
    centred = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])
    # Among dense objects a shifted box often lands on a neighbour, so only its better fit counts.
    as_centres, _ = _best_matches(items, centred, truth)
    gained = np.count_nonzero((as_centres >= _CLOSE_MATCH) & (as_centres > as_written))
    lost = np.count_nonzero((as_written >= _CLOSE_MATCH) & (as_written > as_centres))
    if gained >= min(_ENOUGH_MATCHES, max(3, len(boxes) // 2)) + 5 * lost:
        raise DataError(
            f"{subject} centres and sizes. {_COCO_BOX}: write [x - width / 2, y - height / 2, "
            "width, height], or give to_coco box_format='cxcywh'."
        )


def read_labels(
    records: Records, found: Regions, truth: Regions, contents: Contents
) -> tuple[NDArray[np.int64], bool]:
    """Each record's label, and whether the ids were read as Ultralytics' count from 1.

    Ids that are off by one are mostly ids of other classes, so the objects under the boxes decide.
    """
    overlaps, nearest = _best_matches(found.items, found.boxes, truth)
    # Each object's best detection speaks for it.
    rows = np.flatnonzero(overlaps >= _MATCH)
    rows = rows[np.argsort(-records.scores[rows], kind="stable")]
    objects, firsts = np.unique(nearest[rows], return_index=True)
    true, best = contents.objects.labels[objects], rows[firsts]
    labels = ids.labels_of(records, contents)
    are_known = (labels >= 0).all()
    if records.file_names is not None and 0 in contents.class_ids:
        from_one = ids.labels_of(records, contents, 1)
        agree, would = (np.count_nonzero(each[best] == true) for each in (labels, from_one))
        fits = would > 2 * agree or (would >= agree and contents.format == "yolo")
        if (from_one >= 0).all() and (fits or not are_known):
            return from_one, True
    if not are_known:
        ids.refuse_classes(records, contents)
    check_numbering(true, labels[best], contents.classes, records.origin)
    return labels, False


def _lie_in_first_pixel(boxes: NDArray[np.float64]) -> bool:
    return bool((np.abs(boxes) <= _LARGEST_FRACTION).all(axis=1).mean() >= _NEARLY_ALL)


def _corner_order(
    items: NDArray[np.int64],
    boxes: NDArray[np.float64],
    limits: NDArray[Any],
    as_written: NDArray[np.float64],
    truth: Regions,
) -> str | None:
    """`limits` [n, 2] is each box's image as (width, height), and `as_written` its best IoU."""
    starts, ends = boxes[:, :2], boxes[:, 2:]
    if (starts <= ends).all(axis=1).mean() < _MOSTLY:
        return None
    overhangs = (starts + ends > 1.05 * limits).any(axis=1)
    # Boxes that all fit their images as written are corners only if most of them say so.
    enough = 3 if overhangs.any() or np.isinf(limits).any() else max(3, len(boxes) // 2)
    evidence: dict[str, int] = {}
    for order, axes in ("(x0, y0, x1, y1)", [0, 1]), ("(y0, x0, y1, x1)", [1, 0]):
        converted = np.hstack([starts[:, axes], (ends - starts)[:, axes]])
        as_corners, _ = _best_matches(items, converted, truth)
        is_better = (as_corners >= _CLOSE_MATCH) & (as_corners > as_written + 0.1)
        gained = is_better & ((as_written < _MATCH) | overhangs)
        gained |= (as_corners >= _MATCH) & (as_corners > 2 * as_written)
        lost = np.count_nonzero((as_written >= _MATCH) & (as_written > as_corners))
        if gained.sum() > 3 * lost and (gained.sum() >= enough or (is_better & overhangs).any()):
            evidence[order] = int(gained.sum())
        # A poor model matches nothing in either reading, and then only the images' sizes tell.
        all_fit = (ends[:, axes] <= 1.05 * limits).all(axis=1).mean() >= _NEARLY_ALL
        is_varied = len(np.unique(starts, axis=0)) >= _ENOUGH_BOXES
        if all_fit and is_varied and overhangs.mean() > 0.3 and lost < 0.1 * len(boxes):
            evidence.setdefault(order, 0)
    return max(evidence, key=evidence.__getitem__, default=None)


def _best_matches(
    items: NDArray[np.int64], boxes: NDArray[np.float64], truth: Regions
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Each box's highest IoU with an object of any class in its image, and that object's row."""
    overlaps, nearest = np.zeros(len(items)), np.zeros(len(items), np.int64)
    for rows, objects in by_image(items, truth):
        own = truth.boxes[objects]
        ious = codec.iou(boxes[rows], own, [0] * len(own))
        overlaps[rows], nearest[rows] = ious.max(axis=1), objects.start + ious.argmax(axis=1)
    return overlaps, nearest
