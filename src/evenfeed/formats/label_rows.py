"""From the words in a file of labels to classes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evenfeed.core import checks
from evenfeed.core.errors import DataError, warn
from evenfeed.data.ids import as_int64
from evenfeed.data.label_inputs import ClassList, ClassName, read_cells
from evenfeed.data.labels import Labels

FILE_NAME = re.compile(r"\w\W?\.[A-Za-z][A-Za-z0-9]{1,4}$")
MISSING = frozenset({"", "-", "#n/a", "n/a", "na", "nan", "none", "null", "<na>"})
"""What stands for an empty cell among numbers. Among names, any of these could be a class."""

_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


class Row(NamedTuple):
    line: int
    key: str
    classes: list[str]


def is_number(word: str) -> bool:
    return bool(_NUMBER.fullmatch(word))


def to_labels(file: Path, rows: Sequence[Row], *, has_keys: bool) -> Labels:
    """An item per row. The classes are numbers if all of them are, and otherwise text."""
    first_line = {word: row.line for row in reversed(rows) for word in row.classes if word}
    if not first_line:
        raise DataError(
            f"{file} has no labels. It must be a table with a label column, or have lines "
            "`path id id ...`."
        )
    stated = [word for word in first_line if word.lower() not in MISSING]
    name_of: dict[str, ClassName]
    if stated and all(map(is_number, stated)):
        name_of = {word: _class_number(file, first_line[word], word) for word in stated}
    else:
        name_of = {word: word for word in first_line}
        _warn_of_spellings(file, first_line)
    entries = [ClassList(map(name_of.get, row.classes)) for row in rows]
    cells = read_cells(entries, None)
    return Labels(cells.with_keys([row.key for row in rows]) if has_keys else cells)


def _class_number(file: Path, line: int, word: str) -> int:
    number = as_int64(re.sub(r",0{1,2}$", "", word))
    if number is None or number < 0:
        raise DataError(
            f"{file}, line {line}: {checks.show(word)} is not a class. Class numbers are whole and "
            "at least 0. For an item without a class, leave the label out."
        )
    return number


def _warn_of_spellings(file: Path, first_line: dict[str, int]) -> None:
    """They are not merged, because "K" and "k" can be two chess pieces."""
    seen: dict[str, str] = {}
    for word in sorted(first_line, key=first_line.__getitem__):
        if (other := seen.setdefault(word.casefold(), word)) != word:
            warn(
                f"{file}: {checks.show(other)} (line {first_line[other]}) and {checks.show(word)} "
                f"(line {first_line[word]}) differ only in letter case, and are read as two "
                "classes. If they are one, spell them alike."
            )
            return
