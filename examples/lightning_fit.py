"""Fit the detector of `retinanet.py` with Lightning, whose checkpoints keep the loader's position.

Run `python examples/lightning_fit.py [DATA] --folder run`, and again with more `--steps` to go on.
DATA has a "train" split, and is by default the demo dataset.
"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from retinanet import GLOBAL_BATCH, Detector, loss_of, recipe

import evenfeed as ef


class Task(lightning.LightningModule):
    def __init__(self, data):
        super().__init__()
        self.data, self.detector = data, Detector(len(data.classes))

    def train_dataloader(self):
        rows, strategy = GLOBAL_BATCH // self.trainer.world_size, ef.RepeatFactor(self.data)
        loader = ef.Loader(self.data, recipe("train"), rows, strategy=strategy, drop_last=True)
        return ef.adapters.torch.as_dataloader(loader)

    def training_step(self, batch):
        loss = loss_of(self.detector, batch)
        self.print(f"step {self.global_step + 1} loss {loss:.3f}")
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.003)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--folder", type=Path, default="lightning_run")
    path, steps, folder = vars(parser.parse_args()).values()

    lightning.seed_everything(0)
    saver = ModelCheckpoint(folder, "latest", every_n_train_steps=10, enable_version_counter=False)
    trainer = lightning.Trainer(
        max_steps=steps, callbacks=[saver], logger=False, enable_progress_bar=False
    )
    task = Task(ef.load_dataset(path, split="train") if path else ef.demo_dataset())
    saved = folder / "latest.ckpt"
    trainer.fit(task, ckpt_path=saved if saved.exists() else None, weights_only=True)


if __name__ == "__main__":
    main()
