"""The reader of COCO and LVIS instance files.

The classes are numbered as in the training split's file beside it.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.storage import readable
from evenfeed.data.carried import CarriedFields, FileFields
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, distinct_class_ids, id_array, plain_id, positions_of
from evenfeed.data.problems import ProblemLog, Suspect
from evenfeed.formats.coco.annotations import Annotations
from evenfeed.formats.coco.evidence import COCO
from evenfeed.formats.coco.objects import read_objects
from evenfeed.formats.coco.parsing import CategoryRecord, Document, Id, ImageRecord, Piece, parse
from evenfeed.formats.discovery.naming import split_words, splits_named, words
from evenfeed.formats.discovery.siblings import sibling_sources, training_folder
from evenfeed.formats.discovery.sniffing import head_and_tail
from evenfeed.formats.gathering import MISSING_SIZE, DeclaredClass, assign_labels, refuse_off_by_one
from evenfeed.formats.request import Request
from evenfeed.images.stores import ImageFiles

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
            matched = [row for row in missed if positions[row] >= 0]
            message = f"the {field} is not written as a JSON integer; matched it by its value."
            self._log.add_many("id_spelling", "annotations", matched, message)
        return positions


def read(request: Request) -> Contents:
    file, log = parse(request.source.path), ProblemLog(request.source.path)
    annotations, records = _annotations(file, log), file.images.records

    urls = functools.cache(lambda: file.images.columns(coco_url=Any).get("coco_url"))

    def in_url(row: int) -> str:
        """LVIS names its images only by their URLs, which end as in val2017/000000000139.jpg."""
        url = column[row] if (column := urls()) else None
        return "/".join(url.split("/")[-2:]) if isinstance(url, str) else ""

    names = [record.file_name or in_url(row) for row, record in enumerate(records)]
    image_table = IdTable("images", _image_ids(records, log), names, log)
    sizes = _sizes(records, image_table.records, log)
    annotations.items = image_table.look_up("image_id", annotations.image_ids)
    for row in np.flatnonzero(annotations.items < 0).tolist():
        message = f"no image has the id {annotations.image_ids[row]!r}; dropped the object."
        suspect = Suspect(-1, annotations.category_ids[row])
        log.add("unknown_image", annotations.place(row), message, suspect)

    categories = file.categories
    if annotations and not categories:
        log.add("missing_categories", "top level", "no 'categories'; named each class by its id.")
        used = dict.fromkeys(annotations.category_ids)
        categories = [CategoryRecord(value, str(value)) for value in used if value is not None]
    table = _class_table(categories, log)
    classes, class_ids, label_of, training_ids = _numbering(table, request, log)
    annotations.labels = _labels(annotations, table, label_of)
    del annotations.image_ids, annotations.category_ids
    objects, skeleton, rows, annotation_ids = read_objects(annotations, sizes, categories, request)

    ids, kept, file_ids = id_array(image_table.ids), image_table.records, None
    images = _image_files(image_table, in_url, request, log)
    label_by_id = dict(zip(table.ids, label_of.tolist(), strict=True))
    in_order = sorted(label_by_id.items(), key=lambda pair: pair[1])
    others = file.images.others
    fields = FileFields(
        top_level=file.top_level,
        images=others.take(np.array(kept, np.int64)) if len(others) > len(kept) else others,
        annotations=annotations.others,
        image_ids=ids,
        annotation_ids=annotation_ids,
        is_crowd=annotations.is_crowd,
        class_names={id: classes[label] for id, label in in_order if label >= 0},
    )
    texts = [text if isinstance(text := records[row].text_id, str) else None for row in kept]
    if any(texts) and ids.dtype == np.int64:
        ids, file_ids = id_array([t or n for t, n in zip(texts, image_table.ids, strict=True)]), ids
    places = np.stack([np.zeros(len(ids), np.int32), np.arange(len(ids), dtype=np.int32)], axis=1)
    absent, not_exhaustive = _checked_classes(file.images, kept, label_by_id, len(classes))
    # Above, a suspect's class is known by its id. `read_objects` knows it by ("label", label).
    class_names: dict[object, str] = {each.id: str(each.name) for each in categories}
    class_names |= {("label", label): name for label, name in enumerate(classes)}
    return Contents(
        origin=log.file,
        ids=ids,
        images=images,
        sizes=sizes,
        classes=classes,
        class_ids=class_ids,
        objects=objects,
        problems=log.with_culprits(images.name, class_names),
        quoted_ids=image_table.quoted,
        quoted_class_ids=table.quoted,
        file_ids=file_ids,
        training_ids=training_ids,
        carried=CarriedFields((fields,), places, rows),
        checked_absent=absent,
        not_exhaustive=not_exhaustive,
        skeleton=skeleton,
        masks_are_label_maps=file.masks_are_label_maps,
    )


def _annotations(file: Document, log: ProblemLog) -> Annotations:
    if file.length is None:
        log.add("missing_annotations", "top level", "no 'annotations'; every image is background.")
    annotations = Annotations(file.length or 0, file.annotations, log)
    if annotations and all(each is None for each in annotations.category_ids):
        raise DataError(
            f"No annotation in {log.file} has a category_id. COCO captions and panoptic segments "
            "are not supported: use the instances file."
        )
    return annotations


def _labels(annotations: Annotations, table: IdTable, label_of: NDArray[Any]) -> NDArray[np.int64]:
    """Each record's label, or -1."""
    items, log = annotations.items, annotations.log
    declared = table.look_up("category_id", annotations.category_ids)
    if (declared < 0).any():
        refuse_off_by_one(map(as_int64, set(annotations.category_ids)), table.ids, log.file)
    labels = np.append(label_of, -1)[declared]
    for row in np.flatnonzero((labels < 0) & (items >= 0)).tolist():
        fault = f"no category has the id {annotations.category_ids[row]!r}"
        if declared[row] >= 0:
            fault = f"{table.names[declared[row]]!r} is not in classes="
        suspect = Suspect(items[row], annotations.category_ids[row])
        log.add("unknown_class", annotations.place(row), f"{fault}; dropped the object.", suspect)
    return labels


def _checked_classes(
    images: Piece, rows: list[int], label_of: Mapping[Any, int], classes: int
) -> tuple[Any, Any]:
    """`checked_absent` and `not_exhaustive`, which only LVIS lists."""
    absent = images.columns(neg_category_ids=Any).get("neg_category_ids", ())
    if all(ids is None for ids in absent):
        return None, None
    from scipy.sparse import csr_array

    def table(column: Sequence[Any]) -> Any:
        cells = [
            item * classes + label
            for item, row in enumerate(rows)
            if column and type(column[row]) is list
            for id in column[row]
            if (label := label_of.get(as_int64(id), -1)) >= 0
        ]
        places = np.divmod(np.unique(np.array(cells, np.int64)), max(classes, 1))
        return csr_array((np.ones(len(places[0]), bool), places), (len(rows), classes))

    partial = images.columns(not_exhaustive_category_ids=Any).values()
    return table(absent), table(next(iter(partial), ()))


def _image_ids(images: Sequence[ImageRecord], log: ProblemLog) -> list[Id]:
    ids = [record.id for record in images]
    unnamed = [row for row, value in enumerate(ids) if value is None]
    for row in unnamed:
        ids[row] = images[row].file_name or f"images[{row}]"
    log.add_many("missing_id", "images", unnamed, "no id; used the file name.")
    return ids


def _sizes(images: Sequence[ImageRecord], rows: list[int], log: ProblemLog) -> NDArray[np.int64]:
    written = [[images[row].height for row in rows], [images[row].width for row in rows]]
    sizes = np.array(written, np.float64).T
    unknown = ~((sizes >= 1) & (sizes < 2**31) & (sizes == np.floor(sizes))).all(axis=1)
    sizes[unknown] = -1
    items = np.flatnonzero(unknown)
    log.add_many("missing_size", "images", [rows[item] for item in items], MISSING_SIZE, items)
    return sizes.astype(np.int64, order="C")


def _image_files(
    table: IdTable, in_url: Callable[[int], str], request: Request, log: ProblemLog
) -> ImageFiles:
    def as_written(item: int) -> str:
        name = str(table.names[item]).replace("\\", "/")
        return name or f"<images[{table.records[item]}] has no file_name>"

    nameless = [row for row, name in zip(table.records, table.names, strict=True) if not name]
    log.add_many("missing_file_name", "images", nameless, "no file_name; it cannot be read.")
    spellings = [as_written, lambda item: in_url(table.records[item])]
    here = storage.parent(request.source.path)
    folder, names = request.locate_images(here, spellings, len(table.records))
    return ImageFiles.of(folder, names, request.decode_rule("ignore"))


class Numbering(NamedTuple):
    """Names and ids by dense label, and the label of each entry of the table (-1 if left out)."""

    classes: tuple[str, ...]
    ids: NDArray[np.int64]
    labels: NDArray[np.int64]
    training_ids: NDArray[np.int64] | None = None


def _class_table(categories: Sequence[CategoryRecord], log: ProblemLog) -> IdTable:
    """It first gives each category a name and an id."""
    for row, record in enumerate(categories):
        if record.name is None:
            record.name = f"categories[{row}]" if record.id is None else str(record.id)
            log.add("missing_name", f"categories[{row}]", f"no name; called it {record.name!r}.")
        if record.id is None:
            record.id = record.name
    ids, names = [each.id for each in categories], [each.name for each in categories]
    return IdTable("categories", ids, names, log)


def _numbering(table: IdTable, request: Request, log: ProblemLog) -> Numbering:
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


def _ids_of(names: Sequence[str], first: dict[str, int], second: dict[str, int]) -> NDArray[Any]:
    """Each name's id in `first`, or else in `second` unless that is taken."""
    wishes = first | {name: id for name, id in second.items() if name not in first}
    id_of = dict(zip(wishes, distinct_class_ids(list(wishes.values())).tolist(), strict=True))
    return np.array([id_of[name] for name in names], np.int64)


def _numbered(table: IdTable, forced: tuple[str, ...] | None, log: ProblemLog) -> Numbering:
    names, numbers = list(map(str, table.names)), list(map(as_int64, table.ids))
    rows = [row for row, number in zip(table.records, numbers, strict=True) if number is None]
    message = "the id is absent or not a whole number; gave the class a new one."
    log.add_many("id_spelling", "categories", rows, message)
    order = sorted(range(len(names)), key=lambda n: (numbers[n] is None, numbers[n], names[n]))
    declared = [DeclaredClass(table.ids[n], names[n], numbers[n]) for n in order]
    classes, ids, labels = assign_labels(
        declared, forced, log, lambda n: f"categories[{table.records[order[n]]}]"
    )
    return Numbering(classes, ids, labels[np.argsort(np.array(order, np.int64))])


def _training_numbering(request: Request) -> Numbering | None:
    """That of the file whose name differs least from this one's.

    Where each name has a word that the other lacks, as in lvis_val and instances_train, the files
    are of different datasets.
    """
    listing, source = request.listing, request.source
    if split_words(source.split) & _TRAINING:
        return None

    def own_words(path: str) -> set[str]:
        return set(words(storage.stem_of(path)))

    def other_words(path: str) -> set[str]:
        return {word for word in own_words(path) if not (splits_named(word) or word.isdigit())}

    own, others = own_words(source.path), other_words(source.path)
    siblings = sibling_sources(listing, source, COCO)
    files = [*dict.fromkeys(each.path for each in siblings if split_words(each.split) & _TRAINING)]
    files.sort(key=lambda path: (-len(other_words(path)), len(own ^ own_words(path))))
    # A lone file may have more words, as train_aug has beside val, or any name in a folder train.
    needed = others if split_words(storage.stem_of(source.path)) else set()
    is_lone = len(files) == 1 and needed <= other_words(files[0])
    alike = [path for path in files if is_lone or other_words(path) <= others]
    # Only the folders may name the splits, as in fish_train/result.json and fish_val/result.json.
    holder = source._replace(path=storage.parent(source.path), is_folder=True, peers=())
    if not splits_named(source.split) and (train := training_folder(listing, holder)):
        alike.append(storage.join(train, storage.name_of(source.path)))

    def read(path: str) -> Numbering:
        return _numbered(_class_table(_categories_in(path), log := ProblemLog(path)), None, log)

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
