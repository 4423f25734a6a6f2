"""JSON lines as a table, and NeMo's and Lhotse's manifests, which have an utterance on each line.

pyarrow's own parser refuses a field whose type varies, as COCO's `segmentation` does.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import Any

import msgspec
import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.labels.arrow_column import column_of, listed
from evenfeed.labels.columns import LABEL, LANGUAGE, matching
from evenfeed.labels.encoding import Places
from evenfeed.labels.files.paths import numbered_lines, plain_name
from evenfeed.labels.table import RLE_FIELDS, Path, Table

_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
_REFUSED = (msgspec.DecodeError, UnicodeError, RecursionError)

Record = dict[str, Any]
_AUDIO_FIELDS = ("audio_filepath", "audio_filename", "audio_file")
_PARTS = ("custom", "supervisions", "tracks", "cut")


def is_json(file: str, text: str) -> bool:
    return plain_name(file).endswith((".json", ".jsonl")) or bool(_START.match(text))


def read_records(file: str, text: str) -> tuple[list[Record], Places]:
    """The objects on the lines, or in one JSON list, and where each stands. NaN becomes None."""
    with suppress(*_REFUSED):
        records = msgspec.json.Decoder(dict).decode_lines(text)
        if len(records) == text.count("\n") + (not text.endswith("\n")):
            return records, lambda at: f"line {at + 1}"
    if text.lstrip().startswith("["):
        records = _decoded(file, text, lambda line: f"line {line}")
        unit, numbers = "record", list(range(1, len(records) + 1))
    else:
        lines = numbered_lines(text)
        unit, numbers = "line", list(lines)
        records = decode_each(file, list(lines.values()), lambda at: f"line {numbers[at]}")
    if not records:
        raise DataError(f"{file} is empty. It needs a JSON object for each item.")
    for record, number in zip(records, numbers, strict=True):
        if not isinstance(record, dict):
            fault = f"{checks.show(record)} is not an object"
            raise DataError(f"{file}, {unit} {number}: {fault}. Remove it.")
    return records, lambda at: f"{unit} {numbers[at]}"


def decode_each(file: str, texts: Sequence[str | bytes], place: Places) -> list[Any]:
    """msgspec is several times as fast as `json`, but refuses NaN, which Python writes."""
    with suppress(*_REFUSED):
        return list(map(msgspec.json.decode, texts))
    return [_decoded(file, text, lambda _, at=at: place(at)) for at, text in enumerate(texts)]


def _decoded(file: str, text: str | bytes, place_of_line: Callable[..., str]) -> Any:
    try:
        return _DECODER.decode(text if isinstance(text, str) else text.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{file}, {place_of_line(getattr(error, 'lineno', 1))} is not valid JSON "
            f"({getattr(error, 'msg', error)}). Each item needs one whole object. For other "
            "annotations, use ef.load_dataset."
        ) from error


class RecordTable(Table):
    """Its columns are the fields of the records, and those of the objects directly within them."""

    def __init__(self, file: str, records: list[Record], place: Places) -> None:
        self.file, self._records = file, records
        paths: list[Path] = []
        for name in dict.fromkeys(chain.from_iterable(records)):
            inner: dict[str, None] = {}
            if not {dict, list}.isdisjoint(map(type, _field(records, name))):
                lists = (v for v in _field(records, name) if v and type(v) is list)
                entries = chain.from_iterable(v for v in lists if type(v[0]) is dict)
                cells = chain(_field(records, name), entries)
                inner = dict.fromkeys(chain.from_iterable(v for v in cells if type(v) is dict))
            is_struct = inner and inner.keys() != RLE_FIELDS
            paths += [(name, each) for each in inner] if is_struct else [(name,)]
        super().__init__(paths, self._column, place)
        self.nested = {at for at, path in enumerate(paths) if len(path) > 1}

    def _column(self, column: int, count: int | None) -> Any:
        return column_of(list(islice(self.values(column), count)))

    def values(self, column: int) -> Iterator[Any]:
        name, *inner = self.paths[column]
        values = _field(self._records, name)
        return map(_within, values, repeat(inner[0])) if inner else values


def _field(records: list[Record], name: str) -> Iterator[Any]:
    return map(dict.get, records, repeat(name))


def _within(value: Any, name: str) -> Any:
    """Objects may be a dict of lists or a list of dicts, and both give a list."""
    if isinstance(value, list):
        return [each.get(name) if isinstance(each, dict) else None for each in value]
    return value.get(name) if isinstance(value, dict) else None


def table_of_records(file: str, text: str) -> RecordTable:
    records, place = read_records(file, text)
    first = records[0].keys()
    if not (first & {*_AUDIO_FIELDS} or ("id" in first and first & {"duration", *_PARTS})):
        if len(records) == 1 and all(type(each) in (list, dict) for each in records[0].values()):
            raise DataError(f"{file} has no rows of labels. For annotations, use ef.load_dataset.")
        return RecordTable(file, records, place)
    keys = np.array(_utterances_in(file, records, place), np.dtypes.StringDType())
    table = RecordTable(file, list(map(_with_its_parts, records)), place)
    table.own_keys, table.rows_are_items = keys, True
    fields = [".".join(path) for path in table.paths]
    languages = matching(fields, LANGUAGE)
    if len(languages) == 1 and not matching(fields, LABEL):
        table.label_column = fields[languages[0]]
    return table


def _utterances_in(file: str, records: list[Record], place: Places) -> list[str]:
    """NeMo has no ids, and tells the utterances of one recording apart by their offsets."""
    keys = []
    for at, record in enumerate(records):
        audio = next(filter(None, map(record.get, _AUDIO_FIELDS)), None)
        if not audio and record.get("id") is None:
            raise DataError(
                f"{file}, {place(at)} has neither `audio_filepath` nor `id`, so this is not a "
                "manifest of utterances. For annotations, use ef.load_dataset."
            )
        offset = f"@{record['offset']}" if audio and record.get("offset") else ""
        keys.append(f"{audio or record['id']}{offset}")
    return keys


def _objects_in(record: Record, field: str) -> list[Record]:
    return [each for each in listed(record.get(field)) if isinstance(each, dict)]


def _duration_of(record: Record) -> Any:
    """As it is written, or None. A mixed cut stores none, and lasts until its last track ends."""
    if "duration" in record or not (tracks := _objects_in(record, "tracks")):
        return record.get("duration")
    try:
        return max(track.get("offset", 0) + _duration_of(track["cut"]) for track in tracks)
    except (AttributeError, KeyError, OverflowError, TypeError):
        return None


def _parts(record: Record) -> Iterator[Record]:
    for part in (part for field in _PARTS for part in _objects_in(record, field)):
        yield part
        yield from _parts(part)


def _with_its_parts(record: Record) -> Record:
    """A cut's labels are those of its supervisions, so their fields become its own."""
    if record.keys().isdisjoint(_PARTS):
        return record
    gathered: dict[str, list[Any]] = {}
    for part in _parts(record):
        for name, value in part.items():
            gathered.setdefault(name, []).extend(listed(value))
    fields = {name: each[0] if len(each) == 1 else each for name, each in gathered.items()} | record
    fields["duration"] = _duration_of(record)
    return {name: value for name, value in fields.items() if name not in _PARTS}
