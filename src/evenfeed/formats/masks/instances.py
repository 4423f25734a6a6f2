"""Maps whose values number the objects of each image, as microscopy has them."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from evenfeed.core.packed import offsets_from
from evenfeed.data.label_maps.coding import WHITE, Code
from evenfeed.data.label_maps.doubts import are_smoothed, look_like_ids
from evenfeed.data.label_maps.scan import Scan, summaries
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.pieces import encode_patch, union
from evenfeed.data.masks.store import Masks
from evenfeed.data.objects import ObjectTable
from evenfeed.images.decoding import Size
from evenfeed.images.maps import NO_CODE, read_codes
from evenfeed.images.stores import ImageStore
from evenfeed.images.tiff import Blocks

_FOLDER = "instances-2"
_WHOLE, _WHOLE_IF_NAMED = 0.8, 0.5
# Cityscapes and others write class * 1000 + instance, which is more than one class.
_MAX_PLAIN_ID = 999


def hold_instances(found: Scan, files: ImageStore, names: Sequence[str] | None) -> bool:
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


def read_instances(found: Scan, files: ImageStore, void: Code | None) -> ObjectTable:
    """An object of class 0 for each id. The masks are kept in the cache folder."""

    def encode(item: int) -> tuple[Size, bytes]:
        height, width = found.sizes[item].tolist()
        objects = [
            (*patch.box, int(patch.pixels.sum()), msgspec.json.encode(runs))
            for patch in _patches(files, item, void)
            if (runs := encode_patch(patch, (height, width)))
        ]
        return (height, width), msgspec.msgpack.encode(objects)

    kept = summaries(files, _FOLDER, lambda items: [*map(encode, items)], [str(void)] * len(files))
    by_item = [msgspec.msgpack.decode(summary) for _, summary in kept]
    objects = [each for own in by_item for each in own]
    numbers = np.array([each[:5] for each in objects], np.float64).reshape(-1, 5)
    table = ObjectTable.blank(len(objects), 0)
    table.offsets, table.masks = (
        offsets_from([*map(len, by_item)]),
        Masks.of([o[5] for o in objects]),
    )
    table.boxes, table.area = numbers[:, :4], numbers[:, 4]
    return table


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
