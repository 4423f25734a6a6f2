"""`load_labels`: Kaldi's files, lists of paths, and tables."""

import itertools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.labels import Labels
from evenfeed.formats import label_tables
from evenfeed.formats.label_rows import FILE_NAME, Row, number_in, to_labels

_KALDI_FILES = ("category2utt", "utt2spk", "spk2utt")
_KALDI_NAME = re.compile(r"(?P<by_category>[a-z]2utt)|utt2[a-z]", re.IGNORECASE)


def load_labels(path: str | os.PathLike[str], column: str | Sequence[str] | None = None) -> Labels:
    """Read a file of labels. The items' names, where it has them, are the result's `keys`.

    Args:
        path: One of these.
            A CSV or TSV table with a label column, or with a column of 0 and 1 per class. Items
            are its rows, in order; if it has box columns, its files.
            A list with lines `path id id ...`. Items are its lines, in order.
            Kaldi's `category2utt`, `spk2utt` or `utt2spk`, or their folder. Items are in key order.
        column: The table's label column. By default, the one with a name such as "label". A list
            names the multi-hot columns, in a table that has others too.

    Raises:
        DataError: If the file cannot be read, or can be read in more than one way.
    """
    file = checks.path("path", path)
    if column is not None and not isinstance(column, str):
        wanted = "a column's name, or a list of them"
        names = checks.sequence("column", column, wanted) or [column]
        column = [checks.instance("column", name, str, wanted) for name in names]
    if os.path.isdir(file):
        file = _kaldi_file_in(file)
    text = _read_text(file)
    is_table = file.suffix.lower() in (".csv", ".tsv")
    if not is_table and (kaldi := _KALDI_NAME.search(file.name)):
        if column is not None:
            raise ArgumentError(f"column={column!r} is for tables, and {file} is a Kaldi file.")
        return _read_kaldi(file, text, by_category=bool(kaldi["by_category"]))
    if is_table or column is not None or label_tables.looks_like_table(text):
        return label_tables.read(file, text, column)
    return _read_list(file, text)


def _kaldi_file_in(folder: Path) -> Path:
    for name in _KALDI_FILES:
        if os.path.isfile(folder / name):
            return folder / name
    raise DataError(
        f"{folder} has none of {', '.join(_KALDI_FILES)}. Name the file of labels; for a folder of "
        "annotated images, use ef.load_dataset."
    )


def _read_text(file: Path) -> str:
    try:
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise DataError(
            f"{file} is not Unicode text ({error}). Save it as text or CSV, in UTF-8."
        ) from error
    if file.suffix.lower() in (".json", ".jsonl", ".xml", ".yaml", ".yml") or "\0" in text:
        raise DataError(
            f"{file} is not a table, list or Kaldi file. For annotations, use ef.load_dataset."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    numbered = enumerate(map(str.strip, text.split("\n")), start=1)
    return [(number, line) for number, line in numbered if line]


def _read_kaldi(file: Path, text: str, *, by_category: bool) -> Labels:
    """Both keys and categories stay text, even where they are all digits."""
    members: dict[str, list[str]] = {}
    line_of: dict[str, int] = {}
    for number, line in _lines(text):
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
    return Labels(members)


def _read_list(file: Path, text: str) -> Labels:
    lines = [(number, line) for number, line in _lines(text) if not line.startswith("#")]
    rows = [Row(number, *_path_and_classes(line)) for number, line in lines]

    def has_ids(row: Row) -> bool:
        return all(number_in(word) is not None for word in row.classes)

    body = rows[len(rows) // 2 :]
    with_files, with_ids = all(FILE_NAME.search(row.key) for row in body), all(map(has_ids, body))

    def is_title(row: Row) -> bool:
        """It lacks the file name or the ids that the later lines have."""
        return not FILE_NAME.search(row.key) and (with_files or (with_ids and not has_ids(row)))

    rows = list(itertools.dropwhile(is_title, rows))
    for row in itertools.filterfalse(has_ids, rows if with_ids else []):
        raise DataError(
            f"{file}, line {row.line}: expected a path and class numbers, as on the other lines, "
            f"got the classes {checks.show(row.classes)}. Correct or remove the line."
        )
    return to_labels(file, rows, has_keys=True)


def _path_and_classes(line: str) -> tuple[str, list[str]]:
    """A path may have spaces, if it ends in an extension."""
    words = line.split()
    last = next((at for at, word in enumerate(words) if FILE_NAME.search(word)), 0)
    return line.rsplit(None, len(words) - last - 1)[0], words[last + 1 :]
