"""`load_dataset`: from a path to a Dataset."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset
from evenfeed.data.problems import announce
from evenfeed.formats.class_folders import reader as class_folders
from evenfeed.formats.class_folders.evidence import CLASS_FOLDERS
from evenfeed.formats.coco import reader as coco
from evenfeed.formats.coco.evidence import COCO
from evenfeed.formats.discovery.answers import require_found
from evenfeed.formats.discovery.evidence import Evidence
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.search import discover
from evenfeed.formats.request import Request
from evenfeed.formats.tfrecord import reader as tfrecord
from evenfeed.formats.tfrecord.evidence import TFRECORD
from evenfeed.formats.voc import reader as voc
from evenfeed.formats.voc.evidence import VOC
from evenfeed.formats.yolo import reader as yolo
from evenfeed.formats.yolo.evidence import YOLO

# Messages name the formats in this order.
_FORMATS: list[tuple[Evidence, Callable[[Request], Contents]]] = [
    (COCO, coco.read),
    (YOLO, yolo.read),
    (VOC, voc.read),
    (TFRECORD, tfrecord.read),
    (CLASS_FOLDERS, class_folders.read),
]
EVIDENCE = tuple(evidence for evidence, _ in _FORMATS)
_READERS = {evidence.format: read for evidence, read in _FORMATS}


def load_dataset(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    format: str | None = None,
    classes: Iterable[str] | None = None,
    exif: str | None = None,
    strict: bool = False,
) -> Dataset:
    """Read a dataset's annotations. No image file is opened until it is used.

    Args:
        path: An annotation file, a folder to search, or a glob of TFRecord shards; local, or an
            fsspec URL. In a folder the shallowest match wins.
        split: Which split to take, if there are several. "train" finds "train2017", and
            "val", "valid" and "validation" mean the same.
        images: The image folder. By default it is looked for beside the annotations.
        format: "coco" (LVIS too), "yolo", "voc", "tfrecord" or "folder" (a subfolder per class).
            By default it is detected.
        classes: Class names that fix the order of labels, such as `train.classes`. Objects of
            other classes are dropped and reported.
        exif: "apply" or "ignore" an image's EXIF orientation, where its annotated size does not
            settle the matter. The default is "apply" for YOLO and class folders, else "ignore".
        strict: Raise on the problems that would otherwise be repaired, and listed in `problems`.

    Raises:
        DataError: If the annotations cannot be found or read.
    """
    arguments = _checked(path, split, images, format, classes, exif)
    strict = checks.flag("strict", strict)
    data = _load(arguments)
    announce(data.problems, strict=strict)
    return data


def load_quietly(
    path: str,
    *,
    split: str | None = None,
    images: str | None = None,
    format: str | None = None,
    classes: Iterable[str] | None = None,
    exif: str | None = None,
) -> Dataset:
    """`load_dataset` without its warning, for callers that report the `problems` themselves."""
    return _load(_checked(path, split, images, format, classes, exif))


class _Arguments(NamedTuple):
    path: str
    split: str | None
    images: str | None
    format: str | None
    classes: tuple[str, ...] | None
    exif: str | None


def _checked(
    path: object, split: object, images: object, format: object, classes: object, exif: object
) -> _Arguments:
    return _Arguments(
        checks.location("path", path),
        None if split is None else checks.instance("split", split, str, "a name such as 'train'"),
        None if images is None else checks.location("images", images),
        None if format is None else checks.choice("format", format, _READERS),
        None if classes is None else checks.class_names(classes),
        None if exif is None else checks.choice("exif", exif, ("apply", "ignore")),
    )


def _load(arguments: _Arguments) -> Dataset:
    path, split, images, format, classes, exif = arguments
    listing = Listing.refreshed(path, images)
    if images is not None and not (storage.is_web(images) or storage.is_folder(images)):
        raise ArgumentError(f"images must be an existing folder, got {images!r}.")
    found = require_found(discover(listing, path, EVIDENCE, split=split, format=format))
    contents = _READERS[found.format](Request(found.source, listing, images, classes, exif))
    return Dataset(replace(contents, format=found.format))
