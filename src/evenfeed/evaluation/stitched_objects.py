"""From COCO's results on tiles to one record for each object of the whole images."""

from itertools import pairwise
from typing import Any

import numpy as np

from evenfeed.core import storage
from evenfeed.data.contents import Contents, Tiling
from evenfeed.data.ids import plain_id
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.pieces import Floats, Rings, encode_patch, union
from evenfeed.data.masks.shapes import draw
from evenfeed.evaluation.duplicates import numbered
from evenfeed.evaluation.merging import MARGIN, Detections, Ints, objects_among, within
from evenfeed.evaluation.scoring.ids import items_of
from evenfeed.evaluation.scoring.masks import parse_result
from evenfeed.evaluation.scoring.records import Records, stem_of
from evenfeed.evaluation.scoring.regions import rows_by_key
from evenfeed.formats.image_names import distinct_stems


def stitch_objects(results: Any, contents: Contents, tiling: Tiling) -> list[dict[str, Any]]:
    """Image by image, with the best score first."""
    records = Records(results, "results")
    if records.file_names is not None:  # Ultralytics names the files that the tiles were saved as.
        id_of = dict[object, Any](zip(distinct_stems(contents), contents.ids.tolist(), strict=True))
        records.image_ids = [id_of.get(id, id) for id in records.image_ids]
    tiles = items_of(records, contents)
    classes, windows = numbered(map(plain_id, records.class_ids)), tiling.windows[tiles, 1:]
    points = _points(records, windows[:, :2])
    masks = records.shapes("masks") if "masks" in records.kinds else None
    stitched = []
    for item, rows in sorted(rows_by_key(tiling.windows[tiles, 0]).items()):
        rows = rows[np.argsort(-records.scores[rows], kind="stable")]
        own = {kind: each[rows] for kind, each in points.items()}
        patches = _patches(records, masks, rows, windows[rows]) if masks else []
        low, high = np.hsplit(within(_extents(own, patches, windows[rows]), windows[rows]), 2)
        found = Detections(
            tiles[rows],
            classes[rows],
            records.scores[rows],
            windows[rows],
            np.hstack([np.minimum(low, high), high]),
            patches,
            corners=None if patches else own.get("oriented"),
            has_outlines=records.kinds != ["keypoints"],
        )
        best, shapes = _joined(found, own, tuple(tiling.sizes[item].tolist()) if masks else None)
        image = _image_fields(contents, tiling, item, records)
        for row, *values in zip(rows[best].tolist(), *shapes.values(), strict=True):
            fields = {"category_id": records.class_ids[row], "score": records.scores.item(row)}
            stitched.append(image | fields | dict(zip(shapes, values, strict=True)))
    return stitched


def _image_fields(
    contents: Contents, tiling: Tiling, item: int, records: Records
) -> dict[str, Any]:
    """Ultralytics' form stays, since `evaluate` knows by it that classes may count from 1."""
    id, path = tiling.ids.item(item), tiling.images.path(item)
    if records.file_names is None:
        return {"image_id": str(id) if contents.quoted_ids else id}
    name = storage.name_of(path) if path else f"{id}.png"
    return {"image_id": stem_of(name), "file_name": name}


def _points(records: Records, corners: Ints) -> dict[str, Floats]:
    """In the whole images: [n, 2, 2] corners of boxes, [n, 4, 2] oriented, [n, K, 3] keypoints."""
    points = {}
    if "oriented" in records.kinds:
        values = records.numbers("oriented", [8], "x and y of each corner")
        points["oriented"] = values.reshape(-1, 4, 2) + corners[:, None]
    if "boxes" in records.kinds:
        values = records.numbers("boxes", [4], "[x, y, width, height]")
        points["boxes"] = values.reshape(-1, 2, 2).cumsum(axis=1) + corners[:, None]
    if "keypoints" in records.kinds:
        count = max(len(records.shapes("keypoints")[0]) // 3, 1)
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
        pixels, top, left = draw(parse_result(masks[row], size, name), size, name)
        patches.append(Patch(pixels, top + y0, left + x0))
    return patches


def _extents(points: dict[str, Floats], patches: list[Patch], windows: Ints) -> Floats:
    """[n, 4], the box around each one's most exact shape. It is infinite if that covers nothing."""
    if patches:
        return np.array([patch.box for patch in patches], np.float64)
    if "oriented" in points:
        return Rings.of(points["oriented"]).within(windows).bounds(windows)
    if "boxes" in points:
        return points["boxes"].reshape(-1, 4)
    places, is_seen = points["keypoints"][..., :2], points["keypoints"][..., 2:] > 0
    low = places.min(axis=1, initial=np.inf, where=is_seen) - MARGIN
    return np.hstack([low, places.max(axis=1, initial=-np.inf, where=is_seen) + MARGIN])


def _joined(
    found: Detections, points: dict[str, Floats], mask_size: Any
) -> tuple[Ints, dict[str, list[Any]]]:
    """Each object's first detection, and by COCO's key each object's shape.

    A shape comes from the first of the tiles that saw all of the object, or else from all of them.
    """
    owners = numbered(objects_among(found).tolist())
    members = owners.argsort(kind="stable")
    owners, starts = owners[members], np.flatnonzero(np.diff(owners[members], prepend=-1))
    around = _around(found.extents[members].reshape(-1, 2, 2), starts)[owners]
    places = np.arange(len(members))
    sees_all = (within(around, found.windows[members]) == around).all(axis=1)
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
    if mask_size:
        wholes = (union([found.patches[n] for n in own]) for own in pieces)
        shapes["segmentation"] = [encode_patch(whole, mask_size) for whole in wholes]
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
