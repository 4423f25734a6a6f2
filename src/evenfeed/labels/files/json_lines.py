"""JSON lines as a table.

pyarrow's own parser refuses a field whose type varies, as COCO's `segmentation` does.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.labels.arrow_column import column_of
from evenfeed.labels.files.text import numbered_lines, plain_name
from evenfeed.labels.table import Path, Table

_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)

Record = dict[str, Any]


def is_json(file: str, text: str) -> bool:
    return plain_name(file).endswith((".json", ".jsonl")) or bool(_START.match(text))


def read_records(file: str, text: str) -> tuple[list[Record], list[str]]:
    """The objects on the lines, or in one JSON list, and where each stands. NaN becomes None."""
    if text.lstrip().startswith("["):
        records = _decoded(file, text, 1)
        places = [f"record {at + 1}" for at in range(len(records))]
    else:
        lines = numbered_lines(text)
        records = [_decoded(file, line, number) for number, line in lines.items()]
        places = [f"line {number}" for number in lines]
    if not records:
        raise DataError(f"{file} is empty. It needs a JSON object for each item.")
    for record, place in zip(records, places, strict=True):
        if not isinstance(record, dict):
            raise DataError(f"{file}, {place}: {checks.show(record)} is not an object. Remove it.")
    return records, places


def _decoded(file: str, text: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise DataError(
            f"{file}, line {line} is not valid JSON ({getattr(error, 'msg', error)}). Each line "
            "needs one whole object. For other annotations, use ef.load_dataset."
        ) from error


class RecordTable(Table):
    """Its columns are the fields of the records, and those of the objects directly within them."""

    def __init__(self, file: str, records: list[Record], places: list[str]) -> None:
        self.file, self._records, self._places = file, records, places
        fields: dict[str, dict[str, None]] = {}
        for record in records:
            for name, value in record.items():
                inner = value[0] if value and type(value) is list else value
                if name not in fields:
                    fields[name] = {}
                if type(inner) is dict:
                    fields[name].update(dict.fromkeys(inner))
        paths: list[Path] = []
        for name, inner in fields.items():
            paths += [(name, each) for each in inner] or [(name,)]
        super().__init__(paths, self._column)
        self.nested = {at for at, path in enumerate(paths) if len(path) > 1}

    def _column(self, column: int, count: int | None) -> Any:
        return column_of([_value_at(each, self.paths[column]) for each in self._records[:count]])

    def values(self, column: int) -> Iterator[Any]:
        return (_value_at(record, self.paths[column]) for record in self._records)

    def place(self, row: int) -> str:
        return self._places[row]


def _value_at(record: Record, path: Path) -> Any:
    """Objects may be a dict of lists or a list of dicts, and both give a list."""
    value = record.get(path[0])
    if len(path) == 1:
        return value
    if isinstance(value, list):
        return [each.get(path[1]) if isinstance(each, dict) else None for each in value]
    return value.get(path[1]) if isinstance(value, dict) else None
