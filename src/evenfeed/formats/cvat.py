"""The reader of "CVAT for images": one XML file, with an <image> for each item."""

import math
import re
from collections import Counter
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.storage import readable
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place
from evenfeed.formats.discovery.evidence import Evidence, Rank
from evenfeed.formats.discovery.siblings import file_per_split
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.documents import read_xml
from evenfeed.formats.gathering import (
    UNKNOWN_SIZE,
    WHOLE_ITEM,
    DeclaredClass,
    Gatherer,
    ids_of_files,
    marks_crowd,
    written_size,
)
from evenfeed.formats.outlines import Part, add_parts, are_places, ellipse
from evenfeed.formats.request import Request
from evenfeed.images.decoding import IMAGE_SUFFIXES, Size, refuse_oversize
from evenfeed.images.stores import ImageFiles
from evenfeed.labels.words import number_of

_AREAS = ("box", "polygon", "ellipse", "mask")
_ROOT = Signature(rb"(?i)<annotations[\s>]", rb"(?i)<(meta|image|track|version)[\s/>]")

CVAT = Evidence("cvat", (file_per_split(".xml", _ROOT),), rank=Rank.TOOL)


def read(request: Request) -> Contents:
    file = request.source.path
    root = read_xml(file)
    images = root.findall("image")
    if root.find("track") is not None or not images:
        raise DataError(
            f"{file} has {'no <image>' if root.find('track') is None else 'tracks'}. CVAT's export "
            "for video is not supported: export the task as 'CVAT for images 1.1' or 'COCO 1.0'."
        )
    written = [each.get("name") or f"<image {n + 1} has no name>" for n, each in enumerate(images)]

    def place(item: int, number: int) -> Place:
        shape = "" if number == WHOLE_ITEM else f", shape {number + 1}"
        return Place(file, f"image {written[item]!r}{shape}")

    gatherer = Gatherer(file, place, in_pixels=True)
    sides = (_numbers(image, "height", "width") for image in images)
    sizes = [gatherer.checked_size(n, height, width) for n, (height, width) in enumerate(sides)]
    are_labels = not any(shape.tag in _AREAS for image in images for shape in image)
    if are_labels and root.find("image/tag") is not None:
        gatherer.log.add("image_labels", "the images", "none has a shape; read <tag> as a label.")
    for item, (image, size) in enumerate(zip(images, sizes, strict=True)):
        _add_shapes(gatherer, item, image, size, are_labels, request.ignore_as_crowd)
    subsets = tuple(image.get("subset", "") for image in images)

    # The frames of a video have names without a suffix, and a project has a folder for each subset.
    names = [n if storage.suffix_of(n) in IMAGE_SUFFIXES else f"{n}.png" for n in written]
    names = [f"{own}/{n}".lstrip("/") for own, n in zip(subsets, names, strict=True)]
    top, found = request.locate_own_images(storage.parent(file), names)
    store = ImageFiles.of(top, found, request.decode_rule("apply"))
    classes = _classes_of_all_splits(request, root)
    declared = [DeclaredClass(name, name, label) for label, name in enumerate(classes)]
    ids = ids_of_files(written if len(set(subsets)) == 1 else names)
    contents = gatherer.finish(ids, store, declared, request.classes, sizes=sizes)
    return replace(contents, splits=subsets)


def _classes_of_all_splits(request: Request, own: Element) -> list[str]:
    """Each task lists its labels in its own order, so that of the training split comes first."""
    others = request.other_splits(CVAT)
    roots = {request.source: own} | dict(readable(lambda s: (s, read_xml(s.path)), others))
    names: list[str] = []
    for each in sorted(roots, key=lambda each: ("train" not in each.split.lower(), each.path)):
        labels = roots[each].iterfind("meta/*/labels/label")
        names += [e.findtext("name") or "" for e in labels if e.find("parent") is None]
        shapes = [e for e in roots[each].iterfind("image/*") if e.tag in _AREAS]
        names += sorted(e.get("label", "").strip() for e in shapes or roots[each].iter("tag"))
    return [name for name in dict.fromkeys(map(str.strip, names)) if name]


def _add_shapes(
    gatherer: Gatherer,
    item: int,
    image: Element,
    size: Size,
    are_labels: bool,
    ignore_as_crowd: bool,
) -> None:
    """Shapes of one label and one group are one object, unless they include several boxes."""
    boxes = Counter((e.get("label", "").strip(), e.get("group_id")) for e in image.iterfind("box"))
    objects: dict[object, tuple[int, str, bool, list[Part]]] = {}
    for number, shape in enumerate(image):
        label, group = shape.get("label", "").strip(), shape.get("group_id", "0")
        attributes = ((e.get("name", ""), e.text) for e in shape.iterfind("attribute"))
        is_crowd = marks_crowd(attributes, ignore_as_crowd)
        if shape.tag not in _AREAS and not (are_labels and shape.tag == "tag"):
            message = f"the shape is a <{shape.tag}>, which is no area; left it out."
            gatherer.note("unread_shape", item, number, message, label)
        elif not label:
            gatherer.drop("unknown_class", item, number, "no label")
        elif (part := _part(shape, size, gatherer.place(item, number))) is None:
            fault = f"its numbers do not make a <{shape.tag}>"
            gatherer.drop("invalid_box", item, number, fault, label)
        elif shape.tag == "box" and (turn := _turn(shape)):
            box = part.points.ravel().tolist()
            gatherer.add(item, number, label, box, is_crowd=is_crowd, turn=turn)
        else:
            key = number if group == "0" or boxes[label, group] > 1 else (label, group)
            objects.setdefault(key, (number, label, is_crowd, []))[3].append(part)
    for number, label, is_crowd, parts in objects.values():
        add_parts(gatherer, item, number, label, parts, size, is_crowd=is_crowd)


def _part(shape: Element, size: Size, place: Place) -> Part | None:
    if shape.tag == "mask":
        return _mask(shape, place) if size != UNKNOWN_SIZE else None
    if shape.tag == "tag":
        return Part(np.array([[0, 0], size[::-1]], float)) if size != UNKNOWN_SIZE else None
    if shape.tag == "polygon":
        values = list(map(number_of, re.split("[,;]", shape.get("points", ""))))
    else:
        names = ("xtl", "ytl", "xbr", "ybr") if shape.tag == "box" else ("cx", "cy", "rx", "ry")
        values = _numbers(shape, *names)
    if len(values) % 2 or not are_places(values) or (shape.tag == "polygon" and len(values) < 6):
        return None
    points = np.reshape(values, (-1, 2))
    return ellipse(points[0], points[1], _turn(shape)) if shape.tag == "ellipse" else Part(points)


def _mask(shape: Element, place: Place) -> Part | None:
    """`rle` has the lengths of the runs of 0 and of 1 in turn, by rows of the mask's own box."""
    left, top, *sides = _numbers(shape, "left", "top", "height", "width")
    height, width = written_size(*sides)
    runs = np.array(list(map(number_of, shape.get("rle", "").split(","))))
    is_sound = are_places([left, top, *runs]) and (runs >= 0).all() and not (runs % 1).any()
    if not (is_sound and height > 0 and runs.sum() == height * width):
        return None
    refuse_oversize((height, width), f"The mask of {place.file}: {place.where}")
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs.astype(np.int64))
    return Part(np.array([[left, top]]), pixels.reshape(height, width))


def _turn(shape: Element) -> float:
    degrees = number_of(shape.get("rotation"))
    return degrees if math.isfinite(degrees) else 0.0


def _numbers(element: Element, *names: str) -> list[float]:
    return [number_of(element.get(name)) for name in names]
