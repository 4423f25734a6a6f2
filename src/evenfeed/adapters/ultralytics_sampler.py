"""A strategy inside Ultralytics' own loader, which then still makes the batches."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ultralytics.data.build import InfiniteDataLoader

from evenfeed.core.errors import ArgumentError
from evenfeed.sampling.schedule import Schedule, Step
from evenfeed.sampling.strategies.uniform import Shuffle

RECT_REFUSAL = (
    "rect=True fixes which images share a batch, so it takes no strategy but shuffle. Train with "
    "rect=False."
)
_PARTNER_EPOCHS = 4
_LOADER_SETTINGS = (
    "batch_size",
    "collate_fn",
    "drop_last",
    "generator",
    "num_workers",
    "pin_memory",
    "prefetch_factor",
    "worker_init_fn",
)


def resampled(stock: Any, schedule: Schedule, host: Any) -> Any:
    """The host's own loader, with another sampler."""
    dataset, strategy = stock.dataset, schedule.strategy
    if getattr(dataset, "rect", False) and len(np.unique(dataset.batch_shapes, axis=0)) > 1:
        if type(strategy) is Shuffle:
            return stock
        raise ArgumentError(RECT_REFUSAL)
    if type(strategy) is not Shuffle:
        size, seed = schedule.global_batch_size, schedule.seed
        # Workers keep one copy of the dataset, so these stand for the whole run.
        epochs = np.arange(_PARTNER_EPOCHS) * max(host.args.epochs // _PARTNER_EPOCHS, 1)
        plans = [strategy.plan(size, seed=seed, epoch=epoch) for epoch in epochs]
        _draw_partners_from(np.concatenate(plans), getattr(dataset, "transforms", None))
    settings = {name: getattr(stock, name) for name in _LOADER_SETTINGS}
    return _Loader(dataset, sampler=EpochSampler(schedule, host), **settings)


def _draw_partners_from(items: NDArray[np.int64], transform: Any) -> None:
    """MixUp, and a mosaic under cache="ram", would borrow any image with the same chance.

    Other mosaics borrow from the latest images, which follow the strategy already.
    """
    for part in getattr(transform, "transforms", ()):
        _draw_partners_from(items, part)
    if hasattr(transform, "get_indexes"):
        # A partner goes through steps of its own, such as another mosaic.
        _draw_partners_from(items, getattr(transform, "pre_transform", None))
        if not getattr(transform, "buffer_enabled", False):
            transform.get_indexes = partial(_partners, items, getattr(transform, "n", 2) - 1)


def _partners(items: NDArray[np.int64], count: int) -> list[int]:
    return [int(items[random.randrange(len(items))]) for _ in range(count)]


@dataclass(eq=False)
class EpochSampler:
    """Gives the next epoch on each pass.

    Ultralytics keeps one iterator for all epochs, and it prefetches ahead of the trainer. So this
    sampler counts the epochs itself.
    """

    schedule: Schedule
    host: Any
    epoch: int = 0

    def __len__(self) -> int:
        return self.schedule.rows_per_rank

    def __iter__(self) -> Iterator[int]:
        epoch, self.epoch = self.epoch, self.epoch + 1
        for chunk in self.schedule.chunks(Step(epoch, 0)):
            yield from chunk.ravel().tolist()

    def set_epoch(self, epoch: int) -> None:
        """Do nothing, because Ultralytics calls this only after the epoch has begun."""


class _Loader(InfiniteDataLoader):  # type: ignore[misc]
    _next_epoch = 0

    def __iter__(self) -> Iterator[Any]:
        """The trainer may resume at any epoch, and it repeats one whose loss was NaN."""
        epoch = getattr(self.sampler.host, "epoch", 0)
        if epoch != self._next_epoch:
            self.reset()
        self._next_epoch = epoch + 1
        yield from super().__iter__()

    def _get_iterator(self) -> Any:
        """Called at the start and after each `reset`, which drops what was prefetched."""
        self.sampler.epoch = getattr(self.sampler.host, "epoch", 0)
        return super()._get_iterator()
