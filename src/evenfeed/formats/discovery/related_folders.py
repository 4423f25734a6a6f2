"""Finding the folders that belong with a given one, by the words in their paths."""

import itertools
from collections.abc import Collection, Iterator, Sequence

from evenfeed.core import storage
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import splits_named, words


def follow(listing: Listing, base: str, parts: Sequence[str]) -> str | None:
    """The path under `base`, where names match in any letter case, and "val" matches "valid"."""
    for part in parts:
        folder = listing.folder_or_empty(base)
        alike = folder.by_words.get(tuple(words(part)), [])
        fits = [part] if part in alike else alike
        if len(fits) != 1:
            return None
        base = folder / fits[0]
    return base


def parallel_folders(
    listing: Listing, folder: str, old: Collection[str], new: Sequence[str]
) -> Iterator[str]:
    """The folders whose paths have one of the `new` words where this one's has an `old` one.

    For example, labels/train is parallel to images/train. The deepest word is replaced first.
    """
    holder, rest = folder, list[str]()
    while (above := storage.parent(holder)) != holder:
        name = storage.name_of(holder)
        for word in new if any(each in old for each in words(name)) else ():
            renamed = " ".join(word if each in old else each for each in words(name))
            if found := follow(listing, above, [renamed, *rest]):
                yield found
        holder, rest = above, [name, *rest]


def other_splits(listing: Listing, folder: str) -> list[str]:
    """The same folder in each of the other splits, such as val/xml for train/xml."""
    parts = [storage.name_of(storage.join(folder, "../" * level)) for level in (2, 1, 0)]
    parts = list(itertools.dropwhile(lambda part: not splits_named(part), parts))
    found = [storage.join(folder, "../" * len(parts))]
    for part in parts:
        found = [
            above / name
            for above in map(listing.folder_or_empty, found)
            for name in above.subfolders
            if name == part or _differs_only_in_split(name, part)
        ]
    return [path for path in found if path != folder]


def _differs_only_in_split(name: str, own: str) -> bool:
    """Whether the two names mention different splits, and agree in their other words."""

    def other_words(text: str) -> list[str]:
        return [word for word in words(text) if not (splits_named(word) or word.isdigit())]

    own_split = splits_named(own)
    if not own_split or splits_named(name) in (set(), own_split):
        return False
    return other_words(name) == other_words(own)
