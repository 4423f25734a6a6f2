"""The rows of a YOLO label file: a class, and then a box or a polygon in fractions of the image."""

import math
import re
from array import array

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.data.ids import MAX_CLASSES
from evenfeed.data.masks.store import MaskKind
from evenfeed.formats.gathering import PIXELS_FROM, Gatherer

_SPLIT_BY_SPACES = re.compile(r"[\s;]+")


def add_rows(gatherer: Gatherer, item: int, text: str, *, has_keypoints: bool) -> None:
    seen: set[tuple[float, ...]] = set()
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            values = tuple(map(float, line.split()))
        except ValueError:
            if line.lstrip().startswith("#") or not line.strip(",; \t"):
                continue
            if values := _respelled(line):
                message = "the row has commas or semicolons; read its numbers."
                gatherer.note("row_spelling", item, number, message)
        else:
            if not values:
                continue
        if not _is_row(values):
            fault = f"{checks.show(line.strip())} is not a class number and a box or polygon"
            gatherer.drop("invalid_row", item, number, fault)
        elif values in seen:
            gatherer.note("duplicate_row", item, number, "repeats an earlier row; kept one.")
        else:
            seen.add(values)
            _add_row(gatherer, item, number, values, has_keypoints)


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
    gatherer: Gatherer, item: int, number: int, values: tuple[float, ...], has_keypoints: bool
) -> None:
    is_box = has_keypoints or len(values) < 7
    used = values[1:5] if is_box else values[1 : len(values) - 1 + len(values) % 2]
    if max(used) >= PIXELS_FROM:
        file, line = gatherer.place(item, number)
        raise DataError(
            f"{file}: {line} has the value {max(used):g}, so it seems to be in pixel units. YOLO "
            "takes fractions: divide by the image's width and height."
            + ("" if is_box else " If the row has keypoints, put kpt_shape in a data.yaml.")
        )
    if len(used) < len(values) - 1:
        extra = "keypoints" if has_keypoints else "a last column, such as a confidence"
        gatherer.note("extra_columns", item, number, f"the row has {extra}; left that out.")
    if is_box:
        x, y, width, height = used
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        gatherer.add(item, number, int(values[0]), box)
    else:
        xs, ys, mask = used[::2], used[1::2], array("d", used).tobytes()
        box = min(xs), min(ys), max(xs), max(ys)
        gatherer.add(item, number, int(values[0]), box, mask=mask, mask_kind=MaskKind.FRACTIONS)
