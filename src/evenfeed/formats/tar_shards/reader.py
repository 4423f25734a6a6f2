"""The reader of tar shards whose samples have an image, with classes, boxes or a label map."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.formats import class_tables
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.roles import is_mask_name
from evenfeed.formats.discovery.siblings import shard_series, sibling_sources
from evenfeed.formats.gathering import ids_of_files
from evenfeed.formats.hugging_face.reader import classes_of
from evenfeed.formats.masks.reader import read_maps
from evenfeed.formats.request import Request
from evenfeed.formats.table_objects import TableObjects
from evenfeed.formats.tar_shards.store import TarMembers
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import DecodeRule
from evenfeed.labels.chooser import Chooser
from evenfeed.labels.files.paths import kind_of
from evenfeed.labels.files.tar_shards import Shards
from evenfeed.labels.table import Table

Members = NDArray[np.int64]


def _series(folder: Folder, listing: Listing) -> Iterator[Source]:
    """An archive may also be a download that lies beside its unpacked files."""
    for source in shard_series(folder, [folder / n for n in folder.files if kind_of(n) == ".tar"]):
        is_numbered = storage.name_of(source.path).partition(".")[0][-1:].isdigit()
        if is_numbered or not (source.is_guess or folder.subfolders):
            yield source._replace(is_guess=True)


TAR_SHARDS = Evidence("webdataset", (_series,), suffixes=(".tar",), is_sharded=True)


def read(request: Request) -> Contents:
    source, wanted = request.source, [request.column] if request.column else []
    if request.images is not None:
        raise DataError(f"{source.path} holds its own images. Leave images= out.")
    shards = Shards(source.shards or [source.path])
    photos, maps = _pictures(shards)
    ids = ids_of_files([f"{key}." for key in shards.keys.to_pylist()])

    def other_splits() -> Iterator[tuple[str, Shards]]:
        for other in sibling_sources(request.listing, source, TAR_SHARDS):
            with suppress(DataError):  # It is refused when it is loaded itself.
                yield other.split, Shards(other.shards or [other.path])

    def other_tables(_: bool = True) -> Iterator[tuple[str, Table]]:
        for split, other in other_splits():
            with suppress(DataError):
                yield split, other.labels(wanted)

    def other_maps() -> Iterator[TarMembers]:
        for _, other in other_splits():
            with suppress(DataError):
                if (own := _pictures(other)[1]) is not None:
                    yield TarMembers.of(other, own, DecodeRule())

    if maps is not None and not wanted:
        images = TarMembers.of(shards, photos, request.decode_rule("ignore"))
        beside = replace(request, source=Source(storage.parent(source.path), source.split))
        files = TarMembers.of(shards, maps, DecodeRule())
        return read_maps(beside, ProblemLog(source.path), ids, images, files, other_maps)
    table = shards.labels(wanted)
    if Chooser(table).geometry:
        objects, items = TableObjects(request, table), np.arange(len(ids))
        declared, key_of = classes_of(request, objects, objects.used_labels(items), other_tables)
        images = TarMembers.of(shards, photos, request.decode_rule("apply"))
        return objects.contents(items, ids, images, declared, key_of)
    counts = class_tables.labels_in(request, table)
    # Numbers mean the same in every split, which spares indexing the others.
    has_names = any(isinstance(name, str) for name in counts.classes)
    return class_tables.labelled_images(
        request,
        counts,
        lambda item: Place(table.file, table.place(item)),
        ids,
        TarMembers.of(shards, photos, class_tables.upright(request)),
        class_tables.classes_in(request, (t for _, t in other_tables()) if has_names else ()),
    )


def _pictures(shards: Shards) -> tuple[Members, Members | None]:
    """Each sample's photo, and its label map if the samples have those.

    A map is named as one, as `.mask.png` is, or else is a `.png` beside another image.
    """
    is_image = shards.having(lambda suffix: storage.suffix_of(f"a.{suffix}") in IMAGE_SUFFIXES)
    is_map = is_image & shards.having(lambda suffix: is_mask_name(suffix.rpartition(".")[0]))
    if not is_map.any():
        counts = np.bincount(shards.owners[is_image], minlength=len(shards.keys))
        is_map = shards.having("png".__eq__) & (counts > 1)[shards.owners]
    photos = shards.one_each(is_image & ~is_map, "image")
    return photos, shards.one_each(is_map, "label map") if is_map.any() else None
