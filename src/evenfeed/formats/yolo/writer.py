"""Writing datasets as YOLO: a YAML, and for each split a folder under images and under labels."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.core.staging import Staging
from evenfeed.data.contents import Contents
from evenfeed.data.keypoints import Skeleton
from evenfeed.data.source import Source
from evenfeed.display import progress
from evenfeed.display.wording import counted
from evenfeed.formats.discovery.naming import is_annotation_folder, is_image_folder
from evenfeed.formats.image_names import distinct_stems
from evenfeed.formats.yolo.evidence import is_label_file
from evenfeed.formats.yolo.image_files import place_image
from evenfeed.formats.yolo.label_text import EmptyMaskError, LabelText, choose_task

_HEADING = "# Saving {} again replaces these folders, if they still hold so many files: "
_NO_VAL = "# Ultralytics insists on train and val, so both name the same images.\n"
_FOLDER_NAME = re.compile(r"\w[\w-]*", re.ASCII)
_NOT_UNICODE = re.compile("[\ud800-\udfff]")
_SMALLEST_SIDE = 10
_TOPS = ("images", "labels")


def write_yolo(
    parts: Mapping[str, Contents], drafts: Staging, name: str, *, copy_images: bool
) -> str:
    """Draft the YAML `name` and its folders, and give the task that the rows are for.

    The parts are called train, val or test, and are subsets of one dataset.
    """
    first = next(iter(parts.values()))
    _refuse_unwritable(parts.values(), first)
    replaced = _earlier_folders(drafts.folder / name, parts.values())
    folders = _folder_names(parts, drafts.folder / name, replaced)
    for folder in sorted({*replaced, *folders.values()}):
        # Ultralytics would trust its old cache if the new files had the same sizes.
        drafts.remove(f"labels/{folder}.cache")
    for folder in sorted(replaced.difference(folders.values())):
        drafts.remove(f"images/{folder}")
        drafts.remove(f"labels/{folder}")

    labels, tiny = dict[str, Path](), 0
    for split, contents in parts.items():
        images, labels[split] = (drafts.replace(f"{top}/{folders[split]}") for top in _TOPS)
        images.mkdir()
        labels[split].mkdir()
        tiny += _write_images(contents, images, copy_images)
    try:
        text = _write_labels(parts, labels, choose_task(list(parts.values())))
    except EmptyMaskError:
        text = _write_labels(parts, labels, "detect")

    counts = {folders[split]: len(contents.ids) for split, contents in parts.items()}
    heading = _HEADING.format(json.dumps(name)) + json.dumps(counts)
    document = f"{heading}\n{_config(first, folders, text.task)}"
    drafts.replace(name).write_bytes(document.encode())
    _warn_of_losses(name, text.losses(), first.skeleton, tiny)
    return text.task


def _refuse_unwritable(parts: Iterable[Contents], first: Contents) -> None:
    if first.label_maps:
        raise ArgumentError(
            f"{first.origin} has label maps, and YOLO's rows hold objects. Write it as COCO, where "
            "each class of a map becomes a mask."
        )
    if not first.classes or not all(len(part.ids) for part in parts):
        lacking = "items" if first.classes else "classes"
        raise ArgumentError(f"The dataset has no {lacking}, which YOLO needs. Write it as COCO.")
    for name in (*first.classes, *(first.skeleton.names if first.skeleton else ())):
        if not name or _NOT_UNICODE.search(name):
            raise DataError(f"YOLO cannot hold the name {name!r}. Rename it.")


def _earlier_folders(config: Path, parts: Iterable[Contents]) -> set[str]:
    """The folders that an earlier save wrote for this YAML, and that are safe to replace.

    One that has gained or lost files since then is left alone. So are all if any is being read,
    since the dataset may be only a part of them. A copy of the YAML under another name owns none.
    """
    counts: Any = {}
    heading = _HEADING.format(json.dumps(config.name))
    with suppress(OSError, ValueError, RecursionError), config.open(encoding="utf-8") as file:
        if (line := file.readline(2**12)).startswith(heading):
            counts = json.loads(line.removeprefix(heading))
    names = list(filter(_FOLDER_NAME.fullmatch, counts if isinstance(counts, dict) else ()))
    folders = {os.path.realpath(config.parent / "images" / name) for name in names}
    for part in parts if folders else ():
        for path in filter(None, map(part.images.path, range(len(part.ids)))):
            holder, real = os.path.dirname(path), os.path.realpath(path)
            if os.path.realpath(holder) in folders or os.path.dirname(real) in folders:
                return set()
    return {
        name
        for name in names
        if all(_count_files(config.parent / top / name) == counts[name] for top in _TOPS)
    }


def _count_files(folder: Path) -> int | None:
    """Ultralytics may cache arrays beside the images. Anything else is the user's, and counts."""
    with suppress(OSError), os.scandir(folder) as entries:
        return sum(not entry.name.endswith(".npy") for entry in entries)
    return None


def _folder_names(splits: Iterable[str], config: Path, replaced: set[str]) -> dict[str, str]:
    """Each split's folder. Only those of data.yaml are named after their splits, so that several
    YAMLs can lie side by side. A name that is in use gets a number."""

    def is_free(name: str) -> bool:
        return name in replaced or not any(os.path.lexists(config.parent / t / name) for t in _TOPS)

    stem = config.stem
    is_role = stem == "data" or is_image_folder(stem) or is_annotation_folder(stem)
    folders = {}
    for split in splits:
        wish = stem if _FOLDER_NAME.fullmatch(stem) and not is_role else split
        names = itertools.chain([wish], (f"{wish}-{number}" for number in itertools.count(2)))
        folders[split] = next(filter(is_free, names))
    return folders


def _stems(contents: Contents) -> Iterator[str]:
    """The labels of classes.jpg would be taken for the list of class names."""
    return distinct_stems(contents, lambda stem: is_label_file(f"{stem}.txt"))


def _write_images(contents: Contents, folder: Path, copies: bool) -> int:
    """Gives the number of images that are too small for Ultralytics."""

    def write(job: tuple[int, str]) -> bool:
        source = Source(contents, job[0])
        place_image(source, folder, job[1], copies=copies)
        return min(source.size()) < _SMALLEST_SIDE

    jobs = enumerate(_stems(contents))
    results = storage.each(write, jobs, is_remote=contents.images.is_remote)
    return sum(progress.track(results, len(contents.ids), "Writing the images"))


def _write_labels(
    parts: Mapping[str, Contents], folders: Mapping[str, Path], task: str
) -> LabelText:
    """An image without objects gets an empty file, which says that it is background."""
    text = LabelText(task)
    for split, contents in parts.items():
        stems = progress.track(_stems(contents), len(contents.ids), "Writing the labels")
        for item, stem in enumerate(stems):
            (folders[split] / f"{stem}.txt").write_bytes(text.of(Source(contents, item)).encode())
    return text


def _config(contents: Contents, folders: Mapping[str, str], task: str) -> str:
    """It has no `path`, so that the folder can move."""
    import yaml

    class Dumper(yaml.SafeDumper):
        """Quotes all names, so that no YAML version takes one for a number, a flag or a date."""

    class Name(str):
        pass

    Dumper.add_representer(Name, lambda d, s: d.represent_scalar("tag:yaml.org,2002:str", s, '"'))
    document: dict[str, Any] = {split: f"images/{name}" for split, name in folders.items()}
    is_complete = {"train", "val"} <= set(folders)
    for split in "train", "val":
        document.setdefault(split, next(iter(document.values())))
    document |= {"task": task, "names": dict(enumerate(map(Name, contents.classes)))}
    if task == "pose" and (skeleton := contents.skeleton):
        document["kpt_shape"] = [len(skeleton.names), 3]
        if skeleton.flip_order:
            document["flip_idx"] = list(skeleton.flip_order)
        if skeleton.names != Skeleton.of(len(skeleton.names)).names:
            document["kpt_names"] = {n: [*map(Name, skeleton.names)] for n in document["names"]}
    text = yaml.dump(document, Dumper=Dumper, allow_unicode=True, sort_keys=False)
    return text if is_complete else _NO_VAL + text


def _warn_of_losses(name: str, losses: list[str], skeleton: Skeleton | None, tiny: int) -> None:
    if losses:
        warn(f"YOLO cannot hold everything. In {name}: {'; '.join(losses)}. COCO keeps all that.")
    if skeleton and not skeleton.names:
        warn(f"Left the keypoints out of {name}. {skeleton.fault}")
    if tiny:
        warn(
            f"{name} has {counted(tiny, 'image')} with a side under {_SMALLEST_SIDE} pixels. "
            "Ultralytics skips those."
        )
