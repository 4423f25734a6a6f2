"""Cutting a dataset into tiles. Only the annotations are cut: the pixels are a view."""

from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.core.packed import offsets_from, rows_of_runs
from evenfeed.data.carried import CarriedFields
from evenfeed.data.contents import Contents, Tiling
from evenfeed.data.ids import id_array
from evenfeed.data.masks.pieces import Floats, Rings, crop_patch, encode_patch, shrunk
from evenfeed.data.masks.store import MaskKind, Masks
from evenfeed.data.objects import ObjectTable
from evenfeed.data.selection import take
from evenfeed.data.source import Source
from evenfeed.images.stores import ImageWindows

Ints = NDArray[np.int64]

TILE_ENDING = "_tile_{}_{}_{}_{}"
"""What follows the image's id in a tile's. It keeps saved tiles together in a later split."""
_MAX_TILES = 10**8
_ROUNDING = 1e-9
_VAST = 4
"""An object is vast if a tile can hold under one part in so many of its box."""


class Grid:
    """Where the tiles lie in images of these (height, width). All other pairs are (x, y)."""

    def __init__(self, sizes: Ints, size: int, overlap: float) -> None:
        self.sizes, self._size, self._step = sizes, size, max(round(size * (1 - overlap)), 1)
        self._last_corners = np.maximum(sizes[:, ::-1] - size, 0)
        self._counts = -(-self._last_corners // self._step) + 1
        if (total := self._counts.prod(axis=1, dtype=float).sum()) > _MAX_TILES:
            raise ArgumentError(
                f"size={size} and overlap={overlap:g} would make {total:,.0f} tiles. Raise the "
                "size, or lower the overlap."
            )

    def windows(self) -> Ints:
        """[tiles, 5] of item, x0, y0, x1, y1."""
        items, cells = _cells_between(np.zeros_like(self._counts), self._counts - 1)
        corners = np.minimum(cells * self._step, self._last_corners[items])
        ends = np.minimum(corners + self._size, self.sizes[items, ::-1])
        return np.column_stack([items, corners, ends])

    def touched_by(self, boxes: Floats, items: Ints) -> tuple[Ints, Ints]:
        """Each pair of a box and a tile that it reaches into, as their two numbers."""
        last = self._counts[items] - 1
        low = ((boxes[:, :2] - self._size) // self._step + 1).clip(0, last)
        high = np.where(
            boxes[:, 2:] > self._last_corners[items], last, np.ceil(boxes[:, 2:] / self._step) - 1
        )
        rows, cells = _cells_between(low.astype(np.int64), high.clip(low).astype(np.int64))
        firsts = offsets_from(self._counts.prod(axis=1))[items[rows]]
        return rows, firsts + cells[:, 1] * self._counts[items[rows], 0] + cells[:, 0]


def _cells_between(low: Ints, high: Ints) -> tuple[Ints, Ints]:
    """The cells (x, y) of rectangles with these corners, row by row, and each one's rectangle."""
    spans = high - low + 1
    owners = np.arange(len(low)).repeat(counts := spans.prod(axis=1))
    down, across = divmod(rows_of_runs(0 * counts, offsets_from(counts)), spans[owners, 0])
    return owners, low[owners] + np.column_stack([across, down])


def tiled(contents: Contents, sizes: Ints, size: int, overlap: float, visible: float) -> Contents:
    """`Dataset.tiles` for checked settings. `sizes` has the (height, width) of every item."""
    contents, grid = replace(contents, sizes=sizes), Grid(sizes, size, overlap)
    windows, maps, carried = grid.windows(), contents.label_maps, contents.carried
    items = windows[:, 0]
    # A piece that is dropped from a label map would become void.
    objects = _cut_objects(contents, grid, windows, 0 if contents.masks_are_label_maps else visible)
    outer = contents.tiling or Tiling.of_whole(contents, sizes)
    placed = outer.windows[items][:, [0, 1, 2, 1, 2]] + windows * (0, 1, 1, 1, 1)
    names, (wholes, *corners) = outer.ids.tolist(), placed.T.tolist()
    ids = map(("{}" + TILE_ENDING).format, map(names.__getitem__, wholes), *corners)
    # The other fields of an image or an annotation may not be true of a piece of it.
    blank = CarriedFields.blank(len(items), len(objects.labels))
    bare = replace(contents, objects=ObjectTable.empty(len(sizes)), carried=None, label_maps=None)
    return replace(
        take(bare, items),
        ids=id_array([*ids]),
        file_ids=None,
        images=ImageWindows(contents.images, windows, sizes),
        sizes=windows[:, [4, 3]] - windows[:, [2, 1]],
        objects=objects,
        carried=carried and replace(blank, files=carried.files),
        label_maps=maps and maps.tiled(windows, sizes),
        tiling=replace(outer, windows=placed),
    )


def _cut_objects(contents: Contents, grid: Grid, windows: Ints, visible: float) -> ObjectTable:
    whole, items = contents.objects, contents.objects.groups()
    table = whole.with_sizes(lambda: grid.sizes[items])
    inside = table.boxes.clip(0, np.tile(grid.sizes[items, ::-1], 2))
    rows, tiles = grid.touched_by(inside, items)
    pieces = _Pieces(inside[rows], windows[tiles, 1:])
    if table.masks.has_any:
        pieces.cut_masks(contents, rows)

    # A vast object is judged by as much of it as a tile can hold. Otherwise a road or a lake would
    # be lost from every tile, and taught as background.
    sides = pieces.frames[:, 2:]
    fits = (sides / np.maximum(_sides(inside[rows]), sides)).prod(axis=1)
    needed = visible * np.where(fits * _VAST < 1, fits, 1) - _ROUNDING
    is_class = whole.fractional & (whole.boxes == (0, 0, 1, 1)).all(axis=1)
    is_class &= ~whole.masks.is_present & (not whole.keypoints.size)
    is_kept = (pieces.shares >= needed) | (table.is_crowd | is_class)[rows]
    kept = np.flatnonzero(is_kept & (pieces.shares > _ROUNDING))
    kept = kept[tiles[kept].argsort(kind="stable")]
    rows, tiles, frames = rows[kept], tiles[kept], pieces.frames[kept]

    cut = table.take(rows, offsets_from(np.bincount(tiles, minlength=len(windows))))
    cut.boxes, cut.area = pieces.boxes[kept], cut.area * pieces.shares[kept]
    cut.masks = Masks.of(pieces.payloads[kept].tolist(), pieces.kinds[kept])
    places = cut.keypoints[..., :2]
    places -= windows[tiles, None, 1:3]
    is_outside = ((places < 0) | (places > frames[:, None, 2:])).any(axis=2)
    cut.keypoints[is_outside | (cut.keypoints[..., 2] <= 0)] = 0
    # A class of the whole image stays one, as a box of fractions around its tile.
    cut.fractional = is_class[rows]
    cut.boxes[cut.fractional], cut.area[cut.fractional] = (0, 0, 1, 1), 1
    return cut


class _Pieces:
    """What each of some windows shows of an object, by the rules of the Loader's crops.

    One that is whole keeps its annotated box. A cut mask gives its own box and share.

    Attributes:
        frames: [n, 4], the windows, like all else here measured from their own corners.
        shares: How much of the object's area within its image is in the window.
    """

    def __init__(self, boxes: Floats, windows: Ints) -> None:
        self._windows, corners = windows, np.tile(windows[:, :2], 2)
        self.frames = windows - corners
        self.boxes = (boxes - corners).clip(0, np.tile(self.frames[:, 2:], 2))
        self._is_cut = (abs(self.boxes + corners - boxes) > _ROUNDING).any(axis=1)
        self.shares = _sides(self.boxes).prod(axis=1) / _sides(boxes).prod(axis=1).clip(_ROUNDING)
        self.shares[~self._is_cut] = 1
        self.payloads, self.kinds = np.full(len(boxes), b"", object), np.zeros(len(boxes), np.uint8)

    def cut_masks(self, contents: Contents, rows: Ints) -> None:
        """`rows` are the pieces' objects, in order."""
        table = contents.objects
        items, sizes = table.groups(), contents.sizes[table.groups(), ::-1]

        def name(row: int) -> str:
            return Source(contents, items[row]).object_name(row - table.offsets[items[row]])

        parts, points = table.masks.polygons(sizes, name)
        parts = parts[parts[:, 1] < parts[:, 2]]
        owners, starts, ends = parts[parts[:, 0].argsort(kind="stable")].T
        offsets = offsets_from(ends - starts)
        rings = Rings(offsets, points[rows_of_runs(starts, offsets)].clip(-(2**31), 2**31))
        in_image = rings.within(np.hstack([0 * sizes, sizes])[owners]).areas()
        wholes = np.bincount(owners, in_image, len(items)).astype(np.float64)[rows]
        firsts, counts = owners.searchsorted(rows), np.bincount(owners, minlength=len(items))[rows]
        own = rings.take_groups(rows_of_runs(firsts, offsets_from(counts)))
        self._cut_polygons(own, counts, wholes)
        for piece in np.flatnonzero(np.isin(rows, table.masks.unturned()[0])).tolist():
            self.payloads[piece] += self.boxes[piece].tobytes()
            self.kinds[piece] = MaskKind.TURNED

        is_drawn, source = table.masks.is_present, None
        is_drawn[owners] = False
        for row in np.flatnonzero(is_drawn).tolist():
            if source is None or source.item != items[row]:
                source = Source(contents, items.item(row))
            self._cut_drawn(source, row, range(*rows.searchsorted([row, row + 1])))

    def _cut_polygons(self, rings: Rings, counts: Ints, wholes: Floats) -> None:
        """Piece n has counts[n] of the rings, whose area in their image is wholes[n]."""
        owners, lengths = np.arange(len(counts)).repeat(counts), np.diff(rings.offsets)
        rings.points -= self._windows[owners[rings.groups()], :2]
        cut = rings.within(self.frames[owners])
        areas, is_judged = cut.areas(), self._is_cut & (wholes > 0)
        np.divide(np.bincount(owners, areas, len(counts)), wholes, self.shares, where=is_judged)
        is_shown = is_judged[owners] & (areas > _ROUNDING)
        bounds = cut.bounds(self.frames[owners])[is_shown]
        self.boxes[owners[is_shown]] = bounds
        np.minimum.at(self.boxes[:, :2], owners[is_shown], bounds[:, :2])
        np.maximum.at(self.boxes[:, 2:], owners[is_shown], bounds[:, 2:])

        outlines = [
            cut.points[a:b] if is_judged[owner] else rings.points[c:d]
            for owner, (a, b), (c, d) in zip(
                owners.data, pairwise(cut.offsets.data), pairwise(rings.offsets.data), strict=True
            )
        ]
        boxes = np.flatnonzero(is_shown & (lengths == 4) & (counts[owners] == 1))
        corners = rings.take_groups(boxes).points.reshape(-1, 4, 2)
        for ring, own in zip(boxes.data, shrunk(corners, cut.take_groups(boxes)), strict=True):
            outlines[ring] = own
        parts: dict[int, list[Floats]] = {}
        for ring in np.flatnonzero(is_shown | ~is_judged[owners]).tolist():
            parts.setdefault(owners.item(ring), []).append(outlines[ring])
        for piece, (first, *others) in parts.items():
            self.payloads[piece], self.kinds[piece] = first.tobytes(), MaskKind.POINTS
            if others:
                text = msgspec.json.encode([each.ravel().tolist() for each in (first, *others)])
                self.payloads[piece], self.kinds[piece] = text, MaskKind.COCO

    def _cut_drawn(self, source: Source, row: int, pieces: range) -> None:
        patch = source.patches([row - source.rows.start])[0]
        assert patch is not None
        whole = np.count_nonzero(patch.pixels)
        for piece in pieces:
            own = crop_patch(patch, *self._windows[piece].tolist())
            _, _, width, height = self.frames[piece].tolist()
            runs = encode_patch(own, (height, width))
            self.payloads[piece], self.kinds[piece] = msgspec.json.encode(runs), MaskKind.COCO
            if self._is_cut[piece] and whole:
                self.boxes[piece], self.shares[piece] = own.box, own.pixels.sum() / whole


def _sides(boxes: Floats) -> Floats:
    return boxes[:, 2:] - boxes[:, :2]
