"""Labels in Python's and NumPy's own containers: lists, arrays, matrices of counts and mappings."""

import itertools
import numbers
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.packed import offsets_from
from evenfeed.data.ids import native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.counts import CountTable, count_objects
from evenfeed.labels.encoding import WANTED, encode, from_column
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
        refuse_multi_hot(classes, lengths)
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


def from_flag_rows(
    values: NDArray[Any], lengths: NDArray[np.int64], ignore: object
) -> CountTable | None:
    """Lists that are multi-hot, as the Trainer has them: equally long, and of 0.0 and 1.0.

    `values` are the entries of all lists. An empty list has no class. Other lists give None.
    """
    width = lengths.max(initial=0)
    if values.dtype.kind != "f" or width < 2 or not np.isin(lengths, (0, width)).all():
        return None
    unknown = ignore if isinstance(ignore, numbers.Real) and ignore < 0 else 0
    if not ((values == 0) | (values == 1) | (values == unknown)).all():
        return None
    rows = np.zeros((len(lengths), width), np.int8)
    rows[lengths > 0] = values.reshape(-1, width) == 1
    return from_matrix(rows, range(width), ignore)


def from_matrix(table: Any, names: Iterable[Any], ignore: object) -> CountTable:
    """`ignore` is a column, or a negative number that stands for no count."""
    length, width = table.shape
    classes = tuple(map(native, names))
    if len(set(classes)) < width:
        raise ArgumentError(f"labels has two columns of one name: {checks.show(classes)}.")

    def refuse(where: str, value: object) -> ArgumentError:
        return ArgumentError(
            f"A table of labels must hold counts (whole numbers from 0), but {where} holds "
            f"{checks.show(value)}. Pass only the columns of counts, or the one column of classes."
        )

    if hasattr(table, "tocsr"):
        sparse = table.tocsr(copy=True)
        sparse.sum_duplicates()
        sparse.eliminate_zeros()
        (items, labels), values = sparse.nonzero(), sparse.data
    else:
        dense = table
        if dense.dtype.kind not in "biuf":
            for (_, label), value in np.ndenumerate(dense):
                if not isinstance(value, numbers.Real | np.bool_):
                    raise refuse(f"column {checks.show(classes[label])}", value)
            dense = dense.astype(np.float64)
        items, labels = np.nonzero(dense)
        values = dense[items, labels]
    if isinstance(ignore, numbers.Real) and ignore < 0:
        counted, ignore = values != ignore, None
        items, labels, values = items[counted], labels[counted], values[counted]
    real = values.astype(np.float64)
    for at in np.flatnonzero(~((real >= 0) & (real < 2**31) & (real == np.floor(real))))[:1]:
        raise refuse(f"row {items[at]}, column {checks.show(classes[labels[at]])}", values[at])
    offsets = offsets_from(np.bincount(items, minlength=length))
    return CountTable(classes, offsets, labels.astype(np.int32), real.astype(np.int64)).without(
        ignore
    )
