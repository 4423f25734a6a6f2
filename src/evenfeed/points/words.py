"""Keyed draws with 32 bits, which every framework can compute alike inside a compiled step.

Any change to this file changes users' samples.
"""

from typing import Any

from evenfeed.frameworks.backend import Backend

# The constants of Chris Wellons's hash prospector. They are below 2^31, so that a product with a
# word fits an int64.
_MULTIPLIERS = 0x21F0AAAD, 0x735A2D97
_STEP = 0x61C88647
_MAX_CALLS = 8
LARGEST = 2**31 - 1


def _scramble(ops: Backend, words: Any) -> Any:
    """A bijection on 32 bits."""
    words = ops.wrap(ops.xor(words, ops.shift_right(words, 16)) * _MULTIPLIERS[0])
    words = ops.wrap(ops.xor(words, ops.shift_right(words, 15)) * _MULTIPLIERS[1])
    return ops.xor(words, ops.shift_right(words, 15))


def _mixed(ops: Backend, key: Any, words: Any) -> Any:
    """A new key for each of `words`."""
    return _scramble(ops, ops.xor(ops.wrap(key + _STEP), words))


class Draws:
    """A stream of draws for each row of a batch. Each call gives other draws."""

    def __init__(self, ops: Backend, seed: Any, rows: Any) -> None:
        """`seed` is words [parts], and `rows` is the number of rows."""
        key = ops.word(0, seed)
        for part in range(seed.shape[0]):
            key = _mixed(ops, key, seed[part : part + 1])
        keys = _mixed(ops, key, ops.as_words(ops.arange(rows, seed)))[:, None]
        # All the calls' keys are made at once, since each operation lengthens compiling.
        self._keys = _mixed(ops, keys, ops.as_words(ops.arange(_MAX_CALLS, seed)))
        self._ops, self._calls = ops, 0

    def numbers(self, like: Any) -> Any:
        """Integers from 0 to LARGEST, in the shape of `like`, whose first axis is the rows."""
        ops, shape = self._ops, self._ops.shape(like)
        count = shape[1] * shape[2] if len(shape) == 3 else shape[1]
        self._calls += 1
        keys = self._keys[:, self._calls][:, None]
        # The key goes in twice, or two keys would give the same words in another order.
        words = _mixed(ops, _mixed(ops, keys, ops.as_words(ops.arange(count, like))), keys)
        return ops.reshape(ops.as_integers(ops.shift_right(words, 1)), shape)

    def below(self, bounds: Any) -> Any:
        """Integers from 0 to each bound - 1. Their bias is below (bound / 2^31)^2."""
        first, second = self.numbers(bounds), self.numbers(bounds)
        # The last, incomplete run of remainders would favour the small ones.
        is_fair = first - first % bounds <= LARGEST - bounds + 1
        return self._ops.where(is_fair, first, second) % bounds
