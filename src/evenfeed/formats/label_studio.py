"""The reader of Label Studio's JSON: a list of tasks, with coordinates in percent."""

import io
import re
from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.storage import readable
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place
from evenfeed.formats.discovery.evidence import Evidence, Rank
from evenfeed.formats.discovery.image_search import probe
from evenfeed.formats.discovery.siblings import file_per_split
from evenfeed.formats.discovery.sniffing import Signature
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
from evenfeed.formats.outlines import Part, add_parts, are_places, corners_of, ellipse, turned
from evenfeed.formats.request import Request
from evenfeed.images.decoding import IMAGE_SUFFIXES, Size, refuse_oversize
from evenfeed.images.stores import ImageFiles

_LAST_WORD = re.compile(r"\d+$|[A-Z]?[a-z]*$")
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
_CHANNELS, _HALF = 4, 128


class Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radiusX: float | None = None  # noqa: N815
    radiusY: float | None = None  # noqa: N815
    rotation: float | None = None
    points: list[tuple[float, float]] = []
    rle: list[int] = []
    labels: list[str] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []
    brushlabels: list[str] = []
    choices: list[str] = []


class Result(msgspec.Struct):
    id: str | int | None = None
    type: str = ""
    to_name: str = ""
    """The name of the <Image> tag, which need not be that of its key in the task's data."""
    item_index: int | None = None
    original_width: float | None = None
    original_height: float | None = None
    value: Value = msgspec.field(default_factory=Value)

    @property
    def shape(self) -> str:
        return self.type.removesuffix("labels")

    @property
    def labels(self) -> list[str]:
        own = self.value
        shaped = own.rectanglelabels or own.polygonlabels or own.ellipselabels or own.brushlabels
        return shaped or own.labels


class Annotation(msgspec.Struct):
    result: list[Result] = []
    was_cancelled: bool | None = None
    ground_truth: bool | None = None


class Task(msgspec.Struct):
    data: dict[str, Any] | None = None
    annotations: list[Annotation] = []

    @property
    def finished(self) -> list[Annotation]:
        """Where some are marked as the ground truth, only those."""
        finished = [each for each in self.annotations if not each.was_cancelled]
        return [each for each in finished if each.ground_truth] or finished

    @property
    def results(self) -> list[Result]:
        return self.finished[-1].result if self.finished else []


class Picture(NamedTuple):
    """One image of a task. `results` are by their numbers in the task."""

    task: int
    path: str
    results: dict[int, Result]


def read_tasks(file: str) -> list[Task]:
    tasks: list[Task] = read_json(file, list[Task], "Label Studio's JSON")
    if all(task.data is None for task in tasks):
        raise DataError(
            f"{file} has no tasks with 'data'. Label Studio's JSON-MIN is not supported: export "
            "the project as JSON, or as COCO."
        )
    return tasks


def pictures_of(task: Task, number: int, tags: set[str], file: str) -> list[Picture]:
    """`tags` are those that the project's labels point to. Any other image is only shown."""
    name, data = f"{file}: task {number + 1}", task.data or {}
    paths = {key: own for key, value in data.items() if (own := _image_paths(value))}
    if not paths:
        raise DataError(
            f"{name} has no image file in its 'data'. Only projects of images are read."
        )
    key_of = {tag: _key_of(tag, [*paths], len(tags) == 1, name) for tag in sorted(tags)}
    pictures = {
        (key, index): Picture(number, path, {})
        for key in sorted({*key_of.values()}) or [*paths][:1]
        for index, path in enumerate(paths[key])
    }
    for n, result in enumerate(task.results):
        key = key_of.get(result.to_name, next(iter(pictures))[0])
        if result.item_index is None:  # A choice may be about a whole list of images.
            indices = range(len(paths[key]) if result.type == "choices" else 1)
        else:
            indices = range(result.item_index, result.item_index + 1)
        for index in indices:
            if (key, index) not in pictures:
                raise DataError(f"{name} has no image {index} in {key!r}. Export it again.")
            pictures[key, index].results[n] = result
    return [*pictures.values()]


def _image_paths(value: object) -> list[str]:
    """Local storage is written as /data/local-files/?d=images/a.jpg."""
    listed = value if isinstance(value, list) else [value]
    paths = [unquote(str(each).rpartition("?d=")[2].partition("?")[0]) for each in listed]
    return paths if all(storage.suffix_of(path) in IMAGE_SUFFIXES for path in paths) else []


def _key_of(tag: str, keys: list[str], is_only_tag: bool, name: str) -> str:
    """The export lacks the project's layout, so img-left is paired with image_left by its name."""
    alike = [key for key in keys if _last_word(key) == _last_word(tag)]
    for fits in (keys, {tag} & {*keys}, alike, {"image"} & {*keys} if is_only_tag else ()):
        if len(fits) == 1:
            return next(iter(fits))
    raise DataError(
        f"{name} has images in {keys}, and the file does not say which of them {tag!r} shows. "
        f"Rename that key of each task's 'data' to {tag!r}."
    )


def _last_word(name: str) -> str:
    return _LAST_WORD.findall(name)[0].lower()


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
    others = readable(read_tasks, (other.path for other in request.other_splits(LABEL_STUDIO)))
    elsewhere = {name for each in others for name in _class_names(each, are_labels)}
    # The other splits' results are not checked, so beside those this split's all count too.
    own_names = _class_names(tasks, are_labels) if elsewhere else gatherer.keys
    classes = named_classes([*own_names, *elsewhere])
    written = [picture.path for picture in pictures]
    images = ImageFiles.of(*_located(request, written), request.decode_rule("apply"))
    names = list(map(storage.name_of, written))
    ids = ids_of_files(names if len(set(names)) == len(set(written)) else written)
    return gatherer.finish(ids, images, classes, request.classes, sizes=sizes)


def _class_names(tasks: list[Task], are_labels: bool) -> list[str]:
    results = (result for task in tasks for result in task.results)
    return [name for r in results for name in (r.value.choices if are_labels else r.labels)]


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
    box = points.cumsum(axis=0)
    return Part(turned(corners_of(box), degrees, box[0]) if degrees else box)


def decode_brush(packed: list[int], size: Size) -> NDArray[np.bool_] | None:
    """[height, width], or None if the runs are damaged or do not fill an image of this size.

    The header has the count of values, the bits of one, and four widths for a run's length. A run
    says whether it repeats one value, which width it uses, its length, and then its values.
    """
    try:
        bits = io.StringIO("".join(f"{byte:08b}" for byte in bytes(packed)))

        def take(width: int) -> int:
            return int(bits.read(width), 2)

        count, value_width = take(32), take(5) + 1
        length_widths = [take(4) + 1 for _ in range(4)]
        if count != _CHANNELS * size[0] * size[1]:
            return None
        values = bytearray()
        while len(values) < count:
            repeats, length = take(1), take(length_widths[take(2)]) + 1
            own = bytes(take(value_width) for _ in range(1 if repeats else length))
            values += own * length if repeats else own
    except ValueError:
        return None
    return np.frombuffer(values, np.uint8, count).reshape(*size, _CHANNELS)[..., 3] >= _HALF
