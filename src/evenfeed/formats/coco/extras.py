"""Those of the other fields of COCO annotations that change what an object means."""

from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.data.keypoints import MAX_KEYPOINTS, Skeleton, clear_hidden, no_keypoints
from evenfeed.formats.coco.parsing import Piece
from evenfeed.formats.coco.schema import CategoryRecord

_FLAGS = ("ignore", "isgroup", "difficult")
_TURNS = ("angle", "rotation", "rbox")
_KINDS: dict[str, Any] = dict.fromkeys((*_FLAGS, *_TURNS, "bbox_mode", "score"), Any)
_KINDS |= dict.fromkeys(("keypoints", "caption"), msgspec.Raw)
_UNSET = ("0", "false", "False")
_POINTS = msgspec.json.Decoder(list[float | None], strict=False)


class _Attributes(msgspec.Struct):
    rotation: float = 0.0


_ATTRIBUTES = msgspec.json.Decoder(_Attributes, strict=False)


class Extras:
    """All by the number of the record. It keeps only what the records set."""

    def __init__(self, count: int) -> None:
        self.flags = {key: np.zeros(count, bool) for key in _FLAGS}
        self.has_captions = False
        self.scored = array("q")
        self.modes: dict[str, array[int]] = {}
        """The records with each `bbox_mode` but COCO's own."""
        self.turns: dict[int, float] = {}
        """The degrees by which a box is turned clockwise, where they are not 0."""
        self.unclear_turns: dict[int, str] = {}
        """A field that may turn the box in some other way."""
        self._keypoints: dict[int, bytes] = {}

    def add(self, piece: Piece, start: int) -> None:
        """Takes the records from number `start` on."""
        may_turn = b'"rotation"' in piece.others.buffer
        kinds = _KINDS | ({"attributes": msgspec.Raw} if may_turn else {})
        for key, values in piece.columns(**kinds).items():
            if key in (*_FLAGS, *_TURNS) and not any(values):
                continue
            given = ((row, value) for row, value in enumerate(values, start) if value is not None)
            if key in _FLAGS:
                self.flags[key][[row for row, v in given if v and v not in _UNSET]] = True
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
