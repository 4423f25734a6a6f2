"""The reader of YOLO datasets: a text file for each image, with a row for each object."""

import itertools
import re
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.formats.discovery.folders import Folder, head, spread, twins
from evenfeed.formats.discovery.naming import split_of, split_words
from evenfeed.formats.discovery.search import Request, Source
from evenfeed.formats.gathering import Gatherer, ids_of_files, numbered_classes
from evenfeed.formats.yolo.config import (
    Config,
    configs_in,
    folders_near,
    is_name_list,
    listed_names,
    read_config,
)
from evenfeed.formats.yolo.files import Pairing, is_label_file
from evenfeed.formats.yolo.paths import shared_parts
from evenfeed.formats.yolo.rows import add_rows
from evenfeed.images.stores import ImageFiles

_ROW = re.compile(rb"(?:\A|[\r\n\xbf\xfe])[ \t]*\d+(?:\.0*)?(?:[ \t,;]+-?\.?\d[\d.eE+-]*){4}")
_IMAGE_LINE = re.compile(rb"(?i)\.(?:jpe?g|png|bmp|webp|tiff?)[\"' \t]*(?:[\r\n]|\Z)")


def find(folder: Folder) -> Iterator[Source]:
    for config in configs_in(folder):
        yield from (Source(config.file, split) for split in config.splits)
    texts = [name for name in folder.by_suffix.get(".txt", ()) if is_label_file(name)]
    if folder.child("labels") or any(map(is_name_list, folder.files)):
        for name in texts:
            if len(name) < 20 and split_words(name) and _IMAGE_LINE.search(head(folder / name)):
                yield Source(folder / name, storage.stem_of(name), is_side_file=True)
    # Files may be empty, as most are where objects are rare.
    starts = filter(bytes.strip, (head(folder / name) for name in spread(texts, 50) + texts))
    if first := next(starts, None):
        has_labels = any(map(_ROW.search, itertools.chain([first], itertools.islice(starts, 49))))
    else:  # a folder of background images
        has_labels = bool(texts) and any(twins(folder.path, ["labels"], ["images"]))
    if has_labels:
        yield Source(folder.path, split_of(folder.path), is_folder=True)


def read(request: Request) -> Contents:
    source = request.source

    def place(item: int, line: int) -> Place:
        return Place(pairing.labels[item] or source.path, f"line {line}")

    gatherer = Gatherer(source.path, place, in_pixels=False)
    pairing = Pairing(source.split, request.images, gatherer.log)
    config = None
    if source.is_folder:
        pairing.add_labels(source.path)
    elif storage.suffix_of(source.path) in (".yaml", ".yml"):
        config = _checked_config(source, gatherer.log)
        pairing.add_config(config)
    else:
        pairing.add_list(source.path)

    config, names = _described(config, pairing, source.path, request.classes)
    _read_labels(pairing, gatherer, has_keypoints=bool(config and config.has_keypoints))
    if not names:
        count = config.count if config else None
        if count is None:
            message = "no data.yaml or classes.txt names the classes; called each by its number."
            gatherer.log.add("missing_categories", "the dataset", message)
        names = {n: str(n) for n in range(count or max(gatherer.keys, default=-1) + 1)}
    holders = {image.rpartition("/")[0] for image in pairing.images}
    top = "/".join(shared_parts(holder.split("/") for holder in holders)) or "/"
    files = [image[len(top) :].lstrip("/") for image in pairing.images]
    images = ImageFiles.of(top, files, request.exif_rule("apply"))
    classes = numbered_classes(names)
    return gatherer.finish(ids_of_files(files), images, classes, request.classes, clips=True)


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


def _described(
    config: Config | None, pairing: Pairing, source: str, given: tuple[str, ...] | None
) -> tuple[Config | None, dict[int, str]]:
    """The YAML that applies, and the class names that lie nearest to the label files."""
    if config and config.names:
        return config, config.names
    holders = dict.fromkeys(file.rpartition("/")[0] for file in pairing.labels if file)
    names = listed_names(list(map(Folder.look_into, holders)))
    for folder in folders_near(source):
        config = config or next(configs_in(folder), None)
        if names := names or (config and config.names) or listed_names([folder]):
            break
    return config, names or dict(enumerate(given or ()))


def _read_labels(pairing: Pairing, gatherer: Gatherer, *, has_keypoints: bool) -> None:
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
    for item, text in zip(labelled, texts, strict=True):
        add_rows(gatherer, item, text, has_keypoints=has_keypoints)
    faults = [problem for problem in gatherer.log.problems if problem.kind == "invalid_row"]
    if faults and not gatherer.keys:
        raise DataError(
            f"No label file of {origin} has a YOLO row. {faults[0]} Write each object as "
            "`class x_centre y_centre width height`, in fractions of the image."
        )
