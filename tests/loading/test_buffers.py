import gc
import tracemalloc

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.loading.buffers import BufferPool
from tests.builders import leaves, valid_rows

# Large enough for the image and both targets to be pooled.
RECIPE = ef.recipes.RetinaNet(256)
BATCH_BYTES = 4 * 4 * (256 * 256 * 3 + 12_276 * 5)


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(
    "keep",
    [
        lambda batch: batch["image"],
        lambda batch: batch["image"][1, ::2].T,
        lambda batch: memoryview(batch["image"][0]),
        lambda batch: np.from_dlpack(batch["cls_targets"][3]),
        lambda batch: batch["box_targets"][4][0],
    ],
)
def test_what_the_caller_keeps_never_changes(small, workers, keep):
    kept = []
    for number, batch in enumerate(ef.Loader(small, RECIPE, 4, workers=workers).steps(24)):
        if number % 3 == 0:
            kept.append((keep(batch), np.array(keep(batch))))
    assert all(np.array_equal(view, copy) for view, copy in kept)


def test_what_the_caller_writes_never_reaches_a_later_batch(small):
    loader, clean = ef.Loader(small, RECIPE, 4), ef.Loader(small, RECIPE, 4, workers=0)
    expected = [batch for _ in range(2) for batch in clean]
    addresses = set()
    for batch, pristine in zip((b for _ in range(2) for b in loader), expected, strict=True):
        assert valid_rows(batch) == valid_rows(pristine)
        addresses.add(batch["image"].ctypes.data)
        for array in leaves(batch).values():
            array[...] = 7
    assert len(addresses) <= 6
    assert np.array_equal(next(iter(clean))["anchor_boxes"][3], expected[0]["anchor_boxes"][3])
    assert expected[0]["anchor_boxes"][3].min() < 0


def test_memory_is_level_and_is_given_back(small):
    def batches_held():
        return (tracemalloc.get_traced_memory()[0] - baseline) / BATCH_BYTES

    loader = ef.Loader(small, RECIPE, 4, cache=None)
    loader.batch(0, 0)
    loader.close()
    gc.disable()  # buffers must come back by reference counts alone
    tracemalloc.start()
    try:
        baseline = tracemalloc.get_traced_memory()[0]
        small_outputs = [(batch["index"], batch["num_positives"]) for batch in loader.steps(150)]
        assert tracemalloc.get_traced_memory()[1] - baseline < 5.5 * BATCH_BYTES
        hoard = list(loader.steps(12))
        assert batches_held() > 11
        del hoard
        assert batches_held() < 3.5
        loader.close()
        assert batches_held() < 0.5 < len(small_outputs)
    finally:
        tracemalloc.stop()
        gc.enable()


def test_rows_whose_sizes_vary_share_their_blocks():
    """Making and freeing a block is slow where it is pinned."""
    made, rng = [], np.random.default_rng(0)
    pool = BufferPool(3, lambda size: made.append(size) or np.empty(size, np.uint8), 1.125)
    for step, objects in enumerate(rng.geometric(1 / 7, (100, 16))):
        masks = [pool.empty(f"masks {row}", (n, 2**17), np.uint8) for row, n in enumerate(objects)]
        assert len({each.ctypes.data for each in masks}) == 16
        if step == 9:
            early = len(made)
    assert len(made) - early < 16
    assert sum(made) < 3 * (2 * 16 * 7 * 2**17)
