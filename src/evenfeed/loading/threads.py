"""The threads of one pass, and the batches that they have in hand."""

import os
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from evenfeed.core.errors import EvenfeedError
from evenfeed.core.storage import REMOTE_READERS
from evenfeed.loading.executors import CLOSED, Executor, ExecutorFactory
from evenfeed.loading.job import BatchContext, BatchResult, Job
from evenfeed.loading.warm_up import load_kernels
from evenfeed.sampling.ranks import cores_per_rank
from evenfeed.sampling.schedule import Step

# A thread that is stuck in a read must not hold up Ctrl-C or exit. It ends when the read does.
_PATIENCE_SECONDS = 5.0

_Queue = SimpleQueue[tuple[Job, range] | None]


class ThreadFactory(ExecutorFactory):
    """A copy in another process loads its own kernels."""

    _has_kernels = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def start(self, context: BatchContext, workers: int | None, world_size: int) -> Executor:
        if not self._has_kernels:
            load_kernels(context.recipe, context.contents)
            self._has_kernels = True
        return ThreadExecutor(context, cores_per_rank(world_size) if workers is None else workers)


class ThreadExecutor(Executor):
    """Rows are taken in order, by whichever thread is free, or with no threads by the consumer.

    Remote images pass through readers first: many more threads, which only wait for the network.
    `ThreadPoolExecutor` does not serve: at exit it works through its whole queue, and it does not
    survive a fork.
    """

    def __init__(self, context: BatchContext, count: int) -> None:
        self._context = context
        self._count = count
        self._readers = REMOTE_READERS if context.contents.images.is_remote else 0
        self._is_closed = False
        self._reset()

    def prepare(self, steps: Sequence[Step]) -> Job | None:
        """Returns the job of the first step, if there are any threads."""
        self._refuse_if_closed()
        if self._process != os.getpid():  # Threads do not come through a fork.
            self._stop.detach()
            self._reset()
        if not self._count:
            return None
        for step, job in self._jobs.copy().items():  # close() may empty it at any time.
            if step not in steps:
                job.cancel()
                self._jobs.pop(step, None)
        for earlier, step in zip([None, *steps], steps, strict=False):
            if step not in self._jobs:
                job = self._jobs[step] = Job(self._context, step)
                if earlier and not self._readers and (before := self._jobs.get(earlier)):
                    before.following = job
                # With two runs each, the other threads have work while one plans the next batch.
                for rows in job.runs(2 * (self._count + self._readers)):
                    (self._to_fetch if self._readers else self._to_make).put((job, rows))
        while (number := len(self._threads)) < self._count + self._readers:
            is_reader = number >= self._count
            queues = (self._to_fetch, self._to_make) if is_reader else (self._to_make,)
            thread = threading.Thread(None, _work, f"evenfeed-{number}", queues, daemon=True)
            self._threads.append(thread)
            thread.start()
        return self._jobs.get(steps[0]) if steps else None

    def take(self, steps: Sequence[Step]) -> BatchResult:
        if job := self.prepare(steps):
            # Waking now and then lets Ctrl-C through on every system, and notices a close.
            while not job.is_finished:
                with suppress(Empty):
                    job.finished.get(timeout=0.1)
                self._refuse_if_closed()
            self._refuse_if_closed()
            self._jobs.pop(job.step, None)
        else:
            job = Job(self._context, steps[0])
            all(map(job.run, job.runs(1)))
        return job.result()

    def close(self) -> None:
        self._is_closed = True
        self._stop()
        self._context.cache.end_pass()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._context.begin_pass(self._count)
        self._to_fetch: _Queue = SimpleQueue()
        self._to_make: _Queue = SimpleQueue()
        self._jobs: dict[Step, Job] = {}
        self._threads: list[threading.Thread] = []
        # It also runs at exit, so that no thread is inside a kernel while the interpreter goes.
        queues = self._to_fetch, self._to_make
        self._stop = weakref.finalize(self, _stop, queues, self._jobs, self._threads)

    def _refuse_if_closed(self) -> None:
        if not self._stop.alive:
            if not self._is_closed and threading.current_thread().daemon:
                raise SystemExit  # The interpreter is exiting, and this ends a thread quietly.
            raise EvenfeedError(CLOSED)


def _work(queue: _Queue, then: _Queue | None = None) -> None:
    """Make rows or, given the queue that they go to `then`, fetch their images."""
    while task := queue.get():
        if then is None:
            task[0].run(task[1])
        else:
            task[0].fetch(task[1])
            then.put(task)
        del task  # An idle thread must not keep a batch's memory from being reused.
    queue.put(None)  # This ends the next thread too.


def _stop(queues: Sequence[_Queue], jobs: dict[Step, Job], threads: list[threading.Thread]) -> None:
    for job in list(jobs.values()):
        job.cancel()
    jobs.clear()
    for queue in queues:
        queue.put(None)
    if threading.current_thread() in threads:  # The garbage collector runs on any thread.
        return
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for thread in threads:
        if thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))
