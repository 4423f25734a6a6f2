"""The text of a file of labels or lengths, which may be gzipped, as Lhotse's manifests are."""

import gzip
import zlib

from evenfeed.core import storage
from evenfeed.core.errors import DataError


def read_text(file: str) -> str:
    """With "\\n" for every kind of line end."""
    if storage.suffix_of(file) != ".gz":
        return storage.read_text(file)
    try:
        data = gzip.decompress(storage.read(file))
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(
            f"{file} is not gzipped UTF-8 text ({error}). Copy it again, or correct its name."
        ) from error
    return storage.as_text(file, data)


def plain_name(file: str) -> str:
    """The file's name in lower case, without ".gz"."""
    return storage.name_of(file).lower().removesuffix(".gz")


def numbered_lines(text: str) -> dict[int, str]:
    """The lines that are not blank, by number."""
    numbered = enumerate(map(str.strip, text.split("\n")), start=1)
    return {number: line for number, line in numbered if line}
