"""Where a Loader's batches are computed. Ray's way is in `adapters`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from evenfeed.loading.job import BatchContext, BatchResult
from evenfeed.sampling.schedule import Step

CLOSED = "The loader was closed during this pass. Start a new pass."


class Executor(ABC):
    """Makes the batches of one pass, ahead of one consumer.

    Attributes:
        parallel_batches: How many batches it takes to keep it busy. `prefetch` counts for each.
    """

    parallel_batches = 1

    @abstractmethod
    def prepare(self, steps: Sequence[Step]) -> object:
        """Work on just these steps, without waiting for them."""

    @abstractmethod
    def take(self, steps: Sequence[Step]) -> BatchResult:
        """The batch of the first step. The others are worked on meanwhile."""

    @abstractmethod
    def close(self) -> None:
        """Drop what is queued. It is safe to call twice, and from any thread."""


class ExecutorFactory(ABC):
    """Starts an executor for each pass, and owns whatever outlives a pass. It is picklable."""

    @abstractmethod
    def start(self, context: BatchContext, workers: int | None, world_size: int) -> Executor:
        """`workers` is the Loader's argument."""

    def close(self) -> None:  # noqa: B027
        """Release what is kept between passes. `start` still works."""
