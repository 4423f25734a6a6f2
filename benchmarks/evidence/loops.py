"""Training the classifier and the segmenter, in a plain loop on a Loader.

Like the detector's, each function trains one run. It tells its `run` of each step's loss, and after
each epoch gives it a function that makes the model's results, with some offsets subtracted.
"""

import numpy as np
import torch
from torch.nn import functional

import evenfeed as ef
from benchmarks.evidence.convolution import hastened
from benchmarks.evidence.networks import Classifier, Segmenter

HEAD_RATE, BACKBONE_RATE = 3e-3, 1e-3
PLAIN = {"workers": 0, "framework": "torch"}


def classifier(run):
    size, batch_size, model = 64, 64, Classifier(len(run.train.classes))
    augment = [ef.ops.ResizedCrop((0.5, 1)), ef.ops.Flip(), ef.ops.Photometric()]
    strategy = run.arm.strategy(run.train, run.epochs)
    fed = ef.forecast(strategy, run.train, batch_size=batch_size, seed=run.seed).logit_offsets
    offsets = torch.tensor(fed) if run.arm.has_offsets else 0
    val = ef.Loader(
        run.val, ef.recipes.Classification(size, mode="eval", fit="stretch"), 1, **PLAIN
    )
    images = torch.cat([batch["image"].clone() for batch in val])

    def loss(batch):
        return functional.cross_entropy(model(batch["image"]) + offsets, batch["label"])

    def predict(is_corrected):
        return torch.cat([*map(model, images.split(batch_size))]).numpy() - is_corrected * fed

    recipe = ef.recipes.Classification(size, augment=augment)
    _train(run, model, recipe, batch_size, strategy, loss, predict)


def segmenter(run):
    model, power = Segmenter(len(run.train.classes)), run.arm.loss_power
    weights = torch.tensor(ef.Labels(run.train).class_weights(power)).float() if power else None
    own = run.arm.ops(run.train, run.epochs)
    augment = [*own, ef.ops.Crop((0.5, 1)), ef.ops.Flip(), ef.ops.Photometric()]
    # Photos are scored at the middle of the training scales.
    val = ef.Loader(run.val, ef.recipes.Segmentation((270, 360), mode="eval"), 1, **PLAIN)

    def predict(_):
        for batch, size in zip(val, run.val.sizes.tolist(), strict=True):
            yield np.asarray(model.logits(batch["image"], size)[0].max(0).indices)

    recipe = ef.recipes.Segmentation(128, augment=augment)
    strategy = run.arm.strategy(run.train, run.epochs)
    _train(run, model, recipe, 16, strategy, lambda b: model.loss(b, weights), predict)


def _train(run, model, recipe, batch_size, strategy, loss_of, predict):
    """An epoch has the data's whole batches, whatever the strategy makes of the rest."""
    steps = len(run.train) // batch_size
    slow = {*model.fine.parameters(), *model.coarse.parameters()}
    hastened(model)
    learnt = [each for each in model.parameters() if each.requires_grad]
    groups = [{"params": [p for p in learnt if (p in slow) == own]} for own in (True, False)]
    optimiser = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [BACKBONE_RATE, HEAD_RATE], steps * run.epochs, pct_start=0.1
    )
    loader = ef.Loader(run.train, recipe, batch_size, strategy=strategy, seed=run.seed, **PLAIN)
    for epoch in range(run.epochs):
        model.train()
        loader.set_epoch(epoch)
        for batch in loader.steps(steps):
            loss = loss_of(batch)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            run.after_step(loss.item())
        model.eval()
        with torch.no_grad():
            run.after_epoch(epoch, predict)
