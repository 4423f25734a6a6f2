"""What an epoch will hold, found without loading an item."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import printable
from evenfeed.data.objects import ReadOnlyColumns
from evenfeed.display import markup, wording
from evenfeed.labels.counts import ClassName
from evenfeed.labels.labels import Labels, count_table_of

_MAX_ROWS = 30
_HEADINGS = ("class", "natural", "epoch", "gain")


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(ReadOnlyColumns):
    """One epoch's contents. It prints as a table.

    Attributes:
        classes: As in `Labels`, used or not.
        natural_share: float64 [classes], each one's share of the objects in the data, or with
            `lengths` of the total length.
        share: float64 [classes], the same in the epoch.
        imbalance: KL(uniform || share) in nats, over the classes in use. 0 is even, and it is
            infinite if the epoch misses one of them.
        ess: The effective sample size, as a fraction of the items: 1 / (N x sum of p^2), where p is
            an item's share of the epoch.
        max_repeats: The most times that one item occurs.
        unseen: The number of items that do not occur.
        counts: int64 [classes], each one's objects in the epoch, or its pixels for label maps.
            With a recipe, those that are left after augmentation.
        is_estimate: Whether `counts` may be off by a few percent. Otherwise they are exact.
        logit_offsets: float32 [classes], the log of `share`: the prior that a model learns.
            Add them to the logits in the loss, or subtract them from a trained model's. All are
            finite: a class that is not fed has that of the rarest that is. Where `Segmentation`
            adds a background class, its pixels count too, and its offset comes last.
    """

    classes: tuple[ClassName, ...]
    natural_share: NDArray[np.float64]
    share: NDArray[np.float64]
    imbalance: float
    ess: float
    max_repeats: int
    unseen: int
    counts: NDArray[np.int64]
    is_estimate: bool
    logit_offsets: NDArray[np.float32]

    def __repr__(self) -> str:
        table = wording.table([_HEADINGS, *(cells for _, cells in self._rows())], name_width=52)
        return "\n".join([table, *self._notes()])

    def _repr_html_(self) -> str:
        largest = max(self.natural_share.max(initial=0), self.share.max(initial=0))
        rows = []
        for label, (name, before, after, gain) in self._rows():
            bars = [
                "" if label is None else markup.Bar(shares[label] / largest)
                for shares in (self.natural_share, self.share)
            ]
            rows.append([name, before, bars[0], after, bars[1], gain])
        table = markup.html_table(["class", "natural", "", "epoch", "", "gain"], rows)
        return table + markup.html_paragraphs(*self._notes())

    def _rows(self) -> Iterator[tuple[int | None, list[str]]]:
        """Each label in use with its text, commonest first. A long list loses its middle."""
        used = np.count_nonzero(self.natural_share)
        labels = np.argsort(-self.natural_share, kind="stable").tolist()
        for rank in wording.ends(int(used), _MAX_ROWS):
            if rank is None:
                yield None, [f"({used - _MAX_ROWS:,} more)", "", "", ""]
            else:
                label = labels[rank]
                before, after = self.natural_share[label], self.share[label]
                name = printable(self.classes[label])
                yield label, [name, f"{before:.3%}", f"{after:.3%}", f"{after / before:.2f}x"]

    def _notes(self) -> Iterator[str]:
        is_used = self.natural_share > 0
        yield (
            f"imbalance {self.imbalance:.3f} (natural {imbalance(self.natural_share[is_used]):.3f})"
            f", ess {self.ess:.2f}, max_repeats {self.max_repeats:,}, unseen {self.unseen:,}"
        )
        if self.is_estimate:
            yield "The epoch's counts are an estimate, since no pixel was read for them."
        for heading, is_listed in [
            ("Not in this epoch", is_used & (self.share == 0)),
            ("Left out for having no items", ~is_used),
        ]:
            if names := [self.classes[label] for label in np.flatnonzero(is_listed)]:
                yield f"{heading}: {wording.some(names, _MAX_ROWS)}"


def forecast_of(
    plan: NDArray[np.int64],
    labels: Labels,
    counts: NDArray[np.int64] | None = None,
    *,
    is_estimate: bool = False,
    lengths: NDArray[np.float64] | None = None,
) -> Forecast:
    """`counts` are by default all objects of the plan's items. A background's may follow them."""
    repeats, table = np.bincount(plan, minlength=len(labels)), count_table_of(labels)
    if counts is None:
        counts = np.zeros(len(labels.classes), np.int64)
        np.add.at(counts, table.labels, repeats[table.cell_items()] * table.counts)
    natural, fed = labels.instance_counts, counts
    if lengths is not None:
        natural, fed = (
            np.bincount(table.labels, each[table.cell_items()], len(counts))
            for each in (lengths, lengths * repeats)
        )
    prior = np.maximum(fed, min(fed[fed > 0], default=1)) / (fed.sum() or len(fed))
    counts, fed = counts[: len(natural)], fed[: len(natural)]
    share = fed / (fed.sum() or 1)
    return Forecast(
        classes=labels.classes,
        natural_share=natural / (natural.sum() or 1),
        share=share,
        imbalance=imbalance(share[natural > 0]),
        ess=len(plan) ** 2 / (len(labels) * int(repeats @ repeats)),
        max_repeats=int(repeats.max()),
        unseen=int(np.count_nonzero(repeats == 0)),
        counts=counts,
        is_estimate=is_estimate,
        logit_offsets=np.log(prior).astype(np.float32),
    )


def imbalance(shares: NDArray[np.float64]) -> float:
    """KL(uniform || shares), in nats."""
    if not shares.all():
        return math.inf
    return max(0.0, -float(np.log(shares * len(shares)).mean())) if len(shares) else 0.0
