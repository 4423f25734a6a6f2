"""What balancing is worth in 400 steps: a small detector and a small segmenter, trained alike.

    python -m benchmarks.short_runs AQUARIUM CAMVID

Each run's result is kept as it ends, so a stopped benchmark goes on where it was. Every setting was
fixed before any run was scored. `make weights` fetches the pretrained ResNet.
"""

import argparse
import json
import math
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchvision import ops

import evenfeed as ef
from benchmarks.balance import tuned
from benchmarks.evidence.networks import STRIDE, Network, Segmenter
from benchmarks.results import print_table

STEPS, BATCH, SIZE, SCALES = 400, 16, 128, (0.5, 1.0)
RATE, BACKBONE_RATE = 3e-3, 1e-3
# Photos are scored at the middle of the training scales.
AQUARIUM_SIZE, CAMVID_SIZE = 384, (270, 360)
AUGMENT = [ef.ops.Crop(SCALES), ef.ops.Flip(), ef.ops.Photometric()]


class Detector(Network):
    """As in FCOS, on one level: the cells near a box's centre learn its class and its sides."""

    def __init__(self, classes):
        super().__init__(4 + classes)
        nn.init.normal_(self.head[-1].weight, std=0.01)
        nn.init.constant_(self.head[-1].bias[4:], -math.log(99))

    def cells(self, images):
        """Each cell's centre [cells, 2], its box [B, cells, 4] as xyxy, and its logits."""
        outputs = self(images)
        ys, xs = torch.meshgrid(*map(torch.arange, outputs.shape[2:]), indexing="ij")
        centres, outputs = (
            (torch.stack([xs, ys], 2).view(-1, 2) + 0.5) * STRIDE,
            outputs.flatten(2).mT,
        )
        sides = 2 * STRIDE * outputs[..., :4].clamp(max=4).exp()
        boxes = torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], 2)
        return centres, boxes, outputs[..., 4:]

    def loss(self, batch, class_weights):
        centres, boxes, logits = self.cells(batch["image"])
        slots = max(int(batch["num_boxes"].max()), 1)
        truth, classes = batch["boxes"][:, :slots], batch["classes"][:, :slots]
        middles, sides = (truth[..., :2] + truth[..., 2:]) / 2, truth[..., 2:] - truth[..., :2]
        reach = (sides / 2).clamp(STRIDE / 2, 1.5 * STRIDE)
        is_near = ((centres[:, None] - middles[:, None]).abs() <= reach[:, None]).all(3)
        areas = torch.where(is_near & (classes >= 0)[:, None], sides.prod(2)[:, None], math.inf)
        least, owners = areas.min(2)
        rows, cells = least.isfinite().nonzero(as_tuple=True)
        labels, wanted = classes[rows, owners[rows, cells]], truth[rows, owners[rows, cells]]
        targets, weights = torch.zeros_like(logits), torch.ones_like(logits)
        targets[rows, cells, labels] = 1
        if class_weights is not None:  # An object still weighs 1 on average.
            weights[rows, cells] = (class_weights[labels] / class_weights[labels].mean())[:, None]
        of_classes = (ops.sigmoid_focal_loss(logits, targets) * weights).sum()
        of_boxes = (
            ops.generalized_box_iou_loss(boxes[rows, cells], wanted) @ weights[rows, cells, 0]
        )
        return (of_classes + of_boxes) / max(len(rows), 1)

    def detect(self, images):
        """Each image's 100 best boxes, with their scores and classes."""
        for boxes, logits in zip(*self.cells(images)[1:], strict=True):
            scores, places = logits.sigmoid().flatten().topk(1500)
            boxes, classes = boxes[places // logits.shape[1]], places % logits.shape[1]
            kept = ops.batched_nms(boxes, scores, classes, 0.5)[:100]
            yield boxes[kept], scores[kept], classes[kept]


def solved(data):
    return ef.Weighted(ef.solve_weights(data))


def repeat_factors(data):
    """The most even ones at the effective sample size of `solve_weights`."""
    trials = [tuned(ef.Labels(data), instance_aware) for instance_aware in (False, True)]
    return ef.RepeatFactor(data, **min(trials, key=lambda trial: trial[0])[1])


# Each has its strategy, its further ops, and the power of its loss weights.
METHODS = {
    "Shuffling": (ef.Shuffle, [], None),
    "Loss weights": (ef.Shuffle, [], 0.5),
    "Tuned repeat factors": (repeat_factors, [], None),
    "Solved weights and Aim": (solved, [ef.ops.Aim()], None),
    "The same and CopyPaste(2)": (solved, [ef.ops.Aim(), ef.ops.CopyPaste(2)], None),
}


def train(model, data, recipe, method, seed):
    make_strategy, _, power = METHODS[method]
    weights = None if power is None else torch.tensor(ef.Labels(data).class_weights(power)).float()
    backbone = {*model.fine.parameters(), *model.coarse.parameters()}
    learnt = [each for each in model.parameters() if each.requires_grad]
    groups = [{"params": [p for p in learnt if (p in backbone) == own]} for own in (True, False)]
    optimiser = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [BACKBONE_RATE, RATE], STEPS, pct_start=0.1
    )
    options = {"seed": seed, "workers": 0, "framework": "torch", "cache": "memory"}
    model.to(memory_format=torch.channels_last)
    for batch in ef.Loader(data, recipe, BATCH, strategy=make_strategy(data), **options).steps(
        STEPS
    ):
        model.loss(batch, weights).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return model.eval().requires_grad_(False)


def aquarium(folder, method, seed):
    """Each class's AP50, and its objects in the training data."""
    data, val = (ef.load_dataset(folder, split=split) for split in ("train", "val"))
    augment = [*AUGMENT, *METHODS[method][1], ef.ops.Drop(visible=0.3)]
    recipe = ef.recipes.Detection(SIZE, augment=augment, box_format="xyxy")
    model = train(Detector(len(data.classes)), data, recipe, method, seed)
    recipe = ef.recipes.Detection(AQUARIUM_SIZE, mode="eval", box_format="xyxy")
    loader, results = ef.Loader(val, recipe, 1, workers=0, framework="torch"), []
    for batch in loader:
        # No training crop has padding, so the network must not be shown any here.
        original, _, scale, _ = batch["image_info"][0]
        height, width = (original * scale).round().int().tolist()
        found = model.detect(batch["image"][:, :height, :width])
        results += loader.to_coco(batch, *zip(*found, strict=True))
    return ef.evaluate(results, val).class_ap50, ef.Labels(data).instance_counts


def camvid(folder, method, seed):
    """Each class's IoU over the whole maps, and its pixels in the training data."""
    data, val = (ef.load_dataset(folder, split=split, void=11) for split in ("train", "val"))
    recipe = ef.recipes.Segmentation(SIZE, augment=[*AUGMENT, *METHODS[method][1]])
    model, count = (
        train(Segmenter(len(data.classes)), data, recipe, method, seed),
        len(data.classes),
    )
    recipe, pairs = ef.recipes.Segmentation(CAMVID_SIZE, mode="eval"), 0
    for batch in ef.Loader(val, recipe, 1, workers=0, framework="torch"):
        truth = val[batch["index"].item()].label_map
        found = model.logits(batch["image"], truth.shape)[0].max(0).indices.numpy()
        pairs += np.bincount((truth * count + found)[truth >= 0], minlength=count**2)
    confusion = pairs.reshape(count, count)
    union = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    return confusion.diagonal() / union, ef.Labels(data).instance_counts


def run(file, name, folder, method, seed):
    """The scores from the rarest class to the commonest, from `file` if it has them."""
    if not file.exists():
        torch.set_num_threads(1)  # Sums in another order would give other figures.
        torch.manual_seed(seed)
        with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
            scores, counts = {"aquarium": aquarium, "camvid": camvid}[name](folder, method, seed)
        file.with_suffix(".part").write_text(json.dumps(scores[counts.argsort()].tolist()))
        file.with_suffix(".part").replace(file)
    return json.loads(file.read_text())


SEEDS = range(3)
TABLES = {
    "aquarium": ("AP50", list(METHODS)),
    "camvid": ("IoU", [method for method in METHODS if "CopyPaste" not in method]),
}


def summary(by_seed):
    percent = 100 * by_seed
    return f"{percent.mean():.1f} ({percent.min():.1f} to {percent.max():.1f})"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.short_runs", description=__doc__)
    parser.add_argument("aquarium", type=Path, help="Roboflow's Aquarium dataset")
    parser.add_argument("camvid", type=Path, help="CamVid, in SegNet's form with 11 classes")
    parser.add_argument("--results", type=Path, default=Path("build/short_runs"))
    parser.add_argument("--cores", type=int, default=2)
    given = parser.parse_args()
    given.results.mkdir(parents=True, exist_ok=True)
    os.environ["HF_HUB_OFFLINE"] = "1"

    with ProcessPoolExecutor(given.cores, multiprocessing.get_context("spawn")) as pool:
        jobs = {}
        for seed in SEEDS:
            for name, (_, methods) in TABLES.items():
                for method in methods:
                    file, folder = (
                        given.results / f"{name}, {method}, {seed}.json",
                        vars(given)[name],
                    )
                    jobs[name, method, seed] = pool.submit(run, file, name, folder, method, seed)
    for name, (figure, methods) in TABLES.items():
        rows = []
        for method in methods:
            scores = np.array([jobs[name, method, seed].result() for seed in SEEDS])
            rare = scores[:, : round(scores.shape[1] / 3)]
            rows.append((method, summary(rare.mean(axis=1)), summary(scores.mean(axis=1))))
        print_table(f"{name}: {figure} in %, over seeds", ("", "rarest third", "all classes"), rows)


if __name__ == "__main__":
    main()
