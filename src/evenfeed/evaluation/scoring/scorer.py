"""`evaluate`: COCO's figures for a detector's results, by class and by rarity."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, check_dataset, contents_of
from evenfeed.display.wording import counted
from evenfeed.evaluation.scoring import ids, mistakes, precision
from evenfeed.evaluation.scoring.records import read_records
from evenfeed.evaluation.scoring.regions import annotated_regions, detected_regions
from evenfeed.evaluation.scoring.scores import Scores, mean_of
from evenfeed.evaluation.scoring.support import support_of

Results = Iterable[Mapping[str, Any]] | str | os.PathLike[str]


def evaluate(
    results: Results,
    data: Dataset,
    *,
    train: Any = None,
    kind: str = "boxes",
    max_detections: int | None = None,
) -> Scores:
    """Score detections with pycocotools. It prints nothing, and leaves `results` as they are.

    Unknown images or classes, boxes that look like fractions, corners or centres, and class ids
    that are off by one are a `DataError`. VOC's difficult objects are neither found nor missed, and
    LVIS is scored by its own rules. It warns if too few objects stand behind a mean.

    Args:
        results: What `Loader.to_coco` gives, or the path of a JSON file of it, or Ultralytics'
            predictions.json. Each record has `image_id`, `category_id`, `score`, and either `bbox`
            as [x, y, width, height] in pixels or `segmentation` as RLE or polygons.
        data: The images that the model was run on. One without results counts as all missed.
        train: The training data, or its `Labels`. Its objects sort the classes, which are matched
            by name, into the thirds of `groups`.
        kind: "boxes" or "masks".
        max_detections: How many of the best detections of a class count in each image. By default
            100, or more if an image has more such objects. For LVIS it is 300, of all classes.

    Returns:
        `ap`, `ap50`, `classes`, `class_ap`, `class_ap50` and `groups`. It prints as a table.

    Example:
        >>> image, box = np.zeros((48, 64, 3), np.uint8), [10, 10, 30, 40]
        >>> data = ef.Dataset.from_arrays([image] * 40, labels=[["cat"]] * 40, boxes=[[box]] * 40)
        >>> cat = {"category_id": data.class_ids[0], "bbox": [10, 10, 20, 30], "score": 0.9}
        >>> half = [cat | {"image_id": image_id} for image_id in data.ids[:20]]
        >>> round(ef.evaluate(half, data).ap, 2)
        0.5
    """
    scorer = Scorer(data, train, kind, max_detections)
    scores = scorer.score(results)
    scorer.support.warn_of_too_few()
    return scores


class Scorer:
    """Prepares a dataset's annotations once, for any number of results."""

    def __init__(self, data: Dataset, train: Any, kind: str, max_detections: int | None) -> None:
        self._data, self._contents = check_dataset("data", data), contents_of(data)
        self._kind = checks.choice("kind", kind, ("boxes", "masks"))
        if self._contents.label_maps:
            raise ArgumentError(
                f"evaluate scores boxes and instance masks, and {self._contents.origin} has label "
                "maps. Score a segmenter by each class's IoU with the samples' label_map."
            )
        self._truth = annotated_regions(data, kind)
        labels = data.objects.labels[~(self._truth.is_crowd | data.objects.difficult)]
        if not len(labels):
            raise DataError(
                f"{self._contents.origin} has no objects to find, so nothing can be scored. Give "
                "a split that has annotations."
            )
        objects = np.bincount(labels, minlength=len(data.classes))
        self.support = support_of(data.classes, objects, train)
        self.max_detections, self._notes = _limit(self._contents, max_detections)

    def score(self, results: Results) -> Scores:
        data, contents, truth = self._data, self._contents, self._truth
        records, notes = read_records(results, self._kind), list(self._notes)
        found = detected_regions(records, ids.items_of(records, contents), data, self._kind)
        if self._kind == "boxes":
            # Images are measured only where the annotations have needed that already.
            sizes = data.sizes if contents.objects.fractional.any() else contents.sizes
            mistakes.check_boxes(records, found, truth, sizes)
        labels, counts_from_one = mistakes.read_labels(records, found, truth, contents)
        if counts_from_one:
            notes.append(
                f"Read the classes of {records.origin} as Ultralytics counts them, from 1."
            )
        figures = precision.average_precisions(
            contents, truth, found, labels, records.scores, self.max_detections
        )
        class_ap, class_ap50 = figures.mean(axis=1), figures[:, 0].copy()
        return Scores(
            ap=mean_of(class_ap),
            ap50=mean_of(class_ap50),
            classes=data.classes,
            class_ap=class_ap,
            class_ap50=class_ap50,
            groups={name: mean_of(class_ap[own]) for name, own in self.support.thirds.items()},
            _support=self.support,
            _notes=tuple(notes),
        )


def _limit(contents: Contents, given: int | None) -> tuple[int, list[str]]:
    """The detections that count, and the notes on that and on the dataset's own protocol."""
    is_lvis, notes = contents.checked_absent is not None, []
    usual = precision.LVIS_MAX_DETECTIONS if is_lvis else precision.COCO_MAX_DETECTIONS
    needed = precision.enough_detections(contents)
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
    if difficult := int(contents.objects.difficult.sum()):
        notes.append(f"Neither found nor missed: {counted(difficult, 'difficult object')}.")
    return limit, notes
