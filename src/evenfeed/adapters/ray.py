"""A Loader whose batches are computed on a Ray cluster."""

import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any, NamedTuple

from evenfeed.core import checks
from evenfeed.core.errors import EvenfeedError, EvenfeedWarning, warn
from evenfeed.data.dataset import Dataset
from evenfeed.frameworks.conversion import needing
from evenfeed.frameworks.trees import map_leaves
from evenfeed.loading import loader
from evenfeed.loading.buffers import BufferPool
from evenfeed.loading.executors import CLOSED, Executor, ExecutorFactory
from evenfeed.loading.job import BatchContext, BatchResult
from evenfeed.loading.threads import ThreadExecutor
from evenfeed.loading.warm_up import load_kernels
from evenfeed.recipes.base import Recipe
from evenfeed.sampling.schedule import Step

with needing("ray"):
    import ray

__all__ = ["Loader"]

_MAX_ACTORS = 2**16
# A batch that kills every actor that tries it must end in an error.
_RETRIES = 5
_LOST = (
    ray.exceptions.RayActorError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,  # Ray ends an actor when its node runs short.
)


class Loader(loader.Loader):
    """`ef.Loader`'s stream and state, for a training machine with too few cores.

    Call `ray.init` first. Every node needs evenfeed, and the images at the same path or URL. The
    actors start with the first batch, and live until `close()` or until the loader is dropped. One
    that dies, alone or with its node, is restarted, which changes nothing in the stream.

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
        count = None if actors is None else checks.integer("actors", actors, 1, _MAX_ACTORS)
        super().__init__(dataset, recipe, batch_size, **options)
        loader.stream_of(self).executors = _ActorFactory(count)


class _ActorFactory(ExecutorFactory):
    """Owns the actors, which serve every pass. A copy starts its own."""

    def __init__(self, count: int | None) -> None:
        self._count = count
        self.actors: list[Any] = []
        self._sent: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._count,)

    def start(self, context: BatchContext, workers: int | None, world_size: int) -> Executor:
        if not ray.is_initialized():
            raise EvenfeedError("Ray is not running. Call ray.init(...) before the first batch.")
        if not self.actors:
            self._start_actors(context, 1 if workers is None else workers, world_size)
        return _RayExecutor(self.actors, self._sent, context)

    def close(self) -> None:
        self.actors, self._sent = [], None  # Ray ends an actor when its last handle goes.

    def _start_actors(self, context: BatchContext, threads: int, world_size: int) -> None:
        cores = int(ray.cluster_resources().get("CPU", 0))
        count = self._count or max(cores // (world_size * max(threads, 1)), 1)
        if not cores:
            warn("The Ray cluster has no CPUs. The first batch will wait for a node with some.")
        context.cache.sharers = count
        # This machine's pool may allocate pinned memory, for which an actor would need a GPU.
        context = replace(context, pool=BufferPool(spares=1))
        self._sent = [ray.put(context)]  # Outside a list, Ray would unpack it for every call.
        # They reserve no CPU, so that an idle validation loader does not keep training waiting.
        actor = ray.remote(max_restarts=-1, scheduling_strategy="SPREAD")(_Actor)
        self.actors = [actor.remote(threads) for _ in range(count)]


class _Actor:
    """It has no position, so a restart loses nothing."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor: ThreadExecutor | None = None
        self._shares: Any = None

    def make(self, sent: list[Any], step: Step) -> tuple[BatchResult, list[str]]:
        """The batch, and the warnings that making it gave.

        `sent` refers to the context, and to the changes of shares. The context is not given to the
        constructor, where Ray warns of large arguments.
        """
        if self._executor is None:
            self._context = context = ray.get(sent[0])
            load_kernels(context.recipe, context.contents)
            self._executor = ThreadExecutor(context, self._threads)
        if self._shares is None or sent[1] != self._shares:
            self._context.schedule.use_saved_shares(ray.get(sent[1]))
            self._shares = sent[1]
        with warnings.catch_warnings(record=True) as caught:
            result = self._executor.take([step])
        for error in (fault.error for fault in result.faults.values() if fault.error):
            frames = "".join(traceback.format_tb(error.__traceback__))
            error.add_note(f"On a Ray actor:\n{frames}")  # A traceback is not sent.
        for each in (each for each in caught if each.category is not EvenfeedWarning):
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)
        return result, [str(each.message) for each in caught if each.category is EvenfeedWarning]


class _Task(NamedTuple):
    actor: int
    reference: Any
    arrival: Future[tuple[BatchResult, list[str]]]
    """Asking for it has Ray bring the batch to this machine in the background."""


class _RayExecutor(Executor):
    """The actors' work in one pass. Each step goes to the actor that has least left to do."""

    def __init__(self, actors: list[Any], sent: list[Any], context: BatchContext) -> None:
        self._actors, self._sent, self._pool = actors, sent, context.pool
        self._schedule = context.schedule
        self._strategy_sent: object = None
        self.parallel_batches = len(actors)
        self._tasks: dict[Step, _Task] = {}

    def prepare(self, steps: Sequence[Step]) -> None:
        actors = self._actors
        if not actors:
            raise EvenfeedError(CLOSED)
        self._cancel(self._tasks.keys() - set(steps))
        if self._strategy_sent is not self._schedule.strategy:
            self._strategy_sent = self._schedule.strategy
            self._sent = [self._sent[0], ray.put(self._schedule.saved_shares())]
        loads = [0] * len(actors)
        for task in list(self._tasks.values()):
            loads[task.actor] += not task.arrival.done()
        for step in steps:
            if step not in self._tasks:
                actor = loads.index(min(loads))
                reference = actors[actor].make.remote(self._sent, step)
                self._tasks[step] = _Task(actor, reference, reference.future())
                loads[actor] += 1

    def take(self, steps: Sequence[Step]) -> BatchResult:
        result, messages = self._result(steps)
        for message in messages:
            warn(message)
        return replace(result, outputs=map_leaves(self._copy, result.outputs, ""))

    def close(self) -> None:
        self._actors = []
        self._cancel(set(self._tasks))

    def _result(self, steps: Sequence[Step]) -> tuple[BatchResult, list[str]]:
        """Ray's own retries would all be spent before it had noticed that a node is dead."""
        retries = _RETRIES
        while True:
            self.prepare(steps)
            if (task := self._tasks.get(steps[0])) is None:
                raise EvenfeedError(CLOSED)
            self._wait_for([task.arrival])
            self._tasks.pop(steps[0], None)
            try:
                return task.arrival.result()
            except _LOST as error:
                if not retries:
                    raise EvenfeedError(
                        f"No Ray actor could make step {steps[0].number} of epoch "
                        f"{steps[0].epoch}. Check that every node has evenfeed, your recipe's "
                        "modules and enough memory."
                    ) from error
            retries -= 1
            self._wait_for_restarts()

    def _wait_for_restarts(self) -> None:
        """Wait until every actor answers, and forget the steps that were lost meanwhile."""
        calls = [each.__ray_ready__.options(max_task_retries=-1).remote() for each in self._actors]
        self._wait_for([call.future() for call in calls])
        for step, task in list(self._tasks.items()):
            if task.arrival.done() and isinstance(task.arrival.exception(), _LOST):
                self._tasks.pop(step, None)

    def _wait_for(self, futures: list[Future[Any]]) -> None:
        """Waking now and then notices a close."""
        while self._actors and wait(futures, 0.1).not_done:
            pass
        if not self._actors:
            raise EvenfeedError(CLOSED)

    def _copy(self, name: str, array: Any) -> Any:
        """Ray's arrays are read-only, and keeping them would fill its object store."""
        if array.dtype.kind in "OT":
            return array
        own = self._pool.empty(name, array.shape, array.dtype)
        own[...] = array
        return own

    def _cancel(self, steps: set[Step]) -> None:
        for step in steps:
            task = self._tasks.pop(step, None)
            if task and not task.arrival.done() and ray.is_initialized():
                ray.cancel(task.reference)
