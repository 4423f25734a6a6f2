"""CSV files as people save them: any usual separator, blank rows, and a title above the header."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evenfeed.core.errors import DataError
from evenfeed.core.files import is_file_name

_SEPARATORS = ",;\t|"
_HEAD_ROWS = 50
_HEAD_CHARACTERS = 100_000
_NUMBER = re.compile(r"[-+\u2212]?[\d.,]+([eE][-+]?\d+)?")
RETINANET_HEADER = ("path", "x1", "y1", "x2", "y2", "class")

Row = tuple[str, ...]


class Sheet(NamedTuple):
    """The rows that have text, from the first below any title. Their cells are not stripped."""

    rows: list[Row]
    lines: list[int]
    gaps: list[int]
    """The lines among them that have the shape of a row, but no text."""


def width_of(row: Row) -> int:
    """The number of cells, without the empty ones that spreadsheets add at the end."""
    return max((at + 1 for at, cell in enumerate(row) if cell.strip()), default=0)


def is_retinanet_row(row: Sequence[str]) -> bool:
    """keras-retinanet's tables have no header. A row without a box is a background image."""
    cells = [cell.strip() for cell in row]
    if len(cells) < 6 or any(cells[6:]) or not is_file_name(cells[0]):
        return False
    return not any(cells[1:]) or all(map(_NUMBER.fullmatch, cells[1:5]))


def sniff(text: str) -> tuple[str, list[list[str]]]:
    """The separator that gives the most rows one width, and the first rows, split by it.

    `csv.Sniffer` fails on a title line, and may take a letter for the separator.
    """

    def head(separator: str) -> list[list[str]]:
        rows = csv.reader(io.StringIO(text[:_HEAD_CHARACTERS]), delimiter=separator)
        return list(itertools.islice((row for row in rows if "".join(row).strip()), _HEAD_ROWS))

    def agreement(separator: str) -> tuple[float, int]:
        rows = head(separator)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count / len(rows), width) for width, count in widths.items()), default=(0, 0))

    best = max(_SEPARATORS, key=agreement)
    return best, head(best)


def read_sheet(file: str, text: str, is_heading: Callable[[str], bool]) -> Sheet:
    """`is_heading` knows some column names, which tell the header from a title that is as wide."""
    rows, lines = _parse(file, text)
    filled = [at for at, row in enumerate(rows) if "".join(row).strip()]
    if not filled:
        raise DataError(f"{file} is empty. It needs a header, and a row for each item.")

    # A title is a row that cannot be data: a narrow one without a file name.
    usual = Counter(width_of(rows[at]) for at in filled[:_HEAD_ROWS]).most_common(1)[0][0]
    has_files = {at: any(map(is_file_name, rows[at])) for at in filled[:_HEAD_ROWS]}
    first, *later = (at for at, has in has_files.items() if has or width_of(rows[at]) >= usual)
    if later and not (has_files[first] or has_files[later[0]] or any(map(is_heading, rows[first]))):
        headings = sum(map(is_heading, rows[later[0]]))
        # A title is often followed by a blank line.
        if headings > 1 or (headings and later[0] > first + 1):
            first = later[0]
        elif headings:
            raise DataError(
                f"{file}: the header may be line {lines[first]} or line {lines[later[0]]}. If the "
                "first is a title, remove it. Otherwise name its column of labels `label`."
            )

    is_narrow = width_of(rows[first]) == len(rows[first]) == 1
    blank = sorted(set(range(first, filled[-1])).difference(filled))
    gaps = [lines[at] for at in blank if is_narrow or len(rows[at]) > 1]
    kept = [at for at in filled if at >= first]
    return Sheet([rows[at] for at in kept], [lines[at] for at in kept], gaps)


def _parse(file: str, text: str) -> tuple[list[Row], list[int]]:
    """Every row, and the line on which it begins."""
    separator = sniff(text)[0]
    physical = text.split("\n")
    # Most programs write tabs without quoting, so there a quote does not join lines.
    if separator == "\t" and len({line.count("\t") for line in physical if line.strip()}) == 1:
        rows = [tuple(map(_unquoted, line.split("\t"))) for line in physical]
        return rows, list(range(1, len(rows) + 1))

    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, lines = [], [1]
    try:
        for row in reader:
            rows.append(tuple(row))
            lines.append(reader.line_num + 1)
    except csv.Error as error:
        raise DataError(
            f"{file}, line {lines[-1]}: {error}. A quoted cell must end in a quote, just before "
            "the separator, and be shorter than 131,072 characters."
        ) from error
    return rows, lines


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
