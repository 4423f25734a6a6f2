"""Runs one pipeline in a process of its own, so that no two share threads, memory or libraries."""

import importlib
import multiprocessing
import time
from contextlib import closing

import numpy as np
import psutil

from benchmarks import work

# More than any pipeline holds ready, so that none is credited with work done between its turns.
DRAINED_BATCHES = 8


class Runner:
    """`options=None` runs the first of the feed's settings, and `settings` lists them all."""

    def __init__(self, feed, job, coco, cores, options=None):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, feed, job, coco, cores, options)
        )
        self._process.start()
        theirs.close()
        self.settings, self.options, self.objects_per_image = self._pipe.recv()
        self._wait_until_idle()

    def images_per_second(self, seconds):
        self._pipe.send(seconds)
        rate = self._pipe.recv()
        self._wait_until_idle()
        return rate

    def close(self):
        self._pipe.send(None)
        self._process.join()

    def _wait_until_idle(self):
        """Prefetching goes on after a turn, and would slow the next pipeline's."""
        root = psutil.Process(self._process.pid)
        family = [root, *root.children(recursive=True)]
        used = None
        for _ in range(100):
            before, used = used, sum(sum(process.cpu_times()[:2]) for process in family)
            if before is not None and used - before < 0.015:
                return
            time.sleep(0.1)


def _serve(pipe, feed, job, coco, cores, options):
    multiprocessing.set_start_method("fork", force=True)  # the fastest for a DataLoader's workers
    module = importlib.import_module(f"benchmarks.feeds.{feed}")
    settings = module.settings(cores)
    options = settings[0] if options is None else options
    with closing(module.batches(job, coco, cores, **options)) as batches:
        pipe.send((settings, options, np.mean([_check(job, *next(batches)) for _ in range(30)])))
        while seconds := pipe.recv():
            for _ in range(DRAINED_BATCHES):
                next(batches)
            pipe.send(_rate(batches, seconds))


def _rate(batches, seconds):
    start, count = time.perf_counter(), 0
    # Worker processes finish their batches together, in twos or threes, so whole rounds are timed.
    while time.perf_counter() - start < seconds or count % 6:
        next(batches)
        count += 1
    return count * work.BATCH / (time.perf_counter() - start)


def _check(job, images, classes):
    """Confirm the batch's size and type, and count its positive anchors or boxes per image."""
    images, classes = (  # DALI's tensors have no length
        each if hasattr(each, "__len__") else np.asarray(each) for each in (images, classes)
    )
    assert len(images) == work.BATCH
    job = job.removesuffix(work.CACHED)
    for image in map(np.asarray, images):
        channels, short, long = sorted(image.shape)
        dtype = np.uint8 if job.startswith("yolo") else np.float32
        assert (image.dtype, channels) == (dtype, 3), (image.dtype, image.shape)
        assert short == long == work.SIDES[job] if job in work.SIDES else 640 <= long <= 1333
    parts = classes.values() if isinstance(classes, dict) else classes
    return sum(np.count_nonzero(np.asarray(part) >= 0) for part in parts) / work.BATCH
