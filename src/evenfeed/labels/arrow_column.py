"""One Arrow column as labels, without a Python object for each row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.labels.classes import in_declared_order
from evenfeed.labels.counts import ClassName, CountTable, count_objects
from evenfeed.labels.encoding import Coded, encode, one_per_item
from evenfeed.labels.plausibility import refuse_multi_hot


def is_list_type(kind: Any) -> bool:
    from pyarrow import types

    is_encoded = types.is_run_end_encoded(kind)
    return types.is_nested(kind) and hasattr(kind, "value_type") and not is_encoded


def is_plain_type(kind: Any) -> bool:
    """Whether its values are single numbers or text."""
    from pyarrow import types

    kind = kind.value_type if types.is_dictionary(kind) else kind
    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_null
    return any(test(kind) for test in tests) or str(kind).startswith(("string", "large_string"))


def read_column(
    column: Any, ignore: object, path: Sequence[str] = (), names: Sequence[str] | None = None
) -> CountTable:
    """A class, or a list of them, per row.

    Args:
        column: An Array or a ChunkedArray.
        ignore: A label that means no class.
        path: The fields that lead to the labels, in a column of structs.
        names: The classes, if the values are places among them. Then -1 means no class.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    values = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if pa.types.is_run_end_encoded(values.type):
        values = pc.run_end_decode(values)
    items, fields = None, list(path)
    while is_list_type(values.type) or fields:
        if is_list_type(values.type):
            lengths = pc.list_value_length(values).fill_null(0).to_numpy()
            items = np.repeat(np.arange(len(column)) if items is None else items, lengths)
            values = pc.list_flatten(values)
        else:
            values = pc.struct_field(values, [fields.pop(0)])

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
            lengths = np.bincount(items, minlength=len(column))
            refuse_multi_hot(classes, lengths[np.asarray(column.is_valid())])
        table = count_objects(classes, len(column), items, labels)

    if names is not None:
        return table.without(ignore) if isinstance(ignore, str) else table
    if pa.types.is_dictionary(values.type) and values.type.ordered and len(values):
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

    coded = values.unify_dictionaries() if kind != values.type else values.dictionary_encode()
    coded = coded.combine_chunks()
    distinct = [*coded.dictionary.to_pylist(), None]
    indices = coded.indices.cast("int64")
    codes = (indices.fill_null(len(distinct) - 1) if indices.null_count else indices).to_numpy()
    if kind != values.type:
        # A dictionary that came with the column may have entries that no row uses.
        uses = np.bincount(codes, minlength=len(distinct))
        distinct = [value if used else None for value, used in zip(distinct, uses, strict=True)]
    return Coded(distinct, codes)
