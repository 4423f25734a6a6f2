"""Joining datasets."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, check_dataset
from evenfeed.data.ids import distinct_class_ids, id_array
from evenfeed.data.objects import ObjectTable
from evenfeed.images.stores import ImageChain


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The items of several datasets, in order. `sources` says which one each item came from.

    Classes are merged by name: those of the first dataset keep their labels, and new names
    follow. A class keeps the id that it had first, unless another class has taken it. Items keep
    their ids, which may therefore repeat.
    """
    listed = checks.sequence("datasets", datasets, "a list of Datasets")
    parts = [check_dataset(f"datasets[{n}]", part)._contents for n, part in enumerate(listed)]
    if not parts:
        raise ArgumentError("datasets is empty. Give concat at least one Dataset.")

    id_of: dict[str, int] = {}
    for part in parts:
        for name, class_id in zip(part.classes, part.class_ids.tolist(), strict=True):
            id_of.setdefault(name, class_id)
    label_of = {name: label for label, name in enumerate(id_of)}

    def relabelled(part: Contents) -> ObjectTable:
        labels = np.array([label_of[name] for name in part.classes], np.int64)
        return replace(part.objects, labels=labels[part.objects.labels])

    contents = Contents(
        origin=", ".join(dict.fromkeys(part.origin for part in parts)),
        ids=id_array([value for part in parts for value in part.ids.tolist()]),
        images=ImageChain([part.images for part in parts]),
        sizes=np.concatenate([part.sizes for part in parts]),
        classes=tuple(id_of),
        class_ids=distinct_class_ids(list(id_of.values())),
        objects=ObjectTable.concat([relabelled(part) for part in parts]),
        problems=tuple(problem for part in parts for problem in part.problems),
        sources=np.repeat(np.arange(len(parts), dtype=np.int64), [len(p.ids) for p in parts]),
        quoted_ids=all(part.quoted_ids for part in parts),
        quoted_class_ids=all(part.quoted_class_ids for part in parts),
    )
    return Dataset(contents)
