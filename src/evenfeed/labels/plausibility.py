"""Catching labels that were read without a fault, but cannot be what the user meant."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import DataError, warn
from evenfeed.labels.counts import ClassName, CountTable

ENOUGH_ITEMS = 20
"""Fewer items may well be all of different classes."""


def absurdity(table: CountTable, ignore: object) -> str | None:
    """What shows that these are no labels, if anything does."""
    item_counts = np.bincount(table.labels, minlength=len(table.classes))
    labelled, lone = np.count_nonzero(table.classes_per_item()), np.flatnonzero(item_counts == 1)
    if labelled >= ENOUGH_ITEMS and len(lone) >= 0.9 * len(table.labels):
        return (
            f"nearly every item is its own class ({np.count_nonzero(item_counts):,} classes for "
            f"{labelled:,} items, such as {checks.show(table.classes[lone[0]])})"
        )
    if ignore is None and table.length >= ENOUGH_ITEMS and labelled <= 0.05 * table.length:
        return f"only {labelled:,} of {table.length:,} items have a class"
    return None


def check_plausible(file: str, table: CountTable, ignore: object, guess: str | None) -> None:
    """Warn of an absurd result. It is an error if the reader had to guess how to read the file.

    `guess` then says what it guessed, and how to settle that.
    """
    if fault := absurdity(table, ignore):
        if guess is not None:
            raise DataError(f"{file}: {fault}. {guess}")
        warn(f"{file}: {fault}. Check that this is the file, and the column, of the labels.")


def warn_of_languages(file: str, taken: str, rival: str) -> None:
    warn(
        f"{file}: the labels are taken from {taken!r}. Pass column={rival!r} for the languages, or "
        f"column={taken!r} to keep these."
    )


def look_multi_hot(classes: tuple[ClassName, ...], lengths: NDArray[np.int64]) -> bool:
    """Whether lists of these lengths could be rows of flags, and not lists of classes."""
    return bool(len(lengths) and lengths.min() == lengths.max() > 1 and set(classes) <= {0, 1})


def warn_if_multi_hot(classes: tuple[ClassName, ...], lengths: NDArray[np.int64]) -> None:
    """`lengths` are those of the lists in a column whose other rows are missing."""
    if len(lengths) >= ENOUGH_ITEMS and look_multi_hot(classes, lengths):
        warn(
            f"labels has lists of {lengths[0]} values that are all 0 or 1, and each is read as its "
            "item's classes. If they are multi-hot rows, put zeros in the missing ones, and pass "
            "an array. If they are classes, pass sets."
        )
