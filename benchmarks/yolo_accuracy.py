"""Does a YOLO learn as well from our feed as from its own? Both train on the demo dataset.

    python -m benchmarks.yolo_accuracy

Exits 1 if the means differ by more than the wider of the two spreads over the seeds.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import evenfeed as ef
from benchmarks.results import print_table

SEEDS = 3
SETTINGS = {"imgsz": 96, "epochs": 24, "close_mosaic": 4, "batch": 16, "nbs": 16, "device": "cpu"}
QUIET = {"plots": False, "amp": False, "val": False, "verbose": False}


def write_demo(folder):
    for split in "train", "val":
        data = ef.demo_dataset(split)
        for part in "images", "labels":
            (folder / split / part).mkdir(parents=True)
        for n, (sample, path, size) in enumerate(zip(data, data.paths, data.sizes, strict=True)):
            low, high = np.hsplit(sample.boxes / np.tile(size[::-1], 2), 2)
            rows = np.column_stack([sample.labels, (low + high) / 2, high - low])
            np.savetxt(folder / split / "labels" / f"{n}.txt", rows, "%g")
            shutil.copyfile(path, folder / split / "images" / f"{n}.jpg")
    config = folder / "data.yaml"
    config.write_text(f"train: train/images\nval: val/images\nnames: {list(data.classes)}\n")
    return config


def mean_ap(config, seed, feed):
    """mAP from IoU 0.5 to 0.95, and at 0.5. Neither side balances, or uses Albumentations."""
    import ultralytics

    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()  # It would download a font.
    own = {"trainer": ef.adapters.ultralytics.trainer(feed=True)} if feed else {"augmentations": []}
    model = ultralytics.YOLO("yolo11n.yaml")
    scores = model.train(data=config, project=config.parent, seed=seed, **SETTINGS, **QUIET, **own)
    return 100 * scores.box.map, 100 * scores.box.map50


def main():
    with tempfile.TemporaryDirectory() as name:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
        os.environ.update(YOLO_CONFIG_DIR=name, NO_ALBUMENTATIONS_UPDATE="1")
        config = write_demo(Path(name))
        runs = [[mean_ap(config, seed, feed) for feed in (True, False)] for seed in range(SEEDS)]
    ours, theirs = np.swapaxes(runs, 0, 1)
    rows = [
        (feed, *(f"{s.mean():.1f} ({s.min():.1f} to {s.max():.1f})" for s in scores.T))
        for feed, scores in (("feed=True", ours), ("Ultralytics' loader", theirs))
    ]
    print_table("YOLO11n on the demo dataset", ("", "mAP", "AP50"), rows)
    spread = max(np.ptp(ours[:, 0]), np.ptp(theirs[:, 0]))
    return int(abs(ours[:, 0].mean() - theirs[:, 0].mean()) > spread)


if __name__ == "__main__":
    sys.exit(main())
