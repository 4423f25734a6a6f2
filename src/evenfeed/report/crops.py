"""A few small pictures of each class's objects, within a budget of bytes."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from evenfeed.core import keys
from evenfeed.core.errors import DataError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.sample import Sample, source_of
from evenfeed.display.drawing import INK, data_url
from evenfeed.report.label_maps import region_box
from evenfeed.report.survey import Track, read_each

_SIDE = 96
_CONTEXT = 1.25
_QUALITIES = (72, 45, 20)
_MOST_PER_CLASS = 6
_MOST_CROPS = 2500
_MOST_BYTES = 7_500_000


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


def example_crops(data: Dataset, track: Track, *, has_boxes: bool) -> Crops:
    picks, by_item = _picks(data), defaultdict(list)
    for pick in picks:
        by_item[pick.item].append(pick)
    # A twentieth of the bytes is left for the names.
    room = 0.95 * _MOST_BYTES / max(sum(pick.turn == 0 for pick in picks), 1)

    def cut(item: int) -> list[tuple[_Pick, str]] | DataError:
        try:
            return _cut(data[item], by_item[item], has_boxes, room)
        except DataError as error:
            return error

    results = list(track(read_each(cut, sorted(by_item), data), len(by_item), "Cutting examples"))
    crops = Crops({}, [str(result) for result in results if isinstance(result, DataError)])
    spent = 0
    for pick, url in sorted(itertools.chain(*(r for r in results if isinstance(r, list)))):
        name = contents_of(data).name(pick.item).rpartition("/")[2]
        spent += len(url) + len(name)
        if spent <= _MOST_BYTES:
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
    chosen = np.argsort(turns, kind="stable")[:_MOST_CROPS]
    chosen = chosen[turns[chosen] < _MOST_PER_CLASS]
    rows, owners = rows[chosen], items[rows[chosen]]
    columns = turns[chosen], labels[chosen], owners, rows - table.offsets[owners]
    return list(itertools.starmap(_Pick, np.transpose(columns).tolist()))


def _cut(
    sample: Sample, picks: list[_Pick], has_boxes: bool, room: float
) -> list[tuple[_Pick, str]]:
    """A crop is coarsened if it takes more than `room`, the bytes that each class can count on."""
    if source_of(sample).contents.label_maps:
        classes = sample.label_map
        boxes = np.array([region_box(classes == pick.label, _SIDE // 2) for pick in picks], float)
    else:
        boxes = sample.boxes[[pick.number for pick in picks]]
    # Large objects need only a reduced image, which decodes much sooner.
    spare = int((boxes[:, 2:] - boxes[:, :2]).max(axis=1).min() / _SIDE)
    factor = 1 << min(max(spare.bit_length() - 1, 0), 3)
    pixels, _ = source_of(sample).picture(factor)
    image, crops = Image.fromarray(pixels), []
    for pick, box in zip(picks, boxes / factor, strict=True):
        box = box.clip(0, image.size * 2)
        side = max((box[2:] - box[:2]).max() * (_CONTEXT if has_boxes else 1), 24)
        extent = np.minimum(side, image.size)
        corner = ((box[:2] + box[2:] - extent) / 2).clip(0, image.size - extent)
        window = np.hstack([corner, np.minimum(corner + extent, image.size)])
        scale = _SIDE / extent.max()
        width, height = np.rint(extent * scale).clip(min=1).astype(int).tolist()
        crop = image.resize((width, height), Image.Resampling.BICUBIC, tuple(window.tolist()))
        if source_of(sample).contents.label_maps:
            _dim_other_classes(crop, classes == pick.label, window * factor)
        elif has_boxes:
            edges = (box - np.tile(corner, 2)) * scale
            pen = ImageDraw.Draw(crop)
            pen.rectangle(np.add(edges, [-1, -1, 1, 1]).tolist(), outline=INK)
            pen.rectangle(edges.tolist(), outline="white")
        for quality in _QUALITIES:
            if len(url := data_url(crop, quality)) <= room:
                break
        crops.append((pick, url))
    return crops


def _dim_other_classes(
    crop: Image.Image, mask: NDArray[np.bool_], window: NDArray[np.float64]
) -> None:
    veil = Image.fromarray(~mask * np.uint8(170))
    x0, y0, x1, y1 = np.minimum(window, veil.size * 2).tolist()
    crop.paste(INK, mask=veil.resize(crop.size, Image.Resampling.BILINEAR, (x0, y0, x1, y1)))
