"""The user's own function as a recipe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentTypeError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.sample import Sample
from evenfeed.plan.augmentation import Augmentation
from evenfeed.recipes.base import Recipe
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.image_format import ImageFormat


def as_recipe(recipe: object) -> Recipe:
    if isinstance(recipe, Recipe):
        if type(recipe).__call__ is not Recipe.__call__:
            raise ArgumentTypeError(
                f"{type(recipe).__name__} overrides __call__, which a Loader never runs: it makes "
                "whole batches. Change the samples with augment=[ef.ops.Apply(function)], add "
                "outputs with targets=function, or give the Loader a function: "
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
    """Stacks what `function(sample, rng)` gives. It counts as train mode, and has no ops."""

    function: Callable[[Sample, np.random.Generator], Mapping[str, Any]]
    mode: str = "train"
    _pipeline: Pipeline | None = field(default=None, repr=False, compare=False)

    def bind(self, dataset: Dataset) -> Self:
        nothing = Augmentation((), contents_of(dataset), (), 1)
        return replace(self, _pipeline=Pipeline(nothing, ImageFormat(None), ()))
