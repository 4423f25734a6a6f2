"""The cells of a CSV file as people save it: with any usual separator, and with uneven rows."""

import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError

_SEPARATORS = ",;\t|"
_HEAD = re.compile(r"(\s*.*){,100}")
_HEAD_ROWS = 50
_QUOTED = '"[^"]*(?:""[^"]*)*"'
_BLOCK_BYTES, _MAX_BLOCK_BYTES = 2**22, 2**30


class Sheet(NamedTuple):
    """Rows of text. Of `cells`, a pyarrow table, only the first column is stripped."""

    cells: Any
    lines: NDArray[np.int64]
    """The line on which each row begins."""
    widths: NDArray[np.int64]
    """How many cells each was written with."""

    def row(self, at: int) -> list[str]:
        return [column[at].as_py().strip() for column in self.cells.columns][: self.widths[at]]

    def rows(self) -> list[list[str]]:
        rows = zip(*(column.to_pylist() for column in self.cells.columns), strict=True)
        return [[*map(str.strip, row[:n])] for row, n in zip(rows, self.widths, strict=True)]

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
        """Dropping only rows at the start copies nothing."""
        if (rows == np.arange(len(rows))).all():
            return Sheet(*(field[len(rows) :] for field in self))
        kept = np.ones(len(self.lines), bool)
        kept[rows] = False
        return Sheet(self.cells.filter(kept), self.lines[kept], self.widths[kept])


def width_of(row: list[str]) -> int:
    """The number of cells, without the empty ones that spreadsheets add at the end."""
    return max((at + 1 for at, cell in enumerate(row) if cell), default=0)


def separator_of(text: str) -> str:
    """The one that gives the most of the first rows one width."""

    def agreement(separator: str) -> tuple[float, int]:
        widths = _first_widths(text, separator)
        counts = Counter(width for width in widths if width > 1)
        return max(((n / len(widths), width) for width, n in counts.items()), default=(0, 0))

    return max(_SEPARATORS, key=agreement)


def _head(text: str) -> str:
    return next(_HEAD.finditer(text))[0] + "\n"


def _first_widths(text: str, separator: str) -> list[int]:
    """Those of the first rows that have text."""
    head = re.sub(rf"(?m)^[\s{separator}]*\n", "", _head(text))
    if separator not in head:
        return [1]
    table, uneven = _read(head.encode(), separator, 1, may_be_uneven=True)
    width_at = {row.number - 1: row.actual_columns for row in uneven}
    return [width_at.get(at, 1) for at in range(len(table) + len(uneven))[:_HEAD_ROWS]]


def first_rows(text: str, separator: str) -> dict[int, list[str]]:
    """The first rows that have text, by their lines."""
    sheet = read_sheet(_head(text), separator, max(_first_widths(text, separator)))
    rows = zip(sheet.lines.tolist(), sheet.rows(), strict=True)
    return dict([(line, row) for line, row in rows if any(row)][:_HEAD_ROWS])


def with_plain_quotes(file: str, text: str, separator: str) -> str:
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
            line = text.count("\n", 0, match.start()) + 1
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

    data = text.encode()
    try:
        table, uneven = _read(data, separator, width)
    except pa.ArrowInvalid:
        table, uneven = _read(data, separator, width, may_be_uneven=True)
    widths = np.broadcast_to(width, len(table))
    if uneven:
        table, widths = _with_uneven_rows(table, uneven, separator)
    lines = np.arange(first_line, first_line + len(table))
    if b'"' in data and len(table) < data.count(b"\n") + (not data.endswith(b"\n")):
        for column in table.columns:
            lines[1:] += np.cumsum(pc.count_substring(column, "\n").to_numpy()[:-1])
    return Sheet(table.set_column(0, "0", pc.utf8_trim_whitespace(table[0])), lines, widths)


def _with_uneven_rows(table: Any, uneven: list[Any], separator: str) -> tuple[Any, NDArray[Any]]:
    """pyarrow reads rows of one width, so the others are read by their widths and put back."""
    import pyarrow as pa
    import pyarrow.compute as pc

    by_width, parts, width = defaultdict(list), [table], table.num_columns
    for row in uneven:
        by_width[row.actual_columns].append(row)
    for own, rows in by_width.items():
        data = "".join(f"{row.text}\n" for row in rows).encode()
        columns = _read(data, separator, own, may_be_uneven=True)[0].columns
        if own > width:
            nothing = pa.scalar("", pa.large_string())
            columns[width:] = [pc.binary_join_element_wise(*columns[width:], nothing)]
        parts.append(pa.table(columns, list(map(str, range(len(columns))))))
    places = [row.number - 1 for rows in by_width.values() for row in rows]
    order = np.argsort(np.r_[np.delete(np.arange(len(table) + len(places)), places), places])
    table = pa.concat_tables(parts, promote_options="default").take(order)
    widths = np.repeat([width, *by_width], list(map(len, parts)))[order]
    return pa.table([each.fill_null("") for each in table.columns], table.column_names), widths


def _read(
    data: bytes, separator: str, width: int, *, may_be_uneven: bool = False
) -> tuple[Any, list[Any]]:
    """The rows of that width, and the others. Only a single thread knows those rows' numbers."""
    import pyarrow as pa
    from pyarrow import csv

    names, uneven = list(map(str, range(width))), []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    block = min(len(data) + 1, _MAX_BLOCK_BYTES) if may_be_uneven else _BLOCK_BYTES
    has_threads = len(data) > block and not may_be_uneven
    kind = pa.large_string() if may_be_uneven else pa.string()
    table = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=names, block_size=block, use_threads=has_threads),
        csv.ParseOptions(
            delimiter=separator,
            ignore_empty_lines=False,
            newlines_in_values=b'"' in data,
            invalid_row_handler=set_aside if may_be_uneven else None,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, kind), check_utf8=False),
    )
    return table, uneven
