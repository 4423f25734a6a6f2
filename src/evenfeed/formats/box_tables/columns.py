"""Which column of a box table holds what. Only their names decide."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.labels import columns
from evenfeed.labels.columns import find_box, is_named, plain, preferred
from evenfeed.labels.files.csv_files import is_retinanet_row as is_retinanet_row

MOST_TITLE_ROWS = 10


class Columns(NamedTuple):
    """Places in a row. `box` has four, or one for a cell that lists all four numbers."""

    image: int
    label: int
    box: tuple[int, ...]
    box_formats: tuple[str, ...]
    """What the box's names allow."""
    size: tuple[int, ...]
    """The image's height and width, if the table has them."""


def is_heading(cell: str) -> bool:
    return is_named(cell, *columns.IMAGE, columns.LABEL, columns.GEOMETRY)


def has_box_names(row: Sequence[str]) -> bool:
    return find_box(row) is not None


def find_columns(file: str, header: Sequence[str], label_column: str | None) -> Columns:
    names = list(map(plain, header))
    listed = ", ".join(checks.show(name.strip()) for name in header[:40] if name.strip())
    if (found := find_box(header)) is None:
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
        places = preferred(["" if at in box else name for at, name in enumerate(names)], patterns)
        if len(places) > 1:
            rivals = " and ".join(checks.show(header[at]) for at in places)
            raise DataError(f"{file} has the columns {rivals}. Rename all but the right one.")
        return next(iter(places), None)

    for at in box:
        if names.count(names[at]) > 1:
            raise DataError(f"{file} has several columns {header[at]!r}. Rename all but one.")
    image = only(*columns.IMAGE)
    label = (
        only(*columns.BOX_LABEL) if label_column is None else only(re.escape(plain(label_column)))
    )
    if image is None:
        raise DataError(f"{file} has the columns {listed}. Name that of the images `filename`.")
    if label is None:
        raise DataError(
            f"{file}: which column holds the classes? Pass column= with one of {listed}."
        )
    size = [only(f"(image|img){side}", side) for side in ("height", "width")]
    sides = () if None in size else tuple(at for at in size if at is not None)
    return Columns(image, label, box, box_formats, sides)
