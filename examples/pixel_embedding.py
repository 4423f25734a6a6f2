"""Learn pixel embeddings that tell instances apart, with a loss that sees each instance equally.

Run `python examples/pixel_embedding.py`. It needs torch, and generates its data.
"""

import torch
from torch import nn
from torch.nn import functional

import evenfeed as ef

STEPS, POINTS, SIZE = 60, 16, 96


def instance_ids(masks):
    """[objects, height, width] masks as one [height, width] map of ids, with -1 for background."""
    is_covered, ids = masks.max(0)
    return torch.where(is_covered > 0, ids, -1)


def contrastive_loss(ids, embeddings):
    """Each point should be nearer to its own instance's points than to the others'."""
    unit = functional.normalize(embeddings)
    log_chances = (unit @ unit.T / 0.1).fill_diagonal_(-1e9).log_softmax(1)
    is_same = (ids[:, None] == ids).fill_diagonal_(False)
    neighbour_is_right = ids[log_chances.argmax(1)] == ids
    return -log_chances[is_same].mean(), neighbour_is_right


def main():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, padding=2, dilation=2),
        nn.ReLU(),
        nn.Conv2d(16, 8, 1),
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    recipe = ef.recipes.Detection(SIZE, masks=True, channels_first=True)
    loader = ef.Loader(ef.demo_dataset(), recipe, batch_size=4, framework="torch")

    def log(name, value, step):
        print(f"step {step:3}  {name} {value:.3f}")

    with loader, ef.summary.writing_to(log):
        for step, batch in enumerate(loader.steps(STEPS + 1)):
            # Instances of different images are different instances.
            ids = torch.stack([instance_ids(masks) for masks in batch["masks"]])
            ids = torch.where(ids < 0, -1, ids + 1000 * torch.arange(len(ids))[:, None, None])
            embeddings = model(batch["image"]).permute(0, 2, 3, 1)

            # A loss over all pixels would be quadratic in them, and ruled by the largest objects.
            loss, is_right = contrastive_loss(
                *ef.points.sample_instances(ids, embeddings, POINTS, seed=(0, step))
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            with ef.summary.scope("train"), ef.summary.record_if(step % 20 == 0):
                ef.summary.scalar("loss", loss, step=step)
                ef.summary.mean("neighbour_accuracy", is_right, step=step)


if __name__ == "__main__":
    main()
