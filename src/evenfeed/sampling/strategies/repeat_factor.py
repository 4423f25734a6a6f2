"""Repeat-factor sampling (Gupta, Dollar and Girshick, "LVIS", 2019)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import warn
from evenfeed.data.objects import read_only
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.sampling.strategies.rounding import Repeats, snap
from evenfeed.sampling.strategies.strategy import Strategy, epoch_key, refuse_long_epoch


class RepeatFactor(Strategy):
    """Every item at least once, and the items with rare classes more often.

    A class with frequency f has the factor max(1, (threshold / f) ** power). An item has the
    largest factor of its classes, or 1 without any. The epoch has round(sum of factors) items,
    and each occurs floor or ceil of its factor times: the factor on average, up to that rounding.

    Args:
        labels: Anything that `Labels` takes.
        threshold: Classes less frequent than this are repeated. By default the mean frequency of
            the classes present.
        power: How strongly they are repeated.
        instance_aware: f is normally the share of items with the class. This makes it the
            geometric mean of that and the class's share of the objects.
        round_up: Always take the ceiling of a factor, as MMDetection does.

    Example:
        >>> strategy = ef.RepeatFactor(["cat"] * 98 + ["lynx"] * 2)
        >>> strategy.factors[[0, -1]].tolist(), len(strategy.plan(1))
        ([1.0, 5.0], 108)
    """

    def __init__(
        self,
        labels: Any,
        *,
        threshold: float | None = None,
        power: float = 0.5,
        instance_aware: bool = False,
        round_up: bool = False,
    ) -> None:
        threshold = None if threshold is None else checks.positive("threshold", threshold)
        power = checks.number("power", power)
        instance_aware = checks.flag("instance_aware", instance_aware)
        round_up = checks.flag("round_up", round_up)
        labels = Labels(labels)
        table = count_table_of(labels)
        super().__init__(labels)
        self._identity = (
            f"RepeatFactor(labels={table.fingerprint()}, threshold={threshold}, power={power}, "
            f"instance_aware={instance_aware}, round_up={round_up})"
        )

        present = labels.item_counts > 0
        frequency = labels.item_counts[present] / len(labels)
        if instance_aware:
            object_share = labels.instance_counts[present] / labels.instance_counts.sum()
            frequency = np.sqrt(frequency * object_share)
        mean = math.fsum(frequency) / max(len(frequency), 1)
        self._threshold = threshold or mean

        class_factors = np.ones(len(labels.classes))
        # A factor that overflows is refused below, because it makes the epoch too long.
        with np.errstate(over="ignore", invalid="ignore"):
            class_factors[present] = snap((self._threshold / frequency) ** power)
        factors = np.ones(len(labels))
        np.maximum.at(factors, table.cell_items(), class_factors[table.labels])
        self._factors = read_only(factors)

        expected = np.ceil(factors) if round_up else factors
        length = math.fsum(expected.clip(max=1e18))
        refuse_long_epoch(length, "Lower the threshold or the power.")
        self._epoch_size = round(length)
        self._repeats = Repeats(expected, self._epoch_size)
        if threshold and power and self._epoch_size == len(labels) and present.any():
            useful = max(mean, frequency.min() * 2 ** min(1 / power, 16))
            warn(
                f"RepeatFactor repeats nothing with threshold={self._threshold:g}: the rarest "
                f"class has the frequency {frequency.min():.3g}, and the threshold must be well "
                f"above that to add a whole item. Try threshold={useful:.3g}, or leave it out."
            )

    def __repr__(self) -> str:
        return (
            f"<RepeatFactor: {self._item_count:,} items, {self._epoch_size:,} per epoch, "
            f"threshold {self._threshold:.3g}>"
        )

    @property
    def factors(self) -> NDArray[np.float64]:
        """float64 [items]: each item's repeat factor."""
        return self._factors

    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> NDArray[np.int64]:
        return self._repeats.plan(epoch_key(seed, epoch, keys.Purpose.ORDER))
