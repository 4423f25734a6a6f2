"""Listing folders, without hidden files and the litter of archives."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.formats.discovery.naming import is_split_name, split_words, words
from evenfeed.images.decoding import IMAGE_SUFFIXES

_LITTER = (".", "__MACOSX", "@eaDir", "__pycache__")
_listed: ContextVar[dict[str, "Folder"]] = ContextVar("listed")


@contextmanager
def listing_once(*locations: str | None) -> Iterator[None]:
    """The block sees these locations as they are now, and lists no folder a second time."""
    for location in filter(None, locations):
        storage.forget_listings(location)
    token = _listed.set({})
    try:
        yield
    finally:
        _listed.reset(token)


@dataclass(frozen=True)
class Folder:
    """The names in a folder, sorted."""

    path: str
    files: list[str]
    subfolders: list[str]

    @classmethod
    def read(cls, path: str) -> "Folder":
        listed = _listed.get({})
        if path not in listed:
            files, subfolders = (
                sorted(name for name in names if not name.startswith(_LITTER))
                for names in storage.entries(path)
            )
            listed[path] = cls(path, files, subfolders)
        return listed[path]

    @classmethod
    def look_into(cls, path: str) -> "Folder":
        """For searches, which pass over what they may not list, such as lost+found."""
        try:
            return cls.read(path)
        except DataError as error:
            if storage.is_url(path) and not isinstance(error.__cause__, PermissionError):
                raise
            return cls(path, [], [])

    @cached_property
    def by_suffix(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in self.files:
            groups[storage.suffix_of(name)].append(name)
        return dict(groups)

    @cached_property
    def by_words(self) -> dict[tuple[str, ...], list[str]]:
        """Subfolders and text files."""
        groups = defaultdict(list)
        for name in self.subfolders + self.by_suffix.get(".txt", []):
            groups[tuple(words(name))].append(name)
        return dict(groups)

    @property
    def has_images(self) -> bool:
        return not self.by_suffix.keys().isdisjoint(IMAGE_SUFFIXES)

    def paths(self, *suffixes: str) -> list[str]:
        """Those of the files with one of these suffixes."""
        return [self / name for suffix in suffixes for name in self.by_suffix.get(suffix, ())]

    def child(self, name: str) -> str | None:
        """The subfolder with this name in lower case."""
        return next((self / each for each in self.subfolders if each.lower() == name), None)

    def __truediv__(self, name: str) -> str:
        return f"{self.path.removesuffix('/')}/{name}"


def walk(
    top: str, suffixes: Collection[str], skips: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """The files with these suffixes at any depth, relative to `top` and sorted."""
    found: list[str] = []
    pending: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while pending:
        prefix, ancestors = pending.pop()
        path = storage.join(top, prefix)
        folder = Folder.read(path)
        real = path if storage.is_url(path) else os.path.realpath(path)
        if real in ancestors:  # a link back up the tree
            continue
        found += [prefix + name for suffix in suffixes for name in folder.by_suffix.get(suffix, ())]
        below = [name for name in folder.subfolders if not skips(name)]
        pending += [(f"{prefix}{name}/", (*ancestors, real)) for name in below]
    return sorted(found)


def walk_split(top: str, suffixes: Collection[str]) -> list[str]:
    """`walk`, without train/ and val/ where they lie beside the files, of which they are copies."""
    names = walk(top, suffixes)
    if all("/" in name for name in names):
        return names
    return [name for name in names if "/" not in name or not is_split_name(name.partition("/")[0])]


def other_splits(folder: str) -> list[str]:
    """The folders that are to their splits what this one is to its own: val/xml for train/xml."""

    def essence(name: str) -> list[str]:
        return [word for word in words(name) if not (split_words(word) or word.isdigit())]

    def is_counterpart(name: str, own: str) -> bool:
        is_other_split = split_words(name) not in (set(), split_words(own))
        return name == own or (is_other_split and essence(name) == essence(own))

    parts = [storage.name_of(storage.join(folder, "../" * level)) for level in (2, 1, 0)]
    parts = list(itertools.dropwhile(lambda part: not split_words(part), parts))
    found = [storage.join(folder, "../" * len(parts))]
    for part in parts:
        found = [
            above / name
            for above in map(Folder.look_into, found)
            for name in above.subfolders
            if (is_counterpart(name, part) if split_words(part) else name == part)
        ]
    return [path for path in found if path != folder]


def follow(base: str, parts: Sequence[str]) -> str | None:
    """The path under `base`, where names match in any letter case, and "val" matches "valid"."""
    for part in parts:
        folder = Folder.look_into(base)
        alike = folder.by_words.get(tuple(words(part)), [])
        fits = [part] if part in alike else alike
        if len(fits) != 1:
            return None
        base = folder / fits[0]
    return base


def twins(folder: str, old: Collection[str], new: Sequence[str]) -> Iterator[str]:
    """The folders that have one of the `new` words in place of an `old`, from the deepest."""
    holder, rest = folder, list[str]()
    while (above := storage.parent(holder)) != holder:
        name = storage.name_of(holder)
        for word in new if any(each in old for each in words(name)) else ():
            twin = " ".join(word if each in old else each for each in words(name))
            if found := follow(above, [twin, *rest]):
                yield found
        holder, rest = above, [name, *rest]


def upwards(folder: str, levels: int) -> list[Folder]:
    """A folder and those above it, nearest first."""
    paths = dict.fromkeys(storage.join(folder, "../" * level) for level in range(levels + 1))
    return [Folder.look_into(path) for path in paths]


def peek(file: str, start: int, count: int) -> bytes:
    """Empty for a local file that cannot be read. A failure of the network is raised."""
    try:
        return storage.read(file, start, count)
    except DataError:
        if storage.is_url(file):
            raise
        return b""


def head(file: str, count: int = 2**12) -> bytes:
    """The start of a text file, without the NULs of UTF-16, by which to recognise it."""
    return peek(file, 0, count).replace(b"\0", b"")


def spread(names: list[str], count: int) -> list[str]:
    """About `count` of the names, from all over the list."""
    return names[:: max(1, len(names) // count)]
