"""Pools: sets of items with one yes-or-no label, which can be made again anywhere."""

import difflib
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, DataError, redacted
from evenfeed.core.files import staged, writing
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import native, plain_id, positions_of
from evenfeed.data.objects import read_only
from evenfeed.evaluation.undersampling import draw_evenly
from evenfeed.formats.load import load_dataset
from evenfeed.frameworks.arrays import checked_backend
from evenfeed.labels.counts import ClassName
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.recipes.classification import Classification

_FORMAT, _VERSION = "evenfeed.Pool", 1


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
        if not isinstance(label := native(self.label), int):
            label = _text("label", label, "a class, as 'person'")
        checks.set_frozen_fields(
            self,
            name=_text("name", self.name, "text, such as 'person-val'"),
            split=split,
            label=label,
            first=None if self.first is None else checks.integer("first", self.first, 1),
            balanced=checks.flag("balanced", self.balanced),
            n=None if self.n is None else checks.integer("n", self.n, 1),
            selection=redacted(_text("selection", self.selection, "text"), usable=True),
            verified=checks.flag("verified", self.verified),
        )
        if self.balanced and self.n and self.n % 2:
            raise ArgumentError(f"n must be even for a balanced pool, got {self.n}.")


class _Items:
    """All that a pool's source holds. `refusal` makes the error if it lacks the pool's class.

    Attributes:
        ids: A Dataset's ids, the labels' keys, or else their indices.
        labels: 1 for each item that has the class, and 0 for the others.
    """

    def __init__(self, pool: Pool, source: Any, refusal: Callable[[str], Exception]) -> None:
        if isinstance(source, str | os.PathLike):
            source = load_dataset(source, split=pool.split)
        self.pool, self.dataset = pool, source if isinstance(source, Dataset) else None
        labels = Labels(source)
        if pool.label not in (classes := labels.classes):
            by_text = {str(name): name for name in classes}
            close = [by_text[text] for text in difflib.get_close_matches(str(pool.label), by_text)]
            hint = f"The closest are {close}" if close else f"They are {checks.show(classes)}"
            raise refusal(
                f"The pool's label {pool.label!r} is not one of the dataset's classes. {hint}."
            )
        ids = labels.keys if self.dataset is None else self.dataset.ids
        self.ids = np.arange(len(labels)) if ids is None else ids
        self._label, self.labels = classes.index(pool.label), np.zeros(len(labels), np.int64)
        self.labels[count_table_of(labels).items_with(self._label)] = 1

    def are_checked(self) -> NDArray[np.bool_]:
        """Which items someone looked at for the class. LVIS looks for only a few in each image."""
        if self.dataset is None or (contents := contents_of(self.dataset)).checked_absent is None:
            return np.ones(len(self.ids), bool)
        are_checked = contents.checked_absent[:, [self._label]].toarray().ravel().astype(bool)
        are_checked[contents.objects.groups()[contents.objects.labels == self._label]] = True
        return are_checked


class _Images:
    """How a pool's images are made."""

    def __init__(self, size: Any, framework: str, device: Any) -> None:
        self.recipe = Classification(size, mode="eval", channels_first=True)
        self.backend, self._device = checked_backend(framework, device), device

    def of(self, dataset: Dataset) -> Iterator[Any]:
        recipe = self.recipe.bind(dataset)
        for sample in dataset:
            yield self.backend.from_host(recipe(sample)["image"][None], self._device)


class _Provenance(msgspec.Struct):
    seed: int
    fingerprint: str


class _Saved(msgspec.Struct):
    """What restoring needs. The file also has the rest of the provenance, for people to read."""

    provenance: _Provenance
    pool: dict[str, Any]
    size: tuple[int, int]
    ids: Annotated[list[int | str], msgspec.Meta(min_length=1)]
    labels: list[int]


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
        self, items: _Items, chosen: NDArray[np.int64], seed: int, images: _Images, preload: bool
    ) -> None:
        self._pool, self._seed, self._images = items.pool, seed, images
        self.dataset = None if items.dataset is None else items.dataset.subset(chosen)
        self.ids, self.labels = read_only(items.ids[chosen]), read_only(items.labels[chosen])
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
        file, overwrite = checks.path("path", path), checks.flag("overwrite", overwrite)
        if file.is_file() and not overwrite:
            try:
                _read(file)
            except DataError:
                raise ArgumentError(
                    f"{file} exists and is not a saved pool. Choose another path, or pass "
                    "overwrite=True."
                ) from None
        saved = {
            "format": _FORMAT,
            "version": _VERSION,
            "provenance": self.provenance(),
            "pool": asdict(self._pool),
            "size": self._images.recipe.size,
            "ids": self._plain_ids(),
            "labels": self.labels.tolist(),
        }
        with writing(file), staged(file) as draft:
            draft.write_text(json.dumps(saved, indent=1) + "\n", encoding="utf-8")

    def _plain_ids(self) -> list[int | str]:
        """Numeric ids as ints, even if one text id has made all the dataset's ids text."""
        return list(map(_saved_id, self.ids.tolist()))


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
    images, items = _Images(size, framework, device), _Items(pool, source, ArgumentError)
    by_id = np.argsort(items.ids, kind="stable")
    ids = items.ids[by_id]
    for at in np.flatnonzero(ids[1:] == ids[:-1])[:1]:
        raise ArgumentError(
            f"Several items have the id {checks.show(ids[at])}, so a pool could not be restored. "
            "Make it from a dataset whose ids are distinct."
        )
    if pool.verified:
        by_id = by_id[items.are_checked()[by_id]]
    candidates = by_id[: pool.first]
    chosen = _choose(pool, items.labels[candidates], seed, len(by_id) < len(ids))
    return LoadedPool(items, candidates[np.sort(chosen)], seed, images, preload)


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
    saved = _read(file)
    try:
        saved.pool.setdefault("verified", False)
        pool, seed = Pool(**saved.pool), checks.seed(saved.provenance.seed)
        if _fingerprint(pool.label, saved.ids, saved.labels) != saved.provenance.fingerprint:
            raise ValueError("its ids and labels do not match its fingerprint")
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{file} was changed after it was saved: {error}. Use the original."
        ) from error

    def refusal(fault: str) -> DataError:
        return DataError(
            f"{file} cannot be restored. {fault} Use the annotations that it was made from, or "
            "make a new pool."
        )

    images = _Images(saved.size if size is None else size, framework, device)
    items = _Items(pool, source, refusal)
    present = positions_of(map(_saved_id, items.ids.tolist()))
    if repeated := [each for each in saved.ids if present.get(_saved_id(each)) == -1]:
        raise refusal(f"Several items have the id {checks.show(repeated[0])}.")
    if missing := [each for each in saved.ids if _saved_id(each) not in present]:
        raise refusal(f"The dataset lacks {len(missing)} of its ids: {checks.show(missing)}.")
    chosen = np.array([present[_saved_id(each)] for each in saved.ids])
    if len(changed := np.flatnonzero(items.labels[chosen] != saved.labels)):
        listed = ", ".join(
            f"{saved.ids[at]!r} is now {'negative' if saved.labels[at] else 'positive'}"
            for at in changed[:10]
        )
        raise refusal(
            f"The {pool.label!r} label of {len(changed)} of its ids has changed: {listed}."
        )
    return LoadedPool(items, chosen, seed, images, preload)


def _read(file: Path) -> _Saved:
    remedy = "Give a file that a pool's save() wrote."
    try:
        contents = json.loads(file.read_bytes())  # From bytes, it detects the encoding and a BOM.
        if not isinstance(contents, dict) or contents.get("format") != _FORMAT:
            raise DataError(f"{file} is not a saved pool. {remedy}")
        checks.format_version(str(file), contents.get("version"), _VERSION)
        return msgspec.convert(contents, _Saved)
    except ArgumentError as error:
        raise DataError(str(error)) from None
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}. {remedy}") from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(f"{file} is damaged or not a saved pool ({error}). {remedy}") from error


def _choose(
    pool: Pool, labels: NDArray[np.int64], seed: int, has_unchecked: bool
) -> NDArray[np.int64]:
    key, positives = keys.derive(seed, keys.Purpose.POOL), int(labels.sum())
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


def _saved_id(id: int | str) -> int | str:
    return plain_id(redacted(id, usable=True)) if isinstance(id, str) else id


def _fingerprint(label: ClassName, ids: list[Any], labels: list[int]) -> str:
    return hashlib.sha256(json.dumps([label, ids, labels]).encode()).hexdigest()[:32]


def _text(name: str, value: object, wanted: str) -> str:
    """Return a plain str. For a member of a str enum, str() may give its name instead."""
    return str.__str__(checks.instance(name, value, str, wanted))
