"""pandas' and Polars' DataFrames and categoricals. Neither library is imported."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels import columns
from evenfeed.labels.arrow_column import column_of
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.encoding import in_declared_order
from evenfeed.labels.sequences import from_array
from evenfeed.labels.table import HEAD_ROWS, ArrowTable, Table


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
        series = series.astype("category").cat.rename_categories(str).cat.as_ordered()
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        is_declared = _declared_categories(series.dtype) is not None
        return pa.array(series.cat.as_ordered() if is_declared else series)
    return column_of(series.to_list())
