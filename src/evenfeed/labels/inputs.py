"""Reading the forms in which people hold their labels: lists, arrays, tables and mappings."""

import itertools
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.files import is_file_name
from evenfeed.core.packed import offsets_from
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.counts import ClassName, CountTable, count_objects

_WANTED = "a Dataset, a class per item, a list of classes per item, or a table of counts"


class ClassList(list[Any]):
    """One item's classes, where the source leaves no doubt that this is not a multi-hot row."""


def read_labels(x: Any, ignore: object) -> CountTable:
    if not isinstance(ignore, str | numbers.Real | np.bool_ | None):
        raise ArgumentTypeError(f"ignore must be one label, such as -1, got {checks.show(ignore)}.")
    if isinstance(x, str | os.PathLike):
        raise ArgumentTypeError(
            f"labels must be {_WANTED}, got {checks.show(x)}. To read a file, use ef.load_labels "
            "or ef.load_dataset."
        )
    if isinstance(x, Dataset):
        objects = contents_of(x).objects
        labels = np.where(objects.is_crowd, -1, objects.labels)
        return count_objects(x.classes, len(x), objects.groups(), labels).without(ignore)
    if hasattr(x, "shape"):
        table = _from_array(x, ignore)
    elif isinstance(x, Mapping):
        table = _from_mapping(x, ignore)
    else:
        table = _from_entries(checks.sequence("labels", x, _WANTED), ignore)
    if len(table.classes) >= table.length > 1:
        for name in filter(is_file_name, map(str, table.classes)):
            raise ArgumentError(
                f"labels has file names, such as {checks.show(name)}, in place of classes. Pass "
                "each item's classes alone. To read annotation files, use ef.load_dataset."
            )
    return table


def _from_array(x: Any, ignore: object) -> CountTable:
    is_sparse = hasattr(x, "tocsr")
    array: Any = x if is_sparse else to_numpy(x)
    if array.ndim == 2 and array.shape[1] != 1:
        array = x.filled(0) if np.ma.is_masked(x) else array
        return _from_table(array, getattr(x, "columns", range(array.shape[1])), ignore)
    if array.ndim not in (1, 2):
        raise ArgumentError(f"labels must be {_WANTED}, got an array of shape {list(array.shape)}.")
    column = (array.toarray() if is_sparse else array).reshape(-1)
    if np.ma.is_masked(x):
        return _from_entries(x.reshape(-1).tolist(), ignore)
    # A Series of integers with missing values converts to floats, which would round large ones.
    if column.dtype.kind == "f" and hasattr(x, "to_list"):
        return _from_entries(x.to_list(), ignore)
    if column.dtype.kind in "biuf":
        return _from_column(column, ignore)
    return _from_entries(column.tolist(), ignore)


def _from_column(values: Sequence[Any] | NDArray[Any], ignore: object) -> CountTable:
    classes, labels = _encode(values, ignore, lambda item: f"labels[{item}]")
    has_class = labels >= 0
    labels = labels[has_class]
    return CountTable(classes, offsets_from(has_class), labels, np.broadcast_to(1, len(labels)))


def _from_entries(entries: list[Any], ignore: object) -> CountTable:
    """Each entry is a class, or a collection of them."""
    kinds = set(map(type, entries))
    if any(hasattr(kind, "tolist") for kind in kinds):
        entries = list(map(native, entries))
        kinds = set(map(type, entries))
    if not any(issubclass(kind, list | tuple | Set) for kind in kinds):
        return _from_column(entries, ignore)

    rows = [entry if isinstance(entry, list | tuple | Set) else [entry] for entry in entries]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    values = list(itertools.chain.from_iterable(rows))
    items = np.repeat(np.arange(len(rows)), lengths)
    classes, labels = _encode(values, ignore, lambda at: f"labels[{items[at]}]")
    is_table = kinds <= {list, tuple} and lengths.min() == lengths.max() > 1
    if is_table and set(classes) <= {0, 1} and (ignore is None or labels.min() >= 0):
        raise ArgumentError(
            f"labels has equally long lists of only 0 and 1, such as {checks.show(rows[0])}. If "
            "they are multi-hot rows, pass np.array(labels). If each lists its item's classes, "
            "pass [set(row) for row in labels], or use class names."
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
    classes, labels = _encode(list(mapping), ignore, lambda _: "A category of labels")
    are_indices = all(isinstance(key, numbers.Integral) for listed in members for key in listed)
    members = [list(map(str, listed)) for listed in members]
    keys = sorted(set().union(*members), key=int if are_indices else str)
    item_of = dict(zip(keys, itertools.count()))
    items = np.array([item_of[key] for listed in members for key in listed], np.int64)
    labels = np.repeat(labels, [len(listed) for listed in members])
    return count_objects(classes, len(keys), items, labels).with_keys(keys)


def _from_table(table: Any, names: Iterable[Any], ignore: object) -> CountTable:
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


def _encode(
    values: Sequence[Any] | NDArray[Any], ignore: object, where: Callable[[int], str]
) -> tuple[tuple[ClassName, ...], NDArray[np.int32]]:
    """The sorted classes, and each value's place among them, or -1 for no class."""
    distinct, codes = _factorise(values, where)

    def refuse(code: int, remedy: str) -> ArgumentError:
        place = where(int(np.argmax(codes == code)))
        return ArgumentError(f"{place} is {checks.show(distinct[code])}. {remedy}")

    names: list[ClassName | None] = []
    for code, value in enumerate(distinct):
        value = native(value)
        value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
        is_missing = value is None or type(value).__name__ == "NAType" or value != value
        if is_missing or value == ignore:
            names.append(None)
        elif isinstance(value, str):
            names.append(value)
        elif not isinstance(value, numbers.Real) or value % 1:
            raise refuse(code, "A class must be a whole number, a bool or a string.")
        elif value < 0:
            raise refuse(code, f"If that means no class, use ef.Labels(labels, ignore={value}).")
        else:
            names.append(value if isinstance(value, int) else int(float(value)))

    found: dict[Any, int] = {name: code for code, name in enumerate(names) if name is not None}
    texts = [code for name, code in found.items() if isinstance(name, str)]
    if 0 < len(texts) < len(found):
        raise refuse(texts[0], "Other labels are numbers. Use either strings or numbers.")
    label_of = {name: label for label, name in enumerate(sorted(found))}
    return tuple(label_of), np.array([label_of.get(name, -1) for name in names], np.int32)[codes]


def _factorise(
    values: Sequence[Any] | NDArray[Any], where: Callable[[int], str]
) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct values, and each value's place among them."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "i" and len(values) and 0 <= values.min() <= values.max() < 2**20:
            is_used = np.bincount(values) > 0
            return np.flatnonzero(is_used).tolist(), (np.cumsum(is_used) - 1)[values]
        distinct = np.unique(values)
        return distinct.tolist(), np.searchsorted(distinct, values)
    try:
        code_of = dict(zip(dict.fromkeys(values), itertools.count()))
    except TypeError as error:
        at = next((at for at, value in enumerate(values) if type(value).__hash__ is None), 0)
        raise ArgumentTypeError(
            f"{where(at)} holds {checks.show(values[at])}. labels must be {_WANTED}."
        ) from error
    return list(code_of), np.fromiter(map(code_of.__getitem__, values), np.intp, len(values))
