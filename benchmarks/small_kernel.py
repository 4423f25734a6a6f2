"""The least that a program with a cached Numba kernel must load."""

import numba


@numba.njit(cache=True)
def total(values):
    result = 0.0
    for value in values:
        result += value
    return result
