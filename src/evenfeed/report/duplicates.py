"""What `inspect --check-images` says of copies: within the data, and across its splits."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError, redacted, warn
from evenfeed.data.contents import Contents
from evenfeed.data.source import Source
from evenfeed.display.wording import counted
from evenfeed.evaluation.duplicates import Groups, find_copies
from evenfeed.images.stores import ImageChain

MEANINGS = {
    "duplicate": "Copies of one photo. The split command keeps them in one part.",
    "conflicting_labels": "Identical images whose labels disagree. Correct one, or remove it.",
    "shared_by_splits": (
        "Copies of one photo in several splits, which make scores too good. Given --split all, the "
        "split command makes new splits that share none."
    ),
}
# Two exports of one box differ by their rounding.
_ROUNDING_PIXELS = 1


class Split(NamedTuple):
    """`roles` are which of train, val and test its name mentions."""

    name: str
    roles: frozenset[str]
    contents: Contents


def duplicates_in(contents: Contents, splits: Sequence[Split]) -> list[dict[str, Any]]:
    """For each group of copies its `kind`, its `files`, and for `shared_by_splits` their splits."""
    everything = [contents, *(split.contents for split in splits)]
    images, count = ImageChain([each.images for each in everything]), len(contents.ids)
    copies = find_copies(images, similar=False, by_folder=contents.format == "folder")
    if copies.remote:
        remote = counted(len(copies.remote), "remote image")
        warn(f"{remote}: not hashed, so duplicates among them are found only by their names.")

    def finding(kind: str, names: list[str], owners: Sequence[str] = ()) -> dict[str, Any]:
        files = [storage.split_query(name)[0] for name in names]
        return {"kind": kind, "files": files, "splits": list(owners)}

    found = []
    places = [(split, item) for split in splits for item in range(len(split.contents.ids))]
    for group in _shared(copies.groups[count:]):
        members = [places[n] for n in group]
        roles = {split.roles for split, _ in members}
        # Lists such as train and trainval overlap by definition.
        if any(a and b and a.isdisjoint(b) for a, b in itertools.combinations(roles, 2)):
            names = [split.contents.name(item) for split, item in members]
            found.append(finding("shared_by_splits", names, [split.name for split, _ in members]))
    found += [
        finding("conflicting_labels", list(map(contents.name, group)))
        for group in _shared(copies.identical[:count])
        if not all(_agree(contents, group[0], item) for item in group[1:])
    ]
    # A list may name one file several times on purpose, as a resampled one does.
    named = (dict.fromkeys(map(contents.name, group)) for group in _shared(copies.groups[:count]))
    return found + [finding("duplicate", list(files)) for files in named if len(files) > 1]


def grouped(findings: Iterable[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """By kind, with the commonest first."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for finding in findings:
        groups.setdefault(finding["kind"], []).append(finding)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def as_records(findings: Sequence[dict[str, Any]]) -> Iterator[dict[str, str | None]]:
    """Each file of each finding, with the keys of a problem."""
    for number, finding in enumerate(findings, start=1):
        about = {"kind": finding["kind"], "class": None, "message": MEANINGS[finding["kind"]]}
        for file in map(redacted, finding["files"]):
            yield about | {"image": file, "file": file, "where": f"group {number}"}


def short_names(finding: dict[str, Any]) -> list[str]:
    """Its files from the folder that holds them all, each with its split if it has one."""
    files = finding["files"]
    names = storage.common_folder(files)[1] if all("/" in file for file in files) else files
    pairs = itertools.zip_longest(names, finding["splits"])
    return [f"{name} ({split})" if split else name for name, split in pairs]


def _shared(groups: Groups) -> Iterator[list[int]]:
    """The items of each group that has several."""
    items = np.flatnonzero(np.bincount(groups)[groups] > 1).tolist()
    ordered = sorted(items, key=groups.item)
    return (list(members) for _, members in itertools.groupby(ordered, groups.item))


def _agree(contents: Contents, first: int, second: int) -> bool:
    """Whether they have the same classes in the same places, in any order."""
    a, b = Source(contents, first), Source(contents, second)
    if sorted(a.labels.tolist()) != sorted(b.labels.tolist()):
        return False
    try:
        if contents.label_maps:
            return np.array_equal(a.label_map(), b.label_map())
        if not len(a.labels):
            return True
        from scipy.spatial import KDTree

        # A class is one more coordinate, spaced so that no two classes are near.
        rows = [np.column_stack([s.boxes(), s.labels * 2 * _ROUNDING_PIXELS]) for s in (a, b)]
    except DataError:  # The image or the map is unreadable, which is a problem of its own.
        return True
    gaps = (KDTree(own).query(other, p=np.inf)[0] for own, other in (rows, rows[::-1]))
    return all(np.max(gap) <= _ROUNDING_PIXELS for gap in gaps)
