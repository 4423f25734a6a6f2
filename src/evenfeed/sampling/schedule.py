"""Cutting a strategy's plans into steps, and each step into the rows of one rank."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.keys import Purpose
from evenfeed.sampling.partners import partner_positions
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.strategies.strategy import Strategy, epoch_key, plan_length

_INDICES_PER_CHUNK = 4096

P = TypeVar("P")


class Step(NamedTuple):
    epoch: int
    number: int


class Rows(NamedTuple):
    """One rank's part of a global batch."""

    items: NDArray[np.int64]
    positions: NDArray[np.int64]
    """Each row's index in the epoch. It keys the row's draws, so they are the same on any rank."""
    valid: NDArray[np.bool_]


class BaseSchedule(ABC, Generic[P]):
    """What a Position needs to know of how an epoch is cut into steps.

    Attributes:
        strategy: `set_shares` replaces it, and batches made from the old one are then stale.
    """

    size_field: str
    """The field of `identity` that a rescaled resume may change."""

    def __init__(self, strategy: Strategy, seed: int, ranks: Ranks) -> None:
        self.strategy, self.seed, self.ranks = strategy, checks.seed(seed), ranks
        self._latest: tuple[int, P] | None = None

    def use(self, strategy: Strategy) -> None:
        """Go on with a copy of the strategy that has other shares."""
        if strategy is not self.strategy:
            self.strategy, self._latest = strategy, None

    def saved_shares(self) -> list[dict[str, Any]]:
        """The changes of shares, for `use_saved_shares` on a copy in another process."""
        return self.strategy._saved_changes()

    def use_saved_shares(self, saved: object) -> None:
        self.use(self.strategy._with_saved_changes(saved))

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Its own settings that decide which items come at which step."""

    @abstractmethod
    def steps_in(self, epoch: int) -> int:
        """How many batches each rank takes."""

    def saved_step(self, step: Step) -> int:
        """The number that stands for this step in a state."""
        return step.number

    @abstractmethod
    def check_saved_step(self, state: Mapping[str, Any]) -> int:
        """The state's step, once it is sure that `resume` can take it."""

    @abstractmethod
    def resume(self, saved: Step, state: Mapping[str, Any]) -> Step:
        """The step to go on from. The state may have another value in `size_field`."""

    def forget_resume(self) -> None:
        """Called when the position is set to the start of an epoch."""

    def check_pass(self) -> None:
        """Refuse to begin a pass that could only be empty."""

    @abstractmethod
    def _make_plan(self, epoch: int) -> P: ...

    def _plan(self, epoch: int) -> P:
        latest = self._latest
        if latest is None or latest[0] != epoch:
            # Free the old plan first, so that two are never in memory together.
            latest = self._latest = None
            latest = self._latest = epoch, self._make_plan(epoch)
        return latest[1]


class Schedule(BaseSchedule[NDArray[np.int64]]):
    """The rows of every step, as a pure function of the step."""

    size_field = "global_batch_size"

    def __init__(
        self,
        strategy: Strategy,
        batch_size: int,
        *,
        seed: int,
        ranks: Ranks,
        drop_last: bool = False,
        pad_last: bool = False,
    ) -> None:
        self.batch_size = checks.integer("batch_size", batch_size, 1, checks.MAX_EPOCH_ITEMS)
        strategy._check_batch_size(self.batch_size)
        super().__init__(strategy, seed, ranks)
        self.drop_last = checks.flag("drop_last", drop_last)
        self.pad_last = checks.flag("pad_last", pad_last)
        if drop_last and pad_last:
            raise ArgumentError("drop_last and pad_last are both True. Choose one of them.")

    def __str__(self) -> str:
        return f"batches of {self.batch_size}, {self.strategy!r}"

    @cached_property
    def global_batch_size(self) -> int:
        return self.batch_size * self.ranks.place().world_size

    @cached_property
    def epoch_items(self) -> int:
        return plan_length(self.strategy, self.global_batch_size, self.seed)

    @cached_property
    def full_steps(self) -> int:
        """The steps of an epoch whose global batch is whole."""
        return self.epoch_items // self.global_batch_size

    @property
    def steps(self) -> int:
        return self.full_steps if self.drop_last else -(-self.epoch_items // self.global_batch_size)

    @property
    def rows_per_rank(self) -> int:
        """The rows that a rank has in an epoch, with any padding."""
        return self.full_steps * self.batch_size + self._short_batch_size

    @property
    def batch_sizes(self) -> set[int]:
        """The numbers of rows that a rank's batches have."""
        return {self.batch_size if self.full_steps else 0, self._short_batch_size} - {0}

    @property
    def _short_batch_size(self) -> int:
        left = 0 if self.drop_last else self.epoch_items % self.global_batch_size
        world_size = self.ranks.place().world_size
        return self.batch_size if left and self.pad_last else -(-left // world_size)

    def identity(self) -> dict[str, Any]:
        return {"global_batch_size": self.global_batch_size}

    def steps_in(self, epoch: int) -> int:
        return self.steps

    def check_saved_step(self, state: Mapping[str, Any]) -> int:
        size = checks.integer("The state's global_batch_size", state.get("global_batch_size"), 1)
        # A strategy may refuse either batch size, and must do so before anything has changed.
        length, _ = plan_length(self.strategy, size, self.seed), self.epoch_items
        return checks.integer("The state's step", state.get("step"), 0, length // size)

    def resume(self, saved: Step, state: Mapping[str, Any]) -> Step:
        """With another batch size it rounds down, so that it may repeat items but skips none."""
        size = state["global_batch_size"]
        length = plan_length(self.strategy, size, self.seed)
        done = saved.number * size * self.epoch_items // max(length, 1)
        return Step(saved.epoch, done // self.global_batch_size)

    def check_pass(self) -> None:
        if self.drop_last:
            self.require_full_step("drop_last=True")

    def require_full_step(self, caller: str) -> None:
        if not self.full_steps:
            raise ArgumentError(
                f"{caller} leaves out short batches, and an epoch of {self.epoch_items} items does "
                f"not fill one global batch of {self.global_batch_size}. Lower batch_size."
            )

    def rows(self, step: Step) -> Rows:
        """This rank's contiguous slice. A short batch is padded with the epoch's first items."""
        rank, plan = self.ranks.place().rank, self._plan(step.epoch)
        start = step.number * self.global_batch_size
        count = self.batch_size if step.number < self.full_steps else self._short_batch_size
        positions = start + rank * count + np.arange(count, dtype=np.int64)
        return Rows(plan[positions % len(plan)], positions, positions < len(plan))

    def global_rows(self, step: Step) -> Rows:
        """The valid rows of all ranks together."""
        plan, start = self._plan(step.epoch), step.number * self.global_batch_size
        positions = np.arange(start, min(start + self.global_batch_size, len(plan)))
        return Rows(plan[positions], positions, positions < len(plan))

    def partners(self, epoch: int, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """[rows, partners], the items that the rows at these positions may borrow."""
        plan, key = self._plan(epoch), epoch_key(self.seed, epoch, Purpose.PARTNERS)
        return plan[partner_positions(positions, key, len(plan), self.global_batch_size)]

    def chunks(self, first: Step) -> list[NDArray[np.int64]]:
        """This rank's items to the end of the epoch, as [steps, rows] arrays of bounded size."""
        if first.number >= self.steps:
            return []
        (rank, world_size), full = self.ranks.place(), self.full_steps
        whole = self._plan(first.epoch)[: full * self.global_batch_size]
        own = whole.reshape(full, world_size, self.batch_size)[first.number :, rank]
        stride = max(1, _INDICES_PER_CHUNK // self.batch_size)
        chunks = [own[start : start + stride] for start in range(0, len(own), stride)]
        if self.steps > full:
            chunks.append(self.rows(Step(first.epoch, full)).items[None])
        return chunks

    def _make_plan(self, epoch: int) -> NDArray[np.int64]:
        return self.strategy.plan(self.global_batch_size, seed=self.seed, epoch=epoch)
