"""Finding the labels of a torch dataset, without importing torch or loading an item."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, warn
from evenfeed.data.dataset import Dataset
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.frameworks.torch_data import is_concatenation, is_subset, own_labels
from evenfeed.labels.arrow import is_arrow
from evenfeed.labels.counts import CountTable, join
from evenfeed.labels.hugging_face import is_hugging_face
from evenfeed.labels.inputs import ClassList, read_labels

_PASS_THEM = "Pass the labels themselves: an entry for each item, in order."


def read_torch_dataset(dataset: Any, ignore: object) -> CountTable:
    """A row for each of the dataset's own indices. A Subset keeps all of its parent's classes."""
    leaves: dict[int, CountTable] = {}  # Many Subsets may share one dataset, which is read once.
    class_lists: set[tuple[str, ...]] = set()

    def read(part: Any) -> CountTable:
        if is_subset(part):
            whole = read(part.dataset)
            table = whole.take(_checked_indices(part.indices, whole.length))
        elif is_concatenation(part):
            table = join([read(each) for each in part.datasets])
        elif (known := leaves.get(id(part))) is not None:
            return known
        else:
            is_readable = isinstance(part, Dataset) or is_hugging_face(part)
            stored = part if is_readable else _stored_labels(part)
            table = leaves[id(part)] = read_labels(stored, ignore)
            if not isinstance(part, Dataset) and isinstance(getattr(part, "classes", 0), list):
                class_lists.add(tuple(map(str, part.classes)))
        if isinstance(part, Sized) and table.length != len(part):
            raise ArgumentError(
                f"The {type(part).__name__} has {len(part):,} items, but lists labels for "
                f"{table.length:,}. {_PASS_THEM}"
            )
        return table

    table = read(dataset)
    if len(class_lists) > 1:
        warn(
            f"The joined datasets number different classes, {checks.show(sorted(class_lists))}, "
            "and equal numbers count as one class. If they are not, pass each item's class name."
        )
    return table


def _checked_indices(indices: Any, length: int) -> NDArray[np.int64]:
    array = to_numpy(indices)
    is_list = array.ndim == 1 and (array.dtype.kind in "iu" or not len(array))
    if not is_list or ((array < -length) | (array >= length)).any():
        raise ArgumentError(
            f"The Subset's indices must be a list of whole numbers below {length:,}, "
            f"got {checks.show(indices)}."
        )
    return array.astype(np.int64) % max(length, 1)


def _stored_labels(dataset: Any) -> Any:
    if hasattr(dataset, "coco") and hasattr(dataset, "ids"):
        by_image = (dataset.coco.imgToAnns.get(image, ()) for image in dataset.ids)
        return [
            ClassList(each.get("category_id") for each in objects if not each.get("iscrowd"))
            for objects in by_image
        ]
    stored, name = own_labels(dataset), type(dataset).__name__
    if stored is None:
        raise ArgumentTypeError(
            f"The {name} has no `targets` or `labels`, and loading every item to find them would "
            f"be slow. {_PASS_THEM}"
        )
    if is_arrow(stored) or is_hugging_face(stored):
        return stored
    if not hasattr(stored, "shape"):
        entries = checks.sequence(f"The labels of the {name}", stored, "a list or an array")
        # Ultralytics keeps a dict per image, with the classes of its objects under "cls".
        if entries and isinstance(entries[0], Mapping) and "cls" in entries[0]:
            return [ClassList(np.ravel(entry["cls"]).tolist()) for entry in entries]
        return entries
    width, classes = tuple(stored.shape)[1:], getattr(dataset, "classes", None)
    # Some datasets, such as QMNIST, keep other columns beside the class.
    if isinstance(classes, list) and width not in ((), (1,), (len(classes),)):
        raise ArgumentError(
            f"The {name} has {len(classes)} classes, but its labels have the shape "
            f"{list(stored.shape)}, so they are not counts. {_PASS_THEM}"
        )
    return stored
