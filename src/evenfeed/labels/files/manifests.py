"""NeMo's and Lhotse's manifests: a JSON object for each utterance."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import DataError, warn
from evenfeed.labels.cells import as_words, text_of
from evenfeed.labels.columns import LABEL, LANGUAGE, matching
from evenfeed.labels.counts import ClassName, CountTable, Keys
from evenfeed.labels.encoding import Coded
from evenfeed.labels.files.text import numbered_lines, plain_name
from evenfeed.labels.sequences import ClassList, from_entries
from evenfeed.labels.table import HEAD_ROWS, Table

_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_AUDIO_FIELDS = ("audio_filepath", "audio_filename", "audio_file")

Record = dict[str, Any]


def is_manifest(file: str, text: str) -> bool:
    return plain_name(file).endswith((".json", ".jsonl")) or bool(_START.match(text))


def _parse(file: str, text: str) -> tuple[list[Record], list[str]]:
    """The records of JSON lines, or of Lhotse's older JSON list, and where each stands."""
    if text.lstrip().startswith("["):
        records = _decoded(file, text, 1)
        places = [f"record {at + 1}" for at in range(len(records))]
    else:
        lines = numbered_lines(text)
        records = [_decoded(file, line, number) for number, line in lines.items()]
        places = [f"line {number}" for number in lines]
    if not records:
        raise DataError(f"{file} is empty. A manifest has a JSON object for each utterance.")
    for record, place in zip(records, places, strict=True):
        if not isinstance(record, dict):
            raise DataError(f"{file}, {place}: {checks.show(record)} is not an object. Remove it.")
        if _key_of(record) is None:
            raise DataError(
                f"{file}, {place} has neither `audio_filepath` nor `id`, so this is not a manifest "
                "of utterances. For annotations, use ef.load_dataset."
            )
    return records, places


def _decoded(file: str, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise DataError(
            f"{file}, line {line} is not valid JSON ({getattr(error, 'msg', error)}). A manifest "
            "has one whole object on each line. For annotations, use ef.load_dataset."
        ) from error


def _key_of(record: Record) -> str | None:
    """NeMo has no ids, and tells the utterances of one recording apart by their offsets."""
    for field in _AUDIO_FIELDS:
        if audio := record.get(field):
            return f"{audio}@{record['offset']}" if record.get("offset") else str(audio)
    return None if record.get("id") is None else str(record["id"])


def _objects_in(record: Record, field: str) -> list[Record]:
    value = record.get(field)
    listed = value if isinstance(value, list) else [value]
    return [each for each in listed if isinstance(each, dict)]


def _duration_of(record: Record) -> Any:
    """A mixed cut stores no duration. It lasts until its last track ends."""
    if "duration" in record or not (tracks := _objects_in(record, "tracks")):
        return record.get("duration")
    try:
        ends = [track.get("offset", 0) + _duration_of(track["cut"]) for track in tracks]
        return math.nan if any(map(math.isnan, ends)) else max(ends)
    except (AttributeError, KeyError, OverflowError, TypeError):
        return None


def _holders(record: Record) -> Iterator[Record]:
    """The record and those of its parts that can hold a label. A cut's are its supervisions."""
    yield record
    for field in ("custom", "supervisions", "tracks", "cut"):
        for part in _objects_in(record, field):
            yield from _holders(part)


class Manifest(Table):
    """Its columns are the fields of the records and of their parts, such as supervisions."""

    rows_are_items = True

    def __init__(self, file: str, text: str) -> None:
        self.file, (self._records, self._places) = file, _parse(file, text)
        self._holders = [list(_holders(record)) for record in self._records]
        fields = (name for parts in self._holders for part in parts for name in part)
        self._fields = list(dict.fromkeys(fields))
        self.paths = [(name,) for name in self._fields]
        self.utterances = [str(_key_of(record)) for record in self._records]

    def durations(self) -> list[Any]:
        """As they are written, and None where there is none."""
        return list(map(_duration_of, self._records))

    def default_column(self) -> str | None:
        """Without a field of labels, a manifest is balanced by its languages."""
        languages = matching(self._fields, LANGUAGE)
        is_clear = len(languages) == 1 and not matching(self._fields, LABEL)
        return self._fields[languages[0]] if is_clear else None

    def _values(self, column: int, count: int | None = None) -> list[list[Any]]:
        field = self._fields[column]
        return [[part[field] for part in parts if field in part] for parts in self._holders[:count]]

    def head(self, column: int) -> list[str] | None:
        rows = self._values(column, HEAD_ROWS)
        is_nested = any(isinstance(value, list | dict) for row in rows for value in row)
        return None if is_nested else [text_of(row[0]) if row else "" for row in rows]

    def words(self, column: int) -> Coded:
        rows = ([*map(text_of, _flattened(row))] for row in self._values(column))
        return as_words([str(row) if len(row) > 1 else "".join(row) for row in rows])

    def keys(self, column: int) -> Keys:
        return np.array(self.utterances, np.dtypes.StringDType())

    def labels(self, column: int, ignore: ClassName | None) -> CountTable:
        values = self._values(column)
        if absent := [at for at, row in enumerate(values) if not row]:
            warn(
                f"{self.file}: {len(absent):,} of {len(values):,} records have no "
                f"{self._fields[column]!r}, and so no class. The first is {self.place(absent[0])}."
            )
        return from_entries([ClassList(_flattened(row)) for row in values], ignore)

    def place(self, row: int) -> str:
        return self._places[row]


def _flattened(values: list[Any]) -> list[Any]:
    """An empty text means no class, as an empty cell does."""
    listed = (value if isinstance(value, list) else [value] for value in values)
    return [each for several in listed for each in several if each != ""]
