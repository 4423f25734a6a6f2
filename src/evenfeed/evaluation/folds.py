"""Stratified folds, as a splitter for scikit-learn."""

# Callers pass X by scikit-learn's name for it.
# ruff: noqa: N803

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.data.dataset import Dataset
from evenfeed.display import wording
from evenfeed.evaluation.search import Int64
from evenfeed.evaluation.splitting import Division, divide, units_of
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.labels import Labels


@dataclass(frozen=True)
class KFold:
    """Cross-validation folds that share out each class, however rare, and keep groups whole.

    Pass it as `cv=` to scikit-learn's `cross_val_score` or `GridSearchCV`. The folds are the parts
    that `ef.split` gives for equal fractions, so an item may have several classes.

    Args:
        n_splits: The number of folds.
        seed: Equal seeds give equal folds, in every process.

    Example:
        >>> y = np.repeat([0, 1], [27, 3])
        >>> [int(y[test].sum()) for train, test in ef.KFold(3).split(np.zeros((30, 1)), y)]
        [1, 1, 1]
    """

    n_splits: int = 5
    _: KW_ONLY
    seed: int = 0

    def __post_init__(self) -> None:
        n_splits = checks.integer("n_splits", self.n_splits, 2)
        checks.set_frozen_fields(self, n_splits=n_splits, seed=checks.seed(self.seed))

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Int64, Int64]]:
        """For each fold, the sorted indices of the items to train on and of those to test on.

        Args:
            X: The items, which are only counted. A Dataset or Labels needs no `y`.
            y: Anything that `Labels` takes. As in scikit-learn, -1 is a class like any other.
            groups: A number or name per item, such as its patient, or Labels. A group is never
                divided, and nor are the tiles and copies of a photo, unless it is False.
        """
        labels = _labels_of(X, y)
        if len(labels) < self.n_splits:
            raise ArgumentError(
                f"n_splits is {self.n_splits}, but there are only {len(labels)} items. Lower it."
            )
        units = units_of(Labels(X) if isinstance(X, Dataset | Labels) else labels, groups)
        division = divide(labels, np.full(self.n_splits, 1 / self.n_splits), units, self.seed)
        _warn_of_absences(division)
        tested = (division.parts == fold for fold in range(self.n_splits))
        return ((np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in tested)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds, whatever the data."""
        return self.n_splits

    def get_metadata_routing(self) -> Any:
        """Ask scikit-learn for `groups`, which it otherwise withholds when its routing is on."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request


def _labels_of(items: Any, y: Any) -> Labels:
    if y is None:
        if not isinstance(items, Dataset | Labels):
            raise ArgumentError("KFold needs y, the items' classes. Call split(X, y).")
        return Labels(items)
    y = _as_scikit_learn_reads(y)
    # Labels would ask whether two columns are two attributes. In scikit-learn they are multi-hot.
    is_table = isinstance(y, np.ndarray) and y.shape[1:] == (2,)
    labels = Labels(y, classes=range(2) if is_table else None)
    if items is not None:
        count = items.shape[0] if hasattr(items, "shape") else len(items)
        if count != len(labels):
            raise ArgumentError(f"X has {count:,} items, but y has {len(labels):,}. Give one each.")
    return labels


def _as_scikit_learn_reads(y: Any) -> Any:
    """Equally long lists of 0 and 1 are multi-hot rows there, and two classes may be -1 and 1."""
    if isinstance(y, list | tuple) and y and all(isinstance(row, list | tuple) for row in y):
        is_table = len(set(map(len, y))) == 1 and all(n in (0, 1) for row in y for n in row)
        return np.array(y) if is_table else y
    if isinstance(y, list | tuple):
        has_negatives = any(isinstance(n, int | float | np.number) and n < 0 for n in y)
        y = np.array(y) if has_negatives else y
    elif hasattr(y, "__array__") and tuple(getattr(y, "shape", ()))[1:] in ((), (1,)):
        # The order of a categorical's classes does not matter to folds.
        y = y if isinstance(y, np.ndarray) else to_numpy(y)
    if isinstance(y, np.ndarray) and y.dtype.kind in "if" and y.size == len(y):
        is_signed = (y < 0).any() and (y == np.floor(y)).all()
        return y.astype(np.int64).astype(str) if is_signed else y
    return y


def _warn_of_absences(division: Division) -> None:
    absent = np.flatnonzero((division.counts[:-1] == 0).any(axis=1))
    if len(absent):
        listed = wording.some([checks.show(division.classes[label]) for label in absent], 20)
        warn(
            f"{len(absent)} of {len(division.classes)} classes are missing from some test folds: "
            f"{listed}. They have too few {'groups' if division.is_grouped else 'items'}: lower "
            "n_splits, merge or drop them, or leave them out of the scores."
        )
