"""Strategies, and the Loader, inside the Ultralytics trainers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.adapters.ultralytics_record import Record, parse_ops
from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, warn
from evenfeed.frameworks.conversion import needing
from evenfeed.labels.labels import Labels
from evenfeed.ops.augment import Augment
from evenfeed.ops.lists import Augments, OpList, check_ops, ordered_ops
from evenfeed.plan.op import Op
from evenfeed.report import advice
from evenfeed.sampling.forecasts import forecast_of
from evenfeed.sampling.hosts.callers import calling
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.schedule import Schedule
from evenfeed.sampling.strategies.strategy import Strategy, check_strategy, plan_length
from evenfeed.sampling.strategies.uniform import Shuffle

with needing("ultralytics"):
    import ultralytics
    from ultralytics.engine.trainer import BaseTrainer
    from ultralytics.utils import DEFAULT_CFG, LOGGER
    from ultralytics.utils.torch_utils import torch_distributed_zero_first

    from evenfeed.adapters.ultralytics_data import TrainingSet
    from evenfeed.adapters.ultralytics_feed import Feed, check_run
    from evenfeed.adapters.ultralytics_sampler import resampled

__all__ = ["trainer"]

_Choice = str | Callable[[Labels], Strategy] | None

_OLDEST_TESTED, _NEWEST_TESTED = "8.4.0", "8.4.190"


def trainer(
    strategy: _Choice = None,
    *,
    base: type | None = None,
    feed: bool = False,
    ops: Sequence[Op] = (),
    augment: Augments = None,
) -> type:
    """A trainer class for `YOLO(...).train(trainer=...)` that samples its training set by strategy.

    Validation is unchanged. The run's `seed` keys the order, and a resumed run keeps its epochs.
    The run's log, and `evenfeed.json` in its folder, record the strategy and the ops.

    Args:
        strategy: "advised" for the strategy and ops that `evenfeed inspect` advises, or another of
            that command's names. Or a function from the training set's Labels, whose classes are
            the data's class numbers, to a strategy: `ef.RepeatFactor`, or
            `lambda y: ef.Balanced(y, strength=0.5)`. By default, a shuffle. For the task
            "semantic", the Labels count pixels.
        base: The trainer class to extend. By default, the one that the model itself would use.
        feed: Have evenfeed's Loader make the training batches. The run's settings choose the ops.
        ops: More ops for the feed, which follow the run's own.
        augment: The feed's ops in place of the run's own. `close_mosaic` does not end them.
    """
    if isinstance(strategy, str):
        checks.choice("strategy", strategy, ("advised", *advice.STRATEGIES))
    elif not (strategy is None or callable(strategy)):
        raise ArgumentTypeError(
            f'strategy must be "advised" or a function from Labels to a strategy, got '
            f"{checks.show(strategy)}. Ultralytics orders the images itself, so pass "
            "ef.RepeatFactor without calling it."
        )
    if base is not None:
        checks.instance("base", base, type, "an Ultralytics trainer class")
    own_ops, listed = check_ops("ops", ops), [augment] if isinstance(augment, Augment) else augment
    own_list = None if listed is None else check_ops("augment", listed)
    if not checks.flag("feed", feed) and (own_ops or own_list is not None):
        raise ArgumentError(
            "ops and augment need evenfeed to make the batches. Pass feed=True too."
        )
    version = ultralytics.__version__
    if feed and not _numbers(_OLDEST_TESTED) <= _numbers(version) <= _numbers(_NEWEST_TESTED):
        warn(
            f"feed=True is tested with Ultralytics {_OLDEST_TESTED} to {_NEWEST_TESTED}, and this "
            f"is {version}. Its batches or settings may differ. Look at train_batch0.jpg, or "
            f"install {_NEWEST_TESTED}."
        )
    parent: Any = base or BaseTrainer

    class EvenfeedTrainer(parent):  # type: ignore[misc]
        _has_base = base is not None
        _fed_counts: NDArray[np.float32] | None = None

        def __new__(cls, *given: Any, **named: Any) -> Any:
            if cls._has_base:
                return super().__new__(cls)
            own = _models_trainer(_overrides(given, named))
            members = {"_has_base": True, "__module__": cls.__module__}
            return super().__new__(type(cls.__name__, (cls, own), members))

        def __init__(self, *given: Any, **named: Any) -> None:
            super().__init__(*given, **named)
            # On Apple's GPUs it turns its worker processes off, and threads have no such trouble.
            self._mps_workers = _overrides(given, named).get("workers", DEFAULT_CFG.workers)
            if feed:
                check_run(self, own_list, own_ops)

        def train(self) -> Any:
            _refuse_old_host(self, strategy, hasattr(super(), "get_class_counts"))
            return super().train()

        def get_dataloader(
            self, dataset_path: Any, batch_size: int = 16, rank: int = 0, mode: str = "train"
        ) -> Any:
            if mode != "train":
                return super().get_dataloader(dataset_path, batch_size, rank, mode)
            ranks, seed = Ranks(None, 1 if rank == -1 else "auto"), self.args.seed
            if feed:
                dataset = _uncached(self, dataset_path, batch_size, rank)
                batch_size = min(batch_size, len(dataset))
            else:
                stock = super().get_dataloader(dataset_path, batch_size, rank, mode)
                dataset, batch_size = stock.dataset, stock.batch_size
            training = TrainingSet(self, dataset, ranks.place().world_size)
            name, chosen, advised = _choose(strategy, training)
            size = batch_size * training.world_size
            # A compiled model needs batches of one size.
            drop_last = bool(self.args.compile) and plan_length(chosen, size, seed) > size
            schedule = Schedule(chosen, batch_size, seed=seed, ranks=ranks, drop_last=drop_last)
            if strategy is not None and getattr(self.args, "cls_pw", None):
                plan = chosen.plan(size, seed=seed)
                self._fed_counts = _class_counts(plan, training.labels, self.data["nc"])
            if feed:
                more = _joined(own_ops, advised, own_list)
                workers = self._mps_workers if self.device.type == "mps" else self.args.workers
                loader = Feed(training, schedule, workers, own_list, more)
            else:
                loader, more = resampled(stock, schedule, self), ()
            if ranks.place().rank == 0:
                own = None if own_list is None else [*map(repr, own_list)]
                every = [*map(repr, loader.ops)] if feed else []
                record = Record(name, repr(chosen), feed, [*map(repr, more)], own, every)
                record.write(self.save_dir)
                LOGGER.info(f"evenfeed: strategy {name or 'of your own'}, {chosen!r}")
                LOGGER.info(f"evenfeed: ops {', '.join(every) if feed else 'of Ultralytics'}")
            return loader

        def get_class_counts(self, *given: Any, **named: Any) -> Any:
            """For `cls_pw`, which must correct only the imbalance that the strategy leaves."""
            if self._fed_counts is None or given or named:  # Only its plots pass arguments.
                return super().get_class_counts(*given, **named)
            return self._fed_counts

        def plot_training_samples(self, batch: Any, *given: Any, **named: Any) -> Any:
            """Its plots know no soft labels, which `MixUp` and `CutMix` give a classifier."""
            if self.args.task == "classify" and batch["cls"].ndim == 2:
                batch = batch | {"cls": batch["cls"].argmax(1)}
            return super().plot_training_samples(batch, *given, **named)

    return EvenfeedTrainer


def _overrides(given: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    return (given[1] if len(given) > 1 else named.get("overrides")) or {}


def _models_trainer(settings: dict[str, Any]) -> Any:
    """The task does not tell: YOLO, RT-DETR, YOLO-World and YOLOE all have "detect"."""
    model, task = calling("ultralytics.engine.model", "train"), settings.get("task")
    if model is None:
        if not (file := settings.get("model") or settings.get("resume")):
            raise ArgumentError("The trainer's overrides name no model. Add one, or pass base=.")
        is_rtdetr = "rtdetr" in Path(file).name  # YOLO cannot tell from such a model's YAML.
        model = ultralytics.RTDETR(file) if is_rtdetr else ultralytics.YOLO(file, task)
    task = checks.choice("The model's task", task or model.task, model.task_map)
    return model.task_map[task]["trainer"]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:3] if part.isdigit())


def _refuse_old_host(host: Any, strategy: _Choice, has_class_counts: bool) -> None:
    version = ultralytics.__version__
    # It starts the other processes from the class's module and name, and ours has no such name.
    is_launch = getattr(host, "ddp", False) and type(host).__module__ == __name__
    if is_launch and _numbers(version) < (8, 4, 140):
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


def _uncached(host: Any, path: Any, batch_size: int, rank: int) -> Any:
    """The host's training set. It must not cache the images, since the Loader does that."""
    cache, host.args.cache = host.args.cache, False
    try:
        with torch_distributed_zero_first(rank):
            return host.build_dataset(path, "train", batch_size)
    finally:
        host.args.cache = cache


def _choose(choice: _Choice, training: TrainingSet) -> tuple[str | None, Strategy, list[Any]]:
    """The strategy's name on the command line, if it has one, the strategy, and advised ops."""
    count, ops = len(training.dataset), []
    if choice == "advised" and getattr(training.dataset, "rect", False):
        choice = Shuffle  # No other strategy can run on batches that are fixed.
    elif choice == "advised":
        subject = training.subject()
        advised = advice.recommend(subject, advice.try_all(subject))
        choice, ops = advised.trial.name, parse_ops(advised.ops)
    make = advice.STRATEGIES[choice].make if isinstance(choice, str) else choice or Shuffle
    name = next((name for name, each in advice.STRATEGIES.items() if each.make is make), None)
    chosen = Shuffle(count) if make is Shuffle else make(training.labels)
    return name, check_strategy(chosen, count, "the training set"), ops


def _joined(ops: OpList, advised: list[Op], augment: OpList | None) -> OpList:
    """The user's op wins over an advised one of its kind, as `IoUCrop` does over `Aim`."""
    listed = {type(op).__name__ for op in ordered_ops([*(augment or ()), *ops])}
    listed |= {"Aim"} if "IoUCrop" in listed else set()
    return (*ops, *(op for op in advised if type(op).__name__ not in listed))


def _class_counts(plan: NDArray[np.int64], labels: Labels, classes: int) -> NDArray[np.float32]:
    fed = forecast_of(plan, labels).counts
    return np.bincount(np.array(labels.classes, int), fed, classes)[:classes].astype(np.float32)
