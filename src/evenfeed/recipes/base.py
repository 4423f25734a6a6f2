"""What all recipes have: binding to a dataset, and making one item's outputs."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.data.dataset import Dataset, check_dataset
from evenfeed.data.masks.shapes import Polygons, draw
from evenfeed.data.sample import Sample, source_of
from evenfeed.ops.augment import Augment
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.runner import Inputs, Runner
from evenfeed.recipes.arguments import check_common_arguments


class Recipe(ABC):
    """Turns one item into what a model needs. Immutable and picklable."""

    mode: str
    _runner: Runner | None

    @abstractmethod
    def bind(self, dataset: Dataset) -> Self:
        """A copy with all that depends on the dataset filled in. The Loader calls this."""

    def __call__(self, sample: Sample, seed: int = 0) -> dict[str, Any]:
        """One item's outputs, without a batch axis. Equal seeds give equal augmentation."""
        checks.instance("sample", sample, Sample, "a Sample, such as dataset[0]")
        source, key = source_of(sample), keys.derive(checks.seed(seed), keys.Purpose.ITEM)
        runner = self._runner or runner_of(self.bind(Dataset(source.contents)))
        inputs = Inputs([source], np.array([key], np.uint64))
        everyone = inputs if runner.needs_global_batch else None
        batch = runner.begin(inputs, everyone, lambda _, shape, dtype: np.empty(shape, dtype))
        batch.make(0, source, [])
        return _first_row(batch.outputs()) | runner.shared()


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    """A subclass is a dataclass of arguments, with `_build` as its one hook.

    Arguments that several recipes have are checked here, by their names.
    """

    mode: str = "train"
    augment: Augment | None = field(default_factory=Augment)
    _runner: Runner | None = field(default=None, init=False, repr=False, compare=False)
    _unbound: Self | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_common_arguments(self)

    def bind(self, dataset: Dataset) -> Self:
        """A copy with the dataset's class ids and, unless given, its largest object count."""
        unbound, bound = self._unbound or self, copy.copy(self)
        pipeline = unbound._build(check_dataset("dataset", dataset))
        checks.set_frozen_fields(bound, _runner=pipeline, _unbound=unbound)
        if pipeline.padding:
            checks.set_frozen_fields(bound, max_instances=pipeline.padding.slots)
        return bound

    @abstractmethod
    def _build(self, dataset: Dataset) -> Pipeline:
        """The ops, the image format and the targets, for this dataset and this mode."""


def runner_of(recipe: Recipe) -> Runner:
    """What makes a bound recipe's batches, for evenfeed's other packages."""
    assert recipe._runner is not None
    return recipe._runner


def load_kernels(recipe: Recipe) -> None:
    """Run a recipe on a tiny image in this thread, where Ctrl-C and a later fork are safe."""
    if not isinstance(recipe, ImageRecipe):
        return
    masks = [np.ones((1, 4, 4))]
    tiny = Dataset.from_arrays([np.zeros((4, 4, 3), np.uint8)], labels=[0], masks=masks)
    augment = recipe.augment if recipe.augment and recipe.mode == "train" else Augment()
    plain = replace(recipe, augment=Augment(0, (1, 1), augment.color)).bind(tiny)
    plain(tiny[0])
    assert isinstance(plain._runner, Pipeline)
    if augment.copy_paste or any(target.uses_masks for target in plain._runner.targets):
        source_of(tiny[0]).patches([0])
        draw(Polygons.of([[0, 0, 0, 1, 1, 1]]), (4, 4), "A tiny image")


def _first_row(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {name: _first_row(branch) for name, branch in batch.items()}
    return batch[0]
