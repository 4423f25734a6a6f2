"""`load_dataset`: from a path to a Dataset."""

import os
from collections.abc import Iterable

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.dataset import Dataset
from evenfeed.data.problems import announce
from evenfeed.formats import coco
from evenfeed.formats.discovery import Format, Request, find_annotations

_FORMATS = {"coco": Format("COCO or LVIS JSON", coco.recognises, coco.read)}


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
    """Read a dataset's annotations. No image is opened until it is used.

    Args:
        path: An annotation file, or a folder to search for one. The shallowest match wins.
        split: Which split to take, if the folder has several. "train" finds "train2017", and
            "val", "valid" and "validation" mean the same.
        images: The image folder. By default it is looked for beside the annotations.
        format: "coco" (LVIS too). By default it is detected.
        classes: Class names that fix the order of labels, such as `train.classes`. Objects of
            other classes are dropped and reported.
        exif: "apply" or "ignore" an image's EXIF orientation, where its annotated size does not
            settle the matter. COCO's default is "ignore".
        strict: Raise on the problems that would otherwise be repaired, and listed in `problems`.

    Raises:
        DataError: If the annotations cannot be found or read.
    """
    root = checks.path("path", path)
    if split is not None:
        checks.instance("split", split, str, "a name such as 'train'")
    image_folder = None if images is None else checks.path("images", images)
    if image_folder is not None and not os.path.isdir(image_folder):
        raise ArgumentError(f"images must be an existing folder, got {str(image_folder)!r}.")
    names = _FORMATS if format is None else [checks.choice("format", format, _FORMATS)]
    class_order = None if classes is None else checks.class_names(classes)
    if exif is not None:
        checks.choice("exif", exif, ("apply", "ignore"))
    strict = checks.flag("strict", strict)
    if not os.path.exists(root):
        raise DataError(f"{root} does not exist. Give an annotation file or a dataset's folder.")

    found = find_annotations(root, [_FORMATS[name] for name in names], split)
    contents = found.format.read(Request(found.file, found.split, image_folder, class_order, exif))
    announce(contents.problems, strict=strict)
    return Dataset(contents)
