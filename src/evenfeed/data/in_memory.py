"""Checks and converts the arguments of `Dataset.from_arrays`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError
from evenfeed.core.packed import offsets_from
from evenfeed.data.contents import Contents
from evenfeed.data.ids import MAX_CLASSES, id_array, native, positions_of
from evenfeed.data.keypoints import Skeleton, clear_hidden, no_keypoints, with_flip_order
from evenfeed.data.label_maps import coding, doubts
from evenfeed.data.label_maps.scan import scan
from evenfeed.data.label_maps.store import LabelMaps
from evenfeed.data.masks.coco import encode_mask
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.store import Masks
from evenfeed.data.objects import MAX_FRACTION, ObjectTable, repair_boxes
from evenfeed.data.own_images import ORIGIN, read_images, read_maps
from evenfeed.data.problems import ProblemLog, by_kind
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.images.statistics import fit_range
from evenfeed.images.stored import DecodeRule
from evenfeed.images.stores import ImageList

_MANY = 5


def read_arrays(
    images: object,
    rule: DecodeRule,
    ids: object,
    sizes: object,
    classes: object,
    flip_order: object,
    label_maps: object,
    objects: dict[str, Any],
) -> Contents:
    """`objects` has the arguments of `_objects`, in whose place `label_maps` may be given."""
    store, log, maps = read_images(images, rule), ProblemLog(ORIGIN), None
    item_ids, known = _ids(ids, len(store)), _sizes(sizes, store)
    if label_maps is None:
        names, table = _objects(known, classes, log, **objects)
    else:
        for name in (name for name, value in objects.items() if value is not None):
            raise ArgumentError(f"label_maps gives each pixel's class, so leave {name} out.")
        names, maps = _label_maps(known, classes, log, label_maps)
        table = ObjectTable.empty(len(store))
    points = table.keypoints.shape[1]
    skeleton = with_flip_order(Skeleton.of(points) if points else None, flip_order, ORIGIN)
    columns = item_ids, store, known, names, np.arange(len(names), dtype=np.int64), table
    contents = Contents(ORIGIN, *columns, log.problems, skeleton=skeleton, label_maps=maps)
    fit_range(store, ORIGIN)
    return contents


def _ids(ids: object, count: int) -> NDArray[Any]:
    if ids is None:
        return np.arange(count, dtype=np.int64)
    listed = [*map(native, _per_item("ids", ids, count))]
    for item in (item for item, each in enumerate(listed) if type(each) not in (int, str)):
        raise ArgumentTypeError(
            f"ids[{item}] must be a whole number or text, got {checks.show(listed[item])}."
        )
    column = id_array(listed)
    for repeated in (each for each, at in positions_of(column.tolist()).items() if at < 0):
        raise ArgumentError(f"ids has {repeated!r} twice. Give each item its own id.")
    return column


def _sizes(sizes: object, images: ImageList) -> NDArray[np.int64]:
    """[items, 2] of (height, width), or -1 where the image would have to be read."""
    known = np.full((len(images), 2), -1, np.int64)
    for item in filter(images.is_in_memory, range(len(images))):
        known[item] = images.measure(item)
    for item, name, size in _entries("sizes", sizes, len(images)):
        pair = checks.pair(name, native(size), "(height, width)")
        given = [checks.integer(name, side, 1, checks.MAX_PIXELS) for side in pair]
        if known[item].tolist() not in ([-1, -1], given):
            raise ArgumentError(
                f"{name} is {given}, but its image's (height, width) is {known[item].tolist()}."
            )
        known[item] = given
    return known


def _label_maps(
    sizes: NDArray[np.int64], classes: object, log: ProblemLog, label_maps: object
) -> tuple[tuple[str, ...], LabelMaps]:
    """The class names and the maps. It completes `sizes`."""
    files = read_maps(label_maps)
    _per_item("label_maps", range(len(files)), len(sizes))
    found = scan(files)
    for item in np.flatnonzero((sizes[:, 0] > 0) & (sizes != found.sizes).any(axis=1))[:1]:
        raise ArgumentError(
            f"label_maps[{item}] has the shape {found.sizes[item].tolist()}, and its image "
            f"{sizes[item].tolist()}. Resize the map by nearest neighbour."
        )
    sizes[:], is_soft, unnamed = found.sizes, doubts.are_black_and_white(found, files), None
    if classes is None:
        unnamed = coding.find_classes(found.cells, None, None, None, is_soft)
        remedy = "If it is void, name the other classes. If it is one more class, renumber it."
        doubts.refuse_doubtful_void(found, unnamed, files, remedy, is_soft=is_soft, is_named=False)
        values = [each or 0 for each in unnamed.ids]
        count = min(max(values, default=0), 2**15) + 1
        classes = ("0", "255") if values[-1:] == [255] else map(str, range(count))
    if isinstance(classes, Mapping):
        legend = coding.checked_legend(classes)
    else:
        legend = {name: coding.Code(n) for n, name in enumerate(checks.class_names(classes))}
    codes = (named := coding.find_classes(found.cells, legend, None, None, is_soft)).coding
    remedy, is_binary = "If 255 is void, write it as -1. If not, renumber it.", len(legend) == 1
    doubts.refuse_doubtful_void(found, named, files, remedy, is_soft=is_binary, is_named=True)
    if unnamed and unnamed.strays and not unnamed.coding.is_by_colour:
        coding.report_strays(unnamed, log)
        codes = unnamed.coding.relabelled(np.array(values))
    maps = LabelMaps.of(files, found, codes)
    coding.refuse_unknown(found, codes, maps.name, "Use indices into classes, and -1 for void.")
    return tuple(legend), maps


def _objects(
    sizes: NDArray[np.int64],
    classes: object,
    log: ProblemLog,
    labels: object,
    boxes: object,
    masks: object,
    keypoints: object,
    is_crowd: object,
) -> tuple[tuple[str, ...], ObjectTable]:
    """The class names and the objects. It adds to `sizes` those that masks show."""
    count = len(sizes)
    item_classes = [_classes_of(entry) for entry in _per_item("labels", labels, count)]
    if boxes is None and masks is None:
        _refuse_multi_hot(labels, item_classes)
    offsets = offsets_from([len(entry) for entry in item_classes])
    table = replace(ObjectTable.blank(offsets[-1], 0), offsets=offsets)
    names, table.labels = _dense_labels(item_classes, classes)

    table.boxes[:], table.fractional[:] = (0, 0, 1, 1), boxes is None
    columns = ("boxes", boxes, table.boxes), ("is_crowd", is_crowd, table.is_crowd)
    for argument, value, column in columns:
        for item, name, entry in _entries(argument, value, count):
            rows = column[offsets[item] : offsets[item + 1]]
            rows[:] = _per_object(name, entry, len(rows), column.shape[1:])

    items, segmentations, table.area[:] = table.groups(), [b""] * offsets[-1], np.nan
    for item, name, entry in _entries("masks", masks, count):
        for n, mask in enumerate(_masks_of(name, entry, len(item_classes[item]))):
            if mask is not None:
                row = offsets[item] + n
                segmentations[row], table.area[row], box = _mask(f"{name}[{n}]", mask, sizes[item])
                if boxes is None:
                    table.boxes[row], table.fractional[row] = box, False
    table.masks, table.keypoints = Masks.of(segmentations), _keypoints(keypoints, offsets)
    if table.keypoints.size and table.fractional.any():
        raise ArgumentError("keypoints needs each object's place. Give boxes or masks too.")

    def where(row: int) -> str:
        return f"object {row - offsets[items[row]]} of item {items[row]}"

    repair_boxes(table.boxes, sizes[items], keep := np.ones(len(items), bool), log, where)
    swapped = len(by_kind(log.problems).get("swapped_corners", ()))
    if swapped >= max(_MANY, len(keep) / 3) or (~keep).sum() >= max(_MANY, 0.9 * len(keep)):
        raise DataError(
            f"{len(log.problems):,} of {len(keep):,} objects are faulty. {log.problems[0]} Give "
            "boxes as (x0, y0, x1, y1) in pixels, not as a corner and a size, and no empty masks."
        )
    table = table.take(np.flatnonzero(keep), offsets_from(keep)[offsets])
    box_areas = (table.boxes[:, 2:] - table.boxes[:, :2]).prod(axis=1)
    return names, replace(table, area=np.where(np.isnan(table.area), box_areas, table.area))


def _masks_of(name: str, entry: Any, count: int) -> list[Any]:
    """An item with one object may have its mask in place of a list."""
    masks = [] if entry is None else checks.sequence(name, entry, "a list with a mask per object")
    if count == 1 < len(masks):
        return [entry]
    if entry is not None and len(masks) != count:
        raise ArgumentError(
            f"{name} has {len(masks)} masks. Give one for each of the item's {count} labels."
        )
    return masks


def _mask(name: str, mask: Any, size: NDArray[np.int64]) -> tuple[bytes, float, list[float]]:
    """Its COCO segmentation, area and box. An array sets the image's `size`, if that is unknown."""
    if (plane := _as_plane(mask, size)) is None:
        parts = _polygons(name, mask)
        points = np.concatenate(parts)
        area = sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in (p.T for p in parts))
        segmentation = msgspec.json.encode([part.ravel().tolist() for part in parts])
        return segmentation, area, [*points.min(axis=0), *points.max(axis=0)]
    if size.tolist() not in ([-1, -1], list(plane.shape)):
        raise ArgumentError(f"{name} must have the shape {size.tolist()}, got {list(plane.shape)}.")
    size[:] = plane.shape
    area, box = int(np.count_nonzero(plane)), Patch.around(plane).box
    return encode_mask(plane != 0) if area else b"", area or np.nan, [*box]


def _as_plane(mask: Any, size: NDArray[np.int64]) -> NDArray[Any] | None:
    """None for polygons, which have two columns, or are lists that hold over two numbers."""
    try:
        array = to_numpy(mask)
    except ValueError:  # The parts of a polygon differ in length.
        return None
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return None
    is_drawn = hasattr(mask, "shape") or len(np.unique(array)) <= 2
    is_plane = is_drawn and len(array) > 1 and array.shape[1] != 2
    return array if is_plane or array.dtype == bool or array.shape == tuple(size) else None


def _polygons(name: str, mask: Any) -> list[NDArray[np.float64]]:
    """One polygon or several, each as (x, y) pairs or as x, y, x, y, ..."""
    parts = []
    with suppress(ValueError, TypeError, LookupError):
        is_one = np.ndim(native(mask[0])) == 0 or np.shape(native(mask[0])) == (2,)
        arrays = [to_numpy(part).astype(float) for part in ([mask] if is_one else mask)]
        parts = [a.reshape(-1, 2) for a in arrays if a.ndim == 1 or a.shape[-1] == 2]
        parts = parts if len(parts) == len(arrays) else []
    if not parts or not all(len(part) > 2 and (np.abs(part) < 2**31).all() for part in parts):
        raise ArgumentError(
            f"{name} must be an array [height, width], a polygon of three or more (x, y) pairs, or "
            f"a list of such polygons, got {checks.show(mask)}."
        )
    if all(part.max() <= 1 and (part % 1).any() for part in parts):
        raise ArgumentError(f"{name} is in fractions. Multiply it by the image's width and height.")
    return parts


def _keypoints(keypoints: object, offsets: NDArray[np.int64]) -> NDArray[np.float64]:
    points, count = no_keypoints(int(offsets[-1])), len(offsets) - 1
    for item, name, entry in _entries("keypoints", keypoints, count):
        start, end = offsets[item : item + 2].tolist()
        if entry is None or not (own := _per_object(name, entry, end - start, (-1, -1))).size:
            continue
        points = points if points.size else no_keypoints(len(points), own.shape[1])
        if own.shape[1] != points.shape[1] or own.shape[2] not in (2, 3):
            raise ArgumentError(
                f"{name} must have the shape [{end - start}, {points.shape[1]}, 3], got "
                f"{list(own.shape)}. Give every object the same number of points."
            )
        points[start:end, :, 2] = 2
        points[start:end, :, : own.shape[2]] = own
        if not (np.abs(clear_hidden(points[start:end])) < 2**31).all():
            raise ArgumentError(f"{name} must be finite. Give a missing point the visibility 0.")
    if (places := points[..., :2]).max(initial=0) < MAX_FRACTION and (places % 1).any():
        raise ArgumentError("keypoints is in fractions. Multiply by each image's width and height.")
    return points


def _per_item(name: str, value: object, count: int) -> list[Any]:
    entries = checks.sequence(name, value, "a list with an entry per image")
    if len(entries) != count:
        raise ArgumentError(
            f"{name} has {len(entries)} entries, but there are {count} images. "
            "Give one entry per image; [] stands for no objects."
        )
    return entries


def _entries(name: str, value: object, count: int) -> Iterator[tuple[int, str, Any]]:
    """Each item's number, name and entry, for an argument that may be left out."""
    entries = [] if value is None else _per_item(name, value, count)
    return ((item, f"{name}[{item}]", entry) for item, entry in enumerate(entries))


def _per_object(name: str, entry: object, count: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """A numeric array [count, *shape], where -1 in `shape` allows any length."""
    wanted = f"[{', '.join('any' if side < 0 else str(side) for side in (count, *shape))}]"
    try:
        array = to_numpy([] if entry is None else entry)
    except ValueError as error:
        raise ArgumentError(f"{name} must be an array of shape {wanted}: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"{name} must hold numbers, got {checks.show(entry)}.")
    if count == 0 and array.size == 0:
        return np.zeros((0, *(max(side, 0) for side in shape)))
    if count == 1 and array.ndim == len(shape):
        array = array[None]
    fits = array.ndim == len(shape) + 1 and all(
        found == side or (side < 0 < found)
        for found, side in zip(array.shape, (count, *shape), strict=True)
    )
    if not fits:
        raise ArgumentError(
            f"{name} must have the shape {wanted}, one for each of the item's labels, "
            f"got {list(array.shape)}."
        )
    return array


def _classes_of(entry: Any) -> list[Any]:
    entry = native(entry)
    listed = entry if isinstance(entry, list | tuple) else [] if entry is None else [entry]
    return list(map(native, listed))


def _refuse_multi_hot(labels: object, item_classes: list[list[Any]]) -> None:
    """Read as lists of classes, such rows would silently become the classes 0 and 1."""
    widths = {len(entry) for entry in item_classes} - {0}
    is_table = hasattr(labels, "shape") or sum(map(bool, item_classes)) > 1
    is_wide = len(widths) == 1 and min(widths) > 1
    if is_table and is_wide and all(value in (0, 1) for entry in item_classes for value in entry):
        raise ArgumentError(
            "labels has equally long rows of 0 and 1, which look multi-hot. List each item's "
            "classes instead: [np.flatnonzero(row) for row in labels]. If the rows are such lists "
            "already, use class names."
        )


def _dense_labels(
    item_classes: list[list[Any]], classes: object
) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    flat = [(item, value) for item, entry in enumerate(item_classes) for value in entry]
    names = None if classes is None else checks.class_names(classes)
    if names is None and flat and all(isinstance(value, str) for _, value in flat):
        names = tuple(sorted({value for _, value in flat}))
    label_of: dict[object, int] = {name: label for label, name in enumerate(names or ())}
    limit = MAX_CLASSES if names is None else len(names)

    def dense(item: int, value: object) -> int:
        if isinstance(value, str) and value in label_of:
            return label_of[value]
        if isinstance(value, int | float) and 0 <= value < limit and value == int(value):
            return int(value)
        allowed = "names throughout" if names is None else f"the names {checks.show(names)}"
        raise ArgumentError(
            f"labels[{item}] holds {checks.show(value)}. "
            f"Use {allowed}, or whole numbers from 0 to {limit - 1}."
        )

    labels = np.array([dense(item, value) for item, value in flat], np.int64)
    if names is None:
        names = tuple(map(str, range(labels.max(initial=-1) + 1)))
    return names, labels
