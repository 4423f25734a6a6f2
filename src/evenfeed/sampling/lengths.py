"""Checking the lengths of items: seconds, frames, tokens, or any other unit."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.inputs import in_order_of

Lengths = NDArray[np.float64]

_WANTED = "lengths must be a list or 1-D array with a number for each item"
_MAX_LENGTH = 1e100  # Sums of these cannot overflow.


def checked_lengths(lengths: Any, item_count: int, keys: NDArray[Any] | None) -> Lengths:
    """A float64 copy, with a finite length of at least 0 for each item.

    Args:
        lengths: One for each item, or a mapping or Series from the items' keys.
        item_count: How many items there are.
        keys: The items' names, for messages.
    """
    values = _as_floats(lengths, keys)
    if len(values) != item_count:
        first = f", so {item_name(len(values), keys)} has none" if len(values) < item_count else ""
        raise ArgumentError(
            f"lengths has {len(values):,} entries for {item_count:,} items{first}. Give one for "
            "each item, in order, as ef.load_lengths(path, labels.keys) does."
        )
    bad = np.flatnonzero(~((values >= 0) & (values <= _MAX_LENGTH)))
    if len(bad):
        found = "missing or NaN" if np.isnan(values[bad[0]]) else f"{values[bad[0]]:g}"
        raise ArgumentError(
            f"lengths is missing, negative or not finite for {len(bad):,} of {item_count:,} items. "
            f"The first is {item_name(bad[0], keys)}, whose length is {found}. Correct them, or "
            "leave those items out of the labels."
        )
    return values + 0.0  # This makes -0.0 into 0.0, so that equal lengths have equal bits.


def item_name(item: int, keys: NDArray[Any] | None) -> str:
    return f"item {item}" if keys is None else checks.show(keys[item])


def _as_floats(lengths: Any, keys: NDArray[Any] | None) -> Lengths:
    lengths = in_order_of(keys, lengths, "lengths")
    if isinstance(lengths, Mapping):
        if keys is None:
            raise ArgumentTypeError(f"{_WANTED}. A mapping needs labels that have keys.")
        lengths = [lengths.get(key) for key in keys.tolist()]
    if np.ma.isMaskedArray(lengths):
        lengths = lengths.tolist()
    try:
        array = to_numpy(lengths)
    except ValueError as error:
        raise ArgumentError(f"{_WANTED}, got {checks.show(lengths)}.") from error
    if array.ndim != 1 or array.dtype.kind not in "iufO":
        raise ArgumentTypeError(
            f"{_WANTED}, got {checks.show(lengths)}. To read a file, use ef.load_lengths."
        )
    if array.dtype.kind == "O":
        array = np.array([each if isinstance(each, Real) else np.nan for each in array.tolist()])
    return array.astype(np.float64, copy=False)
