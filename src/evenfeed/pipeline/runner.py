"""What the Loader asks of a bound recipe."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.laps import Laps
from evenfeed.data.source import Source
from evenfeed.pipeline.outputs import Allocator, Buffers


class Inputs(NamedTuple):
    """Some rows' sources, and the uint64 key from which each row draws."""

    sources: Sequence[Source]
    keys: NDArray[np.uint64]


class OpenBatch(ABC):
    """A batch whose rows are being made, in any order and on any threads.

    Attributes:
        buffers: Its arrays, once a row has been made. Each thread writes only its own row.
    """

    buffers: Buffers

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._fetching = [threading.Lock() for _ in sources]

    def fetch(self, row: int) -> None:
        """Read a row's file, unless a cache has its image. Two threads never both read it."""
        source = self._sources[row]
        with self._fetching[row]:
            if not source.contents.images.holds(source.item):
                source.stored()

    @abstractmethod
    def make(self, row: int, source: Source, laps: Laps) -> None:
        """Overwrite a row from its own source or, if that has raised, from a substitute."""

    @abstractmethod
    def outputs(self) -> dict[str, Any]:
        """The batch as the user gets it, once every row is made."""


class Runner(ABC):
    """Makes batches. It is immutable and picklable.

    Attributes:
        class_of_label: For a detection recipe, the class id that it writes for each dense label.
    """

    class_of_label: NDArray[np.int64] | None = None

    @property
    def needs_global_batch(self) -> bool:
        """Whether a batch's shape depends on the rows of other ranks."""
        return False

    @abstractmethod
    def begin(self, own: Inputs, everyone: Inputs | None, empty: Allocator) -> OpenBatch:
        """It is quick, and reads no file. `everyone` is the global batch, if that is needed."""

    def shared(self) -> dict[str, Any]:
        """New copies of the outputs that are the same for every item."""
        return {}

    def padding_warning(self, batch_size: int) -> str | None:
        return None
