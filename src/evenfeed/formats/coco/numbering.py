"""The classes of a COCO file, numbered as in the training split's file beside it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError, UnavailableError
from evenfeed.data.ids import as_int64, distinct_class_ids
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.coco.evidence import COCO
from evenfeed.formats.coco.ids import IdTable
from evenfeed.formats.coco.parsing import parse
from evenfeed.formats.coco.schema import CategoryRecord
from evenfeed.formats.discovery.naming import split_words, words
from evenfeed.formats.discovery.siblings import sibling_sources
from evenfeed.formats.discovery.sniffing import head_and_tail
from evenfeed.formats.gathering import DeclaredClass, assign_labels
from evenfeed.formats.request import Request

_TRAINING = {"train", "trainval"}
_END_BYTES = 2**20
_CATEGORIES = re.compile(r'"categories"\s*:\s*(?=\[)')


class Numbering(NamedTuple):
    """Names and ids by dense label, and the label of each entry of the table (-1 if left out)."""

    classes: tuple[str, ...]
    ids: NDArray[np.int64]
    labels: NDArray[np.int64]
    training_ids: NDArray[np.int64] | None = None


def class_table(categories: Sequence[CategoryRecord], log: ProblemLog) -> IdTable:
    """It first gives each category a name and an id."""
    for row, record in enumerate(categories):
        if record.name is None:
            record.name = f"categories[{row}]" if record.id is None else str(record.id)
            log.add("missing_name", f"categories[{row}]", f"no name; called it {record.name!r}.")
        if record.id is None:
            record.id = record.name
    ids, names = [each.id for each in categories], [each.name for each in categories]
    return IdTable("categories", ids, names, log)


def numbering(table: IdTable, request: Request, log: ProblemLog) -> Numbering:
    """The ids stay the file's own, since results are scored against it."""
    own = _numbered(table, request.classes, log)
    train = _training_numbering(request)
    if train is None or set(own.classes).isdisjoint(train.classes):
        return own
    own_ids, train_ids = (dict(zip(n.classes, n.ids.tolist(), strict=True)) for n in (own, train))
    are_alike = all(a == b for a, b in zip(own.classes, train.classes, strict=False))
    if request.classes is None and not are_alike:
        classes = tuple(train_ids | own_ids)
        label_of = {name: label for label, name in enumerate(classes)}
        labels = np.array([label_of[name] for name in own.classes])[own.labels]
        own = Numbering(classes, _ids_of(classes, own_ids, train_ids), labels)
    return own._replace(training_ids=_ids_of(own.classes, train_ids, own_ids))


def _ids_of(
    names: Sequence[str], first: dict[str, int], second: dict[str, int]
) -> NDArray[np.int64]:
    """Each name's id in `first`, or else in `second` unless that is taken."""
    wishes = first | {name: id for name, id in second.items() if name not in first}
    id_of = dict(zip(wishes, distinct_class_ids(list(wishes.values())).tolist(), strict=True))
    return np.array([id_of[name] for name in names], np.int64)


def _numbered(table: IdTable, forced: tuple[str, ...] | None, log: ProblemLog) -> Numbering:
    names, numbers = list(map(str, table.names)), list(map(as_int64, table.ids))
    log.add_many(
        "id_spelling",
        "categories",
        [row for row, number in zip(table.records, numbers, strict=True) if number is None],
        "the id is absent or not a whole number; gave the class a new one.",
    )
    order = sorted(range(len(names)), key=lambda n: (numbers[n] is None, numbers[n], names[n]))
    declared = [DeclaredClass(table.ids[n], names[n], numbers[n]) for n in order]
    classes, ids, labels = assign_labels(
        declared, forced, log, lambda n: f"categories[{table.records[order[n]]}]"
    )
    return Numbering(classes, ids, labels[np.argsort(np.array(order, np.int64))])


def _training_numbering(request: Request) -> Numbering | None:
    """That of the file whose name differs least from this one's, and only in split and numbers."""
    if split_words(request.source.split) & _TRAINING:
        return None
    own = set(words(storage.stem_of(request.source.path)))
    differences = {
        other.path: own.symmetric_difference(words(storage.stem_of(other.path)))
        for other in sibling_sources(request.listing, request.source, COCO)
        if split_words(other.split) & _TRAINING
    }
    # A name such as dev is not among the usual words for splits.
    own_split = [] if split_words(request.source.split) else words(request.source.split)
    for path in sorted(differences, key=lambda path: len(differences[path])):
        if all(split_words(w) or w.isdigit() or w in own_split for w in differences[path]):
            try:
                log = ProblemLog(path)
                return _numbered(class_table(_categories_in(path), log), None, log)
            except UnavailableError:
                raise
            except DataError:  # No model was trained on a file that cannot be loaded.
                continue
    return None


def _categories_in(file: str) -> list[CategoryRecord]:
    """They nearly always lie at one end of the file, which may be far too large to parse twice."""
    ends = head_and_tail(file, _END_BYTES).decode(errors="replace")
    if len(starts := [match.end() for match in _CATEGORIES.finditer(ends)]) in (1, 2):
        with suppress(ValueError, RecursionError, msgspec.ValidationError):
            listed, end = json.JSONDecoder().raw_decode(ends, starts[0])
            if "\ufffd" not in (text := ends[starts[0] : end]) and listed:
                return msgspec.json.decode(text, type=list[CategoryRecord], strict=False)
    return parse(file).categories
