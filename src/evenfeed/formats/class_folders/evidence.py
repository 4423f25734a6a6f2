"""How a folder with a subfolder of images for each class is recognised."""

import itertools
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.class_folders.objections import has_role_folder, objection
from evenfeed.formats.discovery.evidence import Evidence, Source, Stage
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import is_split_name, split_words
from evenfeed.formats.discovery.related_folders import other_splits
from evenfeed.images.decoding import IMAGE_SUFFIXES

_MOST_WRAPPERS = 3


def _folders_of_classes(folder: Folder, listing: Listing) -> Iterator[Source]:
    folder = _unwrapped(listing, folder)
    children = [_unwrapped(listing, listing.folder(path)) for path in folder.subfolder_paths()]
    for holder in folder, *children:  # The splits may lie one level down, beside other things.
        if splits := _splits_in(listing, holder):
            named = [(name, _unwrapped(listing, each)) for name, each in splits.items()]
            named = [(name, split) for name, split in named if _has_classes(listing, split)]
            # A split without labels, such as test/images, may lie beside those that have them.
            for name, split in [each for each in named if not has_role_folder(each[1])] or named:
                yield Source(split.path, name, is_folder=True)
            return
    if _has_classes(listing, folder):
        own = storage.name_of(folder.path)
        yield Source(folder.path, own if split_words(own) else "all", is_folder=True)


CLASS_FOLDERS = Evidence(
    "folder", (_folders_of_classes,), stage=Stage.NAMED_FOLDER, objection=objection
)


def classes_of_other_splits(listing: Listing, top: str) -> list[str]:
    others = itertools.filterfalse(has_role_folder, map(listing.folder, other_splits(listing, top)))
    return [name for split in others if _has_classes(listing, split) for name in split.subfolders]


def _splits_in(listing: Listing, folder: Folder) -> dict[str, Folder]:
    """A subfolder "train" that holds only images is no split, but the class of trains."""
    named = {name: listing.folder(folder / name) for name in folder.subfolders if split_words(name)}
    splits = {name: split for name, split in named.items() if split.subfolders}
    is_sure = any(map(is_split_name, splits)) or 2 * len(named) >= len(folder.subfolders)
    return splits if is_sure else {}


def _unwrapped(listing: Listing, folder: Folder) -> Folder:
    """Archives put a dataset, or a split, into a folder of its own, often of the same name."""
    for _ in range(_MOST_WRAPPERS):
        if len(folder.subfolders) != 1:
            break
        only = listing.folder(folder / folder.subfolders[0])
        has_same_name = folder.subfolders[0] == storage.name_of(folder.path)
        is_wrapper = has_same_name or (only.subfolders and not split_words(folder.subfolders[0]))
        if not is_wrapper or (only.has_images and not has_same_name):
            break
        folder = only
    return folder


def _has_classes(listing: Listing, folder: Folder) -> bool:
    return any(listing.walk(path, IMAGE_SUFFIXES) for path in folder.subfolder_paths())
