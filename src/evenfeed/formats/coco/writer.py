"""Writing a dataset as COCO JSON."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError, UnavailableError, warn
from evenfeed.core.files import staged, writing
from evenfeed.data.contents import Contents
from evenfeed.data.ids import plain_id
from evenfeed.data.masks.coco import box_around, encode_mask
from evenfeed.data.source import Source
from evenfeed.images.decoding import depends_on_exif, encode_png, suffix_for


def save_coco(contents: Contents, target: Path) -> None:
    """The JSON appears last, so a save that fails leaves an earlier one whole."""
    with writing(target):
        text = encode_coco(contents, target)
        with staged(target) as draft:
            draft.write_bytes(text)


def encode_coco(contents: Contents, target: Path, *, warns_of_ids: bool = True) -> bytes:
    """The JSON for a file at `target`. Images that no file has as they are used are written now."""
    class_ids = [str(n) if contents.quoted_class_ids else n for n in contents.class_ids.tolist()]
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    target.parent.mkdir(parents=True, exist_ok=True)
    for item, ids in enumerate(_image_ids(contents, warns_of_ids)):
        source, absent = Source(contents, item), contents.checked_absent
        images.append({**ids, "file_name": _file_for(source, target), **_size(source)})
        if absent is not None:
            labels = absent.indices[absent.indptr[item] : absent.indptr[item + 1]].tolist()
            images[-1]["neg_category_ids"] = [class_ids[label] for label in sorted(labels)]
        for label, fields in _regions(source) if contents.label_maps else _objects(source):
            owners = {"image_id": ids["id"], "category_id": class_ids[label]}
            annotations.append({"id": len(annotations) + 1, **owners, **fields})
    categories = [
        {"id": number, "name": name, **_class_fields(contents, name)}
        for number, name in zip(class_ids, contents.classes, strict=True)
    ]
    file = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    return _encoded(file)


def _encoded(file: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(file)
    except UnicodeError as error:
        message = f"JSON cannot hold the name {error.args[1]!r}, which is not Unicode. Rename it."
        raise DataError(message) from error


def _image_ids(contents: Contents, warns: bool) -> list[dict[str, Any]]:
    """Distinct ids of one type, since COCO's tools sort them."""
    own = list(map(str if contents.quoted_ids else plain_id, contents.ids.tolist()))
    numbers, change = own, ""
    if len(set(own)) < len(own):
        numbers, change = list(range(len(own))), "share an id. Saved them all as 0, 1, 2, ..."
        own = numbers
    elif contents.file_ids is not None:
        numbers = contents.file_ids.tolist()
    elif len(set(map(type, own))) > 1:
        taken = {each for each in own if isinstance(each, int)}
        spares = (number for number in itertools.count() if number not in taken)
        numbers = [each if each in taken else next(spares) for each in own]
        change = "have text as ids, and others numbers. Saved a number beside each text."
    if change and warns:
        warn(
            f"Some items {change} The results of to_coco for this dataset will not match the "
            "file: load the file, and give that to the Loader."
        )
    pairs = zip(numbers, own, strict=True)
    return [{"id": n} if n == text else {"id": n, "text_id": text} for n, text in pairs]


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


def _file_for(source: Source, target: Path) -> str:
    """The image's path, relative to `target`. It is written out if no file has it as it is used."""
    path, rule = (
        source.contents.images.path(source.item),
        source.contents.images.rule_of(source.item),
    )
    content = source.stored().content if path is None or rule.applies_exif else None
    is_changed = rule.conversion is not None or (
        isinstance(content, bytes)
        and rule.applies_exif
        and depends_on_exif(content, source.name, source.size())
    )
    if path is not None and not is_changed:
        # A query may be a signature, which is a secret and expires.
        is_url = storage.is_url(path)
        return storage.split_query(path)[0] if is_url else _seen_from(target.parent, path)
    if is_changed or not isinstance(content, bytes):
        content = encode_png(source.image())
    # The name is a hash, so that saving again never changes an image that an earlier file names.
    name = f"{target.stem}_images/{hashlib.sha256(content).hexdigest()[:32]}{suffix_for(content)}"
    (target.parent / name).parent.mkdir(exist_ok=True)
    with staged(target.parent / name) as draft:
        draft.write_bytes(content)
    return name


def _seen_from(folder: Path, path: str) -> str:
    """Relative, unless `..` would leave a linked folder for another place."""
    if os.path.splitdrive(path)[0].lower() != os.path.splitdrive(folder.as_posix())[0].lower():
        return path
    relative = os.path.relpath(path, folder)
    holder = os.path.dirname(relative)
    is_true = os.path.realpath(folder / holder) == os.path.realpath(os.path.dirname(path))
    return Path(relative).as_posix() if is_true else path


def _objects(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    table, rows = source.table, source.rows
    columns = *table.in_pixels(rows, source.size), table.is_crowd[rows], table.difficult[rows]
    objects = zip(*(column.tolist() for column in columns), strict=True)
    own_name, labels, keypoints = source.name, source.labels.tolist(), source.keypoints()
    for number, ((x0, y0, x1, y1), area, is_crowd, is_difficult) in enumerate(objects):
        fields = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": area, "iscrowd": int(is_crowd)}
        name = f"Object {number} of {own_name}"
        if mask := table.masks.as_coco(rows.start + number, name, source.size, source.pngs):
            fields["segmentation"] = msgspec.Raw(mask)
        if keypoints is not None:
            points = [[x, y, int(v) if v % 1 == 0 else v] for x, y, v in keypoints[number].tolist()]
            fields["keypoints"] = [value for point in points for value in point]
            fields["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
        yield labels[number], fields | {"difficult": 1} if is_difficult else fields


def _regions(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each class of a label map as one mask, as COCO-Stuff has them."""
    classes = source.label_map()
    for label in np.flatnonzero(np.bincount(classes.ravel() + 1)[1:]).tolist():
        mask = classes == label
        fields = {"bbox": box_around(mask), "area": int(mask.sum()), "iscrowd": 0}
        yield label, fields | {"segmentation": msgspec.Raw(encode_mask(mask))}
