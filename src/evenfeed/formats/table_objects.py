"""The objects in a table's rows, whether a row has one box, lists of boxes, or only classes."""

import itertools
import math
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.core.files import is_file_name
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place
from evenfeed.display import progress
from evenfeed.formats.conventions import are_fractions, settle_box_format, to_xyxy
from evenfeed.formats.gathering import UNKNOWN_SIZE, WHOLE_IMAGE, DeclaredClass, Gatherer
from evenfeed.formats.request import Request
from evenfeed.formats.table_columns import TableColumns, class_of
from evenfeed.images.decoding import Size
from evenfeed.images.stores import ImageStore
from evenfeed.labels import columns
from evenfeed.labels.arrow_column import listed
from evenfeed.labels.cells import MISSING, is_denial, is_set, number_of, text_of
from evenfeed.labels.chooser import Box, by_file
from evenfeed.labels.table import Table

_NO_BOX = (math.nan,) * 4
_MANY_OBJECTS = 200_000
_MAX_SWAPPED = 0.2


class TableObjects:
    """An entry for each object, and one for each row that has none.

    Attributes:
        rows: [entries], the row of each.
        labels: The class of each, as a name or a number, or None.
        boxes: [entries, 4] as written, with NaN for what is not a number.
        is_object: [entries]. It is False for a row without objects, and for an absent class.
        is_whole: [entries], whether it has both a class and a box.
    """

    def __init__(self, request: Request, table: Table) -> None:
        self._request, self.table = request, table
        self.columns = TableColumns(table, request.column)
        self._read_entries()
        self.is_object &= ~self._where(columns.CONFIDENCE, is_denial)
        self._in_pixels = self.columns.box is not None and not are_fractions(self.boxes)
        self.gatherer = Gatherer(table.file, self._place, in_pixels=self._in_pixels)
        if self.columns.box:
            turned = self._where(columns.ANGLE, lambda cell: abs(number_of(cell)) > 0)
            for entry in np.flatnonzero(turned)[:1]:
                raise DataError(
                    f"{', '.join(self._place(-1, entry))}: the box has an angle, and a table does "
                    "not say its unit or direction. Export turned boxes as DOTA, CVAT or YOLO OBB. "
                    "If the boxes are upright, rename that column."
                )

    def _read_entries(self) -> None:
        labels: list[Any] = []
        counts, numbers, empty = [], array("d"), []
        has_boxes = self.columns.box is not None
        cells = zip(self.table.values(self.columns.label), self.columns.boxes(), strict=False)
        for row, (cell, boxes) in enumerate(cells):
            own = listed(cell)
            if not has_boxes:  # Hugging Face writes -1 for the labels that a test split withholds.
                own = [label for label in own if label not in (None, "", -1, "-1")]
                boxes = [WHOLE_IMAGE] * len(own)
            if own and boxes and len(own) != len(boxes):
                raise self._mismatch(row, len(boxes), f"{len(own)} class(es)", self.columns.label)
            if not boxes and all(text_of(each).lower() in (*MISSING, "-1") for each in own):
                empty.append(len(labels))
                own = [None]
            counts.append(len(own) or len(boxes))
            labels += own or [None] * len(boxes)
            for box in boxes or [None] * len(own):
                is_whole = isinstance(box, list | tuple) and len(box) == 4
                numbers.extend(map(number_of, box) if is_whole else _NO_BOX)
        self._counts, self._firsts = counts, np.cumsum([0, *counts])[:-1]
        self.rows = np.repeat(np.arange(len(counts)), counts)
        self.labels, self.boxes = list(map(class_of, labels)), np.array(numbers).reshape(-1, 4)
        self.is_object = np.ones(len(labels), bool)
        self.is_object[empty] = False
        has_label = np.array([label is not None for label in self.labels], bool)
        self.is_whole = has_label & ~np.isnan(self.boxes).any(axis=1)
        for entry in () if has_boxes else np.flatnonzero(self.is_object & ~has_label)[:1]:
            raise DataError(
                f"{': '.join(self._place(-1, entry))}: {checks.show(labels[entry])} is not a "
                "class. Write a name or a whole number, or choose another column with column=."
            )

    def used_labels(self, items: NDArray[np.int64]) -> set[Any]:
        """Those of the objects that are kept. `items` has each row's image, or -1."""
        is_kept = self.is_object & self.is_whole & (items[self.rows] >= 0)
        return set(itertools.compress(self.labels, is_kept.tolist()))

    def _mismatch(self, row: int, count: int, others: str, column: int) -> DataError:
        return DataError(
            f"{self.table.file_of(row)}: {self.table.place(row)} has {count} box(es) and {others} "
            f"in {self.columns.chooser.names[column]!r}. Give each box one."
        )

    def _place(self, _: int, entry: int) -> Place:
        row = self.rows.item(entry)
        is_listed = self.columns.box and (self.columns.within or self._counts[row] > 1)
        number = f", object {entry - self._firsts[row] + 1}" if is_listed else ""
        return Place(self.table.file_of(row), self.table.place(row) + number)

    def _values(self, column: int) -> Iterator[Any]:
        """The value for each entry, of a column that lies beside the classes."""
        for row, values in enumerate(map(listed, self.table.values(column))):
            count = self._counts[row]
            if len(values) not in (0, count):
                raise self._mismatch(row, count, f"{len(values)} value(s)", column)
            yield from values or itertools.repeat(None, count)

    def _where(self, pattern: str, test: Callable[[str], bool]) -> NDArray[np.bool_]:
        """The entries for which a column of that name has a value that passes the test."""
        found, test = np.zeros(len(self.rows), bool), cache(test)
        for column in self.columns.beside(pattern):
            found |= np.array([test(str(value)) for value in self._values(column)], bool)
        return found

    def files(self) -> tuple[list[str], NDArray[np.int64]]:
        """The images in the order of their first rows, and each row's image, or -1 for a note's."""
        names, items = by_file(self.columns.chooser.words(self.columns.image()))
        is_image = np.array(list(map(is_file_name, names)), bool)
        is_image |= not is_image[:20].any()
        is_image[items[self.rows[self.is_whole]]] = True
        is_image &= np.array(list(map(bool, names)), bool)
        if not is_image.any():
            raise self.table.refusal("No row names an image. Give each its file's name.")
        for row in np.flatnonzero(~is_image[items]).tolist():
            fault = f"{checks.show(names[items[row]])} names no image"
            self.gatherer.drop("invalid_row", -1, self._firsts[row], fault)
        numbers = np.where(is_image, np.cumsum(is_image) - 1, -1)
        return list(itertools.compress(names, is_image)), numbers[items]

    def contents(
        self,
        items: NDArray[np.int64],
        ids: NDArray[Any],
        images: ImageStore,
        declared: Sequence[DeclaredClass],
        key_of: Mapping[Any, str | int],
    ) -> Contents:
        """`items` has each row's image, or -1. `key_of` gives each label's key in `declared`."""
        request, gatherer, owners = self._request, self.gatherer, items[self.rows]
        sizes = self._sizes(items, len(ids))
        entries = np.flatnonzero((owners >= 0) & self.is_object)
        entries = entries[np.argsort(owners[entries], kind="stable")]
        corners, crowds, hard = self.boxes, *np.zeros((2, len(owners)), bool)
        if box := self.columns.box:
            box_format = self._named_format(box) or settle_box_format(
                self.table.file, self.boxes[entries], owners[entries], sizes, images, box.formats
            )
            corners, hard = to_xyxy(self.boxes, box_format), self._where(columns.DIFFICULT, is_set)
            flags = [columns.CROWD, columns.IGNORED] if request.ignore_as_crowd else [columns.CROWD]
            crowds = self._where("|".join(flags), is_set)
        areas = self._cocos_field("area", number_of)
        outlines = self._cocos_field("segmentations?", _segmentation)
        has_box, order = ~np.isnan(self.boxes).any(axis=1), entries.tolist()
        is_long = len(order) > _MANY_OBJECTS
        for at in progress.track(order, len(order), "Reading") if is_long else order:
            item, key = owners.item(at), key_of.get(self.labels[at])
            if not has_box.item(at):
                gatherer.drop("missing_box", item, at, "no box of four numbers", key)
            elif key is None:
                gatherer.drop("unknown_class", item, at, "no class")
            else:
                if outlines[at] and not self._in_pixels:
                    message = "a segmentation beside a box in fractions; left it out."
                    gatherer.note("unread_field", item, at, message, key)
                gatherer.add(
                    item,
                    at,
                    key,
                    corners[at].tolist(),
                    mask=outlines[at] if self._in_pixels else b"",
                    area=areas[at] if self._in_pixels else math.nan,
                    is_crowd=crowds.item(at),
                    difficult=hard.item(at),
                )
        contents = gatherer.finish(ids, images, declared, request.classes, sizes=sizes)
        for column in self.columns.chooser.find(*columns.SPLIT)[:1]:
            splits = map(text_of, self.table.values(column))
            split_of = dict(zip(items.tolist(), splits, strict=True))
            return replace(contents, splits=tuple(map(split_of.__getitem__, range(len(ids)))))
        return contents

    def _cocos_field(self, pattern: str, convert: Callable[[Any], Any]) -> list[Any]:
        """A CSV file cannot hold a segmentation, whose area this would be."""
        if self.columns.box and not self.table.is_text and (found := self.columns.beside(pattern)):
            return list(map(convert, self._values(found[0])))
        return [convert(None)] * len(self.rows)

    def _named_format(self, box: Box) -> str | None:
        """The box format, if the user or the columns' names give it."""
        table, wanted, boxes = self.table, self._request.box_format, self.boxes
        if table.has_header and wanted and wanted not in box.formats:
            names = ", ".join(self.columns.chooser.names[at] for at in box.columns)
            raise ArgumentError(
                f"box_format={wanted!r} contradicts the columns {names} of {table.file}. Leave it "
                "out, or rename them."
            )
        is_guess = not (table.has_header or wanted)
        if is_guess and (boxes[:, 2:] < boxes[:, :2]).any(axis=1).mean() > _MAX_SWAPPED:
            raise DataError(
                f"{table.file} has no header, and its rows do not fit keras-retinanet's "
                "`path,x1,y1,x2,y2,class`. Add a header that names them, or pass box_format=."
            )
        return wanted or (box.formats[0] if len(box.formats) == 1 else None)

    def _sizes(self, items: NDArray[np.int64], count: int) -> list[Size]:
        """Some tables have each box's own sides under `width` and `height`, which then disagree."""
        if (written := self.columns.sizes()) is None:
            return [UNKNOWN_SIZE] * count
        rows = np.flatnonzero(items >= 0)
        is_usable = (written[rows] > 0).all(axis=1)
        rows = rows[np.argsort(~is_usable, kind="stable")]
        firsts = rows[np.unique(items[rows], return_index=True)[1]]
        sizes = [
            self.gatherer.checked_size(item, written[row, 0], written[row, 1], self._firsts[row])
            for item, row in enumerate(firsts.tolist())
        ]
        own = written[rows]
        differing = rows[((own != written[firsts[items[rows]]]) & (own > 0)).any(axis=1)]
        message = "the image has another size in an earlier row; it will be read from the image."
        for row in differing.tolist():
            self.gatherer.note("wrong_size", items[row], self._firsts[row], message)
        return [UNKNOWN_SIZE] * count if len(differing) else sizes


def _segmentation(value: Any) -> bytes:
    """COCO's polygons or runs, which are checked when the mask is read."""
    is_blank = not isinstance(value, list | dict) or not any(value)
    return b"" if is_blank else msgspec.json.encode(value)
