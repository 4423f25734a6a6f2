"""Single Arrow columns, and their labels, without a Python object for each row."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.packed import offsets_from
from evenfeed.data.ids import native, plain_id
from evenfeed.labels import encoding
from evenfeed.labels.counts import Occurrences
from evenfeed.labels.encoding import IN_MEMORY, Coded, Places, encode, factorise, is_missing
from evenfeed.labels.plausibility import refuse_multi_hot
from evenfeed.labels.words import MISSING


class LazyModule:
    """Imports a module when it is first used. pyarrow is slow to import, and few runs need it.

    `lazy_loader.load` would import pyarrow at once, to find a module within it.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        setattr(self, attribute, value := getattr(import_module(self._name), attribute))
        return value


pa, pc, pq = map(LazyModule, ("pyarrow", "pyarrow.compute", "pyarrow.parquet"))


def is_list_type(kind: Any) -> bool:
    is_encoded = pa.types.is_run_end_encoded(kind)
    return pa.types.is_nested(kind) and hasattr(kind, "value_type") and not is_encoded


def is_text_type(kind: Any) -> bool:
    return str(_value_type(kind)) in ("string", "large_string", "string_view")


def is_plain_type(kind: Any) -> bool:
    """Whether its values are single numbers or text."""
    kind, types = _value_type(kind), pa.types
    tests = _is_number_type, is_text_type, types.is_decimal, types.is_null
    return any(test(kind) for test in tests)


def is_ordered_type(kind: Any) -> bool:
    """Whether it is a dictionary whose entries are the classes, in their order."""
    return bool(getattr(kind, "ordered", False))


def _is_number_type(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _value_type(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def column_of(values: list[Any]) -> Any:
    """Python's values as a ChunkedArray, whatever their mixture.

    Among lists, a single value is a list of one. Values of several types become text.
    """
    if any(issubclass(kind, list | tuple | set | np.ndarray) for kind in set(map(type, values))):
        rows = [listed(native(value)) for value in values]
        entries = _single_values([entry for row in rows for entry in row])
        offsets = offsets_from(np.array(list(map(len, rows))))
        missing = pa.array([value is None for value in values])
        return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, entries, mask=missing)])
    return pa.chunked_array([_single_values(values)])


def listed(cell: Any) -> list[Any]:
    return list(cell) if isinstance(cell, list | tuple | set) else [] if cell is None else [cell]


def _single_values(values: list[Any]) -> Any:
    values = [None if isinstance(value, str) and not value else value for value in values]
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        # Among numbers, "n/a" stands for an empty cell, as it does in a CSV file.
        if set() < {v.strip().lower() for v in values if isinstance(v, str)} <= MISSING:
            return _single_values([None if isinstance(v, str) else v for v in values])
        texts = (None if is_missing(value) else str(plain_id(value)) for value in values)
        return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def field_of(column: Any, path: Sequence[str] = ()) -> Any:
    """An Array or a ChunkedArray as the latter, or a field within its structs. Lists stay lists."""
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if not path:
        return column
    if not is_list_type(column.type):
        return field_of(pc.struct_field(column, [path[0]]), path[1:])
    offsets = offsets_from(pc.list_value_length(column).fill_null(0).to_numpy())
    entries = field_of(pc.list_flatten(column), path).combine_chunks()
    return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, entries)])


def flattened(column: Any) -> tuple[NDArray[np.int64] | None, Any]:
    """The row of each entry of a column's lists, or None if it has no lists, and those entries."""
    rows, values = None, column
    while is_list_type(values.type):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        rows = np.repeat(np.arange(len(column)) if rows is None else rows, lengths)
        values = pc.list_flatten(values)
    return rows, values


def spread(column: Any) -> tuple[NDArray[Any], Any]:
    """How many values each row has, and those of all rows."""
    rows, values = flattened(column)
    ones = np.broadcast_to(np.int32(1), len(column))
    return ones if rows is None else np.bincount(rows, minlength=len(column)), values


def read_column(
    column: Any, ignore: object, place: Places = IN_MEMORY, names: Sequence[str] | None = None
) -> Occurrences:
    """A class, or a list of them, for each row of a ChunkedArray.

    If `names` are given, the values are places among those, and -1 means no class.
    """
    rows, values = flattened(column)
    if rows is None and names is not None:
        return _named(values, names, ignore, place)
    if rows is None:
        is_ordered = is_ordered_type(values.type)
        return encode(coded(values, with_unused=is_ordered), ignore, place, is_ordered=is_ordered)
    lengths = np.bincount(rows, minlength=len(column))
    are_floats = pa.types.is_floating(values.type)
    if are_floats and (flags := encoding.from_flag_rows(values.to_numpy(), lengths, ignore)):
        return flags
    entries = read_column(values, ignore, lambda entry: place(rows[entry]), names)
    refuse_multi_hot(entries, lengths, ignore)
    return entries.grouped(rows, len(column))


def _named(values: Any, names: Sequence[str], ignore: Any, place: Places) -> Occurrences:
    numbers = (values.cast("int64").fill_null(-1) if values.null_count else values).to_numpy()
    if ignore is not None and not isinstance(ignore, str):
        numbers = np.where(numbers == ignore, -1, numbers.astype(np.int64, copy=False))
    if len(numbers) and not -1 <= numbers.min() <= numbers.max() < len(names):
        at = int(np.argmin((numbers >= -1) & (numbers < len(names))))
        raise ArgumentError(
            f"{place(at)} is {numbers[at]}, but its ClassLabel names {len(names):,} classes. "
            f"{encoding.how_to_ignore(numbers[at])}"
        )
    found = Occurrences(tuple(names), numbers.astype(np.int32))
    return found.without(ignore) if isinstance(ignore, str) else found


def coded(values: Any, *, with_unused: bool = False) -> Coded:
    """A ChunkedArray without lists. A dictionary may have entries that no row uses."""
    kind = _value_type(values.type)
    if not (is_plain_type(kind) or ("binary" in str(kind) and not pa.types.is_nested(kind))):
        raise ArgumentTypeError(
            f"labels has values of the type {checks.show(str(values.type))}. Pass a column of "
            "whole numbers, bools or strings, or of lists of them."
        )
    if values.null_count == len(values) and not (with_unused and values.num_chunks):
        return Coded([None], np.zeros(len(values), np.intp))
    if _is_number_type(values.type):  # NumPy counts integers faster than Arrow hashes them.
        if not values.null_count:
            return factorise(values.to_numpy())
        distinct, present = factorise(values.drop_null().to_numpy())
        codes = np.full(len(values), len(distinct))
        codes[values.is_valid().to_numpy()] = present
        return Coded([*distinct, None], codes)

    unified = values.dictionary_encode() if kind == values.type else values.unify_dictionaries()
    distinct = [*unified.chunks[-1].dictionary.to_pylist(), None]
    indices = pa.chunked_array([chunk.indices for chunk in unified.chunks])
    if indices.null_count:
        indices = indices.cast("int64").fill_null(len(distinct) - 1)
    codes = indices.to_numpy()
    if kind != values.type and not with_unused:
        uses = np.bincount(codes.astype(np.int64), minlength=len(distinct))
        distinct = [value if used else None for value, used in zip(distinct, uses, strict=True)]
    return Coded(distinct if values.null_count else distinct[:-1], codes)
