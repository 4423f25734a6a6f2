"""Ultralytics' own training loader, with its defaults. `folder` is what `write_yolo` has made."""

import contextlib
import io
import os
import tempfile

from benchmarks import work

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ.update(NO_ALBUMENTATIONS_UPDATE="1")
os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())

CLASSES = 91
SETTINGS = {
    "yolo": {},
    "yolo_segment": {"task": "segment"},
    "yolo_mixed": {"task": "segment", **work.MIXED},
    "yolo_filtered": {},
    "yolo_pose": {"task": "pose"},
    "yolo_obb": {"task": "obb"},
    "yolo_rotated": {"degrees": 180},
}


def settings(cores):
    """With no worker, OpenCV and torch may use every core."""
    return [{"workers": n} for n in (cores, cores + 1, 0)]


def training_set(folder, mode="train", size=work.SIZE, labels=None, **overrides):
    """Without Albumentations, which it uses only if that is installed, and which costs time.

    `labels` is the task whose files it reads, if that is not its own.
    """
    from ultralytics.cfg import get_cfg
    from ultralytics.data.build import build_yolo_dataset

    config = get_cfg(overrides={"imgsz": size, "task": "detect", "augmentations": [], **overrides})
    data = {"names": {n: str(n) for n in range(CLASSES)}, "nc": CLASSES, "channels": 3}
    data |= work.SKELETON if config.task == "pose" else {}
    images = folder / (labels or config.task) / "images"
    return build_yolo_dataset(config, str(images), work.BATCH, data, mode)


def batches(job, folder, cores, workers):
    from ultralytics.data.build import InfiniteDataLoader, seed_worker

    with contextlib.redirect_stdout(io.StringIO()):  # Its cache draws a progress bar.
        cache = "ram" if job.endswith(work.CACHED) else False
        own = SETTINGS[job.removesuffix(work.CACHED)]
        filters = work.six_filters() if job == "yolo_filtered" else []
        dataset = training_set(folder, cache=cache, augmentations=filters, **own)
    # Its `build_dataloader` makes the same, but allows no more workers than cores.
    loader = InfiniteDataLoader(
        dataset,
        work.BATCH,
        shuffle=True,
        num_workers=workers,
        prefetch_factor=2 if workers else None,
        collate_fn=dataset.collate_fn,
        worker_init_fn=seed_worker,
        drop_last=True,
    )
    while True:
        for batch in loader:
            yield batch["img"], [batch["cls"]]
