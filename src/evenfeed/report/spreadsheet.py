"""All the problems as a CSV file, which the page offers as a download."""

import base64
import csv
import gzip
import io
import re
from collections.abc import Iterable

from evenfeed.core.errors import printable

_COLUMNS = ("kind", "image", "class", "file", "where", "message")
# Where commas are decimal signs, spreadsheets start a new cell at each semicolon.
_BEFORE_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def packed_csv(problems: Iterable[dict[str, str | None]]) -> str:
    """The file in gzip and base64, because a dataset can have a problem for every object."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows([_as_text(problem[key] or "") for key in _COLUMNS] for problem in problems)
    # Without the byte order mark, Excel would not read it as UTF-8.
    packed = gzip.compress(text.getvalue().encode("utf-8-sig"), compresslevel=6, mtime=0)
    return base64.b64encode(packed).decode()


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return _BEFORE_FORMULA.sub("'", printable(cell))
