"""The reader of DOTA's labelTxt: rows of four corners in pixels, a class and a difficulty."""

import math
import re
from array import array
from collections.abc import Iterator

from evenfeed.core import checks, storage
from evenfeed.data.contents import Contents
from evenfeed.data.masks.store import MaskKind
from evenfeed.data.problems import Place
from evenfeed.formats.dota.evidence import DOTA
from evenfeed.formats.gathering import Gatherer, ids_of_files, named_classes
from evenfeed.formats.item_files import ItemFiles, read_files
from evenfeed.formats.request import Request
from evenfeed.images.stores import ImageFiles

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# A name is followed by its difficulty, or by a score. A larger number belongs to the name.
_ROW = re.compile(
    rf"((?:{_NUMBER}[\s,;]+){{8}})(?!{_NUMBER}(?:[\s,;]|$))([^\s,;].*?)"
    r"(?:[\s,;]+(?:(\d)(?:\.0)?|(-1|\d*\.\d+(?:[eE]-\d+)?)))?"
)
_HEADER = re.compile(r"#.*|['\"]?[A-Za-z][\w ]*['\"]?\s*:.*|")


def read(request: Request) -> Contents:
    files = ItemFiles(request, ".txt")
    folder, names = files.folder, files.names
    gatherer = Gatherer(
        request.source.path, lambda item, n: Place(files.paths[item], f"line {n}"), in_pixels=True
    )
    for item, lines in enumerate(_lines(files.paths)):
        for number, line in enumerate(lines, start=1):
            if not _HEADER.fullmatch(line):
                _add_row(gatherer, item, number, line)

    files.report_others(DOTA, gatherer.log)
    others = (_ROW.fullmatch(line) for lines in _lines(files.of_other_splits()) for line in lines)
    classes = {*gatherer.keys, *(row[2] for row in others if row)}
    top, images = request.locate_images(folder, [lambda n: f"{names[n][:-4]}.png"], len(names))
    store = ImageFiles.of(top, images, request.decode_rule("ignore"))
    return gatherer.finish(ids_of_files(names), store, named_classes(classes), request.classes)


def _lines(files: list[str]) -> Iterator[list[str]]:
    texts = read_files(storage.read_text, files)
    return ([line.strip(" \t,;") for line in text.split("\n")] for text in texts)


def _add_row(gatherer: Gatherer, item: int, number: int, line: str) -> None:
    row = _ROW.fullmatch(line)
    values = array("d", map(float, re.findall(_NUMBER, row[1]) if row else ()))
    if row is None or not math.isfinite(sum(values)):
        fault = f"{checks.show(line)} is not four corners and a class's name"
        gatherer.drop("invalid_row", item, number, fault)
        return
    if row[4]:
        message = "the row ends in a number that is no difficulty, such as a score; left that out."
        gatherer.note("extra_columns", item, number, message)
    xs, ys, is_difficult = values[::2], values[1::2], row[3] not in (None, "0")
    box, mask = (min(xs), min(ys), max(xs), max(ys)), values.tobytes()
    gatherer.add(
        item, number, row[2], box, mask=mask, mask_kind=MaskKind.POINTS, difficult=is_difficult
    )
