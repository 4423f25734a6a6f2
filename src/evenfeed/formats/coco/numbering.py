"""A COCO file's ids, and its classes, numbered as in the training split's file beside it."""

import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64, distinct_class_ids, plain_id, positions_of
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.coco.evidence import COCO
from evenfeed.formats.coco.parsing import CategoryRecord, Id, parse
from evenfeed.formats.discovery.naming import split_words, words
from evenfeed.formats.discovery.siblings import readable, sibling_sources
from evenfeed.formats.discovery.sniffing import head_and_tail
from evenfeed.formats.gathering import DeclaredClass, assign_labels
from evenfeed.formats.request import Request

_TRAINING = {"train", "trainval"}
_END_BYTES = 2**20
_CATEGORIES = re.compile(r'"categories"\s*:\s*(?=\[)')


class IdTable:
    """The ids that one of the file's lists declares, and the look-up of references to them.

    Attributes:
        records: The rows of the list that are kept: the first with each id.
        ids: Their ids, with 7.0 and "7" read as 7.
        names: Their names. Two records may share an id only if they share the name too.
        quoted: Whether the file writes all of them as numbers in quotes.
    """

    def __init__(
        self, table: str, written: Sequence[Id], names: Sequence[object], log: ProblemLog
    ) -> None:
        self._log = log
        self.records: list[int] = []
        self._position: dict[Id, int] = {}
        respelled = []
        for row, spelling in enumerate(written):
            value = spelling if type(spelling) is int else plain_id(spelling)
            if value in self._position:
                first = self.records[self._position[value]]
                if names[row] != names[first]:
                    raise DataError(
                        f"{log.file}: {table}[{first}] ({names[first]!r}) and {table}[{row}] "
                        f"({names[row]!r}) both have the id {value!r}, so an annotation may mean "
                        "either. Give each its own id. If the file was joined from several, load "
                        "those and join them with ef.concat."
                    )
                message = f"repeats {table}[{first}], with the id {value!r}; kept it once."
                log.add("duplicate_id", f"{table}[{row}]", message)
                continue
            if type(value) is not type(spelling):
                respelled.append(row)
            self._position[value] = len(self.records)
            self.records.append(row)
        self.ids, self.names = list(self._position), [names[row] for row in self.records]
        self.quoted = bool(self.ids) and all(
            isinstance(written[row], str) and isinstance(value, int)
            for row, value in zip(self.records, self.ids, strict=True)
        )
        log.add_many("id_spelling", table, respelled, "the id is not a JSON integer; read as one.")

    def look_up(self, field: str, references: Sequence[Id]) -> NDArray[np.int64]:
        """Each annotation's position in `ids`, or -1 if its `field` names none of them."""
        found = map(self._position.get, references, itertools.repeat(-1))
        positions = np.fromiter(found, np.int64, len(references))
        missed = np.flatnonzero(positions < 0).tolist()
        if missed:
            by_number = positions_of(map(as_int64, self.ids))
            positions[missed] = [by_number.get(as_int64(references[row]), -1) for row in missed]
            self._log.add_many(
                "id_spelling",
                "annotations",
                [row for row in missed if positions[row] >= 0],
                f"the {field} is not written as a JSON integer; matched it by its value.",
            )
        return positions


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
    alike = [
        path
        for path in sorted(differences, key=lambda path: len(differences[path]))
        if all(split_words(w) or w.isdigit() or w in own_split for w in differences[path])
    ]

    def read(path: str) -> Numbering:
        return _numbered(class_table(_categories_in(path), log := ProblemLog(path)), None, log)

    return next(readable(read, alike), None)


def _categories_in(file: str) -> list[CategoryRecord]:
    """They nearly always lie at one end of the file, which may be far too large to parse twice."""
    ends = head_and_tail(file, _END_BYTES).decode(errors="replace")
    if len(starts := [match.end() for match in _CATEGORIES.finditer(ends)]) in (1, 2):
        with suppress(ValueError, RecursionError, msgspec.ValidationError):
            listed, end = json.JSONDecoder().raw_decode(ends, starts[0])
            if "\ufffd" not in (text := ends[starts[0] : end]) and listed:
                return msgspec.json.decode(text, type=list[CategoryRecord], strict=False)
    return parse(file).categories
