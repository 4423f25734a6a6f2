"""The reader of Label Studio's JSON: a list of tasks, with coordinates in percent."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place
from evenfeed.formats.discovery.siblings import sibling_sources
from evenfeed.formats.documents import read_json
from evenfeed.formats.gathering import (
    UNKNOWN_SIZE,
    WHOLE_IMAGE,
    WHOLE_ITEM,
    Gatherer,
    ids_of_files,
    named_classes,
    written_size,
)
from evenfeed.formats.label_studio.evidence import LABEL_STUDIO
from evenfeed.formats.outlines import Part, add_parts, are_places, ellipse, turned
from evenfeed.formats.request import Request
from evenfeed.images.decoding import IMAGE_SUFFIXES, Size
from evenfeed.images.stores import ImageFiles

_AREAS = ("rectangle", "polygon", "ellipse")


class _Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radiusX: float | None = None  # noqa: N815
    radiusY: float | None = None  # noqa: N815
    rotation: float | None = None
    points: list[tuple[float, float]] = []
    labels: list[str] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []
    choices: list[str] = []


class _Result(msgspec.Struct):
    id: str | int | None = None
    type: str = ""
    original_width: float | None = None
    original_height: float | None = None
    value: _Value = msgspec.field(default_factory=_Value)

    @property
    def shape(self) -> str:
        return self.type.removesuffix("labels")


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    was_cancelled: bool | None = None


class _Task(msgspec.Struct):
    data: dict[str, Any] | None = None
    annotations: list[_Annotation] = []


def read(request: Request) -> Contents:
    file = request.source.path
    tasks = _tasks(file)
    numbers = [n for n, task in enumerate(tasks) if _finished(task)]
    if not numbers:
        raise DataError(f"No task in {file} has an annotation. Submit some, and export it again.")

    def place(item: int, number: int) -> Place:
        result = "" if number == WHOLE_ITEM else f", result {number + 1}"
        return Place(file, f"task {numbers[item] + 1}{result}")

    are_labels = not any(result.shape in _AREAS for result in _results(tasks))
    gatherer = Gatherer(file, place, in_pixels=not are_labels)
    left = [n for n, task in enumerate(tasks) if not _finished(task)]
    message = "the task has no annotation, or was skipped; left it out."
    gatherer.log.add_many("missing_annotations", "tasks", left, message)
    sizes = []
    for item, number in enumerate(numbers):
        *earlier, last = _finished(tasks[number])
        if earlier:
            message = "the task has several annotations; kept the last."
            gatherer.note("several_annotations", item, WHOLE_ITEM, message)
        sides = (written_size(r.original_height or 0, r.original_width or 0) for r in last.result)
        sizes.append(max(sides, default=UNKNOWN_SIZE))
        _add_results(gatherer, item, last.result, sizes[-1], are_labels)

    if are_labels and gatherer.keys:
        gatherer.log.add("image_labels", "the tasks", "none has a shape; read choices as labels.")
    classes = set(gatherer.keys)
    if request.classes is None:
        for other in sibling_sources(request.listing, request.source, LABEL_STUDIO):
            with suppress(DataError):  # It is refused when it is loaded itself.
                for result in _results(_tasks(other.path)):
                    classes.update(result.value.choices if are_labels else _labels(result))
    written = [_image_of(tasks[n], f"{file}: task {n + 1}") for n in numbers]
    top, names = request.locate_own_images(storage.parent(file), written)
    images = ImageFiles.of(top, names, request.decode_rule("apply"))
    own = list(map(storage.name_of, written))
    ids = ids_of_files(own if len(set(own)) == len(set(written)) else written)
    return gatherer.finish(ids, images, named_classes(classes), request.classes, sizes=sizes)


def _tasks(file: str) -> list[_Task]:
    tasks: list[_Task] = read_json(file, list[_Task], "Label Studio's JSON")
    if all(task.data is None for task in tasks):
        raise DataError(
            f"{file} has no tasks with 'data'. Label Studio's JSON-MIN is not supported: export "
            "the project as JSON, or as COCO."
        )
    return tasks


def _finished(task: _Task) -> list[_Annotation]:
    return [each for each in task.annotations if not each.was_cancelled]


def _results(tasks: list[_Task]) -> Iterator[_Result]:
    return (result for task in tasks for last in _finished(task)[-1:] for result in last.result)


def _labels(result: _Result) -> list[str]:
    value = result.value
    return value.rectanglelabels or value.polygonlabels or value.ellipselabels or value.labels


def _image_of(task: _Task, name: str) -> str:
    """Local storage is written as /data/local-files/?d=images/a.jpg."""
    for value in (task.data or {}).values():
        path = unquote(str(value).rpartition("?d=")[2].partition("?")[0])
        if isinstance(value, str) and storage.suffix_of(path) in IMAGE_SUFFIXES:
            return path
    raise DataError(f"{name} has no image file in its 'data'. Only projects of images are read.")


def _add_results(
    gatherer: Gatherer, item: int, results: list[_Result], size: Size, are_labels: bool
) -> None:
    # With <Labels> beside <Rectangle>, a region's class is in another result with the same id.
    apart = {each.id: each.value.labels for each in results if each.type == "labels"}
    for number, result in enumerate(results):
        labels = _labels(result) or apart.get(result.id, [])
        if are_labels and result.type == "choices":
            for choice in result.value.choices:
                gatherer.add(item, number, choice, WHOLE_IMAGE)
        elif result.shape not in _AREAS:
            if result.type != "labels":
                message = f"the result is of the type {result.type!r}; left it out."
                gatherer.note("unread_shape", item, number, message)
        elif not labels:
            gatherer.drop("unknown_class", item, number, "no label")
        elif size == UNKNOWN_SIZE or (part := _part(result, size)) is None:
            fault = f"its numbers and original size do not make a {result.shape}"
            gatherer.drop("invalid_box", item, number, fault, labels[0])
        else:
            for label in labels:
                add_parts(gatherer, item, number, label, [part], size)


def _part(result: _Result, size: Size) -> Part | None:
    """A rectangle is turned about its top left corner, and an ellipse about its centre."""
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
