"""RT-DETR's augmentation as its authors run it, with torchvision's v2 transforms."""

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


def augmented(steps, item):
    """A uint8 image, and a dict of its `boxes` in pixels and its `labels`."""
    image = tv_tensors.Image(decode_jpeg(read_file(item.path), ImageReadMode.RGB))
    boxes = tv_tensors.BoundingBoxes(item.boxes, format="XYXY", canvas_size=image.shape[1:])
    return steps(image, {"boxes": boxes, "labels": torch.from_numpy(item.classes)})


class Maker:
    def __init__(self, late):
        self.late, self.steps = late, transforms()

    def make(self, items):
        images, targets = zip(*(augmented(self.steps, item) for item in items), strict=True)
        images = torch.stack(images)
        return images if self.late else self.finish(images), [t["labels"].numpy() for t in targets]

    def finish(self, images):
        return images.float().div_(255)


def batches(job, coco, cores, workers, late, threads=False):
    return made_by(Maker(late), coco, workers, threads)
