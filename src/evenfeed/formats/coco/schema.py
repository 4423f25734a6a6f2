"""The records of a COCO or LVIS file, as loosely typed as tools really write them."""

from typing import Any, Generic, TypeVar

import msgspec

Id = int | float | str | None
R = TypeVar("R")

ABSENT = msgspec.Raw(b"")
NULL = msgspec.Raw(b"null")


class ImageRecord(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    id: Id = None
    file_name: str | None = None
    height: float | None = None
    width: float | None = None
    text_id: Any = None
    """The item's own id, where `save` had to write a number in its place."""


class AnnotationRecord(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """It has only the usual fields, so that a large plain file takes the least memory."""

    id: Id = None
    image_id: Id = None
    category_id: Id = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    # Outlines are most of a file, so they are not parsed until a mask is read.
    segmentation: msgspec.Raw = ABSENT


class CategoryRecord(msgspec.Struct):
    id: Id = None
    name: str | int | None = None
    frequency: msgspec.Raw = ABSENT
    """Only LVIS has it."""
    keypoints: Any = None
    flip_idx: Any = None


class UsualFile(msgspec.Struct, Generic[R], forbid_unknown_fields=True):
    """A file with these keys alone has its annotations parsed in the same pass as its top level."""

    images: msgspec.Raw = ABSENT
    annotations: list[R] | None = None
    categories: msgspec.Raw = ABSENT
    info: msgspec.Raw = ABSENT
    licenses: msgspec.Raw = ABSENT
    type: msgspec.Raw = ABSENT
    masks_are_label_maps: msgspec.Raw = ABSENT
