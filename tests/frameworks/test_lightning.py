"""Resumed runs of Lightning's Trainer get the batches of the unbroken run."""

from functools import partial

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import refused_as_argument

pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("ignore:os.fork")]

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning")
StatefulDataLoader = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
DataLoader = torch.utils.data.DataLoader


class Model(lightning.LightningModule):
    def __init__(self, make):
        super().__init__()
        self.make, self.weight, self.trained = make, torch.nn.Parameter(torch.ones(1)), []

    def train_dataloader(self):
        return self.make()

    def training_step(self, batch):
        self.trained.append(items_of(batch))
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


class Validating(Model):
    def val_dataloader(self):
        return [0]

    def validation_step(self, batch):
        pass


class Counting(Model):
    """As one with a schedule of learning rates does. Lightning then loads no loader's state."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


def items_of(batch):
    if isinstance(batch, list):
        return [items_of(each) for each in batch]
    return (batch["index"] if isinstance(batch, dict) else batch).tolist()


def planned(count, epochs):
    plans = [ef.Shuffle(count).plan(2, epoch=epoch) for epoch in epochs]
    return np.concatenate([plan[: count // 2 * 2] for plan in plans]).reshape(-1, 2).tolist()


def own(count=8):
    data = ef.Dataset.from_arrays([np.zeros((2, 2, 3), np.uint8)] * count, labels=[0] * count)
    return ef.adapters.torch.as_dataloader(ef.Loader(data, lambda sample, rng: {}, 2, workers=0))


def sampled(count=8, kind=DataLoader, **options):
    return kind(range(count), batch_sampler=ef.BatchSampler(ef.Shuffle(count), 2), **options)


def flat(count=8, kind=DataLoader, **options):
    sampler = ef.IndexSampler(ef.Shuffle(count), batch_size=2)
    return kind(range(count), 2, sampler=sampler, drop_last=True, **options)


def fit(model, folder, resume=None, saved="epoch", **options):
    """The batches that it trained on. It leaves its last checkpoint in `folder / "last.ckpt"`."""
    when = {"epoch": {}, "step": {"every_n_train_steps": 1}}.get(saved)
    saver = lightning.pytorch.callbacks.ModelCheckpoint
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=1,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=when is not None,
        callbacks=None
        if when is None
        else saver(folder, "last", enable_version_counter=False, **when),
        **options,
    )
    trainer.fit(model, ckpt_path=folder / "last.ckpt" if resume else None)
    if when is None:
        trainer.save_checkpoint(folder / "last.ckpt")
    return model.trained


def in_parts(kind, make, folder, stops, **options):
    options["max_epochs"] = 99  # Without it, Lightning counts the steps without a loader.
    runs = (fit(kind(make), folder, n, max_steps=stop, **options) for n, stop in enumerate(stops))
    return [batch for run in runs for batch in run]


@pytest.mark.parametrize("saved", ["epoch", "step", "after fit"])
@pytest.mark.parametrize(("kind", "make"), [(Model, own), (Validating, sampled), (Counting, own)])
def test_max_steps_may_stop_a_run_again_and_again(tmp_path, kind, make, saved):
    batches = in_parts(kind, make, tmp_path, [4, 8, 10, 11, 17], saved=saved)
    assert batches == planned(8, range(5))[:17]


@pytest.mark.parametrize("saved", ["epoch", "step"])
@pytest.mark.parametrize(("make", "count"), [(sampled, 8), (flat, 9)])
def test_a_stateful_loaders_workers_begin_at_the_trainers_step(tmp_path, make, count, saved):
    make = partial(make, count, StatefulDataLoader, num_workers=1)
    batches = in_parts(Model, make, tmp_path, [4, 6, 9], saved=saved)
    assert batches == planned(count, range(3))[:9]


@pytest.mark.parametrize("saved", ["epoch", "step"])
@pytest.mark.parametrize("limit", [None, 4])
def test_a_loader_that_is_cycled_never_repeats_an_epoch(tmp_path, saved, limit):
    def make():
        return [own(10), own(4), sampled(6), flat(5)]

    length = limit or 5
    stops = [2, 3, length, 2 * length - 1, 3 * length]
    batches = in_parts(Model, make, tmp_path, stops, saved=saved, limit_train_batches=limit)
    for loader, count in enumerate([10, 4, 6, 5]):
        cycles = -(-length // (count // 2))
        epochs = [planned(count, range(n * cycles, (n + 1) * cycles))[:length] for n in range(3)]
        assert [batch[loader] for batch in batches] == [b for epoch in epochs for b in epoch]


def test_a_cycled_loader_resumes_by_epochs(tmp_path):
    runs = [fit(Model(lambda: [own(8), own(4)]), tmp_path, n, max_epochs=n + 1) for n in (0, 1)]
    assert [short for run in runs for _, short in run] == planned(4, range(4))


def test_a_module_may_ask_for_the_length_of_its_loader(tmp_path):
    def make():
        loader = sampled()
        assert len(loader) == 4
        return loader

    assert in_parts(Model, make, tmp_path, [6, 9], saved="step") == planned(8, range(3))[:9]


def test_a_batch_sampler_resumes_where_the_dataset_makes_whole_batches(tmp_path):
    def make():
        return DataLoader(torch.arange(8), None, sampler=ef.BatchSampler(ef.Shuffle(8), 2))

    assert in_parts(Model, make, tmp_path, [3, 5], saved="step") == planned(8, range(2))[:5]


def test_a_wrapped_sampler_resumes_only_between_epochs(tmp_path):
    class Wrapper:
        def __init__(self):
            self.inner = ef.BatchSampler(ef.Shuffle(8), 2)
            self.length = len(self.inner)

        def __len__(self):
            return self.length

        def __iter__(self):
            return iter(self.inner)

    def make():
        return DataLoader(range(8), batch_sampler=Wrapper())

    assert in_parts(Model, make, tmp_path, [4, 6], saved="step") == planned(8, range(2))[:6]
    with refused_as_argument("after 2 batches of epoch 1, but the sampler is wrapped"):
        fit(Model(make), tmp_path, True, max_steps=8)
