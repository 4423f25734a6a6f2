"""The reader of Hugging Face datasets whose rows have class labels, or `objects` with boxes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.storage import readable
from evenfeed.data.contents import Contents
from evenfeed.data.ids import id_array, plain_id
from evenfeed.formats.discovery.answers import Found, choose_split, require_found
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_of
from evenfeed.formats.discovery.siblings import check_series, shard_series
from evenfeed.formats.discovery.sniffing import head
from evenfeed.formats.documents import refuse_deep_json
from evenfeed.formats.gathering import ids_of_files
from evenfeed.formats.hugging_face.images import (
    embedded_images,
    image_column,
    map_arrow_files,
    named_images,
)
from evenfeed.formats.request import Request
from evenfeed.formats.tables.csv_reader import first_rows, has_boxes, other_tables
from evenfeed.formats.tables.entries import Classes, classes_of
from evenfeed.formats.tables.objects import TableObjects
from evenfeed.images.stores import ImageSelection, ImageStore
from evenfeed.labels.arrow_column import listed
from evenfeed.labels.columns import LABEL, by_file, matching
from evenfeed.labels.files.csv_files import MAX_TITLE_ROWS, CsvTable
from evenfeed.labels.files.json_lines import RecordTable, read_records
from evenfeed.labels.files.parquet import PARQUET_SUFFIXES, ParquetTable
from evenfeed.labels.hugging_face import table_of_dataset
from evenfeed.labels.table import Table, arrow_errors, table_of_arrow

TABLE_SUFFIXES = (*PARQUET_SUFFIXES, ".arrow")
_COMPARED_ROWS = 8
_JSON_KEY = re.compile(r'"([^"]*)"\s*:')
_UNREAD = "keypoints|scores?|confidences|masks?"
_BOX_LIKE = "(b|bounding)?box.*|.*(bbox|boxes)|(xmin|x1|xcent(er|re)|polygon)s?"


def _metadata(folder: Folder, listing: Listing) -> Iterator[Source]:
    """A metadata.csv with boxes is a box table. One without classes may hold mere captions."""
    for name in folder.files:
        file, names = folder / name, None
        if name.lower() == "metadata.jsonl":
            names = _JSON_KEY.findall(head(file).decode(errors="ignore"))
        elif name.lower() == "metadata.csv" and not has_boxes(rows := first_rows(file)):
            names = next((r for r in rows[:MAX_TITLE_ROWS] if matching(r, ".*filename")), None)
        if names is not None:
            is_guess = not matching(names, LABEL, "objects")
            yield Source(file, split_of(folder.path), is_guess=is_guess)


def _shard_series(folder: Folder, listing: Listing) -> Iterator[Source]:
    """`Dataset.map` leaves cache-*.arrow behind."""
    files = folder.paths(*TABLE_SUFFIXES)
    return shard_series(folder, (f for f in files if not storage.name_of(f).startswith("cache-")))


HUGGING_FACE = Evidence(
    "huggingface",
    (_metadata, _shard_series),
    suffixes=(*TABLE_SUFFIXES, ".jsonl"),
    is_sharded=True,
    rank=Rank.TOOL,
)


def read(request: Request) -> Contents:
    siblings = other_tables(request, HUGGING_FACE)
    others = readable(lambda other: (other.split, _table_in(other)), siblings)
    return _contents(request, None, _table_in(request.source), others)


def _table_in(source: Source) -> Table:
    shards = source.shards or (source.path,)
    file, suffix = shards[0], storage.suffix_of(shards[0])
    if suffix in PARQUET_SUFFIXES:
        return ParquetTable(shards)
    if suffix == ".csv":
        return CsvTable(file, [storage.read_text(file)], "file_name")
    if suffix != ".arrow":
        text = storage.read_text(file)
        refuse_deep_json(text.encode(), file)
        return RecordTable(file, *read_records(file, text))
    origin, mapped = file if len(shards) == 1 else storage.parent(file), map_arrow_files(shards)
    with arrow_errors(origin):
        mapped.validate(full=True)
        return table_of_arrow(mapped, origin)


def read_dataset(request: Request, dataset: Any, whole: Any) -> Contents:
    """From a `datasets.Dataset`, which may be a split of the `DatasetDict` that `whole` is then.

    Its format and its transform play no part.
    """
    origin, parts = request.source.path, whole.items() if isinstance(whole, Mapping) else ()
    others = ((str(n), table_of_dataset(part, origin)) for n, part in parts if part is not dataset)
    return _contents(request, dataset, table_of_dataset(dataset, origin), others)


def _contents(
    request: Request, dataset: Any, table: Table, others: Iterable[tuple[str, Table]]
) -> Contents:
    embedded, objects = image_column(table), TableObjects(table, request, may_guess=False)
    if embedded is None:
        names, items = objects.files()
        images: ImageStore = named_images(request, dataset, names)
    else:
        images = embedded_images(request, dataset, table, embedded)
        items = np.arange(len(images), dtype=np.int32)
        # With a row for each box, an image has several rows.
        if objects.box and objects.chooser.head(objects.label) and objects.chooser.images():
            names, rows = by_file(table.words(objects.image()))
            firsts = np.unique(rows, return_index=True)[1]
            if len(names) < len(rows) and all(names) and _are_copies(images, firsts[rows]):
                images, items = ImageSelection(images, firsts), rows
    classes = classes_of(request, objects, others)
    _report(request, objects, classes)
    ids = _ids(objects, items, by_files=dataset is None and embedded is None)
    return objects.contents(items, ids, images, classes)


def _are_copies(images: ImageStore, originals: NDArray[Any]) -> bool:
    """Whether rows have the images of their `originals`, as the frames of one video do not."""

    def is_copy(row: int) -> bool:
        first, own = (images.path(n) or images.fetch(n).content for n in (originals.item(row), row))
        return bool(first == own)

    repeats = np.flatnonzero(originals != np.arange(len(originals)))
    return all(readable(is_copy, repeats[:_COMPARED_ROWS].tolist()))


def _ids(objects: TableObjects, items: NDArray[Any], *, by_files: bool) -> NDArray[Any]:
    """`image_id` or `id` if each image has one row and its own id, else its file or its number."""
    chooser, (used, firsts) = objects.chooser, np.unique(items, return_index=True)
    firsts = firsts[used >= 0]
    named = chooser.find("(image|img)id")[:1] + chooser.find("id")[:1]
    for column in named if len(firsts) == np.count_nonzero(items >= 0) else ():
        ids = [plain_id(each) for each in objects.table.values(column) if type(each) in (int, str)]
        if len(set(map(str, ids))) == len(items):
            return id_array([ids[row] for row in firsts])
    if not by_files:
        return np.arange(len(firsts))
    names, codes = chooser.words(objects.image())
    return ids_of_files([names[code] for code in codes[firsts]])


def _report(request: Request, objects: TableObjects, classes: Classes) -> None:
    table, log, names = objects.table, objects.gatherer.log, objects.chooser.names
    check_series(request.source, log)
    if objects.names is None and request.classes is None and classes.key_of is not str:
        message = "the classes have no names; named each by its number. Pass classes= to name them."
        log.add("missing_categories", f"column {names[objects.label]!r}", message)
    if objects.box:
        for column in objects.beside(_UNREAD):
            if any(any(listed(cell)) for cell in table.values(column)):
                log.add("unread_field", f"column {names[column]!r}", "it is set; left that out.")
        return
    for column in [at for at, path in enumerate(table.paths) if matching(path, _BOX_LIKE)][:1]:
        message = (
            "it seems to hold boxes; left it out, and read each class as the whole image's. "
            "Boxes must be lists of four numbers in `bbox`, beside their classes."
        )
        log.add("unread_field", f"column {names[column]!r}", message)


def chosen_splits(dataset: Any, split: str | None, format: str | None) -> dict[str, Any]:
    """The `Dataset` of each split that is wanted, by name, from that itself or a `DatasetDict`."""
    if format not in (None, "huggingface"):
        raise ArgumentError(
            f"format={format!r} is for files. Leave it out for a Hugging Face dataset."
        )
    chosen = {"all": dataset}
    if isinstance(dataset, Mapping) and dataset:
        chosen = {str(name): each for name, each in dataset.items()}
        if split != "all" or split in chosen:
            candidates = [Found("huggingface", Source(name, name)) for name in chosen]
            split = require_found(choose_split(candidates, "The DatasetDict", split)).source.split
            chosen = {split: chosen[split]}
    elif split not in (None, "all"):
        raise ArgumentError(
            f"split={split!r} chooses from a DatasetDict. Leave it out for a Dataset."
        )
    for part in chosen.values():
        if not hasattr(part, "_indices"):
            raise ArgumentTypeError(
                f"path is a Hugging Face {type(part).__name__}, whose images cannot be taken by "
                "index. Pass a whole Dataset, loaded without streaming=True."
            )
    return chosen


def origin_of(split: str) -> str:
    """What messages call it."""
    return "The Hugging Face dataset" + ("" if split == "all" else f"'s split {split!r}")
