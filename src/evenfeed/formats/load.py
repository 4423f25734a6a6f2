"""`load_dataset`: from a path to a Dataset."""

import os
from collections.abc import Iterable
from dataclasses import replace

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.dataset import Dataset
from evenfeed.data.problems import announce
from evenfeed.formats import class_folders, voc
from evenfeed.formats.coco import reader as coco
from evenfeed.formats.discovery.folders import listing_once
from evenfeed.formats.discovery.search import Format, Found, Request, Source, find_annotations
from evenfeed.formats.tfrecord import reader as tfrecord
from evenfeed.formats.yolo import reader as yolo
from evenfeed.images.decoding import IMAGE_SUFFIXES

_FORMATS = {
    format.name: format
    for format in (
        Format("coco", coco.find, coco.read, (".json",)),
        Format("yolo", yolo.find, yolo.read, (".yaml", ".yml", ".txt"), mirror="labels"),
        Format("voc", voc.find, voc.read, (".xml",)),
        Format("tfrecord", tfrecord.find, tfrecord.read),
        Format("folder", class_folders.find, class_folders.read, is_last_resort=True),
    )
}
_NO_SHARDS = IMAGE_SUFFIXES.union(*(format.suffixes for format in _FORMATS.values()))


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
    root = checks.location("path", path)
    if split is not None:
        checks.instance("split", split, str, "a name such as 'train'")
    image_folder = None if images is None else checks.location("images", images)
    names = list(_FORMATS) if format is None else [checks.choice("format", format, _FORMATS)]
    class_order = None if classes is None else checks.class_names(classes)
    if exif is not None:
        checks.choice("exif", exif, ("apply", "ignore"))
    strict = checks.flag("strict", strict)

    with listing_once(root, image_folder):
        if image_folder is not None and not storage.is_folder(image_folder):
            raise ArgumentError(f"images must be an existing folder, got {image_folder!r}.")
        if storage.is_folder(root) or storage.is_file(root):
            found = find_annotations(root, [_FORMATS[name] for name in names], split)
        else:
            found = _shards(root, names, split)
        contents = found.format.read(Request(found.source, image_folder, class_order, exif))
    announce(contents.problems, strict=strict)
    return Dataset(replace(contents, format=found.format.name))


def _shards(pattern: str, formats: list[str], split: str | None) -> Found:
    shards = list(filter(storage.is_file, storage.matching(pattern)))
    if not shards:
        raise DataError(
            f"{pattern} does not exist. Give an annotation file, a dataset's folder, or a glob "
            "that matches TFRecord shards."
        )
    if "tfrecord" not in formats or split is not None:
        raise ArgumentError(
            f"{pattern} is a glob, which chooses TFRecord shards itself. "
            "Leave split= and format= out, or give a folder."
        )
    if storage.suffix_of(shards[0]) in _NO_SHARDS:
        raise DataError(
            f"{pattern} matches {shards[0]}, but a glob may only choose TFRecord shards. Give one "
            "annotation file, or the dataset's folder."
        )
    return Found(_FORMATS["tfrecord"], Source(shards[0], "all", shards=tuple(shards)))
