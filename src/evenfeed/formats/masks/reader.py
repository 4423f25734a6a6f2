"""The reader of photos with label maps. It counts each map's pixels, unless that is cached."""

from contextlib import suppress

import numpy as np

from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.label_maps import coding
from evenfeed.data.label_maps.scan import scan
from evenfeed.data.label_maps.store import LabelMaps
from evenfeed.data.objects import ObjectTable
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.gathering import DeclaredClass, assign_labels, ids_of_files
from evenfeed.formats.masks.evidence import of_other_splits
from evenfeed.formats.masks.legends import find_legend
from evenfeed.formats.masks.pairing import maps_in, pair
from evenfeed.formats.request import Request
from evenfeed.images.decoding import Size
from evenfeed.images.stores import DecodeRule, ImageFiles, ImageStore


def read(request: Request) -> Contents:
    source, log = request.source, ProblemLog(request.source.path)
    pairs = pair(request.listing, source, request.images, log)
    images = ImageFiles.of(pairs.photo_folder, pairs.photos, request.decode_rule("ignore"))
    files = ImageFiles.of(source.path, pairs.maps, DecodeRule())
    found = scan(files, lambda item, size: _refuse_other_size(images, files, item, size))

    legend = request.legend or find_legend(request.listing, source.path)
    cells, is_unnamed = found.cells, legend is None and request.classes is None
    if is_unnamed:
        coding.refuse_instance_ids(found, files.path)
    # Whether the maps are binary must not depend on the split either.
    if is_unnamed or (request.void is None and np.isin(cells[:, 0], (0, 255)).all()):
        cells = np.concatenate([cells, *_cells_of_other_splits(request, pairs.maps)])
    classes = coding.find_classes(cells, legend, request.classes, request.void)
    coding.refuse_unknown(found, classes.coding, files.path)
    if request.void is None:
        coding.note_doubtful_void(cells, classes.coding, log)

    declared = list(map(DeclaredClass, classes.names, classes.names, classes.ids))
    forced = request.classes if legend else None
    names, ids, labels = assign_labels(declared, forced, log, lambda n: f"class {n}")
    maps = LabelMaps.of(files, found, classes.coding)
    for label in np.flatnonzero(labels < 0).tolist():
        if pixels := maps.counts.pixels[maps.counts.labels == label].sum():
            message = f"is not in classes=; made its {pixels:,} pixels void."
            log.add("unknown_class", f"class {classes.names[label]!r}", message)
    return Contents(
        log.file,
        ids_of_files(pairs.photos),
        images,
        found.sizes,
        names,
        ids,
        ObjectTable.empty(len(files)),
        tuple(log.problems),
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


def _cells_of_other_splits(request: Request, own: list[str]) -> list[np.ndarray]:
    """Unnamed classes must be the same in every split, although a rare one may lack in some."""
    source = request.source
    folders = [source.path] if source.item_list else of_other_splits(source.path)
    taken = set(own) if source.item_list else set()
    listed = ((top, maps_in(request.listing, top, source.is_folder)) for top in folders)
    stores = [ImageFiles.of(top, sorted(set(n) - taken), DecodeRule()) for top, n in listed]
    return [scan(store).cells for store in stores]
