"""Stratified splits that keep groups whole."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, warn
from evenfeed.core.packed import offsets_from
from evenfeed.display import wording
from evenfeed.evaluation.duplicates import copies_among, merged
from evenfeed.evaluation.search import Float64, Int64, Problem, improve
from evenfeed.frameworks.arrays import find_backend, on_host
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
    return split_units(labels, shares, units_of(labels, groups), seed)


def units_of(labels: Labels, groups: Any) -> Int64:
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


def split_units(
    labels: Labels, shares: Mapping[str, float], unit_of_item: Int64, seed: int
) -> dict[str, Int64]:
    """`split`, once its arguments are checked."""
    names = [name for name, share in shares.items() if share]
    division = divide(labels, np.array([shares[name] for name in names]), unit_of_item, seed)
    _warn_of_absences(division, names)
    part_of_name = dict(zip(names, itertools.count()))
    return {name: np.flatnonzero(division.parts == part_of_name.get(name, -1)) for name in shares}


class Division(NamedTuple):
    parts: Int64
    """[items], each item's part."""
    classes: list[Any]
    """The classes that are to be in every part."""
    counts: Int64
    """[classes + 1, parts], a part's items of each class, and in the last row all its items."""
    is_grouped: bool


def divide(labels: Labels, fractions: Float64, unit_of_item: Int64, seed: int) -> Division:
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
    parts = _initial_parts(
        problem, _sizes(fractions, units, at_least_one=is_grouped), keys.derive(key, 2)
    )
    counts = improve(problem, parts, keys.derive(key, 3))
    shared = np.flatnonzero(labels.item_counts)[~is_identity[:-1]]
    classes = [labels.classes[label] for label in shared]
    return Division(parts[unit_of_item], classes, counts[~is_identity], is_grouped)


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
    entries = checks.sequence(
        "groups", plain.tolist() if hasattr(plain, "tolist") else plain, wanted
    )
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
        weights, absence_costs = (
            np.ones(len(totals)),
            np.tile(_ABSENCE_COST * fractions, (len(totals), 1)),
        )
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


def _warn_of_absences(division: Division, names: list[str]) -> None:
    _, classes, counts, is_grouped = division
    faults = []
    for name, column in zip(names, counts.T, strict=True):
        absent = [checks.show(classes[label]) for label in np.flatnonzero(column[:-1] == 0)]
        if not column[-1]:
            faults.append(f"{name!r} is empty")
        elif absent:
            listed = wording.some(absent, 20)
            faults.append(f"{name!r} lacks {len(absent)} of {len(classes)} classes: {listed}")
    if faults:
        warn(
            f"split could not put every class in every part. {'; '.join(faults)}. They have too "
            f"few {'groups' if is_grouped else 'items'} for these fractions: merge or drop them, "
            "or leave them out of the scores."
        )
