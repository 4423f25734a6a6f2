"""What every strategy has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.settings import FixedSettings
from evenfeed.labels.labels import Labels


class Strategy(FixedSettings, ABC):
    """Decides which items an epoch holds. Immutable and picklable: it has no position."""

    _item_count: int
    """How many items there are to choose from."""
    _keys: NDArray[Any] | None = None
    """The items' names, if its labels had any."""
    _order_needs_batch_size = False
    """Whether a plan for another batch size has its items in another order."""

    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> NDArray[np.int64]:
        """The epoch's item indices, to be cut into global batches in order.

        It is a pure function of the arguments, the same in every process, and its
        length is the same in every epoch.
        """
        batch_size = checks.integer("batch_size", batch_size, 1)
        self._check_batch_size(batch_size)
        return self._plan(batch_size, checks.seed(seed), checks.integer("epoch", epoch))

    # A DataLoader that is given a strategy as its sampler calls one of these two.
    def __iter__(self) -> NoReturn:
        raise ArgumentTypeError(
            f"{type(self).__name__} is a strategy, not a sampler. Wrap it: "
            "DataLoader(dataset, batch_sampler=ef.BatchSampler(strategy, batch_size))."
        )

    __len__ = __iter__

    def __bool__(self) -> bool:
        return True

    @abstractmethod
    def _plan(self, batch_size: int, seed: int, epoch: int) -> NDArray[np.int64]: ...

    def _plan_length(self, batch_size: int) -> int:
        return self._item_count

    @property
    def _needs_batch_size(self) -> bool:
        """Whether its guarantee is lost if the plan is cut into batches of another size."""
        return False

    def _check_batch_size(self, batch_size: int) -> None:
        """Refuse a size that a plan cannot be cut into."""

    def _with_shares(self, shares: Mapping[Any, float], epoch: int) -> Self:
        """A copy that has these shares from `epoch` on, and the same plans before it."""
        raise ArgumentError(
            f"set_shares needs the strategy ef.Balanced(labels), and this is {self!r}."
        )

    def _saved_shares(self) -> list[dict[str, Any]]:
        """What `_with_shares` has changed, as a state holds it."""
        return []

    def _with_saved_shares(self, saved: Any) -> Self:
        """This strategy with just the changes that `_saved_shares` gave."""
        if saved != []:
            raise ArgumentError(
                f"The state's shares must be [] for {self!r}, got {checks.show(saved)}."
            )
        return self

    @property
    def _identity(self) -> str:
        """Text that is equal for equal plans. Saved states hold it, so it must never change."""
        return repr(self)


def check_strategy(value: object, item_count: int | None = None, owner: str = "") -> Strategy:
    """Check that it is a strategy, and that it was made for the `item_count` items of `owner`."""
    strategy = checks.instance(
        "strategy", value, Strategy, "a strategy, such as ef.Balanced(labels)"
    )
    if item_count not in (None, strategy._item_count):
        raise ArgumentError(
            f"strategy was made for {strategy._item_count:,} items, but {owner} has "
            f"{item_count:,}. Make it with a label or weight for each item, not for each class."
        )
    return strategy


def plan_length(strategy: Strategy, batch_size: int) -> int:
    """How many items an epoch has with this global batch size, without making a plan."""
    return strategy._plan_length(batch_size)


def labels_with_items(labels: Any) -> Labels:
    checked = Labels(labels)
    if not len(checked):
        raise ArgumentError("labels is empty. It needs an entry for each item.")
    return checked


def checked_epoch_size(epoch_size: int | None, item_count: int) -> int:
    size = item_count if epoch_size is None else checks.integer("epoch_size", epoch_size, 1)
    refuse_long_epoch(size, "Lower epoch_size.")
    return size


def epoch_key(seed: int, epoch: int, purpose: keys.Purpose) -> int:
    return keys.derive(seed, epoch, purpose)


def refuse_long_epoch(items: float, remedy: str) -> None:
    if not items <= checks.MAX_EPOCH_ITEMS:
        size = f"{items:,.0f}" if items < 1e18 else "more than 10^18"
        raise ArgumentError(f"An epoch of {size} items is over the limit of 2^31. {remedy}")
