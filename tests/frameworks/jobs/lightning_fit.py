"""Fits a model with Lightning, and returns the batches that each epoch's steps received."""

import os
import warnings

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import evenfeed as ef
from tests.frameworks.jobs.common import LABELS, join_the_job, length_sampler, main, strategy


class Model(lightning.LightningModule):
    def __init__(self, sampler):
        super().__init__()
        self.sampler = sampler
        self.weight, self.received = torch.nn.Parameter(torch.ones(1)), {}

    def training_step(self, batch):
        self.received.setdefault(self.current_epoch, []).append(batch.tolist())
        return (self.weight * batch).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


class ModelWithHooks(Model):
    """As in docs/samplers.md."""

    steps_done = None

    def on_train_batch_start(self, batch, batch_idx):
        is_last = batch_idx + 1 == self.trainer.num_training_batches
        self.steps_done = len(self.sampler) if is_last else batch_idx + 1

    def on_save_checkpoint(self, checkpoint):
        checkpoint["sampler"] = self.sampler.state_dict(steps_done=self.steps_done)

    def on_load_checkpoint(self, checkpoint):
        self.sampler.load_state_dict(checkpoint["sampler"])


def fit(
    folder,
    *,
    workers=0,
    stateful=False,
    hooks=False,
    limit=None,
    inject=False,
    resume=None,
    callbacks=(),
    by_length=None,
):
    size = int(os.getenv("WORLD_SIZE", "1"))
    sampler = ef.BatchSampler(strategy(), 8 // size, world_size="auto")
    sampler = sampler if by_length is None else length_sampler(world_size="auto", **by_length)
    kind = StatefulDataLoader if stateful else DataLoader
    loader = kind(range(len(LABELS)), batch_sampler=sampler, num_workers=workers)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=size,
        plugins=[TorchElasticEnvironment()] if size > 1 else [],
        use_distributed_sampler=inject,
        max_epochs=3,
        limit_train_batches=limit,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        logger=False,
        default_root_dir=folder,
    )
    model = (ModelWithHooks if hooks else Model)(sampler)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.fit(model, loader, ckpt_path=resume)
    ours = [str(each.message) for each in caught if each.category is ef.EvenfeedWarning]
    return {"epochs": model.received, "warnings": ours}


def distributed(folder):
    join_the_job(folder)
    result = fit(folder, workers=1)
    result["by length"] = fit(folder, by_length={"steps": 6})
    result["without steps"] = fit(folder, by_length={})["warnings"]
    try:
        fit(folder, inject=True)
    except ef.EvenfeedError as error:
        result["refusal"] = str(error)
    return result


def resumed(folder, **options):
    """Runs from checkpoints in the middle of epoch 1, on its last batch, and after it."""
    by_step = ModelCheckpoint(folder, "{step}", every_n_train_steps=4, save_top_k=-1)
    by_epoch = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    fit(folder, callbacks=[by_step, by_epoch], **options)
    names = ["epoch=1"] if "limit" in options else ["step=16", "step=24", "epoch=1"]
    return {name: fit(folder, resume=folder / f"{name}.ckpt", **options) for name in names}


if __name__ == "__main__":
    main(lambda folder, job, **options: globals()[job](folder, **options))
