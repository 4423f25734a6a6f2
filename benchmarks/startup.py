"""The time to import, and to the first batch once the kernels are cached."""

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
