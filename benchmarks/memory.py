"""The whole process's resident memory while a Loader runs for 10,000 images."""

from benchmarks import fresh, work
from benchmarks.results import Ratio, print_table

IMAGES = 10_000
PREFETCH = 2
ALLOWANCE_MB = 300

PROGRAM = """
import psutil
from benchmarks.feeds.ours import make_loader

loader, resident = make_loader("retinanet", {coco!r}), []
while loader.stats.images < {images}:
    for batch in loader:
        resident.append(psutil.Process().memory_info().rss / 1e6)
print(resident)
"""


def memory(coco, cores, rounds):
    make_sure_kernels_are_cached = PROGRAM.format(coco=str(coco), images=1)
    fresh.run(make_sure_kernels_are_cached)
    resident = fresh.run(PROGRAM.format(coco=str(coco), images=IMAGES))
    batch_mb = work.BATCH * 4 * (work.SIZE**2 * 3 + work.ANCHORS * 5) / 1e6
    tenth = len(resident) // 10
    early, late = max(resident[tenth : 2 * tenth]), max(resident[-tenth:])
    row = (f"{value:.0f}" for value in (batch_mb, early, late, max(resident)))
    print_table("Memory, MB", ("one batch", "second tenth", "last tenth", "peak"), [row])
    budget = PREFETCH * batch_mb + ALLOWANCE_MB
    return [
        Ratio("Peak memory / (prefetched + 300 MB)", [max(resident) / budget], at_most=1),
        Ratio("Memory, last tenth / second tenth", [late / early], at_most=1.02),
    ]
