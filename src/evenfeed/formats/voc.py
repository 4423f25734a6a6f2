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
from evenfeed.formats.discovery.folders import (
    Folder,
    head,
    other_splits,
    spread,
    upwards,
    walk,
    walk_split,
)
from evenfeed.formats.discovery.image_index import bare, folded
from evenfeed.formats.discovery.image_search import locate_images
from evenfeed.formats.discovery.naming import split_of, split_words
from evenfeed.formats.discovery.search import Request, Source
from evenfeed.formats.documents import read_xml
from evenfeed.formats.gathering import (
    CORNERS,
    UNKNOWN_SIZE,
    WHOLE_ITEM,
    Gatherer,
    ids_of_files,
    named_classes,
    written_size,
)
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import ImageFiles

_TELLTALE = re.compile(rb"<annotation[\s>]", re.IGNORECASE)
_FLAGGED = re.compile(rb"\S +-?[01]\s*(\n|$)")


def find(folder: Folder) -> Iterator[Source]:
    sets = folder.child("imagesets")
    if sets and folder.child("annotations"):
        holder = Folder.look_into(sets)
        yield from _lists(Folder.look_into(holder.child("main") or sets))
    elif _root_of_lists(folder.path):
        yield from _lists(folder)
    if any(_TELLTALE.search(head(file)) for file in spread(folder.paths(".xml"), 8)):
        yield Source(folder.path, split_of(folder.path), is_folder=True)


def _lists(folder: Folder) -> Iterator[Source]:
    """Beside val.txt, the likes of cat_val.txt say which images show one class."""
    lists = {storage.stem_of(file): file for file in folder.paths(".txt")}
    for name, file in lists.items():
        prefix, _, split = name.rpartition("_")
        is_of_class = prefix and split in lists
        if not is_of_class or (split_words(prefix) and not _FLAGGED.search(head(file))):
            yield Source(file, name)


def _root_of_lists(folder: str) -> str | None:
    for holder in folder, storage.parent(folder):
        if storage.name_of(holder).lower() == "imagesets":
            return storage.parent(holder)
    return None


def read(request: Request) -> Contents:
    source = request.source
    folder, every = _files_of(source)
    files = every

    def place(item: int, number: int) -> Place:
        part = "<size>" if number == WHOLE_ITEM else f"object {number + 1}"
        return Place(f"{folder}/{files[item]}", part)

    gatherer = Gatherer(source.path, place, in_pixels=True)
    if storage.suffix_of(source.path) == ".txt" and not source.is_folder:
        files = _listed(source.path, every, gatherer.log)

    sizes, written = [], []
    for item, root in enumerate(_documents([f"{folder}/{file}" for file in files])):
        written.append(_text(root, "filename").replace("\\", "/"))
        sizes.append(written_size(_number(root, "size/height"), _number(root, "size/width")))
        if sizes[-1] == UNKNOWN_SIZE:
            message = "no usable width and height; they will be read from the image."
            gatherer.note("missing_size", item, WHOLE_ITEM, message)
        for number, element in enumerate(root.iter("object")):
            _add_object(gatherer, item, number, element)

    def as_its_file(item: int) -> str:
        """People rename an image and its XML together, and leave <filename> as it was."""
        suffix = written[item][len(bare(written[item])) :]
        return bare(files[item][: -len(".xml")]) + (suffix or ".jpg")

    image_folder, names = locate_images(
        request, folder, [as_its_file, written.__getitem__], len(files)
    )
    if source.is_folder:
        _report_unannotated(image_folder, names, gatherer.log)
    classes = set(gatherer.keys)
    if request.classes is None:
        elsewhere = [f"{folder}/{file}" for file in set(every).difference(files)]
        for other in other_splits(folder) if source.is_folder else ():
            elsewhere += [f"{other}/{file}" for file in walk(other, {".xml"})]
        classes |= _classes_in(sorted(elsewhere)) | _declared_classes(folder)
    images = ImageFiles.of(image_folder, names, request.exif_rule("ignore"))
    ids = ids_of_files(files)
    return gatherer.finish(ids, images, named_classes(classes), request.classes, sizes=sizes)


def _files_of(source: Source) -> tuple[str, list[str]]:
    """The folder of the XML files, and their names under it."""
    if source.is_folder:
        return source.path, walk_split(source.path, {".xml"})
    holder = storage.parent(source.path)
    if storage.suffix_of(source.path) != ".txt":
        return holder, [storage.name_of(source.path)]
    root = _root_of_lists(holder) or holder
    folder = Folder.read(root).child("annotations") or root
    return folder, walk(folder, {".xml"})


def _listed(file: str, every: list[str], log: ProblemLog) -> list[str]:
    """A line is an image's name, with or without its folder and suffix."""
    by_name: dict[str, set[str]] = {}
    for name in every:
        stem = folded(bare(name[: -len(".xml")]))
        for key in stem, storage.name_of(stem):
            by_name.setdefault(key, set()).add(name)
    exact = set(every)
    files: dict[str, None] = {}
    for number, line in enumerate(map(str.strip, storage.read_text(file).split("\n")), start=1):
        key = bare(folded(line.replace("\\", "/")).removesuffix(".xml"))
        alike = by_name.get(key) or {
            n for n in by_name.get(storage.name_of(key), ()) if "/" not in n
        }
        fits = {f"{line}.xml"} & exact or alike
        if len(fits) > 1:
            listed = " or ".join(sorted(fits)[:2])
            raise DataError(f"{file}: line {number}: {line!r} could be {listed}. Write it in full.")
        for name in fits:
            if name in files:
                log.add("duplicate_id", f"line {number}", f"lists {line!r} again; kept it once.")
            files[name] = None
        if line and not fits and not line.startswith("#"):
            log.add(
                "missing_annotations", f"line {number}", f"no XML file for {line!r}; left it out."
            )
    if not files:
        raise DataError(
            f"No line of {file} names an XML file in Annotations. Images without annotations are "
            "not supported in VOC lists: write one annotated image's name on each line."
        )
    return list(files)


def _documents(files: list[str]) -> Iterator[Element]:
    roots = storage.each(read_xml, files, is_remote=any(map(storage.is_url, files[:1])))
    for file, root in zip(files, roots, strict=True):
        if root.tag != "annotation":
            raise DataError(
                f"{file} is not Pascal VOC: it has <{root.tag}> in place of <annotation>. "
                "Export the annotations as VOC or COCO, or move this file away."
            )
        yield root


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _number(element: Element, path: str) -> float:
    try:
        return float(_text(element, path).replace(",", "."))
    except ValueError:
        return math.nan


def _add_object(gatherer: Gatherer, item: int, number: int, element: Element) -> None:
    """Only its own children are read: parts and attributes have names and boxes too."""
    name, outline = _text(element, "name"), _outline(element)
    difficult = _text(element, "difficult").lower() in ("1", "true", "yes")
    mask = msgspec.json.encode([outline]) if outline else b""
    boxes = [[_number(box, corner) for corner in CORNERS] for box in element.iterfind("bndbox")]
    xs, ys = outline[::2] or [math.nan], outline[1::2] or [math.nan]
    for box in boxes or [[min(xs), min(ys), max(xs), max(ys)]]:
        if not name:
            gatherer.drop("unknown_class", item, number, "no <name>")
        elif any(map(math.isnan, box)):
            gatherer.drop("missing_box", item, number, "no <bndbox> with four numbers")
        else:
            gatherer.add(item, number, name, box, mask=mask, difficult=difficult)


def _outline(element: Element) -> list[float]:
    """Roboflow's and CVAT's <polygon> with <x1>, <y1>, <x2> and so on."""
    points = {child.tag: _number(child, ".") for child in element.iterfind("polygon/*")}
    count = len(points) // 2
    outline = [points.get(f"{axis}{n + 1}", math.nan) for n in range(count) for axis in "xy"]
    return outline if count >= 3 and all(map(math.isfinite, outline)) else []


def _classes_in(files: list[str]) -> set[str]:
    elements = (element for root in _documents(files) for element in root.iter("object"))
    return {_text(element, "name") for element in elements} - {""}


def _declared_classes(folder: str) -> set[str]:
    """CVAT's labelmap.txt has lines `name:colour:parts:actions`."""
    maps = [each / "labelmap.txt" for each in upwards(folder, 1) if "labelmap.txt" in each.files]
    lines = storage.read_text(maps[0]).split("\n") if maps else []
    entries = [line for line in lines if line.count(":") >= 3 and not line.startswith("#")]
    return {line.rsplit(":", 3)[0].strip() for line in entries} - {"background", "ignored", ""}


def _report_unannotated(folder: str, names: list[str], log: ProblemLog) -> None:
    """Such an image may show nothing or may not be labelled yet, so it is not made background."""
    used = set(names)
    holders = dict.fromkeys(name[: name.rfind("/") + 1] for name in names)
    files = (h + file for h in holders for file in Folder.look_into(storage.join(folder, h)).files)
    left = [
        name for name in files if name not in used and storage.suffix_of(name) in IMAGE_SUFFIXES
    ]
    if left:
        message = "the image has no XML file; left it out."
        log.add_first("missing_annotations", Place(folder, left[0]), len(left), message)
