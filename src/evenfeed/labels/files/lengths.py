"""`load_lengths`: how long each utterance is, from Kaldi's, ESPnet's, NeMo's and Lhotse's files."""

import math
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.labels.cells import number_of
from evenfeed.labels.files.json_lines import is_json, read_records
from evenfeed.labels.files.lists import tell_if_unsorted
from evenfeed.labels.files.manifests import duration_of, utterances_in
from evenfeed.labels.files.text import numbered_lines, plain_name, read_text
from evenfeed.labels.inputs import checked_keys

_KALDI_FILES = ("utt2dur", "segments", "utt2num_frames")
_LABEL_FILE = re.compile(r"2(spk|lang|category|gender|utt)\b")
_SHAPE = re.compile(r"(-?\d+)(,\d+)+")


class _Entry(NamedTuple):
    key: str
    length: float
    """NaN if the file gives no number."""
    place: str
    written: object


def load_lengths(
    path: str | os.PathLike[str], keys: Iterable[str] | None = None
) -> NDArray[np.float64]:
    """Read each item's length, as float64 [items] in the file's own unit.

    Args:
        path: One of these. A file may be gzipped.
            Lines of `key length`, such as Kaldi's `utt2dur` and `utt2num_frames`.
            Kaldi's `segments`, whose lengths are end - start.
            A Kaldi folder, for the first that it has of `utt2dur`, `segments`, `utt2num_frames`.
            ESPnet's shape files, such as `speech_shape`. The length is the first dimension.
            A NeMo or Lhotse manifest, for its `duration`. Keys are `audio_filepath` or `id`.
        keys: The items to give, in order, such as `labels.keys`. By default all, in the order
            of their labels: a manifest's lines, or else sorted by key, as Kaldi requires.

    Raises:
        DataError: If a wanted length is missing, negative or not a finite number.

    Example:
        >>> np.savetxt("utt2dur", ["u1 2.5", "u2 11.0"], fmt="%s")
        >>> ef.load_lengths("utt2dur", keys=["u2", "u1"]).tolist()
        [11.0, 2.5]
    """
    file = checks.location("path", path)
    wanted = None if keys is None else list(map(str, checked_keys(keys)))
    if storage.is_folder(file):
        file = _kaldi_file_in(file)
    text = read_text(file)
    is_manifest = is_json(file, text)
    entries = _from_manifest(file, text) if is_manifest else _from_lines(file, text)
    entry_of = _by_key(file, entries, may_repeat=is_manifest)
    listed = [entry.key for entry in entries]
    default = listed if is_manifest else sorted(listed)
    chosen = _chosen(file, entry_of, default if wanted is None else wanted)

    lengths = np.array([entry.length for entry in chosen], np.float64)
    if len(bad := np.flatnonzero(~(np.isfinite(lengths) & (lengths >= 0)))):
        raise DataError(_about_bad_lengths(file, chosen[bad[0]], len(bad), len(chosen)))
    if wanted is None and not is_manifest:
        tell_if_unsorted(file, listed)
    return lengths


def _kaldi_file_in(folder: str) -> str:
    for name in _KALDI_FILES:
        if storage.is_file(file := storage.join(folder, name)):
            return file
    raise DataError(
        f"{folder} has none of {', '.join(_KALDI_FILES)}. Name the file of lengths, such as a "
        "manifest or `speech_shape`."
    )


def _number(value: Any) -> float:
    """A comma could also be that of a shape, and an underscore that of a key."""
    return math.nan if re.search("[,_]", str(value)) else number_of(str(value))


def _from_manifest(file: str, text: str) -> list[_Entry]:
    records, places = read_records(file, text)
    rows = zip(utterances_in(file, records, places), map(duration_of, records), places, strict=True)
    return [_Entry(key, _number(length), place, length) for key, length, place in rows]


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
    return (
        f"{file}: {count:,} of {total:,} lengths are missing, negative or not finite numbers. The "
        f"first is that of {checks.show(first.key)}, on {first.place}, which has {has}. {remedy}"
    )
