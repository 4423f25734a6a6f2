"""The reader of photos with label maps. It counts each map's pixels, unless that is cached.

Maps whose values number the objects of each image, as microscopy has them, give objects instead.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.packed import offsets_from
from evenfeed.data.concatenation import concat
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.label_maps import coding, doubts
from evenfeed.data.label_maps.coding import WHITE, Code
from evenfeed.data.label_maps.doubts import are_smoothed, look_like_ids
from evenfeed.data.label_maps.scan import Scan, scan, summaries
from evenfeed.data.label_maps.store import LabelMaps, map_name
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.pieces import encode_patch, union
from evenfeed.data.masks.store import Masks
from evenfeed.data.objects import ObjectTable
from evenfeed.data.problems import ProblemLog
from evenfeed.data.selection import remap
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.naming import IMAGE_WORDS
from evenfeed.formats.discovery.siblings import sibling_folders, training_folder
from evenfeed.formats.gathering import DeclaredClass, assign_labels, ids_of_files, in_training_order
from evenfeed.formats.masks.legends import find_legend, legend_in_yaml
from evenfeed.formats.masks.search import maps_in, of_other_splits, pair
from evenfeed.formats.request import Request
from evenfeed.formats.yolo.config import Config, bases_of, read_config, resolve, swapped
from evenfeed.formats.yolo.evidence import is_yaml, maps_folder
from evenfeed.images.decoding import Size
from evenfeed.images.maps import NO_CODE, read_codes
from evenfeed.images.stores import DecodeRule, ImageChain, ImageFiles, ImageStore
from evenfeed.images.tiff import Blocks

_SAY_VOID = "If 255 is void, pass void=255. If it is one more class, pass void=-1."
_CACHE_FOLDER = "instances-2"
_WHOLE, _WHOLE_IF_NAMED = 0.8, 0.5
# Cityscapes and others write class * 1000 + instance, which is more than one class.
_MAX_PLAIN_ID = 999


def read(request: Request) -> Contents:
    """A data.yaml may name the folders, as Ultralytics has them for semantic segmentation."""
    if not is_yaml(request.source.path):
        return _read_folder(request)
    config = read_config(request.source.path)
    legend, merged = (request.legend, {}) if request.legend else legend_in_yaml(config)
    classes = request.classes
    if classes:
        merged = {name: own for name, own in merged.items() if own is None or own in classes}
        classes = (*classes, *merged)
    parts = [
        _read_folder(replace(request, source=source, legend=legend, classes=classes))
        for source in _sources(request, config)
    ]
    contents = parts[0] if len(parts) == 1 else contents_of(concat(map(Dataset, parts)))
    return remap(contents, {name: merged[name] for name in contents.classes if name in merged})


def _sources(request: Request, config: Config) -> list[Source]:
    listing, split, sources = request.listing, request.source.split, []
    bases, name = bases_of(listing, config), maps_folder(listing, config) or "masks"
    for entry in config.splits.get(split) or ["images"]:
        item_list = resolve(listing, entry, bases) if entry.endswith(".txt") else None
        photos = "images" if item_list else entry
        places = photos, swapped(photos, IMAGE_WORDS, name)
        top, maps = (resolve(listing, place, bases) for place in places)
        if not maps or maps == top or not (top or request.images):
            raise DataError(
                f"{config.file} gives {entry!r} for {split}, so its images should be in "
                f"{storage.join(bases[0], places[0])} and their maps in the same path with "
                f"{name!r} in place of 'images'. Correct the YAML, or move the folders."
            )
        sources.append(Source(maps, split, photos=(top,) if top else (), item_list=item_list))
    return sources


def _read_folder(request: Request) -> Contents:
    log = ProblemLog(request.source.path)
    top, photos, maps = pair(request, log)
    images = ImageFiles.of(top, photos, request.decode_rule("ignore"))
    files = ImageFiles.of(request.source.path, maps, DecodeRule())
    others = partial(_maps_of_other_splits, request, maps)
    return read_maps(request, log, ids_of_files(photos), images, files, others)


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
    if not legend and _hold_instances(every, all_files, request.classes):
        objects, name = _read_instances(found, files, request.void), request.classes or ("object",)
        parts = item_ids, images, found.sizes, name, np.zeros(1, np.int64), objects
        return Contents(log.file, *parts, log.problems)
    classes = coding.find_classes(every.cells, legend, request.classes, request.void, is_soft)
    if request.void is None and len(legend or request.classes or ()) < 3:
        doubts.refuse_doubtful_void(
            every, classes, all_files, _SAY_VOID, is_soft=is_soft, is_named=not is_unnamed
        )
    if is_unnamed and len(files):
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
    parts = item_ids, images, found.sizes, names, ids, ObjectTable.empty(len(files))
    return Contents(log.file, *parts, log.problems, label_maps=maps.relabelled(labels))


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


def _hold_instances(found: Scan, files: ImageStore, names: Sequence[str] | None) -> bool:
    """Whether most values make a single region each, and are many or have only one name."""
    values, counts = found.cells[:, 0], np.diff(found.offsets)
    if NO_CODE in values or len(names or ()) > 1 or not (values[values != WHITE] > 1).any():
        return False
    # The indices of palettes that an optimiser has renumbered are no ids.
    is_plain = len(np.unique(found.cells[:, :2], axis=0)) == len(np.unique(values))
    is_plain &= values.max() <= max(_MAX_PLAIN_ID, 4 * counts.max())
    if not (names or (is_plain and look_like_ids(found, values))) or are_smoothed(found, files):
        return False
    from scipy.ndimage import label

    patches = _patches(files, int(counts.argmax()), None)
    regions = [label(patch.pixels, np.ones((3, 3)))[1] for patch in patches]
    return regions.count(1) > (_WHOLE_IF_NAMED if names else _WHOLE) * len(regions)


def _read_instances(found: Scan, files: ImageStore, void: Code | None) -> ObjectTable:
    """An object of class 0 for each id. The masks are kept in the cache folder."""

    def encode(item: int) -> tuple[Size, bytes]:
        height, width = found.sizes[item].tolist()
        objects = [
            (*patch.box, int(patch.pixels.sum()), msgspec.json.encode(runs))
            for patch in _patches(files, item, void)
            if (runs := encode_patch(patch, (height, width)))
        ]
        return (height, width), msgspec.msgpack.encode(objects)

    kept = summaries(
        files, _CACHE_FOLDER, lambda items: [*map(encode, items)], [str(void)] * len(files)
    )
    by_item = [msgspec.msgpack.decode(summary) for _, summary in kept]
    objects = [each for own in by_item for each in own]
    numbers = np.array([each[:5] for each in objects], np.float64).reshape(-1, 5)
    offsets, masks = offsets_from([*map(len, by_item)]), Masks.of([each[5] for each in objects])
    blank = ObjectTable.blank(len(objects), 0)
    return replace(blank, offsets=offsets, boxes=numbers[:, :4], area=numbers[:, 4], masks=masks)


def _patches(files: ImageStore, item: int, void: Code | None) -> Iterator[Patch]:
    """In the order of the ids. By default 255 is void, unless the ids come up to it."""
    from scipy.ndimage import find_objects

    pieces: dict[int, list[Patch]] = {}
    for content, name, *_ in files.parts(item):
        pixels = read_codes(content, name).pixels
        x0, y0, *_ = content.region if isinstance(content, Blocks) else (0, 0)
        ids = np.unique(pixels)
        places = find_objects(ids.searchsorted(pixels) + 1)
        for id, (rows, columns) in zip(ids.tolist(), places, strict=True):
            if id > 0:
                own = (pixels[rows, columns] == id).view(np.uint8)
                pieces.setdefault(id, []).append(Patch(own, y0 + rows.start, x0 + columns.start))
    is_white_void = max(pieces, default=0) == WHITE and 254 not in pieces
    pieces.pop(void.value if void else WHITE * is_white_void, None)
    return (union(pieces[id]) for id in sorted(pieces))
