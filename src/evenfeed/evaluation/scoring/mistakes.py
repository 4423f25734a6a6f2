"""Telling results in another convention from those of a poor model, since both score near 0.

A convention is blamed only if the annotations or the images' sizes speak for it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.core.grouping import Rows
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64
from evenfeed.evaluation.scoring.records import Records, first_of
from evenfeed.evaluation.scoring.regions import Regions, by_image, codec
from evenfeed.plan.geometry import Floats

_NEARLY_ALL = 0.99
_MOSTLY = 0.9
"""A poor model swaps the corners of some boxes, and a good one miscalls some objects."""
_LARGEST_FRACTION = 2
"""An unclipped box may reach past its image."""
_MATCH, _CLOSE_MATCH = 0.5, 0.7
_ENOUGH_MATCHES = 10
_ENOUGH_BOXES = 20
_COCO_BOX = "COCO's bbox is [x, y, width, height] in pixels, from the top left corner"


def check_shapes(
    kind: str, records: Records, found: Regions, truth: Regions, sizes: NDArray[Any]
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
) -> tuple[Rows, bool]:
    """Each record's label, and whether the ids were read as Ultralytics' count from 1.

    Ids that are off by one are mostly ids of other classes, so the objects under the boxes decide.
    """
    overlaps, nearest = _best_matches(found.items, found.boxes, truth)
    # Each object's best detection speaks for it.
    rows = np.flatnonzero(overlaps >= _MATCH)
    rows = rows[np.argsort(-records.scores[rows], kind="stable")]
    objects, firsts = np.unique(nearest[rows], return_index=True)
    true, best = contents.objects.labels[objects], rows[firsts]
    labels = records.labels(contents)
    unknown, counts_from_one = np.flatnonzero(labels < 0), False
    if records.file_names is not None and 0 in contents.class_ids:
        from_one = records.labels(contents, 1)
        agree, would = (np.count_nonzero(each[best] == true) for each in (labels, from_one))
        fits = would > 2 * agree or (would >= agree and contents.format == "yolo")
        if (from_one >= 0).all() and (fits or len(unknown)):
            labels, counts_from_one = from_one, True
    if len(unknown) and not counts_from_one:
        raise _unknown_classes(records, unknown, contents)
    check_numbering(true, labels[best], contents.classes, records.origin)
    return labels, counts_from_one


def check_numbering(
    true: NDArray[Any], called: NDArray[Any], classes: Sequence[object], origin: str
) -> None:
    """Refuse labels that are shifted by one, or exchanged. `called` is -1 for no class."""
    # Most classes must speak for a shift, so that always naming the commonest's neighbour passes.
    used, places, counts = np.unique(true, return_inverse=True, return_counts=True)
    for excess, word, remedy in (1, "high", "Subtract 1 from"), (-1, "low", "Add 1 to"):
        agrees, right = called - excess == true, np.count_nonzero(called == true)
        recalls = np.bincount(places, agrees) / counts
        if len(used) > 1 and recalls.mean() > 0.5 and agrees.sum() >= _ENOUGH_MATCHES + 5 * right:
            raise DataError(
                f"The classes of {origin} look too {word} by 1: {right / len(true):.0%} are right, "
                f"and {agrees.mean():.0%} would be. {remedy} each."
            )

    # A poor model calls many classes by one name. It does not give each a wrong one of its own.
    true, called = true[called >= 0].astype(np.int64), called[called >= 0]
    cells, counts = np.unique(true * len(classes) + called, return_counts=True)
    pairs = np.array(np.divmod(cells, len(classes)))
    totals = np.maximum(np.bincount(true)[pairs[0]], np.bincount(called)[pairs[1]])
    is_exchanged = (pairs[0] != pairs[1]) & (counts >= np.maximum(_MOSTLY * totals, 2))
    if is_exchanged.sum() > 1 and counts[is_exchanged].sum() >= max(_ENOUGH_MATCHES, len(true) / 4):
        examples = (
            f"{classes[a]!r} is called {classes[b]!r}"
            for a, b in pairs.T[is_exchanged][:2].tolist()
        )
        raise DataError(
            f"In {origin}, nearly every {' and every '.join(examples)}, so the model numbers its "
            "classes otherwise than the data. Load that with classes=train.classes, and make the "
            "results again."
        )


def _unknown_classes(records: Records, rows: Rows, contents: Contents) -> DataError:
    remedy = "Write the dataset's class_ids, as to_coco does, and leave out other classes."
    if (records.labels(contents, 1) >= 0).all():
        remedy = (
            "If the results count classes from 1, as Ultralytics' save_json does, subtract 1 from "
            "each category_id. Otherwise leave out the classes that the data lacks."
        )
    elif records.file_names is not None:
        remedy = (
            "Ultralytics counts the model's classes from 1, and for COCO writes COCO's own ids. "
            "Score against the model's own data.yaml, or for COCO against its instances file."
        )
    elif all(as_int64(id) in range(len(contents.classes)) for id in set(records.class_ids)):
        remedy = "If these are dense labels, write data.class_ids[label] in their place."
    return DataError(
        f"{records.place(rows[0])} has the unknown category_id "
        f"{checks.show(records.class_ids[rows[0]])}{first_of(rows)}. The classes of "
        f"{contents.origin} have the ids {checks.show(contents.class_ids.tolist())}. {remedy}"
    )


def _lie_in_first_pixel(boxes: Floats) -> bool:
    are_inside = (np.abs(boxes) <= _LARGEST_FRACTION).all(axis=1)
    return len(boxes) > 0 and bool(are_inside.mean() >= _NEARLY_ALL)


def _corner_order(
    items: Rows, boxes: Floats, limits: NDArray[Any], as_written: Floats, truth: Regions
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


def _best_matches(items: Rows, boxes: Floats, truth: Regions) -> tuple[Floats, Rows]:
    """Each box's highest IoU with an object of any class in its image, and that object's row."""
    overlaps, nearest = np.zeros(len(items)), np.zeros(len(items), np.int64)
    for rows, objects in by_image(items, truth):
        own = truth.boxes[objects]
        ious = codec.iou(boxes[rows], own, [0] * len(own))
        overlaps[rows], nearest[rows] = ious.max(axis=1), objects.start + ious.argmax(axis=1)
    return overlaps, nearest
