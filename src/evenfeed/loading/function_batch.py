"""The batch of a recipe that is a function of the user's."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, add_note
from evenfeed.core.laps import Laps
from evenfeed.data.sample import Sample
from evenfeed.data.source import Source
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.frameworks.delivery import is_text
from evenfeed.loading.batches import BatchRows, OpenBatch
from evenfeed.recipes.function import Function
from evenfeed.targets.base import RAGGED, Allocator, Buffers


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
        rows, names = self.buffers["outputs"].tolist(), self.buffers["names"].tolist()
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
