"""Where each member of a tar shard lies. That is found once, and kept in the cache folder.

Python's `tarfile` takes over ten times as long as `tar` to list an archive, so the headers are read
here. No member is unpacked, and no name is ever used as a path.
"""

import hashlib
import os
import re
from contextlib import suppress
from typing import Any, BinaryIO
from zlib import adler32

import google_crc32c

from evenfeed.core import storage
from evenfeed.core.errors import DataError, redacted
from evenfeed.core.files import cache_folder, staged

BLOCK = 512
"""The bytes of a header. A member's data follow it, and are padded to a multiple of this."""
TEXT_SUFFIXES = (".cls", ".class", ".label", ".json", ".txt", ".text")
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


def index_of(shard: str) -> Any:
    """An Arrow table with a row for each member that WebDataset would read.

    `key` is its name up to the first dot in the last part, and `suffix` the rest in lower case.
    `offset` is that of its header, `check` that header's Adler-32, and `size` that of its data.
    `text` is its contents, or null.
    """
    import pyarrow as pa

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
                text = stream.read(size) if name.lower().endswith(TEXT_SUFFIXES) else None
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
    import pyarrow as pa
    import pyarrow.compute as pc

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
