"""Finding the folder that holds the images which annotations name."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from evenfeed.core.errors import DataError
from evenfeed.core.storage import is_file, is_url, join, name_of, parent
from evenfeed.formats.discovery.folders import Folder
from evenfeed.formats.discovery.image_index import ImageIndex, mend_names
from evenfeed.formats.discovery.naming import (
    IMAGE_WORDS,
    is_annotation_folder,
    is_split_name,
    split_words,
    words,
)
from evenfeed.formats.discovery.search import Request

_PROBES = 16
_LONGEST_TAIL = 4

Spelling = Callable[[int], str]
"""One way to write each item's image name, with forward slashes."""


class _Tier(NamedTuple):
    """Folders that are equally likely."""

    folders: list[str]
    is_guess: bool = False
    """Nothing in the folders' names speaks for them, so the images' names must fit as written."""


def locate_images(
    request: Request, here: str, spellings: Sequence[Spelling], count: int
) -> tuple[str, list[str]]:
    """The image folder for annotations that lie in `here`, and the `count` names under it.

    A sample of the names is tried in each likely folder, in each spelling, whole and without its
    leading folders. A name that is not found stands as written, and reading its image will say so.
    """
    split, origin = request.source.split, request.source.path
    if request.images is not None:
        spellings = [_confined(spell, request.images) for spell in spellings]
    written = spellings[0]
    tails = [_tail(spell, parts) for parts in range(_LONGEST_TAIL, 0, -1) for spell in spellings]
    probes = range(0, count, max(1, count // _PROBES))
    leads_elsewhere = all("/" in written(item) for item in probes)

    def attempts() -> Iterator[tuple[list[str], Spelling]]:
        if leads_elsewhere and request.images is None:
            yield [here], written
        for tier in _tiers(request, here):
            for candidate in spellings if tier.is_guess else [*spellings, *tails]:
                yield tier.folders, candidate

    most, way, folders = 0, written, [request.images or here]
    tried: dict[str, bool] = {}
    for places, candidate in attempts():
        paths = [[join(folder, candidate(item)) for item in probes] for folder in places]
        tried |= {path: is_file(path) for each in paths for path in each if path not in tried}
        hits = [sum(map(tried.__getitem__, each)) for each in paths]
        if max(hits, default=0) > most and _keeps_names_apart(candidate, written, count):
            most, way = max(hits), candidate
            folders = [folder for folder, found in zip(places, hits, strict=True) if found == most]
        if most == len(probes):
            break
    if len(folders) > 1 and len({os.path.realpath(join(f, way(0))) for f in folders}) > 1:
        raise DataError(
            f"The images that {origin} names are in several folders: "
            f"{', '.join(folders)}. Choose one with images=."
        )

    folder = folders[0] if most else _by_likeness(request, here, list(map(written, probes)))
    names = [way(item) for item in range(count)]
    if folder is None or (is_url(folder) and most == len(probes)):  # listing a bucket takes long
        return folders[0], names
    return folder, mend_names(folder, names, split, origin, is_chosen=folder == request.images)


def _by_likeness(request: Request, here: str, names: list[str]) -> str | None:
    """The first likely folder that has one of these images in another spelling."""
    likely = (f for tier in _tiers(request, here) if not tier.is_guess for f in tier.folders)
    for folder in dict.fromkeys(likely):
        index = ImageIndex(folder, request.source.split, is_chosen=folder == request.images)
        if any(map(index.candidates, names)):
            return folder
    return None


def _confined(spell: Spelling, folder: str) -> Spelling:
    """An absolute name must not lead out of the folder that the user chose."""
    return lambda item: spell(item).removeprefix(f"{folder}/").lstrip("/")


def _tail(spell: Spelling, parts: int) -> Spelling:
    return lambda item: "/".join(spell(item).split("/")[-parts:])


def _keeps_names_apart(way: Spelling, written: Spelling, count: int) -> bool:
    """Without their folders, batch_1/001.jpg and batch_2/001.jpg would become one image."""
    items = range(count)
    return way is written or len(set(map(way, items))) >= len(set(map(written, items)))


def _tiers(request: Request, here: str) -> Iterator[_Tier]:
    """Best first. Splits often share file names, so another split's folder is not offered."""
    split = request.source.split
    if request.images is not None:
        yield _Tier([request.images])
        yield from _named_for(split, request.images)
        return

    holder = next(filter(is_annotation_folder, (here, parent(here))), None)
    top = here if holder is None else parent(holder)
    if is_split_name(name_of(here)):
        yield from (_Tier([folder]) for folder in (here, *_image_folders(here)))
    holders = [*_image_folders(top), top]
    for folder in holders:
        yield from _named_for(split, folder)
    yield from (_Tier([folder]) for folder in (*holders, here))

    own = split_words(split)
    for folder in holders:
        others = [f for f in _subfolders(folder) if not own or split_words(name_of(f)) <= own]
        yield _Tier(others, is_guess=True)
    if holder is None:
        above = parent(here)
        yield _Tier([join(above, f"images/{split}"), join(above, split)], is_guess=True)
        if request.source.is_folder:  # such as xml beside images
            yield from (_Tier([folder]) for folder in _image_folders(above))


def _named_for(split: str, holder: str) -> Iterator[_Tier]:
    """For the split "train": train itself, then the likes of train2017 and train_images."""

    def essence(name: str) -> set[str]:
        return {word for word in words(name) if word not in IMAGE_WORDS and not word.isdigit()}

    subfolders, wanted = _subfolders(holder), split_words(split) or essence(split)
    for folders in (
        [folder for folder in subfolders if words(name_of(folder)) == words(split)],
        [folder for folder in subfolders if wanted and essence(name_of(folder)) == wanted],
    ):
        yield _Tier(folders)
        yield _Tier([images for folder in folders for images in _image_folders(folder)])


def _image_folders(holder: str) -> list[str]:
    return [folder for folder in _subfolders(holder) if name_of(folder).lower() in IMAGE_WORDS]


def _subfolders(path: str) -> list[str]:
    folder = Folder.look_into(path)
    return [folder / name for name in folder.subfolders]
