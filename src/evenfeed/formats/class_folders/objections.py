"""Signs that a tree of images is something else than a folder for each class."""

import re
from collections import defaultdict

from evenfeed.core import storage
from evenfeed.display import wording
from evenfeed.formats.discovery import roles
from evenfeed.formats.discovery.image_index import loose_name
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import IMAGE_WORDS, split_words, words
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.tables.csv_reader import first_rows
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.maps import is_flat
from evenfeed.labels.columns import is_label_name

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
        return (
            f"its folders are named for roles or splits ({wording.some(sorted(named or names), 4)})"
        )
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
    counts = [
        (sum(len(each.images) for each in tree), sum(len(each.paths(*_TEXT)) for each in tree))
        for tree in trees
    ]
    others = [
        n for n, (images, text) in zip(folder.subfolders, counts, strict=True) if text > images
    ]
    is_project = not _PROJECT_FILES.isdisjoint(folder.files)
    if others and (is_project or 2 * len(others) >= sum(map(any, counts))):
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
    stems, own = (
        {roles.without_roles(storage.stem_of(n)) for n in each} for each in (masks, photos)
    )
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


def _annotations(folders: list[Folder]) -> str | None:
    tables = [path for folder in folders for path in folder.paths(*_TABLES)][:_SAMPLED_TABLES]
    if table := next(filter(_SHAPES.matches, tables), None):
        return f"{table} has boxes or outlines, in a format that is not supported"
    return None
