"""How a table of boxes is recognised: by its header, or by keras-retinanet's six columns."""

import csv
from collections.abc import Iterator

from evenfeed.formats.box_tables.columns import MOST_TITLE_ROWS, has_box_names, is_retinanet_row
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.siblings import file_source
from evenfeed.formats.discovery.sniffing import head
from evenfeed.labels.files.csv_files import sniff

_SUFFIXES = (".csv", ".tsv")
_HEAD_BYTES = 2**12


def first_rows(file: str) -> list[list[str]]:
    """The whole rows in the file's first few kilobytes."""
    start = head(file, _HEAD_BYTES)
    lines = start.decode(errors="ignore").splitlines()
    is_cut = len(lines) > 1 and len(start) == _HEAD_BYTES
    text = "\n".join(lines[: len(lines) - is_cut])
    try:
        return sniff(text)[1]
    except csv.Error:
        return []


def _tables(folder: Folder, listing: Listing) -> Iterator[Source]:
    for file in folder.paths(*_SUFFIXES):
        if any(
            has_box_names(row) or is_retinanet_row(row)
            for row in first_rows(file)[:MOST_TITLE_ROWS]
        ):
            yield file_source(file)


BOX_TABLES = Evidence("csv", (_tables,), suffixes=_SUFFIXES, rank=Rank.TOOL)
