"""A batch while its rows are being made."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from evenfeed.core.laps import Laps
from evenfeed.data.source import Source
from evenfeed.plan.drafting import Inputs
from evenfeed.targets.base import Buffers


class BatchRows(NamedTuple):
    """The images that some rows start as, and all else that they are drawn from."""

    sources: Sequence[Source]
    inputs: Inputs


class OpenBatch(ABC):
    """A batch whose rows are being made, in any order and on any threads.

    Attributes:
        buffers: Its arrays, once a row has been made. Each thread writes only its own row.
        max_run_length: How many adjacent rows are worth giving to `make_run`.
    """

    buffers: Buffers
    max_run_length = 1

    def __init__(self, own: BatchRows) -> None:
        self._own = own
        self._fetching = dict[int, threading.Lock]()

    def fetch(self, row: int) -> None:
        """Read a row's file, unless a cache has its image. Two threads never both read it."""
        with self._fetching.setdefault(row, threading.Lock()):
            self._own.sources[row].fetch()

    def plan(self) -> None:  # noqa: B027
        """Do what all rows need, unless that is done. The first row would otherwise do it."""

    def make_run(self, rows: range, laps: Laps) -> bool:
        """Try to make these rows at once. After False, each is still to be made alone."""
        return False

    @abstractmethod
    def make(self, row: int, source: Source, laps: Laps, substitutes: Mapping[int, int]) -> None:
        """Overwrite a row from its own source or, if that has raised, from a substitute.

        `substitutes` has the item to borrow in place of each that the row has failed to read.
        """

    @abstractmethod
    def outputs(self) -> dict[str, Any]:
        """The batch as the user gets it, once every row is made."""
