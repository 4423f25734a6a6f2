"""Strategies, and the Loader, inside the Ultralytics trainers."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.adapters.ultralytics_feed import Feed, check_run, check_version, version_numbers
from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.conversion import needing
from evenfeed.labels.labels import Labels
from evenfeed.ops.lists import check_ops
from evenfeed.plan.op import Op
from evenfeed.sampling.forecasts import forecast_of
from evenfeed.sampling.hosts.callers import calling
from evenfeed.sampling.ranks import Ranks, cores_per_rank
from evenfeed.sampling.schedule import Schedule, Step
from evenfeed.sampling.strategies.strategy import Strategy, check_strategy
from evenfeed.sampling.strategies.uniform import Shuffle

with needing("ultralytics"):
    import ultralytics
    from ultralytics.data.build import InfiniteDataLoader
    from ultralytics.engine.trainer import BaseTrainer
    from ultralytics.utils.torch_utils import torch_distributed_zero_first

__all__ = ["trainer"]

_Choice = Callable[[Labels], Strategy] | None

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


def trainer(
    strategy: _Choice = None,
    *,
    base: type | None = None,
    feed: bool = False,
    ops: Sequence[Op] = (),
) -> type:
    """A trainer class for `YOLO(...).train(trainer=...)` that samples its training set by strategy.

    Validation is unchanged. The run's `seed` keys the order, and a resumed run keeps its epochs.

    Args:
        strategy: A function from the training set's Labels, whose classes are the data's class
            numbers, to a strategy: `ef.RepeatFactor`, or `lambda y: ef.Balanced(y, strength=0.5)`.
            By default, a shuffle. For the task "semantic", the Labels count pixels.
        base: The trainer class to extend. By default, the one that the model itself would use.
        feed: Have evenfeed's Loader make the training batches, for any task but "classify". The
            run's own settings choose the ops, and one that cannot be honoured is refused.
        ops: More ops for the feed, which follow the run's own.
    """
    if not (strategy is None or callable(strategy)):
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
    parent: Any = base or BaseTrainer

    class EvenfeedTrainer(parent):  # type: ignore[misc]
        _has_base = base is not None
        _fed_counts: NDArray[np.float32] | None = None

        def __new__(cls, *given: Any, **named: Any) -> Any:
            if cls._has_base:
                return super().__new__(cls)
            own = _models_trainer((given[1] if len(given) > 1 else named.get("overrides")) or {})
            members = {"_has_base": True, "__module__": cls.__module__}
            return super().__new__(type(cls.__name__, (cls, own), members))

        def __init__(self, *given: Any, **named: Any) -> None:
            super().__init__(*given, **named)
            if feed:
                check_run(self, own_ops)

        def train(self) -> Any:
            _refuse_old_host(self, strategy, hasattr(super(), "get_class_counts"))
            return super().train()

        def get_dataloader(
            self, dataset_path: Any, batch_size: int = 16, rank: int = 0, mode: str = "train"
        ) -> Any:
            if mode != "train":
                return super().get_dataloader(dataset_path, batch_size, rank, mode)
            ranks = Ranks(None, 1 if rank == -1 else "auto")
            world_size = ranks.place().world_size
            stock = None if feed else super().get_dataloader(dataset_path, batch_size, rank, mode)
            dataset = (
                _uncached_dataset(self, dataset_path, batch_size, rank)
                if stock is None
                else stock.dataset
            )
            batch_size = min(batch_size, len(dataset))
            chosen: Strategy = Shuffle(len(dataset))
            if strategy is not None:
                labels = _labels(self, dataset, world_size)
                chosen = check_strategy(strategy(labels), len(dataset), "the training set")
                if getattr(self.args, "cls_pw", 0):
                    plan = chosen.plan(batch_size * world_size, seed=self.args.seed)
                    self._fed_counts = _class_counts(plan, labels, self.data["nc"])
            if stock is None:
                return Feed(self, dataset, batch_size, world_size, chosen, own_ops)
            return _resampled(stock, chosen, self, ranks)

        def get_class_counts(self, *given: Any, **named: Any) -> Any:
            """For `cls_pw`, which must correct only the imbalance that the strategy leaves."""
            if self._fed_counts is None or given or named:  # Only its plots pass arguments.
                return super().get_class_counts(*given, **named)
            return self._fed_counts

    return EvenfeedTrainer


def _models_trainer(settings: dict[str, Any]) -> Any:
    """The task does not tell: YOLO, RT-DETR, YOLO-World and YOLOE all have "detect"."""
    model = calling("ultralytics.engine.model", "train")
    if model is None:
        if not (file := settings.get("model") or settings.get("resume")):
            raise ArgumentError("The trainer's overrides name no model. Add one, or pass base=.")
        is_rtdetr = "rtdetr" in Path(file).name  # YOLO cannot tell from such a model's YAML.
        model = (
            ultralytics.RTDETR(file) if is_rtdetr else ultralytics.YOLO(file, settings.get("task"))
        )
    tasks = model.task_map
    task = checks.choice("The model's task", settings.get("task") or model.task, tasks)
    return tasks[task]["trainer"]


def _refuse_old_host(host: Any, strategy: _Choice, has_class_counts: bool) -> None:
    version = ultralytics.__version__
    # It starts the other processes from the class's module and name, and ours has no such name.
    is_launch = getattr(host, "ddp", False) and type(host).__module__ == __name__
    if is_launch and version_numbers(version) < (8, 4, 140):
        raise ArgumentError(
            f"Ultralytics {version} cannot start this trainer on several GPUs. Run "
            '`pip install "ultralytics>=8.4.140"`, or train on one.'
        )
    is_weighted = getattr(host.args, "cls_pw", 0) and hasattr(host, "set_class_weights")
    if strategy and is_weighted and host.args.task != "classify" and not has_class_counts:
        raise ArgumentError(
            f"Ultralytics {version} takes cls_pw's weights from the files, so the strategy would "
            "correct the same imbalance again. Set cls_pw=0, or run `pip install -U ultralytics`."
        )


def _labels(host: Any, dataset: Any, world_size: int) -> Labels:
    """With the data's class numbers as their classes."""
    if host.args.task == "classify":
        return Labels([sample[1] for sample in dataset.samples])
    if host.args.task == "semantic":
        return _pixel_labels(dataset, max(host.data["nc"], 2), cores_per_rank(world_size))
    if not (labels := Labels(dataset)).instance_counts.any():
        raise ArgumentError(
            f"The training set of this {host.args.task!r} run has no object of any class, so "
            "there is nothing to balance. Leave the strategy out."
        )
    return labels


def _pixel_labels(dataset: Any, classes: int, threads: int) -> Labels:
    """The host reads each map, so that its `label_mapping` holds, and its polygons are drawn."""

    def count(item: int) -> NDArray[np.int64]:
        pixels = dataset.load_mask(item, tuple(dataset.labels[item]["shape"]))
        return np.bincount(pixels.ravel(), minlength=classes)[:classes]

    items = range(len(dataset))
    counts = np.array([*storage.each(count, items, is_remote=False, local_threads=threads)])
    if (kept := getattr(dataset, "include_class", None)) is not None:
        counts *= np.isin(np.arange(classes), kept)
    return Labels(counts, classes=range(classes))


def _class_counts(plan: NDArray[np.int64], labels: Labels, classes: int) -> NDArray[np.float32]:
    fed = forecast_of(plan, labels).counts
    return np.bincount(np.array(labels.classes, int), fed, classes)[:classes].astype(np.float32)


def _uncached_dataset(host: Any, path: Any, batch_size: int, rank: int) -> Any:
    """The host's training set. It must not cache the images, since the Loader does that."""
    cache, host.args.cache = host.args.cache, False
    try:
        with torch_distributed_zero_first(rank):
            return host.build_dataset(path, "train", batch_size)
    finally:
        host.args.cache = cache


def _resampled(stock: Any, strategy: Strategy, host: Any, ranks: Ranks) -> Any:
    """The host's own loader, with another sampler."""
    dataset = stock.dataset
    if getattr(dataset, "rect", False) and len(np.unique(dataset.batch_shapes, axis=0)) > 1:
        raise ArgumentError("rect=True fixes which images share a batch. Train with rect=False.")
    schedule = Schedule(
        strategy,
        stock.batch_size,
        seed=host.args.seed,
        ranks=ranks,
        drop_last=False,
        pad_last=False,
    )
    if type(strategy) is not Shuffle:
        size, seed = schedule.global_batch_size, schedule.seed
        # Workers keep one copy of the dataset, so these stand for the whole run.
        epochs = np.arange(_PARTNER_EPOCHS) * max(host.args.epochs // _PARTNER_EPOCHS, 1)
        plans = [strategy.plan(size, seed=seed, epoch=epoch) for epoch in epochs]
        _draw_partners_from(np.concatenate(plans), getattr(dataset, "transforms", None))
    settings = {name: getattr(stock, name) for name in _LOADER_SETTINGS}
    return _Loader(dataset, sampler=_EpochSampler(schedule, host), **settings)


def _draw_partners_from(items: NDArray[np.int64], transform: Any) -> None:
    """MixUp, and a mosaic under cache="ram", would borrow any image with the same chance.

    Other mosaics borrow from the latest images, which follow the strategy already.
    """
    for part in getattr(transform, "transforms", ()):
        _draw_partners_from(items, part)
    if hasattr(transform, "get_indexes") and not getattr(transform, "buffer_enabled", False):
        transform.get_indexes = partial(_partners, items, getattr(transform, "n", 2) - 1)


def _partners(items: NDArray[np.int64], count: int) -> list[int]:
    return [int(items[random.randrange(len(items))]) for _ in range(count)]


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
