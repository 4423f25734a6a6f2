"""A table's columns of images, classes, boxes and sizes, with an entry for each object."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64
from evenfeed.data.problems import Place
from evenfeed.formats.request import Request
from evenfeed.labels import columns
from evenfeed.labels.arrow_column import flattened, listed, plain_or_coded
from evenfeed.labels.chooser import Chooser
from evenfeed.labels.encoding import Coded, factorise
from evenfeed.labels.table import Table
from evenfeed.labels.table_labels import read_table
from evenfeed.labels.words import MISSING, as_words, is_denial, number_of, text_of, tidy_name

_GROUPED = re.compile(r"[1-9]\d?[.,]\d{3}")
_LISTED_NUMBER = re.compile(r"[^\s,;\[\]()]+")


class Entries:
    """An entry for each object, and one for each row that has none.

    If it `may_guess`, a table without boxes has the classes that `load_labels` finds. Otherwise a
    column that is only left over is never taken for the classes, since it may be a source.

    Attributes:
        label: The column of the classes, or the first of the multi-hot ones.
        within: The path of the struct that has it, such as ("objects",).
        box: The columns of the box that lies beside it, if one does.
        counts: [rows], the entries of each.
        labels: The different classes, as names or numbers. None is no class.
        names: If the table lists its classes, those that the numbers stand for.
        codes: [entries], the place of each one's class in `labels`.
        boxes: [entries, 4] as written, with NaN where there are no four numbers.
        is_object: [entries]. It is False for a row without objects, and for an absent class.
        is_whole: [entries], whether it is an object with a class and, if needed, a box.
    """

    def __init__(self, table: Table, request: Request, *, may_guess: bool) -> None:
        wanted = table.label_column or request.column
        asked = [wanted] if wanted else table.multi_hot_columns(request.classes or ())
        table.how_for_several = table.how_for_several.replace("A list names", "classes= names")
        self.table, self.chooser = table, Chooser(table, asked, -1)
        self.is_guessed = may_guess and not self.chooser.geometry
        self.label, *more = self.chooser.labels(may_guess=self.is_guessed)
        self.within = table.paths[self.label][:-1]
        self.names, self.box = table.class_names.get(table.paths[self.label]), None
        written: list[Any]
        if self.is_guessed:
            table.rows_are_items = True
            found = read_table(table, -1, wanted or asked or None, request.separator)
            counts, written, codes = found.classes_per_item(), list(found.classes), found.labels
            if more:
                self.names, written = list(map(str, written)), list(range(len(written)))
        else:
            self.box = self.chooser.box(self.within)
            counts, cells = _spread(table.column(self.label))
            written, codes = _coded(cells)
        if self.box and request.separator is not None:
            raise table.refusal("It has boxes, and a box has one class. Leave separator= out.")

        box_counts, boxes, has_box = self._boxes() if self.box else (counts, None, None)
        self.counts = np.maximum(np.maximum(counts, box_counts), 1).astype(np.int32)
        if self.box:
            counts_by_row = np.where(box_counts, box_counts, counts)
            self._refuse_other_counts(counts, counts_by_row, "class(es)", self.label)
        self.codes = self._by_entry(counts, codes, len(written))
        written.append(None)
        # Hugging Face writes -1 for the labels that a test split withholds.
        blanks = (*MISSING, "-1") if self.box else ("", "-1")
        self.is_object = np.array([text_of(n).lower() not in blanks for n in written])[self.codes]
        self.labels = [n if self.is_guessed else _class_of(n) for n in written]
        self.is_whole = np.array([label is not None for label in self.labels])[self.codes]
        if self.box:
            self.boxes = self._by_entry(box_counts, boxes, np.nan)
            self.is_object |= self._by_entry(box_counts, has_box, False)
            self.is_whole &= ~np.isnan(self.boxes).any(axis=1)
        for entry in () if self.box else np.flatnonzero(self.is_object & ~self.is_whole)[:1]:
            raise DataError(
                f"{': '.join(self.place(-1, entry))}: {checks.show(written[self.codes[entry]])} is "
                "not a class. Write a name or a whole number, or choose another with column=."
            )
        if not self.is_guessed:
            self.is_object &= ~self.where(columns.CONFIDENCE, is_denial)
        self.is_whole &= self.is_object

    @functools.cached_property
    def firsts(self) -> NDArray[np.int32]:
        """[rows], the first entry of each."""
        return np.cumsum(self.counts, dtype=np.int32) - self.counts

    def used_labels(self) -> set[Any]:
        return {
            self.labels[code] for code in np.flatnonzero(np.bincount(self.codes[self.is_whole]))
        }

    def place(self, _: int, entry: int) -> Place:
        row = int(self.firsts.searchsorted(np.int32(entry), "right")) - 1
        is_listed = self.box and (self.within or self.counts[row] > 1)
        number = f", object {entry - self.firsts[row] + 1}" if is_listed else ""
        return Place(self.table.file_of(row), self.table.place(row) + number)

    def beside(self, pattern: str) -> list[int]:
        """The columns of that name that lie beside the classes."""
        return [at for at in self.chooser.find(pattern, within=self.within) if at != self.label]

    def where(self, pattern: str, test: Callable[[str], bool]) -> NDArray[np.bool_]:
        """[entries]: whether a column of that name has a value that passes the test."""
        found = np.zeros(len(self.codes), bool)
        for column in self.beside(pattern):
            counts = _spread(self.table.column(column))[0]
            self._refuse_other_counts(counts, self.counts, "value(s)", column)
            found |= self._by_entry(counts, self.chooser.where(column, test), False)
        return found

    def values(self, pattern: str) -> NDArray[Any] | None:
        """[entries] of Python's own objects, if there is a column of that name."""
        for column in self.beside(pattern)[:1]:
            cells = list(map(listed, self.table.values(column)))
            counts = np.fromiter(map(len, cells), np.int32)
            self._refuse_other_counts(counts, self.counts, "value(s)", column)
            return self._by_entry(counts, np.fromiter(itertools.chain(*cells), object), None)
        return None

    def image(self) -> int:
        """The column that names the images' files."""
        found = self.chooser.key if self.is_guessed else self._only(self.chooser.images())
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
        filled = np.full(
            (self.counts.sum(), *values.shape[1:]),
            blank,
            np.result_type(values, np.min_scalar_type(blank)),
        )
        filled[np.repeat(counts > 0, self.counts)] = values
        return filled

    def _refuse_other_counts(self, own: Any, wanted: Any, what: str, column: int) -> None:
        for row in np.flatnonzero((own > 0) & (own != wanted))[:1]:
            raise DataError(
                f"{self.table.file_of(row)}: {self.table.place(row)} has {wanted[row]} box(es) and "
                f"{own[row]} {what} in {self.chooser.names[column]!r}. Give each box one."
            )

    def _only(self, places: list[int]) -> int | None:
        if len(places) > 1:
            listing = self.chooser.listed(places)
            raise self.table.refusal(f"It has the columns {listing}. Rename all but the right one.")
        return next(iter(places), None)

    def _boxes(self) -> tuple[NDArray[Any], Any, Any]:
        """Each row's number of boxes, the boxes, and whether anything is written for each."""
        table, places = self.table, self.box.columns if self.box else ()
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
            return (
                np.fromiter(map(len, rows), np.int32),
                numbers.reshape(-1, 4),
                np.ones(len(numbers) // 4, bool),
            )
        if table.is_text:
            self._refuse_thousands(places)
        sides = [_spread(table.column(at)) for at in places]
        counts = functools.reduce(np.maximum, (own for own, _ in sides))
        boxes, is_written = np.full((counts.sum(), 4), np.nan), np.zeros(counts.sum(), bool)
        for side, (own, cells) in enumerate(sides):
            self._refuse_other_counts(own, counts, "value(s)", places[side])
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
    values = listed(cell)
    return [values] if values and isinstance(values[0], str | int | float) else values


def _spread(column: Any) -> tuple[NDArray[Any], Any]:
    """How many values each row has, and those of all rows."""
    rows, values = flattened(column)
    ones = np.broadcast_to(np.int32(1), len(column))
    return ones if rows is None else np.bincount(rows, minlength=len(column)), values


def _coded(values: Any) -> Coded:
    coded = plain_or_coded(values)
    return coded if isinstance(coded, Coded) else factorise(coded, str)


def _numbers(values: Any) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """With NaN for what is no number, and whether each is written at all."""
    import pyarrow as pa

    with suppress(pa.ArrowException):
        numbers = values.cast("float64").to_numpy()
        return numbers, ~np.isnan(numbers)
    words, codes = as_words(plain_or_coded(values))
    is_written = np.array([word.lower() not in MISSING for word in words], bool)
    return np.fromiter(map(number_of, words), np.float64)[codes], is_written[codes]


def _class_of(cell: Any) -> str | int | None:
    if isinstance(cell, str):
        return tidy_name(cell) or None
    return int(cell) if isinstance(cell, bool) else as_int64(cell)
