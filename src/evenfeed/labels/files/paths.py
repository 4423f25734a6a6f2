"""The files that a path stands for, and their text, which may be gzipped as Lhotse's is.

A path may be a folder of shards, a glob, or have braces as in WebDataset.
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.labels.files.parquet import PARQUET_SUFFIXES

_BRACES = re.compile(r"\{(?:(\d{1,9})\.\.(\d{1,9})|([^{}]*,[^{}]*))\}")
_SPLIT = re.compile(r"(?<![a-z])(train|val|test|dev)(?:ing|id|idation)?(?![a-z])")
_TAR = re.compile(r"\.(tar(\.\w+)?|tgz)$", re.IGNORECASE)
_PIECE_CHARACTERS = 2**22


def kind_of(file: str) -> str:
    """Its suffix, which is ".tar" for a compressed tar too."""
    return ".tar" if _TAR.search(storage.name_of(file)) else storage.suffix_of(file)


def files_at(path: object, file_in: Callable[[str], str | None] = lambda _: None) -> list[str]:
    """Those of a file, a pattern, a list of them, or a folder.

    A folder stands for the file that `file_in` finds there, or else for its shards, if it has any.
    """
    if isinstance(path, list | tuple) and path:
        return [file for each in path for file in files_at(each, file_in) or [str(each)]]
    location = checks.location("path", path)
    if not storage.is_folder(location):
        return [location] if storage.is_file(location) else files_matching(location) or [location]
    if file := file_in(location):
        return [file]
    names = [name for name in storage.entries(location)[0] if not name.startswith((".", "_"))]
    # img2dataset writes a Parquet file beside each tar, with rows for failed downloads too.
    shards = sorted((n for n in names if kind_of(n) == ".tar"), key=lambda n: (len(n), n))
    # Rows may have no keys, so they keep the order of pandas and Hugging Face: 10 is before 2.
    shards = shards or sorted(name for name in names if kind_of(name) in PARQUET_SUFFIXES)
    if len(splits := sorted(set(_SPLIT.findall(" ".join(shards).lower())))) > 1:
        raise DataError(
            f"{location} has shards of the splits {', '.join(splits)}. Choose one with a glob, "
            f"such as {storage.join(location, f'*{splits[0]}*{kind_of(shards[0])}')}."
        )
    return [storage.join(location, n) for n in shards]


def files_matching(pattern: str) -> list[str]:
    """A glob's are sorted. Every name that braces spell, as train-{000..127}.tar does, must fit."""
    if not _BRACES.search(pattern):
        return list(filter(storage.is_file, storage.matching(pattern)))

    def existing(name: str) -> list[str]:
        if found := [name] if storage.is_file(name) else files_matching(name):
            return found
        raise DataError(f"{name} does not exist. Put it there, or correct {pattern}.")

    found = storage.each(existing, _expanded(pattern), is_remote=storage.is_url(pattern))
    return [file for files in found for file in files]


def _expanded(pattern: str) -> Iterator[str]:
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, listed = braces.groups()
    numbers = range(0) if listed else range(int(first), int(last) + 1)
    for part in listed.split(",") if listed else (str(n).zfill(len(first)) for n in numbers):
        yield from _expanded(pattern[: braces.start()] + part + pattern[braces.end() :])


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
