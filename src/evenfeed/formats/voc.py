"""The reader of Pascal VOC: an XML file for each image, and lists of them in ImageSets/Main."""

import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import msgspec

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.formats.discovery.evidence import Evidence, Source, file_per_image
from evenfeed.formats.discovery.image_search import ImageIndex
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_words, without_image_suffix
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.documents import read_xml
from evenfeed.formats.gathering import (
    CORNERS,
    WHOLE_ITEM,
    Gatherer,
    ids_of_files,
    marks_crowd,
    named_classes,
)
from evenfeed.formats.request import Request, read_files, report_unannotated
from evenfeed.images.stores import ImageFiles
from evenfeed.labels.files.paths import numbered_lines
from evenfeed.labels.words import is_set, number_of

_ANNOTATION = Signature(rb"(?i)<annotation[\s>]")
# In a list for one class, each image's name is followed by -1, 0 or 1.
_CLASS_LIST = Signature(rb"\S +-?[01]\s*(\n|$)")
_ANGLES = ("rotation", "angle", "bndbox/angle")


def _split_lists(folder: Folder, listing: Listing) -> Iterator[Source]:
    """The lists count from the dataset's top folder, and from the folder that holds them."""
    sets, name = folder.child("imagesets"), storage.name_of(folder.path).lower()
    if sets and folder.child("annotations"):
        folder = listing.folder_or_empty(listing.folder_or_empty(sets).child("main") or sets)
    elif not (root := _root_of_lists(folder.path)):
        return
    elif not listing.folder_or_empty(root).child("annotations") and name == "segmentation":
        return  # These list label maps.
    lists = {storage.stem_of(file): file for file in folder.paths(".txt")}
    for name, file in lists.items():
        # Beside val.txt, a file such as cat_val.txt is no split: it says which images show a cat.
        prefix, _, split = name.rpartition("_")
        is_of_class = prefix and split in lists
        if not is_of_class or (split_words(prefix) and not _CLASS_LIST.matches(file)):
            yield Source(file, name)


def _root_of_lists(folder: str) -> str | None:
    """The dataset's top folder, if `folder` is its ImageSets or lies directly in that."""
    for holder in folder, storage.parent(folder):
        if storage.name_of(holder).lower() == "imagesets":
            return storage.parent(holder)
    return None


VOC = Evidence("voc", (_split_lists, file_per_image(".xml", _ANNOTATION)), suffixes=(".xml",))


def _files(request: Request, log: ProblemLog) -> tuple[str, list[str], list[str]]:
    """The folder of the XML files, the split's own under it, and the paths of the other splits'."""
    listing, path = request.listing, request.source.path
    if request.source.is_folder or storage.suffix_of(path) != ".txt":
        return request.item_files(".xml")
    root = _root_of_lists(storage.parent(path)) or storage.parent(path)
    folder = listing.folder(root).child("annotations") or root
    own = _names_in_list(path, every := listing.walk(folder, {".xml"}), log)
    others = [] if request.classes else sorted(set(every).difference(own))
    return folder, own, [f"{folder}/{name}" for name in others]


def _names_in_list(file: str, xml_names: list[str], log: ProblemLog) -> list[str]:
    """The XML files that a list means. A line may leave out an image's folder and its suffix."""
    xml_of = {name[: -len(".xml")]: name for name in xml_names}
    index = ImageIndex(xml_of)
    files: dict[str, None] = {}
    for number, line in numbered_lines(storage.read_text(file)).items():
        where, stem = f"line {number}", re.sub(r"(?i)\.xml$", "", line.replace("\\", "/"))
        exact = [each for each in (stem, without_image_suffix(stem)) if each in xml_of]
        fits = [xml_of[each] for each in exact[:1] or index.candidates(stem)]
        if len(fits) > 1:
            listed = " or ".join(sorted(fits)[:2])
            raise DataError(f"{file}: {where}: {line!r} could be {listed}. Write it in full.")
        for name in fits:
            if name in files:
                log.add("duplicate_id", where, f"lists {line!r} again; kept it once.")
            files[name] = None
        if not fits and not line.startswith("#"):
            log.add("missing_annotations", where, f"no XML file for {line!r}; left it out.")
    if not files:
        raise DataError(
            f"No line of {file} names an XML file in Annotations. Images without annotations are "
            "not supported in VOC lists: write one annotated image's name on each line. If the "
            "annotations are in another format, give their own folder."
        )
    return list(files)


def read(request: Request) -> Contents:
    def place(item: int, number: int) -> Place:
        part = "<size>" if number == WHOLE_ITEM else f"object {number + 1}"
        return Place(f"{folder}/{files[item]}", part)

    gatherer = Gatherer(request.source.path, place, in_pixels=True)
    listing, (folder, files, others) = request.listing, _files(request, gatherer.log)

    sizes, written = [], []
    for item, root in enumerate(_documents([f"{folder}/{name}" for name in files])):
        written.append(_text(root, "filename").replace("\\", "/"))
        sides = _number(root, "size/height"), _number(root, "size/width")
        sizes.append(gatherer.checked_size(item, *sides))
        for number, element in enumerate(root.iter("object")):
            _add_object(gatherer, item, number, element, request.ignore_as_crowd)

    def named_as_xml(item: int) -> str:
        """People rename an image and its XML together, and leave <filename> as it was."""
        suffix = written[item][len(without_image_suffix(written[item])) :]
        return without_image_suffix(files[item][: -len(".xml")]) + (suffix or ".jpg")

    top, names = request.locate_images(folder, [named_as_xml, written.__getitem__], len(files))
    if request.source.is_folder:
        left = set(listing.images_beside(top, names)).difference(names)
        report_unannotated(gatherer.log, top, left, "XML")
    elements = (each for root in _documents(others) for each in root.iter("object"))
    classes = gatherer.class_names({_text(each, "name") for each in elements})
    if not request.classes:
        classes |= _declared_classes(listing.upwards(folder, 1))
    images = ImageFiles.of(top, names, request.decode_rule("ignore"))
    ids = ids_of_files(files)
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
    return number_of(element.findtext(path))


def _add_object(
    gatherer: Gatherer, item: int, number: int, element: Element, ignore_as_crowd: bool
) -> None:
    """Only its own children are read: parts and attributes have names and boxes too."""
    name, outline = _text(element, "name"), _outline(element)
    listed = element.iterfind("attributes/attribute")  # CVAT writes them.
    attributes = {_text(each, "name"): _text(each, "value") for each in listed}
    fields = [*((child.tag, child.text) for child in element), *attributes.items()]
    is_crowd, is_hard = marks_crowd(fields, ignore_as_crowd), is_set(_text(element, "difficult"))
    mask = msgspec.json.encode([outline]) if outline else b""
    boxes = [[_number(box, corner) for corner in CORNERS] for box in element.iterfind("bndbox")]
    turn = number_of(attributes.get("rotation", 0))
    if not boxes and (turned := element.find("robndbox")) is not None:  # This is roLabelImg's.
        x, y, width, height = (_number(turned, tag) for tag in ("cx", "cy", "w", "h"))
        boxes = [[x - width / 2, y - height / 2, x + width / 2, y + height / 2]]
        turn = math.degrees(_number(turned, "angle"))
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
                item, number, name, box, mask=mask, is_crowd=is_crowd, difficult=is_hard, turn=turn
            )


def _outline(element: Element) -> list[float]:
    """Reads Roboflow's and CVAT's <polygon>, which holds <x1>, <y1>, <x2> and so on."""
    points = {child.tag: _number(child, ".") for child in element.iterfind("polygon/*")}
    count = len(points) // 2
    outline = [points.get(f"{axis}{n + 1}", math.nan) for n in range(count) for axis in "xy"]
    return outline if count >= 3 and all(map(math.isfinite, outline)) else []


def _declared_classes(near: list[Folder]) -> set[str]:
    """CVAT's labelmap.txt has lines `name:colour:parts:actions`."""
    maps = [each / "labelmap.txt" for each in near if "labelmap.txt" in each.files]
    lines = storage.read_text(maps[0]).split("\n") if maps else []
    entries = [line for line in lines if line.count(":") >= 3 and not line.startswith("#")]
    return {line.rsplit(":", 3)[0].strip() for line in entries} - {"background", "ignored", ""}
