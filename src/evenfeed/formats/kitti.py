"""The reader of KITTI's label_2: rows of a class and 14 numbers, of which the 2-D box is used."""

import math

from evenfeed.core import checks, storage
from evenfeed.data.contents import Contents
from evenfeed.formats.discovery.evidence import Evidence, Rank, file_per_image
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.gathering import EVERY_CLASS, Gatherer
from evenfeed.formats.item_files import read_rows
from evenfeed.formats.request import Request
from evenfeed.labels.words import number_of

_UNLABELLED = "dontcare"
_NUMBERS = 14
# A name, and 14 numbers or 15. A line of calibration has a colon after its name.
_ROW = Signature(
    rb"(?:\A|[\r\n\xbf\xfe\xff])[ \t]*[A-Za-z][\w -]{0,60}?(?:[ \t]+-?\d[\d.,e+-]{0,30}){14,15}"
    rb"[ \t]*(?:[\r\n]|\Z)"
)

KITTI: Evidence = Evidence("kitti", (file_per_image(".txt", _ROW),), rank=Rank.TOOL)


def read(request: Request) -> Contents:
    def add_row(gatherer: Gatherer, item: int, number: int, line: str) -> None:
        name, values = _row(line)
        if not name:
            fault = f"{checks.show(line)} is not a class and {_NUMBERS} numbers"
            gatherer.drop("invalid_row", item, number, fault)
        elif name.lower() == _UNLABELLED:
            if request.ignore_as_crowd:
                gatherer.add(item, number, EVERY_CLASS, values[3:7])
        else:
            gatherer.add(item, number, name, values[3:7])
            if values[_NUMBERS:] not in ([], [1]):
                message = "the row ends in a model's confidence; kept the object as a label."
                gatherer.note("unread_field", item, number, message, name)

    def images_beside(folder: str) -> str | None:
        """The labels in label_2 are those of the camera whose pictures are in image_2."""
        camera = storage.name_of(folder).lower().replace("label", "image")
        twin = request.listing.folder_or_empty(storage.parent(folder)).child(camera)
        return None if twin == folder else twin

    return read_rows(request, KITTI, add_row, images_beside)


def _row(line: str) -> tuple[str, list[float]]:
    """The class, which may have spaces, and the numbers. The class is empty for any other line."""
    words = line.split()
    values: list[float] = []
    while len(words) > 1 and math.isfinite(value := number_of(words[-1])):
        values.insert(0, value)
        words.pop()
    return (" ".join(words) if len(values) in (_NUMBERS, _NUMBERS + 1) else ""), values
