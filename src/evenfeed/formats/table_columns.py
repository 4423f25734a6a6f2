"""The columns that a dataset needs from a table: its images, classes, boxes and sizes."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64
from evenfeed.labels import columns
from evenfeed.labels.arrow_column import listed
from evenfeed.labels.cells import MISSING, number_of, text_of
from evenfeed.labels.chooser import Chooser
from evenfeed.labels.table import Table
from evenfeed.labels.words import tidy_name

_GROUPED = re.compile(r"[1-9]\d?[.,]\d{3}")
_LISTED_NUMBER = re.compile(r"[^\s,;\[\]()]+")
_tidy_name = lru_cache(2**16)(tidy_name)


def class_of(cell: Any) -> str | int | None:
    if isinstance(cell, str):
        return _tidy_name(cell) or None
    return int(cell) if isinstance(cell, bool) else as_int64(cell)


class TableColumns:
    """A column that is only left over is never taken for the classes, since it may be a source.

    Attributes:
        label: The column of the classes.
        within: The path of the struct that has it, such as ("objects",).
        box: The columns of the box that lies beside it, if one does.
    """

    def __init__(self, table: Table, column: str | None) -> None:
        self._table, self.chooser = table, Chooser(table, [] if column is None else [column])
        (self.label,) = self.chooser.labels(may_guess=False)
        self.within = table.paths[self.label][:-1]
        self.box = self.chooser.box(self.within)
        if self.box is None:
            return
        if self.beside("x3") or len(self.beside("x[012]")) > 2:
            raise DataError(
                f"{table.file} has the columns {self.chooser.listed()}, which hold polygons. "
                "Tables of those are not supported: export them as COCO."
            )
        for at in self.box.columns:
            name = columns.plain(table.paths[at][-1])
            self._only(self.beside(name if len(self.box.columns) > 1 else columns.WHOLE_BOX))
        if table.is_text and len(self.box.columns) > 1:
            self._refuse_thousands(self.box.columns)

    def beside(self, pattern: str) -> list[int]:
        """The columns of that name that lie beside the classes."""
        return [at for at in self.chooser.find(pattern, within=self.within) if at != self.label]

    def _only(self, places: list[int]) -> int | None:
        if len(places) > 1:
            raise DataError(
                f"{self._table.file} has the columns {self.chooser.listed(places)}. Rename all but "
                "the right one."
            )
        return next(iter(places), None)

    def image(self) -> int:
        """The column that names the images' files."""
        if (found := self._only(self.chooser.images())) is None:
            raise DataError(
                f"{self._table.file} has the columns {self.chooser.listed()}. Name that of the "
                "images `file_name`. For labels without images, use ef.load_labels or ef.Labels."
            )
        return found

    def classes(self) -> set[str | int]:
        """Those that occur."""
        cells = itertools.chain.from_iterable(map(listed, self._table.values(self.label)))
        return {name for name in map(class_of, cells) if name is not None} - {-1, "-1"}

    def sizes(self) -> NDArray[np.float64] | None:
        """[rows, 2]: the image's height and width, with NaN for none, if the table has them."""
        sides = []
        # A size is whole, so 1,024 and 1.024 are both 1024.
        number = cache(lambda c: number_of(re.sub("[.,]", "", c) if _GROUPED.fullmatch(c) else c))
        for side in "height", "width":
            found = self.chooser.find(f"(image|img){side}", side)
            column = self._only([at for at in found if not (self.box and at in self.box.columns)])
            if column is None:
                return None
            sides.append([number(str(cell)) for cell in self._table.values(column)])
        return np.array(sides, np.float64).T

    def boxes(self) -> Iterator[Sequence[Any]]:
        """The boxes in each row. A sound one is a list or a tuple of four values."""
        if self.box is None:
            return itertools.repeat(())
        cells = [self._table.values(at) for at in self.box.columns]
        if len(cells) == 1:
            return map(_boxes_in_cell, cells[0])
        return map(_boxes_in_columns, zip(*cells, strict=True))

    def _refuse_thousands(self, places: Sequence[int]) -> None:
        """Among whole numbers below 1000, 1,024 may be 1024. Any other decimal settles that."""
        grouped, has_whole = None, False
        for words in map(self.chooser.words, places):
            for code, cell in enumerate(words.distinct):
                if _GROUPED.fullmatch(cell):
                    grouped = grouped or (self._table.place(words.first(code)), cell)
                elif cell.isdigit() and len(cell) <= 3:
                    has_whole = has_whole or cell not in ("0", "1")
                elif math.isfinite(number_of(cell)):
                    return
        if grouped and has_whole:
            raise DataError(
                f"{self._table.file}, {grouped[0]}: {grouped[1]!r} may have decimals or a "
                "thousands separator. Write the coordinates without separators, or all with "
                "decimals."
            )


def _boxes_in_cell(cell: Any) -> list[Any]:
    if isinstance(cell, str):
        cell = [] if cell.lower() in MISSING else _LISTED_NUMBER.findall(cell)
    values = listed(cell)
    return [values] if values and isinstance(values[0], str | int | float) else values


def _boxes_in_columns(cells: tuple[Any, ...]) -> list[Any]:
    if isinstance(cells[0], list):
        return list(itertools.zip_longest(*map(listed, cells)))
    is_empty = math.isnan(number_of(cells[0])) and all(
        text_of(cell).lower() in MISSING for cell in cells
    )
    return [] if is_empty else [cells]
