"""Joining datasets."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.packed import offsets_from
from evenfeed.data.carried import CarriedFields
from evenfeed.data.contents import Contents, Tiling
from evenfeed.data.dataset import Dataset, check_dataset
from evenfeed.data.ids import distinct_class_ids
from evenfeed.data.keypoints import joined, no_keypoints
from evenfeed.data.label_maps.store import LabelMaps
from evenfeed.data.objects import ObjectTable
from evenfeed.data.problems import chained
from evenfeed.data.selection import relabelled_checks
from evenfeed.images.stores import ImageChain

_MAX_ORIGIN, _MORE = 400, " and others"


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The items of several datasets, in order. `sources` says which one each item came from.

    Classes are merged by name: those of the first dataset keep their labels, and new names
    follow. A class keeps the id that it had first, unless another class has taken it. Items keep
    their ids, which may therefore repeat.

    Example:
        >>> both = ef.concat([ef.demo_dataset("train"), ef.demo_dataset("val")])
        >>> np.bincount(both.sources).tolist()
        [600, 150]
    """
    listed = checks.sequence("datasets", datasets, "a list of Datasets")
    parts = [check_dataset(f"datasets[{n}]", part)._contents for n, part in enumerate(listed)]
    if not parts:
        raise ArgumentError("datasets is empty. Give concat at least one Dataset.")
    _refuse_other_kinds(parts)

    id_of: dict[str, tuple[int, int]] = {}
    for part in parts:
        for label, name in enumerate(part.classes):
            id_of.setdefault(name, (part.class_ids.item(label), part.source_class_ids.item(label)))
    label_of = {name: label for label, name in enumerate(id_of)}

    new_labels = [np.array([label_of[name] for name in part.classes], np.int64) for part in parts]
    skeleton = joined([part.skeleton for part in parts], [part.origin for part in parts])

    def relabelled(part: Contents, labels: NDArray[np.int64]) -> ObjectTable:
        table, count = part.objects, len(skeleton.names) if skeleton else 0
        is_fitting = table.keypoints.shape[1] == count
        keypoints = table.keypoints if is_fitting else no_keypoints(len(table.labels), count)
        return replace(table, labels=labels[table.labels], keypoints=keypoints)

    pairs = zip(parts, new_labels, strict=True)
    maps = [part.label_maps.relabelled(labels) for part, labels in pairs if part.label_maps]
    absent, not_exhaustive = _checks(parts, new_labels, len(id_of))
    contents = Contents(
        origin=_origin(parts),
        ids=_joined_ids([part.ids for part in parts]),
        images=ImageChain([part.images for part in parts]),
        sizes=np.concatenate([part.sizes for part in parts]),
        classes=tuple(id_of),
        class_ids=distinct_class_ids([own for own, _ in id_of.values()]),
        training_ids=distinct_class_ids([learned for _, learned in id_of.values()]),
        objects=ObjectTable.concat([*map(relabelled, parts, new_labels)]),
        problems=chained(*(part.problems for part in parts)),
        sources=np.repeat(np.arange(len(parts), dtype=np.int64), [len(p.ids) for p in parts]),
        quoted_ids=all(part.quoted_ids for part in parts),
        quoted_class_ids=all(part.quoted_class_ids for part in parts),
        carried=_carried(parts),
        checked_absent=absent,
        not_exhaustive=not_exhaustive,
        skeleton=skeleton,
        label_maps=LabelMaps.concat(maps) if maps else None,
        masks_are_label_maps=parts[0].masks_are_label_maps,
        tiling=_tiling(listed) if any(part.tiling for part in parts) else None,
    )
    return Dataset(contents)


def _origin(parts: list[Contents]) -> str:
    listed = ", ".join(dict.fromkeys(part.origin for part in parts))
    is_short = len(listed) < _MAX_ORIGIN and not parts[0].origin.endswith(_MORE)
    return listed if is_short else parts[0].origin.removesuffix(_MORE) + _MORE


def _refuse_other_kinds(parts: list[Contents]) -> None:
    unmark = 'To take that for background too, delete "masks_are_label_maps" from the saved file.'
    faults = {
        "label_maps": "{} has label maps, and {} has objects, so they cannot be joined. Save the "
        "first and load that file, in which each class of a map is a mask, and no mask covers the "
        "void. ",
        "masks_are_label_maps": "{} was saved from label maps, and {} was not, so they cannot be "
        "joined: what no mask covers is void only in the first. ",
    }
    for field, fault in faults.items():
        origins = {bool(getattr(part, field)): part.origin for part in reversed(parts)}
        if len(origins) > 1:
            raise ArgumentError(fault.format(origins[True], origins[False]) + unmark)


def _joined_ids(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Numbers become text if any id is text."""
    is_text = any(len(ids) and ids.dtype != np.int64 for ids in parts)
    kind = np.dtypes.StringDType() if is_text else np.int64
    return np.concatenate([ids.astype(kind, copy=False) for ids in parts])


def _tiling(datasets: list[Dataset]) -> Tiling:
    """An item that is no tile gets its whole image as its window. A dataset's images count once."""
    tilings = [d._contents.tiling or Tiling.of_whole(d._contents, d.sizes) for d in datasets]
    wholes = {each.images: each for each in tilings}
    first_of = dict(zip(wholes, offsets_from([*map(len, wholes)]), strict=False))
    windows = [each.windows + np.array([first_of[each.images], 0, 0, 0, 0]) for each in tilings]
    ids = _joined_ids([each.ids for each in wholes.values()])
    sizes = np.concatenate([each.sizes for each in wholes.values()])
    return Tiling(ImageChain([*wholes]), ids, sizes, np.vstack(windows))


def _carried(parts: list[Contents]) -> CarriedFields | None:
    if not any(part.carried for part in parts):
        return None
    return CarriedFields.concat(
        [p.carried or CarriedFields.blank(len(p.ids), len(p.objects.labels)) for p in parts]
    )


def _checks(parts: list[Contents], new_labels: list[NDArray[np.int64]], count: int) -> Any:
    """A part that is not LVIS is labelled in full, so it was checked for each class that it has."""
    if all(part.checked_absent is None for part in parts):
        return None, None
    from scipy.sparse import csr_array, vstack

    tables = []
    for part, labels in zip(parts, new_labels, strict=True):
        if part.checked_absent is None:
            is_absent = np.ones((len(part.ids), len(labels)), bool)
            is_absent[part.objects.groups(), part.objects.labels] = False
            nowhere = csr_array(is_absent.shape, dtype=bool)
            part = replace(part, checked_absent=csr_array(is_absent), not_exhaustive=nowhere)
        tables.append(relabelled_checks(part, labels, count))
    return [vstack(each, format="csr") for each in zip(*tables, strict=True)]
