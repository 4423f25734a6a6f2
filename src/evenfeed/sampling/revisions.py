"""Changing a running strategy, from anything that has a position."""

from collections.abc import Mapping
from typing import Any

from evenfeed.labels.inputs import names_its_items
from evenfeed.sampling.strategies.strategy import Revision
from evenfeed.sampling.strategies.weighted import checked_weights


class Revisable:
    """Gives a sampler, a Loader or a wrapper of one its `set_shares` and `set_weights`."""

    def set_shares(self, shares: Mapping[Any, float]) -> None:
        """Give `Balanced` new shares, from the first epoch of which no batch has been taken.

        Call it on every rank, with the same shares at the same step. Each class carries on through
        its items, and the state keeps the shares with their epoch. The strategy object that was
        passed in does not change. Shares that are refused change nothing.

        Args:
            shares: As for `Balanced`.
        """
        self._revise(Revision("shares", dict(shares) if isinstance(shares, Mapping) else shares))

    def set_weights(self, weights: Any) -> None:
        """Give `Weighted` new weights, on the terms of `set_shares`.

        The state keeps these weights and the ones before them, in 11 bytes an item each. An epoch
        whose weights were older than that cannot be made again.

        Args:
            weights: As for `Weighted`, such as each item's latest loss.
        """
        # A revision may be applied again later, when the caller has changed its own array.
        own = weights.copy() if names_its_items(weights) else checked_weights(weights)
        self._revise(Revision("weights", own))

    def _revise(self, revision: Revision) -> None:
        raise NotImplementedError
