"""From a command's PATH and options to the data: annotated images, or labels alone."""

import csv
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from evenfeed.cli import terminal
from evenfeed.cli.options import Source
from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError, EvenfeedWarning, warn
from evenfeed.data.dataset import Dataset
from evenfeed.data.ids import plain_id
from evenfeed.data.problems import Problem
from evenfeed.display import wording
from evenfeed.formats.discovery import search
from evenfeed.formats.discovery.folders import Folder
from evenfeed.formats.load import load_dataset
from evenfeed.labels.files.load import KALDI_FILES, load_labels
from evenfeed.labels.labels import Labels
from evenfeed.report.advice import literal
from evenfeed.report.subject import Subject

_DATASET_OPTIONS = ("images", "format", "classes", "exif")
_LABEL_OPTIONS = ("column", "ignore")
_ANNOTATION_SUFFIXES = (".json", ".xml", ".yaml", ".yml", ".tfrecord", ".tfrecords", ".record")
_LINE = 80


def load(source: Source, *, warns: bool = True) -> Subject:
    """`warns` sums the dataset's problems up in a warning."""
    if not source.path:
        raise ArgumentError("PATH is empty. Give a dataset's folder or file, such as `.`.")
    with terminal.status("Reading the annotations"):
        subject = _either(source)
    if not len(subject.labels):
        raise DataError(f"{subject.name} has no items. Check the path and the split.")
    problems = subject.dataset.problems if subject.dataset else ()
    refuse_problems(source, problems)
    if problems and warns:
        count = wording.counted(len(problems), "problem")
        warn(f"{count} repaired or dropped on loading; evenfeed inspect lists each.")
    return subject


def load_images(source: Source, command: str) -> tuple[Subject, Dataset]:
    subject = load(source)
    if subject.dataset is None:
        raise ArgumentError(
            f"{command} needs images, and {subject.name} has only labels. Give annotated images, "
            "or a folder with a subfolder for each class."
        )
    return subject, subject.dataset


def refuse_problems(source: Source, problems: Sequence[Problem]) -> None:
    if source.strict and problems:
        raise DataError(
            f"{problems[0]} --strict allows none, and evenfeed inspect without it lists "
            f"{wording.counted(len(problems), 'problem')}."
        )


@contextmanager
def without_warning(pattern: str) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"(?s).*{pattern}", EvenfeedWarning)
        yield


def quietly_load_dataset(path: str, **arguments: Any) -> Dataset:
    """The commands tell of its problems in their own words."""
    with without_warning("`.problems` lists them"):
        return load_dataset(path, **arguments)


def _either(source: Source) -> Subject:
    """The options and the name decide. Where they do not, annotations come first."""
    for_dataset, for_labels = _given(source, _DATASET_OPTIONS), _given(source, _LABEL_OPTIONS)
    if for_dataset and for_labels:
        raise ArgumentError(
            f"--{next(iter(for_dataset))} is for annotated images, and --{next(iter(for_labels))} "
            "for files of labels. Leave one out."
        )
    location = checks.location("PATH", source.path)
    suffix, is_file = storage.suffix_of(location), storage.is_file(location)
    if for_dataset:
        return _dataset(source)
    if for_labels or (is_file and suffix in (".csv", ".tsv")):
        folder = _kaldi_folder(source)
        if not folder and (storage.is_folder(location) or suffix in _ANNOTATION_SUFFIXES):
            raise ArgumentError(
                f"--{next(iter(for_labels))} is for files of labels, and {source.path} is not one. "
                "For annotated images, --classes names the classes to keep."
            )
        return _labels(source, folder or source.path)
    try:
        return _dataset(source)
    except DataError as refusal:
        if folder := _kaldi_folder(source):
            return _labels(source, folder)
        if (
            not is_file
            or suffix in _ANNOTATION_SUFFIXES
            or b"\0\0" in storage.read(location, 0, 4096)
        ):
            raise
        try:
            return _labels(source, source.path)
        except DataError as second:
            raise DataError(f"As annotations: {refusal} As labels: {second}") from second


def _dataset(source: Source) -> Subject:
    arguments = _given(source, ("split", *_DATASET_OPTIONS))
    if source.classes is not None:
        names = next(csv.reader([source.classes.replace("\n", " ")], skipinitialspace=True), [])
        arguments["classes"] = [name.strip() for name in names]
    data = quietly_load_dataset(source.path, **arguments)
    name = source.path if source.split is None else f"{source.path}, {source.split}"
    return Subject(name, Labels(data), data, _call("load_dataset", source.path, arguments))


def _labels(source: Source, path: str) -> Subject:
    if source.split is not None and path == source.path:
        raise ArgumentError(f"{path} holds labels, and no splits. Leave --split out.")
    arguments: dict[str, Any] = {}
    if source.column:
        arguments["column"] = source.column[0] if len(source.column) == 1 else list(source.column)
    if source.ignore is not None:
        arguments["ignore"] = plain_id(source.ignore)
    labels = load_labels(path, **arguments)
    return Subject(path, labels, None, _call("load_labels", path, arguments))


def _kaldi_folder(source: Source) -> str | None:
    """PATH, or the split's folder below it, found as annotations are. None if there are none."""
    root, seen = checks.location("PATH", source.path), []

    def find(folder: Folder) -> Iterator[search.Source]:
        if set(folder.files) & set(KALDI_FILES):
            seen.append(folder)
            yield search.Source(folder.path, storage.name_of(folder.path))

    if not storage.is_folder(root):
        return None
    try:
        kaldi = search.Format("kaldi", find, read=NotImplemented)
        below = search.find_annotations(root, [kaldi], source.split).source.path[len(root) :]
    except DataError:
        if seen:
            raise
        return None
    return f"{source.path.rstrip('/')}/{below.lstrip('/')}" if below else source.path


def _given(source: Source, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(source, name)) not in (None, [])}


def _call(function: str, path: str, arguments: dict[str, Any]) -> str:
    parts = [literal(path), *(f"{name}={literal(value)}" for name, value in arguments.items())]
    line = f"ef.{function}({', '.join(parts)})"
    if len(f"labels = {line}") <= _LINE:
        return line
    return f"ef.{function}(\n" + "".join(f"    {part},\n" for part in parts) + ")"
