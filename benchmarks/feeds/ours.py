"""evenfeed with its default settings."""

import evenfeed as ef
from benchmarks import work


def settings(cores):
    return [{}]


def make_loader(job, coco, workers=None):
    data = ef.concat([ef.load_dataset(coco, split=split) for split in work.SPLITS])
    recipe = {"retinanet": ef.recipes.RetinaNet, "detection": ef.recipes.Detection}[job](work.SIZE)
    return ef.Loader(data, recipe, work.BATCH, workers=workers)


def batches(job, coco, cores, workers=None):
    for batch in make_loader(job, coco, workers).steps():
        yield batch["image"], batch["classes"] if job == "detection" else batch["cls_targets"]
