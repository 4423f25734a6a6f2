"""The automatic cache, in a job whose cgroup allows room for a few dozen small pictures."""

import gc
import os
import pickle
import tempfile
import tracemalloc

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.core import limits
from evenfeed.images import allowance, cache
from evenfeed.images.stored import Stored
from evenfeed.loading.loader import stream_of
from tests import exports
from tests.builders import encoded, noise, valid_rows

PICTURE_BYTES = 200 * 200 * 3
QUARTER = 40 * PICTURE_BYTES
LIMIT = 4 * QUARTER
JPEG = encoded(noise(200, 200))
PLAIN = ef.recipes.Detection(200, mode="eval")
MOSAIC = ef.recipes.Detection(200, augment=[ef.ops.Mosaic()])


@pytest.fixture(autouse=True)
def use(tmp_path, monkeypatch):
    """Gives a function that sets how much of the limit the job uses, apart from cached files."""

    def set_usage(share):
        files = {
            "memory.max": str(LIMIT),
            "memory.current": str(LIMIT),
            "memory.stat": f"anon 1\ninactive_file {round(LIMIT * (1 - share))}\nactive_file 0\n",
        }
        exports.write(tmp_path, {f"sys/fs/cgroup/{name}": text for name, text in files.items()})

    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cache, "_WATCH_SECONDS", 0)
    set_usage(0.3)
    return set_usage


@pytest.fixture
def decodes(monkeypatch):
    """Gives a function that runs an epoch, and says how many images that decoded."""
    calls, decode = [], Stored.decode
    monkeypatch.setattr(Stored, "decode", lambda *given: calls.append(0) or decode(*given))

    def count(loader):
        calls.clear()
        for _ in loader:
            pass
        return len(calls)

    return count


def loader_of(count, recipe=PLAIN, **options):
    data = ef.Dataset.from_arrays([JPEG] * count, labels=[0] * count)
    loader = ef.Loader(data, recipe, 2, **{"workers": 0} | options)
    loader.batch(0, 0)  # This loads the kernels, which decodes other images.
    return loader


def kept(loader, decodes):
    """How many images it holds after an epoch."""
    decodes(loader)
    return 2 * len(loader) - decodes(loader)


@pytest.mark.parametrize(
    ("files", "total", "free"),
    [
        ({"proc/meminfo": "MemTotal: 9 kB\nMemAvailable: 0 kB\n"}, LIMIT, 0),
        (
            {
                "proc/self/cgroup": "4:memory:/job/step\n",
                "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "1000",
                "sys/fs/cgroup/memory/job/memory.usage_in_bytes": "950",
                "sys/fs/cgroup/memory/job/memory.stat": (
                    "active_file 0\ntotal_inactive_file 150\ntotal_active_file 50\n"
                ),
            },
            1000,
            0.25,
        ),
        (
            {
                "proc/self/limits": "Max address space   4096   unlimited   bytes\n",
                "proc/self/status": "VmPeak:\t4 kB\nVmSize:\t   3 kB\n",
            },
            4096,
            0.25,
        ),
        ({"proc/self/limits": "Max address space  unlimited  unlimited  bytes\n"}, LIMIT, 0.7),
    ],
)
def test_the_tightest_limit_counts(tmp_path, files, total, free):
    exports.write(tmp_path, files)
    assert (limits.memory_bytes(), limits.free_share()) == (total, pytest.approx(free))


def test_loaders_share_the_quarter_and_free_it(decodes):
    first, second = loader_of(24), loader_of(24)
    assert kept(first, decodes) == 24
    assert 8 <= kept(second, decodes) <= 40 - 24
    gc.disable()
    try:
        del first
        assert kept(second, decodes) == 24
    finally:
        gc.enable()


def test_memory_is_level_within_the_quarter_and_goes_with_the_loader(decodes):
    loader, held = loader_of(100, MOSAIC), []
    tracemalloc.start()
    try:
        for _ in range(3):
            decodes(loader)
            held.append(tracemalloc.get_traced_memory()[0])
        del loader
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert QUARTER / 4 < min(held) <= max(held) < QUARTER + 2 * 2 * 4 * PICTURE_BYTES
    assert max(held[1:]) < 1.1 * min(held[1:])
    assert left < PICTURE_BYTES * 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_four_ranks_share_the_quarter_until_they_end(decodes):
    loader, (results, report), (wait, end) = loader_of(24), os.pipe(), os.pipe()
    children, counts = [], []
    for _ in range(4):
        if not (child := os.fork()):
            try:
                os.close(end)
                os.write(report, bytes([kept(loader, decodes)]))
                os.read(wait, 1)
            except BaseException:
                os.write(report, b"\xff")
            finally:
                os._exit(0)
        children.append(child)
        counts += os.read(results, 1)
    assert kept(loader, decodes) == 2  # It has only what it kept before the forks.
    os.close(end)
    for child in children:
        os.waitpid(child, 0)
    for descriptor in results, report, wait:
        os.close(descriptor)
    assert counts[0] == 24
    assert 30 <= sum(counts) <= 40
    assert kept(loader_of(24), decodes) == 24


def test_without_a_lock_file_each_rank_takes_its_part(decodes, monkeypatch):
    monkeypatch.setattr(allowance, "_lock_file", lambda scope: None)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert 7 <= kept(loader_of(24), decodes) <= 10


def test_it_stops_growing_and_then_empties_when_others_take_the_memory(decodes, use):
    idle, rows = loader_of(10), valid_rows(*loader_of(10, cache=None))
    assert kept(idle, decodes) == 10
    use(0.85)
    assert kept(loader_of(10), decodes) == 0
    assert decodes(idle) == 0
    use(0.95)
    decodes(loader_of(10))
    use(0.3)
    assert decodes(idle) == 10
    assert decodes(idle) == 0
    assert valid_rows(*idle) == rows


def test_a_dataset_of_which_little_fits_is_left_alone_unless_asked_for(decodes):
    assert kept(loader_of(220), decodes) == 0
    assert 30 <= kept(loader_of(220, cache="memory"), decodes) <= 40


def test_a_mosaic_decodes_each_image_once_whatever_fills_the_quarter(decodes):
    loader = loader_of(100, MOSAIC, cache="memory")
    assert decodes(loader) <= 104
    assert decodes(loader) <= 90
    assert decodes(loader_of(100, MOSAIC, cache=None)) <= 150  # An eighth of the quarter is left.


@pytest.mark.parametrize(("cache", "again"), [("auto", 10), ("memory", 0)])
def test_closing_frees_only_the_automatic_cache(decodes, cache, again):
    with loader_of(10, cache=cache) as loader:
        assert kept(loader, decodes) == 10
    assert (decodes(loader), decodes(loader)) == (again, 0)


def test_many_large_masks_are_never_drawn_all_at_once():
    square = [[0, 0, 1000, 0, 1000, 1000, 0, 1000]]
    photo = encoded(np.zeros((1000, 1000, 3), np.uint8))
    data = ef.Dataset.from_arrays([photo], labels=[[0] * 100], masks=[[square] * 100])
    loader = ef.Loader(data, ef.recipes.Yolo(32, task="segment", mode="eval"), 1, workers=0)
    ef.Loader(data, ef.recipes.Yolo(32, task="segment"), 1, cache=None).batch(0, 0)
    tracemalloc.start()
    try:
        assert len(loader.batch(0, 0)["cls"]) == 100
        assert tracemalloc.get_traced_memory()[1] < 70e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("batch_size", "workers"), [(16, 0), (16, 2), (2, 5)])
def test_the_default_window_serves_any_batch_size(decodes, batch_size, workers):
    count = 14 * batch_size
    data = ef.Dataset.from_arrays([encoded(noise(20, 20))] * count, labels=[0] * count)
    recipe = ef.recipes.Detection(20, augment=[ef.ops.Mosaic()])
    loader = ef.Loader(data, recipe, batch_size, workers=workers, cache=None)
    decodes(loader)
    assert count <= decodes(loader) <= 1.1 * count


def test_a_copy_starts_empty(decodes):
    loader = loader_of(10)
    assert kept(loader, decodes) == 10
    assert len(pickle.dumps(stream_of(loader).context.cache)) < 1000
    assert decodes(pickle.loads(pickle.dumps(loader))) == 10


def test_kept_arrays_keep_their_values_and_structure():
    files = stream_of(loader_of(2)).context.contents.images
    store = cache.ImageCache("memory", None, None, None, 2)
    value = [
        (np.arange(6.0).reshape(2, 3).T, 1),
        None,
        np.zeros((0, 0), np.uint8),
        np.ones(3, "i2"),
    ]
    store.hold("key", files, 0, lambda: value)
    np.testing.assert_equal(store.find("key"), value)
    assert not np.shares_memory(store.find("key")[0][0], value[0][0])
