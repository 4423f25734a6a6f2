"""Does balance help a model? Each strategy trains for equal steps, with the same settings.

    python -m benchmarks.accuracy AQUARIUM

The settings were fixed on training losses and scores alone, before any validation. The probe
downloads timm's resnet18.a1_in1k.
"""

import argparse
import math
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
from torch.nn import functional

import evenfeed as ef
from benchmarks.results import print_table
from examples import retinanet

STRATEGIES = {
    "Shuffle": ef.Shuffle,
    "RepeatFactor": ef.RepeatFactor,
    "Weighted, solved": lambda labels: ef.Weighted(ef.solve_weights(labels)),
    "Balanced, strength 0.5": lambda labels: ef.Balanced(labels, strength=0.5),
    "Balanced": ef.Balanced,
}
DETECTOR_STEPS, DETECTOR_SEEDS = 500, 3
PROBE_STEPS, PROBE_SEEDS, PROBE_BATCH, CROP_SIZE = 500, 10, 32, 96
RARE_CLASSES = 3


def detector_run(name, seed):
    """AP50 on the demo dataset: over all classes, the rare ones, and the others."""
    data, val = ef.demo_dataset(), ef.demo_dataset("val")
    loader = ef.Loader(
        data,
        retinanet.recipe("train"),
        retinanet.GLOBAL_BATCH,
        strategy=STRATEGIES[name](data),
        seed=seed,
        workers=0,
        framework="torch",
        cache="memory",
    )
    torch.manual_seed(seed)
    model = retinanet.Detector(len(data.classes)).to(memory_format=torch.channels_last)
    for _ in retinanet.train(model, loader, DETECTOR_STEPS):
        pass
    return by_rarity(retinanet.ap50_by_class(val, retinanet.detect(model, val)).numpy(), data)


def detector():
    runs = {
        name: [detector_run(name, seed) for seed in range(DETECTOR_SEEDS)] for name in STRATEGIES
    }
    report("Detector, AP50", ("all classes", "rare", "others"), runs)


@torch.no_grad()
def crop_features(backbone, data):
    """Features and labels of every object."""
    crops = [
        item.image[int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)].copy()
        for item in data
        for x0, y0, x1, y1 in item.boxes
    ]
    objects = ef.Dataset.from_arrays(crops, labels=data.objects.labels, classes=data.classes)
    recipe = ef.recipes.Classification(CROP_SIZE, mode="eval", channels_first=True)
    loader = ef.Loader(objects, recipe, 64, workers=0, framework="torch")
    features, labels = zip(*((backbone(b["image"]), b["label"]) for b in loader), strict=True)
    return torch.cat(features), torch.cat(labels)


def probe_run(strategy, seed, train, val, data):
    """Accuracy, then recall averaged over all classes, the rare ones, and the others."""
    (features, labels), (val_features, val_labels) = train, val
    torch.manual_seed(seed)
    head = torch.nn.Linear(features.shape[1], len(data.classes))
    optimiser = torch.optim.AdamW(head.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, PROBE_STEPS)
    sampler, batches = ef.BatchSampler(strategy, PROBE_BATCH, seed=seed, drop_last=True), []
    while len(batches) < PROBE_STEPS:
        batches += sampler
    for rows in batches[:PROBE_STEPS]:
        optimiser.zero_grad()
        functional.cross_entropy(head(features[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    is_right, truth = (head(val_features).argmax(1) == val_labels).numpy(), val_labels.numpy()
    return [is_right.mean(), *by_rarity(np.bincount(truth, is_right) / np.bincount(truth), data)]


def probe(aquarium):
    splits = [ef.load_dataset(aquarium, split=split) for split in ("train", "val")]
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    train, val = (crop_features(backbone, split) for split in splits)
    for split, (_, labels) in zip(splits, (train, val), strict=True):
        print(dict(zip(split.classes, labels.bincount().tolist(), strict=True)))
    runs = {}
    # Capped takes only one class per item, and warns that it leaves out much of a long tail.
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
        for name, make in (STRATEGIES | {"Capped": ef.Capped}).items():
            strategy = make(train[1])
            runs[name] = [probe_run(strategy, s, train, val, splits[0]) for s in range(PROBE_SEEDS)]
    report("Linear probe", ("accuracy", "mean recall", "rare", "others"), runs)


def by_rarity(scores, train):
    order = np.argsort(ef.Labels(train).instance_counts)
    return [scores[part].mean() for part in (order, order[:RARE_CLASSES], order[RARE_CLASSES:])]


def report(title, columns, runs):
    rows = [
        (
            name,
            *(f"{100 * np.mean(c):.1f} ± {100 * np.std(c, ddof=1):.1f}" for c in np.transpose(r)),
        )
        for name, r in runs.items()
    ]
    print_table(f"{title}, in %: mean ± deviation over seeds", ("", *columns), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("aquarium", type=Path, help="Roboflow's Aquarium dataset, in any format")
    aquarium = parser.parse_args().aquarium
    torch.set_num_threads(1)  # sums in another order would give other figures
    probe(aquarium)
    detector()
