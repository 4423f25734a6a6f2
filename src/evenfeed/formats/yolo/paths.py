"""What the paths in YOLO's files mean, now that the dataset has moved."""

import itertools
from collections.abc import Collection, Iterable, Sequence

from evenfeed.core import storage
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import split_words
from evenfeed.formats.discovery.related_folders import follow
from evenfeed.formats.yolo.config import Config


def bases_of(listing: Listing, config: Config) -> list[str]:
    """The folders from which a YAML's paths may count: its `path`, and its own."""
    here = storage.parent(config.file)
    return list(dict.fromkeys([resolve(listing, config.root, [here]) or here, here]))


def resolve(listing: Listing, written: str, bases: Sequence[str], min_parts: int = 1) -> str | None:
    """The file or folder that a path means: as written, else by its tail under one of `bases`.

    A tail has `min_parts` parts or more, and keeps the split's name: train/images never becomes
    images.
    """
    for base in bases:
        path = storage.join(base, written.replace("\\", "/"))
        if storage.is_folder(path) or storage.is_file(path):
            return path
    parts = parts_of(written)
    named = [n for n, part in enumerate(parts) if split_words(part)]
    last = min([len(parts) - min_parts, *named[-1:]])
    found = (follow(listing, base, parts[n:]) for n in range(last + 1) for base in bases)
    return next(filter(None, found), None)


def parts_of(written: str) -> list[str]:
    return [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def shared_parts(paths: Iterable[list[str]]) -> list[str]:
    """The parts with which all begin."""
    columns = zip(*paths, strict=False)
    return [part for part, *_ in itertools.takewhile(lambda each: len(set(each)) == 1, columns)]


def swapped(path: str, old: Collection[str], new: str) -> str:
    """The path with its last part that is in `old` replaced."""
    parts = path.replace("\\", "/").split("/")
    for n in [n for n, part in enumerate(parts) if part.lower() in old][-1:]:
        parts[n] = new
    return "/".join(parts)
