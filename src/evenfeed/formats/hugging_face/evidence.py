"""How the files of a Hugging Face dataset are recognised."""

import re
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_of
from evenfeed.formats.discovery.siblings import shard_series
from evenfeed.formats.discovery.sniffing import head
from evenfeed.formats.tables.csv_reader import first_rows, has_boxes
from evenfeed.labels.columns import LABEL, matching
from evenfeed.labels.files.csv_tables import MAX_TITLE_ROWS
from evenfeed.labels.files.parquet import PARQUET_SUFFIXES

TABLE_SUFFIXES = (*PARQUET_SUFFIXES, ".arrow")
_JSON_KEY = re.compile(r'"([^"]*)"\s*:')


def _metadata(folder: Folder, listing: Listing) -> Iterator[Source]:
    """A metadata.csv with boxes is a box table. One without classes may hold mere captions."""
    for name in folder.files:
        file, names = folder / name, None
        if name.lower() == "metadata.jsonl":
            names = _JSON_KEY.findall(head(file).decode(errors="ignore"))
        elif name.lower() == "metadata.csv" and not has_boxes(rows := first_rows(file)):
            names = next(
                (row for row in rows[:MAX_TITLE_ROWS] if matching(row, ".*filename")), None
            )
        if names is not None:
            yield Source(
                file, split_of(folder.path), is_guess=not matching(names, LABEL, "objects")
            )


def _shard_series(folder: Folder, listing: Listing) -> Iterator[Source]:
    """`Dataset.map` leaves cache-*.arrow behind."""
    files = folder.paths(*TABLE_SUFFIXES)
    return shard_series(folder, (f for f in files if not storage.name_of(f).startswith("cache-")))


HUGGING_FACE = Evidence(
    "huggingface",
    (_metadata, _shard_series),
    suffixes=TABLE_SUFFIXES,
    is_sharded=True,
    rank=Rank.TOOL,
)
