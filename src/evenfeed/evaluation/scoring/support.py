"""What stands behind each figure: its classes, and their objects."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError, warn
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.source import require_objects
from evenfeed.display.wording import counted, some
from evenfeed.labels.counts import ClassName
from evenfeed.labels.labels import Labels

_LARGEST_STEP = 0.05
TOO_FEW = f"one {{}}, found or missed, can move the figure by over {_LARGEST_STEP:g}"


@dataclass(frozen=True, eq=False)
class Support:
    """The same for all results on one dataset."""

    classes: tuple[ClassName, ...]
    objects: NDArray[np.int64]
    """[classes], how many of `unit` are to be found."""
    unit: str
    train_classes: tuple[str, ...] = ()
    train_objects: NDArray[np.int64] | None = None
    thirds: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    """The labels of each third, rarest first. It is empty without `train_objects`."""

    def members(self) -> dict[str, NDArray[np.int64]]:
        """The labels that each mean is over: those of "all", and of each third that has any."""
        thirds = {name: own for name, own in self.thirds.items() if len(own)}
        return {"all": np.arange(len(self.objects)), **thirds}

    def third_by_label(self) -> dict[int, str]:
        """From the rarest class to the commonest."""
        return {label: name for name, own in self.thirds.items() for label in own.tolist()}

    def has_too_few(self, labels: Any) -> bool:
        """A mean weighs its classes equally, so an object of the smallest class moves it most."""
        counts = self.objects[labels][self.objects[labels] > 0]
        return not len(counts) or len(counts) * int(counts.min()) < 1 / _LARGEST_STEP

    def warn_of_too_few(self) -> None:
        thin = []
        for name, labels in self.members().items():
            if self.has_too_few(labels):
                counts = self.objects[labels][self.objects[labels] > 0]
                smallest = f", {counts.min():,} in its smallest class" if len(counts) > 1 else ""
                subject = "all classes" if name == "all" else f"the {name} third"
                thin.append(f"{subject} ({counted(int(counts.sum()), self.unit)}{smallest})")
        if thin:
            warn(
                f"Too few {self.unit}s stand behind the score of {' and of '.join(thin)}: "
                f"{TOO_FEW.format(self.unit)}. Score on more data before you trust a difference."
            )


def support_of(
    origin: str, classes: tuple[ClassName, ...], objects: NDArray[np.int64], unit: str, train: Any
) -> Support:
    if not objects.any():
        raise DataError(
            f"{origin} has no objects to find, so nothing can be scored. Give a split that has "
            "annotations."
        )
    if train is None:
        return Support(classes, objects, unit)
    if isinstance(train, str | os.PathLike):
        raise ArgumentTypeError(
            f"train must be a Dataset or Labels, got {checks.show(train)}. Open it with "
            "ef.load_dataset."
        )
    if isinstance(train, Dataset) and unit == "object":
        require_objects(contents_of(train), "train")
    labels = Labels(train)
    # Classes are matched by name, since two files may number them differently.
    count_of = dict(zip(map(str, labels.classes), labels.instance_counts.tolist(), strict=True))
    counts = np.array([count_of.get(str(name), 0) for name in classes], np.int64)
    if not counts.any():
        raise ArgumentError(
            f"train has no object of the classes {some(classes, 5)}. Its own are "
            f"{some(labels.classes, 5) or 'none'}. Give the training data, with the same names "
            "for its classes."
        )
    if unknown := [classes[n] for n in np.flatnonzero(objects) if str(classes[n]) not in count_of]:
        warn(f"train has no class named {some(unknown, 5)}. Counted 0 training objects of each.")
    used = np.flatnonzero(counts + objects)
    ranking, third = used[np.argsort(counts[used], kind="stable")], round(len(used) / 3)
    parts = np.split(ranking, [third, len(used) - third])
    thirds = dict(zip(("rare", "middle", "common"), parts, strict=True))
    return Support(classes, objects, unit, tuple(count_of), counts, thirds)
