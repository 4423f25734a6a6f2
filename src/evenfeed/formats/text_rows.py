"""DOTA and KITTI: a text file for each image, with a row for each object, in pixels.

A row of DOTA's has four corners, a class and a difficulty. One of KITTI's has a class and 14
numbers, of which the 2-D box is used.
"""

import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.masks.store import MaskKind
from evenfeed.data.problems import Place
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source, file_per_image
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import is_annotation_folder, split_words
from evenfeed.formats.discovery.siblings import follow
from evenfeed.formats.discovery.sniffing import DOTA_ROW, Signature
from evenfeed.formats.gathering import EVERY_CLASS, Gatherer, ids_of_files, named_classes
from evenfeed.formats.request import Request, read_files, report_unannotated
from evenfeed.images.stores import ImageFiles
from evenfeed.labels.files.paths import numbered_lines
from evenfeed.labels.words import number_of

AddRow = Callable[[Gatherer, int, int, str], None]
"""Takes the item, and the number and the text of a line."""

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# A name is followed by its difficulty, or by a score. A larger number belongs to the name.
_DOTA_FIELDS = re.compile(
    rf"((?:{_NUMBER}[\s,;]+){{8}})(?!{_NUMBER}(?:[\s,;]|$))([^\s,;].*?)"
    r"(?:[\s,;]+(?:(\d)(?:\.0)?|(-1|\d*\.\d+(?:[eE]-\d+)?)))?"
)
_DOTA_HEADER = re.compile(r"#.*|['\"]?[A-Za-z][\w ]*['\"]?\s*:.*|")
_KITTI_NUMBERS = 14
# A name, and 14 numbers or 15. A line of calibration has a colon after its name.
_KITTI_ROW = Signature(
    rb"(?:\A|[\r\n\xbf\xfe\xff])[ \t]*[A-Za-z][\w -]{0,60}?(?:[ \t]+-?\d[\d.,e+-]{0,30}){14,15}"
    rb"[ \t]*(?:[\r\n]|\Z)"
)
_kitti_folder = file_per_image(".txt", _KITTI_ROW)


def _kitti_lists(folder: Folder, listing: Listing) -> Iterator[Source]:
    """ImageSets divides training/, unless val has a folder of its own.

    Its test list is for testing/, whose frames have the same names and no labels.
    """
    if not (sets := folder.child("imagesets")) or follow(listing, folder.path, ["val"]):
        return
    top = follow(listing, folder.child("object") or folder.path, ["training"])
    holder = listing.folder_or_empty(top) if top else folder
    for labels in filter(is_annotation_folder, holder.subfolder_paths()):
        for source in _kitti_folder(listing.folder_or_empty(labels), listing):
            for file in listing.folder_or_empty(sets).paths(".txt"):
                if not (top and split_words(storage.stem_of(file)) == {"test"}):
                    yield source._replace(split=storage.stem_of(file), item_list=file)


DOTA = Evidence("dota", (file_per_image(".txt", DOTA_ROW),))
KITTI = Evidence("kitti", (_kitti_lists, _kitti_folder), rank=Rank.TOOL)


def read_dota(request: Request) -> Contents:
    return _read(request, _add_dota_row)


def read_kitti(request: Request) -> Contents:
    """The labels in label_2 are those of the camera whose pictures are in image_2."""
    source = request.source
    folder = source.path if source.is_folder else storage.parent(source.path)
    camera = storage.name_of(folder).lower().replace("label", "image")
    twin = request.listing.folder_or_empty(storage.parent(folder)).child(camera)
    if not request.images and twin != folder:
        request = replace(request, images=twin)
    return _read(request, partial(_add_kitti_row, request.ignore_as_crowd))


def _read(request: Request, add_row: AddRow) -> Contents:
    def gathered(paths: Sequence[str]) -> Gatherer:
        gatherer = Gatherer(
            request.source.path, lambda n, line: Place(paths[n], f"line {line}"), in_pixels=True
        )
        for item, text in enumerate(read_files(storage.read_text, paths)):
            for number, line in numbered_lines(text).items():
                if not line.startswith("#"):
                    add_row(gatherer, item, number, line)
        return gatherer

    folder, files, others = request.item_files(".txt")
    lacking: list[str] = []
    if item_list := request.source.item_list:
        listed = dict.fromkeys(f"{name}.txt" for name in storage.read_text(item_list).split())
        others = [] if request.classes else [f"{folder}/{n}" for n in files if n not in listed]
        lacking = [name[:-4] for name in listed.keys() - files]
        if not (files := list(filter(set(files).__contains__, listed))):
            raise DataError(f"{item_list} names no file in {folder}. Write a name on each line.")
    gatherer = gathered([storage.join(folder, name) for name in files])
    report_unannotated(gatherer.log, item_list or folder, lacking, "label")
    classes = named_classes([*gatherer.keys, *gathered(others).keys])
    names = [f"{name[:-4]}.png" for name in files]
    found = request.locate_images(folder, [names.__getitem__], len(names))
    images = ImageFiles.of(*found, request.decode_rule("ignore"))
    return gatherer.finish(ids_of_files(files), images, classes, request.classes)


def _add_dota_row(gatherer: Gatherer, item: int, number: int, line: str) -> None:
    if _DOTA_HEADER.fullmatch(line := line.strip(" \t,;")):
        return
    row = _DOTA_FIELDS.fullmatch(line)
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


def _add_kitti_row(
    ignore_as_crowd: bool, gatherer: Gatherer, item: int, number: int, line: str
) -> None:
    cells, values = line.split(), list[float]()
    while len(cells) > 1 and math.isfinite(value := number_of(cells[-1])):
        values.insert(0, value)
        cells.pop()
    name = " ".join(cells)
    if len(values) not in (_KITTI_NUMBERS, _KITTI_NUMBERS + 1):
        fault = f"{checks.show(line)} is not a class and {_KITTI_NUMBERS} numbers"
        gatherer.drop("invalid_row", item, number, fault)
    elif name.lower() != "dontcare":
        gatherer.add(item, number, name, values[3:7])
        if values[_KITTI_NUMBERS:] not in ([], [1]):
            message = "the row ends in a model's confidence; kept the object as a label."
            gatherer.note("unread_field", item, number, message, name)
    elif ignore_as_crowd:
        gatherer.add(item, number, EVERY_CLASS, values[3:7])
