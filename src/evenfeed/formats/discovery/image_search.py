"""Finding the images that annotations name, though the names may be stale or misspelled."""

import functools
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

from evenfeed.core.errors import DataError, UnavailableError
from evenfeed.core.spacing import evenly_spaced
from evenfeed.core.storage import inside, is_file, is_url, is_web, join, name_of, parent
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import (
    IMAGE_WORDS,
    fold_case,
    is_annotation_folder,
    is_image_folder,
    is_split_name,
    loose_name,
    split_words,
    words,
)
from evenfeed.formats.discovery.roles import is_role_name
from evenfeed.images.decoding import IMAGE_SUFFIXES

_PROBES = 16
_LONGEST_TAIL = 4

Spelling = Callable[[int], str]
"""Gives an item's image name, with forward slashes, in one of the ways that it may be written."""


class ImageIndex:
    """Finds images by name, in any case and with any suffix."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for image in images:
            self._by_name[loose_name(name_of(image))].append(image)

    def candidates(self, written: str) -> list[str]:
        """The images that fit best. batch_1/a.jpg never stands in for batch_2/a.jpg."""
        *folders, name = fold_case(unquote(written)).split("/")
        fits = defaultdict(list)
        for image in self._by_name.get(loose_name(name_of(written)), ()):
            *own_folders, own_name = fold_case(unquote(image)).split("/")
            pairs = list(zip(folders[::-1], own_folders[::-1], strict=False))
            if all(a == b for a, b in pairs):
                fits[len(pairs), own_name == name].append(image)
        return fits[max(fits)] if fits else []


class _Tier(NamedTuple):
    """Folders that are equally likely."""

    folders: list[str]
    is_guess: bool = False
    """Nothing in the folders' names speaks for them, so the images' names must fit as written."""


@dataclass(frozen=True)
class ImageSearch:
    """The search for the images of one source.

    Attributes:
        here: The folder in which the annotation files lie.
        chosen: The image folder that the user gave, if any.
    """

    listing: Listing
    source: Source
    here: str
    chosen: str | None

    def locate(self, spellings: Sequence[Spelling], count: int) -> tuple[str, list[str]]:
        """The image folder, and the names under it of all `count` items.

        A sample of the names is tried in each likely folder, in each spelling, whole and without
        its leading folders. A name that is not found stays as written, and reading its image will
        say so.
        """
        if self.chosen is not None:
            spellings = [_confined(spell, self.chosen) for spell in spellings]
        written, probes = spellings[0], range(0, count, max(1, count // _PROBES))
        max_hits, best, folders = 0, written, [self.chosen or self.here]
        exists = functools.cache(is_there)
        for places, spelling in self._attempts(spellings, probes):
            hits = {p: sum(exists(join(p, spelling(item))) for item in probes) for p in places}
            most = max(hits.values(), default=0)
            if most > max_hits and _keeps_names_apart(spelling, written, count):
                max_hits, best = most, spelling
                folders = [place for place in places if hits[place] == max_hits]
            if max_hits == len(probes):
                break
        if len(folders) > 1 and len({os.path.realpath(join(f, best(0))) for f in folders}) > 1:
            raise DataError(
                f"The images that {self.source.path} names are in several folders: "
                f"{', '.join(folders)}. Choose one with images=."
            )

        folder = folders[0] if max_hits else self._with_similar_names(list(map(written, probes)))
        names = [best(item) for item in range(count)]
        # Listing a bucket takes long, so remote names are trusted if every probe was found.
        if folder is None or (is_url(folder) and max_hits == len(probes)):
            return folders[0], names
        return folder, self.corrected(folder, names)

    def corrected(self, folder: str, names: list[str]) -> list[str]:
        """Replaces each name that is no file under `folder` by that of the image which it means."""
        listed: dict[str, set[str]] = {}
        missing = []
        for name in names:
            holder, own = posixpath.split(name)
            if holder not in listed:
                listed[holder] = set(self.listing.folder_or_empty(join(folder, holder)).files)
            if own not in listed[holder]:
                missing.append(name)
        if not missing:
            return names

        index, written, meant = self._index(folder), set(names), {}
        for name in missing:
            candidates = [image for image in index.candidates(name) if image not in written]
            if len(candidates) > 1:
                raise DataError(
                    f"{self.source.path} names the image {name!r}, which could be {candidates[0]} "
                    f"or {candidates[1]} in {folder}. Correct the name, or choose a folder with "
                    "images=."
                )
            meant[name] = candidates[0] if candidates else name
        claims = Counter(meant.values())  # Two names must not become one image.
        return [meant[n] if n in meant and claims[meant[n]] == 1 else n for n in names]

    def _index(self, folder: str) -> ImageIndex:
        """Subfolders are searched only if the user chose the folder, or its name speaks for it."""
        is_deep = folder == self.chosen or is_image_folder(folder) or is_split_name(name_of(folder))
        own = split_words(self.source.split)

        def skips(name: str) -> bool:
            return not is_deep or (is_split_name(name) and not split_words(name) <= own)

        return ImageIndex(self.listing.walk(folder, IMAGE_SUFFIXES, skips))

    def _attempts(
        self, spellings: Sequence[Spelling], probes: range
    ) -> Iterator[tuple[list[str], Spelling]]:
        """Each group of folders with each spelling to try in it, likeliest first."""
        written = spellings[0]
        if self.chosen is None and all("/" in written(item) for item in probes):
            yield [self.here], written
        tails = [_tail(spell, n) for n in range(_LONGEST_TAIL, 0, -1) for spell in spellings]
        for tier in self._tiers():
            for spelling in spellings if tier.is_guess else [*spellings, *tails]:
                yield tier.folders, spelling

    def _with_similar_names(self, names: list[str]) -> str | None:
        """The first likely folder that has one of these images in another case or suffix."""
        likely = (f for tier in self._tiers() if not tier.is_guess for f in tier.folders)
        fitting = (f for f in dict.fromkeys(likely) if any(map(self._index(f).candidates, names)))
        return next(fitting, None)

    def _tiers(self) -> Iterator[_Tier]:
        """The best come first. Splits often share file names, so no other split's is offered."""
        if self.chosen is not None:
            yield _Tier([self.chosen])
            yield from self._named_for_split(self.chosen)
            yield from self._unlisted(self.chosen)
            return

        here, split = self.here, self.source.split
        annotations = next(filter(is_annotation_folder, (here, parent(here))), None)
        top = here if annotations is None else parent(annotations)
        if is_split_name(name_of(here)):
            yield from (_Tier([folder]) for folder in (here, *self._image_folders(here)))
        holders = [*self._image_folders(top), top]
        if annotations is not None:
            # A folder such as my_annotations/ may hold a whole dataset, and lie beside others.
            inner = self._image_folders(here)
            holders = [*holders, *inner] if is_role_name(name_of(here)) else [*inner, *holders]
        for holder in holders:
            yield from self._named_for_split(holder)
        yield from (_Tier([folder]) for folder in (*holders, here))

        own = split_words(split)
        for below in map(self._subfolders, holders):
            others = [f for f in below if not own or split_words(name_of(f)) <= own]
            yield _Tier(others, is_guess=True)
        if annotations is None:
            above = parent(here)
            yield _Tier([join(above, f"images/{split}"), join(above, split)], is_guess=True)
            if self.source.is_folder:  # A folder such as xml/ may lie beside images/.
                yield from (_Tier([folder]) for folder in self._image_folders(above))
        yield from self._unlisted(top)

    def _unlisted(self, top: str) -> Iterator[_Tier]:
        """A web server need not list its folders, so the usual names are tried there."""
        split = self.source.split
        for name in (split, f"images/{split}", "images") if is_web(top) else ():
            yield _Tier([join(top, name)], is_guess=True)

    def _named_for_split(self, holder: str) -> Iterator[_Tier]:
        """For the split "train", this gives train, and then such as train2017 and train_images."""
        split, subfolders = self.source.split, self._subfolders(holder)
        wanted = split_words(split) or _distinctive_words(split)
        for folders in (
            [f for f in subfolders if words(name_of(f)) == words(split)],
            [f for f in subfolders if wanted and _distinctive_words(name_of(f)) == wanted],
        ):
            yield _Tier(folders)
            yield _Tier([images for folder in folders for images in self._image_folders(folder)])

    def _image_folders(self, holder: str) -> list[str]:
        return [f for f in self._subfolders(holder) if name_of(f).lower() in IMAGE_WORDS]

    def _subfolders(self, holder: str) -> list[str]:
        return self.listing.folder_or_empty(holder).subfolder_paths()


def probe(folder: str, names: list[str]) -> int:
    """How many of a sample of the names are files under the folder."""
    return sum(is_there(join(folder, name)) for name in evenly_spaced(names, _PROBES))


def is_there(path: str) -> bool:
    """A server that may not list its files answers 403 for one that it lacks."""
    try:
        return is_file(path)
    except UnavailableError as error:
        if isinstance(error.__cause__, PermissionError):
            return False
        raise


def _distinctive_words(name: str) -> set[str]:
    return {word for word in words(name) if word not in IMAGE_WORDS and not word.isdigit()}


def _confined(spell: Spelling, folder: str) -> Spelling:
    """An absolute name must not lead out of the folder that the user chose."""
    return lambda item: inside(folder, spell(item))


def _tail(spell: Spelling, parts: int) -> Spelling:
    return lambda item: "/".join(spell(item).split("/")[-parts:])


def _keeps_names_apart(spell: Spelling, written: Spelling, count: int) -> bool:
    """Without their folders, batch_1/001.jpg and batch_2/001.jpg would become one image."""
    items = range(count)
    return spell is written or len(set(map(spell, items))) >= len(set(map(written, items)))
