"""Many byte strings in one buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_CHUNK = 256


def offsets_from(counts: Sequence[int] | NDArray[Any]) -> NDArray[np.int64]:
    """[n + 1] boundaries of n consecutive runs with the given lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    offsets[1:] = counts
    return offsets.cumsum(out=offsets)


def rows_of_runs(starts: NDArray[np.int64], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Runs of consecutive numbers, joined: run r begins at starts[r] and has the length that
    `offsets` gives it."""
    return (starts - offsets[:-1]).repeat(offsets[1:] - offsets[:-1]) + np.arange(offsets[-1])


@dataclass(frozen=True, eq=False)
class Packed:
    """A list of byte strings with no object per entry, so forked processes never copy it."""

    buffer: bytearray
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, entries: Sequence[Any]) -> Self:
        """Pack bytes-like objects."""
        offsets = offsets_from(np.fromiter(map(len, entries), np.int64, len(entries)))
        buffer = bytearray()
        # Join in chunks, since `join` keeps 80 bytes of bookkeeping for each entry.
        for start in range(0, len(entries), _CHUNK):
            buffer += b"".join(entries[start : start + _CHUNK])
        return cls(buffer, offsets)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(bytearray().join(part.buffer for part in parts), offsets_from(lengths))

    def take(self, entries: NDArray[np.int64]) -> Self:
        """It takes time for these entries alone, since a row's objects are taken this way."""
        starts, ends = self.offsets[entries], self.offsets[entries + 1]
        buffer, whole, is_filled = bytearray(), memoryview(self.buffer), ends > starts
        for start, end in zip(starts[is_filled].tolist(), ends[is_filled].tolist(), strict=True):
            buffer += whole[start:end]
        return type(self)(buffer, offsets_from(ends - starts))

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        return bytes(self.buffer[self.offsets[index] : self.offsets[index + 1]])
