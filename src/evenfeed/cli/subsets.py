"""What `split` and `resample` write: some of the items, by default in the form they came in."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from evenfeed.cli import sources
from evenfeed.cli.inputs import Inputs
from evenfeed.cli.options import Source
from evenfeed.cli.output import checked_folder
from evenfeed.cli.parts_folder import YAML, PartsFolder
from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, DataError, redacted, warn
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.formats.discovery.naming import split_words
from evenfeed.formats.save import image_paths
from evenfeed.formats.splits import ROLES
from evenfeed.formats.yolo.writer import Name, config_text
from evenfeed.report.subject import Subject

_KEPT_KEYS = ("kpt_shape", "flip_idx", "kpt_names", "channels", "task")


class Subsets:
    """Files named after their parts, in one folder.

    Attributes:
        subject: The data that was read.
        form: "yolo", "coco", "ids", or "rows" for items without distinct ids.
    """

    def __init__(
        self, source: Source, folder: str, to: str | None, task: str | None, force: bool
    ) -> None:
        path, subject = checked_folder(folder), sources.load(source)
        data = subject.dataset
        if to and data is None:
            raise ArgumentError(f"{subject.name} has only labels. Leave --to out.")
        inputs = Inputs([source], [] if data is None else [contents_of(data)])
        self.subject, self._folder = subject, PartsFolder(path, inputs, force)
        self._source, self._config, self._task = source, inputs.config, task
        self._may_list = not (to or task or sources.changes_reading(source))
        keys = subject.labels.keys if data is None else data.ids
        self._keys = [] if keys is None else list(map(str, keys.tolist()))
        if _has_files(subject) and not subject.has_label_maps:
            self.form = to or ("yolo" if subject.format == "yolo" else "coco")
        else:
            is_named = len(set(self._keys)) == len(subject.labels) and all(
                _is_line(key) and redacted(key) == key for key in self._keys
            )
            self.form = to or ("ids" if is_named else "rows")
        if task and self.form != "yolo":
            raise ArgumentError("--task is for YOLO's rows. Add --to yolo, or leave it out.")

    def write(
        self, items: Mapping[str, NDArray[np.int64]], *, is_resampled: bool = False
    ) -> list[str]:
        """Gives a summary. A YOLO dataset that `is_resampled` keeps its own val and test."""
        data, folder = self.subject.dataset, self._folder
        if data is None or self.form in ("ids", "rows"):
            names = self._keys if self.form == "ids" else range(len(self.subject.labels))
            texts = {f"{n}.txt": _lines(names[i] for i in own.tolist()) for n, own in items.items()}
            what, call = ("id", "select") if self.form == "ids" else ("number, from 0", "subset")
            usage = f"Each line is an item's {what}{f', for data.{call}' * (data is not None)}."
            folder.write_texts(texts, [], usage)
            return folder.summary(list(items))
        parts = {name: contents_of(data.subset(own)) for name, own in items.items()}
        parts |= self._other_splits(data) if is_resampled and self.form == "yolo" else {}
        if self.form == "coco":
            folder.write_coco(parts, copies=False)
        elif self._may_list and all(map(_has_labels_in_place, parts.values())):
            folder.write_texts(self._yolo_lists(data, parts), list(parts.values()), "")
        else:
            folder.write_yolo(parts, self._task, copies=False)
        return folder.summary(list(parts), is_resampled=is_resampled)

    def written(self) -> dict[str, Any]:
        """The first keys of a command's JSON."""
        return {"form": self.form, "files": list(map(str, self._folder.files))}

    def _yolo_lists(self, data: Dataset, parts: Mapping[str, Contents]) -> dict[str, str]:
        """Paths are absolute, which Ultralytics needs for images outside the list's folder."""
        config, ids = self._config, data.class_ids.tolist()
        names = (config and config.names) or dict(zip(ids, data.classes, strict=True))
        numbers = range(max(names, default=-1) + 1)
        settings: dict[str, Any] = {"names": {n: Name(names.get(n, n)) for n in numbers}}
        # The dataset's reader takes every value as text, so it accepts tags that safe_load refuses.
        with suppress(yaml.YAMLError, ValueError):
            given = yaml.safe_load(storage.read_text(config.file)) if config else {}
            settings |= {key: given[key] for key in _KEPT_KEYS if key in given}
        files = {f"{name}.txt": _lines(image_paths([part])) for name, part in parts.items()}
        return files | {YAML: config_text({name: f"{name}.txt" for name in parts}, settings)}

    def _other_splits(self, data: Dataset) -> dict[str, Contents]:
        """The YAML's val and test, where they share no image file with `data`."""
        config, own, others = self._config, set(data.paths), dict[str, Contents]()
        for name in ROLES[1:]:
            if not config or not any(name in split_words(split) for split in config.splits):
                continue
            source = dataclasses.replace(self._source, path=config.file, split=name, images=None)
            try:
                ((_, contents),) = sources.load_splits(source, sources.find(source))
            except DataError as error:
                warn(f"Left {name} out of {YAML}. {error}")
            else:
                others |= {name: contents} if own.isdisjoint(image_paths([contents])) else {}
        return others


def _is_line(text: str) -> bool:
    return text.splitlines() == [text]


def _lines(names: Iterable[object]) -> str:
    lines = list(map(str, names))
    if broken := [line for line in lines if not _is_line(line)]:
        raise DataError(f"A list cannot hold {broken[0]!r}, which has a line break. Rename it.")
    return "".join(f"{line}\n" for line in lines)


def _has_labels_in_place(contents: Contents) -> bool:
    """Ultralytics looks in one place for a label file, and without it trains on background."""
    if not any(os.path.isfile(str(path)) for path in image_paths([contents])):
        return False  # The writer then says where the images were expected.
    labelled = np.flatnonzero(np.diff(contents.objects.offsets)).tolist()
    paths = (str(contents.images.path(item)) for item in labelled)
    places = ("/labels/".join(path.rsplit("/images/", 1)).rpartition(".")[0] for path in paths)
    # The folder that was read may be one of corrected labels, beside the usual one.
    read = f"{contents.origin}/" if os.path.isdir(contents.origin) else ""
    return all(place.startswith(read) and os.path.isfile(f"{place}.txt") for place in places)


def _has_files(subject: Subject) -> bool:
    """Whether each item is a local image file. A table of classes may be all that the user has."""
    if (data := subject.dataset) is None or contents_of(data).images.is_remote:
        return False
    paths, is_table = data.paths, subject.format == "csv" and not subject.has_boxes
    return None not in paths and (not is_table or any(map(os.path.isfile, map(str, paths))))
