"""The reader of folders that have a subfolder of images for each class, and the signs that a tree
of images is something else."""

import re
from collections import defaultdict
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import id_array
from evenfeed.data.problems import Place
from evenfeed.display import wording
from evenfeed.formats.discovery import roles
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import (
    IMAGE_WORDS,
    is_split_name,
    loose_name,
    split_words,
    splits_named,
    words,
)
from evenfeed.formats.discovery.roles import split_role
from evenfeed.formats.discovery.siblings import other_splits
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.gathering import WHOLE_IMAGE, Gatherer, named_classes
from evenfeed.formats.request import Request
from evenfeed.formats.tables.csv_reader import first_rows
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.maps import is_flat
from evenfeed.images.stores import ImageFiles
from evenfeed.labels.columns import is_label_name
from evenfeed.labels.plausibility import ENOUGH_ITEMS

_MAX_WRAPPERS = 3
_NEVER_CLASSES = [{word} for word in (*IMAGE_WORDS, "annotations", "labels")]
_PROJECT_FILES = {"pyproject.toml", "setup.py", "package.json", "Cargo.toml", "CMakeLists.txt"}
_CODE = (".py", ".ipynb", ".js", ".ts", ".c", ".cc", ".cpp", ".h", ".rs", ".go", ".java", ".sh")
_TEXT = (*_CODE, ".md", ".rst", ".html", ".css", ".yaml", ".yml", ".toml", ".cfg")
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".xml")
_SHAPES = Signature(
    rb"(?i)\b(?:x_?min|xtl|bbox(?:es)?|box2d|bndbox|shape_attributes|encodedpixels|rectanglelabels"
    rb"|polygon(?:labels)?)\b(?:\"?\s*[,;\t:=>\r\n]| label=)"
    rb"|\"segmentation\"\s*:\s*[\[{]|\"coordinates\"\s*:\s*\{",
    within=2**14,
)
_METADATA = ("metadata.jsonl", "metadata.parquet")
_NUMBERED_PART = re.compile(r"(?i)(?<![a-z])(?:part|batch|fold|chunk|shard|images)[ _-]?\d+$")
_SAMPLED_TABLES = 8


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


def class_names(listing: Listing, top: str) -> list[str]:
    """An empty folder is a class without items, but one of other files, such as logs/, is none."""

    def is_class(name: str) -> bool:
        tree = [folder for _, folder in listing.tree(f"{top}/{name}")]
        return any(each.has_images for each in tree) or not any(each.files for each in tree)

    return list(filter(is_class, listing.without_output(listing.folder(top)).subfolders))


def classes_of_other_splits(listing: Listing, top: str) -> list[str]:
    """They are found from the split's own path, so that they do not depend on the path given."""
    others = [p for p in other_splits(listing, top) if not has_role_folder(listing.folder(p))]
    classes = set(listing.folder(top).subfolders)
    # Names such as Train_data and Validation differ in more than their split.
    for holder in listing.upwards(storage.parent(top), 1):
        own = top[len(holder.path) :].lstrip("/").partition("/")[0]
        if splits_named(own) and (main := roles.main_splits(holder.subfolders)):
            splits = {n: f for n, f in _splits_in(listing, holder).items() if n in (own, *main)}
            beside = {each.path: each.split for each in _with_classes(listing, splits)}
            for path, name in beside.items() if top in beside else ():
                # One such as test_plots may be no split, and then it shares no class.
                is_sure = split_role(own) and split_role(name)
                if is_sure or classes.intersection(listing.folder(path).subfolders):
                    others.append(path)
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
    # Without this, val/ beside cat/ and dog/ would pass for the whole dataset.
    are_loose = any(name in known and not splits_named(name) for name in holder.subfolders)
    if are_loose and not any("train" in each.split.lower() for each in usual):
        yield Source(holder.path, "train", is_folder=True, is_guess=True)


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
    if request.source.is_guess:
        raise DataError(
            f"{top} has class folders beside the folder of a split. If they do not hold that "
            "split's images too, move them into a folder called train."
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


def objection(listing: Listing, root: str, top: str) -> str | None:
    """What was seen in `top`, which lies in the folder `root` that the user named, as a clause.

    Equal stems, or one class called "train" or "mask", are no objection.
    """
    folder = listing.without_output(listing.folder(top))
    trees = [[each for _, each in listing.tree(path)] for path in folder.subfolder_paths()]
    everything = [folder, *(each for tree in trees for each in tree)]
    return (
        _named_for_roles(folder)
        or _beside_output(folder, listing.folder(top))
        or _other_files(folder, trees)
        or _masks_beside_photos(everything)
        or next(filter(None, (_twin(listing, each, each is folder) for each in everything)), None)
        or _twin_of_splits(listing, root, top)
        or _annotations(everything)
        or _other_labels(folder, trees)
        or _single_images(listing, folder, trees)
    )


def has_role_folder(folder: Folder) -> bool:
    """Whether it has a folder such as images/, which is never a class."""
    return any(set(words(name)) - split_words(name) in _NEVER_CLASSES for name in folder.subfolders)


def _named_for_roles(folder: Folder) -> str | None:
    names = folder.subfolders
    named = list(filter(roles.is_role_name, names))
    # As in bounding_box_train and bounding_box_test.
    rests = [frozenset(words(name)) - split_words(name) for name in names if split_words(name)]
    if any(rest and rests.count(rest) > 1 for rest in rests):
        named = [*{*named, *filter(split_words, names)}]
    is_most = len(named) > 1 and 2 * len(named) >= len(names)
    if is_most or has_role_folder(folder) or all(map(split_words, names)):
        listed = wording.some(sorted(named or names), 4)
        return f"its folders are named for roles or splits ({listed})"
    tables = folder.paths(".csv", ".tsv", ".json")
    tables += [folder / name for name in folder.files if name in _METADATA]
    if tables and (len(names) == 1 or all(map(_NUMBERED_PART.search, names))):
        return f"its labels seem to be in {storage.name_of(tables[0])}"
    return None


def _beside_output(folder: Folder, with_output: Folder) -> str | None:
    is_lone = len(folder.subfolders) == 1 < len(with_output.subfolders)
    return f"{folder.subfolders[0]} seems to hold a saved dataset's images" if is_lone else None


def _other_files(folder: Folder, trees: list[list[Folder]]) -> str | None:
    """Most folders of a dataset hold mostly images. Those of a program do not."""
    others, filled = [], 0
    for name, tree in zip(folder.subfolders, trees, strict=True):
        images = sum(len(each.images) for each in tree)
        texts = sum(len(each.paths(*_TEXT)) for each in tree)
        filled += bool(images or texts)
        if texts > images:
            others.append(name)
    if others and (not _PROJECT_FILES.isdisjoint(folder.files) or 2 * len(others) >= filled):
        return f"its folders hold code or documents ({wording.some(others, 4)})"
    return None


def _masks_beside_photos(folders: list[Folder]) -> str | None:
    pairs = [pair for folder in folders for pair in roles.masks_beside_photos(folder).items()]
    if pairs and 5 * len(pairs) >= sum(len(each.images) for each in folders):
        return f"{pairs[0][0]} seems to be the mask of {pairs[0][1]}"
    return None


def _twin(listing: Listing, folder: Folder, is_top: bool) -> str | None:
    """At the top, a folder named for masks may be a class, such as that of people who wear one."""
    for masks in filter(roles.is_mask_name, folder.subfolders):
        files = listing.walk(folder / masks, IMAGE_SUFFIXES)
        for name in folder.subfolders if files else ():
            photos = [] if "mask" in name.lower() else listing.walk(folder / name, IMAGE_SUFFIXES)
            if not photos or roles.is_mask_name(name):
                continue
            is_plain = roles.is_role_name(masks) and masks.lower() != "mask"
            is_named = roles.without_roles(name) == roles.without_roles(masks)
            if (is_plain and not is_top) or (
                _are_twins(files, photos) and (is_named or is_flat(f"{folder / masks}/{files[0]}"))
            ):
                return f"{folder / masks} seems to hold the masks of {name}"
    return None


def _twin_of_splits(listing: Listing, root: str, top: str) -> str | None:
    """As in Cityscapes, whose photos and masks each have a folder of splits, with one per city."""
    holder = storage.parent(top)
    above, name = storage.parent(holder), storage.name_of(holder)
    is_role = (roles.is_photo_name(name) or roles.is_mask_name(name)) and not split_words(name)
    if is_role and len(above) >= len(root.rstrip("/")):
        return _twin(listing, listing.folder(above), is_top=False)
    return None


def _are_twins(masks: list[str], photos: list[str]) -> bool:
    stems = {roles.without_roles(storage.stem_of(name)) for name in masks}
    own = {roles.without_roles(storage.stem_of(name)) for name in photos}
    return 2 * len(stems & own) > len(stems)


def _other_labels(top: Folder, trees: list[list[Folder]]) -> str | None:
    """The folders are no classes if the start of a table gives one's images different labels."""
    for table in top.paths(".csv", ".tsv")[:_SAMPLED_TABLES]:
        header, *rows = first_rows(table) or [[]]
        columns = [at for at, name in enumerate(header) if is_label_name(name)]
        if len(columns) != 1:
            continue
        owners = defaultdict(list)
        for tree in trees:
            for name in (name for folder in tree for name in folder.files):
                owners[loose_name(name)].append(tree[0].path)
        label_of: dict[str, str] = {}
        for row in (row for row in rows if len(row) == len(header)):
            label, cell = row[columns[0]], max(row, key=lambda cell: "." in cell or "/" in cell)
            folders = owners.get(loose_name(storage.name_of(cell)), [])
            own = [f for f in folders if storage.name_of(f) in cell.split("/")] or folders
            if len(own) == 1 and label_of.setdefault(own[0], label) != label:
                return f"{table} gives the images in {own[0]} several classes"
    return None


def _single_images(listing: Listing, top: Folder, trees: list[list[Folder]]) -> str | None:
    """A folder for each patient or case looks so. Classes would recur in another split."""
    counts = [count for tree in trees if (count := sum(len(each.images) for each in tree))]
    if len(counts) < max(ENOUGH_ITEMS, 0.9 * sum(counts)):
        return None
    recurs = not set(top.subfolders).isdisjoint(classes_of_other_splits(listing, top.path))
    return None if recurs else f"{len(counts):,} folders hold only {sum(counts):,} images"


def _annotations(folders: list[Folder]) -> str | None:
    tables = [path for folder in folders for path in folder.paths(*_TABLES)][:_SAMPLED_TABLES]
    table = next(filter(_SHAPES.matches, tables), None)
    return table and f"{table} has boxes or outlines, in a format that is not supported"


CLASS_FOLDERS = Evidence("folder", (_folders_of_classes,), objection=objection)
