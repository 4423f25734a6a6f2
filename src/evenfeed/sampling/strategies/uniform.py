"""Strategies that take every item once."""

from collections.abc import Sized
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.labels.labels import Labels
from evenfeed.sampling.strategies.strategy import Strategy, epoch_key, refuse_long_epoch


class _EveryItemOnce(Strategy):
    def __init__(self, n: int | Sized) -> None:
        count = n
        with suppress(TypeError):  # Sparse and 0-d arrays refuse len().
            count = len(n) if isinstance(n, Sized) and not isinstance(n, str) else n
        wanted = "n (a number of items, or anything with a length)"
        self._item_count = checks.integer(wanted, count)
        refuse_long_epoch(self._item_count, "Split the data into smaller datasets.")
        self._keys = n.keys if isinstance(n, Labels) else None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._item_count})"


class Sequential(_EveryItemOnce):
    """Every item once, in order. `n` is a number of items, or anything with a length."""

    def _plan(self, batch_size: int, seed: int, epoch: int) -> NDArray[np.int64]:
        return np.arange(self._item_count, dtype=np.int64)


class Shuffle(_EveryItemOnce):
    """Every item once, in a new order each epoch. `n` is a number, or anything with a length."""

    def _plan(self, batch_size: int, seed: int, epoch: int) -> NDArray[np.int64]:
        return keys.permutation(epoch_key(seed, epoch, keys.Purpose.ORDER), self._item_count)
