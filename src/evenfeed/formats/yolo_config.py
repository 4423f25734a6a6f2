"""YOLO's data.yaml and lists of class names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64
from evenfeed.formats.documents import read_yaml
from evenfeed.formats.folders import Folder, head
from evenfeed.formats.naming import is_split_name
from evenfeed.formats.yolo_rows import MAX_CLASS

_TELLTALES = [
    re.compile(rb"(?im)(?:^|[\r{,\xbf\xfe\xff])\s{0,8}[\"']?(?:%s)[\"']?\s*:" % keys)
    for keys in (b"names|nc", b"train|val|valid|test")
]
_NOTHING = ("", "~", "null", "Null", "NULL", "None")
_NUMBERED_NAME = re.compile(r"(\d{1,6})[\s:,;]+(\S.*)")


@dataclass(frozen=True)
class Config:
    file: str
    root: str
    """Its `path`, as written."""
    splits: dict[str, list[str]]
    """Each split's image folders and lists, as written."""
    names: dict[int, str] | None
    has_keypoints: bool


def configs_in(folder: Folder) -> Iterator[Config]:
    for file in folder.paths(".yaml", ".yml"):
        start = head(file, 2**20)
        if all(telltale.search(start) for telltale in _TELLTALES):
            yield read_config(file)


def read_config(file: str) -> Config:
    document = read_yaml(file)
    entries = document.items() if isinstance(document, dict) else ()
    fields = {key.strip().lower(): value for key, value in entries if value not in _NOTHING}
    splits = {}
    for key in filter(is_split_name, fields):
        paths = fields[key] if isinstance(fields[key], list) else [fields[key]]
        if paths and all(isinstance(path, str) for path in paths):
            splits[key] = paths
    root = fields.get("path", "")
    return Config(
        file,
        root if isinstance(root, str) else "",
        splits,
        _names(file, fields),
        has_keypoints="kpt_shape" in fields,
    )


def _names(file: str, fields: dict[str, Any]) -> dict[int, str] | None:
    names, count = fields.get("names"), as_int64(fields.get("nc"))
    if names is None:
        return None if count is None or count > MAX_CLASS else {n: str(n) for n in range(count)}
    keyed = dict(enumerate(names)) if isinstance(names, list) else names
    numbered = {as_int64(key): keyed[key] for key in keyed} if isinstance(keyed, dict) else {}
    sound = {n: name for n, name in numbered.items() if n is not None and isinstance(name, str)}
    if not sound or len(sound) != len(names):
        raise DataError(
            f"{file} has names: {checks.show(names)}. Write a list, as in `names: [cat, dog]`, or "
            "a line for each class, as in `0: cat`."
        )
    if count not in (None, len(sound)):
        raise DataError(f"{file} has nc: {count}, but {len(sound)} names. Make them agree.")
    return sound


def is_name_list(name: str) -> bool:
    name = name.lower()
    return name in ("classes.txt", "labels.txt") or name.endswith((".names", ".labels"))


def listed_names(folder: Folder) -> dict[int, str] | None:
    """From a file with a name on each line, which may follow its number."""
    for name in filter(is_name_list, folder.files):
        lines = list(filter(None, map(str.strip, storage.read_text(folder / name).split("\n"))))
        matches = [_NUMBERED_NAME.fullmatch(line) for line in lines]
        numbered = {int(match[1]): match[2] for match in matches if match}
        if lines:
            is_numbered = sorted(numbered) == list(range(len(lines)))
            return numbered if is_numbered else dict(enumerate(lines))
    return None
