"""`imagenet()` beside timm's own loader: its speed, and the accuracy that it trains a model to.

The second needs `make weights`.
"""

import contextlib
import copy
import random
import shutil
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import numpy as np
from PIL import Image

import evenfeed as ef
from benchmarks import work
from benchmarks.results import Ratio, divide, print_table

SIDE, BATCH, COPIES, SMOOTHING = 224, 128, 12, 0.1
GREY = np.rint(255 * work.MEAN).tolist()
# The fine-tuning is small enough for two cores: about half a minute a run.
SMALL_SIDE, SMALL_BATCH, STEPS, SEEDS, CROPS_PER_CLASS = 64, 32, 150, 3, 150
LEARNING_RATE, CONTEXT = 1e-3, 0.15


def timm_loader(folder, side, batch_size, workers, as_bytes):
    """As in timm's training script. With bytes, it leaves erasing to the GPU, and so does less."""
    import torch
    from timm.data import FastCollateMixup, ImageDataset, Mixup, create_transform

    steps = create_transform(
        side,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        re_prob=0.25,
        re_mode="pixel",
        use_prefetcher=as_bytes,
    )
    images = ImageDataset(str(folder), transform=steps)
    mix = (FastCollateMixup if as_bytes else Mixup)(
        0.8, 1.0, label_smoothing=SMOOTHING, num_classes=len(images.reader.class_to_idx)
    )
    return torch.utils.data.DataLoader(
        images,
        batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        collate_fn=mix if as_bytes else lambda rows: mix(*torch.utils.data.default_collate(rows)),
        drop_last=True,
    )


def our_loader(folder, side, batch_size, seed=0, cache="auto", **form):
    recipe = ef.recipes.Classification(
        side, augment=ef.ops.imagenet(), smoothing=SMOOTHING, channels_first=True, **form
    )
    data = ef.load_dataset(folder)
    return ef.Loader(data, recipe, batch_size, seed=seed, drop_last=True, cache=cache)


@contextlib.contextmanager
def class_folders(coco):
    with tempfile.TemporaryDirectory() as name:
        for n, item in enumerate(work.read_items(coco) * COPIES):
            Path(name, f"class {n % 100:02}").mkdir(exist_ok=True)
            shutil.copyfile(item.path, Path(name, f"class {n % 100:02}", f"{n}.jpg"))
        yield Path(name)


def epoch_rate(batches):
    started = time.perf_counter()
    return BATCH * sum(1 for _ in batches) / (time.perf_counter() - started)


def imagenet(coco, cores, rounds):
    """Each turn is a whole epoch. As in every benchmark, a first epoch has no cache."""
    with class_folders(coco) as folder:
        peers = [timm_loader(folder, SIDE, BATCH, n, as_bytes=True) for n in (cores, cores + 1)]
        peer = max(peers, key=lambda each: max(epoch_rate(each), epoch_rate(each)))
        rates = {"timm": [], "first epoch": [], "later epochs": []}
        ours = {
            name: our_loader(folder, SIDE, BATCH, cache=cache, dtype="uint8", fill=GREY)
            for name, cache in (("first epoch", None), ("later epochs", "auto"))
        }
        for _ in range(1 + min(rounds, 5)):
            rates["timm"].append(epoch_rate(peer))
            for name, loader in ours.items():
                rates[name].append(epoch_rate(loader))
    rates = {name: each[1:] for name, each in rates.items()}
    print_table("imagenet()", ("", "images/s"), [(n, f"{median(rates[n]):.0f}") for n in rates])
    return [
        Ratio(f"imagenet(), {name} / timm", divide(rates[name], rates["timm"]), at_least=target)
        for name, target in (("first epoch", 1.4), ("later epochs", 4))
    ]


def write_crops(data, folder):
    """Each object with some of its surroundings, in the folder of its class."""
    counts = np.zeros(len(data.classes), int)
    for item in np.random.default_rng(0).permutation(len(data)).tolist():
        sample = data[item]
        for label, box in zip(sample.labels, sample.boxes, strict=True):
            sides = box[2:] - box[:2]
            if counts[label] < CROPS_PER_CLASS and sides.min() >= 16:
                counts[label] += 1
                (own := folder / data.classes[label]).mkdir(parents=True, exist_ok=True)
                window = box + CONTEXT * np.append(-sides, sides)
                crop = Image.fromarray(sample.image).crop(window.tolist())
                crop.save(own / f"{counts[label]}.jpg", quality=95)


def fine_tuned(model, batches, steps):
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps)
    for _, (images, shares) in zip(range(steps), batches, strict=False):
        images = torch.as_tensor(images).contiguous(memory_format=torch.channels_last)
        torch.nn.functional.cross_entropy(model(images), torch.as_tensor(shares)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return model.eval()


def imagenet_accuracy(aquarium, cores, rounds, steps=STEPS, seeds=SEEDS):
    """Both arms start from the same weights, and are scored on timm's central crops."""
    import timm
    import torch

    torch.set_num_threads(cores)
    scores = {"evenfeed": [], "timm": []}
    with tempfile.TemporaryDirectory() as name:
        train, val = Path(name, "train"), Path(name, "val")
        for folder in train, val:
            write_crops(ef.load_dataset(aquarium, split=folder.name), folder)
        held = timm.data.ImageDataset(str(val), transform=timm.data.create_transform(SMALL_SIDE))
        images, truth = torch.utils.data.default_collate([held[n] for n in range(len(held))])
        for seed in range(seeds):
            torch.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            start = timm.create_model("resnet18.a1_in1k", True, num_classes=int(truth.max()) + 1)
            ours = our_loader(train, SMALL_SIDE, SMALL_BATCH, seed).steps(steps)
            theirs = timm_loader(train, SMALL_SIDE, SMALL_BATCH, 0, as_bytes=False)
            feeds = {
                "evenfeed": ((batch["image"], batch["label"]) for batch in ours),
                "timm": (batch for _ in range(steps) for batch in theirs),
            }
            for arm, batches in feeds.items():
                model = copy.deepcopy(start).to(memory_format=torch.channels_last)
                model = fine_tuned(model, batches, steps)
                with torch.no_grad():
                    scores[arm].append(
                        100 * (model(images).argmax(1) == truth).float().mean().item()
                    )
    rows = [(arm, *(f"{x:.1f}" for x in (mean(s), min(s), max(s)))) for arm, s in scores.items()]
    print_table("ResNet-18 on Aquarium's objects, accuracy in %", ("", "mean", "low", "high"), rows)
    gap, spread = mean(scores["timm"]) - mean(scores["evenfeed"]), max(map(np.ptp, scores.values()))
    return [
        Ratio("imagenet(), the gap to timm / the seeds' spread", [abs(gap) / spread], at_most=1)
    ]
