"""Scoring boxes, masks, keypoints and oriented boxes by COCO's rules of average precision."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.grouping import Rows, earlier_equals, rows_by_key
from evenfeed.core.kernels import kernel
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import check_dataset, contents_of
from evenfeed.data.ids import plain_id
from evenfeed.data.source import require_objects
from evenfeed.display.wording import counted
from evenfeed.evaluation.scoring import mistakes, regions
from evenfeed.evaluation.scoring.records import Records
from evenfeed.evaluation.scoring.support import support_of
from evenfeed.evaluation.scoring.tallies import Figures, Tally, folds_of
from evenfeed.plan.geometry import Floats

_THRESHOLDS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_IGNORED, _WRONG, _RIGHT = -1, 0, 1


class DetectionTask:
    def __init__(self, data: Any, train: Any, kind: str, max_detections: int | None) -> None:
        self._data, self._kind = check_dataset("data", data), kind
        self._contents = contents = contents_of(data)
        require_objects(contents, f"Scoring {kind}")
        self._truth = regions.annotated_regions(data, kind)
        labels = data.objects.labels[~self._truth.is_ignored]
        objects = np.bincount(labels, minlength=len(data.classes))
        self.support = support_of(contents.origin, data.classes, objects, "object", train)
        self._limit, self._notes = _protocol(contents, kind, max_detections)

    def tally(self, results: Any, name: str) -> Tally:
        contents, truth, notes = self._contents, self._truth, list(self._notes)
        records = results if isinstance(results, Records) else Records(results, name)
        found = regions.detected_regions(records, self._data, self._kind)
        # Images are measured only where the annotations have needed that already.
        sizes = self._data.sizes if contents.objects.fractional.any() else contents.sizes
        mistakes.check_shapes(self._kind, records, found, truth, sizes)
        labels, counts_from_one = mistakes.read_labels(records, found, truth, contents)
        if counts_from_one:
            notes.append(
                f"Read the classes of {records.origin} as Ultralytics counts them, from 1."
            )
        return Tally(self._precisions(found, labels, records.scores), notes=notes)

    def _precisions(
        self, found: regions.Regions, labels: Rows, scores: Floats
    ) -> Callable[[int], Figures]:
        """`Tally.without`, with NaN for an absent class. `labels` and `scores` go with `found`."""
        contents, truth = self._contents, self._truth
        order = np.lexsort((_image_ranks(contents)[found.items], -scores))
        items, labels = found.items[order], labels[order]
        count, true_labels = len(contents.classes), contents.objects.labels
        cells, is_excused = items * count + labels, found.is_ignored[order]
        if contents.checked_absent is None:
            is_counted = earlier_equals(cells) < self._limit
        else:
            # LVIS limits an image's detections of all classes, then drops the unchecked classes.
            absent, partial = (
                np.ravel_multi_index(table.nonzero(), table.shape)
                for table in (contents.checked_absent, contents.not_exhaustive)
            )
            is_checked = np.isin(cells, np.append(absent, truth.items * count + true_labels))
            is_counted = is_checked & (earlier_equals(items) < self._limit)
            is_excused |= np.isin(cells, partial)
        order, items, labels = order[is_counted], items[is_counted], labels[is_counted]

        outcomes = np.full((len(_THRESHOLDS), len(order)), _WRONG, np.int8)
        outcomes[:, is_excused[is_counted]] = _IGNORED
        # As in Pascal VOC, any number of detections may match a difficult object.
        is_shared = truth.is_crowd | contents.objects.difficult
        columns = true_labels, truth.is_ignored, is_shared
        is_taken = np.zeros((len(_THRESHOLDS), len(is_shared)), bool)
        for rows, objects in regions.by_image(items, truth):
            fits = regions.overlaps(self._kind, found, order[rows], truth, objects)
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


def _protocol(contents: Contents, kind: str, given: int | None) -> tuple[int, list[str]]:
    """The detections that count, and the notes on that and on the dataset's own rules."""
    is_lvis, objects, notes = contents.checked_absent is not None, contents.objects, []
    usual = 300 if is_lvis else 20 if kind == "keypoints" else 100
    keys = objects.groups() * len(contents.classes) + (0 if is_lvis else objects.labels)
    needed = int(np.unique(keys, return_counts=True)[1].max())
    limit = max(usual, needed) if given is None else checks.integer("max_detections", given, 1)
    if is_lvis:
        notes.append(
            "By LVIS's rules, a detection is wrong only where its class is annotated in full, or "
            "was found absent."
        )
    if limit != usual or needed > limit:
        subject = "an image" if is_lvis else "a class in an image"
        notes.append(
            f"The best {limit:,} detections of {subject} count (max_detections), and there are up "
            f"to {needed:,} objects. Published figures use {usual}."
        )
    if difficult := int(objects.difficult.sum()):
        notes.append(f"Neither found nor missed: {counted(difficult, 'difficult object')}.")
    if kind == "keypoints" and (count := objects.keypoints.shape[1]) != len(regions.COCO_SIGMAS):
        notes.append(f"Each keypoint has the sigma 1/{count}, as in Ultralytics.")
    return limit, notes


def _image_ranks(contents: Contents) -> Rows:
    """[items], each one's place among the sorted ids, by which pycocotools orders equal scores."""
    ids = list(map(plain_id, contents.written_ids.tolist()))
    if contents.quoted_ids or not all(type(each) is int for each in ids):
        ids = list(map(str, ids))
    return np.argsort(np.array(sorted(range(len(ids)), key=ids.__getitem__), np.int64))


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
