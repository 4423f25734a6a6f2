"""The reader of COCO and LVIS instance files."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, id_array
from evenfeed.data.problems import ProblemLog, Suspect
from evenfeed.formats.coco.annotations import Annotations
from evenfeed.formats.coco.ids import IdTable
from evenfeed.formats.coco.objects import read_objects
from evenfeed.formats.coco.schema import CategoryRecord, CocoFile, Id, ImageRecord, parse, pieces
from evenfeed.formats.gathering import DeclaredClass, assign_labels
from evenfeed.formats.request import Request
from evenfeed.images.stores import ImageFiles


def read(request: Request) -> Contents:
    file = parse(request.source.path)
    log = ProblemLog(request.source.path)
    if file.annotations is None:
        log.add("missing_annotations", "top level", "no 'annotations'; every image is background.")
    annotations = _annotations(file.annotations or [], log.file)

    image_table = IdTable("images", _image_ids(file.images, log), log)
    sizes = _sizes(file.images, image_table.records, log)
    items = image_table.look_up("image_id", annotations.image_ids)
    for row in np.flatnonzero(items < 0).tolist():
        message = f"no image has the id {annotations.image_ids[row]!r}; dropped the object."
        suspect = Suspect(-1, annotations.category_ids[row])
        log.add("unknown_image", annotations.place(row), message, suspect)

    categories = _categories(file, annotations, log)
    class_table = IdTable("categories", [record.id for record in categories], log)
    classes, class_ids, label_of = _classes(categories, class_table, request.classes, log)
    declared = class_table.look_up("category_id", annotations.category_ids)
    labels = np.append(label_of, -1)[declared]
    for row in np.flatnonzero((labels < 0) & (items >= 0)).tolist():
        fault = f"no category has the id {annotations.category_ids[row]!r}"
        if declared[row] >= 0:
            fault = f"{categories[class_table.records[declared[row]]].name!r} is not in classes="
        suspect = Suspect(items[row], annotations.category_ids[row])
        log.add("unknown_class", annotations.place(row), f"{fault}; dropped the object.", suspect)
    del declared, annotations.image_ids, annotations.category_ids

    objects, skeleton = read_objects(
        annotations, items, labels, sizes, log, categories, ignore_as_crowd=request.ignore_as_crowd
    )
    records, ids = [file.images[row] for row in image_table.records], id_array(image_table.ids)
    texts = [record.text_id if isinstance(record.text_id, str) else None for record in records]
    has_texts = any(texts) and ids.dtype == np.int64
    parents = (categories[row].supercategory for row in class_table.records)
    images = _image_files(file.images, image_table.records, request, log)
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
        quoted_class_ids=class_table.quoted,
        file_ids=ids if has_texts else None,
        supercategories={
            classes[label]: parent
            for label, parent in zip(label_of.tolist(), parents, strict=True)
            if label >= 0 and parent and isinstance(parent, str)
        },
        checked_absent=_absences(records, class_table, label_of, len(classes)),
        skeleton=skeleton,
        masks_are_label_maps=file.masks_are_label_maps,
    )


def _annotations(records: list[Any], file: str) -> Annotations:
    annotations = Annotations(len(records), pieces(records, file))
    if annotations and all(each is None for each in annotations.category_ids):
        raise DataError(
            f"No annotation in {file} has a category_id. COCO captions and panoptic segments are "
            "not supported: use the instances file."
        )
    return annotations


def _absences(
    images: Sequence[ImageRecord], table: IdTable, label_of: NDArray[np.int64], classes: int
) -> Any:
    """LVIS lists for each image the classes that were looked for in vain. Other files give None."""
    if not any(len(record.neg_category_ids) for record in images):
        return None
    from scipy.sparse import csr_array

    label_by_id = dict(zip(table.ids, label_of.tolist(), strict=True))
    cells = {
        (item, label)
        for item, record in enumerate(images)
        for number in re.findall(rb"-?\d{1,18}", record.neg_category_ids)
        if (label := label_by_id.get(int(number), -1)) >= 0
    }
    places = tuple(np.array(sorted(cells), np.int64).reshape(-1, 2).T)
    return csr_array((np.ones(len(cells), bool), places), (len(images), classes))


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
        lambda row: Suspect(rows.index(row)),
    )
    return sizes.astype(np.int64, order="C")


def _image_files(
    images: Sequence[ImageRecord], rows: list[int], request: Request, log: ProblemLog
) -> ImageFiles:
    def from_url(item: int) -> str:
        """LVIS names its images only by a URL that ends in val2017/000000000139.jpg."""
        return "/".join((images[rows[item]].coco_url or "").split("/")[-2:])

    def as_written(item: int) -> str:
        name = (images[rows[item]].file_name or "").replace("\\", "/")
        return name or from_url(item) or f"<images[{rows[item]}] has no file_name>"

    nameless = [row for row in rows if not (images[row].file_name or images[row].coco_url)]
    log.add_many("missing_file_name", "images", nameless, "no file_name; it cannot be read.")
    here = storage.parent(request.source.path)
    folder, names = request.locate_images(here, [as_written, from_url], len(rows))
    return ImageFiles.of(folder, names, request.decode_rule("ignore"))


def _categories(
    file: CocoFile[Any], annotations: Annotations, log: ProblemLog
) -> list[CategoryRecord]:
    if not file.categories and annotations:
        log.add("missing_categories", "top level", "no 'categories'; named each class by its id.")
        used = dict.fromkeys(annotations.category_ids)
        return [CategoryRecord(value, str(value)) for value in used if value is not None]
    categories = file.categories or []
    for row, record in enumerate(categories):
        if record.name is None:
            record.name = f"categories[{row}]" if record.id is None else str(record.id)
            log.add("missing_name", f"categories[{row}]", f"no name; called it {record.name!r}.")
        if record.id is None:
            record.id = record.name
    return categories


def _classes(
    categories: Sequence[CategoryRecord],
    table: IdTable,
    forced: tuple[str, ...] | None,
    log: ProblemLog,
) -> tuple[tuple[str, ...], NDArray[np.int64], NDArray[np.int64]]:
    """Names and ids by dense label, and the label of each entry of `table` (-1 if left out)."""
    names = [str(categories[row].name) for row in table.records]
    numbers = [as_int64(value) for value in table.ids]
    log.add_many(
        "id_spelling",
        "categories",
        [row for row, number in zip(table.records, numbers, strict=True) if number is None],
        "the id is absent or not a whole number; gave the class a new one.",
    )
    order = sorted(range(len(names)), key=lambda n: (numbers[n] is None, numbers[n], names[n]))
    declared = [DeclaredClass(table.ids[n], names[n], numbers[n]) for n in order]
    classes, class_ids, labels = assign_labels(
        declared, forced, log, lambda n: f"categories[{table.records[order[n]]}]"
    )
    return classes, class_ids, labels[np.argsort(np.array(order, np.int64))]
