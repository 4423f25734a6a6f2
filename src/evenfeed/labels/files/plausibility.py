"""Catching a file that was read without a fault, but cannot mean what came out."""

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import DataError, warn
from evenfeed.labels.counts import CountTable

ENOUGH_ITEMS = 20
"""Fewer items may well be all of different classes."""


def check_plausible(file: str, table: CountTable, ignore: object, guess: str | None) -> None:
    """Warn of an absurd result. It is an error if the reader had to guess how to read the file.

    `guess` then says what it guessed, and how to settle that.
    """
    item_counts = np.bincount(table.labels, minlength=len(table.classes))
    labelled, lone = np.count_nonzero(table.classes_per_item()), np.flatnonzero(item_counts == 1)
    if labelled >= ENOUGH_ITEMS and len(lone) >= 0.9 * len(table.labels):
        fault = (
            f"nearly every item is its own class ({np.count_nonzero(item_counts):,} classes for "
            f"{labelled:,} items, such as {checks.show(table.classes[lone[0]])})"
        )
    elif ignore is None and table.length >= ENOUGH_ITEMS and labelled <= 0.05 * table.length:
        fault = f"only {labelled:,} of {table.length:,} items have a class"
    else:
        return
    if guess is not None:
        raise DataError(f"{file}: {fault}. {guess}")
    warn(f"{file}: {fault}. Check that this is the file, and the column, of the labels.")
