"""Nothing hangs, and no thread outlives its pass."""

import gc
import os
import threading
import weakref

import pytest

import evenfeed as ef
from tests.builders import loader_threads, run_python
from tests.loading.hooks import hooked

RECIPE = ef.recipes.Detection(24)
PRELUDE = """
import os, signal, sys, threading, time
import evenfeed as ef
from tests.builders import loader_threads, random_dataset, valid_rows
from tests.loading.hooks import hooked

def slow(size):
    return hooked(lambda item: time.sleep(0.02), size)

data = random_dataset(21)
"""
needs_posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")


@pytest.fixture(autouse=True)
def no_thread_is_left():
    gc.collect()
    gc.disable()  # threads must end by reference counts alone
    yield
    gc.enable()
    assert loader_threads() == []


def run(program, before=""):
    done = run_python(before + PRELUDE + program)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_threads_live_for_one_pass(small):
    loader = ef.Loader(small, RECIPE, 4, workers=3)
    assert loader_threads() == []
    assert {len(loader_threads()) for _ in loader} == {3}
    assert loader_threads() == []
    assert {len(loader_threads()) for _ in ef.Loader(small, RECIPE, 4, workers=0)} == {0}


def test_an_abandoned_iterator_frees_its_threads_and_its_loader(small):
    loader = ef.Loader(small, RECIPE, 2, workers=3)
    batches, alive = iter(loader), weakref.ref(loader)
    del loader
    next(batches)
    assert len(loader_threads()) == 3
    del batches
    assert alive() is None


@pytest.mark.parametrize("workers", [0, 3])
def test_close_ends_a_pass_but_not_the_loader(small, workers):
    with ef.Loader(small, RECIPE, 2, workers=workers) as loader:
        batches = iter(loader)
        next(batches)
    assert loader_threads() == []
    with pytest.raises(ef.EvenfeedError, match="closed during this pass"):
        next(batches)
    assert len(list(loader)) == 11


def test_close_from_another_thread_wakes_the_consumer(small):
    def close(item):
        if threading.current_thread() in loader_threads():
            closer.start()
            closer.join(0.5)

    loader = ef.Loader(small, hooked(close, 24), 4, workers=1)
    closer = threading.Thread(target=loader.close)
    with pytest.raises(ef.EvenfeedError, match="closed during this pass"):
        list(loader)
    closer.join()


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit, KeyboardInterrupt])
def test_an_exception_in_a_worker_reaches_the_caller_at_its_batch(small, workers, error):
    def fail(item):
        if item == 9:
            raise error("item 9")

    recipe = hooked(fail, 24, mode="eval")
    loader = ef.Loader(small, recipe, 4, workers=workers, on_error="replace")
    with pytest.raises(error, match="item 9"):
        list(loader)
    assert loader.stats.batches == 2


@needs_posix
@pytest.mark.parametrize("workers", [0, 3])
def test_ctrl_c_stops_at_once_and_loses_no_batch(workers):
    assert run(f"""
loader, seen = ef.Loader(data, slow(24), 4, workers={workers}, prefetch=1000), []
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    for batch in loader.steps():
        seen.append(valid_rows(batch))
        if len(seen) == 1:
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
except KeyboardInterrupt:
    print(len(loader_threads()))
seen += map(valid_rows, loader.steps(3))
print(seen == list(map(valid_rows, ef.Loader(data, slow(24), 4).steps(len(seen)))))
""") == ["0", "True"]


@needs_posix
def test_after_a_fork_both_processes_go_on():
    assert run("""
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
expected = list(map(valid_rows, ef.Loader(data, slow(24), 4).steps(8)))
loader = ef.Loader(data, slow(24), 4, workers=3)
steps = loader.steps(5)
seen = [valid_rows(next(steps))]
child = os.fork()
seen += map(valid_rows, [*steps, *loader.steps(3)])
if not child:
    sys.exit(seen != expected or len(loader_threads()))
print(seen == expected, os.waitpid(child, 0)[1])
""") == ["True", "0"]


def test_exit_does_not_work_through_the_queue():
    # The 20,000 queued rows would take several times longer than `run_python` allows.
    assert run("""
steps = ef.Loader(data, slow(24), 20, workers=1, prefetch=1000).steps()
print(len(next(steps)["index"]))
""") == ["20"]


def test_exit_is_quiet_while_a_daemon_thread_reads():
    assert run(
        """
started = threading.Event()
def consume():
    for _ in ef.Loader(data, slow(24), 4, workers=2).steps():
        started.set()
threading.Thread(target=consume, daemon=True).start()
print(started.wait())
""",
        before="import atexit, time; atexit.register(time.sleep, 0.3)",
    ) == ["True"]


def test_exit_does_not_wait_for_ever_for_a_stuck_read():
    assert run("""
from evenfeed.loading import threads
threads._PATIENCE_SECONDS = 0.1
stuck = hooked(lambda item: item == 1 and threading.Event().wait(), 24, mode="eval")
batches = iter(ef.Loader(data, stuck, 1, workers=2))
print(next(batches)["index"][0])
""") == ["0"]
