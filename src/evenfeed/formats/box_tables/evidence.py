"""How a table of boxes is recognised: by its header, or by keras-retinanet's six columns."""

from collections.abc import Iterator

from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.siblings import file_source
from evenfeed.formats.discovery.sniffing import head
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


def _tables(folder: Folder, listing: Listing) -> Iterator[Source]:
    return (file_source(file) for file in folder.paths(*_SUFFIXES) if has_boxes(first_rows(file)))


BOX_TABLES = Evidence("csv", (_tables,), suffixes=_SUFFIXES, rank=Rank.TOOL)
