"""The Loader: batches of a dataset, chosen by a strategy and made by a recipe."""

import os
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.data.dataset import Dataset, check_dataset
from evenfeed.frameworks.delivery import Batch, Delivery, delivery_for
from evenfeed.labels.labels import Labels
from evenfeed.loading.buffers import BufferPool
from evenfeed.loading.cache import with_cache
from evenfeed.loading.job import Finished, Outcome, Workshop
from evenfeed.loading.results import coco_results
from evenfeed.loading.stats import Stats
from evenfeed.loading.substitutes import Substitutes
from evenfeed.loading.workers import Makers, Workers
from evenfeed.recipes.base import Recipe
from evenfeed.recipes.function import as_recipe
from evenfeed.sampling.passes import Passes, Walk
from evenfeed.sampling.position import Position
from evenfeed.sampling.ranks import Ranks, cores_per_rank
from evenfeed.sampling.schedule import Schedule, Step
from evenfeed.sampling.strategies.strategy import Strategy, check_strategy
from evenfeed.sampling.strategies.uniform import Sequential, Shuffle

_MAX_THREADS_OR_BATCHES = 1024


class Loader:
    """Iterating gives one epoch of batches, and then the next epoch.

    A batch is a pure function of (dataset, strategy, recipe, seed, epoch, step). For one global
    batch size, the ranks' valid rows, joined, are bit for bit the same on any number of ranks and
    workers. A batch is a dict of the recipe's outputs, with `index` (the dataset's rows) and
    `valid` (False for padding). It belongs to the caller: its memory is reused only when no view
    of it is left. Only `anchor_boxes` is shared between batches.

    Args:
        dataset: The items.
        recipe: What to make of each, such as `ef.recipes.RetinaNet(640)`, or any function
            `(sample, rng) -> dict of arrays`.
        batch_size: Rows per rank.
        strategy: Which items an epoch holds. By default `Shuffle` in train mode, else `Sequential`.
        seed: Keys the order and the augmentation. Give every rank the same.
        workers: Threads; by default this rank's share of the cores. 0 works in the caller's.
        prefetch: Batches made ahead of the caller.
        rank: With `world_size`, read at first use from torch.distributed, JAX, or the variables
            RANK and WORLD_SIZE.
        world_size: The number of ranks. 1 gives this process the whole dataset.
        drop_last: Leave out an epoch's last batch if it is short.
        pad_last: Pad that batch to `batch_size`, instead of to the least that the ranks can share.
        on_error: For an unreadable image, "raise" a `DataError` at its batch, or "replace" it by
            an item of its rarest class, with a warning. Outside train mode that row is not valid.
            More than max(10, 5% of the dataset) failed files raise all the same.
        framework: "numpy", "torch", "jax" or "tensorflow". On the CPU, nothing large is copied.
            With JAX, `index` and `source_id` stay NumPy arrays, since they need 64 bits.
        device: A device of that framework, or its name. CUDA is reached through pinned memory on
            a side stream. With JAX it may be a Sharding of the batch axis; over several
            processes, the arrays are then the global batch.
        cache: "memory" or a folder, in which to keep decoded images. It changes no output.
        cache_bytes: The most that the cache holds. By default, this rank's share of a quarter of
            the memory, or half of the room on the disk.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe | Callable[..., Mapping[str, Any]],
        batch_size: int,
        *,
        strategy: Strategy | None = None,
        seed: int = 0,
        workers: int | None = None,
        prefetch: int = 2,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        pad_last: bool = False,
        on_error: str = "raise",
        framework: str = "numpy",
        device: Any = None,
        cache: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        if not len(check_dataset("dataset", dataset)):
            raise ArgumentError(
                f"dataset has no items: {dataset._contents.origin} lists no images."
            )
        recipe = as_recipe(recipe)
        schedule = Schedule(
            _strategy_for(dataset, recipe, strategy),
            batch_size,
            seed=seed,
            ranks=Ranks(rank, world_size),
            drop_last=drop_last,
            pad_last=pad_last,
        )
        if workers is not None:
            workers = checks.integer("workers", workers, 0, _MAX_THREADS_OR_BATCHES)
        self._worker_count = workers
        self._prefetch = checks.integer("prefetch", prefetch, 0, _MAX_THREADS_OR_BATCHES)
        replaces = checks.choice("on_error", on_error, ("raise", "replace")) == "replace"
        self._delivery = delivery_for(framework, device)
        self._delivery.check_rows(schedule.batch_size)

        dataset = with_cache(dataset, cache, cache_bytes)
        recipe = recipe.bind(dataset)
        if message := recipe._padding_warning(schedule.batch_size):
            warn(message)
        substitutes = Substitutes(Labels(dataset)) if replaces else None
        pool = BufferPool(self._prefetch + 1, self._delivery.new_block)
        self._workshop = Workshop(dataset, recipe, schedule, pool, substitutes)
        self._passes = Passes(Position(schedule, partial(getattr, dataset, "fingerprint")))
        self._shared = recipe._shared()
        self._stats = Stats(dataset.classes)
        self._is_compiled = False
        self._running: weakref.WeakSet[Makers] = weakref.WeakSet()

    def __len__(self) -> int:
        """The batches in a whole epoch, wherever the loader stands. It is equal on all ranks."""
        self._workshop.schedule.ranks.confirm()
        return self._workshop.schedule.steps

    def __iter__(self) -> Iterator[Batch]:
        """The rest of the epoch. A pass that is abandoned starts again from where it began."""
        return self._pass(self._delivery)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        workshop, (epoch, step) = self._workshop, self._passes.position.current
        return (
            f"<Loader: {type(workshop.recipe).__name__} in batches of "
            f"{workshop.schedule.batch_size}, {workshop.schedule.strategy!r}, "
            f"at epoch {epoch}, step {step}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the position, but no threads, and must load its own kernels."""
        return vars(self) | {"_is_compiled": False, "_running": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _running=weakref.WeakSet())

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._passes.position.epoch

    @property
    def stats(self) -> Stats:
        """Running totals of what has been delivered, and of the time that it took."""
        return self._stats

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass at this epoch. Naming the current one keeps the position in it."""
        self._passes.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered: small, JSON-able, and equal on all ranks."""
        return self._passes.position.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue a saved stream at the next pass, on any number of ranks and workers.

        A state of another dataset, strategy, seed or global batch size is refused.
        """
        self._passes.load_state_dict(state)

    def steps(self, n: int | None = None) -> Iterator[Batch]:
        """`n` full batches across epochs, or endless ones. The next call goes on from there."""
        count = None if n is None else checks.integer("n", n)
        return self._stream(partial(self._passes.across_epochs, count), self._delivery)

    def batch(self, epoch: int, step: int) -> Batch:
        """Compute any batch directly. It does not move the position, or count as delivered."""
        wanted = Step(
            checks.integer("epoch", epoch), checks.integer("step", step, 0, len(self) - 1)
        )
        return self._compute(wanted, self._delivery)

    def to_coco(
        self, batch: Mapping[str, Any], boxes: Any, scores: Any, classes: Any
    ) -> list[dict[str, Any]]:
        """COCO result dicts for a batch's valid rows, in original pixels and the file's own ids.

        Each argument is a padded array with a batch axis, or a list with an array per image.

        Args:
            batch: The batch that the model was given.
            boxes: [n, 4] per image, (y0, x0, y1, x1) in the pixels of the batch's `image`.
            scores: [n] per image.
            classes: [n] per image, numbered as the recipe does. Negative ones are padding.
        """
        workshop = self._workshop
        return coco_results(workshop.dataset, workshop.recipe, batch, boxes, scores, classes)

    def close(self) -> None:
        """End the threads of any unfinished pass, and free spare memory. A new pass still works."""
        for workers in list(self._running):
            workers.close()
        self._workshop.pool.clear()

    @property
    def _ahead(self) -> int:
        """The batches that are made ahead of the caller."""
        return self._prefetch

    def _new_workers(self, world_size: int) -> Makers:
        if not self._is_compiled:
            self._workshop.recipe._compile()
            self._is_compiled = True
        count = cores_per_rank(world_size) if self._worker_count is None else self._worker_count
        return Workers(self._workshop, count)

    def _start(self) -> closing[Makers]:
        self._delivery.begin()
        workers = self._new_workers(self._workshop.schedule.ranks.confirm().world_size)
        self._running.add(workers)
        return closing(workers)

    def _compute(self, step: Step, delivery: Delivery) -> Batch:
        with self._start() as workers:
            job = workers.take([step])
        return delivery.deliver(self._assemble(job, self._review(job)), self._shared)

    def _pass(self, delivery: Delivery, peek: int = 1) -> Iterator[Batch]:
        def begin() -> Walk:
            for rows in self._workshop.schedule.batch_sizes:  # now, and not an epoch from now
                delivery.check_rows(rows)
            return self._passes.one_pass(peek)

        return self._stream(begin, delivery)

    def _stream(self, begin: Callable[[], Walk], delivery: Delivery) -> Iterator[Batch]:
        # No local here may hold a batch, or its memory could not be reused in time.
        with self._start() as workers:
            walk = begin()
            while steps := walk.ahead(self._ahead + 1):
                yield self._deliver(workers, walk, steps, delivery)

    def _deliver(self, workers: Makers, walk: Walk, steps: list[Step], delivery: Delivery) -> Batch:
        started = time.perf_counter()
        job = workers.take(steps[: max(self._ahead, 1)])
        waited = time.perf_counter() - started
        outcomes = self._review(job)
        batch = self._assemble(job, outcomes)
        self._stats._add_batch(outcomes, batch["valid"].tolist(), waited)
        batch = delivery.deliver(batch, self._shared)
        workers.prepare(steps[1:])
        walk.advance()
        return batch

    def _review(self, job: Finished) -> list[Outcome]:
        """Warn and raise for the rows in order, so that threads' timing changes neither."""
        substitutes, errors = self._workshop.substitutes, self._stats.errors
        outcomes = [job.outcomes[row] for row in range(len(job.outcomes))]
        for outcome in outcomes:
            new = {file: text for file, text in outcome.failures.items() if file not in errors}
            errors.update(new)
            if outcome.error is not None:
                raise outcome.error
            if not (substitutes and outcome.failures):
                continue
            if outcome.written is None or len(errors) > substitutes.failure_limit:
                raise DataError(
                    f"{len(errors):,} of {len(self._workshop.dataset):,} files could not be read, "
                    "too many for on_error='replace'. Check the image folder; loader.stats.errors "
                    f"has each file's fault. The latest is {[*outcome.failures][-1]}."
                )
            for text in new.values():
                warn(f"Using another item in place of one that cannot be read. {text}")
        return outcomes

    def _assemble(self, job: Finished, outcomes: list[Outcome]) -> Batch:
        recipe = self._workshop.recipe
        items = np.array([outcome.item for outcome in outcomes], np.int64)
        counts = True if recipe.mode == "train" else items == job.rows.items
        return job.outputs() | {"index": items, "valid": job.rows.valid & counts}


def _strategy_for(dataset: Dataset, recipe: Recipe, strategy: Strategy | None) -> Strategy:
    if strategy is None:
        return Shuffle(dataset) if recipe.mode == "train" else Sequential(dataset)
    return check_strategy(strategy, len(dataset), "the dataset")
