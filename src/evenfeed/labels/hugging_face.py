"""Labels of a Hugging Face dataset, from its Arrow table, so that no audio or image is decoded."""

import sys
from collections.abc import Collection
from typing import Any

from evenfeed.core.errors import ArgumentTypeError
from evenfeed.labels.arrow_column import field_of, pa, read_column
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.table import ArrowTable
from evenfeed.labels.table_labels import read_table

_KINDS = {
    "arrow_dataset": ("Dataset", "Column"),
    "dataset_dict": ("DatasetDict", "IterableDatasetDict"),
    "iterable_dataset": ("IterableDataset",),
    "table": ("Table",),
}
_REFUSED = {
    "IterableDataset": "a stream, whose items cannot be taken by index. Load it without "
    "streaming=True, or balance it with ef.BalancedStream.",
    "Table": "a dataset's `data`, which does not follow select, shuffle or filter. Pass the "
    "dataset itself.",
}


def _kind(x: object) -> str | None:
    """Its class in `datasets`. That is found by submodule, as many projects have such a package."""
    modules = ((sys.modules.get(f"datasets.{m}"), n) for m, names in _KINDS.items() for n in names)
    kinds = (name for module, name in modules if isinstance(x, getattr(module, name, ())))
    return next(kinds, None)


def _origin(column: Any) -> tuple[Any, tuple[str, ...]]:
    """A column's dataset, and the names that lead to it: dataset["objects"]["category"]."""
    path: tuple[str, ...] = ()
    while _kind(column) == "Column":
        column, path = column.source, (column.column_name, *path)
    return column, path


def is_hugging_face(x: Any) -> bool:
    """A column under a transform is what the transform makes of it, and is read as a list."""
    kind = _kind(x)
    return bool(kind and (kind != "Column" or _origin(x)[0].format["type"] != "custom"))


def read_hugging_face(
    x: Any, ignore: ClassName | None, classes: Collection[ClassName]
) -> CountTable:
    if isinstance(x, dict):
        raise ArgumentTypeError(f"labels has the splits {list(x)}. Pass one, as dataset['train'].")
    if (kind := _kind(x)) in _REFUSED:
        raise ArgumentTypeError(f"labels is {_REFUSED[kind]}")
    dataset, path = _origin(x)
    if path:
        return read_column(field_of(_column(dataset, path[0]), path[1:]), ignore).counted()
    return read_table(table_of_dataset(dataset), ignore, classes=classes)


def table_of_dataset(dataset: Any, origin: str = "") -> ArrowTable:
    """With an `origin`, its faults are those of a file with that name."""
    schema = dataset.features.arrow_schema
    table = ArrowTable(schema, lambda at, count: _column(dataset, schema[at].name, count), origin)
    table.rows_are_items = True
    if not origin:
        table.how = "Pass dataset.select_columns({!r})"
        table.how_for_several = "A list selects multi-hot ones."
    return table


def _column(dataset: Any, name: str, count: int | None = None) -> Any:
    # `select`, `shuffle` and `filter` leave the table as it is, and keep a list of its rows.
    # The public ways to apply that list take a Python call for each row.
    column, rows = dataset.data.column(name), dataset._indices
    if rows is None or count is None:
        return column[:count] if rows is None else column.take(rows.column(0))
    # `take` first joins the column's chunks, which fails beyond 2 GB of text.
    cells = (column.slice(row, 1) for row in rows.column(0)[:count].to_pylist())
    return pa.chunked_array([chunk for cell in cells for chunk in cell.chunks], column.type)
