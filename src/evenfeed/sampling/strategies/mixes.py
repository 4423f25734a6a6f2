"""How often `Balanced` picks each group in an epoch, before and after a change of shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from evenfeed.core import keys
from evenfeed.sampling.strategies.groups import Groups
from evenfeed.sampling.strategies.loops import Int64
from evenfeed.sampling.strategies.rounding import EPOCHS_PER_PERIOD, Repeats, quotas, snap
from evenfeed.sampling.strategies.shares import Shares
from evenfeed.sampling.strategies.strategy import epoch_key


class Picks(NamedTuple):
    """Each group's picks in an epoch, its picks before that in the period, and the period.

    A period is 2^31 epochs. The queues start again with each, so that indices into them fit an
    int64.
    """

    now: Int64
    before: Int64
    period: int


class Mix(NamedTuple):
    """Groups, and their shares of the picks in each epoch. The last stage repeats."""

    groups: Groups
    stages: list[Shares]

    def picks(self, total: int, seed: int, epoch: int) -> Picks:
        *ramp, final = self.stages
        early = [
            Repeats(snap(shares * total), total).counts(
                epoch_key(seed, number, keys.Purpose.ROUNDING)
            )
            for number, shares in enumerate(ramp[: epoch + 1])
        ]
        zeros = np.zeros(len(final), np.int64)
        if epoch < len(ramp):
            return Picks(early[-1], sum(early[:-1], zeros), 0)
        period, number = divmod(epoch - len(ramp), EPOCHS_PER_PERIOD)
        key = epoch_key(seed, period, keys.Purpose.QUOTAS)
        picks, before = quotas(snap(final * total), total, key, number)
        return Picks(picks, sum(early, before), period)


@dataclass(frozen=True, eq=False)
class Change:
    """A mix that holds from an epoch on.

    Attributes:
        asked: By group number, the share that was asked for, or -1.
        leads: A cache, by (total, seed), of the period in which it begins, and of how far each
            group number's queue is then ahead of where this mix alone would have taken it.
    """

    epoch: int
    mix: Mix
    asked: Shares
    leads: dict[tuple[int, int], tuple[int, Int64]] = field(default_factory=dict)


def picks_after_changes(
    first: Mix, changes: Sequence[Change], total: int, seed: int, epoch: int
) -> tuple[Groups, Picks]:
    """The groups and picks of an epoch. Each queue goes on from where the earlier mixes left it."""
    mix, period, lead = first, -1, None
    for change in (each for each in changes if each.epoch <= epoch):
        if (total, seed) not in change.leads:
            old, new = (each.picks(total, seed, change.epoch) for each in (mix, change.mix))
            ahead = np.zeros(len(change.asked), np.int64)
            if old.period == new.period:
                ahead += lead if lead is not None and period == old.period else 0
                ahead[mix.groups.numbers] += old.before
                ahead[change.mix.groups.numbers] -= new.before
            change.leads[total, seed] = new.period, ahead
        mix, (period, lead) = change.mix, change.leads[total, seed]
    picks = mix.picks(total, seed, epoch)
    if lead is not None and period == picks.period:
        picks = picks._replace(before=picks.before + lead[mix.groups.numbers])
    return mix.groups, picks
