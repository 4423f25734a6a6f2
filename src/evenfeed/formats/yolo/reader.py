"""The reader of YOLO datasets: a text file for each image, with a row for each object."""

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.keypoints import Skeleton
from evenfeed.data.problems import Place, ProblemLog, by_kind
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.siblings import training_folder
from evenfeed.formats.gathering import Gatherer, ids_of_files, in_training_order, numbered_classes
from evenfeed.formats.request import Request
from evenfeed.formats.yolo.config import Config, read_config
from evenfeed.formats.yolo.evidence import find_class_names, is_yaml
from evenfeed.formats.yolo.pairing import Pairing
from evenfeed.formats.yolo.rows import Columns, Rows
from evenfeed.images.stores import ImageFiles


def read(request: Request) -> Contents:
    source = request.source

    def place(item: int, line: int) -> Place:
        return Place(pairing.labels[item] or source.path, f"line {line}")

    gatherer = Gatherer(source.path, place, in_pixels=False)
    chosen, query = storage.split_query(request.images or "")
    pairing = Pairing(request.listing, source.split, chosen or None, gatherer.log)
    config = None
    if source.is_folder:
        pairing.add_labels(source.path)
    elif is_yaml(source.path):
        config = _checked_config(source, gatherer.log)
        pairing.add_config(config)
    else:
        pairing.add_list(source.path)

    config, names = find_class_names(request.listing, source.path, config, pairing.labels)
    forced = request.classes
    if names and not forced and (train := training_folder(request.listing, source)):
        first = find_class_names(request.listing, train, None, [f"{train}/"])[1] or {}
        forced = in_training_order(*([each[n] for n in sorted(each)] for each in (first, names)))
    names = names or dict(enumerate(forced or ()))
    shape = _read_labels(pairing, gatherer, config.columns if config else None).keypoints
    skeleton = (config and config.skeleton) or (Skeleton.of(shape[0]) if shape else None)
    if not names:
        count = config.count if config else None
        if count is None:
            message = "no data.yaml or classes.txt names the classes; called each by its number."
            gatherer.log.add("missing_categories", "the dataset", message)
        names = {n: str(n) for n in range(count or max(gatherer.keys, default=-1) + 1)}
    top, files = storage.common_folder(pairing.images)
    images = ImageFiles.of(top + query, files, request.decode_rule("apply"))
    classes = numbered_classes(names)
    ids = ids_of_files(files)
    return gatherer.finish(ids, images, classes, forced, clips=True, skeleton=skeleton)


def _checked_config(source: Source, log: ProblemLog) -> Config:
    config = read_config(source.path)
    if source.split not in config.splits:
        raise DataError(
            f"{config.file} is not a YOLO data.yaml with a split. It needs `train:` or `val:` with "
            "the path of the images, and `names:` or `nc:`."
        )
    first = next(name for name, own in config.splits.items() if own == config.splits[source.split])
    if first != source.split:
        message = f"has the same images as {first}, so it cannot test a model; kept them."
        log.add("shared_images", source.split, message)
    return config


def _read_labels(pairing: Pairing, gatherer: Gatherer, columns: Columns | None) -> Columns:
    origin = gatherer.log.file
    labelled = {item: file for item, file in enumerate(pairing.labels) if file}
    if not pairing.images:
        raise DataError(
            f"{origin} leads to no image. Give the folder of the label files, or a data.yaml or "
            "list that names the images."
        )
    if not labelled:
        raise DataError(
            f"Found no label file for any of the {len(pairing.images):,} images of {origin}, such "
            f"as {pairing.images[0]}. Put a.txt beside a.jpg, or in a folder labels that mirrors "
            "images."
        )
    texts = storage.each(storage.read_text, labelled.values(), is_remote=storage.is_url(origin))
    rows = Rows(gatherer)
    for item, text in zip(labelled, texts, strict=True):
        rows.read(item, text)
    columns = rows.add(columns)
    faults = by_kind(gatherer.log.problems).get("invalid_row")
    if faults and not gatherer.keys:
        raise DataError(
            f"No label file of {origin} has a YOLO row. {faults[0]} Write each object as "
            "`class x_centre y_centre width height`, in fractions of the image."
        )
    return columns
