"""The steps shared by the recipes that put each image, with its boxes, on a fixed canvas."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.stopwatch import Stopwatch
from evenfeed.data.dataset import Dataset
from evenfeed.data.masks.patches import Patch
from evenfeed.data.sample import Sample
from evenfeed.images.decoding import Size
from evenfeed.recipes.base import Buffers, Fields, Finish, Written
from evenfeed.recipes.binding import CLASS_IDS, Binding, bind_padding
from evenfeed.recipes.images import (
    PLACEMENT_FIELDS,
    ImageRecipe,
    check_dtype,
    check_size,
    image_field,
    write_placement,
)
from evenfeed.transforms.boxes import PlacedBoxes
from evenfeed.transforms.geometry import Pair, Placement, place
from evenfeed.transforms.masks import resize_masks_into
from evenfeed.transforms.resize import resize_into

MAX_CROP_SIZE = 2**12
_PATCHES_AT_ONCE = 16
_MAX_INSTANCES = 2**24
_COSTLY_PADDING_BYTES = 2**23


class Layout(NamedTuple):
    """Where an image lands, and the objects that are still seen there."""

    sample: Sample
    placement: Placement
    boxes: NDArray[np.float32]
    rows: NDArray[np.int64]
    """Each box's number in the sample."""
    crowds: NDArray[np.float32]
    labels: NDArray[np.int64]
    classes: NDArray[np.int64]
    """The labels as the recipe numbers them."""


@dataclass(frozen=True)
class CanvasRecipe(ImageRecipe):
    """The arguments here are documented on the public recipes."""

    size: int | Pair = 640
    _: KW_ONLY
    class_ids: str = "dense"
    max_instances: int | None = None
    skip_crowds: bool = True
    dtype: str = "float32"
    channels_first: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_instances is not None:
            limit = checks.integer("max_instances", self.max_instances, 1, _MAX_INSTANCES)
            checks.set_frozen_fields(self, max_instances=limit)
        checks.set_frozen_fields(
            self,
            size=check_size(self.size),
            class_ids=checks.choice("class_ids", self.class_ids, CLASS_IDS),
            skip_crowds=checks.flag("skip_crowds", self.skip_crowds),
            dtype=check_dtype(self.dtype),
            channels_first=checks.flag("channels_first", self.channels_first),
        )

    def bind(self, dataset: Dataset) -> Self:
        """A copy with the dataset's class ids and, unless given, its largest object count."""
        bound = super().bind(dataset)
        checks.set_frozen_fields(bound, max_instances=bound._bound.instances)
        return bound

    @abstractmethod
    def _padded_objects(self, is_crowd: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which of these objects can appear in outputs that are padded to `max_instances`."""

    @abstractmethod
    def _object_fields(self) -> Fields:
        """The outputs that are padded to `max_instances`, with the shapes of one object."""

    @abstractmethod
    def _place_boxes(self, sample: Sample, placement: Placement) -> PlacedBoxes: ...

    @abstractmethod
    def _write_objects(self, buffers: Buffers, row: int, layout: Layout, key: int) -> Written:
        """Write all but the image and its placement."""

    @property
    def _output(self) -> Pair:
        assert isinstance(self.size, tuple)
        return self.size

    @property
    def _canvas(self) -> Pair:
        return self._output

    def _binding_for(self, dataset: Dataset) -> Binding:
        asked = self._binding.asked_instances if self._binding else self.max_instances
        padded = self._padded_objects(dataset.objects.is_crowd)
        pastes = math.ceil(self._active.copy_paste)
        return bind_padding(dataset, self.class_ids, asked, padded, pastes)

    def _scale_for(self, size: Size) -> float:
        return min(self._output[0] / size[0], self._output[1] / size[1]) * self._active.scale[1]

    def _fields(self) -> Fields:
        fields = {
            "image": image_field(self._canvas, self.dtype, self.channels_first),
            **PLACEMENT_FIELDS,
        }
        for name, (shape, dtype) in self._object_fields().items():
            fields[name] = ((self._bound.instances, *shape), dtype)
        return fields

    def _padding_warning(self, batch_size: int) -> str | None:
        binding, fields = self._bound, self._object_fields().values()
        per_object = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in fields)
        cost = per_object * binding.instances * batch_size
        is_outlier = binding.instances > 10 * binding.usual_instances
        if binding.asked_instances or not is_outlier or cost < _COSTLY_PADDING_BYTES:
            return None
        return (
            f"One item has {binding.instances:,} objects while 99% have at most "
            f"{binding.usual_instances:,}, and padding to it takes {cost:,} bytes per batch. "
            "Set max_instances to pad less."
        )

    def _begin(self, buffers: Buffers, row: int, sample: Sample, key: int) -> Finish:
        size = None if self._changes_objects else sample._contents.annotated_size(sample._item)
        layout = self._lay_out(buffers, row, sample, key, size) if size else None
        return partial(self._write, buffers, row, sample, key, layout=layout)

    def _write(
        self,
        buffers: Buffers,
        row: int,
        sample: Sample,
        key: int,
        watch: Stopwatch,
        layout: Layout | None = None,
    ) -> Written:
        sample, (pixels, size, factor) = self._read(sample, key, watch)
        layout = layout or self._lay_out(buffers, row, sample, key, size)
        image, pixels = buffers["image"][row], self._recolored(pixels, key, watch)
        resize_into(
            image, pixels, layout.placement, channels_first=self.channels_first, factor=factor
        )
        watch.lap("resize")
        written = self._write_objects(buffers, row, layout, key)
        watch.lap("targets")
        return written

    def _lay_out(self, buffers: Buffers, row: int, sample: Sample, key: int, size: Size) -> Layout:
        """Also writes the placement."""
        placement = place(size, self._output, self._active._draw(key))
        write_placement(buffers, row, sample, placement)
        boxes, rows, crowds = self._place_boxes(sample, placement)
        labels = sample.labels[rows]
        classes = self._bound.class_of_label[labels]
        return Layout(sample, placement, boxes, rows, crowds, labels, classes)


def write_padded(target: NDArray[Any], values: NDArray[Any], padding: int = -1) -> int:
    """Fill `target` with as many `values` as fit, then padding. Returns how many fit."""
    count = min(len(values), len(target))
    target[:count] = values[:count]
    target[count:] = padding
    return count


def write_masks(
    masks: NDArray[np.uint8], sample: Sample, rows: NDArray[np.int64], placement: Placement
) -> NDArray[np.bool_]:
    """Overwrite `masks` with those of `rows`, then zeros. Returns which slots have a mask."""
    has_mask = np.zeros(len(masks), bool)
    for slots, patches in patches_of(sample, rows[: len(masks)]):
        resize_masks_into(masks[slots], patches, placement)
        has_mask[slots] = [patch is not None for patch in patches]
    masks[len(rows) :] = 0
    return has_mask


def patches_of(
    sample: Sample, rows: NDArray[np.int64]
) -> Iterator[tuple[slice, list[Patch | None]]]:
    """The masks of these objects, a few at a time so that hundreds of large ones take no room."""
    for start in range(0, len(rows), _PATCHES_AT_ONCE):
        numbers = rows[start : start + _PATCHES_AT_ONCE].tolist()
        patches = {number: sample._patch(number) for number in dict.fromkeys(numbers)}
        yield slice(start, start + len(numbers)), [patches[number] for number in numbers]
