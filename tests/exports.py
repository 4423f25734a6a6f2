"""Writes datasets as other tools do, without evenfeed's readers."""

import json
import struct

import google_crc32c
import numpy as np

from tests.builders import annotation, encoded, noise


def write(root, files):
    """`files` maps relative paths to text or bytes; None stands for a 60 x 40 image."""
    for name, content in files.items():
        content = encoded(noise(40, 60)) if content is None else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def voc_object(name="cat", box=(4, 6, 14, 18), more=""):
    corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    sides = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners)
    return f"<object><name>{name}</name>{more}<bndbox>{sides}</bndbox></object>"


def voc_file(*objects, name="a.jpg", size=(40, 60)):
    sides = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>"
    return f"<annotation><filename>{name}</filename>{sides}{''.join(objects)}</annotation>"


def _varint(number):
    number, out = number % 2**64, b""
    while number > 127:
        number, out = number >> 7, out + bytes([number & 127 | 128])
    return out + bytes([number])


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _feature(values):
    if all(isinstance(value, int) for value in values):
        return _field(3, _field(1, b"".join(map(_varint, values))))
    if all(isinstance(value, int | float) for value in values):
        return _field(2, _field(1, struct.pack(f"<{len(values)}f", *values)))
    texts = [value.encode() if isinstance(value, str) else value for value in values]
    return _field(1, b"".join(_field(1, text) for text in texts))


def example(boxes=((0.25, 0.25, 0.5, 0.75),), labels=(1,), **changes):
    """A tf.Example. Keys are spelled with __ for /, and None removes one."""
    features = {"encoded": [encoded(noise(40, 60))], "object__class__label": list(labels)}
    for axis, name in enumerate(("xmin", "ymin", "xmax", "ymax")):
        features[f"object__bbox__{name}"] = [float(box[axis]) for box in boxes]
    entries = [
        _field(1, f"image/{key.replace('__', '/')}".encode()) + _field(2, _feature(values))
        for key, values in (features | changes).items()
        if values is not None
    ]
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def checked(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def shard(*records):
    return b"".join(checked(struct.pack("<Q", len(data))) + checked(data) for data in records)


def fractions(sample):
    return sample.boxes / (sample.image.shape[1::-1] * 2)


def as_yolo(data, root):
    write(root, {"classes.txt": "\n".join(data.classes)})
    for sample in data:
        low, high = np.hsplit(fractions(sample), 2)
        rows = zip(sample.labels, np.hstack([(low + high) / 2, high - low]), strict=True)
        text = "\n".join(f"{c} " + " ".join(f"{v:.6f}" for v in box) for c, box in rows)
        image = encoded(sample.image, "PNG")
        write(root, {f"labels/{sample.id}.txt": text, f"images/{sample.id}.png": image})


def as_voc(data, root):
    for sample in data:
        names = [data.classes[label] for label in sample.labels]
        objects = map(voc_object, names, sample.boxes.round(2).tolist())
        text = voc_file(*objects, name=f"{sample.id}.png", size=sample.image.shape)
        image = encoded(sample.image, "PNG")
        write(root, {f"Annotations/{sample.id}.xml": text, f"JPEGImages/{sample.id}.png": image})


def as_tfrecord(data, root):
    items = [f"item {{ id: {n + 1} name: '{name}' }}" for n, name in enumerate(data.classes)]
    records = [
        example(
            fractions(sample),
            (sample.labels + 1).tolist(),
            encoded=[encoded(sample.image, "PNG")],
            source_id=[str(sample.id)],
            object__mask=[encoded(mask, "PNG") for mask in sample.masks],
        )
        for sample in data
    ]
    write(root, {"map.pbtxt": "\n".join(items), "all.tfrecord": shard(*records)})


ODD_NAMES = ("<script>alert(1)</script>", "[red]", ":cat: $x$ & {{7*7}}", "\x1b[2Jwipe", "Поднос")


def long_tail(root, names=("common", "usual", "rare", "unused"), count=40):
    """A COCO file in which the last class is unused, the others get rarer, and one box is empty."""
    labels = [[n] for n in range(1, len(names) - 1)] + [[0, 1]] * 4
    labels += [[0, 0]] * (count - len(labels))
    owners = [(item, label) for item, own in enumerate(labels) for label in own]
    boxes = [[4 + n % 7, 6, 1 if label == 2 else 20, 18] for n, (_, label) in enumerate(owners)]
    records = zip([*owners, (0, 0)], [*boxes, [5, 5, 0, 0]], strict=True)
    file = {
        "images": [
            {"id": 100 + item, "file_name": f"{item}.jpg", "height": 40, "width": 60}
            for item in range(count)
        ],
        "annotations": [
            annotation(n, 100 + item, label + 1, box)
            for n, ((item, label), box) in enumerate(records)
        ],
        "categories": [{"id": label + 1, "name": name} for label, name in enumerate(names)],
    }
    images = {f"images/{item}.jpg": encoded(noise(40, 60, item)) for item in range(count)}
    return write(root, images | {"annotations.json": json.dumps(file)})


def many_classes(root, count=1203):
    """Every class has three objects, on noise, which compresses worst."""
    rng, side, images = np.random.default_rng(0), 400, 60
    pixels = [rng.integers(0, 2, (side, side, 3), np.uint8) * 255 for _ in range(images)]
    labels = np.concatenate([np.tile(np.arange(count), 3), np.zeros(500, int)]).tolist()
    file = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "height": side, "width": side} for n in range(images)
        ],
        "annotations": [
            annotation(n, n % images, label, [*rng.integers(0, 300, 2).tolist(), 77, 77])
            for n, label in enumerate(labels)
        ],
        "categories": [{"id": n, "name": f"a_long_name_(of_class_{n})"} for n in range(count)],
    }
    files = {f"{n}.png": encoded(each, "PNG", compress_level=0) for n, each in enumerate(pixels)}
    return write(root, files | {"annotations.json": json.dumps(file)})


def yolo_project(root, config=""):
    """30 training images with a rare class, and 4 for validation."""
    files = {"data.yaml": f"train: train/images\nval: valid/images\nnames: [no, yes]\n{config}"}
    for split, count in ("train", 30), ("valid", 4):
        for n in range(count):
            files[f"{split}/images/{n}.jpg"] = encoded(noise(40, 60, len(files)))
            files[f"{split}/labels/{n}.txt"] = f"{int(n % 10 == 0)} 0.5 0.5 0.4 0.4"
    return write(root, files)
