"""NeMo's and Lhotse's manifests: JSON lines with an utterance on each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evenfeed.core.errors import DataError
from evenfeed.labels.arrow_column import listed
from evenfeed.labels.columns import LABEL, LANGUAGE, matching
from evenfeed.labels.counts import Keys
from evenfeed.labels.files.json_lines import Places, Record, RecordTable, read_records

_AUDIO_FIELDS = ("audio_filepath", "audio_filename", "audio_file")
_PARTS = ("custom", "supervisions", "tracks", "cut")


def table_of_records(file: str, text: str) -> RecordTable:
    records, place = read_records(file, text)
    first = records[0].keys()
    if not (first & {*_AUDIO_FIELDS} or ("id" in first and first & {"duration", *_PARTS})):
        if len(records) == 1 and all(type(each) in (list, dict) for each in records[0].values()):
            raise DataError(f"{file} has no rows of labels. For annotations, use ef.load_dataset.")
        return RecordTable(file, records, place)
    table = _Manifest(file, records, place)
    fields = [".".join(path) for path in table.paths]
    languages = matching(fields, LANGUAGE)
    if len(languages) == 1 and not matching(fields, LABEL):
        table.label_column = fields[languages[0]]
    return table


class _Manifest(RecordTable):
    rows_are_items = True

    def __init__(self, file: str, records: list[Record], place: Places) -> None:
        self._utterances = _utterances_in(file, records, place)
        super().__init__(file, list(map(_with_its_parts, records)), place)

    def keys(self, column: int | None) -> Keys:
        return np.array(self._utterances, np.dtypes.StringDType())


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
