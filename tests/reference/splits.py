"""The best split in two, found by trying them all."""

import itertools

import numpy as np


def faults(table, val, fraction):
    """The classes over one item from their fraction, and the classes absent from a part."""
    totals, counts = table.sum(axis=0), table[list(val)].sum(axis=0)
    far = np.abs(counts - fraction * totals) > 1 + 1e-9
    return int(far.sum()), int(((counts == 0) | (counts == totals))[totals > 0].sum())


def fewest_faults(table, size, fraction):
    return min(
        faults(table, val, fraction) for val in itertools.combinations(range(len(table)), size)
    )
