"""YOLO's data.yaml and lists of class names, and what their paths mean once a dataset has moved."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.data.ids import MAX_CLASSES, as_int64
from evenfeed.data.keypoints import MAX_KEYPOINTS, Skeleton
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import IMAGE_WORDS, is_split_name, split_words
from evenfeed.formats.discovery.siblings import follow
from evenfeed.formats.documents import read_yaml
from evenfeed.formats.yolo.rows import Columns

_NOTHING = ("", "~", "null", "Null", "NULL", "None")
_NO_NAME = re.compile(r"|#.*|sep=.?|classes|names|labels|.*:", re.IGNORECASE)
_NUMBERED_NAME = re.compile(r"(\d{1,6})[\s:,;]+(\S.*)")


@dataclass(frozen=True)
class Config:
    file: str
    root: str
    """This is the YAML's `path`, as written."""
    splits: dict[str, list[str]]
    """These are each split's image folders and lists, as written."""
    names: dict[int, str] | None
    count: int | None
    columns: Columns | None
    """What `kpt_shape` or `task` says of the rows."""
    skeleton: Skeleton | None
    masks: str
    """For semantic segmentation, the name that replaces "images" in the path of a label map."""
    label_mapping: Any
    """From the maps' values to the classes' numbers, as written."""


def read_config(file: str) -> Config:
    document = read_yaml(file)
    entries = document.items() if isinstance(document, dict) else ()
    fields = {key.strip().lower(): value for key, value in entries if value not in _NOTHING}
    splits = {}
    for key in filter(is_split_name, fields):
        paths = fields[key] if isinstance(fields[key], list) else [fields[key]]
        if paths and all(isinstance(path, str) for path in paths):
            splits[key] = paths
    root, count = fields.get("path", ""), as_int64(fields.get("nc"))
    return Config(
        file,
        root if isinstance(root, str) else "",
        splits,
        _names(file, fields.get("names"), count),
        count if count and 0 < count <= MAX_CLASSES else None,
        *_rows(file, fields),
        str(fields.get("masks_dir", "")),
        fields.get("label_mapping", {}),
    )


def _rows(file: str, fields: dict[str, Any]) -> tuple[Columns | None, Skeleton | None]:
    if "kpt_shape" not in fields:
        return Columns() if fields.get("task") in ("detect", "segment", "obb") else None, None
    shape, order = (_numbers(fields.get(key)) for key in ("kpt_shape", "flip_idx"))
    if len(shape) != 2 or not 0 < shape[0] <= MAX_KEYPOINTS or shape[1] not in (2, 3):
        fault = f"{file} has kpt_shape: {checks.show(fields['kpt_shape'])}. Write it as in [17, 3]."
        return Columns(are_boxes=True), Skeleton((), fault=fault)
    names = fields.get("kpt_names", [])
    by_class = list(names.values()) if isinstance(names, dict) else [names]
    is_shared = by_class and all(own == by_class[0] and isinstance(own, list) for own in by_class)
    skeleton = Skeleton.of(shape[0], by_class[0] if is_shared else (), order)
    return Columns((shape[0], shape[1])), skeleton


def _numbers(listed: Any) -> list[int]:
    numbers = list(map(as_int64, listed)) if isinstance(listed, list) else []
    return [-1 if number is None else number for number in numbers]


def _names(file: str, names: Any, count: int | None) -> dict[int, str] | None:
    if names is None:
        return None
    keyed = dict(enumerate(names)) if isinstance(names, list) else names
    numbered = {as_int64(key): keyed[key] for key in keyed} if isinstance(keyed, dict) else {}
    sound = {n: name for n, name in numbered.items() if n is not None and isinstance(name, str)}
    if not sound or len(sound) != len(names) or not all(sound.values()):
        raise DataError(
            f"{file} has names: {checks.show(names)}. Write a list, as in `names: [cat, dog]`, or "
            "a line for each class, as in `0: cat`."
        )
    if count not in (None, len(sound)):
        raise DataError(f"{file} has nc: {count}, but {len(sound)} names. Make them agree.")
    return sound


def read_name_list(file: str) -> dict[int, str]:
    """Each line is a name, which may follow its number. Comments and a heading are not names."""
    lines = list(filter(None, map(str.strip, storage.read_text(file).split("\n"))))
    # In a list of mostly single characters, a comma, a quote or # is a class too.
    signs = {line for line in lines if len(line) == 1}
    signs = signs if 2 * len(signs) > len(lines) else set()
    lines = [line if line in signs else line.strip(" \t,;").strip("\"'") for line in lines]
    names = itertools.dropwhile(lambda line: line not in signs and _NO_NAME.fullmatch(line), lines)
    lines = list(filter(None, names))
    matches = [_NUMBERED_NAME.fullmatch(line) for line in lines]
    numbered = {int(match[1]): match[2] for match in matches if match}
    return numbered if sorted(numbered) == list(range(len(lines))) else dict(enumerate(lines))


def bases_of(listing: Listing, config: Config) -> list[str]:
    """The folders from which a YAML's paths may count: its `path`, and its own."""
    here = storage.parent(config.file)
    return list(dict.fromkeys([resolve(listing, config.root, [here]) or here, here]))


def resolve(listing: Listing, written: str, bases: Sequence[str], min_parts: int = 1) -> str | None:
    """The file or folder that a path means: as written, else by its tail under one of `bases`.

    A tail has `min_parts` parts or more, and keeps the split's name: train/images never becomes
    images.
    """
    for base in bases:
        path = storage.join(base, written.replace("\\", "/"))
        if storage.is_folder(path) or storage.is_file(path):
            return path
    parts = parts_of(written)
    named = [n for n, part in enumerate(parts) if split_words(part)]
    last = min([len(parts) - min_parts, *named[-1:]])
    found = (follow(listing, base, parts[n:]) for n in range(last + 1) for base in bases)
    return next(filter(None, found), None)


def places_of(listing: Listing, config: Config, split: str) -> set[str]:
    """Those of a split's lists, image folders and label folders that are there."""
    bases, entries = bases_of(listing, config), config.splits.get(split, [])
    written = [*entries, *(swapped(entry, IMAGE_WORDS, "labels") for entry in entries)]
    return {place for each in written if (place := resolve(listing, each, bases))}


def parts_of(written: str) -> list[str]:
    return [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def swapped(path: str, old: Collection[str], new: str) -> str:
    """The path with its last part that is in `old` replaced."""
    parts = path.replace("\\", "/").split("/")
    for n in [n for n, part in enumerate(parts) if part.lower() in old][-1:]:
        parts[n] = new
    return "/".join(parts)
