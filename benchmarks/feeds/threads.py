"""A thread pool that fills batches ahead, for the pipelines that have none of their own."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor

from benchmarks import work


def fill_ahead(items, allocate, fill_row, threads):
    pending = deque()
    with ThreadPoolExecutor(threads) as pool:
        for indices in work.endless_batches(len(items)):
            arrays = allocate()
            rows = [pool.submit(fill_row, arrays, row, items[i]) for row, i in enumerate(indices)]
            pending.append((arrays, rows))
            if len(pending) > 2:
                arrays, rows = pending.popleft()
                for row in rows:
                    row.result()
                yield arrays[:2]
