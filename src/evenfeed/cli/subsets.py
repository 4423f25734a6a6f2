"""What `split` and `resample` write: some of the items, by default in the form they came in."""

import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from evenfeed.cli import sources
from evenfeed.cli.conversion import YAML, Conversion, Parts, warn_of_stale_parts
from evenfeed.cli.options import Source
from evenfeed.cli.output import checked_folder, refuse_input, refuse_to_overwrite
from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.core.files import writing
from evenfeed.core.staging import staging
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.display import wording
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import split_words
from evenfeed.formats.load import load_quietly
from evenfeed.formats.splits import ROLES
from evenfeed.formats.yolo.config import Config
from evenfeed.formats.yolo.config_search import find_config
from evenfeed.report.subject import Subject

_KEPT_KEYS = ("kpt_shape", "flip_idx", "kpt_names", "channels", "task")


class Subsets:
    """Files named after their parts, in one folder.

    Attributes:
        form: "yolo", "coco", "ids", or "rows" for items without distinct ids.
    """

    def __init__(
        self, source: Source, subject: Subject, folder: str, force: bool, to: str | None = None
    ) -> None:
        self._subject, self._folder, self._force = subject, checked_folder(folder), force
        data, keys = subject.dataset, subject.labels.keys
        self._inputs = [checks.location("PATH", source.path)]
        if data is not None:
            self._inputs[:0] = sources.input_files(source)
            keys = data.ids
        self._keys = [] if keys is None else list(map(str, keys.tolist()))
        has_files = (
            data is not None and None not in data.paths and not contents_of(data).images.is_remote
        )
        if has_files and not subject.has_label_maps:
            self.form = "yolo" if subject.format == "yolo" else "coco"
        else:
            is_named = len(set(self._keys)) == len(subject.labels) and all(
                map(_is_line, self._keys)
            )
            self.form = "ids" if is_named else "rows"
        if to and data is None:
            raise ArgumentError(f"{subject.name} has only labels. Leave --to out.")
        self.form = to or self.form
        self._conversion = (
            Conversion(folder, self.form, force) if to or self.form == "coco" else None
        )
        self._task: str | None = None
        if self.form == "yolo" and not to and source.classes is not None:
            warn("YOLO's label files stay as they are, so --classes only guides the choice.")

    def write(self, parts: Parts, *, keeps_other_splits: bool = False) -> list[Path]:
        """Gives the files. `keeps_other_splits` lists a YOLO dataset's val and test beside them."""
        data = self._subject.dataset
        if data is not None and self._conversion:
            paths, self._task = self._conversion.write(
                data, parts, self._inputs, warns_of_others=not keeps_other_splits
            )
            return paths
        if data is not None and self.form == "yolo":
            contents = self._yolo_files(data, parts, keeps_other_splits)
        else:
            names = self._keys if self.form == "ids" else range(len(self._subject.labels))
            contents = {
                f"{name}.txt": _lines(str(names[item]) for item in items.tolist())
                for name, items in parts.items()
            }

        paths = [self._folder / name for name in contents]
        for path in paths:
            refuse_input(path, self._inputs)
            refuse_to_overwrite(path, self._force)
        with writing(self._folder), staging(self._folder) as drafts:
            for name, text in contents.items():
                # A name that is not UTF-8 keeps its bytes.
                drafts.replace(name).write_bytes(text.encode(errors="surrogateescape"))
        if not keeps_other_splits:
            warn_of_stale_parts(paths)
        return paths

    def summary(self, files: list[Path]) -> Sequence[str]:
        """What was written, and how to use it."""
        if self._conversion:
            return self._conversion.summary(files, self._task)
        is_dataset = self._subject.dataset is not None
        usage = {
            "yolo": f'Train with data={files[-1]}, or load that with split="train".',
            "ids": f"Each line is an item's id{', for data.select' * is_dataset}.",
            "rows": f"Each line is an item's number, from 0{', for data.subset' * is_dataset}.",
        }
        return f"Wrote {', '.join(map(str, files))}.", usage[self.form]

    def _yolo_files(self, data: Dataset, parts: Parts, keeps_other_splits: bool) -> dict[str, str]:
        """Paths are absolute, which Ultralytics needs for images outside the list's folder."""
        config = find_config(Listing(), self._inputs[0])
        self._inputs += _files_of(config) if config else []
        lists = {name: [data.paths[n] for n in items.tolist()] for name, items in parts.items()}
        if keeps_other_splits and config:
            lists |= _other_splits(config, data)
        document: dict[str, Any] = {name: f"{name}.txt" for name in lists}
        if "val" not in lists:
            document["val"] = document["train"]
            warn(
                f"Ultralytics insists on val, and there is none, so {YAML} gives it the training "
                "images. Its scores will mean nothing: make one with evenfeed split --val."
            )
        _warn_of_hidden_labels(data)
        ids = data.class_ids.tolist()
        names = (config and config.names) or dict(zip(ids, data.classes, strict=True))
        document["names"] = {n: names.get(n, str(n)) for n in range(max(names, default=-1) + 1)}
        # The dataset's reader takes every value as text, so it accepts tags that safe_load refuses.
        with suppress(yaml.YAMLError, ValueError):
            given = yaml.safe_load(storage.read_text(config.file)) if config else {}
            document |= {key: given[key] for key in _KEPT_KEYS if key in given}
        files = {f"{name}.txt": _lines(map(str, paths)) for name, paths in lists.items()}
        return files | {YAML: yaml.safe_dump(document, allow_unicode=True, sort_keys=False)}


def _is_line(text: str) -> bool:
    return text.splitlines() == [text]


def _lines(names: Iterable[str]) -> str:
    lines = list(names)
    if broken := [line for line in lines if not _is_line(line)]:
        raise DataError(f"A list cannot hold {broken[0]!r}, which has a line break. Rename it.")
    return "".join(f"{line}\n" for line in lines)


def _files_of(config: Config) -> list[str]:
    """The YAML, and the places where its lists of images may be."""
    here, entries = storage.parent(config.file), itertools.chain(*config.splits.values())
    bases = here, storage.join(here, config.root)
    return [config.file, *(storage.join(base, entry) for entry in entries for base in bases)]


def _other_splits(config: Config, data: Dataset) -> dict[str, list[str | None]]:
    """The image paths of the YAML's val and test, where they share no image with `data`."""
    lists: dict[str, list[str | None]] = {}
    own = set(data.paths)
    for name in ROLES[1:]:
        if not any(name in split_words(split) for split in config.splits):
            continue
        try:
            paths = load_quietly(config.file, split=name).paths
        except DataError as error:
            warn(f"Left {name} out of {YAML}. {error}")
        else:
            lists |= {name: list(paths)} if own.isdisjoint(paths) else {}
    return lists


def _warn_of_hidden_labels(data: Dataset) -> None:
    """Ultralytics looks in one place for a label file, and without it trains on background."""
    labelled = (str(data.paths[item]) for item in np.flatnonzero(np.diff(data.objects.offsets)))
    places = ("/labels/".join(path.rsplit("/images/", 1)).rpartition(".")[0] for path in labelled)
    if absent := [place for place in places if not os.path.isfile(f"{place}.txt")]:
        warn(
            f"Ultralytics will not find the labels of {wording.counted(len(absent), 'image')}. "
            f"Move them to where it looks, such as {absent[0]}.txt."
        )
