"""Writing datasets as YOLO: a YAML, and for each split a folder under images and under labels."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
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
from evenfeed.formats.yolo.label_text import LabelText

_NO_VAL = (
    "# Ultralytics also needs images to validate on. To set some aside, run:\n"
    "#   evenfeed split <this file> --split train -o parts\n"
    "# If it was resampled, split the original instead, or val would repeat images too.\n"
)
_FOLDER_NAME = re.compile(r"\w[\w-]*", re.ASCII)
_NOT_UNICODE = re.compile("[\ud800-\udfff]")
_SMALLEST_SIDE = 10
_TOPS = ("images", "labels")


def write_yolo(
    parts: Mapping[str, Contents],
    drafts: Staging,
    name: str,
    task: str | None,
    *,
    copy_images: bool,
) -> str:
    """Draft the YAML `name` and its folders, and give the task that the rows are for.

    The parts are called train, val or test, and have the same classes.
    """
    first = next(iter(parts.values()))
    _refuse_unwritable(parts.values(), first)
    if any(is_label_file(file.name) for file in drafts.folder.glob("labels/*.txt")):
        raise ArgumentError(
            f"{drafts.folder} has a YOLO dataset without folders for splits, so the new images "
            "would be read as more of it. Save into another folder."
        )
    text, folders, tiny = LabelText(list(parts.values()), task), _folders(parts, drafts, name), 0
    for split, contents in parts.items():
        # Ultralytics would trust its old cache if the new files had the same sizes.
        if (drafts.folder / (cache := f"labels/{folders[split]}.cache")).is_file():
            drafts.remove(cache)
        images, labels = (drafts.replace(f"{top}/{folders[split]}") for top in _TOPS)
        images.mkdir()
        labels.mkdir()
        tiny += _write_images(contents, images, copy_images)
        _write_labels(contents, labels, text)
    places = {split: f"images/{folder}" for split, folder in folders.items()}
    drafts.replace(name).write_bytes(config_text(places, _settings(first, text.task)).encode())
    _warn_of_losses(name, text.losses(), first.skeleton, tiny)
    return text.task


def config_text(places: Mapping[str, str], settings: Mapping[str, Any]) -> str:
    """A data.yaml with each split's images. It has no `path`, so that the folder can move.

    The training images never stand in for val, since Ultralytics picks its best weights on that.
    """
    import yaml

    class Dumper(yaml.SafeDumper):
        """Quotes all names, so that no YAML version takes one for a number, a flag or a date."""

    Dumper.add_representer(Name, lambda d, s: d.represent_scalar("tag:yaml.org,2002:str", s, '"'))
    # Ultralytics asks for both keys even if it only scores a model.
    document = ({} if "train" in places else {"train": None, "val": None}) | {**places, **settings}
    text = yaml.dump(document, Dumper=Dumper, allow_unicode=True, sort_keys=False)
    return text if "val" in document else _NO_VAL + text


class Name(str):
    """Text that `config_text` quotes."""


def _refuse_unwritable(parts: Iterable[Contents], first: Contents) -> None:
    if first.label_maps:
        raise ArgumentError(
            f"{first.origin} has label maps, and YOLO's rows hold objects. Write it as COCO, where "
            "each class of a map becomes a mask."
        )
    if not first.classes or not all(len(part.ids) for part in parts):
        lacking = "items" if first.classes else "classes"
        raise ArgumentError(f"The dataset has no {lacking}, which YOLO needs. Write it as COCO.")
    if first.images.pixel_format().dtype != "uint8":
        raise ArgumentError(
            f"{first.origin} is loaded as floats, and Ultralytics reads only bytes. Load it with "
            "value_range= in place of dtype=, or write it as COCO."
        )
    for name in (*first.classes, *(first.skeleton.names if first.skeleton else ())):
        if not name or _NOT_UNICODE.search(name):
            raise DataError(f"YOLO cannot hold the name {name!r}. Rename it.")


def _folders(parts: Mapping[str, Contents], drafts: Staging, config: str) -> dict[str, str]:
    """Each split's folder, with a number if its name is in use.

    They are named after the YAML unless that is data.yaml, so that several can lie side by side.
    """

    def is_free(name: str) -> bool:
        return all(drafts.is_free(f"{top}/{name}") for top in _TOPS)

    stem = Path(config).stem
    is_role = stem == "data" or is_image_folder(stem) or is_annotation_folder(stem)
    folders = {}
    for split in parts:
        wish = split
        if _FOLDER_NAME.fullmatch(stem) and not is_role:
            wish = stem if len(parts) == 1 else f"{stem}-{split}"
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


def _write_labels(contents: Contents, folder: Path, text: LabelText) -> None:
    """An image without objects gets an empty file, which says that it is background."""
    stems = progress.track(_stems(contents), len(contents.ids), "Writing the labels")
    for item, stem in enumerate(stems):
        (folder / f"{stem}.txt").write_bytes(text.of(Source(contents, item)).encode())


def _settings(contents: Contents, task: str) -> dict[str, Any]:
    names = dict(enumerate(map(Name, contents.classes)))
    settings: dict[str, Any] = {"task": task, "names": names}
    if (bands := contents.images.pixel_format().bands) != 3:
        settings["channels"] = bands
    if task == "pose" and (skeleton := contents.skeleton):
        settings["kpt_shape"] = [len(skeleton.names), 3]
        if skeleton.flip_order:
            settings["flip_idx"] = list(skeleton.flip_order)
        if skeleton.names != Skeleton.of(len(skeleton.names)).names:
            settings["kpt_names"] = {n: [*map(Name, skeleton.names)] for n in names}
    return settings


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
