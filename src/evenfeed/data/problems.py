"""What a reader repaired or dropped."""

from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenfeed.core.errors import DataError, printable, redacted, warn

# These tell of something that may surprise, but that is read as documented. `strict` allows them.
_NOTICES = {"numbered_classes", "not_a_class", "unread_field"}
_NOTICES |= {"image_labels", "stray_pixels", "similar_classes"}
_COLUMNS = ("kind", "file", "where", "message", "image", "class", "box", "number")
_IMAGE, _CLASS, _BOX, _NUMBER = range(4, 8)
MAX_SHOWN = 100
"""How many problems of each kind keep their box, which only a picture of them needs."""


class Culprit(NamedTuple):
    """What a problem is about, as far as that is known. It is by name, so it survives `subset`.

    Attributes:
        box: (x0, y0, x1, y1) as it was read, in pixels or else in fractions of the image.
    """

    image: str = ""
    class_name: str = ""
    box: Sequence[float] | None = None
    in_pixels: bool = True


class Suspect(NamedTuple):
    """A `Culprit` by its item and its class's key, while a reader does not yet know their names."""

    item: int
    key: Hashable = None
    box: Sequence[float] | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    """One repair or loss. `kind` is a stable name to group by; `where` names the record."""

    kind: str
    file: str
    where: str
    message: str
    _culprit: Culprit = field(default=Culprit(), repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("file", "where", "message"):
            if "://" in (text := getattr(self, name)):
                object.__setattr__(self, name, redacted(text))

    def __str__(self) -> str:
        return printable(f"{self.file}: {self.where}: {self.message}")


def culprit_of(problem: Problem) -> Culprit:
    return problem._culprit


class Place(NamedTuple):
    file: str
    where: str


class Problems(Sequence[Problem]):
    """A sequence of `Problem`s, at 32 bytes each, since a tool may repeat a fault in every record.

    Each column but the last holds places in `values`. The last is a number that follows `where`
    in brackets, or -1.
    """

    def __init__(self, values: Sequence[Any], rows: NDArray[np.int32]) -> None:
        self._values, self._rows = values, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Problems(self._values, self._rows[index])
        *codes, number = self._rows[index].tolist()
        kind, file, where, message, image, name, box = (self._values[code] for code in codes)
        where = f"{where}[{number}]" if number >= 0 else where
        culprit = Culprit(image, name, list(box[0]), box[1]) if box else Culprit(image, name)
        return Problem(kind, file, where, message, culprit)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problems | tuple) and tuple(self) == tuple(other)

    def __add__(self, other: Iterable[Problem]) -> "Problems":
        return chained(self, other)

    def __repr__(self) -> str:
        return repr(tuple(self)) if len(self) <= MAX_SHOWN else f"<Problems: {tally(self)}>"


class _Codes(dict[Any, int]):
    """Numbers the values in the order in which they are first looked up."""

    def __missing__(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))

    def of(self, values: Sequence[Any], column: NDArray[Any]) -> NDArray[np.int32]:
        """The numbers of `values[column]`."""
        used, places = np.unique(column, return_inverse=True)
        numbers = np.array([self[values[code]] for code in used.tolist()], np.int32)
        return numbers[places].reshape(column.shape)


def chained(*parts: Iterable[Problem]) -> Problems:
    filled = [part for part in parts if part]
    if len(filled) == 1 and isinstance(filled[0], Problems):
        return filled[0]
    codes, rows = _Codes(), array("i")
    for part in filled:
        if isinstance(part, Problems):
            renumbered = codes.of(part._values, part._rows[:, :_NUMBER])
            rows.frombytes(np.hstack([renumbered, part._rows[:, _NUMBER:]]).tobytes())
            continue
        for each in part:
            image, name, box, in_pixels = each._culprit
            texts = each.kind, each.file, each.where, each.message, image, name
            rows.extend([*(codes[v] for v in (*texts, box and (tuple(box), in_pixels))), -1])
    return Problems(list(codes), np.array(rows, np.int32).reshape(-1, len(_COLUMNS)))


def having(problems: Sequence[Problem], column: str, test: Callable[[str], bool]) -> Problems:
    """Those whose "kind" or "message" passes the test."""
    table = chained(problems)
    codes = table._rows[:, _COLUMNS.index(column)]
    passing = [n for n in np.flatnonzero(np.bincount(codes)).tolist() if test(table._values[n])]
    return Problems(table._values, table._rows[np.isin(codes, passing)])


def by_kind(problems: Sequence[Problem]) -> dict[str, Problems]:
    """The commonest kind first, and else the earliest."""
    table = chained(problems)
    codes, firsts, counts = np.unique(table._rows[:, 0], return_index=True, return_counts=True)
    kinds = (table._values[code] for code in codes[np.lexsort((firsts, -counts))].tolist())
    return {kind: having(table, "kind", kind.__eq__) for kind in kinds}


def distinct(problems: Sequence[Problem]) -> Problems:
    """Without the repeats that several parts of one source bring."""
    table = chained(problems)
    firsts = np.unique(table._rows, axis=0, return_index=True)[1]
    return Problems(table._values, table._rows[np.sort(firsts)])


class ProblemLog:
    """Collects the problems of one source. A place given as text is in `file`."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._codes, self._rows = _Codes(), array("i")
        self._boxes = Counter[str]()

    def add(
        self, kind: str, where: str | Place, message: str, suspect: Suspect | None = None
    ) -> None:
        file, where = (self.file, where) if isinstance(where, str) else where
        item, key, box = suspect or Suspect(-1)
        self._boxes[kind] += box is not None
        box = tuple(box) if box is not None and self._boxes[kind] <= MAX_SHOWN else None
        codes = self._codes
        texts = codes[kind], codes[file], codes[where], codes[message]
        self._rows.extend((*texts, item, codes[key], codes[box], -1))

    def add_many(
        self,
        kind: str,
        table: str,
        rows: ArrayLike,
        message: str,
        items: ArrayLike = -1,
        labels: ArrayLike = -1,
    ) -> None:
        """A problem for each of the records `table[row]`. A label's key is `("label", label)`."""
        texts = [self._codes[text] for text in (kind, self.file, table, message)]
        keys = [("label", label) for label in range(-1, np.max(labels, initial=-1) + 1)]
        classes = self._codes.of(keys, np.add(labels, 1))
        columns = np.broadcast_arrays(*texts, items, classes, self._codes[None], rows)
        self._rows.frombytes(np.stack(columns, 1, dtype=np.int32, casting="unsafe").tobytes())

    @property
    def problems(self) -> Problems:
        return self.with_culprits(lambda item: None, {})

    def with_culprits(
        self,
        image_name: Callable[[int], str | None],
        class_names: Mapping[Any, str],
        *,
        in_pixels: bool = True,
    ) -> Problems:
        """The problems, with their suspects named. An item of -1 is no image.

        A key that is text and is not in `class_names` is itself the name.
        """
        rows, values = np.array(self._rows, np.int32).reshape(-1, len(_COLUMNS)), list(self._codes)

        def rename(column: int, name_of: Callable[[int], object]) -> None:
            used, places = np.unique(rows[:, column], return_inverse=True)
            rows[:, column] = len(values) + places
            values.extend([name_of(code) for code in used.tolist()])

        def class_name(key: Hashable) -> str:
            return class_names.get(key, key if isinstance(key, str) else "")

        rename(_IMAGE, lambda item: (item >= 0 and image_name(item)) or "")
        rename(_CLASS, lambda code: class_name(values[code]))
        rename(_BOX, lambda code: values[code] and (values[code], in_pixels))
        return Problems(values, rows)


def tally(problems: Sequence[Problem]) -> str:
    """As in "2 empty_box, 1 missing_size"."""
    return ", ".join(f"{len(own):,} {kind}" for kind, own in by_kind(problems).items())


def faults_among(problems: Sequence[Problem]) -> Problems:
    """Those that `strict` refuses."""
    return having(problems, "kind", lambda kind: kind not in _NOTICES)


def announce(problems: Sequence[Problem], *, strict: bool) -> None:
    """Sum the problems up in one warning or, if `strict`, one error."""
    if not problems:
        return
    refused = faults_among(problems) if strict else ()
    summary = f"{(refused or problems)[0]} All problems, by kind: {tally(problems)}."
    if refused:
        raise DataError(
            f"{summary} Correct the file, or load it without strict=True and read `.problems`."
        )
    warn(f"{summary} The dataset's `.problems` lists them.")
