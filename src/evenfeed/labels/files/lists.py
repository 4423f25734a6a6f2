"""Labels as lines of words: Kaldi's files, lists of paths, and tables aligned by spaces."""

import re
from typing import NamedTuple

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import DataError, warn
from evenfeed.core.files import is_file_name
from evenfeed.labels.arrow_column import listed
from evenfeed.labels.columns import is_heading, is_label_name, plain
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.encoding import factorise, from_mapping
from evenfeed.labels.files.paths import numbered_lines
from evenfeed.labels.plausibility import ENOUGH_ITEMS, NO_LABELS, check_plausible, may_be_multi_hot
from evenfeed.labels.words import number_of, read_words

_ID = re.compile(r"-?\d+(\.\d+)?")
_PATH = re.compile(r"[/\\]|\.[A-Za-z]\w*$")
_FILE_IN_FOLDER = re.compile(r"[/\\].*\.[A-Za-z]\w{0,3}$")
_WIDE_GAP = re.compile(r"\s{2,}|\t")
_ANY_GAP = re.compile(r"\s+")


class _Entry(NamedTuple):
    path: str
    classes: list[str]


def read_kaldi(file: str, text: str, ignore: ClassName | None, *, by_category: bool) -> CountTable:
    """Both keys and categories stay text, even where they are all digits."""
    members: dict[str, list[str]] = {}
    line_of: dict[str, int] = {}
    for number, line in numbered_lines(text).items():
        first, *rest = line.split()
        if not by_category and len(rest) != 1:
            raise DataError(
                f"{file}, line {number}: expected an utterance and its label with a space between, "
                f"got {checks.show(line)}. Correct or remove the line."
            )
        category, keys = (first, rest) if by_category else (rest[0], [first])
        members.setdefault(category, []).extend(keys)
        for key in keys:
            if key in line_of:
                raise DataError(
                    f"{file}, line {number}: the utterance {checks.show(key)} is also on line "
                    f"{line_of[key]}. List each once."
                )
            line_of[key] = number
    if not line_of:
        raise DataError(f"{file} lists no utterances. Each line needs two words or more.")
    table = from_mapping(members, None if ignore is None else str(ignore))
    check_plausible(file, table, ignore, None)
    if not by_category:
        tell_if_unsorted(file, list(line_of))
    return table


def tell_if_unsorted(file: str, keys: list[str]) -> None:
    if keys != (ordered := sorted(keys)):
        warn(
            f"{file} is not sorted by key, as Kaldi requires. Its items are in sorted order, which "
            f"labels.keys gives: {checks.show(ordered)}."
        )


def read_list(file: str, text: str, ignore: ClassName | None, separator: str | None) -> CountTable:
    """Every line below the title must have the form that most of the last ones have."""
    lines = {n: line for n, line in numbered_lines(text).items() if line.split()[0] != "#"}
    last = list(lines.values())[len(lines) // 3 :][-20:]
    forms = {_with_ids: "path id id ...", _with_name: "path class", _class_first: "class path"}
    form = max(forms, key=lambda read: sum(bool(e and e.classes) for e in map(read, last)))
    has_files = all(any(map(is_file_name, line.split())) for line in last)

    paths: list[str] = []
    rows, numbers = [], []
    for number, line in lines.items():
        entry = form(line)
        if not paths and _is_title(line, entry, has_files):
            continue
        if entry is None or (_WIDE_GAP.search(entry.path) and not is_file_name(entry.path)):
            raise DataError(
                f"{file}, line {number}: expected `{forms[form]}`, got {checks.show(line)}. "
                "Correct or remove the line. For class names with spaces, use a CSV table."
            )
        paths.append(entry.path)
        rows.append(entry.classes)
        numbers.append(number)

    words, lengths = [word for row in rows for word in row], np.fromiter(map(len, rows), np.int64)
    cells, items = factorise(words), np.repeat(np.arange(len(rows)), lengths)
    if separator is None and may_be_multi_hot(map(number_of, cells.distinct), lengths):
        raise DataError(
            f"{file}: its lines have {lengths.max()} values of 0 or 1, which could be class "
            "numbers or multi-hot. For multi-hot, save it as CSV with the classes in a header."
        )
    may_be_columns = separator is None and len(rows) and lengths.min() == lengths.max() > 1
    is_aligned = any(
        _WIDE_GAP.search(lines[n], len(p) + 1) for n, p in zip(numbers, paths, strict=True)
    )
    if may_be_columns and ignore is None and (is_aligned or len(rows) >= ENOUGH_ITEMS):
        raise DataError(
            f"{file}: every line has {lengths[0]} numbers. If all are classes, pass separator=' '. "
            "If they are columns, such as a class and a fold, add a line that names the columns."
        )
    by_word = read_words(file, cells, lambda at: f"line {numbers[items[at]]}", ignore, separator)
    if not by_word.classes:
        raise DataError(f"{file} {NO_LABELS}")
    table = by_word.grouped(items, len(rows)).counted()
    # Only a file's name, with something unlike a path after it, shows where the item's name ends.
    is_evident = (
        form is not _class_first and is_file_name(paths[-1]) and not _PATH.search(words[-1])
    )
    guess = (
        f"Its lines were read as `{forms[form]}`. If that is right, save it as CSV with the header "
        "`file,label`. For images with annotation files or masks, use ef.load_dataset."
    )
    if len(words) == len(table.classes) and all(map(_FILE_IN_FOLDER.search, words)):
        raise DataError(f"{file}: {checks.show(words[0])} is a path, and not a class. {guess}")
    check_plausible(file, table, ignore, None if is_evident else guess)
    return table.with_keys(paths)


def _is_title(line: str, entry: _Entry | None, has_files: bool) -> bool:
    """A line counts as a title only if it cannot be an item."""
    words = line.split()
    if any(map(is_file_name, words)):
        return False
    if entry is None or is_heading(words[0]):
        return True
    return has_files and not (len(entry.path.split()) == 1 and entry.classes and _with_ids(line))


def _with_ids(line: str) -> _Entry | None:
    words = line.split()
    end = len(words)
    while end > 1 and _ID.fullmatch(words[end - 1]):
        end -= 1
    path = line.rsplit(None, len(words) - end)[0]
    if end == 1 or is_file_name(path):
        return _Entry(path, words[end:])
    is_name_with_spaces = end < len(words) and not any(map(is_file_name, words))
    return _Entry(path, words[end:]) if is_name_with_spaces else None


def _with_name(line: str) -> _Entry | None:
    if is_file_name(line):
        return _Entry(line, [])
    path, *name = line.rsplit(None, 1)
    return _Entry(path, name) if is_file_name(path) or len(line.split()) == 2 else None


def _class_first(line: str) -> _Entry | None:
    """Read a line of the form `class path`, as in VoxCeleb's lists."""
    words = line.split()
    return _Entry(words[1], words[:1]) if len(words) == 2 and is_file_name(words[1]) else None


def with_tabs(file: str, text: str, wanted: str | list[str] | None) -> str | None:
    """The text with tabs between its columns, or None if it is no such table.

    A header must show the columns. `wanted` are names that it may have.
    """
    header, asked = next(re.finditer(r"\s*.*", text))[0].strip(), set(map(plain, listed(wanted)))
    words = header.split()
    is_one_name = is_heading(header) or plain(header) in asked
    if is_one_name or header.startswith("# ") or any(map(is_file_name, words)):
        return None
    if len(words) < 2 or not (wanted or any(map(is_heading, words))):
        return None
    # Below `path label`, a line may have any number of classes, as in a list.
    may_be_list = len(words) == 2 and not (wanted or is_label_name(words[0]))
    lines = [line.strip() for line in text.split("\n")]
    for gap in (_WIDE_GAP, _ANY_GAP)[: 1 if may_be_list else 2]:
        rows, width = list(map(gap.split, lines)), len(gap.split(header))
        uneven = [at for at, row in enumerate(rows) if lines[at] and len(row) != width]
        if width > 1 and not uneven:
            return "\n".join(map("\t".join, rows))
    if may_be_list or not (_WIDE_GAP.search(header) or 2 * len(uneven) < sum(map(bool, lines)) - 1):
        return None
    raise DataError(
        f"{file}, line {uneven[0] + 1}: {checks.show(lines[uneven[0]])} does not have the header's "
        f"{width} columns. Save the table with commas between them."
    )
