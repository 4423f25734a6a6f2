"""Train a small DETR from Hugging Face Transformers, without its image processor.

Run `python examples/detr.py [DATA]`. DATA has a "train" split, and is by default the demo dataset.
"""

import argparse

import torch
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

import evenfeed as ef


def small_detr(classes):
    backbone = ResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32, 64, 128], depths=[1] * 4, layer_type="basic"
    )
    config = DetrConfig(
        backbone_config=backbone, num_labels=classes, encoder_layers=1, decoder_layers=2
    )
    return DetrForObjectDetection(config)


def train(data, steps):
    torch.manual_seed(0)
    model = small_detr(len(data.classes)).to("cuda" if torch.cuda.is_available() else "cpu")
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4)
    loader = ef.Loader(
        data,
        ef.recipes.Detr(min_size=192, max_size=320),
        batch_size=4,
        strategy=ef.Weighted(ef.solve_weights(data)),
        framework="torch",
        device=model.device,
    )
    for step, batch in enumerate(loader.steps(steps), 1):
        loss = model(batch["pixel_values"], batch["pixel_mask"], labels=batch["labels"]).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimiser.step()
        optimiser.zero_grad()
        print(f"step {step} loss {loss:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--steps", type=int, default=100)
    path, steps = vars(parser.parse_args()).values()
    train(ef.load_dataset(path, split="train") if path else ef.demo_dataset(), steps)
