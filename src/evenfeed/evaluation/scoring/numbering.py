"""Telling a model that numbers its classes otherwise from one that is poor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError

_MOSTLY = 0.9
_ENOUGH = 10


def check_numbering(
    true: NDArray[Any], called: NDArray[Any], classes: Sequence[object], origin: str
) -> None:
    """Refuse labels that are shifted by one, or exchanged. `called` is -1 for no class."""
    # Most classes must speak for a shift, so that always naming the commonest's neighbour passes.
    used, places, counts = np.unique(true, return_inverse=True, return_counts=True)
    for excess, word, remedy in (1, "high", "Subtract 1 from"), (-1, "low", "Add 1 to"):
        agrees, right = called - excess == true, np.count_nonzero(called == true)
        recalls = np.bincount(places, agrees) / counts
        if len(used) > 1 and recalls.mean() > 0.5 and agrees.sum() >= _ENOUGH + 5 * right:
            raise DataError(
                f"The classes of {origin} look too {word} by 1: {right / len(true):.0%} are right, "
                f"and {agrees.mean():.0%} would be. {remedy} each."
            )

    # A poor model calls many classes by one name. It does not give each a wrong one of its own.
    true, called = true[called >= 0].astype(np.int64), called[called >= 0]
    cells, counts = np.unique(true * len(classes) + called, return_counts=True)
    pairs = np.array(np.divmod(cells, len(classes)))
    totals = np.maximum(np.bincount(true)[pairs[0]], np.bincount(called)[pairs[1]])
    is_exchanged = (pairs[0] != pairs[1]) & (counts >= np.maximum(_MOSTLY * totals, 2))
    if is_exchanged.sum() > 1 and counts[is_exchanged].sum() >= max(_ENOUGH, len(true) / 4):
        examples = (
            f"{classes[a]!r} is called {classes[b]!r}"
            for a, b in pairs.T[is_exchanged][:2].tolist()
        )
        raise DataError(
            f"In {origin}, nearly every {' and every '.join(examples)}, so the model numbers its "
            "classes otherwise than the data. Load that with classes=train.classes, and make the "
            "results again."
        )
