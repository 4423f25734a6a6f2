"""Counting what a pass over a stream has read and delivered."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.labels.counts import ClassName
from evenfeed.sampling.strategies.loops import Int64
from evenfeed.sampling.streams.classes import StreamClasses

_MIN_LONG_RUN = 64
"""In a shuffled stream, one of two classes has such a run with a chance of at most 2^-64."""
_MIN_SORTED = 20
"""So many items, besides the largest class's, do not all follow one of their class by chance."""
_REMEDY = "A buffer cannot balance that. Shuffle the shards, and the items across them."


class Tally:
    """A *table* has a row of class numbers for each item, as `StreamClasses.read` gives it."""

    def __init__(self, buffer: int) -> None:
        self.classes = StreamClasses()
        self.seen = self._earlier = np.zeros(1, np.int64)
        self._going: Iterator[Any] = iter([])
        self._table = np.empty((0, 1), np.int64)
        self._long_run = max(_MIN_LONG_RUN, buffer // 50)
        self._tail = np.empty(0, np.int64)
        self._long_class: int | None = None
        self._runs = 0

    def by_name(self, counts: Int64) -> dict[ClassName | None, int]:
        pairs = zip(self.classes.names, counts.tolist(), strict=False)
        return {name: count for name, count in pairs if count}

    def count_arrivals(self, table: Int64, may_go_on: bool) -> Int64:
        """Gives each item's rarest class."""
        is_whole_stream = not may_go_on and not self.seen.any()
        self.seen = self._added(self.seen, table)
        counts = np.where(table < 0, np.inf, self.seen[table])
        rarest = table[np.arange(len(table)), counts.argmin(1)]
        if not is_whole_stream:
            self._refuse_long_runs(rarest)
        return rarest

    def refuse_sorted_pass(self) -> None:
        """Only the end of a pass proves that classes too small for a long run were sorted."""
        sizes = np.sort(self.seen[self.seen > 0])
        if self._runs == len(sizes) and (sizes[:-1] - 1).sum() >= _MIN_SORTED:
            raise DataError(
                f"The stream is sorted by class: each of its {len(sizes):,} classes came in one "
                f"run. {_REMEDY}"
            )

    def begin_round(self, items: list[Any], table: Int64) -> Iterator[Any]:
        self._earlier = self.delivered()
        self._going, self._table = iter(items), table
        return self._going

    def delivered(self) -> Int64:
        gone = len(self._table) - operator.length_hint(self._going)
        return self._added(self._earlier, self._table[:gone])

    def _added(self, counts: Int64, table: Int64) -> Int64:
        added = np.bincount(table[table >= 0], minlength=len(self.classes.names))
        added[: len(counts)] += counts
        return added

    def _refuse_long_runs(self, classes: Int64) -> None:
        earlier_items, classes = len(self._tail), np.concatenate([self._tail, classes])
        self._tail = classes[-self._long_run :]
        starts = np.flatnonzero(np.diff(classes, prepend=-1))
        self._runs += int(np.count_nonzero(starts >= earlier_items))
        is_long = np.diff(starts, append=len(classes)) >= self._long_run
        for number in classes[starts[is_long]].tolist():
            if self._long_class not in (None, number):
                earlier, later = (self.classes.names[each] for each in (self._long_class, number))
                raise DataError(
                    f"The stream is sorted by class: {self._long_run:,} or more items in a row are "
                    f"{checks.show(earlier)}, and later as many are {checks.show(later)}. {_REMEDY}"
                )
            self._long_class = number
