"""The cells of a box table, as text and as numbers."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.core.files import is_file_name
from evenfeed.formats.box_tables.columns import (
    MOST_TITLE_ROWS,
    find_columns,
    has_box_names,
    is_heading,
)
from evenfeed.labels.cells import number_of
from evenfeed.labels.columns import matching
from evenfeed.labels.files.csv_files import RETINANET_HEADER, is_retinanet_row, read_sheet, width_of
from evenfeed.labels.files.text import read_text
from evenfeed.labels.words import tidy_name

_GROUPED = re.compile(r"[1-9]\d?[.,]\d{3}")
_LISTED_NUMBER = re.compile(r"[^\s,;\[\]()]+")


class BoxTable:
    """The rows below the header, each at least as wide as it, and the line of each."""

    def __init__(self, file: str, label_column: str | None) -> None:
        self.file = file
        rows, lines, _ = read_sheet(file, read_text(file), is_heading)
        top = rows[:MOST_TITLE_ROWS]
        start = next((n for n, r in enumerate(top) if has_box_names(r) or is_retinanet_row(r)), 0)
        first = rows[start]
        self.has_header = not is_retinanet_row(first)
        if not self.has_header and any(any(map(is_file_name, row)) for row in top[:start]):
            start = 0  # Those are damaged rows, and no title.
        self.header = first[: width_of(first)] if self.has_header else RETINANET_HEADER
        self.columns = find_columns(file, self.header, label_column)
        # Files that were concatenated repeat their header.
        kept = [n for n in range(start, len(rows)) if not self.has_header or rows[n] != first]
        if not kept:
            raise DataError(f"{file} has a header, but no rows. It needs one for each box.")
        width = len(self.header)
        self.rows = [rows[n] + ("",) * (width - len(rows[n])) for n in kept]
        self.lines = [lines[n] for n in kept]
        for row, line in zip(self.rows, self.lines, strict=True):
            if len(row) > width and width_of(row) > width:
                raise DataError(
                    f"{file}, line {line}: {checks.show(list(row))} has over {width} cells. Quote "
                    "any that has a separator, such as a decimal comma."
                )

    def texts(self, column: int) -> list[str]:
        return [row[column].strip() for row in self.rows]

    def labels(self) -> list[str]:
        return list(map(cache(tidy_name), self.texts(self.columns.label)))

    def where(self, pattern: str, test: Callable[[str], bool]) -> NDArray[np.bool_]:
        """The rows in which a column of that name has a cell that passes the test."""
        found = np.zeros(len(self.rows), bool)
        for column in set(matching(self.header, pattern)) - {self.columns.label}:
            found |= list(map(cache(test), self.texts(column)))
        return found

    def sizes(self) -> NDArray[np.float64]:
        """[rows, 2], with NaN for none. A size is whole, so 1,024 and 1.024 are both 1024."""
        if not self.columns.size:
            return np.full((len(self.rows), 2), np.nan)
        side = cache(lambda c: number_of(re.sub("[.,]", "", c) if _GROUPED.fullmatch(c) else c))
        return np.array([[*map(side, self.texts(at))] for at in self.columns.size]).T

    def boxes(self) -> NDArray[np.float64]:
        """[rows, 4] as written, with NaN for what is not a number."""
        cells: list[Sequence[str]] = [self.texts(at) for at in self.columns.box]
        if len(cells) == 1:
            listed = map(_LISTED_NUMBER.findall, cells[0])
            cells = list(
                zip(*(each if len(each) == 4 else [""] * 4 for each in listed), strict=True)
            )
        self._refuse_thousands(cells)
        return np.stack([np.fromiter(map(number_of, each), np.float64) for each in cells], axis=1)

    def _refuse_thousands(self, columns: list[Sequence[str]]) -> None:
        """Among whole numbers below 1000, 1,024 may be 1024. Any other decimal settles that."""
        grouped, has_whole = None, False
        for column in columns:
            for row, cell in enumerate(column):
                if _GROUPED.fullmatch(cell):
                    grouped = grouped or (self.lines[row], cell)
                elif cell.isdigit() and len(cell) <= 3:
                    has_whole = has_whole or cell not in ("0", "1")
                elif math.isfinite(number_of(cell)):
                    return
        if grouped and has_whole:
            raise DataError(
                f"{self.file}, line {grouped[0]}: {grouped[1]!r} may have decimals or a thousands "
                "separator. Write the coordinates without separators, or all with decimals."
            )
