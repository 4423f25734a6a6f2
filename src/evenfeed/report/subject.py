"""The data that a command works on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.problems import by_kind
from evenfeed.formats.gathering import WHOLE_IMAGE
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.report import USUAL_EPOCHS

EVEN_ENOUGH = 3
_TABLES = ("huggingface", "csv", "webdataset")


@dataclass(frozen=True)
class Subject:
    """Annotated images, or labels alone."""

    name: str
    """The path as the user gave it, with the split."""
    labels: Labels
    dataset: Dataset | None
    code: str
    """The Python expression that loads it."""
    yolo_config: str | None = None
    """The YAML from which Ultralytics would train on these very images and labels."""
    used_elsewhere: frozenset[str] = frozenset()
    """The classes that the dataset's other splits have objects of."""
    lengths: NDArray[np.float64] | None = None
    """Those that lie beside the labels. Shares are then of the total length."""
    lengths_code: str = ""
    labels_path: str = ""
    """The file or folder of labels alone."""
    epochs: int = USUAL_EPOCHS
    """The length of the training that the advice is for."""

    def in_tiles(self, size: int | None) -> "Subject":
        """Its tiles of this size, if one is given."""
        if size is None:
            return self
        if self.dataset is None:
            raise ArgumentError(f"{self.name} has only labels. Leave --tile out.")
        data, code = self.dataset.tiles(size), f"{self.code}.tiles({size})"
        return replace(self, labels=Labels(data), dataset=data, code=code, yolo_config=None)

    @property
    def format(self) -> str:
        return "labels" if self.dataset is None else contents_of(self.dataset).format or "arrays"

    @property
    def variable(self) -> str:
        """Its name in the code that is printed."""
        return "labels" if self.dataset is None else "data"

    @property
    def noun(self) -> str:
        if self.dataset is None:
            return "item"
        return "image" if self.dataset.windows is None else "tile"

    @property
    def batch_size(self) -> int:
        """That of every forecast, and of the code that is printed."""
        return 64 if self.dataset is None else 16

    @property
    def has_boxes(self) -> bool:
        """It is false where each object only stands for a label of its whole image."""
        if self.dataset is None or self.format == "folder" or self.has_label_maps:
            return False
        table = contents_of(self.dataset).objects
        if self.format in _TABLES and (table.boxes == WHOLE_IMAGE).all():
            return False
        return "image_labels" not in by_kind(self.dataset.problems)

    @property
    def has_label_maps(self) -> bool:
        return self.dataset is not None and contents_of(self.dataset).label_maps is not None

    @property
    def has_keypoints(self) -> bool:
        """Whether it has some that a recipe can output."""
        skeleton = None if self.dataset is None else contents_of(self.dataset).skeleton
        return bool(skeleton and not skeleton.fault)

    @property
    def is_oriented(self) -> bool:
        """Whether its masks are all polygons of four points."""
        if self.dataset is None or not self.has_masks:
            return False
        masks = contents_of(self.dataset).objects.masks
        return bool((masks.four_cornered() == masks.is_present).all())

    @property
    def yolo_task(self) -> str:
        if self.has_keypoints or not self.has_all_masks:
            return "pose" if self.has_keypoints else "detect"
        return "obb" if self.is_oriented else "segment"

    @property
    def unit(self) -> str:
        """What its labels count."""
        return "pixel" if self.has_label_maps else "object" if self.has_boxes else "label"

    @property
    def has_masks(self) -> bool:
        return self.dataset is not None and contents_of(self.dataset).objects.masks.has_any

    @property
    def has_all_masks(self) -> bool:
        """Whether it has masks, and only crowds lack one."""
        if self.dataset is None or not self.has_masks:
            return False
        table = contents_of(self.dataset).objects
        return bool((table.masks.is_present | table.is_crowd).all())

    @property
    def is_multi_label(self) -> bool:
        """Whether an item can bring several objects with it."""
        return bool(self.labels.instance_counts.sum() > len(self.labels) - self.background)

    @property
    def is_for_classifier(self) -> bool:
        """Labels with lengths are rather languages or speakers, which the model may not predict."""
        return self.unit == "label" and not self.is_multi_label and self.lengths is None

    @cached_property
    def is_lopsided(self) -> bool:
        amounts, table = self.labels.instance_counts, count_table_of(self.labels)
        if self.lengths is not None:
            amounts = np.bincount(table.labels, self.lengths[table.cell_items()])
        used = amounts[amounts > 0]
        return len(used) > 1 and bool(used.max() >= EVEN_ENOUGH * used.min())

    @property
    def background(self) -> int:
        """The items without a class."""
        return int(np.count_nonzero(count_table_of(self.labels).classes_per_item() == 0))

    @cached_property
    def ranking(self) -> list[int]:
        """The labels in use, commonest first."""
        counts = self.labels.instance_counts
        return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()

    @property
    def unused(self) -> list[str | int]:
        counts = self.labels.instance_counts.tolist()
        return [name for name, count in zip(self.labels.classes, counts, strict=True) if not count]
