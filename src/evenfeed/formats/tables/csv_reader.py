"""CSV tables with a row for each box, as TensorFlow's, keras-retinanet's and Open Images' have, or
with each image's classes, as Kaggle's train.csv and Roboflow's _classes.csv have."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.core.files import is_file_name
from evenfeed.core.storage import readable
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.image_search import probe
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import splits_named, words
from evenfeed.formats.discovery.siblings import file_source, sibling_sources
from evenfeed.formats.discovery.sniffing import head
from evenfeed.formats.gathering import DeclaredClass, ids_of_files
from evenfeed.formats.request import Request
from evenfeed.formats.tables.entries import classes_of
from evenfeed.formats.tables.objects import TableObjects
from evenfeed.images.stores import ImageFiles
from evenfeed.labels.columns import ID, INDEX, ITEM, Chooser, is_label_name, matching
from evenfeed.labels.files import csv_files
from evenfeed.labels.files.csv_files import MAX_TITLE_ROWS, CsvTable, rows_in, separator_of
from evenfeed.labels.files.paths import read_pieces
from evenfeed.labels.words import number_of

_SUFFIXES = (".csv", ".tsv")
_HEAD_BYTES = 2**12
_OUTLINES = "[xy](min|max|[0-4])|encodedpixels|rle|(mask|segmentation|polygon).*|predictionstring"
_TALLIES = "n|.*(count|freq|total|support|weight|images|samples|instances|objects|boxes).*"


def first_rows(file: str) -> list[list[str]]:
    """The whole rows in the file's first few kilobytes."""
    start = head(file, _HEAD_BYTES)
    lines = start.decode(errors="ignore").splitlines()
    is_cut = len(lines) > 1 and len(start) == _HEAD_BYTES
    text = "\n".join(lines[: len(lines) - is_cut])
    return list(csv_files.first_rows(text, separator_of(text)).values())


def has_boxes(rows: list[list[str]]) -> bool:
    return any(
        csv_files.is_box_header(row) or csv_files.is_retinanet_row(row)
        for row in rows[:MAX_TITLE_ROWS]
    )


def _has_classes(file: str, rows: list[list[str]]) -> bool:
    """Kaggle's test.csv only lists the images, and its sample submission is no split."""
    name = storage.stem_of(file).lower()
    is_named = splits_named(name) or re.search("label|^_classes$", name)
    header = next((row for row in rows[:MAX_TITLE_ROWS] if len(row) > 1), [])
    has_images = matching(header, ITEM, ID)
    return bool(is_named and has_images and "submission" not in name)


def _tables(folder: Folder, listing: Listing) -> Iterator[Source]:
    """A table of classes may as well be about text, or lie beside class folders."""
    for file in folder.paths(*_SUFFIXES):
        if (is_sure := has_boxes(rows := first_rows(file))) or _has_classes(file, rows):
            yield file_source(file)._replace(is_guess=not is_sure)


CSV = Evidence("csv", (_tables,), suffixes=_SUFFIXES, rank=Rank.TOOL)


def other_tables(request: Request, evidence: Evidence) -> list[Source]:
    """The other splits. Whatever its columns are called, val.csv is one beside train.csv."""
    own = request.source

    def rest_of(file: str) -> list[str]:
        return [word for word in words(storage.name_of(file)) if not splits_named(word)]

    def namesakes(folder: Folder, _: Listing) -> Iterator[Source]:
        files = folder.paths(storage.suffix_of(own.path))
        return (file_source(file) for file in files if rest_of(file) == rest_of(own.path))

    if not own.shards:
        evidence = replace(evidence, rules=(*evidence.rules, namesakes))
        own = own if splits_named(own.split) else own._replace(split=file_source(own.path).split)
    return [*{each.path: each for each in sibling_sources(request.listing, own, evidence)}.values()]


def read(request: Request) -> Contents:
    table = _table_in(request, request.source.path)
    objects, here = TableObjects(table, request, may_guess=True), storage.parent(table.file)
    written, items = objects.files()
    # A name that has another suffix is found all the same.
    files = [name if is_file_name(name) else f"{name}.jpg" for name in written]
    top, names = request.locate_own_images(here, files)
    if not objects.box and files[0] != written[0] and not probe(top, names):
        raise table.refusal(
            f"Found no image called {checks.show(written[0])} in {top}. Pass their folder as "
            "images=. For labels without images, use ef.load_labels."
        )
    rule = request.decode_rule("ignore" if objects.box else None)
    ids, images = ids_of_files(files), ImageFiles.of(top, names, rule)
    del written, files, names

    siblings = other_tables(request, CSV)
    others = readable(lambda other: (other.split, _table_in(request, other.path)), siblings)
    others = (part for part in others if part[1].paths[1:])  # A split has images and classes.
    folders = sorted({here, *(storage.parent(other.path) for other in siblings)})
    paths = (
        file for each in folders for file in request.listing.folder_or_empty(each).paths(".csv")
    )
    lists = (n for n in paths if "class" in storage.name_of(n).lower() and n != table.file)
    classes = classes_of(request, objects, others, readable(_class_list, lists))
    is_last_known = table.has_header or request.box_format or not objects.box
    used = () if is_last_known or classes.is_listed else objects.used_labels()
    if used and not any(math.isnan(number_of(each)) for each in used):
        raise DataError(
            f"{table.file} has no header, and any of its five numbers could be the class. Add a "
            "header, or pass box_format= if the class comes last."
        )
    return objects.contents(items, ids, images, classes)


def _table_in(request: Request, file: str) -> CsvTable:
    """Where no column's name gives it away, the first names the images."""
    table = CsvTable(file, read_pieces(file), wanted := request.column)
    chooser, first = Chooser(table, wanted), table.paths[0][0]
    if chooser.box(()):
        return table
    if chooser.geometry or chooser.find(_OUTLINES):
        raise table.refusal(
            f"It has no columns for boxes, but only {chooser.listed()}. Name them xmin, ymin, xmax "
            "and ymax in a header. Masks in a table are not supported."
        )
    if not table.paths[1:] and not wanted and matching([first], ITEM, ID):
        raise table.refusal("It lists only images. Add a column `label` with their classes.")
    if chooser.key is None and table.paths[1:] and not (first == wanted or is_label_name(first)):
        top, names = request.locate_own_images(storage.parent(file), [f"{first}.jpg"])
        if probe(top, names) and first not in table.values(0):
            raise table.refusal(
                f"Its first line names the image {checks.show(first)}, so it is not a header. Add "
                "a line that names the columns, such as `id,label`."
            )
        # Row numbers, which pandas writes first, name the images only if no other column could.
        is_index = matching([first], INDEX) and "".join(chooser.head(0) or ()).isdigit()
        table.paths[0] = (first if is_index and table.paths[2:] else "file",)
    return table


def _class_list(file: str) -> list[DeclaredClass]:
    """keras-retinanet's rows of `name,id`, or Open Images' rows of `/m/01g317,Person`."""
    separator = separator_of(text := storage.read_text(file))
    text = csv_files.with_plain_quotes(file, text, separator)
    rows = [row for _, row in rows_in(text, separator) if any(row)]
    pairs = {row[0]: row[1] for row in rows if csv_files.width_of(row) == 2}
    if mids := [key for key in pairs if key.startswith("/")]:
        return [DeclaredClass(key, pairs[key], n) for n, key in enumerate(mids)]
    if rows and matching(rows[0][1:], _TALLIES):  # The numbers in class_counts.csv are no ids.
        return []
    ids = {name: number for name, n in pairs.items() if (number := as_int64(n)) is not None}
    is_list = len(ids) >= len(rows) - 1  # The first row may be a header.
    return [DeclaredClass(n, n, ids[n]) for n in sorted(ids, key=ids.__getitem__) if is_list]
