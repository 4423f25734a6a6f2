"""The share of an image's time for which the GIL is held, which limits how far threads scale."""

import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks import work
from benchmarks.detectors import write_yolo
from benchmarks.results import Ratio, print_table

SAMPLES_PER_SECOND = 500
SECONDS = 6
PROGRAM = """
import ctypes, os, signal, time
from pathlib import Path
from benchmarks.feeds import {feed}

# Many systems let a process watch only its own children, and py-spy is a sibling of this one.
PR_SET_PTRACER = 0x59616D61
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getppid()))

batches = {feed}.batches({job!r}, Path({coco!r}), 1, **{options})
for _ in range(10):
    next(batches)
print("warm", flush=True)
stops, started = [], time.perf_counter()
signal.signal(signal.SIGTERM, lambda *_: stops.append(time.perf_counter()))
for count, _ in enumerate(batches):
    if stops:
        break
print((stops[0] - started) / count)
"""


def gil(coco, cores, rounds):
    """One worker makes the batches, so that the profiler has the other core."""
    feeds = {
        "RetinaNet": ("ours", "retinanet", {"workers": 1}),
        "floor": ("floor", "retinanet", {}),
        "MaskRCNN": ("ours", "mask_rcnn", {"workers": 1}),
    }
    shares = {name: [] for name in feeds}
    for _ in range(min(rounds, 5)):
        for name, (feed, job, options) in feeds.items():
            code = PROGRAM.format(feed=feed, job=job, coco=str(coco), options=options)
            shares[name].append(100 * share_held(code)[0])
    print_table("The GIL", ("", "% held"), [(n, f"{median(shares[n]):.1f}") for n in shares])
    pairs = zip(shares["RetinaNet"], shares["floor"], strict=True)
    above = [ours - floor for ours, floor in pairs]
    return [Ratio("RetinaNet's GIL share, in points over the floor's", above, at_most=3)]


def gil_from_the_cache(coco, cores, rounds):
    ratios = []
    with write_yolo(coco, 1) as folder:
        for job, limit in {"yolo_cached": 60, "yolo_segment_cached": 150}.items():
            options = {"workers": 1}
            code = PROGRAM.format(feed="ours_with_ops", job=job, coco=str(folder), options=options)
            runs = [share_held(code) for _ in range(min(rounds, 3))]
            held = [1e6 * share * seconds / work.BATCH for share, seconds in runs]
            ratios.append(Ratio(f"{job}: microseconds of the GIL an image", held, at_most=limit))
    return ratios


def share_held(code):
    """The share, and the seconds that a batch took meanwhile.

    Sampling starts once the program has printed a line, since its imports hold the GIL too.
    A sample that could not be read counts as held: only running Python changes a stack.
    """
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking"]
    spy += ["--rate", str(SAMPLES_PER_SECOND), "--duration", str(SECONDS)]
    spy += ["--format", "raw", "--output", os.devnull]
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as program:
        try:
            program.stdout.readline()
            said = subprocess.check_output([*spy, "--pid", str(program.pid)], text=True)
            assert program.poll() is None, "the program ended while it was being sampled"
            program.terminate()
            seconds = float(program.stdout.readline())
        finally:
            program.kill()
    held, unread = map(int, re.search(r"Samples: (\d+) Errors: (\d+)", said).groups())
    return (held + unread) / (SECONDS * SAMPLES_PER_SECOND), seconds
