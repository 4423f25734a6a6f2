"""A batch while its rows are being made, and the batch of a recipe that is a user's function."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, add_note
from evenfeed.core.laps import Laps
from evenfeed.data.sample import Sample
from evenfeed.data.source import Source
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.frameworks.delivery import is_text
from evenfeed.plan.drafting import Inputs
from evenfeed.recipes.base import Function
from evenfeed.targets.base import RAGGED, Allocator, Buffers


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


class FunctionBatch(OpenBatch):
    def __init__(self, recipe: Function, own: BatchRows, allocate: Allocator) -> None:
        super().__init__(own)
        self._function, self._keys = recipe.function, own.inputs.keys.tolist()
        self.buffers = Buffers({"outputs": RAGGED, "names": RAGGED}, len(self._keys), allocate)

    def make(self, row: int, source: Source, laps: Laps, substitutes: Mapping[int, int]) -> None:
        try:
            outputs = self._function(Sample(source.own_copy()), keys.generator(self._keys[row]))
            checks.instance("What the recipe returns", outputs, Mapping, "a dict of arrays")
            for name in outputs.keys() & {"index", "valid"}:
                raise ArgumentError(f"The recipe returns {name!r}, as the Loader does. Rename it.")
            # They are copied now, since the function may use the same arrays for its next item.
            self.buffers["outputs"][row] = _copied({"flipped": False, **outputs})
        except Exception as error:
            add_note(error, f"In the recipe, on {source.name}.")
            raise
        self.buffers["names"][row] = source.name
        self.buffers.labels[row] = source.labels[~source.table.is_crowd[source.rows]]
        laps.append(("recipe", perf_counter()))

    def outputs(self) -> dict[str, Any]:
        rows, names = self.buffers["outputs"], self.buffers["names"]
        return _stacked(rows, names, "The recipe's output", self.buffers.empty)


def _copied(output: Any) -> Any:
    if isinstance(output, Mapping):
        return {name: _copied(branch) for name, branch in output.items()}
    return to_numpy(output).copy()


def _stacked(rows: list[Any], items: list[str], where: str, allocate: Allocator) -> Any:
    def form(row: Any) -> str:
        if isinstance(row, dict):
            return f"the keys {sorted(map(str, row))}"
        return f"{'text' if row.dtype.kind in 'SU' else row.dtype} {list(row.shape)}"

    for row, item in zip(rows, items, strict=True):
        if form(row) != form(rows[0]):
            raise ArgumentError(
                f"{where} has {form(rows[0])} for {items[0]}, but {form(row)} for {item}. Give "
                "every item the same keys, shapes and dtypes: resize or pad them."
            )
    if isinstance(first := rows[0], dict):
        return {
            name: _stacked([row[name] for row in rows], items, f"{where}[{name!r}]", allocate)
            for name in first
        }
    if is_text(first):
        return np.stack(rows)
    return np.stack(rows, out=allocate(where, (len(rows), *first.shape), first.dtype))
