"""The splits of formats that keep each split in one file."""

from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import split_of, split_words
from evenfeed.formats.discovery.related_folders import other_splits


def file_source(file: str) -> Source:
    """The file's name says which split it is, or else its folder's."""
    stem = storage.stem_of(file)
    return Source(file, stem if split_words(stem) else split_of(storage.parent(file)))


def sibling_sources(listing: Listing, source: Source, evidence: Evidence) -> Iterator[Source]:
    """The dataset's other splits, whose classes count too, so that all splits have the same."""
    here, own = storage.parent(source.path), split_words(source.split)
    for folder in (here, *other_splits(listing, here)) if own else ():
        for rule in evidence.rules:
            for other in rule(listing.folder_or_empty(folder), listing):
                if split_words(other.split) not in (set(), own):
                    yield other
