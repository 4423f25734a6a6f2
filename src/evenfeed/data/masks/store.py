"""The masks of an object table: a kind and a payload for each, in flat buffers.

COCO's JSON is parsed on first use and not on loading, since most runs never use a mask.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenfeed.core.packed import Packed, offsets_from
from evenfeed.data.masks.coco import Name, encode_mask, parse_segmentation
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.shapes import Png, Polygons, Runs, Shape
from evenfeed.images.decoding import Size, decode_mask

# Parsed shapes are kept up to this size, so that no process grows with a large dataset.
_MAX_PARSED_BYTES = 2**25
_SHAPE_OVERHEAD_BYTES = 512
_POINT_BYTES = 16
_FOUR_POINTS = 4 * _POINT_BYTES
_PATCH_HEADER = struct.Struct("4q")


class MaskKind(IntEnum):
    """What a mask's payload holds."""

    NONE = 0
    COCO = 1
    """The JSON of a COCO segmentation."""
    FRACTIONS = 2
    """One polygon, as float64 (x, y) pairs in fractions of the image."""
    WITH_IMAGE = 3
    """In decimal digits, the mask's number among the PNGs that are stored with its image."""
    DRAWN = 4
    """A patch's rows, columns, top and left, and then its pixels."""
    POINTS = 5
    """One polygon, as float64 (x, y) pairs in pixels."""
    TURNED = 6
    """A turned box's four corners as in POINTS, and then its (x0, y0, x1, y1) before the turn."""


_POLYGONS = (MaskKind.FRACTIONS, MaskKind.POINTS, MaskKind.TURNED)
_NO_POLYGON = Polygons(np.zeros(0), np.zeros(1, np.int64), 0, 0)
_IS_POLYGON = np.isin(list(MaskKind), _POLYGONS)


def turned_box(box: ArrayLike, degrees: float) -> tuple[list[float], bytes]:
    """For (x0, y0, x1, y1) turned clockwise about its centre: the box around that, and its mask."""
    low, high = np.reshape(box, (2, 2))
    cos, sin = np.cos(np.radians(degrees)).round(15), np.sin(np.radians(degrees)).round(15)
    arms = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (high - low) / 2
    corners = (low + high) / 2 + arms @ [[cos, sin], [-sin, cos]]
    return [*corners.min(axis=0), *corners.max(axis=0)], np.append(corners, box).tobytes()


class _Store:
    """Never changes, apart from the shapes that it remembers. Any number of tables share it."""

    def __init__(self, kinds: NDArray[np.uint8], payloads: Packed) -> None:
        self.kinds, self.payloads = kinds, payloads
        self.shapes: dict[int, Polygons | Runs] = {}
        self._parsed_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kinds, self.payloads)

    def parsed(self, entry: int, name: Name) -> Polygons | Runs:
        shape = self.shapes.get(entry)
        if shape is None:
            shape, is_whole = parse_segmentation(self.payloads[entry], name)
            # A repaired shape is not kept, so that each use of it gives the warning.
            if is_whole and self._parsed_bytes < _MAX_PARSED_BYTES:
                self.shapes[entry] = shape
                self._parsed_bytes += shape[0].nbytes + _SHAPE_OVERHEAD_BYTES
        return shape


@dataclass(eq=False)
class Masks:
    """A table's column of masks. Taking rows copies no payload."""

    _store: _Store
    _entries: NDArray[np.int64]

    @classmethod
    def of(cls, payloads: Sequence[Any] | Packed, kinds: ArrayLike = MaskKind.COCO) -> Self:
        """From bytes-like payloads, of one kind or each of its own. An empty one is no mask."""
        packed = payloads if isinstance(payloads, Packed) else Packed.of(payloads)
        return cls._owning(np.where(packed.lengths, kinds, MaskKind.NONE).astype(np.uint8), packed)

    @classmethod
    def drawn(
        cls, patches: Sequence[Patch | None], polygons: Mapping[int, NDArray[Any]] | None = None
    ) -> Self:
        """`polygons` has, by row, float64 [points, 2] in pixels to take a patch's place."""
        payloads = [
            _PATCH_HEADER.pack(*p.pixels.shape, p.top, p.left) + p.pixels.tobytes() if p else b""
            for p in patches
        ]
        kinds = np.full(len(payloads), MaskKind.DRAWN)
        for row, points in (polygons or {}).items():
            payloads[row], kinds[row] = points.tobytes(), MaskKind.POINTS
        return cls.of(payloads, kinds)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        stores = [part.compacted()._store for part in parts]
        kinds = np.concatenate([store.kinds for store in stores])
        return cls._owning(kinds, Packed.join([store.payloads for store in stores]))

    def __getitem__(self, rows: NDArray[np.int64] | slice) -> Self:
        return type(self)(self._store, self._entries[rows])

    def compacted(self) -> Self:
        """With a store that holds only these masks, so that the rest can be freed."""
        store, entries = self._store, self._entries
        if len(entries) == len(store.kinds) and (entries == np.arange(len(entries))).all():
            return self
        return self._owning(store.kinds[entries], store.payloads.take(entries))

    @property
    def is_present(self) -> NDArray[np.bool_]:
        """Whether each object has a mask."""
        return self._store.kinds[self._entries].astype(bool)

    @property
    def is_with_image(self) -> NDArray[np.bool_]:
        """Whether each mask is a PNG that is stored with its image."""
        return np.equal(self._store.kinds[self._entries], MaskKind.WITH_IMAGE)

    @property
    def has_any(self) -> bool:
        """Whether any object has a mask. It is quick, and only for a compacted column."""
        return bool(self._store.payloads.buffer)

    def is_turned(self, row: int) -> bool:
        return bool(self._store.kinds[self._entries[row]] == MaskKind.TURNED)

    def unturned(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The rows that are turned boxes, and those boxes before the turn, [rows, 4]."""
        rows = np.flatnonzero(self._store.kinds[self._entries] == MaskKind.TURNED)
        payloads = self._store.payloads.take(self._entries[rows]).buffer
        return rows, np.frombuffer(payloads).reshape(-1, 12)[:, 8:]

    def four_cornered(self) -> NDArray[np.bool_]:
        """Whether each mask is stored as a polygon of four points."""
        kinds, offsets = self._store.kinds[self._entries], self._store.payloads.offsets
        has_four = offsets[self._entries + 1] - offsets[self._entries] == _FOUR_POINTS
        is_plain = (kinds == MaskKind.FRACTIONS) | (kinds == MaskKind.POINTS)
        return (is_plain & has_four) | (kinds == MaskKind.TURNED)

    def polygons(
        self, sizes: NDArray[np.int64], name: Callable[[int], str]
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Those masks that are polygons: their parts, and their points [n, 2] of (x, y) in pixels.

        Each of the parts [m, 3] is a mask's row, and a range of the points. `sizes` [masks, 2] are
        the (width, height) of their images, and `name(row)` names a mask's object in messages.
        """
        store, entries = self._store, self._entries
        kinds, known = store.kinds[entries], store.shapes.get
        rows = (kinds == MaskKind.COCO).nonzero()[0]
        pairs = zip(rows.tolist(), entries[rows].tolist(), strict=True)
        parsed = [known(entry) or store.parsed(entry, partial(name, row)) for row, entry in pairs]
        owners = np.append(rows[[type(own) is Polygons for own in parsed]], 0)
        polygons = [own for own in parsed if type(own) is Polygons] + [_NO_POLYGON]
        values, ends = [own[0] for own in polygons], [own[1] for own in polygons]
        firsts, counts = offsets_from([*map(len, values)]), np.array([*map(len, ends)])
        # Between two masks this makes a part without points, which does no harm.
        bounds = (np.concatenate(ends) + firsts[:-1].repeat(counts)) // 2
        table = np.stack([np.repeat(owners, counts)[:-1], bounds[:-1], bounds[1:]], axis=1)
        if len(rows := _IS_POLYGON[kinds].nonzero()[0]):
            payloads, kinds = store.payloads.take(entries[rows]), kinds[rows]
            counts = payloads.lengths // _POINT_BYTES
            scales = np.where((kinds == MaskKind.FRACTIONS)[:, None], sizes[rows], 1)
            values.append(np.frombuffer(payloads.buffer) * scales.repeat(counts, axis=0).ravel())
            starts = firsts[-1] // 2 + offsets_from(counts)[:-1]
            ends = starts + np.where(kinds == MaskKind.TURNED, 4, counts)
            table = np.concatenate([table, np.stack([rows, starts, ends], axis=1)])
        return table, np.concatenate(values).reshape(-1, 2)

    def fractions(self, rows: Sequence[int]) -> list[bytes] | None:
        """The payloads of these rows, if all are of the kind FRACTIONS."""
        entries, store = [*map(self._entries.item, rows)], self._store
        if {*map(store.kinds.item, entries)} != {MaskKind.FRACTIONS}:
            return None
        return [*map(store.payloads.__getitem__, entries)]

    def shape(
        self, row: int, name: str, size: Callable[[], Size], pngs: Callable[[], Sequence[bytes]]
    ) -> Shape | None:
        """One object's mask. The image's `size` and `pngs` are asked for only if needed."""
        store, entry = self._store, self._entries.item(row)
        kind = store.kinds.item(entry)
        if kind == MaskKind.COCO:
            return store.parsed(entry, name)
        payload = store.payloads[entry]
        if kind in _POLYGONS:
            scale = size()[::-1] if kind == MaskKind.FRACTIONS else 1
            points = np.frombuffer(payload, count=8 if kind == MaskKind.TURNED else -1)
            values = (points.reshape(-1, 2) * scale).ravel()
            bounds = np.minimum.reduce(values), np.maximum.reduce(values)
            return Polygons(values, np.array([0, len(values)]), *bounds)
        if kind == MaskKind.WITH_IMAGE:
            return Png(pngs()[int(payload)])
        if kind == MaskKind.DRAWN:
            rows, columns, top, left = _PATCH_HEADER.unpack_from(payload)
            pixels = np.frombuffer(payload, np.uint8)[_PATCH_HEADER.size :]
            return Patch(pixels.reshape(rows, columns), top, left)
        return None

    def as_coco(
        self, row: int, name: str, size: Callable[[], Size], pngs: Callable[[], Sequence[bytes]]
    ) -> bytes | None:
        """A dataset's mask as COCO's JSON. One that was read as such keeps its very text."""
        entry = self._entries.item(row)
        if self._store.kinds[entry] == MaskKind.COCO:
            return self._store.payloads[entry]
        shape = self.shape(row, name, size, pngs)
        if isinstance(shape, Png):
            return encode_mask(decode_mask(shape.encoded, f"The mask of {name}").view(bool))
        assert not isinstance(shape, Runs | Patch)
        return None if shape is None else msgspec.json.encode(shape.parts())

    @classmethod
    def _owning(cls, kinds: NDArray[np.uint8], payloads: Packed) -> Self:
        return cls(_Store(kinds, payloads), np.arange(len(kinds)))
