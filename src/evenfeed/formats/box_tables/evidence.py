"""How a CSV table of boxes, or of images and their classes, is recognised by its first rows."""

import re
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import splits_named
from evenfeed.formats.discovery.siblings import file_source
from evenfeed.formats.discovery.sniffing import head
from evenfeed.labels.columns import ITEM, matching
from evenfeed.labels.files import csv_files
from evenfeed.labels.files.csv_tables import MAX_TITLE_ROWS, is_box_header, is_retinanet_row

_SUFFIXES = (".csv", ".tsv")
_HEAD_BYTES = 2**12


def first_rows(file: str) -> list[list[str]]:
    """The whole rows in the file's first few kilobytes."""
    start = head(file, _HEAD_BYTES)
    lines = start.decode(errors="ignore").splitlines()
    is_cut = len(lines) > 1 and len(start) == _HEAD_BYTES
    text = "\n".join(lines[: len(lines) - is_cut])
    return list(csv_files.first_rows(text, csv_files.separator_of(text)).values())


def has_boxes(rows: list[list[str]]) -> bool:
    return any(is_box_header(row) or is_retinanet_row(row) for row in rows[:MAX_TITLE_ROWS])


def _has_classes(file: str, rows: list[list[str]]) -> bool:
    """Kaggle's test.csv only lists the images, and its sample submission is no split."""
    name = storage.stem_of(file).lower()
    is_named = splits_named(name) or re.search("label|^_classes$", name)
    header = next((row for row in rows[:MAX_TITLE_ROWS] if len(row) > 1), [])
    has_images = matching(header, ITEM, "id(code)?")
    return bool(is_named and has_images and "submission" not in name)


def _tables(folder: Folder, listing: Listing) -> Iterator[Source]:
    """A table of classes may as well be about text, or lie beside class folders."""
    for file in folder.paths(*_SUFFIXES):
        if (is_sure := has_boxes(rows := first_rows(file))) or _has_classes(file, rows):
            yield file_source(file)._replace(is_guess=not is_sure)


BOX_TABLES = Evidence("csv", (_tables,), suffixes=_SUFFIXES, rank=Rank.TOOL)
