"""Listing folders, each only once, without hidden files, what archivers leave behind, and what
evenfeed has written."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.ledger import LEDGER
from evenfeed.formats.discovery.naming import is_split_name, words
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.images.decoding import IMAGE_SUFFIXES

_IGNORED_PREFIXES = (".", "__MACOSX", "@eaDir", "__pycache__")
# Saved COCO files that have no record begin so.
_SAVED = Signature(rb'\A\{"info":\{\},"images":\[')
_PARTS = {"train.json", "val.json", "test.json"}


@dataclass(frozen=True)
class Folder:
    """The names in a folder, sorted."""

    path: str
    files: list[str]
    subfolders: list[str]
    has_record: bool = False
    """Whether evenfeed has left its record of what it wrote here."""
    has_arrays: bool = False
    """Whether `.npy` files are its images if it has no others, and no subfolders."""

    @cached_property
    def by_suffix(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in self.files:
            groups[storage.suffix_of(name)].append(name)
        is_bare = not self.subfolders and groups.keys().isdisjoint(IMAGE_SUFFIXES)
        if self.has_arrays and is_bare and ".npy" in groups:
            groups[".tif"] = groups.pop(".npy")  # Readers then find them as they find any image.
        return dict(groups)

    @cached_property
    def by_words(self) -> dict[tuple[str, ...], list[str]]:
        """The subfolders and text files, grouped by the words of their names."""
        groups = defaultdict(list)
        for name in self.subfolders + self.by_suffix.get(".txt", []):
            groups[tuple(words(name))].append(name)
        return dict(groups)

    @cached_property
    def own(self) -> "Folder":
        """It as it would be without what evenfeed has written there."""
        output = _written_in(self.path) if self.has_record else set()
        are_parts = not (self.has_record or self.subfolders) and _PARTS.issuperset(self.files)
        if are_parts and all(_SAVED.matches(self / name) for name in self.files):
            output = set(self.files)
        if not output:
            return self
        files = [name for name in self.files if name not in output]
        return Folder(self.path, files, [name for name in self.subfolders if name not in output])

    @property
    def has_images(self) -> bool:
        return not self.by_suffix.keys().isdisjoint(IMAGE_SUFFIXES)

    @property
    def images(self) -> list[str]:
        return sorted(name for suffix in IMAGE_SUFFIXES for name in self.by_suffix.get(suffix, ()))

    def paths(self, *suffixes: str) -> list[str]:
        """The paths of the files that have one of these suffixes."""
        return [self / name for suffix in suffixes for name in self.by_suffix.get(suffix, ())]

    def subfolder_paths(self) -> list[str]:
        return [self / name for name in self.subfolders]

    def child(self, name: str) -> str | None:
        """The path of the subfolder whose name, in lower case, is `name`."""
        return next((self / each for each in self.subfolders if each.lower() == name), None)

    def __truediv__(self, name: str) -> str:
        if "?" in self.path:
            return storage.join(self.path, name)
        return f"{self.path.removesuffix('/')}/{name}"


class Listing:
    """Remembers the folders that have been listed, so that one load lists none of them twice.

    It does not notice later changes to those folders, so each load makes its own.
    """

    def __init__(self, *, has_arrays: bool = False) -> None:
        self._folders: dict[str, Folder] = {}
        self._has_arrays = has_arrays

    def folder(self, path: str) -> Folder:
        """A folder that does not exist is empty. One that cannot be listed is a `DataError`."""
        if path not in self._folders:
            entries = storage.entries(path)
            files, subfolders = (
                sorted(name for name in names if not name.startswith(_IGNORED_PREFIXES))
                for names in entries
            )
            has_record = LEDGER in entries[0]
            self._folders[path] = Folder(path, files, subfolders, has_record, self._has_arrays)
        return self._folders[path]

    def folder_or_empty(self, path: str) -> Folder:
        """Takes a folder that may not be listed, such as lost+found, for empty.

        Searches use this, since they pass folders that are no part of the dataset. A failure of
        the network is still raised.
        """
        try:
            return self.folder(path)
        except DataError as error:
            if storage.is_url(path) and not isinstance(error.__cause__, PermissionError):
                raise
            return Folder(path, [], [])

    def _is_output(self, path: str, levels: int = 2) -> bool:
        """Whether evenfeed wrote there, and it has none of the user's own images."""
        folder = self.folder_or_empty(path)
        if (own := folder.own) is not folder:
            below = (self.walk(each, IMAGE_SUFFIXES) for each in own.subfolder_paths())
            return not (own.has_images or any(below))
        is_wrapper = bool(levels and folder.subfolders and not folder.files)
        return is_wrapper and all(self._is_output(p, levels - 1) for p in folder.subfolder_paths())

    def without_output(self, folder: Folder) -> Folder:
        """The folder as it was before evenfeed wrote subfolders into it."""
        own = [name for name in folder.subfolders if not self._is_output(folder / name)]
        return replace(folder, subfolders=own)

    def images_beside(self, top: str, names: Collection[str]) -> list[str]:
        """The images in the folders that these names under `top` lie in, relative to `top`."""
        prefixes = sorted({name[: name.rfind("/") + 1] for name in names})
        return [
            p + name for p in prefixes for name in self.folder_or_empty(storage.join(top, p)).images
        ]

    def upwards(self, path: str, levels: int) -> list[Folder]:
        """A folder and up to `levels` folders above it, nearest first."""
        paths = dict.fromkeys(storage.join(path, "../" * level) for level in range(levels + 1))
        return list(map(self.folder_or_empty, paths))

    def walk(
        self, top: str, suffixes: Collection[str], skips: Callable[[str], bool] = lambda _: False
    ) -> list[str]:
        """The files with these suffixes at any depth, relative to `top` and sorted.

        A subfolder is left out if `skips` is true of its name.
        """
        return sorted(
            prefix + name
            for prefix, folder in self.tree(top, skips)
            for suffix in suffixes
            for name in folder.by_suffix.get(suffix, ())
        )

    def tree(
        self, top: str, skips: Callable[[str], bool] = lambda _: False, *, is_lenient: bool = False
    ) -> Iterator[tuple[str, Folder]]:
        """`top` and every folder below it, each with the prefix of its files' names under `top`.

        What evenfeed wrote below `top` is left out. `is_lenient` lists them as
        `folder_or_empty` does.
        """
        pending: list[tuple[str, tuple[str, ...]]] = [("", ())]
        while pending:
            prefix, ancestors = pending.pop()
            path = storage.join(top, prefix)
            folder = self.folder_or_empty(path) if is_lenient else self.folder(path)
            real = path if storage.is_url(path) else os.path.realpath(path)
            # A folder that is its own ancestor is a link back up the tree.
            if real in ancestors:
                continue
            folder = folder.own if prefix else folder
            yield prefix, folder
            below = [name for name in folder.subfolders if not skips(name)]
            pending += [(f"{prefix}{name}/", (*ancestors, real)) for name in below]

    def walk_split(self, top: str, suffixes: Collection[str]) -> list[str]:
        """Like `walk`, but if `top` has such files itself, its train/ and val/ are left out.

        In that layout, the splits' folders hold copies of the files that lie beside them.
        """
        names = self.walk(top, suffixes)
        if all("/" in name for name in names):
            return names
        return [n for n in names if "/" not in n or not is_split_name(n.partition("/")[0])]


def is_saved(file: str) -> bool:
    folder = storage.parent(file)
    has_record = not storage.is_web(file) and storage.is_file(storage.join(folder, LEDGER))
    return (has_record and storage.name_of(file) in _written_in(folder)) or _SAVED.matches(file)


def _written_in(folder: str) -> set[str]:
    """A record that is damaged says that nothing is ours."""
    with suppress(DataError, ValueError, RecursionError, msgspec.ValidationError):
        outputs = json.loads(storage.read(storage.join(folder, LEDGER)))
        listed = msgspec.convert(outputs, list[dict[str, str]])
        return {name.partition("/")[0] for output in listed for name in output}
    return set()
