"""Which groups `Balanced` picks from, and each one's share of the picks."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.counts import ClassName
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.sampling.lengths import Lengths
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


def checked_shares(shares: object) -> dict[Any, float]:
    wanted = "a dict from class to share, such as {'cat': 0.5}"
    checked = {}
    for name, share in checks.instance("shares", shares, Mapping, wanted).items():
        # A loss usually comes as a framework's scalar.
        plain = to_numpy(share).item() if getattr(share, "shape", None) == () else share
        checked[name] = checks.number(f"shares[{checks.show(name)}]", plain)
    return checked


def class_groups(labels: Labels) -> Groups:
    """A group for each class, and after them one for the items without any."""
    table = count_table_of(labels)
    items, groups = table.cell_items(), table.labels
    unlabelled = np.flatnonzero(table.classes_per_item() == 0).astype(np.int32)
    if len(unlabelled):
        items = np.concatenate([items, unlabelled])
        groups = np.concatenate([groups, np.full(len(unlabelled), len(labels.classes), np.int32)])
    return Groups.of(items, groups)


class Population:
    """The items of each class, and how much there is of it: their count, or their total length.

    The shares that its methods take are of that amount. Those that they give are of the picks.
    """

    def __init__(self, labels: Labels, lengths: Lengths | None) -> None:
        self.names = (*labels.classes, None)
        self.groups = groups = class_groups(labels)
        self.has_unlabelled = bool(groups.numbers[-1] == len(labels.classes))
        self._item_count, self._lengths = len(labels), lengths
        self._amounts = self._amounts_of(groups)
        # Sums must add in one order on every processor, since ranks must agree.
        self._total = len(labels) if lengths is None else float(np.cumsum(lengths)[-1])
        for number in groups.numbers[self._amounts == 0][:1]:
            raise ArgumentError(
                f"lengths are all 0 in the class {checks.show(self.names[number])}, so no number "
                "of its items would make up a share. Correct them, or leave the class out."
            )

    def shares_by_strength(self, strength: float) -> Shares:
        """The share of each of `groups`."""
        classes = self._amounts[:-1] if self.has_unlabelled else self._amounts
        amounts, amount_of_class = np.unique(classes, return_inverse=True)
        # NumPy's power differs in the last bit between processors.
        weights = np.array([math.pow(amount, 1 - strength) for amount in amounts.tolist()])
        return self._of_picks(self.groups, self._with_unlabelled_share(weights[amount_of_class]))

    def asked_shares(self, shares: object, *, are_losses: bool = False) -> Shares:
        """By group number, the share that a user's dict asks for, or -1 if it asks for none.

        What the shares of all classes leave of 1 goes to the items without a class. But losses
        have no scale, so there the sum of several says nothing.
        """
        number_of = {name: number for number, name in enumerate(self.names)}
        asked = np.full(len(self.names), -1.0)
        for name, share in checked_shares(shares).items():
            if name not in number_of:
                raise ArgumentError(
                    f"shares names {checks.show(name)}, which is not one of the classes "
                    f"{checks.show(self.names[:-1])}. None names the items without a class."
                )
            asked[number_of[name]] = share
        if self.has_unlabelled and asked[-1] < 0:
            given = asked[self.groups.numbers[:-1]].tolist()
            is_relative = are_losses and len(given) > 1
            if 0 < sum(given) < 0.999 and min(given) >= 0 and not is_relative:
                asked[-1] = 1 - math.fsum(given)
        return asked

    def given_shares(self, asked: Shares) -> tuple[Groups, Shares]:
        """The groups to pick from, and their shares."""
        is_named, has_items = asked >= 0, np.zeros(len(asked), np.bool_)
        has_items[self.groups.numbers] = True
        if not (has_items[:-1].any() and is_named[:-1][has_items[:-1]].all()):
            for number in np.flatnonzero((asked > 0) & ~has_items):
                name = checks.show(self.names[number])
                raise ArgumentError(f"shares asks for {name}, which has no items.")
            groups = self._groups_without_overlap(asked)
            return groups, self._of_picks(groups, self._fractions_of_the_batch(groups, asked))

        weights = asked[has_items & is_named]
        if not weights.any():
            raise ArgumentError("shares are all 0. Give a share to a class that has items.")
        weights = weights / weights.max()
        shares = (
            weights / math.fsum(weights) if is_named[-1] else self._with_unlabelled_share(weights)
        )
        return self.groups, self._of_picks(self.groups, shares)

    def _amounts_of(self, groups: Groups) -> NDArray[Any]:
        if self._lengths is None:
            return groups.sizes
        group_of_member = np.repeat(np.arange(len(groups.sizes)), groups.sizes)
        return np.bincount(group_of_member, self._lengths[groups.members])

    def _of_picks(self, groups: Groups, shares: Shares) -> Shares:
        """A group of short items takes more picks to reach its share of the length."""
        if self._lengths is None:
            return shares
        amounts = self._amounts if groups is self.groups else self._amounts_of(groups)
        picks = shares * groups.sizes / np.where(amounts > 0, amounts / self._total, 1)
        return picks / math.fsum(picks)

    def _with_unlabelled_share(self, weights: Shares) -> Shares:
        """The items without a class keep their natural share, and `weights` divide the rest."""
        unlabelled, total = self._amounts.item(-1) if self.has_unlabelled else 0, self._total
        shares = weights * ((total - unlabelled) / total / (math.fsum(weights) or 1))
        return np.append(shares, unlabelled / total) if unlabelled else shares

    def _groups_without_overlap(self, asked: Shares) -> Groups:
        """Items outside the named classes keep only their rarest, to be equally likely."""
        numbers, sizes, items = self.groups
        if len(items) == self._item_count:
            return self.groups
        number_of_member = np.repeat(numbers.astype(np.int32), sizes)
        is_kept = asked[number_of_member] >= 0
        others = np.flatnonzero(~np.isin(items, items[is_kept]))
        others = others[np.argsort(np.repeat(sizes, sizes)[others], kind="stable")]
        is_kept[others[np.unique(items[others], return_index=True)[1]]] = True
        return Groups.of(items[is_kept], number_of_member[is_kept])

    def _fractions_of_the_batch(self, groups: Groups, asked: Shares) -> Shares:
        """The groups' shares, where only some classes were given one."""
        shares = asked[groups.numbers]
        is_other = shares < 0
        named = math.fsum(shares[~is_other])
        rest = 0.0 if math.isclose(named, 1) else 1 - named
        if rest < 0:
            raise ArgumentError(
                "shares leaves some classes out, so its values are fractions of the batch, but "
                f"they sum to {named:g}. Keep the sum at most 1, or name every class to have it "
                "normalised."
            )
        others = self._amounts_of(groups)[is_other]
        if rest and not others.any():
            raise ArgumentError(
                f"shares leaves {rest:g} of the batch to the other items, but every item is in a "
                "class that it names. Make the shares sum to 1, or name every class."
            )
        shares[is_other] = others * (rest / (math.fsum(others) or 1))
        return shares / math.fsum(shares)
