"""The reader of box tables: TensorFlow's CSV, keras-retinanet's, DeepForest's and Open Images'."""

import math
from collections.abc import Iterator
from contextlib import suppress

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.files import is_file_name
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64
from evenfeed.formats import class_tables
from evenfeed.formats.box_tables.evidence import BOX_TABLES
from evenfeed.formats.conventions import declare_classes
from evenfeed.formats.discovery.siblings import sibling_sources
from evenfeed.formats.gathering import DeclaredClass, ids_of_files
from evenfeed.formats.request import Request
from evenfeed.formats.table_columns import TableColumns
from evenfeed.formats.table_objects import TableObjects
from evenfeed.images.stores import ImageFiles
from evenfeed.labels.cells import MISSING, number_of
from evenfeed.labels.chooser import Chooser
from evenfeed.labels.files.csv_files import read_sheet, separator_of, width_of, with_plain_quotes
from evenfeed.labels.files.csv_tables import CsvTable
from evenfeed.labels.files.text import read_text


def read(request: Request) -> Contents:
    table = _table_in(request.source.path)
    if Chooser(table).box(()) is None:
        return class_tables.read(request, table, _other_tables(request))
    if request.separator is not None:
        raise table.refusal("It has boxes, and a box has one class. Leave separator= out.")
    objects = TableObjects(request, table)
    written, items = objects.files()
    with_suffixes = [name if is_file_name(name) else f"{name}.jpg" for name in written]
    top, names = request.locate_own_images(storage.parent(table.file), with_suffixes)
    images = ImageFiles.of(top, names, request.decode_rule("ignore"))
    declared, key_of = _classes(request, table, objects.used_labels(items))
    return objects.contents(items, ids_of_files(with_suffixes), images, declared, key_of)


def _table_in(file: str) -> CsvTable:
    return CsvTable(file, read_text(file))


def _other_tables(request: Request) -> Iterator[CsvTable]:
    for other in sibling_sources(request.listing, request.source, BOX_TABLES):
        with suppress(DataError):  # It is refused when it is loaded itself.
            yield _table_in(other.path)


def _classes(
    request: Request, table: CsvTable, used: set[str]
) -> tuple[list[DeclaredClass], dict[str, str | int]]:
    """The classes, and the key of each label that is used."""
    labels, folders = set(used), {storage.parent(table.file)}
    for other in sibling_sources(request.listing, request.source, BOX_TABLES):
        folders.add(storage.parent(other.path))
        with suppress(DataError):  # It is refused when it is loaded itself.
            if request.classes is None and not other.is_guess:
                labels.update(
                    map(str, TableColumns(_table_in(other.path), request.column).classes())
                )
    labels -= MISSING - used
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
            text = read_text(file) + "\n"
            separator = separator_of(text)
            sheet = read_sheet(with_plain_quotes(file, text, separator), separator, 2)
        except DataError:  # Only its name suggested that it belongs to the table.
            continue
        rows = list(filter(any, sheet.rows()))
        pairs = {row[0]: row[1] for row in rows if width_of(row) == 2}
        ids = {name: number for name, n in pairs.items() if (number := as_int64(n)) is not None}
        if mids := [key for key in pairs if key.startswith("/")]:
            yield [DeclaredClass(key, pairs[key], n) for n, key in enumerate(mids)]
        elif len(ids) >= len(rows) - 1:  # The first row may be a header.
            yield [
                DeclaredClass(name, name, ids[name]) for name in sorted(ids, key=ids.__getitem__)
            ]
