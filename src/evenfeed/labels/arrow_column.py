"""Single Arrow columns, and their labels, without a Python object for each row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.packed import offsets_from
from evenfeed.data.ids import native, plain_id
from evenfeed.labels.counts import ClassName, CountTable, count_objects
from evenfeed.labels.encoding import Coded, encode, in_declared_order, is_missing, one_per_item
from evenfeed.labels.plausibility import refuse_multi_hot
from evenfeed.labels.sequences import from_flag_rows
from evenfeed.labels.words import MISSING


def is_list_type(kind: Any) -> bool:
    from pyarrow import types

    is_encoded = types.is_run_end_encoded(kind)
    return types.is_nested(kind) and hasattr(kind, "value_type") and not is_encoded


def is_plain_type(kind: Any) -> bool:
    """Whether its values are single numbers or text."""
    from pyarrow import types

    kind = kind.value_type if types.is_dictionary(kind) else kind
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    return any(test(kind) for test in tests) or is_text_type(kind)


def is_ordered_type(kind: Any) -> bool:
    """Whether it is a dictionary whose entries are the classes, in their order."""
    return bool(getattr(kind, "ordered", False))


def is_text_type(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def column_of(values: list[Any]) -> Any:
    """Python's values as a ChunkedArray, whatever their mixture.

    Among lists, a single value is a list of one. Values of several types become text.
    """
    import pyarrow as pa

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
    import pyarrow as pa

    values = [None if isinstance(value, str) and not value else value for value in values]
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        if (marks := {v for v in values if isinstance(v, str)}) and all(map(_is_mark, marks)):
            return _single_values([None if isinstance(v, str) else v for v in values])
        texts = (None if is_missing(value) else str(plain_id(value)) for value in values)
        return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def _is_mark(text: str) -> bool:
    """Among numbers, "n/a" stands for an empty cell, as it does in a CSV file."""
    return text.strip().lower() in MISSING


def field_of(column: Any, path: Sequence[str] = ()) -> Any:
    """An Array or a ChunkedArray as the latter, or a field within its structs. Lists stay lists."""
    import pyarrow as pa
    import pyarrow.compute as pc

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
    import pyarrow.compute as pc

    rows, values = None, column
    while is_list_type(values.type):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        rows = np.repeat(np.arange(len(column)) if rows is None else rows, lengths)
        values = pc.list_flatten(values)
    return rows, values


def read_column(column: Any, ignore: object, names: Sequence[str] | None = None) -> CountTable:
    """A class, or a list of them, for each row of a ChunkedArray.

    If `names` are given, the values are places among those, and -1 means no class.
    """
    from pyarrow import types

    items, values = flattened(column)
    lengths = np.zeros(0, np.int64) if items is None else np.bincount(items, minlength=len(column))
    are_floats = items is not None and types.is_floating(values.type)
    if are_floats and (flags := from_flag_rows(values.to_numpy(), lengths, ignore)):
        return flags

    def where(at: int) -> str:
        return f"labels[{at if items is None else items[at]}]"

    classes: tuple[ClassName, ...]
    if names is not None:
        classes, labels = tuple(names), _places(values, len(names), ignore, where)
    else:
        classes, labels = _encoded(values, ignore, where)
    if items is None:
        table = one_per_item(classes, labels)
    else:
        if names is None and (ignore is None or labels.min(initial=0) >= 0):
            refuse_multi_hot(classes, lengths)
        table = count_objects(classes, len(column), items, labels)

    if names is not None:
        return table.without(ignore) if isinstance(ignore, str) else table
    if is_ordered_type(values.type) and len(values):
        declared = values.unify_dictionaries().chunk(0).dictionary.to_pylist()
        return in_declared_order(table, declared, ignore)
    return table


def _places(values: Any, count: int, ignore: Any, where: Callable[[int], str]) -> NDArray[np.int32]:
    numbers = (values.cast("int64").fill_null(-1) if values.null_count else values).to_numpy()
    if ignore is not None and not isinstance(ignore, str):
        numbers = np.where(numbers == ignore, -1, numbers.astype(np.int64, copy=False))
    if len(numbers) and not -1 <= numbers.min() <= numbers.max() < count:
        at = int(np.argmin((numbers >= -1) & (numbers < count)))
        raise ArgumentError(
            f"{where(at)} is {numbers[at]}, but its ClassLabel names {count:,} classes. If that "
            f"means no class, use ef.Labels(labels, ignore={numbers[at]})."
        )
    return numbers.astype(np.int32)


def _encoded(
    values: Any, ignore: object, where: Callable[[int], str]
) -> tuple[tuple[ClassName, ...], NDArray[np.int32]]:
    """Integers are counted faster than they are hashed, but NumPy's cannot hold a null."""
    from pyarrow import types

    if not (types.is_integer(values.type) and 0 < values.null_count < len(values)):
        return encode(plain_or_coded(values), ignore, where)
    is_present = values.is_valid().to_numpy()
    labels = np.full(len(values), -1, np.int32)
    classes, labels[is_present] = encode(
        values.drop_null().to_numpy(), ignore, lambda at: where(np.flatnonzero(is_present)[at])
    )
    return classes, labels


def plain_or_coded(values: Any) -> NDArray[Any] | Coded:
    import pyarrow as pa
    from pyarrow import types

    kind = values.type.value_type if types.is_dictionary(values.type) else values.type
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    if not (is_plain_type(kind) or ("binary" in str(kind) and not types.is_nested(kind))):
        raise ArgumentTypeError(
            f"labels has values of the type {checks.show(str(values.type))}. Pass a column of "
            "whole numbers, bools or strings, or of lists of them."
        )
    if values.null_count == len(values):
        return Coded([None], np.zeros(len(values), np.intp))
    if is_number and kind == values.type and (types.is_floating(kind) or not values.null_count):
        return values.to_numpy()

    coded = values.dictionary_encode() if kind == values.type else values.unify_dictionaries()
    distinct = [*coded.chunks[-1].dictionary.to_pylist(), None]
    indices = pa.chunked_array([chunk.indices for chunk in coded.chunks])
    if indices.null_count:
        indices = indices.cast("int64").fill_null(len(distinct) - 1)
    codes = indices.to_numpy()
    if kind != values.type:
        # A dictionary that came with the column may have entries that no row uses.
        uses = np.bincount(codes.astype(np.int64), minlength=len(distinct))
        distinct = [value if used else None for value, used in zip(distinct, uses, strict=True)]
    return Coded(distinct if values.null_count else distinct[:-1], codes)
