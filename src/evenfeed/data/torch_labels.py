"""Finding the labels of a torch dataset, without importing torch or loading an item."""

import sys
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.frameworks import to_numpy
from evenfeed.data.dataset import Dataset
from evenfeed.data.label_inputs import ClassList


def is_torch_dataset(x: object) -> bool:
    """A map-style dataset need not derive from torch's class, so its attributes count too."""
    if hasattr(x, "shape") or isinstance(x, Mapping):
        return False
    torch_class = getattr(sys.modules.get("torch.utils.data"), "Dataset", ())
    marks = ("targets", "labels", "coco", "datasets", "indices")
    return isinstance(x, torch_class) or any(hasattr(x, name) for name in marks)


def labels_of(dataset: Any) -> Any:
    """A list or array with an entry for each of the dataset's own indices."""
    if isinstance(dataset, Dataset):
        return _objects_of(dataset)
    # Wrappers come first: some pass `targets` through from the dataset inside, unselected.
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        return _select(labels_of(dataset.dataset), to_numpy(dataset.indices))
    if hasattr(dataset, "datasets"):
        return _join([labels_of(part) for part in dataset.datasets])

    labels = _stored_labels(dataset)
    length = labels.shape[0] if hasattr(labels, "shape") else len(labels)
    if isinstance(dataset, Sized) and length != len(dataset):
        raise ArgumentError(
            f"The {type(dataset).__name__} has {len(dataset):,} items, but lists labels for "
            f"{length:,}. Pass a list with an entry for each item."
        )
    return labels


def _stored_labels(dataset: Any) -> Any:
    if hasattr(dataset, "coco") and hasattr(dataset, "ids"):
        by_image = (dataset.coco.imgToAnns.get(image, ()) for image in dataset.ids)
        return [
            ClassList(each.get("category_id") for each in objects if not each.get("iscrowd"))
            for objects in by_image
        ]
    for name in ("targets", "labels"):
        stored: Any = getattr(dataset, name, None)
        if hasattr(stored, "shape"):
            return stored
        if stored is not None:
            entries = checks.sequence(f"The dataset's {name}", stored, "a list or an array")
            if entries and isinstance(entries[0], Mapping) and "cls" in entries[0]:  # Ultralytics
                return [ClassList(np.ravel(entry["cls"]).tolist()) for entry in entries]
            return entries
    raise ArgumentTypeError(
        f"The {type(dataset).__name__} has no `targets` or `labels`, and loading every item to "
        "find them would be slow. Pass the labels themselves: an entry for each item, in order."
    )


def _objects_of(dataset: Dataset) -> list[ClassList]:
    table = dataset._contents.objects
    names = np.array([*dataset.classes, None], object)[np.where(table.is_crowd, -1, table.labels)]
    return [ClassList(row) for row in np.split(names, table.offsets[1:])[:-1]]


def _select(labels: Any, indices: Any) -> Any:
    indices = indices.astype(np.int64)
    try:
        if isinstance(labels, list):
            return [labels[index] for index in indices.tolist()]
        if hasattr(labels, "iloc"):
            return labels.iloc[indices]
        return (labels.tocsr() if hasattr(labels, "tocsr") else to_numpy(labels))[indices]
    except IndexError as error:
        raise ArgumentError(f"The Subset has an index outside its dataset: {error}.") from error


def _join(parts: list[Any]) -> Any:
    shapes = [tuple(getattr(part, "shape", ()))[1:] for part in parts]
    if all(shape in ((), (1,)) for shape in shapes):
        columns = (p if isinstance(p, list) else to_numpy(p).reshape(-1).tolist() for p in parts)
        return [entry for column in columns for entry in column]
    headers = {tuple(getattr(part, "columns", ())) for part in parts}
    if len(set(shapes)) > 1 or len(headers) > 1:
        raise ArgumentError(
            "The parts of the ConcatDataset have tables of labels with different columns. "
            "Pass one table for all the items."
        )
    return np.concatenate([p.toarray() if hasattr(p, "toarray") else to_numpy(p) for p in parts])
