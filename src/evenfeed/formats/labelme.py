"""The reader of LabelMe folders. Shapes with one label and one `group_id` are one object."""

import base64
import itertools
import posixpath
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place, ProblemLog, Suspect
from evenfeed.formats.discovery.evidence import Evidence, Rank, file_per_image
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import loose_name
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.documents import read_json
from evenfeed.formats.gathering import (
    EVERY_CLASS,
    UNKNOWN_SIZE,
    WHOLE_ITEM,
    Gatherer,
    ids_of_files,
    marks_crowd,
    named_classes,
)
from evenfeed.formats.outlines import Part, add_parts, are_places, ellipse
from evenfeed.formats.request import Request, read_files, report_unannotated
from evenfeed.images.decoding import Size, decode_mask
from evenfeed.images.stores import (
    DecodeRule,
    ImageChain,
    ImageFiles,
    ImageSelection,
    ImageStore,
    Stored,
)

_POLYGONS = ("polygon", "rotation", "oriented_rectangle")
_AREAS = ("rectangle", "circle", "mask", *_POLYGONS)
_IGNORED, _BACKGROUND = "__ignore__", "_background_"
"""LabelMe's own names for a region that is not labelled, and for one that is of no class."""
# An embedded image may come first, and fill all that is looked at.
_KEYS = Signature(rb'"shapes"\s*:\s*\[|"image(Path|Data)"\s*:')

LABELME = Evidence("labelme", (file_per_image(".json", _KEYS),), rank=Rank.TOOL)


class Shape(msgspec.Struct):
    label: str | int | None = None
    points: list[list[float | None]] = []
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None
    flags: dict[str, Any] | None = None
    difficult: bool | None = None
    """X-AnyLabeling, which writes the same format, adds it."""


class LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[Shape] | None = None
    flags: dict[str, Any] | None = None
    image_path: str | None = None
    image_data: str | None = None
    image_height: float | None = None
    image_width: float | None = None


def parse(file: str) -> LabelMeFile | None:
    """None for JSON of another kind."""
    found: Any = read_json(file, LabelMeFile | list[Any], "a LabelMe file")
    return found if isinstance(found, LabelMeFile) and found.shapes is not None else None


def decoded(text: str, name: str) -> bytes:
    """The bytes of base64 text, which may be a data URL."""
    try:
        return base64.b64decode(text.rpartition("base64,")[2])
    except ValueError as error:
        raise DataError(f"{name} is not base64 ({error}). Save it again in LabelMe.") from error


@dataclass(frozen=True, eq=False)
class EmbeddedImages(ImageStore):
    """The `imageData` of each of `files`, which is read again whenever it is needed."""

    files: ImageFiles
    rule: DecodeRule

    def __len__(self) -> int:
        return len(self.files)

    @property
    def is_remote(self) -> bool:
        return self.files.is_remote

    def name(self, item: int) -> str:
        return f"the imageData of {self.files.path(item)}"

    def original_name(self, item: int) -> str:
        return self.files.path(item)

    def fetch(self, item: int) -> Stored:
        file, name = parse(self.files.path(item)), self.name(item)
        if file is None or not file.image_data:
            raise DataError(f"{self.files.path(item)} has lost its imageData. Load it again.")
        return Stored(decoded(file.image_data, name), name, self.rule)


def read(request: Request) -> Contents:
    folder, files, of_other_splits = request.item_files(".json")
    path, paths = request.source.path, [storage.join(folder, name) for name in files]
    names: list[str] = []

    def place(item: int, number: int) -> Place:
        part = "top level" if number == WHOLE_ITEM else f"shapes[{number}]"
        return Place(f"{folder}/{names[item]}", part)

    gatherer = Gatherer(path, place, in_pixels=True)
    sizes, written, embeds, flags, others = [], [], [], [], []
    for name, file in zip(files, read_files(parse, paths), strict=True):
        if file is None:
            others.append(name)
            continue
        item = len(names)
        names.append(name)
        sizes.append(gatherer.checked_size(item, file.image_height or 0, file.image_width or 0))
        written.append((file.image_path or "").replace("\\", "/"))
        embeds.append(bool(file.image_data))
        flags.append(_flags(file))
        _add_shapes(gatherer, item, file.shapes or [], sizes[-1], request.ignore_as_crowd)
    if not names:
        raise DataError(f"{path} has no LabelMe file, which is JSON with a list of 'shapes'.")
    # A subfolder without any LabelMe file holds something else, such as an export.
    holders = set(map(posixpath.dirname, names))
    for name in (name for name in others if posixpath.dirname(name) in holders):
        message = "it has no 'shapes', and so is no LabelMe file; left it out."
        gatherer.log.add("other_file", Place(f"{folder}/{name}", "top level"), message)
    are_labels = not gatherer.keys and any(flags)
    _add_flags(gatherer, flags, sizes, are_labels)

    elsewhere: set[str] = set()
    for file in filter(None, read_files(parse, of_other_splits)):
        areas = [shape for shape in file.shapes or [] if _kind(shape) in _AREAS]
        elsewhere.update(_flags(file) if are_labels else map(_label, areas))
    special = {_IGNORED} if are_labels else {_IGNORED, _BACKGROUND}
    declared = named_classes(gatherer.class_names(elsewhere) - special)
    images = _images(request, folder, names, written, embeds, gatherer.log)
    return gatherer.finish(ids_of_files(names), images, declared, request.classes, sizes=sizes)


def _kind(shape: Shape) -> str:
    """Early versions had only polygons, and did not say so."""
    return (shape.shape_type or "polygon").lower()


def _label(shape: Shape) -> str:
    return "" if shape.label is None else unicodedata.normalize("NFC", str(shape.label)).strip()


def _flags(file: LabelMeFile) -> list[str]:
    return [name for name, is_set in (file.flags or {}).items() if is_set and name != _IGNORED]


def _add_flags(
    gatherer: Gatherer, flags: list[list[str]], sizes: list[Size], are_labels: bool
) -> None:
    """Flags are how LabelMe classifies whole images."""
    if are_labels:
        gatherer.log.add("image_labels", "the files", "none has a shape; read 'flags' as labels.")
    for item, (own, (height, width)) in enumerate(zip(flags, sizes, strict=True)):
        if own and not are_labels:
            gatherer.note("unread_field", item, WHOLE_ITEM, "'flags' are set; left them out.")
        for name in own if are_labels else ():
            if height > 0:
                gatherer.add(item, WHOLE_ITEM, name, (0, 0, width, height))
            else:
                fault = f"{name!r} needs the image's size"
                gatherer.drop("missing_box", item, WHOLE_ITEM, fault, name)


def _add_shapes(
    gatherer: Gatherer, item: int, shapes: Sequence[Shape], size: Size, ignore_as_crowd: bool
) -> None:
    objects: dict[object, tuple[int, list[Part]]] = {}
    for number, shape in enumerate(shapes):
        kind, label = _kind(shape), _label(shape)
        if kind not in _AREAS:
            message = f"the shape is a {kind}, which has no area; left it out."
            gatherer.note("unread_shape", item, number, message, label)
        elif not label:
            gatherer.drop("unknown_class", item, number, "no label")
        elif kind == "mask" and size == UNKNOWN_SIZE:
            fault = "a mask needs imageWidth and imageHeight"
            gatherer.drop("missing_box", item, number, fault, label)
        elif (part := _part(shape, kind, gatherer.place(item, number))) is None:
            gatherer.drop("invalid_box", item, number, f"its points do not make a {kind}", label)
        elif label == _BACKGROUND:
            hole, place = part._replace(is_hole=True), gatherer.place(item, number)
            _cut(hole, [parts for _, parts in objects.values()], size, place)
        elif label != _IGNORED or ignore_as_crowd:
            group = number if shape.group_id is None else (label, shape.group_id)
            objects.setdefault(group, (number, []))[1].append(part)
    for number, parts in objects.values():
        first = shapes[number]
        key = EVERY_CLASS if _label(first) == _IGNORED else _label(first)
        is_crowd = marks_crowd((first.flags or {}).items(), ignore_as_crowd)
        difficult = bool(first.difficult)
        add_parts(gatherer, item, number, key, parts, size, is_crowd=is_crowd, difficult=difficult)


def _cut(hole: Part, earlier: list[list[Part]], size: Size, place: Place) -> None:
    """LabelMe paints the shapes in order, so the background covers only the masks before it."""
    for parts in earlier:
        if any(hole.touches(part) for part in parts if not (part.is_box or part.is_hole)):
            if size == UNKNOWN_SIZE:
                raise DataError(
                    f"{': '.join(place)} cuts a hole, which needs imageWidth and imageHeight. Add "
                    "them, or save the file again in LabelMe."
                )
            parts.append(hole)


def _part(shape: Shape, kind: str, place: Place) -> Part | None:
    if len(shape.points) < 2 or any(len(point) != 2 for point in shape.points):
        return None
    points = np.array(shape.points, np.float64)
    if not are_places(points):
        return None
    if kind == "rectangle":
        return Part(np.stack([points.min(axis=0), points.max(axis=0)]))
    if kind == "circle":
        return ellipse(points[0], np.hypot(*(points[1] - points[0])))
    if kind == "mask" and shape.mask:
        name = f"The mask of {place.file}: {place.where}"
        return Part(points.min(axis=0)[None], decode_mask(decoded(shape.mask, name), name))
    return Part(points) if kind in _POLYGONS and len(points) > 2 else None


def _images(
    request: Request,
    folder: str,
    names: list[str],
    written: list[str],
    embeds: list[bool],
    log: ProblemLog,
) -> ImageStore:
    """An image's own file is used where it is found, and else the copy in its JSON."""
    listing, rule = request.listing, request.decode_rule("apply")
    top, found = request.locate_own_images(folder, _meant(listing, folder, names, written))
    there = set(listing.images_beside(top, found))
    if request.source.is_folder:
        report_unannotated(log, top, there.difference(found), "JSON")
    files = ImageFiles.of(top, found, rule)
    # A stale imagePath may name the image of another JSON file.
    fits = [
        loose_name(storage.name_of(image)) == loose_name(storage.stem_of(name))
        for image, name in zip(found, names, strict=True)
    ]
    owned = set(itertools.compress(found, fits))
    is_stale = np.logical_not(fits) & [image in owned for image in found]
    is_inside = np.array(embeds) & (is_stale | [name not in there for name in found])
    for item in np.flatnonzero(is_stale & ~is_inside).tolist():
        message = "imagePath names another JSON file's image; kept both. Correct or remove one."
        place = Place(f"{folder}/{names[item]}", "top level")
        log.add("duplicate_id", place, message, Suspect(item))
    if not is_inside.any():
        return files
    both = ImageChain([files, EmbeddedImages(ImageFiles.of(folder, names, rule), rule)])
    return ImageSelection(both, np.arange(len(names)) + len(names) * is_inside)


def _meant(listing: Listing, folder: str, names: list[str], written: list[str]) -> list[str]:
    """Each image, from `folder`. People rename an image and its JSON, and leave imagePath stale."""
    beside = {loose_name(name): name for name in listing.images_beside(folder, names)}
    meant = []
    for name, image in zip(names, written, strict=True):
        stem = name[: len(name) - len(storage.suffix_of(name))]
        image = posixpath.join(posixpath.dirname(name), image) if image else f"{stem}.jpg"
        is_alike = loose_name(image) == loose_name(stem)
        meant.append(image if is_alike else beside.get(loose_name(stem), image))
    return meant
