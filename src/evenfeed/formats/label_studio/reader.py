"""The reader of Label Studio's JSON: a list of tasks, with coordinates in percent."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place
from evenfeed.formats.discovery.evidence import Evidence, Rank
from evenfeed.formats.discovery.image_search import probe
from evenfeed.formats.discovery.siblings import file_per_split, sibling_sources
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.gathering import (
    UNKNOWN_SIZE,
    WHOLE_IMAGE,
    WHOLE_ITEM,
    Gatherer,
    ids_of_files,
    named_classes,
    written_size,
)
from evenfeed.formats.label_studio.brush import decode_brush
from evenfeed.formats.label_studio.tasks import Result, pictures_of, read_tasks
from evenfeed.formats.outlines import Part, add_parts, are_places, ellipse, turned
from evenfeed.formats.request import Request
from evenfeed.images.decoding import Size, refuse_oversize
from evenfeed.images.stores import ImageFiles

_AREAS = ("rectangle", "polygon", "ellipse", "brush")
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
_UNSAFE = re.compile(r"[^-\w.]")
# JSON-MIN fits too, so that it is refused by name.
_TASKS = Signature(
    rb"\A[^\[{]*\[",
    rb'"(from_name|completed_by|original_width|lead_time|total_annotations)"\s*:',
    within=2**16,
)

LABEL_STUDIO = Evidence("labelstudio", (file_per_split(".json", _TASKS),), rank=Rank.TOOL)


def read(request: Request) -> Contents:
    file = request.source.path
    tasks = read_tasks(file)
    results = [result for task in tasks for result in task.results]
    are_labels = not any(result.shape in _AREAS for result in results)
    used = ("choices",) if are_labels else _AREAS
    tags = {result.to_name for result in results if result.shape in used}
    pictures = [
        picture
        for number, task in enumerate(tasks)
        if task.finished
        for picture in pictures_of(task, number, tags, file)
    ]
    if not pictures:
        raise DataError(f"No task in {file} has an annotation. Submit some, and export it again.")

    def place(item: int, number: int) -> Place:
        result = "" if number == WHOLE_ITEM else f", result {number + 1}"
        return Place(file, f"task {pictures[item].task + 1}{result}")

    gatherer = Gatherer(file, place, in_pixels=not are_labels)
    left = [n for n, task in enumerate(tasks) if not task.finished]
    message = "the task has no annotation, or was skipped; left it out."
    gatherer.log.add_many("missing_annotations", "tasks", left, message)
    sizes = []
    for item, (number, _, own) in enumerate(pictures):
        if len(tasks[number].finished) > 1:
            message = "the task has several annotations, and no one ground truth; kept the last."
            gatherer.note("several_annotations", item, WHOLE_ITEM, message)
        sides = (written_size(r.original_height or 0, r.original_width or 0) for r in own.values())
        sizes.append(max(sides, default=UNKNOWN_SIZE))
        _add_results(gatherer, item, own, sizes[-1], are_labels)

    if are_labels and gatherer.keys:
        gatherer.log.add("image_labels", "the tasks", "none has a shape; read choices as labels.")
    classes = set(gatherer.keys)
    if request.classes is None:
        for other in sibling_sources(request.listing, request.source, LABEL_STUDIO):
            with suppress(DataError):  # It is refused when it is loaded itself.
                for result in (each for task in read_tasks(other.path) for each in task.results):
                    classes.update(result.value.choices if are_labels else result.labels)
    written = [picture.path for picture in pictures]
    images = ImageFiles.of(*_located(request, written), request.decode_rule("apply"))
    names = list(map(storage.name_of, written))
    ids = ids_of_files(names if len(set(names)) == len(set(written)) else written)
    return gatherer.finish(ids, images, named_classes(classes), request.classes, sizes=sizes)


def _located(request: Request, written: list[str]) -> tuple[str, list[str]]:
    """The images may be Label Studio's own copies, or the files that were uploaded.

    It calls its copy of `my cat.jpg` something like `0a1b2c3d-my_cat.jpg`.
    """
    here = storage.parent(request.source.path)
    stripped = {name: _UPLOAD_PREFIX.sub("", name) for name in written}
    counts = Counter(stripped.values())  # Two uploads of one name must not become one image.
    originals = [stripped[name] if counts[stripped[name]] == 1 else name for name in written]
    copies = request.locate_own_images(here, written)
    if originals == written:
        return copies
    top, names = request.locate_own_images(here, originals)
    listed = set(request.listing.folder_or_empty(top).files)
    respelled = {_UNSAFE.sub("", name.replace(" ", "_")): name for name in sorted(listed)}
    names = [n if n in listed else respelled.get(storage.name_of(n), n) for n in names]
    return max(copies, (top, names), key=lambda found: probe(*found))


def _add_results(
    gatherer: Gatherer, item: int, results: dict[int, Result], size: Size, are_labels: bool
) -> None:
    # With <Labels> beside <Rectangle>, a region's class is in another result with the same id.
    apart = {each.id: each.value.labels for each in results.values() if each.type == "labels"}
    for number, result in results.items():
        labels, place = result.labels or apart.get(result.id, []), gatherer.place(item, number)
        if are_labels and result.type == "choices":
            for choice in result.value.choices:
                gatherer.add(item, number, choice, WHOLE_IMAGE)
        elif result.shape not in _AREAS:
            if result.type != "labels":
                message = f"the result is of the type {result.type!r}; left it out."
                gatherer.note("unread_shape", item, number, message)
        elif not labels:
            gatherer.drop("unknown_class", item, number, "no label")
        elif size == UNKNOWN_SIZE or (part := _part(result, size, place)) is None:
            fault = f"its numbers and original size do not make a {result.shape}"
            gatherer.drop("invalid_box", item, number, fault, labels[0])
        else:
            for label in labels:
                add_parts(gatherer, item, number, label, [part], size)


def _part(result: Result, size: Size, place: Place) -> Part | None:
    """A rectangle is turned about its top left corner, and an ellipse about its centre."""
    if result.shape == "brush":
        refuse_oversize(size, f"The image of {': '.join(place)}")
        pixels = decode_brush(result.value.rle, size)
        return None if pixels is None else Part(np.zeros((1, 2)), pixels)
    value, degrees = result.value, (result.value.rotation or 0) % 360
    written: list[Any] = value.points
    if result.shape == "rectangle":
        written = [(value.x, value.y), (value.width, value.height)]
    elif result.shape == "ellipse":
        written = [(value.x, value.y), (value.radiusX, value.radiusY)]
    elif len(written) < 3:
        return None
    if not are_places(percent := np.array(written, np.float64)):
        return None
    points = percent * size[::-1] / 100
    if result.shape == "polygon":
        return Part(points)
    if result.shape == "ellipse":
        return ellipse(points[0], points[1], degrees)
    corners = points[0] + points[1] * [[0, 0], [1, 0], [1, 1], [0, 1]]
    return Part(turned(corners, degrees, points[0]) if degrees else corners[::2])
