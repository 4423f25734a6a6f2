"""Writing a dataset as COCO JSON, record by record, so that its size does not matter."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError, UnavailableError, warn
from evenfeed.core.staging import Staging
from evenfeed.data.contents import Contents
from evenfeed.data.ids import plain_id
from evenfeed.data.masks.coco import box_around, encode_mask
from evenfeed.data.source import Source
from evenfeed.display import progress
from evenfeed.formats.coco.image_files import ImageFiles

_OBJECTS_AT_ONCE = 1024


def write_coco(
    contents: Contents,
    drafts: Staging,
    name: str,
    *,
    copy_images: bool = False,
    warns_of_ids: bool = True,
) -> int:
    """Draft the file `name`. Gives the number of images that are written beside it."""
    class_ids = [str(n) if contents.quoted_class_ids else n for n in contents.class_ids.tolist()]
    files, count = ImageFiles(contents, drafts, name, copy_images), 0
    items = enumerate(_image_ids(contents, warns_of_ids))
    draft, absent = drafts.replace(name), contents.checked_absent
    # The annotations wait in a file of their own, so that no image is read twice.
    with draft.open("wb") as file, tempfile.TemporaryFile(dir=draft.parent) as annotations:
        file.write(b'{"info":{},"images":[')
        for item, ids in progress.track(items, len(contents.ids), "Writing"):
            source = Source(contents, item)
            image = {**ids, "file_name": files.name_for(source), **_size(source)}
            if absent is not None:
                labels = absent.indices[absent.indptr[item] : absent.indptr[item + 1]].tolist()
                image["neg_category_ids"] = [class_ids[label] for label in sorted(labels)]
            _append(file, item, image)
            for label, fields in _regions(source) if contents.label_maps else _objects(source):
                owners = {"id": count + 1, "image_id": ids["id"], "category_id": class_ids[label]}
                _append(annotations, count, owners | fields)
                count += 1
        file.write(b'],"annotations":[')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        file.write(b'],"categories":[')
        for label, (number, own) in enumerate(zip(class_ids, contents.classes, strict=True)):
            _append(file, label, {"id": number, "name": own, **_class_fields(contents, own)})
        are_maps = contents.label_maps or contents.masks_are_label_maps
        file.write(b'],"masks_are_label_maps":true}' if are_maps else b"]}")
    return files.written


def _append(file: BinaryIO, position: int, record: dict[str, Any]) -> None:
    try:
        file.write(b"," * (position > 0) + msgspec.json.encode(record))
    except UnicodeError as error:
        message = f"JSON cannot hold the name {error.args[1]!r}, which is not Unicode. Rename it."
        raise DataError(message) from error


def _image_ids(contents: Contents, warns: bool) -> Iterator[dict[str, Any]]:
    """Distinct ids of one type, since COCO's tools sort them."""
    count, spell = len(contents.ids), str if contents.quoted_ids else plain_id

    def own() -> Iterator[Any]:
        return map(spell, map(contents.ids.item, range(count)))

    numbers, texts, change = own(), own(), ""
    if _has_repeats(contents.ids):
        numbers, texts = iter(range(count)), iter(range(count))
        change = "share an id. Saved them all as 0, 1, 2, ..."
    elif contents.file_ids is not None:
        numbers = map(contents.file_ids.item, range(count))
    elif len(set(map(type, own()))) > 1:
        taken = np.fromiter((each for each in own() if isinstance(each, int)), np.int64)
        spares = iter(np.setdiff1d(np.arange(count), taken).data)
        numbers = (each if isinstance(each, int) else next(spares) for each in own())
        change = "have text as ids, and others numbers. Saved a number beside each text."
    if change and warns:
        warn(
            f"Some items {change} The results of to_coco for this dataset will not match the "
            "file: load the file, and give that to the Loader."
        )
    pairs = zip(numbers, texts, strict=True)
    return ({"id": n} if n == text else {"id": n, "text_id": text} for n, text in pairs)


def _has_repeats(ids: NDArray[Any]) -> bool:
    order = ids.argsort()
    runs = (ids[order[start : start + 2**16 + 1]] for start in range(0, len(ids), 2**16))
    return any((run[1:] == run[:-1]).any() for run in runs)


def _class_fields(contents: Contents, name: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if contents.supercategories:  # pycocotools needs it for every class, if it is asked for any.
        fields["supercategory"] = contents.supercategories.get(name, name)
    if (skeleton := contents.skeleton) and skeleton.names:
        fields |= {"keypoints": skeleton.names, "skeleton": []}
        fields |= {"flip_idx": skeleton.flip_order} if skeleton.flip_order else {}
    return fields


def _size(source: Source) -> dict[str, int]:
    try:
        height, width = source.size()
    except UnavailableError:
        raise
    except DataError:  # Annotations in pixels can be saved even if their image is missing.
        return {}
    return {"height": height, "width": width}


def _objects(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    rows = source.rows
    for start in range(rows.start, rows.stop, _OBJECTS_AT_ONCE):
        yield from _objects_in(source, slice(start, min(start + _OBJECTS_AT_ONCE, rows.stop)))


def _objects_in(source: Source, rows: slice) -> Iterator[tuple[int, dict[str, Any]]]:
    table, own_name, first = source.table, source.name, source.rows.start
    columns = *table.in_pixels(rows, source.size), table.is_crowd[rows], table.difficult[rows]
    objects = zip(*(column.tolist() for column in columns), strict=True)
    labels, has_mask = table.labels[rows].tolist(), table.masks[rows].is_present.tolist()
    keypoints = table.keypoints_in_pixels(rows, source.size) if table.keypoints.shape[1] else None
    for n, ((x0, y0, x1, y1), area, is_crowd, is_difficult) in enumerate(objects):
        fields = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": area, "iscrowd": int(is_crowd)}
        if has_mask[n]:
            name = f"Object {rows.start + n - first} of {own_name}"
            if mask := table.masks.as_coco(rows.start + n, name, source.size, source.pngs):
                fields["segmentation"] = msgspec.Raw(mask)
        if keypoints is not None:
            points = [[x, y, int(v) if v % 1 == 0 else v] for x, y, v in keypoints[n].tolist()]
            fields["keypoints"] = [value for point in points for value in point]
            fields["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
        yield labels[n], fields | {"difficult": 1} if is_difficult else fields


def _regions(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each class of a label map as one mask, as COCO-Stuff has them."""
    classes = source.label_map()
    for label in np.flatnonzero(np.bincount(classes.ravel() + 1)[1:]).tolist():
        mask = classes == label
        fields = {"bbox": box_around(mask), "area": int(mask.sum()), "iscrowd": 0}
        yield label, fields | {"segmentation": msgspec.Raw(encode_mask(mask))}
