"""A Loader as a torch DataLoader and as a tf.data.Dataset."""

import re

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import leaves, refused_as_argument, valid_rows

pytestmark = pytest.mark.framework

RECIPE = ef.recipes.RetinaNet(128)


@pytest.fixture
def as_dataloader():
    pytest.importorskip("torch")
    return ef.adapters.torch.as_dataloader


@pytest.fixture
def as_dataset():
    pytest.importorskip("tensorflow")
    return ef.adapters.tensorflow.as_dataset


def items_alone(sample, rng):
    return {}


def rows(batches):
    flats = ({name[1:]: a.numpy() for name, a in leaves(batch).items()} for batch in batches)
    return valid_rows(*flats)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_a_dataloader_keeps_length_epoch_and_state(as_dataloader, small, framework):
    plain = ef.Loader(small, RECIPE, 4)
    first, second = (as_dataloader(ef.Loader(small, RECIPE, 4, framework=framework)) for _ in "12")
    assert isinstance(first, pytest.importorskip("torch").utils.data.DataLoader)
    assert len(first) == 6
    first.set_epoch(3), plain.set_epoch(3)
    begun = [batch for _, batch in zip(range(2), first, strict=False)]
    second.load_state_dict(first.state_dict())
    second.sampler.set_epoch(3)
    assert rows([*begun, *second]) == valid_rows(*plain)
    assert second.epoch == 4


def test_dataloader_workers_are_refused(as_dataloader, small, monkeypatch):
    monkeypatch.setattr("torch.utils.data._utils.worker._worker_info", "a worker's")
    with refused_as_argument("num_workers"):
        iter(as_dataloader(ef.Loader(small, RECIPE, 4)).dataset)


def test_a_loader_inside_an_iterable_dataset_is_not_repeated_by_workers(small):
    data = pytest.importorskip("torch").utils.data

    def indices(make, workers=2):
        class Wrapper(data.IterableDataset):
            def __iter__(self):
                try:
                    for batch in make(data.get_worker_info().id):
                        yield batch["index"][batch["valid"]].tolist()
                except ef.EvenfeedError as error:  # torch takes seconds to stop after an error
                    yield [str(error)]

        batches = data.DataLoader(Wrapper(), None, num_workers=workers)
        return [item for batch in batches for item in batch]

    def loader(items=small, **options):
        return ef.Loader(items, lambda sample, rng: {"id": sample.id}, 4, workers=0, **options)

    shared, alone = loader(), loader(rank=0, world_size=1)
    for make in (
        lambda _: shared,
        lambda _: alone.steps(2),
        lambda _: loader(),
        lambda _: loader(rank=1, world_size=2),
    ):
        assert re.search("2 workers would repeat.*as_dataloader", str(indices(make)))
    everything, halves = [*range(21)], [small.subset(range(at, 20, 2)) for at in (0, 1)]
    assert sorted(indices(lambda _: shared, workers=1)) == everything
    assert sorted(indices(lambda worker: loader(rank=worker, world_size=2))) == everything
    assert len(indices(lambda worker: loader(halves[worker], rank=0, world_size=1))) == 20


def test_lightning_fits_validates_resumes_and_predicts(as_dataloader, small, tmp_path):
    lightning, torch = pytest.importorskip("lightning"), pytest.importorskip("torch")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.trained, self.validated = torch.nn.Parameter(torch.ones(1)), [], []

        def training_step(self, batch):
            self.trained.append(batch)
            return (self.weight * batch["image"]).mean()

        def validation_step(self, batch):
            self.validated += [] if self.trainer.sanity_checking else batch["index"].tolist()

        def predict_step(self, batch):
            return batch["index"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.0)

    def loader(mode):
        return as_dataloader(ef.Loader(small, ef.recipes.RetinaNet(128, mode=mode), 4))

    def fit(resume=None, **options):
        options |= {"enable_progress_bar": False, "logger": False, "accelerator": "cpu"}
        model, trainer = Model(), lightning.Trainer(max_epochs=3, devices=1, **options)
        trainer.fit(model, loader("train"), loader("eval"), ckpt_path=resume, weights_only=True)
        return model, trainer

    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        tmp_path, "{step}", every_n_train_steps=4, save_top_k=-1
    )
    model, trainer = fit(callbacks=[saver])
    plain = ef.Loader(small, RECIPE, 4)
    expected = [*plain, *plain, *plain]
    assert rows(model.trained) == valid_rows(*expected)
    assert model.validated == [*range(21)] * 3
    assert torch.cat(trainer.predict(model, loader("predict"))).tolist() == [*range(21)]
    for step in 8, 12:  # within an epoch, and on its last batch
        resumed, _ = fit(tmp_path / f"step={step}.ckpt", enable_checkpointing=False)
        assert rows(resumed.trained) == valid_rows(*expected[step:])


def test_lightning_resumes_loaders_that_it_cycles_beside_a_longer_one(as_dataloader, tmp_path):
    lightning, torch = pytest.importorskip("lightning"), pytest.importorskip("torch")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.trained = torch.nn.Parameter(torch.ones(1)), []

        def training_step(self, batch):
            self.trained.append([each["index"].tolist() for each in batch])
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.0)

    def loader(count):
        data = ef.Dataset.from_arrays([np.zeros((2, 2, 3), np.uint8)] * count, labels=[0] * count)
        return as_dataloader(ef.Loader(data, lambda sample, rng: {}, 2, workers=0))

    def fit(resume=None, **options):
        options |= {"enable_progress_bar": False, "logger": False, "accelerator": "cpu"}
        rows = [{"index": n} for n in range(6)]
        sampled = torch.utils.data.DataLoader(rows, batch_sampler=ef.BatchSampler(ef.Shuffle(6), 2))
        loaders, model = [loader(16), loader(6), loader(10), sampled], Model()
        lightning.Trainer(max_epochs=2, devices=1, **options).fit(model, loaders, ckpt_path=resume)
        return model.trained

    saver = lightning.pytorch.callbacks.ModelCheckpoint
    by_step = saver(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    expected = fit(callbacks=[by_step, saver(tmp_path, "{epoch}", save_top_k=-1)])
    assert len(expected) == 16
    for name, step in [("epoch=0", 8), *((f"step={n}", n) for n in (2, 3, 7, 8, 12))]:
        assert fit(tmp_path / f"{name}.ckpt", enable_checkpointing=False) == expected[step:], name


@pytest.mark.parametrize(
    ("options", "axis"),
    [({}, None), ({"pad_last": True, "framework": "tensorflow"}, 4), ({"drop_last": True}, 4)],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_dataset_has_static_shapes_and_the_loaders_epochs(
    as_dataset, small, options, axis, dtype
):
    recipe = ef.recipes.RetinaNet(128, dtype=dtype)
    plain = ef.Loader(small, recipe, 4, **options | {"framework": "numpy"})
    dataset = as_dataset(ef.Loader(small, recipe, 4, **options))
    assert dataset.element_spec["image"].shape.as_list() == [axis, 128, 128, 3]
    assert dataset.element_spec["cls_targets"][3].shape.as_list() == [axis, 16, 16, 9]
    assert dataset.element_spec["anchor_boxes"][3].shape.as_list() == [16, 16, 36]
    assert len(dataset) == len(plain)
    assert rows(list(dataset.repeat(3))) == valid_rows(*plain, *plain, *plain)


def test_a_dataset_resumes_from_the_batches_taken(as_dataset, small):
    first, second, third = (ef.Loader(small, RECIPE, 4) for _ in "123")
    begun = list(as_dataset(first).map(lambda batch: batch).take(2))
    too_early = as_dataset(third)
    for loader in second, third:
        loader.load_state_dict(first.state_dict())
    assert rows([*begun, *as_dataset(second)]) == valid_rows(*ef.Loader(small, RECIPE, 4))
    with pytest.raises(Exception, match="Call load_state_dict first"):
        list(too_early)


def test_a_dataset_of_a_function_may_hold_text(as_dataset, small):
    loader = ef.Loader(small, lambda sample, rng: {"name": f"é{sample.id}"}, 21)
    (batch,) = as_dataset(loader)
    assert np.array_equal([x.decode() for x in batch["name"].numpy()], loader.batch(0, 0)["name"])


def test_batches_that_keras_would_divide_again_are_refused(as_dataset, small):
    keras = pytest.importorskip("keras")
    distribution = keras.distribution.DataParallel.__new__(keras.distribution.DataParallel)
    distribution._num_processes, distribution.auto_shard_dataset = 2, True
    with distribution.scope():
        with refused_as_argument("Keras divides them again"):
            as_dataset(ef.Loader(small, items_alone, 4, rank=1, world_size=2))
        assert len(as_dataset(ef.Loader(small, items_alone, 8, world_size=1))) == 3
        distribution.auto_shard_dataset = False
        assert len(as_dataset(ef.Loader(small, items_alone, 4, rank=1, world_size=2))) == 3


def test_bad_arguments(as_dataset, as_dataloader, small):
    for adapter in as_dataset, as_dataloader:
        with refused_as_argument("loader must be an ef.Loader"):
            adapter(small)
    with refused_as_argument("static shapes.*'images' is a list"):
        as_dataset(ef.Loader(small, ef.recipes.Torchvision(32, 48), 4))
