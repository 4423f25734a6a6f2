"""The reader of TFRecords with the keys of the Model Garden and the Object Detection API."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, id_array, plain_id
from evenfeed.data.masks.store import MaskKind
from evenfeed.data.problems import Place
from evenfeed.formats.gathering import (
    CORNERS,
    PIXELS_FROM,
    UNKNOWN_SIZE,
    WHOLE_IMAGE,
    WHOLE_ITEM,
    DeclaredClass,
    Gatherer,
    named_classes,
    numbered_classes,
    written_size,
)
from evenfeed.formats.request import Request
from evenfeed.formats.tfrecord.evidence import (
    expected_shard_count,
    has_other_splits,
    label_maps_near,
)
from evenfeed.formats.tfrecord.examples import Example, RecordImages
from evenfeed.formats.tfrecord.label_map import read_label_maps
from evenfeed.formats.tfrecord.shards import scan
from evenfeed.images.decoding import Size, measure_image

_SIDES = [f"bbox/{corner}" for corner in CORNERS]
_NUMERIC_KEYS = ("class/label", "is_crowd", "area", "difficult")
_UNREAD = {"group_of": 0, "weight": 1, "keypoint/x": 0}


def read(request: Request) -> Contents:
    paths = request.source.shards or (request.source.path,)
    index = _Index(paths)
    shards = tuple(scan(path, partial(index.add, number)) for number, path in enumerate(paths))
    if len(paths) < (expected := expected_shard_count(request.source)):
        message = f"only {len(paths)} of {expected} are there; read those."
        index.gatherer.log.add("missing_shard", "the shards", message)
    places = np.array(index.places, np.int64).reshape(-1, 4)
    ids = id_array(index.ids)
    images = RecordImages(shards, places, ids, request.decode_rule("ignore"))
    names = read_label_maps(label_maps_near(request.listing, paths[0]), paths[0])
    if names is None and request.classes is None and has_other_splits(request.listing, paths[0]):
        message = "no label map, so splits may number their classes differently. Pass classes=."
        index.gatherer.log.add("missing_categories", "the shards", message)
    classes = index.classes(names)
    return index.gatherer.finish(ids, images, classes, request.classes, sizes=index.sizes)


class _Index:
    """All that the records hold, but for their images and masks."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self.gatherer = Gatherer(paths[0], self._place, in_pixels=False)
        self.places: list[tuple[int, int, int, int]] = []
        self.ids: list[int | str] = []
        self.sizes: list[Size] = []
        self._texts: dict[Any, str] = {}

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

    def classes(self, names: dict[int, str] | None) -> list[DeclaredClass]:
        """Objects name their class by its id or, where they have none, by its text."""
        if all(isinstance(key, str) for key in self.gatherer.keys) and self.gatherer.keys:
            by_text = [DeclaredClass(name, name, n) for n, name in sorted((names or {}).items())]
            return by_text or named_classes(self.gatherer.keys)
        if names is None:
            numbers = [key for key in self.gatherer.keys if isinstance(key, int)]
            return numbered_classes({n: self._texts.get(n) or str(n) for n in numbers})
        for number, text in self._texts.items():
            # A text such as /m/01g317 is the map's `name`, beside its `display_name`.
            if names.get(number, text).casefold() != text.casefold() and not text.startswith("/"):
                message = f"the records call it {text!r}; kept the label map's {names[number]!r}."
                self.gatherer.log.add("class_conflict", f"class {number}", message)
        return numbered_classes(names)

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
            if any(value != usual for value in example.numbers(f"object/{field}")):
                message = f"image/object/{field} is set; left that out."
                self.gatherer.note("unread_field", item, WHOLE_ITEM, message)
        pixels = math.prod(self.sizes[item]) if self.sizes[item][0] > 0 else math.nan
        for number, fields in enumerate(_objects_of(example)):
            box = [fields[side] for side in _SIDES]
            if min(box[2:]) >= PIXELS_FROM:
                raise DataError(
                    f"{example.name} has the box {box}, which seems to be in pixel units. "
                    "Write fractions: divide by the image's width and height."
                )
            text = fields.get("class/text", b"").decode(errors="replace")
            key = as_int64(fields["class/label"]) if "class/label" in fields else text
            if text:
                self._texts.setdefault(key, text)
            self.gatherer.add(
                item,
                number,
                key,
                box,
                mask=b"%d" % number if fields.get("mask") else b"",
                mask_kind=MaskKind.WITH_IMAGE,
                area=fields.get("area", math.nan) / pixels,
                is_crowd=bool(fields.get("is_crowd")),
                difficult=bool(fields.get("difficult")),
            )


def _objects_of(example: Example) -> list[dict[str, Any]]:
    """Each object's values by key. A record for classification has one over the whole image."""
    columns = {key: example.numbers(f"object/{key}") for key in (*_SIDES, *_NUMERIC_KEYS)}
    columns |= {key: example.strings(f"object/{key}") for key in ("class/text", "mask")}
    if not (columns["class/label"] or columns["class/text"]):
        labels, texts = example.numbers("class/label"), example.strings("class/text")
        if not any(columns.values()):
            count = len(labels or texts)
            columns = {key: [at] * count for key, at in zip(_SIDES, WHOLE_IMAGE, strict=True)}
        # ImageNet's records have one class for all of their boxes.
        repeats = len(columns["bbox/xmin"]) if len(labels or texts) == 1 else 1
        columns |= {"class/label": [*labels] * repeats, "class/text": [*texts] * repeats}
    count = len(columns["bbox/xmin"])
    needed = {*_SIDES, "class/text" if columns["class/text"] else "class/label"}
    columns = {key: values for key, values in columns.items() if values or key in needed}
    for key, values in columns.items():
        if len(values) != count:
            raise DataError(
                f"{example.name} has {len(values)} values for {key}, but {count} for bbox/xmin. "
                "Write one for each object."
            )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _id_of(example: Example) -> str:
    for key in "source_id", "filename":
        for value in example.values(key, "bytes_list", "int64_list")[:1]:
            if text := value.decode(errors="replace") if isinstance(value, bytes) else str(value):
                return text
    return ""
