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


def is_split_name(name: str) -> bool:
    """True of "val" and "train2017", but not of "my_test_project"."""
    own = split_words(name)
    return bool(own) and all(word in own or word.isdigit() for word in words(name))


def is_annotation_folder(folder: Path) -> bool:
    return bool({"annotation", "annotations", "ann", "anns", "labels"} & set(words(folder.name)))


def entries_of(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries, without hidden ones and archive litter."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    except OSError:  # such as lost+found: what cannot be listed is not searched
        return []


def find_annotations(root: Path, formats: Sequence[Format], split: str | None) -> Found:
    """`root` itself if it is a file, else the shallowest annotation file of `split` under it."""
    kinds = " or ".join(format.description for format in formats)
    known: list[str] = []
    for found in _groups(root, formats):
        names = [each.split for each in found]
        if len(set(names)) < len(names):
            names = [each.file.relative_to(root).with_suffix("").as_posix() for each in found]
        matches = _matches(names, split)
        if len(matches) == 1:
            return found[matches[0]]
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
        f"Found no {kinds} in {root} or {_MAX_DEPTH} levels below it. "
        "Give the path of the annotation file itself."
    )


def _groups(root: Path, formats: Sequence[Format]) -> Iterator[list[Found]]:
    """Annotation files by falling preference: level by level, with side files after the others."""
    if not root.is_dir():
        # A file that no reader claims goes to the first, whose error says what is wrong with it.
        unclaimed = Found(formats[0], root, root.stem, is_side_file=False)
        yield [next(_recognised([str(root)], formats), unclaimed)]
        return
    folders = [str(root)]
    for _ in range(_MAX_DEPTH + 1):
        entries = [entry for folder in folders for entry in entries_of(folder)]
        files = [entry.path for entry in entries if entry.is_file()]
        found = sorted(_recognised(files, formats), key=lambda each: each.file)
        yield [each for each in found if not each.is_side_file]
        yield [each for each in found if each.is_side_file]
        folders = [entry.path for entry in entries if entry.is_dir()]


def _recognised(files: Sequence[str], formats: Sequence[Format]) -> Iterator[Found]:
    for file in files:
        for format in formats:
            if recognition := format.recognises(file):
                yield Found(format, Path(file), recognition.split, recognition.is_side_file)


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
