"""From objects that are read one by one, with classes under any keys, to a dataset's columns."""

import math
from array import array
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.box_formats import from_corners, to_corners
from evenfeed.core.errors import DataError
from evenfeed.core.packed import offsets_from
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, distinct_class_ids, id_array
from evenfeed.data.keypoints import Skeleton, clear_hidden, no_keypoints
from evenfeed.data.masks.store import MaskKind, Masks, turned_box
from evenfeed.data.objects import ObjectTable, repair_boxes
from evenfeed.data.problems import Place, ProblemLog, Suspect
from evenfeed.images.decoding import Size
from evenfeed.images.stores import ImageStore
from evenfeed.labels.words import is_set

CORNERS = ("xmin", "ymin", "xmax", "ymax")
UNKNOWN_SIZE = (-1, -1)
WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)
WHOLE_ITEM = -1
"""This stands in place of an object's number, for a problem of the whole item."""
PIXELS_FROM = 2.0
"""A value this large is no fraction of an image, even of one that a box overhangs."""
EVERY_CLASS = object()
"""The key of a region that was left unlabelled. It becomes a crowd of each class."""
MISSING_SIZE = "no usable width and height; they will be read from the image."
_ROUNDING = 1e-3
_CROWD_FLAGS = ("iscrowd", "is_crowd", "isgroup", "group_of", "is_group_of", "isgroupof")


class DeclaredClass(NamedTuple):
    key: Hashable
    """Objects refer to the class by this value."""
    name: str
    id: int | None


def named_classes(names: Iterable[str]) -> list[DeclaredClass]:
    """Numbers the classes in the order of their names, for formats that have no class ids."""
    return [DeclaredClass(name, name, label) for label, name in enumerate(sorted(set(names)))]


def numbered_classes(names: Mapping[int, str]) -> list[DeclaredClass]:
    return [DeclaredClass(number, names[number], number) for number in sorted(names)]


def assign_labels(
    declared: Sequence[DeclaredClass],
    forced: tuple[str, ...] | None,
    log: ProblemLog,
    where: Callable[[int], str],
) -> tuple[tuple[str, ...], NDArray[np.int64], NDArray[np.int64]]:
    """Names and ids by dense label, and each declared class's label (-1 if `forced` omits it)."""
    names, ids = [each.name for each in declared], [each.id for each in declared]
    taken: set[str] = set()
    # The last class keeps a name, since Roboflow's unused parent comes before its namesake.
    for n in reversed(range(len(names))):
        while names[n] in taken:
            names[n] = f"{names[n]} (id {declared[n].key})"
            message = f"a later class has the same name; called this one {names[n]!r}."
            log.add("duplicate_name", where(n), message)
        taken.add(names[n])
    if forced is None:
        return tuple(names), distinct_class_ids(ids), np.arange(len(names))
    if names and taken.isdisjoint(forced):
        raise DataError(
            f"{log.file} has the classes {checks.show(names)}, and classes= has none of them, so "
            "every object would be dropped. Use the file's names, and rename them with remap."
        )
    label_of = {name: label for label, name in enumerate(forced)}
    id_of = dict(zip(names, ids, strict=True))
    # Ids of classes that are left out stay reserved, so that no result is credited to them.
    wishes = [id_of.get(name) for name in forced] + ids
    labels = np.array([label_of.get(name, -1) for name in names], np.int64)
    return forced, distinct_class_ids(wishes)[: len(forced)], labels


def refuse_off_by_one(keys: Iterable[object], declared: Collection[object], file: str) -> None:
    """If objects count from 1 and classes from 0, or the reverse, each would get a wrong class."""
    used = {key for key in keys if isinstance(key, int)}
    for step, verb in (-1, "Add 1 to"), (1, "Subtract 1 from"):
        if len(used) > 1 and {key + step for key in used} == set(declared):
            raise DataError(
                f"The objects of {file} use the class ids {min(used)} to {max(used)}, but its "
                f"classes have {min(used) + step} to {max(used) + step}. {verb} the id of each "
                f"class, or renumber the objects from {min(used) + step}."
            )


def in_training_order(training: Iterable[str], own: Collection[str]) -> tuple[str, ...] | None:
    """The `forced` classes of a split that lists its `own`. Those that train lacks come last."""
    names = tuple(dict.fromkeys([*training, *own]))
    return names if names != tuple(own) and len(set(own)) == len(own) else None


def marks_crowd(flags: Iterable[tuple[str, object]], ignore_as_crowd: bool) -> bool:
    """Whether one of an object's fields, as names and values, makes it a crowd."""
    names = (*_CROWD_FLAGS, "ignore") if ignore_as_crowd else _CROWD_FLAGS
    return any(name.lower() in names and is_set(str(value).strip()) for name, value in flags)


def written_size(*sides: float) -> Size:
    """A file's height and width, or `UNKNOWN_SIZE` if no image can have them."""
    is_usable = len(sides) == 2 and all(1 <= side < 2**31 and side % 1 == 0 for side in sides)
    return (int(sides[0]), int(sides[1])) if is_usable else UNKNOWN_SIZE


def to_xyxy(boxes: NDArray[np.float64], box_format: str) -> NDArray[np.float64]:
    """Turns the boxes [n, 4] into (x0, y0, x1, y1), in place."""
    with np.errstate(over="ignore", invalid="ignore"):  # repair_boxes reports what is not finite.
        if box_format == "xywh":  # The usual forms need no second array.
            boxes[:, 2:] += boxes[:, :2]
        elif box_format != "xyxy":
            boxes[:] = np.stack(from_corners(to_corners(boxes.T, box_format), "xyxy"), axis=1)
    return boxes


def ids_of_files(names: Sequence[str]) -> NDArray[Any]:
    """The names without suffixes: as numbers if all are, and whole if they would not differ."""
    stems = [name[: len(name) - len(storage.suffix_of(name))] for name in names]
    numbers = [as_int64(stem) if stem.isdigit() else None for stem in stems]
    ways: tuple[Sequence[Any], ...] = (stems,) if None in numbers else (numbers, stems)
    return id_array(next((ids for ids in ways if len(set(ids)) == len(set(names))), names))


class Gathered(NamedTuple):
    """A column for each of `Gatherer.add`'s arguments. `classes` are the numbers of the keys."""

    items: NDArray[Any]
    numbers: NDArray[Any]
    classes: NDArray[Any]
    is_crowd: NDArray[Any]
    difficult: NDArray[Any]
    boxes: NDArray[np.float64]
    area: NDArray[np.float64]
    masks: list[bytes]
    mask_kinds: NDArray[np.uint8]


class Gatherer:
    """Takes objects in the order of their items. `place(item, number)` says where one stands."""

    def __init__(self, origin: str, place: Callable[[int, int], Place], *, in_pixels: bool) -> None:
        self.log = ProblemLog(origin)
        self.place = place
        self.keys: dict[Any, int] = {}
        """The class keys met so far, numbered."""
        self.keypoint_fault = ""
        """What is wrong with the first object whose keypoints are NaN."""
        self._in_pixels = in_pixels
        self._dropped: set[Any] = set()
        self._turns: dict[int, float] = {}
        self._points, self._rows_with_points = array("d"), array("q")
        self._integers, self._boxes, self._areas = array("q"), array("d"), array("d")
        self._masks: list[bytes] = []
        self._mask_kinds = array("B")

    def add(
        self,
        item: int,
        number: int,
        key: Hashable,
        box: Sequence[float],
        *,
        mask: bytes = b"",
        mask_kind: MaskKind = MaskKind.COCO,
        area: float = math.nan,
        is_crowd: bool = False,
        difficult: bool = False,
        keypoints: Sequence[float] | None = None,
        turn: float = 0.0,
    ) -> None:
        """`box` is (x0, y0, x1, y1), and `area` and `keypoints` are in the same units.

        `turn` is the degrees by which the box is turned clockwise about its centre.
        """
        if keypoints is not None:
            self._points.extend(keypoints)
            self._rows_with_points.append(len(self._masks))
        if turn % 180 > 0 and not mask:
            self._turns[len(self._masks)] = turn
        class_number = -1 if key is EVERY_CLASS else self.keys.setdefault(key, len(self.keys))
        self._integers.extend((item, number, class_number, is_crowd, difficult))
        self._boxes.extend(box)
        self._areas.append(area)
        self._masks.append(mask)
        self._mask_kinds.append(mask_kind)

    def drop(self, kind: str, item: int, number: int, fault: str, key: Hashable = None) -> None:
        """`key` is that of the object's class, if it has one."""
        self._dropped.add(key)
        self.note(kind, item, number, f"{fault}; dropped the object.", key)

    def class_names(self, of_other_splits: set[str]) -> set[str]:
        """Those of all splits. The other splits' objects are not checked, so this one's dropped
        objects count too, or else the splits would number their classes differently."""
        dropped = self._dropped if of_other_splits else ()
        return {name for name in (*self.keys, *dropped, *of_other_splits) if name}

    def note(self, kind: str, item: int, number: int, message: str, key: Hashable = None) -> None:
        self.log.add(kind, self.place(item, number), message, Suspect(item, key))

    def checked_size(
        self, item: int, height: float, width: float, number: int = WHOLE_ITEM
    ) -> Size:
        """`written_size`, with a note if it is unusable."""
        if (size := written_size(height, width)) == UNKNOWN_SIZE:
            self.note("missing_size", item, number, MISSING_SIZE)
        return size

    def _added(self) -> Gathered:
        items, numbers, classes, is_crowd, difficult = np.reshape(self._integers, (-1, 5)).T
        boxes, area = np.reshape(self._boxes, (-1, 4)), np.asarray(self._areas)
        masks = self._masks, np.asarray(self._mask_kinds)
        return Gathered(items, numbers, classes, is_crowd, difficult, boxes, area, *masks)

    def finish(
        self,
        ids: NDArray[Any],
        images: ImageStore,
        declared: Sequence[DeclaredClass],
        forced: tuple[str, ...] | None,
        *,
        sizes: Sequence[Size] | None = None,
        clips: bool = False,
        skeleton: Skeleton | None = None,
        gathered: Gathered | None = None,
    ) -> Contents:
        """`clips` keeps fractions within 0 and 1. `gathered` takes the place of calls of `add`."""
        columns = gathered or self._added()
        items, numbers, classes, is_crowd, difficult, boxes, area, masks, kinds = columns
        known = np.array(sizes or [UNKNOWN_SIZE] * len(ids), np.int64).reshape(-1, 2)

        names, class_ids, declared_labels = assign_labels(
            declared, forced, self.log, lambda n: f"class {declared[n].key}"
        )
        label_of = {each.key: label for each, label in zip(declared, declared_labels, strict=True)}
        name_of, keys = {each.key: each.name for each in declared}, [*self.keys, None]
        refuse_off_by_one(self.keys, name_of, self.log.file)
        labels = np.array([*(label_of.get(key, -1) for key in self.keys), 0], np.int64)[classes]
        for row in np.flatnonzero(labels < 0).tolist():
            key = keys[classes[row]]
            fault = f"{name_of[key]!r} is not in classes=" if key in name_of else None
            fault = fault or f"no class is {key!r}"
            self.drop("unknown_class", items[row], numbers[row], fault, key)

        def where(row: int) -> Place:
            return self.place(items[row], numbers[row])

        def suspect(row: int) -> Suspect:
            return Suspect(items[row], keys[classes[row]], boxes[row].tolist())

        keep = labels >= 0
        extents = known[items] if self._in_pixels else np.broadcast_to(1, (len(items), 2))
        repair_boxes(
            boxes, extents, keep, self.log, where, in_pixels=self._in_pixels, suspect=suspect
        )
        if clips:
            overhanging = (np.abs(boxes - 0.5) > 0.5 + _ROUNDING).any(axis=1) & keep
            for row in np.flatnonzero(overhanging).tolist():
                message = "the box reaches out of its image; clipped it."
                self.log.add("clipped_box", where(row), message, suspect(row))
            boxes.clip(0, 1, out=boxes)

        del extents
        with np.errstate(over="ignore", invalid="ignore"):  # Such boxes are not kept.
            lacks_area = ~(np.isfinite(area) & (area >= 0))
            np.copyto(area, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), where=lacks_area)
        for row in filter(keep.item, self._turns):
            boxes[row], masks[row] = turned_box(boxes[row], self._turns[row])
            kinds[row] = MaskKind.TURNED
        keypoints = no_keypoints(len(keep), len(skeleton.names) if skeleton else 0)
        if self._points:
            keypoints[self._rows_with_points] = np.reshape(self._points, (-1, *keypoints.shape[1:]))
        is_region = classes < 0
        rows: Any = slice(None)  # Most files lose no object, and their columns need no copy.
        if is_region.any() or not keep.all():
            rows = np.repeat(np.arange(len(keep)), keep * np.where(is_region, len(names), 1))
            labels = labels[rows] + np.arange(len(rows)) - rows.searchsorted(rows)
        if is_region.any():  # LabelMe adds the classes of whole images after all of the regions.
            order = np.argsort(items[rows], kind="stable")
            rows, labels = rows[order], labels[order]
        objects = ObjectTable(
            offsets=offsets_from(np.bincount(items[rows], minlength=len(ids))),
            labels=labels,
            boxes=boxes[rows],
            area=area[rows],
            is_crowd=(is_crowd[rows] != 0) | is_region[rows],
            difficult=difficult[rows] != 0,
            fractional=np.full(len(labels), not self._in_pixels),
            masks=Masks.of(masks, kinds)[rows],
            keypoints=clear_hidden(keypoints[rows]),
        )
        parts = self.log.file, ids, images, known, names, class_ids, objects
        skeleton = skeleton and replace(skeleton, fault=skeleton.fault or self.keypoint_fault)
        problems = self.log.with_culprits(images.name, name_of, in_pixels=self._in_pixels)
        return Contents(*parts, problems, skeleton=skeleton)
