"""The cells of a CSV table, by row or by column. pyarrow parses a large one, if it is installed."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.labels.arrow import stripped_texts
from evenfeed.labels.cells import as_words
from evenfeed.labels.counts import Keys
from evenfeed.labels.encoding import Coded, factorise
from evenfeed.labels.files.csv_files import Row, read_sheet, sniff, width_of

_LARGE = 2**20
"""From this many characters on, pyarrow is worth the time that its import takes."""
_HEAD_CHARACTERS = 2**20
_HEAD_LINES = 200
_HEAD_ROWS = 50
_BLOCK_BYTES = 2**22


class Grid(ABC):
    """The rows that have text, and the line on which each begins."""

    lines: Sequence[int] | NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.lines)

    @abstractmethod
    def row(self, at: int) -> Row: ...

    @abstractmethod
    def body(self) -> "Grid":
        """Without the first row. Files that were concatenated repeat it, and those go too."""

    @abstractmethod
    def words(self, column: int) -> Coded:
        """The column's stripped cells. The distinct ones are in the order of the rows."""

    @abstractmethod
    def keys(self, column: int) -> Keys:
        """The same as text, for a column whose cells mostly differ."""

    @abstractmethod
    def first_empty(self, column: int) -> int | None:
        """The first row that has no text in this column."""

    @abstractmethod
    def uneven_rows(self, width: int) -> Iterator[int]:
        """The rows that do not have `width` cells."""


def read_grid(file: str, text: str, is_heading: Callable[[str], bool]) -> tuple[Grid, list[int]]:
    """The table from the first row below any title, and its `Sheet.gaps`."""
    if len(text) >= _LARGE and (found := _read_regular(file, text, is_heading)):
        return found
    rows, lines, gaps = read_sheet(file, text, is_heading)
    return _ListGrid(rows, lines), gaps


@dataclass
class _ListGrid(Grid):
    rows: list[Row]
    lines: list[int]

    def row(self, at: int) -> Row:
        return self.rows[at]

    def body(self) -> Grid:
        first = self.rows[0]
        kept = [False, *(len(first) == 1 or row != first for row in self.rows[1:])]
        return _ListGrid(
            [*itertools.compress(self.rows, kept)], [*itertools.compress(self.lines, kept)]
        )

    def words(self, column: int) -> Coded:
        return factorise(self._cells(column), str)

    def keys(self, column: int) -> Keys:
        return np.array(self._cells(column), np.dtypes.StringDType())

    def first_empty(self, column: int) -> int | None:
        cells = self._cells(column)
        return cells.index("") if "" in cells else None

    def uneven_rows(self, width: int) -> Iterator[int]:
        return (at for at, row in enumerate(self.rows) if len(row) != width)

    def _cells(self, column: int) -> list[str]:
        return [row[column].strip() if column < len(row) else "" for row in self.rows]


@dataclass
class _ArrowGrid(Grid):
    """All its rows have as many cells as the first has text in. Its first column is stripped."""

    table: Any
    lines: NDArray[np.int64]

    def row(self, at: int) -> Row:
        return tuple(column[at].as_py().lstrip(" ") for column in self.table.columns)

    def body(self) -> Grid:
        rest = _ArrowGrid(self.table.slice(1), self.lines[1:])
        header = [column[0].as_py() for column in self.table.columns]
        return rest.without(rest.rows_equal_to(header)) if len(header) > 1 else rest

    def rows_equal_to(self, cells: Sequence[str]) -> NDArray[np.int64]:
        """Spaces around a cell do not count."""
        rows = _rows_with(self.table.column(0), cells[0], is_stripped=True)
        for column, cell in zip(self.table.columns[1:], cells[1:], strict=True):
            rows = rows[_rows_with(column.take(rows), cell)] if len(rows) else rows
        return rows

    def without(self, rows: NDArray[np.int64]) -> "_ArrowGrid":
        if not len(rows):
            return self
        kept = np.ones(len(self), bool)
        kept[rows] = False
        return _ArrowGrid(self.table.filter(kept), self.lines[kept])

    def words(self, column: int) -> Coded:
        """Only the distinct cells are stripped. pyarrow numbers them as they first occur."""
        chunks = self.table.column(column).dictionary_encode().chunks
        codes = np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
        return as_words(Coded(chunks[-1].dictionary.to_pylist(), codes))

    def keys(self, column: int) -> Keys:
        return partial(stripped_texts, self.table.column(column))

    def first_empty(self, column: int) -> int | None:
        rows = _rows_with(self.table.column(column), "", is_stripped=column == 0)
        return next(map(int, rows), None)

    def uneven_rows(self, width: int) -> Iterator[int]:
        return iter(())


def _rows_with(column: Any, cell: str, *, is_stripped: bool = False) -> NDArray[np.int64]:
    import pyarrow.compute as pc

    stripped = column if is_stripped else pc.utf8_trim_whitespace(column)
    found = pc.equal(stripped, cell.strip())
    return np.flatnonzero(found.to_numpy()) if pc.any(found).as_py() else np.zeros(0, np.int64)


def _read_regular(
    file: str, text: str, is_heading: Callable[[str], bool]
) -> tuple[Grid, list[int]] | None:
    """For a table whose rows are single lines of one width. Any other is left to `read_sheet`,
    which repairs it or names its fault."""
    try:
        import pyarrow as pa
        from pyarrow import compute, csv
    except ImportError:
        return None
    head = text[:_HEAD_CHARACTERS].split("\n", _HEAD_LINES)[:-1]
    separator = sniff(text)[0]
    if sum(map(bool, head)) < _HEAD_ROWS or not _has_plain_quotes(text, separator):
        return None
    try:
        sheet = read_sheet(file, "\n".join(head), is_heading)
    except DataError:
        return None
    first, width = sheet.lines[0], len(sheet.rows[0])
    if width != width_of(sheet.rows[0]) or sniff("\n".join(head))[0] != separator:
        return None
    body = text[sum(len(line) + 1 for line in head[: first - 1]) :].encode()
    names = [str(column) for column in range(width)]
    try:
        table = csv.read_csv(
            pa.py_buffer(body),
            csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if '"' in text and len(table) != body.count(b"\n") + (not body.endswith(b"\n")):
        return None
    table = table.set_column(0, names[0], compute.utf8_trim_whitespace(table.column(0)))
    whole = _ArrowGrid(table, np.arange(first, first + len(table)))
    blank = whole.rows_equal_to([""] * width)
    grid = whole.without(blank)
    gaps = [line for line in whole.lines[blank].tolist() if line < grid.lines[-1]]
    if gaps and width > 1:
        physical = text.split("\n")
        gaps = [line for line in gaps if separator in physical[line - 1]]
    return grid, gaps


def _has_plain_quotes(text: str, separator: str) -> bool:
    """Whether each quote begins a cell or ends one. The two parsers differ on any other."""
    if '"' not in text:
        return True
    opening = text.count(f'{separator}"') + text.count('\n"') + text.startswith('"')
    closing = text.count(f'"{separator}') + text.count('"\n') + text.endswith('"')
    return 2 * opening == 2 * closing == text.count('"')
