"""The objects of a sample that has been changed, and the checks of what it is changed to."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.masks.patches import Patch
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.images.decoding import Size

MaskSource = bytes | Patch | None
"""A mask as `data.masks` keeps it, a drawn mask, or None for an object without one."""


class Annotations(NamedTuple):
    """One image's objects, as `Sample` describes them."""

    boxes: NDArray[np.float64]
    labels: NDArray[np.int64]
    is_crowd: NDArray[np.bool_]
    area: NDArray[np.float64]
    masks: Sequence[MaskSource]
    stale_boxes: str = ""
    stale_masks: str = ""
    """Why the boxes or the masks no longer fit the image. That matters only if they are used."""

    @property
    def has_masks(self) -> bool:
        return bool(self.stale_masks) or any(mask is not None for mask in self.masks)

    def resized(self, size: Size | None) -> "Annotations":
        """On an image that has this new size, if any."""
        if size is None:
            return self
        cause = f"its image is now {size[1]} x {size[0]} pixels"
        return self._replace(stale_boxes=cause, stale_masks=cause if self.has_masks else "")

    def changed(self, given: dict[str, NDArray[Any]], keep: Any, name: str) -> "Annotations":
        """A copy with the `given` fields, and only the objects to `keep`."""
        count, lengths = len(self.labels), {len(values) for values in given.values()}
        if keep is None and given.keys() >= {"boxes", "labels"} and lengths - {count}:
            return self._others(len(given["labels"]), name).changed(given, slice(None), name)
        rows = np.arange(count) if keep is None or isinstance(keep, slice) else _rows(keep, count)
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

        kept = self._replace(
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            is_crowd=self.is_crowd[rows],
            area=self.area[rows],
            masks=[self.masks[row] for row in rows.tolist()],
        )
        if "boxes" in new:
            sides = new["boxes"][:, 2:] - new["boxes"][:, :2]
            new |= {"area": sides.prod(axis=1), "stale_boxes": ""}
        if "masks" in new:  # an object without a mask gains none from a plane of zeros
            drawn = zip(map(Patch.around, new["masks"]), kept.masks, strict=True)
            masks = [
                patch if patch.pixels.size or old is not None else None for patch, old in drawn
            ]
            new |= {"masks": masks, "stale_masks": ""}
        return kept._replace(**new)

    def _others(self, count: int, name: str) -> "Annotations":
        """Blank objects that take the place of these."""
        if count and self.is_crowd.any():
            raise ArgumentError(
                f"replace got {count} objects for the {len(self.labels)} of {name}, so it cannot "
                "tell which are crowds. Pass keep=, with the indices of those that stay."
            )
        numbers, cause = np.zeros(count), "it has other objects" if self.has_masks else ""
        flags, boxes = numbers.astype(bool), np.zeros((count, 4))
        return Annotations(
            boxes, numbers.astype(np.int64), flags, numbers, [None] * count, "", cause
        )


def checked_image(image: Any) -> NDArray[np.uint8]:
    pixels = to_numpy(image)
    if (
        pixels.dtype != np.uint8
        or pixels.shape[2:] != (3,)
        or not 0 < pixels.size <= 3 * checks.MAX_PIXELS
    ):
        raise ArgumentError(
            f"image must be uint8 [height, width, 3], of 1 to 2^28 pixels, got {pixels.dtype} "
            f"{list(pixels.shape)}. Leave normalising to the recipe."
        )
    return np.require(pixels, requirements=["C", "W"])


def checked_fields(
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
