"""The steps shared by the recipes in which each image keeps its own shape."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset
from evenfeed.data.sample import Sample
from evenfeed.images.decoding import Size
from evenfeed.recipes.base import Buffers
from evenfeed.recipes.binding import Binding, bind_classes
from evenfeed.recipes.canvas import write_masks
from evenfeed.recipes.images import ImageRecipe, check_size
from evenfeed.transforms.boxes import place_boxes
from evenfeed.transforms.geometry import Pair, Placement

# A sliver can lose its size when a model rescales it in float32, and torchvision then raises.
_LEAST_SIDE = 0.01


@dataclass(frozen=True)
class FreeSizeRecipe(ImageRecipe):
    """The arguments here are documented on the public recipes."""

    min_size: int = 800
    max_size: int = 1333
    masks: bool = False

    _CLASS_IDS: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        least, most = (
            checks.integer(name, getattr(self, name), 1) for name in ("min_size", "max_size")
        )
        if most < least:
            raise ArgumentError(f"max_size must be at least min_size, {least}, got {most}.")
        check_size((least, most), "(min_size, max_size)")
        checks.set_frozen_fields(
            self, min_size=least, max_size=most, masks=checks.flag("masks", self.masks)
        )

    @abstractmethod
    def _sides_for(self, short: int, long: int) -> Pair:
        """The shorter and the longer side of the output, for an image with these."""

    @property
    def _uses_masks(self) -> bool:
        return self.masks

    def _binding_for(self, dataset: Dataset) -> Binding:
        return bind_classes(dataset, self._CLASS_IDS)

    def _output_for(self, size: Size) -> Pair:
        short, long = (max(side, 1) for side in self._sides_for(min(size), max(size)))
        return (short, long) if size[0] <= size[1] else (long, short)

    def _scale_for(self, size: Size) -> float:
        height, width = self._output_for(size)
        return max(height / size[0], width / size[1]) * self._active.scale[1]

    def _objects(
        self, buffers: Buffers, row: int, sample: Sample, placement: Placement, canvas: Pair
    ) -> tuple[NDArray[np.float32], NDArray[np.int64], dict[str, Any]]:
        """Boxes as (x0, y0, x1, y1) in output pixels, dense labels, and the outputs for masks."""
        boxes, rows, _ = place_boxes(sample.boxes, sample.is_crowd, placement, compat=False)
        is_kept = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= _LEAST_SIDE
        boxes, rows, extras = boxes[is_kept], rows[is_kept], {}
        if self.masks:
            extras["masks"] = buffers.empty(f"masks {row}", (len(rows), *canvas), np.uint8)
            extras["has_mask"] = write_masks(extras["masks"], sample, rows, placement)
        return np.ascontiguousarray(boxes[:, [1, 0, 3, 2]]), sample.labels[rows], extras
