"""Timing the stages of a piece of work."""

from collections.abc import Iterable
from itertools import pairwise

Laps = list[tuple[str, float]]
"""The start, and then each stage that has ended, with the `perf_counter()` of that moment.

It is a plain list, so that noting a lap costs a row no Python call. A stage may come several times.
"""


def add_seconds(totals: dict[str, float], pieces: Iterable[Laps]) -> None:
    """Add the time that each stage took to its total."""
    for laps in pieces:
        for (_, start), (stage, end) in pairwise(laps):
            totals[stage] = totals.get(stage, 0.0) + end - start
