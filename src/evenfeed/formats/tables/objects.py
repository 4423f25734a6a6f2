"""From a table's entries to a dataset, and what four numbers mean where the table does not say."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.box_formats import BOX_FORMATS
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.core.files import is_file_name
from evenfeed.data.contents import Contents
from evenfeed.data.masks.store import MaskKind
from evenfeed.formats.gathering import (
    PIXELS_FROM,
    UNKNOWN_SIZE,
    WHOLE_IMAGE,
    Gathered,
    Gatherer,
    to_xyxy,
)
from evenfeed.formats.request import Request
from evenfeed.formats.tables.entries import Classes, Entries
from evenfeed.images.decoding import Size
from evenfeed.images.stores import ImageStore
from evenfeed.labels import columns
from evenfeed.labels.columns import Box, by_file
from evenfeed.labels.table import Table
from evenfeed.labels.words import is_set, number_of, text_of

_MAX_SWAPPED = 0.2
_CHECKED_IMAGES, _MEASURED_IMAGES = 32, 200
_OVERHANG_PIXELS, _OVERHANG_FRACTION = 2.0, 0.01
_FEW, _MANY = 0.02, 0.03


class TableObjects(Entries):
    """Without boxes, each class of an image becomes an object that covers it."""

    def __init__(self, table: Table, request: Request, *, may_guess: bool) -> None:
        super().__init__(table, request, may_guess=may_guess)
        self._request = request
        self._in_pixels = bool(self.box) and not _are_fractions(self.boxes, self.is_whole)
        self.gatherer = Gatherer(table.file, self.place, in_pixels=self._in_pixels)
        if not self.box:
            return
        is_turned = self.where(columns.ANGLE, lambda cell: abs(number_of(cell)) > 0, self.counts)
        for entry in np.flatnonzero(is_turned)[:1]:
            raise DataError(
                f"{', '.join(self.place(-1, entry))}: the box has an angle, and a table does "
                "not say its unit or direction. Export turned boxes as DOTA, CVAT or YOLO OBB. "
                "If the boxes are upright, rename that column."
            )

    def files(self) -> tuple[list[str], NDArray[np.int32]]:
        """The images in the order of their first rows, and each row's image, or -1 for a note's."""
        names, items = by_file(self.table.words(self.image()))
        is_image = np.array(list(map(is_file_name, names)), bool)
        is_image |= not is_image[:20].any()
        is_image[items.repeat(self.counts)[self.is_whole]] = True
        is_image &= np.array(list(map(bool, names)), bool)
        if not is_image.any():
            raise self.table.refusal("No row names an image. Give each its file's name.")
        for row in np.flatnonzero(~is_image[items]).tolist():
            fault = f"{checks.show(names[items[row]])} names no image"
            self.gatherer.drop("invalid_row", -1, self.firsts[row], fault)
        numbers = np.where(is_image, np.cumsum(is_image) - 1, -1).astype(np.int32)
        return list(itertools.compress(names, is_image)), numbers[items]

    def contents(
        self, items: NDArray[Any], ids: NDArray[Any], images: ImageStore, classes: Classes
    ) -> Contents:
        """`items` has each row's image, or -1. The table cannot be used afterwards."""
        gatherer, owners = self.gatherer, items.repeat(self.counts)
        sizes = self._sizes(items, len(ids))
        splits = None
        for column in self.chooser.find(*columns.SPLIT)[:1]:
            split_of = dict(zip(items.tolist(), self.table.values(column), strict=True))
            splits = tuple(text_of(split_of[item]) for item in range(len(ids)))
        is_kept = self.is_whole & (owners >= 0)
        keys = [None if label is None else classes.key_of(label) for label in self.labels]
        for entry in np.flatnonzero(self.is_object & ~self.is_whole & (owners >= 0)).tolist():
            if np.isnan(self.boxes[entry]).any():
                key = keys[self.codes[entry]]
                gatherer.drop("missing_box", owners[entry], entry, "no box of four numbers", key)
            else:
                gatherer.drop("unknown_class", owners[entry], entry, "no class")
        numbers = [gatherer.keys.setdefault(key, len(gatherer.keys)) for key in keys]
        codes = np.array(numbers, np.int32)[self.codes]

        entries = np.flatnonzero(is_kept).astype(np.int32)
        if not self.box:
            self._note_bare_images(owners, len(ids))
            if len(ids) < len(items):  # A class of a whole image counts once, in however many rows.
                pairs = owners[entries].astype(np.int64) * len(keys) + codes[entries]
                entries = entries[np.sort(np.unique(pairs, return_index=True)[1])]
        entries = entries[np.argsort(owners[entries], kind="stable")]
        flags = columns.CROWD + f"|{columns.IGNORED}" * self._request.ignore_as_crowd
        crowds, hard = np.zeros((2, len(entries)), bool)
        if self.box:
            crowds = self.where(flags, is_set, self.counts)[entries]
            hard = self.where(columns.DIFFICULT, is_set, self.counts)[entries]
        areas, masks = self._cocos_fields(entries, owners)
        self.table.release()
        owners, codes = owners[entries], codes[entries]
        if box := self.box:
            box_format = self._named_format(box)
            self.boxes = self.boxes[entries]
            box_format = box_format or _settled_format(
                self.table.file, self.boxes, owners, sizes, images, box.formats
            )
            to_xyxy(self.boxes, box_format)
        else:
            self.boxes = np.tile(WHOLE_IMAGE, (len(entries), 1))
        kinds = np.full(len(entries), MaskKind.COCO, np.uint8)
        gathered = Gathered(owners, entries, codes, crowds, hard, self.boxes, areas, masks, kinds)
        declared, forced = classes.declared, self._request.classes
        found = gatherer.finish(ids, images, declared, forced, sizes=sizes, gathered=gathered)
        del self.gatherer  # It refers back to this, whose arrays would wait for a collection.
        return replace(found, splits=splits)

    def _note_bare_images(self, owners: NDArray[Any], count: int) -> None:
        """Among multi-hot rows, one of zeros is no fault."""
        has_class = np.bincount(owners[self.is_whole & (owners >= 0)], minlength=count) > 0
        if not (self.is_multi_hot or (self.may_guess and self.counts.max() > 1)):
            for entry in np.flatnonzero((owners >= 0) & ~has_class[owners]).tolist():
                message = "the image has no class; kept it without."
                self.gatherer.note("missing_class", owners[entry], entry, message)

    def _cocos_fields(self, entries: NDArray[Any], owners: NDArray[Any]) -> tuple[Any, list[bytes]]:
        """The areas and the masks. A CSV file cannot hold a mask, whose area that would be."""
        areas, masks = np.full(len(entries), np.nan), [b""] * len(entries)
        if not self.box or self.table.is_text:
            return areas, masks
        if (written := self.values("area")) is not None and self._in_pixels:
            areas[:] = list(map(number_of, written[entries]))
        outlines = self.values("segmentations?")
        for at, outline in enumerate(() if outlines is None else outlines[entries]):
            if isinstance(outline, dict) and isinstance(outline.get("counts"), bytes):
                outline = outline | {"counts": outline["counts"].decode("latin-1")}
            if isinstance(outline, list | dict) and any(outline):
                if self._in_pixels:
                    masks[at] = msgspec.json.encode(outline)
                else:
                    message = "a segmentation beside a box in fractions; left it out."
                    self.gatherer.note("unread_field", owners[entries[at]], entries[at], message)
        return areas, masks

    def _named_format(self, box: Box) -> str | None:
        """The box format, if the user or the columns' names give it."""
        table, wanted, boxes = self.table, self._request.box_format, self.boxes
        if table.has_header and wanted and wanted not in box.formats:
            names = ", ".join(self.chooser.names[at] for at in box.columns)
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
        if (written := self.sizes()) is None:
            return [UNKNOWN_SIZE] * count
        rows = np.flatnonzero(items >= 0)
        is_usable = (written[rows] > 0).all(axis=1)
        rows = rows[np.argsort(~is_usable, kind="stable")]
        firsts = rows[np.unique(items[rows], return_index=True)[1]]
        sizes = [
            self.gatherer.checked_size(item, written[row, 0], written[row, 1], self.firsts[row])
            for item, row in enumerate(firsts.tolist())
        ]
        own = written[rows]
        differing = rows[((own != written[firsts[items[rows]]]) & (own > 0)).any(axis=1)]
        message = "the image has another size in an earlier row; it will be read from the image."
        for row in differing.tolist():
            self.gatherer.note("wrong_size", items[row], self.firsts[row], message)
        return [UNKNOWN_SIZE] * count if len(differing) else sizes


def _are_fractions(boxes: NDArray[np.float64], is_counted: Any = True) -> bool:
    """Whether nearly all of the boxes [n, 4] are too small to be in pixels."""
    small = ((boxes > -PIXELS_FROM) & (boxes < PIXELS_FROM)).all(axis=1)
    finite = np.isfinite(boxes).all(axis=1)
    return bool((small & is_counted).sum() > 0.9 * (finite & is_counted).sum())


def _settled_format(
    origin: str,
    boxes: NDArray[np.float64],
    items: NDArray[np.int64],
    sizes: Sequence[Size],
    images: ImageStore,
    options: Sequence[str],
) -> str:
    """The one of `options` in which the boxes lie inside their images, where no other comes near.

    `items` has each box's image. Some images are measured if their `sizes` are unknown.
    """
    is_finite = np.isfinite(boxes).all(axis=1)
    boxes, items = boxes[is_finite], items[is_finite]
    if not len(boxes):
        return options[0]
    known, slack = np.array(sizes, np.int64).reshape(-1, 2), _OVERHANG_PIXELS
    if _are_fractions(boxes):
        known, slack = np.ones_like(known), _OVERHANG_FRACTION
    else:  # Only TensorFlow puts y first, and it writes fractions.
        options = [each for each in options if each != "yxyx"]
    fitting = _fitting(boxes, known[items], slack, options)
    unmeasured = np.unique(items[known[items, 0] < 0])

    def after_measuring(chosen: list[int], among: Sequence[str]) -> list[str]:
        found = storage.each(lambda n: _measured(images, n), chosen, is_remote=images.is_remote)
        known[chosen] = list(found)
        rows = known[items, 0] > 0
        return _fitting(boxes[rows], known[items[rows]], slack, among) if rows.any() else fitting

    # Without a size, any box fits as xywh. Neighbours are cheap to measure, even in Parquet.
    if len(unmeasured) and not (
        len(fitting) == 1 and after_measuring(unmeasured[:_CHECKED_IMAGES].tolist(), fitting)
    ):
        spaced = unmeasured[:: -(-len(unmeasured) // _MEASURED_IMAGES)]
        fitting = after_measuring(spaced.tolist(), fitting or options)
    if len(fitting) == 1:
        return fitting[0]
    choices = " or ".join(f"{each!r} ({BOX_FORMATS[each]})" for each in fitting or options)
    raise DataError(
        f"{origin} does not say what the four numbers of a box such as {boxes[0].tolist()} mean, "
        f"and they fit their images in {'several ways' if fitting else 'no usual way'}. "
        f"Pass box_format= with {choices}."
    )


def _measured(images: ImageStore, item: int) -> Size:
    with suppress(DataError):  # A missing image matters only when it is read.
        return images.measure(item)
    return UNKNOWN_SIZE


def _fitting(
    boxes: NDArray[np.float64], sizes: NDArray[np.int64], slack: float, options: Sequence[str]
) -> list[str]:
    """The options that the boxes do not rule out. There are none if even the best is poor."""
    limits = np.where(sizes > 0, sizes, np.inf)[:, ::-1] + slack
    misfits = {}
    for option in options:
        low, high = np.hsplit(to_xyxy(boxes.copy(), option), 2)
        misfits[option] = ((high < low) | (low < -slack) | (high > limits)).any(axis=1).mean()
    best = min(misfits.values())
    return [each for each in options if best <= _FEW and misfits[each] < max(_MANY, 5 * best)]
