"""Labels of a Hugging Face dataset, from its Arrow table, so that no audio or image is decoded."""

import sys
from collections.abc import Collection
from typing import Any

from evenfeed.core.errors import ArgumentTypeError
from evenfeed.labels.arrow import ArrowTable, class_names_in
from evenfeed.labels.arrow_column import field_of, read_column
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.table_labels import read_table


def _is(x: object, module: str, *names: str) -> bool:
    """By submodule, because many projects have a `datasets` package of their own."""
    found = sys.modules.get(f"datasets.{module}")
    return any(isinstance(x, getattr(found, name, ())) for name in names)


def _is_of_splits(x: object) -> bool:
    return _is(x, "dataset_dict", "DatasetDict", "IterableDatasetDict")


def _is_stream(x: object) -> bool:
    return _is(x, "iterable_dataset", "IterableDataset")


def _is_storage(x: object) -> bool:
    return _is(x, "table", "Table")


def _origin(column: Any) -> tuple[Any, tuple[str, ...]]:
    """A column's dataset, and the names that lead to it: dataset["objects"]["category"]."""
    path: tuple[str, ...] = ()
    while _is(column, "arrow_dataset", "Column"):
        column, path = column.source, (column.column_name, *path)
    return column, path


def is_hugging_face(x: Any) -> bool:
    """A column under a transform is what the transform makes of it, and is read as a list."""
    if _is(x, "arrow_dataset", "Column"):
        return bool(_origin(x)[0].format["type"] != "custom")
    return _is(x, "arrow_dataset", "Dataset") or _is_of_splits(x) or _is_stream(x) or _is_storage(x)


def read_hugging_face(
    x: Any, ignore: ClassName | None, classes: Collection[ClassName]
) -> CountTable:
    if _is_of_splits(x):
        raise ArgumentTypeError(f"labels has the splits {list(x)}. Pass one, as dataset['train'].")
    if _is_stream(x):
        raise ArgumentTypeError(
            "labels is a streaming dataset, whose items cannot be taken by index. Load it without "
            "streaming=True."
        )
    if _is_storage(x):
        raise ArgumentTypeError(
            "labels is a dataset's `data`, which does not follow select, shuffle or filter. Pass "
            "the dataset itself."
        )
    dataset, path = _origin(x)
    if path:
        return read_column(field_of(_column(dataset, path[0]), path[1:]), ignore)
    return read_table(table_of_dataset(dataset), ignore, classes=classes)


def table_of_dataset(dataset: Any, origin: str = "") -> ArrowTable:
    """With an `origin`, its faults are those of a file with that name."""
    schema = dataset.features.arrow_schema
    table = ArrowTable(schema, lambda at, count: _column(dataset, schema[at].name, count), origin)
    table.class_names, table.rows_are_items = class_names_in(schema, origin), True
    if not origin:
        table.how = "Pass dataset.select_columns({!r})"
        table.how_for_several = "A list selects multi-hot ones."
    return table


def _column(dataset: Any, name: str, count: int | None = None) -> Any:
    # `select`, `shuffle` and `filter` leave the table as it is, and keep a list of its rows.
    # The public ways to apply that list take a Python call for each row.
    column, rows = dataset.data.column(name), dataset._indices
    return column[:count] if rows is None else column.take(rows.column(0)[:count])
