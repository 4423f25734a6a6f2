"""The reader of box tables: TensorFlow's CSV, keras-retinanet's, DeepForest's and Open Images'."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.core.files import is_file_name
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64
from evenfeed.data.problems import Place
from evenfeed.display import progress
from evenfeed.formats.box_tables.evidence import BOX_TABLES
from evenfeed.formats.box_tables.table import BoxTable
from evenfeed.formats.conventions import (
    are_fractions,
    declare_classes,
    settle_box_format,
    to_xyxy,
)
from evenfeed.formats.discovery.siblings import sibling_sources
from evenfeed.formats.gathering import (
    UNKNOWN_SIZE,
    DeclaredClass,
    Gatherer,
    ids_of_files,
)
from evenfeed.formats.request import Request
from evenfeed.images.decoding import Size
from evenfeed.images.stores import ImageFiles
from evenfeed.labels import columns
from evenfeed.labels.cells import MISSING, is_denial, is_set, number_of
from evenfeed.labels.files.csv_files import read_sheet, width_of

_MANY_ROWS = 200_000
_MOST_SWAPPED = 0.2


def read(request: Request) -> Contents:
    file = request.source.path
    table = BoxTable(file, request.column)
    _refuse_turned_boxes(table)
    boxes, labels = table.boxes(), table.labels()
    in_pixels = not are_fractions(boxes)
    gatherer = Gatherer(
        file, lambda _, n: Place(file, f"line {table.lines[n]}"), in_pixels=in_pixels
    )
    has_box = np.logical_not(np.isnan(boxes).any(axis=1))
    written, items = _items(table, has_box, gatherer)
    with_suffixes = [name if is_file_name(name) else f"{name}.jpg" for name in written]
    top, names = request.locate_own_images(storage.parent(file), with_suffixes)
    images = ImageFiles.of(top, names, request.decode_rule("ignore"))
    sizes = _sizes(table, items, len(names), gatherer)

    rows = np.flatnonzero((items >= 0) & ~table.where(columns.CONFIDENCE, is_denial))
    rows = rows[np.argsort(items[rows], kind="stable")]
    box_format = _named_format(request, table, boxes) or settle_box_format(
        file, boxes[rows], items[rows], sizes, images, table.columns.box_formats
    )
    corners = to_xyxy(boxes, box_format)
    used = {labels[row] for row in rows[has_box[rows]].tolist()} - {""}
    declared, key_of = _classes(request, table, used)
    crowd = f"{columns.CROWD}|{columns.IGNORED}" if request.ignore_as_crowd else columns.CROWD
    crowds, hard = (table.where(name, is_set).tolist() for name in (crowd, columns.DIFFICULT))
    order = rows.tolist()
    for row in progress.track(order, len(order), "Reading") if len(order) > _MANY_ROWS else order:
        item, label = items.item(row), labels[row]
        if label and has_box[row]:
            box = corners[row].tolist()
            gatherer.add(item, row, key_of[label], box, is_crowd=crowds[row], difficult=hard[row])
        elif has_box[row]:
            gatherer.drop("unknown_class", item, row, "no class")
        elif not _is_background(table, row, label):
            cells = checks.show([table.rows[row][at] for at in table.columns.box])
            fault = f"{cells} is not a box of four numbers"
            gatherer.drop("missing_box", item, row, fault, key_of.get(label))
    ids = ids_of_files(with_suffixes)
    contents = gatherer.finish(ids, images, declared, request.classes, sizes=sizes)
    for column in columns.preferred(table.header, ["split", "subset|set|dataset|partition"])[:1]:
        split_of = dict(zip(items.tolist(), table.texts(column), strict=True))
        return replace(contents, splits=tuple(map(split_of.__getitem__, range(len(names)))))
    return contents


def _is_background(table: BoxTable, row: int, label: str) -> bool:
    cells = (label, *(table.rows[row][at] for at in table.columns.box))
    return all(cell.strip().lower() in MISSING for cell in cells)


def _items(
    table: BoxTable, has_box: NDArray[np.bool_], gatherer: Gatherer
) -> tuple[list[str], NDArray[np.int64]]:
    """The images in the order of their first rows, and each row's image, or -1 for a note's."""
    # Rows that spell one path in two ways are for one image.
    names = [n.replace("\\", "/").removeprefix("./") for n in table.texts(table.columns.image)]
    are_files = any(map(is_file_name, names[:20]))
    labels = table.texts(table.columns.label)
    item_of: dict[str, int] = {}
    items = np.full(len(names), -1)
    for row, name in enumerate(names):
        is_object = has_box[row] and labels[row]
        if name and (is_object or is_file_name(name) or not are_files):
            items[row] = item_of.setdefault(name, len(item_of))
        else:
            fault = f"{checks.show(list(table.rows[row]))} names no image"
            gatherer.drop("invalid_row", -1, row, fault)
    if not item_of:
        raise DataError(f"No row of {table.file} names an image. Give each its file's name.")
    return list(item_of), items


def _sizes(table: BoxTable, items: NDArray[np.int64], count: int, gatherer: Gatherer) -> list[Size]:
    """Some tables have each box's own sides under `width` and `height`, which then disagree."""
    if not table.columns.size:
        return [UNKNOWN_SIZE] * count
    written, rows = table.sizes(), np.flatnonzero(items >= 0)
    rows = rows[np.argsort(~(written[rows] > 0).all(axis=1), kind="stable")]  # Usable ones first.
    firsts = rows[np.unique(items[rows], return_index=True)[1]]
    sizes = [
        gatherer.checked_size(item, written.item(row, 0), written.item(row, 1), row)
        for item, row in enumerate(firsts.tolist())
    ]
    own = written[rows]
    differing = rows[((own != written[firsts[items[rows]]]) & (own > 0)).any(axis=1)]
    for row in differing.tolist():
        message = "the image has another size in an earlier row; it will be read from the image."
        gatherer.note("wrong_size", items[row], row, message)
    return [UNKNOWN_SIZE] * count if len(differing) else sizes


def _named_format(request: Request, table: BoxTable, boxes: NDArray[np.float64]) -> str | None:
    """The box format, if the user or the columns' names give it."""
    allowed, wanted = table.columns.box_formats, request.box_format
    if table.has_header and wanted and wanted not in allowed:
        names = ", ".join(table.header[at].strip() for at in table.columns.box)
        raise ArgumentError(
            f"box_format={wanted!r} contradicts the columns {names} of {table.file}. Leave it "
            "out, or rename them."
        )
    is_guess = not (table.has_header or wanted)
    if is_guess and (boxes[:, 2:] < boxes[:, :2]).any(axis=1).mean() > _MOST_SWAPPED:
        raise DataError(
            f"{table.file} has no header, and its rows do not fit keras-retinanet's "
            "`path,x1,y1,x2,y2,class`. Add a header that names the columns, or pass box_format=."
        )
    return wanted or (allowed[0] if len(allowed) == 1 else None)


def _classes(
    request: Request, table: BoxTable, used: set[str]
) -> tuple[list[DeclaredClass], dict[str, str | int]]:
    """The classes, and the key of each label that is used."""
    labels, folders = set(used), {storage.parent(table.file)}
    for other in sibling_sources(request.listing, request.source, BOX_TABLES):
        folders.add(storage.parent(other.path))
        with suppress(DataError):  # It is refused when it is loaded itself.
            if request.classes is None:
                labels.update(BoxTable(other.path, request.column).labels())
    labels -= {""} | (MISSING - used)
    # All splits take the same list of classes: the first that has the labels of them all.
    for declared in (each for folder in sorted(folders) for each in _class_lists(request, folder)):
        if labels and labels <= {each.key for each in declared}:
            return declared, {label: label for label in used}
    is_last_known = table.has_header or request.box_format
    if not is_last_known and used and not any(math.isnan(number_of(each)) for each in used):
        raise DataError(
            f"{table.file} has no header, and any of its five numbers could be the class. Add a "
            "header, or pass box_format= if the class comes last."
        )
    numbers = {label: as_int64(label) for label in labels}
    are_numbers = None not in numbers.values()
    key_of: dict[str, str | int] = {
        label: number if are_numbers and number is not None else label
        for label, number in numbers.items()
    }
    return declare_classes({*key_of.values()}, request.classes), key_of


def _class_lists(request: Request, path: str) -> Iterator[list[DeclaredClass]]:
    """keras-retinanet's rows of `name,id`, and Open Images' rows of `/m/01g317,Person`."""
    for file in request.listing.folder_or_empty(path).paths(".csv"):
        if "class" not in storage.name_of(file).lower() or file == request.source.path:
            continue
        try:
            rows = read_sheet(file, storage.read_text(file), lambda _: False).rows
        except DataError:  # Only its name suggested that it belongs to the table.
            continue
        pairs = {row[0].strip(): row[1].strip() for row in rows if width_of(row) == 2}
        ids = {name: number for name, n in pairs.items() if (number := as_int64(n)) is not None}
        if mids := [key for key in pairs if key.startswith("/")]:
            yield [DeclaredClass(key, pairs[key], n) for n, key in enumerate(mids)]
        elif len(ids) >= len(rows) - 1:  # The first row may be a header.
            yield [
                DeclaredClass(name, name, ids[name]) for name in sorted(ids, key=ids.__getitem__)
            ]


def _refuse_turned_boxes(table: BoxTable) -> None:
    is_turned = table.where("angle|rotation|theta", lambda cell: abs(number_of(cell)) > 0)
    for row in np.flatnonzero(is_turned)[:1]:
        raise DataError(
            f"{table.file}, line {table.lines[row]}: the box has an angle, and a table does not "
            "say its unit or direction. Export turned boxes as DOTA, CVAT or YOLO OBB. If the "
            "boxes are upright, rename that column."
        )
