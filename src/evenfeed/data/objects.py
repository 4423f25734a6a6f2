"""The annotations of a dataset, one flat array per field."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.core.table import Table
from evenfeed.data.keypoints import no_keypoints
from evenfeed.data.masks.store import Masks
from evenfeed.data.problems import Place, ProblemLog, Suspect

A = TypeVar("A", bound=NDArray[Any])
MAX_FRACTION = 1.5  # A fraction of an image exceeds 1 by rounding, or where a box overhangs.


def read_only(array: A) -> A:
    array.flags.writeable = False
    return array


class ReadOnlyColumns:
    """Makes an object's arrays read-only, with those of its tables, in unpickled copies too."""

    def __post_init__(self) -> None:
        _freeze(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()


def _freeze(holder: object) -> None:
    for column in vars(holder).values():
        if isinstance(column, np.ndarray):
            read_only(column)
        elif isinstance(column, Table):
            _freeze(column)


@dataclass(eq=False)
class ObjectTable(Table):
    """The objects of a dataset, of an edited image or of a plan. Each image is a group."""

    labels: NDArray[np.int64]
    boxes: NDArray[np.float64]
    """[n, 4] of (x0, y0, x1, y1)."""
    area: NDArray[np.float64]
    is_crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]
    fractional: NDArray[np.bool_]
    """Whether box and area are shares of the image, which is measured only when they are used."""
    masks: Masks
    keypoints: NDArray[np.float64]
    """[n, K, 3] of (x, y, visibility), in the box's units. K is 0 for a dataset without any."""

    @classmethod
    def blank(cls, count: int, keypoints: int) -> Self:
        """One group of objects whose fields are all zero, and that have no masks."""
        return cls(
            offsets=np.array([0, count], np.int64),
            labels=np.zeros(count, np.int64),
            boxes=np.zeros((count, 4)),
            area=np.zeros(count),
            is_crowd=np.zeros(count, bool),
            difficult=np.zeros(count, bool),
            fractional=np.zeros(count, bool),
            masks=Masks.drawn([None] * count),
            keypoints=no_keypoints(count, keypoints),
        )

    @classmethod
    def empty(cls, groups: int) -> Self:
        return replace(cls.blank(0, 0), offsets=np.zeros(groups + 1, np.int64))

    def with_sizes(self, sizes: Callable[[], Any]) -> Self:
        """The table in pixels. `sizes` gives one (height, width), or one for each object."""
        if not self.fractional.any():
            return self
        boxes, area = map(np.array, self.in_pixels(slice(None), sizes))
        points = np.array(self.keypoints_in_pixels(slice(None), sizes))
        fractional = np.zeros_like(self.fractional)
        return replace(self, boxes=boxes, area=area, fractional=fractional, keypoints=points)

    def keypoints_in_pixels(self, rows: slice, sizes: Callable[[], Any]) -> NDArray[np.float64]:
        points, fractional = self.keypoints[rows], self.fractional[rows]
        if not (points.size and fractional.any()):
            return points
        scale = np.ones((len(points), 1, 3))
        scale[:, 0, 1::-1] = np.where(fractional[:, None], sizes(), 1)
        return read_only(points * scale)

    def in_pixels(
        self, rows: slice, sizes: Callable[[], Any]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Boxes and areas of `rows`. `sizes` is called if their (height, width) is needed."""
        boxes, area, fractional = self.boxes[rows], self.area[rows], self.fractional[rows]
        if not np.count_nonzero(fractional):
            return boxes, area
        scale = np.where(fractional[:, None], sizes(), 1)
        return read_only(boxes * scale[:, [1, 0, 1, 0]]), read_only(area * scale.prod(axis=1))


class Objects:
    """Every object of a dataset, as read-only arrays. Item i owns rows offsets[i]:offsets[i + 1].

    Attributes:
        offsets: int64 [items + 1].
        labels: int64 [n], dense class labels.
        is_crowd: bool [n].
        difficult: bool [n], Pascal VOC's flag.
    """

    def __init__(self, table: ObjectTable, item_sizes: Callable[[], NDArray[np.int64]]) -> None:
        self._table = table
        self._item_sizes = item_sizes
        self.offsets = table.offsets
        self.labels = table.labels
        self.is_crowd = table.is_crowd
        self.difficult = table.difficult

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Objects: {len(self):,} in {len(self.offsets) - 1:,} items>"

    @property
    def boxes(self) -> NDArray[np.float64]:
        """float64 [n, 4] of (x0, y0, x1, y1) in pixels."""
        return read_only(self._in_pixels.boxes)

    @property
    def area(self) -> NDArray[np.float64]:
        """float64 [n] in square pixels: the file's figure, else the box's area."""
        return read_only(self._in_pixels.area)

    @property
    def keypoints(self) -> NDArray[np.float64] | None:
        """float64 [n, K, 3] of (x, y, visibility) in pixels, or None if the dataset has none."""
        return read_only(self._in_pixels.keypoints) if self._table.keypoints.shape[1] else None

    @cached_property
    def _in_pixels(self) -> ObjectTable:
        return self._table.with_sizes(lambda: self._item_sizes()[self._table.groups()])


def repair_boxes(
    boxes: NDArray[np.float64],
    sizes: NDArray[np.int64],
    keep: NDArray[np.bool_],
    log: ProblemLog,
    where: Callable[[int], str | Place],
    *,
    in_pixels: bool = True,
    suspect: Callable[[int], Suspect] | None = None,
) -> None:
    """In place, put swapped corners in order and clear `keep` for boxes that cover nothing.

    `boxes` is [n, 4] of (x0, y0, x1, y1); `sizes` is [n, 2], each box's image, -1 if unknown.
    A box that merely overhangs its image stays as annotated: recipes clip it.
    """

    def report(rows: NDArray[np.bool_], kind: str, message: str) -> None:
        for row in np.flatnonzero(rows & keep).tolist():
            box = boxes[row].tolist()
            about = suspect(row)._replace(box=box) if suspect else None
            log.add(kind, where(row), message.format(box), about)

    def drop(rows: NDArray[np.bool_], kind: str, fault: str) -> None:
        report(rows, kind, f"the box (x0, y0, x1, y1) = {{}} {fault}; dropped the object.")
        keep[rows] = False

    x0, y0, x1, y1 = boxes.T
    is_invalid = np.logical_not((np.abs(boxes) < 2**31).all(axis=1))
    drop(is_invalid, "invalid_box", "is not a place in an image")
    drop((x0 == x1) | (y0 == y1), "empty_box", "has no area")
    swapped = (x1 < x0) | (y1 < y0)
    report(swapped, "swapped_corners", "the box {} has its corners swapped; put them in order.")
    boxes[swapped] = np.sort(boxes[swapped].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    height, width = sizes.T
    outside = (x1 <= 0) | (y1 <= 0) | ((width > 0) & ((x0 >= width) | (y0 >= height)))
    drop(outside, "box_outside_image", "lies wholly outside its image")
    are_small = in_pixels and boxes.max(initial=0, where=keep[:, None]) < MAX_FRACTION
    if are_small and (np.minimum(x1[keep] - x0[keep], y1[keep] - y0[keep]) < 1).any():
        raise DataError(
            f"The boxes of {log.file} all lie in the first pixel, so they must be fractions of the "
            "image. Multiply them by its width and height."
        )
