"""How the files of a Hugging Face dataset are recognised."""

import re
from collections import defaultdict
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.box_tables.evidence import first_rows, has_boxes
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_of, splits_named
from evenfeed.formats.discovery.sniffing import head
from evenfeed.labels.columns import LABEL, matching
from evenfeed.labels.files.csv_tables import MAX_TITLE_ROWS
from evenfeed.labels.files.parquet import PARQUET_SUFFIXES

TABLE_SUFFIXES = (*PARQUET_SUFFIXES, ".arrow")
NUMBERING = re.compile(r"[-_.]?(?:\d+-of-(\d+)(?:-[0-9a-f]{8,})?|\d+)$")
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
    """Files whose names differ only by a number are one split. `map` leaves cache-*.arrow."""
    series = defaultdict(list)
    for file in folder.paths(*TABLE_SUFFIXES):
        if not (stem := storage.stem_of(file)).startswith("cache-"):
            # Saving again in another number of shards leaves the earlier ones behind.
            total = (numbering := NUMBERING.search(stem)) and numbering[1]
            series[NUMBERING.sub("", stem), total, storage.suffix_of(file)].append(file)
    for (stem, total, _), shards in series.items():
        split = stem if splits_named(stem) else split_of(folder.path)
        shards.sort(key=lambda file: (len(file), file))
        # Any table may be Parquet, such as embeddings.parquet.
        is_guess = not total and split == "all"
        yield Source(shards[0], split, is_guess=is_guess, shards=tuple(shards), is_series=True)


HUGGING_FACE = Evidence(
    "huggingface",
    (_metadata, _shard_series),
    suffixes=TABLE_SUFFIXES,
    is_sharded=True,
    rank=Rank.TOOL,
)
