"""Strategies, and the Loader, inside the Ultralytics trainers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from evenfeed.adapters.ultralytics_feed import Feed, check_run, check_version
from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.conversion import needing
from evenfeed.labels.labels import Labels
from evenfeed.ops.base import ListOp
from evenfeed.ops.lists import OpList, check_ops
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.schedule import Schedule, Step
from evenfeed.sampling.strategies.strategy import Strategy, check_strategy
from evenfeed.sampling.strategies.uniform import Shuffle

with needing("ultralytics"):
    import ultralytics
    from ultralytics.data.build import InfiniteDataLoader
    from ultralytics.models import yolo
    from ultralytics.utils.torch_utils import torch_distributed_zero_first

__all__ = ["trainer"]

_TRAINERS = {
    "classify": yolo.classify.ClassificationTrainer,
    "detect": yolo.detect.DetectionTrainer,
    "obb": yolo.obb.OBBTrainer,
    "pose": yolo.pose.PoseTrainer,
    "segment": yolo.segment.SegmentationTrainer,
}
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


def trainer(
    strategy: Callable[[Labels], Strategy] | None = None,
    *,
    base: type | None = None,
    feed: bool = False,
    ops: Sequence[ListOp] = (),
) -> type:
    """A trainer class for `YOLO(...).train(trainer=...)` that samples its training set by strategy.

    Validation is unchanged. The run's `seed` keys the order, and a resumed run keeps its epochs.

    Args:
        strategy: A function from the training set's Labels, whose classes are the data's class
            numbers, to a strategy: `ef.RepeatFactor`, or `lambda y: ef.Balanced(y, strength=0.5)`.
            By default, a shuffle.
        base: The trainer class to extend, such as `RTDETRTrainer`. By default, YOLO's for the task.
        feed: Have evenfeed's Loader make the training batches, for any task but "classify". The
            run's own settings choose the ops, and one that cannot be honoured is refused.
        ops: More ops for the feed, which follow the run's own.
    """
    choose = Shuffle if strategy is None else strategy
    if not callable(choose):
        raise ArgumentTypeError(
            f"strategy must be a function from Labels to a strategy, got {checks.show(strategy)}. "
            "Ultralytics orders the images itself, so pass ef.RepeatFactor without calling it."
        )
    if base is not None:
        checks.instance("base", base, type, "an Ultralytics trainer class")
    own_ops = check_ops("ops", ops)
    if checks.flag("feed", feed):
        check_version(ultralytics.__version__)
    elif own_ops:
        raise ArgumentError("ops need evenfeed to make the batches. Pass feed=True too.")
    return _trainer(choose, base, feed, own_ops)


def _trainer(
    choose: Callable[[Labels], Strategy], base: type | None, feed: bool, ops: OpList
) -> type:
    parent: Any = base or _TRAINERS["detect"]

    class EvenfeedTrainer(parent):  # type: ignore[misc]
        def __new__(cls, *given: Any, **named: Any) -> Any:
            overrides = given[1] if len(given) > 1 else named.get("overrides")
            task = (overrides or {}).get("task") or "detect"
            if base is not None or task == "detect":
                return super().__new__(cls)
            of_task = _TRAINERS[checks.choice("Without base=, the model's task", task, _TRAINERS)]
            return _trainer(choose, of_task, feed, ops)(*given, **named)

        def __init__(self, *given: Any, **named: Any) -> None:
            super().__init__(*given, **named)
            if feed:
                check_run(self, ops)

        def get_dataloader(
            self, dataset_path: Any, batch_size: int = 16, rank: int = 0, mode: str = "train"
        ) -> Any:
            ranks = Ranks(None, 1 if rank == -1 else "auto")
            if feed and mode == "train":
                dataset = _uncached_dataset(self, dataset_path, batch_size, rank)
                return Feed(self, dataset, batch_size, ranks.place().world_size, choose, ops)
            stock = super().get_dataloader(dataset_path, batch_size, rank, mode)
            return _resampled(stock, choose, self, ranks) if mode == "train" else stock

    return EvenfeedTrainer


def _uncached_dataset(host: Any, path: Any, batch_size: int, rank: int) -> Any:
    """The host's training set. It must not cache the images, since the Loader does that."""
    cache, host.args.cache = host.args.cache, False
    try:
        with torch_distributed_zero_first(rank):
            return host.build_dataset(path, "train", batch_size)
    finally:
        host.args.cache = cache


def _resampled(stock: Any, make: Callable[[Labels], Strategy], host: Any, ranks: Ranks) -> Any:
    """The host's own loader, with another sampler."""
    dataset = stock.dataset
    if getattr(dataset, "rect", False) and len(np.unique(dataset.batch_shapes, axis=0)) > 1:
        raise ArgumentError("rect=True fixes which images share a batch. Train with rect=False.")
    is_folder = host.args.task == "classify"
    labels = Labels([sample[1] for sample in dataset.samples] if is_folder else dataset)
    schedule = Schedule(
        check_strategy(make(labels), len(dataset), "the training set"),
        stock.batch_size,
        seed=host.args.seed,
        ranks=ranks,
        drop_last=False,
        pad_last=False,
    )
    settings = {name: getattr(stock, name) for name in _LOADER_SETTINGS}
    return _Loader(dataset, sampler=_EpochSampler(schedule, host), **settings)


class _EpochSampler:
    """Gives the next epoch on each pass.

    Ultralytics keeps one iterator for all epochs, and it prefetches ahead of the trainer. So this
    sampler counts the epochs itself.
    """

    def __init__(self, schedule: Schedule, host: Any) -> None:
        self._schedule, self._host, self._epoch = schedule, host, 0

    def __len__(self) -> int:
        return self._schedule.rows_per_rank

    def __iter__(self) -> Iterator[int]:
        epoch, self._epoch = self._epoch, self._epoch + 1
        for chunk in self._schedule.chunks(Step(epoch, 0)):
            yield from chunk.ravel().tolist()

    def set_epoch(self, epoch: int) -> None:
        """Do nothing, because Ultralytics calls this only after the epoch has begun."""

    def reset_to_trainer_epoch(self) -> None:
        self._epoch = getattr(self._host, "epoch", 0)


class _Loader(InfiniteDataLoader):  # type: ignore[misc]
    def _get_iterator(self) -> Any:
        """Called at the start, after a resume, and when mosaic ends and prefetching is dropped."""
        self.sampler.reset_to_trainer_epoch()
        return super()._get_iterator()
