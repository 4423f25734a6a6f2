"""What copy-paste will make of some rows, judged by boxes alone, for a forecast."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.packed import offsets_from
from evenfeed.data.objects import ObjectTable
from evenfeed.data.source import Source
from evenfeed.data.sources import Sources, known_sizes
from evenfeed.ops.copy_paste import MIN_VISIBLE, CopyPaste


def with_pasted_boxes(
    op: CopyPaste, purpose: int, sources: Sequence[Source], row_keys: NDArray[np.uint64]
) -> list[Source]:
    """The same objects land in the same places as with pixels. What they hide is a guess.

    The op is bound, and the sources' sizes must be known.
    """
    starts = sources[0].contents.objects.offsets
    pastes = [
        (row, item, starts[item] + number, *(keys.uniform(key, n) for n in (1, 0, 9)))
        for row, (source, row_key) in enumerate(zip(sources, row_keys.tolist(), strict=True))
        for item, number, key in op._donors.pastes(source.item, keys.derive(row_key, purpose))
    ]
    if not pastes:
        return list(sources)
    contents, sizes, columns = sources[0].contents, known_sizes(sources), np.array(pastes).T
    rows, donors, numbers = columns[:3].astype(np.int64)
    own = Sources(sources, contents).objects(np.arange(len(sources)), sizes[:, ::-1])
    new = contents.objects.take(numbers, np.arange(len(numbers) + 1))
    new = new.with_sizes(lambda: contents.sizes[donors])
    filled = np.where(new.masks.is_present, new.area / _areas(new.boxes), 1)
    room, theirs = sizes[rows, ::-1], np.tile(contents.sizes[donors, ::-1], 2)
    shapes = np.diff(new.boxes.clip(0, theirs).reshape(-1, 2, 2), axis=1)[:, 0].clip(min=1)
    relative = np.sqrt(room.prod(axis=1) / theirs[:, :2].prod(axis=1))
    shapes *= np.minimum(relative, (room / shapes).min(axis=1))[:, None]
    corners = columns[3:5].T * (room - shapes)
    new = replace(new, boxes=np.hstack([corners, corners + shapes]))

    both, groups = ObjectTable.concat([own, new]), np.concatenate([own.groups(), rows])
    order = groups.argsort(kind="stable")
    starts, places = groups[order].searchsorted(rows), order.argsort()[len(own.labels) :]
    # Each paste is paired with every object that lies under it in its row.
    covers = np.arange(len(rows)).repeat(places - starts)
    firsts = offsets_from(places - starts)[covers]
    under = order[starts[covers] + np.arange(len(covers)) - firsts]
    a, b = both.boxes[under], new.boxes[covers]
    common = np.hstack([np.maximum(a, b)[:, :2], np.minimum(a, b)[:, 2:]])
    left = np.ones(len(groups))
    # A mask covers only a part of its box, so it hides what lies there only at times.
    is_hit = columns[5, covers] < filled[covers]
    np.multiply.at(left, under, 1 - is_hit * _areas(common) / _areas(a))
    kept = order[left[order] >= MIN_VISIBLE]
    table = both.take(kept, groups[kept].searchsorted(np.arange(len(sources) + 1)))
    pasted = [source.edited(None, table) for source in sources]
    for row, source in enumerate(pasted):
        source.group, source.outdated = row, {"masks": "they were not drawn"}
    return pasted


def _areas(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    return (boxes[:, 2:] - boxes[:, :2]).clip(min=0).prod(axis=1).clip(min=1e-12)
