"""Reading the forms in which people hold their labels: lists, arrays, tables and mappings.

Neither pandas nor Polars is imported.
"""

import numbers
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.files import is_file_name
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels import columns
from evenfeed.labels.arrow_column import column_of, field_of, read_column
from evenfeed.labels.counts import ClassName, CountTable, count_objects
from evenfeed.labels.encoding import WANTED, in_declared_order, interval_name
from evenfeed.labels.hugging_face import is_hugging_face, read_hugging_face
from evenfeed.labels.plausibility import attributes_fault
from evenfeed.labels.sequences import from_array, from_entries, from_mapping
from evenfeed.labels.table import HEAD_ROWS, ArrowTable, Table, is_arrow, table_of_arrow
from evenfeed.labels.table_labels import read_table


def read_labels(x: Any, ignore: Any, classes: Collection[ClassName] = ()) -> CountTable:
    """The user's `classes` only show whether a table's columns are classes."""
    check_ignore(ignore)
    if isinstance(x, str | os.PathLike):
        raise ArgumentTypeError(
            f"labels must be {WANTED}, got {checks.show(x)}. To read a file, use ef.load_labels "
            "or ef.load_dataset."
        )
    if isinstance(x, Dataset):
        objects, maps = contents_of(x).objects, contents_of(x).label_maps
        if maps:
            offsets, present, pixels = maps.counts.merged()
            return CountTable(x.classes, offsets, present.astype(np.int32), pixels).without(ignore)
        labels = np.where(objects.is_crowd, -1, objects.labels)
        return count_objects(x.classes, len(x), objects.groups(), labels).without(ignore)
    are_pairs = False
    if is_hugging_face(x):
        table = read_hugging_face(x, ignore, classes)
    elif is_arrow(x) and hasattr(x, "schema"):
        columns = table_of_arrow(x)
        columns.how, columns.how_for_several = "Pass table[{!r}]", "Or select the multi-hot ones."
        table = read_table(columns, ignore, classes=classes)
    elif is_arrow(x):
        table = read_column(field_of(x), ignore)
    elif is_frame(x) and len(x.columns) != 1 and not holds_counts(x, classes):
        table = read_table(table_of_frame(x), ignore, classes=classes)
    elif hasattr(x, "shape"):
        table = read_series(x, ignore)
        are_pairs = tuple(x.shape)[1:] == (2,) and not hasattr(x, "tocsr")
    elif isinstance(x, Mapping):
        table = from_mapping(x, ignore)
    else:
        table = from_entries(entries := checks.sequence("labels", x, WANTED), ignore)
        are_pairs = all(type(entry) is tuple and len(entry) == 2 for entry in entries)
    if len(table.classes) >= table.length > 1:
        for name in filter(is_file_name, map(str, table.classes)):
            raise ArgumentError(
                f"labels has file names, such as {checks.show(name)}, in place of classes. Pass "
                "each item's classes alone. To read annotation files, use ef.load_dataset."
            )
    if are_pairs and not classes and (fault := attributes_fault(table)):
        shown = checks.show(list(table.classes))
        raise ArgumentError(f"labels: {fault} For classes, use ef.Labels(x, classes={shown}).")
    return table


def check_ignore(ignore: object) -> None:
    if not isinstance(ignore, str | numbers.Real | np.bool_ | None):
        raise ArgumentTypeError(f"ignore must be one label, such as -1, got {checks.show(ignore)}.")


def checked_keys(keys: object) -> list[str | int]:
    """A `keys` argument, as Python's own text and integers."""
    wanted = "a list of the items' names, such as labels.keys"
    listed = checks.sequence("keys", native(keys), wanted)
    for key in listed:
        if not isinstance(key, str | numbers.Integral):
            raise ArgumentTypeError(f"keys must be {wanted}, but it holds {checks.show(key)}.")
    return list(map(native, listed))


def checked_separator(separator: object) -> str:
    if not checks.instance("separator", separator, str, "text"):
        raise ArgumentError("separator is empty. Give the text between two classes, such as ' '.")
    return str(separator)


def is_frame(x: object) -> bool:
    return all(hasattr(x, name) for name in ("shape", "columns", "dtypes"))


def read_series(x: Any, ignore: object) -> CountTable:
    """Any array. A categorical keeps its own order, since a model learns its codes."""
    table = from_array(x, ignore)
    is_column = is_frame(x) and len(x.columns) == 1
    dtype = _series(x, 0).dtype if is_column else None if is_frame(x) else getattr(x, "dtype", None)
    categories = _declared_categories(dtype)
    return table if categories is None else in_declared_order(table, categories, ignore)


def _declared_categories(dtype: Any) -> list[Any] | None:
    """Filtering leaves unused categories behind, which say nothing unless they were declared."""
    is_declared = type(dtype).__name__ == "Enum" or (
        hasattr(dtype, "ordered")
        and (dtype.ordered or not dtype.categories.is_monotonic_increasing)
    )
    return dtype.categories.to_list() if is_declared else None


def holds_counts(frame: Any, classes: Collection[ClassName]) -> bool:
    """Whether each column counts a class, as `classes` may say.

    Most items lack most classes, so 0 is the commonest count. That tells counts from ages.
    """
    names = list(frame.columns)
    if set(names) <= set(classes) or not any(isinstance(name, str) for name in names):
        return True
    for column, name in enumerate(names):
        values = to_numpy(_series(frame, column))
        if values.dtype.kind not in "biuf" or columns.is_bookkeeping(str(name)):
            return False
        if columns.is_named(name, columns.LABEL, columns.ITEM, columns.INDEX, "y"):
            return False
        larger = np.unique(values[values > 1], return_counts=True)[1]
        if np.isnan(values).any() or larger.max(initial=-1) >= np.count_nonzero(values == 0):
            return False
    return columns.find_box(names) is None


def table_of_frame(frame: Any) -> Table:
    """Only the columns that are needed are converted, since others may be large."""
    import pyarrow as pa

    def load(column: int, count: int | None) -> Any:
        series = _series(frame, column)
        return _as_arrow(series if count is None else series.head(count))

    fields = [(str(name), load(at, HEAD_ROWS).type) for at, name in enumerate(frame.columns)]
    table = ArrowTable(pa.schema(fields), load)
    table.how = "Pass frame[{!r}]"
    table.how_for_several = "If every column counts a class, pass classes=frame.columns."
    return table


def _series(frame: Any, column: int) -> Any:
    return frame.iloc[:, column] if hasattr(frame, "iloc") else frame.to_series(column)


def _as_arrow(series: Any) -> Any:
    import pyarrow as pa

    if hasattr(series, "to_arrow"):
        return series.to_arrow()
    if "interval" in repr(series.dtype):
        series = series.astype("category").cat.rename_categories(interval_name).cat.as_ordered()
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        is_declared = _declared_categories(series.dtype) is not None
        return pa.array(series.cat.as_ordered() if is_declared else series)
    return column_of(series.to_list())
