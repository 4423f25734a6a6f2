"""The reader of KITTI's label_2: rows of a class and 14 numbers, of which the 2-D box is used."""

import math
from collections.abc import Iterator
from dataclasses import replace

from evenfeed.core import checks, storage
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place
from evenfeed.formats.discovery.related_folders import other_splits
from evenfeed.formats.gathering import Gatherer, ids_of_files, named_classes
from evenfeed.formats.request import Request
from evenfeed.images.stores import ImageFiles

_UNLABELLED = "dontcare"
_NUMBERS = 14


def read(request: Request) -> Contents:
    path, listing = request.source.path, request.listing
    folder = path if request.source.is_folder else storage.parent(path)
    names = listing.walk_split(path, {".txt"}) if folder == path else [storage.name_of(path)]
    files = [storage.join(folder, name) for name in names]
    gatherer = Gatherer(path, lambda item, line: Place(files[item], f"line {line}"), in_pixels=True)
    for item, number, line in _lines(files):
        name, values = _row(line)
        if not name:
            fault = f"{checks.show(line)} is not a class and {_NUMBERS} numbers"
            gatherer.drop("invalid_row", item, number, fault)
        elif name.lower() == _UNLABELLED:
            gatherer.note("unread_field", item, number, "a DontCare region; left it out.")
        else:
            gatherer.add(item, number, name, values[3:7])
            if values[_NUMBERS:] not in ([], [1]):
                message = "the row ends in a model's confidence; kept the object as a label."
                gatherer.note("unread_field", item, number, message)

    classes = set(gatherer.keys)
    if request.classes is None and folder == path:
        others = [
            f"{o}/{n}" for o in other_splits(listing, path) for n in listing.walk(o, {".txt"})
        ]
        used = {_row(line)[0] for _, _, line in _lines(others)}
        classes |= {name for name in used if name.lower() not in ("", _UNLABELLED)}
    # The labels in label_2 are those of the camera whose pictures are in image_2.
    camera = storage.name_of(folder).lower().replace("label", "image")
    twin = listing.folder_or_empty(storage.parent(folder)).child(camera)
    if request.images is None and twin not in (None, folder):
        request = replace(request, images=twin)
    top, images = request.locate_images(folder, [lambda n: f"{names[n][:-4]}.png"], len(names))
    store = ImageFiles.of(top, images, request.decode_rule("ignore"))
    return gatherer.finish(ids_of_files(names), store, named_classes(classes), request.classes)


def _lines(files: list[str]) -> Iterator[tuple[int, int, str]]:
    """The item, the number and the text of each line that is neither blank nor a comment."""
    texts = storage.each(storage.read_text, files, is_remote=any(map(storage.is_url, files[:1])))
    for item, text in enumerate(texts):
        for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
            if line and not line.startswith("#"):
                yield item, number, line


def _row(line: str) -> tuple[str, list[float]]:
    """The class, which may have spaces, and the numbers. The class is empty for any other line."""
    words = line.split()
    values: list[float] = []
    while len(words) > 1 and math.isfinite(value := _number(words[-1])):
        values.insert(0, value)
        words.pop()
    return (" ".join(words) if len(values) in (_NUMBERS, _NUMBERS + 1) else ""), values


def _number(word: str) -> float:
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return math.nan
