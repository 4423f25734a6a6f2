"""Labels in a CSV table: one column of classes, or a column of 0 and 1 per class."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.data.label_inputs import count_objects
from evenfeed.data.labels import Labels
from evenfeed.formats.label_rows import FILE_NAME, MISSING, Row, is_number, to_labels

_SEPARATORS = ",;\t|"
_HEAD_LINES = 50
_LABEL_NAME = re.compile(r"(label|class|classe|category|target|speaker|spk)(s|id|name)?")
_KEY_NAME = re.compile(r"(file|image|img|audio|wav|utt|utterance)(name|path|file|id)?|path|key")
_ROW_NAME = re.compile(r"id|name|index|unnamed0|")
_BOX_NAME = re.compile(r"xmin|x1|x0|bbox|bboxx|xcenter")
_GEOMETRY_NAME = re.compile(r"(bbox)?([xy](min|max|center|[0-2])?|w|h|width|height)?")
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}

Line = tuple[int, list[str]]


def looks_like_table(text: str) -> bool:
    """For a file whose name does not say. Tabs may also stand between the words of a list."""
    separator, head = _separator(text)
    rows = [cells for cells in head if len(cells) > 1]
    if separator != "\t":
        return 2 * len(rows) > len(head)
    return any(_is_known(cell) for cells in rows for cell in cells[:-1] if cell)


def read(file: Path, text: str, column: str | None) -> Labels:
    table = _Table(file, _parse(file, text), column)
    key = table.key_column()
    if column is not None:
        return table.by_label(table.named(column), key)
    not_labels = {key, *table.matching(_KEY_NAME), *table.matching(_ROW_NAME)}
    if table.matching(_BOX_NAME):
        not_labels.update(table.matching(_GEOMETRY_NAME))
    others = [at for at in range(len(table.header)) if at not in not_labels]
    known = table.matching(_LABEL_NAME)
    if len(others) > 1 and all(map(table.is_binary, others)):
        if not known:
            return table.by_multi_hot(others, key)
    elif len(candidates := known or others) == 1:
        return table.by_label(candidates[0], key)
    raise table.unclear_columns(others)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _is_known(name: str) -> bool:
    plain = _plain(name)
    return any(each.fullmatch(plain) for each in (_LABEL_NAME, _KEY_NAME, _ROW_NAME)) and bool(
        plain
    )


def _separator(text: str) -> tuple[str, list[list[str]]]:
    """The separator that gives the most lines one width, and the first lines, split by it."""
    lines = [line[:10_000] for line in text.split("\n", _HEAD_LINES)[:_HEAD_LINES] if line.strip()]
    heads = {
        each: [next(csv.reader([line], delimiter=each)) for line in lines] for each in _SEPARATORS
    }

    def agreement(separator: str) -> tuple[int, int]:
        widths = Counter(len(cells) for cells in heads[separator] if len(cells) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    best = max(_SEPARATORS, key=agreement)
    return best, heads[best]


def _parse(file: Path, text: str) -> list[Line]:
    """The rows that have text, each with its line number. Blank lines count only in one column."""
    reader = csv.reader(io.StringIO(text), delimiter=_separator(text)[0], skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise DataError(f"{file}, line {reader.line_num}: {error}. Check its quotes.") from error
    return [(line, cells) for line, cells in rows if any(cells) or cells == [""]]


def _width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


class _Table:
    """A header, and the rows below it, all of its width."""

    def __init__(self, file: Path, lines: list[Line], column: str | None) -> None:
        self._file = file
        filled = [(line, cells) for line, cells in lines if any(cells)]
        if not filled:
            raise DataError(f"{file} is empty. It needs a header, and a row for each item.")
        line, first = _first_row(filled[:_HEAD_LINES], column)
        self.header = first[: _width(first)]
        if column is None and _is_data(self.header, [cells for at, cells in filled if at > line]):
            if len(self.header) > 2:
                raise DataError(
                    f"{file}, line {line}: expected a header, got {checks.show(self.header)}. "
                    "Add a line that names the columns."
                )
            self.header, line = ["key", "label"][-len(self.header) :], line - 1
        width = len(self.header)
        self._rows = [
            (at, cells + [""] * (width - len(cells)))
            for at, cells in (lines if width == 1 else filled)
            if at > line and cells[:width] != self.header
        ]
        for at, cells in self._rows:
            if any(cells[width:]) or any("\n" in cell and len(cell) > 1000 for cell in cells):
                raise DataError(
                    f"{file}, line {at}: the row does not fit the header's {width} column(s). Put "
                    "a cell that holds the separator in quotes, and close every quote."
                )
        if not self._rows:
            raise DataError(f"{file} has a header, but no rows. It needs one for each item.")

    def matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [at for at, name in enumerate(self.header) if pattern.fullmatch(_plain(name))]

    def named(self, column: str) -> int:
        exact = [at for at, name in enumerate(self.header) if name == column]
        found = exact or self.matching(re.compile(re.escape(_plain(column))))
        if len(found) != 1:
            raise DataError(
                f"{self._file} has {'several columns' if found else 'no column'} {column!r}. Its "
                f"columns are {self._names()}. Pass one of them as column=."
            )
        return found[0]

    def key_column(self) -> int | None:
        """The column that names the items: by its own name, or by holding file names."""
        first = self._rows[0][1]
        of_files = [at for at in range(len(self.header)) if FILE_NAME.search(first[at])]
        weak = [at for at in self.matching(_ROW_NAME) if _plain(self.header[at]) in ("id", "name")]
        labels = self.matching(_LABEL_NAME)
        return next(
            (at for at in (*self.matching(_KEY_NAME), *of_files, *weak) if at not in labels), None
        )

    def is_binary(self, column: int) -> bool:
        return all(_truth(word) is not None for word in {cells[column] for _, cells in self._rows})

    def by_label(self, column: int, key: int | None) -> Labels:
        rows = [Row(at, cells[key or 0], [cells[column]]) for at, cells in self._rows]
        if key is not None and self.matching(_BOX_NAME):  # a row per object
            items: dict[str, Row] = {}
            for row in rows:
                items.setdefault(row.key, Row(row.line, row.key, [])).classes.extend(row.classes)
            rows = list(items.values())
        return to_labels(self._file, rows, has_keys=key not in (None, column))

    def by_multi_hot(self, columns: list[int], key: int | None) -> Labels:
        classes = tuple(self.header[at] for at in columns)
        for name, count in Counter(classes).items():
            if count > 1:
                raise DataError(f"{self._file} has {count} columns {name!r}. Name each class once.")
        truth = {
            word: _truth(word) for word in {cells[at] for _, cells in self._rows for at in columns}
        }
        table = np.array([[truth[cells[at]] for at in columns] for _, cells in self._rows], bool)
        items, labels = np.nonzero(table)
        counted = count_objects(classes, len(table), items, labels)
        if key is not None:
            counted = counted.with_keys([cells[key] for _, cells in self._rows])
        return Labels(counted)

    def unclear_columns(self, others: list[int]) -> DataError:
        odd = [at for at in others if not self.is_binary(at)]
        detail = " To have them read as multi-hot, rename the one that is named like a label."
        detail = detail if len(others) > 1 else ""
        if odd:
            line, cells = next(row for row in self._rows if _truth(row[1][odd[0]]) is None)
            detail = (
                f" It is not multi-hot either: line {line} has {checks.show(cells[odd[0]])} under "
                f"{checks.show(self.header[odd[0]])}."
            )
        return DataError(
            f"{self._file}: which column holds the labels? Pass column=, one of "
            f"{self._names()}.{detail}"
        )

    def _names(self) -> str:
        return ", ".join(map(checks.show, self.header[:40]))


def _truth(word: str) -> bool | None:
    word = re.sub(r"[.,]0+$", "", word.lower())
    return False if word in MISSING else _TRUTH.get(word)


def _first_row(head: list[Line], column: str | None) -> Line:
    """The first row below any title: as wide as the data, and with a known name if any has one."""
    usual = Counter(_width(cells) for _, cells in head).most_common(1)[0][0]
    wide = [(line, cells) for line, cells in head if _width(cells) >= usual]
    for line, cells in wide[:5]:
        if any(FILE_NAME.search(cell) for cell in cells):
            break
        if any(_plain(cell) == _plain(column) if column else _is_known(cell) for cell in cells):
            return line, cells
    return wide[0]


def _is_data(first: list[str], below: list[list[str]]) -> bool:
    """Whether a table begins without a header."""
    if any(FILE_NAME.search(cell) for cell in first):
        return True
    if any(map(_is_known, first)):
        return False
    return is_number(first[-1]) or any(first[-1] in cells[len(first) - 1 :] for cells in below)
