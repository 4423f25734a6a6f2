"""What the text in a table's cell says: a number, a flag, or nothing."""

import math
import re
from typing import Any

from evenfeed.labels.encoding import Coded, factorise, is_missing

MISSING = frozenset({"", "-", "#n/a", "n/a", "na", "nan", "none", "null", "<na>", "[]"})
"""What stands for an empty cell among numbers. Among names, any of these could be a class."""

_TRUTH = {"true": True, "yes": True, "false": False, "no": False} | dict.fromkeys(MISSING, False)
_NOT_DIGITS = re.compile(r"[\s'\u2019]")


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


def as_words(values: Any) -> Coded:
    """A column as stripped text. Only its distinct values are converted."""
    distinct, codes = values if isinstance(values, Coded) else factorise(values, str)
    words, merged = factorise(list(map(text_of, distinct)), str)
    return Coded(words, codes if len(words) == len(distinct) else merged[codes])
