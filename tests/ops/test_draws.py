"""`draws.json` holds a trace of each op's batches, so that no draw changes by accident.

After adding an op, or changing its draws on purpose, run `python -m tests.ops.test_draws`.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import evenfeed as ef
from evenfeed import ops
from tests.annotations.painted import regions
from tests.builders import shapes_dataset
from tests.ops.lists import speckled, tilted

FILE = Path(__file__).with_name("draws.json")
LISTS = {
    "Flip": [ops.Flip(0.5, 0.5)],
    "Rotate90": [ops.Rotate90(0.7)],
    "Affine": [ops.Affine((0.5, 1.5), 30, 0.1, 10)],
    "Crop": [ops.Crop((1, 2))],
    "ResizedCrop": [ops.ResizedCrop()],
    "ZoomOut": [ops.ZoomOut()],
    "IoUCrop": [ops.IoUCrop()],
    "Mosaic": [ops.Mosaic(0.7)],
    "MixUp": [ops.MixUp()],
    "CopyPaste": [ops.CopyPaste(2)],
    "Aim": [ops.Crop((2, 3)), ops.Aim(0.7)],
    "HSV": [ops.HSV()],
    "Photometric": [ops.Photometric()],
    "Drop": [ops.Crop((2, 3)), ops.Drop(0.5)],
    "Apply": [ops.Apply(lambda sample, rng: sample.replace(labels=rng.permutation(sample.labels)))],
    "ScaleJitter": [ops.ScaleJitter()],
    "Pixels": [ops.Pixels(speckled, 0.5)],
    "Warp": [ops.Warp(tilted, 0.5)],
    "CutMix": [ops.CutMix(0.7)],
    "MirrorPaste": [ops.MirrorPaste(0.7)],
    "Erase": [ops.Erase(0.7)],
    "Gray": [ops.Gray(0.5)],
    "SwapChannels": [ops.SwapChannels(0.5)],
    "RandAugment": [ops.RandAugment()],
    "TrivialAugment": [ops.TrivialAugment()],
    "OneOf": [ops.OneOf(ops.Flip(1), ops.HSV())],
    "imagenet": ops.imagenet(),
    "yolo": ops.yolo(),
    "rtdetr": ops.rtdetr(),
}
RECIPES = {name: ef.recipes.Detection(48, augment=each) for name, each in LISTS.items()} | {
    "RTDetr": ef.recipes.RTDetr(64, sizes=(32, 64, 96, 128)),
    "Yolo": ef.recipes.Yolo(64, task="segment"),
    "Segmentation": ef.recipes.Segmentation(32),
    "Segmentation and Aim": ef.recipes.Segmentation(32, augment=[ops.Crop((2, 3)), ops.Aim()]),
}


def trace(name):
    """A weighted mean of each array, which a change of rounding on another processor leaves."""
    data = regions() if name.startswith("Segmentation") else shapes_dataset(7)
    strategy = ef.Weighted(np.ones(len(data)), epoch_size=96)
    batch = ef.Loader(data, RECIPES[name], 12, strategy=strategy, seed=5, workers=0).batch(3, 2)
    arrays = {key: each.ravel() for key, each in batch.items() if isinstance(each, np.ndarray)}
    return {
        key: float(np.average(np.abs(each.astype(float)), weights=np.arange(len(each)) % 13 + 1))
        for key, each in arrays.items()
    }


@pytest.mark.parametrize("name", RECIPES)
def test_a_seed_keeps_its_draws(name):
    assert trace(name) == pytest.approx(json.loads(FILE.read_text())[name], rel=1e-5)


def test_every_op_has_a_trace():
    assert set(ops.__all__) - set(LISTS) == {"Albumentations"}


if __name__ == "__main__":
    traces = {name: trace(name) for name in RECIPES}
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in traces.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
