"""From a COCO file's annotation records to an object table.

Converters often write boxes in another form than COCO's, which is looked for here.
"""

from array import array
from collections.abc import Sequence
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
from evenfeed.formats.coco.annotations import Annotations
from evenfeed.formats.coco.parsing import CategoryRecord
from evenfeed.formats.gathering import WHOLE_IMAGE, to_xyxy
from evenfeed.formats.request import Request

Sizes = NDArray[np.int64]
"""[n, 2] of (height, width), or -1 where they are unknown."""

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
    records: Annotations, sizes: Sizes, categories: Sequence[CategoryRecord], request: Request
) -> tuple[ObjectTable, Skeleton | None, NDArray[np.int32], NDArray[np.int64]]:
    """Group the records by item, in file order. Those with an item or label of -1 are left out.

    It also gives each object's record, and the id that each record can keep when it is saved.
    It uses up the columns of `records`.
    """
    items, log, report = records.items, records.log, records.report
    keep, segmentations = (items >= 0) & (records.labels >= 0), records.segmentations
    are_labels = bool(records) and not (records.has_boxes or any(segmentations))
    are_labels = are_labels and not (records.has_keypoints or records.has_captions)
    if are_labels:
        message = "none has a bbox or a mask; read each as a label of its whole image."
        log.add("image_labels", "annotations", message)
        boxes = np.tile(WHOLE_IMAGE, (len(records), 1))
    else:
        own_sizes = np.vstack([sizes, [[-1, -1]]])[items]
        if not request.box_format:
            _settle_form(records, own_sizes, keep)
        boxes = to_xyxy(records.boxes, request.box_format or "xywh")
        _fill_boxes(records, keep)
        repair_boxes(boxes, own_sizes, keep, log, records.place, suspect=records.suspect)
        del own_sizes

    area, boxed = records.area, keep & (not are_labels)
    lacks_area = ~(np.isfinite(area) & (area >= 0)) | are_labels
    report("missing_area", np.flatnonzero(lacks_area & boxed), "no area; used the box's.")
    filled = lacks_area & keep
    area[filled] = (boxes[filled, 2:] - boxes[filled, :2]).prod(axis=1)

    if not any(record.frequency for record in categories):  # LVIS has no crowds.
        lacking = np.flatnonzero(records.lacks_iscrowd & boxed)
        report("missing_iscrowd", lacking, "no iscrowd; taken as 0.")
    ids = _usable_ids(records)
    message = "'score' is a model's confidence; kept the object as a label."
    report("unread_field", [n for n in records.scored if keep[n]], message)
    is_ignored = records.flags["ignore"] & request.ignore_as_crowd
    is_crowd = records.is_crowd | records.flags["isgroup"] | is_ignored
    kinds = np.full(len(records), MaskKind.COCO, np.uint8)
    for row, degrees in records.turns.items():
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
    keypoints, skeleton = records.keypoints(rows, categories)
    table = ObjectTable(
        offsets=offsets_from(np.bincount(items[rows], minlength=len(sizes))),
        labels=records.labels[rows],
        boxes=boxes,
        area=area,
        is_crowd=is_crowd[rows],
        difficult=records.flags["difficult"][rows],
        fractional=np.full(len(rows), are_labels),
        masks=Masks.of(masks, kinds[rows]),
        keypoints=keypoints,
    )
    return table, skeleton, rows.astype(np.int32), ids


def _fill_boxes(records: Annotations, keep: NDArray[np.bool_]) -> None:
    """A record without a box gets its mask's, or else its `keep` is cleared."""
    log, derived = records.log, []
    for row in np.flatnonzero(np.isnan(records.boxes).any(axis=1) & keep).tolist():
        box, fault = None, "no mask to take one from"
        if mask := bytes(records.segmentations[row]):
            try:
                box = bounding_box(mask, f"{log.file}: annotations[{row}]")
            except DataError:
                fault = "its mask cannot be read"
        if box is None:
            message = f"no bbox of four numbers, and {fault}; dropped the object."
            log.add("missing_box", records.place(row), message, records.suspect(row))
            keep[row] = False
        else:
            x, y, width, height = box
            records.boxes[row] = x, y, x + width, y + height
            derived.append(row)
    records.report("box_from_mask", derived, "no bbox; took the box around the mask.")


def _usable_ids(records: Annotations) -> NDArray[np.int64]:
    """With 0 for each that pycocotools would misread: it needs distinct numbers from 1 to 2^53."""
    ids, report = records.ids, records.report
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


def _settle_form(records: Annotations, sizes: Sizes, keep: NDArray[np.bool_]) -> None:
    """Brings the boxes with a `bbox_mode` into COCO's form. Other signs of another are refused."""
    boxes, file = records.boxes, records.log.file
    for row, key in records.unclear_turns.items():
        if keep[row] and not records.segmentations[row]:
            raise DataError(
                f"{file}: {records.place(row)} has {key!r}, which may turn its box, by a rule that "
                "tools do not agree on. Write the four corners as its segmentation or, if the bbox "
                "is upright as it stands, pass box_format='xywh'."
            )
    _obey_modes(records, sizes, keep)
    rows = np.flatnonzero(keep[:_SAMPLED_BOXES] & np.isfinite(boxes[:_SAMPLED_BOXES]).all(axis=1))
    if len(rows) and not records.modes:
        with np.errstate(over="ignore", invalid="ignore"):
            form = _form_by_polygons(records, rows)
            form = form or _form_by_sizes(boxes[rows], sizes[rows], records.area[rows])
        if form:
            raise DataError(
                f"The boxes of {file}, such as {boxes[rows[0]].tolist()}, fit as "
                f"({BOX_FORMATS[form]}) and not as COCO's ({BOX_FORMATS['xywh']}). Pass "
                f"box_format={form!r} or, to read them as COCO's all the same, box_format='xywh'."
            )


def _obey_modes(records: Annotations, sizes: Sizes, keep: NDArray[np.bool_]) -> None:
    """Makes each box (x, y, width, height) in pixels."""
    boxes, file = records.boxes, records.log.file
    for written, listed in records.modes.items():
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
                    records.turns[row] = -degrees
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


def _form_by_polygons(records: Annotations, rows: NDArray[np.int64]) -> str | None:
    """The form in which the boxes lie around their polygons, if COCO's own does so for none."""
    fits = []
    for row in rows[:: -(-len(rows) // _SAMPLED_POLYGONS)].tolist():
        with suppress(ValueError, msgspec.DecodeError):
            parts = msgspec.json.decode(records.segmentations[row], type=list[list[float]])
            points = np.concatenate(parts).reshape(-1, 2)[:, ::-1]
            around = np.hstack([points.min(axis=0), points.max(axis=0)])
            readings = np.array([to_corners(records.boxes[row], form) for form in BOX_FORMATS])
            fits.append((np.abs(readings - around) <= _SLACK_PIXELS).all(axis=1))
    counts = dict(zip(BOX_FORMATS, np.sum(fits, axis=0) if fits else [0] * 4, strict=True))
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > max(4 * counts["xywh"], len(fits) / 2) else None


def _form_by_sizes(boxes: NDArray[Any], sizes: Sizes, area: NDArray[Any]) -> str | None:
    """Corners or centres, if they fit so, and as COCO's form leave their images or lack `area`."""
    low, high = boxes[:, :2], boxes[:, 2:]
    limits = np.where(sizes > 0, sizes + _SLACK_PIXELS, np.inf)[:, ::-1]
    overhang = np.count_nonzero((low + high > limits).any(axis=1)) > max(0.2 * len(boxes), 2)
    if ((low <= high) & (high <= 1.05 * limits)).all(axis=1).mean() < _NEARLY_ALL:
        fit = (low - high / 2 >= -_SLACK_PIXELS) & (low + high / 2 <= limits)
        return "cxcywh" if overhang and fit.all(axis=1).mean() >= _NEARLY_ALL else None
    has_area = np.isclose(area, (high - low).prod(axis=1)) & ~np.isclose(area, high.prod(axis=1))
    return "xyxy" if overhang or has_area.sum() > max(len(boxes) / 2, 1) else None
