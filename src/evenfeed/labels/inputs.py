"""Reading the forms in which people hold their labels: lists, arrays, tables and mappings."""

import itertools
import numbers
import os
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.files import is_file_name
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.arrow import is_arrow, read_arrow
from evenfeed.labels.counts import CountTable, count_objects
from evenfeed.labels.encoding import WANTED, encode, from_column
from evenfeed.labels.hugging_face import is_hugging_face, read_hugging_face
from evenfeed.labels.matrices import from_matrix
from evenfeed.labels.plausibility import look_multi_hot, warn_if_multi_hot


class ClassList(list[Any]):
    """One item's classes, where the source leaves no doubt that this is not a multi-hot row."""


def read_labels(x: Any, ignore: object) -> CountTable:
    if not isinstance(ignore, str | numbers.Real | np.bool_ | None):
        raise ArgumentTypeError(f"ignore must be one label, such as -1, got {checks.show(ignore)}.")
    if isinstance(x, str | os.PathLike):
        raise ArgumentTypeError(
            f"labels must be {WANTED}, got {checks.show(x)}. To read a file, use ef.load_labels "
            "or ef.load_dataset."
        )
    if isinstance(x, Dataset):
        objects, maps = contents_of(x).objects, contents_of(x).label_maps
        if maps:
            offsets, classes, pixels = maps.counts.merged()
            return CountTable(x.classes, offsets, classes.astype(np.int32), pixels).without(ignore)
        labels = np.where(objects.is_crowd, -1, objects.labels)
        return count_objects(x.classes, len(x), objects.groups(), labels).without(ignore)
    if is_hugging_face(x):
        table = read_hugging_face(x, ignore)
    elif is_arrow(x):
        table = read_arrow(x, ignore)
    elif hasattr(x, "shape"):
        table = _from_array(x, ignore)
    elif isinstance(x, Mapping):
        table = _from_mapping(x, ignore)
    else:
        table = _from_entries(checks.sequence("labels", x, WANTED), ignore)
    if len(table.classes) >= table.length > 1:
        for name in filter(is_file_name, map(str, table.classes)):
            raise ArgumentError(
                f"labels has file names, such as {checks.show(name)}, in place of classes. Pass "
                "each item's classes alone. To read annotation files, use ef.load_dataset."
            )
    return table


def checked_keys(keys: object) -> list[str | int]:
    """A `keys` argument, as Python's own text and integers."""
    wanted = "a list of the items' names, such as labels.keys"
    listed = checks.sequence("keys", native(keys), wanted)
    for key in listed:
        if not isinstance(key, str | numbers.Integral):
            raise ArgumentTypeError(f"keys must be {wanted}, but it holds {checks.show(key)}.")
    return list(map(native, listed))


def _from_array(x: Any, ignore: object) -> CountTable:
    is_sparse = hasattr(x, "tocsr")
    array: Any = x if is_sparse else to_numpy(x)
    if array.ndim == 2 and array.shape[1] != 1:
        array = x.filled(0) if np.ma.is_masked(x) else array
        return from_matrix(array, getattr(x, "columns", range(array.shape[1])), ignore)
    if array.ndim not in (1, 2):
        raise ArgumentError(f"labels must be {WANTED}, got an array of shape {list(array.shape)}.")
    column = (array.toarray() if is_sparse else array).reshape(-1)
    if np.ma.is_masked(x):
        return _from_entries(x.reshape(-1).tolist(), ignore)
    # A Series of integers with missing values converts to floats, which would round large ones.
    series = x.to_series() if array.ndim == 2 and hasattr(x, "to_series") else x
    if column.dtype.kind == "f" and hasattr(series, "to_list") and _may_be_rounded(column):
        return _from_entries(series.to_list(), ignore)
    if column.dtype.kind in "biuf":
        return from_column(column, ignore)
    return _from_entries(column.tolist(), ignore)


def _may_be_rounded(column: NDArray[Any]) -> bool:
    return bool((np.abs(column) >= 2 ** np.finfo(column.dtype).nmant).any())


def _from_entries(entries: list[Any], ignore: object) -> CountTable:
    """Each entry is a class, or a collection of them."""
    kinds = set(map(type, entries))
    if any(hasattr(kind, "tolist") for kind in kinds):
        entries = list(map(native, entries))
        kinds = set(map(type, entries))
    if not any(issubclass(kind, list | tuple | Set) for kind in kinds):
        return from_column(entries, ignore)

    rows = [entry if isinstance(entry, list | tuple | Set) else [entry] for entry in entries]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    values = list(itertools.chain.from_iterable(rows))
    items = np.repeat(np.arange(len(rows)), lengths)
    classes, labels = encode(values, ignore, lambda at: f"labels[{items[at]}]")
    if kinds <= {list, tuple, type(None)} and (ignore is None or labels.min(initial=0) >= 0):
        if type(None) in kinds:
            warn_if_multi_hot(classes, lengths[[entry is not None for entry in entries]])
        elif look_multi_hot(classes, lengths):
            raise ArgumentError(
                f"labels has equally long lists of only 0 and 1, such as {checks.show(rows[0])}. "
                "If they are multi-hot rows, pass np.array(labels). If each lists its item's "
                "classes, pass [set(row) for row in labels], or use class names."
            )
    return count_objects(classes, len(rows), items, labels)


def _from_mapping(mapping: Mapping[Any, Any], ignore: object) -> CountTable:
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
