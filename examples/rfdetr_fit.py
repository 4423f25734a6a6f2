"""Fit RF-DETR on balanced batches that evenfeed makes. Its validation and checkpoints are its own.

Run `python examples/rfdetr_fit.py DATA`, with `rfdetr[train]` 1.13. DATA is a folder that RF-DETR
reads, such as a Roboflow export with "train" and "valid".
"""

import argparse

import torch
from rfdetr.config import RFDETRNanoConfig, TrainConfig
from rfdetr.training import RFDETRDataModule, RFDETRModelModule, build_trainer
from rfdetr.utilities.tensors import NestedTensor

import evenfeed as ef

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class BalancedData(RFDETRDataModule):
    def train_dataloader(self):
        # RF-DETR numbers the classes itself, and its validation must agree with our batches.
        folder, rows = self.train_config.dataset_dir, self.train_config.batch_size
        data = ef.load_dataset(folder, split="train", classes=self.class_names)
        recipe = ef.recipes.RTDetr(self.model_config.resolution, **IMAGENET)
        loader = ef.Loader(data, recipe, rows, strategy=ef.RepeatFactor(data), drop_last=True)
        return ef.adapters.torch.as_dataloader(loader)

    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        if isinstance(batch, dict):
            images = batch["pixel_values"]
            size = torch.tensor(images.shape[2:])
            targets = [
                {"boxes": t["boxes"], "labels": t["class_labels"], "size": size, "orig_size": size}
                for t in batch["labels"]
            ]
            batch = NestedTensor(images, torch.zeros_like(images[:, 0], dtype=bool)), targets
        return super().transfer_batch_to_device(batch, device, dataloader_idx)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--size", type=int, default=384, help="a multiple of 32")
    parser.add_argument("--folder", default="rfdetr_run")
    parser.add_argument("--scratch", action="store_true", help="download no weights")
    given = parser.parse_args()

    run = TrainConfig(dataset_dir=given.data, output_dir=given.folder, epochs=given.epochs)
    classes = len(ef.load_dataset(given.data, split="train").classes)
    weights = {"pretrain_weights": None} if given.scratch else {}
    model = RFDETRNanoConfig(num_classes=classes, resolution=given.size, **weights)
    module = RFDETRModelModule(model, run, load_encoder_weights=not given.scratch)
    trainer = build_trainer(run, model)
    trainer.fit(module, BalancedData(model, run))
    print(f"{trainer.global_step} steps, loss {trainer.callback_metrics['train/loss']:.3f}")


if __name__ == "__main__":
    main()
