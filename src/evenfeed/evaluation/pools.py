"""Pools: sets of items with one yes-or-no label, which can be made again anywhere."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, DataError, redacted
from evenfeed.data.dataset import Dataset
from evenfeed.data.ids import native
from evenfeed.data.objects import read_only
from evenfeed.evaluation.manifest import Manifest, read_manifest, write_manifest
from evenfeed.evaluation.pool_items import PoolItems, saved_id
from evenfeed.evaluation.undersampling import draw_evenly
from evenfeed.frameworks.arrays import checked_backend
from evenfeed.labels.counts import ClassName
from evenfeed.recipes.classification import Classification


@dataclass(frozen=True)
class Pool:
    """How to choose a pool: sort the items by id, keep the `first`, balance them, and draw `n`.

    Args:
        name: What to call it in reports.
        split: The split to load, if the source is a path. Otherwise it is only recorded.
        label: A class. An item is positive if it has the class, other than as a crowd.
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
    label: ClassName
    first: int | None = None
    balanced: bool = False
    n: int | None = None
    selection: str = ""
    verified: bool = True

    def __post_init__(self) -> None:
        split = None if self.split is None else _text("split", self.split, "a name such as 'val'")
        label = native(self.label)
        checks.set_frozen_fields(
            self,
            name=_text("name", self.name, "text, such as 'person-val'"),
            split=split,
            label=label
            if isinstance(label, int)
            else _text("label", label, "a class, as 'person'"),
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
    mode. Each belongs to the caller. If the source was labels and no Dataset, it yields the ids.

    Attributes:
        dataset: The items, with all their annotations, or None if the source was labels.
        ids: The items' own ids or keys, or else their indices. They ascend.
        labels: int64 [items], 1 for a positive and 0 for a negative.
    """

    def __init__(
        self,
        pool: Pool,
        seed: int,
        items: PoolItems,
        chosen: NDArray[np.int64],
        images: "_Images",
        preload: bool,
    ) -> None:
        self._pool, self._seed, self._images = pool, seed, images
        self.dataset = None if items.dataset is None else items.dataset.subset(chosen)
        self.ids = read_only(items.ids[chosen])
        self.labels = read_only(items.labels_for(pool.label)[chosen])
        self._kept = list(images.of(self.dataset)) if preload and self.dataset else None

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Any]:
        if self.dataset is None:
            return iter(self.ids.tolist())
        if self._kept is None:
            return self._images.of(self.dataset)
        return map(self._images.backend.copy, self._kept)

    def __repr__(self) -> str:
        return (
            f"<Pool {self._pool.name!r}: {len(self):,} {'images' if self.dataset else 'items'}, "
            f"{self.positive_rate:.1%} with {self._pool.label!r}>"
        )

    @property
    def paths(self) -> tuple[str | None, ...]:
        """Each item's image file, or None where it has none."""
        return self.dataset.paths if self.dataset else (None,) * len(self)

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
        return list(map(saved_id, self.ids.tolist()))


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
    source: Any,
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
        source: A Dataset, a path for `load_dataset`, or anything that `Labels` takes.
        seed: Equal seeds give equal pools, in every process.
        preload: Make all the images now and keep them, on `device`. Otherwise none is read until
            the pool is iterated.
        size: The images' side, or their (height, width).
        framework: "numpy", "torch", "jax" or "tensorflow".
        device: A device of that framework, or its name.
    """
    checks.instance("pool", pool, Pool, "an ef.Pool(...)")
    seed, preload = checks.seed(seed), checks.flag("preload", preload)
    images, items = _Images(size, framework, device), PoolItems(source, pool.split)
    if fault := items.lacks(pool.label):
        raise ArgumentError(fault)
    by_id = np.argsort(items.ids, kind="stable")
    ids = items.ids[by_id]
    for at in np.flatnonzero(ids[1:] == ids[:-1])[:1]:
        raise ArgumentError(
            f"Several items have the id {checks.show(ids[at])}, so a pool could not be restored. "
            "Make it from a dataset whose ids are distinct."
        )
    if pool.verified:
        by_id = by_id[items.are_checked(pool.label)[by_id]]
    candidates = by_id[: pool.first]
    labels = items.labels_for(pool.label)[candidates]
    chosen = _choose(pool, labels, keys.derive(seed, keys.Purpose.POOL), len(by_id) < len(ids))
    return LoadedPool(pool, seed, items, candidates[np.sort(chosen)], images, preload)


def restore_pool(
    path: str | os.PathLike[str],
    source: Any,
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
    items = PoolItems(source, pool.split)
    return LoadedPool(pool, seed, items, _saved_items(file, saved, pool, items), images, preload)


def _saved_items(file: Path, saved: Manifest, pool: Pool, items: PoolItems) -> NDArray[np.int64]:
    def refusal(fault: str) -> DataError:
        return DataError(
            f"{file} cannot be restored. {fault} Use the annotations that it was made from, or "
            "make a new pool."
        )

    if fault := items.lacks(pool.label):
        raise refusal(fault)
    present = {saved_id(id): at for at, id in enumerate(items.ids.tolist())}
    if len(present) < len(items.ids):
        counts = Counter(map(saved_id, items.ids.tolist()))
        if repeated := [each for each in saved.ids if counts[saved_id(each)] > 1]:
            raise refusal(f"Several items have the id {checks.show(repeated[0])}.")
    if missing := [each for each in saved.ids if saved_id(each) not in present]:
        raise refusal(f"The dataset lacks {len(missing)} of its ids: {checks.show(missing)}.")
    chosen = np.array([present[saved_id(each)] for each in saved.ids])
    if len(changed := np.flatnonzero(items.labels_for(pool.label)[chosen] != saved.labels)):
        listed = ", ".join(
            f"{saved.ids[at]!r} is now {'negative' if saved.labels[at] else 'positive'}"
            for at in changed[:10]
        )
        raise refusal(
            f"The {pool.label!r} label of {len(changed)} of its ids has changed: {listed}."
        )
    return chosen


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


def _fingerprint(label: ClassName, ids: list[Any], labels: list[int]) -> str:
    return hashlib.sha256(json.dumps([label, ids, labels]).encode()).hexdigest()[:32]


def _text(name: str, value: object, wanted: str) -> str:
    """Return a plain str. For a member of a str enum, str() may give its name instead."""
    return str.__str__(checks.instance(name, value, str, wanted))
