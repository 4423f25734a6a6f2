"""Labels in Python's and NumPy's own containers: lists, arrays and mappings."""

import itertools
import numbers
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.data.ids import native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.counts import CountTable, count_objects
from evenfeed.labels.encoding import WANTED, encode, from_column
from evenfeed.labels.matrices import from_flag_rows, from_matrix
from evenfeed.labels.plausibility import refuse_multi_hot


class ClassList(list[Any]):
    """One item's classes, where the source leaves no doubt that this is not a multi-hot row."""


def from_array(x: Any, ignore: object) -> CountTable:
    is_sparse = hasattr(x, "tocsr")
    array: Any = x if is_sparse else to_numpy(x)
    if array.ndim == 2 and array.shape[1] != 1:
        array = x.filled(0) if np.ma.is_masked(x) else array
        return from_matrix(array, getattr(x, "columns", range(array.shape[1])), ignore)
    if array.ndim not in (1, 2):
        raise ArgumentError(f"labels must be {WANTED}, got an array of shape {list(array.shape)}.")
    column = (array.toarray() if is_sparse else array).reshape(-1)
    if np.ma.is_masked(x):
        return from_entries(x.reshape(-1).tolist(), ignore)
    # A Series of integers with missing values converts to floats, which would round large ones.
    series = x.to_series() if array.ndim == 2 and hasattr(x, "to_series") else x
    if column.dtype.kind == "f" and hasattr(series, "to_list") and _may_be_rounded(column):
        return from_entries(series.to_list(), ignore)
    if column.dtype.kind in "biuf":
        return from_column(column, ignore)
    return from_entries(column.tolist(), ignore)


def _may_be_rounded(column: NDArray[Any]) -> bool:
    return bool((np.abs(column) >= 2 ** np.finfo(column.dtype).nmant).any())


def from_entries(entries: list[Any], ignore: object) -> CountTable:
    """Each entry is a class, or a collection of them."""
    kinds = set(map(type, entries))
    if any(hasattr(kind, "tolist") for kind in kinds):
        entries = list(map(native, entries))
        kinds = set(map(type, entries))
    if not any(issubclass(kind, list | tuple | Set) for kind in kinds):
        return from_column(entries, ignore)

    rows = [e if isinstance(e, list | tuple | Set) else [] if e is None else [e] for e in entries]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    values = list(itertools.chain.from_iterable(rows))
    may_be_flags = kinds <= {list, tuple, type(None)}
    are_floats = may_be_flags and all(isinstance(value, float | np.floating) for value in values)
    if are_floats and (flags := from_flag_rows(np.array(values), lengths, ignore)):
        return flags
    items = np.repeat(np.arange(len(rows)), lengths)
    classes, labels = encode(values, ignore, lambda at: f"labels[{items[at]}]")
    if may_be_flags and (ignore is None or labels.min(initial=0) >= 0):
        refuse_multi_hot(classes, lengths[[entry is not None for entry in entries]])
    return count_objects(classes, len(rows), items, labels)


def from_mapping(mapping: Mapping[Any, Any], ignore: object) -> CountTable:
    members = []
    for category, keys in mapping.items():
        if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            raise ArgumentTypeError(
                f"labels[{checks.show(category)}] must be a list of that category's item keys, "
                f"got {checks.show(keys)}. For a mapping from item to class, pass its values."
            )
        listed = to_numpy(keys).ravel() if hasattr(keys, "shape") else keys
        members.append([native(key) for key in listed])
    classes, labels = encode(list(mapping), ignore, lambda _: "A category of labels")
    are_indices = all(isinstance(key, numbers.Integral) for listed in members for key in listed)
    members = [list(map(str, listed)) for listed in members]
    keys = sorted(set().union(*members), key=int if are_indices else str)
    item_of = dict(zip(keys, itertools.count()))
    items = np.array([item_of[key] for listed in members for key in listed], np.int64)
    labels = np.repeat(labels, [len(listed) for listed in members])
    return count_objects(classes, len(keys), items, labels).with_keys(keys)
