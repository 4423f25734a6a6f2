"""How Pascal VOC is recognised: by its XML files, or by the lists in ImageSets."""

from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.discovery.evidence import Evidence, Source, file_per_image
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_words
from evenfeed.formats.discovery.sniffing import Signature

_ANNOTATION = Signature(rb"(?i)<annotation[\s>]")
# In a list for one class, each image's name is followed by -1, 0 or 1.
_CLASS_LIST = Signature(rb"\S +-?[01]\s*(\n|$)")


def _split_lists(folder: Folder, listing: Listing) -> Iterator[Source]:
    """The lists count from the dataset's top folder, and from the folder that holds them."""
    sets = folder.child("imagesets")
    if sets and folder.child("annotations"):
        folder = listing.folder_or_empty(listing.folder_or_empty(sets).child("main") or sets)
    elif not (root := root_of_lists(folder.path)) or _lists_label_maps(
        folder, listing.folder_or_empty(root)
    ):
        return
    lists = {storage.stem_of(file): file for file in folder.paths(".txt")}
    for name, file in lists.items():
        # Beside val.txt, a file such as cat_val.txt is no split: it says which images show a cat.
        prefix, _, split = name.rpartition("_")
        is_of_class = prefix and split in lists
        if not is_of_class or (split_words(prefix) and not _CLASS_LIST.matches(file)):
            yield Source(file, name)


def _lists_label_maps(lists: Folder, root: Folder) -> bool:
    return storage.name_of(lists.path).lower() == "segmentation" and not root.child("annotations")


def root_of_lists(folder: str) -> str | None:
    """The dataset's top folder, if `folder` is its ImageSets or lies directly in that."""
    for holder in folder, storage.parent(folder):
        if storage.name_of(holder).lower() == "imagesets":
            return storage.parent(holder)
    return None


VOC = Evidence("voc", (_split_lists, file_per_image(".xml", _ANNOTATION)), suffixes=(".xml",))
