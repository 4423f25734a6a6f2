"""From the words in a file of labels to classes."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import DataError, warn
from evenfeed.core.files import is_file_name
from evenfeed.labels.counts import ClassName, CountTable, count_objects
from evenfeed.labels.inputs import ClassList, read_labels

MISSING = frozenset({"", "-", "#n/a", "n/a", "na", "nan", "none", "null", "<na>", "[]"})
"""What stands for an empty cell among numbers. Among names, any of these could be a class."""

_NUMBER = re.compile(r"[-+]?(\d{1,30}|\d{0,30}\.\d{1,30})([eE][-+]\d{1,2})?")
_SEVERAL_NUMBERS = re.compile(r"\d{1,30}((, |[ ;|]) *\d{1,30})+|\[\d{1,30}([, ]+\d{1,30})*\]")
_UNCLEAR_NUMBER = re.compile(r"\d+(,\d+)+|[1-9]\d{0,2}\.\d{3}")


class Words(NamedTuple):
    """A column of words: the distinct ones with their first lines, in that order, and each
    entry's place among them."""

    first_lines: dict[str, int]
    codes: NDArray[Any]

    @classmethod
    def of(cls, words: Sequence[str], lines: Sequence[int]) -> Self:
        first_lines = dict.fromkeys(words, 0)
        first_lines.update(zip(reversed(words), reversed(lines), strict=True))
        code_of = {word: code for code, word in enumerate(first_lines)}
        return cls(first_lines, np.fromiter(map(code_of.__getitem__, words), np.int64, len(words)))


def number_in(word: str) -> Decimal | None:
    return Decimal(word) if _NUMBER.fullmatch(word) else None


def about_file(error: Exception, place_of: Callable[[int], str]) -> str:
    """The message of an error from `Labels`, for a user who called `load_labels`."""
    message = re.sub(r"^labels\[(\d+)\]", lambda found: place_of(int(found[1])), str(error))
    return message.replace("ef.Labels(labels,", "ef.load_labels(path,")


def count_words(
    file: str,
    words: Sequence[str],
    lines: Sequence[int],
    items: NDArray[np.int64],
    length: int,
    ignore: ClassName | None,
) -> CountTable:
    """Each word has its line and its item. Classes are numbers if all of them are, else text."""
    return count_coded(file, Words.of(words, lines), items, length, ignore)


def count_coded(
    file: str, words: Words, items: NDArray[np.int64] | None, length: int, ignore: ClassName | None
) -> CountTable:
    """As `count_words`. Without `items`, each word is an item."""
    first_line = words.first_lines
    skipped = ("", "" if ignore is None else str(ignore))
    counted = {word: line for word, line in first_line.items() if word not in skipped}
    if not counted:
        raise DataError(
            f"{file} has no labels. It must be a table with a label column, or have lines "
            "`path id id ...`."
        )
    stated = [word for word in counted if word.lower() not in MISSING]
    patterns = (_NUMBER, _SEVERAL_NUMBERS, _UNCLEAR_NUMBER)
    texts = [word for word in stated if not any(each.fullmatch(word) for each in patterns)]
    if stated and not texts:
        classes_of = {word: _numbers(file, counted[word], word, ignore) for word in stated}
    else:
        names = {word: " ".join(unicodedata.normalize("NFC", word).split()) for word in counted}
        _refuse_file_names(file, counted, len(first_line))
        warning = _warning_about({names[word]: line for word, line in counted.items()})
        if texts and 3 * len(texts) <= len(stated):
            warning = (
                f"line {counted[texts[0]]}: {checks.show(texts[0])} is not a number, unlike most "
                "labels, so all are read as text. If it is a mistake, correct it."
            )
        if warning:
            warn(f"{file}, {warning}")
        classes_of = {word: ClassList([name]) for word, name in names.items()}

    # Each distinct word is read once, as a row of its own, and the items take those rows.
    by_word = read_labels([classes_of.get(word, ClassList()) for word in first_line], ignore)
    is_one_each = (by_word.classes_per_item() == 1).all() and (by_word.counts == 1).all()
    if items is None and is_one_each:
        labels, counts = by_word.labels[words.codes], np.broadcast_to(1, length)
        return CountTable(by_word.classes, np.arange(length + 1), labels, counts)
    taken = by_word.take(words.codes)
    if items is None:
        return taken
    owners = np.repeat(np.repeat(items, np.diff(taken.offsets)), taken.counts)
    return count_objects(taken.classes, length, owners, np.repeat(taken.labels, taken.counts))


def _refuse_file_names(file: str, line_of: dict[str, int], distinct_cells: int) -> None:
    """One file name among empty cells may be a note, but a column of them is not of classes."""
    files = list(filter(is_file_name, line_of))
    if files and (len(files) > 1 or len(line_of) == distinct_cells):
        raise DataError(
            f"{file}, line {line_of[files[0]]}: {checks.show(files[0])} is a file's name, and not "
            "a class. For images with annotation files or masks, use ef.load_dataset on their "
            "folder. In a table, name the labels with column=."
        )


def _numbers(file: str, line: int, word: str, ignore: ClassName | None) -> ClassList:
    if _SEVERAL_NUMBERS.fullmatch(word):
        return ClassList(map(int, re.findall(r"\d+", word)))
    number = None if _UNCLEAR_NUMBER.fullmatch(word) else number_in(word)
    if number is None or number != int(number) or (number < 0 and number != ignore):
        raise DataError(
            f"{file}, line {line}: {checks.show(word)} is not a class. Write whole numbers from 0, "
            "with spaces between several. If it means no class, pass it as ignore=."
        )
    return ClassList([int(number)])


def _warning_about(first_line: dict[str, int]) -> str:
    """A warning about names that look misspelt or look like lists, or "" if none do.

    Names are never merged or split, because "K" and "k" can be two chess pieces.
    """
    seen: dict[str, str] = {}
    for name, line in first_line.items():
        loosely = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := seen.setdefault(loosely, name)) != name:
            return (
                f"lines {first_line[other]} and {line}: {checks.show(other)} and "
                f"{checks.show(name)} are read as two classes. If they are one, spell them alike."
            )
        parts = re.split(r"[ ,;|]+", name)
        if len(parts) > 1 and ("|" in name or name[0] == "[" or first_line.keys() >= {*parts}):
            return (
                f"line {line}: {checks.show(name)} is read as one class. If it lists several, "
                "split the cells yourself, and give the lists to ef.Labels."
            )
    return ""
