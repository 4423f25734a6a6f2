"""A Loader whose batches are computed on a Ray cluster."""

import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from evenfeed.core import checks
from evenfeed.core.errors import EvenfeedError, EvenfeedWarning, warn
from evenfeed.data.dataset import Dataset
from evenfeed.frameworks.conversion import needing
from evenfeed.frameworks.trees import map_leaves
from evenfeed.loading import loader
from evenfeed.loading.buffers import BufferPool
from evenfeed.loading.cache import MemoryCache
from evenfeed.loading.job import Outcome, Workshop
from evenfeed.loading.workers import CLOSED, Makers, Workers
from evenfeed.recipes.base import Recipe
from evenfeed.sampling.schedule import Rows, Step

with needing("ray"):
    import ray

__all__ = ["Loader"]

_MAX_ACTORS = 2**16
# A batch that kills every actor that tries it must end in an error.
_RETRIES = 5


class Loader(loader.Loader):
    """`ef.Loader`'s stream and state, for a training machine with too few cores.

    Call `ray.init` first. Every node needs evenfeed, and the images at the same path or URL. The
    actors start with the first batch, and live until `close()` or until the loader is dropped. Ray
    restarts one that dies and gives it its batches again, which changes nothing in the stream.

    Args:
        dataset: The items.
        recipe: What to make of each. `dtype="uint8"` sends a quarter of the pixels' bytes.
        batch_size: Rows per rank.
        actors: This rank's actors, each of which makes whole batches. By default, enough for this
            rank's share of the cluster's CPUs.
        **options: Those of `ef.Loader`. `workers` (by default 1) and `prefetch` are per actor. A
            cache folder is opened on each node, and a memory cache is divided among the actors.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe | Callable[..., Mapping[str, Any]],
        batch_size: int,
        *,
        actors: int | None = None,
        **options: Any,
    ) -> None:
        self._count = None if actors is None else checks.integer("actors", actors, 1, _MAX_ACTORS)
        self._actors: list[Any] = []
        self._sent: Any = None
        super().__init__(dataset, recipe, batch_size, **options)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts its own actors."""
        return super().__getstate__() | {"_actors": [], "_sent": None}

    def close(self) -> None:
        """End the actors, and free spare memory. A new pass starts new ones."""
        super().close()
        self._actors, self._sent = [], None  # Ray ends an actor when its last handle goes

    @property
    def _ahead(self) -> int:
        return self._prefetch * len(self._actors)

    def _new_workers(self, world_size: int) -> Makers:
        if not ray.is_initialized():
            raise EvenfeedError("Ray is not running. Call ray.init(...) before the first batch.")
        if not self._actors:
            self._start_actors(world_size)
        return _Dispatcher(self._actors, self._sent, self._workshop.pool)

    def _start_actors(self, world_size: int) -> None:
        threads = 1 if self._worker_count is None else self._worker_count
        cores = int(ray.cluster_resources().get("CPU", 0))
        count = self._count or max(cores // (world_size * max(threads, 1)), 1)
        if not cores:
            warn("The Ray cluster has no CPUs. The first batch will wait for a node with some.")
        if isinstance(images := self._workshop.dataset._contents.images, MemoryCache):
            images.sharers = count
        # This machine's pool may lend pinned memory, for which an actor would need a GPU.
        workshop = replace(self._workshop, pool=BufferPool(spares=1))
        self._sent = [ray.put(workshop)]  # in a list, or Ray would unpack it for every call
        # They reserve no CPU, so that an idle validation loader does not keep training waiting.
        kind = ray.remote(max_restarts=-1, max_task_retries=_RETRIES, scheduling_strategy="SPREAD")
        actor = kind(_Actor)
        self._actors = [actor.remote(threads) for _ in range(count)]


class _Parcel(NamedTuple):
    """What an actor sends back. It has no outputs if a row failed."""

    rows: Rows
    outcomes: dict[int, Outcome]
    outputs: dict[str, Any]
    warnings: list[str]


class _Actor:
    """Has no position, so a restart loses nothing."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._workshop: Workshop | None = None

    def make(self, sent: list[Any], step: Step) -> _Parcel:
        """The workshop is not given to the constructor, where Ray warns of large arguments."""
        if self._workshop is None:
            self._workshop = workshop = ray.get(sent[0])
            workshop.recipe._compile()
        with (
            warnings.catch_warnings(record=True) as caught,
            closing(Workers(self._workshop, self._threads)) as workers,
        ):
            job = workers.take([step])
        outcomes = job.outcomes.values()
        for error in (outcome.error for outcome in outcomes if outcome.error):
            frames = "".join(traceback.format_tb(error.__traceback__))
            error.add_note(f"On a Ray actor:\n{frames}")  # a traceback is not sent
        for each in (each for each in caught if each.category is not EvenfeedWarning):
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)
        outputs = job.outputs() if all(outcome.written for outcome in outcomes) else {}
        ours = [str(each.message) for each in caught if each.category is EvenfeedWarning]
        return _Parcel(job.rows, job.outcomes, outputs, ours)


class _Order(NamedTuple):
    actor: int
    reference: Any
    arrival: Future[_Parcel]
    """Asking for it has Ray bring the batch to this machine in the background."""


@dataclass
class _Received:
    rows: Rows
    outcomes: dict[int, Outcome]
    sent: dict[str, Any]
    pool: BufferPool

    def outputs(self) -> dict[str, Any]:
        """Copies: Ray's arrays are read-only, and keeping them would fill its object store."""

        def copy(name: str, array: Any) -> Any:
            if array.dtype.kind in "OT":
                return array
            own = self.pool.empty(name, array.shape, array.dtype)
            own[...] = array
            return own

        return map_leaves(copy, self.sent, "")


class _Dispatcher:
    """The actors' work in one pass. Each step goes to the actor that has least left to do."""

    def __init__(self, actors: list[Any], sent: list[Any], pool: BufferPool) -> None:
        self._actors, self._sent, self._pool = actors, sent, pool
        self._orders: dict[Step, _Order] = {}

    def prepare(self, steps: Sequence[Step]) -> None:
        actors = self._actors
        if not actors:
            raise EvenfeedError(CLOSED)
        self._cancel(self._orders.keys() - set(steps))
        loads = [0] * len(actors)
        for order in list(self._orders.values()):
            loads[order.actor] += not order.arrival.done()
        for step in steps:
            if step not in self._orders:
                actor = loads.index(min(loads))
                reference = actors[actor].make.remote(self._sent, step)
                self._orders[step] = _Order(actor, reference, reference.future())
                loads[actor] += 1

    def take(self, steps: Sequence[Step]) -> _Received:
        self.prepare(steps)
        order = self._orders.get(steps[0])
        while order and self._actors and not wait([order.arrival], 0.1).done:
            pass
        if not (order and self._actors):
            raise EvenfeedError(CLOSED)
        self._orders.pop(steps[0], None)
        try:
            parcel = order.arrival.result()
        except ray.exceptions.RayActorError as error:
            raise EvenfeedError(
                f"No Ray actor could make step {steps[0].number} of epoch {steps[0].epoch}. Check "
                "that every node has evenfeed, your recipe's modules and enough memory."
            ) from error
        for message in parcel.warnings:
            warn(message)
        return _Received(parcel.rows, parcel.outcomes, parcel.outputs, self._pool)

    def close(self) -> None:
        self._actors = []
        self._cancel(set(self._orders))

    def _cancel(self, steps: set[Step]) -> None:
        for step in steps:
            order = self._orders.pop(step, None)
            if order and not order.arrival.done() and ray.is_initialized():
                ray.cancel(order.reference)
