"""The reader of DOTA's labelTxt: rows of four corners in pixels, a class and a difficulty."""

import math
import re
from array import array

from evenfeed.core import checks
from evenfeed.data.contents import Contents
from evenfeed.data.masks.store import MaskKind
from evenfeed.formats.discovery.evidence import Evidence, file_per_image
from evenfeed.formats.discovery.sniffing import DOTA_ROW
from evenfeed.formats.gathering import Gatherer
from evenfeed.formats.item_files import read_rows
from evenfeed.formats.request import Request

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# A name is followed by its difficulty, or by a score. A larger number belongs to the name.
_ROW = re.compile(
    rf"((?:{_NUMBER}[\s,;]+){{8}})(?!{_NUMBER}(?:[\s,;]|$))([^\s,;].*?)"
    r"(?:[\s,;]+(?:(\d)(?:\.0)?|(-1|\d*\.\d+(?:[eE]-\d+)?)))?"
)
_HEADER = re.compile(r"#.*|['\"]?[A-Za-z][\w ]*['\"]?\s*:.*|")

DOTA: Evidence = Evidence("dota", (file_per_image(".txt", DOTA_ROW),))


def read(request: Request) -> Contents:
    return read_rows(request, DOTA, _add_row)


def _add_row(gatherer: Gatherer, item: int, number: int, line: str) -> None:
    if _HEADER.fullmatch(line := line.strip(" \t,;")):
        return
    row = _ROW.fullmatch(line)
    values = array("d", map(float, re.findall(_NUMBER, row[1]) if row else ()))
    if row is None or not math.isfinite(sum(values)):
        fault = f"{checks.show(line)} is not four corners and a class's name"
        gatherer.drop("invalid_row", item, number, fault)
        return
    if row[4]:
        message = "the row ends in a number that is no difficulty, such as a score; left that out."
        gatherer.note("extra_columns", item, number, message, row[2])
    xs, ys, is_difficult = values[::2], values[1::2], row[3] not in (None, "0")
    box, mask = (min(xs), min(ys), max(xs), max(ys)), values.tobytes()
    gatherer.add(
        item, number, row[2], box, mask=mask, mask_kind=MaskKind.POINTS, difficult=is_difficult
    )
