"""Strategies that take every item once."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.sampling.strategies.strategy import Strategy, epoch_key


class Sequential(Strategy):
    """Every item once, in order. `n` is a number of items, or anything with a length."""

    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> NDArray[np.int64]:
        return np.arange(self._item_count, dtype=np.int64)


class Shuffle(Strategy):
    """Every item once, in a new order each epoch. `n` is a number, or anything with a length."""

    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> NDArray[np.int64]:
        return keys.permutation(epoch_key(seed, epoch, keys.Purpose.ORDER), self._item_count)
