"""`evaluate`: COCO's figures for a detector's results, by class and by rarity."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.data.dataset import Dataset, check_dataset, contents_of
from evenfeed.evaluation.scoring import ids, mistakes
from evenfeed.evaluation.scoring.precision import LVIS_MOST_PER_IMAGE, average_precisions
from evenfeed.evaluation.scoring.records import read_records
from evenfeed.evaluation.scoring.regions import annotated_regions, detected_regions
from evenfeed.evaluation.scoring.scores import Scores, mean_of
from evenfeed.evaluation.scoring.support import support_of

Results = Iterable[Mapping[str, Any]] | str | os.PathLike[str]

_LVIS_NOTE = (
    f"LVIS's protocol is used in part: an image's best {LVIS_MOST_PER_IMAGE} detections count, "
    "and only for the classes that were checked in it. Its not_exhaustive_category_ids are not "
    "applied, so the figures can be lower than the LVIS API's."
)


def evaluate(results: Results, data: Dataset, *, train: Any = None, kind: str = "boxes") -> Scores:
    """Score detections with pycocotools. It prints nothing, and leaves `results` as they are.

    Unknown images or classes, and boxes that look like fractions or corners, are a `DataError`. It
    warns if too few objects stand behind the overall figure or that of a third.

    Args:
        results: What `Loader.to_coco` gives, or the path of a JSON file of it, or Ultralytics'
            predictions.json. Each record has `image_id`, `category_id`, `score`, and either `bbox`
            as [x, y, width, height] in pixels or `segmentation` as RLE or polygons.
        data: The images that the model was run on. One without results counts as all missed.
        train: The training data, or its `Labels`. Its objects sort the classes, which are matched
            by name, into the thirds of `groups`.
        kind: "boxes" or "masks".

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
    scorer = Scorer(data, train, kind)
    scores = scorer.score(results)
    scorer.warn_of_limits()
    return scores


class Scorer:
    """Prepares a dataset's annotations once, for any number of results."""

    def __init__(self, data: Dataset, train: Any, kind: str) -> None:
        self._data, self._contents = check_dataset("data", data), contents_of(data)
        self._kind = checks.choice("kind", kind, ("boxes", "masks"))
        if self._contents.label_maps:
            raise ArgumentError(
                f"evaluate scores boxes and instance masks, and {self._contents.origin} has label "
                "maps. Score a segmenter by each class's IoU with the samples' label_map."
            )
        self._truth = annotated_regions(data, kind)
        labels = data.objects.labels[~self._truth.is_crowd]
        if not len(labels):
            raise DataError(
                f"{self._contents.origin} has no objects to find, so nothing can be scored. Give "
                "a split that has annotations."
            )
        objects = np.bincount(labels, minlength=len(data.classes))
        self.support = support_of(data.classes, objects, train)
        self._notes = [] if self._contents.checked_absent is None else [_LVIS_NOTE]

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
        figures = average_precisions(contents, truth, found, labels, records.scores)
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

    def warn_of_limits(self) -> None:
        """Code that reads only the figures never sees the notes below the table."""
        self.support.warn_of_too_few()
        for note in self._notes:
            warn(note)
