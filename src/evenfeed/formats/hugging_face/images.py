"""The images that a table names or embeds. Their bytes stay where they are until each is read."""

import bisect
import hashlib
import itertools
import os
import threading
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError, UnavailableError
from evenfeed.core.files import cache_folder, staged
from evenfeed.core.packed import Packed
from evenfeed.formats.request import Request
from evenfeed.images.stores import DecodeRule, ImageFiles, ImageSelection, ImageStore, Stored
from evenfeed.labels.arrow_column import field_of, pa, pq
from evenfeed.labels.columns import is_named
from evenfeed.labels.files.parquet import ParquetTable, refuse_other_schema
from evenfeed.labels.table import ArrowTable, Table, arrow_errors

_PHOTO = "image|img|photo|picture|pixelvalues|jpe?g|png"
_NAMELESS = "<a row without an image>"
_BATCH_ROWS = 16
_BUFFER_BYTES = 2**20
_FOOTER_BYTES = 2**16
_OTHER_CACHE = "Set EVENFEED_CACHE to a writable folder with room for the images."
_unpacking: dict[str, threading.Lock] = {}
if hasattr(os, "register_at_fork"):  # A child must not wait for a thread that it does not have.
    os.register_at_fork(after_in_child=_unpacking.clear)


def map_arrow_files(shards: Sequence[str]) -> Any:
    tables = []
    for file in shards:
        if storage.is_url(file):
            raise DataError(f"{file} is remote, and Arrow files must be local. Download it first.")
        with arrow_errors(file):
            is_stream = storage.read(file, 0, 6) != b"ARROW1"
            opener = pa.ipc.open_stream if is_stream else pa.ipc.open_file
            tables.append(opener(pa.memory_map(file)).read_all())
            refuse_other_schema(file, tables[-1].schema, shards[0], tables[0].schema)
    return pa.concat_tables(tables)


def image_column(table: Table) -> str | None:
    """The column in which the rows embed their photos, if they do."""
    if not isinstance(table, ArrowTable):
        return None
    pictures = [field.name for field in table.schema if _holds_bytes(field.type)]
    photos = [name for name in pictures if is_named(name, _PHOTO)] or pictures
    if len(photos) > 1:
        raise DataError(
            f"{table.file} has images in {photos}. Name the column of the photos `image`."
        )
    if len(pictures) == len(table.schema):
        raise DataError(
            f"{table.file} has only images. Add a column `label` or `objects`; columns of label "
            "maps are not supported."
        )
    return next(iter(photos), None)


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
        return pa.types.is_null(kind) or "binary" in str(kind)
    return str(kind) in ("binary", "large_binary", "binary_view")


def named_images(request: Request, dataset: Any, names: list[str]) -> ImageFiles:
    """A `dataset` in memory may name any local file, as it does for `datasets` itself."""
    rule, origin = request.decode_rule("apply"), request.source.path
    if dataset is None or request.images is not None:
        here = storage.parent(origin) if dataset is None else str(request.images)
        return ImageFiles.of(*request.locate_own_images(here, names), rule)
    if url := next(filter(storage.is_url, names), None):
        raise DataError(
            f"{origin} names the image {url}, and URLs in a dataset are not followed. Pass the "
            "folder of the images as images=."
        )
    return ImageFiles.of(checks.location("The working folder", "."), names, rule)


def embedded_images(request: Request, dataset: Any, table: Table, column: str) -> ImageStore:
    """Those of the request's shards, or of a `dataset` in memory."""
    if isinstance(table, ParquetTable):
        return _parquet_images(request, table, column)
    images = _arrow_images(request, dataset, table, column)
    # `select`, `shuffle` and `filter` leave the table as it is, and keep a list of its rows.
    if dataset is None or dataset._indices is None:
        return images
    return ImageSelection(images, np.array(dataset._indices.column(0), np.int64))


def _arrow_images(request: Request, dataset: Any, table: Table, column: str) -> ImageStore:
    opener = partial(map_arrow_files, request.source.shards or (request.source.path,))
    opener = opener if dataset is None else partial(getattr, dataset.data, "table")
    contents, files = _bytes_of(cells := opener().column(column)), None
    paths = _paths_in(cells) if (column, "path") in table.paths else []
    if paths and contents.null_count:
        pairs = zip(paths, contents.is_null().to_pylist(), strict=True)
        names = [path if path and lacks else _NAMELESS for path, lacks in pairs]
        files = named_images(request, dataset, names)
        if contents.null_count == len(cells):
            return files
    rule = request.decode_rule("apply")
    return _ArrowImages(column, rule, files, _packed(paths), table.file, len(cells), opener)


def _parquet_images(request: Request, table: ParquetTable, column: str) -> ImageStore:
    groups, has_paths = list[RowGroup](), (column, "path") in table.paths
    for file, footer in zip(table.shards, table.footers, strict=True):
        counts = [footer.row_group(n).num_rows for n in range(footer.num_row_groups)]
        digest, firsts = _footer_digest(file), itertools.accumulate(counts, initial=0)
        groups += [RowGroup(file, digest, n, next(firsts), rows) for n, rows in enumerate(counts)]
    with arrow_errors(table.file):
        lacking, files = _lacking_bytes(table.footers, column), None
        paths = _paths_in(table.read([f"{column}.path"])[0]) if has_paths else []
    if paths and lacking != 0:
        files = named_images(request, None, [path or _NAMELESS for path in paths])
        if lacking == len(paths):
            return files
    return _ParquetImages(column, request.decode_rule("apply"), files, _packed(paths), groups)


def _lacking_bytes(footers: Sequence[Any], column: str) -> int | None:
    """How many rows have no bytes of an image, or None if the footers do not say."""
    paths = [leaf.path for leaf in footers[0].schema]
    if f"{column}.bytes" not in paths:
        return None
    groups = (footer.row_group(n) for footer in footers for n in range(footer.num_row_groups))
    found = [group.column(paths.index(f"{column}.bytes")).statistics for group in groups]
    is_known = all(each is not None and each.has_null_count for each in found)
    return sum(each.null_count for each in found) if is_known else None


def _paths_in(column: Any) -> list[str]:
    return [str(path or "") for path in field_of(column, ["path"]).to_pylist()]


def _packed(paths: list[str]) -> Packed | None:
    return Packed.of([path.encode() for path in paths]) if any(paths) else None


def _bytes_of(column: Any) -> Any:
    """An `Image` column is a struct of bytes and path. Other tables have the bytes alone."""
    is_struct = pa.types.is_struct(column.type)
    return column.flatten()[column.type.get_field_index("bytes")] if is_struct else column


@dataclass(frozen=True, eq=False)
class _ImageColumn(ImageStore):
    """A row without bytes names its file, which is then the same item of `files`."""

    column: str
    rule: DecodeRule
    files: ImageStore | None
    paths: Packed | None
    """Each row's `path`, if the column has that field."""

    @abstractmethod
    def _content(self, item: int) -> bytes | None: ...

    def __getstate__(self) -> dict[str, Any]:
        """Without what it has mapped or unpacked, which another machine does not have."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def is_remote(self) -> bool:
        return self.files is not None and self.files.is_remote

    def original_name(self, item: int) -> str | None:
        return None if self.paths is None else self.paths[item].decode()

    def fetch(self, item: int) -> Stored:
        if content := self._content(item):
            return Stored(content, str(self.name(item)), self.rule)
        if self.files is None:
            raise DataError(f"{self.name(item)} has no image. Give it one, or remove the row.")
        return self.files.fetch(item)

    def holder(self, item: int) -> str | None:
        return None if self.files is None else self.files.path(item)


@dataclass(frozen=True, eq=False)
class _ArrowImages(_ImageColumn):
    """`open_table` gives the table. A mapped one is not copied, here or into other processes."""

    origin: str
    count: int
    open_table: Callable[[], Any]

    def __len__(self) -> int:
        return self.count

    def name(self, item: int) -> str:
        return f"{self.origin}, row {item}"

    @cached_property
    def _cells(self) -> Any:
        cells = _bytes_of(self.open_table().column(self.column))
        if len(cells) != self.count:
            raise UnavailableError(f"{self.origin} has changed since it was loaded. Load it again.")
        return cells

    def _content(self, item: int) -> bytes | None:
        return self._cells[item].as_py()


def _footer_digest(file: str) -> str:
    """The end of a Parquet file says where all its parts are, and is the same on every machine."""
    start = max(storage.size_of(file) - _FOOTER_BYTES, 0)
    return hashlib.sha256(storage.read(file, start, _FOOTER_BYTES)).hexdigest()


class RowGroup(NamedTuple):
    file: str
    footer: str
    """The file's `_footer_digest` when it was loaded."""
    number: int
    first_row: int
    rows: int


@dataclass(frozen=True, eq=False)
class _ParquetImages(_ImageColumn):
    """Parquet compresses many rows together, so one image cannot be read without its neighbours.

    Each row group is therefore unpacked once, when it is first needed, into a file in the cache
    folder: its images end to end, and then an int64 index [rows, 3] of start, length and CRC-32.
    """

    groups: Sequence[RowGroup]

    def __len__(self) -> int:
        return self._starts[-1]

    @cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate((group.rows for group in self.groups), initial=0))

    @cached_property
    def _copies(self) -> dict[int, tuple[str, NDArray[np.int64]]]:
        return {}

    def _locate(self, item: int) -> tuple[int, int]:
        number = bisect.bisect_right(self._starts, item) - 1
        return number, item - self._starts[number]

    def name(self, item: int) -> str:
        number, row = self._locate(item)
        group = self.groups[number]
        return f"{storage.split_query(group.file)[0]}, row {group.first_row + row}"

    def holder(self, item: int) -> str:
        return self.groups[self._locate(item)[0]].file

    def _content(self, item: int) -> bytes:
        number, row = self._locate(item)
        known = self._copies.get(number)
        if known and (content := _entry(*known, row)) is not None:
            return content
        group = self.groups[number]
        # A signature changes while the file does not, and the footer tells files apart.
        unsigned = group._replace(file=storage.split_query(group.file)[0])
        identity = unsigned, self.column, storage.stamp(group.file), "crc32"
        key = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
        copy = cache_folder() / "parquet" / key
        with _unpacking.setdefault(key, threading.Lock()):
            index = _index_in(copy, group.rows)
            if index is None or (content := _entry(str(copy), index, row)) is None:
                index = self._unpack(group, copy)
                content = _entry(str(copy), index, row)
        if content is None:
            raise UnavailableError(f"{copy} does not hold what was just written. {_OTHER_CACHE}")
        self._copies[number] = str(copy), index
        return content

    def _unpack(self, group: RowGroup, copy: Path) -> NDArray[np.int64]:
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            with staged(copy) as draft, draft.open("wb") as file:
                images = self._images_in(group)
                entries = [(file.tell(), file.write(each), _checksum(each)) for each in images]
                if len(entries) != group.rows:
                    raise DataError(f"{group.file} is damaged: it lacks rows. Copy it again.")
                file.write((index := np.array(entries, "<i8")).tobytes())
        except OSError as error:
            raise UnavailableError(
                f"Cannot unpack {group.file} into {copy.parent}: {error.strerror}. {_OTHER_CACHE}"
            ) from error
        return index

    def _images_in(self, group: RowGroup) -> Iterator[Any]:
        if _footer_digest(group.file) != group.footer:
            raise UnavailableError(f"{group.file} has changed since it was loaded. Load it again.")
        with storage.opened(group.file) as stream, arrow_errors(group.file):
            file = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            batches = file.iter_batches(
                _BATCH_ROWS, [group.number], [self.column], use_threads=False
            )
            for batch in batches:
                yield from (each.as_buffer() or b"" for each in _bytes_of(batch.column(0)))


def _checksum(content: Any) -> int:
    """It starts from 1, so that an entry of zeros does not pass for a row without bytes."""
    return zlib.crc32(content, 1)


def _entry(copy: str, index: NDArray[np.int64], row: int) -> bytes | None:
    """None if the copy is damaged, or has been deleted, as the cache may be at any time."""
    start, length, checksum = index[row].tolist()
    with suppress(DataError):
        if _checksum(content := storage.read(copy, start, length)) == checksum:
            return content
    return None


def _index_in(copy: Path, rows: int) -> NDArray[np.int64] | None:
    """None if there is no such copy, or if its index points outside it."""
    with suppress(OSError), copy.open("rb") as file:
        end = file.seek(-24 * rows, os.SEEK_END)
        index = np.frombuffer(file.read(), "<i8").reshape(rows, 3)
        if ((index[:, :2] >= 0) & (index[:, :2] <= end)).all():
            return index
    return None
