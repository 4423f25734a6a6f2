"""What the columns of YOLO's rows are, judged from all the rows of a dataset together.

One row cannot tell: nine numbers are a polygon, or a box with two keypoints.
"""

from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError

Table = NDArray[np.float64]

_OVERHANG = 0.02
_MAJORITY = 0.8
_ENOUGH_BOXES = 20
_ENOUGH_OUTLINES = 3
_SAMPLED_OUTLINES = 50
_AS_WRITTEN = (
    "If they are `class x_centre y_centre width height`, put `task: detect` in a data.yaml."
)


class Columns(NamedTuple):
    """By default a row is a box, or from seven numbers on a polygon.

    Attributes:
        keypoints: Each row is a box, and then up to so many points of so many values.
        first: The column in which the box or polygon starts.
        are_boxes: Every row is a box, whatever follows it.
    """

    keypoints: tuple[int, int] | None = None
    first: int = 1
    are_boxes: bool = False


def judge(rows: Sequence["array[float]"], where: Callable[[int], str]) -> Columns:
    """`where` names a row. It is an error if they fit no form, or two with different boxes."""
    lengths = set(map(len, rows))
    if not lengths or len(lengths - {5}) > 1:
        return Columns()
    length = max(lengths)
    numbers = [n for n, row in enumerate(rows) if len(row) == length]
    table = np.frombuffer(b"".join([rows[n] for n in numbers])).reshape(-1, length)[:, 1:]
    table, example = table.clip(-1e9, 1e9), where(numbers[0])
    if length == 5:
        _refuse_other_boxes(table, example)
        return Columns()
    if length == 6:
        return _with_one_more(table, example) if len(lengths) == 1 else Columns()
    return _with_many_more(table, example)


def _fit(boxes: Table) -> NDArray[np.bool_]:
    """Whether each of these centres and sizes is a box within its image."""
    reach = np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2
    return np.asarray(((reach <= 0.5 + _OVERHANG) & (boxes[:, 2:] > 0)).all(axis=1))


def _are_whole(values: Table) -> bool:
    return bool((values == np.rint(values)).all())


def _refuse_other_boxes(boxes: Table, example: str) -> None:
    if len(boxes) < _ENOUGH_BOXES or boxes.max() > 1 + _OVERHANG or _fit(boxes).mean() > 0.9:
        return
    first, second = boxes[:, :2], boxes[:, 2:]
    forms = {"x0 y0 x1 y1": first < second, "x0 y0 width height": first + second <= 1 + _OVERHANG}
    for form, fits in forms.items():
        if fits.all() and np.ptp(boxes, axis=0).all():
            raise DataError(
                f"{example}: the rows seem to be `class {form}`: as centres and sizes, "
                f"{1 - _fit(boxes).mean():.0%} of the boxes would leave their images. Convert "
                f"them. {_AS_WRITTEN}"
            )


def _with_one_more(table: Table, example: str) -> Columns:
    """A confidence or a track's id stands last, or sometimes before the box."""
    before, last = table[:, 0], table[:, 4]
    if _fit(table[:, 1:]).mean() > _MAJORITY and (
        _are_whole(before) or _fit(table[:, :4]).mean() < 0.5
    ):
        return Columns(first=2)
    is_score = last.min() >= 0 and (last.max() <= 1 or 2 * np.pi < last.max() <= 100)
    if not (is_score or _are_whole(last)):
        raise DataError(
            f"{example}: the rows end in a number from {last.min():g} to {last.max():g}, which is "
            "no confidence. If it is an angle, write each box as its four corners. " + _AS_WRITTEN
        )
    return Columns()


def _with_many_more(table: Table, example: str) -> Columns:
    boxes, rest = table[:, :4], table[:, 4:]
    if _fit(boxes).mean() < _MAJORITY:
        return Columns()
    if rest.shape[1] == 2 and _are_whole(rest[:, 1]) and rest[:, 1].max() > 1:
        return Columns(are_boxes=True)  # A tracker writes a confidence and an id.
    shapes = [(rest.shape[1] // values, values) for values in (3, 2) if not rest.shape[1] % values]
    fitting: list[str] = []
    for count, values in shapes:
        points = rest.reshape(-1, count, values)
        has_flags = values == 3 and np.isin(points[..., 2], (0, 1, 2)).all()
        places = points[..., :2] * (points[..., 2:] > 0) if has_flags else points[..., :2]
        is_enough = len(table) >= _ENOUGH_OUTLINES and _lie_in(places, boxes)
        if has_flags and (is_enough or points[..., 2].max() == 2):
            return Columns((count, values))
        if is_enough:
            fitting.insert(0, f"`kpt_shape: [{count}, {values}]`")
    if fitting and not _are_outlines(table):
        raise DataError(
            f"{example}: every long row has {table.shape[1] + 1} numbers, which fit a box with "
            f"keypoints as well as a polygon. Say which in a data.yaml: {', '.join(fitting)}, or "
            "`task: segment`."
        )
    return Columns()


def _lie_in(points: Table, boxes: Table) -> bool:
    """Points at (0, 0) or below are those that were not labelled."""
    is_labelled = (points.max(axis=2) > 0) & (points.min(axis=2) >= 0)
    is_inside = np.abs(points - boxes[:, None, :2]) <= 0.6 * boxes[:, None, 2:] + _OVERHANG / 2
    return bool(is_labelled.any() and is_inside[is_labelled].all(axis=1).mean() > _MAJORITY)


def _are_outlines(table: Table) -> bool:
    """A polygon seldom crosses itself, and its second corner lies among the others. A box's width
    and height, taken for a corner, need not."""
    some = table[:: -(-len(table) // _SAMPLED_OUTLINES), : table.shape[1] // 2 * 2]
    corners = some[:, ::2] + 1j * some[:, 1::2]
    reach = np.abs(corners - corners[:, :1])
    is_near = reach[:, 1] <= 3 * reach[:, 2:].max(axis=1)
    return bool(is_near.mean() > _MAJORITY and np.mean([*map(_is_simple, corners)]) > _MAJORITY)


def _is_simple(corners: NDArray[np.complex128]) -> bool:
    corners = corners[:: -(-len(corners) // 256)]
    edges = np.roll(corners, -1) - corners
    sides = (edges.conj()[:, None] * (corners - corners[:, None])).imag
    straddles = sides * np.roll(sides, -1, axis=1) < -1e-15
    return not (straddles & straddles.T).any()
