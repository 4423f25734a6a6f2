"""What the four numbers of a COCO file's boxes mean. Converters often write another form."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core.box_formats import BOX_FORMATS, to_corners
from evenfeed.core.errors import DataError
from evenfeed.formats.coco.annotations import Annotations
from evenfeed.formats.gathering import to_xyxy

# Detectron2's BoxMode, by its number.
_MODES = ("XYXY_ABS", "XYWH_ABS", "XYXY_REL", "XYWH_REL", "XYWHA_ABS")
_MODE_OF: dict[Any, int] = {
    key: mode for mode, name in enumerate(_MODES) for key in (str(mode), f"{mode}.0", name)
}
_SAMPLED_BOXES = 10_000
_SAMPLED_POLYGONS = 16
_SLACK_PIXELS = 2
_NEARLY_ALL = 0.95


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
