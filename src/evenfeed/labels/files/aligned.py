"""Tables whose columns are aligned by spaces, as a program prints them."""

import re

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.core.files import is_file_name
from evenfeed.labels.columns import is_heading, is_label_name, plain

WIDE_GAP = re.compile(r"\s{2,}|\t")
_ANY_GAP = re.compile(r"\s+")


def with_tabs(file: str, text: str, wanted: list[str]) -> str | None:
    """The text with tabs between its columns, or None if it is no such table.

    A header must show the columns. `wanted` are names that it may have.
    """
    header, asked = next(re.finditer(r"\s*.*", text))[0].strip(), set(map(plain, wanted))
    words = header.split()
    is_one_name = is_heading(header) or plain(header) in asked
    if is_one_name or header.startswith("# ") or any(map(is_file_name, words)):
        return None
    if len(words) < 2 or not (wanted or any(map(is_heading, words))):
        return None
    # Below `path label`, a line may have any number of classes, as in a list.
    may_be_list = len(words) == 2 and not (wanted or is_label_name(words[0]))
    lines = [line.strip() for line in text.split("\n")]
    for gap in (WIDE_GAP, _ANY_GAP)[: 1 if may_be_list else 2]:
        rows, width = list(map(gap.split, lines)), len(gap.split(header))
        uneven = [at for at, row in enumerate(rows) if lines[at] and len(row) != width]
        if width > 1 and not uneven:
            return "\n".join(map("\t".join, rows))
    if may_be_list or not (WIDE_GAP.search(header) or 2 * len(uneven) < sum(map(bool, lines)) - 1):
        return None
    raise DataError(
        f"{file}, line {uneven[0] + 1}: {checks.show(lines[uneven[0]])} does not have the header's "
        f"{width} columns. Save the table with commas between them."
    )
