"""Is it the same augmentation? Statistics of 20,000 rows, as ratios to those of the original."""

import itertools
import random
import warnings

import numpy as np

import evenfeed as ef
from benchmarks import work
from benchmarks.detectors import TEXT_OF, write_yolo
from benchmarks.feeds import ultralytics_loader
from benchmarks.feeds.ours import read
from benchmarks.results import Ratio, print_table

ROWS = 20_000
SIZE = work.SIZE
STRIDE = 16
TOLERANCE = 0.05
NO_HSV = {"hsv_h": 0.0, "hsv_s": 0.0, "hsv_v": 0.0}
# Each run's task, the task whose label files it reads, and its settings.
YOLO_RUNS = {f"Yolo, {task}": (task, task, {}) for task in TEXT_OF}
YOLO_RUNS["Yolo, detect on polygons"] = "detect", "segment", {}
YOLO_RUNS["Yolo, segment with every setting"] = "segment", "segment", work.MIXED


def statistics(rows, count):
    """Each row is an RGB image [3, h, w] up to 255, which of its pixels are padding, its boxes'
    centres and sides [n, 4] as fractions, and its task's own figures by name. Only a grid of the
    pixels is looked at."""
    boxes, padding, colors, figures = [], [], [], []
    for image, is_padding, own, more in itertools.islice(rows, count):
        boxes.append(own)
        figures.append(more)
        padding.append(is_padding.mean())
        if np.count_nonzero(~is_padding) > 1:
            pixels = image[:, ~is_padding].astype(float)
            value, chroma = pixels.max(axis=0), np.ptp(pixels, axis=0)
            colors.append((value.mean(), value.std(), chroma.mean()))
    centres, sides = np.hsplit(np.concatenate(boxes), 2)
    sizes, colors = np.sqrt(sides.prod(axis=1)) * SIZE, np.array(colors)
    quartiles = np.quantile(sizes, [0.25, 0.5, 0.75])
    return {
        "objects a row": len(sizes) / count,
        **{f"box size, quartile {n}": each for n, each in enumerate(quartiles, 1)},
        "long side over short, median": np.median(sides.max(axis=1) / sides.min(axis=1)),
        "share of centres in the image": (abs(centres - 0.5) <= 0.5).all(axis=1).mean(),
        **{name: np.hstack([each[name] for each in figures]).mean() for name in figures[0]},
        "share of padding": np.mean(padding),
        "brightness": colors[:, 0].mean(),
        "its spread over rows": colors[:, 0].std(),
        "its spread in a row": colors[:, 1].mean(),
        "chroma": colors[:, 2].mean(),
        "chroma's spread over rows": colors[:, 2].std(),
    }


def grid(image):
    return np.asarray(image)[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]


def is_fill(image):
    """Ultralytics' MixUp rounds down, and so may turn 114 into 113."""
    return (image == 114).all(axis=0) | (image == 113).all(axis=0)


def task_figures(masks, keypoints):
    if masks is not None:
        areas = np.bincount(np.ravel(masks).astype(int))[1:] / np.size(np.asarray(masks))
        sizes = np.sqrt(areas[areas > 0]) * SIZE
        return {"share of pixels in masks": areas.sum(), "mask size, mean": sizes}
    if keypoints is not None:
        return {"labelled points a row": np.count_nonzero(np.asarray(keypoints)[..., 2])}
    return {}


def our_yolo_rows(folder, task, labels, settings):
    """Ours never recolours the padding, so the fill marks it."""
    recipe = ef.recipes.Yolo(SIZE, task=task, augment=ef.ops.yolo(task=task, **settings))
    for batch in ef.Loader(ef.load_dataset(folder / labels), recipe, work.BATCH).steps():
        for row, image in enumerate(map(grid, batch["img"])):
            own = batch["batch_idx"] == row
            more = task_figures(
                batch["masks"][row] if task == "segment" else None,
                batch["keypoints"][own] if task == "pose" else None,
            )
            yield image, is_fill(image), batch["bboxes"][own, :4], more


class TheirYoloRows:
    """It recolours its padding, so its HSV step runs here, after the padding has been found."""

    def __init__(self, folder, task, labels, settings):
        from ultralytics.data.augment import RandomHSV

        self.dataset = ultralytics_loader.training_set(
            folder, size=SIZE, labels=labels, task=task, **NO_HSV, **settings
        )
        self.recolor = RandomHSV(0.015, 0.7, 0.4)

    def __getitem__(self, index):
        row = self.dataset[index]
        image = grid(row["img"])
        bgr = self.recolor({"img": np.ascontiguousarray(image[::-1].transpose(1, 2, 0))})["img"]
        return (
            bgr.transpose(2, 0, 1)[::-1],
            is_fill(image),
            row["bboxes"][:, :4].numpy(),
            task_figures(row.get("masks"), row.get("keypoints")),
        )

    def __len__(self):
        return len(self.dataset)


def our_rtdetr_rows(coco):
    for batch in ef.Loader(read(coco), ef.recipes.RTDetr(SIZE), work.BATCH).steps():
        for image, labels in zip(batch["pixel_values"], batch["labels"], strict=True):
            pixels = np.rint(255 * grid(image))
            yield pixels, ~pixels.any(axis=0), labels["boxes"], {}


class TheirRtdetrRows:
    """On both sides, black counts as padding."""

    def __init__(self, coco):
        from torchvision.transforms import v2

        from benchmarks.feeds import rtdetr_v2

        class WithoutSwap(v2.RandomPhotometricDistort):
            def make_params(self, inputs):
                return super().make_params(inputs) | {"channel_permutation": None}

        self.items, self.augmented = work.read_items(coco), rtdetr_v2.augmented
        self.steps = rtdetr_v2.transforms(SIZE, WithoutSwap(p=0.5))

    def __getitem__(self, index):
        image, target = self.augmented(self.steps, self.items[index])
        pixels, boxes = grid(image).copy(), target["boxes"].numpy()
        low, high = np.hsplit(boxes / SIZE, 2)
        return pixels, ~pixels.any(axis=0), np.hstack([(low + high) / 2, high - low]), {}

    def __len__(self):
        return len(self.items)


def their_rows(rows, workers):
    import torch

    def seed(worker):
        random.seed(worker)
        np.random.seed(worker)  # noqa: NPY002

    torch.manual_seed(0)
    seed(0)
    order = work.endless_batches(len(rows))
    loader = torch.utils.data.DataLoader(
        rows, batch_sampler=order, num_workers=workers, collate_fn=list, worker_init_fn=seed
    )
    return itertools.chain.from_iterable(loader)


def compare(name, ours, theirs, count):
    ours, theirs = statistics(ours, count), statistics(theirs, count)
    rows = [(key, f"{ours[key]:.4g}", f"{theirs[key]:.4g}") for key in ours]
    print_table(name, ("", "evenfeed", "the original"), rows)
    furthest = max(abs(ours[key] / theirs[key] - 1) for key in ours)
    return Ratio(f"{name}, the largest difference in %", [100 * furthest], at_most=100 * TOLERANCE)


def likeness(coco, cores, rounds, count=ROWS):
    warnings.filterwarnings("ignore", "This DataLoader will create")
    ratios = []
    with write_yolo(coco, tasks=TEXT_OF) as folder:
        for name, run in YOLO_RUNS.items():
            theirs = their_rows(TheirYoloRows(folder, *run), cores)
            ratios.append(compare(name, our_yolo_rows(folder, *run), theirs, count))
    theirs = their_rows(TheirRtdetrRows(coco), cores)
    return [*ratios, compare("ops.rtdetr()", our_rtdetr_rows(coco), theirs, count)]
