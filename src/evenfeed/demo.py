"""A small, long-tailed detection task that is drawn on first use: find the shapes."""

import json
import math
import os
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from evenfeed.core import checks, keys
from evenfeed.core.errors import EvenfeedError
from evenfeed.core.files import cache_folder, staged
from evenfeed.data.dataset import Dataset
from evenfeed.data.masks.coco import box_around, encode_mask
from evenfeed.formats.load import load_dataset

Outline = NDArray[np.complex128]
"""A closed curve within the unit circle, as x + iy."""
Draw = Callable[[float, float], float]
"""A uniform draw between two limits."""

# A change to the pictures needs a new version, since users' caches hold the old ones.
_FOLDER = "demo-v1"
_SIDE = 256
_SIZES = ((_SIDE, _SIDE), (_SIDE * 3 // 4, _SIDE), (_SIDE, _SIDE * 3 // 4))
# By split: images, then objects of the commonest and of the rarest class. Validation has a milder
# tail, so that a score on the rarest class means something.
_SPLITS = {"train": (600, 1200, 12), "val": (150, 200, 20)}
_SUPERSAMPLING = 3
_PALETTE = np.array(
    [
        (239, 71, 111), (255, 159, 28), (255, 214, 90), (6, 214, 160),
        (76, 201, 240), (155, 126, 255), (255, 133, 194), (245, 240, 225),
    ]
)  # fmt: skip


def _around(radii: Any) -> Outline:
    """Corners at even angles, with these distances from the centre."""
    return np.array(radii) * np.exp(1j * np.linspace(0, math.tau, len(radii), endpoint=False))


def _outlines() -> dict[str, Outline]:
    """From the commonest class to the rarest."""
    t = np.linspace(0, math.tau, 96, endpoint=False)
    arc = np.linspace(-1, 1, 32)
    heart_y = np.cos(np.outer(t, [1, 2, 3, 4])) @ [-13, 5, 2, 1]
    arm = np.array([1 - 0.32j, 1 + 0.32j, 0.32 + 0.32j])
    bite = 0.55 + 0.8 * np.exp(1j * (math.pi - 1.49 * arc))
    return {
        "circle": _around([0.85] * 48),
        "square": _around([1.0] * 4),
        "triangle": _around([1.0] * 3),
        "star": _around([1.0, 0.47] * 5),
        "cross": 0.9 * np.concatenate([arm * 1j**turn for turn in range(4)]),
        "heart": (16 * np.sin(t) ** 3 + 1j * (heart_y - 2)) / 18,
        "moon": np.concatenate([0.93 * np.exp(1j * (math.pi + 2.12 * arc)), bite]),
        "flower": _around(0.58 + 0.4 * np.abs(np.cos(3 * t))),
    }


def demo_dataset(split: str = "train") -> Dataset:
    """Eight classes of overlapping shapes, with boxes and masks; 100:1 in "train", 10:1 in "val".

    Colour says nothing about the class. The JPEGs and COCO files are drawn once, into the user's
    cache folder, or into $EVENFEED_CACHE if that is set.

    Example:
        >>> data = ef.demo_dataset("train")
        >>> len(data), data.classes[0], data.classes[-1]
        (600, 'circle', 'flower')
    """
    is_val = str(split) in ("valid", "validation")
    split = checks.choice("split", "val" if is_val else split, _SPLITS)
    folder = cache_folder() / _FOLDER / split
    annotations = folder / f"instances_{split}.json"
    if not annotations.exists():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with staged(folder) as draft:
                _generate(split, draft / annotations.name)
        except OSError as error:
            if not annotations.exists():  # If they exist, another process has finished first.
                raise EvenfeedError(
                    f"Cannot write the demo dataset to {folder}: {error.strerror}. Delete that "
                    "folder if it exists, or set EVENFEED_CACHE to a writable one."
                ) from error
    return load_dataset(annotations)


def _generate(split: str, target: Path) -> None:
    image_count, commonest, rarest = _SPLITS[split]
    outlines, key = _outlines(), keys.derive(0, list(_SPLITS).index(split))
    counts = np.rint(np.geomspace(commonest, rarest, len(outlines))).astype(int)
    labels = np.repeat(np.arange(len(outlines)), counts)[keys.permutation(key, int(counts.sum()))]
    # Two objects for each image, and the rest wherever they fall.
    homes = (keys.random_bits(keys.derive(key, 0), len(labels)) % image_count).astype(int)
    homes[: 2 * image_count] = np.arange(2 * image_count) // 2

    (target.parent / "images").mkdir(parents=True)
    scenes = [labels[homes == number].tolist() for number in range(image_count)]
    paint = partial(_paint_scene, target.parent, key, list(outlines.values()))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        images, objects = zip(*pool.map(paint, range(1, image_count + 1), scenes), strict=True)
    records = [record for scene in objects for record in scene]
    file = {
        "info": {"description": "evenfeed's demo dataset of generated shapes"},
        "images": images,
        "annotations": [record | {"id": n} for n, record in enumerate(records, start=1)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(outlines, start=1)],
    }
    target.write_text(json.dumps(file), encoding="utf-8")


def _paint_scene(
    folder: Path, key: int, outlines: list[Outline], image_id: int, labels: list[int]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Write one JPEG, and give its COCO records. A mask holds what stays visible of its shape."""
    # Python promises that random() gives the same numbers for a seed in every release.
    unit = random.Random(keys.derive(key, image_id)).random

    def draw(low: float, high: float) -> float:
        return low + (high - low) * unit()

    height, width = _SIZES[int(draw(0, len(_SIZES)))]
    image, owner = _background(height, width, draw), np.full((height, width), -1, np.int8)
    first_colour = int(draw(0, len(_PALETTE)))
    for number, (centre, radius) in enumerate(_layout(len(labels), height, width, draw)):
        outline = outlines[labels[number]] * radius * np.exp(1j * draw(-0.6, 0.6)) + centre
        colour = _PALETTE[(first_colour + 3 * number) % len(_PALETTE)]
        owner[_paint_shape(image, outline, colour, draw)] = number

    name = f"images/{image_id:04d}.jpg"
    image.save(folder / name, quality=90)
    masks = [owner == number for number in range(len(labels))]
    records = [
        {
            "image_id": image_id,
            "category_id": label + 1,
            "bbox": box_around(mask),
            "area": int(mask.sum()),
            "iscrowd": 0,
            "segmentation": json.loads(encode_mask(mask)),
        }
        for label, mask in zip(labels, masks, strict=True)
    ]
    return {"id": image_id, "file_name": name, "height": height, "width": width}, records


def _layout(count: int, height: int, width: int, draw: Draw) -> list[tuple[complex, float]]:
    """Centres and radii, largest first, that overlap but leave most of each shape in view."""
    placed: list[tuple[complex, float]] = []
    for radius in sorted((18 * 3 ** draw(0, 1) for _ in range(count)), reverse=True):
        while True:
            margin = 0.8 * radius
            centre = complex(draw(margin, width - margin), draw(margin, height - margin))
            if all(abs(centre - other) > 0.55 * (radius + size) for other, size in placed):
                break
            radius *= 0.99  # The shape shrinks until it fits in a crowded image.
        placed.append((centre, radius))
    return placed


def _background(height: int, width: int, draw: Draw) -> Image.Image:
    """Dusky clouds of colour, with a woven stripe."""
    tint = [draw(15, 60), draw(25, 70), draw(55, 105)]
    patches = [[[side + draw(-14, 26) for side in tint] for _ in range(4)] for _ in range(4)]
    clouds = Image.fromarray(np.array(patches, np.uint8))
    clouds = clouds.resize((width, height), Image.Resampling.BICUBIC)
    y, x = (np.arange(side, dtype=np.float32) for side in (height, width))
    waves = np.sin(draw(-0.5, 0.5) * y[:, None] + draw(0.2, 0.6) * x + 3 * np.sin(y / 23)[:, None])
    return ImageChops.add(clouds, Image.fromarray((7 + 7 * waves).astype(np.uint8)).convert("RGB"))


def _paint_shape(
    image: Image.Image, outline: Outline, colour: NDArray[Any], draw: Draw
) -> NDArray[np.bool_]:
    """Paint a shaded shape and its shadow, and give the pixels that it covers."""
    left, top = int(outline.real.min()) - 8, int(outline.imag.min()) - 8
    width, height = int(outline.real.max()) + 9 - left, int(outline.imag.max()) + 9 - top
    corners = (outline - complex(left, top)) * _SUPERSAMPLING
    stencil = Image.new("L", (width * _SUPERSAMPLING, height * _SUPERSAMPLING))
    ImageDraw.Draw(stencil).polygon(corners.view(np.float64).tolist(), fill=255)
    stencil = stencil.reduce(_SUPERSAMPLING)

    image.paste((8, 10, 22), (left + 2, top + 3), stencil.filter(ImageFilter.BoxBlur(2.5)))
    light = np.add.outer(np.linspace(0.56, 0.36, height), np.linspace(0.54, draw(0.4, 0.5), width))
    paint = (light[..., None] * colour).clip(0, 255).astype(np.uint8)
    image.paste(Image.fromarray(paint), (left, top), stencil)
    cover = Image.new("L", image.size)
    cover.paste(stencil, (left, top))
    return np.asarray(cover) >= 128
