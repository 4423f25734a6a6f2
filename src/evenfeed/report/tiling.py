"""Whether a dataset's images are so large that a model should see them in tiles."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfeed.core.errors import DataError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.display.wording import percent
from evenfeed.labels.labels import count_table_of
from evenfeed.report.advice import best_strategy, code_for, try_all
from evenfeed.report.subject import Subject

_SIDE, _MAP_SIDE = 640, 512
_SAMPLES, _MAP_SAMPLES = 128, 8
_MIN_OBJECT_SIDE = 16
_MIN_SHARE = 0.25


def advise_tiles(subject: Subject, *, balances: bool) -> dict[str, Any] | None:
    """It goes by evenly spaced images, and opens none unless the annotations give cause.

    `empty` is the share of tiles without an object or, in label maps, with only one class.
    `balances` says whether all the data needs balancing, since a sample makes any class look rare.
    """
    if (data := subject.dataset) is None or data.windows is not None:
        return None
    has_maps = subject.has_label_maps
    size, samples = (_MAP_SIDE, _MAP_SAMPLES) if has_maps else (_SIDE, _SAMPLES)
    sample = data.subset(slice(None, None, len(data) // samples + 1))
    try:
        if not (fault := _large_maps(sample) if has_maps else _small_objects(sample)):
            return None
        tiles = replace(subject, dataset=sample).in_tiles(size)
    except DataError:  # An image is missing, which --check-images reports.
        return None
    counts = count_table_of(tiles.labels).classes_per_item()
    strategy = best_strategy(tiles, try_all(tiles)).name if balances else "shuffle"
    per_image, empty = len(counts) / len(sample), float((counts <= has_maps).mean())
    reason = (
        f"{fault}. Train and predict on data.tiles({size}), and join the predictions with "
        f"ef.stitch. An image makes about {per_image:,.0f} tiles, of which {percent(empty)} "
        f"{'have one class' if has_maps else 'are empty'}. With --tile {size}, inspect advises "
        "on them, and export writes them."
    )
    figures = {"size": size, "per_image": per_image, "empty": empty}
    return figures | {"reason": reason, "code": code_for(tiles, strategy, ())}


def _large_maps(sample: Dataset) -> str:
    typical = np.median(sample.sizes.max(axis=1))
    fault = f"The images are about {typical:,.0f} pixels long, and a crop shows little of one"
    return fault if typical > 4 * _MAP_SIDE else ""


def _small_objects(sample: Dataset) -> str:
    table, sizes = contents_of(sample).objects, contents_of(sample).sizes
    items, areas = table.groups(), (table.boxes[:, 2:] - table.boxes[:, :2]).prod(axis=1)
    # An image of unknown size is at least as large as its boxes reach.
    reach = sizes.max(axis=1, initial=1).astype(np.float64)
    np.maximum.at(reach, items, table.boxes.max(axis=1, initial=0))
    sides = np.sqrt(areas) * _SIDE / np.where(table.fractional, 1, reach[items])
    is_small = (sides < _MIN_OBJECT_SIDE) & ~table.is_crowd
    if is_small.sum() > _MIN_SHARE * len(items):
        # Tiles enlarge only what a resize would have shrunk.
        is_small &= sample.sizes.max(axis=1)[items] > 1.5 * _SIDE
    if is_small.sum() <= _MIN_SHARE * len(items):
        return ""
    return (
        f"{percent(is_small.mean())} of the objects are too small for their images: under "
        f"{_MIN_OBJECT_SIDE} pixels, once those are shrunk to {_SIDE}"
    )
