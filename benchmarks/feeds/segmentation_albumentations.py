"""`Segmentation`'s augmentation, with Albumentations and OpenCV's decoders."""

import os
import threading

import cv2
import numpy as np
import torch

from benchmarks import work
from benchmarks.feeds.segmenters import IGNORE, SCALE, SIDE, VOID, labelled, read_pairs
from benchmarks.feeds.torch_hosts import made_by, settings
from benchmarks.feeds.torchvision_v2 import normalise

__all__ = ["batches", "settings"]

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
WITHOUT_VOID = np.where(np.arange(256) == VOID, IGNORE, np.arange(256)).astype(np.uint8)


def transforms(late):
    """Colour comes first, where the image is on average smallest."""
    import albumentations as alb

    return alb.Compose(
        [
            alb.RandomBrightnessContrast(0.125, 0.5, p=0.75),
            alb.HueSaturationValue(9, 64, 0, p=0.75),
            alb.HorizontalFlip(),
            alb.RandomScale((SCALE[0] - 1, SCALE[1] - 1), p=1),
            alb.RandomCrop(SIDE, SIDE, pad_if_needed=True, fill_mask=IGNORE),
            *([] if late else [alb.Normalize(work.MEAN.tolist(), work.STD.tolist())]),
        ]
    )


class Maker:
    def __init__(self, late):
        self.late, self.steps = late, {}

    def make(self, pairs):
        if (thread := threading.get_ident()) not in self.steps:  # A transform keeps its last draw.
            self.steps[thread] = transforms(self.late)
        images = np.empty((len(pairs), SIDE, SIDE, 3), np.uint8 if self.late else np.float32)
        maps = np.empty(images.shape[:3], np.uint8 if self.late else np.int64)
        for n, (photo, label_map) in enumerate(pairs):
            classes = cv2.LUT(cv2.imread(label_map, cv2.IMREAD_GRAYSCALE), WITHOUT_VOID)
            row = self.steps[thread](image=cv2.imread(photo, cv2.IMREAD_COLOR_RGB), mask=classes)
            images[n], maps[n] = row["image"], row["mask"]
        return torch.from_numpy(images), torch.from_numpy(maps)

    def finish(self, images):
        return normalise(images.permute(0, 3, 1, 2))


def batches(job, camvid, cores, workers, late, threads=False):
    cv2.setNumThreads(0)
    for images, maps in made_by(Maker(late), camvid, workers, threads, read_pairs):
        yield images, labelled(maps.long())
