"""The random draws of a whole batch, in one call. They equal those of `core.keys`."""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.core.keys import GOLDEN_GAMMA, MULTIPLIERS

_GAMMA, _FIRST, _SECOND = map(uint64, (GOLDEN_GAMMA, *MULTIPLIERS))


def uniforms(keys: NDArray[uint64], purpose: int, count: int) -> NDArray[np.float64]:
    """[rows, count], where entry (r, n) is `uniform(derive(keys[r], purpose), n)`."""
    draws = np.empty((len(keys), count))
    _fill(draws, keys, int(purpose))
    return draws


@brief_kernel
def derived(keys: NDArray[uint64], purpose: int, parts: NDArray[np.int64]) -> NDArray[uint64]:
    """`derive(keys[r], purpose, parts[r])` for each row."""
    results = np.empty(min(len(keys), len(parts)), uint64)
    for row in range(len(results)):
        results[row] = _derive(_derive(keys[row], purpose), parts[row])
    return results


@subkernel
def uniform(key: uint64, purpose: int, number: int | np.int64) -> float:
    """For kernels, one entry of `uniforms`."""
    state = _derive(key, purpose) + uint64(number + 1) * _GAMMA
    return float(_scramble(state) >> uint64(40)) / 2**24


@subkernel
def _derive(key: uint64, part: int) -> uint64:
    return _scramble(_scramble(key + _GAMMA) + uint64(part))


@brief_kernel
def _fill(draws: NDArray[np.float64], keys: NDArray[uint64], purpose: int) -> None:
    for row in range(len(draws)):
        for number in range(draws.shape[1]):
            draws[row, number] = uniform(keys[row], purpose, number)


@subkernel
def _scramble(bits: uint64) -> uint64:
    bits = (bits ^ bits >> uint64(30)) * _FIRST
    bits = (bits ^ bits >> uint64(27)) * _SECOND
    return bits ^ bits >> uint64(31)
