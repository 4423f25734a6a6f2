"""Images that lie in a column of an Arrow table or of Parquet files, read one at a time."""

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
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError, UnavailableError
from evenfeed.core.files import cache_folder, staged
from evenfeed.core.packed import Packed
from evenfeed.images.stores import DecodeRule, ImageStore, Stored
from evenfeed.labels.table import arrow_errors

_BATCH_ROWS = 16
_BUFFER_BYTES = 2**20
_FOOTER_BYTES = 2**16
_OTHER_CACHE = "Set EVENFEED_CACHE to a writable folder with room for the images."
_unpacking: dict[str, threading.Lock] = {}
if hasattr(os, "register_at_fork"):  # A child must not wait for a thread that it does not have.
    os.register_at_fork(after_in_child=_unpacking.clear)


def bytes_of(column: Any) -> Any:
    """An `Image` column is a struct of bytes and path. Other tables have the bytes alone."""
    import pyarrow as pa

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
class ArrowImages(_ImageColumn):
    """`open_table` gives the table. A mapped one is not copied, here or into other processes."""

    origin: str
    count: int
    open_table: Callable[[], Any]

    def __len__(self) -> int:
        return self.count

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cells"}

    def name(self, item: int) -> str:
        return f"{self.origin}, row {item}"

    @cached_property
    def _cells(self) -> Any:
        cells = bytes_of(self.open_table().column(self.column))
        if len(cells) != self.count:
            raise UnavailableError(f"{self.origin} has changed since it was loaded. Load it again.")
        return cells

    def _content(self, item: int) -> bytes | None:
        return self._cells[item].as_py()


def footer_digest(file: str) -> str:
    """The end of a Parquet file says where all its parts are, and is the same on every machine."""
    start = max(storage.size_of(file) - _FOOTER_BYTES, 0)
    return hashlib.sha256(storage.read(file, start, _FOOTER_BYTES)).hexdigest()


class RowGroup(NamedTuple):
    file: str
    footer: str
    """The file's `footer_digest` when it was loaded."""
    number: int
    first_row: int
    rows: int


@dataclass(frozen=True, eq=False)
class ParquetImages(_ImageColumn):
    """Parquet compresses many rows together, so one image cannot be read without its neighbours.

    Each row group is therefore unpacked once, when it is first needed, into a file in the cache
    folder: its images end to end, and then an int64 index [rows, 3] of start, length and CRC-32.
    """

    groups: Sequence[RowGroup]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getstate__(self) -> dict[str, Any]:
        """Another machine has another cache."""
        return {name: value for name, value in vars(self).items() if name != "_copies"}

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
        import pyarrow.parquet as pq

        if footer_digest(group.file) != group.footer:
            raise UnavailableError(f"{group.file} has changed since it was loaded. Load it again.")
        with storage.opened(group.file) as stream, arrow_errors(group.file):
            file = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            batches = file.iter_batches(
                _BATCH_ROWS, [group.number], [self.column], use_threads=False
            )
            for batch in batches:
                yield from (each.as_buffer() or b"" for each in bytes_of(batch.column(0)))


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
