"""The fields of COCO annotations that plain files lack: each is used, or reported once."""

from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.data.keypoints import MAX_KEYPOINTS, Skeleton, clear_hidden, no_keypoints
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.coco.schema import AnnotationRecord, CategoryRecord, FullRecord

_TURNED = "may turn the box; left that out. Write the four corners as its segmentation."
_UNREAD: dict[str, tuple[Callable[[Any], Any], str]] = {
    "ignore": (bool, "is set; kept the object. ignore_as_crowd=True makes it a crowd."),
    "isgroup": (bool, "is set; kept the object as a single one. Write it as iscrowd."),
    "bbox_mode": (lambda mode: mode != 1, "is not 1; still read (x, y, width, height)."),
    "score": (lambda score: score != 1, "is a model's confidence; kept the object as a label."),
    "angle": (bool, _TURNED),
    "rotation": (bool, _TURNED),
    "rbox": (bool, _TURNED),
}
_POINTS = msgspec.json.Decoder(list[float | None], strict=False)


class _Attributes(msgspec.Struct):
    rotation: float = 0.0


_ATTRIBUTES = msgspec.json.Decoder(_Attributes, strict=False)


class Extras:
    """All by the number of the record. It keeps only what the records set."""

    def __init__(self) -> None:
        self.has_captions = False
        self.turns: dict[int, float] = {}
        """The degrees by which CVAT turns a box clockwise, where they are not 0."""
        self._count = 0
        self._rows = {field: array("q") for field in _UNREAD}
        self._keypoints: dict[int, bytes] = {}

    def add(self, records: Sequence[AnnotationRecord]) -> None:
        """Takes the file's next records."""
        start, self._count = self._count, self._count + len(records)
        full: Any = records if records and isinstance(records[0], FullRecord) else ()
        for field, (matters, _) in _UNREAD.items():
            values = enumerate((getattr(record, field) for record in full), start)
            self._rows[field].extend(
                row for row, v in values if v is not None and matters(0 if v == "0" else v)
            )
        for row, record in enumerate(full, start):
            self.has_captions = self.has_captions or len(record.caption) > 0
            if len(record.keypoints):
                self._keypoints[row] = bytes(record.keypoints)
            if b'"rotation"' in (text := bytes(record.attributes)):
                try:
                    degrees = _ATTRIBUTES.decode(text).rotation
                except msgspec.ValidationError:  # It is an attribute of the user's own.
                    continue
                if degrees % 180 > 0:
                    self.turns[row] = degrees

    def ignored(self) -> NDArray[np.bool_]:
        flags = np.zeros(self._count, bool)
        flags[self._rows["ignore"]] = True
        return flags

    def report(self, keep: NDArray[np.bool_], log: ProblemLog, *, but_ignore: bool) -> None:
        for field, (_, message) in _UNREAD.items():
            if not (but_ignore and field == "ignore"):
                rows = [row for row in self._rows[field] if keep[row]]
                log.add_many("unread_field", "annotations", rows, f"{field!r} {message}")

    @property
    def has_keypoints(self) -> bool:
        return any(len(text) > len(b"null") for text in self._keypoints.values())

    def keypoints(
        self, rows: NDArray[np.int64], categories: Sequence[CategoryRecord], file: str
    ) -> tuple[NDArray[np.float64], Skeleton | None]:
        """[rows, K, 3]. A record without points has none visible, and a faulty one has NaN."""
        if not self.has_keypoints:
            return no_keypoints(len(rows)), None
        written = [_numbers(self._keypoints.get(row, b"")) for row in rows.tolist()]
        lengths = Counter(len(values) for values in written if len(values))
        named = [each for each in categories if isinstance(each.keypoints, list) and each.keypoints]
        fitting = [each for each in named if 3 * len(each.keypoints) in lengths] or named
        count = (
            len(fitting[0].keypoints)
            if fitting
            else max(lengths, key=lengths.__getitem__, default=0) // 3
        )
        if not 0 < count <= MAX_KEYPOINTS:
            return no_keypoints(len(rows)), None
        points, fault = no_keypoints(len(rows), count), ""
        for own, values, row in zip(points, written, rows.tolist(), strict=True):
            if len(values) == own.size and (np.abs(values) < 2**31).all():
                own.flat = values
            elif len(values):
                own[:] = np.nan
                fault = fault or (
                    f"{file}: annotations[{row}] does not have {count} keypoints of three numbers "
                    "each. Correct it."
                )
        names, order = (fitting[0].keypoints, fitting[0].flip_idx) if fitting else ((), None)
        if any(each.keypoints != names for each in named if len(each.keypoints) == count):
            names, order = (), None  # Point k is another thing in each class.
        return clear_hidden(points), Skeleton.of(count, names, order, fault)


def _numbers(text: bytes) -> NDArray[np.float64]:
    try:
        return np.array(_POINTS.decode(text) if text not in (b"", b"null") else (), np.float64)
    except msgspec.ValidationError:
        return np.full(1, np.nan)
