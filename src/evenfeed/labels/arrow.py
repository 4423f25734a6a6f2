"""An Arrow schema as a table, with Hugging Face's class names."""

import errno
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from evenfeed.core.errors import ArgumentError, DataError, UnavailableError
from evenfeed.labels.arrow_column import field_of, is_list_type, is_plain_type
from evenfeed.labels.table import Path, Table

_TRANSPORT_FAULTS = (ConnectionError, TimeoutError, PermissionError)


def is_arrow(x: object) -> bool:
    module = sys.modules.get("pyarrow")
    kinds = ("Array", "ChunkedArray", "Table", "RecordBatch")
    return any(isinstance(x, getattr(module, kind, ())) for kind in kinds)


@contextmanager
def arrow_errors(name: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, _TRANSPORT_FAULTS) or getattr(error, "errno", None) == errno.EIO:
            raise UnavailableError(
                f"Cannot read {name}: {error}. Check the disk or the connection."
            ) from None
        raise DataError(
            f"{name} is damaged, or is not Parquet or Arrow ({error}). Copy it again."
        ) from error


class ArrowTable(Table):
    """`load` gives the column at a place in the schema: that many rows, or all for None."""

    def __init__(self, schema: Any, load: Callable[[int, int | None], Any], file: str = "") -> None:
        self.schema, self.file, load = schema, file, cache(load)
        leaves = [(top, path) for top, field in enumerate(schema) for path in _leaves(field)]

        def load_field(column: int, count: int | None) -> Any:
            top, path = leaves[column]
            return field_of(load(top, count), path[1:])

        super().__init__([path for _, path in leaves], load_field)
        is_plain = [is_plain_type(field.type) for field in schema]
        self.nested = {at for at, (top, _) in enumerate(leaves) if not is_plain[top]}


def table_of_arrow(table: Any, file: str = "") -> ArrowTable:
    """From a pyarrow Table or RecordBatch."""
    return ArrowTable(table.schema, lambda at, count: table.column(at)[:count], file)


def _leaves(field: Any) -> Iterator[Path]:
    from pyarrow import types

    kind = field.type
    while is_list_type(kind):
        kind = kind.value_type
    if types.is_struct(kind):
        yield from ((field.name, *path) for each in kind for path in _leaves(each))
    else:
        yield (field.name,)


def class_names_in(schema: Any, file: str = "") -> dict[Path, list[str]]:
    """The names of each `ClassLabel` that Hugging Face has noted in the schema."""
    try:
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        return dict(_class_labels(stored.get("info", {}).get("features"), ()))
    except (ValueError, AttributeError, TypeError) as error:
        raise (DataError if file else ArgumentError)(
            f"{file or 'labels'}: its Hugging Face metadata is damaged ({error}). Save it again."
        ) from error


def _class_labels(feature: Any, path: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each `ClassLabel` in a feature's JSON, and its names. Lists add nothing to the path."""
    if isinstance(feature, list):
        for each in feature:
            yield from _class_labels(each, path)
    elif isinstance(feature, dict):
        if feature.get("_type") == "ClassLabel" and feature.get("names"):
            yield path, list(map(str, feature["names"]))
        elif isinstance(feature.get("_type"), str):
            yield from _class_labels(feature.get("feature"), path)
        else:
            for name, each in feature.items():
                yield from _class_labels(each, (*path, name))
