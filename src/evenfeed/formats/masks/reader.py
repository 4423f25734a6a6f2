"""The reader of photos with label maps. It counts each map's pixels, unless that is cached."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.label_maps import coding, doubts
from evenfeed.data.label_maps.scan import Scan, scan
from evenfeed.data.label_maps.store import LabelMaps, map_name
from evenfeed.data.objects import ObjectTable
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.discovery.siblings import sibling_folders, training_folder
from evenfeed.formats.gathering import DeclaredClass, assign_labels, ids_of_files, in_training_order
from evenfeed.formats.masks.evidence import of_other_splits
from evenfeed.formats.masks.instances import hold_instances, read_instances
from evenfeed.formats.masks.legends import find_legend
from evenfeed.formats.masks.pairing import maps_in, pair
from evenfeed.formats.request import Request
from evenfeed.images.decoding import Size
from evenfeed.images.stores import DecodeRule, ImageChain, ImageFiles, ImageStore

_SAY_VOID = "If 255 is void, pass void=255. If it is one more class, pass void=-1."


def read(request: Request) -> Contents:
    source, listing, log = request.source, request.listing, ProblemLog(request.source.path)
    pairs = pair(listing, source, request.images, log)
    images = ImageFiles.of(pairs.photo_folder, pairs.photos, request.decode_rule("ignore"))
    files = ImageFiles.of(source.path, pairs.maps, DecodeRule())
    ids, others = ids_of_files(pairs.photos), partial(_maps_of_other_splits, request, pairs.maps)
    return read_maps(request, log, ids, images, files, others)


def read_maps(
    request: Request,
    log: ProblemLog,
    item_ids: NDArray[Any],
    images: ImageStore,
    files: ImageStore,
    other_splits: Callable[[], Iterable[ImageStore]],
) -> Contents:
    """`files` has each image's map. Their legend is looked for from the request's source up."""
    source, listing = request.source, request.listing
    found = scan(files, lambda item, size: _refuse_other_size(images, files, item, size))

    legend = request.legend or find_legend(listing, source.path)
    every, all_files = found, ImageChain([files])
    is_unnamed, is_soft = not (legend or request.classes), doubts.are_black_and_white(found, files)
    # Unnamed classes must be the same in every split, and so must whether the maps are binary,
    # or hold instances.
    if is_unnamed or len(request.classes or ()) == 1 or (request.void is None and is_soft):
        others = list(other_splits())
        every, all_files = Scan.concat([found, *map(scan, others)]), ImageChain([files, *others])
        is_soft = is_soft and doubts.are_black_and_white(every, all_files)
    if not legend and hold_instances(every, all_files, request.classes):
        objects, name = read_instances(found, files, request.void), request.classes or ("object",)
        parts = item_ids, images, found.sizes, name, np.zeros(1, np.int64), objects
        return Contents(log.file, *parts, log.problems)
    classes = coding.find_classes(every.cells, legend, request.classes, request.void, is_soft)
    if request.void is None and len(legend or request.classes or ()) < 3:
        doubts.refuse_doubtful_void(
            every, classes, all_files, _SAY_VOID, is_soft=is_soft, is_named=not is_unnamed
        )
    if is_unnamed:
        doubts.refuse_other_numbers(found, classes, files)
        coding.report_strays(classes, log)
    coding.refuse_unknown(found, classes.coding, partial(map_name, files))

    declared = list(map(DeclaredClass, classes.names, classes.names, classes.ids))
    forced = request.classes if legend else None
    train = legend and not (forced or request.legend) and training_folder(listing, source)
    if train and (first := find_legend(listing, train)) and first != legend:
        forced = in_training_order(first, classes.names)
    names, ids, labels = assign_labels(declared, forced, log, lambda n: f"class {n}")
    maps = LabelMaps.of(files, found, classes.coding)
    for label in np.flatnonzero(labels < 0).tolist():
        if pixels := maps.counts.pixels[maps.counts.labels == label].sum():
            message = f"is not in classes=; made its {pixels:,} pixels void."
            log.add("unknown_class", f"class {classes.names[label]!r}", message)
    return Contents(
        log.file,
        item_ids,
        images,
        found.sizes,
        names,
        ids,
        ObjectTable.empty(len(files)),
        log.problems,
        label_maps=maps.relabelled(labels),
    )


def _refuse_other_size(images: ImageStore, maps: ImageStore, item: int, size: Size) -> None:
    """A photo that EXIF may turn to fit, or that cannot be read, is judged when it is decoded."""
    own = size
    with suppress(DataError):
        own = images.measure(item)
    if own not in (size, size[::-1]):
        raise DataError(
            f"{maps.name(item)} is {size[1]} x {size[0]} pixels, but its photo {images.name(item)} "
            f"is {own[1]} x {own[0]}. Resize the map by nearest neighbour, or use the photo that "
            "was labelled."
        )


def _maps_of_other_splits(request: Request, own: list[str]) -> list[ImageFiles]:
    source = request.source
    beside = {*of_other_splits(source.path), *sibling_folders(request.listing, source)}
    folders = [source.path] if source.item_list else sorted(beside)
    taken = set(own) if source.item_list else set()
    listed = ((top, maps_in(request.listing, top, source.is_folder)) for top in folders)
    return [ImageFiles.of(top, sorted(set(n) - taken), DecodeRule()) for top, n in listed]
