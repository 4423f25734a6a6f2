"""From a command's PATH and options to the data: annotated images, or labels alone."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from evenfeed.cli.options import Source
from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError, redacted, warn
from evenfeed.core.files import is_file_name
from evenfeed.core.spacing import evenly_spaced
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import plain_id
from evenfeed.data.problems import Problem, faults_among
from evenfeed.display import progress, wording
from evenfeed.formats.discovery.answers import Absent, ChoiceError, Found, require_found
from evenfeed.formats.discovery.evidence import Evidence
from evenfeed.formats.discovery.evidence import Source as Annotations
from evenfeed.formats.discovery.image_search import is_there
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import split_words
from evenfeed.formats.discovery.roles import split_role
from evenfeed.formats.discovery.search import discover_in_folder
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.load import find_splits, load_quietly
from evenfeed.formats.splits import read_each
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.labels.files.lengths import load_lengths
from evenfeed.labels.files.load import KALDI_FILES, load_labels
from evenfeed.labels.files.paths import files_at, kind_of
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.report.advice import literal
from evenfeed.report.subject import Subject
from evenfeed.sampling.strategies.balanced import Balanced

_NUMERIC_OPTIONS = ("void", "bands", "value_range", "flip_order")
_PLAIN_OPTIONS = ("images", "format", "classes", "exif", "masks", "ignore_as_crowd", "box_format")
_DATASET_OPTIONS = (*_PLAIN_OPTIONS, "dtype", *_NUMERIC_OPTIONS)
_LABEL_OPTIONS = ("column", "ignore", "separator")
_ANNOTATION_SUFFIXES = (".json", ".xml", ".yaml", ".yml", ".tfrecord", ".tfrecords", ".record")
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".tar", ".jsonl")
_TABLE_FORMATS = ("csv", "huggingface", "webdataset")
_JSON_LINES = Signature(rb"\A.*\}\s*\n\{", within=2**16)
_LINE = 80
_PROBES = 16


def load(source: Source, *, warns: bool = True, wants_images: bool = False) -> Subject:
    """If `warns` is true, the dataset's problems are summed up in one warning.

    Unless the command `wants_images`, a CSV table of classes is read as labels alone, and
    labels must be of one split.
    """
    with progress.status("Reading the annotations"):
        subject = _dataset_or_labels(source, wants_images)
    if not len(subject.labels):
        raise DataError(f"{subject.name} has no items. Check the path and the split.")
    splits = sorted(set(map(split_role, count_table_of(subject.labels).splits)) - {""})
    if len(splits) > 1 and source.split is None and not wants_images:
        raise DataError(
            f"{subject.name} has the splits {', '.join(splits)}, and labels alone are read whole. "
            "Give a file that has only one of them, or join them with --split all."
        )
    report_problems(source, subject.dataset.problems if subject.dataset else (), warns=warns)
    return subject


def with_lengths(subject: Subject) -> Subject:
    """With the lengths in the labels' own table or Kaldi folder, if every item has one."""
    if not (path := subject.labels_path):
        return subject
    is_kaldi_file = "utt" in storage.name_of(path) and not storage.suffix_of(path)
    if is_kaldi_file and not storage.is_folder(path):
        path = path.rpartition("/")[0] or "."
    elif not (storage.is_folder(path) or kind_of(path) in (*_TABLE_SUFFIXES, ".json", ".gz")):
        return subject
    with suppress(ArgumentError, DataError):
        lengths = load_lengths(path, keys := subject.labels.keys)
        Balanced(subject.labels, lengths=lengths)  # It refuses a class whose lengths are all 0.
        code = (
            f"ef.load_lengths({literal(redacted(path))}{'' if keys is None else ', labels.keys'})"
        )
        return replace(subject, lengths=lengths, lengths_code=code)
    return subject


def report_problems(source: Source, problems: Sequence[Problem], *, warns: bool = True) -> None:
    if source.strict and (faults := faults_among(problems)):
        raise DataError(
            f"{faults[0]} --strict allows none, and evenfeed inspect without it lists "
            f"{wording.counted(len(problems), 'problem')}."
        )
    if problems and warns:
        count = wording.counted(len(problems), "problem")
        warn(f"{count} repaired or dropped on loading; evenfeed inspect lists each.")


def find(source: Source) -> list[Found]:
    """Where the annotations of the chosen splits are. Without --split, every split is chosen."""
    return find_splits(_path(source), **_arguments(source))


def changes_reading(source: Source) -> bool:
    """Whether an option makes the data other than what its files say to another tool."""
    return bool(_given(source, _DATASET_OPTIONS).keys() - {"format"})


def load_splits(source: Source, splits: Sequence[Found]) -> list[tuple[Found, Contents]]:
    """Each of these answers of `find` by itself."""
    arguments = _arguments(source)

    def read(found: Found) -> Contents:
        return contents_of(load_quietly(source.path, found=found, **arguments))

    return read_each(splits, read)


def _path(source: Source) -> str:
    if not source.path:
        raise ArgumentError("PATH is empty. Give a dataset's folder or file, such as `.`.")
    return source.path


def load_images(source: Source, command: str) -> tuple[Subject, Dataset]:
    subject = load(source, wants_images=True)
    if subject.dataset is None:
        raise ArgumentError(
            f"{command} needs images, and {subject.name} has only labels. Give annotated images, "
            "or a folder with a subfolder for each class. For a table, give the folder of its "
            "images as --images."
        )
    return subject, subject.dataset


def _dataset_or_labels(source: Source, wants_images: bool) -> Subject:
    """The options and the file's name decide. Where they do not, annotations are tried first."""
    for_dataset, for_labels = _given(source, _DATASET_OPTIONS), _given(source, _LABEL_OPTIONS)
    location = checks.location("PATH", _path(source))
    suffix, is_file = kind_of(location), storage.is_file(location)
    if suffix == ".json" and is_file and not for_dataset and _JSON_LINES.matches(location):
        return _labels(source, source.path)  # NeMo's manifests have that suffix.
    is_table = source.format in _TABLE_FORMATS or suffix in _TABLE_SUFFIXES
    # One column may as well be that of a dataset's classes.
    is_shared = "ignore" not in for_labels and len(source.column or ()) <= 1
    if is_shared and (is_table or (for_labels and not is_file and _holds_tables(source))):
        if for_dataset or not (is_table or _has_shards(location)):
            return _dataset(source)
        if subject := _table_as_dataset(source, wants_images):
            return subject
    if for_dataset and for_labels:
        raise ArgumentError(
            f"--{next(iter(for_dataset)).replace('_', '-')} is for annotated images, and "
            f"--{next(iter(for_labels))} for files of labels. Leave one out."
        )
    if for_dataset:
        return _dataset(source)
    if for_labels or is_table:
        folder = _kaldi_folder(source)
        if not folder and (not files_at(location) or suffix in _ANNOTATION_SUFFIXES):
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
        is_binary = is_file and b"\0\0" in storage.read(location, 0, 4096)
        if is_binary or suffix in _ANNOTATION_SUFFIXES or not (is_file or _has_shards(location)):
            raise
        try:
            return _labels(source, source.path)
        except DataError as second:
            raise DataError(f"As annotations: {refusal} As labels: {second}") from second


def _holds_tables(source: Source) -> bool:
    """Whether a folder's annotations are in a format that has columns."""
    with suppress(ArgumentError, DataError):
        return find(replace(source, split=None))[0].format in _TABLE_FORMATS
    return False


def _has_shards(location: str) -> bool:
    """Whether it is a folder or a glob of one split's tables."""
    with suppress(DataError):
        files = set(files_at(location)) - {location}
        return any(kind_of(file) in _TABLE_SUFFIXES for file in files)
    return False


def _table_as_dataset(source: Source, wants_images: bool) -> Subject | None:
    """None if the table is to be read as labels alone, which would join any splits in it."""
    try:
        subject = _dataset(source)
    except ChoiceError:
        raise
    except DataError:
        return None
    assert subject.dataset is not None
    images = contents_of(subject.dataset).images

    def has_image(item: int) -> bool:
        """A table may as well name or embed sounds."""
        name, path = images.original_name(item) or "", images.path(item)
        is_other = is_file_name(name) and storage.suffix_of(name) not in IMAGE_SUFFIXES
        return (subject.has_boxes or not is_other) and (not path or is_there(path))

    is_wanted = wants_images or subject.has_boxes or subject.format != "csv"
    has_images = is_wanted and any(map(has_image, evenly_spaced(range(len(images)), _PROBES)))
    return subject if has_images or source.split not in (None, "all") else None


def _arguments(source: Source) -> dict[str, Any]:
    """Those of `load_dataset`."""
    arguments = _given(source, ("split", "separator", *_DATASET_OPTIONS))
    if source.ignore is not None or len(source.column or ()) > 1:
        raise ArgumentError("--ignore and a second --column are for labels alone. Leave them out.")
    if source.column:
        arguments["column"] = source.column[0]
    if source.classes is not None:
        names = next(csv.reader([source.classes.replace("\n", " ")], skipinitialspace=True), [])
        arguments["classes"] = [name.strip() for name in names]
    return arguments | {n: _numbers(n, arguments[n]) for n in _NUMERIC_OPTIONS if n in arguments}


def _dataset(source: Source) -> Subject:
    arguments = _arguments(source)
    data = load_quietly(source.path, **arguments)
    name = source.path if source.split is None else f"{source.path}, {source.split}"
    code, config = _call("load_dataset", source.path, arguments), _yolo_config(data, arguments)
    return Subject(redacted(name), Labels(data), data, code, config)


def _yolo_config(data: Dataset, arguments: dict[str, Any]) -> str | None:
    """Ultralytics reads a local YAML's training split, needs a val, and knows no other option."""
    contents, file = contents_of(data), contents_of(data).origin
    is_plain = arguments.keys() == {"split"} and split_words(arguments["split"]) == {"train"}
    is_local_yaml = storage.suffix_of(file) in (".yaml", ".yml") and not storage.is_url(file)
    return file if contents.format == "yolo" and is_plain and is_local_yaml else None


def _labels(source: Source, path: str) -> Subject:
    if source.split not in (None, "all") and path == source.path:
        raise ArgumentError(
            f"{path} holds labels alone, which are read whole. Leave --split out, and give a file "
            "or folder that has only that split."
        )
    arguments = _given(source, ("separator",))
    if source.column:
        arguments["column"] = source.column[0] if len(source.column) == 1 else list(source.column)
    if source.ignore is not None:
        arguments["ignore"] = plain_id(source.ignore)
    labels = load_labels(path, **arguments)
    code = _call("load_labels", path, arguments)
    return Subject(redacted(path), labels, None, code, labels_path=path)


def _kaldi_folder(source: Source) -> str | None:
    """The Kaldi folder of the wanted split, at or below PATH. It is None if PATH has no such data.

    Once there is any Kaldi folder, a split that is missing or ambiguous is an error.
    """

    def rule(folder: Folder, _: Listing) -> list[Annotations]:
        has_labels = any(name in folder.files for name in KALDI_FILES)
        return [Annotations(folder.path, storage.name_of(folder.path))] * has_labels

    root, listing = checks.location("PATH", source.path), Listing()
    kaldi = Evidence("kaldi", (rule,))
    if not storage.is_folder(root):
        return None
    try:
        answer = discover_in_folder(listing, root, [kaldi])
    except DataError:  # A folder cannot be listed, so the caller's own error stands.
        return None
    if isinstance(answer, Absent):
        return None
    if source.split is not None:
        answer = discover_in_folder(listing, root, [kaldi], source.split)
    below = require_found(answer).source.path[len(root) :]
    return f"{source.path.rstrip('/')}/{below.lstrip('/')}" if below else source.path


def _numbers(option: str, text: str) -> Any:
    """A list of numbers, or one as --void. Other text stays, for the library to judge."""
    try:
        numbers = [float(part) for part in text.strip("()[] ").replace(",", " ").split()]
    except ValueError:
        return text
    whole = [int(number) if number.is_integer() else number for number in numbers]
    return whole[0] if len(whole) == 1 and option == "void" else whole


def _given(source: Source, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(source, name)) not in (None, [])}


def _call(function: str, path: str, arguments: dict[str, Any]) -> str:
    parts = [literal(path), *(f"{name}={literal(value)}" for name, value in arguments.items())]
    parts = list(map(redacted, parts))
    line = f"ef.{function}({', '.join(parts)})"
    if len(f"labels = {line}") <= _LINE:
        return line
    return f"ef.{function}(\n" + "".join(f"    {part},\n" for part in parts) + ")"
