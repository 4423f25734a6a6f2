"""Some of a dataset's items, or its classes under other names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.packed import rows_of_runs
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, native, positions_of
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.images.stores import ImageSelection


def take(contents: Contents, items: NDArray[np.int64]) -> Contents:
    carried, offsets, tiling = contents.carried, contents.objects.offsets, contents.tiling
    objects = contents.objects.take_groups(items)
    return replace(
        contents,
        ids=contents.ids[items],
        images=ImageSelection(contents.images, items),
        sizes=contents.sizes[items],
        objects=objects,
        sources=_some(contents.sources, items),
        file_ids=_some(contents.file_ids, items),
        carried=carried and carried.take(items, rows_of_runs(offsets[items], objects.offsets)),
        checked_absent=_some(contents.checked_absent, items),
        not_exhaustive=_some(contents.not_exhaustive, items),
        label_maps=contents.label_maps and contents.label_maps.take(items),
        tiling=tiling and replace(tiling, windows=tiling.windows[items]),
    )


def _some(column: Any, rows: Any) -> Any:
    return None if column is None else column[rows]


def checked_items(indices: object, count: int) -> NDArray[np.int64]:
    """Item numbers from a slice, a flag per item, or numbers that may count from the end."""
    if isinstance(indices, slice):
        try:
            return np.arange(count)[indices]
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"indices is {indices}: {error}.") from error
    wanted = "item numbers, a slice or a flag per item"
    is_array = getattr(indices, "ndim", 0) > 0
    listed = indices if is_array else checks.sequence("indices", indices, wanted)
    try:
        items = to_numpy(listed)
    except ValueError:  # The lists have different lengths.
        items = np.array(None)
    if items.ndim != 1 or (items.size and items.dtype.kind not in "biu"):
        raise ArgumentTypeError(
            f"indices must be {wanted}, got {checks.show(indices)}. For ids, use select."
        )
    if items.dtype == bool:
        if len(items) != count:
            raise ArgumentError(f"indices has {len(items)} flags, but there are {count} items.")
        return np.flatnonzero(items)
    if (outside := (items >= count) | (items < -count)).any():
        raise ArgumentError(
            f"indices holds {items[outside][0]}, outside a dataset of {count} items. "
            "For ids, use select."
        )
    return items.astype(np.int64) % max(count, 1)


def items_with_ids(contents: Contents, ids: object) -> NDArray[np.int64]:
    """An id matches as it is written or else as a number, so that "007" finds 7."""
    wanted = checks.sequence("ids", native(ids), "a list of ids")
    own = contents.ids.tolist()
    by_text, by_number = positions_of(map(str, own)), positions_of(map(as_int64, own))
    items = np.empty(len(wanted), np.int64)
    for position, value in enumerate(map(native, wanted)):
        item = by_text.get(str(value))
        item = by_number.get(as_int64(value)) if item is None else item
        if item is None:
            raise ArgumentError(
                f"No item of {contents.origin} has the id {checks.show(value)}. Its ids look like "
                f"{checks.show(own[:3])}. For item numbers, use subset."
            )
        if item < 0:
            raise ArgumentError(
                f"Several items of {contents.origin} have the id {checks.show(value)}. "
                "Choose among them by item number, with subset."
            )
        items[position] = item
    return items


def remap(contents: Contents, mapping: object) -> Contents:
    changes = checks.instance("mapping", mapping, Mapping, "a dict such as {'bus': 'vehicle'}")
    known = set(contents.classes)
    for old, new in changes.items():
        if old not in known:
            raise ArgumentError(
                f"mapping names {checks.show(old)}, which is not one of the classes "
                f"{checks.show(contents.classes)}."
            )
        if new is not None:
            checks.instance(f"mapping[{old!r}]", new, str, "a class name, or None to drop it")
    new_names = [changes.get(name, name) for name in contents.classes]
    # A class that others are merged into keeps its own place and id; a new one takes the first's.
    heir_of = {name: n for n, name in enumerate(contents.classes) if new_names[n] == name}
    for label, name in enumerate(new_names):
        if name is not None:
            heir_of.setdefault(str(name), label)
    classes = sorted(heir_of, key=heir_of.__getitem__)
    label_of = {name: label for label, name in enumerate(classes)}

    table = contents.objects
    new_labels = np.array([label_of.get(name, -1) for name in new_names], np.int64)
    labels = new_labels[table.labels]
    rows = np.flatnonzero(labels >= 0)
    kept = table.take(rows, np.searchsorted(rows, table.offsets))
    heirs, carried = [heir_of[name] for name in classes], contents.carried
    absent, not_exhaustive = relabelled_checks(contents, new_labels, len(classes))
    return replace(
        contents,
        classes=tuple(classes),
        class_ids=contents.class_ids[heirs],
        training_ids=_some(contents.training_ids, heirs),
        objects=replace(kept, labels=labels[rows]),
        carried=carried and carried.remapped(changes, rows),
        checked_absent=absent,
        not_exhaustive=not_exhaustive,
        label_maps=contents.label_maps and contents.label_maps.relabelled(new_labels),
    )


def relabelled_checks(contents: Contents, new_labels: NDArray[np.int64], count: int) -> Any:
    """`checked_absent` and `not_exhaustive` for the new classes.

    A merged class is known to be absent only where all of its members are. Where it is present, it
    is annotated in full only if each member is, or is known to be absent.
    """
    if contents.checked_absent is None:
        return None, None
    from scipy.sparse import csr_array

    old, objects = np.flatnonzero(new_labels >= 0), contents.objects
    members = csr_array((np.ones(len(old)), (old, new_labels[old])), (len(new_labels), count))

    def of_all_members(flags: Any) -> Any:
        counts = flags.astype(float) @ members
        counts.data = counts.data == members.sum(axis=0)[counts.indices]
        counts.eliminate_zeros()
        return counts

    absent, cells = contents.checked_absent, (objects.groups(), objects.labels)
    present = csr_array((np.ones(len(objects.labels), bool), cells), absent.shape)
    has_unchecked = (present @ members).astype(bool) > of_all_members(absent + present)
    return of_all_members(absent), (contents.not_exhaustive @ members).astype(bool) + has_unchecked
