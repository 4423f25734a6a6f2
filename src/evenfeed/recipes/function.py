"""The user's own function as a recipe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.stopwatch import Stopwatch
from evenfeed.data.dataset import Dataset
from evenfeed.data.sample import Sample
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.recipes.base import Buffers, Fields, Recipe, Written


def as_recipe(recipe: object) -> Recipe:
    if isinstance(recipe, Recipe):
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

    function: Callable[[Sample, np.random.Generator], Mapping[str, Any]]
    mode: str = "train"

    def bind(self, dataset: Dataset) -> Self:
        return self

    @property
    def _is_bound(self) -> bool:
        return True

    def _fields(self) -> Fields:
        return {"outputs": ((), object), "names": ((), object)}

    def _write(
        self, buffers: Buffers, row: int, sample: Sample, key: int, watch: Stopwatch
    ) -> Written:
        try:
            outputs = self.function(sample._own_copy(), keys.generator(key))
            checks.instance("What the recipe returns", outputs, Mapping, "a dict of arrays")
            for name in outputs.keys() & {"index", "valid"}:
                raise ArgumentError(f"The recipe returns {name!r}, as the Loader does. Rename it.")
            # Copied now, since the function may write into the same arrays for its next item.
            buffers["outputs"][row] = _copied({"flipped": False, **outputs})
        except Exception as error:
            error.add_note(f"In the recipe, on {sample._name}.")
            raise
        buffers["names"][row] = sample._name
        watch.lap("recipe")
        return Written(sample.labels[~sample.is_crowd])

    def _present(self, buffers: Buffers) -> dict[str, Any]:
        return _stacked(
            buffers["outputs"].tolist(), buffers["names"].tolist(), "The recipe's output"
        )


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
