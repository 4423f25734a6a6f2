"""Trains a small YOLO model, and returns the images that each epoch's steps received."""

import contextlib
from pathlib import Path

from PIL import Image

import evenfeed as ef
from tests.builders import by_sizes, noise
from tests.frameworks.jobs.common import main

LABELS = by_sizes([18, 4, 2])
SHAPES = {"detect": "0.5 0.5 0.4 0.4", "segment": "0.2 0.2 0.8 0.2 0.5 0.8"}
SHAPES["pose"] = "0.5 0.5 0.6 0.6 0.5 0.6 2 0.6 0.4 2 0.4 0.4 1"
SHAPES["obb"] = "0.3 0.2 0.8 0.45 0.7 0.65 0.2 0.4"
SHAPES["semantic"] = SHAPES["segment"]
MODELS = {"detect": "yolo11n.yaml", "segment": "yolo11n-seg.yaml", "classify": "yolo11n-cls.yaml"}
MODELS |= {"pose": "yolo11n-pose.yaml", "obb": "yolo11n-obb.yaml", "semantic": "yolo26n-sem.yaml"}


class InterruptError(Exception):
    pass


def write_data(root, task):
    """Image n has the class LABELS[n]."""
    for split in ("train", "val"):
        for item, label in enumerate(LABELS):
            folder = root / split / (str(label) if task == "classify" else "images")
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(noise(64, 64, item)).save(folder / f"{item:02}.png")
            if task != "classify":
                (root / split / "labels").mkdir(exist_ok=True)
                (root / split / f"labels/{item:02}.txt").write_text(f"{label} {SHAPES[task]}\n")
    if task == "classify":
        return root
    (root / "train/images/00-corrupt.png").write_bytes(b"Ultralytics drops this one")
    config = "train: train/images\nval: val/images\nnames: [a, b, c]\n"
    points = "kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\n" if task == "pose" else ""
    (root / "data.yaml").write_text(config + points)
    return root / "data.yaml"


def train(folder, task, feed=False):
    import ultralytics

    # It downloads a font for its plots, even when told to stay offline, unless it has one.
    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()
    received = {}

    def record(host):
        def preprocess(batch, original=host.preprocess_batch):
            names = batch.get("im_file")
            seen = [int(Path(name).stem) for name in names] if names else batch["cls"].tolist()
            received.setdefault(host.epoch, []).append(seen)
            return original(batch)

        host.preprocess_batch = preprocess

    def interrupt(host):
        if host.epoch == 3:
            raise InterruptError

    trainer = ef.adapters.ultralytics.trainer(ef.Balanced, feed=feed)
    data = write_data(folder / "data", task)
    settings = {"data": str(data), "imgsz": 64, "batch": 6, "seed": 5, "device": "cpu"}
    settings |= {"project": str(folder), "plots": False, "amp": False, "val": False}
    model = ultralytics.YOLO(MODELS[task])
    model.add_callback("on_train_start", record)
    if task != "detect":
        model.train(trainer=trainer, epochs=1, **settings)
        return received
    # On the CPU it turns its workers off. With them, its iterator runs ahead across epochs.
    model.add_callback("on_pretrain_routine_start", lambda host: setattr(host.args, "workers", 2))
    model.add_callback("on_train_epoch_start", interrupt)
    with contextlib.suppress(InterruptError):
        model.train(trainer=trainer, epochs=4, close_mosaic=2, **settings)
    model = ultralytics.YOLO(model.trainer.last)
    model.add_callback("on_train_start", record)
    model.train(trainer=trainer, resume=True)
    return received


if __name__ == "__main__":
    main(train)
