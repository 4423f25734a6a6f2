"""The Dataset: items, classes and annotations, whatever format they came in."""

import hashlib
import json
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, ItemIndexError
from evenfeed.data import selection
from evenfeed.data.contents import Contents
from evenfeed.data.in_memory import read_arrays
from evenfeed.data.objects import Objects, read_only
from evenfeed.data.problems import Problem, announce
from evenfeed.data.sample import Sample
from evenfeed.data.source import Source
from evenfeed.data.tiles import tiled
from evenfeed.display.markup import html_heading
from evenfeed.display.wording import counted
from evenfeed.images.bands import Conversion
from evenfeed.images.stores import DecodeRule


class Dataset:
    """Annotated images: immutable, picklable, and held in flat arrays.

    Make one with `load_dataset`, `Dataset.from_arrays`, `concat` or `demo_dataset`.

    Example:
        >>> data = ef.demo_dataset()
        >>> data[0].image.shape, data[0].boxes.shape
        ((256, 192, 3), (4, 4))
        >>> few = data.subset(range(10)).remap({"star": "spiky", "cross": "spiky", "moon": None})
        >>> few.classes
        ('circle', 'square', 'triangle', 'spiky', 'heart', 'flower')
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = checks.instance(
            "Dataset's argument", contents, Contents, "internal: call ef.load_dataset(path) instead"
        )

    @classmethod
    def from_arrays(
        cls,
        images: Any,
        *,
        labels: Iterable[Any] | None = None,
        boxes: Iterable[Any] | None = None,
        masks: Iterable[Any] | None = None,
        classes: Iterable[str] | None = None,
        keypoints: Iterable[Any] | None = None,
        flip_order: Iterable[int] | None = None,
        label_maps: Iterable[Any] | None = None,
        bands: Iterable[int] | str | None = None,
        value_range: Any = None,
        dtype: str = "uint8",
        exif: str | None = None,
        ids: Iterable[int | str] | None = None,
        sizes: Iterable[Any] | None = None,
        is_crowd: Iterable[Any] | None = None,
    ) -> Self:
        """A dataset from annotations in memory, and images in any sequence.

        Args:
            images: Per item, a path, the bytes of an image file, a PIL image, or uint8 [height,
                width, 3] RGB (or [height, width] grey). Arrays in a list are not copied, so leave
                them unchanged. Any other object with `len` and `[item]`, such as an HDF5 dataset,
                is asked for an item only when that is needed.
            labels: Per item, one class or a list with a class per object. A class is a name, or
                an index into `classes`.
            boxes: Per item, [objects, 4] of (x0, y0, x1, y1) in pixels. By default an object
                has the box around its mask or, without masks, the whole image.
            masks: Per item, None or a mask for each object: [height, width], nonzero inside; a
                polygon in pixels, as (x, y) pairs or x, y, x, y, ...; or a list of polygons.
            classes: The class names, in order. By default the names in `labels`, sorted, or
                "0", "1", ... up to the largest index.
            keypoints: Per item, [objects, K, 3] of (x, y, visibility) in pixels, or [objects, K, 2]
                if all are visible.
            flip_order: For each keypoint, the one that takes its place in a mirror.
            label_maps: In place of labels and objects: per item, [height, width] of indices into
                `classes`, with -1 or 255 for void; or a file of such a map. For other codes,
                `classes` may be a dict of each name's value or colour.
            bands: "all", or a list of those to keep. With this, `value_range` or `dtype`, an array
                may be [height, width, bands] of any numbers.
            value_range: The values that become 0 and 255, or as floats 0 and 1: one pair, a pair
                for each band, or "auto".
            dtype: "uint8", or "float32" to round nothing.
            exif: "apply" or "ignore" a photo's EXIF orientation. By default those that have only
                classes come upright, and others lie as their masks or maps show, or else as stored.
            ids: Per item, a distinct whole number or text. By default item i has the id i.
            sizes: Per item, (height, width), so that no image is read only to measure it.
            is_crowd: Per item, a flag for each object.

        Example:
            >>> images = [np.zeros((48, 64, 3), np.uint8)] * 2
            >>> labels, boxes = [["cat"], []], [[[4, 6, 14, 18]], []]
            >>> data = ef.Dataset.from_arrays(images, labels=labels, boxes=boxes)
            >>> data[0].boxes.tolist(), data[1].boxes.tolist()
            ([[4.0, 6.0, 14.0, 18.0]], [])
        """
        has_places = any(each is not None for each in (boxes, masks, label_maps))
        if exif is not None:
            checks.choice("exif", exif, ("apply", "ignore"))
        applies_exif = exif == "apply" if exif else not has_places
        conversion = Conversion.checked(bands, value_range, dtype)
        rule = DecodeRule(applies_exif, conversion, is_default=has_places and not exif)
        objects = {"labels": labels, "boxes": boxes, "masks": masks}
        objects |= {"keypoints": keypoints, "is_crowd": is_crowd}
        contents = read_arrays(images, rule, ids, sizes, classes, flip_order, label_maps, objects)
        announce(contents.problems, strict=False)
        return cls(contents)

    def __len__(self) -> int:
        return len(self._contents.ids)

    def __getitem__(self, index: SupportsIndex) -> Sample:
        try:
            item = operator.index(index)
        except TypeError:
            message = f"A Dataset is indexed by one item number, got {checks.show(index)}."
            raise ArgumentTypeError(message) from None
        count = len(self._contents.ids)
        if not -count <= item < count:
            raise ItemIndexError(f"Item {item} is outside a dataset of {count} items.")
        return Sample(Source(self._contents, item % count))

    def __iter__(self) -> Iterator[Sample]:
        return (Sample(Source(self._contents, item)) for item in range(len(self)))

    def __repr__(self) -> str:
        counts = {"item": len(self), "object": len(self.objects), "class": len(self.classes)}
        if self._contents.label_maps:
            counts = {"label map": len(self), "class": len(self.classes)}
        counts |= {"problem": len(self.problems)} if self.problems else {}
        return f"<Dataset: {', '.join(counted(n, noun) for noun, n in counts.items())}>"

    def _repr_html_(self) -> str:
        from evenfeed.data.notebook import dataset_html

        return html_heading(self) + dataset_html(self._contents)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._contents,)

    @property
    def ids(self) -> NDArray[Any]:
        """The items' own ids: int64 if all are whole numbers, else text."""
        return self._contents.ids

    @cached_property
    def paths(self) -> tuple[str | None, ...]:
        """Each item's image file, or None for an image in memory or within another file."""
        return tuple(map(self._contents.images.path, range(len(self))))

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """int64 [items, 2] of (height, width). Images without an annotated size are opened."""
        sizes = self._contents.sizes.copy()
        images, unknown = self._contents.images, np.flatnonzero(sizes[:, 0] < 0).tolist()
        measured = storage.each(images.measure, unknown, is_remote=images.is_remote)
        for item, size in zip(unknown, measured, strict=True):
            sizes[item] = size
        return read_only(sizes)

    @property
    def classes(self) -> tuple[str, ...]:
        """Class names by dense label, used or not."""
        return self._contents.classes

    @property
    def class_ids(self) -> NDArray[np.int64]:
        """The file's class ids by dense label."""
        return self._contents.class_ids

    @cached_property
    def objects(self) -> Objects:
        return Objects(self._contents.objects, lambda: self.sizes)

    @property
    def keypoint_names(self) -> tuple[str, ...] | None:
        """The file's, or else "0", "1", ...; None without keypoints."""
        skeleton = self._contents.skeleton
        return skeleton.names if skeleton and skeleton.names else None

    @property
    def flip_order(self) -> tuple[int, ...] | None:
        """In a mirror, keypoint k is the one that was flip_order[k]. None if that is unknown."""
        skeleton = self._contents.skeleton
        return skeleton.flip_order if skeleton else None

    @property
    def value_range(self) -> tuple[Any, ...] | None:
        """The `value_range` that all items have, if any: one pair, or a pair for each band."""
        rules = set(map(self._contents.images.rule_of, range(len(self))))
        ranges = {rule.conversion.value_range if rule.conversion else None for rule in rules}
        return ranges.pop() if len(ranges) == 1 else None

    @property
    def problems(self) -> Sequence[Problem]:
        """What was repaired or dropped on loading."""
        return self._contents.problems

    @property
    def sources(self) -> NDArray[np.int64]:
        """int64 [items]: the part of a `concat` that each item came from; otherwise zeros."""
        sources = self._contents.sources
        return read_only(np.zeros(len(self), np.int64)) if sources is None else sources

    @property
    def windows(self) -> NDArray[np.int64] | None:
        """For tiles, int64 [items, 5] of the whole image's item, x0, y0, x1, y1; otherwise None."""
        return self._contents.tiling.windows if self._contents.tiling else None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ids, the classes, and each object's label, box, area and flags.

        It leaves out paths, pixels, keypoints and mask outlines, so it stays the same when the
        folder moves or the file is reformatted. Label maps count by their pixels of each class, and
        a turned box as the file wrote it. Saved states hold it, so its definition never changes.
        """
        table, maps = self._contents.objects, self._contents.label_maps
        boxes, has_mask = table.boxes, table.masks.is_present
        turned, written = table.masks.unturned()
        if len(turned):
            boxes = boxes.copy()
            boxes[turned], has_mask[turned] = written, False
        digest = hashlib.sha256(json.dumps([self.ids.tolist(), self.classes]).encode())
        for column, dtype in (
            (self.class_ids, "<i8"),
            (table.offsets, "<i8"),
            (table.labels, "<i8"),
            (boxes, "<f8"),
            (table.area, "<f8"),
            (table.is_crowd, "u1"),
            (table.difficult, "u1"),
            (has_mask, "u1"),
            *((column, "<i8") for column in (maps.counts.merged() if maps else ())),
        ):
            digest.update(column.astype(dtype, copy=False).tobytes())
        return digest.hexdigest()[:32]

    def subset(self, indices: Iterable[int] | Iterable[bool] | slice) -> Self:
        """These items, in this order: item numbers, which may repeat, a slice, or a flag per item.

        Classes and `problems` stay those of the whole.
        """
        items = selection.checked_items(indices, len(self))
        return type(self)(selection.take(self._contents, items))

    def select(self, ids: Iterable[int | str]) -> Self:
        """The items with these ids, in this order: `b.select(a.ids)` lines b up with a.

        An id that no item has, or that several have, is an error.
        """
        return self.subset(selection.items_with_ids(self._contents, ids))

    def remap(self, mapping: Mapping[str, str | None]) -> Self:
        """The same items, with classes renamed, merged or (for None) dropped. The others stay.

        A merged class has the place and id of the class that already had its name, else of its
        first member. An item that loses all its objects stays, as background.
        """
        return type(self)(selection.remap(self._contents, mapping))

    def tiles(self, size: int, overlap: float = 0.2, visible: float = 0.1) -> Self:
        """Each image as square tiles, row by row, with its annotations cut to them.

        The last tiles of a row or column move inwards, so that all are whole. A smaller image is
        one tile. No photo is decoded, and label maps are counted once. A tile's id is its image's,
        followed by its window. `ef.stitch` joins a model's results on the tiles.

        Args:
            size: A tile's side in pixels.
            overlap: The share of its side that a tile has in common with the next.
            visible: An object is dropped from a tile that shows less than this share of it. Of
                one that spans over four tiles, only what a tile could hold counts. Crowds stay.

        Example:
            >>> ef.demo_dataset().tiles(160).windows[:2].tolist()
            [[0, 0, 0, 160, 160], [0, 32, 0, 192, 160]]
        """
        if (share := checks.number("overlap", overlap)) >= 1:
            raise ArgumentError(
                "overlap is the share of a tile that the next one has too, so it must be below 1, "
                f"got {checks.show(overlap)}. For an overlap in pixels, divide it by the size."
            )
        size = checks.integer("size", size, 1, 2**31)
        visible = checks.number("visible", visible, 0, 1)
        return type(self)(tiled(self._contents, self.sizes, size, share, visible))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        parts: Mapping[str, Iterable[int]] | None = None,
        task: str | None = None,
        copy_images: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write YOLO if `path` ends in .yaml or .yml, or COCO for .json. A failure writes nothing.

        From COCO, `load_dataset` gives back every annotation. Image files are named by relative
        paths. Other images, and those that EXIF, `bands` or `value_range` change, are written to
        the folder `<name>_images` beside it. A label map becomes a mask for each of its classes.

        YOLO gets folders under `images` and `labels` beside the YAML, with a link to each image
        file. One warning counts what it cannot hold, such as crowds.

        Args:
            parts: For YOLO, the items of "train", "val" and "test", as `split` gives them. By
                default all items are "train".
            task: For YOLO, "detect", "segment", "obb" or "pose". By default it follows from the
                annotations.
            copy_images: Copy the image files too, so that the result stands alone.
            overwrite: Replace `path` even if evenfeed did not write it, or if it has changed.
        """
        # It is imported late, because the formats import this module.
        from evenfeed.formats.save import save

        save(self._contents, path, parts, task, copy_images, overwrite)


def contents_of(dataset: Dataset) -> Contents:
    """The columns behind a Dataset, for evenfeed's other packages."""
    return dataset._contents


def check_dataset(name: str, value: object) -> Dataset:
    return checks.instance(name, value, Dataset, "a Dataset, such as ef.load_dataset(path) gives")
