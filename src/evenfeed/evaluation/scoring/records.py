"""Reading COCO result records, from a list or a file, into checked columns."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentTypeError, DataError
from evenfeed.data.ids import as_int64, native
from evenfeed.formats.documents import too_deep

Id = int | float | str

_WANTED = "a list of dicts such as loader.to_coco gives, or the path of a JSON file of them"
_SHAPE_KEYS = {"boxes": "bbox", "masks": "segmentation"}


@dataclass(frozen=True, eq=False)
class Records:
    """A column for each field. The caller's dicts are only ever read."""

    origin: str
    """The file, or "results"."""
    image_ids: list[Id]
    class_ids: list[Id]
    scores: NDArray[np.float64]
    shapes: list[Any]
    """Each checked box, or each segmentation as it was given."""
    file_names: list[str] | None
    """The images' names, if the records have Ultralytics' form, where the id is the name's stem."""

    def place(self, row: int) -> str:
        return _place(self.origin, row)


def read_records(results: object, kind: str) -> Records:
    origin = "results"
    if isinstance(results, str | os.PathLike):
        origin = checks.location("results", results)
        listed = _read_file(origin)
    else:
        listed = checks.sequence("results", results, _WANTED)
        if listed and isinstance(listed[0], str | os.PathLike):
            raise ArgumentTypeError(
                f"results must be {_WANTED}, got several paths. Call evaluate for each, or give "
                "them all to the command evenfeed evaluate, which prints them side by side."
            )
    key = _SHAPE_KEYS[kind]
    image_ids, class_ids, scores, shapes = [], [], [], []
    for row, record in enumerate(listed):
        try:
            _check_keys(record, key)
            image_ids.append(_id(record, "image_id"))
            class_ids.append(_id(record, "category_id"))
            scores.append(_score(record["score"]))
            shapes.append(_box(record[key]) if kind == "boxes" else record[key])
        except DataError as fault:
            raise DataError(f"{_place(origin, row)} {fault}") from None
    names = [record.get("file_name") for record in listed]
    are_stems = bool(names) and all(map(_is_stem, image_ids, names))
    return Records(
        origin, image_ids, class_ids, np.array(scores, float), shapes, names if are_stems else None
    )


def stem_of(name: str) -> str:
    return os.path.splitext(name)[0]


def _place(origin: str, row: int) -> str:
    return f"results[{row}]" if origin == "results" else f"{origin}: record {row}"


def _read_file(file: str) -> list[Any]:
    if storage.is_folder(file):
        raise DataError(f"{file} is a folder. Give a file of results, such as predictions.json.")
    try:
        content = json.loads(storage.read(file))
    except RecursionError:
        raise too_deep(file) from None
    except ValueError as error:
        raise DataError(
            f"{file} is not valid JSON: {error}. Write the results as one list, with "
            "json.dump(results, file)."
        ) from error
    if isinstance(content, dict) and "annotations" in content:
        raise DataError(
            f"{file} is a file of annotations, not of results. Give a model's results, or, if "
            "these annotations have scores, save their list alone."
        )
    if not isinstance(content, list):
        raise DataError(
            f"{file} holds {checks.show(content)}, which is not a list. Write the results as a "
            "list of records with image_id, category_id, score, and bbox or segmentation."
        )
    return content


def _check_keys(record: object, shape_key: str) -> None:
    if not isinstance(record, Mapping):
        remedy = "Join the batches' lists with +=." if isinstance(record, list) else ""
        raise DataError(
            f"is {checks.show(record)}, not a dict of image_id, category_id, score and "
            f"{shape_key}. {remedy or 'Write one such dict for each detection.'}"
        )
    for key in "image_id", "category_id", "score", shape_key:
        if key in record:
            continue
        remedy = "Give it to every record."
        if key == "segmentation" and "bbox" in record:
            remedy = "Give every record a mask, or score the boxes with kind='boxes'."
        elif key == "bbox" and "segmentation" in record:
            remedy = "Give every record a box, or score the masks with kind='masks'."
        elif key == shape_key and "poly" in record:
            remedy = "To score oriented boxes, write [poly] as the segmentation, with kind='masks'."
        raise DataError(f"has no {key}, only {checks.show(list(record))}. {remedy}")


def _id(record: Mapping[str, Any], key: str) -> Id:
    value = native(record[key])
    if type(value) not in (int, float, str):
        raise DataError(f"has the {key} {checks.show(value)}. Write one number or text.")
    return value


def _is_finite(value: object) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    return type(value) is int and value.bit_length() < 64


def _score(given: object) -> float:
    if not _is_finite(score := native(given)):
        raise DataError(f"has the score {checks.show(score)}. Write a finite number.")
    return score


def _box(given: object) -> list[float]:
    box = native(given)
    values = list(map(native, box)) if isinstance(box, list | tuple) else []
    if len(values) != 4 or not all(map(_is_finite, values)):
        raise DataError(
            f"has the bbox {checks.show(box)}. Write four finite numbers: [x, y, width, height]."
        )
    return values


def _is_stem(image_id: Id, name: object) -> bool:
    if not isinstance(name, str):
        return False
    stem = stem_of(name)
    return image_id == stem or image_id == as_int64(stem)
