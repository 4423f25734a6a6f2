"""`load_labels`: Kaldi's files, lists of paths, and tables."""

import itertools
import os
import re
from collections.abc import Sequence

import numpy as np

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.core.files import is_file_name
from evenfeed.labels.counts import ClassName, CountTable, join
from evenfeed.labels.files import lists
from evenfeed.labels.files.csv_files import CsvTable, looks_like_table
from evenfeed.labels.files.json_lines import is_json, table_of_records
from evenfeed.labels.files.parquet import PARQUET_SUFFIXES, ParquetTable
from evenfeed.labels.files.paths import files_at, kind_of, plain_name, read_pieces
from evenfeed.labels.files.tar_shards import Shards
from evenfeed.labels.inputs import check_ignore, checked_separator
from evenfeed.labels.labels import Labels
from evenfeed.labels.table_labels import read_table

KALDI_FILES = ("category2utt", "utt2spk", "spk2utt", "utt2lang")
_OTHER_KIND = "(lang|category|accent|dialect|emo|emotion|gender|age|domain|label|class)"
_OTHER_KALDI_FILE = re.compile(f"utt2{_OTHER_KIND}|{_OTHER_KIND}2utt")
_LENGTHS_NAME = re.compile(r"(utt|reco)2(dur|num_frames|num_samples)|(speech|text|feats)_shape")
_KALDI_NAME = re.compile(r"([a-z]2utt)|utt2[a-z]", re.IGNORECASE)


def load_labels(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    column: str | Sequence[str] | None = None,
    *,
    ignore: ClassName | None = None,
    separator: str | None = None,
) -> Labels:
    """Read a file of labels. The items' names, where it has them, are the result's `keys`.

    Args:
        path: One of these, or a list, a glob or a brace range of them.
            A CSV or TSV table with a label column, or with a column of 0 and 1 per class. Items
            are its rows, in order; if it has a row for each box, its files.
            A list with lines `path id id ...`. Items are its lines, in order.
            JSON lines or Parquet, with the same columns or with a Hugging Face `ClassLabel`.
            Tar shards, with `.cls`, `.json` or `.txt` in each sample. Items are the samples.
            A folder of Parquet or tar shards.
            A NeMo or Lhotse manifest, which may be gzipped. Items are its lines, in order.
            Kaldi's `category2utt`, `spk2utt`, `utt2spk` or `utt2lang`, or their folder. Items are
            in key order.
        column: The table's label column, the JSON field or the shards' suffix. By default, the
            one with a name such as "label". A list names the multi-hot columns.
        ignore: A label that means no class, such as -1.
        separator: Divides a cell into classes, as " " does for `mould blight`.

    Raises:
        DataError: If the file cannot be read, or can be read in more than one way.

    Example:
        >>> np.savetxt("utt2spk", ["u1 low", "u2 high", "u3 low"], fmt="%s")
        >>> labels = ef.load_labels("utt2spk")
        >>> labels.keys.tolist(), labels.classes, labels.item_counts.tolist()
        (['u1', 'u2', 'u3'], ('high', 'low'), [1, 2])
    """
    if not (files := files_at(path, _kaldi_file_in)):
        raise DataError(
            f"{path} has none of {', '.join(KALDI_FILES)}, and no Parquet or tar shards. Name the "
            "file of labels; for a folder of annotated images, use ef.load_dataset."
        )
    if column is not None and not isinstance(column, str):
        kind = "a column's name, or a list of them"
        names = checks.sequence("column", column, kind) or [column]
        column = [checks.instance("column", name, str, kind) for name in names]
    check_ignore(ignore)
    separator = None if separator is None else checked_separator(separator)
    if kind_of(files[0]) == ".tar":
        table = Shards(files).labels(column)
        labels = Labels(read_table(table, ignore, table.label_column or column, separator))
    elif kind_of(files[0]) in PARQUET_SUFFIXES:
        labels = Labels(read_table(ParquetTable(files), ignore, column, separator))
    else:
        labels = _joined([_read(file, ignore, column, separator) for file in files])
    # The keys name images beside the file, so those of several folders cannot be found.
    labels._source = files[0] if len(set(map(storage.parent, files))) == 1 else None
    return labels


def _joined(tables: list[CountTable]) -> Labels:
    if len(tables) == 1:
        return Labels(tables[0])
    keys = [own for table in tables if (own := Labels(table).keys) is not None]
    return Labels(join(tables)._replace(keys=np.concat(keys) if len(keys) == len(tables) else None))


def _read(
    file: str, ignore: ClassName | None, column: str | list[str] | None, separator: str | None
) -> CountTable:
    if _LENGTHS_NAME.fullmatch(storage.stem_of(plain_name(file))):
        raise DataError(f"{file} holds lengths, and not labels. Use ef.load_lengths for it.")
    if storage.suffix_of(file) in (".arrow", ".feather"):
        raise DataError(f"{file} is an Arrow file. Open it, and pass the table to ef.Labels.")
    pieces = read_pieces(file)
    start = next(pieces, "")
    pieces = itertools.chain([start], pieces)
    if is_json(file, start):
        return read_table(table_of_records(file, "".join(pieces)), ignore, column, separator)
    suffix = storage.suffix_of(plain_name(file))
    if suffix in (".xml", ".yaml", ".yml") or "\0" in start:
        raise DataError(
            f"{file} is not a table, list, manifest or Kaldi file. For annotations, use "
            "ef.load_dataset."
        )
    is_csv = suffix in (".csv", ".tsv")
    if not is_csv and (kaldi := _KALDI_NAME.search(storage.name_of(file))):
        if (column, separator) != (None, None):
            raise ArgumentError(f"column= and separator= are for tables, and {file} is Kaldi's.")
        return lists.read_kaldi(file, "".join(pieces), ignore, by_category=bool(kaldi[1]))
    if not re.search("[,;|\t]", start.lstrip().partition("\n")[0]):
        tabbed = lists.with_tabs(file, text := "".join(pieces), column)
        pieces = iter([tabbed or text])
        is_csv = bool(tabbed) or (is_csv and not _has_list_lines(text))
    if column or is_csv or looks_like_table(start):
        return read_table(CsvTable(file, pieces, column), ignore, column, separator)
    return lists.read_list(file, "".join(pieces), ignore, separator)


def _has_list_lines(text: str) -> bool:
    """Whether it has lines such as `a.jpg cat`, which no CSV file has."""
    lines = (line for line in text[:2000].split("\n") if not re.search("[,;|\t]", line))
    return any(is_file_name(word) for line in lines for word in line.split()[:-1])


def _kaldi_file_in(folder: str) -> str | None:
    for name in KALDI_FILES:
        if storage.is_file(file := storage.join(folder, name)):
            kind = name.removeprefix("utt2").removesuffix("2utt")
            others = filter(_OTHER_KALDI_FILE.fullmatch, storage.entries(folder)[0])
            if rivals := sorted(other for other in others if kind not in other):
                warn(
                    f"{folder}: the labels are taken from {name}, though it also has "
                    f"{' and '.join(rivals)}. To choose, name the file: "
                    f"ef.load_labels({storage.join(folder, rivals[0])!r})."
                )
            return file
    return None
