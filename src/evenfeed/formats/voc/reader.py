"""The reader of Pascal VOC: an XML file for each image, and lists of them in ImageSets/Main."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import msgspec

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place
from evenfeed.formats.documents import read_xml
from evenfeed.formats.gathering import (
    CORNERS,
    WHOLE_ITEM,
    Gatherer,
    decimal,
    ids_of_files,
    is_set,
    marks_crowd,
    named_classes,
)
from evenfeed.formats.item_files import read_files
from evenfeed.formats.request import Request
from evenfeed.formats.voc.files import VocFiles
from evenfeed.images.stores import ImageFiles

_ANGLES = ("rotation", "angle", "bndbox/angle")


def read(request: Request) -> Contents:
    def place(item: int, number: int) -> Place:
        part = "<size>" if number == WHOLE_ITEM else f"object {number + 1}"
        return Place(files.path(files.names[item]), part)

    gatherer = Gatherer(request.source.path, place, in_pixels=True)
    files = VocFiles(request, gatherer.log)

    sizes, written = [], []
    for item, root in enumerate(_documents(list(map(files.path, files.names)))):
        written.append(_text(root, "filename").replace("\\", "/"))
        sides = _number(root, "size/height"), _number(root, "size/width")
        sizes.append(gatherer.checked_size(item, *sides))
        for number, element in enumerate(root.iter("object")):
            _add_object(gatherer, item, number, element, request.ignore_as_crowd)

    image_folder, names = files.locate_images(written)
    beside = request.listing.images_beside(image_folder, names) if request.source.is_folder else []
    for name in sorted(set(beside).difference(names)):
        # Such an image may show nothing or may not be labelled yet, so it is not made background.
        place, message = Place(image_folder, name), "the image has no XML file; left it out."
        gatherer.log.add("missing_annotations", place, message)
    classes = set(gatherer.keys)
    if request.classes is None:
        classes |= _classes_in(files.of_other_splits()) | _declared_classes(files.label_map())
    images = ImageFiles.of(image_folder, names, request.decode_rule("ignore"))
    ids = ids_of_files(files.names)
    return gatherer.finish(ids, images, named_classes(classes), request.classes, sizes=sizes)


def _documents(files: list[str]) -> Iterator[Element]:
    for file, root in zip(files, read_files(read_xml, files), strict=True):
        if root.tag != "annotation":
            raise DataError(
                f"{file} is not Pascal VOC: it has <{root.tag}> in place of <annotation>. "
                "Export the annotations as VOC or COCO, or move this file away."
            )
        yield root


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _number(element: Element, path: str) -> float:
    return decimal(_text(element, path))


def _add_object(
    gatherer: Gatherer, item: int, number: int, element: Element, ignore_as_crowd: bool
) -> None:
    """Only its own children are read: parts and attributes have names and boxes too."""
    name, outline = _text(element, "name"), _outline(element)
    listed = element.iterfind("attributes/attribute")  # CVAT writes them.
    attributes = {_text(each, "name"): _text(each, "value") for each in listed}
    fields = [*((child.tag, child.text) for child in element), *attributes.items()]
    is_crowd, difficult = marks_crowd(fields, ignore_as_crowd), is_set(_text(element, "difficult"))
    mask = msgspec.json.encode([outline]) if outline else b""
    boxes = [[_number(box, corner) for corner in CORNERS] for box in element.iterfind("bndbox")]
    turn = decimal(attributes.get("rotation", "0"))
    if not boxes and (turned := element.find("robndbox")) is not None:  # This is roLabelImg's.
        x, y, width, height, radians = (
            _number(turned, tag) for tag in ("cx", "cy", "w", "h", "angle")
        )
        boxes, turn = (
            [[x - width / 2, y - height / 2, x + width / 2, y + height / 2]],
            math.degrees(radians),
        )
    elif not (outline or turn % 180 > 0):
        for tag in (tag for tag in _ANGLES if _number(element, tag) % 180 > 0):
            raise DataError(
                f"{': '.join(gatherer.place(item, number))} has <{tag}>, whose unit and direction "
                "are unknown. If it turns the box, write a <robndbox> or a <polygon> in its place. "
                "If not, remove it."
            )
    xs, ys = outline[::2] or [math.nan], outline[1::2] or [math.nan]
    for box in boxes or [[min(xs), min(ys), max(xs), max(ys)]]:
        if not name:
            gatherer.drop("unknown_class", item, number, "no <name>")
        elif any(map(math.isnan, box)):
            gatherer.drop("missing_box", item, number, "no <bndbox> with four numbers", name)
        else:
            gatherer.add(
                item,
                number,
                name,
                box,
                mask=mask,
                is_crowd=is_crowd,
                difficult=difficult,
                turn=turn,
            )


def _outline(element: Element) -> list[float]:
    """Reads Roboflow's and CVAT's <polygon>, which holds <x1>, <y1>, <x2> and so on."""
    points = {child.tag: _number(child, ".") for child in element.iterfind("polygon/*")}
    count = len(points) // 2
    outline = [points.get(f"{axis}{n + 1}", math.nan) for n in range(count) for axis in "xy"]
    return outline if count >= 3 and all(map(math.isfinite, outline)) else []


def _classes_in(files: list[str]) -> set[str]:
    elements = (element for root in _documents(files) for element in root.iter("object"))
    return {_text(element, "name") for element in elements} - {""}


def _declared_classes(label_map: str | None) -> set[str]:
    """CVAT's labelmap.txt has lines `name:colour:parts:actions`."""
    lines = storage.read_text(label_map).split("\n") if label_map else []
    entries = [line for line in lines if line.count(":") >= 3 and not line.startswith("#")]
    return {line.rsplit(":", 3)[0].strip() for line in entries} - {"background", "ignored", ""}
