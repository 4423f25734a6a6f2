import itertools
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed.core import keys, storage
from evenfeed.images import stored
from evenfeed.loading import image_batch
from evenfeed.plan.draws import uniforms
from tests.builders import encoded, noise, valid_rows

words = st.integers(0, 2**64 - 1)


@pytest.mark.kernel
@given(words, st.lists(st.integers(0, 2**63 - 1), max_size=5), st.sampled_from(keys.Purpose))
def test_a_batchs_draws_equal_those_made_one_by_one(key, positions, purpose):
    row_keys = keys.derive_each(key, np.array(positions, np.int64))
    assert row_keys.tolist() == [keys.derive(key, position) for position in positions]
    expected = [
        [keys.uniform(keys.derive(key, at, purpose), n) for n in range(3)] for at in positions
    ]
    assert uniforms(row_keys, purpose, 3).tolist() == expected


@pytest.fixture
def unsized(tmp_path):
    """Image files whose sizes the dataset does not know."""
    paths = [tmp_path / f"{n}.jpg" for n in range(8)]
    for n, path in enumerate(paths):
        path.write_bytes(encoded(noise(30 + n, 50 - n)))
    return ef.Dataset.from_arrays(paths, labels=[0] * 8)


@pytest.mark.parametrize("recipe", [ef.recipes.RetinaNet(64), ef.recipes.Detr(32, 64)])
def test_a_batch_is_planned_once_and_each_file_is_read_once(unsized, recipe, monkeypatch):
    loader, planned, read = ef.Loader(unsized, recipe, 8, workers=3, cache=None), [], []
    loader.batch(0, 0)
    plan, read_file = image_batch.Plan, storage.read
    monkeypatch.setattr(image_batch, "Plan", lambda *a: planned.append(a[0]) or plan(*a))

    def read_one_slowly(path, *arguments, **options):
        read.append(path)
        time.sleep(0.2 * path.endswith("4.jpg"))  # The other threads then come to need it too.
        return read_file(path, *arguments, **options)

    monkeypatch.setattr(storage, "read", read_one_slowly)
    loader.batch(1, 0)
    assert [len(draft.keys) for draft in planned] == [8]
    assert sorted(read) == list(unsized.paths)


def test_sizes_are_measured_in_parallel(unsized, monkeypatch):
    meeting, measure = threading.Barrier(4, timeout=60), stored.measure_image
    calls = itertools.count()

    def measure_together(*arguments, **options):
        if next(calls) < 4:
            meeting.wait()
        return measure(*arguments, **options)

    monkeypatch.setattr(stored, "measure_image", measure_together)
    batch = ef.Loader(unsized, ef.recipes.Detection(32, mode="eval"), 8, workers=4).batch(0, 0)
    assert batch["image_info"][:, 0].tolist() == [[30 + n, 50 - n] for n in range(8)]


def test_the_decoder_overrules_a_header_that_gave_another_size(unsized, monkeypatch):
    loader = ef.Loader(unsized, ef.recipes.Detection(32), 8, cache=None)
    expected = valid_rows(loader.batch(0, 0))
    monkeypatch.setattr(stored, "measure_image", lambda *_, **__: (33, 47))
    assert valid_rows(loader.batch(0, 0)) == expected


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("size", [8, 512])
def test_an_exit_while_planning_reaches_the_caller_at_its_own_batch(workers, size):
    def leave(shape, rng):
        if shape == (9, 9):
            raise SystemExit
        return np.eye(3)

    images = [noise(9, 9) if item == 21 else noise(8, 8) for item in range(32)]
    data = ef.Dataset.from_arrays(images, labels=[0] * 32)
    recipe = ef.recipes.Classification(size, augment=[ef.ops.Warp(leave)])
    loader = ef.Loader(data, recipe, 4, strategy=ef.Sequential(data), workers=workers)
    with pytest.raises(SystemExit):
        list(loader)
    assert loader.stats.batches == 5
