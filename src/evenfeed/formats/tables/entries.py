"""A table's objects as they are written, and the classes that all its splits share."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.core.storage import readable
from evenfeed.data.ids import as_int64, plain_id
from evenfeed.data.problems import Place
from evenfeed.formats.discovery.naming import is_split_name, split_words
from evenfeed.formats.discovery.roles import split_order
from evenfeed.formats.gathering import DeclaredClass, named_classes, numbered_classes
from evenfeed.formats.request import Request
from evenfeed.labels import columns
from evenfeed.labels.arrow_column import coded, listed, pa, spread
from evenfeed.labels.columns import Chooser
from evenfeed.labels.table import Table
from evenfeed.labels.table_labels import TableLabels
from evenfeed.labels.words import MISSING, as_words, is_denial, number_of, text_of, tidy_name

_MAX_FILLED_CLASSES = 2**15
_GROUPED = re.compile(r"[1-9]\d?[.,]\d{3}")
_LISTED_NUMBER = re.compile(r"[^\s,;\[\]()]+")


class Entries(TableLabels):
    """An entry for each object, and one for each row that has none.

    Without boxes, the classes are those that `load_labels` reads. With boxes, a faulty class costs
    only its object, and the column of the classes is never guessed.

    Attributes:
        box: The columns of the box that lies beside the classes, if one does.
        counts: [rows], the entries of each.
        labels: The different classes, as names or numbers. None is no class.
        names: If the table lists its classes, those that the numbers stand for.
        codes: [entries], the place of each one's class in `labels`.
        boxes: [entries, 4] as written, with NaN where there are no four numbers.
        is_object: [entries]. It is False for a row without objects, and for an absent class.
        is_whole: [entries], whether it is an object with a class and, if needed, a box.
    """

    def __init__(self, table: Table, request: Request, *, may_guess: bool) -> None:
        table.how_for_several = "classes= names multi-hot ones."
        # Hugging Face writes -1 for the labels that a test split withholds.
        chooser = Chooser(table, request.column, -1, request.classes or ())
        super().__init__(chooser, may_guess=may_guess and not chooser.geometry)
        self.names = table.class_names.get(table.paths[self.label])
        self.box = chooser.box(self.within)
        if self.box and (self.is_multi_hot or request.separator is not None):
            remedy = "Name its column as column=" if self.is_multi_hot else "Leave separator= out"
            raise table.refusal(f"It has boxes, and a box has one class. {remedy}.")
        if self.box:
            self._read_objects(self.box.columns)
        else:
            self._read_classes(request.separator)

    def _read_classes(self, separator: str | None) -> None:
        written, codes, rows, length = found = self.by_row(separator)
        if self.may_guess:
            self.check(found.counted())
        if self.is_multi_hot or self.names:
            self.names, written = list(map(str, written)), tuple(range(len(written)))
        counts = codes >= 0 if rows is None else np.bincount(rows[codes >= 0], minlength=length)
        self.counts = np.maximum(counts, 1).astype(np.int32)
        self._set_classes(list(written), counts, codes[codes >= 0])
        self.is_object = self.is_whole

    def _read_objects(self, places: Sequence[int]) -> None:
        counts, cells = spread(self.table.column(self.label))
        written, codes = coded(cells)
        box_counts, boxes, has_box = self._boxes(places)
        self.counts = np.maximum(np.maximum(counts, box_counts), 1).astype(np.int32)
        counts_by_row = np.where(box_counts, box_counts, counts)
        self.refuse_other_counts(counts, counts_by_row, self.label, "class(es)")
        self._set_classes(written, counts, codes)
        self.boxes = self._by_entry(box_counts, boxes, np.nan)
        has_class = [text_of(each).lower() not in (*MISSING, "-1") for each in (*written, None)]
        self.is_object = np.array(has_class)[self.codes]
        self.is_object |= self._by_entry(box_counts, has_box, False)
        self.is_object &= ~self.where(columns.CONFIDENCE, is_denial, self.counts)
        self.is_whole &= self.is_object & ~np.isnan(self.boxes).any(axis=1)

    def _set_classes(self, written: list[Any], counts: NDArray[Any], codes: NDArray[Any]) -> None:
        self.labels = [*map(_class_of, written), None]
        self.codes = self._by_entry(counts, codes, len(written))
        self.is_whole = np.array([label is not None for label in self.labels])[self.codes]

    @functools.cached_property
    def firsts(self) -> NDArray[np.int32]:
        """[rows], the first entry of each."""
        return np.cumsum(self.counts, dtype=np.int32) - self.counts

    def used_labels(self) -> set[Any]:
        used = np.flatnonzero(np.bincount(self.codes[self.is_whole]))
        return {self.labels[code] for code in used}

    def lacks_labels_of(self, other: "Entries") -> bool:
        """Whether its labels are a mere detail in the other split, as in Kaggle's test.csv."""
        ours, theirs = self.table.paths, other.table.paths
        return ours[self.label] in theirs and theirs[other.label] not in ours

    def place(self, _: int, entry: int) -> Place:
        row = int(self.firsts.searchsorted(np.int32(entry), "right")) - 1
        is_listed = self.box and (self.within or self.counts[row] > 1)
        number = f", object {entry - self.firsts[row] + 1}" if is_listed else ""
        return Place(self.table.file_of(row), self.table.place(row) + number)

    def values(self, pattern: str) -> NDArray[Any] | None:
        """[entries] of Python's own objects, if there is a column of that name."""
        for column in self.beside(pattern)[:1]:
            cells = list(map(listed, self.table.values(column)))
            if self.chooser.head(self.label):  # Each row is one object, which may have many parts.
                cells = [[cell] if len(cell) > 1 else cell for cell in cells]
            counts = np.fromiter(map(len, cells), np.int32)
            self.refuse_other_counts(counts, self.counts, column)
            return self._by_entry(counts, np.fromiter(itertools.chain(*cells), object), None)
        return None

    def image(self) -> int:
        """The column that names the images' files."""
        found = self.chooser.key if self.may_guess else self._only(self.chooser.images())
        if found is None:
            raise self.table.refusal(
                f"It has the columns {self.chooser.listed()}. Name that of the images "
                "`file_name`. For labels without images, use ef.load_labels or ef.Labels."
            )
        return found

    def sizes(self) -> NDArray[np.float64] | None:
        """[rows, 2]: the image's height and width, with NaN for none, if the table has them."""
        sides = []
        for side in "height", "width":
            found = self.chooser.find(f"(image|img){side}", side)
            column = self._only([at for at in found if not (self.box and at in self.box.columns)])
            if column is None or self.chooser.head(column) is None:
                return None
            cells, codes = self.chooser.words(column)
            # A size is whole, so 1,024 and 1.024 are both 1024.
            whole = (re.sub("[.,]", "", c) if _GROUPED.fullmatch(c) else c for c in cells)
            sides.append(np.fromiter(map(number_of, whole), np.float64)[codes])
        return np.stack(sides, axis=1)

    def _by_entry(self, counts: NDArray[Any], values: Any, blank: Any) -> NDArray[Any]:
        """The `values`, of which each row has `counts`, with a `blank` for each row without any."""
        if counts.all():
            return values
        dtype = np.result_type(values, np.min_scalar_type(blank))
        filled = np.full((self.counts.sum(), *values.shape[1:]), blank, dtype)
        filled[np.repeat(counts > 0, self.counts)] = values
        return filled

    def _only(self, places: list[int]) -> int | None:
        if len(places) > 1:
            listing = self.chooser.listed(places)
            raise self.table.refusal(f"It has the columns {listing}. Rename all but the right one.")
        return next(iter(places), None)

    def _boxes(self, places: Sequence[int]) -> tuple[NDArray[Any], Any, Any]:
        """Each row's number of boxes, the boxes, and whether anything is written for each."""
        table = self.table
        if self.beside("x3") or len(self.beside("x[012]")) > 2:
            raise table.refusal(
                f"It has the columns {self.chooser.listed()}, which hold polygons. Tables of "
                "those are not supported: export them as COCO."
            )
        for at in places:
            name = columns.plain(table.paths[at][-1]) if len(places) > 1 else columns.WHOLE_BOX
            self._only(self.beside(name))
        if len(places) == 1:
            rows = list(map(_boxes_in_cell, table.values(places[0])))
            written = (box for row in rows for box in row)
            fours = (b if isinstance(b, list) and len(b) == 4 else [None] * 4 for b in written)
            numbers = np.fromiter(map(number_of, itertools.chain.from_iterable(fours)), np.float64)
            boxes = numbers.reshape(-1, 4)
            return np.fromiter(map(len, rows), np.int32), boxes, np.ones(len(boxes), bool)
        if table.is_text:
            self._refuse_thousands(places)
        sides = [spread(table.column(at)) for at in places]
        counts = functools.reduce(np.maximum, (own for own, _ in sides))
        boxes, is_written = np.full((counts.sum(), 4), np.nan), np.zeros(counts.sum(), bool)
        for side, (own, cells) in enumerate(sides):
            self.refuse_other_counts(own, counts, places[side])
            entries = np.repeat(own > 0, counts)
            boxes[entries, side], is_filled = _numbers(cells)
            is_written[entries] |= is_filled
        return counts, boxes, is_written

    def _refuse_thousands(self, places: Sequence[int]) -> None:
        """Among whole numbers below 1000, 1,024 may be 1024. Any other decimal settles that."""
        grouped, has_whole = None, False
        for column in places:
            for row, cell in enumerate(map(text_of, self.table.values(column))):
                if _GROUPED.fullmatch(cell):
                    grouped = grouped or (self.table.place(row), cell)
                elif cell.isdigit() and len(cell) <= 3:
                    has_whole = has_whole or cell not in ("0", "1")
                elif math.isfinite(number_of(cell)):
                    return
        if grouped and has_whole:
            raise DataError(
                f"{self.table.file}, {grouped[0]}: {grouped[1]!r} may have decimals or a "
                "thousands separator. Write the coordinates without separators, or all with "
                "decimals."
            )


def _boxes_in_cell(cell: Any) -> list[Any]:
    if isinstance(cell, str):
        cell = [] if cell.lower() in MISSING else _LISTED_NUMBER.findall(cell)
        if len(cell) > 4 and not len(cell) % 4:
            return [cell[at : at + 4] for at in range(0, len(cell), 4)]
    values = listed(cell)
    return [values] if values and isinstance(values[0], str | int | float) else values


def _numbers(values: Any) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """With NaN for what is no number, and whether each is written at all."""
    with suppress(pa.ArrowException):
        numbers = values.cast("float64").to_numpy()
        return numbers, ~np.isnan(numbers)
    words, codes = as_words(coded(values))
    is_written = np.array([word.lower() not in MISSING for word in words], bool)
    return np.fromiter(map(number_of, words), np.float64)[codes], is_written[codes]


def _class_of(cell: Any) -> str | int | None:
    if isinstance(cell, str):
        return tidy_name(cell) or None
    return int(cell) if isinstance(cell, int) else as_int64(cell)


class Classes(NamedTuple):
    declared: Sequence[DeclaredClass]
    key_of: Callable[[Any], Any]
    """Gives a label's key among them."""
    is_listed: bool = False
    """Whether a file of their own declares them."""


def classes_of(
    request: Request,
    own: Entries,
    others: Iterable[tuple[str, Table]],
    lists: Iterable[list[DeclaredClass]] = (),
) -> Classes:
    """`others` are the dataset's other splits, by name.

    Where their tables list the classes, train's order leads. Else the first of the `lists` that
    has the labels of all splits declares them. Else names are sorted, and numbers stay the labels.
    """

    def entries_of(table: Table) -> Entries:
        return Entries(table, request, may_guess=own.may_guess)

    def names_in(part: tuple[str, Table]) -> tuple[tuple[int, str], list[str]]:
        split, table = part
        path = own.table.paths[own.label]
        names = entries_of(table).names if own.may_guess else table.class_names.get(path)
        return split_order(split), names or []

    others = () if request.classes else others
    if own.names is not None:
        own_part = split_order(request.source.split), own.names
        parts = sorted([own_part, *readable(names_in, others)])
        if all(names in ([], own.names) for _, names in parts):
            return Classes(numbered_classes(dict(enumerate(own.names))), plain_id)
        numbers = {name: at for at, name in enumerate(own.names)}
        joined = dict.fromkeys(itertools.chain.from_iterable(names for _, names in parts))
        declared = [DeclaredClass(numbers.get(n, n), n, at) for at, n in enumerate(joined)]
        return Classes(declared, plain_id)

    labels = own_labels = own.used_labels()
    for split, other in readable(lambda part: (part[0], entries_of(part[1])), others):
        if own.lacks_labels_of(other):
            if "train" in split_words(request.source.split) and not is_split_name(split):
                continue  # A table such as val_predictions.csv may add a column to train's.
            raise own.table.refusal(
                f"It lacks {other.chooser.listed([other.label])}, which has another split's "
                "labels. Load the splits that have labels, or name their column as column=."
            )
        used = other.used_labels()
        is_withheld = used <= {-1, "-1"} or other.lacks_labels_of(own)
        # A table such as val_predictions.csv is named as a split is, but has something else.
        is_alike = other.table.paths[other.label] == own.table.paths[own.label]
        is_related = is_alike or other.label in other.chooser.known or used & own_labels
        if bool(other.box) == bool(own.box) and is_related and not is_withheld:
            labels = labels | used
    for declared in lists if labels else ():
        if labels <= {each.key for each in declared}:
            return Classes(declared, str, is_listed=True)
    number_of = as_int64 if own.table.is_text and own.box else plain_id
    blanks = MISSING if number_of is as_int64 else ()  # Among numbers, "NA" is an empty cell.
    found: set[Any] = {number_of(each) for each in labels if str(each).lower() not in blanks}
    if not found or not all(type(n) is int and n < 2**63 for n in found):
        return Classes(named_classes(map(str, labels)), str)
    if request.classes and _are_places(found, request.classes):
        if min(found) > 0 and max(found) == len(request.classes):
            raise own.table.refusal(
                "Its labels count from 1, and classes= names them from 0. Put a name for 0 first."
            )
        return Classes(numbered_classes(dict(enumerate(request.classes))), number_of)
    if 0 <= min(found) <= max(found) < _MAX_FILLED_CLASSES:
        found.update(range(max(found)))
    return Classes(numbered_classes({n: str(n) for n in found}), number_of)


def _are_places(labels: set[int], classes: Sequence[str]) -> bool:
    """Whether number i stands for classes[i]. Otherwise the classes spell the numbers to keep.

    In an alphabet such as 0 to 9 and then A to Z, the digits stand at their own places.
    """
    digits = [name == str(at) for at, name in enumerate(classes) if name.isdigit()]
    is_alphabet = 0 < len(digits) < len(classes) and all(digits)
    return is_alphabet or set(classes).isdisjoint(map(str, labels))
