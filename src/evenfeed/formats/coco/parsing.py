"""Parsing the records of a COCO or LVIS file.

They are as loosely typed as tools really write them. Each record's other fields are left as text.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.packed import Packed
from evenfeed.display import progress
from evenfeed.formats.documents import refuse_deep_json, too_deep

Id = int | float | str | None
R = TypeVar("R")

ABSENT = Raw(b"")
NULL = Raw(b"null")
# A record takes about 400 bytes, which is several times its text unless it has an outline.
_MANY_RECORDS = 2**18
_SMALL_RECORD_BYTES = 400
_PIECE_RECORDS = 2**14
_UNKNOWN_KEY = re.compile(r'Object contains unknown field `([^"`\\\x00-\x1f]+)` - at `\$\[\d+\]`')


class ImageRecord(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    id: Id = None
    file_name: str | None = None
    height: float | None = None
    width: float | None = None
    text_id: Any = None
    """The item's own id, where `save` had to write a number in its place."""


class AnnotationRecord(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """It has only the usual fields, so that a large plain file takes the least memory."""

    id: Id = None
    image_id: Id = None
    category_id: Id = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    # Outlines are most of a file, so they are not parsed until a mask is read.
    segmentation: Raw = ABSENT


class CategoryRecord(msgspec.Struct):
    id: Id = None
    name: str | int | None = None
    frequency: Raw = ABSENT
    """Only LVIS has it."""
    keypoints: Any = None
    flip_idx: Any = None


class UsualFile(msgspec.Struct, Generic[R], forbid_unknown_fields=True):
    """A file with these keys alone has its annotations parsed in the same pass as its top level."""

    images: Raw = ABSENT
    annotations: list[R] | None = None
    categories: Raw = ABSENT
    info: Raw = ABSENT
    licenses: Raw = ABSENT
    type: Raw = ABSENT
    masks_are_label_maps: Raw = ABSENT


class Piece(NamedTuple):
    """Records, and a JSON object with the other fields of each, unless none has any."""

    records: list[Any]
    others: Packed = Packed.of([])
    keys: tuple[str, ...] = ()
    """Those of the other fields, if they are known, which spares searching the text for each."""

    def columns(self, **kinds: Any) -> dict[str, list[Any]]:
        """Each record's value, or None, for those of these other fields that may occur."""
        text = self.others.buffer
        keys = self.keys or [key for key in kinds if f'"{key}"'.encode() in text]
        fields = [(key, kind, None) for key, kind in kinds.items() if key in keys]
        decoder = msgspec.json.Decoder(msgspec.defstruct("Record", fields, gc=False))
        records = decoder.decode_lines(text.decode(errors="replace")) if fields else []
        return {key: list(map(attrgetter(key), records)) for key, *_ in fields}


class Document(NamedTuple):
    """`length` is the number of annotations, or None for a file without the list."""

    images: Piece
    annotations: Iterable[Piece]
    length: int | None
    categories: list[CategoryRecord]
    top_level: bytes
    masks_are_label_maps: bool


def parse(file: str) -> Document:
    """The file's records, or a `DataError` that says where it is broken.

    The annotations of a file with many small ones are parsed a few at a time, as they are taken.
    """
    text = storage.read(file)
    with _explained(file):
        encoding = json.detect_encoding(text)
        if encoding != "utf-8":
            text = text.decode(encoding).encode()
        is_large = _has_many_small_records(text)
        top = _top_level(text, Raw if is_large else AnnotationRecord)
        if "images" not in top:
            raise msgspec.ValidationError("Object missing required field `images`")
    with _explained(file, "images"):
        images = _Parser(file, ImageRecord, max_keys=0).parse(top.pop("images"))
    with _explained(file, "categories"):
        listed = bytes(top.get("categories", NULL))  # A view would keep the whole text alive.
        categories = [] if listed == b"null" else _decode(listed, CategoryRecord)
    records, are_maps = top.pop("annotations", None), top.pop("masks_are_label_maps", None)
    # Only the text that is kept unparsed could be nested deeply.
    refuse_deep_json(top_level := msgspec.json.encode(top), file)
    rest = categories, top_level, are_maps == Raw(b"true")
    if records is None or records == NULL:
        return Document(images, [], None, *rest)
    with _explained(file, "annotations"):
        if is_large:
            texts = records if type(records) is list else _decode(records, Raw)
            return Document(images, _pieces(texts, file), len(texts), *rest)
        is_parsed = type(records) is list
        piece = Piece(records) if is_parsed else _Parser(file, AnnotationRecord).parse(records)
    return Document(images, [piece], len(piece.records), *rest)


class _Parser:
    """Parses lists of one kind of record, and learns their other keys as it meets them.

    A struct with a field for each key takes a fraction of the time and memory of a dict.
    """

    def __init__(self, file: str, usual: type[msgspec.Struct], max_keys: int = 32) -> None:
        self._file, self._usual, self._max_keys, self._keys = file, usual, max_keys, list[str]()

    def parse(self, text: Any) -> Piece:
        piece = self._parsed(text)
        refuse_deep_json(piece.others.buffer, self._file)
        return piece

    def _parsed(self, text: Any) -> Piece:
        while True:
            try:
                records = _decode(text, self._struct(bases=(self._usual,)))
                break
            except msgspec.ValidationError as error:
                if not str(error).startswith("Object contains unknown field"):
                    raise
                key = _UNKNOWN_KEY.fullmatch(str(error))
            if not key or len(self._keys) == self._max_keys:
                # Each record's whole text then stands for its other fields.
                loose = self._struct(bases=(self._usual,), forbid_unknown_fields=False)
                return Piece(_decode(text, loose), Packed.of(_decode(text, Raw)))
            self._keys.append(key[1])
        if not self._keys:
            return Piece(records)
        kind: Any = list[self._struct(omit_defaults=True)]  # type: ignore[misc]
        others = msgspec.convert(records, kind, from_attributes=True)
        texts = list(map(msgspec.json.Encoder().encode, others))
        return Piece(records, Packed.of(texts), tuple(self._keys))

    def _struct(self, **options: Any) -> Any:
        names = {f"other{n}": key for n, key in enumerate(self._keys)}
        fields = [(name, Raw, ABSENT) for name in names]
        return msgspec.defstruct("Record", fields, rename=names, gc=False, **options)


def _decode(text: Any, record: Any) -> list[Any]:
    return msgspec.json.decode(text, type=list[record], strict=False)


def _pieces(texts: list[Any], file: str) -> Iterator[Piece]:
    """It empties `texts`, to free their memory."""
    parser = _Parser(file, AnnotationRecord)
    texts.reverse()  # Only the end of a list is cheap to remove.
    starts = range(0, len(texts), _PIECE_RECORDS)
    for start in progress.track(starts, len(starts), "Reading"):
        text = b"[%b]" % b",".join(texts[: -_PIECE_RECORDS - 1 : -1])
        del texts[-_PIECE_RECORDS:]
        with _explained(file, "annotations", start):
            piece = parser.parse(text)
        yield piece


@contextmanager
def _explained(file: str, table: str = "", first_row: int = 0) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(f"{file} is not Unicode text ({error}). Save it as UTF-8.") from error
    except RecursionError:
        raise too_deep(file) from None
    except msgspec.ValidationError as error:
        fault = re.sub(
            r"`\$\[(\d+)", lambda row: f"`$.{table}[{first_row + int(row[1])}", str(error)
        )
        place = f" - at `$.{table}`" if table and "`$" not in fault else ""
        raise DataError(
            f"{file} is not in COCO format: {fault}{place}. Correct that, or export the file "
            "again. A COCO file is an object with the lists 'images', 'annotations' and "
            "'categories'."
        ) from error
    except ValueError as error:
        if storage.suffix_of(file) != ".json":
            raise DataError(f"{file} is not COCO or LVIS JSON. Export it as COCO.") from error
        raise DataError(
            f"{file} is not valid JSON: {error}. Correct it and save it as UTF-8, or export or "
            "download it again."
        ) from error


def _has_many_small_records(text: bytes) -> bool:
    """Judged by slices from all over the file, since counting in the whole would slow all loads."""
    step = max(len(text) // 64, 2**12)
    starts = range(0, len(text), step)
    records = sum(text.count(b"{", at, at + 2**12) for at in starts) * step / 2**12
    return records > max(_MANY_RECORDS, len(text) / _SMALL_RECORD_BYTES)


def _top_level(text: bytes, record: Any) -> dict[str, Any]:
    """Each value as text, but for the annotations of a usual file, which are a list of `record`."""
    try:
        with suppress(msgspec.ValidationError):
            usual = msgspec.json.decode(text, type=UsualFile[record], strict=False)
            return {k: v for k, v in msgspec.structs.asdict(usual).items() if v is not ABSENT}
        return msgspec.json.decode(text, type=dict[str, Raw])
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError as error:
        complaint = str(error)
    offset = re.search(r" \(byte (\d+)\)", complaint)
    if offset is None:
        raise ValueError(complaint if text.strip() else "it is empty")
    at = int(offset[1])
    if text.startswith((b"NaN", b"Infinity"), at):
        # These are not JSON, but Python writes them and pycocotools reads them. They become null.
        value = json.loads(text, parse_constant=lambda _: None)
        return _top_level(msgspec.json.encode(value), record)
    line, column = text.count(b"\n", 0, at) + 1, at - text.rfind(b"\n", 0, at)
    near = text[max(at - 20, 0) : at + 20].decode(errors="replace")
    raise ValueError(
        f"{complaint[: offset.start()]} at line {line}, column {column}, near {near!r}"
    )
