"""An Ultralytics training set as Labels and as a Dataset.

Both come from the host's own lists, so the run's `classes`, `single_cls` and `fraction` hold.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ultralytics.utils.patches import imread

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.core.packed import offsets_from
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.keypoints import Skeleton, clear_hidden, no_keypoints
from evenfeed.data.label_maps.coding import VOID, Coding
from evenfeed.data.label_maps.store import LabelMaps, PixelCounts
from evenfeed.data.masks.store import MaskKind, Masks
from evenfeed.data.objects import ObjectTable
from evenfeed.images.bands import Conversion
from evenfeed.images.stored import DecodeRule, Stored
from evenfeed.images.stores import ImageFiles, ImageStore
from evenfeed.labels.labels import Labels
from evenfeed.report.subject import Subject
from evenfeed.sampling.ranks import cores_per_rank

IGNORE = 255
_PLAIN_DATASETS = (
    "YOLODataset",
    "RTDETRDataset",
    "ClassificationDataset",
    "SemanticDataset",
    "PolygonSemanticDataset",
)


@dataclass(eq=False)
class TrainingSet:
    host: Any
    dataset: Any
    world_size: int

    @property
    def kind(self) -> str:
        return type(self.dataset).__name__

    @cached_property
    def labels(self) -> Labels:
        """With the data's class numbers as their classes."""
        task = self.host.args.task
        if task == "classify":
            return Labels([sample[1] for sample in self.dataset.samples])
        if task == "semantic":
            return Labels(self._pixel_counts, classes=range(self._pixel_counts.shape[1]))
        if not (labels := Labels(self.dataset)).instance_counts.any():
            raise ArgumentError(
                f"The training set of this {task!r} run has no object of any class, so there is "
                "nothing to balance. Use the strategy 'shuffle'."
            )
        return labels

    def subject(self) -> Subject:
        """What `inspect` would judge. Polygons that stand for a map are judged by their pixels."""
        if self.kind not in _PLAIN_DATASETS or self.kind == "PolygonSemanticDataset":
            return Subject("", self.labels, None, "")
        return Subject("", Labels(self.data), self.data, "", epochs=self.host.args.epochs)

    @cached_property
    def data(self) -> Dataset:
        """For polygons that stand for a map, the background is not among the classes."""
        if self.kind not in _PLAIN_DATASETS:
            raise ArgumentError(
                f"The feed reads only the labels of {self.kind}, so the batches would lack "
                "whatever else it gives them."
            )
        if self.kind == "ClassificationDataset":
            files, labels = ([sample[n] for sample in self.dataset.samples] for n in (0, 1))
            names = map(str, range(self.host.data["nc"]))
            data = Dataset.from_arrays(files, labels=labels, classes=names, exif="apply")
            return Dataset(replace(contents_of(data), format="folder"))
        config, records, skeleton, maps = self.host.data, self.dataset.labels, None, None
        if self.host.args.task == "pose":
            skeleton = Skeleton.of(config["kpt_shape"][0], order=config.get("flip_idx"))
        objects, count = _objects(records, skeleton), len(config["names"])
        if self.kind == "SemanticDataset":
            maps, count = self._label_maps(), self._pixel_counts.shape[1]
        elif self.kind == "PolygonSemanticDataset":
            count = max(count - 1, 1)
        numbers = np.arange(max(count, objects.labels.max(initial=0) + 1))
        contents = Contents(
            str(self.host.args.data),
            np.arange(len(records)),
            self._images(),
            np.array([record["shape"] for record in records], np.int64),
            tuple(str(config["names"].get(number, number)) for number in numbers.tolist()),
            numbers,
            objects,
            format="yolo",
            skeleton=skeleton,
            label_maps=maps,
        )
        return Dataset(contents)

    def map_classes(self) -> NDArray[np.int64]:
        """[256], the host's class for each value in the label maps of `data`."""
        classes = np.arange(IGNORE + 1)
        if self.kind == "PolygonSemanticDataset" and self.host.data["nc"] == 1:
            classes[:2] = 1, 0  # Its background comes first.
        kept = getattr(self.dataset, "include_class", None)
        return classes if kept is None else np.where(np.isin(classes, kept), classes, IGNORE)

    def _images(self) -> ImageStore:
        """The host reads other channel counts, so their greys and order are its validation's."""
        files = [checks.location("im_file", record["im_file"]) for record in self.dataset.labels]
        if (channels := self.host.data.get("channels", 3)) == 3:
            return ImageFiles.of("/", files, DecodeRule(applies_exif=True))

        def read(item: int) -> Any:
            image = imread(files[item], flags=self.dataset.cv2_flag)
            if image is None or image.shape[2] != channels:
                raise DataError(f"{files[item]} is no image with the data's channels: {channels}.")
            return image

        return _ReadByHost(files, read, DecodeRule(conversion=Conversion(tuple(range(channels)))))

    def _read_map(self, item: int) -> Any:
        """The host reads it, so that its `label_mapping` holds, and its polygons are drawn."""
        return self.dataset.load_mask(item, tuple(self.dataset.labels[item]["shape"]))

    @cached_property
    def _pixel_counts(self) -> NDArray[np.int64]:
        """[items, classes]. Data with one class has a background too."""
        classes, threads = max(self.host.data["nc"], 2), cores_per_rank(self.world_size)

        def count(item: int) -> NDArray[np.int64]:
            return np.bincount(self._read_map(item).ravel(), minlength=classes)[:classes]

        items = range(len(self.dataset))
        counts = np.array([*storage.each(count, items, is_remote=False, local_threads=threads)])
        return counts * (self.map_classes()[:classes] != IGNORE)

    def _label_maps(self) -> LabelMaps:
        counts, values = self._pixel_counts, np.arange(IGNORE + 1)
        files = [record["mask_file"] for record in self.dataset.labels]
        classes = np.where(values < counts.shape[1], values, VOID).astype(np.int16)
        items, labels = np.array(counts.nonzero())
        return LabelMaps(
            _ReadByHost(files, self._read_map, DecodeRule()),
            (Coding(values, classes, is_by_colour=False),),
            np.zeros(len(files), np.int64),
            PixelCounts(offsets_from((counts > 0).sum(axis=1)), labels, counts[items, labels]),
        )


@dataclass(frozen=True, eq=False)
class _ReadByHost(ImageStore):
    """It gives no paths, since whatever is kept under a file's path assumes our own decoding."""

    files: list[str]
    read: Callable[[int], NDArray[np.uint8]]
    rule: DecodeRule
    is_remote = False

    def __len__(self) -> int:
        return len(self.files)

    def fetch(self, item: int) -> Stored:
        return Stored(self.read(item), self.files[item], self.rule)

    def name(self, item: int) -> str:
        return self.files[item]


def _objects(records: list[dict[str, Any]], skeleton: Skeleton | None) -> ObjectTable:
    """The host's boxes are centres and sizes, as fractions."""
    labels = np.concatenate([record["cls"].reshape(-1) for record in records]).astype(np.int64)
    boxes = np.concatenate([record["bboxes"].reshape(-1, 4) for record in records], dtype=float)
    centres, sides = np.hsplit(boxes, 2)
    polygons = [
        np.asarray(polygon, np.float64).tobytes()
        for record in records
        for polygon in (record["segments"] or [()] * len(record["cls"]))
    ]
    keypoints = no_keypoints(len(labels))
    if skeleton:
        own = [record["keypoints"] for record in records if len(record["cls"])]
        keypoints = clear_hidden(np.concatenate([no_keypoints(0, len(skeleton.names)), *own]))
    return ObjectTable(
        offsets=offsets_from([len(record["cls"]) for record in records]),
        labels=labels,
        boxes=np.hstack([centres - sides / 2, centres + sides / 2]),
        area=sides.prod(axis=1),
        is_crowd=np.zeros(len(labels), bool),
        difficult=np.zeros(len(labels), bool),
        fractional=np.ones(len(labels), bool),
        masks=Masks.of(polygons, MaskKind.FRACTIONS),
        keypoints=keypoints,
    )
