"""What people run today for torchvision's detectors, DETR and classifiers."""

import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils.data import DataLoader
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from benchmarks import work
from benchmarks.feeds.torchvision_v2 import normalise

SHORT_SIDE, LONG_SIDE = 800, 1333


def settings(cores):
    """With `late`, images cross between processes as uint8. Threads pass nothing across."""
    in_processes = [{"workers": cores, "late": late} for late in (False, True)]
    return [*in_processes, {"workers": cores, "late": False, "threads": True}]


def flipped_at_random(item):
    image, boxes = decode_jpeg(read_file(item.path), ImageReadMode.RGB), torch.tensor(item.boxes)
    if random.random() < 0.5:
        image = functional.horizontal_flip_image(image)
        boxes[:, [0, 2]] = item.width - boxes[:, [2, 0]]
    return image, boxes


class Detector:
    def __init__(self, late):
        self.late = late

    def make(self, items):
        images, labels = [], []
        for item in items:
            image, boxes = flipped_at_random(item)
            fit = min(SHORT_SIDE / min(image.shape[1:]), LONG_SIDE / max(image.shape[1:]))
            scale = random.uniform(*work.SCALE)
            resized = [round(side * fit * scale) for side in image.shape[1:]]
            height, width = (round(side * fit * min(scale, 1)) for side in image.shape[1:])
            top, left = (
                random.randint(0, resized[0] - height),
                random.randint(0, resized[1] - width),
            )
            image = functional.resize_image(image, resized, antialias=False)
            image = functional.crop_image(image, top, left, height, width)
            boxes = (boxes * fit * scale - torch.tensor([left, top] * 2)).clamp_(min=0)
            boxes = boxes.minimum(torch.tensor([width, height] * 2))
            images.append(image if self.late else self.to_float(image))
            labels.append(item.classes[(boxes[:, 2:] > boxes[:, :2]).all(dim=1).numpy()])
        return images, labels

    def to_float(self, image):
        return functional.to_dtype_image(image, torch.float32, scale=True)

    def finish(self, images):
        return [self.to_float(image) for image in images]


class Detr:
    """Transformers' processor. It has no scale jitter, so this job has none."""

    def __init__(self, late):
        from transformers import DetrImageProcessor

        self.late = late
        self.process = DetrImageProcessor(do_rescale=not late, do_normalize=not late)

    def make(self, items):
        images, annotations = [], []
        for item in items:
            image, boxes = flipped_at_random(item)
            boxes[:, 2:] -= boxes[:, :2]
            objects = zip(boxes.tolist(), item.classes.tolist(), strict=True)
            records = [{"bbox": box, "category_id": label, "area": 1} for box, label in objects]
            images.append(image)
            annotations.append({"image_id": item.id, "annotations": records})
        batch = self.process(images, annotations=annotations, return_tensors="pt")
        labels = [each["class_labels"].numpy() for each in batch["labels"]]
        return (batch["pixel_values"], batch["pixel_mask"]), labels

    def finish(self, images):
        pixels, mask = images
        return normalise(pixels).mul_(mask[:, None]), mask


class Classifier:
    finish = staticmethod(normalise)

    def __init__(self, late):
        self.late = late
        self.steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])

    def make(self, items):
        decoded = (decode_jpeg(read_file(item.path), ImageReadMode.RGB) for item in items)
        images = torch.stack([self.steps(image) for image in decoded])
        return images if self.late else normalise(images), [list({*i.classes}) for i in items]


class Batches(torch.utils.data.Dataset):
    def __init__(self, maker, items):
        self.maker, self.items = maker, items

    def __getitem__(self, indices):
        return self.maker.make([self.items[index] for index in indices])


def on_threads(source, order, workers):
    with ThreadPoolExecutor(workers) as pool:
        pending = deque()
        for indices in order:
            pending.append(pool.submit(source.__getitem__, indices))
            if len(pending) > workers:
                yield pending.popleft().result()


def made_by(maker, coco, workers, threads, read=work.read_items):
    """Endless images and labels, from worker processes or from threads."""
    torch.set_num_threads(1)
    items = read(coco)
    source, order = Batches(maker, items), work.endless_batches(len(items))
    if threads:
        stream = on_threads(source, order, workers)
    else:
        stream = DataLoader(source, None, sampler=order, num_workers=workers, collate_fn=tuple)
    for images, labels in stream:
        yield maker.finish(images) if maker.late else images, labels


def batches(job, coco, cores, workers, late, threads=False):
    maker = {"torchvision": Detector, "detr": Detr, "classification": Classifier}[job](late)
    for images, labels in made_by(maker, coco, workers, threads):
        yield images[0] if job == "detr" else images, labels
