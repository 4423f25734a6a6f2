"""Labels in a CSV table: one column of classes, or a column of 0 and 1 per class."""

import re
from collections import Counter
from functools import cache

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import DataError, warn
from evenfeed.core.files import is_file_name
from evenfeed.core.packed import offsets_from
from evenfeed.labels.columns import ID, ITEM, LABEL, OTHER_ID, box_columns, plain, rival_languages
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.files.csv_files import sniff, width_of
from evenfeed.labels.files.grids import read_grid
from evenfeed.labels.files.words import MISSING, count_coded, number_in
from evenfeed.labels.plausibility import check_plausible, warn_of_languages

_TOTAL = re.compile(r"(grand ?)?(totals?|sum):?", re.IGNORECASE)
_TRUTH = {"true": True, "yes": True, "false": False, "no": False} | dict.fromkeys(MISSING, False)


def is_heading(cell: str) -> bool:
    return any(pattern.fullmatch(plain(cell)) for pattern in (LABEL, ITEM, ID))


def looks_like_table(text: str) -> bool:
    """Guess for a file whose name does not say. Tabs prove nothing, since lists use them too."""
    separator, head = sniff(text)
    rows = [row for row in head if len(row) > 1]
    if separator != "\t":
        return 2 * len(rows) > len(head)
    return bool(rows) and any(map(is_heading, rows[0])) and not any(map(is_file_name, rows[0]))


def read(
    file: str, text: str, column: str | list[str] | None, ignore: ClassName | None
) -> CountTable:
    table = _Table(file, text, [column] if isinstance(column, str) else column or [])
    if isinstance(column, str):
        return table.by_label(table.wanted[0], ignore)
    if column is not None:
        return table.by_multi_hot(table.wanted).without(ignore)

    others, known = table.possible_labels(), table.matching(LABEL)
    fault = table.fault_as_multi_hot(others)
    if len(others) > 1 and not fault:
        if not known:
            return table.by_multi_hot(others).without(ignore)
    elif len(candidates := known or others) == 1:
        table.check_languages(candidates[0])
        return table.by_label(candidates[0], ignore, is_guess=not (known and table.has_header))
    raise DataError(
        f"{file}: which column holds the labels? Pass column= with one of {table.names}, or with a "
        f"list of multi-hot ones.{fault and f' Not all are multi-hot: {fault}.'} If those are not "
        "names, add a header."
    )


def _truth(word: str) -> bool | None:
    number = number_in(word.replace(",", "."))
    return bool(number) if number in (0, 1) else _TRUTH.get(word.lower())


class _Table:
    """A header, the rows below it, and the column that names the items, if there is one."""

    def __init__(self, file: str, text: str, wanted: list[str]) -> None:
        self._file = file
        asked = set(map(plain, wanted))
        self._grid, gaps = read_grid(
            file, text, lambda cell: plain(cell) in asked or is_heading(cell)
        )
        first = self._grid.row(0)
        self.header = [cell.strip() for cell in first[: width_of(first)]]
        self.has_header = bool(wanted) or self._has_header()
        if self.has_header:
            self._grid = self._grid.body()
        else:
            self.header = ["file", "label"] if any(map(is_file_name, self.header)) else ["label"]
        if not len(self._grid):
            raise DataError(f"{file} has a header, but no rows. It needs one for each item.")

        self.names = ", ".join(map(checks.show, self.header[:40]))
        self.wanted = self._named(wanted)
        self._words = cache(self._grid.words)
        self._key, self._has_files = self._find_key()
        self._keys = None if self._key is None else self._grid.keys(self._key)
        self._refuse_non_item_rows()
        if gaps and self._key is None:
            warn(
                f"{file}: {len(gaps):,} empty row(s), from line {gaps[0]}, are not "
                "read as items. If they are items without a class, add a column `id`."
            )

    def _has_header(self) -> bool:
        first = self.header
        if any(map(is_file_name, first)):
            if len(first) > 2 or not is_file_name(first[0]):
                raise self._refuse(0, "is not a header. Add a line that names the columns")
            return False
        if len(first) > 1 or is_heading(first[0]):
            return True
        # One column, whose first cell could be a name or a label. pandas names a column 0.
        words, codes = self._grid.words(0)
        below = list(words)[0 if (codes[1:] == 0).any() else 1 :]
        are_numbers = all(number_in(word) is not None for word in below)
        if (number_in(first[0]) is not None) != are_numbers and first[0] not in below:
            return True
        is_header = not are_numbers and first[0] not in below
        if is_header or first[0] == "0":
            warn(
                f"{self._file}: {checks.show(first[0])}, on line {self._grid.lines[0]}, is read as "
                f"{'the header' if is_header else 'a label'}. To be sure, head the column `label`."
            )
        return is_header

    def _named(self, names: list[str]) -> list[int]:
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for at, name in enumerate(self.header):
            exact.setdefault(name, []).append(at)
            loose.setdefault(plain(name), []).append(at)
        found = [exact.get(name) or loose.get(plain(name), []) for name in names]
        for name, columns in zip(names, found, strict=True):
            if len(columns) != 1:
                raise DataError(
                    f"{self._file} has {'several columns' if columns else 'no column'} {name!r}. "
                    f"Its columns are {self.names}. Pass one of them as column=."
                )
        return [columns[0] for columns in found]

    def _find_key(self) -> tuple[int | None, bool]:
        """The column that names the items, and whether it names their files."""
        head = [self._grid.row(at) for at in range(min(len(self._grid), 20))]
        labels = set(self.wanted or self.matching(LABEL))
        of_files = Counter(at for row in head for at, cell in enumerate(row) if is_file_name(cell))
        files = [at for at in range(len(self.header)) if 2 * of_files[at] > len(head)]
        items = [at for at in self.matching(ITEM) if self.fault_as_multi_hot([at])]
        key = next((at for at in (*files, *items, *self.matching(ID)) if at not in labels), None)
        return key, key in (*files, *items)

    def _refuse_non_item_rows(self) -> None:
        """A total or a footnote would shift the items after it, or add one."""
        width = len(self.header)
        for at in self._grid.uneven_rows(width):
            row = self._grid.row(at)
            if len(row) > width and width_of(row) > width:
                raise self._refuse(at, f"has over {width} cell(s). Quote any that has a separator")
            if len(row) == 1 < width and not is_file_name(row[0]):
                raise self._refuse(at, f"has 1 cell, not {width}. Remove or complete it")
        if self._key is not None and (nameless := self._grid.first_empty(self._key)) is not None:
            raise self._refuse(nameless, "names no item. Remove it")
        last = self._grid.row(-1)
        is_note = width_of(last) == 1 and is_file_name(self._grid.row(0)[0])
        is_total = _TOTAL.fullmatch(last[0].strip()) and 0 not in self.matching(LABEL)
        if width > 1 and (is_note or is_total) and not is_file_name(last[0]):
            raise self._refuse(-1, "names no item. Remove it")

    def _refuse(self, row: int, fault: str) -> DataError:
        cells = checks.show(list(self._grid.row(row)))
        return DataError(f"{self._file}, line {self._grid.lines[row]}: {cells} {fault}.")

    def matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [at for at, name in enumerate(self.header) if pattern.fullmatch(plain(name))]

    def possible_labels(self) -> list[int]:
        names = [at for at in self.matching(ITEM) if self.fault_as_multi_hot([at])]
        excluded = {self._key, *names, *self.matching(OTHER_ID), *box_columns(self.header)}
        excluded.update(self.matching(ID))
        return [at for at in range(len(self.header)) if at not in excluded]

    def fault_as_multi_hot(self, columns: list[int]) -> str:
        """Describe the first cell that is not 0 or 1. The text is empty if there is none."""
        for at in columns:
            # A column of names fails in its first row, and is too large to be read whole for that.
            first = self._grid.row(0)[at : at + 1]
            cells = {cell.strip(): int(self._grid.lines[0]) for cell in first}
            if None not in map(_truth, cells):
                cells = self._words(at).first_lines
            for word, line in cells.items():
                if _truth(word) is None:
                    return (
                        f"line {line} has {checks.show(word)} under {checks.show(self.header[at])}"
                    )
        return ""

    def check_languages(self, chosen: int) -> None:
        taken = self.header[chosen]
        for rival in rival_languages(taken, self.header):
            if len(self._words(self.header.index(rival)).first_lines) > 1:
                warn_of_languages(self._file, taken, rival)

    def by_label(self, column: int, ignore: ClassName | None, is_guess: bool = False) -> CountTable:
        keys, items, length = self._keys, None, len(self._grid)
        if box_columns(self.header) and self._key is not None and self._has_files:
            # Each row is an object, so the rows of one file make one item.
            files, items = self._words(self._key)
            keys, length = np.array(list(files), np.dtypes.StringDType()), len(files)
        elif box_columns(self.header):
            warn(
                f"{self._file} has boxes, but no column of files, so each row is an item. To count "
                "by image, name that column `file`."
            )
        cells = count_coded(self._file, self._words(column), items, length, ignore)
        guess = (
            f"The labels were taken from column {column + 1} of {len(self.header)}. Separate the "
            "columns by commas, name them in a header, and pass column=."
        )
        check_plausible(self._file, cells, ignore, guess if is_guess else None)
        return cells._replace(keys=keys)

    def by_multi_hot(self, columns: list[int]) -> CountTable:
        if fault := self.fault_as_multi_hot(columns):
            raise DataError(f"{self._file}: {fault}. A multi-hot column holds only 0 and 1.")
        classes = tuple(self.header[at] for at in columns)
        name, count = Counter(classes).most_common(1)[0]
        if count > 1:
            raise DataError(f"{self._file} has {count} columns {name!r}. Name each class once.")
        marked = np.empty((len(self._grid), len(columns)), bool)
        for label, (words, codes) in enumerate(map(self._words, columns)):
            marked[:, label] = np.array(list(map(_truth, words)), bool)[codes]
        labels = marked.nonzero()[1].astype(np.int32)
        offsets, counts = offsets_from(marked.sum(axis=1)), np.ones(len(labels), np.int64)
        cells = CountTable(classes, offsets, labels, counts, self._keys)
        check_plausible(self._file, cells, None, None)
        return cells
