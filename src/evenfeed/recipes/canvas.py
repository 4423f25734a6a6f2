"""The steps shared by the recipes that put each image, with its boxes, on a fixed canvas."""

import copy
import numbers
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.stopwatch import Stopwatch
from evenfeed.data.dataset import Dataset, check_dataset
from evenfeed.data.ids import as_int64
from evenfeed.data.sample import Sample
from evenfeed.recipes.base import MODES, Buffers, Fields, Recipe
from evenfeed.recipes.binding import CLASS_IDS, Binding, bind_to
from evenfeed.transforms.augment import Augment, Draw
from evenfeed.transforms.geometry import Pair, Placement, place
from evenfeed.transforms.resize import DTYPES, pixel_dtype, resize_into

_MAX_INSTANCES = 2**24
_COSTLY_PADDING_BYTES = 2**23


@dataclass(frozen=True)
class CanvasRecipe(Recipe):
    """The arguments here are documented on the public recipes."""

    size: int | Pair = 640
    _: KW_ONLY
    mode: str = "train"
    augment: Augment | None = field(default_factory=Augment)
    class_ids: str = "dense"
    max_instances: int | None = None
    skip_crowds: bool = True
    dtype: str = "float32"
    channels_first: bool = False
    _binding: Binding | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.augment is not None:
            checks.instance("augment", self.augment, Augment, "an ef.Augment(...) or None")
        if self.max_instances is not None:
            limit = checks.integer("max_instances", self.max_instances, 1, _MAX_INSTANCES)
            checks.settle(self, max_instances=limit)
        checks.settle(
            self,
            size=_check_size(self.size),
            mode=checks.choice("mode", self.mode, MODES),
            class_ids=checks.choice("class_ids", self.class_ids, CLASS_IDS),
            skip_crowds=checks.flag("skip_crowds", self.skip_crowds),
            dtype=checks.choice("dtype", _dtype_name(self.dtype), DTYPES),
            channels_first=checks.flag("channels_first", self.channels_first),
        )

    def bind(self, dataset: Dataset) -> Self:
        """A copy with the dataset's class ids and, unless given, its largest object count."""
        is_crowd = check_dataset("dataset", dataset).objects.is_crowd
        asked = self._binding.asked_instances if self._binding else self.max_instances
        binding = bind_to(dataset, self.class_ids, asked, self._padded_objects(is_crowd))
        bound = copy.copy(self)
        checks.settle(bound, _binding=binding, max_instances=binding.instances)
        return bound

    @abstractmethod
    def _padded_objects(self, is_crowd: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which of these objects can appear in outputs that are padded to `max_instances`."""

    @abstractmethod
    def _object_fields(self) -> Fields:
        """The outputs that are padded to `max_instances`, with the shapes of one object."""

    @property
    def _is_bound(self) -> bool:
        return self._binding is not None

    @property
    def _bound(self) -> Binding:
        assert self._binding is not None
        return self._binding

    @property
    def _output(self) -> Pair:
        assert isinstance(self.size, tuple)
        return self.size

    @property
    def _canvas(self) -> Pair:
        return self._output

    def _labels_of(self, classes: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._bound.labels_of(classes)

    def _fields(self) -> Fields:
        fields: Fields = {
            "image": (
                (3, *self._canvas) if self.channels_first else (*self._canvas, 3),
                pixel_dtype(self.dtype),
            ),
            "image_info": ((4, 2), np.float32),
            "flipped": ((), np.bool_),
            "source_id": ((), np.int64),
        }
        for name, (shape, dtype) in self._object_fields().items():
            fields[name] = ((self._bound.instances, *shape), dtype)
        return fields

    def _padding_warning(self, batch_size: int) -> str | None:
        binding, fields = self._bound, self._object_fields().values()
        per_object = sum(np.empty(shape, dtype).nbytes for shape, dtype in fields)
        cost = per_object * binding.instances * batch_size
        is_outlier = binding.instances > 10 * binding.usual_instances
        if binding.asked_instances or not is_outlier or cost < _COSTLY_PADDING_BYTES:
            return None
        return (
            f"One item has {binding.instances:,} objects while 99% have at most "
            f"{binding.usual_instances:,}, and padding to it takes {cost:,} bytes per batch. "
            "Set max_instances to pad less."
        )

    def _write_image(
        self, buffers: Buffers, row: int, sample: Sample, key: int, watch: Stopwatch
    ) -> Placement:
        image = sample.image
        watch.lap("decode")
        draw = self.augment._draw(key) if self.augment and self.mode == "train" else Draw()
        placement = place((image.shape[0], image.shape[1]), self._output, draw)
        resize_into(buffers["image"][row], image, placement, channels_first=self.channels_first)
        source_id = as_int64(sample.id)
        buffers["image_info"][row] = placement.image_info()
        buffers["flipped"][row] = placement.flip
        buffers["source_id"][row] = -1 if source_id is None else source_id
        watch.lap("resize")
        return placement


def write_padded(target: NDArray[Any], values: NDArray[Any], padding: int = -1) -> int:
    """Fill `target` with as many `values` as fit, then padding. Returns how many fit."""
    count = min(len(values), len(target))
    target[:count] = values[:count]
    target[count:] = padding
    return count


def _check_size(size: object) -> Pair:
    is_square = isinstance(size, numbers.Number | str)
    sides = (size, size) if is_square else checks.pair("size", size, "(height, width)")
    height, width = (checks.integer("size", side, 1) for side in sides)
    if height * width > checks.MAX_PIXELS or max(height, width) > 2**16:
        raise ArgumentError(f"size={size} is over the limits of 2^28 pixels and 2^16 a side.")
    return height, width


def _dtype_name(dtype: object) -> object:
    """np.float16 and torch.bfloat16 mean what their names do."""
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    return name if name in DTYPES else dtype
