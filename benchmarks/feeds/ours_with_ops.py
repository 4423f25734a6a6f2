"""evenfeed's recipes with a list of ops, with their defaults. YOLO's read the peer's own files."""

from dataclasses import replace

import evenfeed as ef
from benchmarks import work
from benchmarks.feeds.ours import read, settings
from benchmarks.feeds.segmenters import VOID, labelled

__all__ = ["batches", "make_loader", "settings"]

RECIPES = {
    "yolo": ef.recipes.Yolo(work.SIZE),
    "yolo_segment": ef.recipes.Yolo(work.SIZE, task="segment"),
    "yolo_rotated": ef.recipes.Yolo(work.SIZE, augment=ef.ops.yolo(degrees=180)),
    "yolo_mixed": ef.recipes.Yolo(
        work.SIZE, task="segment", augment=ef.ops.yolo(task="segment", **work.MIXED)
    ),
    "yolo_filtered": ef.recipes.Yolo(work.SIZE),
    "yolo_pose": ef.recipes.Yolo(work.SIZE, task="pose"),
    "yolo_obb": ef.recipes.Yolo(work.SIZE, task="obb"),
    "segmentation": ef.recipes.Segmentation(work.SIDES["segmentation"]),
    "rtdetr": ef.recipes.RTDetr(work.SIZE),
}


def make_loader(job, folder, copies=1, aims=False, **options):
    is_cached, job = job.endswith(work.CACHED), job.removesuffix(work.CACHED)
    recipe = RECIPES[job]
    recipe = replace(recipe, augment=[*recipe.augment, ef.ops.Aim()]) if aims else recipe
    if job == "yolo_filtered":
        filters = ef.ops.Albumentations(work.six_filters())
        recipe = replace(recipe, augment=[*recipe.augment, filters])
    if job == "segmentation":
        data = ef.load_dataset(folder, split="train", void=VOID)
    else:
        data = read(folder) if job == "rtdetr" else ef.load_dataset(folder / recipe.task)
    options = options if is_cached else {"cache": None} | options
    loader = ef.Loader(ef.concat([data] * copies), recipe, work.BATCH, **options)
    if is_cached:  # The peer fills its cache when it is made.
        sum(1 for _ in loader)
    return loader


def batches(job, folder, cores, **options):
    for batch in make_loader(job, folder, **options).steps():
        if job.startswith("rtdetr"):
            yield batch["pixel_values"], [each["class_labels"] for each in batch["labels"]]
        elif job.startswith("segmentation"):
            yield batch["image"], labelled(batch["label_map"])
        else:
            yield batch["img"], [batch["cls"]]
