"""The text of a file of labels or lengths, which may be gzipped, as Lhotse's manifests are."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from typing import Any

from evenfeed.core import storage
from evenfeed.core.errors import DataError

_PIECE_CHARACTERS = 2**22


def read_pieces(file: str) -> Iterator[str]:
    """Whole lines, a few megabytes at a time, with "\\n" for every kind of line end."""
    stream: Any
    is_packed = storage.suffix_of(file) == ".gz"
    with io.BytesIO(storage.read(file)) if storage.is_url(file) else storage.opened(file) as stream:
        try:
            plain = gzip.GzipFile(fileobj=stream) if is_packed else io.BufferedReader(stream)
            with io.TextIOWrapper(plain, json.detect_encoding(plain.peek(4)[:4])) as text:
                while piece := text.read(_PIECE_CHARACTERS) + text.readline():
                    yield piece
        except (UnicodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            fault = f"{file} is not {'gzipped UTF-8' if is_packed else 'Unicode'} text ({error})."
            remedy = "Copy it again." if is_packed else "Save it as text, in UTF-8."
            raise DataError(f"{fault} {remedy}") from error


def plain_name(file: str) -> str:
    """The file's name in lower case, without ".gz"."""
    return storage.name_of(file).lower().removesuffix(".gz")


def numbered_lines(text: str) -> dict[int, str]:
    """The lines that are not blank, by number."""
    numbered = enumerate(map(str.strip, text.split("\n")), start=1)
    return {number: line for number, line in numbered if line}
