"""A Loader in place of the one that makes an Ultralytics trainer's training batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from evenfeed.adapters.ultralytics_data import TrainingSet
from evenfeed.adapters.ultralytics_recipes import TASKS, recipe_for, run_ops
from evenfeed.adapters.ultralytics_sampler import RECT_REFUSAL
from evenfeed.core.errors import ArgumentError, EvenfeedError, warn
from evenfeed.core.files import cache_folder
from evenfeed.loading.loader import Loader, stream_of
from evenfeed.ops.lists import OpList
from evenfeed.sampling.ranks import cores_per_rank
from evenfeed.sampling.schedule import Step
from evenfeed.sampling.strategies.strategy import Strategy

_NAMES = {"image": "img", "label": "cls", "label_map": "semantic_mask"}


@contextmanager
def _as_the_feeds() -> Iterator[None]:
    """Adds the way round it to any refusal."""
    try:
        yield
    except EvenfeedError as error:
        remedy = "The run works without feed=True, which for the command is --no-feed."
        error.args = (f"{error} {remedy}",)
        raise


@_as_the_feeds()
def check_run(host: Any, augment: OpList | None, ops: OpList) -> None:
    """Refuse, before the data is read, a setting that the feed cannot honour."""
    settings = host.args
    if settings.task not in TASKS:
        raise ArgumentError(f"The feed serves {', '.join(TASKS)}, and not task={settings.task!r}.")
    if settings.rect and settings.task != "classify":
        raise ArgumentError(RECT_REFUSAL)
    recipe_for(settings, (*(run_ops(host) if augment is None else augment), *ops))


class Feed:
    """All that the trainer asks of its training loader.

    Attributes:
        dataset: The trainer's own, for its plots and counts.
        ops: All that the batches go through.
    """

    @_as_the_feeds()
    def __init__(
        self,
        training: TrainingSet,
        batch_size: int,
        workers: int,
        strategy: Strategy,
        augment: OpList | None,
        more: OpList,
    ) -> None:
        self.dataset, self.batch_size, settings = training.dataset, batch_size, training.host.args
        self.num_workers = min(workers, cores_per_rank(training.world_size))
        self._training, self._host, self._strategy = training, training.host, strategy
        self._augment, self._more, self._changes = augment, more, {}
        if settings.task == "pose" and training.data.flip_order is None:
            self._changes = {"fliplr": 0, "flipud": 0}
            if settings.fliplr or settings.flipud:
                warn(f"{settings.data} has no usable flip_idx, so images are not mirrored.")
        classes = training.map_classes()
        self._classes = torch.from_numpy(classes) if (classes != np.arange(256)).any() else None
        self.drop_last = self._is_mosaic_over = False
        self._open(self._mosaic_end())
        # A compiled model needs batches of one size.
        if getattr(settings, "compile", False) and len(self._loader) > 1:
            self.drop_last = True
            self._open(self._until)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, until = getattr(self._host, "epoch", 0), self._mosaic_end()
        if until is not None and self._until is not None:
            # With `time=`, the trainer keeps changing its number of epochs. A mosaic that has ended
            # never starts again.
            self._is_mosaic_over |= epoch >= until
            if self._is_mosaic_over != (epoch >= self._until):
                self.close()
                self._open(epoch if self._is_mosaic_over else until)
        stream = stream_of(self._loader)
        stream.passes.jump_to(Step(epoch, 0))
        batches = iter(self._loader)
        with _as_the_feeds():
            for step in range(len(self)):
                # To read the batch's own `index` would be to wait for the GPU.
                items = stream.context.schedule.rows(Step(epoch, step)).items
                yield self._as_the_hosts(next(batches), items.tolist())

    def reset(self) -> None:
        """Do nothing, because the list of ops already says when the mosaic ends."""

    def close(self) -> None:
        self._loader.close()

    def _as_the_hosts(self, batch: dict[str, Any], items: list[int]) -> dict[str, Any]:
        batch = {_NAMES.get(name, name): value for name, value in batch.items()}
        if self._host.args.task != "classify":
            batch["im_file"] = [self.dataset.labels[item]["im_file"] for item in items]
        if self._classes is not None:
            self._classes = self._classes.to(batch["semantic_mask"].device)
            batch["semantic_mask"] = self._classes[batch["semantic_mask"]]
        return batch

    def _mosaic_end(self) -> int | None:
        last = self._host.args.close_mosaic
        return max(self._host.epochs - last, 0) if last else None

    def _open(self, until: int | None) -> None:
        host, listed, self._until = self._host, self._augment, until
        if listed is None:
            listed = run_ops(host, self.dataset, until, **self._changes)
        self.ops = (*listed, *self._more)
        caches = {"disk": cache_folder() / "images", "ram": "memory", "true": "memory"}
        self._loader = Loader(
            self._training.data,
            recipe_for(host.args, self.ops, stretches=self._training.kind == "RTDETRDataset"),
            self.batch_size,
            strategy=self._strategy,
            seed=host.args.seed,
            workers=self.num_workers,
            world_size=1 if self._training.world_size == 1 else None,
            drop_last=self.drop_last,
            framework="torch",
            # The host's own copy would not tell the pool when a pinned block is free again.
            device=host.device if host.device.type == "cuda" else None,
            cache=caches.get(str(host.args.cache).lower(), "auto"),  # type: ignore[arg-type]
        )
        self.sampler = _Sampler(stream_of(self._loader).context.schedule.rows_per_rank)


@dataclass
class _Sampler:
    rows: int

    def __len__(self) -> int:
        return self.rows

    def set_epoch(self, epoch: int) -> None:
        """Do nothing, because each pass asks the trainer for its epoch."""
