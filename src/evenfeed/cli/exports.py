"""Writing some of the items in the form that they came in, as names alone: no image is copied."""

import itertools
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from evenfeed.cli.options import Source
from evenfeed.cli.output import checked_folder, refuse_to_overwrite
from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.core.files import replace_all, writing
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.display import progress, wording
from evenfeed.formats.coco.writer import encode_coco
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import split_words
from evenfeed.formats.load import load_quietly
from evenfeed.formats.yolo.config import Config
from evenfeed.formats.yolo.config_search import find_config
from evenfeed.report.subject import Subject

Parts = dict[str, NDArray[np.int64]]

_PARTS = ("train", "val", "test")
_YAML = "data.yaml"
_KEYPOINT_KEYS = ("kpt_shape", "flip_idx", "kpt_names", "channels", "task")


class Export:
    """Files named after their parts, in one folder.

    Attributes:
        form: "yolo", "coco", "ids", or "rows" for items without distinct ids.
    """

    def __init__(self, source: Source, subject: Subject, folder: str, force: bool) -> None:
        self._subject, self._folder, self._force = subject, checked_folder(folder), force
        self._inputs = [checks.location("PATH", source.path)]
        data, keys = subject.dataset, subject.labels.keys
        if data is not None:
            self._inputs.append(contents_of(data).origin)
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
        if self.form == "yolo" and source.classes is not None:
            warn("YOLO's label files stay as they are, so --classes only guides the choice.")

    def write(self, parts: Parts, *, keeps_other_splits: bool = False) -> list[Path]:
        """Gives the files. `keeps_other_splits` lists a YOLO dataset's val and test beside them."""
        data = self._subject.dataset
        contents: dict[str, str | Dataset]
        if data is not None and self.form == "yolo":
            contents = dict(self._yolo_files(data, parts, keeps_other_splits))
        elif data is not None and self.form == "coco":
            # If the boxes need an image that is missing, this fails before a file is written.
            _ = data.objects.boxes
            contents = {f"{name}.json": data.subset(items) for name, items in parts.items()}
        else:
            names = self._keys if self.form == "ids" else range(len(self._subject.labels))
            contents = {
                f"{name}.txt": _lines(str(names[item]) for item in items.tolist())
                for name, items in parts.items()
            }

        paths = [self._folder / name for name in contents]
        for path in paths:
            self._check(path)
        with writing(self._folder), progress.status("Writing"):
            self._folder.mkdir(parents=True, exist_ok=True)
            replace_all(self._folder, {p.name: _encoded(contents[p.name], p) for p in paths})
        others = {paths[0].with_stem(name) for name in _PARTS}.difference(paths)
        for path in sorted(filter(os.path.lexists, () if keeps_other_splits else others)):
            warn(f"{path} is not part of this split. If an earlier one wrote it, the two overlap.")
        return paths

    def summary(self, files: list[Path]) -> tuple[str, str]:
        """What was written, and how to use it."""
        is_dataset = self._subject.dataset is not None
        usage = {
            "yolo": f'Train with data={files[-1]}, or load that with split="train".',
            "coco": f"Images are named by their paths from the folder {self._folder}.",
            "ids": f"Each line is an item's id{', for data.select' * is_dataset}.",
            "rows": f"Each line is an item's number, from 0{', for data.subset' * is_dataset}.",
        }
        return f"Wrote {', '.join(map(str, files))}.", usage[self.form]

    def _check(self, path: Path) -> None:
        if os.path.exists(path) and any(
            os.path.exists(own) and os.path.samefile(own, path) for own in self._inputs
        ):
            raise ArgumentError(
                f"{path} is the input, and is never overwritten. Choose another -o."
            )
        refuse_to_overwrite(path, self._force)

    def _yolo_files(self, data: Dataset, parts: Parts, keeps_other_splits: bool) -> dict[str, str]:
        """Paths are absolute, which Ultralytics needs for images outside the list's folder."""
        config = find_config(Listing(), contents_of(data).origin)
        self._inputs += _files_of(config) if config else []
        lists = {name: [data.paths[n] for n in items.tolist()] for name, items in parts.items()}
        if keeps_other_splits and config:
            lists |= _other_splits(config, data)
        document: dict[str, Any] = {name: f"{name}.txt" for name in lists}
        if "val" not in lists:
            document["val"] = document["train"]
            warn(
                f"Ultralytics insists on val, and there is none, so {_YAML} gives it the training "
                "images. Its scores will mean nothing: make one with evenfeed split --val."
            )
        _warn_of_hidden_labels(data)
        ids = data.class_ids.tolist()
        names = (config and config.names) or dict(zip(ids, data.classes, strict=True))
        document["names"] = {n: names.get(n, str(n)) for n in range(max(names, default=-1) + 1)}
        # The dataset's reader takes every value as text, so it accepts tags that safe_load refuses.
        with suppress(yaml.YAMLError, ValueError):
            given = yaml.safe_load(storage.read_text(config.file)) if config else {}
            document |= {key: given[key] for key in _KEYPOINT_KEYS if key in given}
        files = {f"{name}.txt": _lines(map(str, paths)) for name, paths in lists.items()}
        return files | {_YAML: yaml.safe_dump(document, allow_unicode=True, sort_keys=False)}


def _is_line(text: str) -> bool:
    return text.splitlines() == [text]


def _lines(names: Iterable[str]) -> str:
    lines = list(names)
    if broken := [line for line in lines if not _is_line(line)]:
        raise DataError(f"A list cannot hold {broken[0]!r}, which has a line break. Rename it.")
    return "".join(f"{line}\n" for line in lines)


def _encoded(content: str | Dataset, path: Path) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="surrogateescape")  # A name that is not UTF-8 keeps its bytes.
    # Repeated items are bound to share their ids, so that is not worth a warning.
    text = encode_coco(contents_of(content), checks.path("path", path), warns_of_ids=False)
    if os.path.isdir(copies := path.with_name(f"{path.stem}_images")):
        warn(
            f"COCO cannot turn an image by its EXIF tag or choose its bands, so {copies} has "
            "upright copies of those, in RGB."
        )
    return text


def _files_of(config: Config) -> list[str]:
    """The YAML, and the places where its lists of images may be."""
    here, entries = storage.parent(config.file), itertools.chain(*config.splits.values())
    bases = here, storage.join(here, config.root)
    return [config.file, *(storage.join(base, entry) for entry in entries for base in bases)]


def _other_splits(config: Config, data: Dataset) -> dict[str, list[str | None]]:
    """The image paths of the YAML's val and test, where they share no image with `data`."""
    lists: dict[str, list[str | None]] = {}
    own = set(data.paths)
    for name in _PARTS[1:]:
        if not any(name in split_words(split) for split in config.splits):
            continue
        try:
            paths = load_quietly(config.file, split=name).paths
        except DataError as error:
            warn(f"Left {name} out of {_YAML}. {error}")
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
