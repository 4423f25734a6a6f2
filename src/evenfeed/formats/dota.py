"""The reader of DOTA's labelTxt: rows of four corners in pixels, a class and a difficulty."""

import math
import re
from array import array
from collections.abc import Iterator

from evenfeed.core import checks
from evenfeed.data.contents import Contents
from evenfeed.data.masks.store import MaskKind
from evenfeed.formats.discovery.evidence import Evidence, file_per_image
from evenfeed.formats.discovery.sniffing import DOTA_ROW
from evenfeed.formats.gathering import Gatherer, ids_of_files, named_classes
from evenfeed.formats.item_files import ItemFiles, read_lines
from evenfeed.formats.request import Request

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# A name is followed by its difficulty, or by a score. A larger number belongs to the name.
_ROW = re.compile(
    rf"((?:{_NUMBER}[\s,;]+){{8}})(?!{_NUMBER}(?:[\s,;]|$))([^\s,;].*?)"
    r"(?:[\s,;]+(?:(\d)(?:\.0)?|(-1|\d*\.\d+(?:[eE]-\d+)?)))?"
)
_HEADER = re.compile(r"#.*|['\"]?[A-Za-z][\w ]*['\"]?\s*:.*|")

DOTA = Evidence("dota", (file_per_image(".txt", DOTA_ROW),))


def read(request: Request) -> Contents:
    files = ItemFiles(request, ".txt")
    gatherer = Gatherer(request.source.path, files.place_of_line, in_pixels=True)
    for item, number, line in _rows(files.paths):
        _add_row(gatherer, item, number, line)

    files.report_others(DOTA, gatherer.log)
    others = (_ROW.fullmatch(line) for _, _, line in _rows(files.of_other_splits()))
    classes = named_classes({*gatherer.keys, *(row[2] for row in others if row)})
    images = files.images(request.images)
    return gatherer.finish(ids_of_files(files.names), images, classes, request.classes)


def _rows(files: list[str]) -> Iterator[tuple[int, int, str]]:
    lines = ((item, number, line.strip(" \t,;")) for item, number, line in read_lines(files))
    return (each for each in lines if not _HEADER.fullmatch(each[2]))


def _add_row(gatherer: Gatherer, item: int, number: int, line: str) -> None:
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
