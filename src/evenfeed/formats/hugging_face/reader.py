"""The reader of Hugging Face datasets whose rows have class labels, or `objects` with boxes."""

import itertools
import math
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.core.packed import offsets_from
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, id_array, plain_id
from evenfeed.data.problems import Place
from evenfeed.data.selection import take
from evenfeed.display import progress
from evenfeed.formats.conventions import (
    are_fractions,
    declare_classes,
    settle_box_format,
    to_xyxy,
)
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.roles import split_order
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

_UNREAD = re.compile(r"keypoints|scores?|confidences?|masks?")
_TURN = re.compile(r"angles?|rotations?")
_BOX_LIKE = re.compile(r"(b|bounding)?box.*|.*(bbox|boxes)|(xmin|x1|xcent(er|re)|polygon)s?")
_NO_BOX = (math.nan,) * 4
_MANY_OBJECTS = 200_000

_Others = Callable[[bool], Iterator[tuple[str, Rows]]]
"""Gives the dataset's other splits. Unless it is given True, only their features are needed."""


class _Objects(NamedTuple):
    """Item i has `counts[i]` objects. The other fields have an entry for each object."""

    counts: list[int]
    keys: list[str | int | None]
    boxes: NDArray[np.float64]


def read(request: Request) -> Contents:
    def others(with_values: bool) -> Iterator[tuple[str, Rows]]:
        for source in sibling_sources(request.listing, request.source, HUGGING_FACE):
            with suppress(DataError):  # It is refused when it is loaded itself.
                shards = source.shards if with_values else source.shards[:1]
                yield source.split, _rows_in(request, source._replace(shards=shards))

    return _contents(request, _rows_in(request, request.source), others)


def read_dataset(request: Request, dataset: Any, whole: Any) -> Contents:
    """From a `datasets.Dataset`, which may be a split of the `DatasetDict` that `whole` is then.

    Its format and its transform play no part.
    """

    def others(with_values: bool) -> Iterator[tuple[str, Rows]]:
        for split, other in whole.items() if isinstance(whole, Mapping) else ():
            with suppress(DataError):
                if other is not dataset:
                    yield str(split), dataset_rows(request, other)

    return _contents(request, dataset_rows(request, dataset), others)


def _rows_in(request: Request, source: Source) -> Rows:
    if storage.suffix_of(source.path) in TABLE_SUFFIXES:
        return file_rows(request, source.shards or (source.path,))
    return metadata_rows(source.path)


def _contents(request: Request, rows: Rows, others: _Others) -> Contents:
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
    wanted = ("area", "iscrowd|(is)?group(of)?", "ignore", "(is)?difficult", "segmentations?")
    more = [_by_object(rows, rows.find(n, within) if box_path else None, counts) for n in wanted]
    numbers = itertools.chain.from_iterable(map(range, counts))
    objects: Iterator[Any] = zip(items.tolist(), numbers, keys, boxes, *more, strict=True)
    if len(keys) > _MANY_OBJECTS:
        objects = progress.track(objects, len(keys), "Reading")
    for item, number, key, box, area, is_crowd, ignore, difficult, outline in objects:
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
                is_crowd=is_crowd == 1 or (request.ignore_as_crowd and ignore == 1),
                difficult=difficult == 1,
            )
    _report(request, rows, gatherer, counts, box_path)
    declared = _classes(request, rows, label_path, gatherer, others)
    ids = _ids(rows, names, len(counts))
    contents = gatherer.finish(ids, images, declared, request.classes, sizes=sizes)
    contents = _joined_by_image(contents, names)
    if splits := rows.find("split|subset|set|dataset|partition"):
        marks = dict(zip(names or range(len(counts)), map(str, rows.values(splits)), strict=True))
        contents = replace(contents, splits=tuple(marks.values()))
    return contents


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


def _classes(
    request: Request, rows: Rows, path: Path, gatherer: Gatherer, others: _Others
) -> list[DeclaredClass]:
    """A class has one number in all splits. Where their `ClassLabel`s differ, train's leads."""
    is_named = path in rows.class_names
    parts = [] if request.classes else list(others(not is_named))
    if is_named:
        parts = sorted([(request.source.split, rows), *parts], key=lambda p: split_order(p[0]))
        lists = [part.class_names.get(path, []) for _, part in parts]
        own = rows.class_names[path]
        if all(names in ([], own) for names in lists):
            return numbered_classes(dict(enumerate(own)))
        key_of = {name: number for number, name in enumerate(own)}
        joined = dict.fromkeys(itertools.chain(*lists))
        return [DeclaredClass(key_of.get(name, name), name, n) for n, name in enumerate(joined)]
    keys = set(gatherer.keys)
    for _, other in parts:
        with suppress(DataError):
            values = other.values(path) if path in other.paths else ()
            keys |= {_key(value) for each in values for value in _listed(each)} - {None, -1}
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
    for path in beside:
        name = plain(path[-1])
        is_doubtful = _UNREAD.fullmatch(name) or _TURN.fullmatch(name)
        if is_doubtful and any(any(_listed(values)) for values in rows.values(path)):
            if _TURN.fullmatch(name):
                raise DataError(
                    f"{rows.origin} turns its boxes by {'.'.join(path)!r}, and does not say in "
                    "which unit or direction. Give each its corners as a `segmentation` instead, "
                    "or remove that field if the boxes are upright."
                )
            log.add("unread_field", f"column {'.'.join(path)!r}", "it is set; left that out.")


def _joined_by_image(contents: Contents, names: list[str]) -> Contents:
    """With a row for each box or class, every copy of an image would lack its other objects."""
    item_of: dict[str, int] = {}
    items = np.array([item_of.setdefault(name, len(item_of)) for name in names], np.int64)
    if len(item_of) == len(names):
        return contents
    table = contents.objects
    owners = items[table.groups()]
    # A row that is there twice adds nothing.
    rows = np.unique(
        np.column_stack([owners, table.labels, table.boxes]), axis=0, return_index=True
    )[1]
    rows = rows[np.lexsort((rows, owners[rows]))]
    offsets = offsets_from(np.bincount(owners[rows], minlength=len(item_of)))
    firsts = take(contents, np.unique(items, return_index=True)[1])
    return replace(firsts, objects=table.take(rows, offsets))
