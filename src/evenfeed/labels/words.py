"""What the text in a table's cell says: classes, a number, a flag, or nothing."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.core.files import is_file_name
from evenfeed.core.packed import offsets_from, rows_of_runs
from evenfeed.labels.counts import ClassName, Occurrences
from evenfeed.labels.encoding import ClassList, Coded, Places, factorise, from_entries, is_missing
from evenfeed.labels.plausibility import (
    USE_BINS,
    may_be_multi_hot,
    refuse_lists_of_names,
    spelled_alike,
)

MISSING = frozenset({"", "-", "#n/a", "n/a", "na", "nan", "none", "null", "<na>", "[]"})
"""What stands for an empty cell among numbers. Among names, any of these could be a class."""

_TRUTH = {"true": True, "yes": True, "false": False, "no": False} | dict.fromkeys(MISSING, False)
_NOT_DIGITS = re.compile(r"[\s'\u2019]")
_NUMBER = re.compile(r"[-+]?(\d{1,30}|\d{0,30}\.\d{1,30})([eE][-+]\d{1,2})?")
_SEVERAL_NUMBERS = re.compile(r"\d{1,30}((, |[ ;|]) *\d{1,30})+|\[\d{1,30}([, ]+\d{1,30})*\]")
_YOLO_ROW = re.compile(r"\d+(\s+-?\d[\d.eE+-]*){4,}")
_UNCLEAR_NUMBER = re.compile(r"\d+(,\d+)+|[1-9]\d{0,2}\.\d{3}")
_FLAG_ROW = re.compile(r"\[(([01]\.0?|True|False)[,\s]*){2,}\]")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_QUOTED_LIST = re.compile(rf"\[(({_QUOTED.pattern})[,\s]*)+\]")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


def number_of(cell: Any) -> float:
    """NaN for anything else. A comma is a decimal mark, and of two kinds of mark the last is."""
    try:
        return float(cell)
    except (TypeError, OverflowError):
        return math.nan
    except ValueError:
        cell = str(cell)
        grouping = "," if cell.rfind(".") > cell.rfind(",") else "."
        cell = _NOT_DIGITS.sub("", cell).replace("\u2212", "-")
    try:
        return float((cell.replace(grouping, "") if "," in cell else cell).replace(",", "."))
    except ValueError:
        return math.nan


def truth_of(cell: str) -> bool | None:
    """None unless it says 0 or 1, in any spelling. An empty cell says 0."""
    number = number_of(cell)
    return bool(number) if number in (0, 1) else _TRUTH.get(cell.lower())


def is_set(cell: str) -> bool:
    """For a flag such as Open Images' `IsGroupOf`, which is -1 where it is unknown."""
    return bool(truth_of(cell)) or number_of(cell) > 0


def is_denial(confidence: str) -> bool:
    """Open Images gives the confidence 0 to a class that was verified to be absent."""
    return number_of(confidence) == 0


def text_of(value: object) -> str:
    return "" if is_missing(value) else str(value).strip()


def as_words(values: Coded) -> Coded:
    """A column as stripped text. Only its distinct values are converted."""
    words, merged = factorise(list(map(text_of, values.distinct)))
    return Coded(words, values.codes if len(words) == len(merged) else merged[values.codes])


def read_words(
    file: str,
    cells: Coded,
    place: Places,
    ignore: ClassName | None,
    separator: str | None,
    *,
    may_be_numbers: bool = True,
    may_list: bool = True,
    warns: bool = True,
) -> Occurrences:
    """The classes in each cell. They are numbers if all of them are, and otherwise text.

    `file` is empty for a table in memory. If a cell `may_list` several names, one that seems to
    is refused, unless there is a `separator`. It `warns` of names that are spelled nearly alike.
    """
    skipped = {"", "[]", "" if ignore is None else str(ignore)}
    divided = [
        [w for w in _divided(cell, separator) if w not in skipped] for cell in cells.distinct
    ]
    code_of: dict[str, int] = {}
    for code, words in enumerate(divided):
        for word in words:
            code_of.setdefault(word, code)

    def place_of(word: str) -> str:
        return place(cells.first(code_of[word]))

    def about(word: str) -> str:
        return f"{file or 'labels'}, {place_of(word)}: {checks.show(word)}"

    stated = [word for word in code_of if word.lower() not in MISSING]
    if may_be_numbers and stated and all(map(_FLAG_ROW.fullmatch, stated)):
        marks = (re.findall(r"[01]\.|True|False", cell) for cell in cells.distinct)
        flags = [[float(mark in ("1.", "True")) for mark in row] for row in marks]
        return _by_cell(flags, cells.codes, ignore)
    patterns = (_NUMBER, _SEVERAL_NUMBERS, _UNCLEAR_NUMBER, _YOLO_ROW)
    texts = [word for word in stated if not any(each.fullmatch(word) for each in patterns)]
    errors = list(filter(_SPREADSHEET_ERROR.fullmatch, texts))
    classes_of: dict[str, list[int] | list[str]]
    if may_be_numbers and (errors or (stated and not texts)):
        classes_of = {word: _numbers(word, ignore, about) for word in errors or stated}
        spelled: dict[int, str] = {}
        for word in filter(str.isdigit, stated):
            if (other := spelled.setdefault(int(word), word)) != word:
                raise DataError(
                    f"{about(word)} may be the class {checks.show(other)} or another. Spell a "
                    "class in one way, or put a letter before codes that differ only in zeros."
                )
        lists = classes_of.values()
        if may_be_multi_hot(chain.from_iterable(lists), np.fromiter(map(len, lists), np.int64)):
            raise DataError(
                f"{about(stated[0])} may be a multi-hot row or a list of classes. Write multi-hot "
                "rows as [1.0, 0.0], or as a column for each class. Otherwise use class names."
            )
    else:
        # One file name among empty cells may be a note, but a column of them is not of classes.
        files = list(filter(is_file_name, code_of))
        if files and (len(files) > 1 or all(divided)):
            raise (DataError if file else ArgumentError)(
                f"{about(files[0])} is a file's name, and not a class. For images with annotation "
                "files or masks, use ef.load_dataset on their folder. In a table, choose another "
                "column."
            )
        if texts and 3 * len(texts) <= len(stated):
            warn(f"{about(texts[0])} is not a number, so the classes are text, and sorted as text.")
        classes_of = {word: [tidy_name(word)] for word in code_of}
        word_of = {str(name): word for word, (name,) in classes_of.items() if name != ignore}
        if may_list and separator is None:
            refuse_lists_of_names(file, [*word_of], lambda name: place_of(word_of[name]))
        for first, second, *_ in spelled_alike(word_of)[:1] if warns else ():
            warn(
                f"{file or 'labels'}, {place_of(word_of[first])} and {place_of(word_of[second])}: "
                f"{checks.show(first)} and {checks.show(second)} are two classes. If they are one, "
                "spell them alike."
            )
    rows = [ClassList(sorted(n for w in words for n in classes_of.get(w, ()))) for words in divided]
    return _by_cell(rows, cells.codes, ignore)


def _by_cell(rows: Sequence[list[Any]], codes: NDArray[Any], ignore: object) -> Occurrences:
    """Each distinct cell is read once, as one of the `rows`. `codes` has the row of each cell."""
    if max(map(len, rows), default=0) < 2:
        classes, labels, *_ = from_entries([row[0] if row else None for row in rows], ignore)
        return Occurrences(classes, labels[codes])
    found = from_entries(list(rows), ignore)
    per_row = found.per_item()
    starts, lengths = offsets_from(per_row)[codes], per_row[codes]
    labels = found.labels[rows_of_runs(starts, offsets_from(lengths))]
    return Occurrences(found.classes, labels, np.repeat(np.arange(len(codes)), lengths), len(codes))


def tidy_name(word: str) -> str:
    """With single spaces, and with accents spelled in one way."""
    return " ".join(unicodedata.normalize("NFC", word).split())


def _divided(cell: str, separator: str | None) -> list[str]:
    """pandas writes a list of names as Python does: ['cat', 'dog']."""
    if _QUOTED_LIST.fullmatch(cell):
        return [single or double for single, double in _QUOTED.findall(cell)]
    if separator is None or (cell.startswith("[") and _SEVERAL_NUMBERS.fullmatch(cell)):
        return [cell]
    return [part.strip() for part in cell.split(separator)]


def _numbers(word: str, ignore: ClassName | None, about: Callable[[str], str]) -> list[int]:
    if _SEVERAL_NUMBERS.fullmatch(word):
        return list(map(int, re.findall(r"\d+", word)))
    if _YOLO_ROW.fullmatch(word):
        raise DataError(f"{about(word)} is a row of YOLO's. Load its folders with ef.load_dataset.")
    is_clear = _NUMBER.fullmatch(word) and not _UNCLEAR_NUMBER.fullmatch(word)
    number = Decimal(word) if is_clear else None
    if number is None or number != int(number) or (number < 0 and number != ignore):
        raise DataError(
            f"{about(word)} is not a class. Write whole numbers from 0, with spaces between "
            f"several, or pass separator=. If it means no class, pass it as ignore=. {USE_BINS}"
        )
    return [int(number)]
