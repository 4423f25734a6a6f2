"""What the Loader asks of a bound recipe."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.laps import Laps
from evenfeed.data.contents import Contents
from evenfeed.data.source import Source
from evenfeed.pipeline.outputs import Allocator, Buffers


class Partners(NamedTuple):
    """The items that each row may borrow from `contents`, as int64 [rows, partners]."""

    contents: Contents
    items: NDArray[np.int64]


class Inputs(NamedTuple):
    """Some rows of a batch.

    Attributes:
        keys: uint64 [rows], from which each row draws.
        batch_key: A key and a number, for the draws that all rows of the global batch share.
        partners: They are given if the runner `borrows`.
    """

    sources: Sequence[Source]
    keys: NDArray[np.uint64]
    epoch: int = 0
    batch_key: tuple[int, int] = (0, 0)
    partners: Partners | None = None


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
    def make(self, row: int, source: Source, laps: Laps, substitutes: Mapping[int, int]) -> None:
        """Overwrite a row from its own source or, if that has raised, from a substitute.

        `substitutes` has the item to borrow in place of each that the row has failed to read.
        """

    @abstractmethod
    def outputs(self) -> dict[str, Any]:
        """The batch as the user gets it, once every row is made."""


class Runner(ABC):
    """Makes batches. It is immutable and picklable.

    Attributes:
        class_of_label: For a detection recipe, the class id that it writes for each dense label.
        box_format: That of the boxes which its models give.
        joined: The outputs that have the objects of all rows, and no batch axis.
    """

    class_of_label: NDArray[np.int64] | None = None
    box_format: str = "yxyx"
    joined: tuple[str, ...] = ()

    def borrows(self, epoch: int) -> bool:
        """Whether rows need partners in this epoch."""
        return False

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
