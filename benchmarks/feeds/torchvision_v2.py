"""torchvision's v2 transforms and its Matcher, in a DataLoader."""

import torch
from torch.utils.data import DataLoader
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.ops import box_iou
from torchvision.transforms.v2 import functional

from benchmarks import work

GAIN = torch.from_numpy(1 / (255 * work.STD))[:, None, None]
BIAS = torch.from_numpy(-work.MEAN / work.STD)[:, None, None]
MEAN_COLOUR = (work.MEAN * 255).round().astype(int).tolist()


def settings(cores):
    return [{"workers": n, "late": late} for n in (cores, cores + 1) for late in (False, True)]


def normalise(images):
    return images.to(torch.float32, memory_format=torch.contiguous_format).mul_(GAIN).add_(BIAS)


class Items(torch.utils.data.Dataset):
    """With `late`, images cross between processes as uint8 and are normalised as a batch."""

    def __init__(self, job, items, late):
        self.job, self.items, self.late = job, items, late
        self.anchors = torch.from_numpy(work.anchors_xyxy())
        self.matcher = Matcher(0.5, 0.5, allow_low_quality_matches=True)
        self.coder = BoxCoder((1.0, 1.0, 1.0, 1.0))

    def __getitem__(self, index):
        item = self.items[index]
        flip, (height, width), (top, left) = work.draw_geometry(item)
        image = decode_jpeg(read_file(item.path), ImageReadMode.RGB)
        image = functional.resize_image(image, [height, width], antialias=False)
        scale = torch.tensor([width / item.width, height / item.height] * 2)
        boxes = torch.from_numpy(item.boxes) * scale
        if flip:
            image = functional.horizontal_flip_image(image)
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        height, width = min(height, work.SIZE), min(width, work.SIZE)
        image = functional.crop_image(image, top, left, height, width)
        padding = [0, 0, work.SIZE - width, work.SIZE - height]
        if self.late:
            image = functional.pad_image(image, padding, fill=MEAN_COLOUR)
        else:
            image = functional.pad_image(normalise(image), padding)

        boxes = (boxes - torch.tensor([left, top] * 2)).clamp_(min=0)
        boxes = boxes.minimum(torch.tensor([width, height] * 2))
        keep = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        return image, *self.targets(boxes[keep], torch.from_numpy(item.classes)[keep])

    def targets(self, boxes, classes):
        count = work.TARGETS_PER_IMAGE[self.job]
        class_targets = torch.full((count,), -1, dtype=torch.int32)
        box_targets = torch.zeros(count, 4)
        if self.job == "detection":
            class_targets[: len(boxes)], box_targets[: len(boxes)] = classes, boxes
        elif len(boxes):
            matches = self.matcher(box_iou(boxes, self.anchors))
            positive = torch.nonzero(matches >= 0)[:, 0]
            rows = matches[positive]
            class_targets[positive] = classes[rows]
            box_targets[positive] = self.coder.encode_single(boxes[rows], self.anchors[positive])
        return class_targets, box_targets


def batches(job, coco, cores, workers, late):
    torch.set_num_threads(1)
    items = work.read_items(coco)
    order = work.endless_batches(len(items))
    for images, classes, _ in DataLoader(
        Items(job, items, late), batch_sampler=order, num_workers=workers
    ):
        yield normalise(images) if late else images, classes
