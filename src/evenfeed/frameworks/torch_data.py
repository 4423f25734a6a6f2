"""Recognising the classes of `torch.utils.data`, without importing torch."""

import sys
from collections.abc import Mapping
from typing import Any


def is_torch_sampler(x: object) -> bool:
    return any(kind.__module__ == "torch.utils.data.sampler" for kind in type(x).__mro__)


def is_torch_dataset(x: object) -> bool:
    """A map-style dataset need not derive from torch's class, so its attributes count too."""
    if hasattr(x, "shape") or isinstance(x, Mapping):
        return False
    torch_class = getattr(sys.modules.get("torch.utils.data"), "Dataset", ())
    marks = ("targets", "labels", "coco", "dataset", "datasets")
    return isinstance(x, torch_class) or any(hasattr(x, name) for name in marks)


def own_labels(dataset: Any) -> Any:
    targets = getattr(dataset, "targets", None)
    return getattr(dataset, "labels", None) if targets is None else targets


def is_subset(dataset: Any) -> bool:
    """Whether it selects from a parent dataset, whose labels must then be selected too.

    That is not so if it has labels of its own. But some subsets only forward the attribute to their
    parent, and so show the labels of all the parent's items.
    """
    if getattr(dataset, "indices", None) is None or not hasattr(dataset, "dataset"):
        return False
    own = own_labels(dataset)
    return own is None or own is own_labels(dataset.dataset)


def is_concatenation(dataset: Any) -> bool:
    """Whether it is a ConcatDataset, or has the attributes of one."""
    return hasattr(dataset, "datasets") and hasattr(dataset, "cumulative_sizes")


def iterable_dataset_worker() -> tuple[int, int] | None:
    """(id, number of workers), in a DataLoader's worker that runs an IterableDataset."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    if data is None or worker is None or not isinstance(worker.dataset, data.IterableDataset):
        return None
    return worker.id, worker.num_workers


def register_iterable_dataset(kind: type) -> None:
    """Have a DataLoader iterate this class, if the program has imported torch."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(kind)


def is_copied_to_workers(wrapper: object, items: object) -> bool:
    """In a worker, whether nothing around or inside `wrapper` divides `items` among the workers."""
    data = sys.modules["torch.utils.data"]
    return data.get_worker_info().dataset is wrapper and not isinstance(items, data.IterableDataset)
