"""Train a small network to give each pixel a class, with rare classes shown more often.

Run `python examples/segmenter.py [DATA] [--void VALUE]`. DATA has label maps or instance masks in a
"train" and a "val" split, and is by default the demo dataset. For CamVid, pass `--void 11`.
"""

import argparse

import torch
from torch import nn
from torch.nn import functional

import evenfeed as ef

BATCH, IGNORE = 16, 255


def block(inputs, outputs, stride=1, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.fine = nn.Sequential(block(3, 16, 2), block(16, 32, 2))
        self.coarse = nn.Sequential(block(32, 64, 2), block(64, 64, 1, 2), block(64, 32, 1, 4))
        self.head = nn.Conv2d(32, classes, 1)

    def forward(self, images):
        fine = self.fine(images)
        coarse = functional.interpolate(self.coarse(fine), fine.shape[2:], mode="bilinear")
        return functional.interpolate(self.head(fine + coarse), images.shape[2:], mode="bilinear")


def class_names(data):
    """Instance masks leave pixels uncovered, which the recipe makes one more class."""
    has_background = ef.recipes.Segmentation(ignore=IGNORE).bind(data).background
    return [*data.classes, "background"] if has_background else list(data.classes)


def train(data, size, steps):
    torch.manual_seed(0)
    model = Network(len(class_names(data)))
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=max(steps, 4))
    # At scale 1 the whole image fits the output, so a small `size` still shows the scene.
    augment = [ef.ops.Affine((0.8, 1.6), translate=0.2), ef.ops.Flip(), ef.ops.Photometric()]
    recipe = ef.recipes.Segmentation(size, augment=augment, ignore=IGNORE, channels_first=True)
    strategy = ef.Weighted(ef.solve_weights(data))
    loader = ef.Loader(data, recipe, BATCH, strategy=strategy, framework="torch")
    for step, batch in enumerate(loader.steps(steps), 1):
        logits = model(batch["image"])
        loss = functional.cross_entropy(logits, batch["label_map"], ignore_index=IGNORE)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step == 1 or step % 25 == 0:
            print(f"step {step} loss {loss:.3f}")
    return model.eval()


@torch.no_grad()
def class_ious(model, data, size):
    count, pairs = len(class_names(data)), 0
    recipe = ef.recipes.Segmentation(size, mode="eval", ignore=IGNORE, channels_first=True)
    for batch in ef.Loader(data, recipe, BATCH, framework="torch"):
        truth, found = batch["label_map"], model(batch["image"]).argmax(1)
        pairs += (truth * count + found)[truth != IGNORE].bincount(minlength=count**2)
    confusion = pairs.reshape(count, count)
    return confusion.diag() / (confusion.sum(0) + confusion.sum(1) - confusion.diag())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--void", type=int)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=300)
    run = parser.parse_args()
    training, validation = (
        ef.load_dataset(run.data, split=name, void=run.void) if run.data else ef.demo_dataset(name)
        for name in ("train", "val")
    )
    ious = class_ious(train(training, run.size, run.steps), validation, run.size)
    for name, iou in zip(class_names(validation), ious.tolist(), strict=True):
        print(f"{name}: {iou:.3f}")
    print(f"mean IoU {ious.nanmean():.3f}")
