"""Images that are members of tar shards. Each is read by its offset, in one request."""

from dataclasses import dataclass
from typing import Any, Self
from zlib import adler32

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import UnavailableError
from evenfeed.core.packed import Packed, offsets_from
from evenfeed.images.stores import DecodeRule, ImageStore, Stored
from evenfeed.labels.files.tar_index import BLOCK
from evenfeed.labels.files.tar_shards import Shards


@dataclass(frozen=True, eq=False)
class TarMembers(ImageStore):
    """`places` is [items, 5]: a member's shard and suffix, and its offset, size and check."""

    shards: tuple[str, ...]
    keys: Packed
    suffixes: list[str]
    places: NDArray[np.int64]
    rule: DecodeRule

    @classmethod
    def of(cls, shards: Shards, members: NDArray[np.int64], rule: DecodeRule) -> Self:
        """`members` has one for each sample."""
        import pyarrow.compute as pc

        columns: list[Any] = [shards.members[name] for name in ("offset", "size", "check")]
        columns = [np.asarray(each)[members] for each in (shards.holders, shards.kinds, *columns)]
        offsets = offsets_from(pc.binary_length(shards.keys).to_numpy())
        keys = Packed(bytearray(shards.keys.buffers()[2]), offsets)
        return cls(shards.files, keys, shards.suffixes, np.stack(columns, 1), rule)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def is_remote(self) -> bool:
        return storage.is_url(self.shards[0])

    def original_name(self, item: int) -> str:
        return f"{self.keys[item].decode()}.{self.suffixes[self.places.item(item, 1)]}"

    def name(self, item: int) -> str:
        return f"{self.holder(item)}: {self.original_name(item)}"

    def holder(self, item: int) -> str:
        return self.shards[self.places.item(item, 0)]

    def fetch(self, item: int) -> Stored:
        shard, _, offset, size, check = self.places[item].tolist()
        data, name = storage.read(self.shards[shard], offset, BLOCK + size), self.name(item)
        if len(data) < BLOCK + size or adler32(data[:BLOCK]) != check:
            # Nothing may stand in for it, since every member of that shard may have moved.
            raise UnavailableError(
                f"{name} has changed since it was loaded. Load the shards again."
            )
        return Stored(data[BLOCK:], name, self.rule)
