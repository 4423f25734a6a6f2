"""Labels in a CSV table: one column of classes, or a column of 0 and 1 per class."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.data.label_inputs import count_objects
from evenfeed.data.labels import Labels
from evenfeed.formats.label_rows import FILE_NAME, MISSING, Row, number_in, to_labels
from evenfeed.formats.tables import Line, read_table, sniff

# Column names, as `_plain` leaves them.
_LABEL = re.compile(r"(label|class|classe|category|target|speaker|spk)(s|id|name)?")
_ITEM = re.compile(r"(file|image|img|audio|wav|utt|utterance)(name|path|file|id)?|path|key")
_ID = re.compile(r"id|name")
_ROW_NUMBER = re.compile(r"index|unnamed0|")
_BOX = re.compile(r"xmin|xcenter|bbox|bboxx")
_GEOMETRY = re.compile(r"(bbox)?([xy](min|max|center)?|w|h|width|height)?")

_TOTAL = re.compile(r"(grand ?)?(totals?|sum):?", re.IGNORECASE)
_TRUTH = {"true": True, "yes": True, "false": False, "no": False} | dict.fromkeys(MISSING, False)


def looks_like_table(text: str) -> bool:
    """For a file whose name does not say. Tabs may also stand between the words of a list."""
    separator, head = sniff(text)
    rows = [cells for cells in head if len(cells) > 1]
    if separator != "\t":
        return 2 * len(rows) > len(head)
    return any(_is_heading(cells[0]) or _is_heading(cells[1]) for cells in rows[:3])


def read(file: Path, text: str, column: str | list[str] | None) -> Labels:
    table = _Table(file, text, [column] if isinstance(column, str) else column or [])
    if isinstance(column, str):
        return table.by_label(table.named(column))
    if column is not None:
        return table.by_multi_hot([table.named(name) for name in column])

    ignored = (_ITEM, _ID, _ROW_NUMBER, *([_GEOMETRY] if table.matching(_BOX) else []))
    not_labels = {table.key, *(at for pattern in ignored for at in table.matching(pattern))}
    others = [at for at in range(len(table.header)) if at not in not_labels]
    known = table.matching(_LABEL)
    if len(others) > 1 and not table.fault_as_multi_hot(others):
        if not known:
            return table.by_multi_hot(others)
    elif len(candidates := known or others) == 1:
        return table.by_label(candidates[0])
    fault = table.fault_as_multi_hot(others)
    raise DataError(
        f"{file}: which column holds the labels? Pass column= with one of {table.names}, or with a "
        f"list of multi-hot ones.{fault and f' Not all are multi-hot: {fault}.'}"
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _is_heading(cell: str) -> bool:
    is_known = any(pattern.fullmatch(_plain(cell)) for pattern in (_LABEL, _ITEM, _ID))
    return is_known and not FILE_NAME.search(cell)


def _truth(word: str) -> bool | None:
    number = number_in(word)
    return bool(number) if number in (0, 1) else _TRUTH.get(word.lower())


def _is_data(first: Line, below: list[Line]) -> bool:
    """Whether a table begins without a header."""
    if any(map(_is_heading, first.cells)):
        return False
    last = first.width - 1
    return (
        any(FILE_NAME.search(cell) for cell in first.cells)
        or number_in(first.cells[last]) is not None
        or any(line.cells[last : last + 1] == [first.cells[last]] for line in below)
    )


class _Table:
    """A header, the rows below it, and the column that names the items, if there is one."""

    def __init__(self, file: Path, text: str, wanted: list[str]) -> None:
        self._file = file
        plain = set(map(_plain, wanted))
        first, *rows = read_table(
            file, text, (lambda cell: _plain(cell) in plain) if wanted else _is_heading
        )
        self.header = first.cells[: first.width]
        if not wanted and _is_data(first, rows):
            if first.width > 2:
                raise self._refuse(first, "is not a header. Add a line that names the columns")
            self.header, rows = ["key", "label"][-first.width :], [first, *rows]
        self.names = ", ".join(map(checks.show, self.header[:40]))

        # Joined files repeat their header.
        rows = [line for line in rows if line.cells[: len(self.header)] != self.header]
        if not rows:
            raise DataError(f"{file} has a header, but no rows. It needs one for each item.")
        of_files = [at for at, cell in enumerate(rows[0].cells) if FILE_NAME.search(cell)]
        keys = (*self.matching(_ITEM), *of_files, *self.matching(_ID))
        labels = [at for at, name in enumerate(self.header) if _plain(name) in plain]
        labels = labels or self.matching(_LABEL)
        self.key = next((at for at in keys if at not in labels and at < len(self.header)), None)
        self._rows = [self._item(line) for line in rows]

    def _item(self, line: Line) -> Line:
        """The row at the header's width. One that is no item would shift the items after it."""
        width, cells = len(self.header), line.cells
        if len(cells) > width and line.width > width:
            raise self._refuse(line, f"has over {width} cell(s). Quote any that has a separator")
        if len(cells) < width:
            if len(cells) == 1 and not FILE_NAME.search(cells[0]):
                raise self._refuse(line, f"has 1 cell, not {width}. Remove or complete it")
            line = Line(line.number, cells + [""] * (width - len(cells)))
        if self.key is not None and (not (key := line.cells[self.key]) or _TOTAL.fullmatch(key)):
            name = checks.show(self.header[self.key])
            raise self._refuse(line, f"names no item under {name}. Remove or complete it")
        return line

    def _refuse(self, line: Line, fault: str) -> DataError:
        return DataError(f"{self._file}, line {line.number}: {checks.show(line.cells)} {fault}.")

    def matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [at for at, name in enumerate(self.header) if pattern.fullmatch(_plain(name))]

    def named(self, column: str) -> int:
        exact = [at for at, name in enumerate(self.header) if name == column]
        found = exact or self.matching(re.compile(re.escape(_plain(column))))
        if len(found) != 1:
            raise DataError(
                f"{self._file} has {'several columns' if found else 'no column'} {column!r}. Its "
                f"columns are {self.names}. Pass one of them as column=."
            )
        return found[0]

    def fault_as_multi_hot(self, columns: list[int]) -> str:
        """The first cell that is not 0 or 1, or nothing."""
        for at in columns:
            if any(_truth(word) is None for word in {cells[at] for _, cells in self._rows}):
                number, cells = next(row for row in self._rows if _truth(row.cells[at]) is None)
                value, name = checks.show(cells[at]), checks.show(self.header[at])
                return f"line {number} has {value} under {name}"
        return ""

    def by_label(self, column: int) -> Labels:
        rows = [Row(number, cells[self.key or 0], [cells[column]]) for number, cells in self._rows]
        if self.key is not None and self.matching(_BOX):  # a row per object
            items: dict[str, Row] = {}
            for row in rows:
                items.setdefault(row.key, Row(row.line, row.key, [])).classes.extend(row.classes)
            rows = list(items.values())
        return to_labels(self._file, rows, has_keys=self.key is not None)

    def by_multi_hot(self, columns: list[int]) -> Labels:
        if fault := self.fault_as_multi_hot(columns):
            raise DataError(f"{self._file}: {fault}. A multi-hot column holds only 0 and 1.")
        classes = tuple(self.header[at] for at in columns)
        name, count = Counter(classes).most_common(1)[0]
        if count > 1:
            raise DataError(f"{self._file} has {count} columns {name!r}. Name each class once.")
        words = [cells[at] for _, cells in self._rows for at in columns]
        truth = {word: _truth(word) for word in set(words)}
        table = np.array([truth[word] for word in words], bool).reshape(-1, len(columns))
        items, labels = np.nonzero(table)
        counted = count_objects(classes, len(table), items, labels)
        if self.key is not None:
            counted = counted.with_keys([cells[self.key] for _, cells in self._rows])
        return Labels(counted)
