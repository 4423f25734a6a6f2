"""The rows of a YOLO label file: a class, and then a box or a polygon in fractions of the image."""

import math
import re
from array import array
from collections.abc import Iterator
from itertools import compress, repeat

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.data.ids import MAX_CLASSES
from evenfeed.data.masks.store import MaskKind
from evenfeed.formats.gathering import PIXELS_FROM, Gatherer
from evenfeed.formats.yolo.columns import Columns, judge

_SPLIT_BY_SPACES = re.compile(r"[\s;]+")


class Rows:
    """Those of all label files. They are kept until their columns can be judged together."""

    def __init__(self, gatherer: Gatherer) -> None:
        self._gatherer = gatherer
        self._values: list[array[float]] = []
        self._items, self._lines = array("q"), array("q")

    def read(self, item: int, text: str) -> None:
        for number, values in _parse(self._gatherer, item, text):
            self._values.append(array("d", values))
            self._items.append(item)
            self._lines.append(number)

    def add(self, columns: Columns | None) -> Columns:
        """Give them to the gatherer, in these `columns` or else in those that they seem to have."""
        gatherer, items, lines = self._gatherer, self._items, self._lines
        if columns is None:
            columns = judge(self._values, lambda n: ": ".join(gatherer.place(items[n], lines[n])))
            if columns.keypoints:
                message = f"no kpt_shape is given; read the rows as {list(columns.keypoints)}."
                gatherer.log.add("missing_kpt_shape", "the dataset", message)
        self._values.reverse()  # Each row's memory is then freed as it is used.
        for item, number in zip(items, lines, strict=True):
            _add_row(gatherer, item, number, self._values.pop(), columns)
        return columns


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


def _add_row(
    gatherer: Gatherer, item: int, number: int, values: "array[float]", columns: Columns
) -> None:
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
    gatherer: Gatherer, item: int, number: int, values: "array[float]", shape: tuple[int, int]
) -> "array[float]":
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
