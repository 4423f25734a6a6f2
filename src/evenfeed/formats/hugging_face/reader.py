"""The reader of Hugging Face datasets whose rows have class labels, or `objects` with boxes."""

import itertools
import math
import re
import unicodedata
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, id_array, plain_id
from evenfeed.data.problems import Place
from evenfeed.display import progress
from evenfeed.formats.conventions import (
    are_fractions,
    declare_classes,
    settle_box_format,
    to_xyxy,
)
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.siblings import sibling_sources
from evenfeed.formats.gathering import (
    UNKNOWN_SIZE,
    WHOLE_IMAGE,
    DeclaredClass,
    Gatherer,
    ids_of_files,
    numbered_classes,
    written_size,
)
from evenfeed.formats.hugging_face.evidence import HUGGING_FACE, NUMBERING, TABLE_SUFFIXES
from evenfeed.formats.hugging_face.rows import Path, Rows, metadata_rows
from evenfeed.formats.hugging_face.tables import dataset_rows, file_rows
from evenfeed.formats.request import Request
from evenfeed.images.decoding import Size
from evenfeed.images.stores import ImageFiles, ImageStore
from evenfeed.labels.columns import plain

_UNREAD = re.compile(r"keypoints|scores?|confidences?|angles?|rotations?|ignore|masks?|isgroupof")
_BOX_LIKE = re.compile(r"(b|bounding)?box.*|.*(bbox|boxes)|(xmin|x1|xcent(er|re)|polygon)s?")
_NO_BOX = (math.nan,) * 4
_MANY_OBJECTS = 200_000


class _Objects(NamedTuple):
    """Item i has `counts[i]` objects. The other fields have an entry for each object."""

    counts: list[int]
    keys: list[str | int | None]
    boxes: NDArray[np.float64]


def read(request: Request) -> Contents:
    return _contents(request, _rows_in(request, request.source))


def read_dataset(request: Request, dataset: Any) -> Contents:
    """From a `datasets.Dataset`. Its format and its transform play no part."""
    return _contents(request, dataset_rows(request, dataset))


def _rows_in(request: Request, source: Source) -> Rows:
    if storage.suffix_of(source.path) in TABLE_SUFFIXES:
        return file_rows(request, source.shards or (source.path,))
    return metadata_rows(source.path)


def _contents(request: Request, rows: Rows) -> Contents:
    images, names = _images(request, rows)
    box_path, label_path = rows.box_and_label(request.column)
    counts, keys, boxes = _objects(rows, box_path, label_path)
    items = np.repeat(np.arange(len(counts)), counts)
    sizes = _sizes(rows, len(counts))

    def place(item: int, number: int) -> Place:
        file, row = rows.place(item)
        return Place(file, f"{row}, object {number + 1}" if box_path else row)

    in_pixels = box_path is not None and not are_fractions(boxes)
    gatherer = Gatherer(rows.origin, place, in_pixels=in_pixels)
    if box_path:
        box_format = request.box_format or settle_box_format(
            rows.origin, boxes, items, sizes, images
        )
        boxes = to_xyxy(boxes, box_format)
    within = label_path[:-1]
    wanted = ("area", "iscrowd", "(is)?difficult", "segmentations?")
    more = [_by_object(rows, rows.find(n, within) if box_path else None, counts) for n in wanted]
    numbers = itertools.chain.from_iterable(map(range, counts))
    objects: Iterator[Any] = zip(items.tolist(), numbers, keys, boxes, *more, strict=True)
    if len(keys) > _MANY_OBJECTS:
        objects = progress.track(objects, len(keys), "Reading")
    for item, number, key, box, area, is_crowd, difficult, outline in objects:
        if key is None:
            gatherer.drop("unknown_class", item, number, "no class")
        elif any(map(math.isnan, box := box.tolist())):
            gatherer.drop("missing_box", item, number, "no box of four numbers", key)
        else:
            if outline and not in_pixels:
                message = "a segmentation beside a box in fractions; left it out."
                gatherer.note("unread_field", item, number, message)
            gatherer.add(
                item,
                number,
                key,
                box,
                mask=_segmentation(outline) if in_pixels else b"",
                area=_number(area) if in_pixels else math.nan,
                is_crowd=is_crowd == 1,
                difficult=difficult == 1,
            )
    _report(request, rows, gatherer, counts, box_path)
    _report_repeats(rows, names, gatherer)
    declared = _classes(request, rows, label_path, gatherer)
    ids = _ids(rows, names, len(counts))
    contents = gatherer.finish(ids, images, declared, request.classes, sizes=sizes)
    splits = rows.find("split|subset|set|dataset|partition")
    return replace(contents, splits=tuple(map(str, rows.values(splits)))) if splits else contents


def _images(request: Request, rows: Rows) -> tuple[ImageStore, list[str]]:
    """The store, and the files' names if the rows give those."""
    if rows.images is not None:
        return rows.images, []
    column = rows.file_column()
    written = list(rows.values(column))
    for row, name in enumerate(written):
        if not (name and isinstance(name, str)):
            where = ": ".join(rows.place(row))
            raise DataError(f"{where} has no {column[0]}. Name its image, or remove the row.")
    top, names = request.locate_own_images(storage.parent(request.source.path), written)
    return ImageFiles.of(top, names, request.decode_rule("apply")), written


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _key(value: Any) -> str | int | None:
    if isinstance(value, str):
        return plain_id(unicodedata.normalize("NFC", value).strip()) if value.strip() else None
    return int(value) if isinstance(value, bool) else as_int64(value)


def _objects(rows: Rows, box_path: Path | None, label_path: Path) -> _Objects:
    counts: list[int] = []
    keys: list[str | int | None] = []
    numbers = array("d")
    all_boxes = rows.values(box_path) if box_path else itertools.repeat(None)
    for row, (labels, boxes) in enumerate(zip(rows.values(label_path), all_boxes, strict=False)):
        labels, boxes = _listed(labels), _listed(boxes)
        if box_path is None:  # Hugging Face writes -1 for the labels that a test split withholds.
            labels = [label for label in labels if label not in (None, "", -1)]
            boxes = [[*WHOLE_IMAGE]] * len(labels)
        elif boxes and isinstance(boxes[0], int | float):
            boxes = [boxes]
        if box_path and not boxes and labels in ([""], [-1]):
            labels = []
        if len(labels) != len(boxes):
            raise DataError(
                f"{': '.join(rows.place(row))} has {len(boxes)} box(es) and {len(labels)} "
                f"class(es) in {'.'.join(label_path)!r}. Give each box one class."
            )
        own = list(map(_key, labels))
        if box_path is None and None in own:
            raise DataError(
                f"{': '.join(rows.place(row))}: {checks.show(labels[own.index(None)])} is not a "
                "class. Write a name or a whole number, or choose another column with column=."
            )
        counts.append(len(own))
        keys += own
        for box in boxes:
            numbers.extend(
                map(_number, box) if isinstance(box, list) and len(box) == 4 else _NO_BOX
            )
    if box_path is None:
        _refuse_multi_hot(rows, label_path, counts, keys)
    if len({type(key) for key in keys if key is not None}) > 1:
        keys = [None if key is None else str(key) for key in keys]
    return _Objects(counts, keys, np.array(numbers).reshape(-1, 4))


def _refuse_multi_hot(rows: Rows, path: Path, counts: list[int], keys: list[Any]) -> None:
    """Read as lists of classes, such rows would become the classes 0 and 1, over and over."""
    if len(set(counts)) == 1 and counts[0] > 2 and set(keys) <= {0, 1}:
        raise DataError(
            f"{rows.origin} has equally long rows of 0 and 1 in {'.'.join(path)!r}, which look "
            "multi-hot. List the names or the numbers of each image's classes instead."
        )


def _by_object(rows: Rows, path: Path | None, counts: list[int]) -> Iterator[Any]:
    """An optional field's value for each object."""
    if path is None:
        yield from itertools.repeat(None, sum(counts))
        return
    for row, (values, count) in enumerate(zip(rows.values(path), counts, strict=True)):
        if len(values := _listed(values)) not in (0, count):
            raise DataError(
                f"{': '.join(rows.place(row))} has {count} box(es), and {len(values)} value(s) in "
                f"{'.'.join(path)!r}. Give each box one."
            )
        yield from values or itertools.repeat(None, count)


def _segmentation(value: Any) -> bytes:
    """COCO's polygons or runs, which are checked when the mask is read."""
    is_blank = not isinstance(value, list | dict) or not any(value)
    return b"" if is_blank else msgspec.json.encode(value)


def _sizes(rows: Rows, count: int) -> list[Size]:
    paths = [rows.find(f"(image|img)?{side}") for side in ("height", "width")]
    if None in paths:
        return [UNKNOWN_SIZE] * count
    sides = zip(*(map(_number, rows.values(path)) for path in paths if path), strict=True)
    return list(itertools.starmap(written_size, sides))


def _ids(rows: Rows, names: list[str], count: int) -> NDArray[Any]:
    """`image_id` or `id` if it tells the rows apart, else their files' names or their numbers."""
    for path in filter(None, map(rows.find, ("(image|img)id", "id"))):
        ids = [plain_id(value) for value in rows.values(path) if type(value) in (int, str)]
        if len(set(map(str, ids))) == count:
            return id_array(ids)
    return ids_of_files(names) if names else np.arange(count)


def _classes(request: Request, rows: Rows, path: Path, gatherer: Gatherer) -> list[DeclaredClass]:
    if path in rows.class_names:
        return numbered_classes(dict(enumerate(rows.class_names[path])))
    keys = set(gatherer.keys)
    if request.classes is None and storage.is_file(request.source.path):
        for source in sibling_sources(request.listing, request.source, HUGGING_FACE):
            with suppress(DataError):  # It is refused when it is loaded itself.
                other = _rows_in(request, source)
                values = other.values(path) if path in other.paths else ()
                found = {_key(value) for each in values for value in _listed(each)}
                keys |= found - {None, -1}
    if request.classes is None and keys and all(isinstance(key, int) for key in keys):
        message = "the classes have no names; named each by its number. Pass classes= to name them."
        gatherer.log.add("missing_categories", f"column {'.'.join(path)!r}", message)
    return declare_classes(keys, request.classes)


def _report(
    request: Request, rows: Rows, gatherer: Gatherer, counts: list[int], box_path: Path | None
) -> None:
    source, log = request.source, gatherer.log
    numbering = NUMBERING.search(storage.stem_of(source.path)) if source.is_series else None
    if numbering and numbering[1] and len(source.shards) < int(numbering[1]):
        message = f"only {len(source.shards)} of {int(numbering[1])} are there; read those."
        log.add("missing_shard", "the shards", message)
    if numbering and numbering[1] and len(source.shards) > int(numbering[1]):
        raise DataError(
            f"{source.path} is one of {int(numbering[1])} shards, but {len(source.shards)} are "
            "there. Remove those of the earlier version, or choose the shards with a glob."
        )
    if box_path is None and 0 in counts:
        first, message = rows.place(counts.index(0)), "the image has no class; kept it without."
        log.add_first("missing_class", first, counts.count(0), message)
    for path in rows.paths if box_path is None else ():
        if any(_BOX_LIKE.fullmatch(plain(part)) for part in path):
            message = (
                "it seems to hold boxes; left it out, and read each class as the whole image's. "
                "Boxes must be lists of four numbers in `bbox`, beside their classes."
            )
            log.add("unread_field", f"column {'.'.join(path)!r}", message)
            break
    beside = [path for path in rows.paths if box_path and path[:-1] == box_path[:-1]]
    for path in (each for each in beside if _UNREAD.fullmatch(plain(each[-1]))):
        if any(any(_listed(values)) for values in rows.values(path)):
            log.add("unread_field", f"column {'.'.join(path)!r}", "it is set; left that out.")


def _report_repeats(rows: Rows, names: list[str], gatherer: Gatherer) -> None:
    """With a row for each box, every copy of an image would lack its other objects."""
    first: dict[str, int] = {}
    if repeats := [row for row, name in enumerate(names) if first.setdefault(name, row) != row]:
        message = "an earlier row has its image; kept both. Put an image's objects in one row."
        gatherer.log.add_first("duplicate_id", rows.place(repeats[0]), len(repeats), message)
