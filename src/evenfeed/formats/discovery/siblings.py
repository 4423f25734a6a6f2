"""The splits that lie side by side, and their names."""

import re
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.discovery.answers import Found
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import split_of, split_words
from evenfeed.formats.discovery.related_folders import other_splits

_FILE_ENDING = re.compile(r"(-\d+-of-\d+.*)?\.\w+$")


def file_source(file: str) -> Source:
    """The file's name says which split it is, or else its folder's."""
    stem = storage.stem_of(file)
    return Source(file, stem if split_words(stem) else split_of(storage.parent(file)))


def sibling_sources(listing: Listing, source: Source, evidence: Evidence) -> Iterator[Source]:
    """The dataset's other splits, whose classes count too, so that all splits have the same."""
    yield from source.peers
    here, own = storage.parent(source.path), split_words(source.split)
    for folder in (here, *other_splits(listing, here)) if own else ():
        for rule in evidence.rules:
            for other in rule(listing.folder_or_empty(folder), listing):
                if split_words(other.split) not in (set(), own):
                    yield other


def named_apart(candidates: list[Found]) -> list[Found]:
    """Beside train, a split such as dev is not "all". It is called by its file or its folder."""
    known = [each for each in candidates if each.source.split != "all"]
    if len(known) in (0, len(candidates)):
        return candidates

    def renamed(found: Found, place: str) -> Found:
        name, _, below = place.partition("/")
        if not name or found in known:  # A folder that holds the others is all of them.
            return found
        name = name if below or found.source.is_folder else _FILE_ENDING.sub("", name)
        peers = tuple(each.source for each in known if each.format == found.format)
        return Found(found.format, found.source._replace(split=name, peers=peers))

    _, places = storage.common_folder([f"{each.source.path}/" for each in candidates])
    return list(map(renamed, candidates, places))
