"""The reader of folders that have a subfolder of images for each class."""

from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import id_array
from evenfeed.data.problems import Place
from evenfeed.formats.class_folders.objections import has_role_folder, objection
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import is_split_name, split_words, splits_named
from evenfeed.formats.discovery.roles import split_role
from evenfeed.formats.discovery.siblings import other_splits
from evenfeed.formats.gathering import WHOLE_IMAGE, Gatherer, named_classes
from evenfeed.formats.request import Request
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import ImageFiles

_MAX_WRAPPERS = 3


def _folders_of_classes(folder: Folder, listing: Listing) -> Iterator[Source]:
    folder = _unwrapped(listing, folder)
    children = [_unwrapped(listing, listing.folder(path)) for path in folder.subfolder_paths()]
    # The splits may lie one level down, beside other things.
    holders = [folder] if _splits_in(listing, folder) else children
    if groups := [
        (holder, splits) for holder in holders if (splits := _splits_in(listing, holder))
    ]:
        for holder, splits in groups:
            yield from (usual := _with_classes(listing, splits))
            yield from _unusual_splits(listing, holder, usual)
    elif _has_classes(listing, folder):
        own = storage.name_of(folder.path)
        yield Source(folder.path, own if split_words(own) else "all", is_folder=True)


CLASS_FOLDERS = Evidence("folder", (_folders_of_classes,), objection=objection)


def class_names(listing: Listing, top: str) -> list[str]:
    """An empty folder is a class without items, but one of other files, such as logs/, is none."""

    def is_class(name: str) -> bool:
        tree = [folder for _, folder in listing.tree(f"{top}/{name}")]
        return any(each.has_images for each in tree) or not any(each.files for each in tree)

    return list(filter(is_class, listing.without_output(listing.folder(top)).subfolders))


def classes_of_other_splits(listing: Listing, top: str) -> list[str]:
    """They are found from the split's own path, so that they do not depend on the path given."""
    others = [p for p in other_splits(listing, top) if not has_role_folder(listing.folder(p))]
    # Names such as Train_data and Validation differ in more than their split.
    for holder in listing.upwards(storage.parent(top), 1):
        if split_role(top[len(holder.path) :].lstrip("/").partition("/")[0]):
            splits = {n: each for n, each in _splits_in(listing, holder).items() if split_role(n)}
            beside = [each.path for each in _with_classes(listing, splits)]
            others += beside if top in beside else []
    filled = (path for path in others if _has_classes(listing, listing.folder(path)))
    return [name for path in filled for name in class_names(listing, path)]


def _splits_in(listing: Listing, folder: Folder) -> dict[str, Folder]:
    """A subfolder "train" that holds only images, or splits, is the class of trains."""
    names = list(filter(splits_named, folder.subfolders))
    named = {name: listing.without_output(listing.folder_or_empty(folder / name)) for name in names}
    splits = {
        name: each
        for name, each in named.items()
        if each.subfolders
        and sum(map(is_split_name, each.subfolders)) < max(2, len(each.subfolders))
    }
    is_sure = any(map(is_split_name, splits)) or 2 * len(named) >= len(folder.subfolders)
    return splits if is_sure and any(map(split_words, splits)) else {}


def _with_classes(listing: Listing, splits: dict[str, Folder]) -> list[Source]:
    """A split without labels, such as test/images, may lie beside those that have them."""
    named = [(name, _unwrapped(listing, each)) for name, each in splits.items()]
    named = [(name, split) for name, split in named if _has_classes(listing, split)]
    labelled = [each for each in named if not has_role_folder(each[1])] or named
    return [Source(split.path, name, is_folder=True) for name, split in labelled]


def _unusual_splits(listing: Listing, holder: Folder, usual: list[Source]) -> Iterator[Source]:
    """A folder such as external/ is a split too, if it has only classes that the others have."""
    known = {name for source in usual for name in listing.folder(source.path).subfolders}
    for name in holder.subfolders:
        own = listing.folder_or_empty(holder / name).subfolders
        if own and known.issuperset(own) and not splits_named(name):
            yield Source(holder / name, name, is_folder=True, peers=tuple(usual))


def _unwrapped(listing: Listing, folder: Folder) -> Folder:
    """Archives put a dataset, or a split, into a folder of its own, often of the same name."""
    folder = listing.without_output(folder)
    for _ in range(_MAX_WRAPPERS):
        if len(folder.subfolders) != 1:
            break
        only = listing.without_output(listing.folder(folder / folder.subfolders[0]))
        has_same_name = folder.subfolders[0] == storage.name_of(folder.path)
        is_wrapper = has_same_name or (only.subfolders and not split_words(folder.subfolders[0]))
        if not is_wrapper or (only.has_images and not has_same_name):
            break
        folder = only
    return folder


def _has_classes(listing: Listing, folder: Folder) -> bool:
    return any(listing.walk(path, IMAGE_SUFFIXES) for path in folder.subfolder_paths())


def read(request: Request) -> Contents:
    top, listing = request.source.path, request.listing
    if not request.source.is_folder or request.images is not None:
        raise DataError(
            f"{top} cannot be read as class folders. Give the folder that holds them, and leave "
            "images= out."
        )
    names = listing.walk(top, IMAGE_SUFFIXES)
    gatherer = Gatherer(top, lambda item, _: Place(top, names[item]), in_pixels=False)
    for item, name in enumerate(names):
        label, is_inside, _ = name.partition("/")
        if is_inside:
            gatherer.add(item, 0, label, WHOLE_IMAGE)
        else:
            gatherer.note("missing_class", item, 0, "is in no class's folder; kept it without one.")
    own = class_names(listing, top)
    for name in listing.without_output(listing.folder(top)).subfolders:
        if name not in own and not request.classes:
            message = "has files, but no images; left it out. classes= can make it a class."
            gatherer.log.add("not_a_class", Place(top, name), message)
    others = [] if request.classes else classes_of_other_splits(listing, top)
    others += [name for peer in request.source.peers for name in class_names(listing, peer.path)]
    classes = named_classes([*own, *others])
    images = ImageFiles.of(top, names, request.decode_rule(None))
    return gatherer.finish(id_array(names), images, classes, request.classes)
