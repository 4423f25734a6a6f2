"""Which of a stream's items are delivered in each round, and which are kept for the next."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.grouping import stable_order
from evenfeed.sampling.strategies.loops import Int64
from evenfeed.sampling.strategies.shares import Shares

_DELAYS = 2**14
"""The steps in which credit is compared."""


class Mixer:
    """Delivers as many items as it is given, in rounds. It sees only their class numbers.

    Each class earns credit by its share, and spends it on its least used items. What rounding or
    a class's absence costs it in one round is so made up in the next ones.

    Args:
        shares_of: Gives each class's share, from how many items of each have come.
        reserve: The most items that are kept from one round to the next.
    """

    def __init__(self, shares_of: Callable[[Int64], Shares], reserve: int, key: int) -> None:
        self._shares_of, self._reserve, self._key = shares_of, reserve, key
        self._classes, self._uses, self._seen = (np.empty(0, np.int64) for _ in range(3))
        self._credit = np.empty(0)

    def mix(self, arrivals: Int64) -> tuple[Int64, Int64]:
        """The items to deliver and to keep, as places among those kept and then the arrivals."""
        self._key = key = keys.derive(self._key, 0)
        arrived = np.bincount(arrivals, minlength=len(self._seen))
        classes = np.concatenate([self._classes, arrivals])
        uses = np.concatenate([self._uses, np.zeros_like(arrivals)])
        held = np.bincount(classes, minlength=len(arrived))
        quotas = self._quotas(arrived, held > 0, keys.uniform(key, 0))

        order = keys.permutation(keys.derive(key, 1), len(classes))
        order = order[stable_order((classes * (uses.max() + 1) + uses)[order])]
        classes, uses = classes[order], uses[order]
        levelled, ranks = _levelled(classes, uses, held, quotas)
        delivered = np.repeat(order, levelled - uses)

        # Every class keeps its least used item before any keeps a second. If even that is too many,
        # the classes that are owed most come first.
        delays = (_DELAYS / (2 + self._credit.clip(0)[classes])).astype(np.int64)
        kept = stable_order(ranks * _DELAYS + delays)[: self._reserve]
        self._classes, self._uses = classes[kept], levelled[kept]
        return delivered[keys.permutation(keys.derive(key, 2), len(delivered))], order[kept]

    def _quotas(self, arrived: Int64, is_held: NDArray[np.bool_], draw: float) -> Int64:
        """How many items each class delivers in this round."""
        new_classes, total = (0, len(arrived) - len(self._seen)), int(arrived.sum())
        self._seen = seen = np.pad(self._seen, new_classes) + arrived
        shares = self._shares_of(seen)
        repeats = shares * seen.sum() / seen.clip(1)
        # A class that has its natural share passes through, neither skipped nor repeated.
        is_natural = abs(repeats - 1) <= 1e-9
        earned = np.where(is_natural, 0, shares)
        earned *= arrived[~is_natural].sum() / (earned.sum() or 1)
        credit = np.pad(self._credit, new_classes) + np.where(is_natural, arrived, earned)
        # A class with too few items delivers all that have come, whatever its credit.
        quotas = np.where(is_natural | (repeats > 1), arrived, 0)
        if left := total - int(quotas.sum()):
            wanted = (credit - quotas).clip(0) * is_held
            spare = shares * is_held if (shares * is_held).any() else is_held
            wanted += spare * (max(left - wanted.sum(), 0) / spare.sum())
            ends = np.cumsum(wanted)
            rounded = (ends / ends[-1] * left + draw).astype(np.int64).clip(max=left)
            quotas += np.diff(rounded, prepend=0)
        self._credit = credit - quotas
        return quotas


def _levelled(classes: Int64, uses: Int64, held: Int64, quotas: Int64) -> tuple[Int64, Int64]:
    """Spend each class's quota on its least used items, as water fills a basin.

    The items are sorted by class, and then by `uses`. Gives their new uses, and each one's rank in
    its class by those.
    """
    starts = (np.cumsum(held) - held)[classes]
    ranks, sums = np.arange(len(uses)) - starts, np.cumsum(uses)
    sums -= (sums - uses)[starts]
    is_raised = (ranks + 1) * uses - sums <= quotas[classes]
    raised = np.bincount(classes[is_raised], minlength=len(held))[classes]
    level, extra = np.divmod(quotas[classes] + sums[starts + raised - 1], raised)
    levelled = np.where(is_raised, level + (ranks < extra), uses)
    return levelled, np.where(is_raised, (ranks - extra) % raised, ranks)
