"""The reader of Hugging Face datasets whose rows have class labels, or `objects` with boxes."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import id_array, plain_id
from evenfeed.data.problems import Place
from evenfeed.formats.conventions import declare_classes
from evenfeed.formats.discovery.roles import split_order
from evenfeed.formats.discovery.siblings import NUMBERING, sibling_sources
from evenfeed.formats.gathering import DeclaredClass, ids_of_files, numbered_classes
from evenfeed.formats.hugging_face.evidence import HUGGING_FACE
from evenfeed.formats.hugging_face.tables import (
    embedded_images,
    image_column,
    named_images,
    open_table,
)
from evenfeed.formats.request import Request
from evenfeed.formats.table_columns import TableColumns
from evenfeed.formats.table_objects import TableObjects
from evenfeed.images.stores import ImageSelection, ImageStore
from evenfeed.labels.arrow_column import listed
from evenfeed.labels.chooser import by_file
from evenfeed.labels.columns import matching
from evenfeed.labels.hugging_face import table_of_dataset
from evenfeed.labels.table import Table

_UNREAD = "keypoints|scores?|confidences|masks?"
_BOX_LIKE = "(b|bounding)?box.*|.*(bbox|boxes)|(xmin|x1|xcent(er|re)|polygon)s?"

_Others = Callable[[bool], Iterator[tuple[str, Table]]]
"""Gives the dataset's other splits. Unless it is given True, only their features are needed."""


def read(request: Request) -> Contents:
    def others(with_values: bool) -> Iterator[tuple[str, Table]]:
        for source in sibling_sources(request.listing, request.source, HUGGING_FACE):
            with suppress(DataError):  # It is refused when it is loaded itself.
                shards = source.shards or (source.path,)
                yield source.split, open_table(shards if with_values else shards[:1])

    table = open_table(request.source.shards or (request.source.path,))
    return _contents(request, None, table, others)


def read_dataset(request: Request, dataset: Any, whole: Any) -> Contents:
    """From a `datasets.Dataset`, which may be a split of the `DatasetDict` that `whole` is then.

    Its format and its transform play no part.
    """

    def others(with_values: bool) -> Iterator[tuple[str, Table]]:
        for split, other in whole.items() if isinstance(whole, Mapping) else ():
            if other is not dataset:
                yield str(split), table_of_dataset(other, request.source.path)

    return _contents(request, dataset, table_of_dataset(dataset, request.source.path), others)


def _contents(request: Request, dataset: Any, table: Table, others: _Others) -> Contents:
    embedded = image_column(table)
    objects = TableObjects(request, table)
    images, items = _images(request, dataset, objects, embedded)
    if objects.columns.box is None:
        _refuse_multi_hot(objects)
        if len(images) < len(items):
            _drop_repeated_classes(objects, items)
    _report(request, objects)
    declared, key_of = classes_of(request, objects, objects.used_labels(items), others)
    ids = _ids(objects, items, by_files=dataset is None and embedded is None)
    return objects.contents(items, ids, images, declared, key_of)


def _images(
    request: Request, dataset: Any, objects: TableObjects, embedded: str | None
) -> tuple[ImageStore, NDArray[np.int64]]:
    """The images, and that of each row. With a row for each box, an image has several rows."""
    if embedded is None:
        names, items = objects.files()
        return named_images(request, dataset, names), items
    images, columns = embedded_images(request, dataset, objects.table, embedded), objects.columns
    if columns.box and columns.chooser.head(columns.label) and columns.chooser.images():
        names, items = by_file(columns.chooser.words(columns.image()))
        if len(names) < len(items) and all(names):
            return ImageSelection(images, np.unique(items, return_index=True)[1]), items
    return images, np.arange(len(images))


def _drop_repeated_classes(objects: TableObjects, items: NDArray[np.int64]) -> None:
    """Where several rows name one image, a class of the whole image counts once."""
    seen = set()
    for entry in np.flatnonzero(objects.is_object).tolist():
        own = items[objects.rows[entry]], objects.labels[entry]
        objects.is_object[entry] = own not in seen
        seen.add(own)


def _refuse_multi_hot(objects: TableObjects) -> None:
    """Read as lists of classes, such rows would become the classes 0 and 1, over and over."""
    counts, columns = np.unique(np.bincount(objects.rows)), objects.columns
    if len(counts) == 1 and counts[0] > 2 and set(objects.labels) <= {0, 1}:
        raise DataError(
            f"{objects.table.file} has equally long rows of 0 and 1 in "
            f"{columns.chooser.names[columns.label]!r}, which look multi-hot. List the names or "
            "the numbers of each image's classes instead."
        )


def _ids(objects: TableObjects, items: NDArray[np.int64], *, by_files: bool) -> NDArray[Any]:
    """`image_id` or `id` if it tells the rows apart, else their files' names or their numbers."""
    chooser, (used, firsts) = objects.columns.chooser, np.unique(items, return_index=True)
    firsts = firsts[used >= 0]
    for column in chooser.find("(image|img)id")[:1] + chooser.find("id")[:1]:
        ids = [plain_id(each) for each in objects.table.values(column) if type(each) in (int, str)]
        if len(set(map(str, ids))) == len(items):
            return id_array([ids[row] for row in firsts])
    if not by_files:
        return np.arange(len(firsts))
    names, codes = chooser.words(objects.columns.image())
    return ids_of_files([names[code] for code in codes[firsts]])


def classes_of(
    request: Request, objects: TableObjects, used: set[Any], others: _Others
) -> tuple[list[DeclaredClass], dict[Any, str | int]]:
    """The classes, and each label's key among them.

    A class has one number in all splits. Where their `ClassLabel`s differ, train's leads.
    """
    table, path = objects.table, objects.table.paths[objects.columns.label]
    name, own = ".".join(path), table.class_names.get(path)
    parts = [] if request.classes else list(others(own is None))
    if own is not None:
        parts = sorted([(request.source.split, table), *parts], key=lambda p: split_order(p[0]))
        lists = [part.class_names.get(path, []) for _, part in parts]
        key_of = {label: plain_id(label) for label in used}
        if all(names in ([], own) for names in lists):
            return numbered_classes(dict(enumerate(own))), key_of
        numbers, joined = (
            {n: at for at, n in enumerate(own)},
            dict.fromkeys(itertools.chain(*lists)),
        )
        return [DeclaredClass(numbers.get(n, n), n, at) for at, n in enumerate(joined)], key_of
    labels = set(used)
    for _, other in parts:
        with suppress(DataError):
            labels |= TableColumns(other, name).classes()
    key_of = {label: plain_id(label) for label in labels}
    if not all(isinstance(key, int) for key in key_of.values()):
        key_of = {label: str(label) for label in labels}
    elif request.classes is None and labels:
        message = "the classes have no names; named each by its number. Pass classes= to name them."
        objects.gatherer.log.add("missing_categories", f"column {name!r}", message)
    return declare_classes(set(key_of.values()), request.classes), key_of


def _report(request: Request, objects: TableObjects) -> None:
    source, log = request.source, objects.gatherer.log
    table, columns, names = objects.table, objects.columns, objects.columns.chooser.names
    numbering = NUMBERING.search(storage.stem_of(source.path)) if source.is_series else None
    total = int(numbering[1]) if numbering and numbering[1] else len(source.shards)
    if len(source.shards) < total:
        message = f"only {len(source.shards)} of {total} are there; read those."
        log.add("missing_shard", "the shards", message)
    if len(source.shards) > total:
        raise DataError(
            f"{source.path} is one of {total} shards, but {len(source.shards)} are there. Remove "
            "those of the earlier version, or choose the shards with a glob."
        )
    if columns.box:
        for column in columns.beside(_UNREAD):
            if any(any(listed(cell)) for cell in table.values(column)):
                log.add("unread_field", f"column {names[column]!r}", "it is set; left that out.")
        return
    for row in objects.rows[~objects.is_whole].tolist():
        place = Place(table.file_of(row), table.place(row))
        log.add("missing_class", place, "the image has no class; kept it without.")
    for column in [at for at, path in enumerate(table.paths) if matching(path, _BOX_LIKE)][:1]:
        message = (
            "it seems to hold boxes; left it out, and read each class as the whole image's. "
            "Boxes must be lists of four numbers in `bbox`, beside their classes."
        )
        log.add("unread_field", f"column {names[column]!r}", message)
