"""`load_lengths`: how long each item is, from Kaldi's and ESPnet's files, manifests and tables."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.labels.columns import DURATION, Chooser, preferred
from evenfeed.labels.files.csv_files import CsvTable
from evenfeed.labels.files.json_lines import is_json, table_of_records
from evenfeed.labels.files.lists import tell_if_unsorted
from evenfeed.labels.files.parquet import PARQUET_SUFFIXES, ParquetTable
from evenfeed.labels.files.paths import files_at, kind_of, numbered_lines, plain_name, read_pieces
from evenfeed.labels.files.tar_shards import Shards
from evenfeed.labels.inputs import checked_keys
from evenfeed.labels.table import Table
from evenfeed.labels.words import number_of

_KALDI_FILES = ("utt2dur", "segments", "utt2num_frames")
_LABEL_FILE = re.compile(r"2(spk|lang|category|gender|utt)\b")
_SHAPE = re.compile(r"(-?\d+)(,\d+)+")


class _Entry(NamedTuple):
    key: str | None
    length: float
    """NaN if the file gives no number."""
    place: str
    written: object


def load_lengths(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    keys: Iterable[str] | None = None,
) -> NDArray[np.float64]:
    """Read each item's length, as float64 [items] in the file's own unit.

    Args:
        path: One of these. A file may be gzipped.
            Lines of `key length`, such as Kaldi's `utt2dur` and `utt2num_frames`.
            Kaldi's `segments`, whose lengths are end - start.
            A Kaldi folder, for the first that it has of `utt2dur`, `segments`, `utt2num_frames`.
            ESPnet's shape files, such as `speech_shape`. The length is the first dimension.
            A NeMo or Lhotse manifest, for its `duration`. Keys are `audio_filepath` or `id`.
            Any table or shards that `load_labels` reads, for the column or field `duration`.
        keys: The items to give, in order, such as `labels.keys`. By default all, in the order
            of their labels: a table's rows, or else sorted by key, as Kaldi requires.

    Raises:
        DataError: If a wanted length is missing, negative or not a finite number.

    Example:
        >>> np.savetxt("utt2dur", ["u1 2.5", "u2 11.0"], fmt="%s")
        >>> ef.load_lengths("utt2dur", keys=["u2", "u1"]).tolist()
        [11.0, 2.5]
    """
    if not (files := files_at(path, _kaldi_file_in)):
        raise DataError(
            f"{path} has none of {', '.join(_KALDI_FILES)}. Name the file of lengths, such as a "
            "manifest or `speech_shape`."
        )
    wanted = None if keys is None else list(map(str, checked_keys(keys)))
    file, entries, has_lines = files[0], list[_Entry](), False
    for own, part in zip(files, _opened(files), strict=False):
        if isinstance(part, Table):
            entries += _from_table(part)
            continue
        lines, has_lines = _from_lines(own, part), True
        if wanted is None:  # As with labels, each file is sorted by itself.
            tell_if_unsorted(own, [str(entry.key) for entry in lines])
            lines.sort(key=attrgetter("key"))
        entries += lines
    if has_lines or wanted not in (None, [entry.key for entry in entries]):
        entry_of = _by_key(file, entries, may_repeat=not has_lines)
        entries = entries if wanted is None else _chosen(file, entry_of, wanted)

    lengths = np.array([entry.length for entry in entries], np.float64)
    if len(bad := np.flatnonzero(~(np.isfinite(lengths) & (lengths >= 0)))):
        raise DataError(_about_bad_lengths(file, entries[bad[0]], len(bad), len(entries)))
    return lengths


def _kaldi_file_in(folder: str) -> str | None:
    return next(filter(storage.is_file, (storage.join(folder, n) for n in _KALDI_FILES)), None)


def _opened(files: list[str]) -> list[Table | str]:
    """Tables, or the text of files that have a line for each key."""
    if kind_of(files[0]) == ".tar":
        return [Shards(files).records()]
    if kind_of(files[0]) in PARQUET_SUFFIXES:
        return [ParquetTable(files)]

    def opened(file: str) -> Table | str:
        if is_json(file, text := "".join(read_pieces(file))):
            return table_of_records(file, text)
        is_csv = plain_name(file).endswith((".csv", ".tsv")) and "dur" in text[:4096].lower()
        return CsvTable(file, [text], "duration") if is_csv else text

    return list(map(opened, files))


def _number(value: Any) -> float:
    """A comma could also be that of a shape, and an underscore that of a key."""
    return math.nan if re.search("[,_]", str(value)) else number_of(str(value))


def _from_table(table: Table) -> list[_Entry]:
    chooser = Chooser(table)
    table.check_rows(chooser.key)
    if len(found := preferred(chooser.names, DURATION)) != 1:
        raise table.refusal(f"It needs one column `duration`, and has {chooser.listed()}.")
    keys, cells = table.keys(chooser.key), table.values(found[0])
    names = repeat(None) if keys is None else (keys() if callable(keys) else keys).tolist()
    return [
        _Entry(key, _number(cell), table.place(row), cell)
        for row, (key, cell) in enumerate(zip(names, cells, strict=False))
    ]


def _from_lines(file: str, text: str) -> list[_Entry]:
    name = plain_name(file)
    if _LABEL_FILE.search(name):
        raise DataError(
            f"{file} holds labels, not lengths. Name `utt2dur`, or read it with ef.load_labels."
        )
    rows = {number: line.split() for number, line in numbered_lines(text).items()}
    if not rows:
        raise DataError(f"{file} is empty. It needs a line `key length` for each item.")
    # Kaldi allows a channel after a segment's end.
    is_segments = 2 * sum(len(words) in (4, 5) for words in rows.values()) > len(rows)
    form, widths = ("key recording start end", (4, 5)) if is_segments else ("key length", (1, 2))

    entries = []
    for number, words in rows.items():
        if len(words) not in widths or (len(words) == 1 and re.search("[,;|]", words[0])):
            raise DataError(
                f"{file}, line {number}: expected `{form}` with spaces between, got "
                f"{checks.show(' '.join(words))}. Correct or remove the line."
            )
        written = " ".join(words[2:4] if is_segments else words[1:])
        if is_segments:
            start, end = map(_number, words[2:4])
            length = end - start if start >= 0 else math.nan
        else:
            # Only the name tells the shape 3,80 from 3.80 with a decimal comma.
            shape = _SHAPE.fullmatch(written) if "shape" in name else None
            length = _number(shape[1] if shape else written)
        entries.append(_Entry(words[0], length, f"line {number}", written or None))
    return entries


def _by_key(file: str, entries: list[_Entry], *, may_repeat: bool) -> dict[str, _Entry]:
    """A manifest may list an utterance again, so that it is drawn more often."""
    entry_of: dict[str, _Entry] = {}
    for entry in entries:
        if entry.key is None:
            raise DataError(f"{file} does not name its items. Leave keys= out, for its rows.")
        first = entry_of.setdefault(entry.key, entry)
        if first is not entry and not (may_repeat and first.written == entry.written):
            raise DataError(
                f"{file}, {entry.place}: {checks.show(entry.key)} is also on {first.place}. "
                "Give each key one length."
            )
    return entry_of


def _chosen(file: str, entry_of: dict[str, _Entry], keys: list[str]) -> list[_Entry]:
    if missing := [key for key in keys if key not in entry_of]:
        raise DataError(
            f"{file} has no length for {len(missing):,} of {len(keys):,} keys. The first is "
            f"{checks.show(missing[0])}; its own keys look like {checks.show(next(iter(entry_of)))}"
            ". Use the lengths of the same split, or leave those items out."
        )
    return [entry_of[key] for key in keys]


def _about_bad_lengths(file: str, first: _Entry, count: int, total: int) -> str:
    remedy = "Correct them, or leave those items out with keys=."
    if "," in str(first.written):
        remedy = "Write decimals with a point. If these are shapes, put `shape` in the file's name."
    elif str(first.written).endswith((" -1", " -1.0")):
        remedy = (
            "An end of -1 stands for the recording's end, which only `utt2dur` knows: use that."
        )
    has = "none" if first.written is None else checks.show(first.written)
    whose = "" if first.key is None else f"that of {checks.show(first.key)}, "
    return (
        f"{file}: {count:,} of {total:,} lengths are missing, negative or not finite numbers. The "
        f"first is {whose}on {first.place}, which has {has}. {remedy}"
    )
