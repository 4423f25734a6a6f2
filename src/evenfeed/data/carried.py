"""The fields of COCO files that evenfeed does not use. They stay JSON text until they are saved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.packed import Packed


@dataclass(frozen=True, eq=False)
class FileFields:
    """Those of one file, by the numbers of its records. Subsets share them.

    Attributes:
        top_level: A JSON object of all but the images and the annotations.
        images: A JSON object for each image that was loaded, unless none has another field.
        annotations: The same for each annotation, dropped or not. It may be empty for a plain one.
        image_ids: As the file has them.
        annotation_ids: 0 for a record whose id cannot be kept.
        is_crowd: Each annotation's own `iscrowd`, without what `ignore` and `isgroup` add.
        class_names: By a category's id, the name that its class has in the dataset.
    """

    top_level: bytes
    images: Packed
    annotations: Packed
    image_ids: NDArray[Any]
    annotation_ids: NDArray[np.int64]
    is_crowd: NDArray[np.bool_]
    class_names: Mapping[Any, str]


@dataclass(frozen=True, eq=False)
class CarriedFields:
    """The record that each item and object of a dataset came from.

    Attributes:
        items: [items, 2] of a place in `files` and a record, or of -1 for any other format's.
        objects: [objects] of a record in the file of the object's item.
    """

    files: tuple[FileFields, ...]
    items: NDArray[np.int32]
    objects: NDArray[np.int32]

    @classmethod
    def blank(cls, items: int, objects: int) -> Self:
        return cls((), np.full((items, 2), -1, np.int32), np.full(objects, -1, np.int32))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        files: list[FileFields] = []
        items = [part.items.copy() for part in parts]
        for part, own in zip(parts, items, strict=True):
            own[own[:, 0] >= 0, 0] += len(files)
            files += part.files
        return cls(tuple(files), np.vstack(items), np.hstack([part.objects for part in parts]))

    def take(self, items: NDArray[np.int64], objects: NDArray[np.int64]) -> Self:
        return replace(self, items=self.items[items], objects=self.objects[objects])

    def remapped(self, names: Mapping[str, str | None], objects: NDArray[np.int64]) -> Self:
        """With only these objects. `names` has the new names, with None to drop a class."""

        def renamed(file: FileFields) -> FileFields:
            pairs = ((id, names.get(old, old)) for id, old in file.class_names.items())
            return replace(file, class_names={id: new for id, new in pairs if new is not None})

        return replace(self, files=tuple(map(renamed, self.files)), objects=self.objects[objects])
