"""Splits that lie within one source: a table that lists train/a.jpg and test/b.jpg, class folders
that each hold train and test, or a file with a field for the split."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.data.contents import Contents
from evenfeed.formats.discovery.answers import Found
from evenfeed.formats.discovery.output import is_saved
from evenfeed.formats.discovery.roles import split_order, split_role
from evenfeed.formats.discovery.siblings import is_one_split
from evenfeed.images.stores import ImageFiles

_HELD_OUT = re.compile(rb"(?i)val|test|dev|holdout")


def inner_splits(found: Found, contents: Contents) -> dict[Found, NDArray[np.int64]]:
    """The items of each split: train, val, test, and then any others. It may be empty.

    A source that is itself a split may draw on any folders, as LVIS's val does.
    """
    if found.whole or is_one_split(found.source):
        return {}
    marks: Sequence[str] = contents.splits or ()
    marks = marks if _are_splits(Counter(marks)) else _folders(contents)
    # A saved dataset is what its maker joined on purpose.
    if not marks or (not found.source.is_folder and is_saved(found.source.path)):
        return {}
    groups: dict[str, list[str]] = {}
    for mark in sorted(set(marks), key=split_order):
        groups.setdefault(split_role(mark) or mark, []).append(mark)
    parts, column = {}, np.array(marks)
    for role, own in groups.items():
        source = found.source._replace(split=(own[0] if len(own) == 1 else role) or "other")
        parts[Found(found.format, source, found.source)] = np.flatnonzero(np.isin(column, own))
    return parts


def _folders(contents: Contents) -> Sequence[str]:
    """Each item's folder at the first level of the images' paths that is named for splits."""
    images = contents.images
    if isinstance(images, ImageFiles) and not _HELD_OUT.search(images.names.buffer):
        return ()  # This spares most datasets a path for each item.
    paths = map(images.path, range(len(contents.ids)))
    holders = [storage.split_query(path or "")[0].rpartition("/")[0] for path in paths]
    counts = Counter(holders)
    parts = {holder: holder.split("/") for holder in counts}
    for level in range(max(map(len, parts.values()), default=0)):
        names = {holder: "".join(own[level : level + 1]) for holder, own in parts.items()}
        sizes = Counter[str]()
        for holder, name in names.items():
            sizes[name] += counts[holder]
        if _are_splits(sizes) and not sizes.keys() <= {"", *contents.classes}:
            return [names[holder] for holder in holders]
    return ()


def _are_splits(sizes: Counter[str]) -> bool:
    """They are if two splits or more have most of the items."""
    named = [name for name in sizes if split_role(name)]
    return (
        len(set(map(split_role, named))) > 1
        and 2 * sum(map(sizes.__getitem__, named)) > sizes.total()
    )
