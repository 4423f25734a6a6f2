"""Which groups `Balanced` picks from, and each one's share of the picks."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.labels.counts import ClassName
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.sampling.strategies.groups import Groups

Shares = NDArray[np.float64]


def effective_number_shares(labels: Any, beta: float = 0.999) -> dict[ClassName, float]:
    """Shares for `Balanced` that draw each item by 1 / its class's effective number.

    A class of n items has the effective number (1 - beta^n) / (1 - beta) (Cui et al., 2019), and a
    share in proportion to n over that. `beta` 0 is natural, and near 1 is equal. The shares sum to
    1, and classes without items are left out.
    """
    beta = checks.number("beta", beta, 0, 1)
    if beta == 1:
        raise ArgumentError("beta must be below 1, got 1. For equal shares, use Balanced(labels).")
    labels = Labels(labels)
    sizes = zip(labels.classes, labels.item_counts.tolist(), strict=True)
    weights = {name: size / (1 - beta**size) for name, size in sizes if size}
    total = math.fsum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def class_groups(labels: Labels) -> Groups:
    """A group for each class, and after them one for the items without any."""
    table = count_table_of(labels)
    items, groups = table.cell_items(), table.labels
    unlabelled = np.flatnonzero(table.classes_per_item() == 0).astype(np.int32)
    if len(unlabelled):
        items = np.concatenate([items, unlabelled])
        groups = np.concatenate([groups, np.full(len(unlabelled), len(labels.classes), np.int32)])
    return Groups.of(items, groups)


def shares_by_strength(labels: Labels, strength: float) -> Shares:
    """The share of each group of `class_groups`."""
    sizes, size_of_class = np.unique(
        labels.item_counts[labels.item_counts > 0], return_inverse=True
    )
    # NumPy's power differs in the last bit between processors, and ranks must agree.
    weights = np.array([math.pow(size, 1 - strength) for size in sizes.tolist()])
    return _with_unlabelled_share(labels, weights[size_of_class])


def given_shares(labels: Labels, shares: Mapping[Any, Any]) -> tuple[Groups, Shares, Shares]:
    """The groups, their shares, and by group number the share asked for, or -1 if none was."""
    asked = _asked_shares(labels, shares)
    is_named = asked >= 0
    unlabelled = _count_unlabelled(labels)
    has_items = np.append(labels.item_counts, unlabelled) > 0
    if not (has_items[:-1].any() and is_named[:-1][has_items[:-1]].all()):
        for number in np.flatnonzero((asked > 0) & ~has_items):
            name = (*labels.classes, None)[number]
            raise ArgumentError(f"shares asks for {checks.show(name)}, which has no items.")
        return *_fractions_of_the_batch(labels, asked), asked

    weights = asked[has_items & is_named]
    if not weights.any():
        raise ArgumentError("shares are all 0. Give a share to a class that has items.")
    if unlabelled and not is_named[-1] and (total := sum(weights.tolist())) < 0.999:
        warn(
            "shares names every class, so it is normalised, and the items without a class keep "
            f"their natural share. For fractions of the batch, add None: {1 - total:g}."
        )
    weights = weights / weights.max()
    normalised = (
        weights / math.fsum(weights) if is_named[-1] else _with_unlabelled_share(labels, weights)
    )
    return class_groups(labels), normalised, asked


def _asked_shares(labels: Labels, shares: Mapping[Any, Any]) -> Shares:
    checks.instance("shares", shares, Mapping, "a dict from class to share, such as {'cat': 0.5}")
    number_of = {name: number for number, name in enumerate((*labels.classes, None))}
    asked = np.full(len(number_of), -1.0)
    for name, share in shares.items():
        if name not in number_of:
            raise ArgumentError(
                f"shares names {checks.show(name)}, which is not one of the classes "
                f"{checks.show(labels.classes)}. None names the items without a class."
            )
        asked[number_of[name]] = checks.number(f"shares[{checks.show(name)}]", share)
    return asked


def _count_unlabelled(labels: Labels) -> int:
    return int(np.count_nonzero(count_table_of(labels).classes_per_item() == 0))


def _with_unlabelled_share(labels: Labels, weights: Shares) -> Shares:
    """The items without a class keep their natural share, and `weights` divide the rest."""
    unlabelled = _count_unlabelled(labels)
    shares = weights * ((len(labels) - unlabelled) / len(labels) / (math.fsum(weights) or 1))
    return np.append(shares, unlabelled / len(labels)) if unlabelled else shares


def _fractions_of_the_batch(labels: Labels, asked: Shares) -> tuple[Groups, Shares]:
    """The groups and their shares, where only some classes were given a share.

    The items outside those classes must be equally likely, so each stays in its rarest group only.
    """
    all_groups = class_groups(labels)
    items, numbers = (
        all_groups.members,
        np.repeat(all_groups.numbers.astype(np.int32), all_groups.sizes),
    )
    is_kept = asked[numbers] >= 0
    if len(items) == len(labels):
        groups = all_groups
    else:
        others = np.flatnonzero(~np.isin(items, items[is_kept]))
        rarest_first = np.argsort(
            np.repeat(all_groups.sizes, all_groups.sizes)[others], kind="stable"
        )
        others = others[rarest_first]
        is_kept[others[np.unique(items[others], return_index=True)[1]]] = True
        groups = Groups.of(items[is_kept], numbers[is_kept])

    shares = asked[groups.numbers]
    is_other = shares < 0
    named = math.fsum(shares[~is_other])
    rest = 0.0 if math.isclose(named, 1) else 1 - named
    if rest < 0:
        raise ArgumentError(
            f"shares leaves some classes out, so its values are fractions of the batch, but they "
            f"sum to {named:g}. Keep the sum at most 1, or name every class to have it normalised."
        )
    if rest and not is_other.any():
        raise ArgumentError(
            f"shares leaves {rest:g} of the batch to the other items, but every item is in a class "
            "that it names. Make the shares sum to 1, or name every class."
        )
    other_sizes = groups.sizes[is_other]
    shares[is_other] = other_sizes * (rest / max(other_sizes.sum(), 1))
    return groups, shares / math.fsum(shares)
