"""Finding the annotations of the wanted split under a folder."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.formats.discovery.folders import Folder, twins
from evenfeed.formats.discovery.naming import is_annotation_folder, split_words, words
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import ExifRule

_MAX_DEPTH = 3
_SIDECARS = "sidecars"


class Source(NamedTuple):
    """The annotations of one split, as a reader has recognised them."""

    path: str
    split: str
    is_folder: bool = False
    """`path` holds a file for each image."""
    is_side_file: bool = False
    """Captions, keypoints and the like: chosen only if nothing better lies beside them."""
    shards: tuple[str, ...] = ()
    is_series: bool = False
    """The shards are all that a folder has of one name, and not the user's choice among them."""


@dataclass(frozen=True)
class Request:
    """What a reader is asked for."""

    source: Source
    images: str | None
    classes: tuple[str, ...] | None
    exif: str | None

    def exif_rule(self, default: str) -> ExifRule:
        return ExifRule((self.exif or default) == "apply", is_to_be_announced=self.exif is None)


class Format(NamedTuple):
    name: str
    find: Callable[[Folder], Iterable[Source]]
    """The sources that a folder's own entries show. It may be given only some of the files."""
    read: Callable[[Request], Contents]
    suffixes: tuple[str, ...] = ()
    """A file with one of these, which no reader claims, gets this one's word on what is wrong."""
    is_last_resort: bool = False
    mirror: str | None = None
    """The word that stands for "images" in the path of an image folder's annotations."""


class Found(NamedTuple):
    format: Format
    source: Source


def find_annotations(root: str, formats: Sequence[Format], split: str | None) -> Found:
    """The shallowest annotations of `split` in a folder, or those that a file holds."""
    known: list[str] = []
    seen: set[str] = set()
    groups = _in_folder(root, formats, seen) if storage.is_folder(root) else _in_file(root, formats)
    for found in groups:
        if known and any(each.format.is_last_resort for each in found):
            break
        names = _names_of(found, root)
        matches = _matches(names, split)
        if len(matches) == 1:
            return found[matches[0]]
        if len(kinds := sorted({repr(found[n].format.name) for n in matches})) > 1:
            raise DataError(
                f"{root} has annotations in the formats {', '.join(kinds)}. "
                "Choose one with format=, or give the annotations' own path."
            )
        if matches:
            fitting = "" if split is None else f" that fit {split!r}"
            listed = ", ".join(repr(names[n]) for n in matches)
            raise DataError(
                f"{root} has several splits{fitting}: {listed}. Choose one with split=."
            )
        known = known or names
    if known:
        remedy = "Leave split= out." if len(known) == 1 else "Choose one of those."
        listed = ", ".join(map(repr, known))
        raise DataError(f"{root} has no split {split!r}, only {listed}. {remedy}")
    raise DataError(
        f"Found no annotations in {root} or {_MAX_DEPTH} levels below it, in {_listed(formats)}. "
        + (_advice(seen) or "Give the path of the annotation file itself.")
    )


def _listed(formats: Sequence[Format]) -> str:
    return f"the format{'s' * (len(formats) > 1)} {', '.join(repr(f.name) for f in formats)}"


def _advice(suffixes: set[str]) -> str:
    if _SIDECARS in suffixes:
        return (
            "The files beside the images are of a kind that is not supported, such as LabelMe's. "
            "Export them as COCO, or pass format='folder' to take the folders as classes."
        )
    if suffixes & {".csv", ".tsv"}:
        return "CSV tables are not supported as annotations; ef.load_labels reads their labels."
    if suffixes & {".zip", ".tar", ".tgz", ".7z", ".rar"}:
        return "Archives are not supported: unpack them."
    if suffixes & IMAGE_SUFFIXES and not suffixes & {".json", ".xml"}:
        return (
            "If the annotations lie elsewhere, give their path. For images without any, make a "
            "subfolder for each class."
        )
    return ""


def _in_file(file: str, formats: Sequence[Format]) -> Iterator[list[Found]]:
    suffix = storage.suffix_of(file)
    found = _recognised([Folder(storage.parent(file), [storage.name_of(file)], [])], formats)
    readers = [format for format in formats if suffix in format.suffixes or len(formats) == 1]
    if not (found or readers):
        raise DataError(
            f"{file} is not in any of {_listed(formats)}. "
            + (_advice({suffix}) or "Export the annotations in one of those.")
        )
    found = found or [Found(readers[0], Source(file, storage.stem_of(file)))]
    alone = [source._replace(path=file, is_folder=False, is_series=False) for _, source in found]
    yield [each._replace(source=source) for each, source in zip(found, alone, strict=True)]


def _in_folder(root: str, formats: Sequence[Format], seen: set[str]) -> Iterator[list[Found]]:
    """By falling preference: annotations under `root`, those that mirror it, the last resort.

    `seen` gathers the suffixes of the files that are passed, and `_SIDECARS` if there are any.
    """
    yield from _by_level(root, [f for f in formats if not f.is_last_resort], seen)
    for format in formats:
        for twin in twins(root, ["images"], [format.mirror]) if format.mirror else ():
            yield from _by_level(twin, [format], set())
    if _SIDECARS not in seen:
        yield _recognised([Folder.read(root)], [f for f in formats if f.is_last_resort])


def _by_level(root: str, formats: Sequence[Format], seen: set[str]) -> Iterator[list[Found]]:
    """On each level, side files come after the others."""
    paths = [root]
    for _ in range(_MAX_DEPTH + 1 if formats else 0):
        folders = list(storage.each(Folder.look_into, paths, is_remote=storage.is_url(root)))
        found = _merged(_recognised(folders, formats))
        yield [each for each in found if not each.source.is_side_file]
        yield [each for each in found if each.source.is_side_file]
        seen.update(suffix for folder in folders for suffix in folder.by_suffix)
        seen.update([_SIDECARS] if any(map(_has_sidecars, folders)) else [])
        paths = [folder / name for folder in folders for name in folder.subfolders]


def _has_sidecars(folder: Folder) -> bool:
    """Whether most of its images have a file of their own name that may annotate them."""
    others = {storage.stem_of(file) for file in folder.paths(".json", ".xml", ".txt")}
    images = folder.paths(*IMAGE_SUFFIXES) if others else []
    return 2 * sum(storage.stem_of(image) in others for image in images) > len(images)


def _recognised(folders: Sequence[Folder], formats: Sequence[Format]) -> list[Found]:
    return [Found(f, source) for folder in folders for f in formats for source in f.find(folder)]


def _merged(found: list[Found]) -> list[Found]:
    """Folders of one split that lie side by side, such as a folder per class, are one source."""
    groups = defaultdict(list)
    for number, (format, source) in enumerate(found):
        is_whole = is_annotation_folder(source.path) or split_words(storage.name_of(source.path))
        is_part = source.is_folder and not is_whole
        key = (format.name, source.split, storage.parent(source.path)) if is_part else number
        groups[key].append(found[number])
    return [
        Found(format, source._replace(path=storage.parent(source.path)) if others else source)
        for (format, source), *others in groups.values()
    ]


def _names_of(found: Sequence[Found], root: str) -> list[str]:
    """The splits' own names where those differ; else with as much of their paths as it takes."""
    sources = [each.source for each in found]
    names = [source.split for source in sources]
    paths = [source.path.removeprefix(root).lstrip("/") for source in sources]
    stems = [path.removesuffix(storage.suffix_of(path)) for path in paths]
    fuller = [s if n in s or n == "all" else f"{s}/{n}" for s, n in zip(stems, names, strict=True)]
    return next((each for each in (names, fuller) if len(set(each)) == len(each)), paths)


def _matches(names: Sequence[str], split: str | None) -> list[int]:
    """The names that fit `split` best."""
    every = list(range(len(names)))
    if split is None:
        return every
    wanted = words(split)
    return (
        [n for n in every if names[n] == split]
        or [n for n in every if words(names[n]) == wanted]
        or [n for n in every if wanted and set(wanted) <= set(words(names[n]))]
    )
