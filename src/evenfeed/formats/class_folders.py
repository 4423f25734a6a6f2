"""The reader of folders that have a subfolder of images for each class."""

from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import id_array
from evenfeed.data.problems import Place
from evenfeed.formats.discovery.folders import Folder, other_splits, walk
from evenfeed.formats.discovery.naming import IMAGE_WORDS, is_split_name, split_words, words
from evenfeed.formats.discovery.search import Request, Source
from evenfeed.formats.gathering import WHOLE_IMAGE, Gatherer, named_classes
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import ExifRule, ImageFiles

_NO_CLASSES = [{word} for word in (*IMAGE_WORDS, "annotations", "labels")]
_MOST_WRAPPERS = 3


def find(folder: Folder) -> Iterator[Source]:
    folder = _unwrapped(folder)
    children = [_unwrapped(Folder.read(folder / name)) for name in folder.subfolders]
    for holder in folder, *children:  # the splits may lie beside other things, one level down
        if splits := _splits_in(holder):
            named = [(name, _unwrapped(split)) for name, split in splits.items()]
            yield from (
                Source(f.path, name, is_folder=True) for name, f in named if _has_classes(f)
            )
            return
    is_labelled_otherwise = len(children) == 1 and folder.paths(".csv", ".tsv", ".json")
    are_splits = all(map(split_words, folder.subfolders))
    if not (is_labelled_otherwise or are_splits) and _has_classes(folder):
        own = storage.name_of(folder.path)
        yield Source(folder.path, own if split_words(own) else "all", is_folder=True)


def _splits_in(folder: Folder) -> dict[str, Folder]:
    """A subfolder "train" that holds only images is the class of trains."""
    named = {name: Folder.read(folder / name) for name in folder.subfolders if split_words(name)}
    splits = {name: split for name, split in named.items() if split.subfolders}
    is_sure = any(map(is_split_name, splits)) or 2 * len(named) >= len(folder.subfolders)
    return splits if is_sure else {}


def _unwrapped(folder: Folder) -> Folder:
    """Archives put a dataset, or a split, into a folder of its own, often of the same name."""
    for _ in range(_MOST_WRAPPERS):
        if len(folder.subfolders) != 1:
            break
        only = Folder.read(folder / folder.subfolders[0])
        is_namesake = folder.subfolders[0] == storage.name_of(folder.path)
        is_wrapper = is_namesake or (only.subfolders and not split_words(folder.subfolders[0]))
        if not is_wrapper or (only.has_images and not is_namesake):
            break
        folder = only
    return folder


def _has_classes(folder: Folder) -> bool:
    """Not images/ beside masks/: those are annotations of a kind that no reader has claimed."""
    if any(set(words(name)) - split_words(name) in _NO_CLASSES for name in folder.subfolders):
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
        label, is_inside, rest = name.partition("/")
        if "/" in rest and is_split_name(rest.partition("/")[0]):
            message = "is in a split's folder inside its class; kept all splits together."
            gatherer.note("mixed_splits", item, 0, message)
        if is_inside:
            gatherer.add(item, 0, label, WHOLE_IMAGE)
        else:
            gatherer.note("missing_class", item, 0, "is in no class's folder; kept it without one.")
    others = [] if request.classes else filter(_has_classes, map(Folder.read, other_splits(top)))
    classes = named_classes(n for split in (Folder.read(top), *others) for n in split.subfolders)
    # There are no boxes to misplace, so the default needs no warning.
    images = ImageFiles.of(top, names, ExifRule(request.exif != "ignore"))
    return gatherer.finish(id_array(names), images, classes, request.classes)
