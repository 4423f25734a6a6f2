"""How TFRecord shards and their label maps are recognised."""

import re
from collections import defaultdict
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.core.files import is_file_name
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_of, split_words
from evenfeed.formats.discovery.sniffing import Signature, peek
from evenfeed.formats.tfrecord.shards import SNIFFED_BYTES, is_shard
from evenfeed.images.decoding import IMAGE_SUFFIXES

_USUAL_NAME = re.compile(r"\.(tf)?rec(ord)?s?\b", re.IGNORECASE)
_NUMBERING = re.compile(r"[-_.]?(\d+)-of-(\d+)")
_ENDING = re.compile(r"(\.(tf)?rec(ord)?s?|\.gz|\.zlib|\.bin|\.\d+)+$", re.IGNORECASE)
# A year, as in train2017, is part of the split's name and not a counter.
_COUNTER = re.compile(r"(?:[-_.]?(?<!\d)(?!20\d\d(?!\d))\d+)+$")
_LABEL_MAP = Signature(rb"(?i)\bitem\s*:?\s*\{")


def _shard_series(folder: Folder, listing: Listing) -> Iterator[Source]:
    """Files whose names differ only by a number are the shards of one split."""
    groups = defaultdict(list)
    for suffix, names in folder.by_suffix.items():
        is_known = suffix in IMAGE_SUFFIXES or is_file_name(suffix)
        for name in () if is_known and suffix not in (".gz", ".bin") else names:
            base = _COUNTER.sub("", _ENDING.sub("", _NUMBERING.sub("", name)))
            total = _NUMBERING.search(name)
            groups[base, total and total[2], suffix in (".gz", ".zlib")].append(name)
    for (base, *_), names in groups.items():
        shards = tuple(sorted(folder / name for name in names))
        is_named = _USUAL_NAME.search(names[0])
        # Only the first shard is opened, so that a damaged later one gets the reader's error.
        if is_named or ("tfevents" not in base and is_shard(peek(shards[0], 0, SNIFFED_BYTES))):
            split = base if split_words(base) or split_of(folder.path) == "all" else None
            yield Source(shards[0], split or split_of(folder.path), shards=shards, is_series=True)


TFRECORD = Evidence("tfrecord", (_shard_series,), is_sharded=True)


def label_maps_near(listing: Listing, shard: str) -> list[str]:
    """The label maps beside a shard or, if there are none, those one folder up."""
    for folder in listing.upwards(storage.parent(shard), 1):
        if files := list(filter(_LABEL_MAP.matches, folder.paths(".pbtxt"))):
            return files
    return []
