"""From a COCO file's annotation records to an object table.

Converters often write boxes in another form than COCO's, which is looked for here.
"""

from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core.box_formats import BOX_FORMATS, to_corners
from evenfeed.core.errors import DataError
from evenfeed.core.packed import Packed, offsets_from
from evenfeed.data.ids import plain_id
from evenfeed.data.keypoints import Skeleton
from evenfeed.data.masks.coco import bounding_box, without_sound_parts
from evenfeed.data.masks.store import MaskKind, Masks, turned_box
from evenfeed.data.objects import ObjectTable, repair_boxes
from evenfeed.data.problems import ProblemLog, Suspect
from evenfeed.formats.coco.annotations import Annotations
from evenfeed.formats.coco.parsing import CategoryRecord, Id
from evenfeed.formats.gathering import WHOLE_IMAGE, to_xyxy
from evenfeed.formats.request import Request

_LARGEST_KEPT_ID = 2**53
# Detectron2's BoxMode, by its number.
_MODES = ("XYXY_ABS", "XYWH_ABS", "XYXY_REL", "XYWH_REL", "XYWHA_ABS")
_MODE_OF: dict[Any, int] = {
    key: mode for mode, name in enumerate(_MODES) for key in (str(mode), f"{mode}.0", name)
}
_SAMPLED_BOXES = 10_000
_SAMPLED_POLYGONS = 16
_SLACK_PIXELS = 2
_NEARLY_ALL = 0.95


def read_objects(
    records: Annotations,
    items: NDArray[np.int64],
    labels: NDArray[np.int64],
    sizes: NDArray[np.int64],
    log: ProblemLog,
    categories: Sequence[CategoryRecord],
    request: Request,
) -> tuple[ObjectTable, Skeleton | None, NDArray[np.int32], NDArray[np.int64]]:
    """Group the records by item, in file order. Those with an item or label of -1 are left out.

    It also gives each object's record, and the id that each record can keep when it is saved.
    It uses up the columns of `records`.
    """

    def suspect(row: int) -> Suspect:
        return Suspect(items[row], ("label", labels.item(row)))

    def report(kind: str, rows: Sequence[int] | NDArray[np.intp], message: str) -> None:
        log.add_many(kind, "annotations", rows, message, items[rows], labels[rows])

    keep = (items >= 0) & (labels >= 0)
    segmentations, extras = records.segmentations, records.extras
    are_labels = bool(records) and not (records.has_boxes or any(segmentations))
    are_labels = are_labels and not (extras.has_keypoints or extras.has_captions)
    if are_labels:
        message = "none has a bbox or a mask; read each as a label of its whole image."
        log.add("image_labels", "annotations", message)
        boxes = np.tile(WHOLE_IMAGE, (len(records), 1))
    else:
        own_sizes = np.vstack([sizes, [[-1, -1]]])[items]
        boxes = corner_boxes(records, own_sizes, keep, request.box_format, log.file)
        derived = _fill_boxes(records, keep, log, suspect)
        report("box_from_mask", derived, "no bbox; took the box around the mask.")
        repair_boxes(boxes, own_sizes, keep, log, records.place, suspect=suspect)
        del own_sizes

    area, boxed = records.area, keep & (not are_labels)
    lacks_area = ~(np.isfinite(area) & (area >= 0)) | are_labels
    report("missing_area", np.flatnonzero(lacks_area & boxed), "no area; used the box's.")
    filled = lacks_area & keep
    area[filled] = (boxes[filled, 2:] - boxes[filled, :2]).prod(axis=1)

    if not any(record.frequency for record in categories):  # LVIS has no crowds.
        lacking = np.flatnonzero(records.lacks_iscrowd & boxed)
        report("missing_iscrowd", lacking, "no iscrowd; taken as 0.")
    ids = _usable_ids(records.ids, report)
    message = "'score' is a model's confidence; kept the object as a label."
    report("unread_field", [n for n in extras.scored if keep[n]], message)
    is_ignored = extras.flags["ignore"] | extras.flags["isgroup"]
    is_crowd = records.is_crowd | (is_ignored & request.ignore_as_crowd)
    kinds = np.full(len(records), MaskKind.COCO, np.uint8)
    for row, degrees in extras.turns.items():
        if keep[row] and not segmentations[row] and not are_labels:
            boxes[row], segmentations[row] = turned_box(boxes[row], degrees)
            kinds[row] = MaskKind.TURNED

    rows = np.flatnonzero(keep)
    rows = rows[np.argsort(items[rows], kind="stable")]
    del records.boxes, records.area, records.ids  # They must go before the masks are copied.
    boxes, area = boxes[rows], area[rows]
    masks = Packed.of([segmentations[row] for row in rows.data])
    if broken := rows[list(without_sound_parts(masks))].tolist():
        message = "no polygon part has three or more whole (x, y) pairs; left the mask out."
        report("invalid_mask", sorted(broken), message)
        for row in broken:
            segmentations[row] = b""
        masks = Packed.of([segmentations[row] for row in rows.data])
    keypoints, skeleton = extras.keypoints(rows, categories, log.file)
    table = ObjectTable(
        offsets=offsets_from(np.bincount(items[rows], minlength=len(sizes))),
        labels=labels[rows],
        boxes=boxes,
        area=area,
        is_crowd=is_crowd[rows],
        difficult=extras.flags["difficult"][rows],
        fractional=np.full(len(rows), are_labels),
        masks=Masks.of(masks, kinds[rows]),
        keypoints=keypoints,
    )
    return table, skeleton, rows.astype(np.int32), ids


def _fill_boxes(
    records: Annotations,
    keep: NDArray[np.bool_],
    log: ProblemLog,
    suspect: Callable[[int], Suspect],
) -> list[int]:
    """The records without a box that got their mask's. The others' `keep` is cleared."""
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
            x, y, width, height = box
            boxes[row] = x, y, x + width, y + height
            derived.append(row)
    return derived


def _usable_ids(
    ids: Sequence[Id], report: Callable[[str, list[int], str], None]
) -> NDArray[np.int64]:
    """With 0 for each that pycocotools would misread: it needs distinct numbers from 1 to 2^53."""
    # The usual ids are distinct integers, which is checked without building a large set.
    if isinstance(ids, array) and np.diff(np.sort(np.array(ids))).all():
        numbers = np.frombuffer(ids, np.int64)
    else:
        rows = [row for row, value in enumerate(ids) if value is None]
        report("missing_id", rows, "no id; kept the object.")
        keys = [plain_id(value) for value in ids]
        first = {key: row for row, key in reversed(list(enumerate(keys)))}
        rows = [row for row, key in enumerate(keys) if key is not None and first[key] != row]
        report("duplicate_id", rows, "repeats an id; kept the object.")
        numbers = np.array([key if type(key) is int and 0 < key < 2**63 else 0 for key in keys])
        numbers[rows] = 0
    numbers[(numbers < 0) | (numbers > _LARGEST_KEPT_ID)] = 0
    return numbers


def corner_boxes(
    records: Annotations,
    sizes: NDArray[np.int64],
    keep: NDArray[np.bool_],
    box_format: str | None,
    file: str,
) -> NDArray[np.float64]:
    """Turns `records.boxes` into (x0, y0, x1, y1), in place. `sizes` [n, 2] may hold -1.

    `box_format` wins over a record's `bbox_mode`. Without it, signs of another form are refused.
    """
    boxes, extras = records.boxes, records.extras
    if box_format is not None:
        return to_xyxy(boxes, box_format)
    for row, key in extras.unclear_turns.items():
        if keep[row] and not records.segmentations[row]:
            raise DataError(
                f"{file}: {records.place(row)} has {key!r}, which may turn its box, by a rule that "
                "tools do not agree on. Write the four corners as its segmentation or, if the bbox "
                "is upright as it stands, pass box_format='xywh'."
            )
    if extras.modes:
        _obey_modes(records, sizes, keep, file)
    rows = np.flatnonzero(keep[:_SAMPLED_BOXES] & np.isfinite(boxes[:_SAMPLED_BOXES]).all(axis=1))
    with np.errstate(over="ignore", invalid="ignore"):
        form = len(rows) and (
            _form_by_polygons(boxes, records.segmentations, rows)
            or _form_by_sizes(boxes[rows], sizes[rows], records.area[rows])
        )
    if form and not extras.modes:
        raise DataError(
            f"The boxes of {file}, such as {boxes[rows[0]].tolist()}, fit as ({BOX_FORMATS[form]}) "
            f"and not as COCO's ({BOX_FORMATS['xywh']}). Pass box_format={form!r} or, to read them "
            "as COCO's all the same, box_format='xywh'."
        )
    return to_xyxy(boxes, "xywh")


def _obey_modes(
    records: Annotations, sizes: NDArray[np.int64], keep: NDArray[np.bool_], file: str
) -> None:
    """Makes each box (x, y, width, height) in pixels."""
    boxes = records.boxes
    for written, listed in records.extras.modes.items():
        mode, rows = _MODE_OF.get(written.removeprefix("BoxMode.")), np.array(listed)
        if not len(rows := rows[keep[rows]]):
            continue
        subject = f"{file}: {records.place(rows[0])} has the bbox_mode {written}"
        if mode is None:
            raise DataError(f"{subject}, which Detectron2 does not define. Pass box_format=.")
        if _MODES[mode] == "XYWHA_ABS":
            for row in rows.tolist():
                x, y, width, height, degrees = records.five_numbers.get(row, (np.nan,) * 5)
                boxes[row] = x - width / 2, y - height / 2, width, height
                if degrees % 180 > 0:
                    records.extras.turns[row] = -degrees
        if _MODES[mode].startswith("XYXY"):
            with np.errstate(over="ignore", invalid="ignore"):
                boxes[rows, 2:] -= boxes[rows, :2]
            if (boxes[rows, 2:] < 0).any(axis=1).mean() > 0.2:
                raise DataError(
                    f"{subject}, which means two corners, but many such boxes end before they "
                    "start. Pass box_format='xywh' or 'xyxy'."
                )
        if _MODES[mode].endswith("REL"):
            if (sizes[rows] < 0).any():
                raise DataError(f"{subject}, so every image needs a width and a height. Add them.")
            boxes[rows] *= sizes[rows][:, [1, 0, 1, 0]]


def _form_by_polygons(
    boxes: NDArray[np.float64], segmentations: Sequence[bytes], rows: NDArray[np.int64]
) -> str | None:
    """The form in which the boxes lie around their polygons, if COCO's own does so for none."""
    fits = []
    for row in rows[:: -(-len(rows) // _SAMPLED_POLYGONS)].tolist():
        with suppress(ValueError, msgspec.DecodeError):
            parts = msgspec.json.decode(segmentations[row], type=list[list[float]])
            points = np.concatenate(parts).reshape(-1, 2)[:, ::-1]
            around = np.hstack([points.min(axis=0), points.max(axis=0)])
            readings = np.array([to_corners(boxes[row], form) for form in BOX_FORMATS])
            fits.append((np.abs(readings - around) <= _SLACK_PIXELS).all(axis=1))
    counts = dict(zip(BOX_FORMATS, np.sum(fits, axis=0) if fits else [0] * 4, strict=True))
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > max(4 * counts["xywh"], len(fits) / 2) else None


def _form_by_sizes(
    boxes: NDArray[np.float64], sizes: NDArray[np.int64], area: NDArray[np.float64]
) -> str | None:
    """Corners or centres, if they fit so, and as COCO's form leave their images or lack `area`."""
    low, high = boxes[:, :2], boxes[:, 2:]
    limits = np.where(sizes > 0, sizes + _SLACK_PIXELS, np.inf)[:, ::-1]
    overhang = np.count_nonzero((low + high > limits).any(axis=1)) > max(0.2 * len(boxes), 2)
    if ((low <= high) & (high <= 1.05 * limits)).all(axis=1).mean() < _NEARLY_ALL:
        fit = (low - high / 2 >= -_SLACK_PIXELS) & (low + high / 2 <= limits)
        return "cxcywh" if overhang and fit.all(axis=1).mean() >= _NEARLY_ALL else None
    has_area = np.isclose(area, (high - low).prod(axis=1)) & ~np.isclose(area, high.prod(axis=1))
    return "xyxy" if overhang or has_area.sum() > max(len(boxes) / 2, 1) else None
