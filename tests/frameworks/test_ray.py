import importlib.util
import itertools
import os
import pickle
import signal
import sys
import time

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.loading.loader import stream_of
from tests.annotations.painted import faces, regions
from tests.builders import leaves, random_dataset, refused_as_argument, shapes_dataset, valid_rows
from tests.local_ray import local_ray, second_node

pytestmark = pytest.mark.framework

RECIPE = ef.recipes.RetinaNet(128, augment=ef.Augment(color=0.2, copy_paste=0.5))


@pytest.fixture(scope="module")
def ray():
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs ray")
    with local_ray(cores=2) as ray:
        yield ray


def on_actors(ray, loader, function):
    return ray.get(
        [each.__ray_call__.remote(function) for each in stream_of(loader).executors.actors]
    )


def pids(ray, loader):
    return on_actors(ray, loader, lambda _: os.getpid())


def assert_equal_batches(found, expected):
    for batch, wanted in zip(map(leaves, found), map(leaves, expected), strict=True):
        assert batch.keys() == wanted.keys()
        for name, array in batch.items():
            np.testing.assert_array_equal(array, wanted[name], name, strict=True)


def has_ended(pid):
    for _ in range(300):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True
        time.sleep(0.1)
    return False


def test_tiles_are_the_plain_loaders(ray):
    tiles = ef.demo_dataset("val").subset(range(2)).tiles(96)
    recipe = ef.recipes.Detection(48, augment=ef.ops.yolo())
    with ef.adapters.ray.Loader(tiles, recipe, 4, actors=1) as loader:
        assert_equal_batches(loader, ef.Loader(tiles, recipe, 4))


def test_rows_with_partners_are_the_plain_loaders(ray, small):
    recipe = ef.recipes.Detection(48, augment=ef.ops.yolo(mixup=0.5, degrees=20))
    with ef.adapters.ray.Loader(small, recipe, 2, actors=2) as loader:
        assert valid_rows(*loader) == valid_rows(*ef.Loader(small, recipe, 2))


def test_actors_follow_a_users_strategy(ray, small):
    class Halved(ef.Balanced):  # A local class travels by value, as one in a script does.
        def plan(self, batch_size, *, seed=0, epoch=0):
            return super().plan(batch_size, seed=seed, epoch=epoch)[::2]

    strategy = Halved(small)
    with ef.adapters.ray.Loader(small, RECIPE, 2, strategy=strategy, actors=1) as loader:
        for epoch in range(2):
            items = np.concatenate([batch["index"] for batch in loader])
            assert items.tolist() == ef.Balanced(small).plan(2, epoch=epoch)[::2].tolist()


def test_the_stream_and_state_are_the_plain_loaders_though_an_actor_is_killed(ray, small):
    options = {"strategy": ef.Balanced(small), "seed": 5, "rank": 1, "world_size": 2}
    plain = ef.Loader(small, RECIPE, 2, **options)
    with ef.adapters.ray.Loader(small, RECIPE, 2, actors=2, cache="memory", **options) as loader:
        batches = []
        for number, batch in enumerate(loader.steps(15)):
            batches.append(batch)
            if number == 2:
                before = pids(ray, loader)
                os.kill(before[0], signal.SIGKILL)
        assert valid_rows(*batches) == valid_rows(*plain.steps(15))
        assert all(array.flags.writeable for array in leaves(batches[0]).values())
        assert loader.state_dict() == plain.state_dict()
        assert loader.stats.classes == plain.stats.classes
        assert pickle.loads(pickle.dumps(loader)).state_dict() == plain.state_dict()

        next(plain.steps(1))
        loader.load_state_dict(plain.state_dict())
        assert valid_rows(*loader) == valid_rows(*plain)
        assert valid_rows(loader.batch(9, 1)) == valid_rows(plain.batch(9, 1))
        after, unfinished = pids(ray, loader), iter(loader)
        next(unfinished)
    assert before[0] != after[0]
    assert all(map(has_ended, after))
    with pytest.raises(ef.EvenfeedError, match="closed"):
        next(unfinished)


@pytest.mark.parametrize(
    ("make", "recipe"),
    [
        (
            regions,
            ef.recipes.Segmentation(
                48, augment=[ef.ops.Mosaic(), ef.ops.Affine(degrees=20), ef.ops.Aim()]
            ),
        ),
        (faces, ef.recipes.Yolo(64, task="pose")),
    ],
    ids=["label maps", "keypoints"],
)
def test_other_annotations_are_the_plain_loaders(ray, make, recipe):
    data = make()
    plain = ef.Loader(data, recipe, 4)
    with ef.adapters.ray.Loader(data, recipe, 4, actors=1) as loader:
        assert_equal_batches([*loader, *loader], [*plain, *plain])
        assert loader.stats.classes == plain.stats.classes


def test_the_stream_is_unchanged_though_a_node_is_killed_in_mid_epoch(ray):
    """The batches are large enough to lie in the node's object store, which is lost with it."""
    data = shapes_dataset(40)
    recipe = ef.recipes.Detection(96, augment=[ef.ops.CopyPaste(1), *ef.ops.yolo(mixup=0.5)])
    plain, loader = ef.Loader(data, recipe, 2), ef.adapters.ray.Loader(data, recipe, 2, actors=2)

    def nodes():
        return set(on_actors(ray, loader, lambda _: ray.get_runtime_context().get_node_id()))

    # While the first node's cores are taken, the actors can start only on the second.
    taken = ray.util.placement_group([{"CPU": 2}])
    assert taken.wait(120)
    with second_node(ray, cores=2) as (second, kill), loader:
        first, batches = ray.get_runtime_context().get_node_id(), iter(loader)
        before = list(itertools.islice(batches, 7))
        assert nodes() == {second}
        ray.util.remove_placement_group(taken)
        before.append(next(batches))
        kill()
        assert_equal_batches([*before, *batches, *loader], [*plain, *plain])
        assert nodes() == {first}
        assert loader.state_dict() == plain.state_dict()


def test_actors_follow_new_shares_and_a_rescaled_state(ray, small):
    recipe, strategy = ef.recipes.Detection(32), ef.Balanced(small)
    plain, unchanged = (ef.Loader(small, recipe, 4, strategy=strategy) for _ in range(2))
    with ef.adapters.ray.Loader(small, recipe, 4, strategy=strategy, actors=1) as loader:
        streams = []
        for each in loader, plain:
            streams.append([])
            # The shares change just after an epoch's last batch, when the next are made ahead.
            for number, batch in enumerate(each.steps(3 * len(small) // 4), 1):
                streams[-1].append(batch)
                if number == len(small) // 4:
                    each.set_shares({small.classes[0]: 0.9})
        assert valid_rows(*streams[0]) == valid_rows(*streams[1])
        assert valid_rows(*streams[0]) != valid_rows(*unchanged.steps(len(streams[0])))

        other = ef.Loader(small, recipe, 2, strategy=strategy)
        other.set_shares({small.classes[1]: 0.9})
        list(other.steps(3))
        for each in loader, plain:
            each.load_state_dict(other.state_dict(), rescale=True)
        assert valid_rows(*loader) == valid_rows(*plain)


def test_lists_of_tensors_and_a_dropped_loader(ray):
    data, recipe = shapes_dataset(6), ef.recipes.Torchvision(128, 160, masks=True)
    loader = ef.adapters.ray.Loader(data, recipe, 4, workers=2, framework="torch")
    assert_equal_batches(loader, ef.Loader(data, recipe, 4))
    (actor,), (pid,) = stream_of(loader).executors.actors, pids(ray, loader)
    assert not ray.get(actor.__ray_call__.remote(lambda _: "torch" in sys.modules))
    del actor
    del loader
    assert has_ended(pid)


def test_unreadable_images(ray):
    data, recipe = random_dataset(8, broken=[5]), ef.recipes.Detection(32, mode="eval")
    batches = iter(ef.adapters.ray.Loader(data, recipe, 4, actors=1))
    next(batches)
    with pytest.raises(ef.DataError, match=r"images\[5\]"):
        next(batches)
    streams = []
    for kind in ef.adapters.ray.Loader, ef.Loader:
        with pytest.warns(ef.EvenfeedWarning, match="another item"):
            streams.append(valid_rows(*kind(data, recipe, 4, workers=2, on_error="replace")))
    assert streams[0] == streams[1]


def test_a_batch_that_kills_every_actor_ends_in_an_error(ray, small, monkeypatch):
    monkeypatch.setattr(ef.adapters.ray, "_RETRIES", 1)
    loader = ef.adapters.ray.Loader(small, lambda sample, rng: os._exit(1), 4, actors=1)
    with pytest.raises(ef.EvenfeedError, match="No Ray actor could make step 2 of epoch 0"):
        loader.batch(0, 2)


def test_bad_use(ray, small, monkeypatch):
    with refused_as_argument("actors must be at least 1"):
        ef.adapters.ray.Loader(small, RECIPE, 4, actors=0)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with pytest.raises(ef.EvenfeedError, match="ray.init"):
        next(iter(ef.adapters.ray.Loader(small, RECIPE, 4)))
