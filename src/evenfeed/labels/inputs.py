"""The forms in which people hold their labels: lists, arrays and tables.

Neither pandas nor Polars is imported.
"""

import numbers
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.files import is_file_name
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels import columns, encoding
from evenfeed.labels.arrow_column import column_of, field_of, pa, read_column
from evenfeed.labels.counts import ClassName, CountTable, count_objects
from evenfeed.labels.encoding import WANTED, from_array, from_entries, from_mapping
from evenfeed.labels.hugging_face import is_hugging_face, read_hugging_face
from evenfeed.labels.plausibility import attributes_fault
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
        arrow = table_of_arrow(x)
        arrow.how, arrow.how_for_several = "Pass table[{!r}]", "Or select the multi-hot ones."
        table = read_table(arrow, ignore, classes=classes)
    elif _is_frame(x) and not _holds_counts(x, classes):
        table = read_table(_table_of_frame(x), ignore, classes=classes)
    elif is_arrow(x) or (not _is_frame(x) and _declares_classes(x)):
        table = read_column(field_of(x if is_arrow(x) else _as_arrow(x)), ignore).counted()
    elif hasattr(x, "shape"):
        table = from_array(x, ignore)
        are_pairs = tuple(x.shape)[1:] == (2,) and not hasattr(x, "tocsr")
    elif isinstance(x, Mapping):
        table = from_mapping(x, ignore)
        for name in filter(columns.is_label_name, x if table.counts.max(initial=0) > 1 else ()):
            raise ArgumentError(f"labels seems to be a dict of columns. Pass labels[{name!r}].")
    else:
        table = from_entries(entries := checks.sequence("labels", x, WANTED), ignore).counted()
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


def names_its_items(values: Any) -> bool:
    """Whether it is a pandas Series whose index is text."""
    return getattr(getattr(values, "index", None), "inferred_type", None) == "string"


def in_order_of(keys: NDArray[Any] | None, values: Any, argument: str) -> Any:
    """A Series that names its items by these keys is put in their order, with NaN for any gap."""
    if keys is None or not names_its_items(values):
        return values
    listed = keys.tolist()
    if list(values.index) == listed or not values.index.isin(listed).any():
        return values
    for name in values.index[values.index.duplicated()][:1]:
        raise ArgumentError(f"{argument} has {checks.show(name)} twice. Name each item once.")
    return values.reindex(listed)


def checked_separator(separator: object) -> str:
    if not checks.instance("separator", separator, str, "text"):
        raise ArgumentError("separator is empty. Give the text between two classes, such as ' '.")
    return str(separator)


def _is_frame(x: object) -> bool:
    return all(hasattr(x, name) for name in ("shape", "columns", "dtypes"))


def _declares_classes(series: Any) -> bool:
    """Whether it is a categorical that keeps its own order, since a model learns its codes.

    Filtering leaves unused categories behind, which say nothing unless they were declared.
    """
    dtype: Any = getattr(series, "dtype", None)
    if not hasattr(dtype, "ordered"):
        return type(dtype).__name__ == "Enum"
    return dtype.ordered or not dtype.categories.is_monotonic_increasing


def _holds_counts(frame: Any, classes: Collection[ClassName]) -> bool:
    """Whether each column counts a class, as `classes` may say.

    Most items lack most classes, so 0 is the commonest count. That tells counts from ages.
    """
    if len(names := list(frame.columns)) == 1:
        return False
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


def _table_of_frame(frame: Any) -> Table:
    """Only the columns that are needed are converted, since others may be large."""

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
    """Declared classes, and pandas' intervals, become an ordered dictionary."""
    if hasattr(series, "to_arrow"):
        column, is_ordered = series.to_arrow(), _declares_classes(series)
    else:
        if is_binned := "interval" in str(getattr(series.dtype, "categories", series).dtype):
            series = series.astype("category")
            series = getattr(series, "cat", series).rename_categories(encoding.interval_name)
        try:
            column, is_ordered = pa.array(series), is_binned or _declares_classes(series)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            return column_of(series.tolist())
    if is_ordered:
        return pa.DictionaryArray.from_arrays(column.indices, column.dictionary, ordered=True)
    return column
