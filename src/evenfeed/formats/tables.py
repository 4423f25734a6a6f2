"""CSV files as people save them: any usual separator, blank rows, and a title above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from evenfeed.core.errors import DataError, warn

_SEPARATORS = ",;\t|"
_HEAD_LINES = 50


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Without the empty cells that spreadsheets add at the end."""
        return max((at + 1 for at, cell in enumerate(self.cells) if cell), default=0)


def sniff(text: str) -> tuple[str, list[list[str]]]:
    """The separator that gives the most lines one width, and the first lines, split by it.

    `csv.Sniffer` fails on a title line, and may take a letter for the separator.
    """
    lines = [line[:10_000] for line in text.split("\n", _HEAD_LINES)[:_HEAD_LINES] if line.strip()]
    heads = {
        each: [next(csv.reader([line], delimiter=each)) for line in lines] for each in _SEPARATORS
    }

    def agreement(separator: str) -> tuple[int, int]:
        widths = Counter(len(cells) for cells in heads[separator] if len(cells) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    best = max(_SEPARATORS, key=agreement)
    return best, heads[best]


def read_table(file: Path, text: str, is_heading: Callable[[str], bool]) -> list[Line]:
    """The rows below any title, from the header on. Blank rows are left out.

    `is_heading` knows some column names, which tell the header from a title that is as wide.
    """
    text = re.sub(r"(?m)^[^\S\n]+$", "", text)
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=sniff(text)[0], skipinitialspace=True)
    lines, start = [], 1
    try:
        for cells in reader:
            if reader.line_num > start and cells[-1].endswith("\n\n"):
                raise csv.Error("a quote is never closed")
            lines.append(Line(start, [cell.strip() for cell in cells]))
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{file}, line {start}: {error}. Check that line's quotes.") from error
    filled = [line for line in lines if any(line.cells)]
    if not filled:
        raise DataError(f"{file} is empty. It needs a header, and a row for each item.")

    head = filled[:_HEAD_LINES]
    usual = Counter(line.width for line in head).most_common(1)[0][0]
    wide = [line for line in head if line.width >= usual]
    first = next((line for line in wide[:5] if any(map(is_heading, line.cells))), wide[0])
    if first.width > 1:
        return [line for line in filled if line.number >= first.number]

    # In a single column, only quotes tell an empty cell from a blank line.
    lines = [line for line in lines if line.number >= first.number]
    if blank := [line for line in lines if not line.cells and line.number < filled[-1].number]:
        warn(
            f"{file}: {len(blank):,} blank line(s), from line {blank[0].number}, are not read as "
            'items. For an item without a class, write "" on its line.'
        )
    return [line for line in lines if line.cells]
