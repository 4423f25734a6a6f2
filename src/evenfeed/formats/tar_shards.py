"""The reader of tar shards whose samples have an image, with classes, boxes or a label map."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self
from zlib import adler32

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError, UnavailableError
from evenfeed.core.packed import Packed, offsets_from
from evenfeed.core.storage import readable
from evenfeed.data.contents import Contents
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.roles import is_mask_name
from evenfeed.formats.discovery.siblings import check_series, shard_series, sibling_sources
from evenfeed.formats.gathering import ids_of_files
from evenfeed.formats.masks.reader import read_maps
from evenfeed.formats.request import Request
from evenfeed.formats.tables.entries import classes_of
from evenfeed.formats.tables.objects import TableObjects
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import DecodeRule, ImageStore, Stored
from evenfeed.labels.arrow_column import pc
from evenfeed.labels.files.paths import kind_of
from evenfeed.labels.files.tar_shards import BLOCK, Shards

Members = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class TarMembers(ImageStore):
    """Each is read by its offset, in one request.

    `places` is [items, 5]: a member's shard and suffix, and its offset, size and check.
    """

    shards: tuple[str, ...]
    keys: Packed
    suffixes: list[str]
    places: NDArray[np.int64]
    rule: DecodeRule

    @classmethod
    def of(cls, shards: Shards, members: NDArray[np.int64], rule: DecodeRule) -> Self:
        """`members` has one for each sample."""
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


def _series(folder: Folder, listing: Listing) -> Iterator[Source]:
    """An archive may also be a download that lies beside its unpacked files."""
    for source in shard_series(folder, [folder / n for n in folder.files if kind_of(n) == ".tar"]):
        is_numbered = storage.name_of(source.path).partition(".")[0][-1:].isdigit()
        if is_numbered or not (source.is_guess or folder.subfolders):
            yield source._replace(is_guess=True)


TAR_SHARDS: Evidence = Evidence("webdataset", (_series,), suffixes=(".tar",), is_sharded=True)


def read(request: Request) -> Contents:
    source, wanted = request.source, request.column
    if request.images is not None:
        raise DataError(f"{source.path} holds its own images. Leave images= out.")
    shards = Shards(source.shards or [source.path])
    photos, maps = _pictures(shards)
    ids = ids_of_files([f"{key}." for key in shards.keys.to_pylist()])

    check_series(source, log := ProblemLog(source.path))
    siblings = list(sibling_sources(request.listing, source, TAR_SHARDS))
    if len(maps) and not wanted:

        def maps_of(other: Source) -> TarMembers:
            part = Shards(other.shards)
            return TarMembers.of(part, _pictures(part)[1], DecodeRule())

        images = TarMembers.of(shards, photos, request.decode_rule("ignore"))
        beside = replace(request, source=Source(storage.parent(source.path), source.split))
        files = TarMembers.of(shards, maps, DecodeRule())
        return read_maps(beside, log, ids, images, files, lambda: readable(maps_of, siblings))
    objects = TableObjects(shards.labels(wanted), request, may_guess=True)
    objects.gatherer.log = log
    # Numbers mean the same in every split, which spares indexing the others.
    has_names = objects.names or any(isinstance(label, str) for label in objects.labels)
    others = readable(
        lambda s: (s.split, Shards(s.shards).labels(wanted)), siblings if has_names else ()
    )
    images = TarMembers.of(shards, photos, request.decode_rule("apply" if objects.box else None))
    return objects.contents(np.arange(len(ids)), ids, images, classes_of(request, objects, others))


def _pictures(shards: Shards) -> tuple[Members, Members]:
    """Each sample's photo, and its label map if the samples have those.

    A map is named as one, as `.mask.png` is, or else is a `.png` beside another image.
    """
    is_image = shards.having(lambda suffix: storage.suffix_of(f"a.{suffix}") in IMAGE_SUFFIXES)
    is_map = is_image & shards.having(lambda suffix: is_mask_name(suffix.rpartition(".")[0]))
    if not is_map.any():
        counts = np.bincount(shards.owners[is_image], minlength=len(shards.keys))
        is_map = shards.having("png".__eq__) & (counts > 1)[shards.owners]
    photos = shards.one_each(is_image & ~is_map, "image")
    return photos, shards.one_each(is_map, "label map") if is_map.any() else photos[:0]
