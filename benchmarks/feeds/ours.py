"""evenfeed with its default settings."""

import evenfeed as ef
from benchmarks import work

# By job: the recipe, and the classes in its batch.
JOBS = {
    "retinanet": (ef.recipes.RetinaNet(work.SIZE), lambda batch: batch["cls_targets"]),
    "detection": (ef.recipes.Detection(work.SIZE), lambda batch: batch["classes"]),
    "mask_rcnn": (ef.recipes.MaskRCNN(1024), lambda batch: batch["gt_classes"]),
    "shapemask": (ef.recipes.ShapeMask(work.SIZE), lambda batch: batch["cls_targets"]),
    "torchvision": (
        ef.recipes.Torchvision(),
        lambda batch: [t["labels"] for t in batch["targets"]],
    ),
    "detr": (
        ef.recipes.Detr(augment=ef.Augment(scale=(1, 1))),
        lambda batch: [target["class_labels"] for target in batch["labels"]],
    ),
    "classification": (
        ef.recipes.Classification(channels_first=True),
        lambda batch: batch["label"] - 1,
    ),
    "torchvision_masks": (
        ef.recipes.Torchvision(masks=True),
        lambda batch: [t["labels"] for t in batch["targets"]],
    ),
    "yolo": (ef.recipes.Yolo(work.SIZE), lambda batch: [batch["cls"]]),
    "yolo_segment": (ef.recipes.Yolo(work.SIZE, task="segment"), lambda batch: [batch["cls"]]),
    "rtdetr": (
        ef.recipes.RTDetr(work.SIZE),
        lambda batch: [target["class_labels"] for target in batch["labels"]],
    ),
    "segmentation": (ef.recipes.Segmentation(), lambda batch: batch["label_map"]),
}


def settings(cores):
    return [{}]


def read(coco):
    return ef.concat([ef.load_dataset(coco, split=split) for split in work.SPLITS])


def make_loader(job, coco, workers=None, source=None, cache=None):
    data = ef.load_dataset(source) if source else read(coco)
    return ef.Loader(data, JOBS[job][0], work.BATCH, workers=workers, cache=cache)


def batches(job, coco, cores, **options):
    for batch in make_loader(job, coco, **options).steps():
        images = next(batch[name] for name in ("image", "images", "pixel_values") if name in batch)
        yield images, JOBS[job][1](batch)
