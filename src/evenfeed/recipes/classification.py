"""Images and their classes, cropped as pretrained classifiers expect."""

import math
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError
from evenfeed.core.stopwatch import Stopwatch
from evenfeed.data.dataset import Dataset
from evenfeed.data.sample import Sample
from evenfeed.images.decoding import Size
from evenfeed.labels.labels import Labels
from evenfeed.recipes.base import Buffers, Fields, Written
from evenfeed.recipes.binding import Binding, bind_classes
from evenfeed.recipes.images import ImageRecipe, check_dtype, check_size, image_field
from evenfeed.transforms.antialias import Window, resize_window, rows_read
from evenfeed.transforms.geometry import Pair, Placement
from evenfeed.transforms.resize import resize_into

_CENTRE_SHARE = 224 / 256
_USUAL_AREAS = (0.08, 1.0)
_WIDEST_RATIO = 4 / 3
_TRIES = 10


@dataclass(frozen=True)
class Classification(ImageRecipe):
    """A row has `image`, `flipped` and `label`. Resizing is antialiased.

    `label` is an int64 dense class, or -1 for an item without any. If any item of the dataset has
    several classes, it is float32 multi-hot [classes] instead. Crowds do not count.

    Training takes a random crop of 8% to 100% of the area, with an aspect ratio from 3:4 to 4:3. An
    `Augment` whose `scale` ends at 1 or below sets that range of areas instead. Otherwise, and with
    the scale (1, 1), the image is resized to cover 8/7 of `size`, and its centre is taken.

    Args:
        size: The output's side, or its (height, width).
        mode: "train", "eval" or "predict". Only "train" augments.
        augment: The augmentation, or None for none. It may not paste objects.
        dtype: "float32", "bfloat16" or "float16", normalised by ImageNet's mean and deviation;
            or "uint8", not normalised.
        channels_first: Give images as [3, height, width].
    """

    size: int | Pair = 224
    _: KW_ONLY
    dtype: str = "float32"
    channels_first: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augment and self.augment.copy_paste:
            raise ArgumentError(
                "copy_paste adds objects, which would change an image's class. Use 0."
            )
        checks.set_frozen_fields(
            self,
            size=check_size(self.size),
            dtype=check_dtype(self.dtype),
            channels_first=checks.flag("channels_first", self.channels_first),
        )

    @property
    def _output(self) -> Pair:
        assert isinstance(self.size, tuple)
        return self.size

    @property
    def _areas(self) -> tuple[float, float] | None:
        """The least and greatest share of the image in a random crop; None for the centre crop."""
        scale = self._active.scale
        return None if scale == (1, 1) else scale if scale[1] <= 1 else _USUAL_AREAS

    def _binding_for(self, dataset: Dataset) -> Binding:
        most = int(Labels(dataset)._classes_per_item.max(initial=1))
        return replace(bind_classes(dataset, "dense"), instances=most)

    def _scale_for(self, size: Size) -> float:
        """Doubled, so that a reduction leaves the antialiasing filter enough to work on."""
        if self._areas is None:
            return 2 * max(self._output[0] / size[0], self._output[1] / size[1]) / _CENTRE_SHARE
        least_side = math.sqrt(self._areas[0] * size[0] * size[1] / _WIDEST_RATIO)
        return 2 * max(self._output) / min(least_side, *size)

    def _fields(self) -> Fields:
        is_multi_hot, classes = self._bound.instances > 1, len(self._bound.class_of_label)
        return {
            "image": image_field(self._output, self.dtype, self.channels_first),
            "label": ((classes,), np.float32) if is_multi_hot else ((), np.int64),
            "flipped": ((), np.bool_),
        }

    def _write(
        self, buffers: Buffers, row: int, sample: Sample, key: int, watch: Stopwatch
    ) -> Written:
        output, areas, draw = self._output, self._areas, self._active._draw(key)

        def window(size: Size) -> Window:
            return _random_window(size, areas, key) if areas else _centre_window(size, output)

        sample, (pixels, size, factor) = self._read(
            sample, key, watch, lambda size: rows_read(window(size), output)
        )
        y0, x0, y1, x1 = window(size)
        pixels = resize_window(pixels, (y0 / factor, x0 / factor, y1 / factor, x1 / factor), output)
        watch.lap("resize")
        pixels = self._recolored(pixels, key, watch)
        placement = Placement(output, output, output, (0, 0), draw.flip)
        resize_into(buffers["image"][row], pixels, placement, channels_first=self.channels_first)
        buffers["flipped"][row] = draw.flip
        watch.lap("resize")

        labels = sorted(set(sample.labels[~sample.is_crowd].tolist()))
        if self._bound.instances > 1:
            buffers["label"][row] = 0
            buffers["label"][row, labels] = 1
        elif len(labels) > 1:
            raise ArgumentError(
                f"{sample._name} now has the classes {labels}, but the dataset has one per item. "
                "Bind the recipe to a multi-label dataset, or have the transform keep one."
            )
        else:
            buffers["label"][row] = labels[0] if labels else -1
        return Written(np.array(labels, np.int64))


def _centre_window(size: Size, output: Pair) -> Window:
    """With the rounding of torchvision's Resize and CenterCrop."""
    (height, width), (tall, wide) = size, (round(side / _CENTRE_SHARE) for side in output)
    if tall * width >= wide * height:
        wide = tall * width // height
    else:
        tall = wide * height // width
    top, left = round((tall - output[0]) / 2), round((wide - output[1]) / 2)
    down, across = height / tall, width / wide
    return top * down, left * across, (top + output[0]) * down, (left + output[1]) * across


def _random_window(size: Size, areas: tuple[float, float], item_key: int) -> Window:
    """If no draw fits, the largest central window with an allowed aspect ratio."""
    key, (height, width) = keys.derive(item_key, keys.Purpose.CROP), size
    for first in range(2, 2 + 2 * _TRIES, 2):
        area = height * width * (areas[0] + keys.uniform(key, first) * (areas[1] - areas[0]))
        ratio = _WIDEST_RATIO ** (2 * keys.uniform(key, first + 1) - 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top = int(keys.uniform(key, 0) * (height - rows + 1))
            left = int(keys.uniform(key, 1) * (width - columns + 1))
            return top, left, top + rows, left + columns
    tall, wide = min(height, width * _WIDEST_RATIO), min(width, height * _WIDEST_RATIO)
    return (height - tall) / 2, (width - wide) / 2, (height + tall) / 2, (width + wide) / 2
