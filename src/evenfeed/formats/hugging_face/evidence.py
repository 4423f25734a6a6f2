"""How the files of a Hugging Face dataset are recognised. It takes no pyarrow."""

import re
from collections import defaultdict
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_of, splits_named
from evenfeed.formats.discovery.sniffing import Signature

TABLE_SUFFIXES = (".parquet", ".pq", ".arrow")
NUMBERING = re.compile(r"[-_.]?(?:\d+-of-(\d+)(?:-[0-9a-f]{8,})?|\d+)$")
_FILE_NAME = Signature(rb"(?i)file[ _-]?name")
_BOX_COLUMNS = Signature(rb"(?i)\b(x_?min|x1|b?box)\b")
_LABEL_COLUMNS = Signature(
    rb"(?im)(?:^|[,;\t\r|\"\xbf\xfe\xff]) *(labels?|class(es)?|categor(y|ies)|targets?|objects)"
    rb"([ _-]?(ids?|names?))?[\" ]*([,;:|\t\r]|$)"
)


def _metadata(folder: Folder, listing: Listing) -> Iterator[Source]:
    """A metadata.csv with boxes is a box table. One without classes may hold mere captions."""
    for name in folder.files:
        file, lower = folder / name, name.lower()
        is_sheet = lower == "metadata.csv" and not _BOX_COLUMNS.matches(file)
        if lower == "metadata.jsonl" or (is_sheet and _FILE_NAME.matches(file)):
            yield Source(file, split_of(folder.path), is_guess=not _LABEL_COLUMNS.matches(file))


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
