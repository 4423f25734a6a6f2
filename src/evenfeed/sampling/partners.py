"""Which other places of an epoch a row borrows its images from, for a mosaic or a blend.

They are those that the row's slot held in a few nearby steps. Its rank decodes them anyway, so a
small window of decoded images keeps the cost near one decode a row on any number of ranks.
"""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys

PARTNERS = 7
"""Three for a mosaic, and four for the mosaic that it is blended with."""
NEARBY_STEPS = 8


def partner_positions(
    positions: NDArray[np.int64], key: int, length: int, global_batch_size: int
) -> NDArray[np.int64]:
    """int64 [rows, PARTNERS] places in an epoch of `length`, which `key` is the epoch's for.

    A row's partners differ from it and from each other, as far as the epoch has enough places. They
    never lie in a short last step unless the epoch has too few steps, when they lie anywhere.
    """
    counters = positions[:, None] * NEARBY_STEPS + np.arange(NEARBY_STEPS)
    draws = keys.fractions(key, counters)
    if length // global_batch_size <= NEARBY_STEPS:
        others = np.array([_distinct(row, length - 1) for row in draws.tolist()])
        return (positions[:, None] + 1 + others) % length
    steps, slots = np.divmod(positions[:, None], global_batch_size)
    # An epoch's first steps have no eight before them, and make up the number with later ones.
    nearby = np.maximum(steps - NEARBY_STEPS, 0) + draws.argsort(kind="stable")[:, :PARTNERS]
    return (nearby + (nearby >= steps)) * global_batch_size + slots


def _distinct(draws: list[float], count: int) -> list[int]:
    """`PARTNERS` numbers below `count`, which repeat only once all have been drawn."""
    chosen: list[int] = []
    for draw in draws[: min(PARTNERS, count)]:
        number = int(draw * (count - len(chosen)))
        for taken in sorted(chosen):
            number += number >= taken
        chosen.append(number)
    return (chosen * PARTNERS or [0] * PARTNERS)[:PARTNERS]
