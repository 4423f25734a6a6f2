"""The reader of TFRecords with the keys of the Model Garden and the Object Detection API."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import id_array, plain_id
from evenfeed.data.masks.store import MaskKind
from evenfeed.data.problems import Place
from evenfeed.formats.discovery.siblings import check_series
from evenfeed.formats.gathering import (
    PIXELS_FROM,
    UNKNOWN_SIZE,
    WHOLE_ITEM,
    Gatherer,
    written_size,
)
from evenfeed.formats.request import Request
from evenfeed.formats.tfrecord.classes import ClassKeys, declared_classes, keys_of
from evenfeed.formats.tfrecord.examples import SIDES, Example, RecordImages, objects_of
from evenfeed.formats.tfrecord.shards import scan
from evenfeed.images.decoding import Size, measure_image

_UNREAD = {"weight": (0, 1), "keypoint/x": (0,)}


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
            self.gatherer.add(
                item,
                number,
                key,
                box,
                mask=b"%d" % number if fields.get("mask") else b"",
                mask_kind=MaskKind.WITH_IMAGE,
                area=fields.get("area", math.nan) / pixels,
                is_crowd=bool(fields.get("is_crowd") or fields.get("group_of") or is_ignored),
                difficult=bool(fields.get("difficult")),
            )


def _id_of(example: Example) -> str:
    for key in "source_id", "filename":
        for value in example.values(key, "bytes_list", "int64_list")[:1]:
            if text := value.decode(errors="replace") if isinstance(value, bytes) else str(value):
                return text
    return ""
