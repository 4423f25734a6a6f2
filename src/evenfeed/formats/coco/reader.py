"""The reader of COCO and LVIS instance files."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.carried import CarriedFields, FileFields
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, id_array
from evenfeed.data.problems import ProblemLog, Suspect
from evenfeed.formats.coco.annotations import Annotations
from evenfeed.formats.coco.numbering import IdTable, class_table, numbering
from evenfeed.formats.coco.objects import read_objects
from evenfeed.formats.coco.parsing import CategoryRecord, Document, Id, ImageRecord, Piece, parse
from evenfeed.formats.request import Request
from evenfeed.images.stores import ImageFiles


def read(request: Request) -> Contents:
    file, log = parse(request.source.path), ProblemLog(request.source.path)
    annotations, records = _annotations(file, log), file.images.records

    image_ids = _image_ids(records, log)
    # LVIS names its images only by their URLs.
    urls = functools.cache(lambda: file.images.columns(coco_url=Any).get("coco_url"))
    names = [record.file_name or _name_in_url(urls(), row) for row, record in enumerate(records)]
    image_table = IdTable("images", image_ids, names, log)
    sizes = _sizes(records, image_table.records, log)
    items = image_table.look_up("image_id", annotations.image_ids)
    for row in np.flatnonzero(items < 0).tolist():
        message = f"no image has the id {annotations.image_ids[row]!r}; dropped the object."
        suspect = Suspect(-1, annotations.category_ids[row])
        log.add("unknown_image", annotations.place(row), message, suspect)

    categories = _categories(file, annotations, log)
    table = class_table(categories, log)
    classes, class_ids, label_of, training_ids = numbering(table, request, log)
    labels = _labels(annotations, items, table, label_of, log)
    del annotations.image_ids, annotations.category_ids
    objects, skeleton, rows, annotation_ids = read_objects(
        annotations, items, labels, sizes, log, categories, request
    )

    ids, kept = id_array(image_table.ids), image_table.records
    texts = [text if isinstance(text := records[row].text_id, str) else None for row in kept]
    has_texts = any(texts) and ids.dtype == np.int64
    images = _image_files(image_table, lambda row: _name_in_url(urls(), row), request, log)
    label_by_id = dict(zip(table.ids, label_of.tolist(), strict=True))
    others = file.images.others
    if len(others) > len(kept):
        others = others.take(np.array(kept, np.int64))
    fields = FileFields(
        top_level=file.top_level,
        images=others,
        annotations=annotations.others,
        image_ids=ids,
        annotation_ids=annotation_ids,
        is_crowd=annotations.is_crowd,
        class_names={
            id: classes[label]
            for id, label in sorted(label_by_id.items(), key=lambda pair: pair[1])
            if label >= 0
        },
    )
    places = np.stack([np.zeros(len(ids), np.int32), np.arange(len(ids), dtype=np.int32)], axis=1)
    absent, not_exhaustive = _checked_classes(file.images, kept, label_by_id, len(classes))
    # Above, a suspect's class is known by its id. `read_objects` knows it by ("label", label).
    class_names: dict[object, str] = {each.id: str(each.name) for each in categories}
    class_names |= {("label", label): name for label, name in enumerate(classes)}
    return Contents(
        origin=log.file,
        ids=id_array([t or n for t, n in zip(texts, image_table.ids, strict=True)])
        if has_texts
        else ids,
        images=images,
        sizes=sizes,
        classes=classes,
        class_ids=class_ids,
        objects=objects,
        problems=log.with_culprits(images.name, class_names),
        quoted_ids=image_table.quoted,
        quoted_class_ids=table.quoted,
        file_ids=ids if has_texts else None,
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
    annotations = Annotations(file.length or 0, file.annotations)
    if annotations and all(each is None for each in annotations.category_ids):
        raise DataError(
            f"No annotation in {log.file} has a category_id. COCO captions and panoptic segments "
            "are not supported: use the instances file."
        )
    return annotations


def _labels(
    annotations: Annotations,
    items: NDArray[np.int64],
    table: IdTable,
    label_of: NDArray[np.int64],
    log: ProblemLog,
) -> NDArray[np.int64]:
    """Each record's label, or -1."""
    declared = table.look_up("category_id", annotations.category_ids)
    if len(table.ids) > 1 and (declared < 0).any():
        used = {id for id in map(as_int64, set(annotations.category_ids)) if id is not None}
        for step in -1, 1:
            if {id + step for id in used} == set(table.ids):
                raise DataError(
                    f"The annotations of {log.file} use the category ids {min(used)} to "
                    f"{max(used)}, but its categories have {min(used) + step} to "
                    f"{max(used) + step}. {'Add 1 to' if step < 0 else 'Subtract 1 from'} the id "
                    "of each category."
                )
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
    log.add_many(
        "missing_size",
        "images",
        [rows[item] for item in np.flatnonzero(unknown)],
        "no usable width and height; they will be read from the image.",
        np.flatnonzero(unknown),
    )
    return sizes.astype(np.int64, order="C")


def _name_in_url(urls: Sequence[Any] | None, row: int) -> str:
    """As in val2017/000000000139.jpg."""
    return "/".join(urls[row].split("/")[-2:]) if urls and isinstance(urls[row], str) else ""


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


def _categories(file: Document, annotations: Annotations, log: ProblemLog) -> list[CategoryRecord]:
    if file.categories or not annotations:
        return file.categories
    log.add("missing_categories", "top level", "no 'categories'; named each class by its id.")
    used = dict.fromkeys(annotations.category_ids)
    return [CategoryRecord(value, str(value)) for value in used if value is not None]
