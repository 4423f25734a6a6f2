"""Checks the delivery of batches to a GPU, and times real training beside the stock loader.

    python -m benchmarks.gpu

The data is generated. Without a GPU, all of it runs on the CPU, smaller, and says so.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageDraw

import evenfeed as ef
from benchmarks.results import print_table
from evenfeed.frameworks import cuda_delivery
from evenfeed.loading.loader import stream_of
from tests.builders import leaves

NO_GPU = (
    "THERE IS NO GPU HERE. All checks ran on the CPU, which shows only that this program works. "
    "Pinning, the side stream and the speed on a GPU were not tested."
)
RECIPES = {
    "Yolo, segment": ef.recipes.Yolo(256, task="segment"),
    "RetinaNet, bfloat16": ef.recipes.RetinaNet(256, dtype="bfloat16"),
    "Torchvision, masks": ef.recipes.Torchvision(256, 384, masks=True),
    "Detr, masks": ef.recipes.Detr(256, 384, masks=True),
    "a function": lambda sample, rng: {"noise": rng.random((256, 256), np.float32)},
}
MODELS = {"detect": "yolo11n", "segment": "yolo11n-seg", "classify": "yolo11n-cls"}
WARM_STEPS = 10


def write_data(folder, count, width):
    """Triangles on smooth noise, as JPEGs, in the layouts for polygons and for classes."""
    rng, size = np.random.default_rng(0), (width, width * 3 // 4)
    for split, items in ("train", count), ("val", 8):
        for item in range(items):
            image = Image.fromarray(rng.integers(0, 256, (120, 160, 3), np.uint8)).resize(size)
            lines = []
            for label in [item % 3, *rng.integers(0, 3, rng.geometric(0.2))]:
                corners = rng.uniform(0, 0.7, 2) + rng.uniform(0.1, 0.3) * np.eye(3, 2)
                ImageDraw.Draw(image).polygon([*(corners * size).flat], 255 << 8 * int(label))
                lines.append(" ".join(map(str, [label, *corners.flat])))
            for kind in f"objects/{split}/images", f"classes/{split}/{item % 3}":
                (folder / kind).mkdir(parents=True, exist_ok=True)
                image.save(folder / kind / f"{item}.jpg", quality=90)
            (folder / f"objects/{split}/labels").mkdir(exist_ok=True)
            (folder / f"objects/{split}/labels/{item}.txt").write_text("\n".join(lines))
    config = "train: train/images\nval: val/images\nnames: [a, b, c]\n"
    (folder / "objects/data.yaml").write_text(config)


def as_bytes(array):
    if isinstance(array, torch.Tensor):
        return array.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
    return array.tobytes()


def check_delivery(data, recipe, device, steps):
    """Each batch is read on a device that lags behind, and must equal NumPy's, also when kept.

    Returns how many blocks of memory were made after the first steps.
    """
    loader = ef.Loader(data, recipe, 4, framework="torch", device=device)
    pool, blocks, copies, kept = stream_of(loader).context.pool, [], [], {}
    allocate, busy = pool._allocate, torch.ones((64 if device == "cpu" else 4096,) * 2).to(device)

    def watched(size):
        block = allocate(size)
        blocks.append((len(copies), torch.from_numpy(block).is_pinned()))
        return block

    pool._allocate = watched
    for step, batch in enumerate(loader.steps(steps)):
        busy @ busy
        copies.append({name: each.clone() for name, each in leaves(batch).items()})
        if step in (0, 3):
            kept[step] = leaves(batch)
    for step, batch in enumerate(ef.Loader(data, recipe, 4).steps(steps)):
        for name, expected in leaves(batch).items():
            for found in copies[step][name], kept.get(step, copies[step])[name]:
                assert found.device.type == device, f"{name} is on {found.device}"
                assert as_bytes(found) == as_bytes(expected), f"{name} differs at step {step}"
    assert blocks, "No block came from the pool."
    assert device != "cuda" or all(is_pinned for _, is_pinned in blocks), "A block is not pinned."
    return sum(step > WARM_STEPS for step, _ in blocks)


def check_refused_pinning():
    """Flags that do not exist make CUDA refuse. The next kernel must not get that error."""
    with mock.patch.object(cuda_delivery, "_HOST_REGISTER_PORTABLE", 0xFFF0):
        assert cuda_delivery._registered_block(2**20, "cuda") is None
    assert torch.ones(4, device="cuda").sum().item() == 4


def training_rates(folder, task, feed, device, settings):
    """The images a second of the first epoch and of the last, in Ultralytics' own trainer."""
    import ultralytics

    def mark(times, host):
        if device != "cpu":
            getattr(torch, device).synchronize()
        times.append(time.perf_counter())

    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()  # It would download a font.
    model, starts, ends = ultralytics.YOLO(f"{MODELS[task]}.yaml"), [], []
    model.add_callback("on_train_epoch_start", partial(mark, starts))
    model.add_callback("on_train_epoch_end", partial(mark, ends))
    # The check that precedes mixed precision downloads a model.
    with mock.patch("ultralytics.engine.trainer.check_amp", return_value=device == "cuda"):
        model.train(
            trainer=ef.adapters.ultralytics.trainer(feed=True) if feed else None,
            data=str(folder / ("classes" if task == "classify" else "objects/data.yaml")),
            project=str(folder / "runs"),
            device=0 if device == "cuda" else device,
            cache=not feed and "ram",
            plots=False,
            val=False,
            **settings | {"imgsz": min(settings["imgsz"], 224)} if task == "classify" else settings,
        )
    assert model.trainer.loss.isfinite().all()
    images = len(model.trainer.train_loader.dataset)
    return [images / (ends[n] - starts[n]) for n in (0, -1)]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="*", choices=MODELS, default=list(MODELS))
    tasks = parser.parse_args(arguments).tasks
    found = [name for name in ("cuda", "mps") if getattr(torch, name).is_available()]
    device = found[0] if found else "cpu"
    # Apple's GPUs are slower, and the run must end within ten minutes.
    count, size, steps = {"cuda": (1024, 640, 90), "mps": (128, 640, 90), "cpu": (16, 64, 24)}[
        device
    ]
    with tempfile.TemporaryDirectory() as name:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
        os.environ.update(NO_ALBUMENTATIONS_UPDATE="1")
        os.environ.setdefault("YOLO_CONFIG_DIR", name)
        write_data(folder := Path(name), count, size)
        data = ef.load_dataset(folder / "objects", split="train")
        rows = [(n, "equal", check_delivery(data, r, device, steps)) for n, r in RECIPES.items()]
        print_table(f"Delivery to {device}", ("", "to NumPy's", "blocks made later"), rows)
        if device == "cuda":
            check_refused_pinning()
        rows, settings = [], {"imgsz": size, "epochs": 3, "batch": 16, "close_mosaic": 0}
        for task in tasks:
            stock, ours = (training_rates(folder, task, f, device, settings) for f in (False, True))
            for epoch, a, b in zip(("first", "last"), stock, ours, strict=True):
                rows.append((task, epoch, f"{a:.0f}", f"{b:.0f}", f"{b / a:.2f}"))
        columns = "", "epoch", 'stock, cache="ram"', "feed=True", "ratio"
        print_table(f"Training on {device}, images/s", columns, rows)
    print(NO_GPU if device == "cpu" else f"All checks passed on {device}.")


if __name__ == "__main__":
    main()
