"""A contact sheet of RetinaNet batches, drawn from the batch alone: what the model would learn."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from evenfeed.targets.decoding import decode_boxes
from evenfeed.transforms.resize import MEAN, STD

_COLUMNS = 4
_GAP = 8
_PAPER = (18, 20, 28)


def draw_batch(batch: Mapping[str, Any], classes: Sequence[str], caption: str) -> Image.Image:
    """Each image with the boxes that its targets decode to, and a dot at each positive anchor.

    The batch is in NumPy, from a recipe with `flat=True`, float32, and dense class ids.
    """
    count, height, width, _ = batch["image"].shape
    rows, caption_height = math.ceil(count / _COLUMNS), 24
    size = _COLUMNS * (width + _GAP) + _GAP, rows * (height + _GAP) + _GAP + caption_height
    sheet = Image.new("RGB", size, _PAPER)
    for row in range(count):
        corner = (_GAP + row % _COLUMNS * (width + _GAP), _GAP + row // _COLUMNS * (height + _GAP))
        sheet.paste(_draw_row(batch, row, classes), corner)
    where = (_GAP, size[1] - caption_height)
    ImageDraw.Draw(sheet).text(where, caption, (220, 222, 230), ImageFont.load_default(14))
    return sheet


def _draw_row(batch: Mapping[str, Any], row: int, classes: Sequence[str]) -> Image.Image:
    pixels = np.rint((batch["image"][row] * STD + MEAN) * 255).clip(0, 255).astype(np.uint8)
    tile = Image.fromarray(pixels)
    pen, font = ImageDraw.Draw(tile), ImageFont.load_default(11)

    positive = batch["cls_targets"][row] >= 0
    labels, anchors = batch["cls_targets"][row][positive], batch["anchor_boxes"][positive]
    boxes = decode_boxes(batch["box_targets"][row][positive], anchors)
    for y, x in ((anchors[:, :2] + anchors[:, 2:]) / 2).tolist():
        pen.circle((x, y), 1.6, fill="white", outline=_PAPER)
    objects = _distinct(labels, boxes)
    for label, (y0, x0, y1, x1) in objects:
        pen.rectangle((x0, y0, max(x1 - 1, x0), max(y1 - 1, y0)), outline=_colour(label))
    for label, (y0, x0, _, _) in objects:
        length = pen.textlength(classes[label], font) + 4
        x, y = min(x0, tile.width - length), max(y0 - 13, 0)
        pen.rectangle((x, y, x + length, y + 13), fill=_colour(label))
        pen.text((x + 2, y), classes[label], _PAPER, font)
    return tile


def _distinct(labels: NDArray[Any], boxes: NDArray[Any]) -> list[tuple[int, list[float]]]:
    """One entry per object, although each of its anchors decodes to its box."""
    objects: list[tuple[int, list[float]]] = []
    for label, box in zip(labels.tolist(), boxes.tolist(), strict=True):
        if not any(label == seen and math.dist(box, where) < 0.1 for seen, where in objects):
            objects.append((label, box))
    return objects


def _colour(label: int) -> tuple[int, ...]:
    """Golden-ratio steps round the hues keep neighbouring labels apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(0.5 + label * 0.618, 0.5, 1))
