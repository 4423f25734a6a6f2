"""`evaluate`: a model's figures, by class and by rarity."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.evaluation.scoring.classes import ClassTask
from evenfeed.evaluation.scoring.detections import DetectionTask
from evenfeed.evaluation.scoring.label_maps import LabelMapTask
from evenfeed.evaluation.scoring.records import Records
from evenfeed.evaluation.scoring.scores import Scores
from evenfeed.evaluation.scoring.tallies import Tally

_KINDS = ("boxes", "masks", "keypoints", "oriented", "label_maps", "classes")


def evaluate(
    results: Any,
    data: Any,
    *,
    train: Any = None,
    kind: str | None = None,
    max_detections: int | None = None,
) -> Scores:
    """Score a model as pycocotools or scikit-learn would. It prints and changes nothing.

    Results in another form, such as boxes in fractions or classes that are off by one, are a
    `DataError`. VOC's difficult objects are neither found nor missed, and LVIS is scored by its own
    rules. It warns if too few objects stand behind a mean.

    Args:
        results: One of these.
            Detections: a list of dicts as `Loader.to_coco` gives, or a JSON file of them. Each has
            `image_id`, `category_id`, `score`, and `bbox`, `segmentation`, `keypoints` or `poly`.
            Label maps: an iterable with dense classes [height, width] for each image in turn, or a
            folder of PNGs that are named as the images.
            Classes: a class [n] or scores [n, classes] for each item, or a CSV file of them.
        data: The Dataset that the model was run on. For classes, anything that `Labels` takes.
        train: The training data, or its `Labels`. Its counts sort the classes, which are matched
            by name, into the thirds of `groups`.
        kind: "boxes", "masks", "keypoints", "oriented", "label_maps" or "classes". By default it
            follows from the data and the results, and is "boxes" wherever those have a `bbox`.
        max_detections: How many of the best detections of a class count in each image. By default
            100, or 20 for keypoints, or more if an image has more such objects. For LVIS it is
            300, of all classes.

    Example:
        >>> image, box = np.zeros((48, 64, 3), np.uint8), [10, 10, 30, 40]
        >>> data = ef.Dataset.from_arrays([image] * 40, labels=[["cat"]] * 40, boxes=[[box]] * 40)
        >>> cat = {"category_id": data.class_ids[0], "bbox": [10, 10, 20, 30], "score": 0.9}
        >>> half = [cat | {"image_id": image_id} for image_id in data.ids[:20]]
        >>> round(ef.evaluate(half, data).ap, 2)
        0.5
        >>> scores = ef.evaluate([0] * 95 + [1] * 25, ["cat"] * 80 + ["lynx"] * 40)
        >>> scores.metric, scores.class_scores.tolist(), scores.accuracy
        ('Recall', [1.0, 0.625], 0.875)
    """
    scorer = Scorer(data, train, kind, max_detections)
    scores = Scores(scorer.tally(results, "results"), scorer.task.support)
    scorer.task.support.warn_of_too_few()
    return scores


class Scorer:
    """Prepares the annotations once, for any number of results. The first of them set the kind."""

    def __init__(self, data: Any, train: Any, kind: str | None, max_detections: int | None) -> None:
        self.kind = None if kind is None else checks.choice("kind", kind, _KINDS)
        self._data, self._train, self._max_detections = data, train, max_detections
        if kind is None and isinstance(data, Dataset) and contents_of(data).label_maps:
            self.kind = "label_maps"

    def tally(self, results: Any, name: str) -> Tally:
        if isinstance(results, Iterator) and self.kind != "label_maps":
            results = list(results)
        if self.kind is None and _are_classes(results):
            self.kind = "classes"
        elif self.kind is None:
            results = Records(results, name)
            self.kind = results.kinds[0]
        return self.task.tally(results, name)

    @cached_property
    def task(self) -> DetectionTask | LabelMapTask | ClassTask:
        if self.kind not in ("label_maps", "classes"):
            return DetectionTask(self._data, self._train, str(self.kind), self._max_detections)
        if self._max_detections is not None:
            raise ArgumentError(f"max_detections is for detections, not {self.kind}. Leave it out.")
        return (ClassTask if self.kind == "classes" else LabelMapTask)(self._data, self._train)


def _are_classes(results: Any) -> bool:
    if isinstance(results, str | os.PathLike):
        return storage.suffix_of(os.fsdecode(results)) in (".csv", ".tsv")
    while isinstance(results, list | tuple) and results:
        results = results[0]
    if isinstance(results, str):
        return not results.endswith(".json")
    return hasattr(results, "shape") or isinstance(results, int | float)
