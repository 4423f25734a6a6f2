"""The one table of columns that every kind of file and every container becomes."""

import errno
import json
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError, EvenfeedError, UnavailableError
from evenfeed.labels.arrow_column import (
    coded,
    field_of,
    flattened,
    is_list_type,
    is_plain_type,
    pa,
    pc,
)
from evenfeed.labels.counts import Keys
from evenfeed.labels.encoding import Coded, Places
from evenfeed.labels.plausibility import refusal
from evenfeed.labels.words import as_words, text_of

HEAD_ROWS = 20
_BATCH_ROWS = 4096

Path = tuple[str, ...]
"""A column's name, followed by those of the fields within it. Lists add nothing to a path."""
RLE_FIELDS = {"counts", "size"}
"""Those of COCO's run-length masks, each of which stays one value."""
_TRANSPORT_FAULTS = (ConnectionError, TimeoutError, PermissionError)


class Table:
    """Arrow columns, which are given by their places and are loaded only when they are needed.

    Each field of a struct is a column of its own, as in "objects.category".

    Args:
        paths: The path of each column.
        load: Gives a column as a ChunkedArray: that many of its first rows, or all for None.
        place: Says where a row stands.

    Attributes:
        file: It is empty for a table in memory.
        class_names: The classes of each column that the container itself marks as labels.
        nested: The columns that are known, without loading them, not to hold single values.
        is_text: The file has no types, so a cell's spelling says whether it is a number.
        has_header: If not, the reader has made the names up.
        rows_are_items: Its owner takes items by row, so the rows of one image are never joined.
        own_keys: The items' names, if the kind of file says which they are.
        label_column: The one that the kind of file makes the default.
        how: Tells the user how to choose a column, with a place for its name.
        how_for_several: Tells how to say that several columns are classes.
    """

    file = ""
    class_names: Mapping[Path, list[str]] = {}
    nested: Collection[int] = ()
    is_text = False
    has_header = True
    rows_are_items = False
    own_keys: Keys | None = None
    label_column: str | None = None
    how = "Pass column={!r}"
    how_for_several = "A list names multi-hot ones."

    def __init__(
        self,
        paths: list[Path],
        load: Callable[[int, int | None], Any],
        place: Places = "row {}".format,
    ) -> None:
        self.paths, self._load, self._place = paths, cache(load), place

    def column(self, column: int) -> Any:
        return self._load(column, None)

    def head(self, column: int) -> list[str] | None:
        """The first cells as text. It is None if they are lists, images or the like."""
        if column in self.nested or not is_plain_type(self._load(column, HEAD_ROWS).type):
            return None
        return list(map(text_of, self._load(column, HEAD_ROWS).to_pylist()))

    def words(self, column: int) -> Coded:
        """Each cell, or each entry of its lists, as stripped text."""
        return as_words(coded(flattened(self.column(column))[1]))

    def values(self, column: int) -> Iterator[Any]:
        """Each cell as Python's own objects. It is None if the cell is empty."""
        whole = self.column(column)
        for start in range(0, len(whole), _BATCH_ROWS):
            yield from whole.slice(start, _BATCH_ROWS).to_pylist()

    def keys(self, column: int | None) -> Keys | None:
        """The items' names, given the column that has them."""
        if self.own_keys is not None or column is None:
            return self.own_keys
        return partial(stripped_texts, self.column(column))

    def place(self, row: int) -> str:
        return self._place(row)

    def file_of(self, row: int) -> str:
        return self.file

    def release(self) -> None:
        """Free the columns. Only the rows' places can be asked for afterwards."""
        self._load.cache_clear()

    def check_rows(self, key: int | None) -> None:
        """Refuse rows that are no items, given the column that names the items."""

    def refusal(self, message: str) -> EvenfeedError:
        return refusal(self.file, message)


def stripped_texts(column: Any) -> NDArray[Any]:
    """Only one chunk at a time becomes Python's objects."""
    texts, start = np.empty(len(column), np.dtypes.StringDType()), 0
    for chunk in field_of(column).chunks:
        stripped = pc.utf8_trim_whitespace(chunk.cast("large_string").fill_null(""))
        texts[start : start + len(chunk)] = stripped.to_numpy(zero_copy_only=False)
        start += len(chunk)
    return texts


def is_arrow(x: object) -> bool:
    module = sys.modules.get("pyarrow")
    kinds = ("Array", "ChunkedArray", "Table", "RecordBatch")
    return any(isinstance(x, getattr(module, kind, ())) for kind in kinds)


@contextmanager
def arrow_errors(name: str) -> Iterator[None]:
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
        self.class_names = class_names_in(schema, file)


def table_of_arrow(table: Any, file: str = "") -> ArrowTable:
    """From a pyarrow Table or RecordBatch."""
    return ArrowTable(table.schema, lambda at, count: table.column(at)[:count], file)


def _leaves(field: Any) -> Iterator[Path]:
    kind = field.type
    while is_list_type(kind):
        kind = kind.value_type
    if pa.types.is_struct(kind) and {each.name for each in kind} != RLE_FIELDS:
        yield from ((field.name, *path) for each in kind for path in _leaves(each))
    else:
        yield (field.name,)


def class_names_in(schema: Any, file: str = "") -> dict[Path, list[str]]:
    """The names of each `ClassLabel` that Hugging Face has noted in the schema."""
    try:
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        return dict(_class_labels(stored.get("info", {}).get("features"), ()))
    except (ValueError, AttributeError, TypeError) as error:
        message = f"its Hugging Face metadata is damaged ({error}). Save it again."
        raise refusal(file, message) from error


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
