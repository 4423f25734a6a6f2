"""The Loader: batches of a dataset, chosen by a strategy and made by a recipe."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.settings import FixedSettings
from evenfeed.data.dataset import Dataset, check_dataset, contents_of
from evenfeed.frameworks.delivery import Batch, delivery_for
from evenfeed.images.cache import ImageCache
from evenfeed.images.disk_cache import DiskCache
from evenfeed.labels.labels import Labels
from evenfeed.loading.buffers import BufferPool
from evenfeed.loading.job import BatchContext
from evenfeed.loading.results import coco_results
from evenfeed.loading.stream import BatchStream, Stats
from evenfeed.recipes.base import Recipe, as_recipe, pipeline_of
from evenfeed.sampling.hosts.passes import Passes
from evenfeed.sampling.position import Position
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.revisions import Revisable
from evenfeed.sampling.schedule import Schedule, Step
from evenfeed.sampling.strategies.strategy import Revision, Strategy, check_strategy
from evenfeed.sampling.strategies.uniform import Sequential, Shuffle

_MAX_THREADS_OR_BATCHES = 1024


class Loader(FixedSettings, Revisable):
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
        rank: With `world_size`, read at first use from torch.distributed, JAX, the variables RANK
            and WORLD_SIZE, Horovod or TF_CONFIG. JAX processes that hold the same part of a
            Sharding are one rank.
        world_size: The number of ranks. 1 gives this process the whole dataset. "auto" also takes
            the rank from srun or mpirun.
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
        cache: Where decoded images, label maps and masks are kept, which changes no output. "auto"
            keeps those of files in memory, if a useful part fits. "memory" always does, and keeps
            what a sequence of yours gives too. It may also be a folder, or None.
        cache_bytes: The most that the cache holds. By default, all Loaders and ranks on a machine
            share a quarter of its memory, and a folder takes half of the room on its disk.
        window_bytes: The most that is kept of the latest decoded images, for `Mosaic`, `MixUp` and
            tiles. By default, what ten batches need, within that quarter.

    Example:
        >>> data = ef.demo_dataset()
        >>> loader = ef.Loader(data, ef.recipes.Yolo(64), 16, strategy=ef.RepeatFactor(data))
        >>> [batch["img"].shape for batch in loader.steps(2)]
        [(16, 3, 64, 64), (16, 3, 64, 64)]
        >>> loader.state_dict()["step"], len(loader)
        (2, 49)
    """

    _also_fixed = ("epoch", "shares", "weights")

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
        world_size: int | str | None = None,
        drop_last: bool = False,
        pad_last: bool = False,
        on_error: str = "raise",
        framework: str = "numpy",
        device: Any = None,
        cache: str | os.PathLike[str] | None = "auto",
        cache_bytes: int | None = None,
        window_bytes: int | None = None,
    ) -> None:
        if not len(check_dataset("dataset", dataset)):
            raise ArgumentError(
                f"dataset has no items: {contents_of(dataset).origin} lists no images."
            )
        if type(dataset).__getitem__ is not Dataset.__getitem__:
            raise ArgumentTypeError(
                f"{type(dataset).__name__} overrides __getitem__, which a Loader never calls. "
                "Change the samples with the recipe's augment=[ef.ops.Apply(function)], or make "
                "the dataset with Dataset.from_arrays."
            )
        self._given = {
            "dataset": dataset,
            "recipe": recipe,
            "batch_size": batch_size,
            "strategy": strategy,
            "seed": seed,
            "workers": workers,
            "rank": rank,
            "world_size": world_size,
            "drop_last": drop_last,
        }
        recipe = as_recipe(recipe)
        delivery = delivery_for(framework, device)
        schedule = Schedule(
            _strategy_for(dataset, recipe, strategy),
            batch_size,
            seed=seed,
            ranks=Ranks(rank, world_size, replica_place=delivery.replica_place()),
            drop_last=drop_last,
            pad_last=pad_last,
        )
        if workers is not None:
            workers = checks.integer("workers", workers, 0, _MAX_THREADS_OR_BATCHES)
        prefetch = checks.integer("prefetch", prefetch, 0, _MAX_THREADS_OR_BATCHES)
        replaces = checks.choice("on_error", on_error, ("raise", "replace")) == "replace"
        delivery.check_rows(schedule.batch_size)

        images = _cache_for(cache, cache_bytes, window_bytes, len(dataset))
        recipe = recipe.bind(dataset)
        pipeline = pipeline_of(recipe)
        delivery.check_joined(pipeline.joined)
        if pipeline.padding:
            pipeline.padding.report_cost(pipeline.fields(pipeline.image.size), schedule.batch_size)
        labels = Labels(dataset) if replaces else None
        pool = BufferPool(prefetch + 1, delivery.new_block, delivery.block_growth)
        contents = replace(contents_of(dataset), cache=images)
        context = BatchContext(contents, recipe, schedule, pool, images, labels)
        passes = Passes(Position(schedule, partial(getattr, dataset, "fingerprint")))
        self._stream = BatchStream(context, passes, delivery, workers, prefetch)

    def __len__(self) -> int:
        """The batches in a whole epoch, wherever the loader stands. It is equal on all ranks."""
        schedule = self._stream.context.schedule
        schedule.ranks.confirm()
        return schedule.steps

    def __iter__(self) -> Iterator[Batch]:
        """The rest of the epoch. After a peek it starts again; after a longer pass, at the next."""
        return self._stream.one_pass(self._stream.delivery)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        context, (epoch, step) = self._stream.context, self._stream.passes.position.current
        return (
            f"<Loader: {type(context.recipe).__name__} in batches of "
            f"{context.schedule.batch_size}, {context.schedule.strategy!r}, "
            f"at epoch {epoch}, step {step}>"
        )

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._stream.passes.position.epoch

    @property
    def stats(self) -> Stats:
        """Running totals of what has been delivered, and of the time that it took."""
        return self._stream.stats

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass at this epoch. Naming the current one keeps the position in it."""
        self._stream.passes.set_epoch(epoch)

    def _revise(self, revision: Revision) -> None:
        self._stream.passes.revise(revision)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered: small, JSON-able, and equal on all ranks."""
        return self._stream.passes.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, rescale: bool = False) -> None:
        """Continue a saved stream at the next pass, on any number of ranks and workers.

        Args:
            state: One of another dataset, strategy, seed or global batch size is refused.
            rescale: Accept another global batch size. Where the order does not depend on it, no
                item of the epoch is lost, and fewer than a batch repeat. Otherwise the epoch goes
                on from the same fraction.
        """
        self._stream.passes.load_state_dict(state, rescale)

    def steps(self, n: int | None = None) -> Iterator[Batch]:
        """`n` full batches across epochs, or endless ones. The next call goes on from there."""
        count = None if n is None else checks.integer("n", n)
        return self._stream.across_epochs(count)

    def batch(self, epoch: int, step: int) -> Batch:
        """Compute any batch directly. It does not move the position, or count as delivered."""
        wanted = Step(
            checks.integer("epoch", epoch), checks.integer("step", step, 0, len(self) - 1)
        )
        return self._stream.compute(wanted, self._stream.delivery)

    def to_coco(
        self,
        batch: Mapping[str, Any],
        boxes: Any,
        scores: Any,
        classes: Any,
        *,
        box_format: str | None = None,
    ) -> list[dict[str, Any]]:
        """COCO result dicts for a batch's valid rows, in original pixels and the file's own ids.

        Each argument is a padded array with a batch axis, or a list with an array per image.

        Args:
            batch: The batch that the model was given.
            boxes: [n, 4] per image, in the pixels of the batch's images.
            scores: [n] per image.
            classes: [n] per image, numbered as the recipe does. Negative ones are padding.
            box_format: "yxyx", "xyxy", "xywh" or "cxcywh". By default it is what the recipe's
                models give: xyxy for `Yolo`, `RTDetr`, `Torchvision` and `Detr`, `Detection`'s own,
                and else yxyx.
        """
        context = self._stream.context
        pipeline = pipeline_of(context.recipe)
        return coco_results(context.contents, pipeline, batch, (boxes, scores, classes), box_format)

    def close(self) -> None:
        """End any pass's threads, and free buffers and the automatic cache. New passes work."""
        self._stream.close()


def stream_of(loader: Loader) -> BatchStream:
    """A Loader's inside, for evenfeed's other packages."""
    return loader._stream


def _cache_for(cache: object, cache_bytes: object, window_bytes: object, count: int) -> ImageCache:
    limit = None if cache_bytes is None else checks.integer("cache_bytes", cache_bytes)
    window = None if window_bytes is None else checks.integer("window_bytes", window_bytes)
    if cache is None:
        if limit is not None:
            raise ArgumentError(f"cache_bytes={limit} needs cache='memory' or a folder as cache.")
        return ImageCache(None, None, None, window, count)
    if not isinstance(cache, str | os.PathLike) or cache == "":
        raise ArgumentError(
            f"cache must be 'auto', 'memory', a folder or None, got {checks.show(cache)}."
        )
    if cache in ("auto", "memory"):
        return ImageCache(str(cache), None, limit, window, count)
    return ImageCache(None, DiskCache(checks.path("cache", cache), limit), None, window, count)


def _strategy_for(dataset: Dataset, recipe: Recipe, strategy: Strategy | None) -> Strategy:
    if strategy is None:
        return Shuffle(dataset) if recipe.mode == "train" else Sequential(dataset)
    return check_strategy(strategy, len(dataset), "the dataset")
