"""The text of a YOLO label file, and a count of all that it cannot hold."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.data.masks.outlines import Ring, joined, rings_of, within_image
from evenfeed.data.masks.shapes import Polygons
from evenfeed.data.source import Source
from evenfeed.display.wording import counted

TASKS = ("detect", "segment", "obb", "pose")

_DIGITS = 7
_OBJECTS_AT_ONCE = 2**18
# Tools round in different ways, so a change of up to a pixel is not worth telling of.
_ROUNDING_PIXELS = 1

_LOSSES = {
    "crowd": ("crowd", "left out"),
    "outside": ("object", "left out, for covering nothing of the image"),
    "repeat": ("object", "left out, for repeating another exactly"),
    "mask": ("mask", "left out, since a row holds keypoints or a polygon"),
    "no_mask": ("object", "outlined by the box, for want of a mask"),
    "clipped": ("object", "clipped to the image"),
    "box": ("box", "replaced by the box around the polygon"),
    "hidden": ("keypoint", "marked as unlabelled, for being unreadable or outside the image"),
    "difficult": ("'difficult' flag", "left out"),
}
_MIXED = (
    "and YOLO's rows are all boxes or all polygons. Pass task='detect' to write only the boxes, or "
    "task='segment' to let such an object's box stand for its mask."
)


def _choose_task(parts: Sequence[Contents], wanted: str | None) -> str:
    """Ultralytics' name for the richest rows that suit every object that is no crowd."""
    has_keypoints = bool(parts[0].objects.keypoints.shape[1])
    if wanted == "detect" or (has_keypoints and wanted in (None, "pose")):
        return wanted or "pose"
    objects = masks = four_cornered = turned = 0
    for table in (part.objects for part in parts):
        for start in range(0, len(table.labels), _OBJECTS_AT_ONCE):
            rows = start + np.flatnonzero(~table.is_crowd[start : start + _OBJECTS_AT_ONCE])
            own = table.masks[rows]
            objects += len(rows)
            masks += _count(own.is_present)
            four_cornered += _count(own.four_cornered())
            turned += len(own.unturned()[0])
    if wanted == "segment" and (masks or not objects):
        return wanted
    is_oriented = four_cornered == masks or all(map(_has_only_four_corners, parts))
    if wanted == "obb" and is_oriented:
        return wanted
    if wanted:
        needed = {"segment": "masks", "obb": "masks of four corners", "pose": "keypoints"}[wanted]
        raise ArgumentError(
            f"task={wanted!r} needs {needed}, which the objects of {parts[0].origin} lack. Choose "
            "another, such as task='detect'."
        )
    # Among turned boxes, a plain one is a box that is turned by nothing.
    if 0 < masks < objects and turned < masks:
        raise ArgumentError(
            f"{parts[0].origin} has masks for only {masks:,} of {objects:,} objects, {_MIXED}"
            + (" If the masks are oriented boxes, pass task='obb'." if is_oriented else "")
        )
    return "detect" if not masks else "obb" if is_oriented else "segment"


def _has_only_four_corners(contents: Contents) -> bool:
    """Oriented boxes that came through COCO are JSON, which must be parsed to tell."""
    for item in range(len(contents.ids)):
        source = Source(contents, item)
        for number in np.flatnonzero(~source.table.is_crowd[source.rows]).tolist():
            shape = source.shape(number)
            if shape and (not isinstance(shape, Polygons) or shape.ends.tolist() != [0, 8]):
                return False
    return True


class LabelText:
    """Writes the rows of one task. Classes are numbered by their dense labels."""

    def __init__(self, parts: Sequence[Contents], task: str | None) -> None:
        self.task, self._is_named = _choose_task(parts, task), task is not None
        self._losses = Counter[str]()

    def losses(self) -> list[str]:
        """In words, what the files so far lack or have changed."""
        lost = ((self._losses[kind], *words) for kind, words in _LOSSES.items())
        return [f"{counted(count, noun)} {fate}" for count, noun, fate in lost if count]

    def of(self, source: Source) -> str:
        table, rows = source.table, source.rows
        numbers = np.flatnonzero(~table.is_crowd[rows])
        self._losses["crowd"] += rows.stop - rows.start - len(numbers)
        if not len(numbers):
            return ""
        extent = np.array(source.size()[::-1], np.float64)
        annotated = source.boxes()[numbers].reshape(-1, 2, 2)
        boxes = annotated.clip(0, extent)
        is_inside = ((boxes[:, 1] - boxes[:, 0]) / extent > 10**-_DIGITS).all(axis=1)
        self._losses["outside"] += _count(~is_inside)
        numbers, annotated, boxes = numbers[is_inside], annotated[is_inside], boxes[is_inside]
        self._losses["difficult"] += _count(table.difficult[rows][numbers])

        values: Sequence[list[float]]
        if self.task in ("segment", "obb"):
            pairs = zip(numbers.tolist(), annotated, strict=True)
            values = [(self._polygon(source, *pair) / extent).ravel().tolist() for pair in pairs]
        else:
            self._losses["clipped"] += _count(_moves(annotated, boxes))
            self._losses["mask"] += 0 if self._is_named else _count(source.has_mask[numbers])
            columns = [boxes.mean(axis=1) / extent, (boxes[:, 1] - boxes[:, 0]) / extent]
            if self.task == "pose" and (points := source.keypoints()) is not None:
                columns.append(self._keypoints(points[numbers], extent))
            values = np.hstack(columns).tolist()
        lines = dict.fromkeys(map(_line, source.labels[numbers].tolist(), values))
        self._losses["repeat"] += len(numbers) - len(lines)
        return "".join(lines)

    def _keypoints(
        self, points: NDArray[np.float64], extent: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """[objects, 3 * K] of x, y and visibility."""
        places = points[..., :2].clip(0, extent)
        is_sound = (np.abs(places - points[..., :2]) <= _ROUNDING_PIXELS).all(axis=2)
        is_sound &= np.isfinite(points[..., 2])
        self._losses["hidden"] += _count(~is_sound)
        shares = np.dstack([places / extent, points[..., 2]])
        shares[~is_sound] = 0
        return shares.reshape(len(points), 3 * points.shape[1])

    def _polygon(self, source: Source, number: int, box: NDArray[np.float64]) -> Ring:
        size, name = source.size(), source.object_name(number)
        shape, extent = source.shape(number), size[::-1]
        rings = [] if shape is None else rings_of(shape, size, name)
        if not (inside := within_image(rings, size)):
            if shape is not None and not self._is_named:
                raise ArgumentError(f"{name} has a mask that covers nothing, {_MIXED}")
            self._losses["no_mask"] += self.task == "segment"
            rings = [np.stack([box[[0, 1, 1, 0], 0], box[[0, 0, 1, 1], 1]], axis=1)]
            inside = within_image(rings, size)
        points = np.concatenate(rings)
        whole = np.array([points.min(axis=0), points.max(axis=0)])
        self._losses["box"] += bool(_moves(whole.clip(0, extent), box.clip(0, extent)))
        if self.task == "obb" and _may_overhang(whole / extent):
            return rings[0]
        self._losses["clipped"] += bool(_moves(whole, whole.clip(0, extent)))
        return (rings[0] if self.task == "obb" else joined(inside)).clip(0, extent)


def _count(flags: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(flags))


def _line(label: int, values: list[float]) -> str:
    return f"{label}{f' %.{_DIGITS}f' * len(values) % tuple(values)}\n".replace(".0000000", "")


def _moves(before: NDArray[np.float64], after: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For boxes [..., 2, 2], whether a side moves by more than rounding."""
    return np.asarray((np.abs(before - after) > _ROUNDING_PIXELS).any(axis=(-2, -1)))


def _may_overhang(bounds: NDArray[np.float64]) -> bool:
    """Clipping would skew an oriented box. Ultralytics asks only that its centre and size fit."""
    centre_and_size = np.array([bounds.mean(axis=0), bounds[1] - bounds[0]])
    return bool(((centre_and_size >= 0) & (centre_and_size <= 1)).all())
