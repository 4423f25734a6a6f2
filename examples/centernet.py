"""Targets of your own on the fast path: CenterNet's heat map (Zhou et al., 2019).

Run `python examples/centernet.py [DATA]`. DATA has a "train" split, and is by default the demo
dataset. It needs no framework.
"""

import sys
from functools import partial

import numpy as np

import evenfeed as ef

SIZE, STRIDE = 256, 4


def centernet_targets(row, classes):
    """`heat` [classes, rows, columns] is 1 in the cell of each object's centre, and falls off as a
    Gaussian of its size. `cells` and `offsets` have a slot for each of the row's boxes."""
    boxes, side = row["boxes"] / STRIDE, SIZE // STRIDE
    cells = np.floor(boxes[:, :2]).astype(np.int64).clip(0, side - 1)
    heat, grid = np.zeros((classes, side, side), np.float32), np.arange(side)
    for n in range(row["num_boxes"]):
        deviations = np.maximum(boxes[n, 2:] / 6, 0.5)
        across, down = np.exp(-(((grid - cells[n, :, None]) / deviations[:, None]) ** 2) / 2)
        plane = heat[row["classes"][n]]
        np.maximum(plane, np.outer(down, across), out=plane)
    return {"heat": heat, "cells": cells, "offsets": (boxes[:, :2] - cells).astype(np.float32)}


def main(data):
    targets = partial(centernet_targets, classes=len(data.classes))
    recipe = ef.recipes.Detection(SIZE, augment=ef.ops.yolo(), box_format="cxcywh", targets=targets)
    for batch in ef.Loader(data, recipe, min(16, len(data))).steps(3):
        peaks, objects = np.count_nonzero(batch["heat"] == 1), batch["num_boxes"].sum()
        print(f"heat {batch['heat'].shape}: {peaks} peaks for {objects} objects")


if __name__ == "__main__":
    main(ef.load_dataset(sys.argv[1], split="train") if sys.argv[1:] else ef.demo_dataset())
