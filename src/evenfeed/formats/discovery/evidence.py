"""How a format states what its files look like."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from typing import NamedTuple

from evenfeed.core.spacing import evenly_spaced
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_of
from evenfeed.formats.discovery.sniffing import Signature, head

_SAMPLES = 8


class Source(NamedTuple):
    """Where the annotations of one split are.

    Attributes:
        is_folder: `path` is a folder with a file for each image.
        is_secondary: It is chosen only if nothing else fits at its depth. COCO's captions are an
            example.
        is_guess: Only a name speaks for it, so it is chosen after everything else at any depth.
        depth: How many folders its files lie below the one in which a rule found it.
        shards: All the files, for a format that has several. `path` is the first of them.
        is_series: The shards are all that a folder has of one name, and not the user's choice.
        photos: For label maps in a folder of their own, the folders that may hold their photos.
        item_list: A file that lists which of the maps or label files belong to the split.
        peers: The other splits beside it, if names alone would not lead to them, as with "night".
    """

    path: str
    split: str
    is_folder: bool = False
    is_secondary: bool = False
    is_guess: bool = False
    depth: int = 0
    shards: tuple[str, ...] = ()
    is_series: bool = False
    photos: tuple[str, ...] = ()
    item_list: str | None = None
    peers: tuple["Source", ...] = ()


class Rank(IntEnum):
    """Which format wins where several lie equally deep. A tie within one rank is refused."""

    OBJECTS = 1
    MAPS = 2
    """Label maps often come with a dataset's objects, as in Pascal VOC."""
    TOOL = 3
    """An annotation tool's own files often lie beside their export for training."""


Rule = Callable[[Folder, Listing], Iterable[Source]]
"""Gives the sources that one folder's entries show, and lists any other folder through the Listing.

When the user names a single file, the rule gets a Folder that holds only that file.
"""


@dataclass(frozen=True)
class Evidence:
    """All that discovery knows about a format.

    Attributes:
        format: The name that `format=` takes.
        rules: Each is applied to every folder that is searched.
        suffixes: If the user names a file with one of these, and no rule recognises it, it still
            goes to this format's reader. The reader can then say what is wrong with it.
        parallel_folder: The word that replaces "images" in the path of an image folder to give
            that of its annotations. It lets the user name the image folder.
        is_sharded: A glob may choose this format's files.
        objection: Given the searched folder and a source's path, says what speaks against reading
            that in this format, if anything does. A format that has one fits almost any folder. So
            it is tried only on the folder that the user names, and only if no other is found.
    """

    format: str
    rules: tuple[Rule, ...]
    _: KW_ONLY
    suffixes: tuple[str, ...] = ()
    parallel_folder: str | None = None
    is_sharded: bool = False
    rank: Rank = Rank.OBJECTS
    objection: Callable[[Listing, str, str], str | None] | None = None

    def sources(self, folder: Folder, listing: Listing) -> Iterator[Source]:
        return (source for rule in self.rules for source in rule(folder, listing))


def sampled_heads(folder: Folder, names: Sequence[str], max_count: int) -> Iterator[bytes]:
    """Empty files are passed over, since most label files are empty where objects are rare."""
    sample = evenly_spaced(names, max_count)
    rest = itertools.filterfalse({*sample}.__contains__, names)
    heads = (head(folder / name) for name in itertools.chain(sample, rest))
    return itertools.islice(filter(bytes.strip, heads), len(sample))


def file_per_image(suffix: str, signature: Signature) -> Rule:
    """The rule that a folder is a source if one of a sample of its files has this signature."""

    def rule(folder: Folder, listing: Listing) -> Iterator[Source]:
        heads = sampled_heads(folder, folder.by_suffix.get(suffix, []), _SAMPLES)
        if any(map(signature.is_in, heads)):
            yield Source(folder.path, split_of(folder.path), is_folder=True)

    return rule
