"""The names that a dataset's images get in one new folder."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator

import numpy as np

from evenfeed.core import storage
from evenfeed.data.contents import Contents
from evenfeed.data.tiles import TILE_ENDING
from evenfeed.images.decoding import IMAGE_SUFFIXES

# What some file system refuses, what would hide a file, and what would break a line of a list.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff<>:"/\\|?*]|^[.\s]|\s$')
_LONGEST_BYTES = 200


def distinct_stems(contents: Contents, is_usable: Callable[[str], bool] = bool) -> Iterator[str]:
    """A name without a suffix for each item: its file's, or else its id.

    A name that an earlier item has, in any letter case, gets a number: a, a-2, a-3. Only hashes of
    the names are held, so that a million of them take little memory.
    """
    count = len(contents.ids)
    # Numbers of one width sort in their order, which loading then keeps.
    width = len(str(contents.ids.max(initial=0))) if contents.ids.dtype == np.int64 else 0

    def stem_of(item: int) -> str:
        stem = _stem(contents, item, width)
        return stem if stem and is_usable(stem) else f"_{stem}_"

    taken = np.fromiter((_hash(stem_of(item)) for item in range(count)), np.int64, count)
    taken.sort()
    last_number = np.zeros(count, np.int32)

    def is_taken(stem: str) -> bool:
        own = _hash(stem)
        return own in taken[taken.searchsorted(own) :][:1]

    for stem in map(stem_of, range(count)):
        kind = taken.searchsorted(_hash(stem))
        number = last_number.item(kind) + 1
        if number > 1:
            number = next(n for n in itertools.count(number) if not is_taken(f"{stem}-{n}"))
        last_number[kind] = number
        yield stem if number == 1 else f"{stem}-{number}"


def _stem(contents: Contents, item: int, width: int) -> str:
    path = contents.images.path(item)
    if path is None and ".rf." in (original := contents.images.original_name(item) or ""):
        path = original  # Only their names show which images are Roboflow's copies of one photo.
    if path is None:
        stem = str(contents.ids.item(item)).zfill(width)
        stem = stem.rpartition(".")[0] if storage.suffix_of(stem) in IMAGE_SUFFIXES else stem
    else:
        stem = storage.stem_of(path)
        if contents.tiling and contents.images.path(item) is None:
            stem += TILE_ENDING.format(*contents.tiling.windows[item, 1:].tolist())
    return _UNSAFE.sub("_", stem).encode()[:_LONGEST_BYTES].decode(errors="ignore")


def _hash(stem: str) -> int:
    return hash(unicodedata.normalize("NFC", stem).casefold())
