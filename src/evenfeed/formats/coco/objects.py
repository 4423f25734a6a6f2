"""From a COCO file's annotation records to an object table."""

from array import array
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.core.packed import offsets_from
from evenfeed.data.keypoints import Skeleton
from evenfeed.data.masks.coco import bounding_box
from evenfeed.data.masks.store import MaskKind, Masks, turned_box
from evenfeed.data.objects import ObjectTable, repair_boxes
from evenfeed.data.problems import ProblemLog, Suspect
from evenfeed.formats.coco.annotations import Annotations
from evenfeed.formats.coco.schema import CategoryRecord, Id
from evenfeed.formats.gathering import WHOLE_IMAGE

_SAMPLED_BOXES = 10_000


def read_objects(
    records: Annotations,
    items: NDArray[np.int64],
    labels: NDArray[np.int64],
    sizes: NDArray[np.int64],
    log: ProblemLog,
    categories: Sequence[CategoryRecord],
    *,
    ignore_as_crowd: bool,
) -> tuple[ObjectTable, Skeleton | None]:
    """Group the records by item, in file order. Those with an item or label of -1 are left out.

    It uses up the columns of `records`.
    """

    def suspect(row: int) -> Suspect:
        return Suspect(items[row], ("label", labels.item(row)))

    keep = (items >= 0) & (labels >= 0)
    segmentations, extras = records.segmentations, records.extras
    are_labels = bool(records) and not (records.has_boxes or any(segmentations))
    are_labels = are_labels and not (extras.has_keypoints or extras.has_captions)
    if are_labels:
        message = "none has a bbox or a mask; read each as a label of its whole image."
        log.add("image_labels", "annotations", message)
        boxes = np.tile(WHOLE_IMAGE, (len(records), 1))
    else:
        boxes, own_sizes = (
            _boxes(records, keep, log, suspect),
            np.vstack([sizes, [[-1, -1]]])[items],
        )
        _note_corners(boxes, own_sizes, keep, log)
        repair_boxes(boxes, own_sizes, keep, log, records.place, suspect=suspect)
        del own_sizes

    def report(rows: NDArray[np.bool_], kind: str, message: str) -> None:
        if not are_labels:
            log.add_many(
                kind, "annotations", np.flatnonzero(rows & keep).tolist(), message, suspect
            )

    area = records.area
    lacks_area = ~(np.isfinite(area) & (area >= 0)) | are_labels
    report(lacks_area, "missing_area", "no area; used the box's.")
    filled = lacks_area & keep
    area[filled] = (boxes[filled, 2:] - boxes[filled, :2]).prod(axis=1)

    if not any(record.frequency for record in categories):  # LVIS has no crowds.
        report(records.lacks_iscrowd, "missing_iscrowd", "no iscrowd; taken as 0.")
    _check_own_ids(records.ids, log, suspect)
    extras.report(keep, log, but_ignore=ignore_as_crowd)
    is_crowd = records.is_crowd | (ignore_as_crowd and extras.ignored())
    kinds = np.full(len(records), MaskKind.COCO, np.uint8)
    for row, degrees in extras.turns.items():
        if keep[row] and not segmentations[row] and not are_labels:
            boxes[row], segmentations[row] = turned_box(boxes[row], degrees)
            kinds[row] = MaskKind.TURNED

    rows = np.flatnonzero(keep)
    rows = rows[np.argsort(items[rows], kind="stable")]
    del records.boxes, records.area, records.ids  # They must go before the masks are copied.
    boxes, area = boxes[rows], area[rows]
    keypoints, skeleton = extras.keypoints(rows, categories, log.file)
    table = ObjectTable(
        offsets=offsets_from(np.bincount(items[rows], minlength=len(sizes))),
        labels=labels[rows],
        boxes=boxes,
        area=area,
        is_crowd=is_crowd[rows],
        difficult=records.difficult[rows],
        fractional=np.full(len(rows), are_labels),
        masks=Masks.of([segmentations[row] for row in rows.data], kinds[rows]),
        keypoints=keypoints,
    )
    return table, skeleton


def _note_corners(
    boxes: NDArray[np.float64], sizes: NDArray[np.int64], keep: NDArray[np.bool_], log: ProblemLog
) -> None:
    """Converters often write (x0, y0, x1, y1), which then reaches far out of the image."""
    rows = np.flatnonzero(keep & (sizes[:, 0] > 0))[:_SAMPLED_BOXES]
    with np.errstate(invalid="ignore"):
        low, high, limits = boxes[rows, :2], boxes[rows, 2:], sizes[rows, ::-1] + 2
        fit_as_corners = ((low < high - low) & (high - low <= limits)).all()
    if len(rows) >= 10 and fit_as_corners and (high > limits).any(axis=1).mean() > 0.2:
        message = "each fits as (x0, y0, x1, y1), but many do not as COCO's (x, y, width, height), "
        log.add("corner_boxes", "the boxes", f"{message}as which they were read. Convert them.")


def _boxes(
    records: Annotations,
    keep: NDArray[np.bool_],
    log: ProblemLog,
    suspect: Callable[[int], Suspect],
) -> NDArray[np.float64]:
    """(x0, y0, x1, y1) per record. Clears `keep` where neither bbox nor mask gives one."""
    boxes, segmentations = records.boxes, records.segmentations
    derived = []
    for row in np.flatnonzero(np.isnan(boxes).any(axis=1) & keep).tolist():
        box, fault = None, "no mask to take one from"
        if segmentations[row]:
            try:
                box = bounding_box(bytes(segmentations[row]), f"{log.file}: annotations[{row}]")
            except DataError:
                fault = "its mask cannot be read"
        if box is None:
            message = f"no bbox of four numbers, and {fault}; dropped the object."
            log.add("missing_box", records.place(row), message, suspect(row))
            keep[row] = False
        else:
            boxes[row] = box
            derived.append(row)
    message = "no bbox; took the box around the mask."
    log.add_many("box_from_mask", "annotations", derived, message, suspect)

    with np.errstate(over="ignore", invalid="ignore"):  # repair_boxes reports what is not finite.
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def _check_own_ids(ids: Sequence[Id], log: ProblemLog, suspect: Callable[[int], Suspect]) -> None:
    """Nothing here uses annotation ids, but pycocotools silently misreads a file with bad ones."""
    if isinstance(ids, array) and np.diff(np.sort(np.array(ids))).all():
        return  # The ids are distinct integers, which is checked without building a large set.
    rows = [row for row, value in enumerate(ids) if value is None]
    log.add_many("missing_id", "annotations", rows, "no id; kept the object.", suspect)
    first = {value: row for row, value in reversed(list(enumerate(ids)))}
    rows = [row for row, value in enumerate(ids) if value is not None and first[value] != row]
    log.add_many("duplicate_id", "annotations", rows, "repeats an id; kept the object.", suspect)
