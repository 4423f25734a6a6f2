"""`load_labels`: Kaldi's files, lists of paths, and tables."""

import os
import re
from collections.abc import Sequence

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.labels.counts import ClassName
from evenfeed.labels.files import lists, manifests, parquet, tables
from evenfeed.labels.files.text import plain_name, read_text
from evenfeed.labels.labels import Labels

KALDI_FILES = ("category2utt", "utt2spk", "spk2utt", "utt2lang")
_OTHER_KIND = "(lang|category|accent|dialect|emo|emotion|gender|age|domain|label|class)"
_OTHER_KALDI_FILE = re.compile(f"utt2{_OTHER_KIND}|{_OTHER_KIND}2utt")
_LENGTHS_NAME = re.compile(r"(utt|reco)2(dur|num_frames|num_samples)|(speech|text|feats)_shape")
_KALDI_NAME = re.compile(r"(?P<by_category>[a-z]2utt)|utt2[a-z]", re.IGNORECASE)


def load_labels(
    path: str | os.PathLike[str],
    column: str | Sequence[str] | None = None,
    *,
    ignore: ClassName | None = None,
) -> Labels:
    """Read a file of labels. The items' names, where it has them, are the result's `keys`.

    Args:
        path: One of these.
            A CSV or TSV table with a label column, or with a column of 0 and 1 per class. Items
            are its rows, in order; if it has box columns, its files.
            A list with lines `path id id ...`. Items are its lines, in order.
            A Parquet file, with the same columns or with a Hugging Face `ClassLabel`.
            A NeMo or Lhotse manifest, which may be gzipped. Items are its lines, in order.
            Kaldi's `category2utt`, `spk2utt`, `utt2spk` or `utt2lang`, or their folder. Items are
            in key order.
        column: The table's label column, or the manifest's field. By default, the one with a name
            such as "label". A list names the multi-hot columns, in a table that has others too.
        ignore: A label that means no class, such as -1.

    Raises:
        DataError: If the file cannot be read, or can be read in more than one way.

    Example:
        >>> np.savetxt("utt2spk", ["u1 low", "u2 high", "u3 low"], fmt="%s")
        >>> labels = ef.load_labels("utt2spk")
        >>> labels.keys.tolist(), labels.classes, labels.item_counts.tolist()
        (['u1', 'u2', 'u3'], ('high', 'low'), [1, 2])
    """
    file = checks.location("path", path)
    if column is not None and not isinstance(column, str):
        wanted = "a column's name, or a list of them"
        names = checks.sequence("column", column, wanted) or [column]
        column = [checks.instance("column", name, str, wanted) for name in names]
    if storage.is_folder(file):
        file = _kaldi_file_in(file)
    if storage.suffix_of(file) in (".parquet", ".pq"):
        return Labels(parquet.read(file, column, ignore))
    if _LENGTHS_NAME.fullmatch(storage.stem_of(plain_name(file))):
        warn(f"{file} holds lengths, and each is read as a class. Use ef.load_lengths for it.")
    text = read_text(file)
    if manifests.is_manifest(file, text):
        if isinstance(column, list):
            raise ArgumentError(f"column must name one field of the manifest {file}, got {column}.")
        return Labels(manifests.read_manifest_labels(manifests.parse(file, text), column, ignore))
    suffix = storage.suffix_of(plain_name(file))
    if suffix in (".xml", ".yaml", ".yml") or "\0" in text:
        raise DataError(
            f"{file} is not a table, list, manifest or Kaldi file. For annotations, use "
            "ef.load_dataset."
        )
    is_table = suffix in (".csv", ".tsv")
    if not is_table and (kaldi := _KALDI_NAME.search(storage.name_of(file))):
        if column is not None:
            raise ArgumentError(f"column={column!r} is for tables, and {file} is a Kaldi file.")
        return Labels(lists.read_kaldi(file, text, ignore, by_category=bool(kaldi["by_category"])))
    if is_table or column is not None or tables.looks_like_table(text):
        return Labels(tables.read(file, text, column, ignore))
    return Labels(lists.read_list(file, text, ignore))


def _kaldi_file_in(folder: str) -> str:
    for name in KALDI_FILES:
        if storage.is_file(file := storage.join(folder, name)):
            kind = name.removeprefix("utt2").removesuffix("2utt")
            others = filter(_OTHER_KALDI_FILE.fullmatch, storage.entries(folder)[0])
            if rivals := sorted(other for other in others if kind not in other):
                warn(
                    f"{folder}: the labels are taken from {name}, though it also has "
                    f"{' and '.join(rivals)}. To choose, name the file: "
                    f"ef.load_labels({storage.join(folder, rivals[0])!r})."
                )
            return file
    raise DataError(
        f"{folder} has none of {', '.join(KALDI_FILES)}. Name the file of labels; for a folder of "
        "annotated images, use ef.load_dataset."
    )
