"""Writing a dataset as COCO JSON, record by record, so that its size does not matter."""

import functools
import hashlib
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sized
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError, redacted, warn
from evenfeed.core.staging import Staging
from evenfeed.core.storage import readable
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, plain_id
from evenfeed.data.keypoints import Skeleton
from evenfeed.data.masks.coco import box_around, encode_mask
from evenfeed.data.source import Source
from evenfeed.display import progress
from evenfeed.formats.coco.other_fields import Fields, OtherFields
from evenfeed.formats.image_names import distinct_stems
from evenfeed.images.decoding import UPRIGHT, suffix_for
from evenfeed.images.encoding import encode_image
from evenfeed.images.stores import DecodeRule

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
    files, count = _SavedImages(contents, drafts, name, copy_images), 0
    items, others = enumerate(_image_ids(contents, warns_of_ids)), OtherFields(contents, class_ids)
    draft = drafts.replace(name)
    # The annotations wait in a file of their own, so that no image is read twice.
    with draft.open("wb") as file, tempfile.TemporaryFile(dir=draft.parent) as annotations:
        file.write(b'{"images":[')
        for item, ids in progress.track(items, len(contents.ids), "Writing"):
            source = Source(contents, item)
            image = {**ids, "file_name": files.name_for(source), **_size(source)}
            image |= _checked_classes(contents, item, class_ids)
            _append(file, item, image | others.of_image(item, ids["id"]) | image)
            for row, label, fields in _regions(source) if contents.label_maps else _objects(source):
                owners = {"image_id": ids["id"], "category_id": class_ids[label]}
                _append(annotations, count, others.of_annotation(item, row, owners | fields))
                count += 1
        file.write(b'],"annotations":[')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        file.write(b'],"categories":[')
        for label, fields in enumerate(others.of_categories()):
            own = {"id": class_ids[label], "name": contents.classes[label]}
            _append(file, label, own | _with_skeleton(fields, contents.skeleton) | own)
        top_level = others.of_top_level()
        if contents.label_maps or contents.masks_are_label_maps:
            top_level["masks_are_label_maps"] = True
        file.write(b"]," + _encode(top_level).removeprefix(b"{"))
    return files.written


def _append(file: BinaryIO, position: int, record: Fields) -> None:
    file.write(b"," * (position > 0) + _encode(record))


def _encode(record: Fields) -> bytes:
    try:
        text = msgspec.json.encode(record)
    except UnicodeError as error:
        message = f"JSON cannot hold the name {error.args[1]!r}, which is not Unicode. Rename it."
        raise DataError(message) from error
    return redacted(text.decode(errors="replace"), usable=True).encode() if b"://" in text else text


def _image_ids(contents: Contents, warns: bool) -> Iterator[Fields]:
    """Distinct ids of one type, since COCO's tools sort them.

    No item had any of the new numbers, so a result with an old id never names another image.
    """
    count, spell = len(contents.ids), str if contents.quoted_ids else plain_id

    def own() -> Iterator[Any]:
        return map(spell, map(contents.ids.item, range(count)))

    counts = Counter(own()) if _has_repeats(contents.ids) else Counter()
    if not counts and (contents.file_ids is not None or len(set(map(type, own()))) < 2):
        numbers = own() if contents.file_ids is None else map(contents.file_ids.item, range(count))
    else:
        taken = np.fromiter((n for n in map(as_int64, own()) if n is not None), np.int64)
        spares = iter(np.setdiff1d(np.arange(2 * count), taken).data)
        numbers = (
            number if type(number := plain_id(id)) is int and counts[id] < 2 else next(spares)
            for id in own()
        )
        numbers = map(spell, numbers)
        if warns:
            cause = "share an id" if counts else "have text as ids, and others numbers"
            warn(f"Some items {cause}, which COCO's tools do not allow. Gave those new numbers.")
    for number, id in zip(numbers, own(), strict=True):
        yield {"id": number} if number == id or counts[id] > 1 else {"id": number, "text_id": id}


def _has_repeats(ids: NDArray[Any]) -> bool:
    order = ids.argsort(kind="stable")  # NumPy's default sort crashes on some orders of text.
    runs = (ids[order[start : start + 2**16 + 1]] for start in range(0, len(ids), 2**16))
    return any((run[1:] == run[:-1]).any() for run in runs)


def _checked_classes(contents: Contents, item: int, class_ids: list[Any]) -> Fields:
    """LVIS's two lists."""
    tables = {
        "neg_category_ids": contents.checked_absent,
        "not_exhaustive_category_ids": contents.not_exhaustive,
    }
    return {
        key: [class_ids[n] for n in sorted(each.indices[each.indptr[item] : each.indptr[item + 1]])]
        for key, each in tables.items()
        if each is not None
    }


def _with_skeleton(category: Fields, skeleton: Skeleton | None) -> Fields:
    """A category keeps the names and links that it has, but the user may have set the mirror."""
    if skeleton and skeleton.names:
        category = {"skeleton": []} | category
        names = category["keypoints"] = category.get("keypoints") or skeleton.names
        if skeleton.flip_order and isinstance(names, Sized) and len(names) == len(skeleton.names):
            category["flip_idx"] = skeleton.flip_order
    return category


def _size(source: Source) -> dict[str, int]:
    """Annotations in pixels can be saved even if their image is missing."""
    size = source.contents.annotated_size(source.item) or next(readable(Source.size, [source]), ())
    return dict(zip(("height", "width"), size, strict=False))


def _objects(source: Source) -> Iterator[tuple[int, int, Fields]]:
    """The row, label and fields of each."""
    table, first, end = source.table, source.rows.start, source.rows.stop
    for start in range(first, end, _OBJECTS_AT_ONCE):
        rows = slice(start, min(start + _OBJECTS_AT_ONCE, end))
        columns = *table.in_pixels(rows, source.size), table.is_crowd[rows], table.difficult[rows]
        objects = zip(*(column.tolist() for column in columns), strict=True)
        labels, has_mask = table.labels[rows].tolist(), table.masks[rows].is_present.tolist()
        own_name = source.name if any(has_mask) else ""
        keypoints = table.keypoints_in_pixels(rows, source.size)
        for n, ((x0, y0, x1, y1), area, is_crowd, is_difficult) in enumerate(objects):
            fields = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": area, "iscrowd": int(is_crowd)}
            if has_mask[n]:
                name = f"Object {start + n - first} of {own_name}"
                if mask := table.masks.as_coco(start + n, name, source.size, source.pngs):
                    fields["segmentation"] = msgspec.Raw(mask)
            if keypoints.size:
                points = [[x, y, int(v) if v % 1 == 0 else v] for x, y, v in keypoints[n].tolist()]
                fields["keypoints"] = [value for point in points for value in point]
                fields["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
            yield start + n, labels[n], fields | {"difficult": 1} if is_difficult else fields


def _regions(source: Source) -> Iterator[tuple[None, int, Fields]]:
    """Each class of a label map as one mask, as COCO-Stuff has them."""
    classes = source.label_map()
    for label in np.flatnonzero(np.bincount(classes.ravel() + 1)[1:]).tolist():
        mask = classes == label
        fields = {"bbox": box_around(mask), "area": int(mask.sum()), "iscrowd": 0}
        yield None, label, fields | {"segmentation": msgspec.Raw(encode_mask(mask))}


class _SavedImages:
    """The images of one JSON file. Those that are written go into the folder `<name>_images`."""

    def __init__(self, contents: Contents, drafts: Staging, name: str, copies: bool) -> None:
        self.written = 0
        self._drafts, self._folder = drafts, f"{Path(name).stem}_images"
        self._stems = distinct_stems(contents) if copies or contents.tiling else None
        # Resolving a folder takes longer than writing all of an image's records.
        self._way_to = functools.lru_cache(2**10)(functools.partial(_seen_from, drafts.folder))

    def name_for(self, source: Source) -> str:
        """The next item's path from the JSON. It is written out if no file has it as it is used."""
        images = source.contents.images
        path, rule = images.path(source.item), images.rule_of(source.item)
        is_changed = rule.conversion or source.contents.tiling or _is_turned(source, path, rule)
        if path is not None and not is_changed and not self._stems:
            if storage.is_url(path):  # A query may be a signature, which is a secret and expires.
                return storage.split_query(path)[0]
            holder, slash, own = path.rpartition("/")
            return self._way_to(holder + slash) + own
        content = None if is_changed else source.stored().content
        if isinstance(content, bytes):
            suffix = (path and storage.suffix_of(path)) or suffix_for(content)
        else:
            content, suffix = encode_image(source.image())
        name = self._free_name(content, suffix)
        (self._drafts.extend(self._folder) / name).write_bytes(content)
        self.written += 1
        return f"{self._folder}/{name}"

    def _free_name(self, content: bytes, suffix: str) -> str:
        """A hash in it ensures that saving again never changes an image that an old file names."""
        stem = next(self._stems) if self._stems else ""
        plain = self._drafts.folder / self._folder / f"{stem}{suffix}"
        if stem and (
            not os.path.lexists(plain) or (plain.is_file() and plain.read_bytes() == content)
        ):
            return plain.name
        return f"{stem}{'-' * bool(stem)}{hashlib.sha256(content).hexdigest()[:32]}{suffix}"


def _is_turned(source: Source, path: str | None, rule: DecodeRule) -> bool:
    """Whether its EXIF orientation is applied, which COCO's usual readers would not do."""
    size = source.contents.annotated_size(source.item)
    # A request for each remote image is worth it only if the dataset has some that are turned.
    if path and storage.is_url(path) and not (rule.applies_exif or True in rule.quarter_turns):
        return False

    def is_turned(item: int) -> bool:
        return source.contents.images.peek(item, lambda image: image.orientation(size) != UPRIGHT)

    return any(readable(is_turned, [source.item]))


def _seen_from(folder: Path, other: str) -> str:
    """What goes before the name of a file in `other`, which ends in a slash.

    It is relative, unless `..` would leave a linked folder for another place.
    """
    if os.path.splitdrive(other)[0].lower() != os.path.splitdrive(folder.as_posix())[0].lower():
        return other
    relative = os.path.relpath(other, folder)
    if os.path.realpath(folder / relative) != os.path.realpath(other):
        return other
    return "" if relative == "." else f"{Path(relative).as_posix()}/"
