"""Batches with a limit on each class, and no repeats."""

import bisect
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.labels.labels import count_table_of
from evenfeed.sampling.strategies import loops
from evenfeed.sampling.strategies.loops import Int32, Int64
from evenfeed.sampling.strategies.rounding import EPOCHS_PER_PERIOD, quotas, snap
from evenfeed.sampling.strategies.shares import class_groups
from evenfeed.sampling.strategies.strategy import Strategy, epoch_key, labels_with_items

_WARN_BELOW_USE = 0.9
_REMEDY = "Raise cap or lower batch_size, or use ef.Balanced(labels), which repeats rare items."


class Capped(Strategy):
    """No item repeats, and no class has more than `cap` items in a global batch.

    An epoch has the most whole batches that are possible. Items that do not fit take turns over
    the epochs. Using under 90% of the items warns, and filling no batch raises.

    Args:
        labels: Anything that `Labels` takes, with exactly one class per item.
        cap: By default, as in ESPnet: 1 if there are as many classes as the global batch has
            items, else batch size // classes + 1.

    Example:
        >>> speakers = np.array(list("aaabbbcccddd"))
        >>> first_batch = ef.Capped(speakers).plan(batch_size=4)[:4]
        >>> sorted(speakers[first_batch].tolist())
        ['a', 'b', 'c', 'd']
    """

    _needs_batch_size = True

    def __init__(self, labels: Any, *, cap: int | None = None) -> None:
        self._cap = None if cap is None else checks.integer("cap", cap, 1)
        labels = labels_with_items(labels)
        table = count_table_of(labels)
        for item in np.flatnonzero(table.classes_per_item() != 1)[:1]:
            name = item if labels.keys is None else labels.keys[item]
            raise ArgumentError(
                f"Capped needs exactly one class per item, but item {checks.show(name)} has "
                f"{len(table.labels_of(item))}. Give it one, or use ef.Balanced(labels)."
            )
        super().__init__(labels)
        self._groups = class_groups(labels)

    def __repr__(self) -> str:
        return (
            f"<Capped: {self._item_count:,} items in {len(self._groups.sizes):,} classes, "
            f"cap {self._cap or 'by batch size'}>"
        )

    def _cap_for(self, batch_size: int) -> int:
        classes = len(self._groups.sizes)
        default = 1 if classes >= batch_size else batch_size // classes + 1
        return min(self._cap or default, batch_size)

    def _usable(self, batch_size: int, batches: int) -> Int64:
        return np.minimum(self._groups.sizes, self._cap_for(batch_size) * batches)

    def _plan_length(self, batch_size: int) -> int:
        def is_too_many(batches: int) -> bool:
            return int(self._usable(batch_size, batches).sum()) < batches * batch_size

        candidates = range(1, self._item_count // batch_size + 1)
        batches = bisect.bisect_left(candidates, True, key=is_too_many)
        if batch_size > self._item_count:
            raise ArgumentError(
                f"Capped cannot fill one batch of {batch_size} from {self._item_count:,} items. "
                "Lower batch_size, or use ef.Balanced(labels), which repeats items."
            )
        if not batches:
            raise ArgumentError(
                f"Capped cannot fill one batch of {batch_size}: with at most "
                f"{self._cap_for(batch_size)} from each of {len(self._groups.sizes):,} classes, "
                f"only {self._usable(batch_size, 1).sum():,} items fit. {_REMEDY}"
            )
        return batches * batch_size

    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> Int64:
        length = self._plan_length(batch_size)
        if length < _WARN_BELOW_USE * self._item_count:
            warn(
                f"Capped uses {length:,} of {self._item_count:,} items in an epoch "
                f"({length * 100 // self._item_count}%), since a batch of {batch_size} may hold at "
                f"most {self._cap_for(batch_size)} of a class. The others take turns. {_REMEDY}"
            )
        batches, (_, sizes, members) = length // batch_size, self._groups
        max_uses = self._cap_for(batch_size) * batches
        period, number = divmod(epoch, EPOCHS_PER_PERIOD)
        queue_key = epoch_key(seed, period, keys.Purpose.QUEUE)
        order_key = epoch_key(seed, epoch, keys.Purpose.ORDER)

        # A class that takes two epochs or more to use up gives as many items as the cap allows.
        # They are one run of its queue, so they are distinct.
        is_large = sizes >= 2 * max_uses
        runs = is_large * max_uses
        from_queues = loops.take_from_queues(
            members, sizes, runs * number, runs, max_uses, queue_key
        )

        # The other classes share the rest of the epoch, which they can always fill. Each has one
        # cyclic order for all epochs, and gives the next window of it, which repeats no item.
        # The windows are long, so the items still mix well in spite of the fixed order.
        usable, left = np.minimum(sizes, max_uses) * ~is_large, length - len(from_queues)
        expected = snap(usable * (left / usable.sum()))
        quota_key = epoch_key(seed, period, keys.Purpose.QUOTAS)
        counts, before = quotas(expected, left, quota_key, number)
        cycles = _shuffled(members, sizes, queue_key)
        from_cycles = cycles[_window_mask(sizes, before % sizes, counts)]

        counts += runs
        items, is_queued = np.empty(length, np.int32), np.repeat(is_large, counts)
        items[is_queued], items[~is_queued] = from_queues, from_cycles
        items = _shuffled(items, counts[counts > 0], keys.derive(order_key, 1))
        return loops.arrange_batches(items, counts, batches, 1, order_key)

    @cached_property
    def _identity(self) -> str:
        return f"Capped(labels={self._groups.fingerprint()}, cap={self._cap})"


def _shuffled(members: Int32, sizes: Int64, key: int) -> Int32:
    return loops.take_from_queues(members, sizes, np.zeros_like(sizes), sizes, 1, key)


def _window_mask(sizes: Int64, starts: Int64, counts: Int64) -> NDArray[np.bool_]:
    """Over cycles laid end to end, mark `counts` entries of each, from `starts` and wrapping."""
    wrapped = np.maximum(starts + counts - sizes, 0)
    straight = counts - wrapped
    spans = np.stack([wrapped, starts - wrapped, straight, sizes - starts - straight], axis=1)
    return np.repeat(np.tile([True, False], 2 * len(sizes)), spans.ravel())
