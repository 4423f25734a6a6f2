"""Arrow's columns as a table, with Hugging Face's class names. pyarrow is imported only for one."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.labels.arrow_column import is_list_type, is_plain_type, plain_or_coded, read_column
from evenfeed.labels.cells import as_words, text_of
from evenfeed.labels.chooser import read_table
from evenfeed.labels.counts import ClassName, CountTable, Keys
from evenfeed.labels.encoding import Coded
from evenfeed.labels.table import HEAD_ROWS, Table

Path = tuple[str, ...]


def is_arrow(x: object) -> bool:
    module = sys.modules.get("pyarrow")
    kinds = ("Array", "ChunkedArray", "Table", "RecordBatch")
    return any(isinstance(x, getattr(module, kind, ())) for kind in kinds)


def read_arrow(x: Any, ignore: ClassName | None) -> CountTable:
    if not hasattr(x, "schema"):
        return read_column(x, ignore)
    table = ArrowTable(x.schema, lambda name, count: x.column(name)[:count], has_features=False)
    table.how, table.how_for_several = "Pass table[{!r}]", "Or select only the multi-hot ones."
    return read_table(table, ignore)


class ArrowTable(Table):
    """Each field of a struct is a column of its own, as in "objects.category".

    Args:
        schema: The table's Arrow schema.
        load: Gives the column with a name: that many of its first rows, or all for None.
        has_features: Whether to use the features that Hugging Face keeps in a schema's metadata.
    """

    def __init__(
        self, schema: Any, load: Callable[[str, int | None], Any], *, has_features: bool
    ) -> None:
        if len(set(schema.names)) < len(schema.names):
            raise ArgumentError(f"Two columns have one name: {checks.show(schema.names)}.")
        self._schema, self._load, self.paths = schema, cache(load), fields_of(schema)
        self._names = class_names_in(schema) if has_features else {}
        self.declared = [at for at, path in enumerate(self.paths) if path in self._names]

    def head(self, column: int) -> list[str] | None:
        name = self.paths[column][0]
        if not is_plain_type(self._schema.field(name).type):
            return None
        return list(map(text_of, self._load(name, HEAD_ROWS).to_pylist()))

    def words(self, column: int) -> Coded:
        return as_words(plain_or_coded(self._whole(column)))

    def keys(self, column: int) -> Keys:
        return partial(stripped_texts, self._whole(column))

    def labels(self, column: int, ignore: ClassName | None) -> CountTable:
        path = self.paths[column]
        return read_column(self._whole(column), ignore, path[1:], self._names.get(path))

    def _whole(self, column: int) -> Any:
        import pyarrow as pa

        values = self._load(self.paths[column][0], None)
        return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def stripped_texts(column: Any) -> NDArray[Any]:
    """A ChunkedArray as text. Only one chunk at a time becomes Python's objects."""
    import pyarrow.compute as pc

    texts, start = np.empty(len(column), np.dtypes.StringDType()), 0
    for chunk in column.chunks:
        stripped = pc.utf8_trim_whitespace(chunk.cast("large_string").fill_null(""))
        texts[start : start + len(chunk)] = stripped.to_numpy(zero_copy_only=False)
        start += len(chunk)
    return texts


def fields_of(schema: Any) -> list[Path]:
    """The path of every column, or of its fields if it has any."""
    return list(_leaves(schema, ()))


def class_names_in(schema: Any) -> dict[Path, list[str]]:
    """The names of each `ClassLabel` that Hugging Face has noted in the schema."""
    return dict(_class_labels(_features(schema), ()))


def _leaves(fields: Any, above: Path) -> Iterator[Path]:
    from pyarrow import types

    for field in fields:
        kind = field.type
        while is_list_type(kind):
            kind = kind.value_type
        if types.is_struct(kind):
            yield from _leaves(kind, (*above, field.name))
        else:
            yield (*above, field.name)


def _features(schema: Any) -> Any:
    try:
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        return stored.get("info", {}).get("features")
    except (ValueError, AttributeError) as error:
        raise ArgumentError(f"Its Hugging Face metadata is damaged ({error}).") from error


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
