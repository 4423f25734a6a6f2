"""The records of a COCO or LVIS file, as loosely typed as tools really write them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.display import progress
from evenfeed.formats.documents import refuse_deep_json, too_deep

Id = int | float | str | None

_ABSENT = msgspec.Raw(b"")


class ImageRecord(msgspec.Struct, gc=False):
    id: Id = None
    file_name: str | None = None
    coco_url: str | None = None
    height: float | None = None
    width: float | None = None
    text_id: Any = None
    """The item's own id, where `save` had to write a number in its place."""
    neg_category_ids: msgspec.Raw = _ABSENT


class AnnotationRecord(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """It has only the usual fields, so that a large plain file takes the least memory."""

    id: Id = None
    image_id: Id = None
    category_id: Id = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    difficult: Any = None
    # Outlines are most of a file, so they are not parsed until a mask is read.
    segmentation: msgspec.Raw = _ABSENT


class FullRecord(AnnotationRecord, gc=False, forbid_unknown_fields=False):
    """For a file with any other field. `extras.py` reads these."""

    keypoints: msgspec.Raw = _ABSENT
    attributes: msgspec.Raw = _ABSENT
    caption: msgspec.Raw = _ABSENT
    ignore: Any = None
    isgroup: Any = None
    bbox_mode: Any = None
    score: Any = None
    angle: Any = None
    rotation: Any = None
    rbox: Any = None


R = TypeVar("R")


class CategoryRecord(msgspec.Struct):
    id: Id = None
    name: str | int | None = None
    frequency: msgspec.Raw = _ABSENT
    """Only LVIS has it."""
    supercategory: Any = None
    keypoints: Any = None
    flip_idx: Any = None


class CocoFile(msgspec.Struct, Generic[R]):
    images: list[ImageRecord]
    annotations: list[R] | None = None
    categories: list[CategoryRecord] | None = None
    masks_are_label_maps: bool = False


_PLAIN = msgspec.json.Decoder(CocoFile[AnnotationRecord], strict=False)
_FULL = msgspec.json.Decoder(CocoFile[FullRecord], strict=False)
_UNPARSED = msgspec.json.Decoder(CocoFile[msgspec.Raw], strict=False)
_PLAIN_PIECE = msgspec.json.Decoder(list[AnnotationRecord], strict=False)
_FULL_PIECE = msgspec.json.Decoder(list[FullRecord], strict=False)

# A record takes about 400 bytes, which is several times its text unless it has an outline.
_MANY_RECORDS = 2**18
_SMALL_RECORD_BYTES = 400
_PIECE_RECORDS = 2**14


def parse(file: str) -> CocoFile[Any]:
    """The file's records, or a `DataError` that says where it is broken.

    A file of many small annotations leaves them unparsed, for `pieces` to parse a few at a time.
    """
    text = storage.read(file)
    try:
        encoding = json.detect_encoding(text)
        if encoding != "utf-8":
            text = text.decode(encoding).encode()
        refuse_deep_json(text, file)
        return _decode(text)
    except UnicodeError as error:
        raise DataError(f"{file} is not Unicode text ({error}). Save it as UTF-8.") from error
    except RecursionError:
        raise too_deep(file) from None
    except msgspec.ValidationError as error:
        raise _not_coco(file, str(error)) from error
    except ValueError as error:
        if storage.suffix_of(file) != ".json":
            raise DataError(f"{file} is not COCO or LVIS JSON. Export it as COCO.") from error
        raise DataError(
            f"{file} is not valid JSON: {error}. Correct it and save it as UTF-8, or export or "
            "download it again."
        ) from error


def pieces(records: list[Any], file: str) -> Iterator[list[AnnotationRecord]]:
    """The annotations that `parse` gave, in order. It empties `records`, to free their memory."""
    if not records or isinstance(records[0], AnnotationRecord):
        yield records
        records.clear()
        return
    decoder: msgspec.json.Decoder[Any] = _PLAIN_PIECE
    records.reverse()  # Only the end of a list is cheap to remove.
    starts = range(0, len(records), _PIECE_RECORDS)
    for start in progress.track(starts, len(starts), "Reading"):
        text = b"[%b]" % b",".join(records[: -_PIECE_RECORDS - 1 : -1])
        del records[-_PIECE_RECORDS:]
        try:
            try:
                piece = decoder.decode(text)
            except msgspec.ValidationError:
                decoder = _FULL_PIECE
                piece = decoder.decode(text)
        except UnicodeError as error:
            raise DataError(f"{file} is not Unicode text ({error}). Save it as UTF-8.") from error
        except msgspec.DecodeError as error:
            fault, _, rest = str(error).partition("`$[")
            row, _, rest = rest.partition("]")
            place = f"`$.annotations[{start + int(row)}]{rest}" if row else ""
            raise _not_coco(file, fault + place) from error
        yield piece


def _not_coco(file: str, fault: str) -> DataError:
    return DataError(
        f"{file} is not in COCO format: {fault}. Correct that, or export the file again. A "
        "COCO file is an object with the lists 'images', 'annotations' and 'categories'."
    )


def _has_many_small_records(text: bytes) -> bool:
    """Judged by slices from all over the file, since counting in the whole would slow all loads."""
    step = max(len(text) // 64, 2**12)
    starts = range(0, len(text), step)
    records = sum(text.count(b"{", at, at + 2**12) for at in starts) * step / 2**12
    return records > max(_MANY_RECORDS, len(text) / _SMALL_RECORD_BYTES)


def _decode(text: bytes) -> CocoFile[Any]:
    try:
        if _has_many_small_records(text):
            return _UNPARSED.decode(text)
        with suppress(msgspec.ValidationError):
            return _PLAIN.decode(text)
        return _FULL.decode(text)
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
        return _FULL.decode(msgspec.json.encode(json.loads(text, parse_constant=lambda _: None)))
    line, column = text.count(b"\n", 0, at) + 1, at - text.rfind(b"\n", 0, at)
    near = text[max(at - 20, 0) : at + 20].decode(errors="replace")
    raise ValueError(
        f"{complaint[: offset.start()]} at line {line}, column {column}, near {near!r}"
    )
