"""Parquet files as one table. Of most columns, only the first rows are read."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.labels.arrow_column import is_plain_type, pa, pq
from evenfeed.labels.table import HEAD_ROWS, ArrowTable, arrow_errors, class_names_in

PARQUET_SUFFIXES = (".parquet", ".pq")


class ParquetTable(ArrowTable):
    """The rows of all shards, in order.

    Attributes:
        footers: Each shard's metadata.
        starts: Each shard's first row, and then the number of all rows.
    """

    def __init__(self, shards: Sequence[str]) -> None:
        self.shards = shards
        parts = _each(shards, lambda file: (file.schema_arrow, file.metadata))
        schema, self.footers = parts[0][0], [footer for _, footer in parts]
        counts = (sum(f.row_group(n).num_rows for n in range(f.num_row_groups)) for _, f in parts)
        self.starts = [0, *itertools.accumulate(counts)]
        with arrow_errors(shards[0]):
            for file, (own, _) in zip(shards, parts, strict=True):
                refuse_other_schema(file, own, shards[0], schema)
            if len(set(schema.names)) < len(schema):
                raise DataError(f"{shards[0]} has two columns of one name. Rename one.")
            super().__init__(schema, self._column, shards[0])

    @cached_property
    def _head(self) -> Any:
        names = [field.name for field in self.schema if is_plain_type(field.type)]

        def first_rows(file: Any) -> Any:
            batch = next(file.iter_batches(HEAD_ROWS, columns=names), None)
            return _validated(file.read(names) if batch is None else batch)

        return _each(self.shards[:1], first_rows)[0]

    @cached_property
    def _flags(self) -> list[str]:
        """The columns that may be multi-hot. There can be thousands, so they are read together."""
        return [name for name, cells in self._head.to_pydict().items() if {*cells} <= {0, 1, None}]

    @cached_property
    def _flag_columns(self) -> Any:
        return self.read(self._flags)

    def _column(self, column: int, count: int | None) -> Any:
        name = self.schema[column].name
        if count is not None:
            return self._head.column(name)
        return (self._flag_columns if name in self._flags else self.read([name])).column(name)

    def read(self, names: list[str]) -> Any:
        """Whole columns. With a name such as "image.path", the structs have only that field."""
        table = pa.concat_tables(_each(self.shards, lambda file: _validated(file.read(names))))
        if len(table) != self.starts[-1] or not table.num_columns:
            raise DataError(f"{self.file} or a later shard is damaged. Copy them again.")
        return table

    def place(self, row: int) -> str:
        return f"row {row - self.starts[bisect.bisect_right(self.starts, row) - 1]}"

    def file_of(self, row: int) -> str:
        return self.shards[bisect.bisect_right(self.starts, row) - 1]


def _each(shards: Sequence[str], take: Callable[[Any], Any]) -> list[Any]:
    """What `take` makes of each open ParquetFile."""

    def one(file: str) -> Any:
        with storage.opened(file) as stream, arrow_errors(file):
            return take(pq.ParquetFile(stream))

    return list(storage.each(one, shards, is_remote=storage.is_url(shards[0])))


def _validated(table: Any) -> Any:
    table.validate(full=True)
    return table


def refuse_other_schema(file: str, schema: Any, first: str, wanted: Any) -> None:
    if not schema.equals(wanted) or class_names_in(schema, file) != class_names_in(wanted, first):
        raise DataError(
            f"{file} has other columns or classes than {first}. Load each alone, and join them "
            "with ef.concat."
        )
