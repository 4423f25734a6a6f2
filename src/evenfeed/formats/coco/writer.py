"""Writing a dataset as COCO JSON."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from evenfeed.core import storage
from evenfeed.core.errors import DataError, UnavailableError, warn
from evenfeed.core.files import staged, writing
from evenfeed.data.contents import Contents
from evenfeed.data.ids import plain_id
from evenfeed.data.source import Source
from evenfeed.images.decoding import depends_on_exif, encode_png, suffix_for


def save_coco(contents: Contents, target: Path, *, warns_of_shared_ids: bool = True) -> None:
    """The JSON appears last, so a save that fails leaves an earlier one whole."""
    ids = _distinct_ids(contents, warns_of_shared_ids)
    class_ids = [str(n) if contents.quoted_class_ids else n for n in contents.class_ids.tolist()]
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        for item, image_id in enumerate(ids):
            source = Source(contents, item)
            images.append({"id": image_id, "file_name": _file_for(source, target), **_size(source)})
            for label, fields in zip(source.labels.tolist(), _objects(source), strict=True):
                owners = {"image_id": image_id, "category_id": class_ids[label]}
                annotations.append({"id": len(annotations) + 1, **owners, **fields})
        categories = [
            {"id": n, "name": c} for n, c in zip(class_ids, contents.classes, strict=True)
        ]
        file = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        with staged(target) as draft:
            draft.write_bytes(_encoded(file))


def _encoded(file: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(file)
    except UnicodeError as error:
        message = f"JSON cannot hold the name {error.args[1]!r}, which is not Unicode. Rename it."
        raise DataError(message) from error


def _distinct_ids(contents: Contents, warns: bool) -> list[Any]:
    ids = contents.ids.tolist()
    if len(set(ids)) < len(ids):
        if warns:
            warn(
                "Some items share an id, which COCO does not allow. Saved them all as 0, 1, 2, ..."
            )
        return list(range(len(ids)))
    return list(map(str if contents.quoted_ids else plain_id, ids))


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
    images, item = source.contents.images, source.item
    path = images.path(item)
    content = source.stored().content if path is None or images.applies_exif(item) else None
    is_turned = (
        isinstance(content, bytes)
        and images.applies_exif(item)
        and depends_on_exif(content, source.name, source.size())
    )
    if path is not None and not is_turned:
        # A query may be a signature, which is a secret and expires.
        is_url = storage.is_url(path)
        return storage.split_query(path)[0] if is_url else _seen_from(target.parent, path)
    if is_turned or not isinstance(content, bytes):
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


def _objects(source: Source) -> Iterator[dict[str, Any]]:
    table, rows = source.table, source.rows
    columns = *table.in_pixels(rows, source.size), table.is_crowd[rows], table.difficult[rows]
    objects = zip(*(column.tolist() for column in columns), strict=True)
    own_name = source.name
    for number, ((x0, y0, x1, y1), area, is_crowd, is_difficult) in enumerate(objects):
        fields = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": area, "iscrowd": int(is_crowd)}
        name = f"Object {number} of {own_name}"
        if mask := table.masks.as_coco(rows.start + number, name, source.size, source.pngs):
            fields["segmentation"] = msgspec.Raw(mask)
        yield fields | {"difficult": 1} if is_difficult else fields
