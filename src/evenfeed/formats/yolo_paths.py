"""What the paths in YOLO's files mean, now that the dataset has moved."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from evenfeed.core import storage
from evenfeed.formats.folders import Folder
from evenfeed.formats.naming import split_words, words


class Paths:
    """Lists each folder once. Names match in any letter case, and "val" matches "valid"."""

    def __init__(self) -> None:
        self.folder = cache(Folder.look_into)
        self._children = cache(self._index)

    def resolve(self, written: str, bases: Sequence[str], least: int = 1) -> str | None:
        """The file or folder that a path means: as written, else by its tail under one of `bases`.

        A tail has at `least` so many parts, and keeps the split's name: train/images never
        becomes images.
        """
        for base in bases:
            path = storage.join(base, written.replace("\\", "/"))
            if storage.is_folder(path) or storage.is_file(path):
                return path
        parts = parts_of(written)
        named = [n for n, part in enumerate(parts) if split_words(part)]
        last = min([len(parts) - least, *named[-1:]])
        found = (self.follow(base, parts[n:]) for n in range(last + 1) for base in bases)
        return next(filter(None, found), None)

    def twins(self, folder: str, old: Collection[str], new: Sequence[str]) -> Iterator[str]:
        """The folders that have one of the `new` words in place of an `old`, from the deepest."""
        holder, rest = folder, list[str]()
        while (above := storage.parent(holder)) != holder:
            name = storage.name_of(holder)
            for word in new if any(each in old for each in words(name)) else ():
                twin = " ".join(word if each in old else each for each in words(name))
                if found := self.follow(above, [twin, *rest]):
                    yield found
            holder, rest = above, [name, *rest]

    def follow(self, base: str, parts: Sequence[str]) -> str | None:
        for part in parts:
            alike = self._children(base).get(tuple(words(part)), [])
            fits = [part] if part in alike else alike
            if len(fits) != 1:
                return None
            base = self.folder(base) / fits[0]
        return base

    def _index(self, path: str) -> dict[tuple[str, ...], list[str]]:
        """Subfolders and lists, by their words."""
        folder, children = self.folder(path), defaultdict(list)
        for name in folder.subfolders + folder.by_suffix.get(".txt", []):
            children[tuple(words(name))].append(name)
        return children


def parts_of(written: str) -> list[str]:
    return [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def swapped(path: str, old: Collection[str], new: str) -> str:
    """The path with its last part that is in `old` replaced."""
    parts = path.replace("\\", "/").split("/")
    for n in [n for n, part in enumerate(parts) if part.lower() in old][-1:]:
        parts[n] = new
    return "/".join(parts)
