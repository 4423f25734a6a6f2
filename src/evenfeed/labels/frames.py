"""pandas' and Polars' DataFrames and categoricals. Neither library is imported."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels import columns
from evenfeed.labels.cells import as_words, text_of
from evenfeed.labels.classes import in_declared_order
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.encoding import Coded, is_missing
from evenfeed.labels.sequences import from_array
from evenfeed.labels.table import HEAD_ROWS, Table


def is_frame(x: object) -> bool:
    return all(hasattr(x, name) for name in ("shape", "columns", "dtypes"))


def read_series(x: Any, ignore: object) -> CountTable:
    """Any array. A categorical keeps its own order, since a model learns its codes."""
    table = from_array(x, ignore)
    dtype: Any = next(iter(x.dtypes), None) if is_frame(x) else getattr(x, "dtype", None)
    is_enum = type(dtype).__name__ == "Enum"
    if not (is_enum or hasattr(dtype, "ordered")):
        return table
    categories = dtype.categories.to_list()
    # Filtering leaves unused categories behind, which say nothing unless they were declared.
    is_declared = is_enum or dtype.ordered or not dtype.categories.is_monotonic_increasing
    return in_declared_order(table, categories, ignore) if is_declared else table


class FrameTable(Table):
    how = "Pass frame[{!r}]"
    how_for_several = "If every column counts a class, use ef.Labels(frame, classes=frame.columns)."

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.paths = [(str(name),) for name in frame.columns]

    def holds_counts(self, classes: Collection[ClassName]) -> bool:
        """Whether each column counts a class, as `classes` may say.

        Most items lack most classes, so 0 is the commonest count. That tells counts from ages.
        """
        names = list(self._frame.columns)
        if set(names) <= set(classes) or not any(isinstance(name, str) for name in names):
            return True
        for column, name in enumerate(names):
            values = to_numpy(self._series(column))
            if values.dtype.kind not in "biuf" or columns.is_bookkeeping(str(name)):
                return False
            if columns.is_named(name, columns.LABEL, columns.ITEM, columns.INDEX, "y"):
                return False
            larger = np.unique(values[values > 1], return_counts=True)[1]
            if np.isnan(values).any() or larger.max(initial=-1) >= np.count_nonzero(values == 0):
                return False
        return columns.find_box(names) is None

    def _series(self, column: int) -> Any:
        frame = self._frame
        return frame.iloc[:, column] if hasattr(frame, "iloc") else frame.to_series(column)

    def head(self, column: int) -> list[str] | None:
        cells = self._series(column).head(HEAD_ROWS).to_list()
        plain = all(isinstance(cell, str | numbers.Real) or is_missing(cell) for cell in cells)
        return list(map(text_of, cells)) if plain else None

    def words(self, column: int) -> Coded:
        series = self._series(column)
        values = to_numpy(series)
        # Integers with missing values convert to floats, which would round large ones.
        is_exact = values.dtype.kind in "biuf" and not (values > 2**24).any()
        return as_words(values if is_exact else [*map(text_of, series)])

    def labels(self, column: int, ignore: ClassName | None) -> CountTable:
        return read_series(self._series(column), ignore)
