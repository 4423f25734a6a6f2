"""Pools: sets of images with one yes-or-no label, which can be made again anywhere."""

import difflib
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError, redacted
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import plain_id
from evenfeed.data.objects import read_only
from evenfeed.evaluation.manifest import Manifest, read_manifest, write_manifest
from evenfeed.evaluation.undersampling import draw_evenly
from evenfeed.formats.load import load_dataset
from evenfeed.frameworks.arrays import checked_backend
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.recipes.classification import Classification

Source = Dataset | str | os.PathLike[str]


@dataclass(frozen=True)
class Pool:
    """How to choose a pool: sort the items by id, keep the `first`, balance them, and draw `n`.

    Args:
        name: What to call it in reports.
        split: The split to load, if the source is a path. For a Dataset it is only recorded.
        label: A class name. An item is positive if it has an object of it that is not a crowd.
        first: Use only this many items, those with the lowest ids.
        balanced: Take as many positives as negatives.
        n: Draw this many items; if balanced, half of each. Too few is an error.
        selection: Free text for the provenance, such as why this pool was chosen.
        verified: Before all else, leave out the images that were never checked for the class.
            Only LVIS has such images. If False, they count as negative.
    """

    name: str
    _: KW_ONLY
    split: str | None = None
    label: str
    first: int | None = None
    balanced: bool = False
    n: int | None = None
    selection: str = ""
    verified: bool = True

    def __post_init__(self) -> None:
        split = None if self.split is None else _text("split", self.split, "a name such as 'val'")
        checks.set_frozen_fields(
            self,
            name=_text("name", self.name, "text, such as 'person-val'"),
            split=split,
            label=_text("label", self.label, "a class name, such as 'person'"),
            first=None if self.first is None else checks.integer("first", self.first, 1),
            balanced=checks.flag("balanced", self.balanced),
            n=None if self.n is None else checks.integer("n", self.n, 1),
            selection=redacted(_text("selection", self.selection, "text"), usable=True),
            verified=checks.flag("verified", self.verified),
        )
        if self.balanced and self.n and self.n % 2:
            raise ArgumentError(f"n must be even for a balanced pool, got {self.n}.")


class LoadedPool:
    """A pool's items, in the order of their ids. `load_pool` and `restore_pool` make one.

    Iterating yields each image as float32 [1, 3, size, size], as `Classification` makes it in eval
    mode. Each belongs to the caller.

    Attributes:
        dataset: The items, with all their annotations.
        labels: int64 [items], 1 for a positive and 0 for a negative.
    """

    def __init__(
        self, pool: Pool, seed: int, dataset: Dataset, images: "_Images", preload: bool
    ) -> None:
        self._pool, self._seed, self._images = pool, seed, images
        self.dataset = dataset
        self.labels = read_only(_labels_of(dataset, pool.label))
        self._kept = list(images.of(dataset)) if preload else None

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Any]:
        if self._kept is None:
            return self._images.of(self.dataset)
        return map(self._images.backend.copy, self._kept)

    def __repr__(self) -> str:
        return (
            f"<Pool {self._pool.name!r}: {len(self):,} images, "
            f"{self.positive_rate:.1%} with {self._pool.label!r}>"
        )

    @property
    def ids(self) -> NDArray[Any]:
        """The items' own ids, ascending."""
        return self.dataset.ids

    @property
    def paths(self) -> tuple[str | None, ...]:
        """Each item's image file, or None for an image held in memory."""
        return self.dataset.paths

    @property
    def positive_rate(self) -> float:
        """The share of the items that are positive."""
        return int(self.labels.sum()) / len(self)

    def provenance(self) -> dict[str, Any]:
        """What to report beside a score, as JSON values.

        `fingerprint` is a hash of the class name, the ids and their labels.
        """
        return {
            "pool": self._pool.name,
            "split": self._pool.split,
            "n_images": len(self),
            "positive_rate": round(self.positive_rate, 4),
            "selection": self._pool.selection,
            "seed": self._seed,
            "fingerprint": _fingerprint(self._pool.label, self._plain_ids(), self.labels.tolist()),
        }

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the ids, labels, settings and provenance as JSON, for `restore_pool`.

        A file that is not a saved pool is replaced only with `overwrite`.
        """
        write_manifest(
            checks.path("path", path),
            checks.flag("overwrite", overwrite),
            provenance=self.provenance(),
            pool=asdict(self._pool),
            size=self._images.recipe.size,
            ids=self._plain_ids(),
            labels=self.labels.tolist(),
        )

    def _plain_ids(self) -> list[int | str]:
        """Numeric ids as ints, even if one text id has made all the dataset's ids text."""
        return list(map(_saved_id, self.ids.tolist()))


class _Images:
    """How a pool's images are made."""

    def __init__(self, size: Any, framework: str, device: Any) -> None:
        self.recipe = Classification(size, mode="eval", channels_first=True)
        self.backend, self._device = checked_backend(framework, device), device

    def of(self, dataset: Dataset) -> Iterator[Any]:
        recipe = self.recipe.bind(dataset)
        for sample in dataset:
            yield self.backend.from_host(recipe(sample)["image"][None], self._device)


def load_pool(
    pool: Pool,
    source: Source,
    *,
    seed: int = 0,
    preload: bool = False,
    size: int | tuple[int, int] = 224,
    framework: str = "numpy",
    device: Any = None,
) -> LoadedPool:
    """Choose a pool's items. The choice depends only on their ids and labels, and on the seed.

    Args:
        pool: What to choose.
        source: A Dataset, or a path for `load_dataset`.
        seed: Equal seeds give equal pools, in every process.
        preload: Make all the images now and keep them, on `device`. Otherwise none is read until
            the pool is iterated.
        size: The images' side, or their (height, width).
        framework: "numpy", "torch", "jax" or "tensorflow".
        device: A device of that framework, or its name.
    """
    checks.instance("pool", pool, Pool, "an ef.Pool(...)")
    seed, preload = checks.seed(seed), checks.flag("preload", preload)
    images, dataset = _Images(size, framework, device), _dataset_of(source, pool)
    if pool.label not in dataset.classes:
        raise ArgumentError(_unknown_label(pool, dataset))
    by_id = np.argsort(dataset.ids, kind="stable")
    ids = dataset.ids[by_id]
    for at in np.flatnonzero(ids[1:] == ids[:-1])[:1]:
        raise ArgumentError(
            f"Several items have the id {checks.show(ids[at])}, so a pool could not be restored. "
            "Make it from a dataset whose ids are distinct."
        )
    if pool.verified:
        by_id = by_id[_are_checked(dataset, pool.label)[by_id]]
    candidates = by_id[: pool.first]
    labels = _labels_of(dataset, pool.label)[candidates]
    chosen = _choose(pool, labels, keys.derive(seed, keys.Purpose.POOL), len(by_id) < len(dataset))
    return LoadedPool(pool, seed, dataset.subset(candidates[np.sort(chosen)]), images, preload)


def restore_pool(
    path: str | os.PathLike[str],
    source: Source,
    *,
    preload: bool = False,
    size: int | tuple[int, int] | None = None,
    framework: str = "numpy",
    device: Any = None,
) -> LoadedPool:
    """The pool that was saved at `path`, by its ids, wherever the dataset now is.

    The other arguments are those of `load_pool`. `size` defaults to the saved one.

    Raises:
        DataError: If the file cannot be used, an id is missing, or an item's label has changed.
    """
    file, preload = checks.path("path", path), checks.flag("preload", preload)
    saved = read_manifest(file)
    try:
        saved.pool.setdefault("verified", False)
        pool, seed = Pool(**saved.pool), checks.seed(saved.provenance.seed)
        if _fingerprint(pool.label, saved.ids, saved.labels) != saved.provenance.fingerprint:
            raise ValueError("its ids and labels do not match its fingerprint")
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{file} was changed after it was saved: {error}. Use the original."
        ) from error

    images = _Images(saved.size if size is None else size, framework, device)
    dataset = _dataset_of(source, pool)
    return LoadedPool(pool, seed, _saved_items(file, saved, pool, dataset), images, preload)


def _saved_items(file: Path, saved: Manifest, pool: Pool, dataset: Dataset) -> Dataset:
    def refusal(fault: str) -> DataError:
        return DataError(
            f"{file} cannot be restored. {fault} Use the annotations that it was made from, or "
            "make a new pool."
        )

    if pool.label not in dataset.classes:
        raise refusal(_unknown_label(pool, dataset))
    present = {_saved_id(id): id for id in dataset.ids.tolist()}
    if missing := [each for each in saved.ids if _saved_id(each) not in present]:
        raise refusal(f"The dataset lacks {len(missing)} of its ids: {checks.show(missing)}.")
    items = dataset.select([present[_saved_id(each)] for each in saved.ids])
    if len(changed := np.flatnonzero(_labels_of(items, pool.label) != saved.labels)):
        listed = ", ".join(
            f"{saved.ids[at]!r} is now {'negative' if saved.labels[at] else 'positive'}"
            for at in changed[:10]
        )
        raise refusal(
            f"The {pool.label!r} label of {len(changed)} of its ids has changed: {listed}."
        )
    return items


def _choose(
    pool: Pool, labels: NDArray[np.int64], key: int, has_unchecked: bool
) -> NDArray[np.int64]:
    positives = int(labels.sum())
    negatives = len(labels) - positives
    max_n = 2 * min(positives, negatives) if pool.balanced else len(labels)
    if max_n < (pool.n or 1):
        kind = "verified items" if has_unchecked else "items"
        remedy = f"Lower n to {max_n}, or use more items." if max_n else "Use more items."
        raise ArgumentError(
            f"The pool {pool.name!r} needs {pool.n or 'some'} {kind}"
            f"{', half of each kind' if pool.balanced else ''}, but has {positives} with "
            f"{pool.label!r} and {negatives} without. {remedy}"
        )
    if pool.balanced:
        return draw_evenly(labels, (pool.n or max_n) // 2, key)
    return keys.permutation(key, max_n)[: pool.n]


def _dataset_of(source: Source, pool: Pool) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ArgumentTypeError(f"source must be a Dataset or a path, got {checks.show(source)}.")
    return load_dataset(source, split=pool.split)


def _labels_of(dataset: Dataset, name: str) -> NDArray[np.int64]:
    labels = np.zeros(len(dataset), np.int64)
    labels[count_table_of(Labels(dataset)).items_with(dataset.classes.index(name))] = 1
    return labels


def _are_checked(dataset: Dataset, name: str) -> NDArray[np.bool_]:
    """Which items someone looked at for the class. LVIS looks for only a few in each image."""
    contents, label = contents_of(dataset), dataset.classes.index(name)
    if contents.checked_absent is None:
        return np.ones(len(dataset), bool)
    are_checked = contents.checked_absent[:, [label]].toarray().ravel().astype(bool)
    are_checked[contents.objects.groups()[contents.objects.labels == label]] = True
    return are_checked


def _unknown_label(pool: Pool, dataset: Dataset) -> str:
    close = difflib.get_close_matches(pool.label, dataset.classes)
    hint = f"The closest are {close}" if close else f"They are {checks.show(dataset.classes)}"
    return f"The pool's label {pool.label!r} is not one of the dataset's classes. {hint}."


def _saved_id(id: int | str) -> int | str:
    return plain_id(redacted(id, usable=True)) if isinstance(id, str) else id


def _fingerprint(label: str, ids: list[Any], labels: list[int]) -> str:
    return hashlib.sha256(json.dumps([label, ids, labels]).encode()).hexdigest()[:32]


def _text(name: str, value: object, wanted: str) -> str:
    """Return a plain str. For a member of a str enum, str() may give its name instead."""
    return str.__str__(checks.instance(name, value, str, wanted))
