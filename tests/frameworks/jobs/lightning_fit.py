"""Fits a model with Lightning, and returns the batches that each epoch's steps received."""

import os
import warnings
from functools import partial

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import evenfeed as ef
from tests.frameworks.jobs.common import (
    LABELS,
    join_the_job,
    length_sampler,
    main,
    numbers_loader,
    refusal,
    strategy,
)


class Model(lightning.LightningModule):
    def __init__(self, sampler):
        super().__init__()
        self.sampler = sampler
        self.weight, self.received = torch.nn.Parameter(torch.ones(1)), {}

    def training_step(self, batch):
        batch = batch["index"] if isinstance(batch, dict) else batch
        self.received.setdefault(self.current_epoch, []).append(batch.tolist())
        return (self.weight * batch).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


class ModelThatCountsSteps(Model):
    """As one with a schedule of learning rates does. Lightning then starts its workers early."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == 36
        return super().configure_optimizers()


class ModelThatValidates(Model):
    def val_dataloader(self):
        return DataLoader(range(12), batch_sampler=ef.BatchSampler(ef.Sequential(12), 4))

    def validation_step(self, batch, batch_idx):
        assert batch[0] == 4 * batch_idx


class ModelWithHooks(Model):
    """As in docs/resuming.md."""

    steps_done = None

    def on_train_batch_start(self, batch, batch_idx):
        is_last = batch_idx + 1 == self.trainer.num_training_batches
        self.steps_done = len(self.sampler) if is_last else batch_idx + 1

    def on_save_checkpoint(self, checkpoint):
        checkpoint["sampler"] = self.sampler.state_dict(steps_done=self.steps_done)

    def on_load_checkpoint(self, checkpoint):
        self.sampler.load_state_dict(checkpoint["sampler"])


MODELS = {"hooks": ModelWithHooks, "counting": ModelThatCountsSteps, "valid": ModelThatValidates}


def fit(
    folder,
    *,
    workers=0,
    stateful=False,
    model=None,
    flat=False,
    loaded=None,
    limit=None,
    inject=False,
    resume=None,
    callbacks=(),
    by_length=None,
    max_steps=-1,
    own=False,
    save_after=None,
):
    size = int(os.getenv("WORLD_SIZE", "1"))
    sampler = ef.BatchSampler(strategy(), 8 // size, world_size="auto")
    sampler = sampler if by_length is None else length_sampler(world_size="auto", **by_length)
    kind = StatefulDataLoader if stateful else DataLoader
    loader = kind(range(len(LABELS)), batch_sampler=sampler, num_workers=workers)
    if flat:
        indices = ef.IndexSampler(ef.Shuffle(len(LABELS)))
        loader = kind(loader.dataset, 8, sampler=indices, num_workers=workers)
    if own:
        loader = ef.adapters.torch.as_dataloader(numbers_loader(8))
    if loaded:
        sampler.load_state_dict(sampler.state_dict() | loaded)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=size,
        plugins=[TorchElasticEnvironment()] if size > 1 else [],
        use_distributed_sampler=inject,
        max_epochs=3,
        max_steps=max_steps,
        limit_train_batches=limit,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
        default_root_dir=folder,
    )
    model = MODELS.get(model, Model)(sampler)
    trainer.fit(model, loader, ckpt_path=resume)
    if save_after:
        trainer.save_checkpoint(save_after)
    return model.received


def distributed(folder):
    join_the_job(folder)
    return {
        "epochs": fit(folder, workers=1),
        "by length": fit(folder, by_length={"steps": 6}),
        "without steps": refusal(lambda: fit(folder, by_length={})),
        "injected": refusal(lambda: fit(folder, inject=True)),
    }


def resumes(folder, **options):
    """Runs from checkpoints in the middle of epoch 1, on its last batch, and after it."""
    by_step = ModelCheckpoint(folder, "{step}", every_n_train_steps=4, save_top_k=-1)
    by_epoch = ModelCheckpoint(
        folder, "{epoch}", save_top_k=-1, save_on_train_epoch_end=options.get("model") != "valid"
    )
    fit(folder, callbacks=[by_step, by_epoch], **options)
    names = ["epoch=1"] if "limit" in options else ["step=16", "step=24", "epoch=1"]
    return {name: fit(folder, resume=folder / f"{name}.ckpt", **options) for name in names}


def stopped(folder, **options):
    """A run that `max_steps` ends within epoch 1, and another that goes on from there."""
    fit(folder, callbacks=[ModelCheckpoint(folder, "last")], max_steps=16, **options)
    return fit(folder, resume=folder / "last.ckpt", max_steps=24, **options)


def saved_after(folder, steps, **options):
    """The same from a checkpoint that is saved once `fit` has dropped the loader's iterator."""
    options |= {"stateful": True, "workers": 1}
    fit(folder, max_steps=steps, save_after=folder / "after.ckpt", **options)
    return fit(folder, resume=folder / "after.ckpt", max_steps=24, **options)


def resumed(folder, cases):
    kinds = {}, {"workers": 1}, {"own": True}, {"model": "hooks", "workers": 1}
    return {
        "stopped": [stopped(folder / f"stopped{n}", **kind) for n, kind in enumerate(kinds)],
        "saved after": [
            saved_after(folder, steps, flat=flat) for flat in (False, True) for steps in (16, 23)
        ],
        "cases": [resumes(folder / str(n), **options) for n, options in enumerate(cases)],
        "only loaded": [
            refusal(partial(fit, folder, workers=workers, loaded={"epoch": 1, "step": step}))
            for workers, step in ((0, 0), (1, 5))
        ],
    }


if __name__ == "__main__":
    warnings.simplefilter("error", ef.EvenfeedWarning)
    main(lambda folder, job, **options: globals()[job](folder, **options))
