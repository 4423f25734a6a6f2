"""Finding the folder that holds the images which an annotation file names."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from evenfeed.core.errors import DataError
from evenfeed.formats.discovery import (
    Request,
    entries_of,
    is_annotation_folder,
    is_split_name,
    split_words,
    words,
)

_PROBES = 16
_LONGEST_TAIL = 4
_IMAGE_WORDS = {"image", "images", "img", "imgs"}

Spelling = Callable[[int], str]
"""One way to write each item's image name, with forward slashes."""


class _Tier(NamedTuple):
    """Folders that are equally likely."""

    folders: list[Path]
    is_guess: bool = False
    """Nothing in the folders' names speaks for them, so the images' names must fit as written."""


def locate_images(
    request: Request, spellings: Sequence[Spelling], count: int
) -> tuple[Path, list[str]]:
    """The image folder, and the `count` names under it.

    A sample of the names is tried in each likely folder, in each spelling, whole and without its
    leading folders. If none is found the first spelling stands, and reading an image will say so.
    """
    if request.images is not None:
        spellings = [_confined(spell, request.images) for spell in spellings]
    written = spellings[0]
    tails = [_tail(spell, parts) for parts in range(_LONGEST_TAIL, 0, -1) for spell in spellings]
    probes = range(0, count, max(1, count // _PROBES))
    attempts = (
        (tier.folders, candidate)
        for tier in _tiers(request)
        for candidate in (spellings if tier.is_guess else [*spellings, *tails])
    )

    most, way, folders = 0, written, [request.images or request.file.parent]
    for places, candidate in attempts:
        names = list(map(candidate, probes))
        hits = [sum(os.path.isfile(folder / name) for name in names) for folder in places]
        if max(hits, default=0) > most and _keeps_names_apart(candidate, written, count):
            most, way = max(hits), candidate
            folders = [folder for folder, found in zip(places, hits, strict=True) if found == most]
        if most == len(probes):
            break
    if len(folders) > 1 and len({os.path.realpath(f / way(0)) for f in folders}) > 1:
        raise DataError(
            f"The images that {request.file} names are in several folders: "
            f"{', '.join(map(str, folders))}. Choose one with images=."
        )
    return folders[0], [way(item) for item in range(count)]


def _confined(spell: Spelling, folder: Path) -> Spelling:
    """An absolute name must not lead out of the folder that the user chose."""
    prefix = f"{folder.as_posix()}/"
    return lambda item: spell(item).removeprefix(prefix).lstrip("/")


def _tail(spell: Spelling, parts: int) -> Spelling:
    return lambda item: "/".join(spell(item).split("/")[-parts:])


def _keeps_names_apart(way: Spelling, written: Spelling, count: int) -> bool:
    """Without their folders, batch_1/001.jpg and batch_2/001.jpg would become one image."""
    items = range(count)
    return way is written or len(set(map(way, items))) >= len(set(map(written, items)))


def _tiers(request: Request) -> Iterator[_Tier]:
    """Best first. Splits often share file names, so another split's folder is not offered."""
    if request.images is not None:
        yield _Tier([request.images])
        yield from _named_for(request.split, request.images)
        return

    here = request.file.parent
    holder = next(filter(is_annotation_folder, (here, here.parent)), None)
    top = here if holder is None else holder.parent
    if is_split_name(here.name):
        yield from (_Tier([folder]) for folder in (here, here / "images"))
    for parent in (top / "images", top):
        yield from _named_for(request.split, parent)
    yield from (_Tier([folder]) for folder in (top / "images", top, here))

    own = split_words(request.split)
    for parent in (top / "images", top):
        others = [f for f in _subfolders(parent) if not own or split_words(f.name) <= own]
        yield _Tier(others, is_guess=True)
    if holder is None:
        yield _Tier([here.parent / "images" / request.split, here.parent / request.split], True)


def _named_for(split: str, parent: Path) -> Iterator[_Tier]:
    """For the split "train": train itself, then the likes of train2017 and train_images."""

    def essence(name: str) -> set[str]:
        return {word for word in words(name) if word not in _IMAGE_WORDS and not word.isdigit()}

    subfolders, wanted = _subfolders(parent), split_words(split) or essence(split)
    for folders in (
        [folder for folder in subfolders if words(folder.name) == words(split)],
        [folder for folder in subfolders if wanted and essence(folder.name) == wanted],
    ):
        yield _Tier(folders)
        yield _Tier([folder / "images" for folder in folders])


def _subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry.path) for entry in entries_of(folder) if entry.is_dir())
