"""What every built-in recipe does: binding to a dataset, and reading an augmented image."""

import copy
import dataclasses
import numbers
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.stopwatch import Stopwatch
from evenfeed.data.dataset import Dataset, check_dataset
from evenfeed.data.masks.segmentations import rasterise
from evenfeed.data.sample import Sample, require_masks
from evenfeed.images.decoding import Depth, Picture, Size
from evenfeed.recipes.base import MODES, Buffers, Fields, Recipe
from evenfeed.recipes.binding import Binding
from evenfeed.transforms.augment import Augment
from evenfeed.transforms.color import recolor
from evenfeed.transforms.copy_paste import Donors
from evenfeed.transforms.geometry import Pair, Placement, reduction_for
from evenfeed.transforms.resize import DTYPES, pixel_dtype

PLACEMENT_FIELDS: Fields = {
    "image_info": ((4, 2), np.float32),
    "flipped": ((), np.bool_),
    "source_id": ((), np.int64),
}
_NO_AUGMENT = Augment(flip=0, scale=(1, 1))


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    """The arguments here are documented on the public recipes."""

    mode: str = "train"
    augment: Augment | None = field(default_factory=Augment)
    _binding: Binding | None = field(default=None, init=False, repr=False, compare=False)
    _donors: Donors | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        checks.choice("mode", self.mode, MODES)
        if self.augment is not None:
            checks.instance("augment", self.augment, Augment, "an ef.Augment(...) or None")

    def bind(self, dataset: Dataset) -> Self:
        """A copy with the dataset's class ids, and all else that depends on the dataset."""
        contents, pastes = check_dataset("dataset", dataset)._contents, self._active.copy_paste
        if self._uses_masks and self._active.transform is None:  # which may supply them
            require_masks(contents, f"{type(self).__name__}'s masks")
        bound, donors = copy.copy(self), Donors(contents, pastes) if pastes else None
        checks.set_frozen_fields(bound, _binding=self._binding_for(dataset), _donors=donors)
        return bound

    @abstractmethod
    def _binding_for(self, dataset: Dataset) -> Binding: ...

    @abstractmethod
    def _scale_for(self, size: Size) -> float:
        """The most that an image of this size is enlarged by, whatever the draw."""

    @property
    def _uses_masks(self) -> bool:
        return False

    @property
    def _may_reduce(self) -> bool:
        return True

    @property
    def _active(self) -> Augment:
        """The augmentation that this mode applies."""
        return self.augment if self.augment and self.mode == "train" else _NO_AUGMENT

    @property
    def _is_bound(self) -> bool:
        return self._binding is not None

    @property
    def _bound(self) -> Binding:
        assert self._binding is not None
        return self._binding

    def _labels_of(self, classes: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._bound.labels_of(classes)

    def _compile(self) -> None:
        speck = Dataset.from_arrays(
            [np.zeros((4, 4, 3), np.uint8)], labels=[0], masks=[np.ones((1, 4, 4))]
        )
        dataclasses.replace(self, augment=Augment(0, (1, 1), self._active.color))(speck[0])
        if self._uses_masks or self._donors:
            for segmentation in b"[[0, 0, 0, 1, 1, 1]]", speck._contents.objects.masks[0]:
                rasterise(segmentation, (4, 4), "A speck")

    @property
    def _changes_objects(self) -> bool:
        return bool(self._active.transform or self._donors)

    def _read(
        self, sample: Sample, key: int, watch: Stopwatch, depth: Depth | None = None
    ) -> tuple[Sample, Picture]:
        """The sample after the steps that change its objects, and its pixels."""
        if self._changes_objects:
            sample = self._active._transformed(sample, key)
            if self._uses_masks and len(sample.labels) and not sample.has_mask.any():
                require_masks(sample._contents, f"{type(self).__name__}'s masks")
            sample = self._donors.paste_into(sample, key) if self._donors else sample
            watch.lap("augment")
        picture = sample._picture(self._reduction if self._may_reduce else None, depth)
        watch.lap("decode")
        return sample, picture

    def _reduction(self, size: Size) -> int:
        return reduction_for(self._scale_for(size))

    def _recolored(
        self, pixels: NDArray[np.uint8], key: int, watch: Stopwatch
    ) -> NDArray[np.uint8]:
        if self._active.color:
            pixels = recolor(pixels, self._active._color_factors(key))
            watch.lap("augment")
        return pixels


def image_field(size: Pair, dtype: str, channels_first: bool) -> tuple[tuple[int, ...], DTypeLike]:
    return (3, *size) if channels_first else (*size, 3), pixel_dtype(dtype)


def write_placement(buffers: Buffers, row: int, sample: Sample, placement: Placement) -> None:
    buffers["image_info"][row] = placement.image_info()
    buffers["flipped"][row] = placement.flip
    buffers["source_id"][row] = sample._source_id


def check_size(size: object, name: str = "size") -> Pair:
    is_square = isinstance(size, numbers.Number | str)
    sides = (size, size) if is_square else checks.pair(name, size, "(height, width)")
    height, width = (checks.integer(name, side, 1) for side in sides)
    if height * width > checks.MAX_PIXELS or max(height, width) > 2**16:
        raise ArgumentError(f"{name}={size} is over the limits of 2^28 pixels and 2^16 a side.")
    return height, width


def check_dtype(dtype: Any) -> str:
    """np.float16 and torch.bfloat16 mean what their names do."""
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    return checks.choice("dtype", name if name in DTYPES else dtype, DTYPES)
