"""What every strategy has in common."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError


class Strategy(ABC):
    """Decides which items an epoch holds. Immutable and picklable: it has no position."""

    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> NDArray[np.int64]:
        """The epoch's item indices, to be cut into global batches in order.

        It is a pure function of the arguments, the same in every process and release, and its
        length is the same in every epoch.
        """
        batch_size = checks.integer("batch_size", batch_size, 1)
        return self._plan(batch_size, checks.seed(seed), checks.integer("epoch", epoch))

    @property
    @abstractmethod
    def _item_count(self) -> int:
        """How many items there are to choose from."""

    @abstractmethod
    def _plan(self, batch_size: int, seed: int, epoch: int) -> NDArray[np.int64]: ...

    def _plan_length(self, batch_size: int) -> int:
        return self._item_count

    def _identity(self) -> str:
        """Equal for strategies with equal plans. Saved states hold it, so it never changes."""
        return repr(self)


def epoch_key(seed: int, epoch: int, purpose: keys.Purpose) -> int:
    return keys.derive(seed, epoch, purpose)


def refuse_long_epoch(items: float, remedy: str) -> None:
    if not items <= checks.MAX_EPOCH_ITEMS:
        raise ArgumentError(f"An epoch of {items:,.0f} items is over the limit of 2^31. {remedy}")
