"""A sample that is the same in every process."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def evenly_spaced(items: Sequence[T], max_count: int) -> Sequence[T]:
    """Some from all over the sequence, beginning with the first."""
    return items[:: max(-(-len(items) // max_count), 1)]
