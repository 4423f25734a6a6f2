"""Scoring boxes, masks, keypoints and oriented boxes."""

from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import check_dataset, contents_of
from evenfeed.data.source import require_objects
from evenfeed.display.wording import counted
from evenfeed.evaluation.scoring import ids, mistakes
from evenfeed.evaluation.scoring.overlaps import COCO_SIGMAS
from evenfeed.evaluation.scoring.precision import average_precisions
from evenfeed.evaluation.scoring.records import Records
from evenfeed.evaluation.scoring.regions import annotated_regions, detected_regions
from evenfeed.evaluation.scoring.support import support_of
from evenfeed.evaluation.scoring.tallies import Tally


class DetectionTask:
    def __init__(self, data: Any, train: Any, kind: str, max_detections: int | None) -> None:
        self._data, self._kind = check_dataset("data", data), kind
        contents = contents_of(data)
        require_objects(contents, f"Scoring {kind}")
        self._truth = annotated_regions(data, kind)
        labels = data.objects.labels[~self._truth.is_ignored]
        objects = np.bincount(labels, minlength=len(data.classes))
        self.support = support_of(contents.origin, data.classes, objects, "object", train)
        self._limit, self._notes = _protocol(contents, kind, max_detections)

    def tally(self, results: Any, name: str) -> Tally:
        data, kind, truth, notes = self._data, self._kind, self._truth, list(self._notes)
        contents = contents_of(data)
        records = results if isinstance(results, Records) else Records(results, name)
        found = detected_regions(records, ids.items_of(records, contents), data, kind)
        # Images are measured only where the annotations have needed that already.
        sizes = data.sizes if contents.objects.fractional.any() else contents.sizes
        mistakes.check_shapes(kind, records, found, truth, sizes)
        labels, counts_from_one = mistakes.read_labels(records, found, truth, contents)
        if counts_from_one:
            notes.append(
                f"Read the classes of {records.origin} as Ultralytics counts them, from 1."
            )
        scores, limit = records.scores, self._limit
        without = average_precisions(kind, contents, truth, found, labels, scores, limit)
        return Tally(without, notes=notes)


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
    if kind == "keypoints" and (count := objects.keypoints.shape[1]) != len(COCO_SIGMAS):
        notes.append(f"Each keypoint has the sigma 1/{count}, as in Ultralytics.")
    return limit, notes
