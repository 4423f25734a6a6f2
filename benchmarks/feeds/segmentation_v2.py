"""`Segmentation`'s augmentation, with torchvision's v2 transforms."""

import torch
from torchvision import tv_tensors
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from benchmarks import work
from benchmarks.feeds.segmenters import IGNORE, SCALE, SIDE, VOID, labelled, read_pairs
from benchmarks.feeds.torch_hosts import made_by, settings
from benchmarks.feeds.torchvision_v2 import normalise

__all__ = ["batches", "settings"]

SHORT_SIDE = 360


def decoded(photo, label_map):
    classes = decode_image(label_map)[0]
    classes = tv_tensors.Mask(classes.masked_fill_(classes == VOID, IGNORE))
    return tv_tensors.Image(decode_image(photo, ImageReadMode.RGB)), classes


def decoded_pairs(camvid):
    return [decoded(*pair) for pair in read_pairs(camvid)]


class Maker:
    """Colour comes first, where the image is on average smallest."""

    finish = staticmethod(normalise)

    def __init__(self, late, is_decoded):
        changes = {"brightness": 0.125, "contrast": 0.5, "saturation": 0.5, "hue": 0.05}
        colours = [v2.RandomApply([v2.ColorJitter(**{name: by})]) for name, by in changes.items()]
        resize = v2.RandomResize(*(round(SHORT_SIDE * scale) for scale in SCALE), antialias=False)
        crop = v2.RandomCrop(SIDE, pad_if_needed=True, fill={tv_tensors.Mask: IGNORE, "others": 0})
        self.late, self.is_decoded = late, is_decoded
        self.steps = v2.Compose([*colours, v2.RandomHorizontalFlip(), resize, crop])

    def make(self, pairs):
        rows = [self.steps(*(pair if self.is_decoded else decoded(*pair))) for pair in pairs]
        images, maps = map(torch.stack, zip(*rows, strict=True))
        return (images, maps) if self.late else (normalise(images), maps.long())


def batches(job, camvid, cores, workers, late, threads=False):
    is_cached = job.endswith(work.CACHED)
    maker, read = Maker(late, is_cached), decoded_pairs if is_cached else read_pairs
    for images, maps in made_by(maker, camvid, workers, threads, read):
        yield images, labelled(maps.long())
