"""A COCO file's annotations as columns, which take a fraction of the memory of their records."""

import itertools
from array import array
from collections import Counter
from collections.abc import Iterable, MutableSequence, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core.packed import Packed, offsets_from
from evenfeed.data.keypoints import MAX_KEYPOINTS, Skeleton, clear_hidden, no_keypoints
from evenfeed.data.problems import ProblemLog, Suspect
from evenfeed.formats.coco.parsing import AnnotationRecord, CategoryRecord, Id, Piece
from evenfeed.labels.words import is_set

_NO_BOX = (np.nan,) * 4
_LONGEST_BLANK = 64
# So many records stay in the processor's cache, from their first field until they are freed.
_RECORDS_AT_ONCE = 2**10
_GROUPS = ("isgroup", "is_crowd", "group_of", "IsGroupOf")
_FLAGS = ("ignore", "difficult", *_GROUPS)
_TURNS = ("angle", "rotation", "rbox")
_KINDS: dict[str, Any] = dict.fromkeys((*_FLAGS, *_TURNS, "bbox_mode", "score"), Any)
_KINDS |= dict.fromkeys(("keypoints", "caption"), msgspec.Raw)
_UNSET = ("0", "false", "False")
_POINTS = msgspec.json.Decoder(list[float | None], strict=False)


class Annotations:
    """Each column has an entry for each record, in the file's order.

    Attributes:
        items, labels: The image and the class, or -1. The reader sets them.
        boxes: [n, 4] as written, with NaN for a bbox that is not four numbers.
        five_numbers: By record, each bbox that has five.
        area: NaN where there is none.
        segmentations: Each record's JSON, unparsed; empty for null, [], [[]] and the like.
        others: Each record's other fields, as `FileFields` has them.
        modes: The records with each `bbox_mode` but COCO's own.
        turns: The degrees by which a box is turned clockwise, where they are not 0.
        unclear_turns: A field that may turn the box in some other way.
    """

    items: NDArray[np.int64]
    labels: NDArray[np.int64]

    def __init__(self, count: int, pieces: Iterable[Piece], log: ProblemLog) -> None:
        self.log = log
        self.ids: MutableSequence[Any] = array("q")
        self.image_ids: MutableSequence[Any] = array("q")
        self.category_ids: MutableSequence[Any] = array("q")
        self.boxes, self.area = np.empty((count, 4)), np.empty(count)
        self.five_numbers: dict[int, NDArray[np.float64]] = {}
        self.is_crowd, self.lacks_iscrowd = np.empty(count, bool), np.zeros(count, bool)
        self.flags = {key: np.zeros(count, bool) for key in ("ignore", "difficult", "isgroup")}
        self.segmentations: list[bytes] = []
        self.has_boxes = self.has_captions = False
        self.scored = array("q")
        self.modes: dict[str, array[int]] = {}
        self.turns: dict[int, float] = {}
        self.unclear_turns: dict[int, str] = {}
        self._keypoints: dict[int, bytes] = {}
        text, lengths = bytearray(), np.zeros(count, np.int32)
        for piece in pieces:
            if piece.others:
                self._add_others(piece)
                lengths[len(self) : len(self) + len(piece.others)] = piece.others.lengths
                text += piece.others.buffer
            records, is_whole = piece.records, len(piece.records) == count
            records.reverse()  # Only the end of a list is cheap to remove.
            while records:
                self._add(records[: -_RECORDS_AT_ONCE - 1 : -1], is_whole)
                del records[-_RECORDS_AT_ONCE:]
        self.others = Packed(text, offsets_from(lengths if text else []))

    def __len__(self) -> int:
        return len(self.segmentations)

    def place(self, row: int) -> str:
        own_id = self.ids[row]
        return f"annotations[{row}]" + ("" if own_id is None else f" (id {own_id!r})")

    def suspect(self, row: int) -> Suspect:
        return Suspect(self.items[row], ("label", self.labels.item(row)))

    def report(self, kind: str, rows: Sequence[int] | NDArray[np.intp], message: str) -> None:
        self.log.add_many(kind, "annotations", rows, message, self.items[rows], self.labels[rows])

    def _add(self, records: Sequence[AnnotationRecord], is_whole: bool) -> None:
        rows = slice(len(self), len(self) + len(records))
        self.ids = _extended(self.ids, [record.id for record in records])
        self.image_ids = _extended(self.image_ids, [record.image_id for record in records])
        self.category_ids = _extended(self.category_ids, [record.category_id for record in records])
        self.has_boxes = self.has_boxes or any(record.bbox for record in records)
        written = [box if (box := record.bbox) and len(box) == 4 else _NO_BOX for record in records]
        numbers = np.fromiter(itertools.chain.from_iterable(written), np.float64, 4 * len(records))
        self.boxes[rows] = numbers.reshape(-1, 4)
        for row in np.flatnonzero(np.isnan(self.boxes[rows, 0])).tolist():
            if len(box := records[row].bbox or ()) == 5:
                self.five_numbers[rows.start + row] = np.array(box, np.float64)
        self.area[rows] = np.array([record.area for record in records], np.float64)
        flags = [record.iscrowd for record in records]
        self.is_crowd[rows] = np.array(flags, bool)
        if None in flags:
            self.lacks_iscrowd[rows] = [flag is None for flag in flags]
        texts: list[bytes] = [record.segmentation for record in records]
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        for row in np.flatnonzero((lengths > 0) & (lengths <= _LONGEST_BLANK)).tolist():
            if bytes(texts[row]).strip(b'[]{}", \t\r\n') in (b"", b"null"):
                texts[row] = b""
        # Each is a view, which would keep the whole of a piece's text alive.
        self.segmentations += texts if is_whole else map(bytes, texts)

    def _add_others(self, piece: Piece) -> None:
        """Takes the other fields that change what an object means."""
        start, may_turn = len(self), b'"rotation"' in piece.others.buffer
        kinds = _KINDS | ({"attributes": msgspec.Raw} if may_turn else {})
        for key, values in piece.columns(**kinds).items():
            if key in (*_FLAGS, *_TURNS) and not any(values):
                continue
            given = ((row, value) for row, value in enumerate(values, start) if value is not None)
            if key in _FLAGS:
                yes = set(filter(is_set, set(map(str, filter(None, values)))))
                flags = self.flags["isgroup" if key in _GROUPS else key]
                flags[[row for row, value in given if value and str(value) in yes]] = True
            elif key in _TURNS:
                self.unclear_turns |= {row: key for row, v in given if v and v not in _UNSET}
            elif key == "bbox_mode":
                for row, mode in given:
                    if mode not in (1, "1", "XYWH_ABS", "BoxMode.XYWH_ABS"):
                        self.modes.setdefault(str(mode), array("q")).append(row)
            elif key == "score":
                self.scored.extend(row for row, score in given if score != 1)
            elif key == "keypoints":
                self._keypoints |= {row: bytes(text) for row, text in given}
            elif key == "caption":
                self.has_captions = self.has_captions or any(given)
            else:
                self.turns |= {row: turn for row, text in given if (turn := _rotation(text))}

    @property
    def has_keypoints(self) -> bool:
        return any(len(text) > len(b"null") for text in self._keypoints.values())

    def keypoints(
        self, rows: NDArray[np.int64], categories: Sequence[CategoryRecord]
    ) -> tuple[NDArray[np.float64], Skeleton | None]:
        """[rows, K, 3]. A record without points has none visible, and a faulty one has NaN."""
        if not self.has_keypoints:
            return no_keypoints(len(rows)), None
        written = [_numbers(self._keypoints.get(row, b"")) for row in rows.tolist()]
        lengths = Counter(len(values) for values in written if len(values))
        named = [each for each in categories if isinstance(each.keypoints, list) and each.keypoints]
        fitting = [each for each in named if 3 * len(each.keypoints) in lengths] or named
        names, order = (fitting[0].keypoints, fitting[0].flip_idx) if fitting else ((), None)
        count = len(names) or max(lengths, key=lengths.__getitem__, default=0) // 3
        if not 0 < count <= MAX_KEYPOINTS:
            return no_keypoints(len(rows)), None
        points, fault = no_keypoints(len(rows), count), ""
        for own, values, row in zip(points, written, rows.tolist(), strict=True):
            if len(values) == own.size and (np.abs(values) < 2**31).all():
                own.flat = values
            elif len(values):
                own[:] = np.nan
                fault = fault or (
                    f"{self.log.file}: annotations[{row}] does not have {count} keypoints of three "
                    "numbers each. Correct it."
                )
        if any(each.keypoints != names for each in named if len(each.keypoints) == count):
            names, order = (), None  # Point k is another thing in each class.
        return clear_hidden(points), Skeleton.of(count, names, order, fault)


def _extended(ids: MutableSequence[Any], more: list[Id]) -> MutableSequence[Any]:
    """The ids stay in an array for as long as all are int64."""
    if isinstance(ids, array):
        with suppress(TypeError, OverflowError):
            ids.extend(array("q", more))
            return ids
        ids = list(ids)
    texts: dict[str, str] = {}
    ids.extend(texts.setdefault(each, each) if isinstance(each, str) else each for each in more)
    return ids


class _Attributes(msgspec.Struct):
    rotation: float = 0.0


_ATTRIBUTES = msgspec.json.Decoder(_Attributes, strict=False)


def _rotation(attributes: msgspec.Raw) -> float:
    """CVAT's. Anything but a number is an attribute of the user's own."""
    if b'"rotation"' in bytes(attributes):
        with suppress(msgspec.ValidationError):
            degrees = _ATTRIBUTES.decode(attributes).rotation
            return degrees if degrees % 180 > 0 else 0
    return 0


def _numbers(text: bytes) -> NDArray[np.float64]:
    try:
        return np.array(_POINTS.decode(text) if text not in (b"", b"null") else (), np.float64)
    except msgspec.ValidationError:
        return np.full(1, np.nan)
