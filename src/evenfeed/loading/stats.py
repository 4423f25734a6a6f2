"""What a Loader has delivered, and where its time went."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np

from evenfeed.core.laps import add_seconds
from evenfeed.loading.job import BatchResult


class Stats:
    """Totals over the batches that this rank has delivered.

    Attributes:
        batches: Batches delivered.
        images: Their valid rows.
        seconds: By stage ("decode", "augment", "resize", "targets"), summed over the threads.
        waited: Seconds for which the consumer waited for a batch.
        errors: The message for each file that could not be read.
        overflow: Objects that were left out of padded outputs by `max_instances`.
    """

    def __init__(self, classes: tuple[str, ...]) -> None:
        self.batches = 0
        self.images = 0
        self.seconds: dict[str, float] = {}
        self.waited = 0.0
        self.errors: dict[str, str] = {}
        self.overflow = 0
        self._names = classes
        self._objects = np.zeros(len(classes), np.int64)

    def __repr__(self) -> str:
        stages = "".join(f", {stage} {seconds:.2f} s" for stage, seconds in self.seconds.items())
        return (
            f"<Stats: {self.batches:,} batches, {self.images:,} images{stages}, "
            f"waited {self.waited:.2f} s, {len(self.errors):,} errors>"
        )

    @property
    def classes(self) -> dict[str, int]:
        """By class name, the objects that the model got in valid rows, after cropping."""
        totals: Counter[str] = Counter()
        for name, count in zip(self._names, self._objects.tolist(), strict=True):
            totals[name] += count
        return dict(totals)

    def _add_batch(self, result: BatchResult, valid: Sequence[bool], waited: float) -> None:
        self.batches += 1
        self.waited += waited
        add_seconds(self.seconds, result.laps)
        self.images += sum(valid)
        self.overflow += sum(compress(result.overflow, valid))
        labels = np.concatenate([self._objects[:0], *compress(result.labels, valid)])
        np.add.at(self._objects, labels, 1)
