"""From values to classes, and labels in Python's and NumPy's own containers."""

import itertools
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.packed import offsets_from
from evenfeed.data.ids import native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.counts import ClassName, CountTable, Occurrences
from evenfeed.labels.plausibility import USE_BINS, refuse_multi_hot

WANTED = "a Dataset, a class per item, a list of classes per item, or a table of counts"

Places = Callable[[int], str]
"""Says where a row or a value stands, for a message."""
IN_MEMORY: Places = "labels[{}]".format


class ClassList(list[Any]):
    """One item's classes, where the source leaves no doubt that this is not a multi-hot row."""


class Coded(NamedTuple):
    """The distinct values, and each value's place among them. Only None may be unused."""

    distinct: list[Any]
    codes: NDArray[Any]

    def first(self, code: int) -> int:
        """Where a distinct value first occurs."""
        return int(np.argmax(self.codes == code))


def encode(
    values: Sequence[Any] | NDArray[Any] | Coded,
    ignore: object,
    where: Places = IN_MEMORY,
    *,
    is_ordered: bool = False,
) -> Occurrences:
    """A label for each value. The classes are sorted, unless the distinct values are in order."""
    distinct, codes = coded = values if isinstance(values, Coded) else factorise(values, where)

    def refuse(code: int, remedy: str) -> ArgumentError:
        place = where(coded.first(code))
        return ArgumentError(f"{place} is {checks.show(distinct[code])}. {remedy}")

    names: list[ClassName | None] = []
    intervals: dict[ClassName, Any] = {}
    for code, value in enumerate(distinct):
        value = native(value)
        value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
        if is_missing(value) or value == ignore:
            names.append(None)
        elif isinstance(value, str):
            names.append(value)
        elif type(value).__name__ == "Interval":  # pandas.cut makes these.
            names.append(name := interval_name(value))
            intervals[name] = value
        elif not isinstance(value, numbers.Real) or value % 1:
            raise refuse(code, f"A class must be a whole number, a bool or a string. {USE_BINS}")
        elif value < 0:
            raise refuse(code, how_to_ignore(value))
        else:
            names.append(value if isinstance(value, int) else int(float(value)))

    found: dict[Any, int] = {name: code for code, name in enumerate(names) if name is not None}
    texts = [code for name, code in found.items() if isinstance(name, str)]
    if 0 < len(texts) < len(found):
        raise refuse(texts[0], "Other labels are numbers. Use either strings or numbers.")
    order = sorted(found, key=intervals.__getitem__ if len(intervals) == len(found) else None)
    label_of = {name: label for label, name in enumerate(found if is_ordered else order)}
    labels = np.array([label_of.get(name, -1) for name in names], np.int32)
    return Occurrences(tuple(label_of), labels[codes])


def how_to_ignore(value: object) -> str:
    return (
        f"If that means no class, use ef.Labels(labels, ignore={value}) or "
        f"ef.load_labels(path, ignore={value})."
    )


def interval_name(interval: object) -> str:
    """Beside a gap, pandas turns whole ends into floats. That must not rename the class."""
    return re.sub(r"\.0\b", "", str(interval))


def is_missing(value: object) -> bool:
    """None, NaN, or pandas' NA."""
    is_nan = isinstance(value, numbers.Real) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def factorise(values: Sequence[Any] | NDArray[Any], where: Places = IN_MEMORY) -> Coded:
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "i" and len(values) and 0 <= values.min() <= values.max() < 2**20:
            is_used = np.bincount(values) > 0
            return Coded(np.flatnonzero(is_used).tolist(), (np.cumsum(is_used) - 1)[values])
        distinct = np.unique(values)
        return Coded(distinct.tolist(), np.searchsorted(distinct, values))
    try:
        code_of = dict(zip(dict.fromkeys(values), itertools.count()))
    except TypeError as error:
        at = next((at for at, value in enumerate(values) if type(value).__hash__ is None), 0)
        raise ArgumentTypeError(
            f"{where(at)} holds {checks.show(values[at])}. labels must be {WANTED}."
        ) from error
    return Coded(list(code_of), np.fromiter(map(code_of.__getitem__, values), np.intp, len(values)))


def from_array(x: Any, ignore: object) -> CountTable:
    is_sparse = hasattr(x, "tocsr")
    array: Any = x if is_sparse else to_numpy(x)
    if array.ndim == 2 and array.shape[1] != 1:
        array = x.filled(0) if np.ma.is_masked(x) else array
        return _from_matrix(array, getattr(x, "columns", range(array.shape[1])), ignore)
    if array.ndim not in (1, 2):
        raise ArgumentError(f"labels must be {WANTED}, got an array of shape {list(array.shape)}.")
    column = (array.toarray() if is_sparse else x if np.ma.is_masked(x) else array).reshape(-1)
    # A Series of integers with missing values converts to floats, which would round large ones.
    is_converted = column.dtype.kind == "f" and hasattr(x, "to_list")
    if is_converted and (np.abs(column) >= 2 ** np.finfo(column.dtype).nmant).any():
        return from_entries(x.to_list(), ignore).counted()
    if column.dtype.kind in "biuf" and not np.ma.is_masked(x):
        return encode(column, ignore).counted()
    return from_entries(column.tolist(), ignore).counted()


def from_entries(entries: list[Any], ignore: object) -> Occurrences:
    """Each entry is a class, or a collection of them."""
    kinds = set(map(type, entries))
    if any(hasattr(kind, "tolist") for kind in kinds):
        entries = list(map(native, entries))
        kinds = set(map(type, entries))
    if not any(issubclass(kind, list | tuple | Set) for kind in kinds):
        return encode(entries, ignore)

    rows = [e if isinstance(e, list | tuple | Set) else [] if e is None else [e] for e in entries]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    values = list(itertools.chain.from_iterable(rows))
    may_be_flags = kinds <= {list, tuple, type(None)}
    are_floats = may_be_flags and all(isinstance(value, float | np.floating) for value in values)
    if are_floats and (flags := from_flag_rows(np.array(values), lengths, ignore)):
        return flags
    items = np.repeat(np.arange(len(rows)), lengths)
    found = encode(values, ignore, lambda at: IN_MEMORY(items[at]))
    if may_be_flags:
        refuse_multi_hot(found, lengths, ignore)
    return found.grouped(items, len(rows))


def from_flag_rows(
    values: NDArray[Any], lengths: NDArray[np.int64], ignore: object
) -> Occurrences | None:
    """Lists that are multi-hot, as the Trainer has them: equally long, and of 0.0 and 1.0.

    `values` are the floats of all lists. An empty list has no class. Other lists give None.
    """
    width, is_one = lengths.max(initial=0), values == 1
    unknown = ignore if isinstance(ignore, numbers.Real) and ignore < 0 else 0
    are_flags = (is_one | (values == 0) | (values == unknown)).all()
    if width < 2 or not (are_flags and np.isin(lengths, (0, width)).all()):
        return None
    rows, labels = np.nonzero(is_one.reshape(-1, width))
    items = np.flatnonzero(lengths)[rows]
    return Occurrences(tuple(range(width)), labels, items, len(lengths)).without(ignore)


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
    classes, labels, *_ = encode(list(mapping), ignore, lambda _: "A category of labels")
    are_indices = all(isinstance(key, numbers.Integral) for listed in members for key in listed)
    members = [list(map(str, listed)) for listed in members]
    keys = sorted(set().union(*members), key=int if are_indices else str)
    item_of = dict(zip(keys, itertools.count()))
    items = np.array([item_of[key] for listed in members for key in listed], np.int64)
    labels = np.repeat(labels, [len(listed) for listed in members])
    return Occurrences(classes, labels, items, len(keys)).counted().with_keys(keys)


def _from_matrix(table: Any, names: Iterable[Any], ignore: object) -> CountTable:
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
        if table.dtype.kind not in "biuf":
            for (_, label), value in np.ndenumerate(table):
                if not isinstance(value, numbers.Real | np.bool_):
                    raise refuse(f"column {checks.show(classes[label])}", value)
            table = table.astype(np.float64)
        items, labels = np.nonzero(table)
        values = table[items, labels]
    if isinstance(ignore, numbers.Real) and ignore < 0:
        counted, ignore = values != ignore, None
        items, labels, values = items[counted], labels[counted], values[counted]
    real = values.astype(np.float64)
    for at in np.flatnonzero(~((real >= 0) & (real < 2**31) & (real == np.floor(real))))[:1]:
        raise refuse(f"row {items[at]}, column {checks.show(classes[labels[at]])}", values[at])
    offsets = offsets_from(np.bincount(items, minlength=length))
    counts = CountTable(classes, offsets, labels.astype(np.int32), real.astype(np.int64))
    return counts.without(ignore)
