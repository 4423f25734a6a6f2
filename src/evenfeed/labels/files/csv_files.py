"""CSV files as people save them: with any usual separator, uneven rows, titles and totals."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.core.files import is_file_name
from evenfeed.labels.arrow_column import LazyModule, listed, pa, pc
from evenfeed.labels.columns import KNOWN, find_box, is_heading, is_label_name, is_named, plain
from evenfeed.labels.table import Table
from evenfeed.labels.words import number_of

csv = LazyModule("pyarrow.csv")

MAX_TITLE_ROWS = 10
_RETINANET = ["path", "x1", "y1", "x2", "y2", "class"]
_TOTAL = re.compile(r"(grand ?)?(totals?|sum):?", re.IGNORECASE)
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


def looks_like_table(text: str) -> bool:
    """Guess for a file whose name does not say. Tabs prove nothing, since lists use them too."""
    if not re.search("[,;|\t]", text[:100_000]):
        return False
    separator = separator_of(text)
    head = first_rows(text, separator).values()
    rows = [row for row in head if len(row) > 1]
    if separator != "\t":
        return 2 * len(rows) > len(head)
    return bool(rows) and any(map(is_heading, rows[0])) and not any(map(is_file_name, rows[0]))


def is_box_header(row: list[str]) -> bool:
    """A single cell `box` may also be a class."""
    box = find_box(row)
    return box is not None and (len(box.columns) > 1 or any(map(is_heading, row)))


def is_retinanet_row(row: list[str]) -> bool:
    """keras-retinanet's tables have no header. A row without a box is a background image."""
    if len(row) < 6 or any(row[6:]) or not is_file_name(row[0]):
        return False
    return not any(row[1:]) or all(map(_is_number, row[1:5]))


class CsvTable(Table):
    """`pieces` are the file's text. `wanted` names columns that it should have."""

    is_text = True

    def __init__(
        self, file: str, pieces: Iterable[str], wanted: str | list[str] | None = None
    ) -> None:
        text, asked = next(pieces := iter(pieces), ""), set(map(plain, listed(wanted)))
        self.file, separator = file, separator_of(text)
        texts = _sound_pieces(file, chain([text], pieces), separator)
        head = first_rows(text := next(texts)[1], separator)
        start = _first_line(file, head, asked)
        below = [row for line, row in head.items() if line >= start][:MAX_TITLE_ROWS]
        first = below[0][: width_of(below[0])]
        is_retinanet = is_file_name(first[0]) and any(map(is_retinanet_row, below))
        min_width = 6 if is_retinanet else 2 if is_file_name(first[0]) else 1
        width = max(Counter(map(len, below)).most_common(1)[0][0], len(first), min_width)
        unused = _unused_columns(first, below, asked)
        sheets, gaps = list[Sheet](), list[int]()
        for line, piece in chain([(start, text.split("\n", start - 1)[-1])], texts):
            sheet = read_sheet(piece, separator, width, line)
            blank, is_lone = sheet.rows_equal_to([]), len(below[0]) == 1
            lines = piece.split("\n") if len(blank) else []
            # pandas and Python write the empty cell of a lone column as "", to show that it is one.
            blank = blank[[not is_lone or lines[n - line] != '""' for n in sheet.lines[blank]]]
            # Among several columns, only a line with separators has the shape of a row.
            gaps += [n for n in sheet.lines[blank] if is_lone or separator in lines[n - line]]
            self._sheet = sheet.without(blank)
            if not sheets:
                made_up = _RETINANET if is_retinanet else None if wanted else self._made_up(first)
                self.has_header, names = made_up is None, made_up or first
            if self.has_header and len(first) > 1:  # Concatenated files repeat their header.
                self._sheet = self._sheet.without(self._sheet.rows_equal_to(first))
            elif self.has_header and not sheets:
                self._sheet = self._sheet.without(np.arange(1))
            sheets.append(self._narrowed(len(names), unused))
        parts, *others = zip(*sheets, strict=True)
        self._sheet = Sheet(pa.concat_tables(parts), *map(np.concat, others))
        if not len(self._sheet.lines):
            raise DataError(f"{file} has a header, but no rows. It needs one for each item.")
        self._gaps = [line for line in gaps if line < self._sheet.lines[-1]]
        super().__init__([(name,) for name in names], lambda at, n: self._sheet.cells[at][:n])

    def _narrowed(self, width: int, unused: list[int]) -> Sheet:
        """The sheet with so many columns. Any beyond them must be empty."""
        cells = self._sheet.cells
        for column in range(width, cells.num_columns):
            for row in np.delete(np.arange(len(cells)), self._sheet.rows_with(column, ""))[:1]:
                remedy = "Quote any that has a separator, such as a decimal comma"
                raise self._refusal_of(row, f"has over {width} cell(s). {remedy}")
        kept = [pa.nulls(len(cells)) if at in unused else cells[at] for at in range(width)]
        return self._sheet._replace(cells=pa.table(kept, cells.column_names[:width]))

    def release(self) -> None:
        self._sheet = self._sheet._replace(cells=None)
        super().release()
        pa.default_memory_pool().release_unused()

    def _made_up(self, first: list[str]) -> list[str] | None:
        """The columns' names, if the first row is an item."""
        two_rows = {*first, *self._sheet.row(min(1, len(self._sheet.lines) - 1))}
        if any(map(is_file_name, first)) or (len(first) > 1 and two_rows <= {"0", "1"}):
            if len(first) > 2 or not is_file_name(first[0]):
                raise self._refusal_of(0, "is not a header. Add a line that names the columns")
            return ["file", "label"]
        if len(first) > 1 or is_heading(first[0]):
            return None
        # One column, whose first cell could be a name or a label. pandas names a column 0.
        below = self._sheet.cells.column(0)[1:].unique().to_pylist()
        are_numbers = all(map(_is_number, below))
        if _is_number(first[0]) != are_numbers and first[0] not in below:
            return None
        if first[0] == "0" or not (are_numbers or first[0] in below):
            raise self._refusal_of(
                0,
                f"may be the header or a label. If it is the header, pass column={first[0]!r}. "
                "Otherwise add a first line `label`",
            )
        return ["label"]

    def values(self, column: int) -> Iterator[str | None]:
        return ((cell or "").strip() or None for cell in super().values(column))

    def place(self, row: int) -> str:
        return f"line {self._sheet.lines[row]}"

    def check_rows(self, key: int | None) -> None:
        """A total or a footnote would shift the items after it, or add one."""
        width, first, last = len(self.paths), self._sheet.row(0), self._sheet.row(-1)
        may_be_boxes = not self.has_header and width == len(_RETINANET)
        if may_be_boxes and _is_number(next(filter(None, self.values(5)), "")):
            raise self._refusal_of(0, "is not a header. Add a line that names the columns")
        lone = np.flatnonzero(self._sheet.is_lone & (width > 1))
        cells = self.column(0).take(lone).to_pylist() if len(lone) else []
        for at, cell in zip(lone.tolist(), cells, strict=True):
            if not is_file_name(cell):
                raise self._refusal_of(at, f"has 1 cell, not {width}. Remove or complete it")
        for at in self._sheet.rows_with(key, "") if key is not None else ():
            raise self._refusal_of(at, "names no item. Remove it")
        is_note = width_of(last) == 1 and is_file_name(first[0])
        is_total = _TOTAL.fullmatch(last[0]) and not is_label_name(self.paths[0][0])
        if width > 1 and (is_note or is_total) and not is_file_name(last[0]):
            raise self._refusal_of(-1, "names no item. Remove it")
        # On Windows, Python's csv module can leave an empty line after every row.
        lines = self._sheet.lines
        if self._gaps and key is None and not (len(lines) > 2 and (np.diff(lines) == 2).all()):
            raise DataError(
                f"{self.file} has {len(self._gaps):,} empty row(s), from line {self._gaps[0]}. If "
                "they are items without a class, add a column `id`. Otherwise remove them."
            )

    def _refusal_of(self, row: int, fault: str) -> DataError:
        return DataError(
            f"{self.file}, {self.place(row)}: {checks.show(self._sheet.row(row))} {fault}."
        )


def _unused_columns(header: list[str], rows: list[list[str]], asked: set[str]) -> list[int]:
    """A table of boxes may have millions of rows, and many columns that mean nothing here."""
    if not (is_box_header(header) and (asked or any(map(is_label_name, header)))):
        return []
    with_files = {at for row in rows for at, cell in enumerate(row) if is_file_name(cell)}
    named = {at for at, name in enumerate(header) if is_named(name, KNOWN) or plain(name) in asked}
    return sorted({*range(1, len(header))} - with_files - named)


def _sound_pieces(file: str, pieces: Iterator[str], separator: str) -> Iterator[tuple[int, str]]:
    """Each piece's first line, and its text with plain quotes."""
    line = 1
    for piece in pieces:
        try:
            piece = with_plain_quotes(file, piece, separator, line)
        except DataError:  # The piece may end within a quoted cell.
            piece = with_plain_quotes(file, piece + "".join(pieces), separator, line)
        yield line, piece
        line += piece.count("\n")


def _first_line(file: str, head: dict[int, list[str]], asked: set[str]) -> int:
    """That of the first row below any title, which is a narrow row without a file name."""
    if not head:
        raise DataError(f"{file} is empty. It needs a header, and a row for each item.")

    def headings(line: int) -> int:
        return sum(plain(cell) in asked or is_heading(cell) for cell in head[line])

    usual = Counter(map(width_of, head.values())).most_common(1)[0][0]
    with_files = {line for line, row in head.items() if any(map(is_file_name, row))}
    first, *later = (n for n, row in head.items() if n in with_files or width_of(row) >= usual)
    if not later or first in with_files or headings(first) or is_box_header(head[first]):
        return first
    for line in later[:MAX_TITLE_ROWS]:
        if line not in with_files and is_box_header(head[line]):
            return line
    if later[0] in with_files or not headings(later[0]):
        return first
    # A title is often followed by a blank line.
    if headings(later[0]) > 1 or later[0] > first + 1:
        return later[0]
    raise DataError(
        f"{file}: the header may be line {first} or line {later[0]}. If the first is a title, "
        "remove it. Otherwise name its column of labels `label`."
    )


def _is_number(cell: str) -> bool:
    return math.isfinite(number_of(cell))
