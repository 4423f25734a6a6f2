"""Keyed randomness: every draw is a pure function of a 64-bit key and a counter.

NumPy does not promise that `Generator` methods stay the same between its releases, and a seed's
plans must stay the same between ours. So draws are raw bits from the SplitMix64 finaliser. Any
change to this file changes every user's stream.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MASK = 2**64 - 1
GOLDEN_GAMMA = 0x9E3779B97F4A7C15
MULTIPLIERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


class Purpose(IntEnum):
    """Separates the draws made for one seed and epoch. Values are never changed or reused."""

    ORDER = 1
    ROUNDING = 2
    ITEM = 3
    SUBSTITUTE = 5
    QUOTAS = 6
    QUEUE = 7
    USER = 10
    ANCHORS = 11
    OBJECTS = 12
    JITTER = 13
    PARTNERS = 15
    PARTNER = 16
    BATCH = 17
    POINTS = 20
    ADMISSION = 21
    REPLAY = 22
    SPLIT = 23
    UNDERSAMPLING = 24
    POOL = 25


def _scramble(bits: Any) -> Any:
    """A bijection on 64 bits, for a Python int or, in place, a uint64 array."""
    bits ^= bits >> 30
    bits *= MULTIPLIERS[0]
    bits &= _MASK
    bits ^= bits >> 27
    bits *= MULTIPLIERS[1]
    bits &= _MASK
    bits ^= bits >> 31
    return bits


def derive(key: int, *parts: int) -> int:
    """A new key. Parts are mixed in one by one, so (0, 1) and (1, 0) are unrelated."""
    for part in parts:
        key = _scramble((_scramble((key + GOLDEN_GAMMA) & _MASK) + part) & _MASK)
    return key


def derive_each(key: int, parts: NDArray[np.int64]) -> NDArray[np.uint64]:
    """`derive(key, part)` for each of `parts`, which are not negative."""
    return _scramble(parts.astype(np.uint64) + _scramble((key + GOLDEN_GAMMA) & _MASK))


def uniform(key: int, counter: int) -> float:
    """A draw from [0, 1) with 24 bits, so that it stays below 1 as a float32."""
    return (_scramble((key + (counter + 1) * GOLDEN_GAMMA) & _MASK) >> 40) / 2**24


def random_bits(key: int, count: int, skip: int = 0) -> NDArray[np.uint64]:
    """`count` outputs of SplitMix64 seeded with `key`, after the first `skip`. All are distinct."""
    return _outputs(key, np.arange(skip + 1, skip + count + 1, dtype=np.uint64))


def _outputs(key: int, numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """In place. The first output has the number 1."""
    numbers *= np.uint64(GOLDEN_GAMMA)
    numbers += np.uint64(key)
    return _scramble(numbers)


def fractions(key: int, counters: int | NDArray[np.int64]) -> NDArray[np.float64]:
    """Draws from [0, 1) with 53 bits: that many, or those with these counters.

    Times a whole number below 2^53, each stays below that number.
    """
    chosen = np.arange(counters) if isinstance(counters, int) else counters
    bits = _outputs(key, (chosen + 1).view(np.uint64))
    bits >>= np.uint64(11)
    return np.multiply(bits.view(np.int64), 2.0**-53)


def normal(key: int, count: int) -> NDArray[np.float64]:
    """Standard normal draws, by the Box-Muller transform."""
    radii, angles = fractions(key, 2 * int(count)).reshape(2, count)
    return np.sqrt(-2 * np.log1p(-radii)) * np.cos(2 * np.pi * angles)


def generator(item_key: int) -> "np.random.Generator":
    """For the user's own code. Its bits are stable; NumPy's use of them may not be."""
    return np.random.Generator(np.random.PCG64(derive(item_key, Purpose.USER)))


def permutation(key: int, count: int) -> NDArray[np.int64]:
    """0..count-1 in random order."""
    # Each index rides in the low bits of its random word: a plain sort is much faster than
    # argsort, and with no equal words every sorting algorithm gives the same order.
    index_mask = np.uint64((1 << count.bit_length()) - 1)
    words = random_bits(key, count)
    words &= ~index_mask
    words |= np.arange(count, dtype=np.uint64)
    words.sort()
    words &= index_mask
    return words.view(np.int64)
