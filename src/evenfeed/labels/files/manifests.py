"""NeMo's and Lhotse's manifests: a JSON object for each utterance."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError, warn
from evenfeed.labels.columns import is_label_name, is_language_name
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.files.text import numbered_lines, plain_name
from evenfeed.labels.files.words import about_file
from evenfeed.labels.inputs import ClassList, read_labels
from evenfeed.labels.plausibility import check_plausible, warn_of_languages

_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_AUDIO_FIELDS = ("audio_filepath", "audio_filename", "audio_file")

Record = dict[str, Any]


class Manifest(NamedTuple):
    """The records in the order of the file, and where each stands, such as "line 3"."""

    file: str
    records: list[Record]
    places: list[str]

    def keys(self) -> list[str]:
        found = []
        for record, place in zip(self.records, self.places, strict=True):
            if (key := _key_of(record)) is None:
                raise DataError(
                    f"{self.file}, {place} has neither `audio_filepath` nor `id`, so this is not a "
                    "manifest of utterances. For annotations, use ef.load_dataset."
                )
            found.append(key)
        return found

    def durations(self) -> list[Any]:
        """As they are written, and None where there is none."""
        return list(map(_duration_of, self.records))


def is_manifest(file: str, text: str) -> bool:
    return plain_name(file).endswith((".json", ".jsonl")) or bool(_START.match(text))


def parse(file: str, text: str) -> Manifest:
    """Read JSON lines, or the one JSON list of Lhotse's older manifests."""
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
    return Manifest(file, records, places)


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


def read_manifest_labels(
    manifest: Manifest, column: str | None, ignore: ClassName | None
) -> CountTable:
    keys = manifest.keys()
    holders = [list(_holders(record)) for record in manifest.records]
    fields = list(dict.fromkeys(name for parts in holders for part in parts for name in part))

    def values_of(field: str) -> list[list[Any]]:
        return [[part[field] for part in parts if field in part] for parts in holders]

    named = [column] if column is not None else list(filter(is_label_name, fields))
    languages = list(filter(is_language_name, fields))
    candidates = named or languages
    if len(candidates) != 1 or candidates[0] not in fields:
        fault = ": which field holds the labels?" if column is None else f" has no {column!r}."
        raise DataError(
            f"{manifest.file}{fault} Pass column= with one of "
            f"{', '.join(map(checks.show, fields[:40]))}. For durations, use ef.load_lengths."
        )
    field, values = candidates[0], values_of(candidates[0])
    for other in languages if column is None and named else ():
        if len({str(value) for row in values_of(other) for value in row}) > 1:
            warn_of_languages(manifest.file, field, other)
    if absent := [at for at, row in enumerate(values) if not row]:
        warn(
            f"{manifest.file}: {len(absent):,} of {len(values):,} records have no {field!r}, and "
            f"so no class. The first is {manifest.places[absent[0]]}."
        )
    rows = [ClassList(_flattened(row)) for row in values]
    try:
        table = read_labels(rows, ignore).with_keys(keys)
    except (ArgumentError, ArgumentTypeError) as error:
        fault = about_file(error, lambda item: manifest.places[item])
        raise DataError(f"{manifest.file}, under {field!r}: {fault}") from error
    if not absent:
        check_plausible(manifest.file, table, ignore, None)
    return table


def _flattened(values: list[Any]) -> list[Any]:
    """An empty text means no class, as an empty cell does."""
    listed = (value if isinstance(value, list) else [value] for value in values)
    return [each for several in listed for each in several if each != ""]
