"""Tables that give each image its classes, as Kaggle's train.csv and Roboflow's _classes.csv do."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.core.files import is_file_name
from evenfeed.data.contents import Contents
from evenfeed.data.objects import ObjectTable
from evenfeed.data.problems import Place, ProblemLog, Suspect
from evenfeed.formats.conventions import declare_classes
from evenfeed.formats.discovery.image_search import probe
from evenfeed.formats.gathering import WHOLE_IMAGE, DeclaredClass, assign_labels, ids_of_files
from evenfeed.formats.request import Request
from evenfeed.images.stores import DecodeRule, ImageFiles, ImageStore
from evenfeed.labels.cells import text_of
from evenfeed.labels.chooser import Chooser, by_file
from evenfeed.labels.columns import SPLIT, is_label_name
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.table import Table
from evenfeed.labels.table_labels import read_table

_OUTLINES = "[xy](min|max|[0-4])|encodedpixels|rle|(mask|segmentation|polygon).*|predictionstring"


def read(request: Request, table: Table, others: Iterable[Table]) -> Contents:
    """`others` are the tables of the dataset's other splits."""
    chooser = _chooser(request, table)
    if chooser.geometry or chooser.find(_OUTLINES):
        raise table.refusal(
            f"It has no columns for boxes, but only {chooser.listed()}. Name them xmin, ymin, xmax "
            "and ymax in a header. Masks in a table are not supported."
        )
    rows = labels_in(request, table)
    if chooser.key is None:
        raise table.refusal(
            f"None of {chooser.listed()} names the images. Call that column `file`. For labels "
            "without images, use ef.load_labels."
        )
    written, items = by_file(chooser.words(chooser.key))
    # A name that has another suffix is found all the same.
    files = [name if is_file_name(name) else f"{name}.jpg" for name in written]
    top, names = request.locate_own_images(storage.parent(table.file), files)
    if files[0] != written[0] and not probe(top, names):
        raise table.refusal(
            f"Found no image called {checks.show(written[0])} in {top}. Pass their folder as "
            "images=. For labels without images, use ef.load_labels."
        )
    firsts = np.unique(items, return_index=True)[1]
    contents = labelled_images(
        request,
        rows.regrouped(items, len(files)),
        lambda item: Place(table.file, table.place(firsts[item])),
        ids_of_files(files),
        ImageFiles.of(top, names, upright(request)),
        classes_in(request, others),
    )
    for column in chooser.find(*SPLIT)[:1]:
        splits = list(map(text_of, table.values(column)))
        return replace(contents, splits=tuple(splits[row] for row in firsts))
    return contents


def _chooser(request: Request, table: Table) -> Chooser:
    """Where no column's name gives it away, as `id_code` does not, the first names the images."""
    wanted = [request.column] if request.column else []
    first = table.paths[0][0]
    is_free = len(table.paths) > 1 and first not in wanted and not is_label_name(first)
    if is_free and Chooser(table, wanted).key is None:
        table.paths[0] = ("file",)
    return Chooser(table, wanted)


def labels_in(request: Request, table: Table) -> CountTable:
    """A test split writes -1 for the labels that it withholds."""
    column = table.label_column or request.column
    return read_table(table, -1, column, request.separator)


def classes_in(request: Request, tables: Iterable[Table]) -> Iterator[tuple[ClassName, ...]]:
    for table in tables:
        with suppress(ArgumentError, DataError):  # It is refused when it is loaded itself.
            _chooser(request, table)
            yield labels_in(request, table).classes


def upright(request: Request) -> DecodeRule:
    """There are no boxes to misplace, so the default needs no warning."""
    return DecodeRule(request.exif != "ignore", request.conversion)


def labelled_images(
    request: Request,
    counts: CountTable,
    place: Callable[[int], Place],
    ids: NDArray[Any],
    images: ImageStore,
    other_splits: Iterable[tuple[ClassName, ...]],
) -> Contents:
    """Each class of an item becomes one object, which covers its image.

    The classes of the `other_splits` count too, so that all splits number them alike.
    """
    log = ProblemLog(request.source.path)
    lists = {counts.classes, *(() if request.classes else other_splits)}
    are_names = any(isinstance(name, str) or name >= 2**63 for names in lists for name in names)
    key_of: Callable[[Any], str | int] = str if are_names else int
    declared = declare_classes({key_of(name) for names in lists for name in names}, request.classes)
    if are_names and len(lists) == 1:  # Multi-hot columns keep their order.
        declared = [DeclaredClass(str(n), str(n), at) for at, n in enumerate(counts.classes)]
    names, class_ids, places = assign_labels(declared, request.classes, log, "class {}".format)
    label_of = {each.key: label for each, label in zip(declared, places, strict=True)}
    labels = np.array([label_of.get(key_of(n), -1) for n in counts.classes], np.int64)[
        counts.labels
    ]

    dropped = labels < 0
    for item, label in zip(counts.cell_items()[dropped], counts.labels[dropped], strict=True):
        message = f"{counts.classes[label]!r} is not in classes=; dropped the object."
        log.add("unknown_class", place(item), message, Suspect(item))
    per_item = counts.classes_per_item()
    if len(bare := np.flatnonzero(per_item == 0)) and per_item.max() <= 1:
        message = "the image has no class; kept it without."
        for item in bare.tolist():
            log.add("missing_class", place(item), message, Suspect(item))
    count = np.count_nonzero(~dropped)
    objects = replace(
        ObjectTable.blank(int(count), 0),
        offsets=counts.with_cells(~dropped).offsets,
        labels=labels[~dropped],
        boxes=np.tile(WHOLE_IMAGE, (count, 1)),
        area=np.ones(count),
        fractional=np.ones(count, bool),
    )
    sizes, problems = np.full((len(ids), 2), -1), log.with_culprits(images.name, {})
    return Contents(log.file, ids, images, sizes, names, class_ids, objects, problems)
