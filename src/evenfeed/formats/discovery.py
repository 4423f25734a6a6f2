"""Finding the annotation file of the wanted split under a folder."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents

_MAX_DEPTH = 3
_SYNONYMS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}
_SPLIT_WORDS = {"train", "val", "test", "trainval"}


@dataclass(frozen=True)
class Request:
    """What a reader is asked for."""

    file: Path
    split: str
    images: Path | None
    classes: tuple[str, ...] | None
    exif: str | None


@dataclass(frozen=True)
class Recognition:
    """A reader's word that a file is in its format."""

    split: str
    is_side_file: bool = False
    """Captions, keypoints and the like: chosen only if nothing better lies beside them."""


@dataclass(frozen=True)
class Format:
    description: str
    recognises: Callable[[str], Recognition | None]
    read: Callable[[Request], Contents]


@dataclass(frozen=True)
class Found:
    format: Format
    file: Path
    split: str
    is_side_file: bool


def words(name: str) -> list[str]:
    """The words and numbers of a name, in one spelling: "Valid_2017" gives ["val", "2017"]."""
    return [_SYNONYMS.get(word, word) for word in re.findall(r"[^\W\d_]+|\d+", name.casefold())]


def split_words(name: str) -> set[str]:
    """Which of train, val and test a name mentions."""
    return _SPLIT_WORDS.intersection(words(name))


def entries_of(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries, without hidden ones and archive litter."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    except OSError:  # such as lost+found: what cannot be listed is not searched
        return []


def find_annotations(root: Path, formats: Sequence[Format], split: str | None) -> Found:
    """`root` itself if it is a file, else the shallowest annotation file of `split` under it."""
    if not root.is_dir():
        # A file that no reader claims goes to the first, whose error says what is wrong with it.
        unclaimed = Found(formats[0], root, root.stem, is_side_file=False)
        return _choose([next(_recognised([str(root)], formats), unclaimed)], root, split)
    folders = [str(root)]
    for _ in range(_MAX_DEPTH + 1):
        entries = [entry for folder in folders for entry in entries_of(folder)]
        found = list(_recognised([entry.path for entry in entries if entry.is_file()], formats))
        if found:
            found.sort(key=lambda each: each.file)
            return _choose([each for each in found if not each.is_side_file] or found, root, split)
        folders = [entry.path for entry in entries if entry.is_dir()]
    kinds = " or ".join(format.description for format in formats)
    raise DataError(
        f"Found no {kinds} in {root} or {_MAX_DEPTH} levels below it. "
        "Give the path of the annotation file itself."
    )


def _recognised(files: Sequence[str], formats: Sequence[Format]) -> Iterator[Found]:
    for file in files:
        for format in formats:
            if recognition := format.recognises(file):
                yield Found(format, Path(file), recognition.split, recognition.is_side_file)


def _choose(found: Sequence[Found], root: Path, split: str | None) -> Found:
    names = [each.split for each in found]
    if len(set(names)) < len(names):
        names = [each.file.relative_to(root).with_suffix("").as_posix() for each in found]
    matches = list(range(len(found)))
    if split is not None:
        wanted = words(split)
        matches = (
            [n for n in matches if names[n] == split]
            or [n for n in matches if words(names[n]) == wanted]
            or [n for n in matches if wanted and set(wanted) <= set(words(names[n]))]
        )
    if len(matches) == 1:
        return found[matches[0]]
    listed = ", ".join(repr(names[n]) for n in matches or range(len(found)))
    if matches:
        fitting = "" if split is None else f" that fit {split!r}"
        raise DataError(f"{root} has several splits{fitting}: {listed}. Choose one with split=.")
    remedy = "Leave split= out." if len(found) == 1 else "Choose one of those."
    raise DataError(f"{root} has no split {split!r}, only {listed}. {remedy}")
