"""From COCO's results on tiles to one record for each object of the whole images.

Two tiles' detections are compared only within the pixels that both tiles have. There the pieces of
one object are alike, however little of it either shows, and its neighbours are not. Suppression by
the IoU of whole boxes would keep the pieces, or else lose the neighbours.
"""

from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.grouping import numbered, rows_by_key
from evenfeed.data.contents import Contents, Tiling
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import plain_id
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.pieces import Floats, Rings, encode_patch, union
from evenfeed.data.masks.shapes import draw
from evenfeed.evaluation.scoring import mistakes, regions
from evenfeed.evaluation.scoring.records import Records, parse_mask, stem_of
from evenfeed.formats.image_names import distinct_stems

Ints = NDArray[np.int64]

_MARGIN = 1
"""A detection that ends within so many pixels of a tile's side may go on beyond it."""
_SAME, _ALIKE, _LINED_UP = 0.95, 0.5, 0.1
_ROUNDING = 1e-7
_QUERIES_AT_ONCE = 2048
_BOXES_CHECKED = 1000


class _Detections(NamedTuple):
    """Those of one image, in its pixels.

    Attributes:
        windows: [n, 4], the tile of each.
        extents: [n, 4], the box around what each covers of its tile.
        points: Their shapes other than masks, as `_points` gives them.
        patches: Their masks, if they have them.
    """

    tiles: Ints
    classes: Ints
    scores: Floats
    windows: Ints
    extents: Floats
    points: dict[str, Floats]
    patches: list[Patch]


def stitch_objects(results: Any, data: Dataset, tiling: Tiling) -> list[dict[str, Any]]:
    """Image by image, with the best score first."""
    records, contents = Records(results, "results"), contents_of(data)
    if records.file_names is not None:  # Ultralytics names the files that the tiles were saved as.
        id_of = dict[object, Any](zip(distinct_stems(contents), contents.ids.tolist(), strict=True))
        records.image_ids = [id_of.get(id, id) for id in records.image_ids]
    if "boxes" in records.kinds:
        detected = regions.detected_regions(records, data, "boxes")
        _check_boxes(records, detected, data)
        tiles, boxes = detected.items, detected.boxes
    else:
        tiles, boxes = records.items(contents), None
    classes, windows = numbered(map(plain_id, records.class_ids)), tiling.windows[tiles, 1:]
    points = _points(records, boxes, windows[:, :2], contents.objects.keypoints.shape[1])
    masks = records.shapes("masks") if "masks" in records.kinds else None
    stitched = []
    for item, rows in rows_by_key(tiling.windows[tiles, 0]).items():
        size = tuple(tiling.sizes[item].tolist())
        if masks and size[0] * size[1] >= 2**32:
            raise DataError(
                f"The image {tiling.ids.item(item)!r} has 2^32 pixels or more, which COCO's RLE "
                "cannot count. Leave out the segmentations, or score them on the tiles."
            )
        rows = rows[np.argsort(-records.scores[rows], kind="stable")]
        own = {kind: each[rows] for kind, each in points.items()}
        patches = _patches(records, masks, rows, windows[rows]) if masks else []
        low, high = np.hsplit(_within(_extents(own, patches, windows[rows]), windows[rows]), 2)
        extents, scores = np.hstack([np.minimum(low, high), high]), records.scores[rows]
        found = _Detections(
            tiles[rows], classes[rows], scores, windows[rows], extents, own, patches
        )
        best, shapes = _joined(found, size)
        image = _image_fields(contents, tiling, item, records)
        for row, *values in zip(rows[best].tolist(), *shapes.values(), strict=True):
            fields = {"category_id": records.class_ids[row], "score": records.scores.item(row)}
            stitched.append(image | fields | dict(zip(shapes, values, strict=True)))
    return stitched


def _check_boxes(records: Records, found: regions.Regions, data: Dataset) -> None:
    """Once fractions or corners are moved into their images, `evaluate` can no longer tell."""
    first = slice(_BOXES_CHECKED)
    found = replace(found, items=found.items[first], boxes=found.boxes[first])
    truth = regions.annotated_regions(data, "boxes")
    mistakes.check_shapes("boxes", records, found, truth, data.sizes)


def _image_fields(
    contents: Contents, tiling: Tiling, item: int, records: Records
) -> dict[str, Any]:
    """Ultralytics' form stays, since `evaluate` knows by it that classes may count from 1."""
    id, path = tiling.ids.item(item), tiling.images.path(item)
    if records.file_names is None:
        return {"image_id": str(id) if contents.quoted_ids else id}
    name = storage.name_of(path) if path else f"{id}.png"
    return {"image_id": stem_of(name), "file_name": name}


def _points(
    records: Records, boxes: Floats | None, corners: Ints, keypoint_count: int
) -> dict[str, Floats]:
    """In the whole images: [n, 2, 2] corners of boxes, [n, 4, 2] oriented, [n, K, 3] keypoints."""
    points = {}
    if "oriented" in records.kinds:
        values = records.numbers("oriented", [8], "x and y of each corner")
        points["oriented"] = values.reshape(-1, 4, 2) + corners[:, None]
    if boxes is not None:
        points["boxes"] = boxes.reshape(-1, 2, 2).cumsum(axis=1) + corners[:, None]
    if "keypoints" in records.kinds:
        # The pairs that `evaluate` also takes must not pass for fewer triples.
        width = len(records.shapes("keypoints")[0])
        count = max(keypoint_count if width == 2 * keypoint_count else width // 3, 1)
        values = records.numbers(
            "keypoints", [3 * count], "x, y and the visibility of each keypoint"
        )
        points["keypoints"] = own = values.reshape(-1, count, 3)
        own[..., :2] += corners[:, None] * own.any(axis=2, keepdims=True)
    return points


def _patches(records: Records, masks: list[Any], rows: Ints, windows: Ints) -> list[Patch]:
    """The rows' masks, in the whole image."""
    patches = []
    for row, (x0, y0, x1, y1) in zip(rows.tolist(), windows.tolist(), strict=True):
        size, name = (y1 - y0, x1 - x0), records.place(row)
        pixels, top, left = draw(parse_mask(masks[row], size, name), size, name)
        patches.append(Patch(pixels, top + y0, left + x0))
    return patches


def _extents(points: dict[str, Floats], patches: list[Patch], windows: Ints) -> Floats:
    """[n, 4], the box around each one's most exact shape. It is infinite if that covers nothing."""
    if patches:
        extents = np.array([patch.box for patch in patches], np.float64)
        if "boxes" in points:  # A model may find a small object, and none of its pixels.
            is_blank = [not patch.pixels.size for patch in patches]
            extents[is_blank] = points["boxes"].reshape(-1, 4)[is_blank]
        return extents
    if "oriented" in points:
        return Rings.of(points["oriented"]).within(windows).bounds(windows)
    if "boxes" in points:
        return points["boxes"].reshape(-1, 4)
    places, is_seen = points["keypoints"][..., :2], points["keypoints"][..., 2:] > 0
    low = places.min(axis=1, initial=np.inf, where=is_seen) - _MARGIN
    return np.hstack([low, places.max(axis=1, initial=-np.inf, where=is_seen) + _MARGIN])


def _joined(found: _Detections, size: tuple[int, int]) -> tuple[Ints, dict[str, list[Any]]]:
    """Each object's first detection, and by COCO's key each object's shape.

    A shape comes from the first of the tiles that saw all of the object, or else from all of them.
    """
    points, owners = found.points, _objects_among(found)
    members = owners.argsort(kind="stable")
    owners, starts = owners[members], np.flatnonzero(np.diff(owners[members], prepend=-1))
    around = _around(found.extents[members].reshape(-1, 2, 2), starts)[owners]
    places = np.arange(len(members))
    sees_all = (_within(around, found.windows[members]) == around).all(axis=1)
    chosen = np.minimum.reduceat(np.where(sees_all, places, len(places)), starts)[owners]
    is_used = (chosen == places) | (chosen == len(places))
    used, firsts = members[is_used], np.flatnonzero(np.diff(owners[is_used], prepend=-1))
    pieces = [used[a:b] for a, b in pairwise([*firsts.tolist(), len(used)])]

    shapes: dict[str, list[Any]] = {}
    if "boxes" in points:
        low, high = np.hsplit(_around(points["boxes"][used], firsts), 2)
        shapes["bbox"] = np.hstack([low, high - low]).tolist()
    if "oriented" in points:
        shapes["poly"] = [_rectangle_around(points["oriented"][own]).tolist() for own in pieces]
    if "keypoints" in points:
        # A point may lie outside the object's box, where only another tile could see it.
        own, windows = points["keypoints"][members], found.windows[members, None]
        is_inside = (own[..., :2].clip(windows[..., :2], windows[..., 2:]) == own[..., :2]).all(2)
        faults = 2 * ~(is_inside & (own[..., 2] > 0)) + ~is_used[:, None]
        best = np.minimum.reduceat(faults * len(places) + places[:, None], starts) % len(places)
        shapes["keypoints"] = own[best, np.arange(own.shape[1])].reshape(len(best), -1).tolist()
    if found.patches:
        wholes = (union([found.patches[n] for n in own]) for own in pieces)
        shapes["segmentation"] = [encode_patch(whole, size) for whole in wholes]
    return members[starts], shapes


def _around(corners: Floats, starts: Ints) -> Floats:
    """[groups, 4], the box around each group of boxes [n, 2, 2]."""
    low, high = corners[:, 0], corners[:, 1]
    return np.hstack([np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)])


def _rectangle_around(corners: Floats) -> Floats:
    """[8], the smallest rectangle around pieces [n, 4, 2] that lies along one of their sides."""
    if len(corners) == 1:
        return corners.ravel()
    points = corners.reshape(-1, 2) @ (1, 1j)
    turns = np.exp(1j * np.angle(np.diff(points.reshape(-1, 4)))).reshape(-1, 1)
    turned = np.stack([(points / turns).real, (points / turns).imag], axis=1)
    best = np.ptp(turned, axis=2).prod(axis=1).argmin()
    (x0, y0), (x1, y1) = turned[best].min(axis=1), turned[best].max(axis=1)
    around = (np.array([x0, x1, x1, x0]) + 1j * np.array([y0, y0, y1, y1])) * turns[best]
    return np.column_stack([around.real, around.imag]).ravel()


def _objects_among(found: _Detections) -> Ints:
    """For each detection, the number of its object, in the order of their first detections.

    An object has at most one detection in a tile, so neighbours that a tile told apart stay apart.
    """
    owners, tiles = np.arange(len(found.tiles)), found.tiles.tolist()
    groups: dict[int, dict[int, int]] = {}
    for a, b in _matches(found).tolist():
        smaller, larger = sorted((groups.get(n) or {tiles[n]: n} for n in (a, b)), key=len)
        if larger.keys().isdisjoint(smaller):
            larger |= smaller
            groups.update(dict.fromkeys([a, b, *smaller.values()], larger))
    owners[[*groups]] = [next(iter(group.values())) for group in groups.values()]
    return numbered(owners.tolist())


def _within(boxes: Floats, windows: NDArray[Any]) -> Floats:
    """Boxes [..., 4], each cut to its window."""
    return np.minimum(np.maximum(boxes, windows[..., [0, 1, 0, 1]]), windows[..., [2, 3, 2, 3]])


def _matches(found: _Detections) -> Ints:
    """[n, 2], the pairs that may be one object, with the surest first."""
    pairs = _near_pairs(found)
    areas = _shared_areas(found, pairs)
    meeting = np.flatnonzero(areas[2])
    pairs, (*own, common) = pairs[:, meeting], areas[:, meeting]

    windows, extents = found.windows[pairs], found.extents[pairs]
    ious = common / (sum(own) - common)
    goes_on = (windows[::-1] - windows) * (-1, -1, 1, 1) > 0
    is_cut = ((abs(extents - windows) <= _MARGIN) & goes_on).any(axis=2)
    # Mere keypoints do not show where an object is cut.
    is_cut |= not found.patches and [*found.points] == ["keypoints"]
    is_shifted = windows[0, :, :2] != windows[1, :, :2]

    # The box around a piece of a slanted object is wider than its part of the shared pixels. So a
    # cut one only has to lie mostly within the other. Two cut ones only have to reach equally far
    # in the direction in which their tiles are shifted.
    parts = _within(extents, _within(windows[0], windows[1]))
    gaps = (abs(parts[0] - parts[1]).reshape(-1, 2, 2).sum(axis=1) - _MARGIN) * is_shifted
    misfits = (gaps.clip(0) / (parts[..., 2:] - parts[..., :2]).max(axis=0).clip(1)).max(axis=1)
    is_inner = is_cut.any(axis=0) & (common >= _ALIKE * np.minimum(*own))
    are_pieces, is_same = is_cut.all(axis=0), ious >= _SAME
    is_match = (ious >= _ALIKE) | is_inner | (are_pieces & (misfits <= _ALIKE))
    has_shapes = bool(found.patches) or "oriented" in found.points
    is_fair = is_same | ((ious >= _ALIKE) & (has_shapes | ~are_pieces))

    ious, scores = ious.round(6), found.scores[pairs].min(axis=0)
    ranks = (
        ~is_same,
        # Tiles that share only a corner have little to compare.
        ~is_same & is_shifted.all(axis=1),
        ~is_same & (misfits > _LINED_UP),
        ~is_fair,
        # The best scores pair off, or else each would take a duplicate of the other.
        -np.where(is_fair, scores, scores.round(1)) * ~is_same,
        -ious * is_fair,
        # One that has no other choice goes first.
        _choices(pairs, found.tiles, np.where(is_same, ious, is_match / 2)),
        -ious,
        -common,
    )
    order = np.lexsort(ranks[::-1])
    return pairs[:, order[is_match[order]]].T


def _choices(pairs: Ints, tiles: Ints, grades: Floats) -> Ints:
    """How many matches of its grade, from 0 to 1, either side of a pair has in the other's tile."""
    keys = pairs + 1j * (tiles[pairs[::-1]] + grades / 2)
    _, places, counts = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    return np.asarray(counts[places].reshape(2, -1).min(axis=0))


def _near_pairs(found: _Detections) -> Ints:
    """[2, n], with all pairs of a class, from two tiles, whose extents meet."""
    from scipy.spatial import KDTree

    low, high = np.hsplit(found.extents, 2)
    reach = (high - low).max(axis=1) + 2 * _MARGIN
    places = np.column_stack([(low + high) / 2, found.classes * 2 * reach.max()])
    tree, ranks, pairs = KDTree(places), reach.argsort(kind="stable").argsort(), []
    for rows in np.array_split(np.arange(len(places)), len(places) // _QUERIES_AT_ONCE + 1):
        near = tree.query_ball_point(places[rows], reach[rows], p=np.inf, return_sorted=False)
        a, b = rows.repeat([*map(len, near)]), np.fromiter(chain(*near), np.int64)
        # Only the larger of the two is sure to find the other.
        a, b = np.stack([a, b])[:, (ranks[a] > ranks[b]) & (found.tiles[a] != found.tiles[b])]
        gaps = np.maximum(low[a] - high[b], low[b] - high[a])
        pairs.append(np.stack([a, b])[:, (gaps <= 2 * _MARGIN).all(axis=1)])
    return np.hstack(pairs)


def _shared_areas(found: _Detections, pairs: Ints) -> Floats:
    """[3, n]: what the first, the second and both cover of the pixels that their tiles share.

    Tiles that only meet share none, and so lengths along their seam take the place of areas.
    """
    windows = found.windows[pairs]
    low, high = windows[..., :2].max(axis=0), windows[..., 2:].min(axis=0)
    is_seam = high - low < _MARGIN
    shared = np.hstack([low - _MARGIN * is_seam, high + _MARGIN * is_seam])
    parts = _within(found.extents[pairs], shared)
    corners = None if found.patches else found.points.get("oriented")
    if corners is not None:
        rings = [*map(Rings.within, map(Rings.of, corners[pairs]), parts)]
        parts = _within(np.stack([*map(Rings.bounds, rings, parts)]), parts)
    parts = np.concatenate([parts, [_within(parts[0], parts[1])]])
    sides = (parts[..., 2:] - parts[..., :2]).clip(0)
    sides[2] = np.where(is_seam, sides[:2].min(axis=0), sides[2])
    areas = np.where(is_seam, sides > 0, sides).prod(axis=2) * ~is_seam.all(axis=1)
    if corners is not None:
        rings.append(rings[0].within_convex(corners[pairs[1]]))
        exact = np.array([each.areas() for each in rings])
        exact[2] = exact.min(axis=0) * (exact[2] > _ROUNDING)
        return np.where(is_seam.any(axis=1), areas, exact)
    for n in np.flatnonzero(areas[2]).tolist() if found.patches else ():
        window = [*parts[:2, n, :2].min(axis=0), *parts[:2, n, 2:].max(axis=0)]
        axes = tuple(np.flatnonzero(is_seam[n, ::-1]).tolist())
        a, b = (union([found.patches[k]], window).pixels.any(axis=axes) for k in pairs[:, n])
        if (a.any() or b.any()) and all(found.patches[k].pixels.size for k in pairs[:, n]):
            areas[:, n] = [*map(np.count_nonzero, (a, b, a & b))]
    return np.asarray(areas, np.float64)
