"""The cells of a CSV file as people save it: with any usual separator, and with uneven rows."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError

_SEPARATORS = ",;\t|"
_HEAD_ROWS = 50
_QUOTED = '"[^"]*(?:""[^"]*)*"'


class Sheet(NamedTuple):
    """Rows of text. Of `cells`, a pyarrow table, only the first column is stripped."""

    cells: Any
    lines: NDArray[np.int64]
    """The line on which each row begins."""
    is_lone: NDArray[np.bool_]
    """Whether each was written with a single cell."""

    def row(self, at: int) -> list[str]:
        cells = [column[at].as_py() for column in self.cells.columns]
        return [(cell or "").strip() for cell in cells[: 1 if self.is_lone[at] else None]]

    def rows_with(self, column: int, cell: str, among: Any = None) -> NDArray[np.int64]:
        """The rows with that text in the column, of all or of those that `among` lists."""
        import pyarrow.compute as pc

        cells = self.cells[column] if among is None else self.cells[column].take(among)
        is_equal = pc.equal(pc.utf8_trim_whitespace(cells) if column else cells, cell)
        found = pc.indices_nonzero(is_equal.combine_chunks()).to_numpy().astype(np.int64)
        return found if among is None else among[found]

    def rows_equal_to(self, row: list[str]) -> NDArray[np.int64]:
        """Cells beyond the end of `row` must be empty."""
        first, *rest = row + [""] * (self.cells.num_columns - len(row))
        rows = self.rows_with(0, first)
        for column, cell in enumerate(rest, start=1):
            rows = self.rows_with(column, cell, rows) if len(rows) else rows
        return rows

    def without(self, rows: NDArray[np.int64]) -> "Sheet":
        if not len(rows):
            return self
        kept = np.ones(len(self.lines), bool)
        kept[rows] = False
        return Sheet(self.cells.filter(kept), self.lines[kept], self.is_lone[kept])


def rows_in(text: str, separator: str, line: int = 1) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line, and its stripped cells. Python's `csv` would refuse long cells."""
    row, start = list[str](), line
    for cell in re.finditer(f"({_QUOTED})?([^{separator}\n]*)([{separator}\n]|\\Z)", text):
        quoted, rest, end = cell.groups("")
        line += quoted.count("\n")
        if row or cell[0]:
            row.append((quoted[1:-1].replace('""', '"') + rest).strip())
        if row and end != separator:
            yield start, row
            row, start, line = [], line + 1, line + 1


def first_rows(text: str, separator: str) -> dict[int, list[str]]:
    """The first rows that have text, by their lines."""
    return dict(islice((each for each in rows_in(text, separator) if any(each[1])), _HEAD_ROWS))


def width_of(row: list[str]) -> int:
    """The number of cells, without the empty ones that spreadsheets add at the end."""
    return max((at + 1 for at, cell in enumerate(row) if cell), default=0)


def separator_of(text: str) -> str:
    """The one that gives the most of the first rows one width."""

    def agreement(separator: str) -> tuple[float, int]:
        widths = list(map(len, first_rows(text, separator).values()))
        counts = Counter(width for width in widths if width > 1)
        return max(((n / len(widths), width) for width, n in counts.items()), default=(0, 0))

    return max(_SEPARATORS, key=agreement)


def with_plain_quotes(file: str, text: str, separator: str, first_line: int = 1) -> str:
    """The text as pyarrow needs it, which would let an open quote swallow the rows below it."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if '"' not in text:
        return text
    end, start = f"{separator}\n", f"(?<![^{separator}\n])"

    def requoted(match: re.Match[str]) -> str:
        is_quoted = re.fullmatch(_QUOTED, match[0])
        return match[0] if is_quoted else '"' + match[0].replace('"', '""') + '"'

    def checked(match: re.Match[str]) -> str:
        if match[1] is None:
            line = text.count("\n", 0, match.start()) + first_line
            raise DataError(
                f"{file}, line {line}: a quote is not closed. A quoted cell must end in a quote, "
                "just before the separator."
            )
        return match[1]

    # Most programs write tabs without quoting, so there a quote does not join lines.
    if separator == "\t" and len({n.count("\t") for n in text.split("\n") if n.strip()}) == 1:
        return re.sub(f'{start}"[^{end}]*', requoted, text)
    # One pass of pyarrow's matcher spares a sound file a Python call for each cell.
    cell = f'(?:{_QUOTED} *| *(?:[^" {end}][^{end}]*)?)'
    whole = pa.array([text.encode()], pa.large_binary())
    if pc.match_substring_regex(whole, f"^{cell}(?:[{end}]{cell})*$")[0].as_py():
        return text
    return re.sub(f'{start} *(?:({_QUOTED}) *(?![^{end}])|")', checked, text)


def read_sheet(text: str, separator: str, width: int, first_line: int = 1) -> Sheet:
    """Short rows are filled up to `width`. If any are longer, one more column joins the rest."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    names, has_quotes = list(map(str, range(width))), '"' in text
    try:
        table = csv.read_csv(
            pa.py_buffer(text.encode()),
            csv.ReadOptions(column_names=names),
            csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, newlines_in_values=has_quotes
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:  # pyarrow reads only rows of one width.
        starts, rows = zip(*rows_in(text, separator, first_line), strict=True)
        columns = [["".join(row[at : at + 1]) for row in rows] for at in range(width)]
        columns.append(["".join(row[width:]) for row in rows])
        is_lone = np.array([len(row) == 1 for row in rows])
        return Sheet(pa.table(columns, [*names, "rest"]), np.array(starts), is_lone)
    lines = np.arange(first_line, first_line + len(table))
    for column in table.columns if has_quotes and len(table) <= text.count("\n", 0, -1) else ():
        lines[1:] += np.cumsum(pc.count_substring(column, "\n").to_numpy()[:-1])
    cells = table.set_column(0, "0", pc.utf8_trim_whitespace(table[0]))
    return Sheet(cells, lines, np.full(len(lines), width == 1))
