"""What all recipes have: binding to a dataset, and making one item's outputs."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, check_dataset, contents_of
from evenfeed.data.sample import Sample, source_of
from evenfeed.data.source import require_objects
from evenfeed.ops.augment import Augment
from evenfeed.ops.base import ListOp
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.runner import Inputs, Partners, Runner
from evenfeed.recipes.arguments import check_common_arguments
from evenfeed.sampling.partners import partner_positions


class Recipe(ABC):
    """Turns one item into what a model needs. Immutable and picklable."""

    mode: str
    _runner: Runner | None
    _contents: Contents | None = None
    """The bound dataset, if the recipe borrows from it."""

    @abstractmethod
    def bind(self, dataset: Dataset) -> Self:
        """A copy with all that depends on the dataset filled in. The Loader calls this."""

    def __call__(self, sample: Sample, seed: int = 0) -> dict[str, Any]:
        """One item's outputs, without a batch axis. Equal seeds give equal augmentation.

        It counts as epoch 0, and any partners come from the bound dataset.
        """
        checks.instance("sample", sample, Sample, "a Sample, such as dataset[0]")
        source, key = source_of(sample), keys.derive(checks.seed(seed), keys.Purpose.ITEM)
        bound = self if self._runner else self.bind(Dataset(source.contents))
        runner, partners = runner_of(bound), None
        if (contents := bound._contents) is not None:
            count, partner_key = len(contents.ids), keys.derive(key, keys.Purpose.PARTNERS)
            items = partner_positions(np.array([source.item]), partner_key, count, count)
            partners = Partners(contents, items)
        inputs = Inputs([source], np.array([key], np.uint64), 0, (key, 0), partners)
        everyone = inputs if runner.needs_global_batch else None
        batch = runner.begin(inputs, everyone, lambda _, shape, dtype: np.empty(shape, dtype))
        batch.make(0, source, [], {})
        outputs = batch.outputs().items()
        row = {name: part if name in runner.joined else _first_row(part) for name, part in outputs}
        return row | runner.shared()


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    """A subclass is a dataclass of arguments, with `_build` as its one hook.

    Arguments that several recipes have are checked here, by their names.
    """

    mode: str = "train"
    augment: Augment | Sequence[ListOp] | None = field(default_factory=Augment)
    _runner: Runner | None = field(default=None, init=False, repr=False, compare=False)
    _contents: Contents | None = field(default=None, init=False, repr=False, compare=False)
    _unbound: Self | None = field(default=None, init=False, repr=False, compare=False)
    _needs_objects = True

    def __post_init__(self) -> None:
        check_common_arguments(self)

    def bind(self, dataset: Dataset) -> Self:
        """A copy with the dataset's class ids and, unless given, its largest object count."""
        unbound, bound = self._unbound or self, copy.copy(self)
        check_dataset("dataset", dataset)
        if self._needs_objects:
            require_objects(contents_of(dataset), type(self).__name__)
        pipeline = unbound._build(dataset)
        checks.set_frozen_fields(bound, _runner=pipeline, _unbound=unbound)
        checks.set_frozen_fields(
            bound, _contents=contents_of(dataset) if pipeline.borrows(0) else None
        )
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


def _first_row(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {name: _first_row(branch) for name, branch in batch.items()}
    return batch[0]
