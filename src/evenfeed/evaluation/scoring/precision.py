"""Matching detections to objects, and each class's average precision, by COCO's rules."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel
from evenfeed.data.contents import Contents
from evenfeed.evaluation.scoring.ids import image_ranks
from evenfeed.evaluation.scoring.overlaps import Rows, by_image, overlaps
from evenfeed.evaluation.scoring.regions import Regions, rows_by_key
from evenfeed.evaluation.scoring.tallies import Figures, folds_of
from evenfeed.plan.geometry import Floats

_THRESHOLDS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_IGNORED, _WRONG, _RIGHT = -1, 0, 1


def average_precisions(
    kind: str,
    contents: Contents,
    truth: Regions,
    found: Regions,
    labels: Rows,
    scores: Floats,
    max_detections: int,
) -> Callable[[int], Figures]:
    """`Tally.without`, with NaN for an absent class. `labels` and `scores` go with `found`."""
    order = np.lexsort((image_ranks(contents)[found.items], -scores))
    items, count, true_labels = found.items[order], len(contents.classes), contents.objects.labels
    cells, is_excused = items * count + labels[order], found.is_ignored[order]
    if contents.checked_absent is None:
        counts = _places(cells) < max_detections
    else:
        # LVIS limits an image's detections of all classes, and then drops those of unchecked ones.
        absent, partial = (
            np.ravel_multi_index(table.nonzero(), table.shape)
            for table in (contents.checked_absent, contents.not_exhaustive)
        )
        is_checked = np.isin(cells, np.append(absent, truth.items * count + true_labels))
        counts = is_checked & (_places(items) < max_detections)
        is_excused |= np.isin(cells, partial)
    order, items, labels = order[counts], items[counts], labels[order[counts]]

    outcomes = np.tile(np.where(is_excused[counts], _IGNORED, _WRONG).astype(np.int8), (10, 1))
    # As in Pascal VOC, any number of detections may match a difficult object.
    is_shared = truth.is_crowd | contents.objects.difficult
    columns = true_labels, truth.is_ignored, is_shared
    is_taken = np.zeros((len(_THRESHOLDS), len(is_shared)), bool)
    for rows, objects in by_image(items, truth):
        fits = np.ascontiguousarray(overlaps(kind, found, order[rows], truth, objects))
        _match(outcomes, is_taken, fits, rows, labels, objects.start, columns)

    folds = folds_of(len(contents.ids))
    by_class = {
        label: (outcomes[:, rows], folds[items[rows]])
        for label, rows in rows_by_key(labels).items()
    }

    def without(fold: int) -> Figures:
        wanted = true_labels[~truth.is_ignored & (folds[truth.items] != fold)]
        totals = np.bincount(wanted, minlength=count)
        figures = np.tile(np.where(totals > 0, 0, np.nan), (10, 1))
        for label, (own, own_folds) in by_class.items():
            if totals[label]:
                kept = own.compress(own_folds != fold, axis=1)
                figures[:, label] = [_average_precision(row, totals[label]) for row in kept]
        return {"AP": figures.mean(axis=0), "AP50": figures[0]}

    return without


def _places(keys: Rows) -> Rows:
    """For each row, how many earlier ones have its key."""
    order, places = np.argsort(keys, kind="stable"), np.empty_like(keys)
    places[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return places


@kernel
def _match(
    outcomes: NDArray[np.int8],
    is_taken: NDArray[np.bool_],
    fits: Floats,
    rows: Rows,
    labels: Rows,
    first: int,
    objects: tuple[Rows, NDArray[np.bool_], NDArray[np.bool_]],
) -> None:
    """In turn, each of `rows` takes the free object of its class that it fits best.

    `fits` is [rows, the objects from `first` on]. An ignored object is taken only if no other
    will do, and of two that fit equally well, the later one.
    """
    true_labels, is_ignored, is_shared = objects
    for n, row in enumerate(rows):
        for level, threshold in enumerate(_THRESHOLDS):
            best, best_rank = -1, (False, threshold)
            for other in range(first, first + fits.shape[1]):
                fit = fits[n, other - first]
                if fit >= threshold and true_labels[other] == labels[row]:
                    rank = not is_ignored[other], fit
                    if rank >= best_rank and not is_taken[level, other]:
                        best, best_rank = other, rank
            if best >= 0:
                is_taken[level, best] = not is_shared[best]
                outcomes[level, row] = _IGNORED if is_ignored[best] else _RIGHT


def _average_precision(outcomes: NDArray[np.int8], objects: int) -> float:
    """The mean, over 101 recalls, of the best precision at that recall or a higher one."""
    ranks = np.flatnonzero(outcomes[outcomes != _IGNORED]) + 1
    hits = np.arange(1, len(ranks) + 1)
    best = np.maximum.accumulate(np.append(hits / ranks, 0)[::-1])[::-1]
    return best[(hits / objects).searchsorted(_RECALLS)].mean()
