"""The labels and image files that a torch dataset lists. No item is loaded."""

import numbers
import os
from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.data.dataset import Dataset
from evenfeed.data.ids import native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.frameworks.torch_data import is_concatenation, is_subset, own_labels
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.labels.counts import CountTable, join
from evenfeed.labels.encoding import ClassList
from evenfeed.labels.hugging_face import is_hugging_face
from evenfeed.labels.inputs import read_labels
from evenfeed.labels.table import is_arrow

_PASS_THEM = "Pass the labels themselves: an entry for each item, in order."
_PROBES = 100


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
            if callable(transform := getattr(part, "target_transform", None)):
                stored = _transformed(stored, transform)
            elif not is_readable and isinstance(getattr(part, "classes", 0), list):
                class_lists.add(tuple(map(str, part.classes)))
            table = leaves[id(part)] = read_labels(stored, ignore)
        if isinstance(part, Sized) and table.length != len(part):
            raise ArgumentError(
                f"The {type(part).__name__} has {len(part):,} items, but lists labels for "
                f"{table.length:,}. {_PASS_THEM}"
            )
        return table

    table = read(dataset)
    longest = max(class_lists, key=len, default=())
    if any(names != longest[: len(names)] for names in class_lists):
        raise ArgumentError(
            f"The joined datasets number different classes, {checks.show(sorted(class_lists))}. "
            "Give them a target_transform to one numbering. If equal numbers are one class, pass "
            "their joined `targets`."
        )
    return table


def image_paths(dataset: Any) -> list[str]:
    """Each item's file, for torchvision's ImageFolder inside any wrappers. Otherwise it is []."""
    if is_subset(dataset):
        whole = image_paths(dataset.dataset)
        return [whole[at] for at in to_numpy(dataset.indices).tolist()] if whole else []
    if is_concatenation(dataset):
        parts = list(map(image_paths, dataset.datasets))
        return [path for part in parts for path in part] if all(parts) else []
    match getattr(dataset, "samples", None):
        case [(str() | os.PathLike() as first, _), *_]:
            if storage.suffix_of(os.fspath(first)) in IMAGE_SUFFIXES:
                return [os.path.abspath(path) for path, _ in dataset.samples]
    return []


def _transformed(stored: Any, transform: Callable[[Any], Any]) -> Any:
    """One class per item as the model sees it. The transform is called for each distinct one."""
    shape = getattr(stored, "shape", ())
    if shape[1:] == (1,):  # As in MedMNIST, the transform gets an item's row.
        values = to_numpy(stored)[:, 0].tolist()
        rows = {value: at for at, value in enumerate(values)}
        return _transformed(values, lambda value: transform(stored[rows[value]]))
    values = native(stored) if len(shape) == 1 else stored
    if not isinstance(values, list):
        return stored
    values = list(map(native, values))
    if not all(isinstance(value, str | numbers.Real) for value in values):
        return stored
    try:
        outputs = {value: native(transform(value)) for value in set(values)}
        is_fixed = all(outputs[value] == native(transform(value)) for value in values[:_PROBES])
    except Exception as error:
        raise ArgumentError(f"The target_transform failed ({error!r}). {_PASS_THEM}") from error
    if not is_fixed:
        raise ArgumentError(f"The target_transform gives other labels each time. {_PASS_THEM}")
    classes = {value: _class_in(output) for value, output in outputs.items()}
    if None in classes.values():
        # A code or a score does not say its class, but still shows which classes are merged.
        first_of = {repr(outputs[value]): value for value in sorted(outputs, reverse=True)}
        classes = {value: first_of[repr(output)] for value, output in outputs.items()}
    return [classes[value] for value in values]


def _class_in(output: Any) -> Any:
    """A whole number, a name, or the place in a one-hot row, smoothed or not. Otherwise None."""
    if isinstance(output, list) and all(isinstance(each, numbers.Real) for each in output):
        if len(output) == 1:
            return _class_in(output[0])
        above = [at for at, each in enumerate(output) if each > min(output)]
        return above[0] if len(above) == 1 else None
    is_class = isinstance(output, str) or (isinstance(output, numbers.Real) and not output % 1)
    return output if is_class else None


def _checked_indices(indices: Any, length: int) -> NDArray[np.int64]:
    """Unlike `Dataset.subset`, a Subset takes no flags: it would read True as item 1."""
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
