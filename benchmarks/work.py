"""The work that every pipeline does, in plain Python and NumPy, without evenfeed."""

import itertools
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SPLITS = ("train2017", "val2017")
SIZE = 640
BATCH = 16
SCALE = (0.8, 1.2)
MAX_BOXES = 100
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)
ANCHORS = 76_725
SIDES = {
    "retinanet": SIZE,
    "detection": SIZE,
    "shapemask": SIZE,
    "mask_rcnn": 1024,
    "classification": 224,
    "segmentation": 512,
    **dict.fromkeys(("yolo_pose", "yolo_obb", "yolo_mixed", "yolo_filtered"), SIZE),
    **dict.fromkeys(("yolo", "yolo_segment", "yolo_rotated", "rtdetr"), SIZE),
}
CACHED = "_cached"
"""A job whose name ends so is timed in later epochs, with its images in memory."""
SKELETON = {
    "kpt_shape": [17, 3],
    "flip_idx": [0, *(n + (1 if n % 2 else -1) for n in range(1, 17))],
}
MIXED = {
    "mixup": 0.15,
    "cutmix": 0.1,
    "copy_paste": 0.3,
    "perspective": 0.0005,
    "degrees": 5,
    "bgr": 0.1,
}
"""The settings of a YOLO recipe that uses every step."""
TARGETS_PER_IMAGE = {"retinanet": ANCHORS, "detection": MAX_BOXES}


@dataclass(frozen=True)
class Item:
    id: int
    path: str
    height: int
    width: int
    boxes: np.ndarray  # float32 [n, 4] of (x0, y0, x1, y1), without crowds
    classes: np.ndarray
    polygons: list
    keypoints: np.ndarray  # [n, 17, 3] in a file that has them


def read_items(coco: Path, kind: str = "instances") -> list[Item]:
    items = []
    for split in SPLITS:
        file = json.loads((coco / "annotations" / f"{kind}_{split}.json").read_bytes())
        objects = defaultdict(list)
        for record in file["annotations"]:
            if not record["iscrowd"]:
                objects[record["image_id"]].append(record)
        for image in file["images"]:
            records = objects[image["id"]]
            boxes = np.array([record["bbox"] for record in records], np.float32).reshape(-1, 4)
            boxes[:, 2:] += boxes[:, :2]
            classes = np.array([record["category_id"] for record in records], np.int32)
            path = str(coco / split / image["file_name"])
            size, polygons = (image["height"], image["width"]), [r["segmentation"] for r in records]
            points = np.reshape([record.get("keypoints", []) for record in records], (-1, 17, 3))
            items.append(Item(image["id"], path, *size, boxes, classes, polygons, points))
    return items


def six_filters():
    import albumentations as A  # noqa: N812

    kinds = A.Blur, A.MedianBlur, A.ToGray, A.CLAHE, A.RandomBrightnessContrast, A.RandomGamma
    return [kind(p=0.1) for kind in kinds]


def endless_order(count: int):
    shuffler = random.Random(0)
    while True:
        yield from shuffler.sample(range(count), count)


def endless_batches(count: int):
    order = endless_order(count)
    while True:
        yield list(itertools.islice(order, BATCH))


def draw_geometry(item: Item):
    """Whether to flip, the resized (height, width), and the crop's (top, left)."""
    scale = SIZE * random.uniform(*SCALE) / max(item.height, item.width)
    resized = round(item.height * scale), round(item.width * scale)
    return random.random() < 0.5, resized, [random.randint(0, max(s - SIZE, 0)) for s in resized]


def anchors_xyxy() -> np.ndarray:
    """RetinaNet's float32 [76725, 4] anchors."""
    levels = []
    for stride in (8, 16, 32, 64, 128):
        centres = (np.arange(SIZE // stride) + 0.5) * stride
        grid = np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 1, 2)
        sides = [2 * stride * 2 ** (k / 3) for k in range(3)]
        halves = np.array([(s * r**0.5, s * r**-0.5) for s in sides for r in (0.5, 1, 2)])
        levels.append(np.concatenate([grid - halves, grid + halves], axis=-1).reshape(-1, 4))
    return np.concatenate(levels).astype(np.float32)
