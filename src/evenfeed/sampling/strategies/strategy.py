"""What every strategy has in common."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from contextlib import suppress
from functools import cached_property, wraps
from typing import Any, Literal, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.settings import FixedSettings
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.labels import Labels


class Revision(NamedTuple):
    """What `set_shares` or `set_weights` was given."""

    setting: Literal["shares", "weights"]
    value: Any


class Change(NamedTuple):
    """A revision that holds from an epoch on.

    Attributes:
        saved: What a state holds of it, beside the epoch.
        prepared: What the strategy plans with.
    """

    epoch: int
    saved: dict[str, Any]
    prepared: Any


class Strategy(FixedSettings, ABC):
    """Decides which items an epoch holds. It has no position, and does not change once it is made.

    To write your own, call `super().__init__(n)` and define `plan`. You can also override the
    `plan` of a built-in strategy.

    Args:
        n: The number of items, or anything with a length. `Labels` also give the items' keys.

    Example:
        >>> class Rotation(ef.Strategy):
        ...     def plan(self, batch_size, *, seed=0, epoch=0):
        ...         return np.roll([0, 1, 2, 3], epoch)
        >>> sampler = ef.BatchSampler(Rotation(4), 2)
        >>> list(sampler), list(sampler)
        ([[0, 1], [2, 3]], [[3, 0], [1, 2]])
    """

    _item_count: int
    _keys: NDArray[Any] | None
    _epoch_size: int
    _has_own_plan = False
    """Whether a user wrote `plan`. Its length and its identity then follow only from running it."""
    _needs_batch_size = False
    """Whether its guarantee is lost if the plan is cut into batches of another size."""
    _revisable: Literal["shares", "weights"] | None = None
    _changes: tuple[Change, ...] = ()
    """In the order of their epochs. Only the copy inside a sampler or Loader has any."""

    def __init__(self, n: int | Sized) -> None:
        count = n
        with suppress(TypeError):  # Sparse and 0-d arrays refuse len().
            count = len(n) if isinstance(n, Sized) and not isinstance(n, str) else n
        count = checks.integer("n (a number of items, or anything with a length)", count)
        refuse_long_epoch(count, "Split the data into smaller datasets.")
        names = n.keys if isinstance(n, Labels) else None
        # A subclass may be a frozen dataclass, which refuses plain assignments.
        vars(self).update(_item_count=count, _epoch_size=count, _keys=names, _first_lengths={})

    def __init_subclass__(cls, **options: Any) -> None:
        """Put the checks around each `plan`, so that no caller can get an unchecked one."""
        super().__init_subclass__(**options)
        owner = next(each for each in cls.__mro__ if "plan" in vars(each))
        if owner is cls or not issubclass(owner, Strategy):
            cls.plan = _checked(cls.plan)  # type: ignore[method-assign]
            cls._has_own_plan = not cls.__module__.startswith("evenfeed.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self).get('_item_count', '')})"

    @abstractmethod
    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> NDArray[np.int64]:
        """The epoch's item indices, to be cut into global batches of `batch_size` in order.

        It is a pure function of the arguments, the same in every process, and its length is the
        same in every epoch. Your own may return any sequence of integers, and its callers get an
        int64 array. One that breaks these rules, or has an index out of range, raises an error.
        """

    # A DataLoader that is given a strategy as its sampler calls one of these two.
    def __iter__(self) -> NoReturn:
        raise ArgumentTypeError(
            f"{type(self).__name__} is a strategy, not a sampler. Wrap it: "
            "DataLoader(dataset, batch_sampler=ef.BatchSampler(strategy, batch_size))."
        )

    __len__ = __iter__

    def __bool__(self) -> bool:
        return True

    def _plan_length(self, batch_size: int) -> int:
        return self._epoch_size

    def _check_batch_size(self, batch_size: int) -> None:
        """Refuse a size that a plan cannot be cut into."""

    def _revised(self, revision: Revision, epoch: int) -> Self:
        """A copy that has this setting from `epoch` on, and the same plans before it."""
        if revision.setting != self._revisable:
            needed = "Balanced(labels)" if revision.setting == "shares" else "Weighted(weights)"
            raise ArgumentError(
                f"set_{revision.setting} needs the strategy ef.{needed}, and this is {self!r}."
            )
        earlier = [change for change in self._changes if change.epoch < epoch]
        return self._with_changes(*earlier, self._change(epoch, revision.value))

    def _saved_changes(self) -> list[dict[str, Any]]:
        """As a state holds them, under "shares"."""
        return [
            {"epoch": epoch} | {name: copy.copy(value) for name, value in saved.items()}
            for epoch, saved, _ in self._changes
        ]

    def _with_saved_changes(self, saved: Any) -> Self:
        """This strategy with just the changes that `_saved_changes` gave."""
        if saved == self._saved_changes():
            return self
        if self._revisable is None:
            raise ArgumentError(
                f"The state's shares must be [] for {self!r}, got {checks.show(saved)}."
            )
        try:
            changes = [
                self._change(checks.integer("epoch", each["epoch"]), self._saved_value(each))
                for each in saved
            ]
        except (TypeError, KeyError, ValueError) as error:
            reason = f" {error}" if isinstance(error, ArgumentError) else ""
            raise ArgumentError(
                f"The state's {self._revisable} are not as state_dict() gave them: "
                f"{checks.show(saved)}.{reason}"
            ) from error
        return self._with_changes(*changes)

    def _with_changes(self, *changes: Change) -> Self:
        changed = copy.copy(self)
        changed._changes = changes
        return changed

    def _change(self, epoch: int, value: Any) -> Change:
        raise NotImplementedError

    def _saved_value(self, saved: Any) -> Any:
        """The value for `_change`, from what a state holds."""
        raise NotImplementedError

    @cached_property
    def _identity(self) -> str:
        """Text that is equal for equal plans. Saved states hold it, so it must never change."""
        return Strategy.__repr__(self)


def _checked(plan: Callable[..., Any]) -> Any:
    @wraps(plan)
    def checked(self: Any, batch_size: int, *, seed: int = 0, epoch: int = 0) -> Any:
        batch_size = checks.integer("batch_size", batch_size, 1)
        seed, epoch = checks.seed(seed), checks.integer("epoch", epoch)
        check_strategy(self)._check_batch_size(batch_size)
        # What an override gets from `super().plan` is only its raw material.
        if self._has_own_plan and type(self).plan is checked:
            return _own_plan(self, plan, batch_size, seed, epoch)
        return plan(self, batch_size, seed=seed, epoch=epoch)

    return checked


def _own_plan(
    strategy: Any, plan: Callable[..., Any], batch_size: int, seed: int, epoch: int
) -> NDArray[np.int64]:
    """A user's plan, held to the rules that ranks, resuming and forecasts rely on."""
    name, lengths = type(strategy).__name__, strategy._first_lengths
    # Ranks never compare their plans, so only a second call can show that they would differ.
    items, again = (
        _as_indices(strategy, plan(strategy, batch_size, seed=seed, epoch=epoch)) for _ in range(2)
    )
    if not np.array_equal(items, again):
        raise ArgumentError(
            f"{name}.plan gave two different plans for epoch {epoch}, so ranks and resumed runs "
            "would disagree. Draw only from np.random.default_rng([seed, epoch]), and change "
            "nothing in plan."
        )
    if (batch_size, seed) not in lengths:
        lengths[batch_size, seed] = len(strategy.plan(batch_size, seed=seed) if epoch else items)
    if len(items) != (length := lengths[batch_size, seed]):
        raise ArgumentError(
            f"{name}.plan has the length {len(items):,} in epoch {epoch}, and {length:,} in epoch "
            "0. All epochs must be equally long, so repeat or leave out items, as "
            f"np.resize(items, {length}) does."
        )
    return items


def _as_indices(strategy: Strategy, plan: object) -> NDArray[np.int64]:
    """A copy, since the strategy may use its array again."""
    name, items = type(strategy).__name__, np.empty(0)
    with suppress(ValueError):  # NumPy refuses lists of uneven batches.
        items = to_numpy(plan)
    if items.ndim != 1 or not items.size or items.dtype.kind not in "iu":
        raise ArgumentError(
            f"{name}.plan must return one flat list or array of item indices, which are integers, "
            f"with at least one. It returned {checks.show(plan)}."
        )
    if len(bad := items[(items < 0) | (items >= strategy._item_count)]):
        raise ArgumentError(
            f"{name}.plan has the index {bad[0]}, which is out of range: the strategy was made "
            f"for {strategy._item_count:,} items, numbered from 0."
        )
    return items.astype(np.int64)


def check_strategy(value: object, item_count: int | None = None, owner: str = "") -> Strategy:
    """Check that it is a strategy, and that it was made for the `item_count` items of `owner`."""
    strategy = checks.instance(
        "strategy", value, Strategy, "a strategy, such as ef.Balanced(labels)"
    )
    if "_item_count" not in vars(strategy):
        raise ArgumentError(
            f"{type(strategy).__name__}.__init__ must call super().__init__. That of ef.Strategy "
            "takes the number of items."
        )
    if item_count not in (None, strategy._item_count):
        raise ArgumentError(
            f"strategy was made for {strategy._item_count:,} items, but {owner} has "
            f"{item_count:,}. Make it with a label or weight for each item, not for each class."
        )
    return strategy


def plan_length(strategy: Strategy, batch_size: int, seed: int = 0) -> int:
    """How many items an epoch has with this global batch size. Our strategies need no plan."""
    if strategy._has_own_plan:
        return len(strategy.plan(batch_size, seed=seed))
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
