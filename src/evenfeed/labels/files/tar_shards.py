"""Tar shards by WebDataset's conventions: members whose names differ only in the suffix are one
sample. Its labels are in a member such as `.cls`, `.json` or `.txt`.

Where each member lies is found once, and kept in the cache folder. Python's `tarfile` takes over
ten times as long as `tar` to list an archive, so the headers are read here. No member is unpacked,
and no name is ever used as a path.
"""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO
from zlib import adler32

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError, redacted
from evenfeed.core.files import cache_folder, staged
from evenfeed.display import progress, wording
from evenfeed.labels.arrow_column import column_of, listed, pa, pc
from evenfeed.labels.columns import Chooser
from evenfeed.labels.encoding import Places
from evenfeed.labels.files.json_lines import RecordTable, decode_each
from evenfeed.labels.table import Table, stripped_texts

BLOCK = 512
"""The bytes of a header. A member's data follow it, and are padded to a multiple of this."""
_TEXT_SUFFIXES = (".cls", ".class", ".label", ".json", ".txt", ".text")
"""The contents of these members are kept in the index."""

_FOLDER = "tar-shards-1"
_KEY_AND_SUFFIX = r"(?s)^(?P<key>(?:.*/)?[^./]+)\.(?P<suffix>[^/]*)$"
_PAX_PATH = re.compile(rb"(?m)^\d+ path=(.*)$")
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
_FILE_TYPES, _LINK_TYPES, _PAX_HEADER, _LONG_NAME = b"0\x007", b"12", ord("x"), ord("L")
_END = bytes(BLOCK)
_MAX_PADDING = 2**21
_ADLER_MODULUS = 65521
_SEAL_BYTES = 32
# fsspec reads up to 50 MB ahead in each shard.
_REMOTE_SHARDS_AT_ONCE = 8


class Shards:
    """Samples are in the order of their first members.

    Attributes:
        members: The rows of every shard's index.
        keys: An Arrow array with each sample's key.
        suffixes: The different suffixes, without their first dot.
        owners: [members], the sample of each.
        kinds: [members], the place of each one's suffix.
        holders: [members], the shard of each.
    """

    def __init__(self, files: Sequence[str]) -> None:
        self.files = tuple(files)
        self.origin = files[0] if len(files) == 1 else storage.common_folder(files)[0]
        threads = _REMOTE_SHARDS_AT_ONCE if storage.is_url(files[0]) else 1
        indexed = storage.each(_index_of, files, is_remote=False, local_threads=threads)
        parts = list(progress.track(indexed, len(files), "Indexing the shards"))
        self.members = pa.concat_tables(parts)
        if not len(self.members):
            raise DataError(f"{self.origin} has no samples. Add members such as 001.jpg, 001.cls.")
        keys, suffixes = (self.members[name].combine_chunks() for name in ("key", "suffix"))
        self.keys, self.suffixes = keys.dictionary, suffixes.dictionary.to_pylist()
        self.owners, self.kinds = keys.indices.to_numpy(), suffixes.indices.to_numpy()
        self.holders = np.repeat(np.arange(len(files), dtype=np.int32), list(map(len, parts)))
        cells = self.owners.astype(np.int64) * len(self.suffixes) + self.kinds
        ordered = np.sort(cells, kind="stable")
        for repeated in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
            first, second = np.flatnonzero(cells == repeated)[:2]
            raise DataError(
                f"{self.name(second)} repeats the key of {self.name(first)}. Give each sample a "
                "key of its own, or load the shards one by one."
            )

    def name(self, member: int) -> str:
        key, suffix = self.keys[self.owners[member]], self.suffixes[self.kinds[member]]
        return f"{self.files[self.holders[member]]}: {key}.{suffix}"

    def having(self, test: Callable[[str], object]) -> NDArray[np.bool_]:
        """[members]: whether the suffix passes the test."""
        return np.array([bool(test(suffix)) for suffix in self.suffixes])[self.kinds]

    def one_each(self, is_chosen: NDArray[np.bool_], what: str) -> NDArray[np.int64]:
        """[samples]: the chosen member of each. Every sample must have exactly one."""
        chosen = np.flatnonzero(is_chosen)
        counts = np.bincount(self.owners[chosen], minlength=len(self.keys))
        for sample in np.flatnonzero(counts != 1)[:1]:
            own = np.flatnonzero(self.owners == sample)
            suffixes = wording.some([f".{self.suffixes[kind]}" for kind in self.kinds[own]], 6)
            raise DataError(
                f"{self.name(own[0])} is in a sample with {counts[sample] or 'no'} {what}"
                f"{'s' if counts[sample] else ''}. Its members are {suffixes}. Each sample needs "
                "one, and its key ends at the first dot."
            )
        return chosen[np.argsort(self.owners[chosen], kind="stable")]

    def labels(self, wanted: str | list[str] | None) -> Table:
        """The member or the JSON fields that are `wanted`. By default `.cls` is taken, else a field
        with a label's name, else `.txt`."""
        texts = [each for each in self.suffixes if f".{each}".endswith(_TEXT_SUFFIXES)]
        texts = [each for each in texts if not each.endswith("json")]
        asked = [name.removeprefix(".") for name in listed(wanted)] or ["cls", "class", "label"]
        if named := [name for name in asked if name in texts]:
            return self._text_table(named[0], is_sure=True)
        if "json" not in self.suffixes and not wanted:
            return self._only_text(texts or ["cls"])
        chooser = Chooser(table := self.records(), wanted)
        if texts and not (wanted or chooser.known):
            return self._only_text(texts)
        label, *more = chooser.labels()
        for row in np.flatnonzero(table.column(label).is_null())[: 0 if more else 1]:
            raise table.refusal(
                f"{table.place(row)} has no {chooser.names[label]!r}. Give it one, or [] for none."
            )
        return table

    def records(self) -> Table:
        """Each sample's `.json`. One that is no object is its label."""
        rows, place = self._label_members("json")
        values = decode_each(self.origin, self.members["text"].take(rows).to_pylist(), place)
        records = [each if type(each) is dict else {"label": each} for each in values]
        return self._of_samples(RecordTable(self.origin, records, place))

    def _of_samples(self, table: Table) -> Table:
        table.file, table.rows_are_items = self.origin, True
        table.own_keys = partial(stripped_texts, self.keys)
        return table

    def _label_members(self, suffix: str) -> tuple[NDArray[np.int64], Places]:
        """That member of each sample, and where each stands within the `origin`."""
        rows = self.one_each(self.having(suffix.__eq__), f"label in .{suffix}")
        return rows, lambda sample: self.name(rows[sample]).removeprefix(self.origin).lstrip("/: ")

    def _only_text(self, texts: list[str]) -> Table:
        if len(texts) > 1:
            raise DataError(
                f"{self.origin} may have its labels in {wording.some([f'.{n}' for n in texts], 6)}"
                ". Pass one as column=. If those are several samples, rename them, since a key "
                "ends at the first dot."
            )
        return self._text_table(texts[0], is_sure=False)

    def _text_table(self, suffix: str, *, is_sure: bool) -> Table:
        """Each member is a text file of its own, with a class on each line."""
        rows, place = self._label_members(suffix)
        coded = self.members["text"].take(rows).combine_chunks().dictionary_encode()
        firsts, distinct = np.unique(coded.indices, return_index=True)[1], list[object]()
        for first, data in zip(rows[firsts], coded.dictionary.to_pylist(), strict=True):
            if not (text := storage.as_text(self.name(first), data).strip()):
                raise DataError(f"{self.name(first)} is empty. Write a label, or [] for none.")
            distinct.append(text.split("\n") if "\n" in text else text)
        cells = column_of(distinct).take(coded.indices)
        table = self._of_samples(Table([(suffix,)], lambda _, count: cells[:count], place))
        table.is_text, table.label_column = True, suffix if is_sure else None
        return table


def _index_of(shard: str) -> Any:
    """An Arrow table with a row for each member that WebDataset would read.

    `key` is its name up to the first dot in the last part, and `suffix` the rest in lower case.
    `offset` is that of its header, `check` that header's Adler-32, and `size` that of its data.
    `text` is its contents, or null.
    """
    name = hashlib.sha256(os.fsencode(redacted(shard, usable=True))).hexdigest()[:32]
    file, stamp = cache_folder() / _FOLDER / name, storage.stamp(shard)

    def seal(data: bytes) -> bytes:
        """It differs if the shard has changed, or the index is damaged."""
        return hashlib.sha256(f"{stamp} {google_crc32c.value(data)}".encode()).digest()

    with suppress(OSError), file.open("rb") as stored:
        if stored.read(_SEAL_BYTES) == seal(data := stored.read()):
            return pa.ipc.open_stream(data).read_all()
    with storage.opened(shard) as stream:
        table, sink = _as_table(_members(shard, stream)), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    with suppress(OSError):  # The index can always be made again.
        file.parent.mkdir(parents=True, exist_ok=True)
        with staged(file) as draft:
            draft.write_bytes(seal(data := sink.getvalue().to_pybytes()) + data)
    return table


def _members(shard: str, stream: BinaryIO) -> list[Any]:
    """Five values for each regular file in turn: its name, offset, size, check and text."""
    end, found = stream.seek(0, os.SEEK_END), list[Any]()
    offset, last_end, name, long_name = 0, 0, "", b""
    while offset < end and offset - last_end < _MAX_PADDING:
        stream.seek(offset)
        header = stream.read(BLOCK)
        if header == _END:  # Archives that were concatenated go on after these blocks.
            offset += BLOCK
            continue
        check, stated = adler32(header), header[148:156]
        try:
            size, kind = int(header[124:136].rstrip(b"\0"), 8), header[156]
            # Adler-32 holds the sum of the bytes, which tar takes with spaces for the sum itself.
            rest = (check & 0xFFFF) - 1 - sum(stated) + 256 - int(stated.rstrip(b"\0 "), 8)
        except (ValueError, IndexError):
            raise _damage(shard, header, name) from None
        if rest % _ADLER_MODULUS or size < 0 or len(header) < BLOCK:
            raise _damage(shard, header, name)
        last_end = offset + BLOCK + size + -size % BLOCK
        if kind in (_PAX_HEADER, _LONG_NAME):
            extension = stream.read(min(size, _MAX_PADDING))
            if kind == _LONG_NAME:
                long_name = extension
            elif b" path=" in extension and (path := _PAX_PATH.search(extension)):
                long_name = path[1]
        else:
            own = long_name or header[:100]
            if header[345] and not long_name and header[257:263] == b"ustar\0":
                own = header[345:500].rstrip(b"\0") + b"/" + own
            name, long_name = own.partition(b"\0")[0].decode("utf-8", "replace"), b""
            if kind in _FILE_TYPES and last_end <= end:
                text = stream.read(size) if name.lower().endswith(_TEXT_SUFFIXES) else None
                found += name, offset, size, check, text
            elif kind in _LINK_TYPES and re.match(_KEY_AND_SUFFIX, name):
                raise DataError(
                    f"{shard}: {name} is a link, and has no contents of its own. Pack the shard "
                    "again with tar --dereference --hard-dereference."
                )
        offset = last_end
    if not last_end < offset == end:
        raise _damage(shard, b"", name)
    return found


def _damage(shard: str, header: bytes, last_member: str) -> DataError:
    if not last_member and header.startswith(_COMPRESSED):
        return DataError(
            f"{shard} is compressed, so its samples cannot be read in any order but their own. "
            "Decompress it, as with gunzip, or balance it as a stream with ef.BalancedStream."
        )
    if not last_member:
        return DataError(f"{shard} is not a tar archive, or its start is damaged. Copy it again.")
    fault = "is damaged after" if len(header) == BLOCK else "is cut off in or after"
    return DataError(f"{shard} {fault} its member {last_member}. Copy it again.")


def _as_table(found: list[Any]) -> Any:
    names = pa.array(found[::5], pa.large_string())
    parts = pc.extract_regex(names, _KEY_AND_SUFFIX)
    is_read = pc.and_not(parts.is_valid(), pc.match_substring_regex(names, "^__[^/]*__($|/)"))
    kinds = {"offset": "int64", "size": "int64", "check": "uint32", "text": "large_binary"}
    columns = {
        name: pa.array(found[at::5], kind).filter(is_read)
        for at, (name, kind) in enumerate(kinds.items(), start=1)
    }
    keys, suffixes = parts.filter(is_read).flatten()
    coded = keys.dictionary_encode(), pc.utf8_lower(suffixes).dictionary_encode()
    return pa.table(columns | dict(zip(("key", "suffix"), coded, strict=True)))
