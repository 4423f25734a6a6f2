"""Class-balanced sampling: pick a class, then that class's next item."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError
from evenfeed.core.hashing import digest
from evenfeed.sampling.lengths import checked_lengths
from evenfeed.sampling.strategies import loops
from evenfeed.sampling.strategies.loops import Int64
from evenfeed.sampling.strategies.mixes import Change, Mix, picks_after_changes
from evenfeed.sampling.strategies.shares import Population
from evenfeed.sampling.strategies.strategy import (
    Revision,
    Strategy,
    checked_epoch_size,
    epoch_key,
    labels_with_items,
    refuse_long_epoch,
)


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

    _changes: tuple[Change, ...] = ()
    """What `set_shares` has done, by epoch. Only the copy inside a sampler or Loader has any."""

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
        labels = labels_with_items(labels)
        super().__init__(labels)
        self._epoch_size = checked_epoch_size(epoch_size, len(labels))
        self._unused = [labels.classes[label] for label in np.flatnonzero(labels.item_counts == 0)]
        self._class_count = len(labels.classes) - len(self._unused)
        self._shown = (
            f"strength={checks.show(strength)}"
            if shares is None
            else f"shares={checks.show(shares)}"
        )
        if lengths is not None:
            lengths = checked_lengths(lengths, len(labels), labels.keys)
        self._population = population = Population(labels, lengths)
        if shares is None:
            stages = [population.shares_by_strength(each) for each in strengths]
            self._mix = Mix(population.groups, stages)
            named = strengths[0] if len(strengths) == 1 else digest(np.array(strengths))
            # The groups alone do not tell the items without a class from a last class.
            self._setting = f"strength={named}{', bare=True' if population.has_unlabelled else ''}"
        elif strengths == [1]:
            asked = population.asked_shares(shares)
            groups, stage = population.given_shares(asked)
            self._mix, self._setting = Mix(groups, [stage]), f"shares={digest(asked)}"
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

    @property
    def _needs_batch_size(self) -> bool:
        return self._run > 1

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
        groups, (picks, before, period) = picks_after_changes(
            self._mix, self._changes, length // run, seed, epoch
        )
        queue_key = epoch_key(seed, period, keys.Purpose.QUEUE)
        items = loops.take_from_queues(
            groups.members, groups.sizes, before * run, picks * run, run, queue_key
        )
        order_key = epoch_key(seed, epoch, keys.Purpose.ORDER)
        return loops.arrange_batches(items, picks, length // batch_size, run, order_key)

    def _revised(self, revision: Revision, epoch: int) -> Self:
        if revision.setting != "shares":
            return super()._revised(revision, epoch)
        asked = self._population.asked_shares(revision.value, are_losses=True)
        groups, stage = self._population.given_shares(asked)
        earlier = [change for change in self._changes if change.epoch < epoch]
        return self._with_changes(*earlier, Change(epoch, Mix(groups, [stage]), asked))

    def _saved_shares(self) -> list[dict[str, Any]]:
        saved, names = [], self._population.names
        for change in self._changes:
            named = np.flatnonzero(change.asked >= 0)
            classes, shares = [names[at] for at in named.tolist()], change.asked[named].tolist()
            saved.append({"epoch": change.epoch, "classes": classes, "shares": shares})
        return saved

    def _with_saved_shares(self, saved: Any) -> Self:
        if saved == self._saved_shares():
            return self
        try:
            changes = [
                (dict(zip(each["classes"], each["shares"], strict=True)), each["epoch"])
                for each in saved
            ]
        except (TypeError, KeyError, ValueError) as error:
            raise ArgumentError(
                f"The state's shares are not as state_dict() gave them: {checks.show(saved)}."
            ) from error
        strategy = self._with_changes()
        for shares, epoch in changes:
            since = checks.integer("The state's epoch", epoch)
            strategy = strategy._revised(Revision("shares", shares), since)
        return strategy

    def _with_changes(self, *changes: Change) -> Self:
        changed = copy.copy(self)
        changed._changes = changes
        return changed

    @cached_property
    def _identity(self) -> str:
        return (
            f"Balanced(labels={self._mix.groups.fingerprint()}, {self._setting}, "
            f"per_class={self._run}, epoch_size={self._epoch_size})"
        )


def _checked_strengths(strength: object) -> list[float]:
    wanted = "a number from 0 to 1, or a list with one per epoch"
    values = (
        [strength] if isinstance(strength, Real) else checks.sequence("strength", strength, wanted)
    )
    if not values:
        raise ArgumentError(f"strength must be {wanted}, got {checks.show(strength)}.")
    return [checks.number("strength", value, 0, 1) for value in values]
