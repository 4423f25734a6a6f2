"""The same batches on any number of workers and ranks."""

import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import labelled, random_dataset, refused_as_argument, valid_rows

RECIPE = ef.recipes.RetinaNet(64, anchors=ef.Anchors(3, 5))


def global_stream(data, world_size, workers, recipe=RECIPE, **options):
    """Two epochs at a global batch of 8, with the ranks' valid rows joined."""
    options |= {"strategy": ef.RepeatFactor(data), "workers": workers, "world_size": world_size}
    loaders = [
        ef.Loader(data, recipe, 8 // world_size, rank=r, **options) for r in range(world_size)
    ]
    return [valid_rows(*batches) for _ in range(2) for batches in zip(*loaders, strict=True)]


@pytest.mark.parametrize("workers", [0, 1, 4])
@pytest.mark.parametrize("world_size", [1, 2, 4])
@pytest.mark.parametrize("recipe", [RECIPE, ef.recipes.Detection(48, dtype="uint8")])
def test_workers_and_ranks_change_no_bit(small, recipe, world_size, workers):
    assert global_stream(small, world_size, workers, recipe) == global_stream(small, 1, 0, recipe)


@pytest.mark.parametrize("options", [{"prefetch": 0}, {"prefetch": 9}, {"pad_last": True}])
def test_other_settings_change_no_bit(small, options):
    assert global_stream(small, 2, 3, **options) == global_stream(small, 1, 0)


def test_the_real_job(shared):
    data = ef.load_dataset(shared / "coco", split="train2017")
    recipe = ef.recipes.RetinaNet(640)
    options = {"strategy": ef.RepeatFactor(data), "seed": 3}
    whole = ef.Loader(data, recipe, 16, workers=0, **options)
    ranks = [
        ef.Loader(data, recipe, 4, rank=r, world_size=4, workers=4, **options) for r in range(4)
    ]
    for batch, *parts in zip(whole, *ranks, strict=True):
        assert valid_rows(batch) == valid_rows(*parts)
    assert whole.stats.images == round(options["strategy"].factors.sum()) > len(data)


@given(
    st.integers(1, 30), st.integers(1, 5), st.integers(1, 9), st.sampled_from(["", "pad", "drop"])
)
def test_ranks_take_equal_steps_and_each_item_is_valid_once(count, batch_size, world_size, last):
    data = ef.Dataset.from_arrays([np.zeros((2, 2), np.uint8)] * count, labels=[0] * count)
    whole, rest = divmod(count, batch_size * world_size)
    options = {"world_size": world_size, "workers": 0} | ({f"{last}_last": True} if last else {})
    recipe = ef.recipes.Detection(2, mode="eval")
    loaders = [ef.Loader(data, recipe, batch_size, rank=r, **options) for r in range(world_size)]
    if last == "drop" and not whole:
        with pytest.raises(ValueError, match="does not fill one global batch"):
            list(loaders[0])
        return
    tail = {"": [-(-rest // world_size)], "pad": [batch_size], "drop": []}[last] if rest else []
    passes = [list(loader) for loader in loaders]
    for loader, batches in zip(loaders, passes, strict=True):
        assert [len(batch["image"]) for batch in batches] == [batch_size] * whole + tail
        assert len(loader) == len(batches)
    rows = [batch for step in zip(*passes, strict=True) for batch in step]
    index, valid = (np.concatenate([batch[key] for batch in rows]) for key in ("index", "valid"))
    assert index.tolist() == [n % count for n in range(len(index))]
    assert valid.tolist() == [n < count for n in range(len(index))]


def test_every_draw_of_an_image_differs():
    data = random_dataset(4)
    strategy = ef.RepeatFactor(data, threshold=4, power=1)
    images = [
        image.tobytes()
        for seed in (0, 1)
        for loader in [ef.Loader(data, ef.recipes.Detection(400), 50, strategy=strategy, seed=seed)]
        for _ in range(2)
        for batch in loader
        for image in batch["image"][batch["index"] == 0][:3]
    ]
    assert len(set(images)) == len(images) == 12


def test_the_loader_follows_the_plan_and_batch_gives_any_step(small):
    strategy = ef.RepeatFactor(small)
    loader = ef.Loader(small, RECIPE, 4, strategy=strategy, seed=5)
    direct = [valid_rows(loader.batch(7, step)) for step in range(len(loader))]
    assert (loader.epoch, loader.stats.batches) == (0, 0)
    loader.set_epoch(7)
    batches = list(loader)
    assert [valid_rows(batch) for batch in batches] == direct
    delivered = np.concatenate([batch["index"] for batch in batches])
    assert np.array_equal(delivered, strategy.plan(4, seed=5, epoch=7))
    with pytest.raises(ValueError, match=f"step must be at most {len(loader) - 1}"):
        loader.batch(0, len(loader))


def test_stats_count_what_was_delivered(small):
    loader = ef.Loader(
        small, ef.recipes.Detection(32, augment=ef.Augment(0, (2, 3))), 4, pad_last=True
    )
    labels = [n for batch in loader for n in batch["classes"][batch["valid"]].ravel() if n >= 0]
    stats = loader.stats
    assert len(labels) < len(small.objects)
    assert Counter(stats.classes) == Counter(small.classes[n] for n in labels)
    assert (stats.batches, stats.images, stats.errors) == (6, 21, {})
    assert list(stats.seconds) == ["decode", "resize", "targets"]
    assert min(*stats.seconds.values(), stats.waited) > 0


def test_a_function_has_only_its_own_time(small):
    loader = ef.Loader(small, lambda sample, rng: {"id": 0}, 2, workers=2)
    list(loader)
    assert list(loader.stats.seconds) == ["recipe"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": "coco"}, "dataset must be a Dataset, such as ef.load_dataset"),
        ({"dataset": labelled([])}, "dataset has no items"),
        ({"recipe": ef.recipes.RetinaNet}, r"recipe must be a recipe, such as .*RetinaNet\(640\)"),
        ({"batch_size": 0}, "batch_size must be at least 1, got 0"),
        ({"batch_size": True}, "batch_size must be an integer, got True"),
        ({"strategy": ef.Shuffle}, "strategy must be a strategy"),
        ({"strategy": ef.Shuffle(5)}, "made for 5 items, but the dataset has 21"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"workers": -1}, "workers must be at least 0"),
        ({"prefetch": 1.5}, "prefetch must be an integer"),
        ({"on_error": "skip"}, "on_error must be one of 'raise', 'replace', got 'skip'"),
        ({"framework": "pytorch"}, "framework must be one of 'numpy', 'torch'"),
        ({"drop_last": True, "pad_last": True}, "Choose one"),
    ],
)
def test_a_bad_argument_is_named_by_the_constructor(small, arguments, message):
    with refused_as_argument(message):
        ef.Loader(**{"dataset": small, "recipe": RECIPE, "batch_size": 2} | arguments)


def test_a_missing_framework_says_what_to_install(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match="pip install torch"):
        ef.Loader(small, RECIPE, 2, framework="torch")
