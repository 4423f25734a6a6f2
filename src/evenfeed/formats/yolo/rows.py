"""The rows of YOLO's label files: a class, and then a box or a polygon in fractions of the image.

Their columns are judged from all rows together. One row cannot tell: nine numbers are a polygon,
or a box with two keypoints.
"""

import math
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, repeat
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.data.ids import MAX_CLASSES
from evenfeed.data.masks.store import MaskKind
from evenfeed.formats.gathering import PIXELS_FROM, Gatherer

Table = NDArray[np.float64]
Row: TypeAlias = "array[float]"

_OVERHANG = 0.02
_MAJORITY = 0.8
_ENOUGH_BOXES = 20
_ENOUGH_OUTLINES = 3
_SAMPLED_OUTLINES = 50
_AS_WRITTEN = (
    "If they are `class x_centre y_centre width height`, put `task: detect` in a data.yaml."
)
_SPLIT_BY_SPACES = re.compile(r"[\s;]+")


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


def add_rows(gatherer: Gatherer, texts: Iterable[tuple[int, str]], told: Columns | None) -> Columns:
    """Adds each item's rows, in the columns that are `told` or else that they seem to have."""
    rows, items, lines = list[Row](), array("q"), array("q")
    for item, text in texts:
        for number, values in _parse(gatherer, item, text):
            rows.append(array("d", values))
            items.append(item)
            lines.append(number)
    columns = told or _judge(rows, lambda n: ": ".join(gatherer.place(items[n], lines[n])))
    if columns.keypoints and not told:
        message = f"no kpt_shape is given; read the rows as {list(columns.keypoints)}."
        gatherer.log.add("missing_kpt_shape", "the dataset", message)
    rows.reverse()  # Each row's memory is then freed as it is used.
    for item, number in zip(items, lines, strict=True):
        _add_row(gatherer, item, number, rows.pop(), columns)
    return columns


def _judge(rows: Sequence[Row], where: Callable[[int], str]) -> Columns:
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


def _parse(gatherer: Gatherer, item: int, text: str) -> Iterator[tuple[int, tuple[float, ...]]]:
    seen: set[tuple[float, ...]] = set()
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            values = tuple(map(float, line.split()))
        except ValueError:
            if line.lstrip().startswith("#") or not line.strip(",; \t"):
                continue
            if values := _respelled(line):
                message = "the row has commas or semicolons; read its numbers."
                gatherer.note("row_spelling", item, number, message, values[0])
        else:
            if not values:
                continue
        if not _is_row(values):
            fault = f"{checks.show(line.strip())} is not a class number and a box or polygon"
            gatherer.drop("invalid_row", item, number, fault)
        elif values in seen:
            message = "repeats an earlier row; kept one."
            gatherer.note("duplicate_row", item, number, message, values[0])
        else:
            seen.add(values)
            yield number, values


def _respelled(line: str) -> tuple[float, ...]:
    """Commas are separators, or decimal commas beside another separator. Empty if that fails."""
    cells = _SPLIT_BY_SPACES.split(line.strip(",; \t"))
    if len(cells) >= 5 and "." not in line and not any(cell.endswith(",") for cell in cells):
        cells = [cell.replace(",", ".") for cell in cells]
    else:
        cells = " ".join(cells).replace(",", " ").split()
    try:
        return tuple(map(float, cells))
    except ValueError:
        return ()


def _is_row(values: tuple[float, ...]) -> bool:
    is_whole = len(values) >= 5 and math.isfinite(sum(values))
    return is_whole and 0 <= values[0] < MAX_CLASSES and values[0].is_integer()


def _add_row(gatherer: Gatherer, item: int, number: int, values: Row, columns: Columns) -> None:
    shape, first, are_boxes = columns
    is_box = shape or are_boxes or len(values) < 7
    used = values[first : first + 4] if is_box else values[1 : len(values) - 1 + len(values) % 2]
    if max(used) >= PIXELS_FROM:
        file, line = gatherer.place(item, number)
        raise DataError(
            f"{file}: {line} has the value {max(used):g}, so it seems to be in pixel units. YOLO "
            "takes fractions: divide by the image's width and height."
            + ("" if is_box else " If the row has keypoints, put kpt_shape in a data.yaml.")
        )
    points = None
    if shape and len(values) > 5:
        points = _keypoints(gatherer, item, number, values[5:], shape)
    elif len(used) < len(values) - 1:
        extra = "a last column" if first == 1 else "a column before its box"
        message = f"the row has {extra}, such as a confidence; left that out."
        gatherer.note("extra_columns", item, number, message, values[0])
    if is_box:
        x, y, width, height = used
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        gatherer.add(item, number, int(values[0]), box, keypoints=points)
    else:
        xs, ys, mask = used[::2], used[1::2], used.tobytes()
        box = min(xs), min(ys), max(xs), max(ys)
        gatherer.add(item, number, int(values[0]), box, mask=mask, mask_kind=MaskKind.FRACTIONS)


def _keypoints(
    gatherer: Gatherer, item: int, number: int, values: Row, shape: tuple[int, int]
) -> Row:
    """Three values for each point, or NaN for a row that does not fit `shape`."""
    count, width = shape
    xs, ys = values[::width], values[1::width]
    # A point that is not labelled may have any coordinates.
    labelled = compress(zip(xs, ys, strict=False), values[2::3] if width == 3 else repeat(1))
    if len(values) != count * width or max(map(max, labelled), default=0) >= PIXELS_FROM:
        message = "the row's keypoints do not fit kpt_shape; left them out."
        gatherer.note("extra_columns", item, number, message)
        gatherer.keypoint_fault = gatherer.keypoint_fault or (
            f"{': '.join(gatherer.place(item, number))} has {len(values)} values after its box, up "
            f"to {max(values):g}, but kpt_shape {list(shape)} needs {count * width}, in fractions "
            "of the image. Correct the row, or kpt_shape."
        )
        return array("d", [math.nan]) * (3 * count)
    if width == 3:
        return values
    points = array("d", [0]) * (3 * count)
    flags = (2 * (min(x, y) >= 0 and x + y > 0) for x, y in zip(xs, ys, strict=True))
    points[::3], points[1::3], points[2::3] = xs, ys, array("d", flags)
    return points
