"""All the problems as a CSV file, which the page offers as a download."""

import base64
import csv
import gzip
import io
import re
from collections.abc import Iterable
from functools import lru_cache

from evenfeed.core.errors import printable

_COLUMNS = ("kind", "image", "class", "file", "where", "message")
# Where commas are decimal signs, spreadsheets start a new cell at each semicolon.
_BEFORE_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def packed_csv(problems: Iterable[dict[str, str | None]]) -> str:
    """The file in gzip and base64, because a dataset can have a problem for every object."""
    packed = io.BytesIO()
    zipped = gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0)
    # Without the byte order mark, Excel would not read it as UTF-8.
    with io.TextIOWrapper(zipped, "utf-8-sig", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(_COLUMNS)
        writer.writerows([_as_text(each[key] or "") for key in _COLUMNS] for each in problems)
    return base64.b64encode(packed.getvalue()).decode()


@lru_cache(1024)
def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return _BEFORE_FORMULA.sub("'", printable(cell))
