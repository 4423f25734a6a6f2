"""Items sorted into the groups that a strategy picks from."""

from typing import NamedTuple, Self

import numpy as np

from evenfeed.core.hashing import digest
from evenfeed.sampling.strategies.loops import Int32, Int64


class Groups(NamedTuple):
    """The groups that have items.

    `numbers` and `sizes` have an entry per group. `members` lists the first group's items in
    ascending order, then the second group's, and so on.
    """

    numbers: Int64
    sizes: Int64
    members: Int32

    @classmethod
    def of(cls, items: Int32, groups: Int32) -> Self:
        """From pairs of an item and the number of a group that it is in."""
        sizes = np.bincount(groups)
        pairs = groups.astype(np.int64)
        pairs <<= 32
        pairs |= items
        pairs.sort()
        return cls(np.flatnonzero(sizes), sizes[sizes > 0], pairs.astype(np.int32))

    def fingerprint(self) -> str:
        return digest(self.sizes, self.members)
