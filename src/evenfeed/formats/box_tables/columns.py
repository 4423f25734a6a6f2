"""Which column of a box table holds what. Only their names decide."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.core.files import is_file_name
from evenfeed.labels.columns import plain

# All of these match names as `plain` leaves them. Of several columns, the earliest pattern's wins.
_IMAGE = (
    r"(file|image|img)(name|path|file|filename)|path|fname",
    r"file|image|img",
    r"(image|img)id",
)
_LABEL = (r"(label|class|category)name", r"(label|class|category)s?", r"(label|class|category)id")
_BOX = r"(?:b?box)?"
_LEFT, _TOP = f"{_BOX}(xmin|minx|xtl|left)", f"{_BOX}(ymin|miny|ytl|top)"
_SIDES = f"{_BOX}(w|width)", f"{_BOX}(h|height)"
_BOXES: list[tuple[Sequence[str], tuple[str, ...]]] = [
    ((_LEFT, _TOP, f"{_BOX}(xmax|maxx|xbr|right)", f"{_BOX}(ymax|maxy|ybr|bottom)"), ("xyxy",)),
    ([f"{_BOX}{name}" for name in ("x0", "y0", "x1", "y1")], ("xyxy",)),
    ([f"{_BOX}{name}" for name in ("x1", "y1", "x2", "y2")], ("xyxy",)),
    ((_LEFT, _TOP, *_SIDES), ("xywh",)),
    ([*(f"{_BOX}({a}c|c{a}|{a}cent(er|re)|cent(er|re){a})" for a in "xy"), *_SIDES], ("cxcywh",)),
    ((f"{_BOX}x", f"{_BOX}y", *_SIDES), ("xywh", "cxcywh")),
    (("b?box",), ("xywh", "xyxy", "cxcywh", "yxyx")),
]
_UNREAD = re.compile(r"score|confidence|conf|angle|rotation|ignore|split|subset|set|fold")
_NUMBER = re.compile(r"[-+\u2212]?[\d.,]+([eE][-+]?\d+)?")
MOST_TITLE_ROWS = 10
RETINANET_HEADER = ("path", "x1", "y1", "x2", "y2", "class")


class Columns(NamedTuple):
    """Places in a row. `box` has four, or one for a cell that lists all four numbers."""

    image: int
    label: int
    box: tuple[int, ...]
    box_formats: tuple[str, ...]
    """What the box's names allow."""
    size: tuple[int, ...]
    """The image's height and width, if the table has them."""
    crowd: int | None
    difficult: int | None
    unread: tuple[int, ...]


def is_heading(cell: str) -> bool:
    patterns = (*_IMAGE, *_LABEL, *(pattern for box, _ in _BOXES for pattern in box))
    return any(re.fullmatch(pattern, plain(cell)) for pattern in patterns)


def has_box_names(row: Sequence[str]) -> bool:
    return _box(list(map(plain, row))) is not None


def is_retinanet_row(row: Sequence[str]) -> bool:
    """keras-retinanet's tables have no header. A row without a box is a background image."""
    cells = [cell.strip() for cell in row]
    if len(cells) < 6 or any(cells[6:]) or not is_file_name(cells[0]):
        return False
    return not any(cells[1:]) or all(map(_NUMBER.fullmatch, cells[1:5]))


def find_columns(file: str, header: Sequence[str], label_column: str | None) -> Columns:
    names = list(map(plain, header))
    listed = ", ".join(checks.show(name.strip()) for name in header[:40] if name.strip())
    if (found := _box(names)) is None:
        raise DataError(
            f"{file} has no columns for boxes; its first row is {listed}. Name them xmin, ymin, "
            "xmax and ymax in a header. For a CSV table of labels alone, use ef.load_labels."
        )
    box, box_formats = found
    if "x3" in names or {"x0", "x1", "x2"} <= {*names}:
        raise DataError(
            f"{file} has the columns {listed}, which hold polygons. Tables of those are not "
            "supported: export them as COCO."
        )

    def only(*patterns: str) -> int | None:
        for pattern in patterns:
            places = [at for at in _matching(names, pattern) if at not in box]
            if len(places) > 1:
                rivals = " and ".join(checks.show(header[at]) for at in places)
                raise DataError(f"{file} has the columns {rivals}. Rename all but the right one.")
            if places:
                return places[0]
        return None

    for at in box:
        if names.count(names[at]) > 1:
            raise DataError(f"{file} has several columns {header[at]!r}. Rename all but one.")
    image = only(*_IMAGE)
    label = only(*_LABEL) if label_column is None else only(re.escape(plain(label_column)))
    if image is None:
        raise DataError(f"{file} has the columns {listed}. Name that of the images `filename`.")
    if label is None:
        raise DataError(
            f"{file}: which column holds the classes? Pass column= with one of {listed}."
        )
    size = [only(f"(image|img){side}", side) for side in ("height", "width")]
    return Columns(
        image,
        label,
        box,
        box_formats,
        () if None in size else tuple(at for at in size if at is not None),
        only("iscrowd", "isgroupof"),
        only("(is)?difficult"),
        tuple(at for at, name in enumerate(names) if _UNREAD.fullmatch(name) and at != label),
    )


def _matching(names: Sequence[str], pattern: str) -> list[int]:
    return [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]


def _box(names: Sequence[str]) -> tuple[tuple[int, ...], tuple[str, ...]] | None:
    """Beside `w` or `bbox_width`, a plain `width` is the image's."""
    for patterns, box_formats in _BOXES:
        found = [_matching(names, pattern) for pattern in patterns]
        if all(found):
            best = (min(each, key=lambda at: names[at] in ("width", "height")) for each in found)
            return tuple(best), box_formats
    return None
