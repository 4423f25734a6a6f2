"""Choosing a split of a Hugging Face dataset that is already in memory."""

from collections.abc import Mapping
from typing import Any

from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.formats.discovery.answers import Found, require_found
from evenfeed.formats.discovery.choice import choose_split
from evenfeed.formats.discovery.evidence import Source


def chosen_splits(dataset: Any, split: str | None, format: str | None) -> dict[str, Any]:
    """The `Dataset` of each split that is wanted, by name."""
    names = [split]
    if split == "all":
        is_dict = isinstance(dataset, Mapping) and dataset
        names = [None] if not is_dict else [split] if split in dataset else [*map(str, dataset)]
    return {name: own for own, name in (_chosen_split(dataset, each, format) for each in names)}


def origin_of(split: str) -> str:
    """What messages call it."""
    return "The Hugging Face dataset" + ("" if split == "all" else f"'s split {split!r}")


def _chosen_split(dataset: Any, split: str | None, format: str | None) -> tuple[Any, str]:
    """A `Dataset` and its split's name, from that itself or from a `DatasetDict`."""
    if format not in (None, "huggingface"):
        raise ArgumentError(
            f"format={format!r} is for files. Leave it out for a Hugging Face dataset."
        )
    if isinstance(dataset, Mapping) and dataset:
        named = {str(name): each for name, each in dataset.items()}
        candidates = [Found("huggingface", Source(name, name)) for name in named]
        split = require_found(choose_split(candidates, "The DatasetDict", split)).source.split
        dataset = named[split]
    elif split is not None:
        raise ArgumentError(
            f"split={split!r} chooses from a DatasetDict. Leave it out for a Dataset."
        )
    if not hasattr(dataset, "_indices"):
        raise ArgumentTypeError(
            f"path is a Hugging Face {type(dataset).__name__}, whose images cannot be taken by "
            "index. Pass a whole Dataset, loaded without streaming=True."
        )
    return dataset, split or "all"
