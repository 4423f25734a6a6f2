"""The reader of KITTI's label_2: rows of a class and 14 numbers, of which the 2-D box is used."""

import math
from collections.abc import Iterator
from dataclasses import replace

from evenfeed.core import checks, storage
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place
from evenfeed.formats.gathering import EVERY_CLASS, Gatherer, decimal, ids_of_files, named_classes
from evenfeed.formats.item_files import ItemFiles, read_files
from evenfeed.formats.kitti.evidence import KITTI
from evenfeed.formats.request import Request
from evenfeed.images.stores import ImageFiles

_UNLABELLED = "dontcare"
_NUMBERS = 14


def read(request: Request) -> Contents:
    files = ItemFiles(request, ".txt")
    folder, names = files.folder, files.names
    gatherer = Gatherer(
        request.source.path, lambda item, n: Place(files.paths[item], f"line {n}"), in_pixels=True
    )
    for item, number, line in _lines(files.paths):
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
                gatherer.note("unread_field", item, number, message)

    files.report_others(KITTI, gatherer.log)
    others = {_row(line)[0] for _, _, line in _lines(files.of_other_splits())}
    classes = {*gatherer.keys, *(name for name in others if name.lower() not in ("", _UNLABELLED))}

    # The labels in label_2 are those of the camera whose pictures are in image_2.
    camera = storage.name_of(folder).lower().replace("label", "image")
    twin = request.listing.folder_or_empty(storage.parent(folder)).child(camera)
    if request.images is None and twin not in (None, folder):
        request = replace(request, images=twin)
    top, images = request.locate_images(folder, [lambda n: f"{names[n][:-4]}.png"], len(names))
    store = ImageFiles.of(top, images, request.decode_rule("ignore"))
    return gatherer.finish(ids_of_files(names), store, named_classes(classes), request.classes)


def _lines(files: list[str]) -> Iterator[tuple[int, int, str]]:
    """The item, the number and the text of each line that is neither blank nor a comment."""
    for item, text in enumerate(read_files(storage.read_text, files)):
        for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
            if line and not line.startswith("#"):
                yield item, number, line


def _row(line: str) -> tuple[str, list[float]]:
    """The class, which may have spaces, and the numbers. The class is empty for any other line."""
    words = line.split()
    values: list[float] = []
    while len(words) > 1 and math.isfinite(value := decimal(words[-1])):
        values.insert(0, value)
        words.pop()
    return (" ".join(words) if len(values) in (_NUMBERS, _NUMBERS + 1) else ""), values
