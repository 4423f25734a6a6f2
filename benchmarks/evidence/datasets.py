"""The training and the scored part of each study, cut by the rules of benchmarks/README.md."""

import math
from pathlib import Path

import numpy as np

import evenfeed as ef

TAIL_CLASSES, TAIL_IMAGES = 3, 6
MAX_CROPS, MIN_CROPS = 1000, 10
HELD_OUT = 0.2


def aquarium(folders):
    return [ef.load_dataset(folders["aquarium"], split=split) for split in ("train", "val")]


def aquarium_trial(folders):
    train, _ = aquarium(folders)
    parts = ef.split(train, {"train": 1 - HELD_OUT, "val": HELD_OUT})
    return train.subset(parts["train"]), train.subset(parts["val"])


def aquarium_tail(folders):
    train, val = aquarium(folders)
    return _with_tail(train), val


def aquarium_tail_trial(folders):
    train, val = aquarium_trial(folders)
    return _with_tail(train), val


def _with_tail(data):
    """Whole images are left out, so that no object is left without its label."""
    rarest = np.argsort(ef.Labels(data).instance_counts, kind="stable")[:TAIL_CLASSES]
    shown = np.array([np.isin(rarest, sample.labels) for sample in data])
    room, kept = np.full(TAIL_CLASSES, TAIL_IMAGES), []
    for item in ef.Shuffle(data).plan(1):
        if room[shown[item]].all():
            room -= shown[item]
            kept.append(item)
    return data.subset(sorted(kept))


def camvid(folders):
    return [ef.load_dataset(folders["camvid"], split=split, void=11) for split in ("train", "val")]


def camvid_trial(folders):
    """Neighbouring frames are nearly alike, so the end of each drive is held out."""
    train, _ = camvid(folders)
    names, is_held = np.array([Path(path).name for path in train.paths]), np.zeros(len(train), bool)
    for drive in {name.partition("_")[0] for name in names}:
        frames = [item for item in names.argsort() if names[item].startswith(drive)]
        is_held[frames[-round(HELD_OUT * len(frames)) :]] = True
    return train.subset(~is_held), train.subset(is_held)


def crops(folders):
    """Aquarium's objects. The limit on a class's training crops falls by equal factors."""
    train, val = map(_objects_of, aquarium(folders))
    counts, order = ef.Labels(train).item_counts, ef.Shuffle(train).plan(1)
    limits = np.geomspace(MAX_CROPS, MIN_CROPS, len(counts)).round().astype(int)
    ranking, labels = np.argsort(-counts, kind="stable"), train.objects.labels[order]
    kept = [order[labels == label][:limit] for label, limit in zip(ranking, limits, strict=True)]
    return train.subset(np.sort(np.concatenate(kept))), val


def _objects_of(data):
    images = [
        image[int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)].copy()
        for image, boxes in ((sample.image, sample.boxes) for sample in data)
        for x0, y0, x1, y1 in boxes
    ]
    return ef.Dataset.from_arrays(images, labels=data.objects.labels, classes=data.classes)
