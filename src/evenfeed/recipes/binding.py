"""What a detection recipe takes from its dataset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, warn
from evenfeed.data.dataset import Dataset

CLASS_IDS = ("dense", "from_one", "source")


@dataclass(frozen=True, eq=False)
class Binding:
    class_of_label: NDArray[np.int64]
    """The class id that is written for each dense label."""
    asked_instances: int | None = None
    """The user's `max_instances`, kept so that binding again starts from it."""
    instances: int = 0
    """The most objects, or for a classifier classes, that an item's outputs can hold."""
    usual_instances: int = 0
    """The object count that 99% of the items stay within."""

    def labels_of(self, classes: NDArray[np.int64]) -> NDArray[np.int64]:
        label_of = {value: label for label, value in enumerate(self.class_of_label.tolist())}
        return np.array([label_of.get(value, -1) for value in classes.tolist()], np.int64)


def bind_classes(dataset: Dataset, class_ids: str) -> Binding:
    return Binding(_class_ids(dataset, class_ids))


def bind_padding(
    dataset: Dataset,
    class_ids: str,
    max_instances: int | None,
    padded: NDArray[np.bool_],
    pastes: int,
) -> Binding:
    """`padded` says which of the dataset's objects can appear in the recipe's padded outputs.

    `pastes` is the most objects that augmentation adds to an item.
    """
    table = dataset._contents.objects
    counts = np.bincount(table.items()[padded], minlength=len(dataset))
    if max_instances is not None and (crowded := np.count_nonzero(counts > max_instances)):
        warn(
            f"{crowded:,} item(s) have more than max_instances={max_instances} objects, up to "
            f"{counts.max():,} in {dataset._contents.name(int(counts.argmax()))}. Padded outputs "
            "keep the first ones, and loader.stats.overflow counts the rest. Leave max_instances "
            "out to keep them all."
        )
    largest = int(np.diff(table.offsets).max(initial=1)) + pastes
    usual = int(np.quantile(counts, 0.99, method="lower")) if len(counts) else 0
    return Binding(_class_ids(dataset, class_ids), max_instances, max_instances or largest, usual)


def _class_ids(dataset: Dataset, scheme: str) -> NDArray[np.int64]:
    if scheme != "source":
        return np.arange(len(dataset.classes), dtype=np.int64) + (scheme == "from_one")
    for name, class_id in zip(dataset.classes, dataset.class_ids.tolist(), strict=True):
        if not 0 <= class_id < 2**31:
            raise ArgumentError(
                f"class_ids='source' needs ids from 0 to 2^31 - 1, since negative values mark "
                f"background and padding, but {name!r} has the id {class_id}. Use 'dense'."
            )
    return dataset.class_ids
