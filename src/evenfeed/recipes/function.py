"""The user's own function as a recipe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Self

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, add_note
from evenfeed.core.laps import Laps
from evenfeed.data.dataset import Dataset
from evenfeed.data.sample import Sample
from evenfeed.data.source import Source
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.pipeline.outputs import RAGGED, Allocator, Buffers
from evenfeed.pipeline.runner import Inputs, OpenBatch, Runner
from evenfeed.recipes.base import Recipe

_Function = Callable[[Sample, np.random.Generator], Mapping[str, Any]]


def as_recipe(recipe: object) -> Recipe:
    if isinstance(recipe, Recipe):
        if type(recipe).__call__ is not Recipe.__call__:
            raise ArgumentTypeError(
                f"{type(recipe).__name__} overrides __call__, which a Loader never runs: it makes "
                "whole batches. Change the samples with augment=[ef.ops.Apply(function)], add "
                "outputs with Detection(targets=function), or give the Loader a function: "
                "lambda sample, rng: recipe(sample, seed=int(rng.integers(2**63)))."
            )
        return recipe
    if isinstance(recipe, type) or not callable(recipe):
        raise ArgumentTypeError(
            "recipe must be a recipe, such as ef.recipes.RetinaNet(640), or a function "
            f"(sample, rng) -> dict of arrays, got {checks.show(recipe)}."
        )
    return Function(recipe)


@dataclass(frozen=True)
class Function(Recipe):
    """Stacks what `function(sample, rng)` gives. It counts as train mode."""

    function: _Function
    mode: str = "train"
    _runner: Runner | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        checks.set_frozen_fields(self, _runner=_FunctionRunner(self.function))

    def bind(self, dataset: Dataset) -> Self:
        return self


@dataclass(frozen=True)
class _FunctionRunner(Runner):
    function: _Function

    def begin(self, own: Inputs, everyone: Inputs | None, empty: Allocator) -> OpenBatch:
        return _FunctionBatch(self.function, own, empty)


class _FunctionBatch(OpenBatch):
    def __init__(self, function: _Function, own: Inputs, empty: Allocator) -> None:
        super().__init__(own.sources)
        self._function, self._keys = function, own.keys.tolist()
        self.buffers = Buffers({"outputs": RAGGED, "names": RAGGED}, len(own.keys), empty)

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
        return _stacked(rows, names, "The recipe's output")


def _copied(output: Any) -> Any:
    if isinstance(output, Mapping):
        return {name: _copied(branch) for name, branch in output.items()}
    return to_numpy(output).copy()


def _stacked(rows: list[Any], items: list[str], where: str) -> Any:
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
    if not isinstance(rows[0], dict):
        return np.stack(rows)
    return {
        name: _stacked([r[name] for r in rows], items, f"{where}[{name!r}]") for name in rows[0]
    }
