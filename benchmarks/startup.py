"""The time to import, and to the first batch with and without cached kernels."""

from statistics import median

from benchmarks import fresh, work
from benchmarks.results import Ratio, divide, print_table

FIRST_BATCH = """
import evenfeed as ef
data = ef.load_dataset({coco!r}, split="train2017")
batches = iter(ef.Loader(data, ef.recipes.RetinaNet(640), {batch}, strategy=ef.RepeatFactor(data)))
batch = next(batches)
"""
SMALL_KERNEL = """
import numpy
from benchmarks.small_kernel import total
total(numpy.ones(3))
"""
EMPTY_CACHE = """
import os, tempfile
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""
MODEL_GARDEN = """
from pathlib import Path
from benchmarks.feeds import model_garden
next(model_garden.batches("retinanet", Path({coco!r}), {cores}, calls={cores}))
"""


def first_run(coco, cores, rounds):
    programs = [
        (FIRST_BATCH.format(coco=str(coco), batch=work.BATCH), EMPTY_CACHE),
        (MODEL_GARDEN.format(coco=str(coco), cores=cores),),
    ]
    (ours, _), (theirs, _) = fresh.interleave(programs, min(rounds, 3))
    rows = [("ours", f"{median(ours):.1f}"), ("Model Garden", f"{median(theirs):.1f}")]
    print_table("First batch, with an empty kernel cache", ("", "seconds"), rows)
    return [Ratio("First run / Model Garden's", divide(ours, theirs), at_most=3)]


def startup(coco, cores, rounds):
    programs = {
        "import evenfeed": "import evenfeed",
        "import numpy": "import numpy",
        "first batch": FIRST_BATCH.format(coco=str(coco), batch=work.BATCH),
        "Numba and a small kernel": SMALL_KERNEL,
    }
    results = fresh.interleave([(code,) for code in programs.values()], rounds)
    ours, numpy, first_batch, numba = seconds = [each for each, _ in results]
    rows = [(name, f"{median(each):.3f}") for name, each in zip(programs, seconds, strict=True)]
    print_table("Start-up", ("", "seconds"), rows)
    return [
        Ratio("import evenfeed / import numpy", divide(ours, numpy), at_most=2),
        Ratio("First batch / Numba and a small kernel", divide(first_batch, numba), at_most=2),
    ]
