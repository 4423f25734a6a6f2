"""Recognising a file by a few of its bytes, without parsing it."""

import re

from evenfeed.core import storage
from evenfeed.core.errors import DataError

_HEAD_BYTES = 2**12


class Signature:
    """Regular expressions that all occur in the first `within` bytes of a kind of text file."""

    def __init__(self, *patterns: bytes, within: int = _HEAD_BYTES) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._within = within

    def matches(self, file: str) -> bool:
        return self.is_in(head(file, self._within))

    def is_in(self, start: bytes) -> bool:
        return all(pattern.search(start) for pattern in self._patterns)


DOTA_ROW = Signature(rb"(?:\A|[\r\n\xbf\xfe])[ \t]*(?:-?\d[\d.]*[ \t,;]+){8}[A-Za-z\x80-\xff]")
"""Eight numbers and a name. YOLO's evidence must tell these from its own rows."""


def peek(file: str, start: int, count: int) -> bytes:
    """Gives no bytes for a local file that cannot be read. A failure of the network is raised."""
    try:
        return storage.read(file, start, count)
    except DataError:
        if storage.is_url(file):
            raise
        return b""


def head(file: str, count: int = _HEAD_BYTES) -> bytes:
    """The start of a text file. NULs are removed, so that ASCII patterns match UTF-16 too."""
    return peek(file, 0, count).replace(b"\0", b"")


def head_and_tail(file: str, count: int) -> bytes:
    """The first and the last `count` bytes of a text file, without NULs as in `head`."""
    ends = peek(file, 0, count)
    if len(ends) == count:
        ends += peek(file, storage.size_of(file) - count, count)
    return ends.replace(b"\0", b"")
