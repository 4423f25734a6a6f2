"""Checks and converts the arguments of `Dataset.from_arrays`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError
from evenfeed.core.packed import offsets_from
from evenfeed.data.contents import Contents
from evenfeed.data.ids import MAX_CLASSES, native
from evenfeed.data.keypoints import Skeleton, clear_hidden, no_keypoints
from evenfeed.data.label_maps import coding, doubts
from evenfeed.data.label_maps.scan import scan
from evenfeed.data.label_maps.store import LabelMaps
from evenfeed.data.masks.coco import box_around, encode_mask
from evenfeed.data.masks.store import Masks
from evenfeed.data.objects import ObjectTable, repair_boxes
from evenfeed.data.problems import ProblemLog
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.images.losses import FLAT, Loss, is_usual, loss_of_depth
from evenfeed.images.stores import DecodeRule, ImageList, fit_range

_FEW_BANDS, _MANY = 16, 5
_ORIGIN = "Dataset.from_arrays"


def read_images(images: Iterable[Any], rule: DecodeRule) -> ImageList:
    """Arrays are converted now, and files when they are read."""
    listed = checks.sequence("images", images, "a list of paths, bytes or arrays")
    names, conversion = [f"images[{item}]" for item in range(len(listed))], rule.conversion
    if conversion is None:
        return ImageList([*map(_image, listed, names)], rule)
    stored = [*map(_bands, listed, names)]
    if conversion.is_auto:
        fit_range(conversion, ImageList(stored, rule), _ORIGIN)
    losses: list[Loss | None] = [None] * len(stored)
    for item, image in enumerate(stored):
        if isinstance(image, np.ndarray):
            stored[item] = conversion.to_rgb(image, np.nan, names[item])
            if not conversion.value_range:
                losses[item] = loss_of_depth(stored[item], image)
    if FLAT in losses and is_usual(FLAT, losses):
        raise DataError(f"{names[losses.index(FLAT)]} {FLAT.fault}. {FLAT.remedy}")
    return ImageList(stored, rule)


def read_label_maps(
    images: ImageList, label_maps: object, classes: Iterable[str] | None, others: dict[str, Any]
) -> Contents:
    """`others` are the arguments that must not be given with them."""
    for name in (name for name, value in others.items() if value is not None):
        raise ArgumentError(f"label_maps gives each pixel's class, so leave {name} out.")
    listed = _per_item("label_maps", label_maps, len(images))
    files = ImageList(
        [_map(each, f"label_maps[{n}]") for n, each in enumerate(listed)], DecodeRule()
    )
    found, sizes = scan(files), _known_sizes(images)
    for item in np.flatnonzero((sizes[:, 0] > 0) & (sizes != found.sizes).any(axis=1))[:1]:
        raise ArgumentError(
            f"label_maps[{item}] has the shape {found.sizes[item].tolist()}, and its image "
            f"{sizes[item].tolist()}. Resize the map by nearest neighbour."
        )
    is_soft = doubts.are_black_and_white(found, files)
    if classes is None:
        named = coding.find_classes(found.cells, None, None, None, is_soft)
        remedy = "If it is void, name the other classes. If it is one more class, renumber it."
        doubts.refuse_doubtful_void(found, named, files, remedy, is_soft=is_soft, is_named=False)
        ids = [each or 0 for each in named.ids]
        count = min(max(ids, default=0), 2**15) + 1
        classes = ("0", "255") if 255 in ids else map(str, range(count))
    if isinstance(classes, Mapping):
        legend = coding.checked_legend(classes)
    else:
        legend = {name: coding.Code(n) for n, name in enumerate(checks.class_names(classes))}
    names = tuple(legend)
    codes = coding.find_classes(found.cells, legend, None, None, is_soft).coding
    maps = LabelMaps.of(files, found, codes)
    coding.refuse_unknown(found, codes, maps.name, "Use indices into classes, and -1 for void.")
    objects = ObjectTable.empty(len(images))
    parts = np.arange(len(images)), images, found.sizes, names, np.arange(len(names)), objects
    return Contents(_ORIGIN, *parts, label_maps=maps)


def read_objects(
    images: ImageList,
    labels: Iterable[Any] | None,
    boxes: Iterable[Any] | None,
    masks: Iterable[Any] | None,
    classes: Iterable[str] | None,
    keypoints: Iterable[Any] | None,
) -> Contents:
    stored, sizes = images.images, _known_sizes(images)
    item_classes = [_classes_of(entry) for entry in _per_item("labels", labels, len(stored))]
    if boxes is None and masks is None:
        _refuse_multi_hot(labels, item_classes)
    offsets = offsets_from([len(entry) for entry in item_classes])
    items = np.repeat(np.arange(len(stored)), np.diff(offsets))
    names, dense = _dense_labels(item_classes, classes)

    fractional = np.full(len(items), boxes is None)
    corners = np.tile([0.0, 0.0, 1.0, 1.0], (len(items), 1))
    if boxes is not None:
        for item, entry in enumerate(_per_item("boxes", boxes, len(stored))):
            rows = corners[offsets[item] : offsets[item + 1]]
            rows[:] = _per_object(f"boxes[{item}]", entry, len(rows), (4,))

    segmentations, area = [b""] * len(items), np.full(len(items), np.nan)
    for item, entry in enumerate([] if masks is None else _per_item("masks", masks, len(stored))):
        if entry is None:
            continue
        planes = _per_object(f"masks[{item}]", entry, len(item_classes[item]), tuple(sizes[item]))
        if len(planes):
            sizes[item] = planes.shape[1:]
        for row, plane in enumerate(planes != 0, start=int(offsets[item])):
            around = box_around(plane)
            if around is not None:
                segmentations[row], area[row] = encode_mask(plane), plane.sum()
            if boxes is None:
                x, y, width, height = around or (0, 0, 0, 0)
                corners[row], fractional[row] = (x, y, x + width, y + height), False

    points = _keypoints(keypoints, offsets)
    if points.size and fractional.any():
        raise ArgumentError("keypoints needs each object's place. Give boxes or masks too.")
    log, keep = ProblemLog(_ORIGIN), np.ones(len(items), bool)

    def where(row: int) -> str:
        return f"object {row - offsets[items[row]]} of item {items[row]}"

    repair_boxes(corners, sizes[items], keep, log, where)
    swapped = sum(problem.kind == "swapped_corners" for problem in log.problems)
    if swapped >= max(_MANY, len(keep) / 3) or (~keep).sum() >= max(_MANY, 0.9 * len(keep)):
        raise DataError(
            f"{len(log.problems):,} of {len(keep):,} objects are faulty. {log.problems[0]} Give "
            "boxes as (x0, y0, x1, y1) in pixels, not as a corner and a size, and no empty masks."
        )
    corners, area = corners[keep], area[keep]
    table = ObjectTable(
        offsets=offsets_from(np.bincount(items[keep], minlength=len(stored))),
        labels=dense[keep],
        boxes=corners,
        area=np.where(np.isnan(area), (corners[:, 2:] - corners[:, :2]).prod(axis=1), area),
        is_crowd=np.zeros(len(corners), bool),
        difficult=np.zeros(len(corners), bool),
        fractional=fractional[keep],
        masks=Masks.of([segmentations[row] for row in np.flatnonzero(keep)]),
        keypoints=points[keep],
    )
    return Contents(
        origin=_ORIGIN,
        ids=np.arange(len(stored), dtype=np.int64),
        images=images,
        sizes=sizes,
        classes=names,
        class_ids=np.arange(len(names), dtype=np.int64),
        objects=table,
        problems=tuple(log.problems),
        skeleton=Skeleton.of(points.shape[1]) if points.shape[1] else None,
    )


def _known_sizes(images: ImageList) -> NDArray[np.int64]:
    sizes = [each.shape[:2] if isinstance(each, np.ndarray) else (-1, -1) for each in images.images]
    return np.array(sizes, np.int64).reshape(-1, 2)


def _keypoints(keypoints: object, offsets: NDArray[np.int64]) -> NDArray[np.float64]:
    points, count = no_keypoints(int(offsets[-1])), len(offsets) - 1
    for item, entry in enumerate(
        [] if keypoints is None else _per_item("keypoints", keypoints, count)
    ):
        name, (start, end) = f"keypoints[{item}]", offsets[item : item + 2].tolist()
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
    return points


def _bands(image: object, name: str) -> Any:
    if not hasattr(image, "shape"):
        return _image(image, name)
    values = to_numpy(image)
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3) or not values.size:
        raise ArgumentError(
            f"{name} must be numbers of the shape [height, width, bands], got {values.dtype} "
            f"{list(values.shape)}."
        )
    if values.ndim == 3 and len(values) <= _FEW_BANDS < min(values.shape[1:]):
        raise ArgumentError(
            f"{name} has the shape {list(values.shape)}, so its bands seem to come first. Put them "
            "last: np.moveaxis(image, 0, 2)."
        )
    return np.atleast_3d(values)


def _map(label_map: object, name: str) -> Any:
    if not hasattr(label_map, "shape"):
        return _image(label_map, name)
    classes = to_numpy(label_map)
    if classes.dtype.kind not in "biu" or classes.ndim != 2 or not classes.size:
        raise ArgumentError(
            f"{name} must be whole numbers of the shape [height, width], got {classes.dtype} "
            f"{list(classes.shape)}."
        )
    return classes


def _per_item(name: str, value: object, count: int) -> list[Any]:
    entries = checks.sequence(name, value, "a list with an entry per image")
    if len(entries) != count:
        raise ArgumentError(
            f"{name} has {len(entries)} entries, but there are {count} images. "
            "Give one entry per image; [] stands for no objects."
        )
    return entries


def _per_object(name: str, entry: object, count: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """A numeric array [count, *shape], where -1 in `shape` allows any length."""
    wanted = f"[{count}, {', '.join('any' if side < 0 else str(side) for side in shape)}]"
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


def _image(image: object, name: str) -> str | bytes | NDArray[np.uint8]:
    if isinstance(image, str | os.PathLike):
        return checks.location(name, image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not hasattr(image, "shape"):
        raise ArgumentTypeError(
            f"{name} must be a path, the bytes of an image file or a uint8 array, "
            f"got {checks.show(image)}."
        )
    pixels = to_numpy(image)
    is_picture = pixels.ndim >= 2 and pixels.shape[2:] in ((), (1,), (3,), (4,)) and pixels.size
    if pixels.dtype != np.uint8 or not is_picture:
        raise ArgumentError(
            f"{name} must be uint8 [height, width, 3] or [height, width], with values from 0 to "
            f"255, got {pixels.dtype} {list(pixels.shape)}. For others, give value_range=."
        )
    if pixels.shape[0] * pixels.shape[1] > checks.MAX_PIXELS:
        raise ArgumentError(f"{name} has over 2^28 pixels. Shrink it or cut it into tiles.")
    return np.broadcast_to(np.atleast_3d(pixels)[..., :3], (*pixels.shape[:2], 3))


def _classes_of(entry: Any) -> list[Any]:
    entry = native(entry)
    listed = entry if isinstance(entry, list | tuple) else [] if entry is None else [entry]
    return list(map(native, listed))


def _refuse_multi_hot(labels: object, item_classes: list[list[Any]]) -> None:
    """Read as lists of classes, such rows would silently become the classes 0 and 1."""
    widths = {len(entry) for entry in item_classes}
    is_table = hasattr(labels, "shape") or len(item_classes) > 1
    is_wide = len(widths) == 1 and min(widths) >= (2 if hasattr(labels, "shape") else 3)
    if is_table and is_wide and all(value in (0, 1) for entry in item_classes for value in entry):
        raise ArgumentError(
            "labels has equally long rows of 0 and 1, which look multi-hot. List each item's "
            "classes instead: [np.flatnonzero(row) for row in labels]. If the rows are such lists "
            "already, use class names."
        )


def _dense_labels(
    item_classes: list[list[Any]], classes: Iterable[str] | None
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
