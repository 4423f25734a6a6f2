"""From the ids in results to a dataset's items and dense labels."""

from collections.abc import Callable, Sequence, Sized
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.core.files import is_file_name
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset
from evenfeed.data.ids import as_int64, plain_id, positions_of
from evenfeed.evaluation.scoring.records import Id, Records, stem_of

_UNKNOWN = -2
_SHARED = -1
"""What `positions_of` gives for a key that several have."""


def image_ranks(contents: Contents) -> NDArray[np.int64]:
    """[items], each one's place among the sorted ids, by which pycocotools orders equal scores."""
    ids = list(map(plain_id, _written_ids(contents)))
    if contents.quoted_ids or not all(type(each) is int for each in ids):
        ids = list(map(str, ids))
    return np.argsort(np.array(sorted(range(len(ids)), key=ids.__getitem__), np.int64))


def items_of(records: Records, contents: Contents) -> NDArray[np.int64]:
    """[records]. An id matches as it is written, or else as a number, so that 7 finds "007"."""
    if records.file_names is not None:
        items = _items_by_name(records.file_names, contents)
        if (items != _UNKNOWN).any():
            return _checked_items(items, "file_name", records.file_names, records, contents)
    written = _written_ids(contents)
    by_text = positions_of(map(str, contents.ids.tolist())) | positions_of(map(str, written))
    by_number = positions_of(map(as_int64, written))
    items = _look_up(
        records.image_ids, lambda id: by_text.get(str(id), by_number.get(as_int64(id), _UNKNOWN))
    )
    return _checked_items(items, "image_id", records.image_ids, records, contents)


def labels_of(records: Records, contents: Contents, excess: int = 0) -> NDArray[np.int64]:
    """[records], negative for an unknown class, if each id is `excess` above its class's own."""
    label_of = {id + excess: label for label, id in enumerate(contents.class_ids.tolist())}
    return _look_up(records.class_ids, lambda id: label_of.get(as_int64(id), _UNKNOWN))


def refuse_classes(records: Records, contents: Contents) -> NoReturn:
    """For records of which some have an unknown class."""
    rows = np.flatnonzero(labels_of(records, contents) < 0)
    remedy = "Write the dataset's class_ids, as to_coco does, and leave out other classes."
    if (labels_of(records, contents, 1) >= 0).all():
        remedy = (
            "If the results count classes from 1, as Ultralytics' save_json does, subtract 1 from "
            "each category_id. Otherwise leave out the classes that the data lacks."
        )
    elif records.file_names is not None:
        remedy = (
            "Ultralytics counts the model's classes from 1, and for COCO writes COCO's own ids. "
            "Score against the model's own data.yaml, or for COCO against its instances file."
        )
    elif all(as_int64(id) in range(len(contents.classes)) for id in set(records.class_ids)):
        remedy = "If these are dense labels, write data.class_ids[label] in their place."
    raise DataError(
        f"{records.place(rows[0])} has the unknown category_id "
        f"{checks.show(records.class_ids[rows[0]])}{_others(rows)}. The classes of "
        f"{contents.origin} have the ids {checks.show(contents.class_ids.tolist())}. {remedy}"
    )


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
            f"{checks.show('/'.join(lacking[0]))}{_others(lacking, 'items')}. Its names look like "
            f"{checks.show(given[:2])}. Give each item one result, under its own name."
        )
    return [row_of[key] for key in keys]


def _written_ids(contents: Contents) -> list[Any]:
    return (contents.ids if contents.file_ids is None else contents.file_ids).tolist()


def _look_up(keys: Sequence[Id], find: Callable[[Any], int]) -> NDArray[np.int64]:
    found = {key: find(key) for key in set(keys)}
    return np.fromiter(map(found.__getitem__, keys), np.int64, len(keys))


def _items_by_name(names: list[str], contents: Contents) -> NDArray[np.int64]:
    paths = map(contents.images.path, range(len(contents.ids)))
    own = [path and storage.split_query(path)[0].rpartition("/")[2] for path in paths]
    by_name, by_stem = positions_of(own), positions_of(name and stem_of(name) for name in own)
    return _look_up(names, lambda name: by_name.get(name, by_stem.get(stem_of(name), _UNKNOWN)))


def _checked_items(
    items: NDArray[np.int64], key: str, values: Sequence[Id], records: Records, contents: Contents
) -> NDArray[np.int64]:
    if len(rows := np.flatnonzero(items == _UNKNOWN)):
        raise DataError(
            f"{records.place(rows[0])} names an unknown image, with the {key} "
            f"{checks.show(values[rows[0]])}{_others(rows)}. The ids of {contents.origin} look "
            f"like {checks.show(_written_ids(contents)[:3])}. Give the data and the split that "
            "the model was run on, or leave out the other images' results."
        )
    if len(rows := np.flatnonzero(items == _SHARED)):
        raise DataError(
            f"{records.place(rows[0])} has the {key} {checks.show(values[rows[0]])}, which several "
            f"images of {contents.origin} share. Save the dataset, which numbers them anew, and "
            "make the results with to_coco from the saved file."
        )
    return items


def _others(rows: Sized, noun: str = "records") -> str:
    return f" (the first of {len(rows):,} such {noun})" if len(rows) > 1 else ""
