"""From the words in a file of labels to classes."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from evenfeed.core import checks
from evenfeed.core.errors import DataError, warn
from evenfeed.data.label_inputs import ClassList, ClassName, read_cells
from evenfeed.data.labels import Labels

FILE_NAME = re.compile(r"\w\W?\.[A-Za-z][A-Za-z0-9]{1,4}$")
MISSING = frozenset({"", "-", "#n/a", "n/a", "na", "nan", "none", "null", "<na>"})
"""What stands for an empty cell among numbers. Among names, any of these could be a class."""

_NUMBER = re.compile(r"[-+]?(\d{1,30}|\d{0,30}[.,]\d{1,30})([eE][-+]\d{1,2})?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    key: str
    classes: list[str]


@lru_cache(maxsize=4096)
def number_in(word: str) -> Decimal | None:
    return Decimal(word.replace(",", ".")) if _NUMBER.fullmatch(word) else None


def to_labels(file: Path, rows: Sequence[Row], *, has_keys: bool) -> Labels:
    """An item per row. The classes are numbers if all of them are, and otherwise text."""
    first_line = {word: row.line for row in reversed(rows) for word in row.classes if word}
    if not first_line:
        raise DataError(
            f"{file} has no labels. It must be a table with a label column, or have lines "
            "`path id id ...`."
        )
    stated = [word for word in first_line if word.lower() not in MISSING]
    texts = [word for word in stated if number_in(word) is None]
    name_of: dict[str, ClassName]
    if stated and not texts:
        name_of = _class_numbers(file, {word: first_line[word] for word in stated})
    else:
        names = {word: " ".join(unicodedata.normalize("NFC", word).split()) for word in first_line}
        _warn_of_spellings(file, {names[word]: line for word, line in first_line.items()})
        if texts and 3 * len(texts) <= len(stated):
            warn(
                f"{file}, line {first_line[texts[-1]]}: {checks.show(texts[-1])} is not a number, "
                "unlike most labels, so all are read as text. If it is a mistake, correct it."
            )
        name_of = {**names}
    cells = read_cells([ClassList(map(name_of.get, row.classes)) for row in rows], None)
    return Labels(cells.with_keys([row.key for row in rows]) if has_keys else cells)


def _class_numbers(file: Path, first_line: dict[str, int]) -> dict[str, ClassName]:
    numbers: dict[str, ClassName] = {}
    for word, line in sorted(first_line.items(), key=lambda each: each[1]):
        number = number_in(word)
        if number is None or number < 0 or number != int(number) or _THOUSANDS.fullmatch(word):
            raise DataError(
                f"{file}, line {line}: {checks.show(word)} is not a class. Class numbers are "
                "whole, at least 0, and without separators. For no class, leave the label out."
            )
        numbers[word] = int(number)
    return numbers


def _warn_of_spellings(file: Path, first_line: dict[str, int]) -> None:
    """They are not merged, because "K" and "k" can be two chess pieces."""
    seen: dict[str, str] = {}
    for word in sorted(first_line, key=first_line.__getitem__):
        loosely = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
        if (other := seen.setdefault(loosely, word)) != word:
            warn(
                f"{file}: {checks.show(other)} (line {first_line[other]}) and {checks.show(word)} "
                f"(line {first_line[word]}) are read as two classes. If they are one, spell them "
                "alike, letter case included."
            )
            return
