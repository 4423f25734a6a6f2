"""Class-balanced sampling: pick a class, then that class's next item."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError
from evenfeed.core.hashing import digest
from evenfeed.sampling.lengths import checked_lengths
from evenfeed.sampling.strategies import loops
from evenfeed.sampling.strategies.groups import Groups
from evenfeed.sampling.strategies.loops import Int64
from evenfeed.sampling.strategies.rounding import EPOCHS_PER_PERIOD, Repeats, quotas, snap
from evenfeed.sampling.strategies.shares import Population, Shares
from evenfeed.sampling.strategies.strategy import (
    Change,
    Strategy,
    checked_epoch_size,
    epoch_key,
    labels_with_items,
    refuse_long_epoch,
)


@dataclass(frozen=True, eq=False)
class _Mix:
    """Groups, and their shares of the picks in each epoch. The last stage repeats.

    Attributes:
        leads: For a mix that follows another, a cache by (total, seed): the period in which it
            begins, and by group number how far each queue is then ahead of this mix's own picks.
    """

    groups: Groups
    stages: list[Shares]
    leads: dict[tuple[int, int], tuple[int, Int64]] = field(default_factory=dict)

    def picks(self, total: int, seed: int, epoch: int) -> tuple[Int64, Int64, int]:
        """Each group's picks in the epoch, its picks before that in the period, and the period.

        The queues start again with each period of 2^31 epochs, so that their indices fit an int64.
        """
        *ramp, final = self.stages
        early = []
        for number, shares in enumerate(ramp[: epoch + 1]):
            key = epoch_key(seed, number, keys.Purpose.ROUNDING)
            early.append(Repeats(snap(shares * total), total).counts(key))
        if epoch < len(ramp):
            return early[-1], sum(early[:-1], np.zeros(len(final), np.int64)), 0
        period, number = divmod(epoch - len(ramp), EPOCHS_PER_PERIOD)
        key = epoch_key(seed, period, keys.Purpose.QUOTAS)
        picks, before = quotas(snap(final * total), total, key, number)
        return picks, sum(early, before), period


class Balanced(Strategy):
    """Every batch holds each class in its share.

    A class gets floor or ceil of share x picks, in every global batch and in the epoch, and that
    number on average. Which classes meet is random. A class goes through all its items before it
    repeats one, and carries on across epochs. Classes without items are left out, and the items
    without a class keep their natural share.

    On multi-label data this is class-aware sampling. It favours items with many classes, and can
    be less even than no sampling: check with `forecast`, and see `solve_weights`.

    Args:
        labels: Anything that `Labels` takes.
        strength: A class's share is in proportion to item_count ** (1 - strength): 0 is natural,
            0.5 square root and 1 equal. A sequence gives one per epoch, and its last repeats.
        shares: Instead of `strength`, a share for each class; None names the items without one.
            Its values are fractions of the batch, and the other items divide the rest naturally.
            If it names every class and leaves no such rest, it is normalised.
        per_class: Makes each pick a run of this many adjacent items (P x K batches), distinct if
            the class has that many. It must divide the batch size per rank.
        epoch_size: Items per epoch, rounded up to whole batches. By default, as many as there are.
        lengths: [items], such as seconds. `strength` and `shares` are then of the classes' total
            lengths, so a class of short items is picked more often.

    Example:
        >>> y = np.repeat(["cat", "lynx"], [90, 10])
        >>> first_batch = ef.Balanced(y).plan(batch_size=4)[:4]
        >>> sorted(y[first_batch].tolist())
        ['cat', 'cat', 'lynx', 'lynx']
    """

    _revisable = "shares"

    def __init__(
        self,
        labels: Any,
        *,
        strength: float | Sequence[float] = 1.0,
        shares: Mapping[Any, float] | None = None,
        per_class: int = 1,
        epoch_size: int | None = None,
        lengths: Any = None,
    ) -> None:
        strengths = _checked_strengths(strength)
        self._run = checks.integer("per_class", per_class, 1, checks.MAX_EPOCH_ITEMS)
        self._needs_batch_size = self._run > 1
        labels = labels_with_items(labels)
        super().__init__(labels)
        self._epoch_size = checked_epoch_size(epoch_size, len(labels))
        self._unused = [labels.classes[label] for label in np.flatnonzero(labels.item_counts == 0)]
        self._class_count = len(labels.classes) - len(self._unused)
        if lengths is not None:
            lengths = checked_lengths(lengths, len(labels), labels.keys)
        self._population = population = Population(labels, lengths)
        if shares is None:
            stages = [population.shares_by_strength(each) for each in strengths]
            self._mix = _Mix(population.groups, stages)
            self._shown = f"strength={checks.show(strength)}"
            named = strengths[0] if len(strengths) == 1 else digest(np.array(strengths))
            # The groups alone do not tell the items without a class from a last class.
            self._setting = f"strength={named}{', bare=True' if population.has_unlabelled else ''}"
        elif strengths == [1]:
            asked = population.asked_shares(shares)
            groups, stage = population.given_shares(asked)
            self._mix = _Mix(groups, [stage])
            self._shown, self._setting = f"shares={checks.show(shares)}", f"shares={digest(asked)}"
        else:
            raise ArgumentError("strength and shares both set the shares. Give only one of them.")
        if lengths is not None:
            self._setting += f", lengths={digest(lengths)}"
            self._shown += " by length"

    def __repr__(self) -> str:
        unused = f", left out for having no items: {checks.show(self._unused)}"
        changed = f", new shares from epoch {self._changes[-1].epoch}" if self._changes else ""
        return (
            f"<Balanced: {self._item_count:,} items in {self._class_count:,} classes, "
            f"{self._shown}{changed}, per_class={self._run}, {self._epoch_size:,} per epoch"
            f"{unused if self._unused else ''}>"
        )

    def _check_batch_size(self, batch_size: int) -> None:
        if batch_size % self._run:
            raise ArgumentError(
                f"per_class={self._run} must divide the batch size per rank, which is {batch_size}."
            )

    def _plan_length(self, batch_size: int) -> int:
        length = -(-self._epoch_size // batch_size) * batch_size
        refuse_long_epoch(length, "Lower epoch_size or batch_size.")
        return length

    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> Int64:
        length, run = self._plan_length(batch_size), self._run
        groups, picks, before, period = self._picks(length // run, seed, epoch)
        queue_key = epoch_key(seed, period, keys.Purpose.QUEUE)
        items = loops.take_from_queues(
            groups.members, groups.sizes, before * run, picks * run, run, queue_key
        )
        order_key = epoch_key(seed, epoch, keys.Purpose.ORDER)
        return loops.arrange_batches(items, picks, length // batch_size, run, order_key)

    def _picks(self, total: int, seed: int, epoch: int) -> tuple[Groups, Int64, Int64, int]:
        """The epoch's groups and `_Mix.picks`. Each queue goes on where earlier mixes left it."""
        mix, lead_period, lead = self._mix, 0, np.zeros(len(self._population.names), np.int64)
        for since, _, later in (change for change in self._changes if change.epoch <= epoch):
            if (total, seed) not in later.leads:
                _, taken, old_period = mix.picks(total, seed, since)
                _, assumed, period = later.picks(total, seed, since)
                ahead = lead * (lead_period == old_period)
                ahead[mix.groups.numbers] += taken
                ahead[later.groups.numbers] -= assumed
                later.leads[total, seed] = period, ahead * (old_period == period)
            mix, (lead_period, lead) = later, later.leads[total, seed]
        picks, before, period = mix.picks(total, seed, epoch)
        before += lead[mix.groups.numbers] * (lead_period == period)
        return mix.groups, picks, before, period

    def _change(self, epoch: int, value: object) -> Change:
        asked = self._population.asked_shares(value, are_losses=True)
        groups, stage = self._population.given_shares(asked)
        named = np.flatnonzero(asked >= 0)
        classes = [self._population.names[number] for number in named.tolist()]
        saved = {"classes": classes, "shares": asked[named].tolist()}
        return Change(epoch, saved, _Mix(groups, [stage]))

    def _saved_value(self, saved: Any) -> dict[Any, Any]:
        return dict(zip(saved["classes"], saved["shares"], strict=True))

    @cached_property
    def _identity(self) -> str:
        return (
            f"Balanced(labels={self._mix.groups.fingerprint()}, {self._setting}, "
            f"per_class={self._run}, epoch_size={self._epoch_size})"
        )


def _checked_strengths(strength: object) -> list[float]:
    wanted = "a number from 0 to 1, or a list with one per epoch"
    is_single = isinstance(strength, Real)
    values = [strength] if is_single else checks.sequence("strength", strength, wanted)
    if not values:
        raise ArgumentError(f"strength must be {wanted}, got {checks.show(strength)}.")
    return [checks.number("strength", value, 0, 1) for value in values]
