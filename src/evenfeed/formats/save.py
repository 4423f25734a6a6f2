"""`Dataset.save`: the path's suffix chooses the writer, and nothing of the user's is replaced."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.files import is_file_name, writing
from evenfeed.core.staging import Staging, staging
from evenfeed.data.contents import Contents
from evenfeed.data.selection import checked_items, take
from evenfeed.formats.coco.writer import write_coco
from evenfeed.formats.discovery.naming import is_split_name, split_words
from evenfeed.formats.splits import ROLES
from evenfeed.formats.yolo.config import read_config
from evenfeed.formats.yolo.label_text import TASKS
from evenfeed.formats.yolo.writer import write_yolo

_OTHER_FORMATS = {".tsv", ".jsonl", ".parquet", ".pq", ".arrow", ".xlsx", ".pkl", ".zip", ".tar"}
_OTHER_FORMATS |= {".tfrecord", ".tfrecords", ".record", ".pbtxt", ".names", ".html", ".py"}


def save(
    contents: Contents, path: object, parts: object, task: object, copies: object, overwrite: object
) -> None:
    target = checks.path("path", path)
    copy_images, overwrite = checks.flag("copy_images", copies), checks.flag("overwrite", overwrite)
    name, suffix = target.name, target.suffix.lower()
    if os.path.isdir(target):
        raise ArgumentError(f"{target} is a folder. Name a file, such as {target / 'data.yaml'}.")
    if suffix in (".yaml", ".yml"):
        task = None if task is None else checks.choice("task", task, TASKS)
        each = _checked_parts(contents, parts, target)
        with writing(target), staging(target.parent) as drafts:
            if not overwrite:
                _refuse_users_files(drafts, [name, *drafts.ledger.written_with([name])])
                _refuse_lost_parts(target, each)
            drafts.retire([name], image_paths([contents]))
            write_yolo(each, drafts, name, task, copy_images=copy_images)
        return
    if suffix in _OTHER_FORMATS or (is_file_name(name) and suffix != ".json"):
        raise ArgumentError(
            f"save cannot write a {suffix} file. End the path in .json for COCO, or .yaml for YOLO."
        )
    if parts is not None or task is not None:
        raise ArgumentError(
            f"parts and task are for YOLO, and {name} would be COCO. End the path in .yaml, or "
            "save each data.subset(items) as a file of its own."
        )
    with writing(target), staging(target.parent) as drafts:
        if not overwrite:
            _refuse_users_files(drafts, [name])
        write_coco(contents, drafts, name, copy_images=copy_images)


def image_paths(parts: Iterable[Contents]) -> Iterator[str | None]:
    return (part.images.path(item) for part in parts for item in range(len(part.ids)))


def _checked_parts(contents: Contents, parts: object, target: Path) -> dict[str, Contents]:
    if parts is None:
        is_held_out = is_split_name(target.stem) and split_words(target.stem) <= {"val", "test"}
        return {"val" if is_held_out else "train": contents}
    given = checks.instance("parts", parts, Mapping, "a dict such as ef.split gives")
    items = {}
    for name, indices in given.items():
        role = min(split_words(name)) if is_split_name(str(name)) else None
        if role not in ROLES or role in items:
            raise ArgumentError(
                f"parts has {checks.show(name)}. YOLO has one each of 'train', 'val' and 'test'."
            )
        items[role] = checked_items(indices, len(contents.ids))
    for first, second in itertools.combinations(items, 2):
        if len(shared := np.intersect1d(items[first], items[second])):
            raise ArgumentError(
                f"parts has item {shared[0]} in both {first} and {second}, which would make the "
                "scores too good. Take the parts from ef.split."
            )
    if not any(map(len, items.values())):
        raise ArgumentError("parts has no items. Take it from ef.split.")
    return {role: take(contents, items[role]) for role in ROLES if len(items.get(role, ()))}


def _refuse_users_files(drafts: Staging, names: list[str]) -> None:
    for name in names:
        if os.path.lexists(drafts.folder / name) and not drafts.ledger.is_unchanged(name):
            is_ours = drafts.ledger.written_with([name])
            fault = "has changed since evenfeed wrote it" if is_ours else "is not evenfeed's own"
            raise ArgumentError(
                f"{drafts.folder / name} {fault}. Save under another name, or pass overwrite=True "
                f"to replace {names[0]} and no other file of yours."
            )


def _refuse_lost_parts(target: Path, parts: Mapping[str, Contents]) -> None:
    earlier = read_config(target.as_posix()).splits if target.is_file() else {}
    if lost := [name for name in earlier if name not in parts]:
        raise ArgumentError(
            f"{target} has {' and '.join(lost)}, which it would lose. Save under another name, "
            "give all the splits as parts=, or pass overwrite=True."
        )
