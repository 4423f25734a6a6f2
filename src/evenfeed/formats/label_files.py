"""`load_labels`: Kaldi's files, lists of paths, and tables."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.cells import ClassName
from evenfeed.data.labels import Labels
from evenfeed.formats import label_lists, label_tables

_KALDI_FILES = ("category2utt", "utt2spk", "spk2utt")
_KALDI_NAME = re.compile(r"(?P<by_category>[a-z]2utt)|utt2[a-z]", re.IGNORECASE)


def load_labels(
    path: str | os.PathLike[str],
    column: str | Sequence[str] | None = None,
    *,
    ignore: ClassName | None = None,
) -> Labels:
    """Read a file of labels. The items' names, where it has them, are the result's `keys`.

    Args:
        path: One of these.
            A CSV or TSV table with a label column, or with a column of 0 and 1 per class. Items
            are its rows, in order; if it has box columns, its files.
            A list with lines `path id id ...`. Items are its lines, in order.
            Kaldi's `category2utt`, `spk2utt` or `utt2spk`, or their folder. Items are in key order.
        column: The table's label column. By default, the one with a name such as "label". A list
            names the multi-hot columns, in a table that has others too.
        ignore: A label that means no class, such as -1.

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
        return Labels(
            label_lists.read_kaldi(file, text, ignore, by_category=bool(kaldi["by_category"]))
        )
    if is_table or column is not None or label_tables.looks_like_table(text):
        return Labels(label_tables.read(file, text, column, ignore))
    return Labels(label_lists.read_list(file, text, ignore))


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
