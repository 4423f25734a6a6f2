"""Reading COCO's result records into checked columns, and finding the item of each result."""

import json
import os
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import chain, starmap
from operator import attrgetter
from typing import Any, SupportsIndex

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentTypeError, DataError
from evenfeed.core.files import is_file_name
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset
from evenfeed.data.ids import as_int64, native, positions_of
from evenfeed.data.masks.coco import parse_segmentation
from evenfeed.data.masks.shapes import Polygons, Shape
from evenfeed.formats.documents import too_deep
from evenfeed.images.decoding import Size

Id = int | float | str

_WANTED = "a list of dicts such as loader.to_coco gives, or the path of a JSON file of them"
_KEYS = {"boxes": "bbox", "oriented": "poly", "masks": "segmentation", "keypoints": "keypoints"}
_UNKNOWN = -2
_SHARED = -1
"""What `positions_of` gives for a key that several have."""


class _Record(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    score: float
    file_name: Any = None
    bbox: tuple[float, ...] | None = None
    poly: tuple[float, ...] | None = None
    keypoints: tuple[float, ...] | None = None
    segmentation: Any = None


class Records:
    """A column for each field. The caller's dicts are only ever read.

    Attributes:
        origin: The file, or the argument's name.
        kinds: What the first record has to score, with boxes first. Some tools give every record
            an empty list for a shape that they lack, which does not count.
        file_names: The images' names, if the records have Ultralytics' form, where the id is the
            name's stem.
    """

    def __init__(self, results: object, name: str) -> None:
        self._is_file = isinstance(results, str | os.PathLike)
        self.origin = checks.location(name, results) if self._is_file else name
        self._records = records = self._read(results)
        self.image_ids = [record.image_id for record in records]
        self.class_ids = [record.category_id for record in records]
        self.scores = np.array([record.score for record in records], np.float64)
        for row in np.flatnonzero(~np.isfinite(self.scores))[:1]:
            raise DataError(
                f"{self.place(row)} has the score {self.scores[row]}. Write a finite number."
            )
        kinds = _kinds_of(records[0]) if records else ["boxes"]
        self.kinds = [kind for kind in kinds if any(_has(each, kind) for each in records)] or kinds
        names = [record.file_name for record in records]
        are_stems = set(map(type, names)) == {str} and all(
            starmap(_is_stem, set(zip(self.image_ids, names, strict=True)))
        )
        self.file_names = names if are_stems else None

    def place(self, row: SupportsIndex) -> str:
        return f"{self.origin}: record {row}" if self._is_file else f"{self.origin}[{row}]"

    def shapes(self, kind: str) -> list[Any]:
        """Each record's bbox, poly, segmentation or keypoints, unchecked."""
        shapes = list(map(attrgetter(_KEYS[kind]), self._records))
        for row in [row for row, shape in enumerate(shapes) if shape is None][:1]:
            other = _kinds_of(self._records[row])[0]
            remedy = f", or score what it has with kind={other!r}" if other != kind else ""
            raise DataError(
                f"{self.place(row)} has no {_KEYS[kind]}. Give that to every record{remedy}."
            )
        return shapes

    def numbers(self, kind: str, widths: list[int], meaning: str) -> NDArray[np.float64]:
        """The shapes as [records, one of the widths]."""
        shapes = self.shapes(kind)
        width = len(shapes[0]) if shapes and len(shapes[0]) in widths else widths[0]
        rows = np.flatnonzero(np.fromiter(map(len, shapes), np.int64) != width)
        if not len(rows):
            values = np.fromiter(chain.from_iterable(shapes), np.float64).reshape(-1, width)
            if not len(rows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
                return values
        raise DataError(
            f"{self.place(rows[0])} has the {_KEYS[kind]} {checks.show(list(shapes[rows[0]]))}. "
            f"Write {width} finite numbers: {meaning}."
        )

    def labels(self, contents: Contents, excess: int = 0) -> NDArray[np.int64]:
        """[records], negative for an unknown class, if each id is `excess` above its class's."""
        label_of = {id + excess: label for label, id in enumerate(contents.class_ids.tolist())}
        return _look_up(self.class_ids, lambda id: label_of.get(as_int64(id), _UNKNOWN))

    def items(self, contents: Contents) -> NDArray[np.int64]:
        """[records]. An id matches as it is written, or else as a number, so that 7 finds "007"."""
        key, values = "file_name", self.file_names
        if values is None or ((items := _items_by_name(values, contents)) == _UNKNOWN).all():
            key, values = "image_id", self.image_ids
            items = _items_by_id(values, contents)
        if len(rows := np.flatnonzero(items == _UNKNOWN)):
            raise DataError(
                f"{self.place(rows[0])} names an unknown image, with the {key} "
                f"{checks.show(values[rows[0]])}{first_of(rows)}. The ids of {contents.origin} "
                f"look like {checks.show(contents.written_ids[:3].tolist())}. Give the data and "
                "the split that the model was run on, or leave out the other images' results."
            )
        if len(rows := np.flatnonzero(items == _SHARED)):
            raise DataError(
                f"{self.place(rows[0])} has the {key} {checks.show(values[rows[0]])}, which "
                f"several images of {contents.origin} share. Save the dataset, which numbers them "
                "anew, and make the results with to_coco from the saved file."
            )
        return items

    def _read(self, results: object) -> list[_Record]:
        """msgspec takes plain records at once. Others, such as NumPy's values, go one by one."""
        if self._is_file:
            if storage.is_folder(self.origin):
                raise DataError(
                    f"{self.origin} is a folder. Give a file of results, such as predictions.json."
                )
            content = storage.read(self.origin)
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                return msgspec.json.decode(content, type=list[_Record])
            listed = _parse(content, self.origin)
        else:
            listed = checks.sequence(self.origin, results, _WANTED)
            if listed and isinstance(listed[0], str | os.PathLike):
                raise ArgumentTypeError(
                    f"{self.origin} must be {_WANTED}, got several paths. Call evaluate for each, "
                    "or give them to ef.compare."
                )
            with suppress(msgspec.ValidationError):
                return msgspec.convert(listed, list[_Record])
        return list(starmap(self._checked, enumerate(listed)))

    def _checked(self, row: SupportsIndex, given: object) -> _Record:
        if not isinstance(given, Mapping):
            remedy = "Join the batches' lists with +=." if isinstance(given, list) else ""
            raise DataError(
                f"{self.place(row)} is {checks.show(given)}, not a dict of image_id, category_id, "
                f"score and a shape. {remedy or 'Write one such dict for each detection.'}"
            )
        fields = {key: given[key] for key in _Record.__struct_fields__ if key in given}
        try:
            for key in fields.keys() - {"segmentation", "file_name"}:
                value = native(fields[key])
                is_nested = isinstance(value, list | tuple)
                fields[key] = np.ravel([*map(native, value)]).tolist() if is_nested else value
            return msgspec.convert(fields, _Record)
        except (msgspec.ValidationError, ValueError) as error:
            raise DataError(
                f"{self.place(row)} is not a result: {error}. Give it a number or text for each of "
                "image_id and category_id, a finite score, and a list of numbers as its shape."
            ) from None


def parse_mask(segmentation: object, size: Size, name: str) -> Shape:
    """A result's RLE or polygons."""
    if isinstance(segmentation, dict) and isinstance(counts := segmentation.get("counts"), bytes):
        segmentation = segmentation | {"counts": counts.decode("latin-1")}
    try:
        if getattr(segmentation, "ndim", 0) > 1:
            raise TypeError("An array of pixels would pass for polygons.")
        text = msgspec.json.encode(segmentation, enc_hook=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise DataError(
            f"{name} has the segmentation {checks.show(segmentation)}, which is neither RLE nor "
            "a list of polygons. Encode the mask with pycocotools.mask.encode."
        ) from error
    shape, _ = parse_segmentation(text, name)
    if isinstance(shape, Polygons) and 0 < shape.lowest < shape.highest <= 1 < min(size):
        raise DataError(
            f"{name} has polygons that look like fractions of the image. Write them in pixels."
        )
    return shape


def names_of(data: Dataset) -> list[str]:
    return [path or str(id) for path, id in zip(data.paths, data.ids.tolist(), strict=True)]


def rows_by_name(given: list[str], wanted: list[str], origin: str) -> list[int]:
    """Where each wanted name is among the given. Folders count only where they tell items apart."""

    def ends(names: list[str], depth: int) -> list[tuple[str, ...]]:
        stems = (stem_of(name) if is_file_name(name) else name for name in names)
        return [tuple(stem.replace("\\", "/").split("/")[-depth:]) for stem in stems]

    depth = next((n for n in range(1, 8) if len(set(ends(wanted, n))) == len(wanted)), 8)
    row_of, keys = positions_of(ends(given, depth)), ends(wanted, depth)
    if lacking := [key for key in keys if row_of.get(key, _UNKNOWN) < 0]:
        raise DataError(
            f"{origin} has {'several results' if lacking[0] in row_of else 'no result'} for "
            f"{checks.show('/'.join(lacking[0]))}{first_of(lacking, 'items')}. Its names look like "
            f"{checks.show(given[:2])}. Give each item one result, under its own name."
        )
    return [row_of[key] for key in keys]


def first_of(rows: Sized, noun: str = "records") -> str:
    return f" (the first of {len(rows):,} such {noun})" if len(rows) > 1 else ""


def stem_of(name: str) -> str:
    return os.path.splitext(name)[0]


def _look_up(keys: Sequence[Id], find: Callable[[Any], int]) -> NDArray[np.int64]:
    found = {key: find(key) for key in set(keys)}
    return np.fromiter(map(found.__getitem__, keys), np.int64, len(keys))


def _items_by_name(names: list[str], contents: Contents) -> NDArray[np.int64]:
    paths = map(contents.images.path, range(len(contents.ids)))
    own = [path and storage.split_query(path)[0].rpartition("/")[2] for path in paths]
    by_name, by_stem = positions_of(own), positions_of(name and stem_of(name) for name in own)
    return _look_up(names, lambda name: by_name.get(name, by_stem.get(stem_of(name), _UNKNOWN)))


def _items_by_id(ids: list[Id], contents: Contents) -> NDArray[np.int64]:
    written = contents.written_ids.tolist()
    by_text = positions_of(map(str, contents.ids.tolist())) | positions_of(map(str, written))
    by_number = positions_of(map(as_int64, written))
    return _look_up(ids, lambda id: by_text.get(str(id), by_number.get(as_int64(id), _UNKNOWN)))


def _kinds_of(record: _Record) -> list[str]:
    return [kind for kind, key in _KEYS.items() if getattr(record, key) is not None] or ["boxes"]


def _has(record: _Record, kind: str) -> bool:
    shape = getattr(record, _KEYS[kind])
    return not isinstance(shape, list | tuple) or len(shape) > 0


def _parse(text: bytes, file: str) -> list[Any]:
    try:
        content = json.loads(text)
    except RecursionError:
        raise too_deep(file) from None
    except ValueError as error:
        raise DataError(
            f"{file} is not valid JSON: {error}. Write the results as one list, with "
            "json.dump(results, file)."
        ) from error
    if not isinstance(content, list):
        is_coco = isinstance(content, dict) and "annotations" in content
        raise DataError(
            f"{file} is {'a file of annotations' if is_coco else checks.show(content)}, not a list "
            "of results. Give a model's records, with image_id, category_id, score and a shape."
        )
    return content


def _is_stem(image_id: Id, name: str) -> bool:
    return image_id in (stem_of(name), as_int64(stem_of(name)))
