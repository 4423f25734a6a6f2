"""RT-DETR's augmentation as its authors run it, with torchvision's v2 transforms."""

from functools import cache

import torch
from torchvision import tv_tensors
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.transforms import v2

from benchmarks import work
from benchmarks.feeds.torch_hosts import made_by, settings

__all__ = ["batches", "settings"]


def transforms(size=work.SIZE, color=None):
    return v2.Compose(
        [
            color or v2.RandomPhotometricDistort(p=0.5),
            v2.RandomZoomOut(fill=0),
            v2.RandomApply([v2.RandomIoUCrop()], p=0.8),
            v2.RandomHorizontalFlip(),
            v2.Resize((size, size)),
            v2.SanitizeBoundingBoxes(min_size=1),
        ]
    )


def decoded(path):
    return decode_jpeg(read_file(path), ImageReadMode.RGB)


def augmented(steps, item, read=decoded):
    """A uint8 image, and a dict of its `boxes` in pixels and its `labels`."""
    image = tv_tensors.Image(read(item.path))
    boxes = tv_tensors.BoundingBoxes(item.boxes, format="XYXY", canvas_size=image.shape[1:])
    return steps(image, {"boxes": boxes, "labels": torch.from_numpy(item.classes)})


class Maker:
    def __init__(self, late, read):
        self.late, self.read, self.steps = late, read, transforms()

    def make(self, items):
        rows = (augmented(self.steps, item, self.read) for item in items)
        images, targets = zip(*rows, strict=True)
        images = torch.stack(images)
        return images if self.late else self.finish(images), [t["labels"].numpy() for t in targets]

    def finish(self, images):
        return images.float().div_(255)


def batches(job, coco, cores, workers, late, threads=False):
    read = decoded
    if job.endswith(work.CACHED):  # It is filled before the workers fork, so that they share it.
        read = cache(decoded)
        for item in work.read_items(coco):
            read(item.path)
    return made_by(Maker(late, read), coco, workers, threads)
