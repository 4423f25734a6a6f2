"""Writes the files that both versions read, without evenfeed."""

import json

import numpy as np
from PIL import ExifTags, Image
from pycocotools import mask as codec

from tests import exports
from tests.builders import annotation, encoded

CLASSES = {1: "person", 3: "car", 13: "stop sign", 90: "toothbrush"}
CHANCES = [0.6, 0.25, 0.1, 0.05]


def write_inputs(root):
    rng = np.random.default_rng(0)
    for write in _coco, _photos, _yolo, _voc, _tfrecord, _class_folders:
        exports.write(root / write.__name__[1:], write(rng))
    broken = _coco(rng) | {"2.jpg": b"no image", "5.jpg": encoded(picture(rng, 9, 9))}
    broken["7.jpg"] = broken["7.jpg"][:700]
    del broken["8.jpg"]
    exports.write(root / "broken_coco", broken)
    exports.write(root / "broken_yolo", _yolo(rng) | {"images/1.jpg": b"", "images/4.png": b"?"})


def picture(rng, height, width):
    """Smooth colours under noise, so that both a shift and a filter change the pixels."""
    coarse = Image.fromarray(rng.integers(0, 200, (5, 5, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return smooth + rng.integers(0, 56, (height, width, 3), np.uint8)


def _size(rng):
    return rng.integers(30, 150, 2).tolist()


def _outline(rng):
    """[corners, 2] of (x, y) in fractions. It may overhang the image."""
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 10)))
    radii = rng.uniform(0.05, 0.35, (len(angles), 1))
    return rng.uniform(0.15, 0.85, 2) + radii * np.stack([np.cos(angles), np.sin(angles)], 1)


def _box(outline):
    return [*outline.min(axis=0).tolist(), *outline.max(axis=0).tolist()]


def _turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def _runs(outline, height, width):
    return codec.merge(codec.frPyObjects([outline.ravel().tolist()], height, width))


def _segmentation(kind, outline, height, width):
    polygon, runs = outline.ravel().tolist(), _runs(outline, height, width)
    changes = np.flatnonzero(np.diff(codec.decode(runs).T.ravel(), prepend=0, append=2))
    return [
        [polygon],
        [polygon, (outline / 2).ravel().tolist()],
        {"size": [height, width], "counts": runs["counts"].decode()},
        {"size": [height, width], "counts": np.diff(changes, prepend=0).tolist()},
        [],
        [[*polygon, -4000.5, 9000.25]],
        polygon,
    ][kind % 7]


def _coco_file(rng, sizes, counts):
    images, records = [], []
    for item, ((height, width), count) in enumerate(zip(sizes, counts, strict=True)):
        images.append({"id": 10 + item, "file_name": f"{item}.jpg"})
        images[-1] |= {"height": height, "width": width}
        for _ in range(count):
            outline, number = (_outline(rng) * (width, height)).round(2), len(records)
            x0, y0, x1, y1 = _box(outline)
            box = [x0, y0, 0.004 if number % 23 == 22 else x1 - x0, y1 - y0]
            class_id = int(rng.choice(list(CLASSES), p=CHANCES))
            fields = {"iscrowd": int(number % 9 == 3), "area": box[2] * box[3] / 2}
            fields["segmentation"] = _segmentation(number, outline, height, width)
            records.append(annotation(number, 10 + item, class_id, box, **fields))
    categories = [{"id": number, "name": name} for number, name in CLASSES.items()]
    return json.dumps({"images": images, "annotations": records, "categories": categories})


def _coco(rng):
    """Every kind of COCO mask, crowds, slivers, a background image and a crowded one."""
    sizes = [_size(rng) for _ in range(12)] + [[1, 90]]
    files = {f"{item}.jpg": encoded(picture(rng, *size)) for item, size in enumerate(sizes)}
    counts = [3, 5, 1, 0, 2, 4, 21, 2, 3, 1, 6, 2, 1]
    return files | {"annotations.json": _coco_file(rng, sizes, counts)}


def _photos(rng):
    """Large enough to be reduced by the decoder, and by more than the decoder can."""
    tall, wide, huge = picture(rng, 901, 603), picture(rng, 515, 1301), picture(rng, 1603, 2401)
    contents = [
        encoded(tall),
        encoded(wide, progressive=True),
        encoded(huge, quality=30),
        encoded(wide, "PNG", compress_level=1),
        encoded(Image.fromarray(tall).convert("CMYK")),
        encoded(Image.fromarray(tall).convert("L")),
        encoded(np.rot90(tall), exif=_turned(6)),
        encoded(wide, exif=_turned(3), subsampling=0),
    ]
    sizes = [each.shape[:2] for each in (tall, wide, huge, wide, tall, tall, tall, wide)]
    files = {f"{item}.jpg": content for item, content in enumerate(contents)}
    return files | {"annotations.json": _coco_file(rng, sizes, [3] * len(sizes))}


def _yolo(rng):
    """No sizes, polygons in fractions, and every EXIF orientation."""
    files = {"classes.txt": "\n".join(CLASSES.values())}
    kinds = [("jpg", "JPEG")] * 4 + [("png", "PNG"), ("webp", "WEBP"), ("tif", "TIFF")]
    for item in range(14):
        (suffix, format), size = kinds[item % 7], np.multiply(_size(rng), 1 + 5 * (item == 9))
        content = encoded(picture(rng, *size), format, exif=_turned(item % 8 + 1))
        rows = []
        for number in range(item % 5):
            outline = _outline(rng).clip(0, 1)
            x0, y0, x1, y1 = _box(outline)
            box = (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0
            values = [rng.choice(4, p=CHANCES), *(box if number == 2 else outline.ravel())]
            rows.append(" ".join(f"{value:.6g}" for value in values))
        files |= {f"images/{item}.{suffix}": content, f"labels/{item}.txt": "\n".join(rows)}
    return files


def _voc(rng):
    """Text ids, and one file without a size."""
    files = {}
    for item in range(7):
        size, objects = _size(rng), []
        for name in rng.choice(list(CLASSES.values()), 1 + item % 3, p=CHANCES):
            outline = (_outline(rng) * size[::-1]).round(1)
            points = (f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(outline, 1))
            more = f"<difficult>{item % 2}</difficult><polygon>{''.join(points)}</polygon>"
            objects.append(exports.voc_object(name, _box(outline), more))
        text = exports.voc_file(*objects, name=f"a{item}.jpg", size=(0, 0) if item == 2 else size)
        image = encoded(picture(rng, *size))
        files |= {f"Annotations/a{item}.xml": text, f"JPEGImages/a{item}.jpg": image}
    return files


def _tfrecord(rng):
    """Masks that are PNGs beside their image."""
    records = []
    for item in range(7):
        size, outlines = _size(rng), [_outline(rng).clip(0, 1) for _ in range(1 + item % 3)]
        masks = [codec.decode(_runs(outline * size[::-1], *size)) for outline in outlines]
        fields = {"encoded": [encoded(picture(rng, *size))], "source_id": [str(item)]}
        fields["object__mask"] = [encoded(mask, "PNG") for mask in masks]
        labels = rng.choice(list(CLASSES), len(masks), p=CHANCES).tolist()
        records.append(exports.example(list(map(_box, outlines)), labels, **fields))
    names = "\n".join(f"item {{ id: {n} name: '{name}' }}" for n, name in CLASSES.items())
    return {"map.pbtxt": names, "all.tfrecord": exports.shard(*records)}


def _class_folders(rng):
    return {
        f"{name}/{item}.jpg": encoded(picture(rng, *np.multiply(_size(rng), 1 + 3 * item)))
        for name in ("cat", "dog")
        for item in range(4)
    }
