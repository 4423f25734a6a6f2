"""The masks of an object table: a kind and a payload for each, in flat buffers.

COCO's JSON is parsed on first use and not on loading, since most runs never use a mask.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenfeed.core.packed import Packed
from evenfeed.data.masks.coco import encode_shape, parse_segmentation
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.shapes import Png, Polygons, Runs, Shape
from evenfeed.images.decoding import Size

# Parsed shapes are kept up to this size, so that no process grows with a large dataset.
_MOST_PARSED_BYTES = 2**25
_SHAPE_OVERHEAD_BYTES = 512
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


class _Store:
    """Never changes, apart from the shapes that it remembers. Any number of tables share it."""

    def __init__(self, kinds: NDArray[np.uint8], payloads: Packed) -> None:
        self.kinds, self.payloads = kinds, payloads
        self._parsed: dict[int, Polygons | Runs] = {}
        self._parsed_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kinds, self.payloads)

    def parsed(self, entry: int, name: str) -> Polygons | Runs:
        shape = self._parsed.get(entry)
        if shape is None:
            shape, is_whole = parse_segmentation(self.payloads[entry], name)
            # A repaired shape is not kept, so that each use of it gives the warning.
            if is_whole and self._parsed_bytes < _MOST_PARSED_BYTES:
                self._parsed[entry] = shape
                self._parsed_bytes += shape[0].nbytes + _SHAPE_OVERHEAD_BYTES
        return shape


@dataclass(eq=False)
class Masks:
    """A table's column of masks. Taking rows copies no payload."""

    _store: _Store
    _entries: NDArray[np.int64]

    @classmethod
    def of(cls, payloads: Sequence[Any], kinds: ArrayLike = MaskKind.COCO) -> Self:
        """From bytes-like payloads, of one kind or each of its own. An empty one is no mask."""
        packed = Packed.of(payloads)
        return cls._owning(np.where(packed.lengths, kinds, MaskKind.NONE).astype(np.uint8), packed)

    @classmethod
    def drawn(cls, patches: Sequence[Patch | None]) -> Self:
        payloads = [
            _PATCH_HEADER.pack(*p.pixels.shape, p.top, p.left) + p.pixels.tobytes() if p else b""
            for p in patches
        ]
        return cls.of(payloads, MaskKind.DRAWN)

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
        if np.array_equal(entries, np.arange(len(store.kinds))):
            return self
        return self._owning(store.kinds[entries], store.payloads.take(entries))

    @property
    def is_present(self) -> NDArray[np.bool_]:
        """Whether each object has a mask."""
        return self._store.kinds[self._entries].astype(bool)

    @property
    def has_any(self) -> bool:
        """Whether any object has a mask. It is quick, and only for a compacted column."""
        return bool(self._store.payloads.buffer)

    def shape(
        self, row: int, name: str, size: Callable[[], Size], pngs: Callable[[], Sequence[bytes]]
    ) -> Shape | None:
        """One object's mask. The image's `size` and `pngs` are asked for only if needed."""
        store, entry = self._store, self._entries.item(row)
        kind = store.kinds.item(entry)
        if kind == MaskKind.COCO:
            return store.parsed(entry, name)
        payload = store.payloads[entry]
        if kind == MaskKind.FRACTIONS:
            values = (np.frombuffer(payload).reshape(-1, 2) * size()[::-1]).ravel()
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
        assert not isinstance(shape, Runs | Patch)
        return None if shape is None else encode_shape(shape, name)

    @classmethod
    def _owning(cls, kinds: NDArray[np.uint8], payloads: Packed) -> Self:
        return cls(_Store(kinds, payloads), np.arange(len(kinds)))
