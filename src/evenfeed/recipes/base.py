"""What all recipes have: binding to a dataset, and making one item's outputs."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentTypeError
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, check_dataset, contents_of
from evenfeed.data.sample import Sample, source_of
from evenfeed.data.source import require_objects
from evenfeed.ops.aim import Aim
from evenfeed.ops.augment import Augment
from evenfeed.ops.copy_paste import CopyPaste
from evenfeed.ops.lists import Augments
from evenfeed.plan.augmentation import Augmentation
from evenfeed.recipes.arguments import Default, check_common_arguments
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.image_format import ImageFormat
from evenfeed.render.pixels import MEAN, STD, Color
from evenfeed.targets.user_targets import RowFunction, UserTargets

PHOTO_MEAN, PHOTO_STD = Default(MEAN), Default(STD)


class Recipe(ABC):
    """Turns one item into what a model needs. Immutable and picklable."""

    mode: str
    _pipeline: Pipeline | None
    _contents: Contents | None = None
    """The bound dataset, if the recipe borrows from it."""

    @abstractmethod
    def bind(self, dataset: Dataset) -> Self:
        """A copy with all that depends on the dataset filled in. The Loader calls this."""

    def __call__(self, sample: Sample, seed: int = 0) -> dict[str, Any]:
        """One item's outputs, without a batch axis. Equal seeds give equal augmentation.

        It counts as epoch 0, and any partners and pastes come from the bound dataset.
        """
        from evenfeed.loading.job import single_row

        source = source_of(
            checks.instance("sample", sample, Sample, "a Sample, such as dataset[0]")
        )
        bound = self if self._pipeline else self.bind(Dataset(source.contents))
        aims = any(isinstance(op, Aim) for op in pipeline_of(bound).augmentation.ops)
        if aims and source.contents.label_maps:
            # Aim knows only the maps of the bound dataset, and the sample may be another's.
            source = copy.copy(source)
            source.own_map = source.label_map()
        return single_row(bound, source, bound._contents or source.contents, checks.seed(seed))


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    """A subclass is a dataclass of arguments, with `_build` as its one hook.

    Arguments that several recipes have are checked here, by their names.
    """

    mode: str = "train"
    augment: Augments = field(default_factory=Augment)
    targets: RowFunction | None = field(default=None, repr=False)
    _pipeline: Pipeline | None = field(default=None, init=False, repr=False, compare=False)
    _contents: Contents | None = field(default=None, init=False, repr=False, compare=False)
    _unbound: Self | None = field(default=None, init=False, repr=False, compare=False)
    _needs_objects = True

    def __post_init__(self) -> None:
        check_common_arguments(self)

    def bind(self, dataset: Dataset) -> Self:
        """A copy with the dataset's class ids, bands and, unless given, largest object count."""
        unbound, bound = self._unbound or self, copy.copy(self)
        contents = contents_of(check_dataset("dataset", dataset))
        if self._needs_objects:
            require_objects(contents, type(self).__name__)
        pipeline = unbound._build(dataset)
        if self.targets is not None:
            own = UserTargets(self.targets, type(self).__name__, pipeline.targets)
            pipeline = replace(pipeline, targets=[*pipeline.targets, own])
        # What "auto" has measured stays with the recipe, also if that is bound to another split.
        for name in "mean", "std":
            if getattr(unbound, name, None) == "auto":
                unbound = replace(unbound, **{name: getattr(pipeline.image, name)})
            if hasattr(bound, name) and pipeline.image.dtype != "uint8":
                checks.set_frozen_fields(bound, **{name: getattr(pipeline.image, name)})
        pastes = any(isinstance(op, CopyPaste) for op in pipeline.augmentation.ops)
        borrowed = contents if pastes or pipeline.augmentation.borrows() else None
        checks.set_frozen_fields(bound, _pipeline=pipeline, _unbound=unbound, _contents=borrowed)
        if pipeline.padding:
            checks.set_frozen_fields(bound, max_instances=pipeline.padding.slots)
        return bound

    @abstractmethod
    def _build(self, dataset: Dataset) -> Pipeline:
        """The ops, the image format and the targets, for this dataset and this mode."""


@dataclass(frozen=True, kw_only=True)
class FormattedRecipe(ImageRecipe):
    """One whose images have any type and layout that the user asks for."""

    dtype: str = "float32"
    channels_first: bool = False
    mean: float | Color | str = PHOTO_MEAN
    std: float | Color | str = PHOTO_STD
    fill: float | Color | None = None


@dataclass(frozen=True, kw_only=True)
class PaddedRecipe(FormattedRecipe):
    """One whose objects are padded to a fixed number."""

    class_ids: str = "dense"
    max_instances: int | None = None
    skip_crowds: bool = True
    fit: str = "corner"


def pipeline_of(recipe: Recipe) -> Pipeline:
    """That of a bound recipe, for evenfeed's other packages."""
    assert recipe._pipeline is not None
    return recipe._pipeline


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
