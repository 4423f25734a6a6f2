"""A COCO file's annotations as columns, which take a fraction of the memory of their records."""

import itertools
from array import array
from collections.abc import Iterable, MutableSequence, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.packed import Packed, offsets_from
from evenfeed.formats.coco.extras import Extras
from evenfeed.formats.coco.parsing import Piece
from evenfeed.formats.coco.schema import AnnotationRecord, Id

_NO_BOX = (np.nan,) * 4
_LONGEST_BLANK = 64


class Annotations:
    """Each column has an entry for each record, in the file's order.

    Attributes:
        boxes: [n, 4] as written, with NaN for a bbox that is not four numbers.
        five_numbers: By record, each bbox that has five.
        area: NaN where there is none.
        segmentations: Each record's JSON, unparsed; empty for null, [], [[]] and the like.
        others: Each record's other fields, as `FileFields` has them.
    """

    def __init__(self, count: int, pieces: Iterable[Piece]) -> None:
        self.ids: MutableSequence[Any] = array("q")
        self.image_ids: MutableSequence[Any] = array("q")
        self.category_ids: MutableSequence[Any] = array("q")
        self.boxes, self.area = np.empty((count, 4)), np.empty(count)
        self.five_numbers: dict[int, NDArray[np.float64]] = {}
        self.is_crowd, self.lacks_iscrowd = np.empty(count, bool), np.zeros(count, bool)
        self.segmentations: list[bytes] = []
        self.has_boxes = False
        self.extras = Extras(count)
        text, lengths = bytearray(), np.zeros(count, np.int32)
        for piece in pieces:
            if piece.others:
                self.extras.add(piece, len(self))
                lengths[len(self) : len(self) + len(piece.others)] = piece.others.lengths
                text += piece.others.buffer
            self._add(piece.records, is_whole=len(piece.records) == count)
            piece.records.clear()
        self.others = Packed(text, offsets_from(lengths if text else []))

    def __len__(self) -> int:
        return len(self.segmentations)

    def place(self, row: int) -> str:
        own_id = self.ids[row]
        return f"annotations[{row}]" + ("" if own_id is None else f" (id {own_id!r})")

    def _add(self, records: Sequence[AnnotationRecord], is_whole: bool) -> None:
        rows = slice(len(self), len(self) + len(records))
        self.ids = _extended(self.ids, [record.id for record in records])
        self.image_ids = _extended(self.image_ids, [record.image_id for record in records])
        self.category_ids = _extended(self.category_ids, [record.category_id for record in records])
        self.has_boxes = self.has_boxes or any(record.bbox for record in records)
        self.boxes[rows] = _boxes(records)
        for row in np.flatnonzero(np.isnan(self.boxes[rows, 0])).tolist():
            if len(box := records[row].bbox or ()) == 5:
                self.five_numbers[rows.start + row] = np.array(box, np.float64)
        self.area[rows] = np.array([record.area for record in records], np.float64)
        flags = [record.iscrowd for record in records]
        self.is_crowd[rows] = np.array(flags, bool)
        if None in flags:
            self.lacks_iscrowd[rows] = [flag is None for flag in flags]
        texts = _segmentations(records)
        # Each is a view, which would keep the whole of a piece's text alive.
        self.segmentations += texts if is_whole else map(bytes, texts)


def _extended(ids: MutableSequence[Any], more: list[Id]) -> MutableSequence[Any]:
    """The ids stay in an array for as long as all are int64."""
    if isinstance(ids, array):
        try:
            ids.extend(array("q", more))
        except (TypeError, OverflowError):
            ids = list(ids)
        else:
            return ids
    texts: dict[str, str] = {}
    ids.extend(texts.setdefault(each, each) if isinstance(each, str) else each for each in more)
    return ids


def _boxes(records: Sequence[AnnotationRecord]) -> NDArray[np.float64]:
    written = [box if (box := record.bbox) and len(box) == 4 else _NO_BOX for record in records]
    numbers = itertools.chain.from_iterable(written)
    return np.fromiter(numbers, np.float64, 4 * len(records)).reshape(-1, 4)


def _segmentations(records: Sequence[AnnotationRecord]) -> list[bytes]:
    texts: list[bytes] = [record.segmentation for record in records]
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    for row in np.flatnonzero((lengths > 0) & (lengths <= _LONGEST_BLANK)).tolist():
        if bytes(texts[row]).strip(b'[]{}", \t\r\n') in (b"", b"null"):
            texts[row] = b""
    return texts
