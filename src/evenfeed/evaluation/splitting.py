"""Stratified splits and folds that keep groups whole."""

# Callers of KFold pass X by scikit-learn's name for it.
# ruff: noqa: N803

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, warn
from evenfeed.core.packed import offsets_from
from evenfeed.data.dataset import Dataset
from evenfeed.data.ids import native
from evenfeed.display import wording
from evenfeed.evaluation.duplicates import copies_among, merged
from evenfeed.evaluation.search import Float64, Int64, Problem, improve
from evenfeed.frameworks.arrays import find_backend, on_host
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.counts import CountTable, count_objects
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.sampling.strategies.groups import Groups
from evenfeed.sampling.strategies.rounding import snap

# Without groups, staying within one of the fractions comes before having a class in every part.
_ABSENCE_COST = 1 / 1024
# With groups, an error in a part's size weighs this many times the same error in every class.
_SIZE_WEIGHT = 25


def split(
    labels: Any, fractions: Mapping[str, float], *, groups: Any = None, seed: int = 0
) -> dict[str, Int64]:
    """Divide the items so that each class, however rare, is divided by the fractions too.

    The tiles and copies of a photo stay in one part, as `find_duplicates` finds them. Without any
    groups, each part's size is the floor or ceil of its fraction. The search then aims to have
    each class's items within one of its fraction in every part, and within that to put each class
    in every part, larger parts first. A warning names the classes that some part lacks.

    Args:
        labels: Anything that `Labels` takes. An item counts once for each of its classes.
        fractions: Each part's name and share, such as {"train": 0.8, "val": 0.2}. They sum to 1.
        groups: A number or name per item, such as its patient or video, or Labels with a class per
            item. A group is never divided, so sizes and classes come only as close as the groups
            allow. With False, not even copies and tiles are kept together.
        seed: Equal seeds give equal splits, in every process.

    Returns:
        By name, the part's item indices as sorted int64.

    Example:
        >>> y = np.repeat([0, 1], [95, 5])
        >>> parts = ef.split(y, {"train": 0.8, "val": 0.2})
        >>> np.bincount(y[parts["val"]]).tolist()
        [19, 1]
    """
    labels, seed, shares = Labels(labels), checks.seed(seed), _checked_fractions(fractions)
    return split_units(labels, shares, _units_of(labels, groups), seed)


def split_units(
    labels: Labels, shares: Mapping[str, float], unit_of_item: Int64, seed: int
) -> dict[str, Int64]:
    """`split`, once its arguments are checked."""
    names = [name for name, share in shares.items() if share]
    fractions = np.array([shares[name] for name in names])
    parts, classes, counts, noun = _divide(labels, fractions, unit_of_item, seed)
    faults = []
    for name, own in zip(names, counts.T, strict=True):
        if not own[-1]:
            faults.append(f"{name!r} is empty")
        elif absent := classes[own[:-1] == 0].tolist():
            share = f"{len(absent)} of {len(classes)} classes"
            faults.append(f"{name!r} lacks {share}: {_listed(absent)}")
    if faults:
        warn(
            f"split could not put every class in every part. {'; '.join(faults)}. They have too "
            f"few {noun} for these fractions: merge or drop them, or leave them out of the scores."
        )
    part_of_name = dict(zip(names, itertools.count()))
    return {name: np.flatnonzero(parts == part_of_name.get(name, -1)) for name in shares}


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
        units = _units_of(Labels(X) if isinstance(X, Dataset | Labels) else labels, groups)
        fractions = np.full(self.n_splits, 1 / self.n_splits)
        parts, classes, counts, noun = _divide(labels, fractions, units, self.seed)
        if absent := classes[(counts[:-1] == 0).any(axis=1)].tolist():
            warn(
                f"{len(absent)} of {len(classes)} classes are missing from some test folds: "
                f"{_listed(absent)}. They have too few {noun}: lower n_splits, merge or drop "
                "them, or leave them out of the scores."
            )
        tested = (parts == fold for fold in range(self.n_splits))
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


def _units_of(labels: Labels, groups: Any) -> Int64:
    """Each item's unit, which is never divided. They are numbered by their first items."""
    if groups is False:
        return np.arange(len(labels))
    if isinstance(groups, Labels):
        names = labels.keys, groups.keys
        if not (names[0] is None or names[1] is None or np.array_equal(names[0], names[1])):
            raise ArgumentError("groups and labels name different items. Line them up with subset.")
        # An item without a class is refused, as None is.
        groups = [None if index < 0 else index for index in groups.class_indices.tolist()]
    given = None if groups is None else _group_numbers(groups, len(labels))
    copies = copies_among(labels)[0]
    return copies if given is None else merged(given, copies)


class _Division(NamedTuple):
    parts: Int64
    """[items], each item's part."""
    classes: NDArray[Any]
    """The classes that are to be in every part."""
    counts: Int64
    """[classes + 1, parts], a part's items of each class, and in the last row all its items."""
    noun: str
    """What was divided: "groups" or "items"."""


def _divide(labels: Labels, fractions: Float64, unit_of_item: Int64, seed: int) -> _Division:
    """Search for the parts. The fractions are positive and sum to 1."""
    key, units = keys.derive(seed, keys.Purpose.SPLIT), int(unit_of_item.max(initial=-1)) + 1
    is_grouped = units < len(labels)
    if units < len(fractions):
        raise ArgumentError(
            f"{len(fractions)} parts need at least as many groups or distinct photos, but the "
            f"{len(labels):,} items make only {units}. Add others, or ask for fewer parts. To let "
            "the parts share copies or tiles of a photo, pass groups=False in Python."
            if is_grouped
            else f"{len(fractions)} parts need at least as many items, but there are {units}. "
            "Ask for fewer parts."
        )

    # Units are numbered at random, so that nothing below depends on the order of the file.
    unit_of_item = keys.permutation(keys.derive(key, 1), units)[unit_of_item]
    table = _unit_table(labels, unit_of_item, units)
    problem = _problem(table, fractions, is_grouped)
    is_identity = _identities(table) & is_grouped
    if np.ptp(fractions):
        # Each identity that a small part gets would cost the same, so it would get the largest.
        problem.weights[is_identity] = problem.absence_costs[is_identity] = 0
    sizes = _sizes(fractions, units, at_least_one=is_grouped)
    parts = _initial_parts(problem, sizes, keys.derive(key, 2))
    counts = improve(problem, parts, keys.derive(key, 3))
    classes = np.array(labels.classes, object)[labels.item_counts > 0][~is_identity[:-1]]
    noun = "groups" if is_grouped else "items"
    return _Division(parts[unit_of_item], classes, counts[~is_identity], noun)


def _listed(classes: list[Any]) -> str:
    return wording.some([*map(checks.show, classes)], 20)


def _identities(table: CountTable) -> NDArray[np.bool_]:
    """By column, whether it is a speaker, a person or the like, who is meant to be in one part.

    Those are the classes that lie within one group, if most classes and most labels do.
    """
    is_confined = np.bincount(table.labels) == 1
    is_confined[-1] = False
    totals = np.bincount(table.labels, table.counts)[:-1]
    own = totals[is_confined[:-1]]
    return is_confined & (2 * len(own) > len(totals) and 2 * own.sum() > totals.sum())


def _checked_fractions(fractions: object) -> dict[str, float]:
    wanted = "a dict such as {'train': 0.8, 'val': 0.2}"
    given = checks.instance("fractions", fractions, Mapping, wanted)
    shares = {name: checks.number(f"fractions[{name!r}]", given[name], 0, 1) for name in given}
    total = math.fsum(shares.values())
    if abs(total - 1) > 1e-6:
        raise ArgumentError(
            f"fractions must sum to 1, but {checks.show(dict(given))} sums to {total:g}. "
            "Name every part, the training one too."
        )
    return {name: share / total for name, share in shares.items()}


def _group_numbers(groups: Any, count: int) -> Int64:
    """Number the groups in order of first appearance, so that renaming them changes nothing."""
    plain = groups
    if find_backend(groups) or len(getattr(groups, "shape", ())) == 2:
        plain = on_host("groups", groups)
        plain = plain.ravel() if plain.shape[1:] == (1,) else plain
    wanted = "a number or name per item"
    entries = checks.sequence("groups", native(plain), wanted)
    if len(entries) != count:
        raise ArgumentError(f"groups has {len(entries)} entries, but labels has {count} items.")
    # Tensors hash by identity, so equal ones would count as different groups.
    if any(hasattr(kind, "shape") for kind in set(map(type, entries))):
        entries = [on_host("groups", entry).tolist() for entry in entries]
    try:
        number_of = dict(zip(dict.fromkeys(entries), itertools.count()))
    except TypeError:
        raise ArgumentTypeError(f"groups must be {wanted}, got {checks.show(groups)}.") from None
    numbers = np.fromiter(map(number_of.__getitem__, entries), np.int64, count)
    for group, number in number_of.items():
        if group is None or type(group).__name__ == "NAType" or group != group:
            raise ArgumentError(
                f"groups[{np.argmax(numbers == number)}] is {group}. Give an item that belongs "
                "with no other a group of its own."
            )
    return numbers


def _unit_table(labels: Labels, unit_of_item: Int64, units: int) -> CountTable:
    """Each unit's items of each class in use, and in a last column all its items."""
    table, is_used = count_table_of(labels), labels.item_counts > 0
    used, column_of_label = int(is_used.sum()), np.cumsum(is_used) - 1
    owners = np.concatenate([unit_of_item[table.cell_items()], unit_of_item])
    columns = np.concatenate([column_of_label[table.labels], np.full(len(labels), used)])
    return count_objects(tuple(range(used + 1)), units, owners, columns)


def _problem(table: CountTable, fractions: Float64, is_grouped: bool) -> Problem:
    by_column = Groups.of(table.cell_items(), table.labels)
    totals = np.bincount(table.labels, table.counts)
    targets = snap(np.outer(totals, fractions))
    if is_grouped:
        # The counts cannot be exact, so what matters is the error in each class's share.
        weights, absence_costs = 1 / totals**2, np.tile(1 + fractions, (len(totals), 1))
        weights[-1] *= _SIZE_WEIGHT * len(totals)
        # An empty part costs more than all other errors together, so no part ends up empty.
        absence_costs[-1] = 4 * (_SIZE_WEIGHT + 2) * len(totals)
    else:
        weights = np.ones(len(totals))
        absence_costs = np.tile(_ABSENCE_COST * fractions, (len(totals), 1))
        weights[-1] = absence_costs[-1] = 0  # Exchanges never change the parts' sizes.
    return Problem(
        table.offsets,
        table.labels.astype(np.int64),
        table.counts,
        offsets_from(by_column.sizes),
        by_column.members.astype(np.int64),
        np.floor(targets).astype(np.int64),
        np.ceil(targets).astype(np.int64),
        weights,
        absence_costs,
        near_weight=float(_ABSENCE_COST * fractions.min() / 8),
        may_resize=is_grouped,
    )


def _sizes(fractions: Float64, count: int, at_least_one: bool) -> Int64:
    """Floor or ceil of each fraction. Parts that would be empty round up first."""
    exact = snap(fractions * count)
    sizes = np.floor(exact).astype(np.int64)
    sizes[np.lexsort((sizes - exact, sizes > 0))[: count - sizes.sum()]] += 1
    for part in np.flatnonzero(sizes == 0) if at_least_one else ():
        sizes[np.argmax(sizes)] -= 1
        sizes[part] = 1
    return sizes


def _initial_parts(problem: Problem, sizes: Int64, key: int) -> Int64:
    """A first split. Units are sorted by their rarest column, and go to the parts in turn."""
    columns = len(problem.weights)
    rarity = np.diff(problem.member_offsets) * columns + keys.permutation(key, columns)
    rarest = np.minimum.reduceat(rarity[problem.columns], problem.offsets[:-1])
    phases = keys.fractions(keys.derive(key, 1), len(sizes))
    turns = [
        (np.arange(size) + phase) / max(size, 1) for size, phase in zip(sizes, phases, strict=True)
    ]
    parts = np.empty(len(rarest), np.int64)
    order = np.argsort(np.concatenate(turns), kind="stable")
    parts[np.argsort(rarest, kind="stable")] = np.repeat(np.arange(len(sizes)), sizes)[order]
    return parts
