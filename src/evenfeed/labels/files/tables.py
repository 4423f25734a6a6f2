"""A CSV file as a table: whether it has a header, and whether all its rows are items."""

import math
import re

import numpy as np
from numpy.typing import ArrayLike

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.core.files import is_file_name
from evenfeed.labels.cells import number_of
from evenfeed.labels.columns import is_heading, is_label_name, plain
from evenfeed.labels.counts import ClassName, CountTable, Keys
from evenfeed.labels.encoding import Coded
from evenfeed.labels.files.csv_files import RETINANET_HEADER, is_retinanet_row, sniff, width_of
from evenfeed.labels.files.grids import read_grid
from evenfeed.labels.table import HEAD_ROWS, Table
from evenfeed.labels.words import count_words

_TOTAL = re.compile(r"(grand ?)?(totals?|sum):?", re.IGNORECASE)


def looks_like_table(text: str) -> bool:
    """Guess for a file whose name does not say. Tabs prove nothing, since lists use them too."""
    separator, head = sniff(text)
    rows = [row for row in head if len(row) > 1]
    if separator != "\t":
        return 2 * len(rows) > len(head)
    return bool(rows) and any(map(is_heading, rows[0])) and not any(map(is_file_name, rows[0]))


class CsvTable(Table):
    """`wanted` are the columns that the user has named, which shows that there is a header."""

    how_for_several = "A list names multi-hot ones. If those are not names, add a header."

    def __init__(self, file: str, text: str, wanted: list[str]) -> None:
        self.file, asked = file, set(map(plain, wanted))
        self._grid, self._gaps = read_grid(
            file, text, lambda cell: plain(cell) in asked or is_heading(cell)
        )
        first = self._grid.row(0)
        header = [cell.strip() for cell in first[: width_of(first)]]
        made_up = None if wanted else self._made_up_header(header)
        self.has_header, self.paths = not made_up, [(name,) for name in made_up or header]
        if self.has_header:
            self._grid = self._grid.body()
        if not len(self._grid):
            raise DataError(f"{file} has a header, but no rows. It needs one for each item.")
        self._head = [self._grid.row(at) for at in range(min(len(self._grid), HEAD_ROWS))]

    def _made_up_header(self, first: list[str]) -> tuple[str, ...] | None:
        """The columns' names, if the first row is an item."""
        if len(first) == 6 and is_retinanet_row(first) and not _is_number(first[5]):
            return RETINANET_HEADER
        two_rows = {*first, *self._grid.row(min(1, len(self._grid) - 1))}
        if any(map(is_file_name, first)) or (len(first) > 1 and two_rows <= {"0", "1"}):
            if len(first) > 2 or not is_file_name(first[0]):
                raise self._refuse(0, "is not a header. Add a line that names the columns")
            return "file", "label"
        if len(first) > 1 or is_heading(first[0]):
            return None
        # One column, whose first cell could be a name or a label. pandas names a column 0.
        words, codes = self._grid.words(0)
        below = words[0 if (codes[1:] == 0).any() else 1 :]
        are_numbers = all(map(_is_number, below))
        if _is_number(first[0]) != are_numbers and first[0] not in below:
            return None
        if first[0] == "0" or not (are_numbers or first[0] in below):
            raise self._refuse(
                0,
                f"may be the header or a label. If it is the header, pass column={first[0]!r}. "
                "Otherwise add a first line `label`",
            )
        return ("label",)

    def head(self, column: int) -> list[str]:
        return [row[column].strip() if column < len(row) else "" for row in self._head]

    def words(self, column: int) -> Coded:
        return self._grid.words(column)

    def keys(self, column: int) -> Keys:
        return self._grid.keys(column)

    def labels(self, column: int, ignore: ClassName | None) -> CountTable:
        return count_words(self.file, self.words(column), self.place, ignore)

    def place(self, row: int) -> str:
        return f"line {self._grid.lines[row]}"

    def check_rows(self, key: int | None) -> None:
        """A total or a footnote would shift the items after it, or add one."""
        width = len(self.paths)
        for at in self._grid.uneven_rows(width):
            row = self._grid.row(at)
            if len(row) > width and width_of(row) > width:
                raise self._refuse(at, f"has over {width} cell(s). Quote any that has a separator")
            if len(row) == 1 < width and not is_file_name(row[0]):
                raise self._refuse(at, f"has 1 cell, not {width}. Remove or complete it")
        if key is not None and (nameless := self._grid.first_empty(key)) is not None:
            raise self._refuse(nameless, "names no item. Remove it")
        last = self._grid.row(-1)
        is_note = width_of(last) == 1 and is_file_name(self._grid.row(0)[0])
        is_total = _TOTAL.fullmatch(last[0].strip()) and not is_label_name(self.paths[0][0])
        if width > 1 and (is_note or is_total) and not is_file_name(last[0]):
            raise self._refuse(-1, "names no item. Remove it")
        if self._gaps and key is None and not _is_double_spaced(self._grid.lines):
            raise DataError(
                f"{self.file} has {len(self._gaps):,} empty row(s), from line {self._gaps[0]}. If "
                "they are items without a class, add a column `id`. Otherwise remove them."
            )

    def _refuse(self, row: int, fault: str) -> DataError:
        cells = checks.show(list(self._grid.row(row)))
        return DataError(f"{self.file}, {self.place(row)}: {cells} {fault}.")


def _is_number(cell: str) -> bool:
    return math.isfinite(number_of(cell))


def _is_double_spaced(lines: ArrayLike) -> bool:
    """On Windows, Python's csv module can leave an empty line after every row."""
    steps = np.diff(lines)
    return len(steps) > 1 and bool((steps == 2).all())
