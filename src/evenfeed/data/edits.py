"""`Sample.replace`: a new source from changed fields, and the checks of those fields."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.keypoints import clear_hidden
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.store import Masks
from evenfeed.data.objects import ObjectTable
from evenfeed.data.source import Source
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.images.decoding import Size


def replaced(
    source: Source,
    image: Any,
    boxes: Any,
    labels: Any,
    masks: Any = None,
    keep: Any = None,
    keypoints: Any = None,
    label_map: Any = None,
) -> Source:
    """`Sample.replace` describes the arguments. None leaves a field as it is."""
    pixels = source.image().copy() if image is None else _checked_image(image, source)
    size = pixels.shape[0], pixels.shape[1]
    class_count = len(source.contents.classes)
    given = _checked_fields(boxes, labels, masks, size, class_count)
    objects, outdated = source.objects(), dict(source.outdated)
    if keypoints is not None:
        given["keypoints"] = _checked_keypoints(keypoints, objects.keypoints.shape[1])
    per_object = ["keypoints", "masks"] if objects.masks.is_present.any() else ["keypoints"]
    if size != source.size():
        has_map = source.contents.label_maps or source.own_map is not None
        moved = ["boxes", *per_object, "label_map"] if has_map else ["boxes", *per_object]
        outdated |= dict.fromkeys(moved, f"its image is now {size[1]} x {size[0]} pixels")
    is_another_count = any(len(values) != len(objects.labels) for values in given.values())
    if keep is None and given.keys() >= {"boxes", "labels"} and is_another_count:
        objects = _other_objects(objects, len(given["labels"]), source.name)
        outdated |= dict.fromkeys(per_object, "it has other objects")

    edited = source.edited(pixels, _changed(objects, given, keep, source.name))
    if size != source.size() or "masks" in given:  # The picture may have moved.
        edited.is_void = None
    if label_map is not None:
        edited.own_map = given["label_map"] = _checked_label_map(label_map, size, class_count)
    edited.given = source.given.union(given)
    renewed = {*given, "outlines"} if "masks" in given else {*given}
    edited.outdated = {field: cause for field, cause in outdated.items() if field not in renewed}
    return edited


def _checked_label_map(label_map: Any, size: Size, class_count: int) -> NDArray[np.int16]:
    """A copy."""
    classes = to_numpy(label_map)
    if classes.shape != size or classes.dtype.kind not in "biu":
        raise ArgumentError(
            f"label_map must be whole numbers of the image's shape, {list(size)}, got "
            f"{classes.dtype} {list(classes.shape)}. Resize it by nearest neighbour."
        )
    for value in classes.min(), classes.max():
        if not -1 <= value < class_count:
            raise ArgumentError(
                f"label_map holds {value}. A pixel is an index into the dataset's {class_count} "
                "classes, or -1 for void."
            )
    return classes.astype(np.int16, order="C")


def _checked_keypoints(keypoints: Any, count: int) -> NDArray[np.float64]:
    if not count:
        raise ArgumentError("replace got keypoints, but the dataset has none. Leave them out.")
    points = _array("keypoints", keypoints, (count, 3)).astype(np.float64)
    if not (np.abs(clear_hidden(points)) < 2**31).all():
        raise ArgumentError("keypoints must be finite. Give a point that is gone the visibility 0.")
    return points


def _other_objects(objects: ObjectTable, count: int, name: str) -> ObjectTable:
    if count and objects.is_crowd.any():
        raise ArgumentError(
            f"replace got {count} objects for the {len(objects.labels)} of {name}, so it cannot "
            "tell which are crowds. Pass keep=, with the indices of those that stay."
        )
    return ObjectTable.blank(count, objects.keypoints.shape[1])


def _changed(
    objects: ObjectTable, given: dict[str, NDArray[Any]], keep: Any, name: str
) -> ObjectTable:
    """A copy with the `given` fields, and only the objects to `keep`."""
    count = len(objects.labels)
    rows = np.arange(count) if keep is None else _rows(keep, count)
    if given and len(rows) == count and (rows != np.arange(count)).any():
        raise ArgumentError(
            f"replace got a keep that reorders the objects of {name}, so it cannot tell which "
            "order the other fields are in. Reorder them in a call of its own."
        )
    new: dict[str, Any] = {}
    for field, values in given.items():
        if len(values) not in (count, len(rows)):
            raise ArgumentError(
                f"replace got {len(values)} {field} for the {count} objects of {name}. To drop "
                "objects, pass keep=, which filters every field together."
            )
        new[field] = values[rows] if len(values) == count else values

    kept = objects.take(rows, np.array([0, len(rows)], np.int64))
    if "boxes" in new:
        new["area"] = (new["boxes"][:, 2:] - new["boxes"][:, :2]).prod(axis=1)
    if "masks" in new:  # An object without a mask gains none from a plane of zeros.
        drawn = zip(map(Patch.around, new["masks"]), kept.masks.is_present, strict=True)
        new["masks"] = Masks.drawn([p if p.pixels.size or had else None for p, had in drawn])
    return replace(kept, **new)


def _checked_image(image: Any, source: Source) -> NDArray[Any]:
    pixels, (bands, dtype) = to_numpy(image), source.contents.images.pixel_format()
    has_format = pixels.dtype == dtype and pixels.shape[2:] == (bands,)
    if not (has_format and 0 < pixels.size <= bands * checks.MAX_PIXELS):
        raise ArgumentError(
            f"image must be {dtype} [height, width, {bands}], of 1 to 2^28 pixels, got "
            f"{pixels.dtype} {list(pixels.shape)}. Leave normalising to the recipe."
        )
    require_finite(pixels, "image")
    return np.require(pixels, requirements=["C", "W"])


def require_finite(pixels: NDArray[Any], name: str) -> None:
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ArgumentError(f"{name} has NaN or infinity. Pass it through np.nan_to_num.")


def _checked_fields(
    boxes: Any, labels: Any, masks: Any, size: Size, class_count: int
) -> dict[str, NDArray[Any]]:
    """Copies of those that are given."""
    fields: dict[str, NDArray[Any]] = {}
    if boxes is not None:
        fields["boxes"] = corners = _array("boxes", boxes, (4,)).astype(np.float64)
        is_sound = (np.abs(corners) < 2**31).all(axis=1) & (corners[:, :2] <= corners[:, 2:]).all(1)
        for row in np.flatnonzero(~is_sound)[:1]:
            raise ArgumentError(
                f"boxes[{row}] is {corners[row].tolist()}. A box must be a finite (x0, y0, x1, y1) "
                "in pixels, with x0 <= x1 and y0 <= y1."
            )
    if labels is not None:
        values = _array("labels", labels, ())
        for row in np.flatnonzero(~np.isin(values, np.arange(class_count)))[:1]:
            raise ArgumentError(
                f"labels[{row}] is {values[row]}. A label is an index into the dataset's "
                f"{class_count} classes."
            )
        fields["labels"] = values.astype(np.int64)
    if masks is not None:
        fields["masks"] = (_array("masks", masks, size) != 0).view(np.uint8)
    return fields


def _array(name: str, value: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    wanted = f"{name} must be numbers of the shape [{', '.join(['objects', *map(str, shape)])}]"
    try:
        array = to_numpy(value)
    except ValueError as error:
        raise ArgumentError(f"{wanted}: {error}") from error
    if array.ndim and not len(array):
        return np.zeros((0, *shape))
    if array.dtype.kind not in "biuf" or not array.ndim or array.shape[1:] != shape:
        raise ArgumentError(f"{wanted}, got {array.dtype} {list(array.shape)}.")
    return array


def _rows(keep: Any, count: int) -> NDArray[np.int64]:
    """Whole floats are indices too, since augmentation libraries carry them beside the boxes."""
    array = _array("keep", keep, ())
    if array.dtype == bool and len(array) == count:
        return np.flatnonzero(array)
    if array.dtype == bool or not np.isin(array, np.arange(count)).all():
        raise ArgumentError(
            f"keep must be {count} flags, or indices below {count}, got {checks.show(keep)}."
        )
    return array.astype(np.int64)
