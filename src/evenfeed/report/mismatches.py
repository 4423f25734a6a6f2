"""Problems that no split shows by itself: other splits' spellings, and a YAML's stale paths."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from evenfeed.core import storage
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset
from evenfeed.data.problems import Problem
from evenfeed.display import wording
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.yolo.config import Config, bases_of, resolve
from evenfeed.labels.columns import plain
from evenfeed.labels.labels import Labels

_MAX_NAMES = 3


def classes_in_use(contents: Contents) -> list[str]:
    counts = Labels(Dataset(contents)).instance_counts
    return [contents.classes[label] for label in np.flatnonzero(counts)]


def twins_of(names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Each name that differs from a `known` one only in case, punctuation or a plural's s."""

    def loosely(name: str) -> str:
        return plain(name).removesuffix("s") or name

    by_spelling = {loosely(name): name for name in reversed(known)}
    return {name: by_spelling[loosely(name)] for name in names if loosely(name) in by_spelling}


def class_problems(own: list[str], other: list[str], origin: str, split: str) -> Iterator[Problem]:
    """`own` are the classes in use here, and `other` those in the split called `split`."""
    only_there, only_here = [n for n in other if n not in own], [n for n in own if n not in other]
    if twins := twins_of(only_there, only_here):
        pairs = wording.some([f"{a!r} for {b!r}" for a, b in twins.items()], _MAX_NAMES)
        fault = f"it spells classes otherwise: {pairs}."
    elif own and other and only_there == other:
        fault = f"it has none of the same classes, but {wording.some(other, _MAX_NAMES)}."
    else:
        return
    remedy = "A model that is trained on one split scores 0 for them on the other. Name them alike."
    yield Problem("split_classes", origin, f"the split {split!r}", f"{fault} {remedy}")


def path_problems(config: Config) -> Iterator[Problem]:
    """evenfeed finds a dataset that has moved, but Ultralytics takes the paths as written."""
    listing, root = Listing(), config.root or storage.parent(config.file)
    bases = bases_of(listing, config)
    if bases[0].endswith(f"/datasets/{root}"):  # Ultralytics looks in its folder of datasets too.
        root = bases[0]

    def is_there(entry: str) -> bool:
        return any(
            os.path.exists(os.path.join(root, e)) for e in (entry, entry.removeprefix("../"))
        )

    splits = {name: config.splits[name] for name in ("train", "val") if name in config.splits}
    if all(is_there(entry) for entries in splits.values() for entry in entries):
        return
    lines = []
    for name, entries in splits.items():
        found = [resolve(listing, entry, bases) or "<its images>" for entry in entries]
        names = [os.path.relpath(p, bases[-1]) if os.path.isabs(p) else p for p in found]
        lines.append(f"`{name}: {names[0] if len(names) == 1 else names}`")
    removal = "delete the line `path:`, and " if config.root else ""
    message = f"Ultralytics will not find the images. For it, {removal}write {' and '.join(lines)}."
    yield Problem("stale_path", config.file, "the paths", message)
