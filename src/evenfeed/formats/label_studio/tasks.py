"""The tasks in Label Studio's JSON, and which of a task's images each result belongs to."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.formats.documents import read_json
from evenfeed.images.decoding import IMAGE_SUFFIXES

_LAST_WORD = re.compile(r"\d+$|[A-Z]?[a-z]*$")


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
