"""Reading a matrix of counts, dense or sparse, with a row per item and a column per class."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.packed import offsets_from
from evenfeed.data.ids import native
from evenfeed.labels.counts import CountTable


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
