"""From a model's results on tiles to results on the whole images."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.grouping import rows_by_key
from evenfeed.data.contents import Contents, Tiling
from evenfeed.data.dataset import Dataset, check_dataset, contents_of
from evenfeed.evaluation.stitched_objects import stitch_objects
from evenfeed.frameworks.conversion import to_numpy


def stitch(results: Any, tiles: Dataset) -> Any:
    """Results on tiles, as results on their whole images. `evaluate` takes what it gives.

    Args:
        results: One of these.
            COCO's results, or the path of their file: with boxes, masks, keypoints or `poly`. An
            object that several tiles saw, whole or cut, comes out once, with its best score.
            For each tile in order, a label map [h, w] or scores [C, h, w]. It yields an int16 map
            for each image, and reads the results only as it needs them. Where tiles overlap, each
            counts by its distance from its edges. What no tile covers is -1.
            For each tile, a class or scores [C]. An image gets its commonest class, or the mean.
        tiles: What `Dataset.tiles` gave, or a subset of it. Only images that have tiles come out.

    Example:
        >>> image, classes = np.zeros((40, 60, 3), np.uint8), np.eye(40, 60, dtype=int)
        >>> tiles = ef.Dataset.from_arrays([image], label_maps=[classes]).tiles(32)
        >>> (whole,) = ef.stitch((tile.label_map for tile in tiles), tiles)
        >>> len(tiles), bool((whole == classes).all())
        (6, True)
    """
    contents = contents_of(check_dataset("tiles", tiles))
    if (tiling := contents.tiling) is None:
        raise ArgumentError(
            f"tiles must be those that the model was run on, but {contents.origin} has whole "
            "images. Pass data.tiles(size), with the same arguments as for the model."
        )
    if isinstance(results, str | os.PathLike):
        return stitch_objects(results, tiles, tiling)
    if not isinstance(results, Iterable) or isinstance(results, Mapping):
        checks.sequence("results", results, "COCO's results, or an array for each tile")
    rest = iter(results)
    first = [*itertools.islice(rest, 1)]
    every = itertools.chain(first, rest)
    if isinstance(first[0], Mapping) if first else not contents.label_maps:
        return stitch_objects([*every], tiles, tiling)
    if isinstance(results, Sized) and len(results) != len(tiles):
        raise _other_count(f"{len(results):,}", contents)
    arrays = _checked_arrays(every, contents)
    if first and to_numpy(first[0]).ndim < 2:
        return _stitch_classes(np.array([*arrays]), tiling.windows[:, 0])
    return _stitch_maps(arrays, tiling)


def _other_count(count: str, contents: Contents) -> ArgumentError:
    return ArgumentError(
        f"results has {count} entries, but there are {len(contents.ids):,} tiles of "
        f"{contents.origin}. Give one for each tile, in order: the rows of every batch, without "
        "those whose batch['valid'] is False."
    )


def _checked_arrays(results: Iterator[Any], contents: Contents) -> Iterator[NDArray[Any]]:
    """One for each tile. A surplus is refused before the last, which a caller may stop at."""
    classes = len(contents.classes)
    for tile, size in enumerate(map(tuple, contents.sizes.tolist())):
        if (result := next(results, None)) is None:
            raise _other_count(f"only {tile:,}", contents)
        if tile == len(contents.ids) - 1 and next(results, None) is not None:
            raise _other_count(f"over {tile + 1:,}", contents)
        array = to_numpy(result)
        if tile == 0:
            is_map, has_scores = array.ndim > 1, array.ndim % 2
            # A map of instance masks may have one more class, for the background.
            has_background = array.ndim == 3 and len(array) == classes + (not contents.label_maps)
            channels = (len(array) if has_background else classes,) * has_scores
        if array.shape != (wanted := channels + size * is_map):
            raise ArgumentError(
                f"results[{tile}], for {contents.name(tile)}, has the shape {list(array.shape)}, "
                f"not {list(wanted)}. Give each tile its classes [h, w], or a score for every "
                "class [C, h, w], at its own size: cut off any padding, and undo any resizing."
            )
        if not (np.isfinite(array).all() if channels else array.dtype.kind in "biu"):
            raise ArgumentError(
                f"results[{tile}], for {contents.name(tile)}, must hold finite scores for every "
                f"class, or whole numbers for classes, got {checks.show(array)}."
            )
        yield array


def _stitch_classes(results: NDArray[Any], items: NDArray[np.int64]) -> NDArray[Any]:
    by_image = [results[rows] for rows in rows_by_key(items).values()]
    if results.ndim > 1:
        return np.array([own.mean(axis=0) for own in by_image])
    votes = (np.unique(own, return_counts=True) for own in by_image)
    return np.array([classes[counts.argmax()] for classes, counts in votes])


def _stitch_maps(arrays: Iterator[NDArray[Any]], tiling: Tiling) -> Iterator[NDArray[np.int16]]:
    """The images come in their order, each as soon as its last tile has."""
    items, tops = tiling.windows[:, 0], tiling.windows[:, 2]
    # For each tile, the highest row that it or a later tile of its image reaches.
    order, shift = items.argsort(kind="stable")[::-1], items << 32
    tops = tops + shift
    tops[order] = np.minimum.accumulate(tops[order])
    left, waiting = np.bincount(items), np.unique(items)[::-1].tolist()
    canvases: dict[int, _Canvas] = {}
    for array, window, top in zip(arrays, tiling.windows, (tops - shift).data, strict=True):
        item, x0, y0, *_ = window.tolist()
        if item not in canvases:
            height, width = tiling.sizes[item].tolist()
            canvases[item] = _Canvas(height, width, array.shape[:-2])
        canvases[item].settle(top)
        canvases[item].add(array, x0, y0)
        left[item] -= 1
        while waiting and not left[waiting[-1]]:
            yield canvases.pop(waiting.pop()).finish()


class _Canvas:
    """One image's map. Scores are held only for the band of rows that tiles may still reach."""

    def __init__(self, height: int, width: int, channels: tuple[int, ...]) -> None:
        self._classes, self._top = np.full((height, width), -1, np.int16), 0
        self._band = np.zeros((1 + sum(channels), 0, width), np.float32)
        """Each pixel's greatest weight so far, and then its weighted sum of each class's scores."""

    def add(self, array: NDArray[Any], x0: int, y0: int) -> None:
        height, width = array.shape[-2:]
        if (lacking := y0 + height - self._top - self._band.shape[1]) > 0:
            self._band = np.pad(self._band, [(0, 0), (0, lacking), (0, 0)])
        band = self._band[:, y0 - self._top :, x0:][:, :height, :width]
        ramps = (np.arange(1, n + 1, dtype=np.float32) for n in (height, width))
        weights = np.outer(*(np.minimum(ramp, ramp[::-1]) for ramp in ramps))
        if array.ndim == 3:
            band[1:] += weights * array
        else:
            own = self._classes[y0:, x0:][:height, :width]
            np.copyto(own, array, "unsafe", where=weights > band[0])
        np.maximum(band[0], weights, out=band[0])

    def settle(self, row: int) -> None:
        """Choose the classes above this row."""
        done, self._band = np.split(self._band, [row - self._top], axis=1)
        if len(done) > 1:
            own = self._classes[self._top :][: done.shape[1]]
            for line, weights, scores in zip(own, done[0], done[1:].swapaxes(0, 1), strict=True):
                line[:] = np.where(weights, scores.argmax(axis=0), -1)
        self._top = row

    def finish(self) -> NDArray[np.int16]:
        self.settle(len(self._classes))
        return self._classes
