"""The random draws of a whole batch, in one call. They equal those of `core.keys`."""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.core.keys import GOLDEN_GAMMA, MULTIPLIERS, Purpose

_GAMMA, _FIRST, _SECOND = map(uint64, (GOLDEN_GAMMA, *MULTIPLIERS))


def uniforms(keys: NDArray[uint64], purpose: Purpose, count: int) -> NDArray[np.float64]:
    """[rows, count], where entry (r, n) is `uniform(derive(keys[r], purpose), n)`."""
    draws = np.empty((len(keys), count))
    _fill(draws, keys, int(purpose))
    return draws


@brief_kernel
def _fill(draws: NDArray[np.float64], keys: NDArray[uint64], purpose: int) -> None:
    for row in range(len(draws)):
        state = _scramble(_scramble(keys[row] + _GAMMA) + uint64(purpose))
        for number in range(draws.shape[1]):
            state += _GAMMA
            draws[row, number] = (_scramble(state) >> uint64(40)) / 2**24


@subkernel
def _scramble(bits: uint64) -> uint64:
    bits = (bits ^ bits >> uint64(30)) * _FIRST
    bits = (bits ^ bits >> uint64(27)) * _SECOND
    return bits ^ bits >> uint64(31)
