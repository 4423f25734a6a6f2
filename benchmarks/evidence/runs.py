"""One run: a method trains a network, which is then scored on the validation photos.

Every setting here was fixed before any run was scored.
"""

import json
import warnings

import numpy as np
import torch

import evenfeed as ef
from benchmarks.balance import tuned
from benchmarks.evidence.networks import Detector, Segmenter

STEPS, BATCH, SIZE, SCALES = 400, 16, 128, (0.5, 1.0)
RATE, BACKBONE_RATE = 3e-3, 1e-3
# Photos are scored at the middle of the training scales.
AQUARIUM_SIZE, CAMVID_SIZE = 384, (270, 360)
AUGMENT = [ef.ops.Crop(SCALES), ef.ops.Flip(), ef.ops.Photometric()]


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
