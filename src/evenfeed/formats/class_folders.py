"""The reader of folders that have a subfolder of images for each class."""

from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.decoding import IMAGE_SUFFIXES
from evenfeed.data.ids import id_array
from evenfeed.data.images import ExifRule, ImageFiles
from evenfeed.data.problems import Place
from evenfeed.formats.discovery import Request, Source
from evenfeed.formats.folders import Folder, other_splits, walk
from evenfeed.formats.gathering import WHOLE_IMAGE, Gatherer, named_classes
from evenfeed.formats.naming import IMAGE_WORDS, is_split_name, split_words, words

_NO_CLASSES = IMAGE_WORDS | {"annotations", "labels"}
_SPLIT_FILLERS = IMAGE_WORDS | {"data", "set", "seg"}
_MOST_WRAPPERS = 3


def find(folder: Folder) -> Iterator[Source]:
    """A subfolder "train" that holds images itself, beside others, is the class of trains."""
    for _ in range(_MOST_WRAPPERS):
        splits = [Folder.read(folder / name) for name in folder.subfolders if _is_split(name)]
        if any(split.subfolders for split in splits):
            for split in filter(_has_classes, splits):
                yield Source(split.path, storage.name_of(split.path), is_folder=True)
            return
        only = Folder.read(folder / folder.subfolders[0]) if len(folder.subfolders) == 1 else None
        if only is None or not only.subfolders:
            break
        folder = only
    if len(splits) < len(folder.subfolders) and _has_classes(folder):
        own = storage.name_of(folder.path)
        yield Source(folder.path, own if _is_split(own) else "all", is_folder=True)


def _is_split(name: str) -> bool:
    plain = " ".join(word for word in words(name) if word not in _SPLIT_FILLERS)
    return bool(split_words(name)) and is_split_name(plain)


def _has_classes(folder: Folder) -> bool:
    """Not images/ beside masks/: those are annotations of a kind that no reader has claimed."""
    if _NO_CLASSES.intersection(map(str.lower, folder.subfolders)):
        return False
    return any(walk(folder / name, IMAGE_SUFFIXES) for name in folder.subfolders)


def read(request: Request) -> Contents:
    top = request.source.path
    if not request.source.is_folder or request.images is not None:
        raise DataError(
            f"{top} cannot be read as class folders. Give the folder that holds them, and leave "
            "images= out."
        )
    names = walk(top, IMAGE_SUFFIXES)
    gatherer = Gatherer(top, lambda item, _: Place(top, names[item]), in_pixels=False)
    for item, name in enumerate(names):
        label, is_inside, _ = name.partition("/")
        if is_inside:
            gatherer.add(item, 0, label, WHOLE_IMAGE)
        else:
            gatherer.note("missing_class", item, 0, "is in no class's folder; kept it without one.")
    splits = [top] if request.classes else [top, *other_splits(top)]
    classes = named_classes(name for split in splits for name in Folder.read(split).subfolders)
    # There are no boxes to misplace, so the default needs no warning.
    images = ImageFiles.of(top, names, ExifRule(request.exif != "ignore"))
    return gatherer.finish(id_array(names), images, classes, request.classes)
