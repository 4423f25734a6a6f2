"""The reader of TFRecords with the keys of the Model Garden and the Object Detection API."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.storage import readable
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, id_array, plain_id
from evenfeed.data.masks.store import MaskKind
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import splits_named, words
from evenfeed.formats.discovery.siblings import check_series, file_source
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.gathering import (
    PIXELS_FROM,
    UNKNOWN_SIZE,
    WHOLE_ITEM,
    DeclaredClass,
    Gatherer,
    named_classes,
    numbered_classes,
    written_size,
)
from evenfeed.formats.request import Request
from evenfeed.formats.tfrecord.example import SIDES, Example, objects_of
from evenfeed.formats.tfrecord.records import TFRECORD, RecordImages, scan
from evenfeed.images.decoding import Size, measure_image

_UNREAD = {"weight": (0, 1), "keypoint/x": (0,)}
ClassKeys = dict[tuple[int | str | None, str], str]
"""Each pair that `keys_of` gave, with the first record that has it."""

_ONE_ORDER = "Give every split the same list of names in classes=."
_LABEL_MAP = Signature(rb"(?i)\bitem\s*:?\s*\{")
_VALUE = r""""((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|((?:[^\s{}#,;:]|[ ](?![ ]|\w+[ ]?:))+)"""
_TOKEN = re.compile(r"#.*|[{}]|(?<!\w)(\w+)[ \t]*:\s*(?:" + _VALUE + ")")


def read(request: Request) -> Contents:
    paths = request.source.shards or (request.source.path,)
    index = _Index(paths, request.ignore_as_crowd)
    shards = tuple(scan(path, partial(index.add, number)) for number, path in enumerate(paths))
    check_series(request.source, index.gatherer.log)
    places = np.array(index.places, np.int64).reshape(-1, 4)
    ids = id_array(index.ids)
    images = RecordImages(shards, places, ids, request.decode_rule("ignore"))
    classes = declared_classes(request, index.class_keys, index.gatherer.log)
    return index.gatherer.finish(ids, images, classes, request.classes, sizes=index.sizes)


class _Index:
    """All that the records hold, but for their images and masks."""

    def __init__(self, paths: Sequence[str], ignore_as_crowd: bool) -> None:
        self._paths, self._ignore_as_crowd = paths, ignore_as_crowd
        self.gatherer = Gatherer(paths[0], self._place, in_pixels=False)
        self.places: list[tuple[int, int, int, int]] = []
        self.ids: list[int | str] = []
        self.sizes: list[Size] = []
        self.class_keys: ClassKeys = {}

    def add(self, shard: int, number: int, offset: int, data: bytes) -> None:
        example, item = Example(data, f"{self._paths[shard]}: record {number}"), len(self.places)
        if not any(key.startswith("image/") for key in example.keys()):  # noqa: SIM118
            raise DataError(
                f"{example.name} has the keys {example.keys()[:20]}, which are not supported. "
                "Write image/encoded, image/object/bbox/xmin and so on, as the Model Garden does."
            )
        self.places.append((shard, number, offset, len(data)))
        own_id = _id_of(example) or f"{storage.name_of(self._paths[shard])}:{number}"
        self.ids.append(plain_id(own_id))
        self.sizes.append(self._size_of(example, item))
        self._add_objects(example, item)

    def _place(self, item: int, number: int) -> Place:
        shard, record, _, _ = self.places[item]
        part = "" if number == WHOLE_ITEM else f", object {number}"
        return Place(self._paths[shard], f"record {record}{part}")

    def _size_of(self, example: Example, item: int) -> Size:
        """The image's own size wins over the record's, since the boxes are fractions of it."""
        annotated = written_size(*example.numbers("height")[:1], *example.numbers("width")[:1])
        try:
            size = measure_image(example.image, example.name, apply_exif=False)
            if annotated == size[::-1] != size:
                size = measure_image(example.image, example.name, apply_exif=True)
        except DataError:  # A broken image matters only when it is read.
            return annotated
        if annotated not in (UNKNOWN_SIZE, size):
            message = "image/height and image/width are not the image's; used the image's."
            self.gatherer.note("wrong_size", item, WHOLE_ITEM, message)
            return measure_image(example.image, example.name, apply_exif=False)
        return size

    def _add_objects(self, example: Example, item: int) -> None:
        for field, usual in _UNREAD.items():
            if any(value not in usual for value in example.numbers(f"object/{field}")):
                message = f"image/object/{field} is set; left that out."
                self.gatherer.note("unread_field", item, WHOLE_ITEM, message)
        pixels = math.prod(self.sizes[item]) if self.sizes[item][0] > 0 else math.nan
        for number, fields in enumerate(objects_of(example)):
            box = [fields[side] for side in SIDES]
            if min(box[2:]) >= PIXELS_FROM:
                raise DataError(
                    f"{example.name} has the box {box}, which seems to be in pixel units. "
                    "Write fractions: divide by the image's width and height."
                )
            key, text = keys_of(fields)
            self.class_keys.setdefault((key, text), example.name)
            is_ignored = self._ignore_as_crowd and fields.get("weight") == 0
            is_group = fields.get("group_of", 0) > 0  # Open Images has -1 where it is unknown.
            self.gatherer.add(
                item,
                number,
                key,
                box,
                mask=b"%d" % number if fields.get("mask") else b"",
                mask_kind=MaskKind.WITH_IMAGE,
                area=fields.get("area", math.nan) / pixels,
                is_crowd=bool(fields.get("is_crowd") or is_group or is_ignored),
                difficult=bool(fields.get("difficult")),
            )


def _id_of(example: Example) -> str:
    for key in "source_id", "filename":
        for value in example.values(key, "bytes_list", "int64_list")[:1]:
            if text := value.decode(errors="replace") if isinstance(value, bytes) else str(value):
                return text
    return ""


def keys_of(fields: dict[str, Any]) -> tuple[int | str | None, str]:
    """An object's key and its text. The key is its id or, where it has none, its text."""
    text = fields.get("class/text", b"").decode(errors="replace")
    return as_int64(fields["class/label"]) if "class/label" in fields else text, text


def declared_classes(request: Request, own: ClassKeys, log: ProblemLog) -> list[DeclaredClass]:
    """Those of the dataset's label map. Without one, the other splits are read for theirs."""
    listing, source = request.listing, request.source
    if source.split == "all":  # A glob names no split, but its files may.
        source = source._replace(split=file_source(source.path).split)
    if own_split := "_".join(filter(splits_named, words(source.split))):  # As in pets_eval.
        source = source._replace(split=own_split)
    siblings = replace(request, source=source).other_splits(TFRECORD)
    others = [each for each in dict.fromkeys(siblings) if each.path not in source.shards]
    paths = [each.path for each in (source, *others)]
    maps = {path: label_map_near(listing, path) for path in paths}
    first = next((path for path in paths if maps[path] is not None), source.path)
    names = maps[first]
    for path in (path for path in paths if maps[path] not in (None, names)):
        raise DataError(f"{first} and {path} have different label maps. {_ONE_ORDER}")
    keys = dict(own)
    if names is None:
        _refuse_two_numberings(keys, "Put a .pbtxt label map beside each, and load them apart.")
        shards = (path for other in others for path in other.shards or (other.path,))
        for found in readable(_keys_in, shards):
            keys |= {key: record for key, record in found.items() if key not in keys}
        _refuse_two_numberings(keys, _ONE_ORDER)
    if keys and all(isinstance(key, str) for key, _ in keys):
        by_text = [DeclaredClass(name, name, n) for n, name in sorted((names or {}).items())]
        return by_text or named_classes(text for _, text in keys)
    if names is None:
        texts = {key: text for key, text in reversed(keys) if text}
        return numbered_classes({n: texts.get(n, str(n)) for n, _ in keys if isinstance(n, int)})
    _check_texts(own, names, log)
    return numbered_classes(names)


def _keys_in(path: str) -> ClassKeys:
    keys: ClassKeys = {}

    def add(number: int, _: int, data: bytes) -> None:
        example = Example(data, f"{path}: record {number}")
        for fields in objects_of(example):
            keys.setdefault(keys_of(fields), example.name)

    scan(path, add)
    return keys


def _refuse_two_numberings(keys: ClassKeys, remedy: str) -> None:
    firsts: dict[object, tuple[str, str]] = {}
    for (key, text), record in keys.items():
        first_text, first_record = firsts.setdefault(key, (text, record)) if text else ("", "")
        if first_text.casefold() != text.casefold():
            raise DataError(
                f"The class {key} is {first_text!r} in {first_record}, and {text!r} in {record}. "
                f"{remedy}"
            )


def _check_texts(keys: ClassKeys, names: dict[Any, str], log: ProblemLog) -> None:
    known = {name.casefold() for name in names.values()}
    for (key, text), record in keys.items():
        name = names.get(key, text)
        # A text such as /m/01g317 is the map's `name`, beside its `display_name`.
        if not text or name.casefold() == text.casefold() or text.startswith("/"):
            continue
        if text.casefold() in known:
            raise DataError(
                f"{record} calls the class {key} {text!r}, but the label map calls it {name!r} and "
                f"gives {text!r} another id. Correct the label map, or remove it."
            )
        message = f"the records call it {text!r}; kept the label map's {name!r}."
        log.add("class_conflict", f"class {key}", message)


def label_map_near(listing: Listing, shard: str) -> dict[int, str] | None:
    """The class names by id, from the label maps beside a shard, or else one folder up."""
    folders = listing.upwards(storage.parent(shard), 1)
    found = (list(filter(_LABEL_MAP.matches, folder.paths(".pbtxt"))) for folder in folders)
    files = next(filter(None, found), list[str]())
    maps = [_read_label_map(file) for file in files]
    if any(each != maps[0] for each in maps):
        raise DataError(
            f"The label maps {', '.join(files)} differ, and any could be that of {shard}. "
            "Keep only its own beside it."
        )
    return maps[0] if maps else None


def _read_label_map(file: str) -> dict[int, str]:
    """protobuf's own text parser refuses unquoted names, which files written by hand have."""
    names: dict[int, str] = {}
    fields: dict[str, str] = {}
    depth = 0
    for token in _TOKEN.finditer(storage.read_text(file)):
        depth += (token[0] == "{") - (token[0] == "}")
        if token[1] and depth == 1:  # Deeper fields describe keypoints.
            fields[token[1].lower()] = _unescaped(token[2] or token[3] or token[4] or "").strip()
        elif token[0] == "}" and depth == 0:
            number = as_int64(fields.get("id"))
            name = fields.get("display_name") or fields.get("name")
            if number is None or not name or number in names:
                raise DataError(
                    f"{file}: item {len(names) + 1} is {fields}. Give each item a name and an id "
                    "of its own, as in item { id: 1 name: 'cat' }."
                )
            names[number], fields = name, {}
    if depth:
        raise DataError(f"{file} has unbalanced braces. Write each class as item {{ ... }}.")
    return names


def _unescaped(text: str) -> str:
    """protobuf writes other scripts as octal bytes."""
    escapes = rb"\\(?:[0-3][0-7]{2}|x[0-9a-fA-F]{2}|[\\'\"])"
    plain = re.sub(
        escapes, lambda m: m[0].decode("unicode_escape").encode("latin-1"), text.encode()
    )
    return plain.decode(errors="replace")
