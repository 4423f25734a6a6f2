"""A few small pictures of each class's objects, within a budget of bytes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from evenfeed.core import keys
from evenfeed.core.errors import DataError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.source import Source
from evenfeed.display.drawing import INK, data_url
from evenfeed.images.bands import displayable
from evenfeed.report.label_maps import region_box
from evenfeed.report.survey import read_each

_MIN_SIDE, _MAX_SIDE = 96, 384
_ALL_PIXELS = 12_000_000
_MAX_ZOOM = 4
_MIN_VIEW = 32
_REGION_CELL = 48
_MARK = (255, 214, 10)
_CONTEXT = 1.25
_QUALITIES = (72, 45, 20)
_MAX_PER_CLASS = 6
_MAX_CROPS = 2500
_MAX_BYTES = 7_500_000


class Crops(NamedTuple):
    by_label: dict[int, list[tuple[str, str]]]
    """Each crop's data URL, and the name of its image."""
    faults: list[str]
    """Why each image that was tried in vain could not be read."""


class _Pick(NamedTuple):
    turn: int
    """Every class gets its first crop before any gets its second."""
    label: int
    item: int
    number: int


def example_crops(data: Dataset, *, has_boxes: bool) -> Crops:
    picks, by_item = _picks(data), defaultdict(list)
    for pick in picks:
        by_item[pick.item].append(pick)
    # The fewer crops there are, the sharper each can be when it is opened.
    side = min(max(math.isqrt(_ALL_PIXELS // max(len(picks), 1)), _MIN_SIDE), _MAX_SIDE)
    # A twentieth of the bytes is left for the names.
    room = 0.95 * _MAX_BYTES / max(sum(pick.turn == 0 for pick in picks), 1)

    def cut(item: int) -> list[tuple[_Pick, str]] | DataError:
        try:
            return _cut(Source(contents_of(data), item), by_item[item], side, has_boxes, room)
        except DataError as error:
            return error

    results = list(read_each(cut, sorted(by_item), data, "Cutting examples"))
    crops = Crops({}, [str(result) for result in results if isinstance(result, DataError)])
    spent = 0
    for pick, url in sorted(itertools.chain(*(r for r in results if isinstance(r, list)))):
        name = contents_of(data).name(pick.item)
        spent += len(url) + len(name)
        if spent <= _MAX_BYTES:
            crops.by_label.setdefault(pick.label, []).append((url, name))
    return crops


def _picks(data: Dataset) -> list[_Pick]:
    """Picks objects at random, so that they are typical. A class's are from different images."""
    objects, maps = contents_of(data).objects, contents_of(data).label_maps
    table = maps.counts if maps else objects
    items, rows = table.groups(), keys.permutation(0, len(table.labels))
    rows = rows if maps else rows[~objects.is_crowd[rows]]
    firsts = np.unique(table.labels[rows] * len(data) + items[rows], return_index=True)[1]
    rows = rows[np.sort(firsts)]
    rows = rows[np.argsort(table.labels[rows], kind="stable")]
    labels = table.labels[rows]
    turns = np.arange(len(rows)) - np.searchsorted(labels, labels)
    chosen = np.argsort(turns, kind="stable")[:_MAX_CROPS]
    chosen = chosen[turns[chosen] < _MAX_PER_CLASS]
    rows, owners = rows[chosen], items[rows[chosen]]
    columns = turns[chosen], labels[chosen], owners, rows - table.offsets[owners]
    return list(itertools.starmap(_Pick, np.transpose(columns).tolist()))


def _cut(
    source: Source, picks: list[_Pick], side: int, has_boxes: bool, room: float
) -> list[tuple[_Pick, str]]:
    """A crop is coarsened if it takes more than `room`, the bytes that each class can count on."""
    if source.contents.label_maps:
        classes = source.label_map()
        masks = [classes == pick.label for pick in picks]
        boxes = np.array([region_box(mask, _REGION_CELL) for mask in masks], float)
        images = crop_around(source, boxes, side, min_view=2 * _MIN_VIEW, masks=masks)
    else:
        boxes = source.boxes()[[pick.number for pick in picks]]
        images = crop_around(source, boxes, side, min_view=_MIN_VIEW, is_framed=has_boxes)
    crops = []
    for pick, image in zip(picks, images, strict=True):
        for quality in _QUALITIES:
            if len(url := data_url(image, quality)) <= room:
                break
        crops.append((pick, url))
    return crops


def reduction(length: float, side: int) -> int:
    """The factor by which the decoder may reduce an image, if `length` is shown as `side`."""
    return 1 << min(max(int(length / side).bit_length() - 1, 0), 3)


def crop_around(
    source: Source,
    boxes: NDArray[np.float64],
    side: int,
    *,
    min_view: float,
    is_framed: bool = True,
    masks: Sequence[NDArray[np.bool_]] = (),
) -> list[Image.Image]:
    """A picture of up to `side` for each box, which shows `min_view` pixels of the image or more.

    With `masks`, each one is tinted and outlined in place of its box.
    """
    factor = reduction(max((boxes[:, 2:] - boxes[:, :2]).max(axis=1).min(), min_view), side)
    image, crops = Image.fromarray(displayable(source.picture(factor)[0])), []
    for number, box in enumerate((boxes / factor).clip(0, image.size * 2)):
        view = max((box[2:] - box[:2]).max() * (_CONTEXT if is_framed else 1), min_view / factor)
        extent = np.minimum(view, image.size)
        corner = ((box[:2] + box[2:] - extent) / 2).clip(0, image.size - extent)
        window = np.hstack([corner, np.minimum(corner + extent, image.size)])
        scale = min(side / extent.max(), max(_MAX_ZOOM, _MIN_SIDE / extent.max()))
        width, height = np.rint(extent * scale).clip(min=1).astype(int).tolist()
        crop = image.resize((width, height), Image.Resampling.BICUBIC, tuple(window.tolist()))
        if masks:
            _mark_region(crop, masks[number], window * factor)
        elif is_framed:
            _frame(crop, (box - np.tile(corner, 2)) * scale)
        crops.append(crop)
    return crops


def _frame(crop: Image.Image, box: NDArray[np.float64]) -> None:
    """The line lies outside the box, so it hides nothing of the object."""
    pen, line = ImageDraw.Draw(crop), _line_width(crop)
    for colour, width in (INK, line + 1), ("white", line):
        pen.rectangle((box + np.multiply(width, [-1, -1, 1, 1])).tolist(), None, colour, width)


def _mark_region(crop: Image.Image, mask: NDArray[np.bool_], window: NDArray[np.float64]) -> None:
    whole = Image.fromarray(mask * np.uint8(255))
    x0, y0, x1, y1 = np.minimum(window, whole.size * 2).tolist()
    region = whole.resize(crop.size, Image.Resampling.BILINEAR, (x0, y0, x1, y1))
    region = region.point(lambda level: 255 * (level > 100))
    grown = region.filter(ImageFilter.MaxFilter(2 * _line_width(crop) + 1))
    crop.paste(_MARK, mask=region.point(lambda level: level // 5))
    crop.paste(_MARK, mask=ImageChops.subtract(grown, region))


def _line_width(crop: Image.Image) -> int:
    """It is thick enough to show in a thumbnail."""
    return math.ceil(max(crop.size) / 150)
