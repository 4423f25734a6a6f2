"""Drawing objects on an image, for people to look at."""

import base64
import colorsys
import functools
import io
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from evenfeed.core.errors import printable

INK = (18, 20, 28)
_MASK_OPACITY = 115
_LONGEST_NAME = 28
# Pillow's own font has only Latin letters.
_WIDER_FONTS = ("Arial Unicode.ttf", "NotoSansCJK-Regular.ttc", "DejaVuSans.ttf", "arial.ttf")

Box = Sequence[float]
"""(x0, y0, x1, y1)."""


class Mask(NamedTuple):
    """`pixels` [rows, columns], from 0 to 1, are stretched over `box`."""

    pixels: NDArray[Any]
    box: Box
    label: int


class Scene(NamedTuple):
    """An image and what to draw on it, all in the pixels of an image of `size` (height, width)."""

    pixels: NDArray[np.uint8]
    size: tuple[int, int]
    boxes: Sequence[tuple[int, Box]] = ()
    """Each with its label."""
    masks: Sequence[Mask] = ()
    dots: Sequence[Sequence[float]] = ()
    """(x, y)."""
    title: str = ""
    outlines: Sequence[tuple[int, NDArray[Any]]] = ()
    """Each with its label, and [corners, 2] of (x, y)."""
    keypoints: NDArray[Any] | None = None
    """[objects, K, 3]. Point k has the same colour in every object."""
    label_map: NDArray[Any] | None = None
    """[height, width]. Values that are no class are left as they are."""


def draw_scene(scene: Scene, classes: Sequence[str], side: int) -> Image.Image:
    """The longer side becomes `side`. Lines and names are drawn after that, so they stay sharp."""
    scale = side / max(scene.size)
    height, width = (max(round(length * scale), 1) for length in scene.size)
    tile = Image.fromarray(scene.pixels).resize((width, height), Image.Resampling.LANCZOS)
    for mask in scene.masks:
        x0, y0, x1, y1 = (round(edge * scale) for edge in mask.box)
        if x1 > x0 and y1 > y0 and mask.pixels.size:
            opacity = Image.fromarray((mask.pixels.clip(0, 1) * _MASK_OPACITY).astype(np.uint8))
            tile.paste(colour(mask.label), (x0, y0), opacity.resize((x1 - x0, y1 - y0)))
    names = [] if scene.label_map is None else _tint(tile, scene.label_map, len(classes))
    pen = ImageDraw.Draw(tile)
    for label, outline in scene.outlines:
        pen.polygon(
            (outline * scale).ravel().tolist(), outline=colour(label), width=1 + (side > 300)
        )
        names.append((label, (outline[outline[:, 1].argmin()] * scale).tolist()))
    for x, y in scene.dots:
        pen.circle((x * scale, y * scale), 1.6, fill="white", outline=INK)
    boxes = [(label, [edge * scale for edge in box]) for label, box in scene.boxes]
    for label, (left, top, right, bottom) in boxes:
        corners = left, top, max(right - 1, left), max(bottom - 1, top)
        pen.rectangle(corners, outline=colour(label), width=1 + (side > 300))
    for points in () if scene.keypoints is None else scene.keypoints.tolist():
        for k, (x, y, visibility) in enumerate(points):
            if visibility > 0:
                pen.circle((x * scale, y * scale), 2.5, fill=colour(k), outline=INK)
    # In a crowd, names would hide the objects, so each class is then named once.
    names += boxes
    for label, box in dict(names).items() if len(names) > 10 else names:
        _tag(tile, printable(classes[label]), box[0], box[1] - 14, colour(label), _LONGEST_NAME)
    if scene.title:
        _tag(tile, printable(scene.title), 0, 0, (255, 255, 255), width // 6)
    return tile


def _tint(tile: Image.Image, label_map: NDArray[Any], count: int) -> list[tuple[int, list[float]]]:
    """Colour each class's pixels. Returns where to name the classes that cover enough."""
    resized = Image.fromarray(label_map.astype(np.int32)).resize(
        tile.size, Image.Resampling.NEAREST
    )
    labels, places = np.asarray(resized), []
    for label in np.unique(labels[(labels >= 0) & (labels < count)]).tolist():
        is_own = labels == label
        tile.paste(colour(label), mask=Image.fromarray(is_own * np.uint8(_MASK_OPACITY)))
        row = is_own.sum(axis=1).argmax()
        if len(columns := is_own[row].nonzero()[0]) > tile.width // 50:
            x, top = int(columns[len(columns) // 3]), max(int(row) - 30, 0)
            near = is_own[top : row + 30, max(x - 20, 0) : x + 40]
            # A name would hide a small region, so it then stands above it.
            summit = top + is_own[top : row + 1, x : x + 12].any(axis=1).argmax()
            y = row + 7 if near.mean() > 0.3 else summit
            places.append((label, [float(x), float(y)]))
    return places


def scatter_chart(
    counts: NDArray[Any],
    series: Mapping[str, NDArray[Any]],
    names: Sequence[object],
    title: str,
    counted: str,
) -> Image.Image:
    """A dot for each name in each series, at its count on a log scale. NaN is left out."""
    chart, (left, top, right, bottom) = Image.new("RGB", (900, 520), "white"), (60, 60, 800, 470)
    pen, grey = ImageDraw.Draw(chart), (222, 224, 230)

    def write(x: float, y: float, text: object, anchor: str, ink: Any = INK) -> None:
        pen.text((x, y), printable(text), ink, _font(str(text).isascii()), anchor)

    values = np.array(list(series.values()))
    shown, logs = np.flatnonzero(~np.isnan(values).all(axis=0)), np.log10(np.maximum(counts, 0.5))
    low, high = np.nanmin(values, initial=-0.005), np.nanmax(values, initial=0.005)
    step = min(n * 10**e for e in range(-3, 1) for n in (1, 2, 5) if n * 10**e >= (high - low) / 8)
    levels = np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step
    span = logs[shown].min() - 0.2, logs[shown].max() + 0.2
    for tick in (n * 10**e for e in range(13) for n in ((1,) if np.ptp(span) > 3 else (1, 2, 5))):
        if left < (x := float(np.interp(math.log10(tick), span, (left, right)))) < right:
            pen.line((x, top, x, bottom), grey)
            write(x, bottom + 8, f"{tick:,}", "mt")
    for level, y in zip(levels, np.linspace(bottom, top, len(levels)).tolist(), strict=True):
        pen.line((left, y, right, y), grey if level else INK)
        write(left - 8, y, f"{level:+g}" if level else 0, "rm")
    write(left, 16, title, "lm")
    write((left + right) / 2, bottom + 32, counted, "mt")
    xs, ys = np.interp(logs, span, (left, right)), np.interp(values, levels[[0, -1]], (bottom, top))
    for number, name in enumerate(series):
        fill, start = tuple(part * 3 // 4 for part in colour(number)), left + 5 + 150 * number
        for x, y in (start, 38), *zip(xs[shown], ys[number, shown], strict=True):
            if not math.isnan(y):
                pen.circle((x, y), 4, fill, "white")
        write(start + 9, 38, name, "lm")
    # The classes that moved most are named, where there is room.
    named: list[tuple[float, float, float]] = []
    for label in shown[np.argsort(-np.nanmax(abs(values[:, shown]), axis=0))][:20]:
        x, y = xs[label] + 7, ys[np.nanargmax(abs(values[:, label])), label]
        end = x + 7 * len(text := str(names[label])[:14])
        if not any(x < x1 and x0 < end and abs(y - y0) < 12 for x0, x1, y0 in named):
            write(x, y, text, "lm")
            named.append((x, end, y))
    return chart


def colour(label: int) -> tuple[int, ...]:
    """Golden-ratio steps round the hues keep neighbouring labels apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(0.5 + label * 0.618, 0.6, 1))


def data_url(picture: Image.Image, quality: int = 85) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _tag(
    tile: Image.Image, text: str, x: float, y: float, fill: tuple[int, ...], longest: int
) -> None:
    text = text if len(text) <= longest else text[: max(longest - 3, 1)] + "..."
    pen, font = ImageDraw.Draw(tile), _font(text.isascii())
    length = pen.textlength(text, font) + 4
    x, y = max(min(x, tile.width - length), 0), max(y, 0)
    pen.rectangle((x, y, x + length, y + 14), fill=fill)
    pen.text((x + 2, y), text, INK, font)


@functools.cache
def _font(is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in () if is_ascii else _WIDER_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, 11)
    return ImageFont.load_default(12)
